"""Softmax and its kin. The formulas serve real arrays too, since SciPy may not be installed."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.axes import Axis
from tensorkit.lanes.rules.numpy.nans import where_equal
from tensorkit.lanes.tracer.estimates import close, estimate
from tensorkit.lanes.tracer.table import Func, is_member, rule
from tensorkit.lanes.tracer.trace import Untraceable, quietly
from tensorkit.lanes.tracer.values import Numbers, Traced, is_python_number, lift

# How far apart two sound libraries' exponentials may lie, and sums of them.
_EXP_ULPS = 8
_TOTAL_ULPS = 64


def _operand(x: Numbers) -> Any:
    return x if isinstance(x, np.ndarray) else lift(x)


def _without_warnings(x: Numbers) -> AbstractContextManager[Any]:
    return quietly() if isinstance(x, Traced) else np.errstate(all="ignore")


def _inexact(x: Numbers) -> Any:
    """Integers in the dtype that `np.exp` gives them, before a subtraction can wrap."""
    x = _operand(x)
    return x.astype(np.promote_types(x.dtype, np.float16)) if x.dtype.kind in "biu" else x


def _widened(func: Func, x: Numbers, *args: object) -> Any:
    """``func(x, *args)``, by way of float32 for float16, whose sums overflow at 65504."""
    x = _inexact(x)
    if x.dtype != np.float16:
        return func(x, *args)
    found = func(x.astype(np.float32), *args)
    if isinstance(found, tuple):
        return tuple(each.astype(np.float16) for each in found)
    return found.astype(np.float16)


def _largest(x: Numbers, axis: Axis) -> Any:
    return x.max(axis, keepdims=x.ndim > 1)


def _finite_or_zero(x: ArrayLike) -> Any:
    return np.where(np.isfinite(x), x, 0)


@rule("tensorkit:relu")
def relu(x: ArrayLike, /) -> Any:
    return np.maximum(x, 0)


@rule("tensorkit:sigmoid")
def sigmoid(x: Any, /) -> Any:
    return _widened(_sigmoid, x)


def _sigmoid(x: Numbers) -> Any:
    with _without_warnings(x):
        return close(1 / (1 + np.exp(-x)), _EXP_ULPS)


@rule(np.ufunc, first=True)
def _expit(ufunc: np.ufunc, *args: object, **kwargs: object) -> Any:
    if ufunc.__name__ != "expit" or not is_member(ufunc, "scipy.special") or kwargs or args[1:]:
        return NotImplemented
    x = lift(args[0])
    return sigmoid(x) if x.dtype in (np.float32, np.float64) else NotImplemented


@rule("scipy.special:softmax")
def _softmax(x: Any, axis: Axis = None) -> Any:
    x = _operand(x)
    weights = np.exp(x - _largest(x, axis))
    return weights / weights.sum(axis, keepdims=x.ndim > 1)


@rule("scipy.special:log_softmax")
def _log_softmax(x: Any, axis: Axis = None) -> Any:
    x = _operand(x)
    shifted = x - _finite_or_zero(_largest(x, axis))
    total = np.exp(shifted).sum(axis, keepdims=x.ndim > 1)
    with _without_warnings(x):
        shift = np.log(total)
    return shifted - shift


@rule("tensorkit:softmax")
def softmax(x: Any, axis: Axis = None) -> Any:
    return _widened(lambda x: close(_softmax(x, axis), _TOTAL_ULPS), x)


@rule("tensorkit:log_softmax")
def log_softmax(x: Any, axis: Axis = None) -> Any:
    def logarithms(x: Numbers) -> Any:
        found = _log_softmax(x, axis)
        return estimate(found, _TOTAL_ULPS, lambda y: 1 + abs(_finite_or_zero(y)), found)

    return _widened(logarithms, x)


@rule("scipy.special:logsumexp", "tensorkit:logsumexp")
def logsumexp(
    a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = _operand(a)
    weights = [] if b is None or is_python_number(b) else [_operand(b).dtype]
    a = a.astype(np.result_type(a.dtype, *weights, 1.0), copy=False)
    if a.dtype.kind == "c" or not a.ndim:
        raise Untraceable("takes the logsumexp of complex numbers, or of one number")
    return _widened(_logsumexp, a, axis, b, keepdims, return_sign)


def _size_of_sum(*parts: ArrayLike) -> Any:
    return sum(abs(_finite_or_zero(x)) for x in parts)


def _logsumexp(a: Numbers, axis: Axis, b: Numbers | None, keepdims: bool, return_sign: bool) -> Any:
    if b is not None:
        b = b if is_python_number(b) else _operand(b).astype(a.dtype)
        a = np.where(b == 0, -np.inf, a)
    with _without_warnings(a):
        shift = _finite_or_zero(_largest(a, axis))
        terms = np.exp(a - shift) if b is None else b * np.exp(a - shift)
        # The largest terms are added apart, so that what the total rounds off the rest is known.
        leading = where_equal(a, shift, terms, 0)
        lead = leading.sum(axis, keepdims=keepdims)
        rest = (terms - leading).sum(axis, keepdims=keepdims)
        total = lead + rest
        lost = rest - (total - lead)
        if b is None:  # The total is 0, or at least 1. To test the quotient would need NumPy's exp.
            lost = _finite_or_zero(lost) / np.maximum(total, 1)
        else:
            lost = _finite_or_zero(lost / total)
        logarithm = np.log(abs(total) if return_sign else total) + lost

        def size(terms: Traced) -> Any:
            return _finite_or_zero(abs(terms).sum(axis, keepdims=keepdims))

        estimate(total, _TOTAL_ULPS, size, terms)
        result = logarithm + (shift.reshape(total.shape) if shift.ndim else shift)
        estimate(result, 4, _size_of_sum, result, logarithm)
        return (result, np.sign(total)) if return_sign else result
