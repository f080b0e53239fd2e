"""Reductions that make their own terms, such as a dot product, and so store none.

A chain has to store the terms for its sum's kernel. That takes 1.5 to 3 times as long, since such a
reduction otherwise runs at the speed of memory. Each step rounds as it would alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorkit.lanes.engines.assembler import Assembler, Place, type_code
from tensorkit.lanes.engines.windows import reduce_windows
from tensorkit.lanes.graph import float_errors
from tensorkit.lanes.graph.nodes import Node
from tensorkit.lanes.graph.order_primitives import WHERE_EQUAL
from tensorkit.lanes.graph.primitives import CAST, TAKE, UFUNC

_WINDOWS = "windows"  # In place of a kernel: the steps of `windows.py`.
_BYTE_SUMS = {np.bool: "count", np.uint8: "sum_bytes"}
_NEUTRAL = {(np.sum, 0), (np.min, np.inf), (np.max, -np.inf)}


class OwnTerms(NamedTuple):
    """The kernel of such a reduction, and the nodes that it makes its terms from."""

    kernel: str
    args: Sequence[int]

    def lower(self, asm: Assembler, node: Node, *operands: Place) -> Place:
        if self.kernel == _WINDOWS:
            return reduce_windows(asm, node, *operands)
        dtype = np.dtype(np.int64) if self.kernel in _BYTE_SUMS.values() else node.dtype
        total = asm.call(
            f"{self.kernel}_{type_code(dtype)}",
            asm.new(dtype, node.length),
            *operands,
            quiet=0 if node.params is np.sum else float_errors.ALL,
            invalid_in="subtract" if self.kernel in ("sum_deviations", "sum_distances") else None,
        )
        return asm.cast(total, node.dtype)


def own_terms(nodes: Sequence[Node], reduction: Node) -> OwnTerms | None:
    """How a `REDUCE` can do without the step that makes its terms, if it can."""
    step, is_sum = nodes[reduction.args[0]], reduction.params is np.sum
    if step.quiet != reduction.quiet:
        return None
    if step.op is TAKE and step.params == step.length // reduction.length:
        has_steps = reduction.params in (np.sum, np.min, np.max)
        return OwnTerms(_WINDOWS, step.args) if has_steps else None
    if step.op is WHERE_EQUAL and (reduction.params, step.params) in _NEUTRAL:
        return OwnTerms(f"nan{reduction.params.__name__}", step.args[:1])
    if is_sum and step.op is CAST and reduction.length == 1 and step.dtype.itemsize == 8:
        kernel = _BYTE_SUMS.get(nodes[step.args[0]].dtype.type)  # Exact even in float64.
        return OwnTerms(kernel, step.args) if kernel else None
    return _products(nodes, step) if is_sum and _is(step, np.multiply, np.square) else None


def _products(nodes: Sequence[Node], product: Node) -> OwnTerms | None:
    first, second = product.args[0], product.args[-1]
    has_kernel = product.dtype in (np.float32, np.float64, np.int64)
    if not (has_kernel and nodes[first].length == nodes[second].length == product.length):
        return None
    # A subtraction is cheaper to repeat than to store, so it may have other readers.
    factor = nodes[first]
    if first == second and _is(factor, np.subtract) and factor.quiet == product.quiet:
        x, y = (nodes[arg] for arg in factor.args)
        if factor.dtype.kind == "f" and x.length == factor.length > 1:
            return OwnTerms("sum_deviations" if y.length == 1 else "sum_distances", factor.args)
    return OwnTerms("dot", (first, second))


def _is(node: Node, *ufuncs: np.ufunc) -> bool:
    return node.op is UFUNC and node.params[0] in ufuncs
