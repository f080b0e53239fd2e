"""The way into the graph engines: fuse what has instructions, and batch the rest."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._kernels import memory
from tensorkit.lanes.engines import batched, fused
from tensorkit.lanes.float_errors import FloatErrors
from tensorkit.lanes.graph import Graph
from tensorkit.lanes.layout import blocks

# An update in place goes through a buffer of this size, which stays in the cache.
_UPDATE_BYTES = 4 << 20


@lru_cache(maxsize=512)
def pruned(graph: Graph) -> tuple[Graph, list[int]]:
    """`graph` without its unused nodes, and which of its operands that leaves."""
    live, sources = graph.extract(graph.outputs)
    return live, [graph.nodes[source].params for source in sources]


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
    errors = FloatErrors()
    if not all(out.size for out in outs):
        filled = [index for index, out in zip(graph.outputs, outs, strict=True) if out.size]
        graph, outs = Graph(graph.nodes, filled), [out for out in outs if out.size]
    if not outs:
        return errors
    graph, used = pruned(graph)
    live = [operands[position] for position in used]
    if in_place and not set(used).isdisjoint(in_place):
        _update(graph, live, outs, fuse, errors)
    else:
        _run(graph, live, outs, fuse, errors)
    return errors


def _run(
    graph: Graph, operands: Sequence[Array], outs: Sequence[Array], fuse: bool, errors: FloatErrors
) -> None:
    if fuse and fused.first_unfused(graph) is None:
        fused.run(graph, operands, outs, errors)
    else:
        batched.run(graph, operands, outs, errors, fuse=fuse)


def _update(
    graph: Graph, operands: Sequence[Array], outs: Sequence[Array], fuse: bool, errors: FloatErrors
) -> None:
    lane_bytes = sum(out.shape[-1] * out.itemsize for out in outs)
    for block in blocks(outs[0].shape[:-1], math.ceil(_UPDATE_BYTES / lane_bytes)):
        buffers = [memory.allocate_with(np.empty_like, out[block]) for out in outs]
        _run(graph, [x if x.ndim == 1 else x[block] for x in operands], buffers, fuse, errors)
        for out, buffer in zip(outs, buffers, strict=True):
            out[block] = buffer
