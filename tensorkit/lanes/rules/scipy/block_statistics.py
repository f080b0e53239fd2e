"""Statistics that SciPy computes for one lane at a time, written here for a block of lanes."""

import sys
from functools import partial
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.rules.call_forms import CallForm, batch
from tensorkit.lanes.rules.lane_groups import (
    alone_where,
    any_in_lane,
    extremes_alone,
    has_extremes,
    narrow_floats_alone,
)
from tensorkit.lanes.rules.settings import Settings, number, words
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.values import Lifted

# The slopes between all pairs of points are held for about this many at once.
_MOST_SLOPES = 1 << 16

_VECTORS = CallForm("x y", ranks=[1], lanes="stack", ragged="fixed")


def _distance_of_cdfs(power: int, settings: Settings, u: Array, v: Array) -> Array:
    """Between equal values the step has no width, so their order does not matter."""
    values = np.concatenate([np.sort(u), np.sort(v)], 1, dtype=float)
    order = values.argsort(kind="stable")  # It only has to merge the two.
    widths = np.diff(np.sort(values))
    from_u = (order[:, :-1] < u.shape[1]).cumsum(1)
    from_v = np.arange(1, values.shape[1]) - from_u
    gaps = np.abs(from_u / u.shape[1] - from_v / v.shape[1])
    area: Array = np.vecdot(gaps**power, widths)
    return area if power == 1 else np.sqrt(2) * np.sqrt(area)


for _name, _power in (("wasserstein_distance", 1), ("energy_distance", 2)):
    _form = _VECTORS.but(data="u_values v_values", groups=extremes_alone)
    batch("scipy.stats", _name, _form.but(for_block=partial(_distance_of_cdfs, _power)))


def _is_constant(x: Array) -> Array:
    constant: Array = np.fmin.reduce(x, 1) == np.fmax.reduce(x, 1)
    return constant


def _valid_pairs(a: Array, b: Array) -> list[Array]:
    """Both, with NaN wherever either has it."""
    missing = (a != a) | (b != b)
    return [np.where(missing, np.nan, x.astype(np.result_type(a, b))) for x in (a, b)]


def _unrankable_alone(settings: Settings, a: Array, b: Array) -> Array:
    """SciPy omits infinities too, but only in a lane with NaN."""
    odd = any_in_lane(np.isinf(a) | np.isinf(b))
    a, b = _valid_pairs(a, b)
    least = 3 if settings["nan_policy"] == "omit" else max(3, a.shape[1])
    return alone_where(odd | ((a == a).sum(1) < least) | _is_constant(a) | _is_constant(b))


def _spearman(settings: Settings, a: Array, b: Array) -> tuple[Array, ...]:
    rankdata, stdtr = sys.modules["scipy.stats"].rankdata, sys.modules["scipy.special"].stdtr
    if a.dtype.kind == "f" or b.dtype.kind == "f":
        a, b = _valid_pairs(a, b)
    count = (a == a).sum(1)
    ranks = (rankdata(x, axis=1, nan_policy="omit") for x in (a, b))
    a, b = (np.nan_to_num(x - (count[:, None] + 1) / 2) for x in ranks)
    r = np.clip(np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)), -1, 1)
    with np.errstate(divide="ignore"):
        t = r * np.sqrt((count - 2) / ((1 + r) * (1 - r)))
    side = settings["alternative"]
    tail = stdtr(count - 2, {"less": t, "greater": -t}.get(side, -abs(t)))
    return r, 2 * tail if side == "two-sided" else tail, r


batch(
    "scipy.stats",
    "spearmanr",
    _VECTORS.but(data="a b", groups=_unrankable_alone, for_block=_spearman).allowing(
        nan_policy=words("omit raise"), alternative=words("less greater")
    ),
)


def _tie_term(x: Array) -> Array:
    """The sum of k(k-1)(2k+5) over groups of k equal numbers, as that of its increments."""
    ordered, places = np.sort(x), np.arange(1, x.shape[1])
    starts = np.maximum.accumulate(np.where(ordered[:, 1:] != ordered[:, :-1], places, 0), 1)
    earlier = places - starts
    total: Array = (6 * earlier * (earlier + 2)).sum(1)
    return total


def _sens_slopes(settings: Settings, y: Array, x: Array) -> Array:
    n, rows = y.shape[1], np.arange(len(y))
    first, second = np.triu_indices(n, 1)
    runs = x.take(second, 1) - x.take(first, 1)
    count = np.count_nonzero(runs, 1)
    runs[runs == 0] = np.nan
    slopes = (y.take(second, 1) - y.take(first, 1)) / runs
    slopes.sort()
    slope = (slopes[rows, (count - 1) // 2] + slopes[rows, count // 2]) / 2
    if settings["method"] == "joint":
        intercept = np.median(y - slope[:, None] * x, 1)
    else:
        intercept = np.median(y, 1) - slope * np.median(x, 1)
    variance = 1 / 18 * (n * (n - 1) * (2 * n + 5) - _tie_term(x) - _tie_term(y))
    alpha = min(settings["alpha"], 1 - settings["alpha"])
    reach = sys.modules["scipy.special"].ndtri(alpha / 2) * np.sqrt(variance)
    ranks = np.rint([(count + reach) / 2, (count - reach) / 2]) - [[1], [0]]
    bounds = slopes[rows, np.nan_to_num(ranks).clip(0, count - 1).astype(int)]
    return np.array([slope, intercept, *np.where(variance >= 0, bounds, np.nan)])


def _theil_sen(settings: Settings, y: Array, x: Array | None = None) -> tuple[Array, ...]:
    y, x = np.broadcast_arrays(
        y.astype(float), np.arange(y.shape[1] * 1.0) if x is None else x.astype(float)
    )
    step = 1 + _MOST_SLOPES // y.shape[1] ** 2
    parts = (slice(start, start + step) for start in range(0, len(y), step))
    return tuple(np.hstack([_sens_slopes(settings, y[part], x[part]) for part in parts]))


def _no_slope_alone(settings: Settings, y: Array, *x: Array) -> Array:
    if y.shape[1] < 3 or any(each.shape != y.shape for each in x):
        return alone_where(np.ones(len(y), bool))
    odd = has_extremes(y, *x) | (_is_constant(*x) if x else False)
    return alone_where(odd, narrow_floats_alone(settings, y, *x))


batch(
    "scipy.stats",
    "theilslopes",
    _VECTORS.but(
        data="y x", omits="pairs", groups=_no_slope_alone, for_block=_theil_sen, same_bits=True
    ).allowing(
        alpha=lambda alpha: number(alpha) and 0 < alpha < 1,
        method=words("joint"),
        nan_policy=words("omit raise"),
    ),
)


@rule("scipy.stats._continuous_distns:norm_gen.fit", ragged=True)
def _fit_normal(distribution: object, data: Lifted) -> Any:
    require(np.isfinite(data).all() & (data.size > 0), "fits a distribution to NaN, or to nothing")
    mean = data.mean()
    return mean, np.sqrt(((data - mean) ** 2).mean())
