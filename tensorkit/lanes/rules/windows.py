"""Marks the sliding windows that are summed or compared, so that an engine need not gather them."""

from functools import partial
from typing import Any

import numpy as np

from tensorkit.lanes.graph.primitives import TAKE
from tensorkit.lanes.tracer.table import apply, rule
from tensorkit.lanes.tracer.trace import constant, current_trace, emit
from tensorkit.lanes.tracer.values import TracedArray, array_of
from tensorkit.lanes.tracer.vectors import section


def _of_windows(func: Any, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    is_by_rows = type(a) is TracedArray and a.ndim == 2 and type(axis) is int and axis in (1, -1)
    if not is_by_rows or a.dtype.char not in "fd" or min(a.shape) < 2 or a.is_constant:
        return NotImplemented
    trace, (count, width) = current_trace(), a.shape
    node = trace.nodes[a.value.index]
    if node.op is not TAKE or node.params:
        return NotImplemented
    source, indices = map(trace.value_at, node.args)
    if indices.constant is None:
        return NotImplemented
    windows = np.add.outer(np.arange(count), np.arange(width)).ravel()
    first, length = int(indices.constant[0]), count + width - 1
    is_inside = 0 <= first <= source.length - length
    if not is_inside or not np.array_equal(indices.constant, first + windows):
        return NotImplemented
    marked = emit(TAKE, [section(source, first, length), constant(windows)], a.dtype, a.size, width)
    return apply(func, array_of(marked, a.shape), axis, *args, **options)


for _func in (np.sum, np.mean, np.min, np.max, np.amin, np.amax):
    rule(_func, first=True)(partial(_of_windows, _func))
