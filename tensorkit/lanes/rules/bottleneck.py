"""Bottleneck's reductions. They add in sequence, warn of nothing, and return Python's numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.axes import Axis
from tensorkit.lanes.rules.numpy.nans import extreme_or_nan
from tensorkit.lanes.tracer.estimates import close
from tensorkit.lanes.tracer.ragged import padded, zero_padded
from tensorkit.lanes.tracer.table import Func, fitted, rule
from tensorkit.lanes.tracer.trace import current_trace, quietly
from tensorkit.lanes.tracer.values import Numbers, Traced, TracedArray, lift

_MOST_VECTORS = 16


def _total(terms: Numbers) -> Any:
    return np.cumsum(zero_padded(terms))[-1] + 0  # It starts from a positive zero.


def _count(x: Traced) -> Any:
    return lift((x == x).sum()).astype(x.dtype)


def _nansum(x: Traced) -> Any:
    return _total(np.where(x == x, x, 0))


def _nanmean(x: Traced) -> Any:
    return _nansum(x) / _count(x)


def _nanvar(x: Traced, *, ddof: float = 0) -> Any:
    if type(ddof) is not int or ddof < 0:
        return NotImplemented
    freedom = _count(x) - ddof
    squares = _total(np.where(x == x, np.square(x - _nanmean(x)), 0))
    # A compiler may fuse each square with its addition.
    return close(np.where(freedom > 0, squares / freedom, np.nan)[()], x.storage.length + 1)


def _nanstd(x: Traced, *, ddof: float = 0) -> Any:
    variance = _nanvar(x, ddof=ddof)
    return variance if variance is NotImplemented else np.sqrt(variance)


def _nanmedian(x: Traced) -> Any:
    numbers = x[x == x]
    return np.median(numbers) if numbers.size else x[0]


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "allnan": lambda x: (x != x).all(),
    "anynan": lambda x: (x != x).any(),
    "median": lambda x: np.median(x),
    "nanmax": lambda x: extreme_or_nan(np.max, padded(x), None),
    "nanmean": _nanmean,
    "nanmedian": _nanmedian,
    "nanmin": lambda x: extreme_or_nan(np.min, padded(x), None),
    "nanstd": _nanstd,
    "nansum": _nansum,
    "nanvar": _nanvar,
    "ss": lambda x: close(_total(np.square(x)), x.storage.length + 1),
}


@rule(*(f"bottleneck:{name}" for name in _REDUCTIONS), ragged=True, with_func=True)
def _reduce(func: Func, a: ArrayLike, axis: Axis = None, **kwargs: object) -> Any:
    reduction = _REDUCTIONS[func.__name__]
    if not (isinstance(a, TracedArray) and a.ndim and fitted(reduction, 1, *kwargs)):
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
