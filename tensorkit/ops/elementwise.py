"""Elementwise operations, which broadcast and promote as NumPy's ufuncs do."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array, as_array, has_kernel, overlap
from tensorkit._core.front_door import front_door
from tensorkit._core.options import current_options
from tensorkit._kernels import memory
from tensorkit.lanes.named import recorded, run_named
from tensorkit.lanes.table import activations
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.ops._along import check_out, suits_engine

__all__ = ["add", "divide", "exp", "log", "multiply", "relu", "sigmoid", "subtract", "tanh"]

# Below these many elements NumPy is quicker (bench_named.py). Its arithmetic runs at the speed of
# the cache, so that only a second thread gains on it.
_FEW_FOR_ARITHMETIC = 1 << 20
_FEW_FOR_FUNCTIONS = 1 << 16


@front_door
def add(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **kwargs: Any) -> Any:
    """Add element by element, as `numpy.add` does.

    Examples
    --------
    >>> tk.add([2, 6], 4)
    array([ 6, 10])
    """
    return _binary(np.add, x1, x2, out, kwargs)


@front_door
def subtract(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **kwargs: Any) -> Any:
    """Subtract element by element, as `numpy.subtract` does.

    Examples
    --------
    >>> tk.subtract([2, 6], 4)
    array([-2,  2])
    """
    return _binary(np.subtract, x1, x2, out, kwargs)


@front_door
def multiply(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **kwargs: Any) -> Any:
    """Multiply element by element, as `numpy.multiply` does.

    Examples
    --------
    >>> tk.multiply([2, 6], 4)
    array([ 8, 24])
    """
    return _binary(np.multiply, x1, x2, out, kwargs)


@front_door
def divide(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **kwargs: Any) -> Any:
    """Divide element by element, as `numpy.divide` does.

    Examples
    --------
    >>> tk.divide([2, 6], 4)
    array([0.5, 1.5])
    """
    return _binary(np.divide, x1, x2, out, kwargs)


@front_door
def exp(x: ArrayLike, /, out: Any = None, **kwargs: Any) -> Any:
    """Take the exponential of each element, as `numpy.exp` does, to within 3 ulp.

    Examples
    --------
    >>> tk.exp([0, -np.inf])
    array([1., 0.])
    """
    return _unary(np.exp, x, out, kwargs)


@front_door
def log(x: ArrayLike, /, out: Any = None, **kwargs: Any) -> Any:
    """Take the natural logarithm of each element, as `numpy.log` does, to within 3 ulp.

    Examples
    --------
    >>> tk.log([1, np.e])
    array([0., 1.])
    """
    return _unary(np.log, x, out, kwargs)


@front_door
def tanh(x: ArrayLike, /, out: Any = None, **kwargs: Any) -> Any:
    """Take the hyperbolic tangent of each element, as `numpy.tanh` does, to within 3 ulp.

    Examples
    --------
    >>> tk.tanh([0, np.inf])
    array([0., 1.])
    """
    return _unary(np.tanh, x, out, kwargs)


@front_door
def relu(x: ArrayLike, /, out: Any = None) -> Any:
    """Take ``maximum(x, 0)``, which keeps NaN.

    Examples
    --------
    >>> tk.relu([-1.0, 2.0])
    array([0., 2.])
    """
    return _binary(np.maximum, x, 0, out, {})


@front_door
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
            return _map(activations.sigmoid, [a], out)
    result = activations.sigmoid(a)
    return result if out is None else np.positive(result, out=out)


def _unary(ufunc: np.ufunc, x: Any, out: Any, kwargs: dict[str, Any]) -> Any:
    plain = out is None and not kwargs and type(x) is ndarray
    if plain and x.size < _FEW_FOR_FUNCTIONS and current_options().engine == "auto":
        return ufunc(x)  # NumPy takes half a microsecond, so each step before it counts.
    a = as_array(x)
    if not kwargs and suits_engine(a, _FEW_FOR_FUNCTIONS):
        with suppress(Untraceable):
            return _map(ufunc, [a], out)
    return ufunc(a, out=out, **kwargs)


def _binary(ufunc: np.ufunc, x1: Any, x2: Any, out: Any, kwargs: dict[str, Any]) -> Any:
    if out is None and not kwargs and type(x1) is ndarray and current_options().engine == "auto":
        second = x2.size if type(x2) is ndarray else 0 if type(x2) in (int, float) else None
        if second is not None and x1.size + second < _FEW_FOR_ARITHMETIC:
            return ufunc(x1, x2)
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
                return _map(ufunc, arrays, out)
    return ufunc(*operands, out=out, **kwargs)


def _map(func: Callable[..., Any], arrays: Sequence[Array], out: Any) -> Array:
    ((_, dtype),) = recorded(func, tuple([(a.dtype, 1) for a in arrays])).results
    if out is not None:
        check_out(out, np.broadcast(*arrays).shape, dtype)
        if any(overlap(out, a) for a in arrays):
            raise Untraceable("has an out that overlaps an operand")
    # NumPy's iterator broadcasts, lays out the result, and merges axes into the longest lanes.
    access = [["readonly"]] * len(arrays) + [["writeonly", "allocate"]]
    dtypes = [None] * len(arrays) + [dtype]
    walk = memory.allocate_with(np.nditer, [*arrays, out], ["external_loop"], access, dtypes)
    *lanes, target = walk.itviews
    lanes = [x if x.strides[-1] else x[..., :1] for x in lanes]
    if all(x.shape[-1] == 1 for x in lanes):
        lanes[0] = walk.itviews[0]
    run_named(func, lanes, target.ndim - 1, outs=[target])
    result: Array = walk.operands[-1]
    return result
