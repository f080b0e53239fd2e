"""Rules for sums, moments, extremes, norms and the softmax family."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.devices import device_of, moved, on_gpu
from tensorkit.autograd.rules.axes import Axis, Reduction, quotient_or_zero
from tensorkit.autograd.rules.registry import Pullback, Pullbacks, defvjp
from tensorkit.autograd.rules.scans import products_before
from tensorkit.ops.elementwise import exp, subtract


def _without_nan(a: Array, values: Array) -> Array:
    return np.where(np.isnan(a), 0, values)


def _count_numbers(a: Array, over: Reduction) -> Array:
    return over.total(~np.isnan(a))


def _summed(a: Array, over: Reduction) -> Pullback:
    return over.spread


def _averaged(a: Array, over: Reduction) -> Pullback:
    count = np.float64(max(over.length, 1))  # It may not fit a float16.
    return lambda grad: over.spread((grad / count).astype(grad.dtype))


def _nan_summed(a: Array, over: Reduction) -> Pullback:
    return lambda grad: _without_nan(a, over.keep(grad))


def _nan_averaged(a: Array, over: Reduction) -> Pullback:
    return lambda grad: _without_nan(a, over.keep(grad) / np.maximum(_count_numbers(a, over), 1))


def _multiplied(a: Array, over: Reduction) -> Pullback:
    def pullback(grad: Array) -> Array:
        # The product of the others, without a division that a zero would spoil.
        lanes = over.to_lanes(a)
        others = products_before(lanes) * products_before(lanes[:, ::-1])[:, ::-1]
        return over.keep(grad) * over.from_lanes(others)

    return pullback


def _like_sum(
    pullback_of: Callable[[Array, Reduction], Pullback],
    result: Array,
    a: Array,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
) -> Pullback:
    return pullback_of(a, Reduction(a.shape, axis))


defvjp("sum")(partial(_like_sum, _summed))
defvjp("mean")(partial(_like_sum, _averaged))
defvjp("nansum")(partial(_like_sum, _nan_summed))
defvjp("nanmean")(partial(_like_sum, _nan_averaged))
defvjp("prod")(partial(_like_sum, _multiplied))


def _like_var(
    is_root: bool,
    skip_nan: bool,
    result: Array,
    a: Array,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> Pullback:
    over = Reduction(a.shape, axis)
    lost = ddof if correction is None else correction

    def pullback(grad: Array) -> Array:
        wide = np.promote_types(a.dtype, np.float32)
        values = a.astype(wide, copy=False)
        if skip_nan:
            count: Any = _count_numbers(a, over)
            mean = over.total(_without_nan(a, values)) / np.maximum(count, 1).astype(wide)
        else:
            count, mean = over.length, over.total(values) / max(over.length, 1)
        grad = over.keep(grad).astype(wide, copy=False)
        slope = quotient_or_zero(grad, over.keep(result)) if is_root else 2 * grad
        freedom = np.where(count > lost, count - lost, np.nan).astype(wide)[()]
        gradient: Array = over.fused(_scaled_deviation, values, mean, slope / freedom)
        return _without_nan(a, gradient) if skip_nan else gradient

    return pullback


def _scaled_deviation(a: Array, mean: Array, scale: Array, axes: Any) -> Any:
    return (a - mean) * scale


defvjp("var")(partial(_like_var, False, False))
defvjp("std")(partial(_like_var, True, False))
defvjp("nanvar")(partial(_like_var, False, True))
defvjp("nanstd")(partial(_like_var, True, True))


def _shared_among(chosen: Array, grad: Array, axes: Any) -> Array:
    share = grad / np.maximum(chosen.sum(axes, keepdims=True), 1)
    return np.where(chosen, share.astype(grad.dtype), 0)


def _of_extreme(a: Array, result: Array, grad: Array, axes: Any) -> Array:
    # `out` may have rounded the result.
    return _shared_among((a.astype(result.dtype) == result) | np.isnan(a), grad, axes)


def _of_nan_extreme(a: Array, result: Array, grad: Array, axes: Any) -> Array:
    return _shared_among(a.astype(result.dtype) == result, grad, axes)


def _like_max(
    formula: Callable[..., Array],
    result: Array,
    a: Array,
    axis: Axis = None,
    out: Any = None,
    keepdims: bool = False,
) -> Pullback:
    over = Reduction(a.shape, axis)
    return lambda grad: over.fused(formula, a, over.keep(result), over.keep(grad))


defvjp("max", "min")(partial(_like_max, _of_extreme))
defvjp("nanmax", "nanmin")(partial(_like_max, _of_nan_extreme))


@defvjp("vector_norm")
def _vector_norm(
    result: Array, x: Array, *, axis: Axis = None, keepdims: bool = False, ord: float = 2
) -> Pullback:
    over = Reduction(x.shape, axis)

    def pullback(grad: Array) -> Any:
        norm = over.keep(result)
        if ord == 0:
            return np.zeros_like(x)
        if ord == 1:
            return over.keep(grad) * np.sign(x)
        if ord == 2:
            return x * quotient_or_zero(over.keep(grad), norm)
        if math.isinf(ord):
            return np.sign(x) * over.fused(_of_extreme, np.abs(x), norm, over.keep(grad))
        ratio = quotient_or_zero(np.abs(x), norm)
        return over.keep(grad) * np.sign(x) * quotient_or_zero(ratio**ord, ratio)

    return pullback


@defvjp("numpy.linalg.norm")
def _norm(
    result: Array, x: Array, ord: Any = None, axis: Axis = None, keepdims: bool = False
) -> Pullback:
    if ord in (None, "fro"):
        return _vector_norm(result, x, axis=axis)
    if len(Reduction(x.shape, axis).axes) != 1:
        raise RuntimeError(f"np.linalg.norm has no gradient for the matrix norm ord={ord!r}")
    return _vector_norm(result, x, axis=axis, ord=ord)


def _total(x: Array, axes: Any) -> Any:
    """Half precision is added up in float32, as the forward pass does."""
    return x.sum(axes, np.promote_types(x.dtype, np.float32), keepdims=True)


def _of_softmax(y: Array, grad: Array, axes: Any) -> Any:
    return y * (grad - _total(grad * y, axes))


def _of_log_softmax(y: Array, grad: Array, axes: Any) -> Any:
    return grad - np.exp(y) * _total(grad, axes)


def _like_softmax(formula: Callable[..., Any], y: Array, x: Array, axis: Axis = None) -> Pullback:
    over = Reduction(x.shape, axis)
    return lambda grad: over.fused(formula, y, grad)


defvjp("softmax")(partial(_like_softmax, _of_softmax))
defvjp("log_softmax")(partial(_like_softmax, _of_log_softmax))


@defvjp("logsumexp")
def _logsumexp(
    result: Any,
    a: Array,
    axis: Axis = None,
    b: Any = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Pullbacks:
    result = result[0] if return_sign else result
    b = b if b is None or on_gpu(b) else moved(np.array(b), device_of(a))
    over = Reduction(np.broadcast_shapes(np.shape(a), np.shape(b)), axis)

    def of_weights(grad: Array) -> Any:
        terms = np.broadcast_to(exp(subtract(a, over.keep(result))), over.shape)
        # The sum of the weighted terms is its sign, but for the rounding of a large result.
        total = over.total(terms if b is None else b * terms)
        return terms * (over.keep(grad) / total)

    return of_weights if b is None else lambda grad: b * of_weights(grad), None, of_weights
