"""From a graph to a program for one loop order, given how the arrays lie in memory."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tensorkit._kernels.lanes import Chunking, Program
from tensorkit.lanes import float_errors
from tensorkit.lanes.engines import ordering  # noqa: F401
from tensorkit.lanes.engines.assembler import Assembler, Buffer, Place, type_code
from tensorkit.lanes.engines.instructions import (
    APPROXIMATE,
    INSTRUCTIONS,
    borrow_ufunc,
)
from tensorkit.lanes.graph import INPUT, Graph, Node
from tensorkit.lanes.order_primitives import WHERE_EQUAL
from tensorkit.lanes.primitives import REDUCE, SLICE, UFUNC

_NEUTRAL = {(np.sum, 0), (np.min, np.inf), (np.max, -np.inf)}
_STEPWISE = (np.floor, np.ceil, np.trunc, np.rint, np.sign, np.floor_divide, np.remainder, np.fmod)


class Access(Enum):
    """How a program reaches an array."""

    DIRECT = 0  # In place: it is contiguous in the loop order, or the same for every lane.
    DISTANT = 1  # Contiguous across lanes, but its rows evict each other: in place for one pass.
    STRIDED = 2  # Through a copy in scratch, but for single elements.
    UNALIGNED = 3  # Through a copy.
    SWAPPED = 4  # Through a copy that reverses its bytes.


class Lowered(NamedTuple):
    program: Program
    scratch_bytes: int  # Per lane, as is `work`, in elements.
    work: int
    warnings: Sequence[tuple[str, int]]  # Each instruction's name, and the errors to ignore.


@lru_cache(maxsize=512)
def lower(graph: Graph, across: bool, access: tuple[Access, ...], chunk: int | None) -> Lowered:
    """`access` covers the operands and then the outputs.

    With `chunk`, vectors of that length are chunks of longer ones, and reductions of them are
    stored once per chunk.
    """
    asm = Assembler(across, chunk)
    nodes, n_inputs = graph.nodes, len(access) - len(graph.outputs)
    readers = Counter(arg for node in nodes for arg in set(node.args))
    readers.update(graph.outputs)
    exact = _feeding_decisions(nodes)
    folds = {
        node.args[0]: fold
        for node in nodes
        if (fold := _folded_reduction(nodes, node)) and readers[node.args[0]] == 1
    }
    picked_from = _read_only_in_part(nodes, graph.outputs)

    places: dict[int, Place] = {}
    for index, node in enumerate(nodes):
        asm.name, asm.quiet = node.name, node.quiet
        if node.op is INPUT:
            sparse = index in picked_from
            places[index] = _load(asm, node, access[node.params], readers[index], sparse)
        elif index in folds:
            continue
        elif node.args[0] in folds:
            name, args = folds[node.args[0]]
            places[index] = asm.call(
                f"{name}_{type_code(node.dtype)}",
                asm.new(node.dtype, node.length),
                *[places[arg] for arg in args],
                quiet=0 if node.params is np.sum else float_errors.ALL,
            )
        else:
            borrows = index in exact and node.op is UFUNC and node.params[0] in APPROXIMATE
            lower_node = borrow_ufunc if borrows else INSTRUCTIONS[node.op].lower
            places[index] = lower_node(asm, node, *[places[arg] for arg in node.args])

    uses = Counter(place.buffer for call in asm.calls for place in call.places[1:])
    for operand, index in enumerate(graph.outputs, n_inputs):
        _store(asm, places[index], operand, access[operand], uses[places[index].buffer] > 0)
    program, scratch_bytes = asm.assemble(n_inputs, len(access))
    work = sum(max(place.length for place in call.places) for call in asm.calls)
    return Lowered(program, scratch_bytes, work, [(call.name, call.quiet) for call in asm.calls])


def _feeding_decisions(nodes: Sequence[Node]) -> set[int]:
    """The nodes whose last bit can change a comparison, an index or a whole number.

    These take NumPy's own exp, log and tanh, so that ``int(np.log(x) / np.log(2))`` is NumPy's.
    """
    found: set[int] = set()
    for index in reversed(range(len(nodes))):
        node = nodes[index]
        ufunc = node.params[0] if node.op is UFUNC else None
        classifies = ufunc in (np.isnan, np.isinf, np.isfinite)
        if not classifies and (index in found or node.dtype.kind != "f" or ufunc in _STEPWISE):
            found.update(node.args)
    return found


def _folded_reduction(nodes: Sequence[Node], node: Node) -> tuple[str, Sequence[int]] | None:
    """The kernel that does a reduction and the step before it in one pass, and its operands.

    It rounds as the two steps would.
    """
    step = nodes[node.args[0]] if node.op is REDUCE else node
    if node.op is not REDUCE or step.quiet != node.quiet:
        return None
    if step.op is WHERE_EQUAL and (node.params, step.params) in _NEUTRAL:
        return f"nan{node.params.__name__}", step.args[:1]
    is_product = step.op is UFUNC and step.params[0] in (np.multiply, np.square)
    if is_product and node.params is np.sum and step.dtype in (np.float32, np.float64, np.int64):
        if all(nodes[arg].length == step.length for arg in step.args):
            return "dot", (step.args[0], step.args[-1])
    return None


def _read_only_in_part(nodes: Sequence[Node], outputs: Sequence[int]) -> set[int]:
    """The nodes of which less than a quarter is read, and not worth copying whole."""
    read = Counter({index: nodes[index].length for index in outputs})
    for node in nodes:
        for arg in node.args:
            read[arg] += node.length if node.op is SLICE else nodes[arg].length
    return {index for index, count in read.items() if 4 * count < nodes[index].length}


def _array_place(asm: Assembler, like: Node | Place, operand: int, partial: bool = False) -> Place:
    place = asm.new(like.dtype, like.length)
    place.buffer.operand = operand
    if partial:
        place.buffer.chunking = Chunking.PER_CHUNK
    return place


def _load(asm: Assembler, node: Node, access: Access, readers: int, sparse: bool) -> Place:
    array = _array_place(asm, node, node.params)
    if access is Access.SWAPPED:
        return asm.call(f"swap_{node.dtype.itemsize}", asm.new(node.dtype, node.length), array)
    if access is Access.UNALIGNED:
        return asm.copied(array)
    if access is Access.DIRECT or sparse or (access is Access.DISTANT and readers == 1):
        return array
    return asm.copied(array)


def _store(asm: Assembler, value: Place, operand: int, access: Access, is_read: bool) -> None:
    partial = asm.chunk is not None and value.length != asm.chunk
    array, buffer = _array_place(asm, value, operand, partial), value.buffer
    in_place = access is Access.DIRECT or (access is Access.DISTANT and not is_read)
    if in_place and _can_become(buffer, value, asm.across) and not partial:
        buffer.operand = operand
    elif access is Access.SWAPPED:
        asm.call(f"swap_{value.dtype.itemsize}", array, value)
    else:
        asm.copy(array, value)


def _can_become(buffer: Buffer, value: Place, across: bool) -> bool:
    """Whether a value can be computed in the output array instead of in its scratch buffer."""
    return buffer.operand < 0 and value.is_whole and buffer.across == across
