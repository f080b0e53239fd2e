"""Reductions that skip NaN, with NumPy's signatures and warnings."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import UNSET, Array
from tensorkit._core.axes import Axis
from tensorkit._core.declarations import Kind, Pooled
from tensorkit._core.routing import declare
from tensorkit.ops._handover import unless_quicker
from tensorkit.ops._reduce import reduce

__all__ = ["nanmax", "nanmean", "nanmin", "nanstd", "nansum", "nanvar"]

_reduction = partial(declare, Kind.REDUCTION, skips_nan=True)


@_reduction(np.nansum, combine=np.add)
@unless_quicker(np.nansum)
def nansum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = UNSET,
    where: ArrayLike = UNSET,
) -> Any:
    """Add along axes, ignoring NaN, as `numpy.nansum` does.

    Examples
    --------
    >>> tk.nansum([[1, np.nan], [3, 6]], axis=0)
    array([4., 6.])
    """
    options = {"dtype": dtype, "initial": initial, "where": where}
    return reduce(nansum, a, axis, out, keepdims, options)


@_reduction(np.nanmean, combine=Pooled.MEAN)
@unless_quicker(np.nanmean)
def nanmean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = UNSET,
) -> Any:
    """Average along axes, ignoring NaN, as `numpy.nanmean` does.

    Examples
    --------
    >>> tk.nanmean([[1, np.nan], [3, 6]], axis=0)
    array([2., 6.])
    """
    return reduce(nanmean, a, axis, out, keepdims, {"dtype": dtype, "where": where})


@_reduction(np.nanvar, combine=Pooled.VARIANCE)
@unless_quicker(np.nanvar)
def nanvar(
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
    """Take the variance along axes, ignoring NaN, as `numpy.nanvar` does.

    Examples
    --------
    >>> tk.nanvar([[1, np.nan], [3, 6]], axis=0)
    array([1., 0.])
    """
    options = {"dtype": dtype, "ddof": ddof, "where": where, "mean": mean, "correction": correction}
    return reduce(nanvar, a, axis, out, keepdims, options)


@_reduction(np.nanstd, combine=Pooled.DEVIATION)
@unless_quicker(np.nanstd)
def nanstd(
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
    """Take the standard deviation along axes, ignoring NaN, as `numpy.nanstd` does.

    Examples
    --------
    >>> tk.nanstd([[1, np.nan], [3, 6]], axis=0)
    array([1., 0.])
    """
    options = {"dtype": dtype, "ddof": ddof, "where": where, "mean": mean, "correction": correction}
    return reduce(nanstd, a, axis, out, keepdims, options)


@_reduction(np.nanmin, combine=np.fmin)
@unless_quicker(np.nanmin)
def nanmin(
    a: ArrayLike,
    axis: Axis = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = UNSET,
    where: ArrayLike = UNSET,
) -> Any:
    """Take the smallest element along axes, ignoring NaN, as `numpy.nanmin` does.

    Examples
    --------
    >>> tk.nanmin([[1, np.nan], [3, 6]], axis=0)
    array([1., 6.])
    """
    return reduce(nanmin, a, axis, out, keepdims, {"initial": initial, "where": where})


@_reduction(np.nanmax, combine=np.fmax)
@unless_quicker(np.nanmax)
def nanmax(
    a: ArrayLike,
    axis: Axis = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = UNSET,
    where: ArrayLike = UNSET,
) -> Any:
    """Take the largest element along axes, ignoring NaN, as `numpy.nanmax` does.

    Examples
    --------
    >>> tk.nanmax([[1, np.nan], [3, 6]], axis=0)
    array([3., 6.])
    """
    return reduce(nanmax, a, axis, out, keepdims, {"initial": initial, "where": where})
