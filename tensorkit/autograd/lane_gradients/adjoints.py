"""From the graph of a lane function to the graph of its gradient, in reverse mode.

The new graph computes the forward values again, which in cache is cheaper than storing them.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit._core.caches import cached
from tensorkit.autograd.lane_gradients import steps
from tensorkit.autograd.lane_gradients.steps import Vector, maker_of, stretched, zeros
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node
from tensorkit.lanes.graph.primitives import MATVEC, PUT, SLICE
from tensorkit.lanes.tracer.trace import Trace, Value
from tensorkit.lanes.tracer.values import array_of, lift


class Backward(NamedTuple):
    """`graph` takes the forward operands, the gradients that are given, and `constants`.

    Its outputs are a gradient for each operand in `vectors`, and then for each in `matrices` two
    vectors, whose outer product adds to that operand's gradient.
    """

    graph: Graph
    constants: Sequence[Array]
    vectors: Sequence[int]
    matrices: Sequence[int]


class _Adjoint(NamedTuple):
    """A gradient, and where its value was used at all (None: everywhere). Length 1 broadcasts.

    An element that `where` or an index left out has a gradient of zero even if it is NaN.
    """

    grad: Vector
    used: Vector | None = None


def _adjoint(grad: Vector, used: Vector | None) -> _Adjoint:
    everywhere = used is None or (used.is_constant and used.value.constant.all())
    return _Adjoint(grad, None if everywhere else used)


def _add(a: _Adjoint, b: _Adjoint) -> _Adjoint:
    return _adjoint(a.grad + b.grad, None if a.used is None or b.used is None else a.used | b.used)


def _total(x: Vector, length: int) -> Vector:
    """The sum of `x` stretched to `length`."""
    if x.size == 1:
        return (x.astype(np.float64) * length).astype(x.dtype)
    if (maker := maker_of(x)) and maker.name == "negative":
        return -_total(array_of(Value(maker.args[0], x.dtype, length)), length)
    return x.sum(keepdims=True)


def _only_where(used: Vector | None, x: Vector) -> Vector:
    return x if used is None else np.where(used, x, 0)


def _anywhere(used: Vector | None) -> Vector | None:
    return None if used is None else used.any(keepdims=True)


def _through(node: Node, pullback: Callable[[Vector], Vector], adjoint: _Adjoint) -> _Adjoint:
    """The adjoint of one operand of `node`, before any broadcasting is undone."""
    length = 1 if node.op.elementwise else node.length

    def pulled(g: Vector) -> Vector:
        return pullback(stretched(g, max(length, g.size)))

    grad, used = adjoint
    if steps.only_routes(node):
        reach = lift(np.ones(1, node.dtype)) if used is None else used.astype(node.dtype)
        return _adjoint(pulled(grad), pulled(reach) != 0)
    used = used if node.op.elementwise else _anywhere(used)
    return _Adjoint(_only_where(used, pulled(grad)), used)


class _Sweep:
    """One pass from the outputs to the operands `wanted`, inside a trace."""

    def __init__(self, graph: Graph, trace: Trace, wanted: Sequence[int], shared: Sequence[int]):
        self.nodes, self.shared = graph.nodes, shared
        self.values: list[Value] = []
        self.active: list[bool] = []
        for node in graph.nodes:
            if node.op is INPUT:
                self.values.append(trace.lanes[node.params])
                self.active.append(node.params in wanted)
            else:
                args = tuple(self.values[arg].index for arg in node.args)
                self.values.append(trace.add(node._replace(args=args)))
                varies = any(self.active[arg] for arg in node.args)
                self.active.append(varies and node.dtype.kind not in "biu")
        self.terms: dict[int, list[_Adjoint]] = defaultdict(list)
        # Reads of single elements are kept apart, or a Python loop would cost its length squared.
        self.elements: dict[int, dict[int, _Adjoint]] = defaultdict(dict)
        self.vectors: dict[int, Vector] = {}
        self.matrices: list[tuple[int, Vector, Vector]] = []

    def run(self) -> None:
        for index, node in reversed(list(enumerate(self.nodes))):
            if index in self.elements:
                self.terms[index].append(self._assembled(node, self.elements[index]))
            if not (self.active[index] and index in self.terms):
                continue
            adjoint = reduce(_add, self.terms[index])
            if node.op is INPUT:
                self.vectors[node.params] = stretched(adjoint.grad, node.length)
            elif node.op is SLICE and node.length == 1:
                known, position = self.elements[node.args[0]], node.params[0]
                known[position] = _add(known[position], adjoint) if position in known else adjoint
            else:
                self._pull_back(index, node, adjoint)

    @staticmethod
    def _assembled(node: Node, elements: dict[int, _Adjoint]) -> _Adjoint:
        grad, used = zeros(node.length, node.dtype), zeros(node.length, bool)
        for position, element in elements.items():
            grad[position] = element.grad[0]
            used[position] = True if element.used is None else element.used[0]
        return _adjoint(grad, used)

    def _pull_back(self, index: int, node: Node, adjoint: _Adjoint) -> None:
        operands = [array_of(self.values[arg]) for arg in node.args]
        pullbacks = steps.step_pullbacks(node, array_of(self.values[index]), operands)
        for position, (arg, pullback) in enumerate(zip(node.args, pullbacks, strict=False)):
            source = self.nodes[arg]
            if not (pullback and self.active[arg]):
                continue
            if source.dtype.kind != "f":
                raise steps.no_rule(source)
            is_shared = source.op is INPUT and source.params in self.shared
            if node.op is MATVEC and position == 0 and is_shared:
                x = _only_where(_anywhere(adjoint.used), operands[1])
                self.matrices.append((source.params, stretched(adjoint.grad, node.length), x))
                continue
            grad, used = _through(node, pullback, adjoint)
            copies = node.length if node.op.elementwise else grad.size if node.op is PUT else 1
            if source.length == 1 and copies > 1:
                grad, used = _total(grad, copies), _anywhere(used)
            self.terms[arg].append(_adjoint(grad.astype(source.dtype), used))


@cached(64)
def backward_of(
    graph: Graph, given: tuple[DType | None, ...], wanted: tuple[int, ...], shared: tuple[int, ...]
) -> Backward:
    """The gradients of the operands `wanted`, of which those in `shared` serve every lane.

    `given` has the dtype of each output's gradient, or None. A step with no rule is `Untraceable`.
    """
    inputs = sorted((node for node in graph.nodes if node.op is INPUT), key=lambda n: n.params)
    seeds = [(i, dtype) for i, dtype in zip(graph.outputs, given, strict=True) if dtype is not None]
    kinds = [(node.dtype, node.length) for node in inputs]
    kinds += [(dtype, graph.nodes[index].length) for index, dtype in seeds]
    blanks = [np.broadcast_to(np.zeros((), dtype), length) for dtype, length in kinds]
    with Trace(blanks, sampled=False, most_nodes=sys.maxsize) as trace:
        sweep = _Sweep(graph, trace, wanted, shared)
        for (index, _), seed in zip(seeds, trace.lanes[len(inputs) :], strict=True):
            if sweep.active[index] and seed.length:
                sweep.terms[index].append(_Adjoint(array_of(seed).astype(graph.nodes[index].dtype)))
        sweep.run()
        outputs = [*sweep.vectors.values(), *(x for _, *pair in sweep.matrices for x in pair)]
        positions = [trace.index_of(output.value) for output in outputs]
    return Backward(
        Graph(trace.nodes, positions),
        trace.operands[len(blanks) :],
        list(sweep.vectors),
        [operand for operand, *_ in sweep.matrices],
    )
