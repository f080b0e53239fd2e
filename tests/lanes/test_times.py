"""Dates and durations, as lanes and as constants, held to NumPy. Model-written."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import normal
from support.lane_support import assert_like_numpy

import tensorkit as tk

X = normal(70, 12)
MONTHS = np.arange("2020-01", "2021-01", dtype="M8[M]")
DAY = np.timedelta64(1, "D")
DATES = np.where(np.arange(12) == 4, np.datetime64("NaT", "ns"), MONTHS.astype("M8[ns]"))
LANES = np.datetime64("1970-01-05", "h") + (X * 2000).astype("m8[h]")
LANES[X[::-1] > 1.7] = "NaT"


@pytest.mark.parametrize(
    "func",
    [
        lambda v: DATES[v.argmax()],
        lambda v: DATES[v.argmax()].astype("M8[D]") - MONTHS[v.argmin()],
        lambda v: (DATES[v.argmax()] - DATES[0]) / DAY,
        lambda v: v[np.datetime64("2020-03-01") < DATES].sum(),
        lambda v: DATES[v > v.min()].max(),
        lambda v: DATES[0] if v[0] > 0 else np.datetime64("NaT", "ns"),
        lambda v: (v[0] * np.timedelta64(90, "m") + MONTHS).astype("i8"),
        lambda v: np.nansum(v * ((DATES - DATES[0]) / DAY)),
    ],
)
def test_constants(func):
    assert_like_numpy(func, X, engine="batched")
    assert_like_numpy(func, X)


@pytest.mark.parametrize(
    "func",
    [
        lambda t: t.max(),
        lambda t: t.min() + DAY,
        lambda t: [t.argmin(), t.argmax(), np.isnat(t).sum(), len(t)],
        lambda t: [t < t[0], t >= t[1], t == t[2], t != t[3]],
        lambda t: np.diff(t) / DAY,
        lambda t: np.diff(t[~np.isnat(t)]).mean(),
        lambda t: np.sort(t),
        lambda t: np.ptp(t[:3]) * 2.5 - abs(t[0] - t[1]).sum(),
        lambda t: t.astype("M8[M]").astype("i8") % 12,
        lambda t: np.where(np.isnat(t), MONTHS, t),
    ],
)
def test_lanes(func):
    assert_like_numpy(func, LANES)
    assert tk.explain(func, np.tile(LANES, (30, 1))).lanes["loop"] == 0
    assert_like_numpy(func, LANES.astype(">M8[h]")[:, ::-1])


def test_a_write_to_a_lane_is_not_lost():
    def shift(t):
        t += DAY
        return t[0]

    assert_like_numpy(shift, LANES)


def test_the_clock_is_read_for_each_lane():
    assert tk.explain(lambda t: t - np.datetime64("now"), LANES).engine == "loop"


def test_a_changed_constant_is_seen():
    dates = DATES.copy()
    for _ in range(2):
        got = tk.apply_along_axis(lambda v: dates[v.argmax()], 1, X)
        assert_array_equal(got, dates[X.argmax(1)])
        dates[:] += DAY
