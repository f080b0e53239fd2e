"""Choose a loop order, a tile size and a thread count for a graph on arrays of given strides."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.threads import threads_for
from tensorkit._kernels import runtime
from tensorkit._kernels.lanes import Run, Walker
from tensorkit.lanes.engines.instructions import INSTRUCTIONS
from tensorkit.lanes.engines.lowering import Access, Lowered, lower
from tensorkit.lanes.float_errors import FloatErrors
from tensorkit.lanes.graph import INPUT, Graph, Node
from tensorkit.lanes.primitives import REDUCE, SLICE

_L1, _L2 = runtime.cache_sizes[:2]
_LINE = 64

# Tuned on benchmarks/bench_apply.py. Tiles that outgrow L1 lose less than small ones spend on
# dispatch; a tile of a strided axis is larger still, since each of its rows is a trip to memory.
_TILE_BYTES = _L2 // 4
_STRIDED_TILE_BYTES = _L2
_SHORTEST_ROW_BYTES, _LONGEST_ROW_BYTES = 512, 8192
_LONGEST_TRANSPOSED = 32  # Shorter contiguous lanes are turned to run across.
_DISTANT_BYTES = 1024


class Shape(NamedTuple):
    """What the choice of order needs to know of a graph."""

    longest: int
    lane_bytes: int  # Of its largest value.
    wanted_order: bool | None
    elementwise: bool
    reducing: bool  # Whether it only sums and compares whole vectors, with no broadcasting.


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
    lowered: Lowered
    across: bool
    lanes: int  # The best number for a tile, if there are enough.
    fewest_lanes: int  # Fewer would waste cache lines or vectors.


@lru_cache(maxsize=512)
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
    return node.op is REDUCE and node.params in (np.sum, np.min, np.max)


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


@lru_cache(maxsize=1024)
def _choose(
    graph: Graph, described: tuple[Any, ...], largest: int, width: int, chunk: int | None
) -> Tiling:
    layouts = [Layout(*fields) for fields in described]
    lead, shape = layouts[largest], shape_of(graph)
    across = _goes_across(shape, layouts, lead, width)
    lowered = lower(graph, across, tuple(_access(x, across) for x in layouts), chunk)
    per_line = _LINE // lead.itemsize
    if lead.is_strided:
        lanes = _STRIDED_TILE_BYTES // max(lowered.scratch_bytes, 1)
        lanes = min(lanes, _LONGEST_ROW_BYTES // lead.itemsize)
        fewest = _SHORTEST_ROW_BYTES // lead.itemsize if across else per_line
    else:
        array_bytes = sum(min(x.length, shape.longest) * x.itemsize for x in layouts if x.lane)
        lanes = _TILE_BYTES // max(lowered.scratch_bytes + array_bytes, 1)
        fewest = max(per_line, 32) if across else 4 if shape.lane_bytes <= _L1 else 1
    return Tiling(lowered, across, max(lanes // fewest, 1) * fewest, fewest)


def choose_tiling(
    graph: Graph, arrays: list[Array], chunk: int | None = None
) -> tuple[Tiling, Walker]:
    """`arrays` are the operands and then the outputs."""
    walker = Walker(arrays)
    tiling = _choose(graph, walker.layouts(), walker.largest, min(walker.width, 64), chunk)
    return tiling, walker


def _lanes_per_tile(tiling: Tiling, width: int, pieces: int, threads: int) -> int:
    """Where tiles are few, cut the rows so that every thread gets as many."""
    lanes = min(tiling.lanes, width)
    if threads == 1 or pieces * width >= 8 * threads * lanes:
        return lanes
    tiles = math.ceil(width / lanes)
    while tiles * pieces % threads and tiles * pieces < 8 * threads:
        tiles += 1
    unit = 16 if tiling.across else 1
    return min(width, math.ceil(width / (tiles * unit)) * unit)


def run_tiles(
    tiling: Tiling, walker: Walker, errors: FloatErrors, chunks: Array | None = None
) -> None:
    lowered = tiling.lowered
    pieces = walker.rows * (1 if chunks is None else len(chunks) - 1)
    threads = threads_for(pieces * walker.width * lowered.work)
    lanes = _lanes_per_tile(tiling, walker.width, pieces, threads)
    met = Run(lowered.program, walker, lanes, chunks).finish(threads, lanes * lowered.work)
    if met:
        for (name, quiet), bits in zip(lowered.warnings, met, strict=True):
            errors.add(name, bits & ~quiet)
