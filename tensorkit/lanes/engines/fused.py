"""The fused engine."""

from collections.abc import Sequence

from tensorkit._core.arrays import Array
from tensorkit.lanes.float_errors import FloatErrors
from tensorkit.lanes.graph import Graph, Node


def has_instruction(graph: Graph, node: Node) -> bool:
    return False


def first_unfused(graph: Graph) -> Node | None:
    return graph.nodes[-1]


def run(
    graph: Graph, operands: Sequence[Array], outs: Sequence[Array], errors: FloatErrors
) -> None:
    raise NotImplementedError
