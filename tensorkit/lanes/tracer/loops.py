"""Cutting the steps of a traced loop body out of the trace, into one `LOOP` step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorkit._core.arrays import DType
from tensorkit.lanes.graph.decisions import deciding
from tensorkit.lanes.graph.loops import CARRIED, COUNTER, FINAL, LOOP, Loop
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node
from tensorkit.lanes.graph.primitives import UFUNC
from tensorkit.lanes.tracer.estimates import estimate
from tensorkit.lanes.tracer.ranges import range_of_difference
from tensorkit.lanes.tracer.trace import CannotRoll, Value, constant, current_control, current_trace
from tensorkit.lanes.tracer.values import array_of
from tensorkit.lanes.tracer.vectors import BOOL, INT, elementwise


class Carried(NamedTuple):
    """A value that each iteration hands to the next: its placeholder, first value and next one."""

    now: Value
    first: Value
    next: Value


def new_counter(most: int | None) -> Value:
    trace = current_trace()
    return trace.add(Node(COUNTER, (), (len(trace.nodes), most), INT, 1))


def placeholder(dtype: DType, length: int) -> Value:
    trace = current_trace()
    return trace.add(Node(CARRIED, (), len(trace.nodes), dtype, length))


def close(
    counter: Value, carried: Sequence[Carried], most: int | None, is_counted: bool
) -> list[Value]:
    """The last values of `carried`, the first of which says whether a lane is active.

    Steps that do not depend on a placeholder stay outside, and so are made once. If the loop
    `is_counted`, every lane runs all `most` iterations.
    """
    trace = current_trace()
    strides = {x.now.index: n for x in carried if is_counted and (n := _stride(x)) is not None}
    inside = {counter.index, *(x.now.index for x in carried)}
    for index in range(counter.index, len(trace.nodes)):
        if not inside.isdisjoint(trace.nodes[index].args):
            inside.add(index)

    outputs = [trace.index_of(x.next) for x in carried]
    needed, fixed = set(outputs), [*strides.values(), *(x.first for x in carried)]
    for index in sorted(inside, reverse=True):
        if index in needed:
            needed.update(trace.nodes[index].args)
    outside = sorted(needed.union(map(trace.index_of, fixed if strides else ())) - inside)
    starts = (x.first.constant is not None for x in carried[1:])
    if all(starts) and all(index in trace.constants for index in outside):
        raise CannotRoll("loops on constants alone")  # Their results may be needed as constants.
    inputs = [counter.index, *(x.now.index for x in carried), *outside]
    position = {index: number for number, index in enumerate(inputs)}
    nodes = [Node(INPUT, (), n, *trace.nodes[index][3:5]) for n, index in enumerate(inputs)]

    # A value that grows evenly is made from the counter, so it is the same in every lane.
    for each in carried:
        if stride := strides.get(each.now.index):
            nodes.append(Node(UFUNC, (0, position[stride.index]), (np.multiply, 0), INT, 1))
            terms = position[each.first.index], len(nodes) - 1
            position[each.now.index] = len(nodes)
            nodes.append(Node(UFUNC, terms, (np.add, 0), INT, 1))
    for index in sorted(needed.difference(position)):
        node = trace.nodes[index]
        position[index] = len(nodes)
        nodes.append(node._replace(args=tuple(position[arg] for arg in node.args)))

    body = Graph(nodes, [position[index] for index in outputs])
    inexact = _inexact(body, [position[i] for i in needed & inside & trace.errors.keys()])
    operands = (*(trace.index_of(x.first) for x in carried), *outside)
    loop = trace.add(Node(LOOP, operands, Loop(body, most), BOOL, 1))
    current_control().has_loops = True
    finals = []
    for number, each in enumerate(carried):
        if stride := strides.get(each.now.index):
            total = elementwise(np.multiply, stride, constant(np.array(most)), dtype=INT)
            finals.append(elementwise(np.add, each.first, total, dtype=INT))
        else:
            final = Node(FINAL, (loop.index,), number, each.now.dtype, each.now.length)
            finals.append(trace.add(final))
        if number in inexact:
            estimate(array_of(finals[-1]), 1, lambda: np.inf)
    return finals


def _stride(carried: Carried) -> Value | None:
    if carried.now.dtype != INT or carried.now.length != 1:
        return None
    least, most = range_of_difference(carried.next, carried.now)
    return constant(np.array(least)) if least == most else None


def _inexact(body: Graph, estimates: Sequence[int]) -> set[int]:
    """The carried values that agree with NumPy only to rounding, as the nodes `estimates` do.

    Their error grows with each iteration, and has no bound. So they may decide nothing.
    """
    touched = set(estimates)
    carried: set[int] = set()
    while touched:
        for index, node in enumerate(body.nodes):
            if not touched.isdisjoint(node.args):
                touched.add(index)
        found = {number for number, index in enumerate(body.outputs) if index in touched}
        if found == carried:
            break
        carried = found
        touched.update(number + 1 for number in carried)  # The inputs that they become.
    if touched and not touched.isdisjoint(deciding(body)):
        raise CannotRoll("decides, inside a loop, on a value that agrees only to rounding")
    return carried
