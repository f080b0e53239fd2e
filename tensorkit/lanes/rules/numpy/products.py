"""Dot products, matrix products and norms. They agree with BLAS to rounding."""

from typing import Any

import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit._core.options import current_options
from tensorkit.lanes.graph.primitives import MATMUL, MATVEC
from tensorkit.lanes.rules.numpy.reductions import reduce_along
from tensorkit.lanes.tracer.estimates import close, estimate, reordered
from tensorkit.lanes.tracer.library import reveal
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.trace import Value, current_trace, emit
from tensorkit.lanes.tracer.values import array_of, lift
from tensorkit.lanes.tracer.vectors import FLOAT, cast, numbered

# A product of matrices with fewer multiplications is faster spelled out, among the fused steps.
_FEWEST_FOR_GEMM = 512


def _working(x: Any, dtype: Any) -> Any:
    return x.astype(dtype).astype(np.float32 if dtype == np.float16 else dtype)


def _sum_of_products(a: Any, b: Any) -> Any:
    """Multiply with broadcasting, and add along the last axis."""
    dtype = np.result_type(a.dtype, b.dtype)
    products = _working(a, dtype) * _working(b, dtype)
    totals = reduce_along(np.sum, products, -1, products.dtype)
    return reordered(totals, products, products.shape[-1] + 1).astype(dtype)


def _largest_products(matrix: Any, vector: Any) -> Any:
    """A bound on the sum of each row's products that takes no second product with the matrix."""
    return abs(matrix).sum(1) * abs(vector).max()


def _as_stored(matrix: Any, dtype: DType) -> tuple[Value, bool]:
    """Its elements or, if that spares a gather, those of its transpose; and which it is."""
    transpose = matrix.T
    is_transposed = _is_run(transpose.position_array()) and not _is_run(matrix.position_array())
    return cast((transpose if is_transposed else matrix).value, dtype), is_transposed


def _is_run(positions: Array) -> bool:
    return np.array_equal(positions, numbered(positions.shape, positions[0, 0]))


def _must_fuse() -> bool:
    return current_options().engine == "fused"


def _of_matrices(a: Any, b: Any) -> Any:
    """By our GEMM in the batched engine, or else spelled out as products and sums."""
    dtype, (rows, depth), columns = np.result_type(a.dtype, b.dtype), a.shape, b.shape[1]
    suits_gemm = dtype.kind in "fiu" and depth > 1 and rows * depth * columns >= _FEWEST_FOR_GEMM
    trace = current_trace()
    if not suits_gemm or trace.is_differentiated or trace.setting(_must_fuse):
        return _sum_of_products(a[:, None, :], b.T[None, :, :])
    working = np.dtype(np.float32) if dtype == np.float16 else dtype
    (left, left_is_turned), (right, right_is_turned) = (_as_stored(x, working) for x in (a, b))
    values, transposed = [left, right], (left_is_turned, right_is_turned)

    def product(*factors: Value) -> Any:
        value = emit(MATMUL, factors, working, rows * columns, (depth, *transposed))
        return array_of(value, (rows, columns))

    def of_sizes(*factors: Any) -> Any:
        return product(*(abs(factor).value for factor in factors)).flatten()

    return estimate(product(*values), depth + 1, of_sizes, *[array_of(x) for x in values]).astype(
        dtype
    )


@rule(np.matmul, np.linalg.matmul)
def _matmul(a: Any, b: Any, /) -> Any:
    a, b = lift(a), lift(b)
    if {a.ndim, b.ndim} - {1, 2} or a.shape[-1] != b.shape[0] or 0 in (a.size, b.size):
        return NotImplemented
    if a.ndim == b.ndim == 1:
        return _sum_of_products(a, b)
    if a.ndim == b.ndim == 2:
        return _of_matrices(a, b)
    matrix, vector = (a, b) if a.ndim == 2 else (b.T, a)
    dtype = np.result_type(a.dtype, b.dtype)
    matrix, vector = _working(matrix, dtype), _working(vector, dtype)
    product = emit(MATVEC, [matrix.value, vector.value], vector.dtype, len(matrix))
    totals = estimate(array_of(product), vector.size + 1, _largest_products, matrix, vector)
    return totals.astype(dtype)


@rule(np.dot, method="dot")
def _dot(a: Any, b: Any) -> Any:
    a, b = lift(a), lift(b)
    if a.ndim and b.ndim:
        return _matmul(a, b)
    return np.multiply(a.astype(a.dtype), b.astype(b.dtype))


@rule(np.inner)
def _inner(a: Any, b: Any, /) -> Any:
    b = lift(b)
    return _dot(a, b.T if b.ndim == 2 else b)


@rule(np.vdot)
def _vdot(a: Any, b: Any, /) -> Any:
    return _vecdot(lift(a).flatten(), lift(b).flatten())


@rule(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    a, b = lift(x1), lift(x2)
    along_last = axis == -1 or (axis == 0 and a.ndim == b.ndim == 1)
    if not (along_last and a.size and a.ndim and a.shape[-1:] == b.shape[-1:]):
        return NotImplemented
    return _sum_of_products(np.conjugate(a) if a.dtype.kind == "c" else a, b)


@rule(np.outer, np.linalg.outer)
def _outer(a: Any, b: Any) -> Any:
    return lift(a).flatten()[:, None] * lift(b).flatten()


def _vector_norm(x: Any, order: Any, axis: Any, keepdims: bool) -> Any:
    x = x.astype(FLOAT) if x.dtype.kind in "biu" else x
    along: dict[str, Any] = {"axis": axis, "keepdims": keepdims}
    if order in (None, 2):
        return np.sqrt(np.square(abs(x) if x.dtype.kind == "c" else x).sum(**along))
    size = abs(x)
    if order in (np.inf, -np.inf):
        return size.max(**along) if order > 0 else size.min(**along)
    if order in (0, 1):
        return (size if order else (x != 0).astype(size.dtype)).sum(**along)
    size **= order
    total = size.sum(**along)
    return total ** np.reciprocal(order, dtype=total.dtype)


@rule(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x, order = lift(x), reveal(ord)
    if order == "fro" and x.ndim == 2 and axis is None:
        order = None
    if type(axis) is tuple or (order is not None and axis is None and x.ndim != 1) or not x.size:
        return NotImplemented
    if x.dtype == np.float16 and axis is None and order in (None, 2) and not keepdims:
        return np.sqrt(_vdot(x, x))
    norm = _vector_norm(x, order, axis, keepdims)
    is_dot_product = axis is None and order in (None, 2)
    return close(norm, x.size / 2 + 2) if is_dot_product else norm


@rule(np.linalg.vector_norm)
def _linalg_vector_norm(
    x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> Any:
    x = lift(x)
    return _vector_norm(x, reveal(ord), axis, keepdims) if x.size else NotImplemented


@rule(np.cross, np.linalg.cross)
def _cross(a: Any, b: Any, *, axis: Any = -1) -> Any:
    a, b = lift(a), lift(b)
    if a.shape != (3,) or b.shape != (3,) or axis not in (0, -1, None):
        return NotImplemented
    x, y = ([v[i : i + 1] for i in range(3)] for v in (a, b))  # Scalars would warn of overflow.
    return np.concatenate([x[i] * y[j] - x[j] * y[i] for i, j in ((1, 2), (2, 0), (0, 1))])
