"""Forms of some operations for a trace that will be differentiated.

Their usual forms have the right values, but at a tie or a zero not the documented slopes. These
have both, and are a little slower.
"""

import math
from typing import Any
from weakref import WeakSet

import numpy as np

from tensorkit.lanes.rules.numpy import ordering
from tensorkit.lanes.rules.operands import as_operand, common_dtype
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.trace import Trace, current_trace
from tensorkit.lanes.tracer.values import lift

_differentiated: WeakSet[Trace] = WeakSet()


def use_differentiable_forms() -> None:
    """Use the forms below for the rest of the current trace."""
    _differentiated.add(current_trace())


def _applies() -> bool:
    return current_trace() in _differentiated


def passes_low(x: Any, low: Any) -> Any:
    """Where `clip` returns its lower bound. A NaN bound wins."""
    return (x < low) | np.isnan(low)


def passes_high(x: Any, low: Any, high: Any) -> Any:
    """Where `clip` returns its upper bound, which wins over the lower."""
    return (np.maximum(x, low) > high) | np.isnan(high)


@rule("tensorkit:relu", first=True)
def _relu(x: Any, /) -> Any:
    if not _applies() or (x := lift(x)).dtype.kind != "f":
        return NotImplemented
    return np.positive(np.where(x <= 0, 0, x))


@rule(np.clip, first=True)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **bounds: Any) -> Any:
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
def _kthvalue(x: Any, k: Any, axis: Any = -1) -> Any:
    """Among equal values, the gradient goes to the index that is returned."""
    if not _applies():
        return NotImplemented
    index = ordering.kthvalue(x, k, axis)[1]
    return lift(x)[index], index


@rule("scipy.special:logsumexp", "tensorkit:logsumexp", first=True)
def _logsumexp(a: Any, axis: Any = None, b: Any = None, *args: Any, **kwargs: Any) -> Any:
    """The usual form leaves out a term whose weight is zero, and with it that weight's gradient."""
    if _applies() and b is not None and not lift(b).is_constant:
        require(lift(b) != 0, "gives logsumexp a weight of zero")
    return NotImplemented
