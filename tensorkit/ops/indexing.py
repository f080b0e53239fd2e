"""Gathers, scatters and counts along an axis."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from tensorkit._core.arrays import (
    Array,
    DType,
    as_array,
    behaved,
    has_kernel,
    is_behaved,
    overlap,
    overlaps_itself,
    suits_engine,
)
from tensorkit._core.declarations import Kind, Returns
from tensorkit._core.plans import per_layout
from tensorkit._core.routing import declare
from tensorkit._kernels import memory
from tensorkit._kernels.lanes import report_float_errors, routines
from tensorkit.lanes.driver.named import run_named
from tensorkit.lanes.engines.assembler import type_code
from tensorkit.lanes.engines.direct import run_routine
from tensorkit.lanes.engines.layout import as_lanes, broadcast, broadcast_lanes, new_result
from tensorkit.lanes.rules.numpy.counting import tally
from tensorkit.ops import reductions
from tensorkit.ops._along import kernel_array, unmasked
from tensorkit.ops._handover import numpy_is_quicker

__all__ = ["add_along_axis", "bincount", "put_along_axis", "take_along_axis"]

# Few long lanes of indices are cut into pieces of this length, for the threads to share.
_PIECE = 1 << 14
_MANY_LANES = 256

# NumPy widens a single lane of so many before a program has started (bench_named.py).
_FEW_IN_ONE_LANE = 1 << 16


@declare(Kind.WHOLE_LANE, np.take_along_axis, flattens=True)
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Any:
    """Take from each 1-D slice the elements at its own indices, as `numpy.take_along_axis` does.

    Examples
    --------
    >>> tk.take_along_axis([[10, 30, 20], [60, 40, 50]], [[1], [-1]], axis=1)
    array([[30],
           [50]])
    """
    a, index = as_array(arr), as_array(indices)
    if axis is None and index.ndim == 1:
        a, axis = (np.asarray(a) if isinstance(a, np.matrix) else a).reshape(-1), 0
    if axis is None or index.dtype.kind not in "iu" or index.ndim != a.ndim:
        return np.take_along_axis(a, index, axis)  # For its error.
    axis = normalize_axis_index(axis, a.ndim)
    if _suits_a_kernel(a, index, axis) and np.can_cast(index.dtype, np.int64):
        return _gather(a, behaved(index).astype(np.int64, copy=False), axis)
    return a[_fancy_index(a, index, axis)]


def _suits_a_kernel(a: Array, indices: Array, axis: int) -> bool:
    """For arrays of one rank."""
    if a.shape[:axis] != indices.shape[:axis] or a.shape[axis + 1 :] != indices.shape[axis + 1 :]:
        try:
            _, indices = broadcast_lanes([a, indices], axis)
        except ValueError:  # NumPy has its own error for this.
            return False
    if numpy_is_quicker(np.take if a.ndim == 1 else np.take_along_axis, indices, axis):
        return False
    return bool(a.size) and has_kernel(a) and is_behaved(a) and suits_engine(indices)


def _gather(a: Array, indices: Array, axis: int) -> Array:
    a, indices = broadcast_lanes([a, indices], axis)
    count, routine = indices.shape[axis], f"gather_{a.itemsize}"
    result = new_result(indices, axis, (count,), a.dtype)
    source, positions, target = as_lanes(a, axis), as_lanes(indices, axis), as_lanes(result, axis)
    parts = [(source, positions, target)]
    if count > 2 * _PIECE and result.size < _MANY_LANES * count:
        done, pieces = (count - 1) // _PIECE * _PIECE, (*source.shape[:-1], -1, _PIECE)
        cut = positions[..., :done].reshape(pieces), target[..., :done].reshape(pieces)
        repeated = np.broadcast_to(source[..., None, :], (*cut[0].shape[:-1], a.shape[axis]))
        parts = [(repeated, *cut), (source, positions[..., done:], target[..., done:])]
    for *operands, part in parts:
        if run_routine(routine, operands, part, part.shape[-1], indexed=0):
            _check_range(indices, axis, a.shape[axis])
    return result


def _check_range(indices: Array, axis: int | None, length: int) -> None:
    for index in (int(reductions.min(indices)), int(reductions.max(indices))):
        if not -length <= index < length:
            raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


@declare(Kind.WHOLE_LANE, flattens=True, returns=Returns.NOTHING, writes="arr")
def put_along_axis(arr: Array, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Store values in each 1-D slice at its own indices, as `numpy.put_along_axis` does.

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


@declare(Kind.WHOLE_LANE, flattens=True, returns=Returns.NOTHING, writes="arr")
def add_along_axis(arr: Array, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Add values to each 1-D slice at its own indices, as often as an index occurs.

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


def _scatter(arr: Array, indices: Array, values: ArrayLike, axis: int | None, *, add: bool) -> None:
    if not isinstance(arr, np.ndarray):
        raise TypeError(f"arr is written to, so it must be an array; got {type(arr).__name__}")
    if not arr.flags.writeable:
        raise ValueError("arr is read-only")
    if indices.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, got {indices.dtype}")
    if indices.ndim != (1 if axis is None else arr.ndim):
        raise ValueError(f"indices of shape {indices.shape} do not fit axis {axis} of {arr.shape}")
    if add:
        values = _addends(values, arr.dtype)
    axis = None if axis is None else normalize_axis_index(axis, arr.ndim)
    if axis is not None and _suits_a_kernel(arr, indices, axis):
        # Python's numbers have no dtype to be cast from, and must fit that of `arr`.
        untyped = type(values) in (int, float) or isinstance(values, Sequence)
        new = np.array(values, arr.dtype) if untyped else as_array(values)
        if _scatter_by_lanes(arr, indices, new, axis, add):
            return
    if add:
        np.add.at(arr, _fancy_index(arr, indices, axis), values)
    else:
        arr[_fancy_index(arr, indices, axis)] = values


def _addends(values: Any, dtype: DType) -> Array:
    """`values`, if ``+=`` would take them. ``np.add.at`` would cut floats down to integers."""
    weak = type(values) in (int, float)
    addends = np.array(values, np.result_type(dtype, values)) if weak else values
    addends = unmasked(addends, "add_along_axis")
    if addends.dtype != dtype and not np.can_cast(addends.dtype, dtype, "same_kind"):
        raise TypeError(f"cannot add values of dtype {addends.dtype} to an array of dtype {dtype}")
    return addends


def _scatter_by_lanes(arr: Array, indices: Array, values: Array, axis: int, add: bool) -> bool:
    """Scatter and return True, unless it is a case for NumPy."""
    routine = _scatter_routine([arr, indices, values], axis, add)
    if not routine or overlap(arr, indices) or overlap(arr, values):
        return False
    positions = _positions(indices, axis, arr.shape[axis])
    routine += f"_by_{positions.itemsize}" if positions.itemsize < 8 else ""
    shape = (*arr.shape[:axis], indices.shape[axis], *arr.shape[axis + 1 :])
    operands = [
        as_lanes(broadcast(x, shape), axis)
        for x in (positions, behaved(values).astype(arr.dtype, copy=False))
    ]
    errors = run_routine(routine, operands, as_lanes(arr, axis), shape[axis], indexed=-1)
    report_float_errors(b"add", errors)
    return True


@per_layout
def _scatter_routine(arrays: list[Array], axis: int, add: bool) -> str | None:
    arr, indices, values = arrays
    summed = type_code(arr.dtype).replace("u", "i")  # Signed and unsigned sums wrap alike.
    routine = f"add_at_{summed}" if add else f"put_{arr.itemsize}"
    shape = (*arr.shape[:axis], indices.shape[axis], *arr.shape[axis + 1 :])
    fits = (
        routine in routines
        and has_kernel(values)
        and np.can_cast(values.dtype, arr.dtype, "safe" if add else "same_kind")
        and all(_broadcasts_to(x.shape, shape) for x in (indices, values))
        and not overlaps_itself(arr)
    )
    return routine if fits else None


def _positions(indices: Array, axis: int, length: int) -> Array:
    """`indices` in ``range(length)``, in 1, 2 or 8 bytes each, or `IndexError`."""
    if not np.can_cast(indices.dtype, np.int64):
        _check_range(indices, axis, length)
    positions = behaved(indices).astype(np.int64, copy=False)
    if length <= 1 << 16:
        dtype = np.uint8 if length <= 1 << 8 else np.uint16
        narrow: Array = memory.allocate_with(np.empty_like, positions, dtype)
        routine = f"narrow_to_{narrow.itemsize}"
        if run_routine(routine, [positions[..., None]], narrow[..., None], 1, param=length):
            _check_range(indices, axis, length)
        return narrow
    # Read as unsigned, a negative index is huge, so one maximum settles the common case.
    if reductions.max(positions.view(np.uint64)) < length:
        return positions
    _check_range(indices, axis, length)
    return run_named(_wrapped, [positions], axis, length)[0]


def _wrapped(positions: Array, length: int) -> Any:
    return np.where(positions < 0, positions + length, positions)


def _broadcasts_to(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    sizes = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(m in (1, n) for m, n in sizes)


def _fancy_index(arr: Array, indices: Array, axis: int | None) -> tuple[Array, ...]:
    if axis is None:
        if indices.size:
            _check_range(indices, axis, arr.size)
        return np.unravel_index(indices.astype(np.intp) % max(arr.size, 1), arr.shape)
    if indices.dtype.char in "LQ" and indices.size:  # NumPy would wrap a huge one.
        _check_range(indices, axis, arr.shape[axis])
    index = [indices] * arr.ndim
    for other, size in enumerate(arr.shape):
        if other != axis:
            index[other] = np.arange(size).reshape((size,) + (1,) * (arr.ndim - 1 - other))
    return tuple(index)


@declare(Kind.WHOLE_LANE)
def bincount(
    x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0, axis: int = -1
) -> Array:
    """Count how often each number occurs in each 1-D slice, as `numpy.bincount` does in one.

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
        Of int64, or float64 with `weights`. Each slice has ``max(x.max() + 1, minlength)`` bins.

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
    addends = None if weights is None else broadcast(kernel_array(weights, "bincount"), a.shape)
    if a.size:
        if a.dtype.kind == "f":
            raise TypeError(f"bincount counts integers, got dtype {a.dtype}")
        # One lane has one thread, so it gains only where NumPy would first widen it.
        few = sys.maxsize if a.itemsize == 8 else _FEW_IN_ONE_LANE
        if a.ndim == 1 and np.can_cast(a.dtype, np.intp) and not suits_engine(a, few):
            with suppress(ValueError):  # Its message for a negative number names a 'list' argument.
                return np.bincount(a, addends, bins)
        # Read as unsigned, a negative number is larger than any other.
        unsigned = a.view(a.dtype.str.replace("i", "u"))
        highest = int(reductions.max(unsigned))
        if a.dtype.kind == "i" and highest >> 8 * a.itemsize - 1:
            raise ValueError("bincount cannot count a negative number")
        bins = max(bins, highest + 1)
        if bins * a.size < sys.maxsize and numpy_is_quicker(np.bincount, a, axis):
            return _count_as_one_lane(a, addends, bins, axis)
    if addends is None:
        return run_named(_count, [a], axis, bins)[0]
    return run_named(tally, [a, addends], axis, bins)[0]


def _count_as_one_lane(a: Array, addends: Array | None, bins: int, axis: int) -> Array:
    """Each lane's labels are moved to a range of their own."""
    before, after = a.shape[:axis], a.shape[axis + 1 :]
    lanes = a.size // a.shape[axis]
    starts = np.arange(0, lanes * bins, bins).reshape(*before, 1, *after)
    labels = np.add(a, starts, dtype=np.intp, casting="unsafe").ravel()
    counts = np.bincount(labels, None if addends is None else addends.ravel(), lanes * bins)
    stacked = counts.reshape(*before, *after, bins)
    return stacked.transpose(*range(axis), -1, *range(axis, a.ndim - 1))


def _count(labels: Array, bins: int) -> Any:
    return tally(labels, None, bins)
