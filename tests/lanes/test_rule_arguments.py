"""Rules on arguments that are not whole lanes: selections, lists and scalars. Model-written."""

import numpy as np
import pytest
from support import normal
from support.lane_support import assert_like_numpy

X = normal(70, 6)
W = [1, 2, 3, 4, 5, 6]


def selection(v):
    """At least two elements, and a number of them that differs by lane."""
    return v[(v > v[0]) | (np.arange(v.size) < 2)]


@pytest.mark.parametrize("func", [np.nanvar, np.nanstd, np.var])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.parametrize("ddof", [1, 3, 3.5])
def test_the_variance_of_a_selection_with_no_degrees_of_freedom(func, dtype, ddof):
    lanes = (X * 99).astype(dtype)
    assert_like_numpy(lambda v: func(selection(v), ddof=ddof), lanes, engine="batched")


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "i8", "u8"])
@pytest.mark.parametrize(
    "func",
    [
        lambda k: np.quantile(k, 1) % 7 + 0.5,
        lambda k: np.nanquantile(k, [0, 1]),
        lambda k: np.percentile(k, [30, 50]),
        lambda k: np.percentile(k, q=[40], method="hazen", keepdims=True),
        lambda k: np.nanpercentile(k, 40, 0, method="nearest"),
        np.median,
    ],
)
def test_the_quantiles_of_selected_integers_are_taken_in_their_dtype(func, dtype):
    limits = np.iinfo(dtype)
    lanes = np.random.default_rng(0).integers(limits.min, limits.max, X.shape, dtype)
    assert_like_numpy(lambda v: func(selection(v)), lanes, engine="fused")


@pytest.mark.parametrize(
    "func",
    [
        lambda v: np.cumsum(a=[v[0], 1, v[2]]),
        lambda v: np.nanstd(a=[v[0], v[2], 2], ddof=1),
        lambda v: np.sum(W, where=v > 0),
        lambda v: np.digitize([v[0], 1], bins=(2, 1, 0)),
        lambda v: np.round(float(v[0]), 1),
        lambda v: np.take(v, []),
    ],
)
def test_lists_and_python_numbers_by_position_or_by_keyword(func):
    assert_like_numpy(func, X, engine="batched")


@pytest.mark.parametrize(
    "func",
    [lambda v: np.add.reduce(v[0]), lambda v: np.mean(v[0], 0), lambda v: np.size(v, (0,))],
)
def test_odd_axes_are_refused_without_a_crash(func):
    assert_like_numpy(func, normal(5000, 6))


@pytest.mark.parametrize("initial", [0, 1e-300, 2.5])
@pytest.mark.parametrize("lanes", [abs(X) * 1e80, X.astype("f4"), (X * 99).astype("i1"), X > 0])
def test_a_product_starts_from_its_initial_value(lanes, initial):
    assert_like_numpy(lambda v: np.prod(v, initial=initial), lanes, engine="fused")
