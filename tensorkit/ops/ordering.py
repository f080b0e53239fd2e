"""Sorting, selection and ranks. NaN of either sign ranks above every number."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from tensorkit._core.arrays import (
    FEW,
    Array,
    as_array,
    checked_out,
    has_kernel,
    is_behaved,
    native,
    suits_engine,
)
from tensorkit._core.axes import Axis, as_axes, merged_in_any_order, one_axis, reduced_shape
from tensorkit._core.declarations import Kind, NoGradient, Operation
from tensorkit._core.routing import declare
from tensorkit._kernels import memory, runtime
from tensorkit.lanes.driver.any_length import for_any_length
from tensorkit.lanes.driver.named import run_named
from tensorkit.lanes.engines.assembler import type_code
from tensorkit.lanes.engines.direct import run_routine
from tensorkit.lanes.rules.numpy import ordering as rules
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.ops import reductions
from tensorkit.ops._along import delivered, kernel_array, run_rule
from tensorkit.ops._handover import FEW_FOR_QUANTILES, numpy_is_quicker, unless_quicker

__all__ = [
    "argsort", "kthvalue", "median", "mode", "nanmedian", "nanpercentile", "nanquantile",
    "percentile", "quantile", "rankdata", "sort", "topk",
]  # fmt: skip

# From this length on, a second thread repays the partition (bench_named.py).
_SHORTEST_SPLIT = 1 << 15
# From this length on, NumPy's radix sort of narrow integers beats a program on a few lanes.
_SHORTEST_FOR_RADIX = 1 << 12

for _func in rules.topk, rules.kthvalue, rules.ranks_of_numbers, rules.ranks_with_nan:
    for_any_length(_func)
for_any_length(rules.stable_argsort)


@declare(Kind.WHOLE_LANE, np.sort, flattens=True)
@unless_quicker(np.sort)
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: str | Sequence[str] | None = None,
    *,
    stable: bool | None = None,
) -> Any:
    """Return a sorted copy, as `numpy.sort` does.

    Examples
    --------
    >>> tk.sort([[3, 2], [1, 6]], axis=0)
    array([[1, 2],
           [3, 6]])
    """
    array = as_array(a)
    if suits_engine(array) and order is None:
        lanes, along = one_axis(array, axis)
        is_default = kind is None and not stable
        if is_default and _splits(lanes):
            return _sorted_in_halves(lanes)
        # On a few lanes a program would only call NumPy's sort, unless it widens them first.
        as_numpy = is_default and lanes.itemsize >= 4 and lanes.size < 8 * lanes.shape[along]
        if lanes.shape[along] > 1 and suits_engine(lanes, _SHORTEST_SPLIT if as_numpy else FEW):
            with suppress(Untraceable):
                return run_rule(np.sort, lanes, along, {"kind": kind, "stable": stable})
    return np.sort(array, axis, kind, order, stable=stable)  # type: ignore[arg-type]


def _splits(a: Array) -> bool:
    """Whether `a` is one long lane, which NumPy can partition much faster than sort."""
    vectorised = runtime.get_isa().startswith("avx") and a.dtype.char in "fdlq"
    return a.ndim == 1 and a.size >= _SHORTEST_SPLIT and vectorised


def _sorted_in_halves(a: Array) -> Array:
    result, half = memory.empty(a.shape, native(a.dtype)), a.size // 2
    result[:] = a
    result.partition(half)
    halves = sliding_window_view(result, half, writeable=True)[:: a.size - half]
    run_routine(f"sort_along_{type_code(a.dtype)}", [], halves, 16 * half)
    return result


@declare(Kind.WHOLE_LANE, flattens=True, gradient=NoGradient("it returns indices", constant=True))
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: str | Sequence[str] | None = None,
    *,
    stable: bool | None = None,
) -> Any:
    """Return the indices that would sort an array, as `numpy.argsort` does.

    Equal elements keep their order, whatever `kind` and `stable` say.

    Examples
    --------
    >>> tk.argsort([30, 10, 20])
    array([1, 2, 0])
    """
    array = as_array(a)
    if kind is not None:
        np.sort((), kind=kind, stable=stable)  # type: ignore[call-overload]  # NumPy's errors.
    is_plain = order is None and has_kernel(array) and array.size > 0 and array.ndim > 0
    if is_plain and not numpy_is_quicker(np.argsort, array, axis):
        lanes, along = one_axis(array, axis)
        length, is_narrow = lanes.shape[along], lanes.itemsize <= 2 and lanes.dtype.kind != "f"
        by_radix = is_narrow and length >= _SHORTEST_FOR_RADIX and lanes.size < 8 * length
        if length > 1 and not by_radix:
            return run_named(rules.stable_argsort, [lanes], along)[0]
    return array.argsort(axis, "stable", order)


@declare(Kind.WHOLE_LANE)
def topk(x: ArrayLike, k: int, axis: int = -1, largest: bool = True) -> tuple[Array, Array]:
    """Take the `k` largest or smallest elements along an axis.

    Parameters
    ----------
    x : array_like
        Real numbers. NaN is the largest.
    k : int
        From 0 to the length of the axis.
    axis : int, default -1
    largest : bool, default True

    Returns
    -------
    values, indices : ndarray
        The best first, and equal values in their order in `x`.

    Examples
    --------
    >>> tk.topk([1, 5, 3, 5], 3)
    (array([5, 5, 3]), array([1, 3, 2]))
    """
    a = kernel_array(x, "topk")
    axis = normalize_axis_index(axis, a.ndim)
    k = rules.checked_k(k, 0, a.shape[axis])
    if not (k and a.size):
        shape = (*a.shape[:axis], k, *a.shape[axis + 1 :])
        return np.empty(shape, native(a.dtype)), np.empty(shape, np.int64)
    if is_behaved(a) and numpy_is_quicker(rules.topk, a, axis):
        # Reversed twice, a stable sort is descending with its ties in their order.
        order = (np.flip(a, axis) if largest else a).argsort(axis, "stable")
        best = (slice(None),) * axis + (slice(None, -k - 1, -1) if largest else slice(k),)
        indices = a.shape[axis] - 1 - order[best] if largest else order[best].copy()
        return np.take_along_axis(a, indices, axis), indices
    values, indices = run_named(rules.topk, [a], axis, k, 0, bool(largest))
    return values, indices


@declare(Kind.REDUCTION)
def kthvalue(x: ArrayLike, k: int, axis: int = -1) -> tuple[Any, Any]:
    """Take the `k`-th smallest element along an axis.

    Parameters
    ----------
    x : array_like
        Real numbers. NaN is the largest.
    k : int
        From 1 to the length of the axis.
    axis : int, default -1

    Returns
    -------
    values, indices : ndarray
        Without `axis`. An index is the first at which its value occurs.

    Examples
    --------
    >>> tk.kthvalue([[1, 5, 3], [9, 8, 7]], 2)
    (array([3, 8]), array([2, 1]))
    """
    a = kernel_array(x, "kthvalue")
    axis = normalize_axis_index(axis, a.ndim)
    k = rules.checked_k(k, 1, a.shape[axis])
    if is_behaved(a) and numpy_is_quicker(rules.kthvalue, a, axis, may_round=True):
        values = np.partition(a, k - 1, axis).take([k - 1], axis)
        is_kth = a == values
        if np.count_nonzero(values != values):
            is_kth |= (a != a) & (values != values)
        return values.squeeze(axis)[()], is_kth.argmax(axis)
    values, indices = run_named(rules.kthvalue, [a], axis, k)
    return values[()], indices[()]


@declare(Kind.REDUCTION, np.median, ignores_masks=True)
def median(
    a: ArrayLike,
    axis: Axis = None,
    out: Array | None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    """Take the median along axes, as `numpy.median` does. The input is never overwritten.

    Examples
    --------
    >>> tk.median([[1, 9, 2, 4], [3, 3, 0, 7]], axis=1)
    array([3., 3.])
    """
    return _median(np.median, a, axis, out, keepdims)


@declare(Kind.REDUCTION, np.nanmedian, ignores_masks=True, skips_nan=True)
def nanmedian(
    a: ArrayLike,
    axis: Axis = None,
    out: Array | None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    """Take the median along axes, ignoring NaN, as `numpy.nanmedian` does.

    Examples
    --------
    >>> tk.nanmedian([[1, np.nan, 2, 4], [3, 3, 0, 7]], axis=1)
    array([2., 3.])
    """
    return _median(np.nanmedian, a, axis, out, keepdims)


def _listed(axis: Axis | list[int]) -> Axis:
    return tuple(axis) if isinstance(axis, list) else axis


def _median(func: Operation, a: ArrayLike, axis: Axis, out: Array | None, keepdims: bool) -> Any:
    array = as_array(a)
    if suits_engine(array, FEW_FOR_QUANTILES) and not numpy_is_quicker(func, array, axis):
        axes = as_axes(_listed(axis), array.ndim)
        with suppress(Untraceable):
            result = run_rule(func, *merged_in_any_order(array, axes), {})
            return delivered(result.reshape(reduced_shape(array.shape, axes, keepdims)), out)
    return func(array, axis, out, keepdims=keepdims)


@declare(Kind.REDUCTION, np.quantile, ignores_masks=True)
def quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axis = None,
    out: Array | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Any:
    """Take quantiles along axes, as `numpy.quantile` does. The input is never overwritten.

    Examples
    --------
    >>> tk.quantile([[0, 4, 8], [1, 1, 3]], [0.25, 1], axis=1)
    array([[2., 1.],
           [8., 3.]])
    """
    return _quantile(np.quantile, a, q, axis, out, method, keepdims, weights)


@declare(Kind.REDUCTION, np.nanquantile, ignores_masks=True, skips_nan=True)
def nanquantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axis = None,
    out: Array | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Any:
    """Take quantiles along axes, ignoring NaN, as `numpy.nanquantile` does.

    Examples
    --------
    >>> tk.nanquantile([[0, np.nan, 8], [1, 1, 3]], 0.25, axis=1)
    array([2., 1.])
    """
    return _quantile(np.nanquantile, a, q, axis, out, method, keepdims, weights)


@declare(Kind.REDUCTION, np.percentile, ignores_masks=True)
def percentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axis = None,
    out: Array | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Any:
    """Take percentiles along axes, as `numpy.percentile` does. The input is never overwritten.

    Examples
    --------
    >>> tk.percentile([[0, 4, 8], [1, 1, 3]], [25, 100], axis=1)
    array([[2., 1.],
           [8., 3.]])
    """
    return _quantile(np.percentile, a, q, axis, out, method, keepdims, weights)


@declare(Kind.REDUCTION, np.nanpercentile, ignores_masks=True, skips_nan=True)
def nanpercentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axis = None,
    out: Array | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Any:
    """Take percentiles along axes, ignoring NaN, as `numpy.nanpercentile` does.

    Examples
    --------
    >>> tk.nanpercentile([[0, np.nan, 8], [1, 1, 3]], 25, axis=1)
    array([2., 1.])
    """
    return _quantile(np.nanpercentile, a, q, axis, out, method, keepdims, weights)


def _quantile(
    func: Operation,
    a: ArrayLike,
    q: ArrayLike,
    axis: Axis,
    out: Array | None,
    method: str,
    keepdims: bool,
    weights: ArrayLike | None,
) -> Any:
    array, levels = as_array(a), as_array(q)
    if levels.ndim == 2 and array.size:  # NumPy's nanquantile misplaces the axes of such levels.
        flat = _quantile(func, array, levels.ravel(), axis, None, method, keepdims, weights)
        result = flat.reshape(levels.shape + flat.shape[1:])
        if out is None:
            return result
        np.copyto(checked_out(out, result.shape), result)
        return out
    plain = weights is None and has_kernel(levels) and levels.ndim <= 1
    if plain and suits_engine(array, FEW_FOR_QUANTILES) and not numpy_is_quicker(func, array, axis):
        axes = as_axes(_listed(axis), array.ndim)
        lanes, along = merged_in_any_order(array, axes)
        # A Python number promotes weakly, so it must stay one.
        key: Any = q if type(q) in (int, float) else (levels.tobytes(), levels.dtype, levels.shape)
        with suppress(Untraceable):
            (result,) = run_named(_quantile_of_lane, [lanes], along, func, key, method)
            shape = levels.shape + reduced_shape(array.shape, axes, keepdims)
            result = np.moveaxis(result, along, 0) if levels.ndim else result
            return delivered(result.reshape(shape), out)
    return func(array, q, axis, out, method=method, keepdims=keepdims, weights=weights)


def _quantile_of_lane(lane: Array, func: Operation, q: Any, method: str) -> Any:
    if isinstance(q, tuple):
        contents, dtype, shape = q
        q = np.frombuffer(contents, dtype).reshape(shape)
    return func(lane, q, method=method)


def _has_nan(a: Array, nan_policy: str) -> bool:
    rules.check_choice("nan_policy", nan_policy, rules.NAN_POLICIES)
    found = a.dtype.kind == "f" and a.size > 0 and bool(np.isnan(reductions.max(a)))
    if found and nan_policy == "raise":
        raise ValueError("The input contains nan values")
    return found


@declare(Kind.WHOLE_LANE, flattens=True, gradient=NoGradient("it returns ranks", constant=True))
def rankdata(
    a: ArrayLike, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate"
) -> Array:
    """Rank the elements from 1 along an axis, as `scipy.stats.rankdata` does.

    Parameters
    ----------
    a : array_like
        Real numbers.
    method : {"average", "min", "max", "dense", "ordinal"}, default "average"
        The rank that equal elements get.
    axis : int, optional
        By default, the array is flattened.
    nan_policy : {"propagate", "omit", "raise"}, default "propagate"
        A NaN makes every rank along `axis` NaN, or only its own, or raises `ValueError`.

    Returns
    -------
    ndarray
        Of float64 for "average" or if there is a NaN, and else of int64.

    Examples
    --------
    >>> tk.rankdata([0, 2, 3, 2])
    array([1. , 2.5, 4. , 2.5])
    """
    rules.check_choice("method", method, rules.RANK_METHODS)
    x, axis = one_axis(kernel_array(a, "rankdata"), axis)
    if _has_nan(x, nan_policy):
        return run_named(rules.ranks_with_nan, [x], axis, method, nan_policy)[0]
    return run_named(rules.ranks_of_numbers, [x], axis, method)[0]


@declare(
    Kind.REDUCTION, gradient=NoGradient("the most common value jumps when one of its copies moves")
)
def mode(
    a: ArrayLike, axis: Axis = 0, nan_policy: str = "propagate", keepdims: bool = False
) -> rules.ModeResult:
    """Find the most common value along axes, as `scipy.stats.mode` does.

    Parameters
    ----------
    a : array_like
        Real numbers.
    axis : int, tuple of int or None, default 0
    nan_policy : {"propagate", "omit", "raise"}, default "propagate"
        NaN counts as one value, or is left out, or raises `ValueError`.
    keepdims : bool, default False

    Returns
    -------
    mode, count : ndarray
        The smallest of the most common values, and how often it occurs: NaN and 0 if there is none.

    Examples
    --------
    >>> tk.mode([[3, 1, 3], [2, 1, 7]], axis=1)
    ModeResult(mode=array([3, 1]), count=array([2, 1]))
    """
    x = np.atleast_1d(kernel_array(a, "mode"))
    axes = as_axes(axis, x.ndim)
    shape = reduced_shape(x.shape, axes, keepdims)
    if nan_policy != "propagate" and not _has_nan(x, nan_policy):
        nan_policy = "propagate"
    lanes, along = merged_in_any_order(x, axes)
    if _splits(lanes):
        found = run_named(rules.mode_of_sorted, [_sorted_in_halves(lanes)], 0, nan_policy)
    elif lanes.shape[along]:
        func = _mode_omitting if nan_policy == "omit" else _mode_of_all
        found = run_named(func, [lanes], along)
    else:
        found = [np.full(shape, np.nan, np.result_type(x, 1.0)), np.zeros(shape, np.int64)]
    return rules.ModeResult(*(each.reshape(shape)[()] for each in found))


@for_any_length
def _mode_of_all(lane: Array) -> object:
    return rules.mode(lane)


def _mode_omitting(lane: Array) -> object:
    return rules.mode(lane, 0, "omit")
