"""The way into the graph engines: fuse what has instructions, and batch the rest."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.caches import cached
from tensorkit._core.plans import per_layout
from tensorkit._kernels import memory
from tensorkit.lanes.engines import batched, footprint, fused, streaming
from tensorkit.lanes.engines.layout import blocks, in_block
from tensorkit.lanes.engines.tiling import Runner
from tensorkit.lanes.graph.float_errors import FloatErrors
from tensorkit.lanes.graph.loops import has_loops, without_idle_state
from tensorkit.lanes.graph.nodes import Graph

# An update in place goes through a buffer of this size, which stays in the cache.
_UPDATE_BYTES = 4 << 20

PlannedRun = Callable[[Sequence[Array], Sequence[Array]], FloatErrors]


@cached()
def pruned(graph: Graph) -> tuple[Graph, list[int]]:
    """`graph` without its unused nodes, and which of its operands that leaves."""
    live, sources = without_idle_state(graph).extract(graph.outputs)
    return live, [graph.nodes[source].params for source in sources]


@cached()
def outgrows_numpy(graph: Graph) -> bool:
    """Whether the engines would hold far more for a single lane than NumPy does.

    They take like steps together, so the rounds of a Python loop may all be under way at once.
    """
    if sum(map(footprint.bytes_of, graph.nodes)) <= footprint.TEMPORARY_BYTES or has_loops(graph):
        return False
    fuses = fused.first_unfused(graph) is None
    held = streaming.temporary_bytes(graph) if fuses else batched.temporary_bytes(graph, True)
    return held > 2 * (footprint.TEMPORARY_BYTES + footprint.in_numpy(graph))


def execute(
    graph: Graph,
    operands: Sequence[Array],
    outs: Sequence[Array],
    *,
    fuse: bool = True,
    in_place: Sequence[int] = (),
) -> FloatErrors:
    """Fill `outs` with the outputs of `graph`, and return the floating-point errors met.

    Operands are 1-D constants, or lanes with the same leading dimensions as `outs`. Outs overlap
    nothing, except that an out may be the very lanes of an operand listed in `in_place`.
    """
    return _cached_plan([*operands, *outs], graph, fuse, tuple(in_place))(operands, outs)


@per_layout
def _cached_plan(
    arrays: list[Array], graph: Graph, fuse: bool, in_place: Sequence[int]
) -> PlannedRun:
    count = len(arrays) - len(graph.outputs)
    return plan(graph, arrays[:count], arrays[count:], fuse, in_place)


def plan(
    graph: Graph,
    operands: Sequence[Array],
    outs: Sequence[Array],
    fuse: bool,
    in_place: Sequence[int],
) -> PlannedRun:
    """`execute` for any arrays that lie as these do, with its choices made. It keeps none."""
    filled = [position for position, out in enumerate(outs) if out.size]
    if not filled:
        return lambda operands, outs: FloatErrors()
    if len(filled) < len(outs):
        graph = Graph(graph.nodes, [graph.outputs[position] for position in filled])
    graph, used = pruned(graph)
    overwrites = not set(used).isdisjoint(in_place)
    live = [operands[i] for i in used], [outs[i] for i in filled]
    runner = _runner(graph, *live, fuse, overwrites)

    def run(operands: Sequence[Array], outs: Sequence[Array]) -> FloatErrors:
        errors = FloatErrors()
        runner([operands[i] for i in used], [outs[i] for i in filled], errors)
        return errors

    return run


def _runner(
    graph: Graph, operands: Sequence[Array], outs: Sequence[Array], fuse: bool, overwrites: bool
) -> Runner:
    fuses = fuse and fused.first_unfused(graph) is None
    if fuses and not overwrites:
        return fused.prepare(graph, operands, outs)
    if fuses and (runner := fused.prepare_in_place(graph, operands, outs)):
        return runner
    general = partial(fused.run, graph) if fuses else partial(batched.run, graph, fuse=fuse)
    return partial(_through_buffers, general) if overwrites else general


def _through_buffers(
    runner: Runner, operands: Sequence[Array], outs: Sequence[Array], errors: FloatErrors
) -> None:
    lane_bytes = sum(out.shape[-1] * out.itemsize for out in outs)
    for block in blocks(outs[0].shape[:-1], math.ceil(_UPDATE_BYTES / lane_bytes)):
        buffers = [memory.allocate_with(np.empty_like, out[block]) for out in outs]
        runner(in_block(operands, block), buffers, errors)
        for out, buffer in zip(outs, buffers, strict=True):
            out[block] = buffer
