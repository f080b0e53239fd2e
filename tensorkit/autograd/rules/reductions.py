"""Rules for the sums, differences and softmaxes, which save less than their traces would.

Every other reduction and scan gets its gradient from its trace; see `derived`.
"""

from functools import partial
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import Array
from tensorkit._core.axes import Axis
from tensorkit._core.devices import device_of, moved, on_gpu
from tensorkit.autograd.absorbing import times
from tensorkit.autograd.rules.axes import reduction
from tensorkit.autograd.rules.elementwise import Formula
from tensorkit.autograd.rules.registry import Pullback, Pullbacks, defvjp
from tensorkit.ops import reductions, softmax
from tensorkit.ops.elementwise import exp, subtract
from tensorkit.ops.scans import cumsum


def _like_sum(
    averages: bool,
    result: Array,
    a: Array,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
) -> Pullback:
    over = reduction(a.shape, axis)
    if not averages:
        return over.spread
    count = np.float64(max(over.length, 1))  # It may not fit a float16.
    return lambda grad: over.spread((grad / count).astype(grad.dtype))


defvjp(reductions.sum)(partial(_like_sum, False))
defvjp(reductions.mean)(partial(_like_sum, True))


def of_cumsum(grad: Array, axis: int | None = None, scan: Formula = np.cumsum) -> Array:
    return np.flip(scan(np.flip(grad, axis), axis), axis)


@defvjp(cumsum)
def _cumsum(
    result: Array,
    a: Array,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Pullback:
    shape = a.shape
    return lambda grad: of_cumsum(grad, axis, cumsum).reshape(shape)


@defvjp("diff")
def _diff(result: Array, a: Array, n: int = 1, axis: int = -1) -> Pullback:
    shape = a.shape
    margins = [(0, 0)] * a.ndim
    margins[axis] = n, n

    def pullback(grad: Array) -> Array:
        if not grad.size:
            return np.zeros_like(grad, shape=shape)
        differences = np.diff(np.pad(grad, margins), n, axis)
        return -differences if n % 2 else differences

    return pullback


def _total(x: Array, axes: Axis) -> Array:
    """Half precision is added up in float32, as the forward pass does."""
    return cast(Array, x.sum(axes, np.promote_types(x.dtype, np.float32), keepdims=True))


def _of_softmax(y: Array, grad: Array, axes: Axis) -> Array:
    return times(y, grad - _total(times(grad, y), axes))


def _of_log_softmax(y: Array, grad: Array, axes: Axis) -> Array:
    return grad - times(np.exp(y), _total(grad, axes))


def _like_softmax(formula: Formula, y: Array, x: Array, axis: Axis = None) -> Pullback:
    over = reduction(x.shape, axis)
    return lambda grad: over.fused(formula, y, grad)


defvjp(softmax.softmax)(partial(_like_softmax, _of_softmax))
defvjp(softmax.log_softmax)(partial(_like_softmax, _of_log_softmax))


@defvjp(softmax.logsumexp)
def _logsumexp(
    result: Array | tuple[Array, Array],
    a: Array,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Pullbacks:
    logarithm = result[0] if isinstance(result, tuple) else result
    weights = cast(Array, b if b is None or on_gpu(b) else moved(np.array(b), device_of(a)))
    over = reduction(np.broadcast_shapes(np.shape(a), np.shape(weights)), axis)

    def of_weights(grad: Array) -> Array:
        shift = over.keep(np.where(np.isfinite(logarithm), logarithm, 0))
        terms = np.broadcast_to(exp(subtract(a, shift)), over.shape)
        # The sum of the weighted terms is its sign, but for the rounding of a large result.
        total = reductions.sum(terms if b is None else times(weights, terms), over.axes)
        return times(terms, times(over.keep(grad), 1 / over.keep(total)))

    return of_weights if b is None else lambda g: times(weights, of_weights(g)), None, of_weights
