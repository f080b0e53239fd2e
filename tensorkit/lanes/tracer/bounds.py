"""Leave to Python the lanes in which a difference in rounding could change a decision.

Each estimate (see `estimates.py`) becomes a lower and an upper bound on the library's value, and
the steps between it and a decision are traced again on those bounds. Rounding never reverses an
order, so they stay true bounds. A lane is in doubt where they lead to different decisions.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tensorkit.lanes.graph import order_primitives as order
from tensorkit.lanes.graph import primitives as steps
from tensorkit.lanes.graph.decisions import (
    SAWS,
    STEPS,
    classifies,
    decides,
    deciding,
    is_discrete,
    may_jump,
)
from tensorkit.lanes.graph.nodes import Graph, Node
from tensorkit.lanes.tracer.guards import combined, require
from tensorkit.lanes.tracer.trace import Trace, Value, emit, quietly
from tensorkit.lanes.tracer.values import Numbers, Traced, array_of, lift
from tensorkit.lanes.tracer.vectors import BOOL, any_true, cast

# Steps that are monotone: raising a float operand never lowers a result.
_RISING_STEPS = {
    steps.CAST, steps.COMPRESS, steps.CONCATENATE, steps.PUT, steps.REDUCE, steps.SCAN, steps.SLICE,
    steps.SORT, steps.SUM_FIRST, steps.TAKE, steps.WHERE, order.SELECT, order.WINDOW_MIDDLES,
}  # fmt: skip
_CONNECTIVES = (np.logical_and, np.logical_or, np.bitwise_and, np.bitwise_or)
_RISING_UFUNCS = (
    np.add, np.maximum, np.minimum, np.fmax, np.fmin, np.exp, np.tanh, np.floor, np.ceil, np.trunc,
    np.rint, np.sign, *_CONNECTIVES,
)  # fmt: skip
# The methods of SciPy's distributions.
_ELEMENTWISE_CALLS = {"cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"}
# For each operand: True if the result rises with it, False if it falls.
_SLOPES = {
    np.negative: (False,),
    np.subtract: (True, False),
    np.greater: (True, False),
    np.greater_equal: (True, False),
    np.less: (False, True),
    np.less_equal: (False, True),
}


class _Range(NamedTuple):
    """Traced vectors: our value, and the bounds on the library's."""

    value: Any
    low: Any
    high: Any

    @classmethod
    def point(cls, value: Traced) -> "_Range":
        return cls(value, value, value)

    @property
    def is_point(self) -> bool:
        return self.low is self.high

    @property
    def is_open(self) -> Any:
        return self.low < self.high

    @property
    def ends(self) -> list[Any]:
        return [self.value] if self.is_point else [self.low, self.high]

    @property
    def may_be_zero(self) -> Any:
        return (self.low <= 0) & (self.high >= 0) & self.is_open


def guard_decisions(trace: Trace, outputs: Sequence[Value], *, mendable: bool) -> Value | None:
    """Add the guard that no decision behind `outputs`, or behind the other guards, is in doubt.

    With `mendable`, the guard covers only the branches that a lane takes. Doubt about its outputs
    is then returned as a flag, so that the caller can compute those lanes again.
    """
    errors = trace.errors
    if not (errors and trace.sampled):
        return None
    graph = Graph(trace.nodes, _positions([*outputs, *trace.guards]))
    wanted = deciding(graph)
    if wanted.isdisjoint(errors):
        return None
    bounds, live = _Bounds(graph), graph.ancestors(graph.outputs)
    on_path = graph.ancestors(_positions(trace.guards)) if mendable else live
    with quietly():
        for index in sorted(live):
            if index in wanted or decides(graph.nodes, graph.nodes[index]) or bounds.picks(index):
                bounds.follow(index)
            for error in errors.get(index, ()) if index in wanted else ():
                bounds.widen(index, lift(error()))
        for index in graph.outputs:
            if graph.nodes[index].dtype == BOOL:
                bounds.settled(index)
        if of_path := [flag for index, flag in bounds.doubts if index in on_path]:
            is_sure = ~array_of(combined(np.logical_or, of_path))
            require(is_sure, "decides on a value that is within rounding of its threshold")
        others = [flag for index, flag in bounds.doubts if index not in on_path]
        return combined(np.logical_or, others) if others else None


def _positions(values: Iterable[Value]) -> list[int]:
    return [value.index for value in values if value.constant is None]


def _again(node: Node, operands: Sequence[Any]) -> Any:
    """The step `node`, on other operands."""
    values = [x.value for x in operands]
    return array_of(emit(node.op, values, node.dtype, node.length, node.params))


def _rising(node: Node, operands: Sequence[_Range]) -> tuple[Any, Any]:
    return _again(node, [x.low for x in operands]), _again(node, [x.high for x in operands])


def _hull(values: Sequence[Any]) -> tuple[Any, Any]:
    return reduce(np.minimum, values), reduce(np.maximum, values)


def _corners(operands: Sequence[_Range]) -> Iterable[Sequence[Any]]:
    return product(*(x.ends for x in operands))


class _Bounds:
    """The ranges of a graph's nodes, and the flags that put a lane in doubt.

    A boolean has a range too, as long as only "and" and "or" read it: `np.isclose` tests for
    equality as well, and that may be in doubt where the answer is not.
    """

    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes
        self.ranges: dict[int, _Range] = {}
        self.doubts: list[tuple[int, Value]] = []  # With the node that each is about.
        self._current = 0
        # Each batched call, repeated at every corner: a choice of one bound for each operand.
        self._calls: dict[int, list[Any]] = {}

    def doubt(self, flags: Numbers, about: int | None = None) -> None:
        flag = any_true(cast(lift(flags).value, BOOL))
        if flag.constant is None or flag.constant[0]:
            self.doubts.append((self._current if about is None else about, flag))

    def range_of(self, index: int) -> _Range:
        node = self.nodes[index]
        known = self.ranges.get(index)
        return known or _Range.point(array_of(Value(index, node.dtype, node.length)))

    def settled(self, index: int) -> _Range:
        """Treat a node as exact from here on. Lanes in which its bounds differ are in doubt."""
        if found := self.ranges.pop(index, None):
            self.doubt(found.is_open, index)
        return self.range_of(index)

    def widen(self, index: int, error: Traced) -> None:
        value, low, high = self.range_of(index)
        if value.dtype.kind == "c":  # Complex numbers have no order to be bounded in.
            return self.doubt(error != 0, index)
        error = array_of(cast(error.value, value.dtype))
        self.doubt(error == np.inf, index)
        self.ranges[index] = _Range(value, low - error, high + error)

    def picks(self, index: int) -> bool:
        """Whether a node picks a result from one of the calls in `_calls`."""
        node = self.nodes[index]
        return node.op is steps.PICK and node.args[0] in self._calls

    def follow(self, index: int) -> None:
        """Bound a node by the bounds of its operands."""
        node, self._current = self.nodes[index], index
        is_connective = node.op is steps.UFUNC and node.params[0] in _CONNECTIVES
        for arg in node.args:
            if self.nodes[arg].dtype == BOOL and not is_connective:
                self.settled(arg)
        if self.picks(index):
            value = self.range_of(index).value
            found = [_again(node, [call]) for call in self._calls[node.args[0]]]
            self._doubt_jump(value, found)
            self.ranges[index] = _Range(value, *self._of_smooth(value, found))
        if self.ranges.keys().isdisjoint(node.args):
            return
        value, operands = self.range_of(index).value, [self.range_of(arg) for arg in node.args]
        ends: tuple[Any, ...] = ()
        if node.op is steps.CALL and node.name in _ELEMENTWISE_CALLS and not is_discrete(node):
            self._calls[index] = [_again(node, corner) for corner in _corners(operands)]
        elif node.dtype.kind in "cO":
            self._of_unknown(operands)
        elif node.op is steps.UFUNC:
            ends = self._of_ufunc(node, value, operands)
        else:
            ends = self._of_step(node, value, operands)
        if ends:
            self.ranges[index] = _Range(value, *ends)
            if node.dtype.kind in "iu" or (node.op is steps.UFUNC and node.params[0] in STEPS):
                self.settled(index)

    def _of_unknown(self, operands: Sequence[_Range]) -> None:
        """For a step with no rule for its bounds, any uncertain operand puts the lane in doubt."""
        for x in operands:
            if not x.is_point:
                self.doubt(x.is_open)

    def _of_ufunc(self, node: Node, value: Traced, operands: Sequence[_Range]) -> tuple[Any, ...]:
        ufunc, (a, *_), b = node.params[0], operands, operands[-1]
        if node.dtype == BOOL and classifies(node):  # The step that made a NaN has its own doubts.
            return ()
        if ufunc.__name__.startswith("logical_") and a.value.dtype != BOOL:
            self.doubt(a.may_be_zero | b.may_be_zero)
            return ()
        if ufunc in _RISING_UFUNCS:
            return _rising(node, operands)
        if ufunc in _SLOPES:
            pairs = zip(operands, _SLOPES[ufunc], strict=True)
            return _rising(node, [x if up else _Range(x.value, x.high, x.low) for x, up in pairs])
        if ufunc in (np.equal, np.not_equal):
            possibly = (a.low <= b.high) & (a.high >= b.low)
            surely = (a.low == b.high) & (a.high == b.low)
            return (surely, possibly) if ufunc is np.equal else (~possibly, ~surely)
        if ufunc in (np.absolute, np.fabs, np.square):
            least = np.maximum(np.maximum(a.low, -a.high), 0)
            return _rising(node, [_Range(a.value, least, np.maximum(-a.low, a.high))])
        if ufunc in (np.divide, np.reciprocal) and not b.is_point:
            self.doubt(b.may_be_zero)
        if ufunc in SAWS:
            self._doubt_other_tooth(ufunc, operands)
        found = [_again(node, corner) for corner in _corners(operands)]
        if may_jump(ufunc):
            self._doubt_jump(value, found)
        return _hull(found) if ufunc in (np.multiply, np.divide) else self._of_smooth(value, found)

    def _doubt_jump(self, value: Traced, found: Sequence[Any]) -> None:
        if value.dtype.kind == "f":
            low, high = _hull([*found, value])
            self.doubt(high - low > np.finfo(value.dtype).eps ** 0.5 * abs(value))

    def _of_smooth(self, value: Traced, found: Sequence[Any]) -> tuple[Any, Any]:
        """Over so short a range, a function has its extremes at the ends, or next to our value."""
        low, high = _hull([*found, value])
        if value.dtype.kind == "f":  # The range may cross the edge of the function's domain.
            self.doubt((low != low) & reduce(np.logical_or, [x == x for x in (*found, value)]))
            self.doubt((low < high) & (np.isinf(low) | np.isinf(high)))
        return low, high

    def _doubt_other_tooth(self, ufunc: np.ufunc, operands: Sequence[_Range]) -> None:
        """A sawtooth function, such as a remainder, is in doubt where a range spans a jump."""
        if ufunc is np.copysign:
            teeth = [np.signbit(x) for x in operands[1].ends]
        else:
            tooth = np.trunc if ufunc is np.modf else np.floor_divide
            teeth = [tooth(*corner) for corner in _corners(operands)]
        low, high = _hull(teeth)
        self.doubt(low < high)

    def _of_step(self, node: Node, value: Traced, operands: Sequence[_Range]) -> tuple[Any, ...]:
        x = operands[0]
        if node.op is steps.CAST and node.dtype.kind != "f":
            self.doubt(x.may_be_zero if node.dtype == BOOL else np.trunc(x.low) < np.trunc(x.high))
        elif node.op is steps.REDUCE and node.params in (np.argmin, np.argmax):
            self._doubt_extreme(x, node.length, node.params is np.argmax)
        elif node.op in (steps.ARGSORT, order.RANK, order.TOP):
            self._doubt_order(x)
        elif node.op is steps.SEARCH:
            return _rising(node, [_Range(x.value, x.high, x.low), operands[1]])
        elif node.op in (steps.CORRELATE, steps.MATVEC, steps.MATMUL):
            return _of_products(node, value, *operands)
        elif node.op is order.WHERE_EQUAL:
            # Its comparison needs no bounds: it finds NaN, or splits a sum into two parts.
            return _rising(node, [*(_Range.point(x.value) for x in operands[:2]), *operands[2:]])
        elif node.op in _RISING_STEPS:
            if node.params in (np.prod, np.multiply):
                self.doubt(x.low < 0)
            return _rising(node, operands)
        else:
            self._of_unknown(operands)
        return ()

    def _doubt_extreme(self, x: _Range, parts: int, largest: bool) -> None:
        low, high = (end.reshape(parts, -1) for end in x.ends)
        rivals = high >= low.max(1)[:, None] if largest else low <= high.min(1)[:, None]
        self.doubt((rivals.sum(1) > 1) & (rivals & (low < high)).any(1))

    def _doubt_order(self, x: _Range) -> None:
        """A sort is in doubt where two ranges overlap, unless both are the same exact value."""
        low, high = np.sort(x.low), np.sort(x.high)
        self.doubt((high[:-1] >= low[1:]) & (low[:-1] < high[1:]))


def _of_products(node: Node, value: Traced, a: _Range, b: _Range) -> tuple[Any, Any]:
    """Sums of products move by at most the sums of the products' changes, and round anew."""
    count = 1 + (node.params[0] if node.op is steps.MATMUL else min(a.value.size, b.value.size))
    slack = b.high - b.low + abs(b.value) * (count * np.finfo(node.dtype).eps)
    reach = _again(node, [abs(a.value), slack])
    if not a.is_point:
        reach = reach + _again(node, [a.high - a.low, abs(b.value) + slack])
    return value - reach, value + reach
