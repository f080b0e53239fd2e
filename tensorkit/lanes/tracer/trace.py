"""The graph under construction, and the guards that say which lanes it holds for."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar, copy_context
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from tensorkit._core import warning_filters
from tensorkit._core.arrays import Array, DType, behaved, native
from tensorkit.lanes.graph import float_errors
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node, Primitive
from tensorkit.lanes.graph.primitives import CALL
from tensorkit.lanes.tracer.control import Control, Place
from tensorkit.lanes.tracer.sample import Sample

_P = ParamSpec("_P")
_T = TypeVar("_T")

MAX_NODES = 20_000
MAX_BRANCHES = 64
_MOST_RUNS = 12  # How often a graph with loops may be run to learn a value of the traced lane.
# Past these, an impatient trace gives way to one that merges branches and rolls loops.
_FEW_NODES = 512
FEW_BRANCHES, FEW_ITERATIONS = 3, 16
# Where NumPy has a view, a graph may need a table of positions, and a copy of what they pick.
MAX_POSITIONS = 1 << 20
# A trace holds all its constants at once. They may take this, plus twice the largest of them.
_CONSTANT_BYTES = 16 << 20


class Untraceable(Exception):
    """The function does something that a graph cannot stand for. The message says what."""

    places: Sequence[Place] = ()  # Where, if the traceback does not show it.


class NeedsPython(Untraceable):
    """The traced lane fails a requirement, so no other rule for the call may be tried."""


class WantsMerging(NeedsPython):
    """An impatient trace has met what interpreting the function's source does better."""


class NoSource(NeedsPython):
    """A function cannot be interpreted."""


class TooCostly(NeedsPython):
    """The trace as a whole has passed a limit, so no other path of it is tried."""


class CannotRoll(NeedsPython):
    """The body of a loop does what is possible only if the loop is unrolled."""


class Undecided(NeedsPython):
    """A call asks for the truth of `flag`. It is made again, for each answer under its mask."""

    def __init__(self, flag: "Value") -> None:
        super().__init__("asks for the truth of a value that differs by lane")
        self.flag = flag


class Value:
    """A flat vector: a node of the graph, or a constant, which becomes one when it is used.

    Its `carrier`, if it has one, holds the same numbers in another dtype.
    """

    __slots__ = ("carrier", "constant", "dtype", "index", "length")

    def __init__(
        self,
        index: int,
        dtype: DType,
        length: int,
        constant: Array | None = None,
        carrier: "Value | None" = None,
    ) -> None:
        self.carrier = carrier
        self.index = index
        self.dtype = dtype
        self.length = length
        self.constant = constant


def constant(array: Array) -> Value:
    """The elements of `array`, which nothing may change afterwards."""
    flat = behaved(array).reshape(-1)
    return Value(-1, flat.dtype, flat.size, flat)


def isolated(func: Callable[_P, _T]) -> Callable[_P, _T]:
    """Run `func` in a copy of the context, so that Ctrl-C cannot leave its `Trace` current."""

    @wraps(func)
    def run(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        return copy_context().run(func, *args, **kwargs)

    return run


class Trace:
    """Use as a context manager; `emit` and the functions below add to the innermost trace.

    `operands` are the lanes, then the constants. With `sampled` false the lanes only give dtypes
    and lengths, and the function cannot branch on them. With `bounded`, what would take far more
    memory than a call of the function is refused. With a `control`, branches are merged. An
    `impatient` trace raises `WantsMerging` where that would be better.
    """

    def __init__(
        self,
        lanes: Sequence[Array],
        *,
        sampled: bool = True,
        most_nodes: int = MAX_NODES,
        bounded: bool = False,
        control: Control | None = None,
        impatient: bool = False,
    ) -> None:
        self.control = control
        self.impatient = impatient
        self._runs = 0
        self.constants: dict[int, Array] = {}  # By node, as are the `ranges` of integers.
        self.ranges: dict[int, tuple[int, int]] = {}
        self.nodes: list[Node] = []
        self.operands: list[Array] = []
        self.guards: list[Value] = []
        self.alerts: dict[str, list[Value]] = {}
        self.ragged: dict[int, Any] = {}  # Arrays whose length differs by lane, by their id.
        # For each inexact node, functions that trace a bound on its rounding error. A bound is NaN
        # only where the value is.
        self.errors: dict[int, list[Callable[[], Any]]] = {}
        self.is_differentiated = False  # See `rules/differentiable.py`.
        # Whether the traced lanes and most others are finite, if the trace may assume so.
        self.seems_finite: Callable[[], bool] | None = None
        self.sampled = sampled
        self.most_nodes = min(most_nodes, _FEW_NODES) if impatient else most_nodes
        self.bounded = bounded
        self.room = _CONSTANT_BYTES  # Left for constants.
        self._largest_constant = 0
        self.branches = 0
        self.quiet = 0
        self.catching: list[Any] = []  # The `warnings.catch_warnings` blocks that are open...
        self.muted = False  # ...and whether one has a filter that ignores them.
        self.batched_calls: dict[Any, str] = {}  # Where each function is called, for `explain`.
        self.settings: dict[Callable[[], Any], Any] = {}
        self.reusable = True
        self._python_bools = self._identity_tests = False
        self._known: dict[Any, int] = {}
        self._sample = Sample(self.nodes, self.operands)
        self.lanes = [self.add_operand(lane) for lane in lanes]

    def __enter__(self) -> "Trace":
        self.errstate = self.setting(np.geterr)
        self.setting(warning_filters.in_force)
        actions = {kind: "call" for kind, action in self.errstate.items() if action != "ignore"}
        self._silence = np.errstate(call=self._met_error, **actions)  # type: ignore[arg-type]
        self._silence.__enter__()
        self._token = _current.set(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        _current.reset(self._token)
        self._silence.__exit__(*exception)
        del self._silence  # It refers back to the trace, and a cycle would keep the lanes alive.

    def _met_error(self, kind: str, flags: int) -> None:
        """A floating-point error among constants is not in the graph, so reuse would lose it."""
        self.reusable = False
        if self.control and flags & ~self.quiet:  # Only some lanes may be here to meet it.
            raise NeedsPython(f"meets a floating-point error ({kind}) among constants")

    def prefer_merging(self, why: str) -> None:
        if self.impatient:
            raise WantsMerging(why)

    def setting(self, getter: Callable[[], Any]) -> Any:
        """Read some state of a library. The trace is good only while that stays the same."""
        self.settings[getter] = state = getter()
        return state

    def note(self, *, python_bools: bool = False, identity_tests: bool = False) -> None:
        """Refuse a trace that has both traced Python bools and a test such as ``x is True``.

        The stand-in for a bool is not `True` or `False` itself, so the test would always fail.
        """
        self._python_bools |= python_bools
        self._identity_tests |= identity_tests
        if self._python_bools and self._identity_tests:
            self.prefer_merging("compares with `is`")
            raise Untraceable("compares with `is True` or `is False`; test the truth instead")

    def add_operand(self, flat: Array) -> Value:
        dtype = native(flat.dtype)
        self.nodes.append(Node(INPUT, (), len(self.operands), dtype, flat.size))
        self.operands.append(flat)
        return Value(len(self.nodes) - 1, dtype, flat.size)

    def index_of(self, value: Value) -> int:
        if value.index < 0:
            flat = value.constant
            assert flat is not None
            key = (flat.dtype, flat.tobytes() if flat.size <= 64 else id(flat))
            if key not in self._known:
                self._make_room(flat.nbytes)
                self._known[key] = self.add_operand(flat).index
                self.constants[self._known[key]] = flat
            value.index = self._known[key]
        return value.index

    def _make_room(self, size: int) -> None:
        self.room -= size
        self._largest_constant = max(self._largest_constant, size)
        if self.bounded and self.room + 2 * self._largest_constant < 0:
            raise Untraceable("makes many large constants")

    def check_positions(self, count: int) -> None:
        """Call this before making a table of so many positions."""
        if self.bounded and count > MAX_POSITIONS:
            raise Untraceable(f"rearranges more than {MAX_POSITIONS} elements of one lane")

    def index_of_number(self, number: int | float, dtype: DType) -> int:
        key = (dtype.char, number or repr(number))  # `repr` keeps -0.0 apart from 0.0.
        if key not in self._known:
            self._known[key] = self.index_of(constant(np.array(number, dtype)))
        return self._known[key]

    def value_at(self, index: int) -> Value:
        node = self.nodes[index]
        return Value(index, node.dtype, node.length, self.constants.get(index))

    def _under_control(self, control: Control, node: Node) -> Node:
        if node.quiet and (loud := node._replace(quiet=0)) in self._known:
            return loud  # The same step is there already, and reports its errors.
        if node.op is CALL:  # It may raise or warn for any lane that it is given.
            self.follow_sample()
            return node
        return control.shielded(self, node) if control.mask else node

    def add(self, node: Node) -> Value:
        if self.control:
            node = self._under_control(self.control, node)
        index = self._known.setdefault(node, len(self.nodes))
        if index == len(self.nodes):
            if index >= self.most_nodes:
                del self._known[node]
                self.prefer_merging("takes many steps")
                raise TooCostly(f"takes more than {self.most_nodes} steps")
            self.nodes.append(node)
        return Value(index, node.dtype, node.length)

    def actual(self, value: Value) -> Array:
        """What `value` holds for the traced lane. Nothing is computed until someone asks."""
        if value.constant is not None:
            return value.constant
        if not self.sampled:
            raise Untraceable("depends on the data, and there is none")
        self.follow_sample()
        return self._evaluate(value)

    def _evaluate(self, value: Value) -> Array:
        if self.control and self.control.has_loops:
            self._runs += 1
            if self._runs > _MOST_RUNS:
                raise TooCostly("needs too many lengths or values that come out of its loops")
            return self.control.evaluate(Graph(self.nodes, [value.index]), self.operands)
        with np.errstate(all="ignore") if self.control else nullcontext():
            return self._sample.block(value.index)[0]  # type: ignore[no-any-return]

    def follow_sample(self) -> None:
        """Before using the traced lane's values: make the graph hold only for lanes on its path."""
        control = self.control
        if control and control.loops:
            raise CannotRoll("needs a length or a value from the data inside a loop")
        if control and control.mask:
            self.branches += 1
            if not self._evaluate(control.mask)[0]:
                raise NeedsPython("takes a path that needs a trace of its own")
            self.guards.append(control.mask)


_current: ContextVar[Trace] = ContextVar("tensorkit_trace")
current_trace = _current.get


def current_control() -> Control:
    """For code that runs only where branches are merged."""
    control = current_trace().control
    assert control is not None
    return control


def current_mask() -> Value | None:
    """Flags the lanes that are on the path being traced. None stands for every lane."""
    control = current_trace().control
    return control.mask if control else None


def emit(
    op: Primitive, args: Sequence[Value], dtype: DType, length: int, params: object = None
) -> Value:
    """Add a step to the graph, or compute it now if its operands are constants."""
    if length == 0:
        return constant(np.empty(0, dtype))
    blocks = []
    for arg in args:
        if arg.constant is None:
            trace = current_trace()
            indices = tuple(map(trace.index_of, args))
            return trace.add(Node(op, indices, params, dtype, length, trace.quiet))
        blocks.append(arg.constant[None])
    return constant(op.batched(Node(op, (), params, dtype, length), *blocks))


class quietly:
    """Steps added in this block report none of the given floating-point errors."""

    __slots__ = ("_before", "_errors")

    def __init__(self, errors: int = float_errors.ALL) -> None:
        self._errors = errors

    def __enter__(self) -> None:
        trace = current_trace()
        self._before = trace.quiet
        trace.quiet |= self._errors

    def __exit__(self, *exception: object) -> None:
        current_trace().quiet = self._before
