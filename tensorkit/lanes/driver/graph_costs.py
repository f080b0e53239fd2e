"""What a graph says of the time that a lane takes in an engine, and in the function itself.

Mostly the engine wins. But where NumPy makes a view, broadcasts or writes a few elements, a graph
may gather or copy whole vectors, and work out the positions too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.caches import cached
from tensorkit.lanes.engines.execute import pruned
from tensorkit.lanes.engines.fused import first_unfused
from tensorkit.lanes.engines.instructions import has_instruction
from tensorkit.lanes.graph import primitives as steps
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node

# In microseconds, as in `code_costs`: for a step in NumPy, and then for each element of 8 bytes.
_NUMPY_STEP, _LIBRARY_CALL = 0.3, 20
_NUMPY_ELEMENT = 0.45e-3
_FUSED_ELEMENT = 0.2e-3
_GATHERED_ELEMENT = 0.8e-3
_WRITTEN_ELEMENT = 0.8e-3  # A lane that is written to goes through a buffer.
_DEAR_ELEMENT = 4e-3  # Of a sort, a transcendental function or a library's call, in either.

RUN = 30  # To find a fused trace and its plan, and start them.
_RUN_OF_LONG_LANES, _RUN_OF_BATCHED = 60, 100
_LONG_LANE = 1 << 15  # Such lanes are run in stages.
_BATCHED_STEP, _BLOCK_WORDS = 8, 1 << 17  # The batched engine starts each step for each block.

_PLAIN_UFUNCS = frozenset(
    "add subtract multiply negative absolute square maximum minimum less less_equal greater "
    "greater_equal equal not_equal logical_and logical_or logical_not bitwise_and bitwise_or "
    "invert isnan".split()
)
_REDUCTIONS = (steps.REDUCE, steps.SUM_FIRST, steps.MATVEC)


class GraphCosts(NamedTuple):
    start: float  # Of the engine, for a whole call. The others are for each lane.
    engine: float
    python: float  # On the elements.
    python_steps: float  # On starting each step, were it a call of NumPy.
    elements: Array  # The last two again, node by node.
    starts: Array


@cached()
def graph_costs(graph: Graph, lanes: int, results: int, doubt: int | None) -> GraphCosts:
    """The first `lanes` operands are lanes. For the other arguments, see `Recording`."""
    nodes, live = graph.nodes, graph.ancestors(graph.outputs)
    elements, starts = np.zeros((2, len(nodes)))
    start, engine = _starting_costs(pruned(graph)[0])
    for index in graph.ancestors([] if doubt is None else [doubt]) - live:
        engine += _FUSED_ELEMENT * _words_of_step(nodes, nodes[index])
    from_lanes: set[int] = set()  # The vectors that hold the lanes' values, or depend on them.
    for index in sorted(live):
        node = nodes[index]
        if node.length > 1 and (
            node.params < lanes if node.op is INPUT else not from_lanes.isdisjoint(node.args)
        ):
            from_lanes.add(index)
        if node.op is INPUT or node.op is steps.SLICE:
            continue
        words = _words_of_step(nodes, node)
        starts[index] = _LIBRARY_CALL if node.op is steps.CALL else _NUMPY_STEP
        if node.op is steps.TAKE:
            engine += _GATHERED_ELEMENT * node.length
            elements[index] = _GATHERED_ELEMENT * node.length * (node.args[1] in from_lanes)
        elif node.op is steps.COMPRESS:
            engine += _GATHERED_ELEMENT * node.length
            elements[index] = _GATHERED_ELEMENT * node.length
        elif node.op in (steps.CONCATENATE, steps.PUT):
            engine += _FUSED_ELEMENT * words
            if node.op is steps.PUT:
                elements[index] = _GATHERED_ELEMENT * nodes[node.args[1]].length
        elif node.op in _REDUCTIONS:
            engine += _FUSED_ELEMENT * words
            elements[index] = _FUSED_ELEMENT * words
        elif node.op in (steps.CAST, steps.WHERE) or (
            node.op is steps.UFUNC and node.name in _PLAIN_UFUNCS
        ):
            engine += _FUSED_ELEMENT * words
            elements[index] = 0 if _is_bookkeeping(node, from_lanes) else _NUMPY_ELEMENT * words
        else:
            engine += _DEAR_ELEMENT * words
            elements[index] = _DEAR_ELEMENT * words
    for position, index in enumerate(graph.outputs):
        engine += (_FUSED_ELEMENT if position < results else _WRITTEN_ELEMENT) * _words(
            nodes[index]
        )
        elements[index] += _NUMPY_ELEMENT * _words(nodes[index]) if position < results else 0
    return GraphCosts(start, engine, float(elements.sum()), float(starts.sum()), elements, starts)


def _starting_costs(graph: Graph) -> tuple[float, float]:
    """For the call, and for each lane."""
    longest = max(map(_words, graph.nodes), default=0)
    if first_unfused(graph) is None:
        return _RUN_OF_LONG_LANES if longest > _LONG_LANE else RUN, 0
    unfused = sum(n.op is not INPUT and not has_instruction(graph, n) for n in graph.nodes)
    return (
        _RUN_OF_BATCHED + unfused * _BATCHED_STEP,
        unfused * _BATCHED_STEP * longest / _BLOCK_WORDS,
    )


def _words_of_step(nodes: Sequence[Node], node: Node) -> float:
    return max(map(_words, [node, *(nodes[arg] for arg in node.args)]))


def _words(node: Node) -> float:
    return node.length * node.dtype.itemsize / 8


def _is_bookkeeping(node: Node, from_lanes: set[int]) -> bool:
    """Whether a step works out positions, or pads a vector whose length differs by lane."""
    if node.op is steps.WHERE:
        return node.args[0] not in from_lanes
    return node.dtype.kind in "bi" and from_lanes.isdisjoint(node.args)
