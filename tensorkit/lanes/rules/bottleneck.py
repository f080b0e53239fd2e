"""Bottleneck's reductions. They add in sequence, warn of nothing, and return Python's numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorkit.lanes.rules.numpy.nans import extreme_or_infinity
from tensorkit.lanes.tracer.estimates import close
from tensorkit.lanes.tracer.ragged import Ragged
from tensorkit.lanes.tracer.table import rule, takes
from tensorkit.lanes.tracer.trace import current_trace, quietly
from tensorkit.lanes.tracer.values import TracedArray, lift

_MOST_VECTORS = 16


def _total(terms: Any) -> Any:
    plain = terms.filled(terms.dtype.type(0)) if type(terms) is Ragged else terms
    return np.cumsum(plain)[-1] + 0  # It starts from a positive zero.


def _count(x: Any) -> Any:
    return lift((x == x).sum()).astype(x.dtype)


def _nansum(x: Any) -> Any:
    return _total(np.where(x == x, x, 0))


def _nanmean(x: Any) -> Any:
    return _nansum(x) / _count(x)


def _nanvar(x: Any, *, ddof: Any = 0) -> Any:
    if type(ddof) is not int or ddof < 0:
        return NotImplemented
    freedom = _count(x) - ddof
    squares = _total(np.where(x == x, np.square(x - _nanmean(x)), 0))
    # A compiler may fuse each square with its addition.
    return close(np.where(freedom > 0, squares / freedom, np.nan)[()], x.storage.length + 1)


def _nanstd(x: Any, *, ddof: Any = 0) -> Any:
    variance = _nanvar(x, ddof=ddof)
    return variance if variance is NotImplemented else np.sqrt(variance)


def _extreme(func: Any, x: Any) -> Any:
    x = x.padded if type(x) is Ragged else x
    return np.where((x == x).any(), extreme_or_infinity(x, func), np.nan)[()]


def _median(x: Any) -> Any:
    return np.median(x)


def _nanmedian(x: Any) -> Any:
    numbers = x[x == x]
    return np.median(numbers) if numbers.size else x[0]


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "allnan": lambda x: (x != x).all(),
    "anynan": lambda x: (x != x).any(),
    "median": _median,
    "nanmax": partial(_extreme, np.max),
    "nanmean": _nanmean,
    "nanmedian": _nanmedian,
    "nanmin": partial(_extreme, np.min),
    "nanstd": _nanstd,
    "nansum": _nansum,
    "nanvar": _nanvar,
    "ss": lambda x: close(_total(np.square(x)), x.storage.length + 1),
}


@rule(*(f"bottleneck:{name}" for name in _REDUCTIONS), ragged=True, with_func=True)
def _reduce(func: Any, a: Any, axis: Any = None, **kwargs: Any) -> Any:
    reduction = _REDUCTIONS[func.__name__]
    if not (isinstance(a, TracedArray) and a.ndim and takes(reduction, 1, *kwargs)):
        return NotImplemented
    # It leaves other dtypes and byte orders to NumPy.
    is_native = all(operand.dtype.isnative for operand in current_trace().operands)
    if a.dtype.char not in "fd" or not is_native or not a.size:
        return NotImplemented
    with quietly():
        if a.ndim == 1 and axis in (None, 0, -1):
            result = reduction(a, **kwargs)
            return result if result is NotImplemented else lift(result).item()
        if a.ndim != 2 or axis not in (0, 1, -1, -2) or a.size > _MOST_VECTORS * a.shape[axis]:
            return NotImplemented
        results = [reduction(vector, **kwargs) for vector in (a if axis in (1, -1) else a.T)]
        return NotImplemented if results[0] is NotImplemented else lift(results)
