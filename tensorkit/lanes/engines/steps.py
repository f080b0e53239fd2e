"""The instructions for the steps of a graph, in order."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import cast

from tensorkit.lanes.engines.assembler import Assembler, Place
from tensorkit.lanes.engines.instructions import INSTRUCTIONS, name_in_warnings
from tensorkit.lanes.engines.scheduling import schedule
from tensorkit.lanes.engines.terms import OwnTerms, own_terms
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node
from tensorkit.lanes.graph.primitives import REDUCE


def lower_steps(
    asm: Assembler, graph: Graph, load: Callable[[int, Node, int], Place], for_chains: bool = False
) -> dict[int, Place]:
    """The place of each node. `load` gives an input's, from its position, node and readers."""
    makers = _making_their_terms(graph)
    args = _operands_of_live_steps(graph, makers)
    readers = _readers(graph, args.values())
    places: dict[int, Place] = {}
    for index in schedule(graph.nodes, args) if for_chains else args:
        node = graph.nodes[index]
        asm.name, asm.step, asm.quiet, asm.shared = name_in_warnings(node), index, node.quiet, False
        if node.op is INPUT:
            places[index] = load(index, node, readers[index])
            continue
        operands = [places[arg] for arg in args[index]]
        asm.shared = all(type(x) is Place and x.buffer.shared for x in operands)
        lower = makers[index].lower if index in makers else INSTRUCTIONS[node.op].lower
        # A loop gives several places, which only its `FINAL` steps read.
        places[index] = cast(Place, lower(asm, node, *operands))
    asm.shared = False
    return places


def _readers(graph: Graph, operands: Iterable[Sequence[int]]) -> Counter[int]:
    return Counter([*graph.outputs, *(arg for args in operands for arg in set(args))])


def _making_their_terms(graph: Graph) -> dict[int, OwnTerms]:
    """The reductions that have such a kernel, and whose terms nothing else reads."""
    nodes = graph.nodes
    readers = _readers(graph, (node.args for node in nodes))
    return {
        index: terms
        for index, node in enumerate(nodes)
        if node.op is REDUCE and readers[node.args[0]] == 1 and (terms := own_terms(nodes, node))
    }


def _operands_of_live_steps(graph: Graph, makers: dict[int, OwnTerms]) -> dict[int, Sequence[int]]:
    args = [makers.get(index, node).args for index, node in enumerate(graph.nodes)]
    live = set(graph.outputs)
    for index in reversed(range(len(args))):
        if index in live:
            live.update(args[index])
    return {index: args[index] for index in sorted(live)}
