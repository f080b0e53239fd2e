"""One call of a user's function over the lanes of some arrays."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import Any, TypeAlias

import numpy as np

from tensorkit._core.arrays import Array, has_kernel, overlap, overlaps_itself
from tensorkit.lanes.driver import reuse
from tensorkit.lanes.driver.results import Spec
from tensorkit.lanes.driver.slices import LaneFunction, unwrapped
from tensorkit.lanes.driver.styles import Style
from tensorkit.lanes.engines.execute import execute
from tensorkit.lanes.engines.layout import as_lanes, gathered
from tensorkit.lanes.flow.interpreter import interpret
from tensorkit.lanes.graph import float_errors
from tensorkit.lanes.graph.nodes import Graph
from tensorkit.lanes.graph.primitives import UFUNC
from tensorkit.lanes.tracer.control import Control
from tensorkit.lanes.tracer.failures import log_bug, raise_if_from_signal
from tensorkit.lanes.tracer.gate import Gate
from tensorkit.lanes.tracer.recording import Recording, record, split_results
from tensorkit.lanes.tracer.times import holds_times
from tensorkit.lanes.tracer.trace import (
    MAX_NODES,
    NoSource,
    Untraceable,
    current_trace,
)
from tensorkit.lanes.tracer.values import Traced

Keywords: TypeAlias = dict[str, object]

_LONGEST_REHEARSAL = 4096
_PROBES = 64  # How many lanes are looked at to guess whether the data has gaps.


def is_far_strided(lanes: Array) -> bool:
    """Whether each element of a lane is in another line of the cache."""
    return bool(abs(lanes.strides[-1]) > 64)


def _refuse_unused_failures(recording: Recording, catches: bool) -> None:
    """Engines skip a step whose value is unused, but a function may take one for its exception."""
    raising = "raise" in np.geterr().values() or (catches and float_errors.warnings_may_raise())
    if not raising:
        return
    graph = recording.graph
    used = graph.ancestors(graph.outputs)
    for node in (node for index, node in enumerate(graph.nodes) if index not in used):
        if node.op is UFUNC and node.quiet != float_errors.ALL:
            raise Untraceable(f"does not use the value of {node.name}, which may raise")


def _with_counts(recording: Recording, gate: Gate) -> Recording:
    assert gate.counts is not None
    for _, name, _ in gate.counts:
        if name in gate.attributes_read:
            raise Untraceable(f"both counts in .{name} and reads it")
        if recording.doubt is not None:  # A lane in doubt is called too, and would count twice.
            raise Untraceable(f"counts in .{name}, and decides on a value that rounding may change")
    return replace(recording, counts=gate.counts)


def _evaluate(n_lanes: int, graph: Graph, operands: Sequence[Array]) -> Array:
    """The one output of `graph`, for one lane of each of the first `n_lanes` operands."""
    node = graph.nodes[graph.outputs[0]]
    out = np.empty((1, node.length), node.dtype)
    execute(graph, [*(lane[None] for lane in operands[:n_lanes]), *operands[n_lanes:]], [out])
    return out.reshape(-1)


def _fails(recording: Recording, sample: list[Array]) -> bool:
    """Whether the traced lane itself fails a guard, as it may if the trace is merged."""
    if not recording.guarded:
        return False
    guard = Graph(recording.graph.nodes, recording.graph.outputs[-1:])
    return not _evaluate(len(sample), guard, [*sample, *recording.constants])[0]


def _code_id(func: object) -> int:
    """An id that stays the same though a closure, method or partial is made anew for each call."""
    if type(func) is partial:
        inner, shapes = unwrapped(func)
        return _code_id(inner if shapes else func.func)
    if type(func) is MethodType:
        return _code_id(func.__func__)
    return id(func.__code__ if type(func) is FunctionType else func)


class LaneCall:
    """`arrays` have one shape outside `axis`. Lanes are numbered in NumPy's order, C order."""

    catches = False  # Whether a trace has met code with an exception handler.
    bounded = False  # Whether to refuse a trace that needs far more memory than the loop.
    adds_counts = False  # Whether the caller adds up the `counts` of its traces.
    style = Style.PLAIN  # Of the next trace.
    may_unroll = True  # Whether to try a plain trace where a merged one fails.
    missing_source = ""  # Why the function cannot be interpreted, if it cannot.
    recordings = 0  # How many traces the current round has asked for.
    is_new = False  # Whether the latest had to be made, and was not a kept one.
    lost_nodes = 0  # Of the traces that the current round has had to give up.

    def __init__(
        self,
        func: LaneFunction,
        arrays: Sequence[Array],
        axis: int,
        args: Sequence[object] = (),
        kwargs: Keywords | None = None,
    ) -> None:
        self.func = func
        self.args = args
        self.kwargs = kwargs or {}
        self.arrays = arrays
        self.lanes = [as_lanes(array, axis) for array in arrays]
        self.outer = self.lanes[0].shape[:-1]
        self.count = math.prod(self.outer)

    def index_of(self, numbers: int | Array) -> Any:
        return np.unravel_index(numbers, self.outer) if len(self.outer) > 1 else numbers

    def lanes_at(self, numbers: Array) -> list[Array]:
        """Copies of each array's lanes with those numbers."""
        return [gathered(lanes, numbers) for lanes in self.lanes]

    def capture(self, real: object) -> Traced | None:
        """The stand-in for an object that the gate does not know. Only subclasses have any."""
        return None

    def record(
        self, number: int, results: str, most_nodes: int = MAX_NODES, *, depth: bool = False
    ) -> Recording:
        """A trace of the function on one lane. Any exception means that it cannot be traced."""
        attempt = partial(self.record_as, number, results, most_nodes, depth)
        if self.style in (Style.PLAIN, Style.IMPATIENT):
            return attempt(self.style)
        try:
            return attempt(Style.MERGED)
        except NoSource as error:
            self.style, self.missing_source = Style.PLAIN, str(error)
            return attempt(Style.PLAIN)
        except Exception as error:
            raise_if_from_signal(error)
            if (recording := self.record_unmerged(number, results, most_nodes, depth)) is None:
                raise
            self.style = Style.PLAIN  # Or merging would fail again for every path.
            return recording

    def record_unmerged(
        self, number: int, results: str, most_nodes: int, depth: bool
    ) -> Recording | None:
        """A plain trace, for what the interpreter cannot do. If it fails, no other is tried."""
        if self.lost_nodes >= most_nodes and most_nodes < MAX_NODES:
            self.may_unroll = False
        if not self.may_unroll:
            return None
        try:
            return self.record_as(number, results, most_nodes, depth, Style.PLAIN)
        except Exception as error:
            raise_if_from_signal(error)
            self.may_unroll = False
            return None

    def record_as(
        self, number: int, results: str, most_nodes: int, depth: bool, style: Style
    ) -> Recording:
        self.recordings, self.is_new = self.recordings + 1, True
        if self.recordings > 2 * reuse.TRACES_PER_KEY:  # It has more paths than could be kept.
            return self._trace(number, results, most_nodes, depth, style, Gate(self.capture))
        root = self._root()
        traces = self._recent_traces(results, depth, style is Style.CAREFUL)
        for kept in tuple(traces):  # Another thread may add one.
            recording, merging = kept.recording, kept.recording.merging
            if merging and style is Style.PLAIN:
                continue
            if (captured := kept.captured(root)) is None:
                continue
            if recording.written and self._is_entangled(recording, captured):
                continue
            suits_any = not recording.guarded or (merging and not merging.follows_sample)
            if suits_any or kept.holds_for(self._sample(number)):
                self.is_new = False
                return kept.bound_to(captured)
        gate = Gate(self.capture, root)
        recording = self._trace(number, results, most_nodes, depth, style, gate)
        is_kept = reuse.keep(traces, recording, gate.reads)
        return recording if is_kept else replace(recording, settings=None)

    def kept(self, results: str, mark: object) -> Recording | None:
        """The recent trace whose `settings` are `mark`, if all that it has read is the same."""
        for kept in tuple(self._recent_traces(results, False, False)):
            if kept.recording.settings is mark:
                return None if kept.captured(self._root()) is None else kept.recording
        return None

    def _root(self) -> tuple[object, ...]:
        """What the function can reach everything else from."""
        return self.func, tuple(self.args), self.kwargs

    def _recent_traces(self, results: str, depth: bool, careful: bool) -> deque[reuse.Kept]:
        key = [type(self), _code_id(self.func), results, depth, careful, self.adds_counts]
        for x in self.lanes:
            key += type(x), x.dtype, x.shape[-1], x.strides[-1] == x.itemsize, is_far_strided(x)
            key += x.flags.aligned, x.flags.writeable
        return reuse.recent_traces(tuple(key))

    def why_fails(self, number: int, results: str) -> str:
        """Which guard of a merged trace a lane fails, and where that is in the function."""
        recording = self.record_as(number, results, MAX_NODES, False, Style.CAREFUL)
        assert recording.merging is not None
        operands = [*self._sample(number), *recording.constants]
        for index, reason in recording.merging.failures:
            if _evaluate(len(self.lanes), Graph(recording.graph.nodes, [index]), operands)[0]:
                return reason
        return ""

    def _sample(self, number: int) -> list[Array]:
        return [lanes[self.index_of(number)] for lanes in self.lanes]

    def _trace(
        self, number: int, results: str, most_nodes: int, depth: bool, style: Style, gate: Gate
    ) -> Recording:
        sample = self._sample(number)
        for lane in sample:
            is_complex = type(lane) is np.ndarray and lane.dtype.kind == "c"
            if not (has_kernel(lane) or is_complex or holds_times(lane)):
                is_plain = type(lane) is np.ndarray
                what = f"dtype {lane.dtype}" if is_plain else f"type {type(lane).__name__}"
                raise Untraceable(f"is given lanes of {what}")
        control = None
        if style in (Style.MERGED, Style.CAREFUL):
            control = Control(style is Style.CAREFUL, partial(_evaluate, len(sample)))
        is_short = max(map(len, sample)) <= _LONGEST_REHEARSAL
        # Assuming that lanes are finite makes constants of their length, so they must be short. A
        # careful trace assumes nothing, since it explains the lanes that other traces fail.
        may_assume = self.bounded and is_short and style is not Style.CAREFUL
        gate.counts = [] if self.adds_counts else None
        with gate, self._noting_handlers(gate):
            recording = record(
                partial(self._counting_losses, self.through(gate)),
                sample,
                results=results,
                writeable=[lane.flags.writeable for lane in sample],
                most_nodes=most_nodes,
                depth=depth,
                bounded=self.bounded,
                control=control,
                impatient=style is Style.IMPATIENT,
                seems_finite=partial(self._seems_finite, sample) if may_assume else None,
            )
        if recording.written and gate.catches:
            raise Untraceable("both writes to its lane and handles exceptions")
        _refuse_unused_failures(recording, gate.catches)
        if self._is_entangled(recording, gate.arrays):
            raise Untraceable("writes to memory that other lanes may read")
        if gate.counts:
            return _with_counts(recording, gate)  # A real call to check it would count as well.
        # Check the trace against a real call. On a long lane that is worth its time only for
        # SciPy, whose results the rules may have wrong for another version.
        is_cheap = is_short or gate.calls_scipy
        if is_cheap and not (control and (control.has_loops or _fails(recording, sample))):
            self._rehearse(sample, recording, results)
        return recording

    def _counting_losses(self, traced: LaneFunction, *lanes: Traced) -> object:
        try:
            return traced(*lanes)
        except Exception:
            self.lost_nodes += len(current_trace().nodes)
            raise

    def _seems_finite(self, sample: list[Array]) -> bool:
        return self._probes_are_finite and all(np.isfinite(lane).all() for lane in sample)

    @cached_property
    def _probes_are_finite(self) -> bool:
        numbers = np.arange(0, self.count, 1 + self.count // _PROBES)
        return all(np.isfinite(lanes).all() for lanes in self.lanes_at(numbers))

    @contextmanager
    def _noting_handlers(self, gate: Gate) -> Iterator[None]:
        try:
            yield
        finally:
            self.catches |= gate.catches

    def _is_entangled(self, recording: Recording, captured: Sequence[object]) -> bool:
        """Whether a write to one lane may change what another reads."""
        for position in recording.written:
            written = self.lanes[position]
            others = [*captured, *self.lanes[:position], *self.lanes[position + 1 :]]
            arrays = (other for other in others if isinstance(other, np.ndarray))
            if overlaps_itself(written) or any(overlap(written, other) for other in arrays):
                return True
        return False

    def guess_results(self) -> tuple[Sequence[Spec], bool]:
        """For no lanes at all: the results of a trace on ones, or else one float64 scalar."""
        ones = [np.ones(lanes.shape[-1], lanes.dtype) for lanes in self.lanes]
        try:
            recording = record(self.through(Gate(self.capture)), ones, results="several")
        except Exception as error:
            raise_if_from_signal(error)
            return [((), np.dtype(np.float64))], False
        return recording.results, recording.is_tuple

    def through(self, gate: Gate) -> LaneFunction:
        """The function of the lanes alone, with everything else behind `gate`."""

        def gated(*lanes: Any) -> object:
            func, shapes = unwrapped(self.func)
            if shapes:
                lanes = tuple(x.reshape(shape) for x, shape in zip(lanes, shapes, strict=True))
            kwargs = {name: gate.admit(item) for name, item in self.kwargs.items()}
            func, args = gate.admit(func), (*lanes, *map(gate.admit, self.args))
            if current_trace().control:
                return interpret(gate, func, args, kwargs)
            return func(*args, **kwargs)

        return gated

    def _rehearse(self, sample: list[Array], recording: Recording, results: str) -> None:
        """Check the record against a real call, which the trace has shown to have no effects."""
        lanes = [lane.copy() for lane in sample]
        for position, lane in enumerate(lanes):
            lane.flags.writeable = position in recording.written  # Other writes must raise.
        returned = self.func(*lanes, *self.args, **self.kwargs)
        if recording.results:
            arrays = map(np.asanyarray, split_results(returned, results)[0])
            found = [(a.shape, a.dtype.newbyteorder("=")) for a in arrays]
            if found != recording.results:
                mismatch = f"returns {found}, where its trace gives {recording.results}"
                log_bug(f"the function {mismatch}")  # On long lanes it would go unnoticed.
                raise Untraceable(mismatch)
