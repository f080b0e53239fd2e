"""Steps that have one kernel between them which beats a chain. They round as they would apart.

Most are reductions that make their own terms, and so store none.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorkit._core.arrays import DType
from tensorkit.lanes.graph import float_errors
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node
from tensorkit.lanes.graph.order_primitives import WHERE_EQUAL
from tensorkit.lanes.graph.primitives import CAST, REDUCE, TAKE, UFUNC

WINDOWS = "windows"  # In place of a kernel: the steps of `windows.py`.

_FLOATS = (np.float32, np.float64)
_BYTE_SUMS = {np.bool: "count", np.uint8: "sum_bytes"}
_NEUTRAL = {(np.sum, 0), (np.min, np.inf), (np.max, -np.inf)}


class Fold(NamedTuple):
    kernel: str
    args: Sequence[int]
    invalid_in: str | None = None  # The step to blame for an invalid value, if not the last.
    quiet: int = 0
    dtype: DType | None = None  # Of the kernel, if not the last step's.


class Folding(NamedTuple):
    folds: dict[int, Fold]  # By the position of their last step.
    absorbed: set[int]  # The steps that are left with no reader.


def fold(graph: Graph) -> Folding:
    nodes = graph.nodes
    readers = Counter(arg for node in nodes for arg in set(node.args))
    readers.update(graph.outputs)
    folds: dict[int, Fold] = {}
    absorbed: set[int] = set()

    def release(index: int) -> None:
        """One reader now takes the operands of this step instead."""
        readers[index] -= 1
        if readers[index]:
            readers.update(set(nodes[index].args))
        else:
            absorbed.add(index)

    for index, node in enumerate(nodes):
        if node.op is not REDUCE:
            continue
        (source,) = node.args
        terms = nodes[source]
        if _is(terms, np.exp) and source not in folds and readers[terms.args[0]] == 1:
            if _is_difference(nodes, shifted := nodes[terms.args[0]], terms):  # As in a softmax.
                folds[source] = Fold("subtract_exp", shifted.args, invalid_in="subtract")
                release(terms.args[0])
        elif readers[source] == 1 and (found := _of_terms(nodes, terms, node)):
            folds[index], first = found, found.args[0]
            release(source)
            if found == Fold("dot", (first, first)) and _is_difference(nodes, nodes[first], node):
                # A subtraction is cheaper to repeat than to store, so it may have other readers.
                x, y = nodes[first].args
                kernel = "sum_deviations" if nodes[y].length == 1 else "sum_distances"
                folds[index] = Fold(kernel, (x, y), invalid_in="subtract")
                release(first)
    for index in set(graph.outputs):
        if _rescales_a_lane(nodes, node := nodes[index]) and readers[node.args[0]] == 1:
            folds[index] = Fold("subtract_divide", (*nodes[node.args[0]].args, node.args[1]))
            release(node.args[0])
    return Folding(folds, absorbed)


def _is(node: Node, *ufuncs: np.ufunc) -> bool:
    return node.op is UFUNC and node.params[0] in ufuncs


def _is_difference(nodes: Sequence[Node], step: Node, reader: Node) -> bool:
    """Whether it takes a number or a vector from a vector of floats, as quietly as `reader`."""
    is_float = _is(step, np.subtract) and step.dtype in _FLOATS and step.quiet == reader.quiet
    return is_float and nodes[step.args[0]].length == step.length > 1


def _rescales_a_lane(nodes: Sequence[Node], node: Node) -> bool:
    """Whether it is ``(lane - a) / b``, which goes at the speed of memory as one kernel."""
    if not (_is(node, np.divide) and _is_difference(nodes, nodes[node.args[0]], node)):
        return False
    lane, offset = (nodes[arg] for arg in nodes[node.args[0]].args)
    return lane.op is INPUT and offset.length == nodes[node.args[1]].length == 1


def _of_terms(nodes: Sequence[Node], step: Node, reduction: Node) -> Fold | None:
    if step.quiet != reduction.quiet:
        return None
    is_sum = reduction.params is np.sum
    if step.op is TAKE and step.params == step.length // reduction.length:
        return Fold(WINDOWS, step.args) if reduction.params in (np.sum, np.min, np.max) else None
    if step.op is WHERE_EQUAL and (reduction.params, step.params) in _NEUTRAL:
        quiet = 0 if is_sum else float_errors.ALL
        return Fold(f"nan{reduction.params.__name__}", step.args[:1], quiet=quiet)
    if is_sum and _is(step, np.multiply, np.square) and step.dtype in (*_FLOATS, np.int64):
        if all(nodes[arg].length == step.length for arg in step.args):
            return Fold("dot", (step.args[0], step.args[-1]))
    if is_sum and step.op is CAST and reduction.length == 1 and step.dtype.itemsize == 8:
        if kernel := _BYTE_SUMS.get(nodes[step.args[0]].dtype.type):  # Exact even in float64.
            return Fold(kernel, step.args, dtype=np.dtype(np.int64))
    return None
