"""Choose a loop order, a tile size and a thread count for a graph on arrays of given strides."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.caches import cached
from tensorkit._core.threads import threads_for
from tensorkit._kernels import runtime
from tensorkit._kernels.lanes import Run, Walker
from tensorkit.lanes.engines.instructions import INSTRUCTIONS
from tensorkit.lanes.engines.lowering import Access, Lowered, lower
from tensorkit.lanes.engines.scans import CHUNKED_SCAN
from tensorkit.lanes.graph.float_errors import FloatErrors
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node
from tensorkit.lanes.graph.primitives import REDUCE, SCAN, SLICE

_L1, _L2 = runtime.cache_sizes[:2]
_LINE = 64

# Tuned on benchmarks/bench_apply.py. Tiles that outgrow L1 lose less than small ones spend on
# dispatch; a tile of a strided axis is larger still, since each of its rows is a trip to memory.
_TILE_BYTES = _L2 // 4
_STRIDED_TILE_BYTES = _L2
_SHORTEST_ROW_BYTES, _LONGEST_ROW_BYTES = 512, 8192
_LONGEST_TRANSPOSED = 32  # Shorter contiguous lanes are turned to run across.
_DISTANT_BYTES = 1024
# The scratch of all threads together, unless that is less than a lane or two L2s for each.
_SCRATCH_BYTES = 16 << 20
# A larger result would not stay in the cache beside its operands, so its lines are not read first.
# The size of L3 is no guide: systems report that of all the chiplets, which other programs share.
_LARGEST_CACHED_BYTES = 12 << 20


# Fills the outputs from the operands, for arrays of one layout.
Runner = Callable[[Sequence[Array], Sequence[Array], FloatErrors], None]


class Shape(NamedTuple):
    """What the choice of order needs to know of a graph."""

    longest: int
    lane_bytes: int  # Of its largest value.
    wanted_order: bool | None
    elementwise: bool
    reducing: bool  # Whether it only scans, sums and compares whole vectors, with no broadcasting.


class Layout(NamedTuple):
    """How one array lies along the walker's row."""

    lane: int
    step: int
    length: int
    itemsize: int
    aligned: bool
    native: bool

    @property
    def is_strided(self) -> bool:
        """Whether neighbouring lanes are nearer than neighbouring elements."""
        return self.length > 1 and 0 < abs(self.lane) < abs(self.step)

    @property
    def is_flat(self) -> bool:
        """Whether the lanes join into one run, or are all one number."""
        return self.lane == self.step * self.length or (self.lane, self.length) == (0, 1)


class Tiling(NamedTuple):
    """A program, and how to cut arrays of one layout into tiles for it."""

    lowered: Lowered
    across: bool
    lanes: int  # The best number for a tile, if there are enough.
    fewest_lanes: int  # Fewer would waste cache lines or vectors.
    rows: int  # Of the walker, as is `width`.
    width: int
    in_order: bool  # Whether one thread must take all the chunks of a tile.

    def run(
        self,
        operands: Sequence[Array],
        outs: Sequence[Array],
        errors: FloatErrors,
        chunks: Array | None = None,
    ) -> None:
        program, _, work, blames = self.lowered
        scratch_bytes = sum(program.slots)
        pieces = self.rows * (1 if chunks is None else len(chunks) - 1)
        threads = threads_for(pieces * self.width * work)
        if self.in_order:
            pieces = self.rows
        lanes = min(self.lanes, self.width)
        if lanes * scratch_bytes > 2 * _L2:
            fitting = max(_SCRATCH_BYTES // threads, 2 * _L2) // scratch_bytes
            lanes = min(lanes, fitting // 16 * 16 or fitting or 1)  # Whole cache lines, if any fit.
        if threads > 1 and pieces * self.width < 8 * threads * lanes:
            lanes = self._lanes_for_even_shares(lanes, pieces, threads)
        met = Run(program, Walker([*operands, *outs]), lanes, chunks).finish(threads, lanes * work)
        if met:
            for blame, bits in sorted(zip(blames, met, strict=True), key=lambda x: x[0].step):
                blame.assign(bits, errors)

    def _lanes_for_even_shares(self, lanes: int, pieces: int, threads: int) -> int:
        """Where tiles are few, cut the rows so that every thread gets as many."""
        tiles = math.ceil(self.width / lanes)
        while tiles * pieces % threads and tiles * pieces < 8 * threads:
            tiles += 1
        unit = 16 if self.across else 1
        return min(lanes, math.ceil(self.width / (tiles * unit)) * unit)


@cached()
def shape_of(graph: Graph) -> Shape:
    steps = [node for node in graph.nodes if node.op is not INPUT]
    computed = steps or graph.nodes
    longest = max(n.length for n in (*computed, *(graph.nodes[a] for n in steps for a in n.args)))
    orders = {INSTRUCTIONS[n.op].order(n, *(graph.nodes[arg] for arg in n.args)) for n in steps}
    if 4 * sum(node.op is SLICE and node.length < 8 for node in steps) > longest:
        orders.add(True)  # An unrolled Python loop.
    return Shape(
        longest,
        max(node.length * node.dtype.itemsize for node in computed),
        False if False in orders else True if True in orders else None,
        all(node.op.elementwise for node in steps),
        all(_stays_whole(graph, node) for node in steps),
    )


def _stays_whole(graph: Graph, node: Node) -> bool:
    if node.op.elementwise:
        return all(graph.nodes[arg].length == node.length for arg in node.args)
    return node.op is SCAN or (node.op is REDUCE and node.params in (np.sum, np.min, np.max))


def _goes_across(shape: Shape, layouts: Sequence[Layout], lead: Layout, width: int) -> bool:
    if shape.wanted_order is False:
        return False
    if width * lead.itemsize < _LINE // 2 and width < shape.longest:
        # Too few lanes to fill a vector, unless their rows touch and can be taken several at once.
        return width > 1 and (lead.lane, lead.step) == (lead.itemsize, width * lead.itemsize)
    if lead.is_strided or lead.length == 1:
        return True
    if shape.elementwise and all(layout.is_flat for layout in layouts):
        return False
    if shape.wanted_order:
        return shape.lane_bytes * (_LINE // lead.itemsize) <= _L2 // 2
    return lead.length < (8 if shape.reducing else _LONGEST_TRANSPOSED)


def _access(layout: Layout, across: bool) -> Access:
    if not layout.native:
        return Access.SWAPPED
    if not layout.aligned:
        return Access.UNALIGNED
    if layout.length == 1:
        return Access.DIRECT if layout.lane in (0, layout.itemsize) else Access.STRIDED
    if not across:
        return Access.DIRECT if layout.step == layout.itemsize else Access.STRIDED
    if layout.lane != layout.itemsize:
        return Access.STRIDED if layout.lane else Access.DIRECT
    return (
        Access.DISTANT if layout.length > 4 and abs(layout.step) > _DISTANT_BYTES else Access.DIRECT
    )


def choose_tiling(graph: Graph, arrays: list[Array], chunk: int | None = None) -> Tiling:
    """`arrays` are the operands and then the outputs."""
    walker = Walker(arrays)
    layouts = [Layout(*fields) for fields in walker.layouts()]
    lead, shape = layouts[walker.largest], shape_of(graph)
    across = _goes_across(shape, layouts, lead, walker.width)
    access = tuple(_access(x, across) for x in layouts)
    past_cache = any(
        out.nbytes > _LARGEST_CACHED_BYTES and not (across and layout.step % _LINE)
        for out, layout in list(zip(arrays, layouts, strict=True))[-len(graph.outputs) :]
    )
    lowered = lower(graph, across, access, chunk, past_cache)
    per_line = _LINE // lead.itemsize
    if lead.is_strided:
        lanes = _STRIDED_TILE_BYTES // max(lowered.scratch_bytes, 1)
        lanes = min(lanes, _LONGEST_ROW_BYTES // lead.itemsize)
        fewest = _SHORTEST_ROW_BYTES // lead.itemsize if across else per_line
    else:
        array_bytes = sum(min(x.length, shape.longest) * x.itemsize for x in layouts if x.lane)
        lanes = _TILE_BYTES // max(lowered.scratch_bytes + array_bytes, 1)
        fewest = max(per_line, 32) if across else 4 if shape.lane_bytes <= _L1 else 1
    lanes = max(lanes // fewest, 1) * fewest
    in_order = any(node.op is CHUNKED_SCAN for node in graph.nodes)
    return Tiling(lowered, across, lanes, fewest, walker.rows, walker.width, in_order)
