"""Running the gradient of a lane graph over many lanes. It knows only arrays.

As in the engines, an operand is either lanes or a 1-D vector that every lane shares.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tensorkit._core.arrays import Array, DType, native
from tensorkit._core.caches import cached
from tensorkit._core.devices import apply_at
from tensorkit._core.options import current_options
from tensorkit._kernels import memory
from tensorkit.autograd.absorbing import absorbing, zeros_absorb
from tensorkit.autograd.lane_gradients.adjoints import Backward, backward_of
from tensorkit.autograd.layout import Index
from tensorkit.lanes.engines.execute import execute, pruned
from tensorkit.lanes.engines.layout import blocks
from tensorkit.lanes.graph.float_errors import FloatErrors
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node
from tensorkit.lanes.graph.primitives import SLICE
from tensorkit.ops import linalg, reductions

# Gradients that are summed over lanes wait in buffers of this size.
# Tuned on benchmarks/bench_lane_gradients.py.
_BLOCK_BYTES = 8 << 20
# Lanes that interleave in memory are taken this many at once, at least, to use whole cache lines.
_FEWEST_INTERLEAVED = 64
_SHORTEST_HOISTED = 16  # A shorter vector costs less to compute for every lane than to `hoist`.


def _execute(graph: Graph, operands: Sequence[Array], outs: Sequence[Array]) -> FloatErrors:
    return execute(graph, operands, outs, fuse=current_options().engine != "batched")


@cached()
def _split(graph: Graph, is_shared: tuple[bool, ...]) -> tuple[Graph, Graph]:
    """The two graphs of `hoist`."""
    shared: list[bool] = []
    for node in graph.nodes:
        same = is_shared[node.params] if node.op is INPUT else all(shared[a] for a in node.args)
        shared.append(same and node.dtype.kind in "biuf")

    def pays(index: int) -> bool:
        node = graph.nodes[index]
        return shared[index] and node.op not in (INPUT, SLICE) and node.length >= _SHORTEST_HOISTED

    hoisted = list(filter(pays, graph.extract(graph.outputs, pays)[1]))
    nodes = list(graph.nodes)
    for number, index in enumerate(hoisted, len(is_shared)):
        nodes[index] = Node(INPUT, (), number, nodes[index].dtype, nodes[index].length)
    return Graph(graph.nodes, hoisted), Graph(nodes, graph.outputs)


def hoist(graph: Graph, operands: Sequence[Array]) -> tuple[Graph, Graph, list[Array]]:
    """Take out the vectors that are the same for every lane, such as a transposed matrix.

    Returns their graph, the graph of the rest, and their values, which are its further operands.
    """
    once, rest = _split(graph, tuple(operand.ndim == 1 for operand in operands))
    nodes = [once.nodes[index] for index in once.outputs]
    values = [memory.empty((1, node.length), node.dtype) for node in nodes]
    _execute(once, operands, values).report()
    return once, rest, [value[0] for value in values]


def plan(
    graph: Graph, operands: Sequence[Array], given: Sequence[DType | None], wanted: Sequence[int]
) -> Backward:
    shared = tuple(position for position in wanted if operands[position].ndim == 1)
    return backward_of(graph, tuple(given), tuple(wanted), shared, zeros_absorb())


def pull_back(
    graph: Graph,
    operands: Sequence[Array],
    grads: Sequence[Array | None],
    totals: Mapping[int, Array],
    numbers: Array | None = None,
) -> None:
    """Put the gradients of the lanes `numbers` (None: all) into `totals`, by operand.

    A total with a row for every lane is overwritten there. One that is 1-D, or broadcast over the
    lanes, is added to.
    """
    given = [grad for grad in grads if grad is not None]
    outer = given[0].shape[:-1]
    dtypes = [None if grad is None else native(grad.dtype) for grad in grads]
    backward = plan(graph, operands, dtypes, list(totals))
    inputs = [*operands, *given, *backward.constants]
    _, rest, hoisted = hoist(backward.graph, inputs)
    inputs += hoisted

    for position, total in totals.items():
        if position not in backward.vectors and total.shape[:-1] == outer:
            total[... if numbers is None else np.unravel_index(numbers, outer)] = 0
    vectors = [totals[position] for position in backward.vectors]
    matrices = [totals[position] for position in backward.matrices]
    if not rest.outputs:
        return
    if numbers is None:
        _run_all(rest, inputs, vectors, matrices, outer)
    else:
        _run_some(rest, inputs, vectors, matrices, outer, numbers)


def _is_lane_operand(node: Node, inputs: Sequence[Array]) -> bool:
    return node.op is INPUT and inputs[node.params].ndim > 1


def _outputs(
    graph: Graph, inputs: Sequence[Array], index: Index, like: Array, outs: Mapping[int, Array]
) -> list[Array]:
    """The outputs for the lanes at `index`: in `outs` if there, else laid out like `like`."""
    used = pruned(graph)[1]
    block = [x[index] if x.ndim > 1 and i in used else x for i, x in enumerate(inputs)]
    found, computed = [], {}
    for number, output in enumerate(graph.outputs):
        node = graph.nodes[output]
        if number not in outs and _is_lane_operand(node, inputs):
            found.append(block[node.params])  # The gradient of a bias needs no copy.
            continue
        if (out := outs.get(number)) is None:
            shape = (*like.shape[:-1], node.length)
            out = memory.allocate_with(np.empty_like, like, node.dtype, "K", False, shape)
        found.append(out)
        computed[number] = out
    _execute(_keeping(graph, tuple(computed)), block, list(computed.values()))
    return found


@cached()
def _keeping(graph: Graph, outputs: tuple[int, ...]) -> Graph:
    return Graph(graph.nodes, (graph.outputs[number] for number in outputs))


def _lanes_per_block(graph: Graph, outputs: Sequence[int]) -> int:
    nodes = [graph.nodes[index] for index in outputs]
    lane_bytes = sum(node.length * node.dtype.itemsize for node in nodes)
    # A power of two, so that blocks of interleaved lanes start on cache lines.
    return 1 << max((_BLOCK_BYTES // max(lane_bytes, 1)).bit_length() - 1, 0)


def _run_all(
    graph: Graph,
    inputs: Sequence[Array],
    vectors: Sequence[Array],
    matrices: Sequence[Array],
    outer: tuple[int, ...],
) -> None:
    direct = {i: total for i, total in enumerate(vectors) if total.shape[:-1] == outer}
    summed = (index for number, index in enumerate(graph.outputs) if number not in direct)
    buffered = [index for index in summed if not _is_lane_operand(graph.nodes[index], inputs)]
    lanes = [x for x in inputs if x.shape[:-1] == outer]
    like = max(lanes, key=lambda x: (0 not in x.strides, x.size))
    step = _lanes_per_block(graph, buffered) if buffered else math.prod(outer)
    if abs(like.strides[-1]) > like.itemsize:
        step = max(step, _FEWEST_INTERLEAVED)
    for block in blocks(outer, step):
        outs = {number: total[block] for number, total in direct.items()}
        found = _outputs(graph, inputs, block, like[block], outs)
        for number, total in enumerate(vectors):
            if number not in direct:
                _add_lanes(_part_of(total, block), found[number])
        _add_products(matrices, found[len(vectors) :])


def _run_some(
    graph: Graph,
    inputs: Sequence[Array],
    vectors: Sequence[Array],
    matrices: Sequence[Array],
    outer: tuple[int, ...],
    numbers: Array,
) -> None:
    lanes = [index for index, node in enumerate(graph.nodes) if _is_lane_operand(node, inputs)]
    step = _lanes_per_block(graph, [*lanes, *graph.outputs])
    for start in range(0, numbers.size, step):
        part = numbers[start : start + step]
        index = np.unravel_index(part, outer)
        found = _outputs(graph, inputs, index, part[:, None], {})
        for total, grad in zip(vectors, found, strict=False):
            if total.shape[:-1] == outer:
                total[index] = grad
            elif total.size == total.shape[-1]:
                _add_lanes(total.reshape(-1), grad)
            else:
                rows = (i * (size > 1) for i, size in zip(index, total.shape, strict=False))
                apply_at(np.add, total, tuple(rows), grad)
        _add_products(matrices, found[len(vectors) :])


def _part_of(total: Array, block: tuple[int | slice, ...]) -> Array:
    """The view of a broadcast `total` that the lanes of `block` add to."""
    if total.ndim == 1:
        return total
    whole = (slice(None) if isinstance(i, slice) else 0 for i in block)
    return total[
        tuple(i if n > 1 else w for i, w, n in zip(block, whole, total.shape, strict=False))
    ]


def _add_lanes(total: Array, grad: Array) -> None:
    shape = (1,) * (grad.ndim - total.ndim) + total.shape
    for axis in range(grad.ndim - 1):
        if grad.shape[axis] != shape[axis]:
            wider = None if grad.dtype == total.dtype else total.dtype
            grad = reductions.sum(grad, axis, wider, keepdims=True)
    total += grad.reshape(total.shape)


def _add_products(totals: Sequence[Array], factors: Sequence[Array]) -> None:
    rows = [factor.reshape(-1, factor.shape[-1]) for factor in factors]
    for total, left, right in zip(totals, rows[::2], rows[1::2], strict=True):
        total += absorbing(linalg.gemm)(left, right, trans_a=True, dtype=total.dtype).reshape(-1)
