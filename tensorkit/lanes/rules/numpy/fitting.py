"""Polynomials, least squares, weighted means and correlation. They agree with NumPy to rounding."""

import math
import operator
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array
from tensorkit._core.axes import Axis
from tensorkit.lanes.rules.operands import paired
from tensorkit.lanes.tracer.estimates import estimate
from tensorkit.lanes.tracer.foreign import Foreign
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import muting, real_type, reveal
from tensorkit.lanes.tracer.ragged import Ragged, padded, same_count
from tensorkit.lanes.tracer.table import Func, rule
from tensorkit.lanes.tracer.trace import Untraceable, current_trace, quietly
from tensorkit.lanes.tracer.values import Lifted, Numbers, Traced, lift
from tensorkit.lanes.tracer.vectors import FLOAT

_EPS = float(np.finfo(FLOAT).eps)
_HIGHEST_DEGREE = 8
_MOST_UNIT_VECTORS = 1024
_MOST_VARIABLES = 16
# One product with an inverse loses as many digits of the fitted curve as its condition number has.
_WORST_INVERSE = 1e6


@rule(np.average, ragged=True)
def _average(a: Lifted, axis: Axis = None, weights: ArrayLike | None = None) -> Any:
    if weights is None:
        return a.mean(axis)
    weights = lift(weights)
    dtype = np.result_type(a.dtype, weights.dtype, *([FLOAT] if a.dtype.kind in "biu" else []))
    if Ragged in (type(a), type(weights)):
        same_count(a, weights)
    if type(a) is Ragged or weights.shape == a.shape:
        total = weights.sum(axis, dtype)
    elif type(axis) is int and weights.shape == (a.shape[axis],):
        total = weights.sum(dtype=dtype)
        weights = np.reshape(weights, (-1,) + (1,) * (a.ndim - 1 - axis % a.ndim))
    else:
        return NotImplemented
    require(total != 0, "averages with weights that sum to zero")
    return np.multiply(a, weights, dtype=dtype).sum(axis) / total


@rule(np.polyval)
def _polyval(p: ArrayLike, x: Lifted) -> Any:
    p, x = lift(p.coeffs if isinstance(p, _Polynomial) else p), x.copy()
    if p.ndim != 1 or not p.size:
        return NotImplemented
    y = np.zeros_like(x)
    for coefficient in p:
        y = y * x + coefficient
    return y


@rule("numpy.polynomial.polynomial:polyval")
def _polyval_ascending(x: Any, c: Lifted) -> Any:
    x = x if np.isscalar(x) else lift(x)
    if c.ndim != 1 or c.dtype != FLOAT or not c.size:
        return NotImplemented
    y = c[-1] + x * 0
    for coefficient in c[-2::-1]:
        y = coefficient + y * x
    return y


class _Polynomial:
    """Stands for an `np.poly1d` of traced coefficients."""

    def __init__(self, coefficients: Traced) -> None:
        self.coeffs = self.c = self.coefficients = self.coef = coefficients

    def __call__(self, x: Numbers) -> Any:
        return np.polyval(self.coeffs, x)

    def __eq__(self, *other: object) -> bool:
        raise Untraceable("compares a polynomial, or asks for its truth")

    __bool__ = __eq__

    def deriv(self, m: int = 1) -> Any:
        return _poly1d(_polyder(self.coeffs, m))


@rule(np.polyder)
def _polyder(p: ArrayLike, m: int = 1) -> Any:
    if isinstance(p, _Polynomial):
        return p.deriv(m)
    p, m = lift(p), operator.index(m)
    if p.ndim != 1 or not 0 < m < p.size:
        raise Untraceable("differentiates a polynomial to nothing, or not at all")
    for _ in range(m):
        p = p[:-1] * np.arange(p.size - 1, 0, -1)
    return p


@rule(np.poly1d, aliasing=True)
def _poly1d(c_or_r: ArrayLike) -> Any:
    coefficients = lift(c_or_r)
    require(coefficients[0] != 0, "makes a polynomial whose first coefficient is zero")
    return _Polynomial(coefficients)


@rule(np.poly1d.__call__)
def _call_poly1d(polynomial: Any, val: Numbers) -> Any:
    current_trace().reusable = False  # The coefficients are read past the gate.
    return np.polyval(lift(Foreign.real(polynomial).coeffs), val)


def _fitted(fit: Traced, y: Traced, gains: Callable[[], Any], eps: float = _EPS) -> Any:
    """Declare how far the coefficients `fit` may lie from those of another sound solver.

    `gains` gives the norms of the rows of the design's pseudo-inverse, times the design's condition
    number. The other solver may hold the design to a precision of only `eps`.
    """
    count = y.storage.length
    ulps = math.sqrt(count) * (count + 32 + 2 * (fit.size + 1) * eps / _EPS)
    return estimate(fit, ulps, lambda y: gains() * abs(y.astype(FLOAT)).max(), padded(y))


def _gains(inverse: Array, sizes: Array) -> Any:
    return np.linalg.norm(inverse, axis=1) * (sizes[0] / sizes[-1])


def _misfit(squares: Traced, y: Traced, sizes: Array, eps: float = _EPS) -> Any:
    """Declare the error of summed squared residuals. `sizes` are the design's singular values."""
    ulps = (y.size + 32) * sizes[0] / sizes[-1] * eps / _EPS
    return estimate(squares, ulps, lambda y: np.square(y.astype(FLOAT)).sum(), y)


def _fit_fixed(x: Array, y: Traced, degree: int, limit: float, eps: float) -> Any:
    """With the same `x` in every lane, one SVD serves all. Its factors stay apart, for accuracy."""
    powers = np.vander(x, degree + 1)
    scale = np.sqrt(np.square(powers).sum(0))
    left, sizes, right = np.linalg.svd(powers / scale, full_matrices=False)
    if len(sizes) <= degree or not sizes[-1] > limit * sizes[0]:
        raise Untraceable("fits a polynomial that is poorly conditioned")
    inverse = right.T / sizes / scale[:, None]
    return _fitted(inverse @ (left.T @ y), y, partial(_gains, inverse, sizes), eps)


def _fit_varying(x: Any, y: Traced, degree: int, limit: float, eps: float) -> Any:
    """Project `y` on polynomials that are orthogonal over `x`, each with its coefficients."""
    fit: Any = np.zeros(degree + 1)
    bases: list[tuple[Any, Any, Any]] = []
    columns: list[Any] = []  # The squared norms of the powers, highest first.
    rest = y
    values, coefficients, power = np.ones_like(x), lift(np.eye(degree + 1)[-1]), np.ones_like(x)
    for order in range(degree + 1):
        if order:
            values, coefficients, power = values * x, np.roll(coefficients, -1), power * x
        for earlier, its_coefficients, its_size in bases:
            share = (values * earlier).sum() / its_size
            values, coefficients = values - share * earlier, coefficients - share * its_coefficients
        size = np.square(values).sum()
        columns.insert(0, np.square(power).sum())
        require(size > limit**2 * columns[0], "fits a poorly conditioned polynomial")
        bases.append((values, coefficients, size))
        share = (rest * values).sum() / size
        rest, fit = rest - share * values, fit + share * coefficients

    def gains() -> Any:
        rows = sum(np.square(coefficients) / size for _, coefficients, size in bases)
        return np.sqrt(rows * ((degree + 1) * (rows * lift(columns)).sum()))

    return _fitted(fit, y, gains, eps)


def _is_integer(degree: object) -> bool:
    return issubclass(real_type(degree), int | np.integer)


@rule(np.polyfit, ragged=True)
def _polyfit(x: ArrayLike, y: ArrayLike, deg: int) -> Any:
    if not _is_integer(deg):
        return NotImplemented
    x, y, degree = *paired(x, y), operator.index(deg)
    x_dtype, y_dtype = (np.result_type(each.dtype, 0.0) for each in (x, y))
    if not 0 <= degree <= _HIGHEST_DEGREE:
        return NotImplemented
    # Well clear of where NumPy starts to drop singular values, and to warn.
    eps = float(np.finfo(x_dtype).eps)
    limit = max(1e-9, 10 * x.storage.length * eps)
    x, y = x.astype(FLOAT), y.astype(FLOAT)
    require(~np.isinf(y).any(), "fits a polynomial through infinity")
    with quietly():
        method, points = (_fit_fixed, reveal(x)) if x.is_constant else (_fit_varying, x)
        fit = method(points, y, degree, limit, eps)
    return fit.astype(np.result_type(x_dtype, y_dtype))


@rule(np.polyfit)
def _polyfit_in_full(x: ArrayLike, y: Lifted, deg: int, *, full: bool) -> Any:
    x, fit = reveal(x), np.polyfit(lift(x), y, deg)
    if not full:
        return fit
    _, residuals, rank, sizes, rcond = np.polyfit(x, np.zeros(y.shape), reveal(deg), full=True)
    if not residuals.size or y.dtype != FLOAT:
        return NotImplemented
    with quietly():
        squares = np.square(y - np.polyval(fit, x)).sum(keepdims=True)
    return fit, _misfit(squares, y, sizes, rcond / y.size), rank, lift(sizes), rcond


@rule("numpy.polynomial.polynomial:polyfit")
def _polyfit_ascending(x: Lifted, y: Lifted, deg: int) -> Any:
    return np.polyfit(x, y, deg)[::-1] if _is_integer(deg) else NotImplemented


@rule("numpy:polyfit", "numpy.polynomial.polynomial:polyfit", with_func=True)
@rule("numpy.polynomial.chebyshev:chebfit", "numpy.polynomial.legendre:legfit", with_func=True)
def _linear_fit(fit: Func, x: ArrayLike, y: ArrayLike, deg: int, w: ArrayLike | None = None) -> Any:
    """A fit on fixed points is linear in `y`, so the fits of the unit vectors give its matrix."""
    x, y = paired(x, y)
    if y.dtype != FLOAT or y.size > _MOST_UNIT_VECTORS:
        return NotImplemented
    matrix = muting(fit)(reveal(x), np.eye(y.size), reveal(deg), w=reveal(w))
    scale = np.abs(matrix).max(1, keepdims=True, initial=np.finfo(FLOAT).tiny)
    if np.linalg.matrix_rank(matrix / scale, rtol=1 / _WORST_INVERSE) < len(matrix):
        raise Untraceable("fits a polynomial that is poorly conditioned")
    require(~np.isinf(y).any(), "fits a polynomial through infinity")
    eps = float(np.finfo(np.result_type(x.dtype, 0.0)).eps)
    with quietly():
        found = matrix @ y
    return _fitted(found, y, lambda: _gains(matrix, np.linalg.svdvals(matrix / scale)), eps)


@rule(np.vander)
def _vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Any:
    (x,) = paired(x)
    x, count = x.astype(np.promote_types(x.dtype, int)), x.size if N is None else N
    if count < 1:
        return lift(np.empty((len(x), 0), x.dtype)) if count == 0 else NotImplemented
    powers = list(accumulate([x] * (count - 1), operator.mul, initial=np.ones_like(x)))
    return np.stack(powers if increasing else powers[::-1], axis=1)


@rule("scipy.optimize:rosen")
def _rosen(x: ArrayLike) -> Any:
    (x,) = paired(x)
    if x.dtype.kind != "f" and x.dtype != np.int64:  # Older versions of SciPy let these wrap.
        return NotImplemented
    x = x if x.dtype.kind == "f" else x.astype(FLOAT)
    return (100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


@rule(np.linalg.lstsq)
def _lstsq(a: ArrayLike, b: Lifted, rcond: float | None = None) -> Any:
    a, rcond = np.asarray(reveal(a)), reveal(rcond)
    if a.ndim != 2 or b.shape != a.shape[:1] or np.result_type(a, b.dtype) != FLOAT:
        return NotImplemented
    _, residuals, rank, sizes = np.linalg.lstsq(a, np.zeros(len(a), b.dtype), rcond)
    if rank < min(a.shape):
        return NotImplemented
    require(~np.isinf(b).any(), "fits through infinity")
    left, stretches, right = np.linalg.svd(a.astype(FLOAT), full_matrices=False)
    with quietly():
        coordinates = left.T @ b
        inverse = right.T / stretches
        solution = _fitted(inverse @ coordinates, b, partial(_gains, inverse, stretches))
        if residuals.size:
            residuals = _misfit(np.square(b - left @ coordinates).sum(keepdims=True), b, stretches)
    return solution, lift(residuals), rank, lift(sizes)


def _covariances(m: ArrayLike, y: ArrayLike | None, rowvar: bool, ddof: int) -> Any:
    vectors: list[Any] = []
    for data in map(lift, [m] if y is None else [m, y]):
        if data.ndim == 2 and 1 in data.shape and not rowvar:
            raise Untraceable("takes a covariance that differs between NumPy versions")
        vectors.extend([data] if data.ndim == 1 else data if rowvar else data.T)
    if len(vectors) > _MOST_VARIABLES:
        raise Untraceable(f"takes the covariance of more than {_MOST_VARIABLES} variables")
    vectors = [vector.astype(FLOAT) for vector in paired(*vectors)]
    means, count = [x.mean() for x in vectors], vectors[0].storage.length
    centred = [x - mean for x, mean in zip(vectors, means, strict=True)]
    freedom = centred[0].size - ddof
    require(freedom > 0, "has too few numbers for a covariance")
    rows = [
        [(centred[min(i, j)] * centred[max(i, j)]).sum() for j in range(len(centred))]
        for i in range(len(centred))
    ]

    def scale(sums: Traced, means: Traced) -> Any:
        """A mean that is added up in another order shifts all of its deviations."""
        sizes = np.sqrt(sums.diagonal()) + abs(means) * (count * math.sqrt(_EPS))
        return np.outer(sizes, sizes)

    sums = lift(rows)
    return estimate(sums, count + 2, scale, sums, lift(means)) * np.divide(1, freedom)


@rule(np.cov, ragged=True)
def _cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
) -> Any:
    ddof = int(not bias) if ddof is None else operator.index(ddof)
    return _covariances(m, y, rowvar, ddof).squeeze()


@rule(np.corrcoef, ragged=True)
def _corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True) -> Any:
    covariances = _covariances(x, y, rowvar, 1)
    if len(covariances) < 2:
        return NotImplemented
    spreads = np.sqrt(covariances.diagonal())
    return np.clip(covariances / spreads[:, None] / spreads, -1, 1)
