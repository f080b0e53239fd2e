"""Run one routine on arrays where they lie, for work that a graph would wrap in copies."""

import math
from collections.abc import Sequence

from tensorkit._core.arrays import Array
from tensorkit._core.plans import per_layout
from tensorkit._core.threads import threads_for
from tensorkit._kernels import runtime
from tensorkit._kernels.lanes import Program, Run, Walker
from tensorkit.lanes.engines.assembler import Assembler

# A tile's elements, or the bytes of each of its rows if lanes lie side by side (bench_named.py).
_TILE_ELEMENTS = 1 << 14
_ROW_BYTES = 512

# How many elements to have on their way from memory, when a lane is too long for the cache.
_FETCHED_EARLY = 48
_L2 = runtime.cache_sizes[1]


@per_layout
def _plan(
    arrays: list[Array], routine: str, cost: int, param: int, indexed: int | None
) -> tuple[Program, int, bool]:
    """The program, the lanes of a tile, and whether threads may share a narrower row."""
    walker = Walker(arrays)
    apart, step = walker.layouts()[-1][:2]
    side_by_side = walker.width > 1 and abs(apart) < abs(step)
    lanes = _ROW_BYTES // arrays[-1].itemsize if side_by_side else 1 + _TILE_ELEMENTS // cost
    together = min(lanes, walker.width) if side_by_side else 1
    distant = False
    if indexed is not None:
        distant = together * arrays[indexed].shape[-1] * arrays[indexed].itemsize > _L2
        param = math.ceil(_FETCHED_EARLY / together) if distant else 0

    asm = Assembler(across=False, chunk=None)
    places = [asm.new(x.dtype, x.shape[-1]) for x in arrays]
    for operand, place in enumerate(places):
        place.buffer.operand = operand
    asm.call(routine, places[-1], *places[:-1], param=param)
    return asm.assemble(len(arrays) - 1, len(arrays))[0], lanes, distant or not side_by_side


def run_routine(
    routine: str,
    operands: Sequence[Array],
    target: Array,
    cost: int,
    *,
    param: int = 0,
    indexed: int | None = None,
) -> int:
    """Update `target`, and return the floating-point errors met. A lane takes `cost` steps.

    The arrays are lanes, aligned and in native byte order, and none overlaps `target`. A gather or
    scatter names the one that is `indexed`, and its parameter is then how early to fetch from it.
    """
    arrays = [*operands, target]
    program, lanes, shares_rows = _plan(arrays, routine, cost, param, indexed)
    walker = Walker(arrays)
    threads = threads_for(walker.rows * walker.width * cost)
    if shares_rows and walker.rows < threads:
        lanes = min(lanes, math.ceil(walker.width / threads))
    met = Run(program, walker, lanes, None).finish(threads, lanes * cost)
    return met[0] if met else 0
