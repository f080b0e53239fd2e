"""An order for the steps of a graph in which those that can form a chain are neighbours.

An elementwise step on floats or on their flags waits until its value is needed. A sum brings
forward the later sums that could be made in the same pass.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from tensorkit._kernels.lanes import chain_limits
from tensorkit.lanes.graph.nodes import INPUT, Node
from tensorkit.lanes.graph.primitives import CAST, REDUCE, SLICE, UFUNC, WHERE


def schedule(nodes: Sequence[Node], operands: Mapping[int, Sequence[int]]) -> list[int]:
    """`operands` has the positions of the steps to order, in order, and of what each reads."""
    done: dict[int, None] = {}
    waiting: set[int] = set()
    sums = dict.fromkeys(index for index in operands if _is_sum(nodes[index]))

    def missing(steps: Iterable[int]) -> set[int] | None:
        """What `steps` need first, or None if that is more than inputs and steps that can wait."""
        found: set[int] = set()
        unseen = [arg for step in steps for arg in operands[step]]
        while unseen:
            index = unseen.pop()
            if index not in done and index not in found:
                if nodes[index].op is not INPUT and not _can_wait(nodes, nodes[index]):
                    return None
                found.add(index)
                unseen += operands[index]
        return found

    def add(steps: Iterable[int]) -> None:
        for index in sorted(steps, key=lambda index: (nodes[index].op is not INPUT, index)):
            done[index] = None
            waiting.discard(index)
            sums.pop(index, None)

    def terms(index: int) -> tuple[int, object]:
        return nodes[operands[index][0]].length, nodes[index].dtype

    for index in operands:
        node = nodes[index]
        if index in done:
            continue
        if _can_wait(nodes, node) and len(waiting) < chain_limits["spills"]:
            waiting.add(index)
            continue
        group = [index]
        if index in sums:
            alike = (i for i in islice(sums, 2 * chain_limits["sums"]) if terms(i) == terms(index))
            group = [i for i in alike if missing([i]) is not None][: chain_limits["sums"]]
        elif node.length > 1 and node.op not in (INPUT, SLICE):
            group += waiting  # Their operands would hold scratch meanwhile.
        add({*group, *(missing(group) or ())})
    add(list(waiting))
    return list(done)


def _can_wait(nodes: Sequence[Node], node: Node) -> bool:
    if node.op not in (UFUNC, WHERE, CAST) or node.length == 1:
        return False
    return all(each.dtype.char in "fd?" for each in (node, *(nodes[arg] for arg in node.args)))


def _is_sum(node: Node) -> bool:
    is_whole = node.op is REDUCE and node.length == 1
    return is_whole and node.params is np.sum and node.dtype.char in "fd"
