"""A call like the last skips the rounds, unless it meets anything that the last did not."""

import numpy as np
import pytest
from support import normal, same
from support.lane_support import assert_like_numpy

import tensorkit as tk
from tensorkit.lanes.driver.rounds import Round

X = abs(normal(2100, 6)) + 1


@pytest.fixture
def rounds(monkeypatch):
    made, run = [], Round.run
    monkeypatch.setattr(Round, "run", lambda self: made.append(1) or run(self))
    tk.empty_cache()
    return made


@pytest.mark.parametrize(
    "func", [np.sum, lambda v: v - v.min(), lambda v: np.outer(v[:2], v), lambda v: v[:0]]
)
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_repeated_call_needs_no_round(rounds, func, axis, order):
    x = np.moveaxis(X.reshape(30, 70, 6), 2, axis).copy(order)
    first = tk.apply_along_axis(func, axis, x)
    again = tk.apply_along_axis(func, axis, x)
    assert len(rounds) == 1
    same(again, first)
    assert again.strides == first.strides or not again.size
    assert not np.shares_memory(again, first)


def test_several_arrays_and_results_and_another_count(rounds):
    def func(v, w):
        return (v * w).max(), v + w

    for x in (X, X[:-9], X[::-1]):
        peaks, sums = tk.map_lanes(func, x, X[0])
        same(peaks, (x * X[0]).max(1))
        same(sums, x + X[0])
    assert len(rounds) == 1


def test_what_the_function_reads_is_checked(rounds):
    weights = np.ones(6)

    def func(v):
        return v * weights

    for weights[2] in (1, 1, 2, 2):
        same(tk.apply_along_axis(func, 1, X), X * weights)


SCALE = 2.0


def test_nothing_that_changes_between_calls_is_missed(rounds, monkeypatch):
    def func(v, shift, *, power=1):
        return (v**power * SCALE * factor + shift).sum()

    def check(x=X, shift=0, **kwargs):
        for _ in range(2):
            found = tk.apply_along_axis(func, 1, x, shift, **kwargs)
            same(found[:3], np.apply_along_axis(func, 1, x[:3], shift, **kwargs), rtol=1e-6)

    for factor in (1, 1.0, 3):  # noqa: B007
        check()
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    check()
    func.__kwdefaults__["power"] = 2
    check()
    check(power=3)
    for shift in (1, np.float32(1), 1j, 0):
        check(X.astype("f4"), shift)
    for x in (X, X.astype(">f8"), X.astype(int), X.copy("F"), X[:, ::-1], X[:, :5], X[::-1]):
        check(x)
    with tk.options(threads=1):
        check()


def test_each_call_follows_its_own_errstate(rounds):
    x = np.zeros((2100, 3))
    for _ in range(2):
        with np.errstate(all="ignore"):
            tk.apply_along_axis(np.log, 1, x)
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        tk.apply_along_axis(np.log, 1, x)


@pytest.mark.parametrize(
    "func",
    [
        lambda v: v[1] if v[0] > 0 else v[2],
        lambda v: np.log(v).sum(),
        lambda v: np.nanmean(np.where(v > 0, v, np.nan)),
        lambda v: v[int(-7 * min(v[0], 0))],
        lambda v: v @ np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6]) > -2.1,
    ],
    ids=["branch", "float error", "warning", "exception", "doubt"],
)
def test_an_odd_lane_is_not_missed(rounds, func):
    odd = X.copy()
    odd[1234] = -1
    for x in (X, X, odd, X, X, odd):
        assert_like_numpy(func, x)
