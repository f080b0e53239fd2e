"""Decisions that are easy to overlook: casts outside the trace, edges of domains, and jumps."""

import numpy as np
import pytest
from scipy import special, stats
from scipy.spatial import distance

import tensorkit as tk

da = pytest.importorskip("dask.array")

pytestmark = pytest.mark.filterwarnings("ignore")
T = np.arange(12)
W, BOX, U = np.ones(12) / 12, np.ones(3) / 3, T * 0.1 + 0.1


def same(f, x):
    want, got = np.apply_along_axis(f, 1, x), tk.apply_along_axis(f, 1, x)
    np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-7, strict=True)


def counts():
    return np.random.default_rng(0).integers(0, 6, (1000, 12))


def multiples_of(pattern):
    x = np.random.default_rng(0).uniform(1, 30, (400, 1)).round(1) * pattern
    x[0] = np.random.default_rng(1).random(12)
    return x


CUT_DOWN = {
    "product": lambda v: v @ W if v.any() else 0,
    "exp": lambda v: np.exp(np.log(v.sum())) if v.any() else 0,
    "box": lambda v: np.convolve(v, BOX, "same") if v.any() else v,
}


@pytest.mark.parametrize("name", CUT_DOWN)
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_a_float_cut_down_to_the_first_lanes_integer(name, wrap):
    x, f = counts(), CUT_DOWN[name]
    x[0] = 0
    got = np.asarray(tk.apply_along_axis(f, 1, wrap(x)))
    np.testing.assert_array_equal(got, np.apply_along_axis(f, 1, x))


@pytest.mark.parametrize(
    ("f", "pattern"),
    [
        (lambda v: np.arccos(v @ U / np.linalg.norm(v) / np.linalg.norm(U)), U),
        (lambda v: np.isnan(np.sqrt(v @ v / 12 - v.mean() ** 2)), np.ones(12)),
        (lambda v: np.sqrt(-(v @ v) + (v * v).sum()) * 0, U),
        (lambda v: np.sqrt((v @ v - v.sum() ** 2 / 12) / 11) * 0, np.ones(12)),
        (lambda v: np.sqrt(v @ v - 2 * (v @ v[::-1]) + (v * v).sum()) * 0, np.ones(12)),
        (lambda v: np.isfinite(np.arctanh(np.corrcoef(v, T)[0, 1])), U),
        (lambda v: np.isfinite(1 / (v @ W - v[0])), np.ones(12)),
    ],
)
def test_rounding_does_not_decide_between_nan_and_a_number(f, pattern):
    same(f, multiples_of(pattern))


@pytest.mark.parametrize(
    "f",
    [
        lambda v: special.round(v @ W + 0.5),
        lambda v: special.pdtr(v @ W, 2),
        lambda v: special.gammasgn(v @ W - 3),
        lambda v: stats.expon.pdf(v @ W - 2),
        lambda v: distance.canberra(np.convolve(v, BOX, "valid") - 2, np.zeros(10)),
        lambda v: np.frexp(v @ W)[0],
        lambda v: np.arctan2(v @ W - 2, -1),
        lambda v: stats.circmean(np.array([v @ W - 2, 0])),
    ],
)
def test_other_functions_that_jump(f):
    same(f, counts())


def test_dask_keeps_a_large_integer_beside_a_float():
    x = np.array([[0.0], [1], [2]])
    f = lambda v: [0, 0.5, 2**60 + 1][int(v[0])]  # noqa: E731
    got = tk.apply_along_axis(f, 1, da.from_array(x)).compute()
    np.testing.assert_array_equal(got, np.apply_along_axis(f, 1, x))


def test_dask_broadcasts_nan_for_an_empty_lane():
    x = np.array([[2.0, 3], [np.nan, np.nan]])
    f = lambda v: np.nan if np.isnan(v).all() else v  # noqa: E731
    got = tk.apply_along_axis(f, 1, da.from_array(x)).compute()
    np.testing.assert_array_equal(got, np.apply_along_axis(f, 1, x))
