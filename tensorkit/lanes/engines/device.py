"""The batched engine on a GPU: one CuPy call per node, over all lanes at once.

Batched forms reach CuPy through NumPy's dispatch. `_FORMS` replaces those that need what CuPy
lacks or leaves undefined.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.devices import apply_at, moved
from tensorkit.lanes.graph import order_primitives, primitives
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node, Primitive
from tensorkit.lanes.graph.primitives import row_numbers, same_rows
from tensorkit.lanes.tracer.trace import Untraceable


def evaluate(graph: Graph, operands: Sequence[Array], rows: int) -> list[Array]:
    """Each output as `rows` lanes. Operands are as many lanes on the GPU, or 1-D constants."""
    live, sources = graph.extract(graph.outputs)
    if any(node.op is primitives.CALL for node in live.nodes):
        raise Untraceable("makes a NumPy or SciPy call that runs only on the host")
    last_reader = {arg: index for index, node in enumerate(live.nodes) for arg in node.args}
    values: dict[int, Any] = {}
    for index, node in enumerate(live.nodes):
        if node.op is INPUT:
            operand = moved(operands[graph.nodes[sources[node.params]].params], "cuda")
            value = operand[None] if operand.ndim == 1 else operand
        else:
            value = _FORMS.get(node.op, node.op.batched)(node, *(values[i] for i in node.args))
        values[index] = value.astype(node.dtype, copy=False)
        for arg in set(node.args).difference(live.outputs):
            if last_reader[arg] == index:
                del values[arg]
    return [np.broadcast_to(values[i], (rows, live.nodes[i].length)) for i in live.outputs]


def first_extreme(
    x: Array, extreme: Callable[..., Any], axis: int, among: Array | bool = True
) -> Any:
    """NumPy's argmin or argmax: where the first NaN is, or else the first `extreme`."""
    positions = np.arange(x.shape[axis], like=x).reshape(-1, *[1] * (x.ndim - axis - 1))
    is_extreme = ((x == extreme(x, axis=axis, keepdims=True)) | (x != x)) & among
    return np.where(is_extreme, positions, x.shape[axis]).min(axis=axis)


def _reduce(node: Node, x: Array) -> Any:
    parts = x.reshape(len(x), node.length, -1)
    if node.params in (np.argmin, np.argmax):
        return first_extreme(parts, np.min if node.params is np.argmin else np.max, 2)
    return node.params(parts, axis=2)


def _divmod(a: Array, b: Array) -> tuple[Array, Array]:
    """NumPy's, from the exact `fmod`. CuPy floors the rounded quotient, so its 1 // 0.1 is 10."""
    a, b = (x.astype(np.promote_types(x.dtype, np.float32), copy=False) for x in (a, b))
    rest, ratio, zero = np.fmod(a, b), a / b, a.dtype.type(0)
    wrong_sign = (rest != 0) & ((rest < 0) != (b < 0))
    nearly_whole = (a - rest) / b - wrong_sign
    whole = np.floor(nearly_whole)
    whole += nearly_whole - whole > 0.5
    quotient = np.where(nearly_whole == 0, np.copysign(zero, ratio), whole)
    remainder = np.where(rest == 0, np.copysign(zero, b), np.where(wrong_sign, rest + b, rest))
    return np.where(b == 0, ratio, quotient), remainder


def _ufunc(node: Node, *blocks: Array) -> Any:
    ufunc, output = node.params
    if node.dtype.kind == "f" and ufunc in (np.floor_divide, np.remainder, np.divmod):
        return _divmod(*blocks)[1 if ufunc is np.remainder else output]
    if node.dtype.kind in "iu" and ufunc is np.fmod:  # CuPy's rounds the integers to float64.
        a, b = blocks
        rest = a % b
        return np.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)
    # CuPy finds a ufunc by name, and those that stand for `math` have C's names, such as atan2.
    ufunc = getattr(np, ufunc.__name__, ufunc)
    try:
        return ufunc(*blocks) if node.params[0].nout == 1 else ufunc(*blocks)[output]
    except TypeError as error:  # The operands have the dtypes of one of NumPy's loops.
        raise Untraceable(f"calls {ufunc.__name__}, which CuPy lacks for {node.dtype}") from error


def _sum_first(node: Node, x: Array, count: Array) -> Any:
    counted = np.arange(x.shape[1], like=x) < count
    return np.where(counted, x, x.dtype.type(0)).sum(axis=1, keepdims=True)


def _put(node: Node, x: Array, indices: Array, values: Array) -> Any:
    """CuPy stores repeated indices in any order, and has atomic steps for only some dtypes."""
    x, indices, values = same_rows(x, indices, values)
    rows = row_numbers(x)
    places = rows, np.where((indices < 0) | (indices > node.length), node.length, indices)
    if node.params:
        wide = np.promote_types(x.dtype, np.float32) if x.dtype.kind == "f" else np.uint64
        totals = np.concatenate([x, x[:, :1]], axis=1).astype(wide)
        apply_at(np.add, totals, places, values.astype(wide))
        return totals[:, :-1]
    writers = np.zeros((len(x), node.length + 1), np.uint64, like=x)
    turns = np.arange(1, indices.shape[1] + 1, dtype=np.uint64, like=x)
    apply_at(np.maximum, writers, places, turns)
    last = writers[:, :-1].astype(np.int64) - 1
    return np.where(last < 0, x, values[rows, last]) if values.size else x


def _search(node: Node, ordered: Array, values: Array) -> Any:
    """Bisect in every lane at once."""
    ordered, values = same_rows(ordered, values)
    rows, length = row_numbers(ordered), ordered.shape[1]
    found = np.zeros(values.shape, np.int64, like=values)
    for bit in reversed(range(length.bit_length())):
        trial = found + (1 << bit)
        pivots = ordered[rows, np.minimum(trial, length) - 1]
        passes = _precedes(pivots, values) if node.params == "left" else ~_precedes(values, pivots)
        found = np.where(passes & (trial <= length), trial, found)
    return found


def _precedes(a: Array, b: Array) -> Any:
    return (a < b) | ((a == a) & (b != b))


_FORMS: dict[Primitive, Callable[..., Any]] = {
    primitives.ARGSORT: lambda node, x: np.argsort(x, axis=1, kind="stable"),
    # CuPy's partition compares with <, which misplaces NaN. A sorted lane is partitioned too.
    order_primitives.PARTITION: primitives.SORT.batched,
    primitives.PUT: _put,
    primitives.REDUCE: _reduce,
    primitives.SEARCH: _search,
    primitives.SUM_FIRST: _sum_first,
    primitives.UFUNC: _ufunc,
}
