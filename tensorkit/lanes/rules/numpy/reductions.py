"""Reductions and scans, step for step as NumPy computes them, so that every bit agrees."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from tensorkit._core.arrays import DType
from tensorkit._core.axes import Axis
from tensorkit.lanes.graph.primitives import REDUCE, SCAN, SLICE
from tensorkit.lanes.rules.operands import DTypeArg, as_dtype
from tensorkit.lanes.tracer.estimates import close, reordered
from tensorkit.lanes.tracer.library import reveal
from tensorkit.lanes.tracer.table import METHODS, Func, Rule, apply, attempt, rule
from tensorkit.lanes.tracer.trace import Untraceable, current_trace, emit
from tensorkit.lanes.tracer.values import Lifted, Numbers, Traced, array_of, lift, result_of
from tensorkit.lanes.tracer.vectors import BOOL, FLOAT, INT, cast, numbered, selected

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)

_BUFFER = 8192
_ALWAYS_BUFFERS = np.lib.NumpyVersion(np.__version__) < "2.3.0"

# The reducer of the REDUCE step, where it is not the function itself.
_REDUCERS: dict[Func, Func] = {np.amin: np.min, np.amax: np.max, np.all: np.min, np.any: np.max}
_REDUCTIONS: dict[np.ufunc, Func] = {
    np.add: np.sum, np.multiply: np.prod, np.minimum: np.min, np.maximum: np.max,
    np.logical_or: np.any, np.logical_and: np.all,
}  # fmt: skip
for _name in "all any argmax argmin cumprod cumsum max min prod sum".split():
    METHODS[_name] = getattr(np, _name)


def reduced_axes(a: Numbers, axis: Axis) -> tuple[int, ...]:
    if not a.ndim and axis in (0, -1):  # `np.sum` allows that, and `np.mean` does not.
        raise Untraceable("reduces a scalar along an axis")
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(reveal(axis), a.ndim)


def count_along(a: Numbers, axis: Axis) -> int:
    return math.prod(a.shape[i] for i in reduced_axes(a, axis))


def is_buffered(a: Traced, dtype: DType, count: int) -> bool:
    """Whether NumPy may cut a sum of `count` elements of `a` into buffers, which it adds up."""
    if count <= _BUFFER:
        return False
    lanes = current_trace().operands
    is_awkward = not all(lane.flags.aligned and lane.dtype.isnative for lane in lanes)
    return _ALWAYS_BUFFERS or is_awkward or a.dtype != dtype


def _lies_in_c_order(a: Traced) -> bool:
    """Whether `a` is made elementwise from stretches of lanes. Others may lie transposed."""
    trace = current_trace()
    lanes, pending, seen = {lane.index for lane in trace.lanes}, [a.value.index], set()
    while pending:
        index = pending.pop()
        node = trace.nodes[index]
        if index in lanes or index in seen or node.length == 1:
            continue
        if not (node.op.elementwise or (node.op is SLICE and node.params[1] == 1)):
            return False
        seen.add(index)
        pending += node.args
    return True


def _declare_order(
    reducer: Func, a: Traced, axes: tuple[int, ...], terms: Traced, result: Traced
) -> None:
    """NumPy follows an array's order in memory, and adds pairwise only along the innermost axis."""
    if result.is_constant or a.size == result.size:
        return
    count, long_axes = a.size // result.size, [i for i, n in enumerate(a.shape) if n > 1]
    reduced = [i for i in long_axes if i in axes]
    is_innermost = reduced == long_axes[len(long_axes) - len(reduced) :]
    in_sequence = len(reduced) == 1 and (count < 8 or reducer is np.prod) and a.dtype != _HALF
    if len(long_axes) == 1 or in_sequence or (is_innermost and _lies_in_c_order(a)):
        if reducer is np.prod or not is_buffered(a, result.dtype, count):
            return
        ulps = pairwise_ulps(count)
    else:
        ulps = count + 1
    if reducer is np.prod:
        close(result, ulps)
    else:
        reordered(result, terms, ulps, whole=a.dtype.kind in "biu")


def pairwise_ulps(count: int) -> int:
    """The most roundings that a term meets in a pairwise sum, whether cut into buffers or not."""
    return 16 + count.bit_length() + count // _BUFFER


def reduce_along(reducer: Func, a: Traced, axis: Axis, dtype: DType, keepdims: bool = False) -> Any:
    """Reduce `a`, converted to `dtype`, with one of the reducers of `primitives.REDUCE`."""
    if a.size == 0:
        return lift(reducer(np.empty(a.shape, dtype), axis=reveal(axis), keepdims=keepdims))
    axes = reduced_axes(a, axis)
    kept = [i for i in range(a.ndim) if i not in axes]
    value = cast(a.value, dtype)
    if kept != list(range(len(kept))):
        value = selected(value, numbered(a.shape).transpose(*kept, *sorted(axes)))
    length = math.prod(a.shape[i] for i in kept)
    if reducer in (np.argmin, np.argmax):
        value = emit(REDUCE, [value], INT, length, reducer)
    else:
        if dtype == BOOL:
            reducer = {np.sum: np.max, np.prod: np.min}.get(reducer, reducer)
        working = _SINGLE if dtype == _HALF else dtype
        terms = cast(value, working)
        value = cast(emit(REDUCE, [terms], working, length, reducer), dtype)
        if dtype.kind in "fc" and reducer in (np.sum, np.prod):
            _declare_order(reducer, a, axes, array_of(terms), array_of(value))
    if keepdims:
        return result_of(value, tuple(1 if i in axes else n for i, n in enumerate(a.shape)))
    return result_of(value, tuple(a.shape[i] for i in kept))


def accumulator_dtype(a: Traced, dtype: DTypeArg) -> DType:
    """Small integers and booleans are summed and multiplied in 64 bits."""
    return as_dtype(dtype, {"b": INT, "i": INT, "u": np.uint64}.get(a.dtype.kind, a.dtype))


@rule(np.sum, np.prod, with_func=True)
def _accumulate(
    reducer: Func, a: Lifted, axis: Axis = None, dtype: DTypeArg = None, *, keepdims: bool = False
) -> Any:
    return reduce_along(reducer, a, axis, accumulator_dtype(a, dtype), keepdims)


@rule(np.min, np.amin, np.max, np.amax, np.argmin, np.argmax, with_func=True)
def _choose(func: Func, a: Lifted, axis: Axis = None, *, keepdims: bool = False) -> Any:
    if type(axis) is tuple and func in (np.argmin, np.argmax):
        return NotImplemented
    return reduce_along(_REDUCERS.get(func, func), a, axis, a.dtype, keepdims)


@rule(np.any, np.all, with_func=True)
def _test(func: Func, a: Lifted, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return reduce_along(_REDUCERS[func], a, axis, BOOL, keepdims) if a.size else NotImplemented


@rule(*(ufunc.reduce for ufunc in _REDUCTIONS), with_func=True)
def _reduce_method(
    method: Any, array: ArrayLike, axis: int = 0, dtype: DTypeArg = None, **kwargs: Any
) -> Any:
    kwargs |= {} if dtype is None else {"dtype": dtype}
    return apply(_REDUCTIONS[method.__self__], array, axis, **kwargs)


def divide_by_count(total: Traced, count: Traced | int) -> Any:
    """NumPy divides in float64 and rounds back, which for a count of few digits is one rounding."""
    if isinstance(count, int) and count < 2**24 and total.dtype in (_SINGLE, FLOAT):
        return total / count
    return (total / lift(count)).astype(total.dtype)


@rule(np.mean, method="mean")
def _mean(a: Lifted, axis: Axis = None, dtype: DTypeArg = None, *, keepdims: bool = False) -> Any:
    if a.size == 0:
        raise Untraceable("takes the mean of nothing")
    result_dtype = as_dtype(dtype, FLOAT if a.dtype.kind in "biu" else a.dtype)
    working = _SINGLE if dtype is None and a.dtype == _HALF else result_dtype
    total = lift(reduce_along(np.sum, a, axis, working, keepdims))
    if working != result_dtype and not total.shape:
        total = total.astype(FLOAT)
    return divide_by_count(lift(total), count_along(a, axis)).astype(result_dtype)


def degrees_lost(ddof: float, correction: float | None) -> Any:
    if correction is not None and ddof != 0:
        raise Untraceable("gives both ddof and correction")
    lost = reveal(ddof if correction is None else correction)
    return lost.item() if isinstance(lost, np.generic) else lost  # Its dtype may not hold a count.


@rule(np.var, method="var")
def _var(
    a: Lifted,
    axis: Axis = None,
    dtype: DTypeArg = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Any:
    count, ddof = count_along(a, axis), degrees_lost(ddof, correction)
    dtype = as_dtype(dtype, FLOAT if a.dtype.kind in "biu" else a.dtype)
    if count <= max(ddof, 0) or dtype.kind != "f" or a.dtype.kind == "c":
        return NotImplemented
    mean = divide_by_count(lift(reduce_along(np.sum, a, axis, dtype, a.ndim > 1)), count)
    total = reduce_along(np.sum, lift(np.square(a - mean)), axis, dtype, keepdims)
    return divide_by_count(lift(total), count - ddof)


def root_of(variance: Rule, /, *args: object, **kwargs: object) -> Any:
    """The rule for a standard deviation, given that for the variance."""
    found = attempt(variance, *args, **kwargs)
    return found if found is NotImplemented else np.sqrt(found)


rule(np.std, method="std")(partial(root_of, _var))


@rule(np.ptp)
def _ptp(a: Lifted, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims))


@rule(np.count_nonzero)
def _count_nonzero(a: Lifted, axis: Axis = None, *, keepdims: bool = False) -> Any:
    count = a.astype(BOOL).sum(axis, keepdims=keepdims)
    # NumPy before 2.3 returns a Python int here, and that promotes differently.
    plain = axis is None and not keepdims and not isinstance(np.count_nonzero(()), np.generic)
    return count.item() if plain else count


def _scan(ufunc: np.ufunc, a: Lifted, axis: Axis = None, dtype: DTypeArg = None) -> Any:
    if axis is not None and (a.ndim != 1 or axis not in (0, -1)):
        return NotImplemented
    widens = ufunc in (np.add, np.multiply)
    dtype = accumulator_dtype(a, dtype) if widens else as_dtype(dtype, a.dtype)
    return array_of(emit(SCAN, [cast(a.value, dtype)], dtype, a.size, ufunc))


rule(np.cumsum)(partial(_scan, np.add))
rule(np.cumprod)(partial(_scan, np.multiply))


@rule("numpy:cumulative_sum", "numpy:cumulative_prod", with_func=True)
def _cumulative(func: Func, x: Lifted, /, *, axis: Axis = None, dtype: DTypeArg = None) -> Any:
    ufunc = np.add if func.__name__.endswith("sum") else np.multiply
    return _scan(ufunc, x, axis, dtype) if x.ndim == 1 else NotImplemented


@rule(*(f.accumulate for f in (np.add, np.multiply, np.minimum, np.maximum)), with_func=True)
def _accumulate_method(method: Any, array: Lifted, axis: int = 0, dtype: DTypeArg = None) -> Any:
    return _scan(method.__self__, array, axis, dtype)
