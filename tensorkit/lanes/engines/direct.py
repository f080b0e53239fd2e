"""Run one routine on arrays where they lie, for work that a graph would wrap in copies."""

from collections.abc import Sequence
from functools import lru_cache

from tensorkit._core.arrays import Array, DType
from tensorkit._core.threads import threads_for
from tensorkit._kernels.lanes import Program, Run, Walker
from tensorkit.lanes.engines.assembler import Assembler

# A tile's elements, or the bytes of each of its rows if lanes lie side by side (bench_named.py).
_TILE_ELEMENTS = 1 << 14
_ROW_BYTES = 512


@lru_cache(maxsize=256)
def _program(routine: str, lanes: tuple[tuple[DType, int], ...]) -> Program:
    asm = Assembler(across=False, chunk=None)
    places = [asm.new(dtype, length) for dtype, length in lanes]
    for operand, place in enumerate(places):
        place.buffer.operand = operand
    asm.call(routine, places[-1], *places[:-1])
    return asm.assemble(len(lanes) - 1, len(lanes))[0]


def run_routine(routine: str, target: Array, operands: Sequence[Array], cost: int) -> int:
    """Update `target`, and return the floating-point errors met. A lane takes `cost` steps.

    The arrays are lanes, aligned and in native byte order, and none overlaps `target`.
    """
    arrays = [*operands, target]
    walker = Walker(arrays)
    apart, step = walker.layouts()[-1][:2]
    side_by_side = abs(apart) < abs(step)
    lanes = _ROW_BYTES // target.itemsize if side_by_side else 1 + _TILE_ELEMENTS // cost
    program = _program(routine, tuple([(x.dtype, x.shape[-1]) for x in arrays]))
    threads = threads_for(walker.rows * walker.width * cost)
    met = Run(program, walker, lanes, None).finish(threads, lanes * cost)
    return met[0] if met else 0
