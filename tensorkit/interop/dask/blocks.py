"""Tasks, and the graph that runs one over blocks that hold whole lanes or images."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit._core.options import current_options, options

# Rechunking keeps the size of the user's blocks, unless they are too small to repay a task.
_SMALLEST_BLOCK_BYTES = 8 << 20


class Task:
    """A function of blocks, run under the options that held when it was asked for.

    It gets one thread unless they say otherwise, because Dask runs a task on every core.
    """

    def __init__(self, name: str, func: Callable[[list[Any]], Any]) -> None:
        self.__name__ = name  # Dask's dashboard shows it.
        self.func = func
        self.options = current_options()

    def __call__(self, *blocks: Any) -> Any:
        with options(engine=self.options.engine, threads=self.options.threads or 1, progress=False):
            return self.func(list(map(_unnested, blocks)))


def _unnested(block: Any) -> Any:
    """Dask passes a list of the blocks along each dimension that the result lacks: here, one."""
    while isinstance(block, list):
        (block,) = block
    return block


class BlockResult(NamedTuple):
    """`origins` is from `BoundCall.origins`. Only the sizes of dimensions that are whole matter."""

    origins: Sequence[int | None]
    shape: Sequence[int]
    dtype: DType

    @classmethod
    def along(cls, axis: int, ndim: int, shape: Sequence[int], dtype: DType) -> "BlockResult":
        """Where each lane along `axis`, of operands of rank `ndim`, gives a result of `shape`."""
        origins = [*range(axis), *[None] * len(shape), *range(axis + 1, ndim)]
        return cls(origins, [*[0] * axis, *shape, *[0] * (ndim - axis - 1)], dtype)


def is_split(array: da.Array, axes: Sequence[int]) -> bool:
    return any(array.numblocks[axis] > 1 for axis in axes)


def is_unknown(array: da.Array, axes: Sequence[int]) -> bool:
    return any(math.isnan(array.shape[axis]) for axis in axes)


def check_broadcast(arrays: Sequence[da.Array], outer: Sequence[int]) -> None:
    """Refuse arrays of one rank whose blocks cannot be paired along the `outer` axes."""
    shapes = ", ".join(str(array.shape) for array in arrays)
    for axis in outer:
        known = {x.shape[axis] for x in arrays if not is_unknown(x, [axis])} - {1}
        if len(known) > 1:
            raise ValueError(f"shapes {shapes} do not broadcast along axis {axis}")
        counts = {x.numblocks[axis] for x in arrays if x.shape[axis] != 1}
        if any(is_unknown(x, [axis]) for x in arrays) and len(counts) > 1:
            raise ValueError(
                f"the blocks of shapes {shapes} cannot be paired along axis {axis}; "
                "call compute_chunk_sizes() first"
            )


def check_known(array: da.Array, axes: Sequence[int]) -> None:
    if is_unknown(array, axes):
        raise ValueError(
            f"the chunk sizes of this array of shape {array.shape} are unknown along an axis "
            "that is needed whole; call its compute_chunk_sizes() first"
        )


def whole(arrays: Sequence[da.Array], axes: Sequence[int]) -> list[da.Array]:
    """`arrays` with one chunk along each of `axes`, and blocks about as large as before.

    Their other chunks are all cut alike, since Dask pairs unequal ones by cutting them to slivers.
    """
    longest: dict[int, int] = {}
    for array in arrays:
        check_known(array, axes)
        for axis, size in _longest_chunks(array, axes).items():
            longest[axis] = min(size, longest.get(axis, size))

    def gathered(x: da.Array) -> da.Array:
        cuts = {i: _cut(x.chunks[i], size) for i, size in longest.items() if x.shape[i] > size}
        return x.rechunk(cuts | dict.fromkeys(axes, -1))

    return [gathered(x) if is_split(x, axes) else x for x in arrays]


def _longest_chunks(array: da.Array, axes: Sequence[int]) -> dict[int, int]:
    """How short the chunks along other axes must be, to make up for joining those along `axes`."""
    if math.isnan(array.size) or array.dtype.hasobject or not array.nbytes:
        return {}
    limit = max(math.prod(array.chunksize), _SMALLEST_BLOCK_BYTES // array.itemsize)
    block = [array.shape[i] if i in axes else size for i, size in enumerate(array.chunksize)]
    longest = {}
    for axis, size in enumerate(array.chunksize):
        if axis not in axes and size > 1 and math.prod(block) > limit:
            block[axis] = longest[axis] = max(size * limit // math.prod(block), 1)
    return longest


def _cut(chunks: Sequence[int], longest: int) -> tuple[int, ...]:
    """Each chunk in the fewest equal parts that are no longer than `longest`."""
    counts = [(size, math.ceil(size / longest)) for size in chunks]
    return tuple((size + i) // count for size, count in counts for i in range(count))


def over_blocks(
    name: str,
    func: Callable[[list[Array]], tuple[Array, ...]],
    arrays: Sequence[da.Array],
    axes: Sequence[int],
    results: Sequence[BlockResult],
    shared: Sequence[da.Array] = (),
) -> list[da.Array]:
    """The tuple that `func` returns, given a block of each of `arrays` and all of each `shared`.

    The arrays have one rank, and broadcast outside `axes`.
    """
    outer = [axis for axis in range(arrays[0].ndim) if axis not in axes]
    check_broadcast(arrays, outer)
    indexed = []
    gathered = whole(arrays, axes) + [whole([x], range(x.ndim))[0] for x in shared]
    for n, array in enumerate(gathered):
        own = axes if n < len(arrays) else range(array.ndim)
        index = [f"{i} of {n}" if i in own else str(i) for i in range(array.ndim)]
        indexed += [array, index]
    task = Task(name, partial(_unless_empty, func, len(arrays), outer, results))
    index = list(map(str, outer))
    tuples = da.blockwise(task, index, *indexed, meta=np.empty((0,) * len(outer), object))
    return [_pick(tuples, index, n, result) for n, result in enumerate(results)]


def _unless_empty(
    func: Callable[[list[Array]], tuple[Array, ...]],
    count: int,
    outer: list[int],
    results: Sequence[BlockResult],
    blocks: list[Array],
) -> Sequence[Array]:
    common = np.broadcast_shapes(*([x.shape[i] for i in outer] for x in blocks[:count]))
    if 0 not in common:
        return func(blocks)
    sizes: dict[int | None, int] = dict(zip(outer, common, strict=True))
    return [np.empty(list(map(sizes.get, x.origins, x.shape)), x.dtype) for x in results]


def _pick(tuples: da.Array, outer: list[str], position: int, result: BlockResult) -> da.Array:
    index = [str(x) if str(x) in outer else f"new {i}" for i, x in enumerate(result.origins)]
    sizes = {x: size for x, size in zip(index, result.shape, strict=True) if x not in outer}
    meta = np.empty((0,) * len(index), result.dtype)
    getter = operator.itemgetter(position)
    return da.blockwise(getter, index, tuples, outer, new_axes=sizes, meta=meta, token="result")
