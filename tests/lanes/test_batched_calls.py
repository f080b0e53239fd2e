"""Where a call on a block of lanes is not the call on each lane, and the defences against that."""

import numpy as np
import pytest
from scipy import interpolate, ndimage, signal, stats
from support.lane_support import assert_like_numpy

import tensorkit as tk
from tensorkit._core import caches
from tensorkit.lanes.driver import call
from tensorkit.lanes.rules.block_calls import ALONE, BlockCall, CallResult
from tensorkit.lanes.tracer.trace import Untraceable


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def silent_first_lane(*shape):
    x = normal(*shape)
    x[0] = 0
    return x


def same(f, x):
    want, got = np.apply_along_axis(f, 1, x), tk.apply_along_axis(f, 1, x)
    np.testing.assert_allclose(got, want, rtol=1e-9, atol=0, strict=True)


def test_two_results_are_not_swapped_between_lanes():
    same(lambda v: np.percentile(v.reshape(-1, 100), [5, 95], axis=1), silent_first_lane(6, 96_000))


def test_small_numbers_do_not_hide_a_swap():
    same(lambda v: stats.moment(v, [2, 4]), normal(6, 96_000) * 1e-5)


def test_an_array_setting_does_not_give_every_lane_the_first_answer():
    x = np.random.default_rng(0).integers(5, 20, (200, 12)).astype(float)
    same(lambda v: stats.chisquare(v, ddof=[0, 1]).pvalue, x)
    assert "`ddof`" in tk.explain(lambda v: stats.chisquare(v, ddof=[0, 1]).pvalue, x).reason


@pytest.mark.parametrize(
    "func",
    [
        lambda v: ndimage.median_filter(v, 25, mode="mirror"),
        lambda v: ndimage.median_filter(v, footprint=[1, 0, 1, 1, 0]),
        lambda v: ndimage.median_filter(v.astype(int), 3, mode="constant", cval=0.5),
        lambda v: ndimage.median_filter((v * 99).astype(int) + 2**60, 3) - 2**60,
    ],
)
def test_a_filter_with_its_own_code_for_one_dimension(func):
    same(func, silent_first_lane(200, 12))


def test_interpolation_at_a_repeated_knot():
    knots = np.array([0, 1, 2, 3, 3, 4, 5, 6, 7, 8, 9, 10.0])
    same(lambda v: interpolate.interp1d(knots, v)(np.arange(10.0)), silent_first_lane(200, 12))


def test_a_tie_in_one_lane_does_not_change_the_method_for_the_others():
    x, control = normal(200, 12), np.random.default_rng(1).normal(size=(2, 6))
    x[150, 1] = x[150, 0]
    same(lambda v: stats.mannwhitneyu(v.reshape(2, 6), control, axis=1).pvalue, x)
    same(lambda v: stats.mannwhitneyu(v[:6], control[0]).pvalue, x)


def test_a_tie_among_few_differences_gets_its_own_permutation_test():
    x = normal(70, 4)
    x[50, 1] = x[50, 0]
    same(lambda v: stats.wilcoxon(v).pvalue, x)


def test_an_array_that_is_given_twice_is_one_array():
    same(lambda v: signal.csd(v, v, nperseg=4)[1].itemsize, normal(70, 12))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("strictly", ["raise", "warn"])
def test_a_call_whose_result_is_unused_still_raises(strictly):
    def f(v):
        stats.sem(v, nan_policy="raise") if strictly == "raise" else stats.hmean(v)
        return v[0]

    x = abs(normal(200, 12))
    x[50, 3] = np.nan if strictly == "raise" else -1
    with pytest.raises((ValueError, RuntimeWarning), match=r"nan|harmonic"):
        tk.apply_along_axis(f, 1, x)


def test_a_curve_that_is_never_called_still_raises():
    def f(v):
        interpolate.CubicSpline(np.zeros(12), v)
        return v[0]

    assert_like_numpy(f, normal(70, 12))


@pytest.mark.parametrize("singular", [[0], [150], range(0, 400, 3)])
def test_a_handler_gets_only_the_lanes_that_raise(singular):
    def f(v):
        try:
            return np.linalg.inv(v.reshape(2, 2))[0, 0]
        except np.linalg.LinAlgError:
            return -1.0

    x = normal(400, 4)
    x[singular] = 0
    same(f, x)


def run(for_lane, for_block, x, shape=(), exact=False, groups=None, same_bits=False):
    """The result and the status of a step on the lanes of `x`."""
    listed = (lambda v, f=f: [np.asarray(f(v))] for f in (for_lane, for_block))
    step = BlockCall(
        "f", *listed, [x.shape[1:]], [], [CallResult(shape, x.dtype)], groups, same_bits, len(x)
    )
    return step(np.ones((len(x), 1), bool), x, exact=exact)


@pytest.mark.parametrize("scale", [1, 1e-30])
@pytest.mark.parametrize(
    "wrong", [lambda x: x[:, :3].T, lambda x: x[::-1, :3], lambda x: x[:, :3] * 1.0001]
)
def test_the_trial_refuses_a_block_form_that_is_wrong(wrong, scale):
    x = silent_first_lane(40, 5) * scale
    x[:30] = 0
    with pytest.raises(Untraceable, match="cannot be batched"):
        run(lambda v: v[:3], wrong, x, (3,))


@pytest.mark.parametrize("same_bits", [False, True])
def test_an_exact_call_has_the_bits_of_each_lane_whatever_the_form_claims(same_bits):
    x = normal(40, 5)
    nearly = lambda block: block.sum(1) * (1 + 1e-15)  # noqa: E731
    assert (run(np.sum, nearly, x, same_bits=same_bits)[0][:, 0] != x.sum(1)).any()
    assert (run(np.sum, nearly, x, exact=True, same_bits=same_bits)[0][:, 0] == x.sum(1)).all()


def test_only_lanes_of_one_group_share_a_block():
    x, blocks = np.arange(60.0)[:, None], []

    def first(block):
        blocks.append(set(block[:, 0] % 3))
        return block[:, 0]

    found, _ = run(lambda v: v[0], first, x, groups=lambda x: x[:, 0].astype(int) % 3 + ALONE)
    assert (found == x).all()
    assert {frozenset(block) for block in blocks} == {frozenset([1]), frozenset([2])}


def test_a_trace_with_a_batched_call_serves_the_next_call(monkeypatch):
    made, record = [], call.record
    monkeypatch.setattr(call, "record", lambda *a, **k: made.append(1) or record(*a, **k))
    caches.forget_all()
    taps, x = np.array([1.0, 2.0]), normal(70, 12)

    def f(v):
        return stats.sem(signal.lfilter(taps, [1, 0.5], v))

    same(f, x)
    same(f, x + 1)
    assert len(made) == 1
    taps[1] = 3
    same(f, x)
    assert len(made) == 2
