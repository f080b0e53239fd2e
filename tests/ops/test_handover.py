"""A named operation makes a plan only where that pays, and no result shows which way it went."""

from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from support import normal

import tensorkit as tk
from tensorkit.lanes.driver import named
from tensorkit.ops import _handover

NAMES = """sum prod mean var std min max argmin argmax any all nansum nanmean nanvar nanstd nanmin
    nanmax vector_norm cumsum cumprod sort argsort median nanmedian quantile
    nanpercentile""".split()


@pytest.fixture
def plans(monkeypatch):
    made, plan = [], named.plan
    monkeypatch.setattr(named, "plan", lambda *args: made.append(args[0]) or plan(*args))
    tk.empty_cache()
    return made


def call(name, x, axis):
    levels = [0.3] if name.endswith("tile") else []
    return getattr(tk, name)(x, *levels, axis=axis)


def assert_stays_the_same(func, plans):
    tk.empty_cache()
    plans.clear()
    first = func()
    for _ in range(200):  # Until it is planned, if it is waiting for that.
        if plans or not _handover._account.cache_info().currsize:
            break
        func()
    assert_array_equal(func(), first, strict=True)


@pytest.mark.parametrize("name", ["sum", "var", "min", "argmin", "nanmean", "cumsum", "median"])
def test_small_arrays_of_new_shapes_are_not_planned(name, plans):
    for rows in range(100, 120):
        call(name, normal(rows, rows // 2), 1)
    assert not plans


def test_a_layout_that_keeps_coming_is_planned(plans):
    x = normal(2000, 4)
    for _ in range(100):
        tk.max(x, 1)
    assert len(plans) == 1


@pytest.mark.parametrize(
    "name, shape, axis", [("max", (100_000, 4), 1), ("argmax", (256, 2000), 0)]
)
def test_a_large_array_is_planned_at_once(name, shape, axis, plans):
    call(name, normal(*shape), axis)
    assert len(plans) == 1


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_a_result_does_not_depend_on_earlier_calls(name, dtype, plans):
    data = (normal(2, 9000) * 100).astype(dtype)
    with np.errstate(all="ignore"):
        for x in (data, data.reshape(-1, 30), data.reshape(90, -1)[::-1, ::2], data.T[:4000]):
            for axis in (0, 1, None):
                assert_stays_the_same(partial(call, name, x, axis), plans)


@pytest.mark.parametrize("name", ["sum", "var", "nanmean", "prod", "vector_norm"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_nor_does_it_where_numpy_picks_another_order(name, dtype, plans):
    data = (1 + normal(20, 30, 16) / 100).astype(dtype)
    repeated = np.broadcast_to(data[0, 0], (600, 16))
    for x in (repeated, repeated.T, sliding_window_view(data.ravel()[:700], 20)):
        for axis in (0, 1, None):
            assert_stays_the_same(partial(call, name, x, axis), plans)
    for x in (data, data.T, data[:, 1:]):
        for axis in ((2, 1), (0, 1), (0, 2), None):
            assert_stays_the_same(partial(call, name, x, axis), plans)


def test_nor_does_a_norm_that_takes_powers(plans):
    assert_stays_the_same(partial(tk.vector_norm, normal(900, 20), axis=1, ord=3), plans)


@pytest.mark.parametrize("width", [1, 2])
def test_float32_does_not_drift_down_a_broadcast_or_sliding_axis(width):
    tenths = np.full(20_001, 0.1, "f4")
    for x in (np.broadcast_to(tenths[:width], (20_000, 2)), sliding_window_view(tenths, 2)):
        assert_allclose(tk.sum(x, 0), 2000, rtol=1e-6)


@pytest.mark.parametrize("rows", [10, 3000, 100_000])
def test_a_product_starts_from_its_initial_value(rows):
    x = np.full((rows, 4), 1e100)
    for initial in (0, 1e-300):
        assert_array_equal(tk.prod(x, 1, initial=initial), np.prod(x, 1, initial=initial))


def test_what_numpy_sorts_at_once_is_not_planned(plans):
    single, narrow = normal(100_000, 1), (normal(100_000) * 100).astype("i2")
    assert_array_equal(tk.sort(single), single, strict=True)
    for x in (single, narrow):
        assert_array_equal(tk.argsort(x), x.argsort(stable=True), strict=True)
    assert not plans


@pytest.mark.parametrize("dtype", ["f8", "f4", "u1", "?"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_numpys_way_gives_what_the_program_does(dtype, axis):
    x = abs(normal(6, 7, 8) * 2).round().astype(dtype)
    if x.dtype.kind == "f":
        x[x == 3], x[x == 2] = np.nan, -0.0
    labels, weights = np.nan_to_num(x).astype("i2"), normal(6, 7, 8)
    for func in (
        lambda: tk.topk(x, 4, axis),
        lambda: tk.topk(x, x.shape[axis], axis, largest=False),
        lambda: tk.kthvalue(x, 2, axis),
        lambda: tk.kthvalue(x, x.shape[axis], axis),
        lambda: [tk.bincount(labels, axis=axis), tk.bincount(labels, weights, 9, axis)],
    ):
        with tk.options(engine="fused"):
            expected = func()
        for found, wanted in zip(func(), expected, strict=True):
            assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("name", ["sum", "mean", "std", "nansum"])
def test_long_columns_of_float32_are_added_pairwise_without_a_plan(name, plans):
    x = normal(3, 1500, 2).astype("f4")
    expected = getattr(np, name)(x.transpose(0, 2, 1).copy(), 2)
    assert_array_equal(call(name, x, -2), expected, strict=True)
    assert_array_equal(getattr(tk, name)(x, 1, keepdims=True), expected[:, None], strict=True)
    assert not plans


@pytest.mark.parametrize("axis", [2, -3, (0, 0), (0, 2), 1.0, 2**70, [0]])
def test_a_bad_axis_is_numpys_error(axis):
    x = normal(100, 100)
    with pytest.raises((TypeError, ValueError, OverflowError)):
        tk.sum(x, axis)
