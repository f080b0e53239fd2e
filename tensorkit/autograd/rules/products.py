"""Rules for matrix products, contractions, and cross and convolution products."""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorkit._core.arrays import Array
from tensorkit._core.devices import is_array
from tensorkit.autograd.absorbing import absorbing, times, zeros_absorb
from tensorkit.autograd.layout import Shape
from tensorkit.autograd.rules.registry import Pullback, Pullbacks, defvjp
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.ops import elementwise, linalg, reductions, scans
from tensorkit.ops.subscripts import Equation, parse, split_arguments, tensordot_equation

matmul, multiply = absorbing(linalg.matmul), absorbing(elementwise.multiply)
vecdot, convolve = absorbing(reductions.vecdot), absorbing(scans.convolve)


def _rows(stack: Array) -> Array:
    return stack.reshape(math.prod(stack.shape[:-1]), stack.shape[-1])


def _product(a: Array, b: Array, strides: Shape) -> Array:
    """``a @ b``, laid out like the operand with these `strides`, so that `w.T` needs no copy."""
    if abs(strides[-2]) >= abs(strides[-1]) or 1 in (a.shape[-2], b.shape[-1]):
        return matmul(a, b)
    return matmul(b.swapaxes(-1, -2), a.swapaxes(-1, -2)).swapaxes(-1, -2)


@defvjp(linalg.matmul, n_operands=2)
def _matmul(result: Array, x1: Array, x2: Array, out: object = None) -> tuple[Pullback, Pullback]:
    if x1.ndim == x2.ndim == result.ndim == 2:
        first, second = x1.strides, x2.strides
        return lambda grad: _product(grad, x2.T, first), lambda grad: _product(x1.T, grad, second)
    # A vector is a row on the left and a column on the right.
    left_is_vector, right_is_vector, right_is_stack = x1.ndim == 1, x2.ndim == 1, x2.ndim > 2
    left = x1[None] if left_is_vector else x1
    right = x2[:, None] if right_is_vector else x2
    first, second = left.strides, right.strides

    def as_matrices(grad: Array) -> Array:
        grad = grad[..., None] if right_is_vector else grad
        return grad[..., None, :] if left_is_vector else grad

    def of_left(grad: Array) -> Array:
        return _product(as_matrices(grad), right.swapaxes(-1, -2), first)

    def of_right(grad: Array) -> Array:
        grad = as_matrices(grad)
        if right_is_stack or grad.shape[:-1] != left.shape[:-1]:  # `out` may have broadcast it.
            product = _product(left.swapaxes(-1, -2), grad, second)
        else:
            product = _product(_rows(left).T, _rows(grad), second)  # One product sums the stack.
        return product[..., 0] if right_is_vector else product

    return of_left, of_right


def _einsum_of_two(a: Array, b: Array, equation: Equation) -> Array:
    return cast(Array, linalg.einsum(str(equation), a, b))


def _contracted(equation: Equation, arrays: Sequence[Array]) -> Array:
    if not zeros_absorb() or len(arrays) == 1:
        return cast(Array, linalg.einsum(str(equation), *arrays, optimize=True))
    (first, second, *rest), output = equation
    needed = "".join(x for x in dict.fromkeys(first + second) if x in "".join([*rest, output]))
    pair = Equation((first, second), needed)
    product = absorbing(_einsum_of_two)(arrays[0], arrays[1], pair)
    return _contracted(Equation((needed, *rest), output), [product, *arrays[2:]])


def _pullback_of_term(equation: Equation, arrays: Sequence[Array], index: int) -> Pullback:
    """The gradient of one operand is the contraction of the result's with all the others."""
    terms, others = list(equation.terms), list(arrays)
    term, shape = terms.pop(index), others.pop(index).shape
    sizes = dict(zip(term, shape, strict=True))
    elsewhere = "".join([equation.output, *terms])
    kept = "".join(x for x, size in sizes.items() if size != 1 and x in elsewhere)
    backward = Equation((equation.output, *terms), kept)
    firsts = [term.index(letter) for letter in term]
    new_axes = tuple(i for i, first in enumerate(firsts) if i != first or term[i] not in kept)

    def pullback(grad: Array) -> Array:
        grad = np.expand_dims(_contracted(backward, [grad, *others]), new_axes)
        for axis, first in enumerate(firsts):
            if axis != first:  # Only the diagonal was read.
                steps = np.arange(shape[axis], like=grad).reshape(-1, *[1] * (len(shape) - 1))
                grad = np.where(steps.swapaxes(0, axis) == steps.swapaxes(0, first), grad, 0)
        return grad if grad.shape == shape else np.broadcast_to(grad, shape)

    return pullback


def _pullbacks_of_terms(equation: Equation | None, arrays: Sequence[Array]) -> list[Pullback]:
    if equation is None:
        raise Untraceable("has subscripts that cannot be written as letters")
    return [_pullback_of_term(equation, arrays, index) for index in range(len(arrays))]


@defvjp(linalg.einsum, n_operands=0)  # Subscripts lie among the operands.
def _einsum(result: Array, *operands: Any, optimize: Any = False, order: str = "K") -> Pullbacks:
    subscripts, places = split_arguments(operands)
    arrays = [x if is_array(x) else np.asarray(x) for x in map(operands.__getitem__, places)]
    pullbacks = _pullbacks_of_terms(parse(subscripts, [x.ndim for x in arrays]), arrays)
    return tuple(map(dict(zip(places, pullbacks, strict=True)).get, range(len(operands))))


@defvjp(linalg.tensordot, n_operands=2)
def _tensordot(result: Array, a: Array, b: Array, axes: Any = 2) -> Pullbacks:
    a, b = (x if is_array(x) else np.asarray(x) for x in (a, b))
    return tuple(_pullbacks_of_terms(tensordot_equation(a.shape, b.shape, axes), (a, b)))


@defvjp(linalg.dot, n_operands=2)
def _dot(result: Array, a: Array, b: Array, out: object = None) -> Pullbacks:
    if not np.ndim(a) or not np.ndim(b):
        return lambda grad: times(grad, b), lambda grad: times(grad, a)
    return _tensordot(result, a, b, (-1, -2)) if b.ndim > 2 else _matmul(result, a, b)


@defvjp("outer", n_operands=2)
def _outer(result: Array, a: Array, b: Array) -> Pullbacks:
    a_shape, b_shape = np.shape(a), np.shape(b)
    return (
        lambda grad: matmul(grad, np.ravel(b)).reshape(a_shape),
        lambda grad: matmul(np.ravel(a), grad).reshape(b_shape),
    )


@defvjp(linalg.gemm, n_operands=3)
def _gemm(
    result: Array,
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Pullbacks:
    of_a, of_b = _matmul(result, a.T if trans_a else a, b.T if trans_b else b)

    def scaled(pullback: Pullback, is_transposed: bool) -> Pullback:
        axes = (1, 0) if is_transposed else (0, 1)
        return lambda grad: pullback(grad if alpha == 1 else times(grad, alpha)).transpose(axes)

    return scaled(of_a, trans_a), scaled(of_b, trans_b), lambda grad: times(grad, beta)


def _from_last(lanes: Array, shape: tuple[int, ...], axis: int) -> Array:
    """The gradient of an operand of `shape`, from one whose lanes lie along the last axis."""
    ndim = len(shape)
    return np.moveaxis(lanes, -1, axis % ndim - ndim)


@defvjp(reductions.vecdot, n_operands=2)
def _vecdot(
    result: Array,
    x1: Array,
    x2: Array,
    out: object = None,
    *,
    axis: int = -1,
    keepdims: bool = False,
) -> Pullbacks:
    shapes = x1.shape, x2.shape
    lanes1, lanes2 = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)

    def scaled(grad: Array, other: Array, shape: tuple[int, ...]) -> Array:
        grad = np.moveaxis(grad, axis, -1) if keepdims else grad[..., None]
        return _from_last(multiply(grad, other), shape, axis)

    return (
        lambda grad: scaled(grad, lanes2, shapes[0]),
        lambda grad: scaled(grad, lanes1, shapes[1]),
    )


def _crossed(a: Array, b: Array, axisa: int, axisb: int) -> Array:
    if not zeros_absorb():
        return cast(Array, scans.cross(a, b, axisa, axisb))
    a, b = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    return np.roll(times(a, np.roll(b, -1, -1)) - times(np.roll(a, -1, -1), b), -1, -1)


@defvjp(scans.cross, n_operands=2)
def _cross(
    result: Array,
    a: Array,
    b: Array,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Pullbacks:
    if axis is not None:
        axisa = axisb = axisc = axis
    a_shape, b_shape = a.shape, b.shape
    if a_shape[axisa] != 3 or b_shape[axisb] != 3:
        raise Untraceable("takes vectors whose length is not 3")
    return (
        lambda grad: _from_last(_crossed(b, grad, axisb, axisc), a_shape, axisa),
        lambda grad: _from_last(_crossed(grad, a, axisc, axisa), b_shape, axisb),
    )


@defvjp(scans.convolve, n_operands=2)
def _convolve(
    result: Array, x: Array, kernel: Array, mode: str = "full", axis: int = -1
) -> Pullbacks:
    lanes, taps = np.moveaxis(np.atleast_1d(x), axis, -1), np.atleast_1d(kernel)
    length = lanes.shape[-1]
    cut = length + len(taps) - 1 - result.shape[axis]  # Every mode is the middle of "full".
    margins = [(0, 0)] * result.ndim
    margins[axis] = cut // 2, cut - cut // 2

    def of_kernel(grad: Array) -> Array:
        windows = sliding_window_view(np.moveaxis(np.pad(grad, margins), axis, -1), length, -1)
        return vecdot(windows, lanes[..., None, :])

    return lambda grad: convolve(np.pad(grad, margins), taps[::-1], "valid", axis), of_kernel
