"""Elementwise operations, which broadcast and promote as NumPy's ufuncs do."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array, as_array, has_kernel, overlap, suits_engine
from tensorkit._core.declarations import Kind, Operation
from tensorkit._core.routing import declare
from tensorkit._kernels import memory
from tensorkit.lanes.driver.named import recorded, run_named
from tensorkit.lanes.rules.scipy import activations
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.ops._along import check_out

__all__ = ["add", "divide", "exp", "log", "multiply", "relu", "sigmoid", "subtract", "tanh"]

# Below these many elements NumPy is quicker (bench_named.py). Its arithmetic runs at the speed of
# the cache, so that only a second thread gains on it.
_FEW_FOR_ARITHMETIC = 1 << 20
_FEW_FOR_FUNCTIONS = 1 << 16

# Rows of this length are cut into tiles anywhere. Shorter ones go several to a tile.
_LONG_ROW = 1 << 12


@declare(Kind.ELEMENTWISE, np.add, few=_FEW_FOR_ARITHMETIC)
def add(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **kwargs: Any) -> Any:
    """Add element by element, as `numpy.add` does.

    Examples
    --------
    >>> tk.add([2, 6], 4)
    array([ 6, 10])
    """
    return _binary(np.add, x1, x2, out, kwargs)


@declare(Kind.ELEMENTWISE, np.subtract, few=_FEW_FOR_ARITHMETIC)
def subtract(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **kwargs: Any) -> Any:
    """Subtract element by element, as `numpy.subtract` does.

    Examples
    --------
    >>> tk.subtract([2, 6], 4)
    array([-2,  2])
    """
    return _binary(np.subtract, x1, x2, out, kwargs)


@declare(Kind.ELEMENTWISE, np.multiply, few=_FEW_FOR_ARITHMETIC)
def multiply(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **kwargs: Any) -> Any:
    """Multiply element by element, as `numpy.multiply` does.

    Examples
    --------
    >>> tk.multiply([2, 6], 4)
    array([ 8, 24])
    """
    return _binary(np.multiply, x1, x2, out, kwargs)


@declare(Kind.ELEMENTWISE, np.divide, few=_FEW_FOR_ARITHMETIC)
def divide(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **kwargs: Any) -> Any:
    """Divide element by element, as `numpy.divide` does.

    Examples
    --------
    >>> tk.divide([2, 6], 4)
    array([0.5, 1.5])
    """
    return _binary(np.divide, x1, x2, out, kwargs)


@declare(Kind.ELEMENTWISE, np.exp, few=_FEW_FOR_FUNCTIONS)
def exp(x: ArrayLike, /, out: Any = None, **kwargs: Any) -> Any:
    """Take the exponential of each element, as `numpy.exp` does, to within 3 ulp.

    Examples
    --------
    >>> tk.exp([0, -np.inf])
    array([1., 0.])
    """
    return _unary(np.exp, x, out, kwargs)


@declare(Kind.ELEMENTWISE, np.log, few=_FEW_FOR_FUNCTIONS)
def log(x: ArrayLike, /, out: Any = None, **kwargs: Any) -> Any:
    """Take the natural logarithm of each element, as `numpy.log` does, to within 3 ulp.

    Examples
    --------
    >>> tk.log([1, np.e])
    array([0., 1.])
    """
    return _unary(np.log, x, out, kwargs)


@declare(Kind.ELEMENTWISE, np.tanh, few=_FEW_FOR_FUNCTIONS)
def tanh(x: ArrayLike, /, out: Any = None, **kwargs: Any) -> Any:
    """Take the hyperbolic tangent of each element, as `numpy.tanh` does, to within 3 ulp.

    Examples
    --------
    >>> tk.tanh([0, np.inf])
    array([0., 1.])
    """
    return _unary(np.tanh, x, out, kwargs)


@declare(
    Kind.ELEMENTWISE,
    few=_FEW_FOR_ARITHMETIC,
    small=lambda x, /, out=None: np.maximum(x, 0, out=out),
)
def relu(x: ArrayLike, /, out: Any = None) -> Any:
    """Take ``maximum(x, 0)``, which keeps NaN.

    Examples
    --------
    >>> tk.relu([-1.0, 2.0])
    array([0., 2.])
    """
    return _binary(np.maximum, x, 0, out, {})


@declare(Kind.ELEMENTWISE)
def sigmoid(x: ArrayLike, /, out: Any = None) -> Any:
    """Take ``1 / (1 + exp(-x))``, without warnings, in the dtype that `exp` would return.

    Examples
    --------
    >>> tk.sigmoid([-1000.0, 0.0, 1000.0])
    array([0. , 0.5, 1. ])
    """
    a = as_array(x)
    if suits_engine(a, _FEW_FOR_FUNCTIONS):
        with suppress(Untraceable):
            return map_elements(activations.sigmoid, [a], out)
    result = activations.sigmoid(a)
    return result if out is None else np.positive(result, out=out)


def _unary(ufunc: np.ufunc, x: ArrayLike, out: Any, kwargs: dict[str, Any]) -> Any:
    a = as_array(x)
    if not kwargs and suits_engine(a, _FEW_FOR_FUNCTIONS):
        with suppress(Untraceable):
            return map_elements(ufunc, [a], out)
    return ufunc(a, out=out, **kwargs)


def _binary(ufunc: np.ufunc, x1: Any, x2: Any, out: Any, kwargs: dict[str, Any]) -> Any:
    operands = [x if type(x) in (int, float, complex) else as_array(x) for x in (x1, x2)]
    arrays = [x for x in operands if isinstance(x, ndarray)]
    if not kwargs and any(suits_engine(a, _FEW_FOR_ARITHMETIC) for a in arrays):
        # A Python number takes the dtype of the loop. It is an operand, so that one program serves.
        kinds = [x.dtype if isinstance(x, ndarray) else type(x) for x in operands]
        loop = ufunc.resolve_dtypes((*kinds, None))
        arrays = [
            x if isinstance(x, ndarray) else np.array(x, dtype)
            for x, dtype in zip(operands, loop, strict=False)
        ]
        if all(has_kernel(a) and a.size for a in arrays):
            with suppress(Untraceable):
                return map_elements(ufunc, arrays, out)
    return ufunc(*operands, out=out, **kwargs)


def map_elements(func: Operation, arrays: Sequence[Array], out: Any) -> Array:
    ((_, dtype),) = recorded(func, tuple([(a.dtype, 1) for a in arrays])).results
    overlapping = []
    if out is not None:
        check_out(out, np.broadcast(*arrays).shape, dtype)
        overlapping = [a for a in arrays if overlap(out, a)]
        if not all(_same_elements(out, a) for a in overlapping):
            raise Untraceable("has an out that overlaps an operand in part")
    # NumPy's iterator broadcasts, lays out the result, and merges axes into the longest rows.
    access = [["readonly"]] * len(arrays) + [["writeonly", "allocate"]]
    dtypes = [None] * len(arrays) + [dtype]
    walk = memory.allocate_with(np.nditer, [*arrays, out], ["external_loop"], access, dtypes)
    rows = walk.itviews
    if rows[0].ndim == 1 or rows[0].shape[-1] >= _LONG_ROW:
        *lanes, target = [x[..., None] for x in rows]  # One program then serves every length.
    else:
        *lanes, target = [x if x.strides[-1] else x[..., :1] for x in rows]
        if all(x.shape[-1] == 1 for x in lanes):
            lanes[0] = rows[0]
    run_named(func, lanes, target.ndim - 1, outs=[target], in_place=bool(overlapping))
    result: Array = walk.operands[-1]
    return result


def _same_elements(a: Array, b: Array) -> bool:
    return a is b or a.__array_interface__ == b.__array_interface__
