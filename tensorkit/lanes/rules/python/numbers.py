"""Python's own bool, int and float, and `math`. Where they would raise, a guard fails."""

import math
import operator
import sys
from collections.abc import Iterable
from functools import partial, reduce
from itertools import takewhile
from typing import Any

import numpy as np

from tensorkit._core.arrays import DType
from tensorkit._kernels.lanes import libm
from tensorkit.lanes.rules.double_length import lost_in_sum
from tensorkit.lanes.rules.numpy.elementwise import COMPARISONS, OPERATORS, OVERFLOWING
from tensorkit.lanes.tracer.estimates import close
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import real_type, reveal, varies
from tensorkit.lanes.tracer.ragged import zero_padded
from tensorkit.lanes.tracer.ranges import Range, is_within, range_after, range_of
from tensorkit.lanes.tracer.table import Func, rule
from tensorkit.lanes.tracer.trace import Untraceable, Value, constant, quietly
from tensorkit.lanes.tracer.values import (
    Numbers,
    Traced,
    TracedArray,
    TracedScalar,
    is_python_number,
    lift,
    result_of,
)
from tensorkit.lanes.tracer.vectors import BOOL, FLOAT, INT, cast, elementwise

# Below 2**53, int64 and float64 agree with Python's unbounded integers on every operation. Guards
# hold ints to half that, so adding a small step needs none: it takes 2**48 steps to reach 2**53.
LARGEST_INT, _SMALL_STEP = 2**52, 16
_TOO_LARGE = "makes a Python int of NaN, or beyond 2**52"

_DIVISIONS = (np.divide, np.floor_divide, np.remainder, np.divmod)
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_PLAIN = (*OVERFLOWING, *COMPARISONS, np.divide)


def as_python(x: Numbers) -> Any:
    """A NumPy bool, int64 or float64, as the Python number of the same value."""
    return TracedScalar(x.value, python=True) if isinstance(x, Traced) else x.item()


def _as_numpy(x: object, dtype: DType) -> Any:
    x = lift(x)
    if x.shape or x.dtype.kind == "c":
        raise Untraceable("converts an array or a complex number to a Python number")
    return TracedScalar(cast(x.value, dtype))


def _require_exact(estimate: Any) -> None:
    size = abs(estimate if type(estimate) is int else _as_numpy(estimate, FLOAT))
    require(size < LARGEST_INT, _TOO_LARGE)


def _is_exact(known: Range | None) -> bool:
    return known is not None and is_within(known, (1 - LARGEST_INT, LARGEST_INT - 1))


def _require_growth_exact(ufunc: np.ufunc, operands: list[Value], result: Value) -> None:
    ranges = list(map(range_of, operands))
    if _is_exact(range_after(ufunc, *ranges)):
        return
    smallest = min(max(map(abs, each)) for each in ranges)
    if ufunc in (np.add, np.subtract) and smallest <= _SMALL_STEP:
        return
    if ufunc is np.power or (ufunc is np.multiply and smallest > 2**62 // (2 * LARGEST_INT)):
        result = elementwise(ufunc, *(cast(x, FLOAT) for x in operands), dtype=FLOAT)
    require(abs(TracedScalar(result)) < LARGEST_INT, _TOO_LARGE)


@rule(*OPERATORS, first=True, with_func=True)
def _operate(func: Func, *operands: Any) -> Any:
    if not all(map(is_python_number, operands)) or complex in map(type, operands):
        return NotImplemented
    if any(type(number) is int and abs(number) >= LARGEST_INT for number in operands):
        require(False, _TOO_LARGE)
    values = [x.value if type(x) is TracedScalar else constant(np.array(x)) for x in operands]
    ufunc, kinds = OPERATORS[func], {value.dtype.kind for value in values}
    dtype = FLOAT if "f" in kinds else BOOL if kinds == {"b"} and ufunc in _BITWISE else INT
    if ufunc is np.divide or (ufunc is np.power and dtype == INT and operands[1] < 0):
        dtype = FLOAT
    with quietly():
        values = [cast(value, dtype) for value in values]
        numbers: list[Any] = list(map(TracedScalar, values))
        if ufunc in _DIVISIONS:
            require(numbers[1] != 0, "divides a Python number by zero")
        if ufunc in (np.left_shift, np.right_shift):
            require((numbers[1] >= 0) & (numbers[1] < 64), "shifts by too much")
            if ufunc is np.left_shift:
                _require_exact(np.ldexp(_as_numpy(numbers[0], FLOAT), numbers[1]))
        if ufunc is np.power and dtype == FLOAT:
            return _call_libm("pow", *numbers)
        if ufunc not in _PLAIN:
            result = ufunc(*numbers)
            if ufunc is np.power:
                _require_growth_exact(ufunc, values, lift(result).value)
            return tuple(map(as_python, result)) if ufunc.nout > 1 else as_python(result)
        value = elementwise(ufunc, *values, dtype=BOOL if ufunc in COMPARISONS else dtype)
        if ufunc in OVERFLOWING and dtype == INT:
            _require_growth_exact(ufunc, values, value)
    return as_python(result_of(value, ()))


@rule(float)
def to_float(x: Any = 0.0) -> Any:
    return as_python(_as_numpy(x, FLOAT)) if isinstance(x, Traced) else float(x)


@rule(int)
def to_int(x: Any = 0) -> Any:
    if not isinstance(x, Traced):
        return int(x)
    if type(x) is TracedScalar and x.real_type is int:
        return x
    if x.dtype.kind not in "biu" or not _is_exact(range_of(x.value)):
        _require_exact(x)
    with quietly():
        return as_python(_as_numpy(x, INT))


@rule(bool)
def to_bool(x: object = False) -> Any:
    if isinstance(x, Traced) and x.size == 1:
        return TracedScalar(cast(x.value, BOOL), python=True)
    return bool(x)


@rule(np.ndarray.item, method="item")
def item(x: Traced) -> Any:
    if x.size != 1 or x.dtype.itemsize > 8:
        return NotImplemented
    convert = {"b": to_bool, "i": to_int, "u": to_int, "f": to_float}.get(x.dtype.kind)
    if x.value.constant is not None:
        return x.value.constant.item()
    return convert(TracedScalar(x.value)) if convert else NotImplemented


@rule(np.ndarray.tolist, method="tolist")
def _tolist(x: Any) -> Any:
    if x.is_constant:
        return x.value.constant.reshape(x.shape).tolist()
    if x.dtype.kind == "c" or x.dtype.itemsize > 8:
        raise Untraceable(f"makes a list of {x.dtype} numbers")
    if x.ndim != 1:
        return [_tolist(row) for row in x] if x.shape else item(x)
    return list(map(as_python, python_elements(x)))


def python_elements(x: Traced) -> Any:
    """A real vector in the dtype that holds the Python numbers of its elements."""
    if x.dtype.kind in "iu" and x.dtype.itemsize == 8:
        require((abs(x.astype(FLOAT)) < LARGEST_INT).all(), _TOO_LARGE)
    return x.astype({"b": BOOL, "f": FLOAT}.get(x.dtype.kind, INT))


@rule(round)
def _round(x: Any, ndigits: int | None = None) -> Any:
    if not isinstance(x, Traced):
        return round(x, ndigits)
    if type(x) is not TracedScalar or x.dtype.kind == "b":
        return NotImplemented
    if ndigits is None:
        return to_int(np.rint(x) if x.dtype.kind == "f" else x)
    if not x.python:
        return np.round(x, ndigits)
    if x.dtype.kind != "f" or not 0 <= ndigits <= 22:
        return NotImplemented
    # Python rounds the exact decimal value. Scaling agrees, unless it lands too near a tie.
    with quietly():
        scaled = _as_numpy(x, FLOAT) * 10.0 ** operator.index(ndigits)
        nearest = np.rint(scaled)
        unclear = (abs(scaled - nearest) == 0.5) | (abs(scaled) >= LARGEST_INT / 2)
        require(~unclear, "rounds a tie to decimal places; use np.round")
        return as_python(nearest / 10.0**ndigits)


def _checked(result: Traced, arguments: Any, name: str) -> Any:
    """`math` raises where C returns an infinity or makes a NaN."""
    expected = np.isfinite(result)
    for argument in arguments:
        expected = expected | (argument != argument)
    require(expected, f"calls {name} outside its finite range")
    return as_python(result)


def _call_libm(name: str, *args: object) -> Any:
    """Use the C library, as `math` does: NumPy's last digit can differ, and `int` shows it."""
    numbers = [_as_numpy(arg, FLOAT) for arg in args]
    if len(numbers) != libm[name].nin:
        return NotImplemented
    with quietly():
        value = elementwise(libm[name], *(number.value for number in numbers), dtype=FLOAT)
        return _checked(TracedScalar(value), numbers, name)


@rule(math.copysign, math.degrees, math.fabs, math.fmod, math.radians, math.sqrt, with_func=True)
@rule(math.isfinite, math.isinf, math.isnan, with_func=True)
def _call_numpy(func: Func, *args: object) -> Any:
    ufunc, numbers = getattr(np, func.__name__), [_as_numpy(arg, FLOAT) for arg in args]
    if len(numbers) != ufunc.nin:
        return NotImplemented
    with quietly():
        found = ufunc(*numbers)
        return as_python(found) if found.dtype == BOOL else _checked(found, numbers, func.__name__)


for _name in libm:
    rule(getattr(math, _name))(partial(_call_libm, _name))


@rule(math.floor, math.ceil, math.trunc, with_func=True)
def _to_whole(func: Func, x: Any) -> Any:
    if func is math.trunc and not hasattr(real_type(x), "__trunc__"):
        return NotImplemented
    return to_int(getattr(np, func.__name__)(_as_numpy(x, FLOAT)))


@rule(math.log)
def _log_to_base(x: object, base: object) -> Any:
    return _call_libm("log", x) / _call_libm("log", base)


@rule(math.hypot)
def _hypot(*coordinates: object) -> Any:
    numbers = [_as_numpy(x, FLOAT) for x in coordinates]
    with quietly():
        length = reduce(np.hypot, numbers) if len(numbers) > 1 else abs(numbers[0])
        return _checked(close(length, 2 * len(numbers) - 2), numbers, "hypot")


@rule(math.dist)
def _dist(p: Iterable[object], q: Iterable[object], /) -> Any:
    return _hypot(*(to_float(a) - to_float(b) for a, b in zip(p, q, strict=True)))


def _running_sum(x: Any) -> tuple[Any, Any]:
    """The sum of a vector in sequence, and what each addition lost to rounding."""
    totals = np.cumsum(x)
    return totals[-1], lost_in_sum(totals[:-1], x[1:], totals[1:])


def python_sum(total: object, items: list[Any]) -> Any:
    """The builtin `sum`. Since Python 3.12 it makes up for rounding in one stretch of the items.

    That starts when an int or the start itself has become a float, and ends at a NumPy number.
    """
    if sys.version_info < (3, 12):
        return reduce(operator.add, items, total)
    for number in (total, *items):
        if type(number) is int:
            _require_exact(number)
    done = 0
    while real_type(total) is int and done < len(items):
        total, done = total + items[done], done + 1
    stretch = list(takewhile(lambda x: real_type(x) in (float, int, bool), items[done:]))
    if real_type(total) is float and len(stretch) > 1:
        total, done = _compensated_sum(total, stretch), done + len(stretch)
    return reduce(operator.add, items[done:], total)


def _compensated_sum(start: object, items: list[Any]) -> Any:
    if not varies([start, *items]):
        return sum(reveal(items), reveal(start))
    with quietly():
        total, errors = _running_sum(lift([start, *map(to_float, items)]))
        if sys.version_info < (3, 14):  # What the addition of an int loses stays lost.
            errors = np.where([real_type(item) is float for item in items], errors, 0)
        error = np.cumsum(errors)[-1]
        return as_python(np.where(np.isfinite(error) & (error != 0), total + error, total))


@rule(math.fsum, ragged=True)
def _fsum(items: Any, /) -> Any:
    x = items if isinstance(items, TracedArray) else lift([to_float(item) for item in items])
    if x.ndim != 1:
        return NotImplemented
    x = x.astype(FLOAT)
    with quietly():
        total, errors = _running_sum(zero_padded(x))
        total += errors.sum()
        # Twice the precision is enough, unless the terms cancel almost entirely.
        exact = np.isfinite(total) & (abs(errors).sum() <= 1e-4 * abs(total))
    require(exact, "calls fsum on terms that cancel, or that are not finite")
    return as_python(total)


@rule(math.prod)
def _prod(items: Any, /, *, start: Any = 1) -> Any:
    return reduce(operator.mul, items, start)


@rule(math.isclose)
def _isclose(a: Any, b: object, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    a, b = _as_numpy(a, FLOAT), _as_numpy(b, FLOAT)
    require((rel_tol >= 0) & (abs_tol >= 0), "passes a negative tolerance")
    with quietly():
        gap = abs(a - b)
        near = (gap <= rel_tol * np.maximum(abs(a), abs(b))) | (gap <= abs_tol)
    return as_python((a == b) | (near & np.isfinite(a) & np.isfinite(b)))


@rule(float.is_integer, method="is_integer")
def _is_integer(x: Any) -> Any:
    if not hasattr(real_type(x), "is_integer"):
        return NotImplemented
    x = _as_numpy(x, FLOAT)
    return as_python(np.isfinite(x) & (np.floor(x) == x))
