"""In a gradient, zero times infinity or NaN is zero.

So a value that is left out, or that has saturated, passes on no NaN, however a function is split
into steps. Testing every product would be slow. So `absorbing_if_needed` first runs the backward
pass in plain arithmetic, which gives the same unless it gives a NaN, and only then runs it again.

The products here take arrays, and the stand-ins for them in a trace.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Concatenate, Literal, ParamSpec, TypeAlias, TypeVar

import numpy as np

from tensorkit._core.arrays import Array

_P = ParamSpec("_P")
_T = TypeVar("_T")
Product: TypeAlias = Callable[Concatenate[Array, Array, _P], Array]

# "unchecked" is plain arithmetic in which some product may have made a NaN.
_mode = ContextVar[Literal["plain", "unchecked", "absorbing"]]("tensorkit_zeros", default="plain")


def is_absorbing() -> bool:
    return _mode.get() == "absorbing"


def zeros_absorb() -> bool:
    """`is_absorbing`, for a caller whose plain product may be NaN."""
    if (mode := _mode.get()) == "plain":
        _mode.set("unchecked")
    return mode == "absorbing"


def absorbing_if_needed(backward: Callable[[], _T], has_nan: Callable[[_T], bool]) -> _T:
    """``backward()``, in which zeros absorb. A pass with no product is spared the test."""
    token = _mode.set("plain")
    try:
        grads = backward()
        if _mode.get() == "unchecked" and has_nan(grads):
            _mode.set("absorbing")
            grads = backward()
        return grads
    finally:
        _mode.reset(token)


def times(a: Array, b: Array | float) -> Array:
    return np.where((a == 0) | (b == 0), 0, a * b) if zeros_absorb() else a * b


def chained(formula: Callable[..., Array], g: Array, *values: Array | float) -> Array:
    """``formula(g, *values)``, which multiplies each element of `g` by a slope."""
    product = formula(g, *values)
    if not zeros_absorb():
        return product
    has_zero = (g == 0) | (formula(np.ones_like(g), *values) == 0)
    return np.where(np.isnan(product) & has_zero, 0, product)


def absorbing(product: Product[_P]) -> Product[_P]:
    """For a function whose results are sums of terms ``a[i] * b[j]``, such as `matmul`."""

    def absorbing_product(a: Array, b: Array, /, *args: _P.args, **kwargs: _P.kwargs) -> Array:
        if zeros_absorb():
            return _sum_of_terms(lambda x, y: product(x, y, *args, **kwargs), a, b)
        return product(a, b, *args, **kwargs)

    return absorbing_product


def _sum_of_terms(product: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """Add up the finite terms, and count the others, each by a product of its own."""
    dtype = np.promote_types(np.promote_types(a.dtype, b.dtype), np.float32)

    def total(x: Array, y: Array) -> Array:
        return product(x.astype(dtype), y.astype(dtype))

    def count(x: Array, y: Array, is_special: np.ufunc) -> Array:
        return (total(x * is_special(a), y) + total(x, y * is_special(b))).round()

    sign_a, sign_b = (np.where(x > 0, 1, np.where(x < 0, -1, 0)) for x in (a, b))
    balance = count(sign_a, sign_b, np.isinf)  # Of the positive infinities over the negative.
    n_special = count(a != 0, b != 0, np.isnan) + count(sign_a != 0, sign_b != 0, np.isinf)
    finite = total(*(np.where(np.isfinite(x), x, 0) for x in (a, b)))
    summed = np.where(balance == 0, finite, balance * np.inf)
    return np.where(n_special > abs(balance), np.nan, summed)
