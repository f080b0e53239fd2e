"""Rules for the reductions and scans that a training step meets most.

Their traces would give the same gradients, as those of all the others do (see `derived`). But a
trace repeats the forward pass, where these rules use its result or need nothing.
"""

from functools import partial
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import Array
from tensorkit._core.axes import Axis
from tensorkit._core.devices import device_of, moved, on_gpu
from tensorkit.autograd.absorbing import absorbing, chained, times
from tensorkit.autograd.rules.axes import Reduction, reduction
from tensorkit.autograd.rules.elementwise import FORMULAS, Formula, pullback_of
from tensorkit.autograd.rules.registry import Pullback, Pullbacks, defvjp
from tensorkit.lanes.rules.numpy.nans import where_equal
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.ops import elementwise, reductions, softmax
from tensorkit.ops.scans import cumsum

(_of_square,), (_of_sqrt,) = FORMULAS["square"], FORMULAS["sqrt"]
multiply = absorbing(elementwise.multiply)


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


def _lanes_of(a: Array, result: Array, axis: Axis, more_than: float = 0) -> Reduction:
    """Raises for what is left to the trace: too few values, half precision or another dtype."""
    over = reduction(a.shape, axis)
    if not a.size or over.length <= more_than or result.dtype != a.dtype or a.itemsize < 4:
        raise Untraceable("is not a plain reduction")
    return over


def of_extreme(x: Array, y: Array, grad: Array, axes: Axis, may_be_nan: bool = True) -> Array:
    """For the maximum or minimum `y`. Elements that tie share the gradient."""

    def if_chosen(value: Array | np.generic) -> Array:
        if may_be_nan:
            return np.where((x == y) | np.isnan(x), value, 0)
        return cast(Array, where_equal(x, y, value, 0))

    ties = _total(if_chosen(np.promote_types(x.dtype, np.float32).type(1)), axes)
    return if_chosen((grad / ties).astype(grad.dtype))


_of_number = partial(of_extreme, may_be_nan=False)


@defvjp(reductions.max, reductions.min)
def _extreme(
    y: Array, a: Array, axis: Axis = None, out: Array | None = None, keepdims: bool = False
) -> Pullback:
    over = _lanes_of(a, y, axis)

    def pullback(grad: Array) -> Array:
        formula = of_extreme if np.isnan(y).any() else _of_number
        return over.fused(formula, a, over.keep(y), over.keep(grad))

    return pullback


def _mean(x: Array, axes: Axis) -> Array:
    """NumPy's would drift along a float32 column, where that of a trace does not."""
    mean = reductions.mean if type(x) is np.ndarray else np.mean
    return cast(Array, mean(x, axes, keepdims=True))


def _of_deviations(x: Array, grad: Array, axes: Axis) -> Array:
    """For the sum of their squares. They add up to zero, so nothing flows through the mean."""
    return chained(_of_square, grad, x - _mean(x, axes))


def _like_var(
    is_root: bool,
    y: Array,
    a: Array,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Pullback:
    over = _lanes_of(a, y, axis, ddof)
    of_root, freedom = pullback_of([y], _of_sqrt) if is_root else None, float(over.length - ddof)

    def pullback(grad: Array) -> Array:
        grad = over.keep(of_root(grad) if of_root else grad) / freedom
        return over.fused(_of_deviations, a, grad)

    return pullback


defvjp(reductions.var)(partial(_like_var, False))
defvjp(reductions.std)(partial(_like_var, True))


@defvjp(reductions.vector_norm)
def _vector_norm(
    y: Array, x: Array, *, axis: Axis = None, keepdims: bool = False, ord: float = 2
) -> Pullback:
    if ord != 2:
        raise Untraceable("is not the Euclidean norm")
    over = _lanes_of(x, y, axis)
    return lambda grad: multiply(x, over.keep(2 * chained(_of_sqrt, grad, y)))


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
        terms = np.broadcast_to(elementwise.exp(elementwise.subtract(a, shift)), over.shape)
        # The sum of the weighted terms is its sign, but for the rounding of a large result.
        total = reductions.sum(terms if b is None else times(weights, terms), over.axes)
        return times(terms, times(over.keep(grad), 1 / over.keep(total)))

    return of_weights if b is None else lambda g: times(weights, of_weights(g)), None, of_weights
