"""Scans of streamed lanes, a chunk at a time. Each chunk goes on from the end of the one before.

The chunks of a tile then have to run in order, but no stage need store a whole scan for the next.
"""

import numpy as np

from tensorkit._core.caches import cached
from tensorkit.lanes.engines.assembler import Assembler, Place
from tensorkit.lanes.engines.instructions import instruction, lower_scan
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node, Primitive
from tensorkit.lanes.graph.primitives import SCAN

# Neither has a batched form. `with_ends` gives the scan a second operand, which it starts from.
CHUNKED_SCAN = Primitive("chunked_scan", NotImplemented)
_LAST = Primitive("last", NotImplemented)


@cached()
def with_chunked_scans(graph: Graph, longest_whole: int) -> Graph:
    """`graph` with its longer scans marked to go a chunk at a time."""

    def is_long_scan(node: Node) -> bool:
        return node.op is SCAN and node.length > longest_whole and node.dtype.kind in "fiu"

    nodes = [node._replace(op=CHUNKED_SCAN) if is_long_scan(node) else node for node in graph.nodes]
    return Graph(nodes, graph.outputs)


@cached()
def with_ends(graph: Graph, n_operands: int) -> Graph:
    """`graph` with one more operand and output for each chunked scan: where it starts and ends."""
    scans = [index for index, node in enumerate(graph.nodes) if node.op is CHUNKED_SCAN]
    dtypes, shift = [graph.nodes[index].dtype for index in scans], len(scans)
    nodes = [Node(INPUT, (), n_operands + number, dtype, 1) for number, dtype in enumerate(dtypes)]
    for index, node in enumerate(graph.nodes):
        start = [scans.index(index)] if node.op is CHUNKED_SCAN else []
        nodes.append(node._replace(args=(*(arg + shift for arg in node.args), *start)))
    outputs = [index + shift for index in graph.outputs]
    for index, dtype in zip(scans, dtypes, strict=True):
        outputs.append(len(nodes))
        nodes.append(Node(_LAST, (index + shift,), None, dtype, 1))
    return Graph(nodes, outputs)


def neutral_start(scan: Node) -> float:
    """What the first chunk starts from. It changes no element, not even a negative zero."""
    if scan.params in (np.add, np.multiply):
        return -0.0 if scan.params is np.add else 1
    if scan.dtype.kind == "f":
        return np.inf if scan.params is np.minimum else -np.inf
    limits = np.iinfo(scan.dtype)
    return limits.max if scan.params is np.minimum else limits.min


instruction(CHUNKED_SCAN)(lower_scan)


@instruction(_LAST)
def _last(asm: Assembler, node: Node, x: Place) -> Place:
    return asm.call(f"last_{node.dtype.itemsize}", asm.new(node.dtype, 1), x)
