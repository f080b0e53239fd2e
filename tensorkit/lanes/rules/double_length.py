"""Means and variances in twice the precision of float64, so that they round as exact ones do.

A number is a pair of floats, whose sum it is. The second is what the first has lost to rounding.
"""

from typing import Any

import numpy as np

from tensorkit.lanes.tracer.values import Numbers, Traced

Pair = tuple[Any, Any]


def lost_in_sum(a: Numbers, b: Numbers, total: Numbers) -> Any:
    taken = total - a
    return (a - (total - taken)) + (b - taken)


def _halves(x: Numbers | float) -> Pair:
    """Two numbers of 26 bits, whose products are exact."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _product(a: Traced, b: Numbers | float) -> Pair:
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _running_sum(x: Traced) -> Pair:
    """The sum of a vector in sequence, and what each addition lost."""
    totals = np.cumsum(np.concatenate([np.zeros(1), x]))
    return totals[-1], lost_in_sum(totals[:-1], x, totals[1:])


def _normalised(high: Traced, low: Numbers) -> Pair:
    total = high + low
    return total, lost_in_sum(high, low, total)


def total(x: Traced) -> tuple[Pair, Any]:
    """The sum of a vector, and a bound on what even the pair lacks."""
    high, lost = _running_sum(x)
    low, lost_again = _running_sum(lost)
    return _normalised(high, low), abs(lost_again).sum()


def quotient(dividend: Pair, count: int) -> Pair:
    high = dividend[0] / count
    product, lost = _product(high, float(count))
    return _normalised(high, (dividend[0] - product - lost + dividend[1]) / count)


def squared_deviations(x: Traced, mean: Pair) -> Pair:
    """The sum of the squares of ``x - mean``."""
    high = x - mean[0]
    high, low = _normalised(high, lost_in_sum(x, -mean[0], high) - mean[1])
    squares, lost = _product(high, high)
    sum_high, sum_lost = _running_sum(squares)
    return _normalised(sum_high, (sum_lost + lost + 2 * high * low).sum())


def is_near_a_tie(x: Pair) -> Any:
    """Whether a small error in the pair could make it round to another float."""
    return x[0] + x[1] * (1 + 2.0**-30) != x[0]


def root(square: Pair) -> Pair:
    first = np.sqrt(square[0])
    product, lost = _product(first, first)
    rest = (square[0] - product - lost + square[1]) / (2 * first)
    return _normalised(first, np.where(first > 0, rest, 0.0))
