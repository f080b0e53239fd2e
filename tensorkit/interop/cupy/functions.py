"""Lane functions on the GPU: trace, run, and retrace for the lanes that took another branch.

There is no Python loop to fall back on. A trace that needs values reads one lane on the host.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tensorkit._core.options import current_options
from tensorkit.interop.signatures import Call, of_one_rank
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.plan import ENGINES, Plan
from tensorkit.lanes.engines.device import evaluate
from tensorkit.lanes.engines.layout import broadcast_lanes
from tensorkit.lanes.tracer.gate import Gate
from tensorkit.lanes.tracer.recording import Recording, describe_refusal, record
from tensorkit.lanes.tracer.trace import Untraceable

_MOST_TRACES = 64
_WANTED = {"apply_along_axis": "one", "map_lanes": "several", "explain": "any"}


class Lanes:
    """Arrays of one rank as matrices, with a row for each lane. `axes` are made one."""

    def __init__(self, arrays: Sequence[Any], axes: Sequence[int]) -> None:
        self.views = [np.moveaxis(x, tuple(axes), tuple(range(-len(axes), 0))) for x in arrays]
        depth = arrays[0].ndim - len(axes)
        self.outer = self.views[0].shape[:depth]
        self.count = math.prod(self.outer)
        self.rows = [x.reshape(self.count, math.prod(x.shape[depth:])) for x in self.views]
        self.blanks = [np.broadcast_to(np.zeros((), x.dtype), x.shape[1]) for x in self.rows]

    def unflattened(self, rows: Any, shape: tuple[int, ...], position: int) -> Any:
        """A new array from the `rows` of results of `shape`, whose dimensions go to `position`."""
        result = rows.copy().reshape(self.outer + shape)
        return np.moveaxis(
            result, tuple(range(-len(shape), 0)), tuple(range(position, position + len(shape)))
        )

    def write(self, position: int, rows: Any) -> None:
        self.views[position][...] = rows.reshape(self.views[position].shape)


class Part(NamedTuple):
    """The outputs of one trace, for the lanes that it holds for."""

    recording: Recording
    numbers: Any
    outputs: list[Any]


def run_recording(recording: Recording, rows: Sequence[Any], numbers: Any) -> tuple[Part, Any]:
    """Run on `rows`, the lanes with those `numbers`. Also returns the numbers that are left."""
    outputs = evaluate(recording.graph, [*rows, *recording.constants], len(numbers))
    if recording.guarded and not (holds := outputs.pop()[:, 0]).all():
        return Part(recording, numbers[holds], [x[holds] for x in outputs]), numbers[~holds]
    return Part(recording, numbers, outputs), numbers[:0]


def raise_alerts(part: Part) -> None:
    for message, raised in zip(reversed(part.recording.alerts), part.outputs[::-1], strict=False):
        if raised.any():
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _parts(call: Call, lanes: Lanes) -> Iterator[Part]:
    wanted, writeable = _WANTED.get(call.name, "none"), call.name != "map_lanes"
    extras = call.settings.get("args", ()), call.settings.get("kwargs")
    pending, recording = np.arange(lanes.count, like=lanes.rows[0]), None
    with suppress(Exception):  # It needs values, or else the next trace will raise this again.
        func = LaneCall(call.func, lanes.blanks, 0, *extras).through(Gate())
        flags = [writeable] * len(lanes.blanks)
        recording = record(func, lanes.blanks, results=wanted, writeable=flags, sampled=False)
    for _ in range(_MOST_TRACES):
        rows = lanes.rows if len(pending) == lanes.count else [x[pending] for x in lanes.rows]
        if recording is None:
            sample = [x[0].get() if len(x) else np.ones(x.shape[1], x.dtype) for x in rows]
            for lane in sample:
                lane.flags.writeable = writeable
            recording = LaneCall(call.func, sample, 0, *extras).record(0, wanted)
        part, pending = run_recording(recording, rows, pending)
        if len(part.numbers) or not lanes.count:
            yield part
        if not len(pending):
            return
        recording = None
    raise Untraceable(f"takes more than {_MOST_TRACES} different paths")


def run(call: Call, arrays: Sequence[Any]) -> Any:
    if (engine := current_options().engine) in ("fused", "loop"):
        raise RuntimeError(f"the {engine} engine does not run on a GPU")
    ranks = {array.ndim for array in arrays}
    arrays = of_one_rank(arrays)
    (axis,) = call.axes(arrays[0].ndim)
    if call.name.startswith("dim_apply"):
        if len(ranks) > 1 or len({x.shape[:axis] + x.shape[axis + 1 :] for x in arrays}) > 1:
            shapes = ", ".join(str(np.shape(x)) for x in call.operands.values())
            raise ValueError(f"shapes {shapes} must be equal except along axis {axis}")
    lanes = Lanes(broadcast_lanes(arrays, axis), [axis])
    if call.name == "apply_along_axis" and not lanes.count:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    counts = dict.fromkeys(ENGINES, 0)
    try:
        parts = list(_parts(call, lanes))
    except MemoryError:
        raise
    except Exception as error:
        if call.name == "explain":
            return Plan("loop", counts | {"loop": lanes.count}, describe_refusal(error))
        raise RuntimeError(
            "this function needs the Python loop, which does not run on a GPU: "
            f"{describe_refusal(error)}"
        ) from error
    if call.name == "explain":
        return Plan("batched", counts | {"batched": lanes.count}, "the arrays are on a GPU")
    results = _gathered_results(call, lanes, parts, axis)
    for part in parts:
        raise_alerts(part)
    _commit_writes(lanes, parts)
    return tuple(results) if parts[0].recording.is_tuple else next(iter(results), None)


def _gathered_results(call: Call, lanes: Lanes, parts: list[Part], axis: int) -> list[Any]:
    specs = [part.recording.results for part in parts]
    if len(shapes := {tuple(shape for shape, _ in each) for each in specs}) > 1:
        raise ValueError(f"the function returned different shapes for different lanes: {shapes}")
    results = []
    for n, (shape, _) in enumerate(specs[0]):
        rows = parts[0].outputs[n]
        if len(parts) > 1:
            order = np.argsort(np.concatenate([part.numbers for part in parts]))
            rows = np.concatenate([part.outputs[n] for part in parts])[order]
            if call.name == "apply_along_axis":
                first = next(part for part in parts if part.numbers[0] == 0)
                rows = _cut_down(rows, first.outputs[n].dtype)
        results.append(lanes.unflattened(rows, shape, axis))
    return results


def _cut_down(rows: Any, dtype: np.dtype[Any]) -> Any:
    stored = rows.astype(dtype, copy=False)
    if stored is not rows and ((stored != rows) & (rows == rows)).any():
        message = f"results of dtype {rows.dtype} were cut down to {dtype}, the first lane's"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return stored


def _commit_writes(lanes: Lanes, parts: list[Part]) -> None:
    staged: dict[int, Any] = {}
    for recording, numbers, outputs in parts:
        for position, new in zip(
            recording.written, outputs[len(recording.results) :], strict=False
        ):
            if position not in staged:
                staged[position] = lanes.rows[position].copy()
            staged[position][numbers] = new
    for position, rows in staged.items():
        lanes.write(position, rows)
