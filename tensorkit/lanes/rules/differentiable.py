"""Forms of some operations for a trace that will be differentiated.

Their usual forms have the right values, but at a tie or a zero not the documented slopes. These
have both, and are a little slower.
"""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.axes import Axis
from tensorkit.lanes.rules.numpy import ordering
from tensorkit.lanes.rules.operands import as_operand, common_dtype
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.ragged import Ragged
from tensorkit.lanes.tracer.table import Func, apply, ragged_rule, rule
from tensorkit.lanes.tracer.trace import current_trace
from tensorkit.lanes.tracer.values import Numbers, Traced, TracedArray, lift


def _applies() -> bool:
    return current_trace().is_differentiated


def passes_low(x: Numbers, low: ArrayLike) -> Any:
    """Where `clip` returns its lower bound. A NaN bound wins."""
    return (x < low) | np.isnan(low)


def passes_high(x: Numbers, low: ArrayLike, high: ArrayLike) -> Any:
    """Where `clip` returns its upper bound, which wins over the lower."""
    return (np.maximum(x, low) > high) | np.isnan(high)


@rule("tensorkit:relu", first=True)
def _relu(x: Numbers, /) -> Any:
    if not _applies() or (x := lift(x)).dtype.kind != "f":
        return NotImplemented
    return np.positive(np.where(x <= 0, 0, x))


@rule(np.clip, first=True)
def _clip(
    a: ArrayLike,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    out: Any = None,
    **bounds: ArrayLike,
) -> Any:
    low, high = bounds.pop("min", a_min), bounds.pop("max", a_max)
    if not _applies() or bounds:
        return NotImplemented
    a = lift(a)
    if common_dtype(a, *(as_operand(x) for x in (low, high) if x is not None)).kind != "f":
        return NotImplemented
    low = -math.inf if low is None else as_operand(low)
    high = math.inf if high is None else as_operand(high)
    raised = np.where(passes_low(a, low), low, a)
    return np.positive(np.where(passes_high(a, low, high), high, raised), out=out)


@rule("tensorkit:kthvalue", first=True)
def _kthvalue(x: Numbers, k: int, axis: Axis = -1) -> Any:
    """Among equal values, the gradient goes to the index that is returned."""
    if not _applies():
        return NotImplemented
    index = ordering.kthvalue(x, k, axis)[1]
    return lift(x)[index], index


@rule("scipy.special:logsumexp", "tensorkit:logsumexp", first=True)
def _logsumexp(
    a: ArrayLike, axis: Axis = None, b: ArrayLike | None = None, *args: object, **kwargs: object
) -> Any:
    """The usual form leaves out a term whose weight is zero, and with it that weight's gradient."""
    if _applies() and b is not None and not lift(b).is_constant:
        require(lift(b) != 0, "gives logsumexp a weight of zero")
    return NotImplemented


@ragged_rule(np.min, np.amin, np.max, np.amax, first=True, with_func=True)
@ragged_rule(np.nanmin, np.nanmax, np.ptp, first=True, with_func=True)
def _ragged_extreme(func: Func, a: Traced, axis: Axis = None) -> Any:
    """The usual padding, copies of the first element, would take shares of a tie."""
    if not (_applies() and type(a) is Ragged and a.dtype.kind == "f"):
        return NotImplemented
    if func is np.ptp:
        return np.max(a, axis) - np.min(a, axis)
    require(a.count > 0, "takes an extreme of nothing")
    neutral = math.inf if func in (np.min, np.amin) else -math.inf
    return func(a.filled(a.dtype.type(math.nan if "nan" in func.__name__ else neutral)), axis)


@rule(sorted, first=True)
def _sorted(items: object, /, *, reverse: bool = False) -> Any:
    """Python keeps equal items in their order, even when it sorts in reverse."""
    if not (_applies() and reverse and isinstance(items, TracedArray | list | tuple)):
        return NotImplemented
    return apply(sorted, items[::-1])[::-1]


@rule("heapq:nlargest", first=True)
def _nlargest(n: int, iterable: object) -> Any:
    ordered = _sorted(iterable, reverse=True)
    return ordered if ordered is NotImplemented else ordered[: max(operator.index(n), 0)]
