"""Corners of Series, dates, SciPy's objects and workers, held to NumPy. Model-written."""

import warnings
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import normal
from support.lane_support import assert_like_numpy

import tensorkit as tk

X = normal(70, 12)
GAPS = np.where(X[::-1] > 1.2, np.nan, X)
SCALE = 1.0


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


def test_an_array_updated_with_a_series_becomes_one(pd):
    def func(v):
        total = v.copy()
        total += pd.Series(v)
        return total.sum()

    assert_like_numpy(func, GAPS)


def test_attributes_that_only_some_series_and_windows_have(pd):
    def func(v):
        return [hasattr(pd.Series(v), name) for name in ("dt", "str", "index")]

    assert_like_numpy(func, X, engine="batched")
    assert_like_numpy(lambda v: hasattr(pd.Series(v).rolling(2), "window"), X)


@pytest.mark.parametrize("name", ["max", "median", "min", "std", "var"])
def test_the_type_of_a_reduction_depends_on_bottleneck(pd, name):
    def func(v):
        return 1.0 * ((getattr(pd.Series(v), name)() > -9) + (pd.Series(v).max() > -9))

    for is_used in (True, False, True):
        with pd.option_context("compute.use_bottleneck", is_used):
            assert_like_numpy(func, GAPS, engine="batched")


def test_the_extreme_of_a_long_float32_series(pd):
    lanes = normal(3, 4100).astype(np.float32)
    assert_like_numpy(lambda v: pd.Series(v).max(), lanes, engine="batched")


def test_a_trace_is_not_reused_for_the_same_date_in_another_unit():
    def func(v, start):
        return (start + 1).astype("M8[D]").astype("i8") + v[0]

    for unit in "DW":
        assert_like_numpy(func, X, np.datetime64("2020-01-02", unit), engine="batched")


def test_dates_pass_through_asarray():
    assert_like_numpy(lambda t: np.asarray(t).max(), (X * 99).astype("m8[h]"), engine="batched")


def test_the_classes_of_curves_and_frozen_distributions():
    interpolate, stats = map(pytest.importorskip, ("scipy.interpolate", "scipy.stats"))
    knots, spline, frozen = np.arange(12.0), interpolate.CubicSpline, type(stats.norm())
    assert_like_numpy(lambda v: isinstance(spline(knots, v), spline), X)
    assert_like_numpy(lambda v: isinstance(stats.norm(v[0]), frozen), X)


def test_an_ignored_warning_with_percent_formatting():
    def func(v):
        with warnings.catch_warnings(action="ignore"):
            warnings.warn("starts at %.2f" % v[0], stacklevel=1)  # noqa: UP031
        return v[0]

    assert_like_numpy(func, X, engine="batched")


def scaled(v, position):
    return SCALE * v[position]


def test_workers_see_the_present_globals_of_a_partial(monkeypatch):
    pytest.importorskip("joblib")
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    with tk.options(workers=2, engine="loop"):
        assert_array_equal(tk.map_lanes(partial(scaled, position=1), X), 5 * X[:, 1])


def test_workers_see_a_changed_global_of_another_of_the_users_modules(tmp_path, monkeypatch):
    (tmp_path / "users_settings.py").write_text("SCALE = 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    settings = __import__("users_settings")
    settings.SCALE = 5.0
    x = np.arange(600.0).reshape(300, 2)
    with tk.options(workers=2, engine="loop"):
        got = tk.map_lanes(lambda v: v.sum() * settings.SCALE, x)
    np.testing.assert_array_equal(got, 5 * x.sum(1))


def test_a_refusal_of_the_result_names_the_functions_line():
    def label(v):
        return "high"

    reason = tk.explain(label, np.ones((5000, 3))).reason
    assert reason.startswith(f"{__file__}:{label.__code__.co_firstlineno}: ")
