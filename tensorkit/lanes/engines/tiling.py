"""Choose a loop order, a tile size and a thread count for a graph on arrays of given strides."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from tensorkit._core.arrays import Array
from tensorkit._core.threads import threads_for
from tensorkit._kernels import runtime
from tensorkit._kernels.lanes import Run, Walker
from tensorkit.lanes.engines.instructions import INSTRUCTIONS
from tensorkit.lanes.engines.lowering import Access, Lowered, lower
from tensorkit.lanes.float_errors import FloatErrors
from tensorkit.lanes.graph import INPUT, Graph
from tensorkit.lanes.primitives import SLICE

_L1, _L2 = runtime.cache_sizes[:2]
_LINE = 64

# The sizes below are tuned on benchmarks/bench_apply.py.
TUNE = {"short": 32, "l1": _L1, "row": 256, "wide": _L2 // 2}


class Shape(NamedTuple):
    """What the choice of order needs to know of a graph."""

    longest: int
    lane_bytes: int  # Of its largest value.
    wanted_order: bool | None
    elementwise: bool


class Layout(NamedTuple):
    """How one array lies along the walker's row."""

    lane: int
    step: int
    length: int
    itemsize: int
    aligned: bool
    native: bool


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
    )


def _goes_across(shape: Shape, layouts: Sequence[Layout], lead: Layout, width: int) -> bool:
    strided = lead.length == 1 or 0 < abs(lead.lane) < abs(lead.step)
    if width * lead.itemsize < _LINE // 2 and width < shape.longest:
        return strided and shape.wanted_order is True and width > 1
    if shape.wanted_order is False:
        return False
    if strided:
        return True
    if shape.elementwise and all(
        x.lane == x.step * x.length or x.lane == 0 == x.length - 1 for x in layouts
    ):
        return False
    if shape.wanted_order:
        return shape.lane_bytes * (_LINE // lead.itemsize) <= _L2 // 2
    return lead.length < TUNE["short"]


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
    return Access.DISTANT if layout.length > 4 and abs(layout.step) > 1024 else Access.DIRECT


@lru_cache(maxsize=1024)
def _choose(
    graph: Graph, described: tuple[Any, ...], largest: int, width: int, chunk: int | None
) -> Tiling:
    layouts = [Layout(*fields) for fields in described]
    lead, shape = layouts[largest], shape_of(graph)
    across = _goes_across(shape, layouts, lead, width)
    lowered = lower(graph, across, tuple(_access(x, across) for x in layouts), chunk)
    moving = [x for x in layouts if x.lane]
    array_bytes = sum(min(x.length, shape.longest) * x.itemsize for x in moving)
    per_line = _LINE // lead.itemsize
    if lead.length > 1 and 0 < abs(lead.lane) < abs(lead.step):
        # Each row of a tile is a separate trip to memory, so rows should be long.
        lanes = TUNE["wide"] // max(lowered.scratch_bytes, 1)
        fewest = TUNE["row"] // lead.itemsize if across else per_line
        lanes = min(lanes, 8192 // lead.itemsize)
    else:
        lanes = TUNE["l1"] // max(lowered.scratch_bytes + array_bytes, 1)
        fewest = max(per_line, 32) if across else 4 if shape.lane_bytes <= _L1 else 1
    return Tiling(lowered, across, max(lanes // fewest, 1) * fewest, fewest)


def choose_tiling(
    graph: Graph, arrays: list[Array], chunk: int | None = None
) -> tuple[Tiling, Walker]:
    """`arrays` are the operands and then the outputs."""
    walker = Walker(arrays)
    tiling = _choose(graph, walker.layouts(), walker.largest, min(walker.width, 64), chunk)
    return tiling, walker


def run_tiles(
    tiling: Tiling, walker: Walker, errors: FloatErrors, chunks: Array | None = None
) -> None:
    lowered, width = tiling.lowered, walker.width
    pieces = walker.rows * (1 if chunks is None else len(chunks) - 1)
    threads = threads_for(pieces * width * lowered.work)
    lanes = min(tiling.lanes, width)
    if pieces * width < 4 * threads * lanes and threads > 1:
        # Cut the rows finer, so that every thread gets the same number of tiles.
        tiles = -(-width // lanes)
        tiles = -(-tiles * pieces // threads) * threads // pieces
        unit = tiling.fewest_lanes if width >= tiles * tiling.fewest_lanes else 1
        lanes = (
            min(width, -(-width // (tiles * unit)) * unit)
            if unit > 1 or not tiling.across
            else lanes
        )
    met = Run(lowered.program, walker, lanes, chunks).finish(threads, lanes * lowered.work)
    if met:
        for (name, quiet), bits in zip(lowered.warnings, met, strict=True):
            errors.add(name, bits & ~quiet)
