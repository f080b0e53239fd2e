"""Gathers, scatters and counts along an axis."""

import operator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array, as_array, has_kernel, overlap, overlaps_itself
from tensorkit._core.front_door import front_door
from tensorkit.lanes.layout import broadcast_lanes
from tensorkit.lanes.named import GuardFailed, run_named
from tensorkit.lanes.table.along_axis import scattered
from tensorkit.lanes.table.counting import tally
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.ops._along import kernel_array, merged, one_axis, suits_engine, suits_engine_together
from tensorkit.ops._reduce import longest_lanes

__all__ = ["add_along_axis", "bincount", "put_along_axis", "take_along_axis"]

# A lane program reads whole lanes, which is wasted on fewer indices than one in this many.
_SPARSE = 16


@front_door
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Any:
    """Take from each lane the elements at that lane's indices, as `numpy.take_along_axis` does.

    Examples
    --------
    >>> tk.take_along_axis([[10, 30, 20], [60, 40, 50]], [[1], [-1]], axis=1)
    array([[30],
           [50]])
    """
    a, index = as_array(arr), as_array(indices)
    if suits_engine_together(a, index):
        a, axis = one_axis(a, axis)
        # NumPy raises its own errors for shapes that do not fit and indices out of range.
        with suppress(Untraceable, GuardFailed, ValueError):
            if a.ndim == index.ndim and index.size * _SPARSE >= a.size:
                return run_named(np.take_along_axis, broadcast_lanes([a, index], axis), axis, 0)[0]
    return np.take_along_axis(a, index, axis)


@front_door
def put_along_axis(arr: Array, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Store values in each lane at that lane's indices, as `numpy.put_along_axis` does.

    Where an index repeats, the last value stays. If an index is out of range, nothing is written.

    Examples
    --------
    >>> x = np.zeros((2, 3), int)
    >>> tk.put_along_axis(x, [[1], [-1]], 7, axis=1)
    >>> x
    array([[0, 7, 0],
           [0, 0, 7]])
    """
    _scatter(arr, as_array(indices), values, axis, add=False)


@front_door
def add_along_axis(arr: Array, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Add values to each lane at that lane's indices, as often as an index occurs.

    The arguments are those of `put_along_axis`. If an index is out of range, nothing is written.

    Examples
    --------
    >>> x = np.zeros((2, 3), int)
    >>> tk.add_along_axis(x, [[1, 1], [0, 2]], 7, axis=1)
    >>> x
    array([[ 0, 14,  0],
           [ 7,  0,  7]])
    """
    _scatter(arr, as_array(indices), values, axis, add=True)


def _scatter(arr: Array, indices: Array, values: Any, axis: int | None, *, add: bool) -> None:
    if not isinstance(arr, np.ndarray):
        raise TypeError(f"arr is written to, so it must be an array; got {type(arr).__name__}")
    if not arr.flags.writeable:
        raise ValueError("arr is read-only")
    if indices.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, got {indices.dtype}")
    if indices.ndim != (1 if axis is None else arr.ndim):
        raise ValueError(f"indices of shape {indices.shape} do not fit axis {axis} of {arr.shape}")
    if axis is not None and suits_engine(indices):
        with suppress(Untraceable):
            return _scatter_by_lanes(
                arr, indices, values, normalize_axis_index(axis, arr.ndim), add
            )
    if add:
        return np.add.at(arr, _fancy_index(arr, indices, axis), values)
    arr[_fancy_index(arr, indices, axis)] = values
    return None


def _scatter_by_lanes(arr: Array, indices: Array, values: Any, axis: int, add: bool) -> None:
    weak = type(values) in (int, float) and not add
    addends = np.array(values, arr.dtype) if weak else as_array(values)
    alike = all(
        a == b for i, (a, b) in enumerate(zip(arr.shape, indices.shape, strict=True)) if i != axis
    )
    if not (
        alike
        and has_kernel(arr)
        and has_kernel(addends)
        and np.can_cast(addends.dtype, arr.dtype)
        and addends.ndim <= arr.ndim
        and indices.size * _SPARSE >= arr.size
        and not (overlaps_itself(arr) or overlap(arr, indices) or overlap(arr, addends))
    ):
        raise Untraceable("scatters in a way that is left to NumPy")
    lanes = [arr, indices, np.broadcast_to(addends, indices.shape)]
    length, (lowest, highest) = arr.shape[axis], _index_range(indices)
    if not -length <= lowest <= highest < length:
        bad = lowest if lowest < -length else highest
        raise IndexError(f"index {bad} is out of bounds for axis {axis} with size {length}")
    # Each lane is read before it is written, and nothing can fail now, so `arr` can be the result.
    run_named(_scattered, lanes, axis, add, lowest < 0, outs=[arr])


def _scattered(lane: Any, indices: Any, values: Any, add: bool, wraps: bool) -> Any:
    positions = indices.astype(np.int64)
    if wraps:
        positions = np.where(positions < 0, positions + len(lane), positions)
    return scattered(lane, positions, values, add)


def _extremes(lane: Any) -> tuple[Any, Any]:
    return lane.min(), lane.max()


def _index_range(indices: Array) -> tuple[int, int]:
    """The lowest and the highest index, in one pass."""
    lanes, axis = merged(indices, longest_lanes(indices, range(indices.ndim)))
    lowest, highest = run_named(_extremes, [lanes], axis)
    return int(lowest.min()), int(highest.max())


def _fancy_index(arr: Array, indices: Array, axis: int | None) -> tuple[Array, ...]:
    if axis is None:
        if indices.size and not -arr.size <= indices.min() <= indices.max() < arr.size:
            raise IndexError(f"an index is out of bounds for size {arr.size}")
        return np.unravel_index(indices.astype(np.intp) % max(arr.size, 1), arr.shape)
    axis = normalize_axis_index(axis, arr.ndim)
    grid = np.indices((*arr.shape[:axis], 1, *arr.shape[axis + 1 :]), sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


@front_door
def bincount(
    x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0, axis: int = -1
) -> Array:
    """Count how often each number occurs in each lane, as `numpy.bincount` does in one.

    Parameters
    ----------
    x : array_like
        Integers, none of them negative.
    weights : array_like, optional
        What each element adds to its bin, instead of 1. They broadcast to the shape of `x`.
    minlength : int, default 0
    axis : int, default -1

    Returns
    -------
    ndarray
        Of int64, or float64 with `weights`. Every lane has ``max(x.max() + 1, minlength)`` bins.

    Examples
    --------
    >>> tk.bincount([[0, 1, 1], [2, 2, 2]])
    array([[1, 2, 0],
           [0, 0, 3]])
    """
    a = kernel_array(x, "bincount")
    axis, bins = normalize_axis_index(axis, a.ndim), operator.index(minlength)
    if bins < 0:
        raise ValueError(f"minlength must not be negative, got {bins}")
    if a.size:
        if a.dtype.kind == "f":
            raise TypeError(f"bincount counts integers, got dtype {a.dtype}")
        lowest, highest = _index_range(a)
        if lowest < 0:
            raise ValueError("bincount cannot count a negative number")
        bins = max(bins, highest + 1)
    if weights is None:
        return run_named(_count, [a], axis, bins)[0]
    addends = np.broadcast_to(kernel_array(weights, "bincount"), a.shape)
    return run_named(tally, [a, addends], axis, bins)[0]


def _count(labels: Any, bins: int) -> Any:
    return tally(labels, None, bins)
