"""A trace for the lanes that have no NaN and no infinity, where there seem to be few others.

Many functions test for NaN and drop what they find. If the lane is assumed to be finite, such a
test is a constant: it makes no branch and no ragged vector, which is much quicker to trace and run.
"""

from functools import partial

import numpy as np

from tensorkit.lanes.graph.primitives import CAST, SLICE, TAKE
from tensorkit.lanes.tracer.trace import Trace, Value, current_trace, quietly
from tensorkit.lanes.tracer.vectors import BOOL, all_true, elementwise

FINITE_ANSWERS = {np.isnan: False, np.isinf: False, np.isfinite: True}


def classified(ufunc: np.ufunc, x: Value) -> Value:
    """`isnan`, `isinf` or `isfinite` of real floats, from steps that have their own instructions.

    NumPy's own loops for them, as of 2.4, go wrong where the flags are not contiguous.
    """
    is_nan = partial(elementwise, np.isnan, dtype=BOOL)
    if ufunc is np.isnan:
        return is_nan(x)
    with quietly():
        is_odd = is_nan(elementwise(np.subtract, x, x, dtype=x.dtype))
    if ufunc is np.isinf:
        return elementwise(np.not_equal, is_odd, is_nan(x), dtype=BOOL)
    return elementwise(np.logical_not, is_odd, dtype=BOOL)


def assume_finite(value: Value) -> bool:
    """Whether `value` can be taken as finite. If so, the graph holds only for lanes where it is."""
    trace = current_trace()
    if trace.seems_finite is None:
        return False
    lane = _lane_behind(trace, value.index)
    if lane is None or (trace.control and trace.control.loops) or not trace.seems_finite():
        return False
    holds = all_true(classified(np.isfinite, lane))
    if all(holds.index != guard.index for guard in trace.guards):
        trace.guards.append(holds)
        trace.branches += 1
    return True


def _lane_behind(trace: Trace, index: int) -> Value | None:
    """The lane of floats whose elements a node holds unchanged, if there is one."""
    while index >= len(trace.lanes):
        node = trace.nodes[index]
        is_widened = node.op is CAST and np.can_cast(trace.nodes[node.args[0]].dtype, node.dtype)
        if not (node.op in (SLICE, TAKE) or is_widened):
            return None
        index = node.args[0]
    return trace.lanes[index] if trace.lanes[index].dtype.kind == "f" else None
