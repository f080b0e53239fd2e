"""Piecewise cubics through knots that differ by lane, for which SciPy takes no block.

Each array has a row for each lane. A cubic is given by its slopes at the knots.
"""

import sys

import numpy as np

from tensorkit._core.arrays import Array


def _end_slope(widths: Array, chords: Array) -> Array:
    """At the first knot, from the first two intervals, limited so as not to overshoot."""
    (near, far), (first, second) = widths.T[:2], chords.T[:2]
    slope = ((2 * near + far) * first - near * second) / (near + far)
    steep = (np.sign(first) != np.sign(second)) & (abs(slope) > 3 * abs(first))
    return np.where(np.sign(slope) != np.sign(first), 0, np.where(steep, 3 * first, slope))


def monotone_slopes(widths: Array, chords: Array) -> Array:
    """PCHIP's: a weighted harmonic mean of the two chords at a knot, and zero at a turn."""
    before, after = chords[:, :-1], chords[:, 1:]
    left, right = 2 * widths[:, 1:] + widths[:, :-1], widths[:, 1:] + 2 * widths[:, :-1]
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = 1 / ((left / before + right / after) / (left + right))
    first, last = _end_slope(widths, chords), _end_slope(widths[:, ::-1], chords[:, ::-1])
    return np.column_stack([first, np.where(np.sign(before) * np.sign(after) > 0, mean, 0), last])


def _end_equation(ends: str, widths: Array, chords: Array) -> tuple[Array | int, ...]:
    """The factors of the first two slopes, and the value of their sum."""
    if ends == "clamped":
        return 1, 0, 0
    near, far = widths[:, 0], widths[:, 1]
    if ends == "natural":
        return 2 * near, near, 3 * near * chords[:, 0]
    both = near + far
    return far, both, ((near + 2 * both) * far * chords[:, 0] + near**2 * chords[:, 1]) / both


def spline_slopes(ends: str, widths: Array, chords: Array) -> Array:
    """Those that make the curvature continuous. All lanes' equations are one banded system."""
    above, diagonal, below, sums = bands = np.zeros((4, len(widths), widths.shape[1] + 1))
    above[:, 2:], below[:, :-2] = widths[:, :-1], widths[:, 1:]
    diagonal[:, 1:-1] = 2 * (widths[:, :-1] + widths[:, 1:])
    sums[:, 1:-1] = 3 * (widths[:, 1:] * chords[:, :-1] + widths[:, :-1] * chords[:, 1:])
    diagonal[:, 0], above[:, 1], sums[:, 0] = _end_equation(ends, widths, chords)
    mirrored = widths[:, ::-1], chords[:, ::-1]
    diagonal[:, -1], below[:, -2], sums[:, -1] = _end_equation(ends, *mirrored)
    solve = sys.modules["scipy.linalg"].solve_banded
    slopes: Array = solve((1, 1), bands[:3].reshape(3, -1), sums.ravel())
    return slopes.reshape(sums.shape)


def _intervals(x: Array, points: Array) -> Array:
    """Where each point's interval starts, in the flattened `x`. The outer ones are unbounded."""
    found = np.repeat(np.arange(0, x.size, x.shape[1])[:, None], points.shape[1], 1)
    last = found + x.shape[1] - 2
    for bit in reversed(range(x.shape[1].bit_length())):
        further = np.minimum(found + (1 << bit), last)
        found = np.where(x.take(further) <= points, further, found)
    return found


def evaluate(x: Array, y: Array, slopes: Array, points: Array) -> Array:
    start = _intervals(x, points)
    x0, y0, slope = x.take(start), y.take(start), slopes.take(start)
    width, offset = x.take(start + 1) - x0, points - x0
    chord = (y.take(start + 1) - y0) / width
    bend = (slope + slopes.take(start + 1) - 2 * chord) / width
    square, cube = (chord - slope) / width - bend, bend / width
    found: Array = y0 + slope * offset + square * offset**2 + cube * (offset**2 * offset)
    return found
