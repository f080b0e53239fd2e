"""Lane functions on the GPU: trace, run, and retrace for the lanes that took another branch.

There is no Python loop to fall back on. A trace that needs values reads one lane on the host.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit._core.declarations import Returns
from tensorkit._core.devices import moved
from tensorkit._core.options import current_options
from tensorkit.interop.bound_call import (
    BoundCall,
    blank,
    cast_and_check,
    of_one_rank,
    trace_without_values,
)
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.engines.device import evaluate
from tensorkit.lanes.engines.layout import broadcast_lanes
from tensorkit.lanes.plan import ENGINES, Plan
from tensorkit.lanes.tracer.failures import raise_if_from_signal
from tensorkit.lanes.tracer.recording import Recording, describe_refusal
from tensorkit.lanes.tracer.trace import Untraceable

_MOST_TRACES = 64
_WANTED = {
    Returns.LIKE_FIRST_LANE: "one",
    Returns.ARRAYS: "several",
    Returns.PLAN: "any",
    Returns.NOTHING: "none",
}


class Lanes:
    """Arrays of one rank as matrices, with a row for each lane. `axes` are made one."""

    def __init__(self, arrays: Sequence[Array], axes: Sequence[int]) -> None:
        self.views = [np.moveaxis(x, tuple(axes), tuple(range(-len(axes), 0))) for x in arrays]
        depth = arrays[0].ndim - len(axes)
        self.outer = self.views[0].shape[:depth]
        self.count = math.prod(self.outer)
        self.rows = [x.reshape(self.count, math.prod(x.shape[depth:])) for x in self.views]
        self.blanks = [blank(x, x.shape[1:]) for x in self.rows]

    def unflattened(self, rows: Array, shape: tuple[int, ...], position: int) -> Array:
        """A new array from the `rows` of results of `shape`, whose dimensions go to `position`."""
        result = rows.copy().reshape(self.outer + shape)
        places = tuple(range(position, position + len(shape)))
        return np.moveaxis(result, tuple(range(-len(shape), 0)), places)

    def write(self, position: int, rows: Array) -> None:
        self.views[position][...] = rows.reshape(self.views[position].shape)


class TracedLanes(NamedTuple):
    """The outputs of one trace, for the lanes that it holds for."""

    recording: Recording
    numbers: Array
    outputs: list[Array]


def run_recording(
    recording: Recording, rows: Sequence[Array], numbers: Array
) -> tuple[TracedLanes, Array]:
    """Run on `rows`, the lanes with those `numbers`. Also returns the numbers that are left."""
    outputs = evaluate(recording.graph, [*rows, *recording.constants], len(numbers))
    if recording.guarded and not (holds := outputs.pop()[:, 0]).all():
        return TracedLanes(recording, numbers[holds], [x[holds] for x in outputs]), numbers[~holds]
    return TracedLanes(recording, numbers, outputs), numbers[:0]


def raise_alerts(part: TracedLanes) -> None:
    for message, raised in zip(reversed(part.recording.alerts), part.outputs[::-1], strict=False):
        if raised.any():
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _parts(call: BoundCall, lanes: Lanes) -> Iterator[TracedLanes]:
    wanted, writeable = _WANTED[call.declared.returns], call.declared.returns is not Returns.ARRAYS
    pending = np.arange(lanes.count, like=lanes.rows[0])
    blanks = LaneCall(call.func, lanes.blanks, 0, *call.extras)
    recording = trace_without_values(blanks, wanted, writeable)
    for _ in range(_MOST_TRACES):
        rows = lanes.rows if len(pending) == lanes.count else [x[pending] for x in lanes.rows]
        if recording is None:
            sample = [moved(x[0], "cpu") if len(x) else np.ones(x.shape[1], x.dtype) for x in rows]
            for lane in sample:
                lane.flags.writeable = writeable
            try:
                recording = LaneCall(call.func, sample, 0, *call.extras).record(0, wanted)
            except Exception as error:  # The user's code may raise anything.
                raise_if_from_signal(error)
                raise Untraceable(describe_refusal(error)) from error
        part, pending = run_recording(recording, rows, pending)
        if len(part.numbers) or not lanes.count:
            yield part
        if not len(pending):
            return
        recording = None
    raise Untraceable(f"takes more than {_MOST_TRACES} different paths")


def run(call: BoundCall, arrays: Sequence[Array]) -> Any:
    if (engine := current_options().engine) in ("fused", "loop"):
        raise RuntimeError(f"the {engine} engine does not run on a GPU")
    ranks = {array.ndim for array in arrays}
    arrays = of_one_rank(arrays)
    (axis,) = call.axes(arrays[0].ndim)
    if call.declared.returns is Returns.NOTHING:
        if len(ranks) > 1 or len({x.shape[:axis] + x.shape[axis + 1 :] for x in arrays}) > 1:
            shapes = ", ".join(str(np.shape(x)) for x in call.operands.values())
            raise ValueError(f"shapes {shapes} must be equal except along axis {axis}")
    lanes = Lanes(broadcast_lanes(arrays, axis), [axis])
    if call.declared.returns is Returns.LIKE_FIRST_LANE and not lanes.count:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    counts = dict.fromkeys(ENGINES, 0)
    try:
        parts = list(_parts(call, lanes))
    except Untraceable as refusal:
        if call.declared.returns is Returns.PLAN:
            return Plan("loop", counts | {"loop": lanes.count}, str(refusal))
        raise RuntimeError(
            f"this function needs the Python loop, which does not run on a GPU: {refusal}"
        ) from refusal
    if call.declared.returns is Returns.PLAN:
        return Plan("batched", counts | {"batched": lanes.count}, "the arrays are on a GPU")
    results = _gathered_results(call, lanes, parts, axis)
    for part in parts:
        raise_alerts(part)
    _commit_writes(lanes, parts)
    return tuple(results) if parts[0].recording.is_tuple else next(iter(results), None)


def _gathered_results(
    call: BoundCall, lanes: Lanes, parts: list[TracedLanes], axis: int
) -> list[Array]:
    specs = [part.recording.results for part in parts]
    if len(shapes := {tuple(shape for shape, _ in each) for each in specs}) > 1:
        raise ValueError(f"the function returned different shapes for different lanes: {shapes}")
    results = []
    for n, (shape, _) in enumerate(specs[0]):
        rows = parts[0].outputs[n]
        if len(parts) > 1:
            order = np.argsort(np.concatenate([part.numbers for part in parts]))
            rows = np.concatenate([part.outputs[n] for part in parts])[order]
            if call.declared.returns is Returns.LIKE_FIRST_LANE:
                first = next(part for part in parts if part.numbers[0] == 0)
                rows = _cut_down(rows, first.outputs[n].dtype)
        results.append(lanes.unflattened(rows, shape, axis))
    return results


def _cut_down(rows: Array, dtype: DType) -> Array:
    stored, changed = cast_and_check(rows, dtype)
    if changed:
        message = f"results of dtype {rows.dtype} were cut down to {dtype}, the first lane's"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return stored


def _commit_writes(lanes: Lanes, parts: list[TracedLanes]) -> None:
    staged: dict[int, Array] = {}
    for recording, numbers, outputs in parts:
        contents = outputs[len(recording.results) :]
        for position, new in zip(recording.written, contents, strict=False):
            if position not in staged:
                staged[position] = lanes.rows[position].copy()
            staged[position][numbers] = new
    for position, rows in staged.items():
        lanes.write(position, rows)
