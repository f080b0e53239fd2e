"""From the graph of a lane function to the graph of its gradient, in reverse mode.

The new graph computes the forward values again, which in cache is cheaper than storing them.
"""

import operator
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, cast

import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit._core.caches import cached
from tensorkit.autograd.lane_gradients import steps
from tensorkit.autograd.lane_gradients.steps import Vector, maker_of, stretched, vector_of, zeros
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node
from tensorkit.lanes.graph.primitives import MATVEC, PUT, SLICE
from tensorkit.lanes.tracer.trace import Trace, Value, isolated
from tensorkit.lanes.tracer.values import lift


class Backward(NamedTuple):
    """`graph` takes the forward operands, the gradients that are given, and `constants`.

    Its outputs are a gradient for each operand in `vectors`, and then for each in `matrices` two
    vectors, whose outer product adds to that operand's gradient.
    """

    graph: Graph
    constants: Sequence[Array]
    vectors: Sequence[int]
    matrices: Sequence[int]


def _total(x: Vector, length: int) -> Vector:
    """The sum of `x` stretched to `length`."""
    if x.size == 1:
        return (x.astype(np.float64) * length).astype(x.dtype)
    if (maker := maker_of(x)) and maker.name == "negative":
        return -_total(vector_of(Value(maker.args[0], x.dtype, length)), length)
    return cast(Vector, x.sum(keepdims=True))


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
                self.active.append(varies and not steps.ends_gradient(node))
        # The gradient of each node so far. One of length 1 stands for that in every element.
        self.terms: dict[int, list[Vector]] = defaultdict(list)
        # Reads of single elements are kept apart, or a Python loop would cost its length squared.
        self.elements: dict[int, dict[int, Vector]] = defaultdict(dict)
        self.vectors: dict[int, Vector] = {}
        self.matrices: list[tuple[int, Vector, Vector]] = []

    def run(self) -> None:
        for index, node in reversed(list(enumerate(self.nodes))):
            if index in self.elements:
                self.terms[index].append(assembled := zeros(node.length, node.dtype))
                for position, element in self.elements[index].items():
                    assembled[position] = element[0]
            if not (self.active[index] and index in self.terms):
                continue
            grad = reduce(operator.add, self.terms[index])
            if node.op is INPUT:
                self.vectors[node.params] = stretched(grad, node.length)
            elif node.op is SLICE and node.length == 1:
                known, position = self.elements[node.args[0]], node.params[0]
                known[position] = known[position] + grad if position in known else grad
            else:
                self._pull_back(index, node, grad)

    def _pull_back(self, index: int, node: Node, grad: Vector) -> None:
        operands = [vector_of(self.values[arg]) for arg in node.args]
        pullbacks = steps.step_pullbacks(node, vector_of(self.values[index]), operands)
        grad = grad if node.op.elementwise else stretched(grad, node.length)
        for position, (arg, pullback) in enumerate(zip(node.args, pullbacks, strict=False)):
            source = self.nodes[arg]
            if not (pullback and self.active[arg]):
                continue
            if source.dtype.kind != "f":
                raise steps.no_rule(source)
            is_shared = source.op is INPUT and source.params in self.shared
            if node.op is MATVEC and position == 0 and is_shared:
                self.matrices.append((source.params, grad, operands[1]))
                continue
            term = pullback(grad)
            copies = node.length if node.op.elementwise else term.size if node.op is PUT else 1
            if source.length == 1 and copies > 1:
                term = _total(term, copies)
            self.terms[arg].append(term.astype(source.dtype))


@cached(64)
@isolated
def backward_of(
    graph: Graph,
    given: tuple[DType | None, ...],
    wanted: tuple[int, ...],
    shared: tuple[int, ...],
    absorbs: bool,
) -> Backward:
    """The gradients of the operands `wanted`, of which those in `shared` serve every lane.

    `given` has the dtype of each output's gradient, or None. `absorbs` is `zeros_absorb()`, which
    the rules read. A step with no rule is `Untraceable`.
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
                sweep.terms[index].append(vector_of(seed).astype(graph.nodes[index].dtype))
        sweep.run()
        outputs = [*sweep.vectors.values(), *(x for _, *pair in sweep.matrices for x in pair)]
        positions = [trace.index_of(lift(output).value) for output in outputs]
    return Backward(
        steps.bypassing(Graph(trace.nodes, positions)),
        trace.operands[len(blanks) :],
        list(sweep.vectors),
        [operand for operand, *_ in sweep.matrices],
    )
