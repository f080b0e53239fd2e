"""How some operations are traced when a gradient is wanted.

The operation table's forms have the right values, but at a tie or a zero not the slopes that
Tensors get. These have both.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from tensorkit.autograd.rules.elementwise import passes_high, passes_low
from tensorkit.lanes.rules.numpy import ordering
from tensorkit.lanes.rules.operands import as_operand, common_dtype
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.trace import current_trace
from tensorkit.lanes.tracer.values import lift

_wanted = ContextVar("tensorkit_tracing_for_gradients", default=False)
_is_wanted = _wanted.get


@contextmanager
def tracing_for_gradients() -> Iterator[None]:
    token = _wanted.set(True)
    try:
        yield
    finally:
        _wanted.reset(token)


def _applies() -> bool:
    """A named operation's own program, which is unsampled, is kept for later calls."""
    trace = current_trace()
    return trace.sampled and bool(trace.setting(_is_wanted))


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
    """The table leaves out a term whose weight is zero, and with it that weight's gradient."""
    if _applies() and b is not None and not lift(b).is_constant:
        require(lift(b) != 0, "gives logsumexp a weight of zero")
    return NotImplemented
