"""Numbers of several types in one vector, the *carrier*, which holds each of them exactly.

``total = 0`` and later ``total += x`` make an int in some lanes and a float in others. One carrier
serves both, so the steps that follow are mostly the same for both types, and are made once.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkit._core.arrays import DType
from tensorkit.lanes.rules.python.numbers import LARGEST_INT
from tensorkit.lanes.tracer.ranges import is_within, limits, range_of
from tensorkit.lanes.tracer.trace import Value, constant, quietly
from tensorkit.lanes.tracer.values import TracedScalar
from tensorkit.lanes.tracer.vectors import BOOL, FLOAT, INT, cast

_PYTHON_DTYPES: dict[type, DType] = {bool: BOOL, int: INT, float: FLOAT}


def number_type(x: Any) -> type | None:
    """The type of a number that a graph can hold."""
    kind = type(x)
    if kind is TracedScalar:
        return x.real_type  # type: ignore[no-any-return]
    if kind in _PYTHON_DTYPES:
        return kind if kind is not int or abs(x) < LARGEST_INT else None
    return kind if isinstance(x, np.generic) and x.dtype.kind in "biufc" else None


def dtype_of(kind: type) -> DType:
    return _PYTHON_DTYPES.get(kind) or np.dtype(kind)


def is_python(kind: type) -> bool:
    return kind in _PYTHON_DTYPES


def value_of(number: object) -> Value:
    return number.value if type(number) is TracedScalar else constant(np.array(number))


def number_from(value: Value, kind: type) -> Any:
    """The number of that type which `value`, its carrier, holds."""
    if value.dtype != (dtype := dtype_of(kind)):
        # The cast may overflow in lanes whose number has another type. Those never read it.
        with quietly(), np.errstate(all="ignore"):
            narrow = cast(value, dtype)
        value = Value(narrow.index, dtype, narrow.length, narrow.constant, carrier=value)
    if value.constant is None or value.length != 1:
        return TracedScalar(value, is_python(kind))
    return value.constant[0].item() if is_python(kind) else value.constant[0]


def carried(number: object, carrier: DType) -> Value:
    value = value_of(number)
    if value.dtype == carrier:
        return value
    with quietly():
        return cast(value, carrier)


def carrier_for(numbers: Sequence[Any]) -> DType | None:
    """The narrowest dtype that holds them all, if there is one."""
    dtypes = {dtype_of(kind) for kind in map(number_type, numbers) if kind}
    if len(dtypes) == 1:
        return dtypes.pop()
    for dtype in sorted(dtypes | {INT, FLOAT}, key=lambda each: (each.itemsize, each.kind == "f")):
        if dtype.kind != "c" and all(_holds(dtype, number) for number in numbers):
            return dtype
    return None


def _holds(dtype: DType, number: object) -> bool:
    value = value_of(number)
    if dtype == value.dtype or (value.carrier and value.carrier.dtype == dtype):
        return True
    if value.dtype.kind in "biu":
        exact = 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else 0
        fits = is_within(range_of(value), (-exact, exact) if exact else limits(dtype))
        return fits or (dtype == FLOAT and number_type(number) is int)
    if dtype.kind != "f" or value.dtype.kind == "c":
        return False
    if value.constant is None:
        return dtype.itemsize > value.dtype.itemsize
    with np.errstate(all="ignore"):
        return np.array_equal(value.constant.astype(dtype), value.constant, equal_nan=True)
