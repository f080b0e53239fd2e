"""Rules for sorting and order statistics. Equal values rank as in a stable sort."""

from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.devices import device_of, moved
from tensorkit.autograd.rules.axes import Axis, Reduction
from tensorkit.autograd.rules.indexing import scattered
from tensorkit.autograd.rules.registry import Pullback, defvjp
from tensorkit.ops.indexing import put_along_axis, take_along_axis
from tensorkit.ops.ordering import argsort


def _placed(grad: Array, indices: Array, shape: tuple[int, ...], axis: int) -> Array:
    """Zeros, with `grad` at `indices`, of which no lane has two alike."""
    total = np.zeros_like(grad, shape=shape)
    put_along_axis(total, indices, grad, axis)
    return total


@defvjp("sort")
def _sort(
    result: Array,
    a: Array,
    axis: int | None = -1,
    kind: Any = None,
    order: None = None,
    *,
    stable: Any = None,
) -> Pullback:
    def pullback(grad: Array) -> Array:
        indices = argsort(a, axis, kind="stable")
        return _placed(grad, indices, grad.shape, axis or 0).reshape(a.shape)

    return pullback


@defvjp("topk", "kthvalue")
def _selection(
    result: tuple[Array, Array], x: Array, k: int, axis: int = -1, largest: bool = True
) -> Pullback:
    shape, indices = x.shape, result[1]
    if indices.ndim < x.ndim:
        indices = np.expand_dims(indices, axis)
    return lambda grad: _placed(grad.reshape(indices.shape), indices, shape, axis)


def _interpolated(a: Array, q: Any, axis: Axis, method: Any, skip_nan: bool) -> Pullback:
    over = Reduction(a.shape, axis)

    def pullback(grad: Array) -> Array:
        lanes = over.to_lanes(a)
        if not lanes.size:
            return np.zeros_like(a)
        order = argsort(lanes, axis=1, kind="stable")
        counts = np.sum(~np.isnan(lanes), axis=1)
        # Whatever the method, the same quantile of 0, 1, 2... is the rank that it interpolates at.
        ranks = np.empty_like(grad, np.float64, shape=(np.size(q), len(lanes)))
        for count in np.unique(counts).tolist():
            ramp = np.arange(max(count, 1), dtype=np.float64)
            is_nan = count < over.length and not skip_nan  # Then the NaN, sorted last, takes it.
            found = over.length - 1 if is_nan else np.quantile(ramp, moved(q, "cpu"), method=method)
            ranks[:, counts == count] = moved(np.reshape(found, (-1, 1)), device_of(a))
        ranks, grad = ranks.T, grad.reshape(ranks.shape).T
        below, above = np.floor(ranks), np.ceil(ranks)
        weighted = np.concatenate([grad * (1 - (ranks - below)), grad * (ranks - below)], 1)
        places = take_along_axis(order, np.concatenate([below, above], 1).astype(np.intp), 1)
        total = over.from_lanes(scattered(weighted.astype(grad.dtype), places, over.length, 1))
        return np.where(np.isnan(a), 0, total) if skip_nan else total

    return pullback


def _defquantile(prefix: str) -> None:
    @defvjp(f"{prefix}quantile", n_operands=2)
    def quantile(
        result: Array,
        a: Array,
        q: Any,
        axis: Axis = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Pullback:
        return _interpolated(a, q, axis, method, skip_nan=bool(prefix))

    @defvjp(f"{prefix}median")
    def median(
        result: Array,
        a: Array,
        axis: Axis = None,
        out: Any = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Pullback:
        return quantile(result, a, 0.5, axis)


_defquantile("")
_defquantile("nan")
