"""Matrix products, and the sums of products that come down to them."""

from __future__ import annotations

from typing import Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import (
    Array,
    DType,
    as_array,
    checked_out,
    has_kernel,
    native,
    overlap,
    overlaps_itself,
)
from tensorkit._core.caches import cached
from tensorkit._core.declarations import Kind, Operation
from tensorkit._core.routing import declare
from tensorkit._core.threads import threads_for
from tensorkit._kernels import memory
from tensorkit._kernels.gemm import einsum_cost, multiply, plain_product
from tensorkit.ops._contraction import NUMBER_DTYPES, Optimize, contract
from tensorkit.ops.subscripts import (
    Axes,
    dot_equation,
    paired_axes,
    split_arguments,
    tensordot_equation,
)

__all__ = ["dot", "einsum", "gemm", "matmul", "tensordot"]

# Up to this `einsum_cost`, NumPy's loops are done before a plan has been looked up.
_TINY_EINSUM = 2048
# `np.einsum` without the dispatch on its arguments, which is a third of a tiny call.
_plain_einsum = getattr(np._core.multiarray, "c_einsum", np.einsum)  # type: ignore[attr-defined]


@cached()
def accumulator(dtype: DType) -> DType:
    """The type in which the kernels add up a result of `dtype`."""
    return np.dtype(f"{'f' if dtype.kind == 'f' else 'u'}{max(dtype.itemsize, 4)}")


def _is_numeric(array: Array) -> bool:
    return has_kernel(array) and array.dtype.kind != "b"


def _product_shape(a: Array, b: Array) -> tuple[int, ...]:
    if not (a.ndim and b.ndim):
        problem = "a scalar has no matrix product"
    elif a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        problem = "their inner dimensions differ"
    else:
        matrix = a.shape[-2:-1] + b.shape[1:][-1:]
        if a.ndim <= 2 or b.ndim <= 2:
            return a.shape[:-2] + b.shape[:-2] + matrix
        try:
            return np.broadcast(a[..., :0, :0], b[..., :0, :0]).shape[:-2] + matrix
        except ValueError:
            problem = "their stacks do not broadcast"
    raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape}: {problem}")


def _multiply_into(
    a: Array, b: Array, c: Array, alpha: Array | None = None, beta: Array | None = None
) -> None:
    """Run the kernels on stacks of matrices or on vectors. `c` overlaps nothing."""
    if c.dtype.char == "e":  # Any other result has its operands cast as they are packed.
        a, b = (x if np.can_cast(x.dtype, c.dtype) else x.astype(c.dtype) for x in (a, b))
    multiply(a, b, c, alpha, beta, threads_for)


def _can_write_directly(out: Array, dtype: DType, a: Array, b: Array) -> bool:
    return (
        type(out) is np.ndarray
        and native(out.dtype) == dtype
        and not (overlap(out, a) or overlap(out, b) or overlaps_itself(out))
    )


@declare(Kind.PRODUCT, np.matmul, ignores_masks=True)
def matmul(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **kwargs: Any) -> Any:
    """Matrix product of two arrays, as `numpy.matmul`.

    Integers wrap around, and float16 is accumulated in float32. Bool, complex and object operands
    and array subclasses go to NumPy.

    Parameters
    ----------
    x1, x2 : array_like
        Vectors, matrices, or stacks of matrices that broadcast together.
    out : ndarray, optional
        Where to put the result. It may overlap the operands.
    **kwargs
        NumPy's other ufunc keywords. With any but `dtype` and `casting`, NumPy does the work.

    Returns
    -------
    ndarray or scalar
        `out` if it was given. The product of two vectors is a scalar.

    Examples
    --------
    >>> tk.matmul([[1, 2], [3, 4]], [10, 1])
    array([12, 34])
    """
    if out is None and not kwargs and (result := plain_product(x1, x2, threads_for)) is not None:
        return result
    a, b = as_array(x1), as_array(x2)
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if not (_is_numeric(a) and _is_numeric(b) and kwargs.keys() <= {"dtype", "casting"}):
        return np.matmul(a, b, out=out, **kwargs)
    shape = _product_shape(a, b)
    if out is not None:
        if isinstance(out, np.ndarray) and out.shape != shape:
            return np.matmul(a, b, out=out, **kwargs)  # It may broadcast the operands to out.
        checked_out(out, shape)
    dtype = np.promote_types(a.dtype, b.dtype)
    if kwargs or (out is not None and out.dtype != dtype):
        dtype = _resolve_dtype(a, b, out, **kwargs)
        if dtype not in NUMBER_DTYPES or not all(_packs_as(x, dtype) for x in (a, b)):
            return np.matmul(a, b, out=out, **kwargs)

    if out is not None and _can_write_directly(as_array(out), dtype, a, b):
        _multiply_into(a, b, as_array(out))
        return out
    result = memory.empty(shape, dtype)
    _multiply_into(a, b, result)
    if out is None:
        return result if shape else result[()]
    np.positive(result, out=out, dtype=dtype, casting="unsafe")  # A ufunc also resets a mask.
    return out


def _resolve_dtype(
    a: Array,
    b: Array,
    out: Array | None,
    dtype: DTypeLike | None = None,
    casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"] = "same_kind",
) -> DType:
    """The dtype that NumPy would multiply in. Raises its error for a cast that is not allowed."""
    signature = None, None, None if dtype is None else np.dtype(dtype)
    dtypes = a.dtype, b.dtype, None if out is None else out.dtype
    return np.matmul.resolve_dtypes(dtypes, signature=signature, casting=casting)[2]


def _packs_as(operand: Array, dtype: DType) -> bool:
    """Whether packing can cast `operand` to `dtype`. It does not make floats integers."""
    return dtype.kind == "f" or operand.dtype.kind != "f"


def _checked_scale(name: str, value: complex, dtype: DType) -> complex:
    """`alpha` or `beta` as a Python number that a result of `dtype` can be scaled by."""
    number: Any = value if type(value) in (int, float) else np.asarray(value)[()]
    if isinstance(number, np.ndarray | str | bytes) or number is None:
        raise TypeError(f"{name} must be a number, got {value!r}")
    if isinstance(number, complex | np.complexfloating) and dtype.kind not in "cO":
        raise TypeError(f"{name}={value!r} is complex, but the result has dtype {dtype}")
    if dtype.kind in "iub":
        if number % 1 != 0 or (dtype.kind == "b" and number not in (0, 1)):
            raise TypeError(f"{name}={value!r} cannot scale a result of dtype {dtype}")
        return int(number)
    return cast(complex, number)


def _kernel_scale(number: complex, dtype: DType) -> Array:
    wide = accumulator(dtype)
    return np.array(number if wide.kind == "f" else number.real % 2 ** (8 * wide.itemsize), wide)


def _gemm_by_numpy(
    a: Array, b: Array, c: Array | None, alpha: complex, beta: complex, dtype: DType
) -> Array:
    def scaled(number: complex, matrix: Array) -> Array:
        return matrix if number == 1 else np.asarray(number).astype(dtype) * matrix

    result = scaled(alpha, np.matmul(a, b, dtype=dtype, casting="unsafe"))
    return result if c is None or beta == 0 else result + scaled(beta, c.astype(dtype))


def _matrix(name: str, value: ArrayLike, transposed: bool) -> Array:
    if type(value) is not np.ndarray and np.ma.isMaskedArray(value):
        raise TypeError(f"{name} is a masked array of dtype {np.asarray(value).dtype}; fill it")
    array = np.asarray(value)
    if array.ndim != 2:
        raise ValueError(f"{name} must be a matrix, got shape {array.shape}")
    if transposed not in (False, True):  # BLAS's "N" is true.
        raise TypeError(f"trans_{name} must be True or False, got {transposed!r}")
    return array.T if transposed else array


@declare(Kind.PRODUCT, writes="c")
def gemm(
    a: ArrayLike,
    b: ArrayLike,
    c: Array | None = None,
    *,
    alpha: complex = 1.0,
    beta: complex = 0.0,
    trans_a: bool = False,
    trans_b: bool = False,
    dtype: DTypeLike | None = None,
) -> Array:
    """General matrix product: ``c = alpha * op(a) @ op(b) + beta * c``.

    Parameters
    ----------
    a, b : array_like
        Matrices, with any strides.
    c : ndarray, optional
        Overwritten with the result, which must cast to its dtype as for `matmul`. It may overlap
        `a` and `b`.
    alpha, beta : scalar, default 1 and 0
        Whole numbers if the result is an integer. With ``beta == 0``, `c` is never read, so it may
        hold NaN. Any other `beta` needs a `c`.
    trans_a, trans_b : bool, default False
        Whether ``op`` transposes that operand.
    dtype : dtype, optional
        The type to accumulate and return; by default, that of `a`, `b` and `c` promoted together.
        ``np.int32`` gives the exact product of 8-bit matrices.

    Returns
    -------
    ndarray
        `c` if it was given, else a new array.

    Examples
    --------
    >>> a = np.array([[100, 100]], np.int8)
    >>> tk.gemm(a, a, trans_b=True, dtype=np.int32)
    array([[20000]], dtype=int32)
    >>> tk.gemm(np.eye(2), np.eye(2), np.ones((2, 2)), alpha=2, beta=3)
    array([[5., 3.],
           [3., 5.]])
    """
    a, b = _matrix("a", a, trans_a), _matrix("b", b, trans_b)
    if a.shape[1] != b.shape[0]:
        given = a.shape[:: -1 if trans_a else 1], b.shape[:: -1 if trans_b else 1]
        raise ValueError(
            f"cannot multiply shapes {given[0]} and {given[1]} with trans_a={trans_a} and "
            f"trans_b={trans_b}: their inner dimensions differ"
        )
    unscaled = type(alpha) is type(beta) is float and alpha == 1 and beta == 0
    if unscaled and c is None and dtype is None:
        result = plain_product(a, b, threads_for)
        if result is not None:
            return result
    shape = a.shape[0], b.shape[1]
    out = None if c is None else _matrix("c", checked_out(c, shape, "c"), False)
    dtype = _gemm_dtype(a, b, out, dtype)
    alpha, beta = _checked_scale("alpha", alpha, dtype), _checked_scale("beta", beta, dtype)
    if out is None and beta != 0:
        raise ValueError(f"beta={beta!r} needs a matrix c to scale")

    if not (dtype in NUMBER_DTYPES and _is_numeric(a) and _is_numeric(b)):
        result = _gemm_by_numpy(a, b, out, alpha, beta, dtype)
    else:
        if out is not None and _can_write_directly(out, dtype, a, b):
            result = out
        else:
            result = memory.empty(shape, dtype)
            if out is not None and beta != 0:
                result[...] = out
        _multiply_into(
            a,
            b,
            result,
            None if alpha == 1 else _kernel_scale(alpha, dtype),
            None if beta == 0 else _kernel_scale(beta, dtype),
        )
    if c is None:
        return result
    if result is not out:
        c[...] = result
    return c


def _gemm_dtype(a: Array, b: Array, c: Array | None, requested: DTypeLike | None) -> DType:
    operands = (a, b) if c is None else (a, b, c)
    dtype = np.result_type(*operands) if requested is None else native(np.dtype(requested))
    if dtype.kind not in "biufcO":
        raise TypeError(f"cannot multiply matrices of dtype {dtype}")
    for name, operand in zip("abc", operands, strict=False):
        if operand.dtype != dtype and not np.can_cast(operand.dtype, dtype, "same_kind"):
            raise TypeError(f"cannot cast {name} from {operand.dtype} to dtype={dtype}")
    if c is not None and c.dtype != dtype and not np.can_cast(dtype, c.dtype, "same_kind"):
        raise TypeError(f"cannot store a result of dtype {dtype} in c, which has dtype {c.dtype}")
    return dtype


@declare(Kind.CONTRACTION, np.einsum, ignores_masks=True)
def einsum(
    *operands: Any, out: Array | None = None, optimize: Optimize = False, **kwargs: Any
) -> Any:
    """Sum products of the operands over the subscripts that the result lacks, as `numpy.einsum`.

    Operands are contracted two at a time, by matrix products. Tiny calls, forms with no such
    product, and bool, complex and object results go to NumPy.

    Parameters
    ----------
    *operands
        The subscripts and then the arrays, or each array followed by a list of its subscripts.
    out : ndarray, optional
        Where to put the result. It may overlap the operands.
    optimize : bool, str or list, default False
        How `numpy.einsum_path` should choose the order. True and False both choose greedily.
    **kwargs
        NumPy's `dtype`, `order` and `casting`.

    Returns
    -------
    ndarray or scalar
        `out` if it was given.

    Examples
    --------
    >>> tk.einsum("ij,kj->ik", [[1, 2], [3, 4]], [[10, 1]])
    array([[12],
           [34]])
    """
    if out is None and optimize is False and not kwargs and einsum_cost(operands) <= _TINY_EINSUM:
        return _plain_einsum(*operands)
    subscripts, places = split_arguments(operands)
    if not kwargs or kwargs.keys() <= {"dtype", "order", "casting"}:
        result = contract(subscripts, map(operands.__getitem__, places), out, optimize, **kwargs)
        if result is not None:
            return result if result.ndim or result is out else result[()]
    return np.einsum(*operands, out=out, optimize=optimize, **kwargs)


def _simplify_tensordot(run: Operation, a: object, b: object, axes: Axes = 2) -> object:
    """The gradient reads `axes` again, which would find an iterator used up."""
    return run(a, b, paired_axes(axes))


@declare(Kind.CONTRACTION, np.tensordot, simplify=_simplify_tensordot, ignores_masks=True)
def tensordot(a: ArrayLike, b: ArrayLike, axes: Axes = 2) -> Array:
    """Sum the products of two arrays over pairs of their axes, as `numpy.tensordot`.

    Parameters
    ----------
    a, b : array_like
    axes : int or pair of sequences of ints, default 2
        How many of the last axes of `a` meet the first of `b`, or the axes of each that meet.

    Returns
    -------
    ndarray
        With the other axes of `a`, and then those of `b`.

    Examples
    --------
    >>> tk.tensordot(np.ones((2, 3, 4)), np.ones((4, 3, 5)), ([1, 2], [1, 0])).shape
    (2, 5)
    """
    a, b, axes = np.asarray(a), np.asarray(b), paired_axes(axes)
    equation = tensordot_equation(a.shape, b.shape, axes)
    result = equation and contract(str(equation), (a, b), order="C")
    return np.tensordot(a, b, axes) if result is None else result


@declare(Kind.CONTRACTION, np.dot, ignores_masks=True)
def dot(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Any:
    """Sum products over the last axis of `a` and the last but one of `b`, as `numpy.dot`.

    Parameters
    ----------
    a, b : array_like
        A vector is summed over its only axis, and a scalar multiplies the other operand.
    out : ndarray, optional
        C-contiguous, and of the result's shape and dtype. It may overlap the operands.

    Returns
    -------
    ndarray or scalar
        `out` if it was given. The product of two vectors is a scalar.

    Examples
    --------
    >>> tk.dot([[1, 2], [3, 4]], [10, 1])
    array([12, 34])
    """
    x, y = as_array(a), as_array(b)
    if out is None and y.ndim <= 2 and (result := plain_product(x, y, threads_for)) is not None:
        return result
    axis = -min(y.ndim, 2)
    if x.ndim and y.ndim and x.shape[-1] == y.shape[axis] and _suits_dot(out, x, y):
        equation = dot_equation(x.shape, y.shape)
        if (result := equation and contract(str(equation), (x, y), out, order="C")) is not None:
            return result if result.ndim else result[()]
    return np.dot(a, b, cast(Any, out))


def _suits_dot(out: object, a: Array, b: Array) -> bool:
    """NumPy's `dot` is stricter about `out` than its `einsum` is."""
    if out is None:
        return True
    return isinstance(out, np.ndarray) and out.flags.carray and out.dtype == np.result_type(a, b)
