"""What is known of an integer in every lane. A check that it makes needless is left out."""

from collections import Counter

import numpy as np

from tensorkit._core.arrays import DType
from tensorkit._core.caches import cached
from tensorkit.lanes.graph.loops import COUNTER
from tensorkit.lanes.graph.nodes import INPUT
from tensorkit.lanes.graph.primitives import CAST, REDUCE, SLICE, TAKE, UFUNC, WHERE
from tensorkit.lanes.tracer.trace import Trace, Value, current_trace

Range = tuple[int, int]

_DEEPEST = 12
_MOST_ITERATIONS = 1 << 46  # No loop gets this far: it is 19 hours at a billion a second.


@cached()
def limits(dtype: DType) -> Range:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def range_of(value: Value) -> Range:
    """The least and the greatest that an element of a vector of integers or flags can be."""
    if value.constant is None:
        return _range_at(current_trace(), value.index, _DEEPEST)
    if value.length == 1:
        return (number := int(value.constant[0])), number
    return (int(value.constant.min()), int(value.constant.max())) if value.length else (0, 0)


def is_within(inner: Range, outer: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def range_after(ufunc: np.ufunc, a: Range, b: Range) -> Range | None:
    """The range of a result if it does not wrap around, where that is easy to tell."""
    if ufunc is np.add:
        return a[0] + b[0], a[1] + b[1]
    if ufunc is np.subtract:
        return a[0] - b[1], a[1] - b[0]
    if ufunc is np.multiply:
        corners = [x * y for x in a for y in b]
        return min(corners), max(corners)
    if ufunc in (np.minimum, np.maximum):
        pick = min if ufunc is np.minimum else max
        return pick(a[0], b[0]), pick(a[1], b[1])
    if b[0] > 0 and ufunc is np.floor_divide:
        return min(a[0] // y for y in b), max(a[1] // y for y in b)
    if b[0] > 0 and ufunc is np.remainder:
        return 0, b[1] - 1
    if b[0] >= 0 and ufunc is np.bitwise_and:
        return 0, b[1]
    if b[0] == b[1] >= 0 and ufunc is np.right_shift:
        return a[0] >> b[0], a[1] >> b[0]
    return None


def _range_at(trace: Trace, index: int, depth: int) -> Range:
    if index not in trace.ranges:
        node = trace.nodes[index]
        found, widest = depth and _range_from(trace, index, depth - 1), limits(node.dtype)
        trace.ranges[index] = found if found and is_within(found, widest) else widest
    return trace.ranges[index]


def _range_from(trace: Trace, index: int, depth: int) -> Range | None:
    node = trace.nodes[index]
    if node.op is COUNTER:
        return 0, (node.params[1] or _MOST_ITERATIONS) - 1
    if node.op is INPUT:
        return range_of(trace.value_at(index)) if index in trace.constants else None
    args = [trace.nodes[arg] for arg in node.args]
    if node.op is REDUCE and node.params in (np.argmin, np.argmax):
        return 0, args[0].length - 1
    if node.op not in (UFUNC, WHERE, CAST, SLICE, TAKE, REDUCE):
        return None
    if any(arg.dtype.kind not in "biu" for arg in args):
        return None
    a, *others = [_range_at(trace, arg, depth) for arg in node.args]
    if node.op is UFUNC:
        return range_after(node.params[0], a, *others) if len(others) == 1 else None
    if node.op is WHERE:
        return min(low for low, _ in others), max(high for _, high in others)
    if node.op is REDUCE and node.params in (np.sum, np.prod):
        terms = args[0].length // node.length
        return (a[0] * terms, a[1] * terms) if node.params is np.sum else None
    return a


def range_of_difference(a: Value, b: Value) -> Range:
    """Of ``a - b``, for int64 scalars. It is exact where they differ by a constant."""
    trace = current_trace()
    first, second = trace.index_of(a), trace.index_of(b)
    return -_most_above(trace, second, first), _most_above(trace, first, second)


def _most_above(trace: Trace, a: int, b: int) -> int:
    terms: Counter[int] = Counter()
    _add_terms(trace, a, 1, terms, _DEEPEST)
    _add_terms(trace, b, -1, terms, _DEEPEST)
    return _most_of(trace, terms)


def _most_of(trace: Trace, terms: Counter[int]) -> int:
    """The most that a weighted sum of nodes can be. A minimum is at most each of its operands."""
    most = sum(max(n * end for end in _range_at(trace, i, _DEEPEST)) for i, n in terms.items())
    for index, weight in terms.items():
        node = trace.nodes[index]
        if weight and node.op is UFUNC and node.params[0] is (np.maximum, np.minimum)[weight > 0]:
            for arg in node.args:
                others = Counter({i: n for i, n in terms.items() if i != index})
                _add_terms(trace, arg, weight, others, _DEEPEST)
                most = min(most, _most_of(trace, others))
            break
    return most


def _add_terms(trace: Trace, index: int, weight: int, terms: Counter[int], depth: int) -> None:
    node = trace.nodes[index]
    ufunc = node.params[0] if node.op is UFUNC and depth else None
    if ufunc in (np.add, np.subtract):
        _add_terms(trace, node.args[0], weight, terms, depth - 1)
        _add_terms(trace, node.args[1], weight if ufunc is np.add else -weight, terms, depth - 1)
        return
    if ufunc is np.multiply:
        for factor, other in (node.args, node.args[::-1]):
            low, high = _range_at(trace, factor, _DEEPEST)
            if low == high:
                return _add_terms(trace, other, weight * low, terms, depth - 1)
    terms[index] += weight
