"""Reductions and scans that skip NaN, step for step as NumPy computes them."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.axes import Axis
from tensorkit.lanes.graph.order_primitives import WHERE_EQUAL
from tensorkit.lanes.rules.numpy.reductions import (
    count_along,
    degrees_lost,
    divide_by_count,
    root_of,
)
from tensorkit.lanes.rules.operands import DTypeArg, as_dtype, converted
from tensorkit.lanes.tracer.guards import alert, require
from tensorkit.lanes.tracer.table import Func, apply, rule
from tensorkit.lanes.tracer.trace import Untraceable, current_trace, emit, quietly
from tensorkit.lanes.tracer.values import Lifted, Numbers, Traced, array_of, lift

ALL_NAN = "All-NaN slice encountered"


def may_hold_nan(a: Traced) -> bool:
    if a.dtype.kind == "c" or a.size == 0:
        raise Untraceable("skips NaN among complex numbers, or among none")
    return bool(a.dtype.kind == "f")


def without_prefix(func: Func) -> Any:
    """``np.sum`` for ``np.nansum``, and so on."""
    return getattr(np, func.__name__.removeprefix("nan"))


def where_equal(
    a: Numbers, b: Numbers, x: Numbers | int, y: Any, nan_becomes: float | None = None
) -> Any:
    """``np.where(a == b, x, y)`` in the dtype of `a`, which has the shape of the result."""
    if not isinstance(a, Traced) or a.dtype.char not in "fd":
        return np.where(a == b, x, y).astype(a.dtype)
    values = [converted(each, a.dtype, a.shape) for each in (a, b, x, y)]
    return array_of(emit(WHERE_EQUAL, values, a.dtype, a.size, nan_becomes), a.shape)


def without_nan(a: Traced, filler: float) -> Any:
    return where_equal(a, a, a, filler, filler) if may_hold_nan(a) else a


def count_numbers(a: Numbers, axis: Axis = None, keepdims: bool = False) -> Any:
    """How many elements are not NaN, as int64."""
    # Ones add fastest in the dtype of `a`, and exactly while they are few enough.
    exact = a.dtype != np.float16 and count_along(a, axis) <= 2 ** np.finfo(a.dtype).nmant
    ones = where_equal(a, a, 1, 0) if exact else (a == a).astype(np.int64)
    total = lift(ones.sum(axis, keepdims=keepdims))
    current_trace().errors.pop(total.value.index, None)  # No order of adding changes a count.
    return total.astype(np.int64)


@rule(np.nansum, np.nanprod, np.nancumsum, np.nancumprod, with_func=True)
def _filled(func: Func, a: ArrayLike, *args: object, **kwargs: object) -> Any:
    plain = without_prefix(func)
    return plain(without_nan(lift(a), int(plain in (np.prod, np.cumprod))), *args, **kwargs)


def extreme_or_infinity(a: Traced, func: Func, axis: Axis = None, keepdims: bool = False) -> Any:
    """``np.min`` or ``np.max`` of the numbers, and infinite where there are none."""
    return func(without_nan(a, np.inf if func is np.min else -np.inf), axis, keepdims=keepdims)


def extreme_or_nan(func: Func, array: ArrayLike, axis: Axis = 0, *, keepdims: bool = False) -> Any:
    """``np.min`` or ``np.max`` of the numbers, and NaN where there are none."""
    a = lift(array)
    best = extreme_or_infinity(a, func, axis, keepdims)
    if not may_hold_nan(a):
        return best
    return np.where((a == a).any(axis, keepdims=keepdims), best, np.nan)[()]


@rule(np.nanmin, np.nanmax, with_func=True)
def _nan_extreme(func: Func, a: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Any:
    best = extreme_or_nan(without_prefix(func), a, axis, keepdims=keepdims)
    if best.dtype.kind == "f":
        alert(best != best, ALL_NAN)
    return best


rule(np.fmin.reduce)(partial(extreme_or_nan, np.min))
rule(np.fmax.reduce)(partial(extreme_or_nan, np.max))


@rule(np.nanargmin, np.nanargmax, with_func=True)
def _nan_position(func: Func, a: Lifted, axis: Axis = None, *, keepdims: bool = False) -> Any:
    if may_hold_nan(a):
        require((a == a).any(axis), "looks for an extreme among nothing but NaN")
    numbers = without_nan(a, np.inf if func is np.nanargmin else -np.inf)
    return apply(without_prefix(func), numbers, axis, keepdims=keepdims)


def _sum_of_numbers(a: Traced, axis: Axis, dtype: DTypeArg, keepdims: bool) -> Any:
    if as_dtype(dtype, a.dtype).kind != "f":
        raise Untraceable("averages floats in a dtype that is not one")
    return lift(without_nan(a, 0).sum(axis, dtype, keepdims=keepdims))


def mean_of_numbers(total: Traced, count: Traced) -> Any:
    alert(count == 0, "Mean of empty slice")
    with quietly():
        return divide_by_count(total, count)


def variance_of_numbers(squares: Traced, freedom: Traced) -> Any:
    alert(freedom <= 0, "Degrees of freedom <= 0 for slice.")
    with quietly():
        return np.where(freedom > 0, divide_by_count(squares, freedom), np.nan)[()]


@rule(np.nanmean)
def _nanmean(
    a: Lifted, axis: Axis = None, dtype: DTypeArg = None, *, keepdims: bool = False
) -> Any:
    if not may_hold_nan(a):
        return np.mean(a, axis, dtype, keepdims=keepdims)
    total = _sum_of_numbers(a, axis, dtype, keepdims)
    return mean_of_numbers(total, count_numbers(a, axis, keepdims))


@rule(np.nanvar)
def _nanvar(
    a: Lifted,
    axis: Axis = None,
    dtype: DTypeArg = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Any:
    ddof = degrees_lost(ddof, correction)
    if not may_hold_nan(a):
        return np.var(a, axis, dtype, ddof=ddof, keepdims=keepdims)
    total = _sum_of_numbers(a, axis, dtype, a.ndim > 1)
    with quietly():
        mean = divide_by_count(total, count_numbers(a, axis, a.ndim > 1))
    deviations = where_equal(a, a, (a - mean).astype(a.dtype), 0)
    squares = lift(np.square(deviations).sum(axis, dtype, keepdims=keepdims))
    return variance_of_numbers(squares, count_numbers(a, axis, keepdims) - ddof)


rule(np.nanstd)(partial(root_of, _nanvar))
