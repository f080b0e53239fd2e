"""The instructions for the steps of a graph, in order."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from tensorkit.lanes.engines import folding
from tensorkit.lanes.engines.assembler import Assembler, Place, type_code
from tensorkit.lanes.engines.instructions import INSTRUCTIONS, name_in_warnings
from tensorkit.lanes.engines.scheduling import schedule
from tensorkit.lanes.engines.windows import reduce_windows
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node


def lower_steps(
    asm: Assembler, graph: Graph, load: Callable[[int, Node, int], Place], for_chains: bool = False
) -> dict[int, Place]:
    """The place of each node. `load` gives an input's, from its position, node and readers."""
    folds, absorbed = folding.fold(graph)
    args = {i: folds.get(i, node).args for i, node in enumerate(graph.nodes) if i not in absorbed}
    readers = Counter(arg for each in args.values() for arg in set(each))
    readers.update(graph.outputs)
    places: dict[int, Any] = {}
    for index in schedule(graph.nodes, args) if for_chains else args:
        node = graph.nodes[index]
        asm.name, asm.step, asm.quiet, asm.shared = name_in_warnings(node), index, node.quiet, False
        if node.op is INPUT:
            places[index] = load(index, node, readers[index])
            continue
        operands = [places[arg] for arg in args[index]]
        asm.shared = all(type(x) is Place and x.buffer.shared for x in operands)
        if index in folds:
            places[index] = _call_fold(asm, node, folds[index], operands)
        else:
            places[index] = INSTRUCTIONS[node.op].lower(asm, node, *operands)
    asm.shared = False
    return places


def _call_fold(asm: Assembler, node: Node, fold: folding.Fold, operands: list[Place]) -> Place:
    if fold.kernel == folding.WINDOWS:
        return reduce_windows(asm, node, *operands)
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
