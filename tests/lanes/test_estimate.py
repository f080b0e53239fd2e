"""The choice between the loop and a trace, which goes by sizes, code and graphs."""

import math
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import normal
from support.loop_functions import mann_kendall, moving_average

import tensorkit as tk
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.tracer.trace import Trace


@pytest.fixture
def traces(monkeypatch):
    """The lanes that have been traced, not counting traces that were used again."""
    made, trace = [], LaneCall._trace
    monkeypatch.setattr(LaneCall, "_trace", lambda *args: made.append(args[1]) or trace(*args))
    tk.empty_cache()
    return made


def three_ways(v):
    if v[0] > 0.5:
        return v.sum()
    if v[0] < -0.5:
        return v.min()
    return v[1]


def five_steps(v):
    root = 1.0
    for _ in range(5):
        root = (root + abs(v[0]) / root) / 2
    return root


def steps(v, count=100_000):
    total = 0.0
    for _ in range(count):
        total = total / 2 + v[0]
    return total


def through_a_helper(v):
    return moving_average(v)[-1]


def wrapped(func):
    return lambda v: func(v)


def first_above(v):
    for i, value in enumerate(v):
        if value > 0.5:
            return i
    return -1


def write_one(v):
    v[0] = 1
    return 0


def three_dear_arms(v):
    if v[0] > 3:
        return np.sin(np.sort(v)).sum()
    if v[1] > 3:
        return np.exp(v).std()
    if v[2] > 3:
        return np.arctan(v).sum()
    return v[3]


def bent_peaks(v):
    return np.arctan(np.arcsinh(v[v > 3]) ** 0.3).cumsum().sum()


def write_at_peak(v):
    v[v.argmax()] = 0
    return 0


@pytest.mark.parametrize(
    "func, shape, engine",
    [
        (np.sum, (4, 8), "loop"),
        (lambda v: v.sum(), (100, 8), "fused"),
        (lambda v: (v - v.mean()) / v.std(), (2, 1_000_000), "fused"),
        (lambda v: v[0], (4, 200_000), "loop"),
        (three_ways, (200, 8), "loop"),
        (three_ways, (2000, 8), "fused"),
        (moving_average, (10, 8), "loop"),
        (moving_average, (1, 50_000), "fused"),
        (through_a_helper, (1, 50_000), "fused"),
        (wrapped(moving_average), (1, 50_000), "fused"),
        (mann_kendall, (4, 10), "loop"),
        (mann_kendall, (1, 500), "fused"),
        (first_above, (4, 20_000), "loop"),
        (first_above, (5000, 20), "fused"),
        (lambda v: v @ v, (2, 400_000), "loop"),
        (five_steps, (4, 50_000), "loop"),
        (steps, (1, 2), "fused"),
        (partial(steps, count=3), (1, 2), "loop"),
        (write_one, (200, 20_000), "loop"),
        (write_one, (5000, 8), "fused"),
        (write_at_peak, (70, 20_000), "loop"),
        (lambda v: v[v.argmax() :][:5].sum(), (200, 20_000), "loop"),
        (lambda v: v[v.argmax() :][:5].sum(), (5000, 20), "fused"),
    ],
)
@pytest.mark.usefixtures("whole_lanes_in_numpys_buffer")
def test_the_engine_suits_the_work(func, shape, engine):
    x = normal(*shape)
    assert tk.explain(func, x).engine == engine
    assert_array_equal(tk.apply_along_axis(func, 1, x.copy()), np.apply_along_axis(func, 1, x))


def test_an_argument_may_say_how_long_a_loop_is():
    x = normal(2, 3)
    assert tk.explain(steps, x, args=(4,)).engine == "loop"
    assert tk.explain(steps, x, kwargs={"count": 10**6}).engine == "fused"


ROUNDS = 2


def global_steps(v):
    for _ in range(ROUNDS):
        v = v / 2
    return v


def test_a_global_or_a_closure_may_change_how_long_a_loop_is(monkeypatch):
    def closing_over(count):
        def func(v):
            for _ in range(count):
                v = v / 2
            return v

        return func

    for count, engine in [(2, "loop"), (10**5, "fused"), (3, "loop")]:
        monkeypatch.setitem(globals(), "ROUNDS", count)
        assert tk.explain(global_steps, normal(2, 3)).engine == engine
        assert tk.explain(closing_over(count), normal(2, 3)).engine == engine


def digits(v):
    return len(str(v.sum()))


def test_a_trace_that_did_not_pay_is_seldom_tried_again(traces):
    x = normal(100, 4)
    for _ in range(10):
        assert_array_equal(tk.apply_along_axis(digits, 1, x), np.apply_along_axis(digits, 1, x))
    assert len(traces) == 1
    assert "text" in tk.explain(digits, x).reason


def test_a_failure_is_not_held_against_another_function_in_one_wrapper(traces):
    x = normal(300, 4)
    tk.apply_along_axis(wrapped(digits), 1, x)
    traces.clear()
    tk.apply_along_axis(wrapped(lambda v: v.sum()), 1, x)
    assert traces == [0]


def test_a_large_call_is_traced_whatever_came_before(traces):
    is_traceable = False

    def func(v):
        return v.sum() if is_traceable else digits(v)

    tk.apply_along_axis(func, 1, normal(1000, 4))
    is_traceable = True
    traces.clear()
    tk.apply_along_axis(func, 1, normal(100_000, 4))
    assert traces == [0]


def test_rare_lanes_for_python_cost_no_trace_each(traces):
    def func(v):
        return len(str(v[0])) if v[0] > 3.1 else v[1]

    x = normal(60_000, 2)
    assert_array_equal(tk.apply_along_axis(func, 1, x), np.apply_along_axis(func, 1, x))
    assert len(traces) < 6 < np.sum(x[:, 0] > 3.1)
    assert tk.explain(func, x).lanes["loop"] < len(x) / 10


def test_very_many_lanes_that_branch_are_not_gathered(monkeypatch):
    gathered, lanes_at = [], LaneCall.lanes_at
    monkeypatch.setattr(
        LaneCall, "lanes_at", lambda c, n: gathered.append(len(n)) or lanes_at(c, n)
    )
    x = normal(600_000, 2)
    found = tk.apply_along_axis(lambda v: v[1] if v[0] > 0 else -v[1], 1, x)
    assert_array_equal(found, np.where(x[:, 0] > 0, x[:, 1], -x[:, 1]))
    assert sum(gathered) < 5000


def table_of_pairs(v):
    table = [[0.0] * len(v) for _ in range(len(v))]
    for i in range(1, len(v)):
        for j in range(1, len(v)):
            table[i][j] = abs(v[i] - v[j]) + min(table[i - 1][j], table[i][j - 1])
    return table[-1][-1]


def test_few_lanes_allow_only_a_short_trace(monkeypatch, traces):
    nodes, add = [], Trace.add
    monkeypatch.setattr(Trace, "add", lambda *args: nodes.append(1) or add(*args))
    x = normal(30, 30)
    found = tk.apply_along_axis(table_of_pairs, 1, x)
    assert_array_equal(found, np.apply_along_axis(table_of_pairs, 1, x))
    assert len(nodes) < 1000


def test_a_function_that_is_called_often_is_traced_in_the_end(traces):
    x, engines = normal(200, 8), []
    for _ in range(30):
        engines.append(tk.explain(three_ways, x).engine)
        assert bool(traces) == (engines[-1] == "fused")
        found = tk.apply_along_axis(three_ways, 1, x)
        assert_array_equal(found, np.apply_along_axis(three_ways, 1, x))
    assert (engines[0], engines[-1]) == ("loop", "fused")


def test_explain_knows_that_a_trace_did_not_pay(traces):
    weights = normal(100_000)  # Too large for a trace to be kept.

    def func(v):
        return v.sum() * weights[0]

    x = normal(160, 4)
    assert tk.explain(func, x).engine == "fused"
    tk.apply_along_axis(func, 1, x)
    traces.clear()
    tk.apply_along_axis(func, 1, x)
    assert not traces
    assert "earlier call" in tk.explain(func, x).reason


def test_two_layouts_in_turn_keep_their_traces(traces):
    def func(v):
        return v[0] if v[0] > -9 else v[1]

    arrays = normal(2100, 9), normal(2100, 9).copy("F")
    for x in 4 * arrays:
        assert tk.explain(func, x).engine == "fused"
        tk.apply_along_axis(func, 1, x)
    assert len(traces) == 4  # `explain` has its own.


def test_little_is_risked_on_a_loop_that_is_too_long_to_unroll(monkeypatch, traces):
    nodes, add = [], Trace.add
    monkeypatch.setattr(Trace, "add", lambda *args: nodes.append(1) or add(*args))
    assert tk.explain(table_of_pairs, normal(40, 200)).engine == "loop"
    assert len(nodes) < 4000


def test_pieces_remember_a_trace_that_did_not_pay(traces):
    x = normal(520)
    for _ in range(3):
        tk.map_windows(digits, x, window=4)
    assert len(traces) == 1


def test_slices_reach_the_loop_without_a_wrapper():
    def caller(image, other):
        return image[1, 2] + other[0, 0], sys._getframe(1).f_code.co_name == "_on_slices"

    x, y = normal(3, 4, 2, 5), normal(4, 1, 1)
    with tk.options(engine="loop"):
        found, wrapped = tk.map_lanes(caller, x, y, axis=(2, 3))
    assert_array_equal(found, x[..., 1, 2] + y[:, 0, 0])
    assert not wrapped.any()


def test_reading_code_runs_none_of_it():
    class Touchy:
        def __getattribute__(self, name):
            raise AssertionError(name)

        def __call__(self, v):
            return math.pi

    touchy, x = Touchy(), normal(2, 3)
    assert_array_equal(tk.apply_along_axis(lambda v: touchy(v), 1, x), [math.pi] * 2)


@pytest.mark.parametrize("func", [three_dear_arms, bent_peaks])
@pytest.mark.parametrize("shift, engine", [(0, "loop"), (6, "fused")])
def test_work_that_python_would_skip_counts_against_a_trace(traces, func, shift, engine):
    x = normal(600, 6000) + shift
    assert tk.explain(func, x).engine == engine
    assert_allclose(tk.apply_along_axis(func, 1, x), np.apply_along_axis(func, 1, x))


def test_a_first_lane_that_returns_before_the_loop_does_not_keep_the_rest_in_python():
    def snow(temp, rain, cap=40.0):
        if np.isnan(temp).all():
            return np.nan, np.nan
        pack, worst, spells, run = 0, 0.0, [], 0
        for t, p in zip(temp, rain):  # noqa: B905
            if np.isnan(t) or np.isnan(p):
                continue
            if t < 0:
                pack += p
                run += 1
            elif pack > 0:
                melt = min(pack, 3 * t)
                pack -= melt
                while melt > cap / 8:
                    melt /= 2
                worst = max(worst, melt)
                if run:
                    spells.append(run)
                    run = 0
        return float(worst), float(max(spells)) if spells else 0.0

    rng = np.random.default_rng(0)
    temp, rain = 5 * rng.standard_normal((3000, 120)), 9 * rng.random((3000, 120))
    temp[0] = np.nan
    assert tk.explain(snow, temp, rain).engine == "fused"
