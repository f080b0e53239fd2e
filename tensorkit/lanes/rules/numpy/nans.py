"""Reductions and scans that skip NaN, step for step as NumPy computes them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorkit.lanes.graph.order_primitives import WHERE_EQUAL
from tensorkit.lanes.rules.numpy.reductions import count_along, degrees_lost, divide_by_count
from tensorkit.lanes.rules.operands import as_dtype, converted
from tensorkit.lanes.tracer.guards import alert, require
from tensorkit.lanes.tracer.table import apply, rule, takes
from tensorkit.lanes.tracer.trace import Untraceable, emit, quietly
from tensorkit.lanes.tracer.values import Traced, array_of, lift

ALL_NAN = "All-NaN slice encountered"


def may_hold_nan(a: Any) -> bool:
    if a.dtype.kind == "c" or a.size == 0:
        raise Untraceable("skips NaN among complex numbers, or among none")
    return bool(a.dtype.kind == "f")


def where_equal(a: Any, b: Any, x: Any, y: Any, nan_becomes: float | None = None) -> Any:
    """``np.where(a == b, x, y)`` in the dtype of `a`, which has the shape of the result."""
    if not isinstance(a, Traced) or a.dtype.char not in "fd":
        return np.where(a == b, x, y).astype(a.dtype)
    values = [converted(each, a.dtype, a.shape) for each in (a, b, x, y)]
    return array_of(emit(WHERE_EQUAL, values, a.dtype, a.size, nan_becomes), a.shape)


def without_nan(a: Any, filler: float) -> Any:
    return where_equal(a, a, a, filler, filler) if may_hold_nan(a) else a


def count_numbers(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """How many elements are not NaN, as int64."""
    # Ones add fastest in the dtype of `a`, and exactly while they are few enough.
    exact = a.dtype != np.float16 and count_along(a, axis) <= 2 ** np.finfo(a.dtype).nmant
    ones = where_equal(a, a, 1, 0) if exact else (a == a).astype(np.int64)
    return lift(ones.sum(axis, keepdims=keepdims)).astype(np.int64)


def _filled(func: Callable[..., Any], filler: int, a: Any, *args: Any, **kwargs: Any) -> Any:
    return func(without_nan(lift(a), filler), *args, **kwargs)


rule(np.nansum)(partial(_filled, np.sum, 0))
rule(np.nanprod)(partial(_filled, np.prod, 1))
rule(np.nancumsum)(partial(_filled, np.cumsum, 0))
rule(np.nancumprod)(partial(_filled, np.cumprod, 1))


def extreme_or_infinity(a: Any, func: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """``np.min`` or ``np.max`` of the numbers, and infinite where there are none."""
    return func(without_nan(a, np.inf if func is np.min else -np.inf), axis, keepdims=keepdims)


def _extreme_number(func: Any, array: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    a = lift(array)
    best = extreme_or_infinity(a, func, axis, keepdims)
    if not may_hold_nan(a):
        return best
    return np.where((a == a).any(axis, keepdims=keepdims), best, np.nan)[()]


def _nan_extreme(func: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    best = _extreme_number(func, a, axis, keepdims=keepdims)
    if best.dtype.kind == "f":
        alert(best != best, ALL_NAN)
    return best


rule(np.fmin.reduce)(partial(_extreme_number, np.min))
rule(np.fmax.reduce)(partial(_extreme_number, np.max))
rule(np.nanmin)(partial(_nan_extreme, np.min))
rule(np.nanmax)(partial(_nan_extreme, np.max))


@rule(np.nanargmin, np.nanargmax, with_func=True)
def _nan_position(func: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = lift(a)
    if may_hold_nan(a):
        require((a == a).any(axis), "looks for an extreme among nothing but NaN")
    plain, filler = (np.argmin, np.inf) if func is np.nanargmin else (np.argmax, -np.inf)
    return apply(plain, without_nan(a, filler), axis, keepdims=keepdims)


def _sum_of_numbers(a: Any, axis: Any, dtype: Any, keepdims: bool) -> Any:
    if as_dtype(dtype, a.dtype).kind != "f":
        raise Untraceable("averages floats in a dtype that is not one")
    return lift(without_nan(a, 0).sum(axis, dtype, keepdims=keepdims))


def mean_of_numbers(total: Any, count: Any) -> Any:
    alert(count == 0, "Mean of empty slice")
    with quietly():
        return divide_by_count(total, count)


def variance_of_numbers(squares: Any, freedom: Any) -> Any:
    alert(freedom <= 0, "Degrees of freedom <= 0 for slice.")
    with quietly():
        return np.where(freedom > 0, divide_by_count(squares, freedom), np.nan)[()]


@rule(np.nanmean)
def _nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    a = lift(a)
    if not may_hold_nan(a):
        return np.mean(a, axis, dtype, keepdims=keepdims)
    total = _sum_of_numbers(a, axis, dtype, keepdims)
    return mean_of_numbers(total, count_numbers(a, axis, keepdims))


@rule(np.nanvar)
def _nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    correction: Any = None,
) -> Any:
    a, ddof = lift(a), degrees_lost(ddof, correction)
    if not may_hold_nan(a):
        return np.var(a, axis, dtype, ddof=ddof, keepdims=keepdims)
    total = _sum_of_numbers(a, axis, dtype, a.ndim > 1)
    with quietly():
        mean = divide_by_count(total, count_numbers(a, axis, a.ndim > 1))
    deviations = where_equal(a, a, (a - mean).astype(a.dtype), 0)
    squares = lift(np.square(deviations).sum(axis, dtype, keepdims=keepdims))
    return variance_of_numbers(squares, count_numbers(a, axis, keepdims) - ddof)


@rule(np.nanstd)
def _nanstd(*args: Any, **kwargs: Any) -> Any:
    if not takes(_nanvar, len(args), *kwargs):
        return NotImplemented
    return np.sqrt(_nanvar(*args, **kwargs))
