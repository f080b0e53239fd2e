"""Rules for matrix products and contractions."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.devices import is_array
from tensorkit.autograd.absorbing import absorbing, times, zeros_absorb
from tensorkit.autograd.layout import Shape
from tensorkit.autograd.rules.registry import Pullback, Pullbacks, defvjp
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.ops import linalg
from tensorkit.ops.subscripts import Equation, parse, split_arguments, tensordot_equation

matmul = absorbing(linalg.matmul)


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
def _einsum(result: Array, *operands: Any, optimize: object = False, order: str = "K") -> Pullbacks:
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
