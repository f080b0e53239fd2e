"""The distances of `scipy.spatial.distance` between two vectors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorkit.lanes.table.fitting import paired
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.rules import rule
from tensorkit.lanes.tracer.trace import quietly
from tensorkit.lanes.tracer.values import lift
from tensorkit.lanes.tracer.vectors import FLOAT

_SMALLEST_NORMAL = float(np.finfo(FLOAT).tiny)


def _minkowski(u: Any, v: Any, p: Any = 2) -> Any:
    differences = u - v
    require(np.isfinite(differences), "measures a distance to NaN or infinity")
    if not p > 0:
        return NotImplemented
    if p != 2 or differences.dtype.kind != "f":
        return np.linalg.norm(differences, p)
    # SciPy asks BLAS, which does not overflow or underflow on the way, for a Python float.
    with quietly():
        squares = np.square(differences.astype(FLOAT)).sum()
    in_range = np.isfinite(squares) & ((squares > _SMALLEST_NORMAL) | ~differences.any())
    require(in_range, "measures a distance whose square is out of range")
    return np.sqrt(squares).astype(differences.dtype).item()


def _sqeuclidean(u: Any, v: Any) -> Any:
    u, v = (x if x.dtype.kind == "f" else x.astype(FLOAT) for x in (u, v))
    return np.dot(u - v, u - v)


def _cosine(u: Any, v: Any) -> Any:
    squares = (np.dot(u, u) * np.dot(v, v)).astype(FLOAT)
    require(~(squares < 0), "overflows in a cosine")
    return np.clip(1.0 - np.dot(u, v) / lift(np.sqrt(squares)).item(), 0.0, 2.0)


def _canberra(u: Any, v: Any) -> Any:
    v = v.astype(FLOAT)
    with quietly():
        return np.nansum(abs(u - v) / (abs(u) + abs(v)))


def _braycurtis(u: Any, v: Any) -> Any:
    v = v.astype(FLOAT)
    return abs(u - v).sum() / abs(u + v).sum()


def _chebyshev(u: Any, v: Any) -> Any:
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


def _distance(measure: Callable[..., Any], u: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
    return measure(*paired(u, v), *args, **kwargs)


for _name, _measure in _DISTANCES.items():
    rule(f"scipy.spatial.distance:{_name}")(partial(_distance, _measure))
