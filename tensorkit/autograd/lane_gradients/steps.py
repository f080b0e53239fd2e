"""Gradient rules for the steps of a lane graph. They run inside a trace, and add to its graph.

A rule takes the node, its value `y` and its operands, as traced flat vectors, and returns a
pullback for each leading operand. Only the pullbacks that are needed are called.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias, cast

import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit._core.axes import Axis, as_axes, reduced_shape
from tensorkit.autograd.absorbing import absorbing, times
from tensorkit.autograd.rules.elementwise import FORMULAS, Formula, flat, pullback_of
from tensorkit.autograd.rules.indexing import of_join
from tensorkit.autograd.rules.reductions import (
    of_cumsum,
    of_extreme,
    of_log_softmax,
    of_logsumexp,
    of_softmax,
)
from tensorkit.lanes.graph import order_primitives, primitives
from tensorkit.lanes.graph.nodes import Graph, Node, Primitive
from tensorkit.lanes.rules.scipy import activations
from tensorkit.lanes.tracer.library import reveal
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.trace import Untraceable, Value, constant, current_trace, emit
from tensorkit.lanes.tracer.values import array_of, lift
from tensorkit.lanes.tracer.vectors import INT, repeated

Vector: TypeAlias = Array  # While tracing, a `TracedArray` stands in for it.
StepPullbacks: TypeAlias = Sequence[Callable[[Vector], Vector] | None]
StepRule: TypeAlias = Callable[..., StepPullbacks]

# For fewer taps, a dot product for each is quicker than the kernel, which vectorises over them.
_FEW_TAPS = 128

_STEP_RULES: dict[Primitive, StepRule] = {}
_WITHOUT_RULES = (
    primitives.ARGSORT,
    primitives.PICK,
    primitives.SEARCH,
    order_primitives.LONGEST_RUN,
    order_primitives.TOP,
)


def _rule(primitive: Primitive) -> Callable[[StepRule], StepRule]:
    return partial(_STEP_RULES.setdefault, primitive)


def no_rule(node: Node) -> Untraceable:
    return Untraceable(f"uses {node.name} of dtype {node.dtype}, which has no fused gradient")


def step_pullbacks(node: Node, y: Vector, operands: Sequence[Vector]) -> StepPullbacks:
    if node.op is primitives.PICK and (call := maker_of(operands[0])):
        raise Untraceable(f"calls {call.name} on blocks of lanes, which has no fused gradient")
    if node.op not in _STEP_RULES or node.dtype.kind != "f":
        raise no_rule(node)
    return _STEP_RULES[node.op](node, y, *operands)


def ends_gradient(node: Node) -> bool:
    """Whether it gives only whole numbers. An unknown step, such as a loop, may give floats."""
    is_known = node.op in _STEP_RULES or node.op in _WITHOUT_RULES
    return is_known and node.dtype.kind in "biu"


def vector_of(value: Value) -> Vector:
    return cast(Vector, array_of(value))


def zeros(length: int, dtype: DType) -> Vector:
    return vector_of(constant(np.zeros(length, dtype)))


def stretched(x: Vector, length: int) -> Vector:
    return vector_of(repeated(lift(x).value, length))


def maker_of(x: Vector) -> Node | None:
    """The step that computed `x`, unless it is a constant."""
    value = lift(x).value
    return None if value.constant is not None else current_trace().nodes[value.index]


def _step(op: Primitive, args: list[Vector], dtype: DType, length: int, params: object) -> Vector:
    return vector_of(emit(op, [lift(arg).value for arg in args], dtype, length, params))


def _take(x: Vector, indices: Vector) -> Vector:
    return _step(primitives.TAKE, [x, indices], x.dtype, indices.size, None)


def _scatter(g: Vector, indices: Vector, length: int) -> Vector:
    """Add `g` into zeros. Indices outside them are skipped."""
    return _step(primitives.PUT, [zeros(length, g.dtype), indices, g], g.dtype, length, True)


def _order(x: Vector) -> Vector:
    return _step(primitives.ARGSORT, [x], INT, x.size, "stable")


def _gathered(indices: Vector, x: Vector) -> StepPullbacks:
    """The pullback of ``x[indices]``."""
    return [lambda g: _scatter(g, indices, x.size)]


# Elementwise steps


# The functions of `math` have the C library's names.
_SYNONYMS = {f"a{name}": f"arc{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()}
_SYNONYMS["pow"] = "power"


def _pullbacks(formulas: Sequence[Formula], values: Sequence[Vector]) -> StepPullbacks:
    return [None if formula is flat else pullback_of(values, formula) for formula in formulas]


@_rule(primitives.UFUNC)
def _ufunc(node: Node, *values: Vector) -> StepPullbacks:
    is_square = node.name == "multiply" and node.args[0] == node.args[1]  # One term, not two.
    name = "square" if is_square else _SYNONYMS.get(node.name, node.name)
    if not (formulas := FORMULAS.get(name)):
        raise no_rule(node)
    return _pullbacks(formulas, values)


@_rule(primitives.CAST)
def _cast(node: Node, y: Vector, x: Vector) -> StepPullbacks:
    return [lambda g: g.astype(x.dtype)]


@_rule(primitives.WHERE)
def _where(node: Node, y: Vector, condition: Vector, *choices: Vector) -> StepPullbacks:
    if node.params:  # From `_as_one_step`.
        name, shape, axes = node.params
        x, y = choices[0].reshape(shape), y.reshape(shape)
        formula = _WRITTEN[name]
        return None, lambda g: formula(x, y, stretched(g, y.size).reshape(shape), axes).ravel()
    return _pullbacks(FORMULAS["where"], (y, condition))


@_rule(order_primitives.WHERE_EQUAL)
def _where_equal(node: Node, y: Vector, a: Vector, b: Vector, *choices: Vector) -> StepPullbacks:
    return None, *_pullbacks(FORMULAS["where"], (y, a == b))


# Moving elements


@_rule(primitives.SLICE)
def _slice(node: Node, y: Vector, x: Vector) -> StepPullbacks:
    start, step = node.params

    def pullback(g: Vector) -> Vector:
        whole = zeros(x.size, g.dtype)
        if step == 0:
            whole[start] = g.sum()
        elif step > 0:
            whole[start::step][: node.length] = g
        else:
            whole[start + step * (node.length - 1) : start + 1 : -step] = g[::-1]
        return whole

    return [pullback]


@_rule(primitives.CONCATENATE)
def _concatenate(node: Node, y: Vector, *parts: Vector) -> StepPullbacks:
    return of_join(y, parts)


@_rule(primitives.TAKE)
def _take_rule(node: Node, y: Vector, x: Vector, indices: Vector) -> StepPullbacks:
    return _gathered(np.clip(indices, 0, x.size - 1), x)


@_rule(primitives.PUT)
def _put(node: Node, y: Vector, x: Vector, indices: Vector, values: Vector) -> StepPullbacks:
    if node.params:
        inside = (indices >= 0) & (indices < x.size)
        return lambda g: g, None, lambda g: np.where(inside, _take(g, indices), 0)
    blank, numbers = np.full(x.size, -1, INT), np.arange(indices.size, dtype=INT)
    last_writer = _step(primitives.PUT, [blank, indices, numbers], INT, x.size, False)
    return (
        lambda g: np.where(last_writer < 0, g, 0),
        None,
        lambda g: _scatter(g, last_writer, indices.size),
    )


@_rule(primitives.COMPRESS)
def _compress(node: Node, y: Vector, x: Vector, mask: Vector) -> StepPullbacks:
    return _gathered(_step(node.op, [np.arange(x.size, dtype=INT), mask], INT, x.size, None), x)


@_rule(primitives.SORT)
def _sort(node: Node, y: Vector, x: Vector) -> StepPullbacks:
    return _gathered(_order(x), x)


@_rule(order_primitives.SELECT)
def _select(node: Node, y: Vector, x: Vector, ranks: Vector) -> StepPullbacks:
    return _gathered(_take(_order(x), ranks), x)


@_rule(order_primitives.PARTITION)
def _partition(node: Node, y: Vector, x: Vector) -> StepPullbacks:
    return [lambda g: _scatter(_take(g, _order(y)), _order(x), x.size)]


@_rule(order_primitives.RANK)
def _rank(node: Node, y: Vector, x: Vector) -> StepPullbacks:
    return ()


# Reductions, scans and products


def _products_before(x: Vector) -> Vector:
    """``x[:i].prod()`` for each `i`. Dividing the whole product instead would fail at a zero."""
    return np.concatenate([np.ones(1, x.dtype), np.cumprod(x)[:-1]])


@_rule(primitives.REDUCE)
def _reduce(node: Node, y: Vector, x: Vector) -> StepPullbacks:
    if node.params is np.sum:
        return [lambda g: g if node.length == 1 else np.repeat(g, x.size // node.length)]
    if node.params is np.prod:
        if node.length > 1:
            raise no_rule(node)
        return [lambda g: times(g, times(_products_before(x), _products_before(x[::-1])[::-1]))]
    if node.length == 1:
        return [lambda g: of_extreme(x, y, g, 0)]
    return [lambda g: of_extreme(x.reshape(y.size, -1), y[:, None], g[:, None], 1).ravel()]


@_rule(primitives.SUM_FIRST)
def _sum_first(node: Node, y: Vector, x: Vector, count: Vector) -> StepPullbacks:
    return [lambda g: np.where(np.arange(x.size) < count, g, 0)]


def _of_cumprod(g: Vector, x: Vector) -> Vector:
    """Solve ``tail[i] = g[i] + x[i + 1] * tail[i + 1]`` by doubling the reach of each term."""
    tail, factors, reach = g, x[1:], 1
    while reach < x.size:
        tail = np.concatenate([tail[:-reach] + times(factors, tail[reach:]), tail[-reach:]])
        if reach < factors.size:
            factors = times(factors[:-reach], factors[reach:])
        reach *= 2
    return times(_products_before(x), tail)


@_rule(primitives.SCAN)
def _scan(node: Node, y: Vector, x: Vector) -> StepPullbacks:
    if node.params is np.add:
        return [of_cumsum]
    if node.params is np.multiply:
        return [lambda g: _of_cumprod(g, x)]
    records = np.where((x == y) | np.isnan(x), np.arange(x.size, dtype=INT), 0)
    return _gathered(np.maximum.accumulate(records), x)


@absorbing
def _product(a: Vector, b: Vector, op: Primitive, length: int, params: int | None = None) -> Vector:
    return _step(op, [a, b], a.dtype, length, params)


@_rule(primitives.CORRELATE)
def _correlate(node: Node, y: Vector, x: Vector, taps: Vector) -> StepPullbacks:
    def of_taps(g: Vector) -> Vector:
        if taps.size >= min(g.size, _FEW_TAPS):
            return _product(x, g, node.op, taps.size, node.params)
        padded = np.pad(x, (node.params, g.size + taps.size - 1 - node.params - x.size))
        return np.stack([times(padded[i : i + g.size], g).sum() for i in range(taps.size)])

    return lambda g: _product(g, taps[::-1], node.op, x.size, taps.size - 1 - node.params), of_taps


@_rule(primitives.MATVEC)
def _matvec(node: Node, y: Vector, matrix: Vector, x: Vector) -> StepPullbacks:
    return (
        lambda g: times(g[:, None], x).ravel(),
        lambda g: _product(matrix.reshape(y.size, -1).T, g, node.op, x.size),
    )


# Operations of many steps, which have a quicker formula as a whole

_WRITTEN: dict[str, Formula] = {
    "softmax": lambda x, y, g, axes: of_softmax(y, g, axes),
    "log_softmax": lambda x, y, g, axes: of_log_softmax(y, g, axes),
    "logsumexp": lambda x, y, g, axes: of_logsumexp(
        x, x.max(axes, keepdims=True), g.sum(axes, keepdims=True), axes
    ),
}


def _as_one_step(name: str, operand: object, /, axis: Axis = None) -> object:
    """Trace the operation, and end it with ``where(False, x, y)``, a step that reads both ends.

    That step has the operation's name, so its rule passes the gradient from `y` straight to `x`.
    """
    if not current_trace().is_differentiated:
        return NotImplemented
    x = cast(Vector, lift(operand))
    if x.dtype not in (np.float32, np.float64) or x.size < 2:
        return NotImplemented
    y, axes = getattr(activations, name)(x, axis), as_axes(reveal(axis), x.ndim)
    if reduces := y.shape != x.shape:
        y = np.broadcast_to(y.reshape(reduced_shape(x.shape, axes, keepdims=True)), x.shape)
    args = [lift(arg).value for arg in (False, x, y)]
    y = array_of(emit(primitives.WHERE, args, x.dtype, x.size, (name, x.shape, axes)), x.shape)
    return y[tuple(0 if i in axes else slice(None) for i in range(x.ndim))] if reduces else y


def bypassing(graph: Graph) -> Graph:
    """`graph` with the same positions, in which nothing reads a step of `_as_one_step`."""
    past = [
        node.args[2] if node.op is primitives.WHERE and node.params else index
        for index, node in enumerate(graph.nodes)
    ]
    nodes = [node._replace(args=tuple(past[arg] for arg in node.args)) for node in graph.nodes]
    return Graph(nodes, [past[index] for index in graph.outputs])


for _name in _WRITTEN:
    rule(f"tensorkit:{_name}", first=True)(partial(_as_one_step, _name))
