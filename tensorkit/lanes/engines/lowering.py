"""From a graph to a program for one loop order, given how the arrays lie in memory."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from tensorkit._core.caches import cached
from tensorkit._kernels.lanes import Chunking, Program, routines
from tensorkit.lanes.engines import loops, ordering  # noqa: F401
from tensorkit.lanes.engines.assembler import (
    Assembler,
    Blame,
    Buffer,
    Place,
    RoutineCall,
)
from tensorkit.lanes.engines.chains import find_chains
from tensorkit.lanes.engines.scans import CHUNKED_SCAN
from tensorkit.lanes.engines.steps import lower_steps
from tensorkit.lanes.graph.loops import has_loops
from tensorkit.lanes.graph.nodes import Graph, Node
from tensorkit.lanes.graph.primitives import SLICE

# A copy into scratch costs more than reading distant rows this often (bench_apply.py).
_MOST_DISTANT_PASSES = 3

# What an element costs, beside an addition, in the routines whose names start so. Ufuncs that are
# borrowed from NumPy count as the dearest.
_COSTS = {
    ("exp", "log_", "log1p", "tanh", "sin", "cos", "erf"): 4,
    ("power", "sort", "argsort", "select", "search", "window"): 8,
}
_BORROWED_COST = 8


class Access(Enum):
    """How a program reaches an array."""

    DIRECT = 0  # In place: it is contiguous in the loop order, or the same for every lane.
    DISTANT = 1  # Contiguous across lanes, but its rows evict each other: in place for few passes.
    STRIDED = 2  # Through a copy in scratch, but for single elements.
    UNALIGNED = 3  # Through a copy.
    SWAPPED = 4  # Through a copy that reverses its bytes.
    SHARED = 5  # In place, and steps on such arrays alone are made once for the tile.


class Lowered(NamedTuple):
    program: Program
    scratch_bytes: int  # For each lane: what it uses of its slots while its chains run.
    work: int  # For each lane, in additions.
    blames: Sequence[Blame]  # One for each instruction.


@cached()
def lower(
    graph: Graph,
    across: bool,
    access: tuple[Access, ...],
    chunk: int | None,
    past_cache: bool = False,
) -> Lowered:
    """`access` covers the operands and then the outputs, which chains may store `past_cache`.

    With `chunk`, vectors of that length are chunks of longer ones, and reductions of them are
    stored once per chunk.
    """
    asm = Assembler(across, chunk)
    nodes, n_inputs = graph.nodes, len(access) - len(graph.outputs)
    picked_from = _read_only_in_part(nodes, graph.outputs)
    starts = {node.args[1] for node in nodes if node.op is CHUNKED_SCAN}

    def load(index: int, node: Node, readers: int) -> Place:
        array = _array_place(asm, node, node.params, partial=index in starts)
        return _load(asm, array, access[node.params], readers, index in picked_from)

    places = lower_steps(asm, graph, load, for_chains=not has_loops(graph))
    uses = Counter(place.buffer for call in asm.calls for place in call.places[1:])
    for operand, index in enumerate(graph.outputs, n_inputs):
        _store(asm, places[index], operand, access[operand], uses[places[index].buffer] > 0)
    if not has_loops(graph):
        asm.chains = find_chains(asm.calls, across, past_cache)
        for operand, index in enumerate(graph.outputs, n_inputs):
            if access[operand] is Access.DIRECT and places[index].buffer.operand == operand:
                asm.start_in_output(places[index].buffer)
    program, scratch_bytes = asm.assemble(n_inputs, len(access))
    work = sum(map(_work, asm.calls))
    return Lowered(program, scratch_bytes, work, [call.blame for call in asm.calls])


def _work(call: RoutineCall) -> int:
    name = call.routine.name
    cost = next((cost for starts, cost in _COSTS.items() if name.startswith(starts)), 1)
    return max(x.length for x in call.places) * (cost if name in routines else _BORROWED_COST)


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


def _load(asm: Assembler, array: Place, access: Access, readers: int, sparse: bool) -> Place:
    if access is Access.SHARED:
        array.buffer.shared = True
        return array
    if access is Access.SWAPPED:
        return asm.call(f"swap_{array.dtype.itemsize}", asm.new(array.dtype, array.length), array)
    if access is Access.UNALIGNED:
        return asm.copied(array)
    is_read_rarely = access is Access.DISTANT and readers <= _MOST_DISTANT_PASSES
    return array if access is Access.DIRECT or sparse or is_read_rarely else asm.copied(array)


def _store(asm: Assembler, value: Place, operand: int, access: Access, is_read: bool) -> None:
    partial = asm.chunk is not None and value.length == 1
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
    return buffer.operand < 0 and value.is_whole and buffer.across == across and not buffer.shared
