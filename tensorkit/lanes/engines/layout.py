"""Engines see an array as lanes: its other dimensions, at least one, and then the lane."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit._core.caches import SMALL_ENTRIES, cached
from tensorkit._kernels import memory

# Picks a block of lanes: a position on each leading axis, and then a stretch of the next.
BlockIndex = tuple[int | slice, ...]


@cached(SMALL_ENTRIES)
def _axes_to_back(ndim: int, axis: int, count: int) -> tuple[int, ...]:
    return (*range(axis), *range(axis + count, ndim), *range(axis, axis + count))


def as_lanes(array: Array, axis: int) -> Array:
    """A view of `array` with `axis`, which is not negative, last."""
    if array.ndim == 1:
        return array[None]
    return array if axis == array.ndim - 1 else array.transpose(_axes_to_back(array.ndim, axis, 1))


def stacked_view(result: Array, axis: int, lane_ndim: int) -> Array:
    """A view of `result` with the `lane_ndim` dimensions from `axis` on last."""
    if result.ndim == lane_ndim:
        return result[None]
    return result.transpose(_axes_to_back(result.ndim, axis, lane_ndim))


def flat_lanes(result: Array, axis: int, lane_ndim: int) -> Array:
    """Like `stacked_view`, with exactly one last dimension. Several need a C-ordered `result`."""
    if lane_ndim == 0:
        return stacked_view(result, axis, 0)[..., None]
    if lane_ndim > 1:
        shape, end = result.shape, axis + lane_ndim
        result = result.reshape(*shape[:axis], math.prod(shape[axis:end]), *shape[end:])
    return as_lanes(result, axis)


def new_result(like: Array, axis: int, lane_shape: tuple[int, ...], dtype: DType) -> Array:
    """An array with `lane_shape` in place of `axis`, laid out like `like` where it can be.

    One pass then reads the input and writes the result in memory order.
    """
    shape = like.shape[:axis] + lane_shape + like.shape[axis + 1 :]
    if like.flags.c_contiguous or len(lane_shape) > 1 or 0 in like.strides or not like.size:
        return memory.empty(shape, dtype)
    if not lane_shape:
        like = like[(slice(None),) * axis + (0, ...)]
    return memory.allocate_with(np.empty_like, like, dtype, "K", False, shape)


def broadcast_lanes(arrays: Sequence[Array], axis: int) -> list[Array]:
    """Arrays of one rank, broadcast against each other in every dimension but `axis`."""
    shapes = _broadcast_shapes(axis, *[a.shape for a in arrays])
    return [broadcast(a, shape) for a, shape in zip(arrays, shapes, strict=True)]


def broadcast(a: Array, shape: tuple[int, ...]) -> Array:
    return a if a.shape == shape else np.broadcast_to(a, shape)


@cached(SMALL_ENTRIES)
def _broadcast_shapes(axis: int, *shapes: tuple[int, ...]) -> list[tuple[int, ...]]:
    outer = [(*shape[:axis], 1, *shape[axis + 1 :]) for shape in shapes]
    if any(len(set(sizes) - {1}) > 1 for sizes in zip(*outer, strict=True)):
        listed = ", ".join(map(str, shapes))
        raise ValueError(f"shapes {listed} do not broadcast outside axis {axis}")
    common = np.broadcast_shapes(*outer)
    return [(*common[:axis], shape[axis], *common[axis + 1 :]) for shape in shapes]


def blocks(outer: tuple[int, ...], most_lanes: int) -> Iterator[BlockIndex]:
    """Indices that cut lanes of shape `outer` into blocks of at most `most_lanes`, in C order."""
    depth = next(d for d in range(len(outer)) if math.prod(outer[d + 1 :]) <= most_lanes)
    rows = most_lanes // max(1, math.prod(outer[depth + 1 :]))
    for leading in np.ndindex(outer[:depth]):
        for start in range(0, outer[depth], rows):
            yield (*leading, slice(start, start + rows))


def blocks_between(outer: tuple[int, ...], lanes: range) -> Iterator[tuple[BlockIndex, range]]:
    """The fewest indices that cover some `lanes`, numbered in C order, and the lanes of each."""
    sizes = [math.prod(outer[depth + 1 :]) for depth in range(len(outer))]
    while lanes:
        start = lanes.start
        depth = next(d for d, size in enumerate(sizes) if start % size == 0 and size <= len(lanes))
        *leading, first = (start // sizes[d] % outer[d] for d in range(depth + 1))
        rows = min(len(lanes) // sizes[depth], outer[depth] - first)
        yield (*leading, slice(first, first + rows)), lanes[: rows * sizes[depth]]
        lanes = lanes[rows * sizes[depth] :]


def in_block(arrays: Sequence[Array], block: BlockIndex) -> list[Array]:
    """The lanes of each array that `block` picks. Constants, which are 1-D, stay whole."""
    return [x if x.ndim == 1 else x[block] for x in arrays]


def gathered(lanes: Array, numbers: Array) -> Array:
    """A copy of the lanes with those numbers, in C order."""
    outer = lanes.shape[:-1]
    if lanes.flags.c_contiguous:
        return lanes.reshape(math.prod(outer), lanes.shape[-1]).take(numbers, 0)
    return lanes[np.unravel_index(numbers, outer) if len(outer) > 1 else numbers]
