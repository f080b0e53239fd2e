"""The instructions for the steps of a graph, in order."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from tensorkit.lanes.engines import folding
from tensorkit.lanes.engines.assembler import Assembler, Place, type_code
from tensorkit.lanes.engines.instructions import INSTRUCTIONS, name_in_warnings
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node


def lower_steps(
    asm: Assembler, graph: Graph, load: Callable[[int, Node, int], Place]
) -> dict[int, Place]:
    """The place of each node. `load` gives an input's, from its position, node and readers."""
    folds, absorbed = folding.fold(graph)
    steps = [folds.get(i, node) for i, node in enumerate(graph.nodes) if i not in absorbed]
    readers = Counter(arg for step in steps for arg in set(step.args))
    readers.update(graph.outputs)
    places: dict[int, Any] = {}
    for index, node in enumerate(graph.nodes):
        asm.name, asm.quiet, asm.shared = name_in_warnings(node), node.quiet, False
        if node.op is INPUT:
            places[index] = load(index, node, readers[index])
        elif index not in absorbed:
            operands = [places[arg] for arg in folds.get(index, node).args]
            asm.shared = all(type(x) is Place and x.buffer.shared for x in operands)
            if index in folds:
                places[index] = _call_fold(asm, node, folds[index], operands)
            else:
                places[index] = INSTRUCTIONS[node.op].lower(asm, node, *operands)
    asm.shared = False
    return places


def _call_fold(asm: Assembler, node: Node, fold: folding.Fold, operands: list[Place]) -> Place:
    dtype = node.dtype if fold.dtype is None else fold.dtype
    result = asm.call(
        f"{fold.kernel}_{type_code(dtype)}",
        asm.new(dtype, node.length),
        *operands,
        param=operands[0].buffer.operand >= 0,
        quiet=fold.quiet,
        invalid_in=fold.invalid_in,
    )
    return asm.cast(result, node.dtype)
