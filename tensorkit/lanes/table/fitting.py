"""Polynomials, least squares, weighted means and correlation. They agree with NumPy to rounding."""

import operator
from typing import Any

import numpy as np

from tensorkit.lanes.tracer.foreign import Foreign
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import reveal
from tensorkit.lanes.tracer.ragged import Ragged, same_count
from tensorkit.lanes.tracer.rules import rule
from tensorkit.lanes.tracer.trace import Untraceable, quietly
from tensorkit.lanes.tracer.values import lift
from tensorkit.lanes.tracer.vectors import FLOAT

_HIGHEST_DEGREE = 8


def paired(*operands: Any) -> list[Any]:
    """Real vectors of one length, which may be ragged."""
    arrays = [lift(operand) for operand in operands]
    if Ragged in map(type, arrays):
        same_count(*arrays)
    elif len({array.shape for array in arrays}) > 1 or not arrays[0].size:
        raise Untraceable("pairs vectors that are empty or of different lengths")
    if any(array.ndim != 1 or array.dtype.char in "eFD" for array in arrays):
        raise Untraceable("pairs something other than real vectors")
    return arrays


@rule(np.average, ragged=True)
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    a = lift(a)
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
def _polyval(p: Any, x: Any) -> Any:
    p, x = lift(p.coeffs if isinstance(p, _Polynomial) else p), lift(x).copy()
    if p.ndim != 1 or not p.size:
        return NotImplemented
    y = np.zeros_like(x)
    for coefficient in p:
        y = y * x + coefficient
    return y


@rule("numpy.polynomial.polynomial:polyval")
def _polyval_ascending(x: Any, c: Any) -> Any:
    c, x = lift(c), x if np.isscalar(x) else lift(x)
    if c.ndim != 1 or c.dtype != FLOAT or not c.size:
        return NotImplemented
    y = c[-1] + x * 0
    for coefficient in c[-2::-1]:
        y = coefficient + y * x
    return y


class _Polynomial:
    """Stands for an `np.poly1d` of traced coefficients."""

    def __init__(self, coefficients: Any) -> None:
        self.coeffs = self.c = self.coefficients = self.coef = coefficients

    def __call__(self, x: Any) -> Any:
        return np.polyval(self.coeffs, x)


@rule(np.poly1d, aliasing=True)
def _poly1d(c_or_r: Any) -> Any:
    coefficients = lift(c_or_r)
    require(coefficients[0] != 0, "makes a polynomial whose first coefficient is zero")
    return _Polynomial(coefficients)


@rule(np.poly1d.__call__)
def _call_poly1d(polynomial: Any, val: Any) -> Any:
    return np.polyval(lift(Foreign.real(polynomial).coeffs), val)


def _fit_fixed(x: Any, y: Any, degree: int, limit: float) -> Any:
    """With the same `x` in every lane, a fit is a product with one matrix."""
    powers = np.vander(x, degree + 1)
    scale = np.sqrt(np.square(powers).sum(0))
    left, sizes, right = np.linalg.svd(powers / scale, full_matrices=False)
    if len(sizes) <= degree or not sizes[-1] > limit * sizes[0]:
        raise Untraceable("fits a polynomial that is poorly conditioned")
    return (right.T / sizes @ left.T / scale[:, None]) @ y


def _fit_varying(x: Any, y: Any, degree: int, limit: float) -> Any:
    """Project `y` on polynomials that are orthogonal over `x`, each with its coefficients."""
    fit: Any = np.zeros(degree + 1)
    bases: list[tuple[Any, Any, Any]] = []
    values, coefficients, power = np.ones_like(x), lift(np.eye(degree + 1)[-1]), np.ones_like(x)
    for order in range(degree + 1):
        if order:
            values, coefficients, power = values * x, np.roll(coefficients, -1), power * x
        for earlier, its_coefficients, its_size in bases:
            share = (values * earlier).sum() / its_size
            values, coefficients = values - share * earlier, coefficients - share * its_coefficients
        size = np.square(values).sum()
        require(size > limit**2 * np.square(power).sum(), "fits a poorly conditioned polynomial")
        bases.append((values, coefficients, size))
        share = (y * values).sum() / size
        y, fit = y - share * values, fit + share * coefficients
    return fit


@rule(np.polyfit, ragged=True)
def _polyfit(x: Any, y: Any, deg: Any) -> Any:
    x, y, degree = *paired(x, y), operator.index(deg)
    x_dtype, y_dtype = (np.result_type(each.dtype, 0.0) for each in (x, y))
    if not 0 <= degree <= _HIGHEST_DEGREE:
        return NotImplemented
    # Well clear of where NumPy starts to drop singular values, and to warn.
    limit = max(1e-9, 10 * x.storage.length * float(np.finfo(x_dtype).eps))
    x, y = x.astype(FLOAT), y.astype(FLOAT)
    require(~np.isinf(y).any(), "fits a polynomial through infinity")
    with quietly():
        if x.is_constant:
            fit = _fit_fixed(reveal(x), y, degree, limit)
        else:
            fit = _fit_varying(x, y, degree, limit)
    return fit.astype(np.result_type(x_dtype, y_dtype))


@rule("numpy.polynomial.polynomial:polyfit")
def _polyfit_ascending(x: Any, y: Any, deg: Any) -> Any:
    return np.polyfit(lift(x), lift(y), deg)[::-1]


@rule(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b, rcond = np.asarray(reveal(a)), lift(b), reveal(rcond)
    if a.ndim != 2 or b.shape != a.shape[:1] or np.result_type(a, b.dtype) != FLOAT:
        return NotImplemented
    _, residuals, rank, sizes = np.linalg.lstsq(a, np.zeros(len(a)), rcond)
    if rank < min(a.shape):
        return NotImplemented
    require(~np.isinf(b).any(), "fits through infinity")
    with quietly():
        solution = np.linalg.pinv(a.astype(FLOAT), 0) @ b
        if residuals.size:
            residuals = np.square(b - a @ solution).sum(keepdims=True)
    return solution, lift(residuals), rank, lift(sizes)


def _covariances(vectors: list[Any], ddof: Any) -> Any:
    centred = [x - x.mean() for x in (vector.astype(FLOAT) for vector in vectors)]
    freedom = centred[0].size - ddof
    require(freedom > 0, "has too few numbers for a covariance")
    rows = [
        [(centred[min(i, j)] * centred[max(i, j)]).sum() for j in range(len(centred))]
        for i in range(len(centred))
    ]
    return lift(rows) * np.divide(1, freedom)


@rule(np.cov, ragged=True)
def _cov(m: Any, y: Any = None, *, bias: bool = False, ddof: Any = None) -> Any:
    ddof = int(not bias) if ddof is None else operator.index(ddof)
    return _covariances(paired(m) if y is None else paired(m, y), ddof).squeeze()


@rule(np.corrcoef, ragged=True)
def _corrcoef(x: Any, y: Any) -> Any:
    covariances = _covariances(paired(x, y), 1)
    spreads = np.sqrt(covariances[[0, 1], [0, 1]])
    return np.clip(covariances / spreads[:, None] / spreads, -1, 1)
