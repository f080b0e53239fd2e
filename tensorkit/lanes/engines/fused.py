"""The fused engine: a graph as one program over cache-sized tiles, without the GIL."""

from collections.abc import Sequence

from tensorkit._core.arrays import KERNEL_DTYPES, Array
from tensorkit._core.caches import cached
from tensorkit._core.plans import per_layout
from tensorkit.lanes.engines import looping, streaming
from tensorkit.lanes.engines.instructions import has_instruction, with_borrowed_loops
from tensorkit.lanes.engines.tiling import Runner, choose_tiling, shape_of
from tensorkit.lanes.graph.decisions import exact_where_deciding
from tensorkit.lanes.graph.float_errors import FloatErrors
from tensorkit.lanes.graph.loops import has_loops
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node

_DTYPES = frozenset(KERNEL_DTYPES)
_LONGEST_TILED = 1 << 26  # Ctrl-C is noticed between tiles.


@cached()
def first_unfused(graph: Graph) -> Node | None:
    """A node that keeps `graph` from running as one program, if there is one."""
    steps = (n for n in graph.nodes if n.op is not INPUT and not has_instruction(graph, n))
    inputs = (node for node in graph.nodes if node.dtype not in _DTYPES)
    return next(steps, None) or next(inputs, None)


def prepare(graph: Graph, operands: Sequence[Array], outs: Sequence[Array]) -> Runner:
    """A runner for any arrays that lie as these do."""
    graph = with_borrowed_loops(exact_where_deciding(graph))
    if has_loops(graph):
        return looping.prepare(graph, operands, outs)
    if shape_of(graph).longest < _LONGEST_TILED:
        tiling = choose_tiling(graph, [*operands, *outs])
        if not streaming.pays(graph, tiling):
            return tiling.run
    return streaming.prepare(graph, operands, outs)


def prepare_in_place(
    graph: Graph, operands: Sequence[Array], outs: Sequence[Array]
) -> Runner | None:
    """Likewise for outs that are operands too, if the graph is one elementwise instruction.

    A longer program runs a tile again to find which step met a floating-point error.
    """
    shape = shape_of(graph)
    if not shape.elementwise or shape.longest >= _LONGEST_TILED:
        return None
    tiling = choose_tiling(graph, [*operands, *outs])
    is_lone = len(tiling.lowered.blames) == 1
    return tiling.run if is_lone and not streaming.pays(graph, tiling) else None


@per_layout
def _prepared(arrays: list[Array], graph: Graph) -> Runner:
    count = len(arrays) - len(graph.outputs)
    return prepare(graph, arrays[:count], arrays[count:])


def run(
    graph: Graph, operands: Sequence[Array], outs: Sequence[Array], errors: FloatErrors
) -> None:
    _prepared([*operands, *outs], graph)(operands, outs, errors)
