"""Arithmetic, comparisons and reductions of dates and durations, through which NaT spreads."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit.lanes.rules.batched_calls import call_batched
from tensorkit.lanes.rules.numpy.elementwise import COMPARISONS, OPERATORS
from tensorkit.lanes.rules.operands import DTypeArg, as_dtype, common_shape
from tensorkit.lanes.tracer.library import call_on_constants, varies
from tensorkit.lanes.tracer.ragged import Ragged
from tensorkit.lanes.tracer.table import Func, apply, attempt, is_member
from tensorkit.lanes.tracer.times import TIME_RULES, Times
from tensorkit.lanes.tracer.values import Traced, is_python_number, lift, result_of
from tensorkit.lanes.tracer.vectors import FLOAT, INT

_NAT = np.iinfo(INT).min


def _is_missing(*operands: Times) -> Any:
    return reduce(operator.or_, (x.ticks == _NAT for x in operands))


def _unless(missing: Traced, ticks: Traced, dtype: DType) -> Times:
    result = np.where(missing, _NAT, ticks)
    return Times(result if result.ndim else result[()], dtype)


def _by_numpy(func: Func, call: Func, *operands: Any) -> Any:
    """An elementwise call that NumPy makes itself, as for a change from days to months."""
    arrays = [x.ticks if type(x) is Times else lift(x) for x in operands]
    dtypes = [x.dtype if type(x) is Times else lift(x).dtype for x in operands]
    dtype = call(*(np.zeros(0, each) for each in dtypes)).dtype
    if Ragged not in map(type, arrays) or len(arrays) > 1:
        # Reading `value` pins the length of a ragged vector.
        arrays = [result_of(x.value, x.shape) for x in arrays]
        shape = common_shape(*arrays)
        arrays = [np.broadcast_to(x, shape) if shape else x for x in arrays]

    def on_ticks(*given: Array) -> Any:
        result = call(*(x.view(each) for x, each in zip(given, dtypes, strict=True)))
        return (result.view(INT) if dtype.kind in "mM" else result)[()]

    result = call_batched(func, arrays, on_ticks, on_ticks, same_bits=True, follows=0)
    return Times(result, dtype) if dtype.kind in "mM" else result


def _astype(x: Times, dtype: DTypeArg) -> Any:
    dtype = as_dtype(dtype)
    if dtype == x.dtype:
        return x
    if x.is_constant:
        return call_on_constants(np.array, x, dtype)[()]
    if dtype in (INT, FLOAT):
        return x.ticks.astype(dtype)
    if dtype.kind not in "mM" or not dtype.isnative:
        return NotImplemented
    return _by_numpy(np.astype, lambda array: array.astype(dtype), x)


def _ufunc(ufunc: np.ufunc, *operands: Any) -> Any:
    if not all(isinstance(x, Times | Traced | np.number) or is_python_number(x) for x in operands):
        return NotImplemented
    if ufunc is np.isnat:
        return _is_missing(*operands)
    if len(operands) == 2 and {*map(type, operands)} == {Times}:
        if ufunc in (np.add, np.subtract, np.divide, *COMPARISONS):
            loop = ufunc.resolve_dtypes((*(x.dtype for x in operands), None))
            a, b = map(_astype, operands, loop)
            missing = _is_missing(a, b)
            if ufunc is np.divide:
                return np.divide(np.where(missing, np.nan, a.ticks), b.ticks.astype(FLOAT))
            if ufunc in COMPARISONS:
                holds = ufunc(a.ticks, b.ticks)
                return holds | missing if ufunc is np.not_equal else holds & ~missing
            return _unless(missing, ufunc(a.ticks, b.ticks), loop[2])
    return _by_numpy(ufunc, ufunc, *operands) if ufunc.nout == 1 else NotImplemented


def _sum(x: Times) -> Any:
    if x.dtype.kind != "m":
        return NotImplemented
    return _unless(_is_missing(x).any(), x.ticks.sum(), x.dtype)


def _sort(x: Times) -> Times:
    """With one tick less, NaT wraps around to the end."""
    return Times(np.sort(x.ticks - 1) + 1, x.dtype)


def _where(condition: Any, x: Any, y: Any) -> Any:
    if type(condition) is Times or not type(x) is type(y) is Times:
        return NotImplemented
    dtype = np.result_type(x.dtype, y.dtype)
    return Times(np.where(condition, _astype(x, dtype).ticks, _astype(y, dtype).ticks), dtype)


_CONVERSIONS = (np.array, np.asarray, np.asanyarray)
_RULES: dict[Any, Any] = {
    **dict.fromkeys(_CONVERSIONS, lambda x: Times(apply(np.array, x.ticks), x.dtype)),
    np.argmax: lambda x: np.where(_is_missing(x).any(), x.ticks.argmin(), x.ticks.argmax())[()],
    np.copy: lambda x: Times(x.ticks.copy(), x.dtype),
    np.diff: lambda x: x[1:] - x[:-1] if x.ndim == 1 else NotImplemented,
    np.max: lambda x: _unless(_is_missing(x).any(), x.ticks.max(), x.dtype),
    np.mean: lambda x: _sum(x) / lift(x.size) if x.dtype.kind == "m" else NotImplemented,
    np.min: lambda x: Times(x.ticks.min(), x.dtype),
    np.ndarray.astype: _astype,
    np.ptp: lambda x: x.max() - x.min(),
    np.sort: _sort,
    np.sum: _sum,
    np.where: _where,
}


def _call(func: Func, /, *args: Any, **kwargs: object) -> Any:
    ufunc = OPERATORS.get(func, func)
    if kwargs:
        return NotImplemented
    if type(ufunc) is np.ufunc and len(args) == ufunc.nin and is_member(ufunc, "numpy"):
        return _ufunc(ufunc, *args) if varies(args) else call_on_constants(ufunc, *args)
    if func in (len, np.argmin, np.ndim, np.shape, np.size) and len(args) == 1:
        return apply(func, args[0].ticks)
    handler = _RULES.get(func)
    return attempt(handler, *args) if handler else NotImplemented


TIME_RULES.append(_call)
