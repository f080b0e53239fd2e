"""Sums, means, extremes and medians of sliding windows, so that no engine need gather them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorkit.lanes.graph.order_primitives import WINDOW_MIDDLES
from tensorkit.lanes.graph.primitives import TAKE
from tensorkit.lanes.tracer.table import apply, rule
from tensorkit.lanes.tracer.trace import Value, constant, current_trace, emit
from tensorkit.lanes.tracer.values import TracedArray, array_of
from tensorkit.lanes.tracer.vectors import section


def _positions(count: int, width: int) -> Value:
    return constant(np.add.outer(np.arange(count), np.arange(width)))


def _slid_over(a: Any, axis: object) -> Value | None:
    """The vector whose sliding windows are the rows of `a`, if `axis` runs along such rows."""
    is_by_rows = type(a) is TracedArray and a.ndim == 2 and type(axis) is int and axis in (1, -1)
    if not is_by_rows or min(a.shape) < 2 or a.is_constant:
        return None
    trace, index = current_trace(), a.value.index
    node = trace.nodes[index]
    if node.op is not TAKE or node.params:
        return None
    source, indices = map(trace.value_at, node.args)
    if indices.constant is None:
        return None
    first, length = int(indices.constant[0]), sum(a.shape) - 1
    is_inside = 0 <= first <= source.length - length
    if not is_inside or not np.all(indices.constant - first == _positions(*a.shape).constant):
        return None
    return section(source, first, length)


def _marked(func: Callable[..., Any], a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    """The gather stays in the graph for the gradient, with a mark that an engine can act on."""
    x = _slid_over(a, axis)
    if x is None or x.dtype.char not in "fd":
        return NotImplemented
    marked = emit(TAKE, [x, _positions(*a.shape)], a.dtype, a.size, a.shape[1])
    return apply(func, array_of(marked, a.shape), axis, *args, **options)


for _func in (np.sum, np.mean, np.min, np.max, np.amin, np.amax):
    rule(_func, first=True)(partial(_marked, _func))


@rule(np.median, first=True)
def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    x = _slid_over(a, axis)
    if x is None or x.dtype.kind not in "fiu" or current_trace().is_differentiated:
        return NotImplemented
    count, width = a.shape
    shape = count, 2 - width % 2
    middles = emit(WINDOW_MIDDLES, [x], x.dtype, shape[0] * shape[1], width)
    return array_of(middles, shape).mean(1, keepdims=keepdims)
