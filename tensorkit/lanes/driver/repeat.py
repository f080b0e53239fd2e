"""A short way for a call like the last, which one fused trace took whole.

The trace is checked as always, and then runs as a named operation does. It writes only to new
results, so if anything odd turns up they are dropped, and the call goes the long way.
"""

from tensorkit._core.arrays import Array
from tensorkit._core.plans import per_layout
from tensorkit.lanes.driver import doubts
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.named import PlannedCall
from tensorkit.lanes.driver.results import Column, Results, Spec
from tensorkit.lanes.graph.nodes import Graph

_MOST_ELEMENTS = 1 << 20  # A larger call would hardly gain, and has more to lose.


@per_layout
def _planned(
    operands: list[Array], graph: Graph, count: int, axis: int, specs: tuple[Spec, ...]
) -> PlannedCall:
    return PlannedCall(graph, operands[:count], operands[count:], axis, specs)


def run(call: LaneCall, results: Results, mark: object) -> bool:
    """Fill `results` by the trace with this `mark`, or return False, having done nothing."""
    is_small = call.count + call.lanes[0].size <= _MOST_ELEMENTS
    if not (is_small and (recording := call.kept(results.wanted, mark))):
        return False
    graph, arrays, axis = recording.graph, call.arrays, results.axis
    if recording.doubt is not None:
        graph = doubts.with_output(graph, recording.doubt)
    specs, constants = tuple(recording.results), list(recording.constants)
    planned = _planned([*arrays, *constants], graph, len(arrays), axis, specs)
    outs, flags, errors = planned.run(arrays, constants)
    if errors.matter() or (recording.doubt is not None and flags.pop().any()):
        return False
    if (recording.guarded and not flags.pop().all()) or any(flag.any() for flag in flags):
        return False
    results.is_tuple = recording.is_tuple
    results.columns = [Column(out, axis, spec[0]) for out, spec in zip(outs, specs, strict=True)]
    return True
