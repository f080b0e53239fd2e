"""Conditions under which a graph is the function. A lane that fails one is handled again."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensorkit.lanes.tracer.control import Place
from tensorkit.lanes.tracer.location import located
from tensorkit.lanes.tracer.masks import both, is_within, negated
from tensorkit.lanes.tracer.trace import (
    FEW_BRANCHES,
    MAX_BRANCHES,
    NeedsPython,
    Undecided,
    Untraceable,
    Value,
    constant,
    current_control,
    current_mask,
    current_trace,
)
from tensorkit.lanes.tracer.vectors import BOOL, all_true, any_true, cast, elementwise


def require(condition: object, otherwise: str) -> None:
    """Leave to Python the lanes where `condition` is not all true; `otherwise` says what they do.

    Use it for whatever would raise, or change type, on other data.
    """
    trace = current_trace()
    holds, control = all_true(_flags(condition)), trace.control
    is_known = holds.constant is not None or (trace.sampled and not control)
    if is_known and not trace.actual(holds)[0]:
        raise NeedsPython(otherwise)
    if holds.constant is None and control:
        fails = negated(holds)
        for mask, guard in control.required.setdefault(fails.index, []):
            if is_within(control.mask, mask) and any(guard is each for each in trace.guards):
                return
        guard = _fail(both(control.mask, fails), otherwise, control.places)
        control.required[fails.index].append((control.mask, guard))
    elif holds.constant is None:
        trace.guards.append(holds)


def abandon(error: Exception) -> None:
    """Leave to Python the lanes on the current path, whose trace `error` has ended."""
    control = current_control()
    assert control.mask is not None
    places = getattr(error, "places", ()) or tuple(control.places)
    control.last_failure = what_happened(error), places
    _fail(control.mask, *control.last_failure)


def _fail(lanes: Value, what: str, places: Sequence[Place]) -> Value:
    holds, control = negated(lanes), current_control()
    current_trace().guards.append(holds)
    if control.careful:
        control.failures.append((lanes, located(what, places)))
    return holds


def last_failure(kind: type[Untraceable]) -> Untraceable:
    """The refusal to raise when no lane is left on any path."""
    what, places = current_control().last_failure
    refusal = kind(what or "never returns")
    refusal.places = places
    return refusal


def what_happened(error: Exception) -> str:
    is_refusal = isinstance(error, Untraceable)
    return str(error) if is_refusal else f"raises {type(error).__name__}: {error}"


def alert(condition: object, message: str) -> None:
    """Issue one `RuntimeWarning` if `condition` is true anywhere in any lane."""
    trace = current_trace()
    if not trace.muted:
        raised = both(current_mask(), any_true(_flags(condition)))
        trace.alerts.setdefault(message, []).append(raised)


def combined(ufunc: np.ufunc, flags: Sequence[Value]) -> Value:
    return reduce(lambda a, b: elementwise(ufunc, a, b, dtype=BOOL), flags)


def decide(value: Value, splitting: bool = False) -> bool:
    """The truth of a scalar in the traced lane; the graph holds for lanes that agree.

    Where branches are merged, the call that asks may instead be made for both answers. That is
    best if lanes are likely to disagree, which `splitting` says, and the only way inside a loop.
    """
    truth = cast(value, BOOL)
    if truth.constant is not None:
        return bool(truth.constant[0])
    if control := current_trace().control:
        if truth.index in control.assumed:
            return control.assumed[truth.index]
        is_worth_it = splitting or control.mask or control.loops or control.has_loops
        if control.splits_left and is_worth_it:
            raise Undecided(truth)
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
    return cast(condition if type(condition) is Value else condition.value, BOOL)


def _branch_on(holds: Value) -> None:
    trace = current_trace()
    if all(holds.index != guard.index for guard in trace.guards):
        trace.branches += 1
        if trace.branches > FEW_BRANCHES:
            trace.prefer_merging("branches on the data")
        if trace.branches > MAX_BRANCHES:
            raise Untraceable(f"branches on the data more than {MAX_BRANCHES} times")
        trace.guards.append(holds)
