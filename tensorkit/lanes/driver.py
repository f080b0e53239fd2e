"""Trace, run, retrace for the lanes that took another branch, and loop over what remains.

A branch that was never traced may change what later lanes read. So the results that are kept are
always those of the lanes before some point, and the loop takes every lane from that point on.
"""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.options import current_options
from tensorkit._kernels import memory
from tensorkit.lanes.call import LaneCall
from tensorkit.lanes.engines import fused, loop
from tensorkit.lanes.engines.execute import execute, pruned
from tensorkit.lanes.float_errors import FloatErrors
from tensorkit.lanes.plan import ENGINES, Plan
from tensorkit.lanes.progress import progress_bar
from tensorkit.lanes.results import Results
from tensorkit.lanes.tracer.recording import Recording, describe_refusal
from tensorkit.lanes.tracer.trace import MAX_NODES, Untraceable

# A trace costs about as much as calling the function on this many lanes.
_TRACE_COST = 64
# Fewer lanes than that repay a trace only if they are long and the graph is short.
_FEWEST_ELEMENTS = 1 << 14
_SHORT_GRAPH = 256
_TRIAL_TRACES = 3
_MOST_FORCED_TRACES = 1000
# Lanes left over are copied together, this much at a time.
_GATHER_BYTES = 8 << 20


def run(call: LaneCall, results: Results) -> None:
    """Call the function on every lane, by the fastest engine that can take it."""
    settings = current_options()
    with progress_bar(call.count) if settings.progress else nullcontext():
        done = 0
        if settings.engine in ("fused", "batched") or _why_not_trace(call) is None:
            tracing = _Tracing(call, results, dry=False)
            done = tracing.run()
            if done < call.count and settings.engine != "auto":
                raise RuntimeError(
                    f"the {settings.engine} engine cannot run this: {tracing.reason()}"
                ) from tracing.refusal
            tracing.commit(done)
        if done < call.count:
            loop.run(call, results, done)


def explain(call: LaneCall, results: Results) -> Plan:
    if not call.count:
        return Plan("fused", dict.fromkeys(ENGINES, 0), "")
    if current_options().engine not in ("fused", "batched") and (reason := _why_not_trace(call)):
        return Plan("loop", {"fused": 0, "batched": 0, "loop": call.count}, reason)
    tracing = _Tracing(call, results, dry=True)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        done = tracing.run()
    lanes = dict.fromkeys(ENGINES, 0) | {"loop": call.count - done}
    for engine, numbers in tracing.retired:
        lanes[engine] += done if numbers is None else int(np.count_nonzero(numbers < done))
    slowest = max((engine for engine in ENGINES if lanes[engine]), key=ENGINES.index)
    program = str(pruned(tracing.first.graph)[0]) if tracing.first else ""
    return Plan(slowest, lanes, tracing.reason(), program)


def _why_not_trace(call: LaneCall) -> str | None:
    if current_options().engine == "loop":
        return 'the option engine="loop" is set'
    if call.count < _TRACE_COST and sum(lanes.size for lanes in call.lanes) < _FEWEST_ELEMENTS:
        return "there are too few lanes to repay a trace"
    return None


class _Tracing:
    """The traced part of one call. With `dry`, the arrays are left as they are."""

    def __init__(self, call: LaneCall, results: Results, *, dry: bool) -> None:
        self.call = call
        self.results = results
        self.dry = dry
        self.engine = current_options().engine
        self.first: Recording | None = None
        self.refusal: Exception | None = None
        self.unfused = ""
        self.retired: list[tuple[str, Array | None]] = []  # None stands for all lanes.
        self.errors = FloatErrors()
        self.alerts: dict[str, None] = {}
        self.staged: dict[int, Array] = {}  # New contents of the arrays that are written.

    def run(self) -> int:
        """Return how many lanes, from the first on, are done."""
        pending = None
        while pending is None or pending.size:
            number = 0 if pending is None else int(pending[0])
            try:
                if pending is not None:
                    self._check_retracing_pays(pending)
                pending = self._trace_and_run(number, pending)
            except MemoryError:
                raise
            except Exception as error:  # If the function itself raised it, the loop will again.
                self.refusal = error
                return number
        return self.call.count

    def reason(self) -> str:
        return describe_refusal(self.refusal) if self.refusal else self.unfused

    def commit(self, done: int) -> None:
        self.errors.report()
        for message in self.alerts:
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        for position, staged in self.staged.items():
            kept = (np.arange(self.call.count) < done).reshape(*self.call.outer, 1)
            np.copyto(self.call.lanes[position], staged, where=kept)

    def _check_retracing_pays(self, pending: Array) -> None:
        traces = len(self.retired)
        if self.engine != "auto":
            hopeless = traces >= _MOST_FORCED_TRACES
        elif traces < _TRIAL_TRACES:
            hopeless = self.call.count < _TRACE_COST * traces
        else:
            recent = [len(n) for _, n in self.retired[-_TRIAL_TRACES:] if n is not None]
            to_come = max(traces / 2, pending.size / max(recent))
            hopeless = to_come * _TRACE_COST > self.call.count - pending[0]
        if hopeless:
            raise Untraceable(f"takes a different path for most lanes ({traces} were traced)")

    def _trace_and_run(self, number: int, pending: Array | None) -> Array:
        few = self.engine == "auto" and self.call.count < 2 * _TRACE_COST
        recording = self.call.record(
            number, self.results.wanted, _SHORT_GRAPH if few else MAX_NODES
        )
        engine = self._engine_for(recording)
        if pending is None:
            self.first = recording
            holds = self._run_all(recording)
            if holds is None:
                self.retired.append((engine, None))
                return np.empty(0, np.intp)
            pending = np.arange(self.call.count)
        else:
            lane_bytes = sum(lanes.shape[-1] * lanes.itemsize for lanes in self.call.lanes)
            step = 1 + _GATHER_BYTES // max(lane_bytes, 8)
            parts = [pending[start : start + step] for start in range(0, pending.size, step)]
            holds = np.concatenate([self._run_some(recording, part) for part in parts])
        if not holds[0]:
            raise Untraceable("branches on a value that depends on rounding")
        self.retired.append((engine, pending[holds]))
        return pending[~holds]

    def _engine_for(self, recording: Recording) -> str:
        if self.engine == "batched":
            return "batched"
        node = fused.first_unfused(pruned(recording.graph)[0])
        if node is None:
            return "fused"
        self.unfused = f"{node.name} has no fused instruction for dtype {node.dtype}"
        if self.engine == "fused":
            raise Untraceable(f"needs the batched engine: {self.unfused}")
        return "batched"

    def _run_all(self, recording: Recording) -> Array | None:
        """Run the first trace, and return which lanes it holds for, or None if it holds for all."""
        self.results.start(recording.results, recording.is_tuple)
        lanes = self.call.lanes
        outs = [column.lanes() for column in self.results.columns]
        # Writes go straight to the arrays only if nothing can go wrong halfway.
        direct = not (self.dry or recording.guarded or self.unfused or self.engine == "batched")
        for position in recording.written:
            target = lanes[position]
            outs.append(target if direct else memory.allocate_with(np.empty_like, target))
        holds = self._execute(recording, lanes, outs, recording.written if direct else ())
        if not direct:
            for position, new in zip(
                recording.written, outs[len(recording.results) :], strict=True
            ):
                if holds is not None:
                    np.copyto(new, lanes[position], where=~holds[..., None])
                self.staged[position] = new
        return holds if holds is None else holds.ravel()

    def _run_some(self, recording: Recording, numbers: Array) -> Array:
        lanes = self.call.lanes_at(numbers)
        outs = _new_outputs(recording, numbers.shape)[
            : len(recording.results) + len(recording.written)
        ]
        holds = self._execute(recording, lanes, outs, ())
        holds = np.ones(numbers.size, bool) if holds is None else holds
        if not holds.any():
            return holds
        index = np.unravel_index(numbers[holds], self.call.outer)
        kept = [out[holds] for out in outs]
        specs = zip(kept, recording.results, strict=False)
        stacked = [values.reshape(len(values), *shape) for values, (shape, _) in specs]
        fitted = self.results.accommodate(stacked, recording.is_tuple)
        for column, values in zip(self.results.columns, fitted, strict=False):
            column.stacked[index] = values
        for position, values in zip(recording.written, kept[len(stacked) :], strict=True):
            if position not in self.staged:
                self.staged[position] = self.call.lanes[position].copy()
            self.staged[position][index] = values
        return holds

    def _execute(
        self,
        recording: Recording,
        lanes: Sequence[Array],
        outs: Sequence[Array],
        in_place: Sequence[int],
    ) -> Array | None:
        """Fill `outs`, note any warnings, and return where the guards hold (None: everywhere)."""
        outer = lanes[0].shape[:-1]
        flags = [np.empty((*outer, 1), bool) for _ in recording.graph.outputs[len(outs) :]]
        operands, fuse = [*lanes, *recording.constants], self.engine != "batched"
        errors = execute(recording.graph, operands, [*outs, *flags], fuse=fuse, in_place=in_place)
        holds = flags.pop()[..., 0] if recording.guarded else None
        if holds is not None and holds.all():
            holds = None
        if holds is not None and errors.matter():
            # The errors may come from lanes that this trace does not hold for.
            survivors = [each[holds] for each in lanes]
            scratch = _new_outputs(recording, survivors[0].shape[:-1])
            errors = execute(
                recording.graph, [*survivors, *recording.constants], scratch, fuse=fuse
            )
        for name, met in errors.items():
            self.errors.add(name, met)
        for message, raised in zip(recording.alerts, flags, strict=True):
            if (raised if holds is None else raised[holds]).any():
                self.alerts[message] = None
        return holds


def _new_outputs(recording: Recording, outer: tuple[int, ...]) -> list[Array]:
    nodes = [recording.graph.nodes[index] for index in recording.graph.outputs]
    return [memory.empty((*outer, node.length), node.dtype) for node in nodes]
