"""Rules for the reductions and scans that a training step meets most.

Their traces would give the same gradients, as those of all the others do (see `derived`). But a
trace repeats the forward pass, where these rules use its result or need nothing. The formulas take
arrays or traced lanes, and `lane_gradients/steps.py` uses the same ones.
"""

import math
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import Array
from tensorkit._core.axes import Axis
from tensorkit._core.devices import device_of, moved, on_gpu
from tensorkit.autograd.absorbing import chained, times
from tensorkit.autograd.layout import FEW_TO_FUSE
from tensorkit.autograd.rules.axes import reduction
from tensorkit.autograd.rules.elementwise import FORMULAS, Formula
from tensorkit.autograd.rules.registry import Pullback, Pullbacks, defvjp
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.ops import reductions, softmax
from tensorkit.ops.scans import cumsum

(_of_square,), (_of_sqrt,) = FORMULAS["square"], FORMULAS["sqrt"]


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
    return lambda grad: over.spread(grad / count, grad.dtype)


defvjp(reductions.sum)(partial(_like_sum, False))
defvjp(reductions.mean)(partial(_like_sum, True))


def _from_result(
    formula: Formula, y: Array, x: Array, axis: Axis, ddof: float | None = None
) -> Pullback:
    """The pullback ``formula(x, y, grad, axes)`` of a reduction.

    With `ddof`, it is of a mean over that many fewer terms than `x` has in a lane.
    """
    over = reduction(x.shape, axis)
    count = float(over.length - (ddof or 0))
    if not x.size or count <= 0 or y.dtype != x.dtype or x.itemsize < 4:
        raise Untraceable("has too few values, half precision or a dtype of its own")

    def pullback(grad: Array) -> Array:
        kept, grad = over.keep(y), over.keep(grad if ddof is None else grad / count)
        is_finite = x.size >= FEW_TO_FUSE and math.isfinite((grad / kept + kept).sum())
        return over.fused(formula, x, kept, grad, is_finite=is_finite)

    return pullback


def of_extreme(x: Array, y: Array, grad: Array, axes: Axis) -> Array:
    """For the maximum or minimum `y`. Elements that tie share the gradient."""
    chosen = (x == y) | np.isnan(x)
    return np.where(chosen, (grad / chosen.sum(axes, keepdims=True)).astype(grad.dtype), 0)


@defvjp(reductions.max, reductions.min)
def _extreme(
    y: Array, a: Array, axis: Axis = None, out: Array | None = None, keepdims: bool = False
) -> Pullback:
    return _from_result(of_extreme, y, a, axis)


def _mean(x: Array, axes: Axis) -> Array:
    """NumPy's would drift along a float32 column, where that of a trace does not."""
    mean = reductions.mean if type(x) is np.ndarray else np.mean
    return cast(Array, mean(x, axes, keepdims=True))


def _of_norm(x: Array, y: Array, grad: Array, axes: Axis) -> Array:
    return chained(_of_square, chained(_of_sqrt, grad, y), x)


def _of_std(x: Array, y: Array, grad: Array, axes: Axis) -> Array:
    return _of_norm(x - _mean(x, axes), y, grad, axes)


def _of_var(x: Array, y: Array, grad: Array, axes: Axis) -> Array:
    """The deviations add up to zero, so nothing flows through the mean."""
    return chained(_of_square, grad, x - _mean(x, axes))


def _like_var(
    formula: Formula,
    y: Array,
    a: Array,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Pullback:
    return _from_result(formula, y, a, axis, ddof)


defvjp(reductions.var)(partial(_like_var, _of_var))
defvjp(reductions.std)(partial(_like_var, _of_std))


@defvjp(reductions.vector_norm)
def _vector_norm(
    y: Array, x: Array, *, axis: Axis = None, keepdims: bool = False, ord: float = 2
) -> Pullback:
    if ord != 2:
        raise Untraceable("is not the Euclidean norm")
    return _from_result(_of_norm, y, x, axis)


def of_cumsum(grad: Array, axis: int | None = None, scan: Formula = np.cumsum) -> Array:
    return np.flip(scan(np.flip(grad, axis), axis), axis)


@defvjp(cumsum)
def _cumsum(y: Array, a: Array, axis: int | None = None) -> Pullback:
    shape = a.shape
    return lambda grad: of_cumsum(grad, axis, cumsum).reshape(shape)


def _total(x: Array, axes: Axis) -> Array:
    """Half precision is added up in float32, as the forward pass does."""
    return cast(Array, x.sum(axes, np.promote_types(x.dtype, np.float32), keepdims=True))


def of_softmax(y: Array, grad: Array, axes: Axis) -> Array:
    return times(y, grad - _total(times(grad, y), axes))


def of_log_softmax(y: Array, grad: Array, axes: Axis) -> Array:
    return grad - times(np.exp(y), _total(grad, axes))


def _like_softmax(formula: Formula, y: Array, x: Array, axis: Axis = None) -> Pullback:
    over = reduction(x.shape, axis)
    return lambda grad: over.fused(formula, y, grad)


defvjp(softmax.softmax)(partial(_like_softmax, of_softmax))
defvjp(softmax.log_softmax)(partial(_like_softmax, of_log_softmax))


def _of_weights(a: Array, b: Array | float, shift: Array, grad: Array, axes: Axis) -> Array:
    """For `logsumexp`. Any `shift` near the maximum of `a` keeps the terms in range."""
    terms = np.exp(a - np.where(np.isfinite(shift), shift, 0))
    return times(terms, times(grad, 1 / _total(times(terms, b), axes)))


def of_logsumexp(a: Array, shift: Array, grad: Array, axes: Axis) -> Array:
    return _of_weights(a, 1, shift, grad, axes)


@defvjp(softmax.logsumexp)
def _logsumexp(
    result: Array | tuple[Array, Array],
    a: Array,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Pullbacks:
    y = result[0] if isinstance(result, tuple) else result
    if b is None:
        over = reduction(a.shape, axis)
        return (lambda grad: over.fused(of_logsumexp, a, over.keep(y), over.keep(grad)),)
    weights = b if on_gpu(b) else np.array(b)
    over = reduction(np.broadcast_shapes(np.shape(a), np.shape(weights)), axis)
    a, b = (np.broadcast_to(moved(x, device_of(y)), over.shape) for x in (a, weights))

    def of_b(grad: Array) -> Array:
        return over.fused(_of_weights, a, b, over.keep(y), over.keep(grad))

    return lambda grad: times(b, of_b(grad)), None, of_b
