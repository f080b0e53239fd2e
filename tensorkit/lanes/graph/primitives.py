"""The steps that graphs are made of, each defined by its form in NumPy over a block of lanes.

Lanes that failed a guard are computed and then dropped, so no step may fail on bad data.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.threads import threads_for
from tensorkit._kernels import memory
from tensorkit._kernels.gemm import multiply
from tensorkit.lanes.graph.nodes import Node, Primitive

# Whether NumPy's compiler has made one step, with one rounding, of a product and a sum.
NUMPY_FUSES = bool(np.interp(0.1, [0, 1], [-1, 9]) or np.correlate([-1, 0.1, 0], [1.0, 10.0])[0])

# For more elements BLAS wakes its threads, which would spin against ours.
LONGEST_SERIAL_DOT = 10_000


def _primitive(*, elementwise: bool = False) -> Callable[[Callable[..., object]], Primitive]:
    return lambda batched: Primitive(batched.__name__.lower(), batched, elementwise)


def same_rows(*blocks: Array) -> list[Array]:
    rows = max(map(len, blocks))
    return [np.broadcast_to(block, (rows, block.shape[1])) for block in blocks]


def row_numbers(block: Array) -> Array:
    return np.arange(len(block), like=block)[:, None]


def _matrices(block: Array, rows: int, is_transposed: bool) -> Array:
    if is_transposed:
        return block.reshape(len(block), -1, rows).swapaxes(1, 2)
    return block.reshape(len(block), rows, -1)


def accumulate(ufunc: np.ufunc, x: Array) -> Array:
    """``ufunc.accumulate`` along the rows, in their dtype. CuPy has only sums and products."""
    if isinstance(x, np.ndarray):
        return ufunc.accumulate(x, axis=1, dtype=x.dtype)
    if ufunc in (np.add, np.multiply):
        return (np.cumsum if ufunc is np.add else np.cumprod)(x, axis=1)
    x = x.copy()
    for bit in range((x.shape[1] - 1).bit_length()):
        x[:, 1 << bit :] = ufunc(x[:, : -1 << bit], x[:, 1 << bit :])
    return x


@_primitive(elementwise=True)
def UFUNC(node: Node, *blocks: Array) -> Array:
    """Output ``params[1]`` of the ufunc ``params[0]``, on operands of its loop's dtypes.

    `np.power` has one output, so there a ``params[1]`` other than 0 is the exponent: a constant,
    for which an engine may have a faster form.
    """
    ufunc, output = node.params
    result: Array = ufunc(*blocks) if ufunc.nout == 1 else ufunc(*blocks)[output]
    return result


@_primitive(elementwise=True)
def CAST(node: Node, x: Array) -> Array:
    return x.astype(node.dtype)


@_primitive(elementwise=True)
def WHERE(node: Node, condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@_primitive()
def SLICE(node: Node, x: Array) -> Array:
    """Elements from ``params[0]`` on, ``params[1]`` apart. A step of 0 repeats one element."""
    start, step = node.params
    if step == 0:
        return np.broadcast_to(x[..., start : start + 1], (*x.shape[:-1], node.length))
    return x[..., start::step][..., : node.length]


@_primitive()
def CONCATENATE(node: Node, *blocks: Array) -> Array:
    return np.concatenate(same_rows(*blocks), axis=1)


@_primitive()
def TAKE(node: Node, x: Array, indices: Array) -> Array:
    """``x[indices]``, with int64 indices clipped to the range of `x`.

    `params`, if any, is a width: the indices are then those of each sliding window of `x` in turn.
    """
    indices = np.clip(indices, 0, x.shape[1] - 1)
    return x[0][indices] if len(x) == 1 else x[row_numbers(x), indices]


@_primitive()
def PUT(node: Node, x: Array, indices: Array, values: Array) -> Array:
    """`x` with `values` stored at `indices`, in order, or added there if `params`.

    Indices outside `x` are skipped.
    """
    x, indices, values = same_rows(x, indices, values)
    padded = np.concatenate([x, x[:, :1]], axis=1)
    places = row_numbers(x), np.where((indices < 0) | (indices > node.length), -1, indices)
    if node.params:
        np.add.at(padded, places, values)
    else:
        padded[places] = values
    return padded[:, :-1]


@_primitive()
def REDUCE(node: Node, x: Array) -> Array:
    """Cut `x` into `length` equal, non-empty parts, and reduce each in its own dtype.

    `params` is one of ``np.sum``, ``np.prod``, ``np.min``, ``np.max``, ``np.argmin`` and
    ``np.argmax``.
    """
    reduce: Callable[..., Array] = node.params
    parts = x.reshape(len(x), node.length, -1)
    if reduce in (np.sum, np.prod):
        # NumPy adds pairwise only along the contiguous axis.
        return reduce(np.ascontiguousarray(parts), axis=2, dtype=node.dtype)
    return reduce(parts, axis=2)


@_primitive()
def SUM_FIRST(node: Node, x: Array, count: Array) -> Array:
    """The sum of the first `count` elements."""
    x, count = same_rows(x, np.clip(count, 0, x.shape[1]))
    totals = np.empty((len(x), 1), node.dtype, like=x)
    for n in np.unique(count).tolist():  # The order of a pairwise sum depends on its length.
        rows = count[:, 0] == n
        totals[rows, 0] = np.sum(np.ascontiguousarray(x[rows, :n]), axis=1, dtype=node.dtype)
    return totals


@_primitive()
def SCAN(node: Node, x: Array) -> Array:
    """``params.accumulate`` in the dtype of `x`, for add, multiply, minimum or maximum."""
    return accumulate(node.params, x.astype(node.dtype, copy=False))


@_primitive()
def COMPRESS(node: Node, x: Array, mask: Array) -> Array:
    """``x[mask]``, padded to the length of `x` with copies of its first element.

    Copies change no minimum or maximum, and raise no floating-point error of their own. An empty
    mask gives copies of ``x[0]``.
    """
    x, mask = same_rows(x, mask)
    rows, order = row_numbers(x), np.argsort(~mask, axis=1, kind="stable")
    return x[rows, np.where(mask[rows, order], order, order[:, :1])]


@_primitive()
def SORT(node: Node, x: Array) -> Array:
    return np.sort(x, axis=1)


@_primitive()
def ARGSORT(node: Node, x: Array) -> Array:
    """`params` is "stable", or None for the order that NumPy's default sort gives to ties."""
    return np.argsort(x, axis=1, kind=node.params)


@_primitive()
def SEARCH(node: Node, ordered: Array, values: Array) -> Array:
    """``np.searchsorted`` with side `params`: by bisection, even if `ordered` is not in order."""
    if len(ordered) == 1:
        return np.searchsorted(ordered[0], values, side=node.params)
    pairs = zip(*same_rows(ordered, values), strict=True)
    return np.stack([np.searchsorted(row, keys, side=node.params) for row, keys in pairs])


def is_numpys_correlation(node: Node, length: int, width: int) -> bool:
    """Whether a `CORRELATE` of `length` elements with `width` taps has an exact form."""
    is_within_full = 0 <= node.params < width and node.length <= length + node.params
    fits = node.dtype.char in "fd" and width <= min(length, LONGEST_SERIAL_DOT)
    return is_within_full and fits and not NUMPY_FUSES


@_primitive()
def CORRELATE(node: Node, x: Array, taps: Array) -> Array:
    """``np.correlate`` of `taps` with `x` between zeros, `params` of them in front.

    A tap that lies over those zeros is skipped, so an infinite one makes no NaN there.
    """
    wants_exact = node.exact or len(x) == len(taps) == 1  # One lane, such as the traced one.
    has_exact = type(x) is np.ndarray and is_numpys_correlation(node, x.shape[1], taps.shape[1])
    if wants_exact and has_exact:
        rows = [np.correlate(a, v, "full") for a, v in zip(*same_rows(x, taps), strict=True)]
        return np.array(rows)[:, taps.shape[1] - 1 - node.params :][:, : node.length]
    total = np.zeros((max(len(x), len(taps)), node.length), node.dtype, like=x)
    for tap in range(taps.shape[1]):
        shift = tap - node.params
        first, last = max(0, -shift), min(node.length, x.shape[1] - shift)
        if first < last:
            total[:, first:last] += x[:, first + shift : last + shift] * taps[:, tap : tap + 1]
    return total


@_primitive()
def DOT(node: Node, a: Array, b: Array, count: Array) -> Array:
    """``np.dot`` of contiguous copies of the first `count` elements, with its very bits."""
    rows = zip(*same_rows(a, b, np.clip(count, 0, min(a.shape[1], b.shape[1]))), strict=True)
    return np.array([[np.dot(x[:n].copy(), y[:n].copy())] for x, y, (n,) in rows], node.dtype)


@_primitive()
def MATVEC(node: Node, matrix: Array, x: Array) -> Array:
    """The product of a matrix of `length` rows with the vector `x`."""
    matrices = matrix.reshape(len(matrix), node.length, -1)
    return x @ matrices[0].T if len(matrix) == 1 else (matrices @ x[:, :, None])[:, :, 0]


@_primitive()
def MATMUL(node: Node, a: Array, b: Array) -> Array:
    """The product of two matrices of floats or integers.

    `params` is the length of the axis that they share, and whether each is stored transposed.
    """
    depth, a_is_transposed, b_is_transposed = node.params
    a = _matrices(a, a.shape[1] // depth, a_is_transposed)
    b = _matrices(b, depth, b_is_transposed)
    if type(a) is np.ndarray:
        product = memory.empty((max(len(a), len(b)), a.shape[1], b.shape[2]), node.dtype)
        multiply(a, b, product, None, None, threads_for)
        if np.isfinite(product).all():  # Otherwise NumPy finds the errors, which our GEMM ignores.
            return product.reshape(-1, node.length)
    return (a @ b).reshape(-1, node.length)


@_primitive()
def CALL(node: Node, func: Array, *blocks: Array) -> Sequence[Array]:
    """A tuple of blocks from a Python function of blocks, held by the first operand.

    One lane, such as the traced one, always gets the library's very call.
    """
    rows = same_rows(*blocks)
    call: Callable[..., Sequence[Array]] = func.item()
    return call(*rows, exact=node.exact or len(rows[0]) == 1)


@_primitive()
def PICK(node: Node, results: Sequence[Array]) -> Array:
    """Result number `params` of a call."""
    number: int = node.params
    return results[number]
