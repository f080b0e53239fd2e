"""One round: trace, run, and retrace for the lanes that took another branch."""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.options import current_options
from tensorkit._kernels import memory
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.results import Results
from tensorkit.lanes.engines import fused
from tensorkit.lanes.engines.execute import execute, pruned
from tensorkit.lanes.graph import float_errors
from tensorkit.lanes.graph.primitives import CALL
from tensorkit.lanes.tracer.failures import describe_bug, raise_if_from_signal
from tensorkit.lanes.tracer.recording import Recording, describe_refusal
from tensorkit.lanes.tracer.trace import MAX_NODES, NeedsPython, Untraceable

# A trace and its run cost about as much as calling the function on this many lanes: the first
# figure for a function of array operations, the second for one of a few scalar operations.
FEWEST_LANES = 64
TRACE_COST = 160

_TRIAL_TRACES = 3
_MOST_FORCED_TRACES = 1000
# Few lanes do not repay the unrolling of a long Python loop.
_STEPS_PER_LANE = 8
_SHORT_GRAPH = 512
# Lanes left over are copied together, this much at a time.
_GATHER_BYTES = 4 << 20


class Round:
    """After `run`, the `lanes` before number `done` have their results.

    `refusal` is what stopped the next one, and `reason` says it where that is shown. Writes to the
    arrays wait for `commit`, and with `dry` nothing is written or reported at all.
    Retracing goes on while it pays, or else up to `most_traces`.
    """

    def __init__(
        self,
        call: LaneCall,
        results: Results,
        lanes: range,
        *,
        dry: bool,
        most_traces: int | None = None,
    ) -> None:
        self.call = call
        self.results = results
        self.lanes = lanes
        self.dry = dry
        self.engine = current_options().engine
        self.most_traces = most_traces or (None if self.engine == "auto" else _MOST_FORCED_TRACES)
        self.done = lanes.start
        self.traces = 0
        self.first: Recording | None = None
        self.refusal: type[Exception] | None = None
        self.reason = ""
        self.bug = ""  # What the refusal was, if a rule or an engine failed.
        self.unfused = ""
        # For each trace, its engine and the lanes that it holds for. None stands for all lanes.
        self.retired: list[tuple[str, Array | None]] = []
        # Lanes left over, in groups that left a trace at the same guard, by their first lane.
        self._pending: list[tuple[int, Array]] = []
        self._errors = float_errors.FloatErrors()
        self._alerts: dict[str, None] = {}
        self._wrote_directly = False
        self._new_arrays: list[tuple[Array, Array, Array | None]] = []  # Target, contents, where.
        self._new_lanes: list[tuple[Array, Array, Array]] = []  # Target, contents, their numbers.

    def run(self) -> None:
        try:
            whole = len(self.lanes) == self.call.count
            self._trace_and_run(None if whole else np.arange(self.lanes.start, self.lanes.stop))
            while self._pending:
                self.done = self._pending[0][0]
                self._check_retracing_pays()
                self._trace_and_run(heapq.heappop(self._pending)[1])
            self.done = self.lanes.stop
        except Exception as error:  # If the function itself raised it, the loop will again.
            if self._wrote_directly:
                raise
            raise_if_from_signal(error)
            self.refusal, self.bug = type(error), describe_bug(error)
            if self.dry or self.engine != "auto":
                self.reason = describe_refusal(error)
        if (self._errors or self._alerts) and self.done > self.lanes.start and not self.dry:
            self.report()

    def commit(self) -> None:
        for target, contents, holds in self._new_arrays:
            if self.done < self.call.count:
                early = (np.arange(self.call.count) < self.done).reshape(self.call.outer)
                holds = early if holds is None else early & holds
            np.copyto(target, contents, where=True if holds is None else holds[..., None])
        for target, contents, numbers in self._new_lanes:
            early = numbers < self.done
            target[self.call.index_of(numbers[early])] = contents[early]

    def lanes_by_engine(self) -> Iterator[tuple[str, int]]:
        for engine, numbers in self.retired:
            yield engine, self.done if numbers is None else int(np.sum(numbers < self.done))

    def report(self) -> None:
        """Issue the warnings. One that is an error becomes the `refusal`."""
        try:
            self._errors.report()
            for message in self._alerts:
                float_errors.warn(message)
        except (FloatingPointError, RuntimeWarning) as error:
            raise_if_from_signal(error)
            if self._wrote_directly or self.engine != "auto":
                raise
            # Only the loop raises it from the right lane, where the function may even catch it.
            self.refusal, self.done = type(error), self.lanes.start

    def _check_retracing_pays(self) -> None:
        left = self.call.count - self.done
        if self.most_traces:
            hopeless = self.traces >= self.most_traces
        elif self.traces < _TRIAL_TRACES:
            hopeless = self.call.count < FEWEST_LANES * self.traces
        else:
            recent = [len(n) for _, n in self.retired[-_TRIAL_TRACES:] if n is not None]
            pending = sum(len(numbers) for _, numbers in self._pending)
            to_come = max(len(self._pending), self.traces / 4, pending / max(recent))
            hopeless = to_come * TRACE_COST > left
        if hopeless:
            raise Untraceable(
                f"takes too many different paths for so few lanes ({self.traces} were traced); "
                "replace branches on the data by np.where"
            )

    def _trace_and_run(self, numbers: Array | None) -> None:
        most_nodes = MAX_NODES
        if self.engine == "auto":
            most_nodes = min(most_nodes, max(_SHORT_GRAPH, _STEPS_PER_LANE * self.call.count))
        self.traces += 1
        recording = self.call.record(
            self.done, self.results.wanted, most_nodes, depth=self.traces >= _TRIAL_TRACES
        )
        self.first = self.first or recording
        engine = self._engine_for(recording)
        if numbers is None:
            holds, depths = self._run_all(recording), None
            if holds is None:
                self.retired.append((engine, None))
                return
            retired, left = np.flatnonzero(holds), np.flatnonzero(~holds)
        else:
            holds, depths = self._run_some(recording, numbers)
            retired, left = numbers[holds], numbers[~holds]
        if not holds.flat[0]:
            raise NeedsPython("branches on a value that depends on rounding")
        self.retired.append((engine, retired))
        if left.size:
            groups = [left] if depths is None else _grouped(left, depths[~holds])
            for group in groups:
                heapq.heappush(self._pending, (int(group[0]), group))

    def _engine_for(self, recording: Recording) -> str:
        if self.engine == "batched":
            return "batched"
        graph = pruned(recording.graph)[0]
        node = fused.first_unfused(graph)
        if node is None:
            return "fused"
        called = [node for node in graph.nodes if node.op is CALL]
        if called:
            self.unfused = recording.batched_calls[called[0].params]
        else:
            self.unfused = f"{node.name} has no fused instruction for dtype {node.dtype}"
        if self.engine == "fused":
            raise Untraceable(f"needs the batched engine: {self.unfused}")
        return "batched"

    def _run_all(self, recording: Recording) -> Array | None:
        """Run the first trace, and return which lanes it holds for, or None if it holds for all."""
        self.results.start(recording.results, recording.is_tuple)
        lanes = self.call.lanes
        outs = [column.lanes() for column in self.results.columns]
        if not recording.written:
            return self._execute(recording, lanes, outs, ())[0]
        targets = [lanes[position] for position in recording.written]
        if self._cannot_fail(recording):
            self._wrote_directly = True
            return self._execute(recording, lanes, outs + targets, recording.written)[0]
        staged = [memory.allocate_with(np.empty_like, target) for target in targets]
        holds = self._execute(recording, lanes, outs + staged, ())[0]
        self._new_arrays = [(*pair, holds) for pair in zip(targets, staged, strict=True)]
        return holds

    def _cannot_fail(self, recording: Recording) -> bool:
        may_stop = recording.guarded or self.unfused or float_errors.may_raise()
        return not (self.dry or may_stop or self.engine == "batched")

    def _run_some(self, recording: Recording, numbers: Array) -> tuple[Array, Array | None]:
        lane_bytes = sum(lanes.shape[-1] * lanes.itemsize for lanes in self.call.lanes)
        step = 1 + _GATHER_BYTES // max(lane_bytes, 8)
        holds = np.ones(numbers.size, bool)
        depths = np.empty(numbers.size, np.uint8) if recording.has_depth else None
        for start in range(0, numbers.size, step):
            part = slice(start, start + step)
            wanted = len(recording.results) + len(recording.written)
            outs = _new_outputs(recording, numbers[part].shape, wanted)
            held, flags = self._execute(recording, self.call.lanes_at(numbers[part]), outs, ())
            if depths is not None:
                depths[part] = flags[-1][:, 0]
            if held is None:
                self._keep(recording, numbers[part], outs)
            else:
                holds[part], rows = held, np.flatnonzero(held)
                self._keep(recording, numbers[part][rows], [out.take(rows, 0) for out in outs])
        return holds, depths

    def _keep(self, recording: Recording, numbers: Array, outs: Sequence[Array]) -> None:
        if not numbers.size:
            return
        specs = zip(outs, recording.results, strict=False)
        stacked = [values.reshape(numbers.size, *shape) for values, (shape, _) in specs]
        fitted = self.results.accommodate(stacked, recording.is_tuple)
        for column, values in zip(self.results.columns, fitted, strict=False):
            column.stacked()[self.call.index_of(numbers)] = values
        for position, values in zip(recording.written, outs[len(stacked) :], strict=True):
            self._new_lanes.append((self.call.lanes[position], values, numbers))

    def _execute(
        self,
        recording: Recording,
        lanes: Sequence[Array],
        outs: Sequence[Array],
        in_place: Sequence[int],
    ) -> tuple[Array | None, list[Array]]:
        """Fill `outs` and note any warnings.

        Returns where the guards hold (None: everywhere), and the outputs in between.
        """
        graph, outer = recording.graph, lanes[0].shape[:-1]
        flags = [np.empty((*outer, 1), graph.nodes[i].dtype) for i in graph.outputs[len(outs) :]]
        operands, fuse = [*lanes, *recording.constants], self.engine != "batched"
        errors = execute(graph, operands, [*outs, *flags], fuse=fuse, in_place=in_place)
        holds = flags.pop()[..., 0] if recording.guarded else None
        if holds is not None and holds.all():
            holds = None
        if holds is not None and errors.matter():
            # The errors may come from lanes that this trace does not hold for.
            survivors = [each[holds] for each in lanes]
            scratch = _new_outputs(recording, survivors[0].shape[:-1], len(graph.outputs))
            errors = execute(graph, [*survivors, *recording.constants], scratch, fuse=fuse)
        for name, met in errors.items():
            self._errors.add(name, met)
        for message, raised in zip(recording.alerts, flags, strict=False):
            if (raised if holds is None else raised[holds]).any():
                self._alerts[message] = None
        return holds, flags


def _new_outputs(recording: Recording, outer: tuple[int, ...], count: int) -> list[Array]:
    nodes = [recording.graph.nodes[index] for index in recording.graph.outputs[:count]]
    return [memory.empty((*outer, node.length), node.dtype) for node in nodes]


def _grouped(numbers: Array, keys: Array) -> list[Array]:
    return [numbers[keys == key] for key in np.flatnonzero(np.bincount(keys))]
