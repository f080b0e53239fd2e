"""How much of a graph the function itself skips, judged on a few of its lanes.

An engine takes every arm of a merged branch, and pads ``v[mask]`` to the length of `v`. So it can
do many times the work of Python, where the dear arms are rare or the masks select little.
"""

from collections.abc import Sequence

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.caches import cached
from tensorkit.lanes.engines.execute import execute
from tensorkit.lanes.graph import primitives as steps
from tensorkit.lanes.graph.nodes import Graph, Node

# Beside elementwise steps, these leave the padding of a vector at its end.
_KEEP_PADDING = (steps.SORT, steps.SCAN)


def _is_branch(nodes: Sequence[Node], node: Node) -> bool:
    return node.op is steps.WHERE and nodes[node.args[0]].length == 1


@cached()
def switches(graph: Graph) -> Graph:
    """The graph of the conditions of its branches, and of its masks."""
    live = [graph.nodes[index] for index in graph.ancestors(graph.outputs)]
    conditions = {node.args[0] for node in live if _is_branch(graph.nodes, node)}
    masks = {node.args[1] for node in live if node.op is steps.COMPRESS}
    return Graph(graph.nodes, sorted(conditions | masks))


def shares(graph: Graph, lanes: list[Array], constants: Sequence[Array]) -> tuple[Array, Array]:
    """For each step, the share of `lanes` that need it, and of its work that is not on padding."""
    nodes, probe, count = graph.nodes, switches(graph), len(lanes[0])
    found = {i: np.empty((count, nodes[i].length), nodes[i].dtype) for i in probe.outputs}
    execute(probe, [*lanes, *constants], list(found.values()))
    live = sorted(graph.ancestors(graph.outputs))

    needed = np.zeros((len(nodes), count), bool)
    needed[list(graph.outputs)] = True
    for index in reversed(live):
        node, takers = nodes[index], [needed[index]] * len(nodes[index].args)
        if _is_branch(nodes, node):
            holds = found[node.args[0]][:, 0].astype(bool)
            takers[1:] = needed[index] & holds, needed[index] & ~holds
        for arg, taking in zip(node.args, takers, strict=True):
            needed[arg] |= taking

    filled = [1.0] * len(nodes)
    for index in live:
        node = nodes[index]
        if node.op is steps.COMPRESS:
            filled[index] = found[node.args[1]].mean()
        elif node.op.elementwise or node.op in _KEEP_PADDING:
            filled[index] = min(filled[arg] for arg in node.args)
    # A step that is not elementwise, such as a sum, takes as long as its input is.
    read = [filled[node.args[0]] if node.args else 1 for node in nodes]
    return needed.mean(1), np.where([node.op.elementwise for node in nodes], filled, read)
