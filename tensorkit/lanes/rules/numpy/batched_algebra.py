"""Eigenvalues, roots and least squares, which NumPy does not give for each of a stack."""

from functools import partial
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.caches import SMALL_ENTRIES, cached
from tensorkit.lanes.rules.batched_calls import call_batched
from tensorkit.lanes.rules.call_forms import kept
from tensorkit.lanes.rules.lane_groups import alone_where, has_extremes
from tensorkit.lanes.rules.settings import number
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.values import Lifted, Traced

# Up to this condition number, two sound solvers agree to about half of a float64's digits.
_WORST_DESIGN = 1e7


@cached(SMALL_ENTRIES)
def _gives_real_eigenvalues() -> bool:
    """Whether this version of NumPy drops imaginary parts that are all zero."""
    return np.linalg.eigvals(np.eye(1)).dtype.kind == "f"


@cached(SMALL_ENTRIES)
def _gives_real_roots() -> bool:
    return np.roots([1.0, 1.0]).dtype.kind == "f"


def _as_complex(values: Array) -> Array:
    return values.astype(np.result_type(values, np.complex64))


def _real_if_possible(values: Traced, data: Traced) -> Any:
    """NumPy would decide this for a whole block. Here each lane takes its own branch."""
    if data.dtype.kind != "c" and not values.imag.any():
        return values.real.copy()
    return values


@rule(np.linalg.eigvals, last=True)
def _eigvals(a: Lifted) -> Any:
    func = np.linalg.eigvals
    if a.ndim != 2:
        return NotImplemented

    def eigenvalues(matrices: Array) -> Array:
        return _as_complex(func(matrices))

    values = call_batched(func, [a], eigenvalues, eigenvalues, same_bits=True)
    return _real_if_possible(values, a) if _gives_real_eigenvalues() else values


def _roots_of_block(p: Array) -> Array:
    p = p if p.dtype.kind in "fc" else p.astype(float)
    degree = p.shape[1] - 1
    companions = np.tile(np.eye(degree, k=-1, dtype=p.dtype), (len(p), 1, 1))
    companions[:, 0] = -p[:, 1:] / p[:, :1]
    return _as_complex(np.linalg.eigvals(companions))


@rule(np.roots, last=True)
def _roots(p: Lifted) -> Any:
    if p.ndim != 1 or p.size < 2:
        return NotImplemented
    # For a single term, NumPy returns the roots in another dtype.
    require(np.count_nonzero(p) > 1, "takes the roots of a single term")
    roots = call_batched(
        np.roots,
        [p],
        lambda p: _as_complex(np.roots(p)),
        _roots_of_block,
        # NumPy strips zeros at either end, which changes the size of its matrix.
        groups=lambda p: alone_where((p[:, 0] == 0) | (p[:, -1] == 0)),
        same_bits=True,
    )
    return _real_if_possible(roots, p) if _gives_real_roots() else roots


def _poly_of_block(roots: Array) -> Array:
    roots = roots.astype(np.mintypecode(roots.dtype.char))
    coefficients = np.zeros((len(roots), roots.shape[1] + 1), roots.dtype)
    coefficients[:, 0] = 1
    for count in range(1, roots.shape[1] + 1):
        coefficients[:, 1 : count + 1] -= roots[:, count - 1, None] * coefficients[:, :count]
    return coefficients


@rule(np.poly, last=True)
def _poly(seq_of_zeros: Lifted) -> Any:
    roots = seq_of_zeros
    if roots.ndim != 1 or roots.dtype.kind == "c":
        return NotImplemented
    return call_batched(
        np.poly, [roots], np.poly, _poly_of_block, groups=lambda x: alone_where(has_extremes(x))
    )


def _doubtful_alone(rcond: float | None, a: Array, b: Array) -> Array:
    """Lanes without full rank, or close to that, or with no more equations than unknowns."""
    odd = has_extremes(a, b) | (a.shape[1] <= a.shape[2])
    sizes = np.linalg.svdvals(np.where(odd[:, None, None], 0.0, a))
    least = max(1 / _WORST_DESIGN, 2 * (rcond or 0))
    return alone_where(~(sizes[:, -1] > least * sizes[:, 0]))


def _lstsq_of_block(a: Array, b: Array) -> tuple[Array, ...]:
    columns = b.reshape(*b.shape[:2], -1).astype(float)
    left, sizes, right = np.linalg.svd(a.astype(float), full_matrices=False)
    coordinates = left.mT @ columns
    solution = right.mT @ (coordinates / sizes[:, :, None])
    residuals = np.square(columns - left @ coordinates).sum(1)
    rank = np.full(len(a), a.shape[2], np.intc)
    return solution.reshape(len(a), -1, *b.shape[2:]), residuals, rank, sizes


@rule(np.linalg.lstsq, last=True)
def _lstsq(a: Lifted, b: Lifted, rcond: float | None = None) -> Any:
    """With a design that differs by lane, as it does for a lane's valid points."""
    rcond = kept(rcond)
    if a.ndim != 2 or b.ndim not in (1, 2) or not (rcond is None or number(rcond)):
        return NotImplemented
    if np.result_type(a.dtype, b.dtype) != np.float64 or a.is_constant:
        return NotImplemented
    for_lane, groups = partial(np.linalg.lstsq, rcond=rcond), partial(_doubtful_alone, rcond)
    return call_batched(np.linalg.lstsq, [a, b], for_lane, _lstsq_of_block, groups=groups)
