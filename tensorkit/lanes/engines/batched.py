"""The batched engine: one NumPy or SciPy call per node, over a block of lanes.

Stretches of nodes that have instructions run fused, between the calls.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorkit._core.arrays import Array, behaved
from tensorkit._core.caches import cached
from tensorkit._core.progress import advance
from tensorkit._kernels import memory
from tensorkit.lanes.engines import fused
from tensorkit.lanes.engines.footprint import TEMPORARY_BYTES, bytes_of, peak_bytes
from tensorkit.lanes.engines.instructions import has_instruction, name_in_warnings
from tensorkit.lanes.engines.layout import blocks
from tensorkit.lanes.graph.float_errors import FloatErrors
from tensorkit.lanes.graph.nodes import INPUT, Graph

# The longest value of a block takes about this much, so a few of them stay in the cache.
_BLOCK_BYTES = 1 << 20


class _Pass(NamedTuple):
    """Compute `targets` from `sources`: through `stretch`, or else by one node's batched form."""

    stretch: Graph | None
    sources: Sequence[int]
    targets: Sequence[int]
    expired: list[int]  # Values that no later step reads.


@cached()
def _schedule(graph: Graph, fuse: bool) -> list[_Pass]:
    # Fused nodes take the earliest odd level, and the others the earliest even one.
    levels: list[int] = []
    for node in graph.nodes:
        level = max((levels[arg] for arg in node.args), default=0)
        fusable = fuse and node.op is not INPUT and has_instruction(graph, node)
        levels.append(level + (level % 2 != fusable))
    exported = {*graph.outputs}
    for node, level in zip(graph.nodes, levels, strict=True):
        exported.update(arg for arg in node.args if levels[arg] != level)

    steps = []
    for level in sorted(set(levels)):
        members = [i for i, n in enumerate(graph.nodes) if levels[i] == level and n.op is not INPUT]
        if level % 2:
            targets = [index for index in members if index in exported]
            earlier = {index for index, other in enumerate(levels) if other < level}
            steps.append(_Pass(*graph.extract(targets, earlier.__contains__), targets, []))
        else:
            steps += [_Pass(None, graph.nodes[index].args, [index], []) for index in members]
    last_reader = {source: step for step in steps for source in step.sources}
    for source in last_reader.keys() - graph.outputs:
        last_reader[source].expired.append(source)
    return steps


@cached()
def temporary_bytes(graph: Graph, fuse: bool) -> int:
    """The most that the values of one lane take at once."""
    steps = [(step.sources, step.targets) for step in _schedule(graph, fuse)]
    return peak_bytes(steps, lambda index: bytes_of(graph.nodes[index]), graph.outputs)


def run(
    graph: Graph,
    operands: Sequence[Array],
    outs: Sequence[Array],
    errors: FloatErrors,
    *,
    fuse: bool,
) -> None:
    inputs = {i: operands[node.params] for i, node in enumerate(graph.nodes) if node.op is INPUT}
    per_lane = [node for i, node in enumerate(graph.nodes) if i not in inputs or inputs[i].ndim > 1]
    widest = max([8, *map(bytes_of, per_lane)])
    fitting = TEMPORARY_BYTES // max(temporary_bytes(graph, fuse), 1)
    for block in blocks(outs[0].shape[:-1], max(1, min(1 + _BLOCK_BYTES // widest, fitting))):
        outer = outs[0][block].shape[:-1]
        rows = int(np.prod(outer))
        values: dict[int, Array] = {
            index: x[None] if x.ndim == 1 else behaved(x[block].reshape(rows, x.shape[-1]))
            for index, x in inputs.items()
        }
        for step in _schedule(graph, fuse):
            results = _run_step(graph, step, [values[index] for index in step.sources], errors)
            values.update(zip(step.targets, results, strict=True))
            for index in step.expired:
                del values[index]
        for index, out in zip(graph.outputs, outs, strict=True):
            value = values[index]
            out[block] = value.reshape(*outer, out.shape[-1]) if len(value) == rows else value[0]
        advance(rows)


def _run_step(graph: Graph, step: _Pass, sources: list[Array], errors: FloatErrors) -> list[Array]:
    targets = [graph.nodes[index] for index in step.targets]
    if step.stretch is None:
        (node,) = targets
        with errors.collecting(name_in_warnings(node), node.quiet):
            return [node.op.batched(node, *sources)]
    rows = max(map(len, sources))
    outs = [memory.empty((rows, node.length), node.dtype) for node in targets]
    fused.run(step.stretch, [np.broadcast_to(x, (rows, x.shape[1])) for x in sources], outs, errors)
    return outs
