"""Reductions, with NumPy's signatures.

Each is NumPy's function of the same name, fused and threaded. What has no lane program, such as
``where=``, is handed to NumPy.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import FEW, UNSET, Array, as_array
from tensorkit._core.axes import Axis
from tensorkit._core.declarations import Kind, NoGradient, Pooled
from tensorkit._core.routing import declare
from tensorkit.lanes.driver.any_length import for_any_length
from tensorkit.lanes.driver.named import run_named
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.ops._along import delivered, last_axis_lanes, suits_engine_together
from tensorkit.ops._handover import unless_quicker
from tensorkit.ops._reduce import reduce

__all__ = [
    "all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "std", "sum", "var", "vecdot",
    "vector_norm",
]  # fmt: skip

_INDICES = NoGradient("it returns indices", constant=True)
_BOOLS = NoGradient("it returns bools", constant=True)

for_any_length(np.vecdot)

_reduction = partial(declare, Kind.REDUCTION)
_position = partial(_reduction, combine=Pooled.POSITION, flattens=True, gradient=_INDICES)


@_reduction(np.sum, combine=np.add, nan_form=np.nansum)
@unless_quicker(np.sum, np.ndarray.sum)
def sum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = UNSET,
    where: ArrayLike = UNSET,
) -> Any:
    """Add along axes, as `numpy.sum` does.

    From 4,096 elements up, float32 is added pairwise on every long axis, so a total stays accurate
    down columns too. Smaller arrays, and mid-sized ones of float64, are added in NumPy's order.

    Examples
    --------
    >>> tk.sum([[1, 2], [3, 6]], axis=0)
    array([4, 8])
    """
    return reduce(sum, a, axis, out, keepdims, {"dtype": dtype, "initial": initial, "where": where})


@_reduction(np.prod, combine=np.multiply, nan_form=np.nanprod)
@unless_quicker(np.prod, np.ndarray.prod)
def prod(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = UNSET,
    where: ArrayLike = UNSET,
) -> Any:
    """Multiply along axes, as `numpy.prod` does.

    Examples
    --------
    >>> tk.prod([[1, 2], [3, 6]], axis=0)
    array([ 3, 12])
    """
    options = {"dtype": dtype, "initial": initial, "where": where}
    return reduce(prod, a, axis, out, keepdims, options)


@_reduction(np.mean, combine=Pooled.MEAN, nan_form=np.nanmean)
@unless_quicker(np.mean, np.ndarray.mean)
def mean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = UNSET,
) -> Any:
    """Average along axes, as `numpy.mean` does.

    Examples
    --------
    >>> tk.mean([[1, 2], [3, 6]], axis=0)
    array([2., 4.])
    """
    return reduce(mean, a, axis, out, keepdims, {"dtype": dtype, "where": where})


@_reduction(np.var, combine=Pooled.VARIANCE, nan_form=np.nanvar)
@unless_quicker(np.var)
def var(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = UNSET,
    mean: ArrayLike = UNSET,
    correction: float = UNSET,
) -> Any:
    """Take the variance along axes, as `numpy.var` does.

    Examples
    --------
    >>> tk.var([[1, 2], [3, 6]], axis=0)
    array([1., 4.])
    """
    options = {"dtype": dtype, "ddof": ddof, "where": where, "mean": mean, "correction": correction}
    return reduce(var, a, axis, out, keepdims, options)


@_reduction(np.std, combine=Pooled.DEVIATION, nan_form=np.nanstd)
@unless_quicker(np.std)
def std(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = UNSET,
    mean: ArrayLike = UNSET,
    correction: float = UNSET,
) -> Any:
    """Take the standard deviation along axes, as `numpy.std` does.

    Examples
    --------
    >>> tk.std([[1, 2], [3, 6]], axis=0)
    array([1., 2.])
    """
    options = {"dtype": dtype, "ddof": ddof, "where": where, "mean": mean, "correction": correction}
    return reduce(std, a, axis, out, keepdims, options)


@_reduction(np.min, combine=np.minimum, nan_form=np.nanmin)
@unless_quicker(np.min, np.ndarray.min)
def min(
    a: ArrayLike,
    axis: Axis = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = UNSET,
    where: ArrayLike = UNSET,
) -> Any:
    """Take the smallest element, or any NaN, along axes, as `numpy.min` does.

    Examples
    --------
    >>> tk.min([[1, 2], [3, 6]], axis=0)
    array([1, 2])
    """
    return reduce(min, a, axis, out, keepdims, {"initial": initial, "where": where})


@_reduction(np.max, combine=np.maximum, nan_form=np.nanmax)
@unless_quicker(np.max, np.ndarray.max)
def max(
    a: ArrayLike,
    axis: Axis = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = UNSET,
    where: ArrayLike = UNSET,
) -> Any:
    """Take the largest element, or any NaN, along axes, as `numpy.max` does.

    Examples
    --------
    >>> tk.max([[1, 2], [3, 6]], axis=0)
    array([3, 6])
    """
    return reduce(max, a, axis, out, keepdims, {"initial": initial, "where": where})


@_reduction(np.any, combine=np.logical_or, gradient=_BOOLS)
@unless_quicker(np.any)
def any(
    a: ArrayLike,
    axis: Axis = None,
    out: Array | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = UNSET,
) -> Any:
    """Test whether some element along axes is true, as `numpy.any` does.

    Examples
    --------
    >>> tk.any([[0, 0], [0, 6]], axis=0)
    array([False,  True])
    """
    return reduce(any, a, axis, out, keepdims, {"where": where})


@_reduction(np.all, combine=np.logical_and, gradient=_BOOLS)
@unless_quicker(np.all)
def all(
    a: ArrayLike,
    axis: Axis = None,
    out: Array | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = UNSET,
) -> Any:
    """Test whether every element along axes is true, as `numpy.all` does.

    Examples
    --------
    >>> tk.all([[0, 2], [3, 6]], axis=0)
    array([False,  True])
    """
    return reduce(all, a, axis, out, keepdims, {"where": where})


@_position(np.argmin, nan_form=np.nanargmin)
@unless_quicker(np.argmin, np.ndarray.argmin)
def argmin(
    a: ArrayLike, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False
) -> Any:
    """Find the first smallest element, or the first NaN, as `numpy.argmin` does.

    Examples
    --------
    >>> tk.argmin([[1, 7], [3, 6]], axis=0)
    array([0, 1])
    """
    return reduce(argmin, a, axis, out, keepdims, {})


@_position(np.argmax, nan_form=np.nanargmax)
@unless_quicker(np.argmax, np.ndarray.argmax)
def argmax(
    a: ArrayLike, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False
) -> Any:
    """Find the first largest element, or the first NaN, as `numpy.argmax` does.

    Examples
    --------
    >>> tk.argmax([[1, 7], [3, 6]], axis=0)
    array([1, 0])
    """
    return reduce(argmax, a, axis, out, keepdims, {})


@_reduction(np.vecdot, few=FEW, own_axes=True, ignores_masks=True)
@unless_quicker(np.vecdot)
def vecdot(
    x1: ArrayLike, x2: ArrayLike, /, out: Array | None = None, *, axis: int = -1, **kwargs: Any
) -> Any:
    """Take dot products along an axis of two arrays, as `numpy.vecdot` does.

    Examples
    --------
    >>> tk.vecdot([[1, 2], [3, 6]], [10, 1])
    array([12, 36])
    """
    a, b = as_array(x1), as_array(x2)
    if not kwargs and suits_engine_together(a, b):
        along, other = normalize_axis_index(axis, a.ndim), normalize_axis_index(axis, b.ndim)
        if a.shape[along] == b.shape[other]:
            lanes = [a, b]
            if a.shape != b.shape:
                lanes = last_axis_lanes((a, along), (b, other))
                along = lanes[0].ndim - 1
            with suppress(Untraceable):
                return delivered(run_named(np.vecdot, lanes, along)[0], out)
    if out is not None:
        kwargs["out"] = out
    return np.vecdot(a, b, axis=axis, **kwargs)  # type: ignore[call-overload]


@_reduction(np.linalg.vector_norm, combine=Pooled.ITSELF, ignores_masks=True)
@unless_quicker(np.linalg.vector_norm)
def vector_norm(
    x: ArrayLike, /, *, axis: Axis = None, keepdims: bool = False, ord: float = 2
) -> Any:
    """Take a vector norm along axes, as `numpy.linalg.vector_norm` does.

    Examples
    --------
    >>> tk.vector_norm([[3, 4], [5, 12]], axis=1)
    array([ 5., 13.])
    """
    return reduce(vector_norm, x, axis, None, keepdims, {"ord": ord})
