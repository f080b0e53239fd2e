"""Long lanes: run a graph in stages that end at its reductions, each over chunks of the lanes.

Scratch then stays the size of a chunk, and a single lane can use every core. Chunks are subtrees
of NumPy's pairwise sum, so the results are the same as without them, bit for bit. What one stage
stores for another is held for a block of lanes at a time.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.caches import cached
from tensorkit._core.plans import per_layout
from tensorkit._core.threads import get_num_threads
from tensorkit._kernels import memory, runtime
from tensorkit.lanes.engines.footprint import TEMPORARY_BYTES, bytes_of, last_uses, peak_bytes
from tensorkit.lanes.engines.instructions import name_in_warnings
from tensorkit.lanes.engines.layout import blocks, in_block
from tensorkit.lanes.engines.scans import CHUNKED_SCAN, neutral_start, with_chunked_scans, with_ends
from tensorkit.lanes.engines.tiling import Runner, Tiling, choose_tiling, shape_of
from tensorkit.lanes.graph.float_errors import FloatErrors
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node
from tensorkit.lanes.graph.primitives import REDUCE, SLICE

_L2 = runtime.cache_sizes[1]
_CHUNK_BYTES = _L2 // 4
_LONG = 1024  # Shorter vectors are never cut.
_VERY_LONG = 1 << 16
_SHORTEST_CHUNK = 256  # More than a leaf of the pairwise sum, even when cut unevenly.
_STAGE_WORK = 1 << 19  # Additions that take about twice as long as setting up a stage.
# Lanes that lie side by side are scanned a vector at a time, so each stage can afford to do it
# again. To store their scans would take blocks of so few lanes that most of each line went unused.
_FEWEST_FOR_CHUNKED_SCANS = 8
_EXTREME_OF = {np.argmin: np.min, np.argmax: np.max}


class _Stage(NamedTuple):
    """`graph` computes the nodes `targets` from the nodes `sources`."""

    graph: Graph
    sources: Sequence[int]
    targets: Sequence[int]
    length: int | None  # Of its vectors, if they can be cut into chunks.


def pays(graph: Graph, tiling: Tiling) -> bool:
    """Whether tiles of whole lanes would outgrow the cache, or be too few for the threads."""
    shape = shape_of(graph)
    if shape.longest <= _LONG:
        return False
    scratch = sum(tiling.lowered.program.slots) * min(tiling.fewest_lanes, tiling.width)
    if shape.wanted_order is not None:  # Such steps cannot be cut, and would store whole arrays.
        return scratch > 16 * _L2 and shape.longest >= _VERY_LONG
    if scratch > 4 * _L2:
        return True
    lanes, threads = tiling.rows * tiling.width, get_num_threads()
    few_tiles = threads > 1 and lanes < 2 * threads * tiling.fewest_lanes
    worth_stages = lanes * tiling.lowered.work > _STAGE_WORK * len(_stages(graph))
    return few_tiles and shape.longest > 8 * _LONG and worth_stages


def _is_chunked_reduction(node: Node) -> bool:
    return node.op is REDUCE and node.length == 1 and node.params is not np.prod


@cached()
def _stages(graph: Graph) -> list[_Stage]:
    """Elementwise steps are computed again by each stage that needs them, rather than stored."""
    nodes = graph.nodes
    stored = {index for index, node in enumerate(nodes) if node.op is INPUT}
    stages: list[_Stage] = []

    def add(targets: Sequence[int], length: int | None) -> None:
        stages.append(_Stage(*graph.extract(targets, stored.__contains__), targets, length))
        stored.update(targets)

    def store(indices: Iterable[int]) -> None:
        by_length = defaultdict(list)
        for index in sorted(set(indices) - stored):
            by_length[nodes[index].length if nodes[index].length > _LONG else None].append(index)
        for length, targets in by_length.items():
            if length:
                store_short_vectors(targets)
            add(targets, length)

    def store_short_vectors(targets: Sequence[int]) -> None:
        """A chunked stage holds only scalars and chunks: store the scalars made from others."""
        part, _ = graph.extract(targets, stored.__contains__)
        if any(1 < node.length <= _LONG for node in part.nodes):
            _, ends = graph.extract(
                targets, lambda i: i in stored or (nodes[i].length == 1 and i not in targets)
            )
            store(ends)

    # A barrier is a step that cannot go chunk by chunk. Its level counts the barriers before it.
    levels: list[int] = []
    barriers = defaultdict(list)
    for index, node in enumerate(nodes):
        level = max((levels[arg] for arg in node.args), default=0)
        longest = max(nodes[i].length for i in (index, *node.args))
        goes_in_chunks = node.op.elementwise or node.op in (INPUT, CHUNKED_SCAN)
        is_barrier = longest > _LONG and not goes_in_chunks
        levels.append(level + is_barrier)
        if is_barrier:
            barriers[level].append(index)

    for level in sorted(barriers):
        reductions = defaultdict(list)
        for index in barriers[level]:
            if _is_chunked_reduction(nodes[index]):
                reductions[nodes[nodes[index].args[0]].length].append(index)
            else:
                store(nodes[index].args)
                add([index], None)
        for length, targets in reductions.items():
            store_short_vectors(targets)
            add(targets, length)
    store(graph.outputs)
    return stages


@cached(64)
def _boundaries(length: int, longest: int) -> tuple[Array, int]:
    """Cut as NumPy's pairwise sum does, to one depth, into chunks of at most about `longest`."""
    cuts = np.array([0, length])
    while (sizes := np.diff(cuts)).max() > longest:
        cuts = np.sort(np.concatenate([cuts, cuts[:-1] + sizes // 16 * 8]))
    return cuts, int(sizes.max())


@cached()
def _on_chunks(graph: Graph, length: int, chunk: int) -> Graph:
    """`graph` for one chunk. Each position of an extreme gains an output: the extreme itself."""
    nodes = [node._replace(length=chunk) if node.length == length else node for node in graph.nodes]
    outputs = list(graph.outputs)
    for node in [nodes[index] for index in graph.outputs]:
        if node.op is REDUCE and node.params in _EXTREME_OF:
            outputs.append(len(nodes))
            dtype = nodes[node.args[0]].dtype
            nodes.append(node._replace(params=_EXTREME_OF[node.params], dtype=dtype))
    return Graph(nodes, outputs)


def _is_view(stage: _Stage) -> bool:
    nodes = stage.graph.nodes
    return len(nodes) == 2 and nodes[1].op is SLICE


@cached()
def _expiring(graph: Graph) -> list[list[int]]:
    return last_uses([(stage.sources, stage.targets) for stage in _stages(graph)], graph.outputs)


@cached()
def temporary_bytes(graph: Graph) -> int:
    """The most that the stages store for one lane at once, beside the outputs."""
    bases: dict[int, int] = {}  # Of views, which take no memory but keep their base alive.
    steps, partials = [], 0
    for stage in _stages(graph):
        sources = [bases.get(index, index) for index in stage.sources]
        if _is_view(stage):
            bases[stage.targets[0]] = sources[0]
            continue
        steps.append((sources, stage.targets))
        if stage.length:  # A reduction stores a result, and perhaps its position, for each chunk.
            count = len(stage.targets) + sum(n.op is CHUNKED_SCAN for n in stage.graph.nodes)
            partials = max(partials, 32 * count * stage.length // _SHORTEST_CHUNK)
    sizes = {index: bytes_of(node) for index, node in enumerate(graph.nodes)}
    sizes.update(dict.fromkeys(graph.outputs, 0))
    kept = [bases.get(index, index) for index in graph.outputs]
    return partials + peak_bytes(steps, sizes.__getitem__, kept)


def _each_stage(
    graph: Graph,
    operands: Sequence[Array],
    outs: Sequence[Array],
    visit: Callable[[_Stage, list[Array], list[Array]], None],
) -> list[Array]:
    """Visit the stages with the arrays that each reads and fills. Returns the graph's outputs."""
    nodes = graph.nodes
    values = {i: operands[node.params] for i, node in enumerate(nodes) if node.op is INPUT}
    homes = dict(zip(graph.outputs, outs, strict=True))
    like = _longest([*operands, *outs])
    for stage, expiring in zip(_stages(graph), _expiring(graph), strict=True):
        if _is_view(stage):
            (index,), (source,) = stage.targets, stage.sources
            values[index] = SLICE.batched(nodes[index], values[source])
        else:
            for index in stage.targets:
                values[index] = homes[index] if index in homes else _new_lanes(like, nodes[index])
            visit(stage, [values[i] for i in stage.sources], [values[i] for i in stage.targets])
        for index in expiring:
            del values[index]
    return [values[index] for index in graph.outputs]


def _longest(arrays: Sequence[Array]) -> Array:
    return max([x for x in arrays if x.ndim > 1], key=lambda x: x.shape[-1])


def _side_by_side(like: Array) -> int:
    """About how many lanes lie between two elements of one."""
    return min(math.prod(like.shape[:-1]), abs(like.strides[-1]) // like.itemsize) or 1


def _new_per_chunk(like: Array, count: int, node: Node) -> Array:
    """`count` elements for each lane, with neighbouring lanes side by side."""
    return memory.empty((count, *like.shape[:-1]), node.dtype).transpose((*range(1, like.ndim), 0))


def _new_lanes(like: Array, node: Node) -> Array:
    shape = (*like.shape[:-1], node.length)
    return memory.allocate_with(np.empty_like, like, node.dtype, "K", False, shape)


def prepare(graph: Graph, operands: Sequence[Array], outs: Sequence[Array]) -> Runner:
    outer, arrays = outs[0].shape[:-1], [*operands, *outs]
    like = _longest(arrays)
    if _side_by_side(like) >= _FEWEST_FOR_CHUNKED_SCANS:
        graph = with_chunked_scans(graph, _LONG)
    most_lanes = _lanes_per_block(graph, like)
    if math.prod(outer) <= most_lanes:
        return _prepare_block(arrays, graph)

    def run(operands: Sequence[Array], outs: Sequence[Array], errors: FloatErrors) -> None:
        for block in blocks(outer, most_lanes):
            sources, results = in_block(operands, block), in_block(outs, block)
            _prepare_block([*sources, *results], graph)(sources, results, errors)

    return run


def _lanes_per_block(graph: Graph, like: Array) -> int:
    """Each thread adds room for two copies of a lane, so that long sorts can keep all busy."""
    threads = get_num_threads()
    room = TEMPORARY_BYTES + 2 * threads * like.shape[-1] * like.itemsize
    lanes = room // max(temporary_bytes(graph), 1)
    return lanes // threads * threads or lanes or 1


@per_layout
def _prepare_block(arrays: list[Array], graph: Graph) -> Runner:
    like, count = _longest(arrays), len(arrays) - len(graph.outputs)
    runners: list[Runner] = []

    def add_runner(stage: _Stage, sources: list[Array], results: list[Array]) -> None:
        runners.append(_prepare_stage(stage, sources, results, like))

    _each_stage(graph, arrays[:count], arrays[count:], add_runner)

    def run(operands: Sequence[Array], outs: Sequence[Array], errors: FloatErrors) -> None:
        each = iter(runners)
        values = _each_stage(graph, operands, outs, lambda _, xs, ys: next(each)(xs, ys, errors))
        for out, value in zip(outs, values, strict=True):
            if value is not out:
                out[...] = value

    return run


def _prepare_stage(
    stage: _Stage, sources: list[Array], results: list[Array], like: Array
) -> Runner:
    if stage.length is None:
        return choose_tiling(stage.graph, sources + results).run
    fitting = _CHUNK_BYTES // (like.itemsize * min(_side_by_side(like), 512))
    cuts, chunk = _boundaries(stage.length, max(fitting, _SHORTEST_CHUNK))
    graph = _on_chunks(stage.graph, stage.length, chunk)
    nodes = [graph.nodes[index] for index in graph.outputs]
    if nodes[0].length == chunk:
        return _prepare_chunks(graph, sources, results, cuts, chunk)
    partials = [_new_per_chunk(results[0], len(cuts) - 1, node) for node in nodes]
    run_chunks = _prepare_chunks(graph, sources, partials, cuts, chunk)

    def reduce(sources: Sequence[Array], results: Sequence[Array], errors: FloatErrors) -> None:
        partials = [_new_per_chunk(results[0], len(cuts) - 1, node) for node in nodes]
        run_chunks(sources, partials, errors)
        extremes = iter(partials[len(results) :])
        for node, parts, result in zip(nodes, partials, results, strict=False):
            if node.params is np.sum:
                with errors.collecting(name_in_warnings(node), node.quiet):
                    while parts.shape[-1] > 1:
                        parts = parts[..., 0::2] + parts[..., 1::2]
                result[...] = parts
            elif node.params in _EXTREME_OF:
                best = node.params(next(extremes), axis=-1, keepdims=True)
                result[...] = cuts[best] + np.take_along_axis(parts, best, -1)
            else:
                result[...] = node.params(parts, axis=-1, keepdims=True)

    return reduce


def _prepare_chunks(
    graph: Graph, sources: list[Array], results: list[Array], cuts: Array, chunk: int
) -> Runner:
    scans = [node for node in graph.nodes if node.op is CHUNKED_SCAN]

    def with_arrays_of_ends(
        sources: Sequence[Array], results: Sequence[Array]
    ) -> tuple[list[Array], list[Array]]:
        ends = [_new_per_chunk(results[0], len(cuts), scan) for scan in scans]
        for scan, array in zip(scans, ends, strict=True):
            array[..., 0] = neutral_start(scan)
        return [*sources, *(x[..., :-1] for x in ends)], [*results, *(x[..., 1:] for x in ends)]

    operands, outs = with_arrays_of_ends(sources, results)
    tiling = choose_tiling(with_ends(graph, len(sources)), operands + outs, chunk)
    return lambda xs, ys, errors: tiling.run(*with_arrays_of_ends(xs, ys), errors, cuts)
