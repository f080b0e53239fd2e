"""Choose the tiles and the threads for a graph that has loops."""

import math
from collections.abc import Sequence

from tensorkit._core.arrays import Array
from tensorkit._core.threads import threads_for
from tensorkit._kernels import runtime
from tensorkit._kernels.lanes import LoopRun, Run, Walker
from tensorkit.lanes.engines.lowering import Access, lower
from tensorkit.lanes.engines.tiling import Layout, Runner
from tensorkit.lanes.graph.float_errors import FloatErrors
from tensorkit.lanes.graph.loops import LOOP
from tensorkit.lanes.graph.nodes import Graph

_L2 = runtime.cache_sizes[1]

# Tuned on benchmarks/bench_loops.py. A wider tile spends less on calling each step, until its rows
# outgrow L1. Scratch may outgrow L2 a little, since a body touches few rows of it at a time.
_WIDEST_TILE = 256
_TILE_BYTES = 2 * _L2
_VECTOR_LANES = 32
# A lane up to the first size is turned to lie across the tile. One up to the second is copied even
# if it does, so that the lanes of a loop can be swapped.
_LONGEST_TURNED, _LONGEST_COPIED = 4096, 128
_LIKELY_TRIPS = 64
# What a step costs for a lane on its own, in elements streamed.
_LONE_STEP = 32


def _access(layout: Layout, is_output: bool) -> Access:
    if not (layout.native and layout.aligned):
        return Access.UNALIGNED if layout.native else Access.SWAPPED
    if layout.lane == 0:
        return Access.DIRECT if is_output else Access.SHARED
    longest = _LONGEST_COPIED if layout.lane == layout.itemsize else _LONGEST_TURNED
    return Access.STRIDED if layout.length * layout.itemsize <= longest else Access.DIRECT


def _steps(graph: Graph) -> int:
    """About how many steps a lane takes."""
    loops = (node.params for node in graph.nodes if node.op is LOOP)
    return len(graph.nodes) + sum((most or _LIKELY_TRIPS) * _steps(body) for body, most in loops)


def prepare(graph: Graph, operands: Sequence[Array], outs: Sequence[Array]) -> Runner:
    walker = Walker([*operands, *outs])
    layouts = [Layout(*fields) for fields in walker.layouts()]
    access = tuple(_access(layout, i >= len(operands)) for i, layout in enumerate(layouts))
    program, scratch_bytes, work, blames = lower(graph, True, access, None)
    rows, width = walker.rows, walker.width
    total = rows * (width * work + max(width, _LONE_STEP) * _steps(graph))
    widest = min(_WIDEST_TILE, max(_TILE_BYTES // max(scratch_bytes, 1), 1))

    def run(operands: Sequence[Array], outs: Sequence[Array], errors: FloatErrors) -> None:
        threads = threads_for(total)
        tiles = math.ceil(math.ceil(width / widest) * rows / threads) * threads
        lanes = math.ceil(width / max(tiles // rows, 1))
        if lanes > _VECTOR_LANES:
            lanes = math.ceil(lanes / _VECTOR_LANES) * _VECTOR_LANES
        met = LoopRun(Run(program, Walker([*operands, *outs]), lanes, None)).finish(threads)
        for blame, bits in zip(blames, met, strict=True) if met else ():
            blame.assign(bits, errors)

    return run
