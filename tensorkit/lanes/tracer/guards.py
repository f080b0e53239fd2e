"""Conditions under which a graph is the function. A lane that fails one is handled again."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensorkit.lanes.tracer.trace import (
    MAX_BRANCHES,
    NeedsPython,
    Untraceable,
    Value,
    constant,
    current_trace,
)
from tensorkit.lanes.tracer.vectors import BOOL, all_true, any_true, cast, elementwise


def require(condition: Any, otherwise: str) -> None:
    """Leave to Python the lanes where `condition` is not all true; `otherwise` says what they do.

    Use it for whatever would raise, or change type, on other data.
    """
    trace = current_trace()
    holds = all_true(_flags(condition))
    if (trace.sampled or holds.constant is not None) and not trace.actual(holds)[0]:
        raise NeedsPython(otherwise)
    if holds.constant is None:
        trace.guards.append(holds)


def alert(condition: Any, message: str) -> None:
    """Issue one `RuntimeWarning` if `condition` is true anywhere in any lane."""
    trace = current_trace()
    if not trace.muted:
        trace.alerts.setdefault(message, []).append(any_true(_flags(condition)))


def combined(ufunc: np.ufunc, flags: Sequence[Value]) -> Value:
    return reduce(lambda a, b: elementwise(ufunc, a, b, dtype=BOOL), flags)


def decide(value: Value) -> bool:
    """The truth of a scalar in the traced lane; the graph holds for lanes that agree."""
    truth = cast(value, BOOL)
    if truth.constant is not None:
        return bool(truth.constant[0])
    outcome = bool(current_trace().actual(truth)[0])
    _branch_on(truth if outcome else elementwise(np.logical_not, truth, dtype=BOOL))
    return outcome


def pin(value: Value) -> Any:
    """A scalar of the traced lane; the graph holds for lanes that have the same."""
    if value.constant is not None:
        return value.constant[0]
    if value.dtype.kind not in "biu":
        raise Untraceable("hands a float from the lane to code that is not in the operation table")
    actual = current_trace().actual(value)
    _branch_on(elementwise(np.equal, value, constant(actual.copy()), dtype=BOOL))
    return actual[0]


def _flags(condition: Any) -> Value:
    if isinstance(condition, bool | np.bool | np.ndarray):
        return constant(np.array(condition))
    return cast(condition.value, BOOL)


def _branch_on(holds: Value) -> None:
    trace = current_trace()
    if all(holds.index != guard.index for guard in trace.guards):
        trace.branches += 1
        if trace.branches > MAX_BRANCHES:
            raise Untraceable(f"branches on the data more than {MAX_BRANCHES} times; try np.where")
        trace.guards.append(holds)
