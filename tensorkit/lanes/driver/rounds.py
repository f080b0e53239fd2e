"""One round: trace, run, and retrace for the lanes that took another branch."""

import heapq
import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.options import current_options
from tensorkit.lanes.driver import doubts
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.estimate import Estimate
from tensorkit.lanes.driver.results import Results
from tensorkit.lanes.driver.styles import Style
from tensorkit.lanes.engines import fused
from tensorkit.lanes.engines.execute import execute, outgrows_numpy, pruned
from tensorkit.lanes.engines.footprint import bytes_of
from tensorkit.lanes.engines.layout import blocks_between, gathered, in_block
from tensorkit.lanes.graph import float_errors
from tensorkit.lanes.graph.primitives import CALL
from tensorkit.lanes.tracer.counts import Count, add_counts
from tensorkit.lanes.tracer.failures import describe_bug, raise_if_from_signal
from tensorkit.lanes.tracer.recording import Recording, describe_refusal
from tensorkit.lanes.tracer.trace import MAX_NODES, NeedsPython, Untraceable, WantsMerging

_TRIAL_TRACES = 3
_FEW_LANES = 16
_MOST_FORCED_TRACES = 1000
# Lanes left over are copied together, this much at a time.
_GATHER_BYTES = 4 << 20
# What a round may hold for its lanes: flags, the numbers of those that took each branch, and writes
# that wait. A lane that branches takes about the second figure, without its writes.
_ROUND_BYTES = 24 << 20
_BRANCHING_BYTES = 32
# Of very many lanes, a trace of one path first takes a few. If some of those leave it, a merged
# trace takes the rest where they lie, and none has to be gathered.
_MANY_LANES, _PROBED_LANES = 1 << 19, 1 << 12


class Round:
    """After `run`, the `lanes` before number `done` have their results.

    `refusal` is what stopped the next one, and `reason` says it where that is shown. Writes to the
    arrays wait for `commit`, and with `dry` nothing is written or reported at all.
    Retracing goes on while it pays, or else up to `most_traces`. With `may_narrow`, the round drops
    the last of its `lanes` where they would take too much memory.
    """

    def __init__(
        self,
        call: LaneCall,
        results: Results,
        lanes: range,
        *,
        dry: bool,
        estimate: Estimate | None = None,
        most_traces: int | None = None,
        may_narrow: bool = False,
    ) -> None:
        self.call = call
        self.results = results
        self.lanes = lanes
        self.dry = dry
        self.estimate = estimate or Estimate(call)
        self.may_narrow = may_narrow
        self.narrowed = self.is_probe = False
        self.engine = current_options().engine
        self.most_traces = most_traces or (None if self.engine == "auto" else _MOST_FORCED_TRACES)
        self.done = lanes.start
        self.traces = 0
        self.first: Recording | None = None
        self.refusal: type[Exception] | None = None
        self.reason = ""
        self.bug = ""  # What the refusal was, if a rule or an engine failed.
        self.unfused = ""
        # For each trace, its engine and the lanes that it holds for. None stands for all `lanes`.
        self.retired: list[tuple[str, Array | None]] = []
        # Lanes left over, in groups that left a trace at the same guard, by their first lane.
        self._pending: list[tuple[int, Array]] = []
        self._mended: list[tuple[int, Array]] = []  # Lanes in doubt, by the number of their trace.
        self._counts: list[Sequence[Count]] = []  # For each of `retired`.
        self._errors = float_errors.FloatErrors()
        self._alerts: dict[str, None] = {}
        self._wrote_directly = False
        self._unrolls = self._has_failed_most = self._fails_a_guard = False
        # Target, contents, where, and which lanes the target has.
        self._new_arrays: list[tuple[Array, Array, Array | None, range]] = []
        self._new_lanes: list[tuple[Array, Array, Array]] = []  # Target, contents, their numbers.

    def run(self) -> None:
        could_unroll = self.call.may_unroll
        self.call.recordings = self.call.lost_nodes = 0
        try:
            self._trace_and_run(None)
            while self._pending:
                self.done = self._pending[0][0]
                assert self.first is not None
                self.estimate.distrust_code(self.first)
                self._check_a_trace_could_differ()
                self._check_retracing_pays()
                self._trace_and_run(heapq.heappop(self._pending)[1])
            self.done = self.lanes.stop
        except Exception as error:  # If the function itself raised it, the loop will again.
            if self._wrote_directly:
                raise
            raise_if_from_signal(error)
            self.refusal, self.bug = type(error), describe_bug(error)
            if self.dry or self.engine != "auto":
                self.reason = self.reason or describe_refusal(error, self.call.func)
                self.reason += self.call.missing_source and f" (and it {self.call.missing_source})"
            self.call.may_unroll &= not self._unrolls
            if not self._fails_a_guard or could_unroll != self.call.may_unroll:
                self.estimate.note_failure(self.call.lost_nodes)
        if (self._errors or self._alerts) and self.done > self.lanes.start and not self.dry:
            self.report()

    @property
    def sufficient(self) -> Recording | None:
        """The trace, if one took every lane of the call, fused, with no effects or warnings."""
        first, is_whole = self.first, len(self.lanes) == self.done == self.call.count
        is_odd = self._mended or self._alerts or self._errors.matter() or self.traces > 1
        if not (first and is_whole) or is_odd or self.unfused or first.written or first.counts:
            return None
        return first

    @property
    def holds_writes(self) -> bool:
        return bool(self._new_arrays or self._new_lanes)

    def commit(self) -> None:
        for target, contents, holds, lanes in self._new_arrays:
            if self.done < lanes.stop:
                early = (np.arange(lanes.start, lanes.stop) < self.done).reshape(target.shape[:-1])
                holds = early if holds is None else early & holds
            np.copyto(target, contents, where=True if holds is None else holds[..., None])
        for target, contents, numbers in self._new_lanes:
            early = numbers < self.done
            target[self.call.index_of(numbers[early])] = contents[early]
        for counts, (_, taken) in zip(self._counts, self.retired, strict=True):
            if counts:
                add_counts(counts, self._done_among(taken))
        self._new_arrays, self._new_lanes = [], []

    def _done_among(self, numbers: Array | None) -> int:
        return self.done - self.lanes.start if numbers is None else int(np.sum(numbers < self.done))

    def lanes_by_engine(self) -> Iterator[tuple[str, int]]:
        for trace, (engine, numbers) in enumerate(self.retired):
            mended = sum(int(np.sum(n < self.done)) for by, n in self._mended if by == trace)
            yield engine, self._done_among(numbers) - mended
            yield "loop", mended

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

    def _check_a_trace_could_differ(self) -> None:
        """A merged trace that never looked at its lane is the same for the lanes that it fails."""
        first = self.first
        if first and first.merging and not first.merging.follows_sample:
            may_unroll = self.call.may_unroll and len(self._pending[0][1]) > _FEW_LANES
            if not may_unroll and len(self.lanes) > _FEW_LANES:
                raise self._refusal_of_first_lane(first)

    def _check_retracing_pays(self) -> None:
        if self.most_traces:
            hopeless = self.traces >= self.most_traces
        else:
            left = (self.lanes.stop if self.narrowed else self.call.count) - self.done
            hopeless = not self.estimate.repays_retracing(self.traces, self._traces_to_come(), left)
        if hopeless:
            raise Untraceable(
                f"takes too many different paths for so few lanes ({self.traces} were traced)"
            )

    def _traces_to_come(self) -> float:
        """A guess. The first few traces may well have met rare paths, so they say little."""
        recent = [len(n) for _, n in self.retired[-_TRIAL_TRACES:] if n is not None]
        pending = sum(len(numbers) for _, numbers in self._pending)
        guess = max(len(self._pending), self.traces / 4, pending / max(recent))
        if self.traces >= _TRIAL_TRACES:
            return guess
        may_merge = self.call.style is Style.IMPATIENT
        return 1 if may_merge else min(guess, _TRIAL_TRACES**2)

    def _trace_and_run(self, numbers: Array | None) -> None:
        self.traces += 1
        call, depth = self.call, self.traces >= _TRIAL_TRACES
        if numbers is not None and call.style is Style.IMPATIENT:
            call.style = Style.MERGED  # One trace may hold for all the lanes that are left.
        recording = (self._unrolls and self._record_unmerged(depth)) or self._record(depth)
        while not self._run_trace(recording, numbers):
            # Where the interpreter has failed most lanes, it may be at fault and not they.
            retry = recording.merging and not self._unrolls and self._has_failed_most
            unmerged = self._record_unmerged(depth) if retry else None
            if unmerged is None:
                raise self._refusal_of_first_lane(recording)
            recording, self._unrolls, self.first = unmerged, True, None

    def _record(self, depth: bool) -> Recording:
        call, wanted = self.call, self.results.wanted
        if call.style is Style.IMPATIENT:
            try:  # It has a limit of its own, which spares the estimate from reading the code.
                return call.record(self.done, wanted, depth=depth)
            except WantsMerging:
                call.style = Style.MERGED
        return call.record(self.done, wanted, self.estimate.most_nodes(), depth=depth)

    def _record_unmerged(self, depth: bool) -> Recording | None:
        most_nodes = self.estimate.most_nodes()
        return self.call.record_unmerged(self.done, self.results.wanted, most_nodes, depth)

    def _refusal_of_first_lane(self, recording: Recording) -> NeedsPython:
        self._fails_a_guard = True
        if not recording.merging:
            return NeedsPython("branches on a value that depends on rounding")
        if self.dry or self.engine != "auto":
            self.reason = self.call.why_fails(self.done, self.results.wanted)
        return NeedsPython("takes a path that cannot be traced")

    def _run_trace(self, recording: Recording, numbers: Array | None) -> bool:
        """Returns whether the trace holds for the first of the lanes."""
        self.first = self.first or recording
        self.estimate.note(recording, self.call.is_new)
        engine = self._engine_for(recording)
        start, specs = self.lanes.start, (recording.results, recording.is_tuple)
        in_place = numbers is None and (not start or self.results.has_columns_for(*specs))
        if self.may_narrow:
            numbers = self._narrow(recording, numbers, in_place)
        if numbers is None and not in_place:
            numbers = np.arange(start, self.lanes.stop)
        if numbers is None:
            holds, depths = self._run_all(recording), None
            if holds is None:
                self.retired.append((engine, None))
                self._counts.append(recording.counts)
                return True
            retired, left = np.flatnonzero(holds), np.flatnonzero(~holds)
            retired += start
            left += start
        else:
            holds, depths = self._run_some(recording, numbers)
            retired, left = numbers[holds], numbers[~holds]
        if not holds.flat[0]:
            self._has_failed_most = left.size > max(
                retired.size, min(_FEW_LANES, len(self.lanes) - 1)
            )
            return False
        self.retired.append((engine, retired))
        self._counts.append(recording.counts)
        if left.size:
            groups = [left] if depths is None else _grouped(left, depths[~holds])
            for group in groups:
                heapq.heappush(self._pending, (int(group[0]), group))
        return True

    def _narrow(self, recording: Recording, numbers: Array | None, in_place: bool) -> Array | None:
        """End the round where its memory would run out, and return the `numbers` before that."""
        waiting = 0
        if recording.written and not (in_place and self._cannot_fail(recording)):
            waiting = sum(map(_lane_bytes, (self.call.lanes[i] for i in recording.written)))
        if numbers is None:
            # Later traces may stage each lane once more.
            each = 2 * waiting + len(recording.alerts)
            each += _BRANCHING_BYTES if recording.guarded or not in_place else 0
            stop = self.lanes.start + max(_ROUND_BYTES // each, 1) if each else self.lanes.stop
            is_one_path = recording.guarded and self.call.style is Style.IMPATIENT
            if is_one_path and not (recording.merging or self.lanes.start):
                self.is_probe = len(self.lanes) >= _MANY_LANES
                stop = min(stop, _PROBED_LANES) if self.is_probe else stop
        else:
            room = _ROUND_BYTES // 2 - sum(contents.nbytes for _, contents, _ in self._new_lanes)
            fitting = max(room // waiting, 1) if waiting else len(numbers)
            stop = int(numbers[fitting]) if fitting < len(numbers) else self.lanes.stop
            numbers = numbers[:fitting]
        if stop < self.lanes.stop:
            self.lanes, self.narrowed = range(self.lanes.start, stop), True
            # A sorted list is a heap.
            kept = sorted(item for item in self._pending if item[0] < stop)
            self._pending = [(first, group[group < stop]) for first, group in kept]
        return numbers

    def _engine_for(self, recording: Recording) -> str:
        if self.engine == "batched":
            return "batched"
        graph = pruned(recording.graph)[0]
        if self.call.bounded and outgrows_numpy(graph):
            raise Untraceable("would hold many long temporaries at once")
        if self.call.bounded and self.estimate.engine_is_slower(recording):
            raise Untraceable("is quicker in NumPy, on so few lanes or such long ones")
        node = fused.first_unfused(graph)
        if node is None:
            return "fused"
        called = [node for node in graph.nodes if node.op is CALL]
        if called:
            self.unfused = recording.batched_calls[called[0].params]
        else:
            dtypes = [graph.nodes[arg].dtype for arg in node.args]
            dtype = next((each for each in dtypes if each.kind == "c"), node.dtype)
            self.unfused = f"{node.name} has no fused instruction for dtype {dtype}"
        if self.engine == "fused":
            raise Untraceable(f"needs the batched engine: {self.unfused}")
        return "batched"

    def _run_all(self, recording: Recording) -> Array | None:
        """Run the first trace, and return which lanes it holds for, or None if it holds for all."""
        if not self.lanes.start:
            self.results.start(recording.results, recording.is_tuple)
        lanes, outs = self.call.lanes, [column.lanes() for column in self.results.columns]
        if len(self.lanes) == self.call.count:
            return self._run_block(recording, lanes, outs, self.lanes)
        found = [
            (self._run_block(recording, in_block(lanes, i), in_block(outs, i), part), len(part))
            for i, part in blocks_between(self.call.outer, self.lanes)
        ]
        if all(holds is None for holds, _ in found):
            return None
        return np.concatenate([np.ones(n, bool) if x is None else x.ravel() for x, n in found])

    def _run_block(
        self, recording: Recording, lanes: list[Array], outs: list[Array], numbers: range
    ) -> Array | None:
        if not recording.written:
            return self._execute(recording, lanes, outs, numbers)[0]
        targets = [lanes[position] for position in recording.written]
        if self._cannot_fail(recording):
            self._wrote_directly = True
            return self._execute(recording, lanes, outs + targets, numbers, recording.written)[0]
        # Not from the buffer cache, which would keep one of each size that a block has had.
        staged = [np.empty_like(target) for target in targets]
        holds = self._execute(recording, lanes, outs + staged, numbers)[0]
        self._new_arrays += [(*pair, holds, numbers) for pair in zip(targets, staged, strict=True)]
        return holds

    def _cannot_fail(self, recording: Recording) -> bool:
        may_stop = (
            recording.guarded or _has_masks(recording) or self.unfused or float_errors.may_raise()
        )
        return not (self.dry or may_stop or self.engine == "batched")

    def _gathered_lanes(self, recording: Recording) -> int:
        graph = recording.graph
        outputs = sum(bytes_of(graph.nodes[index]) for index in graph.outputs)
        return 1 + _GATHER_BYTES // max(sum(map(_lane_bytes, self.call.lanes)), outputs, 32)

    def _run_some(self, recording: Recording, numbers: Array) -> tuple[Array, Array | None]:
        step = self._gathered_lanes(recording)
        holds = np.ones(numbers.size, bool)
        depths = np.empty(numbers.size, np.uint8) if recording.has_depth else None
        for start in range(0, numbers.size, step):
            part = slice(start, start + step)
            wanted = len(recording.results) + len(recording.written)
            outs = _new_outputs(recording, numbers[part].shape, wanted)
            lanes = self.call.lanes_at(numbers[part])
            held, flags = self._execute(recording, lanes, outs, numbers[part])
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
        numbers: range | Array,
        in_place: Sequence[int] = (),
    ) -> tuple[Array | None, list[Array]]:
        """Fill `outs` for the `lanes` with these `numbers`, and note any warnings.

        Returns where the guards hold (None: everywhere), and the outputs in between.
        """
        graph, outer = recording.graph, lanes[0].shape[:-1]
        if recording.doubt is not None:
            graph = doubts.with_output(graph, recording.doubt)
        flags = [np.empty((*outer, 1), graph.nodes[i].dtype) for i in graph.outputs[len(outs) :]]
        operands, fuse = [*lanes, *recording.constants], self.engine != "batched"
        errors = execute(graph, operands, [*outs, *flags], fuse=fuse, in_place=in_place)
        in_doubt = None if recording.doubt is None else flags.pop()[..., 0]
        holds = flags.pop()[..., 0] if recording.guarded else None
        if in_doubt is not None:
            self._mend(recording, numbers, outs, in_doubt if holds is None else in_doubt & holds)
        if holds is not None and holds.all():
            holds = None
        if (holds is not None or _has_masks(recording)) and errors.matter():
            # The errors may come from lanes that this trace does not hold for, or from arms that
            # they do not take.
            survivors = np.arange(math.prod(outer)) if holds is None else np.flatnonzero(holds)
            errors = self._errors_in(self._careful(recording), lanes, survivors)
        self._errors.merge(errors)
        for message, raised in zip(recording.alerts, flags, strict=False):
            if (raised if holds is None else raised[holds]).any():
                self._alerts[message] = None
        return holds, flags

    def _mend(
        self, recording: Recording, numbers: range | Array, outs: Sequence[Array], in_doubt: Array
    ) -> None:
        rows = np.flatnonzero(in_doubt)
        if rows.size:
            chosen = rows + numbers.start if isinstance(numbers, range) else numbers[rows]
            self._mended.append((len(self.retired), chosen))
            if not self.dry:
                doubts.mend(self.call, chosen, outs, in_doubt, recording.is_tuple)

    def _careful(self, recording: Recording) -> Recording:
        if not _has_masks(recording):
            return recording
        return self.call.record_as(self.done, self.results.wanted, MAX_NODES, False, Style.CAREFUL)

    def _errors_in(
        self, recording: Recording, lanes: Sequence[Array], numbers: Array
    ) -> float_errors.FloatErrors:
        graph, step = recording.graph, self._gathered_lanes(recording)
        errors, fuse = float_errors.FloatErrors(), self.engine != "batched"
        for start in range(0, numbers.size, step):
            part = numbers[start : start + step]
            operands = [*(gathered(each, part) for each in lanes), *recording.constants]
            scratch = _new_outputs(recording, part.shape, len(graph.outputs))
            errors.merge(execute(graph, operands, scratch, fuse=fuse))
        return errors


def _has_masks(recording: Recording) -> bool:
    return recording.merging is not None and recording.merging.has_masks


def _lane_bytes(lanes: Array) -> int:
    return int(lanes.shape[-1]) * lanes.itemsize


def _new_outputs(recording: Recording, outer: tuple[int, ...], count: int) -> list[Array]:
    nodes = [recording.graph.nodes[index] for index in recording.graph.outputs[:count]]
    return [np.empty((*outer, node.length), node.dtype) for node in nodes]


def _grouped(numbers: Array, keys: Array) -> list[Array]:
    return [numbers[keys == key] for key in np.flatnonzero(np.bincount(keys))]
