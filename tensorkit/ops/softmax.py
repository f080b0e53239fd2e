"""Softmax and its kin, with SciPy's signatures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array, suits_engine
from tensorkit._core.axes import Axis, as_axes, gathered, memory_order, merged, reduced_shape
from tensorkit._core.declarations import Kind, Operation, Pooled
from tensorkit._core.routing import declare
from tensorkit.lanes.driver.any_length import for_any_length
from tensorkit.lanes.driver.named import run_named
from tensorkit.lanes.rules.scipy import activations
from tensorkit.ops._along import kernel_array
from tensorkit.ops._handover import numpy_is_quicker
from tensorkit.ops._reduce import longest_lanes

__all__ = ["log_softmax", "logsumexp", "softmax"]

for_any_length(activations.softmax)
for_any_length(activations.log_softmax)


@declare(Kind.WHOLE_LANE)
def softmax(x: ArrayLike, axis: Axis = None) -> Any:
    """Compute ``exp(x) / sum(exp(x))`` without overflow, as `scipy.special.softmax` does.

    Parameters
    ----------
    x : array_like
        Real numbers.
    axis : int or tuple of int, optional
        All axes by default.

    Examples
    --------
    >>> tk.softmax([[1000.0, 1000.0], [0.0, -np.inf]], axis=1)
    array([[0.5, 0.5],
           [1. , 0. ]])
    """
    return _normalized(activations.softmax, x, axis)


@declare(Kind.WHOLE_LANE)
def log_softmax(x: ArrayLike, axis: Axis = None) -> Any:
    """Compute the logarithm of `softmax` accurately, as `scipy.special.log_softmax` does.

    Examples
    --------
    >>> tk.log_softmax([1000.0, 1.0])
    array([   0., -999.])
    """
    return _normalized(activations.log_softmax, x, axis)


def _is_for_numpy(a: Array, axis: Axis) -> bool:
    return not suits_engine(a) or numpy_is_quicker(activations.softmax, a, axis, may_round=True)


def _normalized(func: Operation, x: ArrayLike, axis: Axis) -> Any:
    a = kernel_array(x, func.__name__)
    if _is_for_numpy(a, axis):
        return func(a, axis)
    axes = memory_order(a, as_axes(axis, a.ndim))
    lanes, along = merged(a, axes)
    (result,) = run_named(func, [lanes], along)
    if len(axes) == 1:
        return result
    order = gathered(a.ndim, axes)
    return result.reshape([a.shape[i] for i in order]).transpose(np.argsort(order))


@declare(Kind.REDUCTION, combine=Pooled.ITSELF)
def logsumexp(
    a: ArrayLike,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """Compute ``log(sum(b * exp(a)))`` without overflow, as `scipy.special.logsumexp` does.

    Parameters
    ----------
    a : array_like
        Real numbers.
    axis : int or tuple of int, optional
        All axes by default.
    b : array_like, optional
        Weights, which broadcast against `a` and may be negative.
    keepdims : bool, default False
    return_sign : bool, default False
        Return the logarithm of the sum's magnitude, and its sign. Else a negative sum gives NaN.

    Examples
    --------
    >>> tk.logsumexp([[1000.0, 1000.0], [0.0, -np.inf]], axis=1).round(3)
    array([1000.693,    0.   ])
    """
    x = np.atleast_1d(kernel_array(a, "logsumexp"))
    operands = [x]
    if b is not None:
        weak = isinstance(b, int | float)
        weights = np.array(b, np.result_type(x, 1.0)) if weak else kernel_array(b, "logsumexp")
        operands = list(np.broadcast_arrays(x, weights))
    x = operands[0]
    axes = as_axes(axis, x.ndim)
    shape = reduced_shape(x.shape, axes, keepdims)
    found: Any
    if not x.size:
        dtype = np.result_type(*operands, 1.0)
        found = [np.full(shape, fill, dtype) for fill in (-np.inf, -1)]
    elif _is_for_numpy(x, axes):
        found = activations.logsumexp(
            x, axes, None if b is None else operands[1], False, return_sign
        )
        found = found if return_sign else [found]
    else:
        found = _logsumexp_by_lanes(operands, axes, return_sign)
    results = tuple(each.reshape(shape)[()] for each in found)
    return results if return_sign else results[0]


def _logsumexp_by_lanes(
    operands: Sequence[Array], axes: Sequence[int], signed: bool
) -> Sequence[Array]:
    first = longest_lanes(operands[0], axes)
    lanes = [merged(operand, first)[0] for operand in operands]
    whole = len(first) == len(axes)
    # Weighted parts may be negative, and then their signs weigh them in the next stage.
    with_sign = bool(signed) or (len(operands) > 1 and not whole)
    found = run_named(_logsumexp, lanes, min(first, default=0), with_sign)
    if whole:
        return found
    shape = reduced_shape(operands[0].shape, first, True)
    return _logsumexp_by_lanes(
        [np.ascontiguousarray(x).reshape(shape) for x in found], axes, signed
    )


@for_any_length
def _logsumexp(a: Array, *rest: Any) -> Any:
    *weights, return_sign = rest
    return activations.logsumexp(a, None, weights[0] if weights else None, False, return_sign)
