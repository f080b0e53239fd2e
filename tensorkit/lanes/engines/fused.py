"""The fused engine: a graph as one program over cache-sized tiles, without the GIL."""

from collections.abc import Sequence
from functools import lru_cache

from tensorkit._core.arrays import KERNEL_DTYPES, Array
from tensorkit.lanes.engines import streaming
from tensorkit.lanes.engines.instructions import INSTRUCTIONS
from tensorkit.lanes.engines.tiling import choose_tiling, run_tiles
from tensorkit.lanes.float_errors import FloatErrors
from tensorkit.lanes.graph import INPUT, Graph, Node

_DTYPES = frozenset(KERNEL_DTYPES)


def has_instruction(graph: Graph, node: Node) -> bool:
    args = [graph.nodes[arg] for arg in node.args]
    return (
        node.op in INSTRUCTIONS
        and all(each.dtype in _DTYPES and each.length for each in (node, *args))
        and INSTRUCTIONS[node.op].exists(node, *args)
    )


@lru_cache(maxsize=512)
def first_unfused(graph: Graph) -> Node | None:
    """A node that keeps `graph` from running as one program, if there is one."""
    steps = (n for n in graph.nodes if n.op is not INPUT and not has_instruction(graph, n))
    inputs = (node for node in graph.nodes if node.dtype not in _DTYPES)
    return next(steps, None) or next(inputs, None)


def run(
    graph: Graph, operands: Sequence[Array], outs: Sequence[Array], errors: FloatErrors
) -> None:
    if streaming.is_needed(graph, operands, outs):
        streaming.run(graph, operands, outs, errors)
    else:
        run_tiles(*choose_tiling(graph, [*operands, *outs]), errors)
