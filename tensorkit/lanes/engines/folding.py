"""Steps that one kernel does in a single pass over a tile, rounding as they would apart."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorkit._core.arrays import DType
from tensorkit.lanes.graph import float_errors
from tensorkit.lanes.graph.nodes import Graph, Node
from tensorkit.lanes.graph.order_primitives import WHERE_EQUAL
from tensorkit.lanes.graph.primitives import CAST, REDUCE, UFUNC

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
    """A subtraction is cheaper to repeat than to store, so several kernels may absorb one."""
    nodes = graph.nodes
    readers: dict[int, set[int]] = defaultdict(set)
    for index, node in enumerate(nodes):
        for arg in node.args:
            readers[arg].add(index)
    for index in graph.outputs:
        readers[index].add(-1)

    folds: dict[int, Fold] = {}
    absorbed: set[int] = set()
    for index, step in reversed(list(enumerate(nodes))):
        after = readers[index]
        if index in folds or -1 in after or any(nodes[r].quiet != step.quiet for r in after):
            continue
        found: dict[int, Fold | None] = {}
        for reader in after:
            if reader in absorbed:
                (last, *_) = readers[reader]
                found[last] = _into_sum_of_squares(nodes, index, folds.get(last))
            elif nodes[reader].op is REDUCE:
                found[reader] = _into_reduction(nodes, step, nodes[reader])
            else:
                found[reader] = None if reader in folds else _into_map(nodes, index, nodes[reader])
        usable = {last: each for last, each in found.items() if each}
        if len(usable) == len(after) and (len(after) == 1 or _is(step, np.subtract)):
            folds.update(usable)
            absorbed.add(index)
    return Folding(folds, absorbed)


def _is(node: Node, *ufuncs: np.ufunc) -> bool:
    return node.op is UFUNC and node.params[0] in ufuncs


def _is_difference(nodes: Sequence[Node], step: Node) -> bool:
    """Whether it takes a number or a vector from a vector of floats."""
    is_float = _is(step, np.subtract) and step.dtype in _FLOATS
    return is_float and nodes[step.args[0]].length == step.length > 1


def _into_reduction(nodes: Sequence[Node], step: Node, reduction: Node) -> Fold | None:
    is_sum = reduction.params is np.sum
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


def _into_sum_of_squares(nodes: Sequence[Node], index: int, reader: Fold | None) -> Fold | None:
    step = nodes[index]
    if reader != Fold("dot", (index, index)) or not _is_difference(nodes, step):
        return None
    kernel = "sum_deviations" if nodes[step.args[1]].length == 1 else "sum_distances"
    return Fold(kernel, step.args, invalid_in="subtract")


def _into_map(nodes: Sequence[Node], index: int, reader: Node) -> Fold | None:
    step = nodes[index]
    if not _is_difference(nodes, step) or reader.args.count(index) > 1:
        return None
    others = [arg for arg in reader.args if arg != index]
    if _is(reader, np.exp):
        return Fold("subtract_exp", step.args, invalid_in="subtract")
    if _is(reader, np.multiply) or (_is(reader, np.divide) and reader.args[0] == index):
        return Fold(f"subtract_{reader.name}", (*step.args, *others))
    return None
