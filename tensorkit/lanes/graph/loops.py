"""A loop as one step of a graph, whose body is a graph of its own."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.caches import cached
from tensorkit.lanes.graph.float_errors import BITS
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node, Primitive

# While a body is being traced, these stand for the number of the iteration, which `params` bounds,
# and for a value that the iteration before handed on. A finished loop has inputs in their place.
COUNTER = Primitive("counter", NotImplemented)
CARRIED = Primitive("carried", NotImplemented)


class Loop(NamedTuple):
    """The parameters of a `LOOP` step.

    The inputs of `body` are the number of the iteration, then the step's operands. The first of
    those are *carried*: the outputs of `body` replace them. The very first says whether a lane is
    still *active*. An iteration must change nothing that matters in a lane that is not, so an
    engine may run it or not. The loop ends when no lane is active, or after `most` iterations.
    """

    body: Graph
    most: int | None

    def __str__(self) -> str:
        lines = str(self.body).replace("\n", "\n    ")
        return f"{'while active' if self.most is None else f'{self.most} times'}:\n    {lines}\n"


def _run_loop(node: Node, *operands: Array) -> list[Array]:
    body, most = node.params
    carried, fixed = list(operands[: len(body.outputs)]), operands[len(body.outputs) :]
    for iteration in count() if most is None else range(most):
        if not carried[0].any():
            break
        inputs = [np.full((1, 1), iteration, np.int64), *carried, *fixed]
        values: list[Array] = []
        for step in body.nodes:
            if step.op is INPUT:
                values.append(inputs[step.params])
                continue
            with np.errstate(**_ignoring(step.quiet)):
                values.append(step.op.batched(step, *[values[arg] for arg in step.args]))
        carried = [values[index] for index in body.outputs]
    return carried


def _ignoring(quiet: int) -> dict[str, Any]:
    return {kind: "ignore" for kind, bit in BITS.items() if quiet & bit}


# It gives the last carried values, and `FINAL` picks number `params` of them.
LOOP = Primitive("loop", _run_loop)
FINAL = Primitive("final", lambda node, carried: carried[node.params])


def has_loops(graph: Graph) -> bool:
    return any(node.op is LOOP for node in graph.nodes)


def with_bodies(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """`graph` with `change` made to the body of each of its own loops."""
    nodes = [
        node._replace(params=node.params._replace(body=change(node.params.body)))
        if node.op is LOOP
        else node
        for node in graph.nodes
    ]
    return Graph(nodes, graph.outputs)


@cached()
def without_idle_state(graph: Graph) -> Graph:
    """`graph`, whose loops carry only what leads to its outputs. Its nodes keep their positions."""
    if not has_loops(graph):
        return graph
    nodes, needed = list(graph.nodes), set(graph.outputs)
    finals: dict[int, list[int]] = {}
    for index in reversed(range(len(nodes))):
        if index not in needed:
            continue
        if nodes[index].op is FINAL:
            finals.setdefault(nodes[index].args[0], []).append(index)
        elif nodes[index].op is LOOP:
            nodes[index], kept = _carrying(nodes[index], [nodes[i].params for i in finals[index]])
            for final in finals[index]:
                nodes[final] = nodes[final]._replace(params=kept.index(nodes[final].params))
        needed.update(nodes[index].args)
    return Graph(nodes, graph.outputs)


def _carrying(loop: Node, wanted: Sequence[int]) -> tuple[Node, list[int]]:
    """`loop` with only the carried values that lead to those `wanted`, and their old numbers."""
    body, most = loop.params
    kept: list[int] = []
    read = {0, *wanted}
    while more := sorted(number for number in read.difference(kept) if number < len(body.outputs)):
        kept = sorted(kept + more)
        slim = without_idle_state(Graph(body.nodes, [body.outputs[number] for number in kept]))
        live, inputs = slim.extract(slim.outputs)
        # The body's input 0 is the counter, so it gets number -1 among the operands.
        numbers = [slim.nodes[index].params - 1 for index in inputs]
        read.update(number for number in numbers if number >= 0)
    operands = [-1, *sorted(read)]
    nodes = [
        node._replace(params=operands.index(numbers[node.params])) if node.op is INPUT else node
        for node in live.nodes
    ]
    args = tuple(loop.args[number] for number in operands[1:])
    return loop._replace(args=args, params=Loop(Graph(nodes, live.outputs), most)), kept
