"""Rules for sums, moments, extremes, norms and the softmax family."""

import math
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.devices import device_of, moved, on_gpu
from tensorkit.autograd.rules.axes import Axis, Reduction, quotient_or_zero
from tensorkit.autograd.rules.registry import Pullback, Pullbacks, defvjp
from tensorkit.autograd.rules.scans import products_before
from tensorkit.ops.elementwise import exp, multiply, subtract


def _without_nan(a: Array, values: Array) -> Array:
    return np.where(np.isnan(a), 0, values)


def _count_numbers(a: Array, over: Reduction) -> Array:
    return over.total(~np.isnan(a))


def _defsum(name: str, *, average: bool, skip_nan: bool) -> None:
    @defvjp(name)
    def rule(
        result: Array,
        a: Array,
        axis: Axis = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
    ) -> Pullback:
        over = Reduction(a.shape, axis)
        if not skip_nan:
            count = np.float64(max(over.length, 1))
            return lambda grad: over.spread((grad / count).astype(grad.dtype) if average else grad)

        def pullback(grad: Array) -> Array:
            count = np.maximum(_count_numbers(a, over), 1) if average else 1
            return _without_nan(a, over.keep(grad) / count)

        return pullback


_defsum("sum", average=False, skip_nan=False)
_defsum("mean", average=True, skip_nan=False)
_defsum("nansum", average=False, skip_nan=True)
_defsum("nanmean", average=True, skip_nan=True)


@defvjp("prod")
def _prod(
    result: Array,
    a: Array,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
) -> Pullback:
    over = Reduction(a.shape, axis)

    def pullback(grad: Array) -> Array:
        # The product of the others, without a division that a zero would spoil.
        lanes = over.to_lanes(a)
        others = products_before(lanes) * products_before(lanes[:, ::-1])[:, ::-1]
        return over.keep(grad) * over.from_lanes(others)

    return pullback


def _defspread(name: str, *, root: bool, skip_nan: bool) -> None:
    @defvjp(name)
    def rule(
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
                mean = over.total(_without_nan(a, values)) / np.maximum(count, 1)
            else:
                count, mean = over.length, over.total(values) / max(over.length, 1)
            grad = over.keep(grad).astype(wide, copy=False)
            slope = quotient_or_zero(grad, over.keep(result)) if root else 2 * grad
            freedom = np.where(count > lost, count - lost, np.nan).astype(wide)[()]
            gradient: Array = multiply(subtract(values, mean), slope / freedom)
            return _without_nan(a, gradient) if skip_nan else gradient

        return pullback


_defspread("var", root=False, skip_nan=False)
_defspread("std", root=True, skip_nan=False)
_defspread("nanvar", root=False, skip_nan=True)
_defspread("nanstd", root=True, skip_nan=True)


def _shared_among(chosen: Array, grad: Array, over: Reduction) -> Array:
    share = over.keep(grad) / np.maximum(over.total(chosen), 1)
    return np.where(chosen, share.astype(grad.dtype), 0)


def _is_result(a: Array, result: Array, over: Reduction) -> Any:
    return a.astype(result.dtype, copy=False) == over.keep(result)  # `out` may have rounded it.


@defvjp("max", "min")
def _extreme(
    result: Array, a: Array, axis: Axis = None, out: Any = None, keepdims: bool = False
) -> Pullback:
    over = Reduction(a.shape, axis)
    return lambda grad: _shared_among(_is_result(a, result, over) | np.isnan(a), grad, over)


@defvjp("nanmax", "nanmin")
def _nan_extreme(
    result: Array, a: Array, axis: Axis = None, out: Any = None, keepdims: bool = False
) -> Pullback:
    over = Reduction(a.shape, axis)
    return lambda grad: _shared_among(_is_result(a, result, over), grad, over)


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
            return np.sign(x) * _shared_among((np.abs(x) == norm) | np.isnan(x), grad, over)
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


@defvjp("softmax")
def _softmax(result: Array, x: Array, axis: Axis = None) -> Pullback:
    over = Reduction(x.shape, axis)
    return lambda grad: multiply(result, subtract(grad, over.total(multiply(grad, result))))


@defvjp("log_softmax")
def _log_softmax(result: Array, x: Array, axis: Axis = None) -> Pullback:
    over = Reduction(x.shape, axis)
    return lambda grad: subtract(grad, multiply(exp(result), over.total(grad)))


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
