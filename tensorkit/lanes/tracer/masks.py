"""One flag per lane, and choosing by it. Constants are folded, since most masks start as one."""

import numpy as np

from tensorkit.lanes.graph.primitives import UFUNC, WHERE
from tensorkit.lanes.tracer.trace import Value, constant, current_trace, emit
from tensorkit.lanes.tracer.vectors import BOOL

_AND, _OR, _NOT = np.logical_and, np.logical_or, np.logical_not
_OPPOSITES = {np.greater: np.less_equal, np.less: np.greater_equal, np.equal: np.not_equal}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}
_ORDERS = {np.greater: False, np.greater_equal: False, np.less: True, np.less_equal: True}


def flag(truth: bool) -> Value:
    return constant(np.array(truth))


def known(mask: Value) -> bool | None:
    """The flag of every lane, if it is a constant."""
    return None if mask.constant is None or mask.length > 1 else bool(mask.constant[0])


def same(a: Value, b: Value) -> bool:
    if a.constant is None or b.constant is None:
        return a.index == b.index
    return a is b or (a.dtype == b.dtype and a.constant.tobytes() == b.constant.tobytes())


def _step(ufunc: np.ufunc, *args: Value) -> Value:
    return emit(UFUNC, args, args[0].dtype, max(arg.length for arg in args), (ufunc, 0))


def _made_by(value: Value) -> tuple[np.ufunc | None, list[Value]]:
    """The ufunc that gave `value`, if one did, and its operands."""
    if value.constant is not None:
        return None, []
    trace = current_trace()
    op, args, params = trace.nodes[value.index][:3]
    return (params[0], list(map(trace.value_at, args))) if op is UFUNC else (None, [])


def negated(mask: Value) -> Value:
    ufunc, args = _made_by(mask)
    if ufunc in _OPPOSITES and args[0].dtype == args[1].dtype and args[0].dtype.kind in "biu":
        return emit(UFUNC, args, BOOL, mask.length, (_OPPOSITES[ufunc], 0))
    return args[0] if ufunc is _NOT and args[0].dtype == BOOL else _step(_NOT, mask)


def both(a: Value | None, b: Value) -> Value:
    """The lanes that are in both masks. None stands for every lane."""
    return b if a is None else _join(_AND, np.greater, a, b)


def either(a: Value, b: Value) -> Value:
    return _join(_OR, np.greater_equal, a, b)


def _join(ufunc: np.ufunc, with_negated: np.ufunc, a: Value, b: Value) -> Value:
    for x, y in ((a, b), (b, a)):
        if (truth := known(x)) is not None:
            return y if truth == (ufunc is _AND) else x
    if same(a, b):
        return a
    for x, y in ((a, b), (b, a)):
        made_by, args = _made_by(y)
        if made_by is _NOT and args[0].dtype == BOOL:
            return flag(ufunc is _OR) if same(x, args[0]) else _step(with_negated, x, args[0])
    return _step(ufunc, a, b)


def select(mask: Value, a: Value, b: Value) -> Value:
    """`a` where `mask` is set, and `b` elsewhere. They have one dtype, and broadcast."""
    length = max(mask.length, a.length, b.length)
    if a.length == b.length == length:
        if (truth := known(mask)) is not None or same(a, b):
            return b if truth is False else a
    ufunc, args = _made_by(mask)
    if ufunc is _NOT and args[0].dtype == BOOL:
        return select(args[0], b, a)
    if a.dtype == BOOL and length == 1:
        if (truth := known(a)) is not None:
            return either(mask, b) if truth else both(negated(mask), b)
        if (truth := known(b)) is not None:
            return either(negated(mask), a) if truth else both(mask, a)
    if ufunc in _ORDERS and a.dtype.kind in "iu":  # A maximum, unlike a choice, has a known range.
        for first, second, is_swapped in ((a, b, False), (b, a, True)):
            if same(args[0], first) and same(args[1], second):
                return _step(np.minimum if _ORDERS[ufunc] != is_swapped else np.maximum, a, b)
    if a.constant is None and (inner := current_trace().nodes[a.index]).op is WHERE:
        if inner.args[2] == b.index and _implies(inner.args[0], mask.index):
            return a
    return emit(WHERE, [mask, a, b], a.dtype, length)


def is_within(narrow: Value | None, wide: Value | None) -> bool:
    """Whether the lanes of one mask are certainly among those of another."""
    if wide is None or narrow is None:
        return wide is None
    return wide.constant is None and _implies(narrow.index, wide.index)


def _implies(narrow: int, wide: int) -> bool:
    """Whether one node is a mask made by narrowing another."""
    nodes = current_trace().nodes
    while narrow > wide and nodes[narrow].op is UFUNC:
        node = nodes[narrow]
        is_and_not = node.params[0] is np.greater and nodes[node.args[0]].dtype == BOOL
        if not (node.params[0] is _AND or is_and_not):
            return False
        narrow = node.args[0]
    return narrow == wide
