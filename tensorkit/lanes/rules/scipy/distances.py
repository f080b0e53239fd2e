"""The distances of `scipy.spatial.distance` between two vectors."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array
from tensorkit.lanes.rules.batched_calls import call_batched
from tensorkit.lanes.rules.operands import MAX_BROADCAST, paired
from tensorkit.lanes.tracer.estimates import close
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import reveal
from tensorkit.lanes.tracer.table import Func, fitted, rule
from tensorkit.lanes.tracer.trace import quietly
from tensorkit.lanes.tracer.values import Lifted, Traced, lift
from tensorkit.lanes.tracer.vectors import FLOAT

_SMALLEST_NORMAL = float(np.finfo(FLOAT).tiny)


def _minkowski(u: Traced, v: Traced, p: Any = 2) -> Any:
    distance = _norm(u - v, p)
    # Whether SciPy returns a Python float or a NumPy one depends on its version.
    ones = np.ones(1, u.dtype), np.ones(1, v.dtype)
    sample = sys.modules["scipy.spatial.distance"].minkowski(*ones, reveal(p))
    if distance is NotImplemented or not isinstance(sample, np.generic):
        return distance
    return lift(distance).astype(sample.dtype)


@rule("scipy.linalg:norm")
def _norm(a: ArrayLike, ord: float | None = None) -> Any:
    (a,), p = paired(a), 2 if ord is None else ord
    require(np.isfinite(a), "takes the norm of NaN or infinity")
    if not p > 0:
        return NotImplemented
    if p != 2 or a.dtype.kind != "f":
        return np.linalg.norm(a, p)
    # SciPy asks BLAS, which does not overflow or underflow on the way, for a Python float.
    with quietly():
        squares = np.square(a.astype(FLOAT)).sum()
    in_range = np.isfinite(squares) & ((squares > _SMALLEST_NORMAL) | ~a.any())
    require(in_range, "takes a norm whose square is out of range")
    return close(np.sqrt(squares).astype(a.dtype), a.size / 2 + 2).item()


def _sqeuclidean(u: Traced, v: Traced) -> Any:
    u, v = (x if x.dtype.kind == "f" else x.astype(FLOAT) for x in (u, v))
    return np.dot(u - v, u - v)


def _cosine(u: Traced, v: Traced) -> Any:
    squares = (np.dot(u, u) * np.dot(v, v)).astype(FLOAT)
    require(~(squares < 0), "overflows in a cosine")
    return np.clip(1.0 - np.dot(u, v) / lift(np.sqrt(squares)).item(), 0.0, 2.0)


def _canberra(u: Traced, v: Traced) -> Any:
    v = v.astype(FLOAT)
    with quietly():
        sizes = abs(u) + abs(v)  # A term jumps where this is zero, which the test makes known.
        return np.nansum(np.where(sizes == 0, 0, abs(u - v) / sizes))


def _braycurtis(u: Traced, v: Traced) -> Any:
    v = v.astype(FLOAT)
    return abs(u - v).sum() / abs(u + v).sum()


def _chebyshev(u: Traced, v: Traced) -> Any:
    sizes = abs(u - v)
    require(sizes == sizes, "measures a distance to NaN")
    return sizes.max()


_DISTANCES: dict[str, Callable[..., Any]] = {
    "braycurtis": _braycurtis,
    "canberra": _canberra,
    "chebyshev": _chebyshev,
    "cityblock": lambda u, v: abs(u - v).sum(),
    "correlation": lambda u, v: _cosine(u - u.mean(), v - v.mean()),
    "cosine": _cosine,
    "euclidean": lambda u, v: _minkowski(u, v),
    "hamming": lambda u, v: (u != v).mean(),
    "mahalanobis": lambda u, v, VI: np.sqrt(np.dot(np.dot(u - v, VI), u - v)),
    "minkowski": _minkowski,
    "sqeuclidean": _sqeuclidean,
}


@rule(*(f"scipy.spatial.distance:{name}" for name in _DISTANCES), with_func=True)
def _distance(func: Func, u: ArrayLike, v: ArrayLike, *args: object, **kwargs: object) -> Any:
    measure = fitted(_DISTANCES[func.__name__], 2 + len(args), *kwargs)
    return measure(*paired(u, v), *args, **kwargs) if measure else NotImplemented


# Metrics that treat each point apart. The others estimate variances from all the points.
_ROW_BY_ROW = {*_DISTANCES, "jaccard", "jensenshannon"} - {"mahalanobis"}


@rule("scipy.spatial.distance:cdist", with_func=True)
def _cdist(cdist: Func, XA: Lifted, XB: Lifted, metric: str = "euclidean", **kwargs: object) -> Any:
    a, b = XA, XB
    if a.ndim != 2 or b.ndim != 2 or metric not in _ROW_BY_ROW or kwargs.keys() - {"p"}:
        return NotImplemented
    if is_swapped := a.is_constant and not b.is_constant:
        a, b = b, a
    fixed, settings = reveal(b), {name: reveal(item) for name, item in kwargs.items()}

    def measure(points: Array) -> Any:
        rows = points.reshape(-1, points.shape[-1])
        # In the caller's order: not every metric rounds alike both ways.
        found = cdist(*((fixed, rows) if is_swapped else (rows, fixed)), metric, **settings)
        return (found.T if is_swapped else found).reshape(*points.shape[:-1], -1)

    distances = call_batched(cdist, [a], measure, measure, same_bits=True)
    return distances.T if is_swapped else distances


@rule("scipy.spatial.distance:pdist")
def _pdist(X: Lifted, metric: str = "euclidean") -> Any:
    points = X.astype(FLOAT)
    if points.ndim != 2 or metric != "euclidean" or len(points) * points.size > MAX_BROADCAST:
        return NotImplemented
    first, second = np.triu_indices(len(points), 1)
    with quietly():
        distances = np.sqrt(np.square(points[first] - points[second]).sum(1))
    return close(distances, points.shape[1] / 2 + 2)
