"""Gathers and scatters along a vector, and tensorkit's other spellings that take an axis."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.axes import Axis
from tensorkit.lanes.graph.primitives import PUT
from tensorkit.lanes.rules.numpy.indexing import checked_index
from tensorkit.lanes.tracer.table import apply, rule
from tensorkit.lanes.tracer.trace import Untraceable, emit
from tensorkit.lanes.tracer.values import Lifted, Traced, TracedArray, array_of, lift
from tensorkit.lanes.tracer.vectors import cast, repeated


def _vectors(arr: ArrayLike, indices: ArrayLike, axis: Axis) -> tuple[Any, Any]:
    arr, indices = lift(arr), lift(indices)
    if not (arr.ndim == indices.ndim == 1 and axis in (0, -1) and indices.dtype.kind in "iu"):
        raise Untraceable("gathers or scatters other than by a vector of integers into a vector")
    return arr, indices


@rule(np.take_along_axis)
def _take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: Axis = -1) -> Any:
    arr, indices = _vectors(arr, indices, axis)
    return arr[indices]


@rule(np.put_along_axis, "tensorkit:put_along_axis", aliasing=True)
def _put_along_axis(arr: ArrayLike, indices: ArrayLike, values: ArrayLike, axis: Axis) -> Any:
    if type(arr) is not TracedArray:
        return NotImplemented
    arr[_vectors(arr, indices, axis)[1]] = values
    return None


@rule("tensorkit:add_along_axis")
def _add_along_axis(arr: Traced, indices: ArrayLike, values: Lifted, axis: Axis) -> Any:
    indices = _vectors(arr, indices, axis)[1]
    fits = np.can_cast(values.dtype, arr.dtype) and values.shape in ((), (1,), indices.shape)
    if type(arr) is not TracedArray or not fits or not indices.size:
        return NotImplemented
    addends = repeated(cast(values.value, arr.dtype), indices.size)
    positions = checked_index(indices, arr.size).value
    arr[...] = array_of(emit(PUT, [arr.value, positions, addends], arr.dtype, arr.size, True))
    return None


@rule("tensorkit:convolve")
def _convolve(x: ArrayLike, kernel: ArrayLike, mode: str = "full", axis: Axis = -1) -> Any:
    fits = lift(x).ndim == 1 and axis in (0, -1) and mode in ("full", "same", "valid")
    return apply(np.convolve, x, kernel, mode) if fits else NotImplemented


@rule("tensorkit:bincount")
def _bincount(
    x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0, axis: Axis = -1
) -> Any:
    return apply(np.bincount, x, weights, minlength) if axis in (0, -1) else NotImplemented
