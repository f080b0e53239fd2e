"""Guards, retracing, warnings and the gate, as a caller sees them."""

import gc
import math
import warnings
import weakref

import numpy as np
import pytest
from scipy import signal, stats
from support import ints, normal
from support.lane_support import assert_close, assert_like_numpy

import tensorkit as tk

MANY = 30_000


def with_odd_lanes(*numbers, shape=(MANY,)):
    """Positive lanes, except that those with the given numbers begin with -1."""
    x = abs(normal(*shape, 3)) + 0.1
    x.reshape(-1, 3)[list(numbers), 0] = -1
    return x


def line_of(func, offset):
    return f"{func.__code__.co_filename}:{func.__code__.co_firstlineno + offset}: "


def test_each_branch_gets_a_trace():
    def band(v):
        if v[0] > 1:
            return v * 2
        return v - 1 if v[1] > 0 and v[2] > 0 else v

    x = normal(5000, 3)
    assert tk.explain(band, x).lanes == {"fused": 5000, "batched": 0, "loop": 0}
    assert_like_numpy(band, x)


def test_a_path_for_every_lane_goes_to_the_loop():
    signs = eval("lambda v: sum(2**i for i, x in enumerate(v) if x > 0)")  # It has no source.
    x = normal(3000, 20)
    plan = tk.explain(signs, x)
    assert plan.lanes["loop"] > 2970
    assert "source is missing" in plan.reason
    assert_like_numpy(signs, x)


@pytest.mark.parametrize("shape", [(MANY,), (30, 20, 50)], ids=["2-d", "4-d"])
@pytest.mark.parametrize("odd", [(700,), (5, 6, 9000, 29_999), (1000, 12_000, 23_456)])
def test_odd_lanes_are_called_once_in_order_and_change_what_later_lanes_read(odd, shape):
    def run(apply):
        seen = []

        def func(v):
            if v[0] < 0:
                seen.append(float(v[1]))
            v[2] += len(seen)
            return v.sum()

        x = with_odd_lanes(*odd, shape=shape)
        return apply(func, -1, x), x, np.array(seen)

    for got, want in zip(run(tk.apply_along_axis), run(np.apply_along_axis), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("odd", [(0,), (700,), (1000, 12_000, 23_456)])
def test_odd_lanes_do_not_take_the_others_to_the_loop(odd):
    def root(v):
        try:
            return math.sqrt(v[0])
        except ValueError:
            return -1.0

    x = with_odd_lanes(*odd)
    assert tk.explain(root, x).lanes["loop"] == len(odd)
    assert_like_numpy(root, x)


def test_an_odd_lane_may_change_the_lanes_after_it():
    def run(apply):
        x = with_odd_lanes(700)

        def func(v):
            if v[0] < 0:
                x[701:] = 5
            return v.sum()

        return apply(func, 1, x)

    assert_close(run(tk.apply_along_axis), run(np.apply_along_axis))


def doubles_then_roots(v):
    v *= 2
    return math.sqrt(v[0])


@pytest.mark.parametrize(
    "func",
    [
        doubles_then_roots,
        lambda v: [1, 2][int(v[0] < 0) * 2],
        lambda v: v[int(v[0] < 0) * 3],
        lambda v: 1 / int(v[0] > 0),
        lambda v: v[v < v[0] + (v[0] > 0)].max(),
        lambda v: v[v < 0] if v[0] < 0 else v[:2].sum() * v[:0],
        lambda v: np.bincount(v.astype(int), minlength=9),
        lambda v: np.linalg.inv(np.diag(np.maximum(v, 0))),
        lambda v: signal.detrend(np.where(v < 0, np.nan, v)),
        lambda v: np.average(v, weights=np.full(3, v[0] > 0)),
    ],
)
def test_a_late_lane_raises_numpys_error_and_leaves_numpys_input(func):
    assert_like_numpy(func, with_odd_lanes(1500, shape=(2000,)))


def test_lanes_that_took_another_branch_neither_warn_nor_raise():
    def func(v):
        if v[0] < 0:
            return v
        return np.log(v) + np.linalg.inv(np.diag(np.maximum(v, 0)))[0]

    x = with_odd_lanes(3, 1500, shape=(2000,))
    assert tk.explain(func, x).lanes == {"fused": 2, "batched": 1998, "loop": 0}
    with np.errstate(all="raise"):
        assert_like_numpy(func, x)


@pytest.mark.parametrize("action", ["warn", "raise", "ignore"])
@pytest.mark.parametrize(
    "func, data",
    [
        (np.log, with_odd_lanes(1500, shape=(2000,))),
        (lambda v: np.divide(v, v > 0, out=v), with_odd_lanes(1500, shape=(2000,))),
        (lambda v: v[0] + v[1], (ints(2000, 2) ** 2 * 10).astype("u1")),
        (lambda v: v[0] * v[1] * 2**60, ints(2000, 2, dtype="i8") // 3),
    ],
)
def test_floating_point_errors_follow_errstate(func, data, action):
    with np.errstate(all=action):
        assert_like_numpy(func, data)


def test_a_warning_names_the_callers_line():
    with pytest.warns(RuntimeWarning, match="invalid value encountered in log") as caught:
        tk.apply_along_axis(np.log, 1, with_odd_lanes(1500))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_warning_that_is_an_error_leaves_later_lanes_unwritten():
    got, want = with_odd_lanes(1500), with_odd_lanes(1500)
    for apply, x in ((tk.apply_along_axis, got), (np.apply_along_axis, want)):
        with pytest.raises(RuntimeWarning):
            apply(lambda v: np.sqrt(v, out=v), 1, x)
    assert_close(got, want)


def test_a_function_can_catch_a_floating_point_error():
    def func(v):
        try:
            return np.log(v[0])
        except (FloatingPointError, RuntimeWarning):
            return 0.0

    x = with_odd_lanes(1500, shape=(2000,))
    with np.errstate(all="raise"):
        assert_like_numpy(func, x)
    with warnings.catch_warnings(action="error"):
        assert tk.apply_along_axis(func, 1, x)[1500] == 0


@pytest.mark.parametrize("apply", [tk.apply_along_axis, np.apply_along_axis])
def test_a_warning_that_is_an_error_stops_the_writes_at_its_lane(apply):
    def take_logarithm(v):
        np.log(abs(v) + v, out=v[::-1])
        return 0

    x = with_odd_lanes(1500, shape=(2000,))
    before = x.copy()
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        apply(take_logarithm, 1, x)
    assert_close(x[:1500, ::-1], np.log(2 * before[:1500]))
    assert_close(x[1501:], before[1501:])


COLUMNS = np.arange(4.0).reshape(2, 2).T


@pytest.mark.parametrize(
    "func",
    [
        lambda v: v[0] * COLUMNS.ravel("K"),
        lambda v: v[0] * np.ravel(np.eye(2, k=1).T, order="A"),
        lambda v: v[0] * np.reshape(COLUMNS, 4, order="a"),
        lambda v: v[0] * np.median(COLUMNS, overwrite_input=False),
        lambda v: v * (np.median(COLUMNS.copy(), overwrite_input=True) == 1.5),
        lambda v: np.max(v, initial=None),
        lambda v: np.sum(v, initial=None),
        lambda v: np.ones_like(v[v > 0], shape=3).sum(),
        lambda v: stats.tmean(v, (-0.5, 9)),
        lambda v: np.poly1d(v) == np.poly1d(v),
    ],
)
def test_rare_forms_of_traced_calls(func):
    assert_like_numpy(func, normal(70, 3))


def test_a_count_that_scipy_gives_for_a_whole_block():
    x = normal(70, 5)
    x[9, 2] = np.nan
    assert_like_numpy(lambda v: stats.describe(v, nan_policy="omit").nobs, x)


def test_explain_names_the_line_and_a_remedy():
    def noisy(v):
        centred = v - v.mean()
        return centred + np.random.rand()

    def counts(v):
        global MANY
        MANY += 1

    def spectrum(v):
        return np.fft.rfft(v)

    x = normal(500, 4)
    assert tk.explain(noisy, x).reason.startswith(line_of(noisy, 2))
    assert "tk.map_lanes" in tk.explain(noisy, x).reason
    assert tk.explain(counts, x).reason.startswith(line_of(counts, 2) + "assigns to a global")
    assert tk.explain(spectrum, x).reason.startswith(line_of(spectrum, 1) + "calls numpy.fft.rfft")


def test_a_function_that_never_returns_is_not_traced():
    def endless(v):
        while True:
            v = v + 1

    assert "never returns" in tk.explain(endless, normal(5000, 2)).reason


def test_captured_values_are_read_anew_on_every_call():
    settings = {"gain": 2.0, "weights": np.ones(3)}
    x = ints(500, 3)

    def func(v):
        return v @ settings["weights"] * settings["gain"]

    assert_like_numpy(func, x, engine="fused")
    settings["gain"] = -0.0
    settings["weights"][1] = 7
    assert_like_numpy(func, x, engine="fused")


@pytest.mark.parametrize(
    "func",
    [
        lambda v: v[v > 0].sum() + np.fft.fft(v)[0].real,
        lambda v: v * np.random.rand(),
        lambda v: sum(x for x in v if x > 0),
    ],
)
def test_no_cycle_keeps_the_arrays_alive(func):
    x = normal(500, 4)
    gc.disable()
    try:
        result = tk.apply_along_axis(func, 1, x)
        references = [weakref.ref(x), weakref.ref(result)]
        del x, result
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
