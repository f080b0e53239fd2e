"""Trace a function on one set of lanes, and package the graph for the engines."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from tensorkit._core.arrays import Array, DType, is_behaved
from tensorkit._core.caches import cached
from tensorkit.lanes.graph.decisions import exact_where_deciding
from tensorkit.lanes.graph.nodes import Graph
from tensorkit.lanes.tracer.bounds import guard_decisions
from tensorkit.lanes.tracer.control import Control
from tensorkit.lanes.tracer.counts import Count
from tensorkit.lanes.tracer.guards import combined, what_happened
from tensorkit.lanes.tracer.library import real_type
from tensorkit.lanes.tracer.location import located
from tensorkit.lanes.tracer.storage import Storage
from tensorkit.lanes.tracer.times import Times, lane_of_times
from tensorkit.lanes.tracer.trace import (
    MAX_BRANCHES,
    MAX_NODES,
    Trace,
    Untraceable,
    Value,
    isolated,
    quietly,
)
from tensorkit.lanes.tracer.values import Shape, TracedArray, lift
from tensorkit.lanes.tracer.vectors import BOOL, INT, cast, elementwise

READ_ONLY_LANE = "a read-only lane"

_COUNT = np.dtype(np.uint8)


class Merging(NamedTuple):
    """What there is to know of a trace whose branches were merged."""

    has_masks: bool  # If so, its floating-point errors may come from arms that no lane takes.
    follows_sample: bool  # Whether another lane might have given another trace.
    failures: Sequence[tuple[int, str]]  # If careful: nodes that flag the lanes that fail, and why.


@dataclass(frozen=True)
class Recording:
    """A graph, the constants that follow the lanes as its operands, and what its outputs are.

    In order: the results, the new contents of the `written` lanes, one flag for each of `alerts`,
    if `has_depth` the number of guards that a lane passes before it fails one, and, if `guarded`,
    a flag that is true for the lanes that the graph holds for.

    `settings` are the states of libraries that it depends on, by the function that reads each. They
    are None if it must not serve another call.
    """

    graph: Graph
    constants: Sequence[Array]
    results: Sequence[tuple[Shape, DType]]
    is_tuple: bool
    written: Sequence[int]
    alerts: Sequence[str]
    guarded: bool
    has_depth: bool
    doubt: int | None  # The node that is true for lanes whose results may depend on rounding.
    batched_calls: dict[Any, str]
    settings: dict[Callable[[], Any], Any] | None
    merging: Merging | None
    counts: Sequence[Count] = ()  # To add for each lane that it holds for.


def split_results(returned: Any, wanted: str) -> tuple[Sequence[Any], bool]:
    """What a function returned, as a list of results, and whether it was a tuple of them."""
    is_tuple = wanted in ("several", "any") and issubclass(real_type(returned), tuple)
    return (list(returned) if is_tuple else [returned]), is_tuple


def _result(item: object) -> Any:
    if item is None or isinstance(item, str | dict):
        raise Untraceable(f"returns a {type(item).__name__}; return numbers or arrays instead")
    return item.as_result() if type(item) is Times else lift(item)


def _lane(storage: Storage) -> Any:
    if storage.dtype.kind in "mM":
        return lane_of_times(storage.contents())
    return TracedArray(storage, (storage.length,))


def _as_stored(result: Value, kind: str) -> Value:
    with quietly():
        is_real = result.dtype.kind == "f"
        return cast(result, BOOL if kind == "bool" else INT) if is_real else result


@isolated
def record(
    func: Callable[..., Any],
    lanes: Sequence[Array],
    *,
    results: str,
    writeable: Sequence[bool] | None = None,
    sampled: bool = True,
    most_nodes: int = MAX_NODES,
    depth: bool = False,
    bounded: bool = False,
    control: Control | None = None,
    impatient: bool = False,
    seems_finite: Callable[[], bool] | None = None,
) -> Recording:
    """Call `func` on stand-ins for `lanes`. Any exception means that it cannot be traced.

    `results` is "one", "several" (a tuple is that many results), "none", or "any": several or none.
    "int" and "bool" are one result that will be converted so, which its rounding must not decide.
    For `depth` see `Recording`, for `seems_finite` see `finite_lanes`, and for the rest `Trace`.
    """
    with Trace(
        lanes,
        sampled=sampled,
        most_nodes=most_nodes,
        bounded=bounded,
        control=control,
        impatient=impatient,
    ) as trace:
        trace.seems_finite = seems_finite
        storages = [
            Storage(value, None if writeable and writeable[i] else READ_ONLY_LANE)
            for i, value in enumerate(trace.lanes)
        ]
        for storage, lane in zip(storages, lanes, strict=True):
            storage.is_contiguous = lane.flags.contiguous and is_behaved(lane)
        returned = func(*map(_lane, storages))
        items, is_tuple = split_results(returned, results)
        ignored = results == "none" or (results == "any" and returned is None)
        values = [] if ignored else [_result(item) for item in items]
        written = [i for i, storage in enumerate(storages) if storage.written]
        outputs = [value.value for value in values] + [storages[i].contents() for i in written]
        outputs += [combined(np.logical_or, flags) for flags in trace.alerts.values()]
        stored = [_as_stored(x.value, results) for x in values if results in ("int", "bool")]
        doubt = guard_decisions(trace, [*outputs, *stored], mendable=not written)
        if has_depth := depth and len(trace.guards) > 1:
            outputs.append(_depth(trace.guards[:-1][:MAX_BRANCHES]))
        if trace.guards:
            outputs.append(combined(np.logical_and, trace.guards))
        positions = [trace.index_of(output) for output in outputs]
        failures = (
            [(trace.index_of(lanes), why) for lanes, why in control.failures] if control else []
        )
    # A batched call's results have the shapes and dtypes that they had for the traced lane.
    follows_sample = bool(trace.branches or trace.batched_calls)
    return Recording(
        _interned(
            exact_where_deciding(Graph(trace.nodes, positions), tuple(positions[: len(stored)]))
        ),
        trace.operands[len(lanes) :],
        [(value.shape, value.dtype) for value in values],
        is_tuple,
        written,
        list(trace.alerts),
        bool(trace.guards),
        has_depth,
        None if doubt is None else doubt.index,
        trace.batched_calls,
        trace.settings if trace.reusable else None,
        Merging(control.has_masks, follows_sample, failures) if control else None,
    )


@cached()
def _interned(graph: Graph) -> Graph:
    """The engines' caches then find a graph by its identity, without comparing its nodes."""
    return graph


def _depth(guards: Sequence[Value]) -> Value:
    passed = accumulate(guards, partial(elementwise, np.logical_and, dtype=BOOL))
    counts = (cast(flag, _COUNT) for flag in passed)
    return reduce(partial(elementwise, np.add, dtype=_COUNT), counts)


def describe_refusal(error: Exception, func: object = None) -> str:
    """Why a trace ended, with the line that it ended on, or else the first line of `func`."""
    code = func.__code__ if type(func) is FunctionType else None
    places = [(code.co_filename, code.co_firstlineno)] if code else []
    places += [
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    return located(what_happened(error), [*places, *getattr(error, "places", ())])
