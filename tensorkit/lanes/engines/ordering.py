"""The instructions that put lanes in order: networks across short lanes, else one at a time."""

import numpy as np

from tensorkit._core.arrays import DType
from tensorkit._kernels.lanes import longest_network, orderings
from tensorkit.lanes.engines.assembler import Assembler, Place, type_code
from tensorkit.lanes.engines.instructions import instruction
from tensorkit.lanes.graph import float_errors
from tensorkit.lanes.graph.nodes import Node
from tensorkit.lanes.graph.order_primitives import (
    LONGEST_RUN,
    RANK,
    SELECT,
    TOP,
    WHERE_EQUAL,
    WINDOW_MIDDLES,
)
from tensorkit.lanes.graph.primitives import ARGSORT, SORT

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)

# For lanes this many times as long as the result, a heap beats a network, and a sampled argsort.
_HEAP_OVER_NETWORK, _HEAP_OVER_SAMPLING = 16, 256


def _ordered_as(dtype: DType) -> DType:
    if dtype.kind == "f":
        return np.promote_types(dtype, np.float32)
    return dtype if dtype.itemsize == 8 else _INT32 if np.can_cast(dtype, _INT32) else _INT64


def _fits_a_network(node: Node, x: Node, *others: Node) -> bool:
    return x.length <= longest_network


def _fits_a_word(node: Node, x: Node) -> bool:
    """An argsort packs a position, and as many bits of a key, into 63."""
    return x.length < 2**31


def _contiguous(asm: Assembler, x: Place) -> Place:
    """`x` in a dtype that has kernels, with each lane in one piece."""
    wide = asm.cast(x, _ordered_as(x.dtype))
    return asm.copied(wide, across=False) if wide.buffer.across or wide.step != 1 else wide


def _call(asm: Assembler, name: str, x: Place, *places: Place, param: int = 0) -> Place:
    """Call the kernel for the dtype of `x`."""
    return asm.call(f"{name}_{type_code(x.dtype)}", *places, param=param, quiet=float_errors.ALL)


def _in_program_order(asm: Assembler, place: Place) -> Place:
    return asm.copied(place) if asm.across else place


def _goes_across(asm: Assembler, x: Place) -> bool:
    return asm.across and x.length <= longest_network


@instruction(SORT, order=_fits_a_network)
def _sort(asm: Assembler, node: Node, x: Place) -> Place:
    wide = asm.cast(x, _ordered_as(x.dtype))
    if _goes_across(asm, x):
        ordered = _call(asm, "sort_across", wide, asm.new(wide.dtype, x.length), wide)
    else:
        ordered = _call(asm, "sort_along", wide, asm.copied(wide, across=False))
        ordered = _in_program_order(asm, ordered)
    return asm.cast(ordered, x.dtype)


def _order(asm: Assembler, node: Node, x: Place, ordering: str) -> Place:
    result, param = asm.new(node.dtype, node.length), orderings[ordering]
    if _goes_across(asm, x):
        x = asm.cast(x, _ordered_as(x.dtype))
        return _call(asm, "argsort_across", x, result, x, param=param)
    x, words = _contiguous(asm, x), asm.new(_INT64, x.length, across=False)
    return _call(asm, "argsort_along", x, result, x, words, param=param)


def _is_numpys(node: Node, x: Node | Place) -> bool:
    """Only NumPy's default sort knows its order of ties, which these are likely to have."""
    return node.params is None and (x.dtype.char not in "fd" or x.length > longest_network)


@instruction(
    ARGSORT,
    exists=_fits_a_word,
    order=lambda node, x: _fits_a_network(node, x) and not _is_numpys(node, x),
)
def _argsort(asm: Assembler, node: Node, x: Place) -> Place:
    if node.params == "stable":
        return _order(asm, node, x, "ascending")
    if asm.across and not _is_numpys(node, x):
        return _order(asm, node, x, "ties as NumPy")
    order, keys = asm.new(node.dtype, node.length, across=False), asm.copied(x, across=False)
    name = f"numpy_argsort_{x.dtype.itemsize}"
    asm.call(name, order, keys, param=x.dtype.num, quiet=float_errors.ALL)
    return _in_program_order(asm, order)


@instruction(RANK, exists=_fits_a_word, order=_fits_a_network)
def _rank(asm: Assembler, node: Node, x: Place) -> Place:
    return _order(asm, node, x, node.params)


def _suits_a_heap(node: Node, x: Node | Place) -> bool:
    ratio = _HEAP_OVER_NETWORK if x.length <= longest_network else _HEAP_OVER_SAMPLING
    return x.length >= ratio * max(node.length, 8)


@instruction(
    TOP,
    exists=lambda node, x: _suits_a_heap(node, x) or _fits_a_word(node, x),
    order=lambda node, x: _fits_a_network(node, x) and not _suits_a_heap(node, x),
)
def _top(asm: Assembler, node: Node, x: Place) -> Place:
    ordering = "descending" if node.params else "ascending"
    if not _suits_a_heap(node, x):
        return _order(asm, node, x, ordering)
    x, heap = _contiguous(asm, x), asm.new(_INT64, 2 * node.length, across=False)
    result = asm.new(node.dtype, node.length)
    return _call(asm, "top_along", x, result, x, heap, param=orderings[ordering])


@instruction(SELECT, order=_fits_a_network)
def _select(asm: Assembler, node: Node, x: Place, ranks: Place) -> Place:
    if _goes_across(asm, x):
        result = asm.new(node.dtype, node.length)
        return asm.call(f"take_{x.dtype.itemsize}", result, _sort(asm, node, x), ranks)
    x = _contiguous(asm, x)
    result, kept = asm.new(x.dtype, node.length), asm.new(x.dtype, x.length, across=False)
    return asm.cast(_call(asm, "select_along", x, result, ranks, x, kept), node.dtype)


@instruction(
    WINDOW_MIDDLES, exists=lambda node, x: node.params <= longest_network, order=lambda *nodes: True
)
def _window_middles(asm: Assembler, node: Node, x: Place) -> Place:
    x = asm.cast(x, _ordered_as(x.dtype))
    middles = _call(asm, "window_middles", x, asm.new(x.dtype, node.length), x, param=node.params)
    return asm.cast(middles, node.dtype)


@instruction(LONGEST_RUN)
def _longest_run(asm: Assembler, node: Node, x: Place) -> Place:
    x = asm.cast(x, _ordered_as(x.dtype))
    return _call(asm, "longest_run", x, asm.new(node.dtype, node.length), x)


@instruction(WHERE_EQUAL)
def _where_equal(asm: Assembler, node: Node, *args: Place) -> Place:
    return _call(asm, "where_equal", args[0], asm.new(node.dtype, node.length), *args)
