"""Every family of the operation table, held to NumPy on ordinary and on awkward lanes."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.polynomial import polynomial
from numpy.testing import assert_allclose
from scipy import interpolate
from support import ints, normal, with_specials
from support.lane_families import BATCHED, FUSED
from support.lane_support import assert_like_numpy

import tensorkit as tk
from tensorkit.lanes.tracer.table import DEFERRED, RULES

ORDINARY = {
    "float64": normal(70, 12) + 0.5,
    "float32": normal(70, 12, dtype="f4") + 0.5,
    "int64": ints(70, 12, dtype="i8"),
}
FLAT = np.repeat([[0], [0], [0.1], [0.1]], 12, axis=1)
SPECIALS = np.concatenate([normal(2, 12), with_specials(normal(58, 12))])
AWKWARD = {
    "flat and special": np.concatenate([SPECIALS[:2], FLAT, SPECIALS[2:]]),
    "uint8": (ints(64, 12) ** 4).astype("u1"),
    "bool": normal(64, 12) > 0,
}


def cases(funcs):
    return [
        pytest.param(func, id=f"{func.__name__}:{func.__code__.co_firstlineno}")
        if getattr(func, "__module__", "") == "lane_families"
        else pytest.param(func, id=func.__name__)
        for func in funcs
    ]


def tolerance(data):
    return 1e-4 if data.dtype == np.float32 else None


@pytest.mark.parametrize("func", cases(FUSED + BATCHED))
def test_ordinary_lanes_never_need_the_loop(func):
    for data in ORDINARY.values():
        assert_like_numpy(func, data[:16], engine="batched", rtol=tolerance(data))


@pytest.mark.parametrize("func", cases(FUSED))
def test_fuses(func):
    assert_like_numpy(func, ORDINARY["float64"][:24], engine="fused")


@pytest.mark.parametrize("data", AWKWARD.values(), ids=AWKWARD)
@pytest.mark.parametrize("func", cases(FUSED + BATCHED))
def test_awkward_lanes_get_numpys_result_or_error(func, data):
    assert_like_numpy(func, data)


YEARS = np.arange(2000.0, 2024.0)
NEARLY_DEPENDENT = np.c_[np.ones(24), YEARS - 2000, YEARS - 2000 + 1e-9 * np.sin(YEARS)]


@pytest.mark.parametrize(
    "curve",
    [
        *(lambda v, d=d: np.polyval(np.polyfit(YEARS, v, d), YEARS) for d in (3, 4, 5)),
        lambda v: np.polyval(np.polyfit(YEARS, v, 4, w=YEARS - 1999), YEARS),
        lambda v: polynomial.polyval(YEARS, polynomial.polyfit(YEARS, v, 4)),
        lambda v: np.polyfit(YEARS, v, 4, full=True)[1],
        lambda v: NEARLY_DEPENDENT @ np.linalg.lstsq(NEARLY_DEPENDENT, v)[0],
        lambda v: np.linalg.lstsq(NEARLY_DEPENDENT, v)[1],
    ],
)
def test_a_poorly_conditioned_fit_follows_the_data_as_closely_as_numpys(curve):
    data = 1e6 + normal(70, 24)
    want = np.apply_along_axis(curve, 1, data)
    assert_allclose(tk.apply_along_axis(curve, 1, data), want, rtol=0, atol=1e-3)


def test_least_squares_refuses_float16_as_numpy_does():
    design = np.vander(YEARS, 2)
    assert_like_numpy(lambda v: np.linalg.lstsq(design, v)[0], normal(70, 24, dtype="f2"))


@pytest.mark.parametrize("name", ["Akima1DInterpolator", "CubicSpline", "PchipInterpolator"])
def test_a_huge_lane_does_not_bend_the_curves_of_others(name):
    kind, data = getattr(interpolate, name), normal(70, 24)
    data[-1, 5] = 9.97e36

    def resampled(v):
        return kind(YEARS, v)(YEARS[1:] - 0.3)

    want = np.apply_along_axis(resampled, 1, data)
    assert_allclose(tk.apply_along_axis(resampled, 1, data), want, rtol=1e-9)


def table_names():
    """The bare names that have rules, apart from Python's operators and tensorkit's own."""
    names = {
        name
        for name, waiting in DEFERRED.items()
        if any(owner != "tensorkit" for owner, _ in waiting)
    }
    for func in RULES:
        if not (getattr(func, "__module__", None) or "").startswith(("tensorkit", "_operator")):
            names.add(getattr(func, "__name__", "_"))
    return {name for name in names - {"ufunc"} if not name.startswith("_")}


def test_the_manual_lists_the_operations_of_the_table():
    manual = (Path(__file__).parents[2] / "docs" / "traced-names.md").read_text()
    rows = re.findall(r"^\| .* \| (`.*) \|$", manual, re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == table_names()
