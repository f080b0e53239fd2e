"""Ufuncs, Python's operators on arrays, and the other functions that work element by element."""

import math
import operator
import sys
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import DType
from tensorkit._core.caches import SMALL_ENTRIES, cached
from tensorkit._kernels.lanes import libm
from tensorkit.lanes.graph import float_errors
from tensorkit.lanes.graph.primitives import WHERE
from tensorkit.lanes.rules.operands import (
    DTypeArg,
    as_dtype,
    as_operand,
    common_dtype,
    common_shape,
    converted,
    maybe_view,
    promotion_type,
)
from tensorkit.lanes.tracer.finite_lanes import FINITE_ANSWERS, assume_finite, classified
from tensorkit.lanes.tracer.guards import alert, require
from tensorkit.lanes.tracer.ranges import is_within, limits, range_after, range_of
from tensorkit.lanes.tracer.table import Func, apply, is_member, rule
from tensorkit.lanes.tracer.trace import Untraceable, Value, constant, current_trace, emit, quietly
from tensorkit.lanes.tracer.values import (
    Lifted,
    Traced,
    TracedArray,
    TracedScalar,
    array_of,
    is_python_number,
    lift,
    result_of,
)
from tensorkit.lanes.tracer.vectors import BOOL, FLOAT, cast, elementwise

OPERATORS: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    divmod: np.divmod,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.abs: np.absolute,
    operator.invert: np.invert,
}

OVERFLOWING = (np.add, np.subtract, np.multiply)
COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
UFUNCS = {each for each in vars(np).values() if type(each) is np.ufunc and not each.signature}
BINARY_UFUNCS = {each for each in UFUNCS if each.nin == 2}


@rule(*OPERATORS, with_func=True)
def _operate(func: Any, *operands: Any) -> Any:
    ufunc = OPERATORS[func]
    if all(map(is_python_number, operands)):
        return NotImplemented
    if ufunc in COMPARISONS and all(map(_fits_int64, operands)):
        # NumPy compares with a Python int by its value, even one that the other dtype cannot hold.
        operands = tuple(TracedScalar(x.value) if is_python_number(x) else x for x in operands)
    result = call_ufunc(ufunc, *operands)
    if type(result) is TracedScalar and result.dtype.kind in "iu" and ufunc in OVERFLOWING:
        _report_overflow(ufunc, operands, result.value)
    return result


def _fits_int64(x: object) -> bool:
    return isinstance(x, Traced) and np.can_cast(x.dtype, np.int64)


def _report_overflow(ufunc: np.ufunc, operands: Sequence[Any], result: Value) -> None:
    """Operators on integer scalars report it, though ufuncs do not."""
    trace, dtype = current_trace(), result.dtype
    action = "ignore" if trace.quiet & float_errors.BITS["over"] else trace.errstate["over"]
    if action == "ignore":
        return
    a, b = (converted(as_operand(x), dtype) for x in operands)
    if is_within(range_after(ufunc, range_of(a), range_of(b)) or limits(dtype), limits(dtype)):
        return
    with quietly():
        overflows = _has_wrapped(ufunc, *map(TracedScalar, (a, b, result)))
    if action == "warn":
        alert(overflows, f"overflow encountered in scalar {ufunc.__name__}")
    else:
        require(~overflows, "overflows an integer")


def _has_wrapped(ufunc: np.ufunc, a: Traced, b: Traced, result: Traced) -> Any:
    if a.is_constant and ufunc is not np.subtract:
        a, b = b, a
    least, most = range_of(b.value)
    if ufunc is not np.multiply:
        went_back = result < a if ufunc is np.add else result > a
        return went_back if least >= 0 else went_back != (b < 0)
    if least == most > 0:
        low, high = limits(a.dtype)
        return (a > high // most) | (a < -(-low // most))
    gap = np.multiply(a, b, dtype=FLOAT) - result.astype(FLOAT)
    return abs(gap) > 2.0 ** (8 * a.dtype.itemsize - 1)


@rule(operator.pow, first=True)
def _array_power(base: object, exponent: Any) -> Any:
    """The operator has shortcuts that the ufunc lacks, and they differ at -0.0 and -inf."""
    if type(base) is not TracedArray:
        return NotImplemented
    if base.dtype == BOOL and type(exponent) is TracedScalar and exponent.real_type is int:
        exponent = exponent.pinned()  # The square of a mask has a dtype of its own.
    if type(exponent) not in (int, float):
        return NotImplemented
    if base.dtype == BOOL:
        return np.power(base.astype((np.empty(0, BOOL) ** exponent).dtype), exponent)
    shortcut = {0.5: np.sqrt, -1: np.reciprocal}.get(exponent)
    return shortcut(base) if shortcut and base.dtype.kind in "fc" else NotImplemented


@rule(operator.pow, first=True)
def _scalar_power(*operands: ArrayLike) -> Any:
    """Float scalars call C's pow, which differs from the ufunc at -0.0, at -inf and in rounding."""
    scalars = all(type(x) is TracedScalar or np.isscalar(x) for x in operands)
    if not scalars or all(map(is_python_number, operands)):
        return NotImplemented
    dtype = common_dtype(*map(as_operand, operands))
    if dtype not in (np.float32, np.float64):
        return NotImplemented
    values = [converted(as_operand(x), dtype) for x in operands]
    return result_of(elementwise(libm["pow"], *values, dtype=dtype), ())


@cached(SMALL_ENTRIES)
def loop_dtypes(ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: DType | None) -> tuple[DType, ...]:
    if not (is_member(ufunc, "numpy") or is_member(ufunc, "scipy.special")):
        raise Untraceable(f"calls the ufunc {ufunc.__name__}, which may run any code")
    if all(isinstance(kind, type) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    outputs = (None,) * ufunc.nout
    signature = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    loop = ufunc.resolve_dtypes((*kinds, *outputs), signature=signature)
    if any(each.kind not in "biufc" for each in loop):
        raise Untraceable(f"calls {ufunc.__name__} on something other than numbers")
    return loop


@rule(np.ufunc)
def call_ufunc(
    ufunc: np.ufunc,
    *args: object,
    out: object = None,
    dtype: DTypeArg = None,
    where: ArrayLike = True,
) -> Any:
    operands = [as_operand(arg) for arg in args[: ufunc.nin]]
    outs = args[ufunc.nin :] or (out if type(out) is tuple else () if out is None else (out,))
    kinds = tuple(map(promotion_type, operands))
    loop = loop_dtypes(ufunc, kinds, None if dtype is None else as_dtype(dtype))
    if where is not True:
        if not outs:
            raise Untraceable("uses where= without out=, which leaves elements undefined")
        # Skipped elements must raise no floating-point error, so they are computed from ones.
        operands = [select(where, x, True) for x in operands]
    shape = common_shape(*operands)
    values = [converted(x, kind, shape) for x, kind in zip(operands, loop, strict=False)]
    results = [
        result_of(_ufunc_output(ufunc, values, kind, output), shape)
        for output, kind in enumerate(loop[ufunc.nin :])
    ]
    if outs:
        for target, result in zip(outs, results, strict=True):
            apply(np.copyto, target, lift(result), where=where)
        results = list(outs)
    return results[0] if ufunc.nout == 1 else tuple(results)


def _ufunc_output(ufunc: np.ufunc, values: list[Value], dtype: DType, output: int) -> Value:
    first = values[0]
    if first.dtype.char in "fd" and first.constant is None:
        if ufunc in FINITE_ANSWERS and assume_finite(first):
            return constant(np.full(first.length, FINITE_ANSWERS[ufunc]))
        if ufunc in FINITE_ANSWERS:
            return classified(ufunc, first)
        if ufunc is np.signbit:  # NumPy's loop has the fault that `classified` avoids.
            return cast(lift(np.copysign(1, array_of(first)) < 0).value, BOOL)
    if ufunc is np.power and dtype.kind != "c":
        exponent = values[1]
        if exponent.constant is not None and exponent.constant.tolist() == [2]:
            ufunc, values = np.square, [first]
        elif dtype.kind == "i":
            # NumPy's loop raises on a negative exponent, even in a lane that will be dropped.
            require(array_of(exponent) >= 0, "raises an integer to a negative power")
            zero = constant(np.zeros(1, dtype))
            values = [first, elementwise(np.maximum, exponent, zero, dtype=dtype)]
    elif not is_member(ufunc, "numpy"):
        actions = current_trace().setting(sys.modules["scipy.special"].geterr)
        if any(action != "ignore" for kind, action in actions.items() if kind != "memory"):
            raise Untraceable("calls scipy.special while it is set to report errors")
        with quietly():
            return elementwise(ufunc, *values, dtype=dtype, output=output)
    return elementwise(ufunc, *values, dtype=dtype, output=output)


@rule(np.where)
def select(condition: ArrayLike, x: ArrayLike, y: ArrayLike) -> Any:
    operands = lift(condition), as_operand(x), as_operand(y)
    dtype, shape = common_dtype(*operands[1:]), common_shape(*operands)
    kinds = BOOL, dtype, dtype
    values = [converted(each, kind, shape) for each, kind in zip(operands, kinds, strict=True)]
    return array_of(emit(WHERE, values, dtype, math.prod(shape)), shape)


@rule(np.clip, method="clip")
def _clip(
    a: ArrayLike,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    out: Any = None,
    **bounds: ArrayLike,
) -> Any:
    low, high = bounds.pop("min", a_min), bounds.pop("max", a_max)
    if bounds:
        return NotImplemented
    clipped = lift(a)
    dtype = common_dtype(clipped, *(as_operand(x) for x in (low, high) if x is not None))
    if dtype.kind in "iu":  # Whether NumPy accepts a bound beyond the dtype depends on its version.
        limits = np.iinfo(dtype)
        if any(type(x) is int and not limits.min <= x <= limits.max for x in (low, high)):
            return NotImplemented
    clipped = array_of(cast(clipped.value, dtype), clipped.shape)
    # Where the value equals a bound, as -0.0 does 0.0, either may come back.
    clipped = clipped if low is None else np.maximum(clipped, low)
    return np.minimum(clipped, clipped if high is None else high, out=out)


@rule(np.round, np.around, method="round")
def _round(a: Lifted, decimals: int = 0) -> Any:
    decimals = operator.index(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        if type(a) is TracedArray:  # NumPy returns `a` itself before 2.4, and a copy since.
            return maybe_view(a, a.shape)
        return result_of(a.value, ())
    if a.dtype.kind != "f" or abs(decimals) > 22:
        return NotImplemented
    scale = 10.0 ** abs(decimals)
    if decimals == 0:
        return np.rint(a)
    return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale


@rule(np.nan_to_num)
def _nan_to_num(
    x: Lifted, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Any:
    cleaned: Any = x
    if x.dtype.kind == "c":
        return NotImplemented
    if x.dtype.kind == "f":
        largest = np.finfo(x.dtype).max
        for found, replacement in (
            (x != x, nan),
            (x == np.inf, largest if posinf is None else posinf),
            (x == -np.inf, -largest if neginf is None else neginf),
        ):
            cleaned = np.where(found, lift(replacement).astype(x.dtype), cleaned)
    return result_of(cleaned.value, cleaned.shape)


@rule(np.isposinf, np.isneginf, with_func=True)
def _is_signed_infinity(func: Func, x: ArrayLike) -> Any:
    return np.isinf(x) & (np.signbit(x) if func is np.isneginf else ~np.signbit(x))


@rule(np.isclose)
def _isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    a, b = as_operand(a), np.multiply(b, 1.0) if promotion_type(as_operand(b)) is not float else b
    with quietly(float_errors.BITS["invalid"]):
        close = np.less_equal(np.abs(np.subtract(a, b)), atol + rtol * abs(b)) & np.isfinite(b)
    close = close | np.equal(a, b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@rule(np.allclose)
def _allclose(*args: Any, **kwargs: Any) -> Any:
    return lift(_isclose(*args, **kwargs)).all().item()


@rule(np.array_equal)
def _array_equal(a1: Lifted, a2: Lifted, equal_nan: bool = False) -> Any:
    a, b = a1, a2
    if a.shape != b.shape:
        return False
    return lift((a == b) | ((a != a) & (b != b)) if equal_nan else a == b).all().item()


@rule(np.select)
def _select_first(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Any:
    conditions, choices = list(map(lift, condlist)), list(map(as_operand, choicelist))
    if not conditions or any(condition.dtype != BOOL for condition in conditions):
        return NotImplemented
    dtype = common_dtype(*choices, as_operand(default))
    result = lift(default).astype(dtype)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = select(condition, lift(choice).astype(dtype), result)
    return result


@rule(np.sinc)
def _sinc(x: Lifted) -> Any:
    angle = np.pi * x
    if angle.dtype.kind != "f":
        return NotImplemented
    angle = np.where(angle == 0, np.finfo(angle.dtype).eps, angle)
    return np.sin(angle) / angle


@rule(np.fix)
def _fix(x: Lifted) -> Any:
    return np.trunc(x) if x.dtype.kind == "f" else NotImplemented


@rule(*(ufunc.outer for ufunc in BINARY_UFUNCS), with_func=True)
def _outer(method: Any, a: Lifted, b: Lifted, /) -> Any:
    ufunc = method.__self__
    return ufunc(array_of(a.value, a.shape + (1,) * b.ndim), array_of(b.value, b.shape))


@rule(np.errstate, aliasing=True)
def _errstate(**actions: str) -> Any:
    if set(actions.values()) != {"ignore"}:
        raise Untraceable('uses np.errstate with an action other than "ignore"')
    masks = float_errors.BITS | {"all": float_errors.ALL}
    return quietly(reduce(operator.or_, (masks[kind] for kind in actions)))
