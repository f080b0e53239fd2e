"""SciPy's functions of matrices and of sets of points, for a block of lanes by way of NumPy."""

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.rules.call_forms import CallForm, batch
from tensorkit.lanes.rules.lane_groups import (
    alone_where,
    extremes_alone,
    has_extremes,
    narrow_floats_alone,
)
from tensorkit.lanes.rules.settings import Settings, flag, words


def _distances(settings: Settings, a: Array, b: Array) -> Array:
    """Between points whose coordinates are along axis 0, added up in SciPy's order."""
    metric, total = settings["metric"], np.zeros(np.broadcast_shapes(a.shape, b.shape)[1:])
    combine = np.maximum if metric == "chebyshev" else np.add
    measure = np.square if metric.endswith("euclidean") else np.abs
    for first, second in zip(a, b, strict=True):
        combine(total, measure(first - second), out=total)
    return np.sqrt(total) if metric == "euclidean" else total


def _coordinates(points: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(points, -1, 0), float)


def _cdist(settings: Settings, a: Array, b: Array) -> Array:
    return _distances(settings, _coordinates(a)[..., None], _coordinates(b)[:, :, None])


def _pdist(settings: Settings, points: Array) -> Array:
    first, second = np.triu_indices(points.shape[1], 1)
    return _cdist(settings, points, points)[:, first, second]


_MATRIX = CallForm("a", ranks=[2], lanes="stack", groups=extremes_alone)
_POINTS = _MATRIX.but(same_bits=True).allowing(metric=words("chebyshev cityblock sqeuclidean"))
batch("scipy.spatial.distance", "cdist", _POINTS.but(data="XA XB", for_block=_cdist))
batch("scipy.spatial.distance", "pdist", _POINTS.but(data="X", for_block=_pdist))


def _only_doubles_together(settings: Settings, a: Array) -> Array:
    """SciPy computes in single precision where NumPy would not."""
    return alone_where(has_extremes(a), narrow_floats_alone(settings, a))


# Only results that are unique: the signs of singular vectors, say, depend on the LAPACK build.
_FLOATS = _MATRIX.but(groups=_only_doubles_together, kinds="f")
for _func in (np.linalg.det, np.linalg.eigvalsh, np.linalg.svdvals):
    _form = _FLOATS.but(for_block=lambda settings, a, func=_func: func(a))
    batch("scipy.linalg", _func.__name__, _form.allowing(check_finite=flag))
