"""Kendall's tau and Sen's slope, which look at every pair of points."""

import sys
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit.lanes.rules.numpy.indexing import gather
from tensorkit.lanes.rules.numpy.ordering import order_statistics
from tensorkit.lanes.rules.operands import paired
from tensorkit.lanes.rules.python.containers import occurrences
from tensorkit.lanes.rules.scipy.summaries import TAIL_ULPS
from tensorkit.lanes.tracer.estimates import close, estimate
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import reveal
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.trace import Untraceable, quietly
from tensorkit.lanes.tracer.values import Record, Traced, lift
from tensorkit.lanes.tracer.vectors import FLOAT, INT

_MOST_POINTS = 256  # For more, SciPy's sort beats comparing all pairs.
_MOST_EXACT_POINTS = 33  # SciPy's own limit for the exact distribution of tau.


def _points(x: ArrayLike, y: ArrayLike) -> list[Any]:
    x, y = paired(x, y)
    if not 3 <= x.size <= _MOST_POINTS:
        raise Untraceable(f"looks for a trend in under 3 points, or over {_MOST_POINTS}")
    require(np.isfinite(x) & np.isfinite(y), "looks for a trend through NaN or infinity")
    return [x, y]


def _ties(x: Traced) -> tuple[Any, Any, Any]:
    """The sums of k(k-1)/2, k(k-1)(k-2) and k(k-1)(2k+5) over groups of k equal numbers."""
    k = occurrences(x, np.sort(x))
    return (k - 1).sum() // 2, ((k - 1) * (k - 2)).sum(), ((k - 1) * (2 * k + 5)).sum()


def _order_of_pairs(x: Traced) -> Any:
    earlier, later = (x[positions] for positions in np.triu_indices(x.size, 1))
    return (later > earlier).astype(np.int8) - (later < earlier).astype(np.int8)


def _exact_tail(n: int) -> Any:
    """The chance that a shuffle of `n` numbers puts at most so many pairs out of order."""
    return np.cumsum(reduce(np.convolve, (np.full(k, 1 / k) for k in range(1, n + 1))))


@rule("scipy.stats:kendalltau")
def _kendalltau(x: ArrayLike, y: ArrayLike) -> Any:
    x, y = _points(x, y)
    n, pairs = x.size, x.size * (x.size - 1) // 2
    (x_ties, x0, x1), (y_ties, y0, y1) = _ties(x), _ties(y)
    score = (_order_of_pairs(x) * _order_of_pairs(y)).sum()
    require((x_ties < pairs) & (y_ties < pairs), "takes Kendall's tau of a constant")
    tau = np.clip(score / np.sqrt(pairs - x_ties) / np.sqrt(pairs - y_ties), -1.0, 1.0)
    variance = (2 * pairs * (2 * n + 5) - x1 - y1) / 18 + x_ties * y_ties / pairs
    variance = variance + x0 * y0 / (18 * pairs * (n - 2))
    tail = sys.modules["scipy.special"].ndtr(-abs(score) / np.sqrt(variance))
    untied, minority = x_ties + y_ties == 0, (pairs - abs(score)) // 2
    if n <= _MOST_EXACT_POINTS:
        tail = np.where(untied, gather(lift(_exact_tail(n)), minority), tail)
    else:
        require(~untied | (minority > 1), "takes Kendall's tau of a nearly perfect trend")
    items = close(tau, 4), close(np.minimum(2 * tail, 1.0), TAIL_ULPS)
    return Record.named(("statistic", "pvalue"), items, correlation=tau)


@rule("scipy.stats:theilslopes")
def _theilslopes(
    y: Traced, x: Traced | None = None, alpha: float = 0.95, method: str = "separate"
) -> Any:
    samples = [np.arange(3).astype(lift(each).dtype) for each in (y, x) if each is not None]
    x, y = _points(np.arange(len(y)) if x is None else x, y)
    x, y, alpha, n = reveal(x.astype(FLOAT)), y.astype(FLOAT), reveal(alpha), x.size
    later, earlier = np.nonzero(x[:, None] > x)
    if method not in ("separate", "joint") or not (later.size and 0 < alpha < 1):
        return NotImplemented
    slopes = (y[later] - y[earlier]) / (x[later] - x[earlier])
    slope = np.median(slopes)
    is_joint = method == "joint"
    intercept = np.median(y - slope * x) if is_joint else np.median(y) - slope * np.median(x)
    variance = 1 / 18 * (n * (n - 1) * (2 * n + 5) - _ties(lift(x))[2] - _ties(y)[2])
    require(variance >= 0, "fits a line through nothing but ties")
    with quietly():
        reach = sys.modules["scipy.special"].ndtri(min(alpha, 1 - alpha) / 2) * np.sqrt(variance)
        ranks = lift([np.rint((slopes.size + reach) / 2) - 1, np.rint((slopes.size - reach) / 2)])
        low, high = order_statistics(slopes, np.clip(ranks.astype(INT), 0, slopes.size - 1))
    names = "slope", "intercept", "low_slope", "high_slope"
    dtype = sys.modules["scipy.stats"].theilslopes(*samples).slope.dtype  # It varies by version.
    slope, intercept, low, high = (each.astype(dtype) for each in (slope, intercept, low, high))
    if dtype != FLOAT:  # SciPy then computes in that dtype.
        for each in (slope, low, high):
            close(each, 4)
        estimate(intercept, 8, lambda y, slope: abs(y).max() + abs(slope) * abs(x).max(), y, slope)
    return Record.named(names, [slope, intercept, low, high])
