"""Idioms of published libraries and of users' questions, in small model-written functions."""

import collections
import dataclasses
import typing
import warnings

import numpy as np
import pytest
from scipy import interpolate, signal, stats
from support.lane_support import assert_like_numpy

import tensorkit as tk

pd = pytest.importorskip("pandas")

X = np.random.default_rng(0).standard_normal((600, 40))
GAPS = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
TIME = np.arange(40.0)
DATES = np.arange("2020-01", "2023-05", dtype="M8[M]").astype("M8[ns]")
DAY = np.timedelta64(1, "D")
DESIGN = np.stack([np.ones(40), TIME, np.sin(TIME)], 1)
Pair = collections.namedtuple("Pair", "low high")
warned = False


def identity_test_that_never_runs(v):
    if v.dtype.kind != "f" and v.dtype is not np.dtype(bool):
        raise TypeError
    return v.sum()


def dunder_in_an_error_message(v):
    if v.ndim != 1:
        raise TypeError(type(v).__name__)
    return v.sum()


def global_that_is_never_written(v):
    global warned
    if len(v) < 3:
        warned = True
    return v.sum()


def option_is_true(v, bits=False):
    if v[v > 0].size == 0:
        return 0.0
    return v.sum() / 2 if bits is True else v.sum()


def annotated_helper(v):
    def pick(how: typing.Literal["sum"]):
        return v.sum()

    return pick("sum")


def record_type_made_inside(v):
    return collections.namedtuple("Range", "low high")(v.min(), v.max())


@dataclasses.dataclass
class Moments:
    mean: float
    spread: float

    def score(self, x):
        return (x - self.mean) / self.spread


def object_made_inside(v):
    return Moments(v.mean(), v.std()).score(v[-1])


def warning_that_is_filtered_out(v):
    missing = np.isnan(v)
    if missing.any():
        warnings.warn(f"dropping {np.flatnonzero(missing)}", stacklevel=2)
    return v[~missing].mean()


def slice_of_a_constant_by_a_varying_length(v):
    v = v[~np.isnan(v)]
    n = len(v)
    return np.ones(n)[1:n][v[1:n] > v[0]].sum()


def long_runs(v):
    return sum(len(run) >= 3 for run in np.split(v, np.flatnonzero(np.diff(v > 0)) + 1))


def valid(function):
    return lambda v: function(TIME[~np.isnan(v)], v[~np.isnan(v)])


CASES = {
    **{f.__name__: (f, X) for f in (
        identity_test_that_never_runs, dunder_in_an_error_message, global_that_is_never_written,
        option_is_true, annotated_helper, record_type_made_inside, object_made_inside,
    )},
    "record": (lambda v: Pair(v.min(), v.max()), X),
    "filtered_warning": (warning_that_is_filtered_out, GAPS),
    "varying_slice": (slice_of_a_constant_by_a_varying_length, GAPS),
    "require": (lambda v: np.require(v, float).sum(), X),
    "is_masked": (lambda v: 0 if np.ma.isMaskedArray(v) else v.sum(), X),
    "isna": (lambda v: pd.isna(v).sum(), GAPS),
    "flat": (lambda v: v.flat[3], X),
    "series": (lambda v: pd.Series(v).std(), GAPS),
    "split_at_changes": (long_runs, X),
    "roots": (lambda v: np.abs(np.roots(v[:4])).max(), X),
    "poly": (lambda v: np.poly(v[:3]), X),
    "date_of_the_peak": (lambda v: DATES[v.argmax()].astype("i8"), X),
    "slope_per_day": (lambda v: np.polyfit((DATES - DATES[0]) / DAY, v, 1)[0], X),
    "scipy_with_an_axis": (lambda v: stats.kstat(v), X),
    "wilcoxon": (lambda v: stats.wilcoxon(v[:20], v[20:]).statistic, X[:200]),
    "omit_nan": (lambda v: stats.spearmanr(v, TIME, nan_policy="omit")[0], GAPS[:200]),
    "normal_fit": (lambda v: stats.norm.fit(v), X),
    "theil_sen_on_valid": (valid(lambda t, v: stats.theilslopes(v, t)[0]), GAPS),
    "pchip_on_valid": (valid(lambda t, v: interpolate.PchipInterpolator(t, v)(TIME)), GAPS),
    "lstsq_on_valid": (lambda v: np.linalg.lstsq(DESIGN[~np.isnan(v)], v[~np.isnan(v)])[0], GAPS),
    "peaks_apart": (lambda v: len(signal.find_peaks(v, distance=5, prominence=1)[0]), X),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_is_right_and_leaves_the_loop(name):
    f, x = CASES[name]
    np.testing.assert_allclose(
        tk.apply_along_axis(f, 1, x), np.apply_along_axis(f, 1, x), 1e-7, 1e-10
    )
    plan = tk.explain(f, x)
    assert plan.lanes["loop"] < len(x) / 10, plan.reason


def drops_gaps_loudly(v):
    if not np.isfinite(v).all():
        warnings.warn("dropping gaps", stacklevel=2)
    return v[~np.isnan(v[::-1])].max()


@pytest.mark.parametrize("odd", [np.nan, np.inf])
@pytest.mark.parametrize("lane", [0, 1, 599])
def test_a_rare_gap_is_not_assumed_away(lane, odd):
    x = X.copy()
    assert_like_numpy(drops_gaps_loudly, x)  # Leaves a trace for data without gaps.
    x[lane, ::2] = odd
    assert_like_numpy(drops_gaps_loudly, x)
    assert_like_numpy(lambda v: v[np.isfinite(v)].sum() + np.isinf(v[:3]).sum(), x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("test", [np.isinf, np.isfinite, np.isnan, np.signbit])
def test_a_few_elements_are_classified_rightly(test, dtype):
    x = np.where(abs(X) > 1.5, X * np.inf, GAPS).astype(dtype)
    assert_like_numpy(lambda v: test(v[:3]), x, engine="fused")
    assert_like_numpy(test, X[:, :3].astype(dtype))


def test_the_tails_of_the_normal_distribution_have_scipys_bits():
    x = np.where(X > 2, np.inf, GAPS * 9)
    for tail in (stats.norm.cdf, stats.norm.sf):
        np.testing.assert_array_equal(tk.apply_along_axis(tail, 1, x), tail(x))


def test_regression_on_valid_points_fuses_in_float32_as_in_float64():
    f, x = valid(lambda t, v: stats.linregress(t, v).pvalue), GAPS.astype(np.float32)
    np.testing.assert_allclose(
        tk.apply_along_axis(f, 1, x), np.apply_along_axis(f, 1, x), atol=1e-4
    )
    assert tk.explain(f, x).engine == "fused"
