"""Sums and extremes of sliding windows, from shifted copies of their vector.

Neighbouring windows share partial results. Sums still add in NumPy's pairwise order.
"""

import numpy as np

from tensorkit.lanes.engines.assembler import Assembler, Place, type_code
from tensorkit.lanes.graph import float_errors
from tensorkit.lanes.graph.nodes import Node

_LEAF = 128  # NumPy sums up to this many elements in eight interleaved accumulators.


def reduce_windows(asm: Assembler, node: Node, x: Place, indices: Place) -> Place:
    """The `REDUCE` `node`, of the `TAKE` of all the windows of `x`."""
    width = x.length - node.length + 1
    if node.params is not np.sum:
        return _extremes(asm, "minimum" if node.params is np.min else "maximum", x, width)
    zero = asm.cast(indices.section(0, 1), x.dtype)  # NumPy's sums start from +0.
    return _combine(asm, "add", _sums(asm, x, width), zero)


def _combine(asm: Assembler, name: str, a: Place, b: Place) -> Place:
    quiet = 0 if name == "add" else float_errors.ALL
    return asm.call(f"{name}_{type_code(a.dtype)}", asm.new(a.dtype, a.length), a, b, quiet=quiet)


def _with_later(asm: Assembler, name: str, x: Place, gap: int) -> Place:
    """Each element combined with the one that is `gap` after it."""
    return _combine(asm, name, x.section(0, x.length - gap), x.section(gap, x.length - gap))


def _extremes(asm: Assembler, name: str, x: Place, width: int) -> Place:
    covered = 1
    while covered < width:
        gap = min(covered, width - covered)
        x, covered = _with_later(asm, name, x, gap), covered + gap
    return x


def _sums(asm: Assembler, x: Place, width: int) -> Place:
    count = x.length - width + 1
    if width > _LEAF:
        half = width // 16 * 8
        left = _sums(asm, x.section(0, count + half - 1), half)
        right = _sums(asm, x.section(half, x.length - half), width - half)
        return _combine(asm, "add", left, right)
    total, covered = x.section(0, count), 1
    if width >= 8:
        # Accumulator j of one window is the first accumulator of the window j places on.
        total, covered = x.section(0, count + 7), width // 8 * 8
        for start in range(8, covered, 8):
            total = _combine(asm, "add", total, x.section(start, count + 7))
        for gap in (1, 2, 4):
            total = _with_later(asm, "add", total, gap)
    for start in range(covered, width):
        total = _combine(asm, "add", total, x.section(start, count))
    return total
