"""One call of a user's function over the lanes of some arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array, has_kernel, overlap, overlaps_itself
from tensorkit.lanes import float_errors
from tensorkit.lanes.graph import Graph
from tensorkit.lanes.layout import as_lanes
from tensorkit.lanes.primitives import CALL, UFUNC
from tensorkit.lanes.results import Spec
from tensorkit.lanes.tracer.gate import Gate
from tensorkit.lanes.tracer.recording import Recording, record, split_results
from tensorkit.lanes.tracer.rules import name_of
from tensorkit.lanes.tracer.trace import MAX_NODES, Untraceable
from tensorkit.lanes.tracer.values import Traced

_LONGEST_REHEARSAL = 4096


def _refuse_unused_failures(graph: Graph, catches: bool) -> None:
    """A step whose value is unused is never run, but it may be there to see whether it raises."""
    used = graph.ancestors(graph.outputs)
    raising = "raise" in np.geterr().values()
    for node in (node for index, node in enumerate(graph.nodes) if index not in used):
        checks = node.op is CALL and (catches or "linalg" in name_of(node.params))
        if checks or (raising and node.op is UFUNC and node.quiet != float_errors.ALL):
            raise Untraceable(f"does not use the value of {node.name}, which may raise")


class LaneCall:
    """`arrays` have one shape outside `axis`. Lanes are numbered in NumPy's order, C order."""

    def __init__(
        self,
        func: Callable[..., Any],
        arrays: Sequence[Array],
        axis: int,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.func = func
        self.args = args
        self.kwargs = kwargs or {}
        self.lanes = [as_lanes(array, axis) for array in arrays]
        self.outer = self.lanes[0].shape[:-1]
        self.count = math.prod(self.outer)

    def index_of(self, numbers: Any) -> Any:
        return np.unravel_index(numbers, self.outer) if len(self.outer) > 1 else numbers

    def lanes_at(self, numbers: Array) -> list[Array]:
        """Copies of each array's lanes with those numbers."""
        return [
            lanes.reshape(self.count, lanes.shape[-1]).take(numbers, 0)
            if lanes.flags.c_contiguous
            else lanes[self.index_of(numbers)]
            for lanes in self.lanes
        ]

    def capture(self, real: Any) -> Traced | None:
        """The stand-in for an object that the gate does not know. Only subclasses have any."""
        return None

    def record(
        self, number: int, results: str, most_nodes: int = MAX_NODES, *, depth: bool = False
    ) -> Recording:
        """Trace the function on one lane. Any exception means that it cannot be traced."""
        sample = [lanes[self.index_of(number)] for lanes in self.lanes]
        for lane in sample:
            if not (has_kernel(lane) or (type(lane) is np.ndarray and lane.dtype.kind == "c")):
                raise Untraceable(f"is given lanes of dtype {lane.dtype}")
        with Gate(self.capture) as gate:
            recording = record(
                self.through(gate),
                sample,
                results=results,
                writeable=[lane.flags.writeable for lane in sample],
                most_nodes=most_nodes,
                depth=depth,
            )
        if recording.written and gate.catches:
            raise Untraceable("both writes to its lane and handles exceptions")
        if recording.batched_calls or "raise" in np.geterr().values():
            _refuse_unused_failures(recording.graph, gate.catches)
        for position in recording.written:
            written = self.lanes[position]
            others = [*gate.arrays, *self.lanes[:position], *self.lanes[position + 1 :]]
            if overlaps_itself(written) or any(overlap(written, other) for other in others):
                raise Untraceable("writes to memory that other lanes may read")
        # A long lane costs too much, unless the rules had to guess at a version of SciPy.
        if max(map(len, sample)) <= _LONGEST_REHEARSAL or gate.calls_scipy:
            self._rehearse(sample, recording, results)
        return recording

    def guess_results(self) -> tuple[Sequence[Spec], bool]:
        """For no lanes at all: the results of a trace on ones, or else one float64 scalar."""
        ones = [np.ones(lanes.shape[-1], lanes.dtype) for lanes in self.lanes]
        try:
            recording = record(self.through(Gate(self.capture)), ones, results="several")
        except Exception:
            return [((), np.dtype(np.float64))], False
        return recording.results, recording.is_tuple

    def through(self, gate: Gate) -> Callable[..., Any]:
        """The function of the lanes alone, with everything else behind `gate`."""

        def gated(*lanes: Any) -> Any:
            kwargs = {name: gate.admit(item) for name, item in self.kwargs.items()}
            return gate.admit(self.func)(*lanes, *map(gate.admit, self.args), **kwargs)

        return gated

    def _rehearse(self, sample: list[Array], recording: Recording, results: str) -> None:
        """Check the record against a real call, which the trace has shown to have no effects."""
        lanes = [lane.copy() for lane in sample]
        for position, lane in enumerate(lanes):
            lane.flags.writeable = position in recording.written  # Any other write was missed.
        returned = self.func(*lanes, *self.args, **self.kwargs)
        if recording.results:
            arrays = map(np.asanyarray, split_results(returned, results)[0])
            found = [(a.shape, a.dtype.newbyteorder("=")) for a in arrays]
            if found != recording.results:
                raise Untraceable(f"returns {found}, where its trace gives {recording.results}")
