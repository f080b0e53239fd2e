"""Calls of SciPy and NumPy from published libraries and users' questions, which leave the loop."""

import numpy as np
import pytest
from scipy import interpolate, signal, stats

import tensorkit as tk

X = np.random.default_rng(0).standard_normal((3000, 40))
GAPS = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
TIME = np.arange(40.0)
DESIGN = np.stack([np.ones(40), TIME, np.sin(TIME)], 1)


def valid(function):
    return lambda v: function(TIME[~np.isnan(v)], v[~np.isnan(v)])


def fills_gaps(v):
    gaps, out = np.isnan(v), v.copy()
    out[gaps] = interpolate.CubicSpline(TIME[~gaps], v[~gaps])(TIME[gaps])
    return out


CASES = {
    "roots": (lambda v: np.abs(np.roots(v[:4])).max(), X),
    "poly": (lambda v: np.poly(v[:3]), X),
    "scipy_with_an_axis": (lambda v: stats.kstat(v), X[:400]),
    "wilcoxon": (lambda v: stats.wilcoxon(v[:20], v[20:]).statistic, X[:400]),
    "omit_nan": (lambda v: stats.spearmanr(v, TIME, nan_policy="omit")[0], GAPS[:400]),
    "omit_by_length": (lambda v: stats.sem(v, nan_policy="omit"), GAPS[:400]),
    "normal_fit": (lambda v: stats.norm.fit(v), X),
    "theil_sen_on_valid": (valid(lambda t, v: stats.theilslopes(v, t)[0]), GAPS[:400]),
    "pchip_on_valid": (valid(lambda t, v: interpolate.PchipInterpolator(t, v)(TIME)), GAPS[:400]),
    "spline_in_gaps": (fills_gaps, GAPS[:400]),
    "filter_on_valid": (valid(lambda t, v: signal.savgol_filter(v, 5, 2).std()), GAPS[:400]),
    "lstsq_on_valid": (lambda v: np.linalg.lstsq(DESIGN[~np.isnan(v)], v[~np.isnan(v)])[0], GAPS),
    "peaks_apart": (lambda v: len(signal.find_peaks(v, distance=5, prominence=1)[0]), X),
}


@pytest.mark.parametrize("name", CASES)
def test_is_right_and_leaves_the_loop(name):
    f, x = CASES[name]
    got, want = tk.apply_along_axis(f, 1, x), np.apply_along_axis(f, 1, x)
    np.testing.assert_allclose(got, want, 1e-7, 1e-10, strict=True)
    plan = tk.explain(f, x)
    assert plan.lanes["loop"] < len(x) / 10, plan.reason
