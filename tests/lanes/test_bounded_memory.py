"""Memory beyond the result does not grow with the lanes, and blocks of lanes change no answer."""

import math
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal
from scipy import signal, stats
from support import normal
from support.lane_support import assert_close, assert_like_numpy

import tensorkit as tk
from tensorkit._kernels import memory
from tensorkit.lanes.driver import named, rounds, stash
from tensorkit.lanes.engines import streaming
from tensorkit.lanes.engines.layout import blocks_between
from tensorkit.lanes.tracer import sample

THREADS = 2


def peak_of(func, *args):
    """The most memory that a call holds or leaves in the buffer cache, and its result."""
    tk.empty_cache()
    tracemalloc.start()
    try:
        result = func(*args)
        return max(tracemalloc.get_traced_memory()[1], memory.cached_bytes()), result
    finally:
        tracemalloc.stop()


def assert_bounded(func, shape, axis):
    x = np.random.default_rng(0).random(shape)
    one_lane, _ = peak_of(func, np.moveaxis(x, axis, -1)[(0,) * (x.ndim - 1)].copy())
    with tk.options(threads=THREADS):
        peak, result = peak_of(tk.apply_along_axis, func, axis, x)
    assert peak <= result.nbytes + (64 << 20) + 2 * THREADS * one_lane


def rolling_deviation(v):
    return sliding_window_view(v, 100).std(1).max()


def masked_median(v):
    return np.median(v[v > 0.3])


def write_behind_a_branch(v):
    if v[0] > -9:
        v -= v.mean()
    return 0


def write_in_a_later_trace(v):
    if v[0] < 0.63 or v[0] > 0.64:  # The first lane is in between.
        v -= v.mean()
    return 0


def warning_in_another_branch(v):
    return np.log(v[0] - 0.1) + v.sum() if v[0] > 0.1 else 0.0


def three_paths(v):
    return v[0] > 0.2 if v[0] > 0.5 else v[0] > 0.1 and v[0] < 0.3


def long_results_of_short_lanes(v):
    return np.repeat(v, 500) if v[0] > 0.5 else np.tile(v, 500)


def many_spectra(v):
    return sum(abs(np.fft.rfft(v * k)).max() for k in range(1, 50))


@pytest.mark.parametrize("times", [1, 10])
@pytest.mark.parametrize(
    "func, lanes, length, axis",
    [
        (rolling_deviation, 2, 10_000, 1),
        (masked_median, 2, 2**19, 1),
        (write_behind_a_branch, 1000, 1024, 1),
        (write_behind_a_branch, 1000, 1024, 0),
        (write_in_a_later_trace, 1000, 1024, 1),
        (warning_in_another_branch, 1000, 1024, 1),
        (three_paths, 500_000, 1, 1),
        (long_results_of_short_lanes, 2000, 2, 1),
        (many_spectra, 30, 512, 1),
    ],
)
def test_memory_does_not_grow_with_the_lanes(func, lanes, length, axis, times):
    assert_bounded(func, (times * lanes, length) if axis else (length, times * lanes), axis)


def branch_after_many_steps(v):
    for k in range(40):
        v = v * 1.01 + k
    return 1.0 if v.sum() > 0 else 0.0


def chain_of_scans(v):
    for _ in range(30):
        v = np.cumsum(v) / len(v)
    return v[-1]


def many_scans(v):
    return sum(np.cumsum(v * k)[5:].sum() for k in range(1, 30))


def many_constants(v):
    return sum((v * np.full(len(v), k)).sum() for k in range(40))


def wide_windows(v):
    return sliding_window_view(v[:20_000], 1000).max()


@pytest.mark.parametrize(
    "func", [branch_after_many_steps, chain_of_scans, many_scans, many_constants, wide_windows]
)
def test_one_long_lane_takes_little_more_than_in_numpy(func):
    assert_bounded(func, (2, 2**19), 1)


@pytest.mark.parametrize(
    "func",
    [
        lambda v: signal.welch(v, nperseg=200, noverlap=100, nfft=16384)[1].max(),
        lambda v: stats.differential_entropy(v, window_length=60, method="correa"),
    ],
)
def test_a_librarys_own_temporaries_are_bounded(func):
    assert_bounded(func, (130, 1000), 1)


def test_large_captured_arrays_do_not_send_a_function_to_the_loop():
    tables = [np.zeros(2**20) for _ in range(5)]
    plan = tk.explain(lambda v: sum(table[v[0]] for table in tables), np.ones((5000, 2), int))
    assert plan.engine == "fused"


@pytest.mark.parametrize("outer", [(7,), (3, 4), (2, 1, 3, 4)])
def test_blocks_cover_any_range_of_lanes(outer):
    numbers = np.arange(math.prod(outer)).reshape(outer)
    for stop in range(numbers.size + 1):
        for start in range(stop + 1):
            found = list(blocks_between(outer, range(start, stop)))
            assert all(numbers[index].ravel().tolist() == list(part) for index, part in found)
            assert [n for _, part in found for n in part] == list(range(start, stop))
            assert len(found) < 2 * len(outer)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(rounds, "_ROUND_BYTES", 40_000)
    monkeypatch.setattr(rounds, "_GATHER_BYTES", 4000)
    monkeypatch.setattr(streaming, "TEMPORARY_BYTES", 0)
    monkeypatch.setattr(sample, "_KEPT_BYTES", 0)
    monkeypatch.setattr(named, "_MOST_FLAGGED_LANES", 7)
    tk.empty_cache()
    yield
    tk.empty_cache()


def writes_on_two_paths(v):
    if v[0] > 0.5:
        v[1] += 1
    elif v[1] > 0:
        v *= 2
    return np.outer(v, v)


def writes_unless_positive(v):
    if v[0] > 0:
        return v[1]
    v += 1
    return np.log(v[0])


def writes_until_it_raises(v):
    v += 3.5
    return math.sqrt(v[0])


def rare_lanes_need_python(v):
    v[1] *= 2
    return v * len(str(v[0])) if v[0] > 3 else v


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("outer", [(6000,), (6, 50, 20)])
@pytest.mark.parametrize(
    "func",
    [writes_on_two_paths, writes_unless_positive, writes_until_it_raises, rare_lanes_need_python],
)
def test_narrow_rounds_give_numpys_results_and_writes(func, outer, order):
    x = np.asarray(normal(*outer, 3), order=order)
    x[(0,) * len(outer)] = 0.1, -1, 1
    assert_like_numpy(func, x)
    assert sum(tk.explain(func, x).lanes.values()) == 6000


@pytest.mark.usefixtures("small_blocks")
def test_a_later_round_may_widen_the_dtype():
    x = np.arange(6000.0)[:, None]
    result = tk.map_lanes(lambda v: 1 if v[0] < 2500 else v[0] / 2, x)
    assert_array_equal(result, np.where(x < 2500, 1, x / 2)[:, 0], strict=True)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("engine", ["fused", "batched"])
def test_a_forced_engine_writes_all_lanes_or_none(engine):
    x = abs(normal(6000, 3))
    assert_like_numpy(writes_until_it_raises, x, engine=engine)
    x[-1] = -9
    before = x.copy()
    with tk.options(engine=engine), pytest.raises(RuntimeError, match="cannot run this"):
        tk.apply_along_axis(writes_until_it_raises, 1, x)
    assert_array_equal(x, before)


@pytest.mark.usefixtures("small_blocks")
def test_a_late_write_to_a_read_only_array_undoes_earlier_rounds():
    def copy(target, source):
        target[:] = source
        if source[0] == 5999:
            source[0] = 0

    target, source = np.zeros((6000, 3)), np.broadcast_to(np.arange(6000.0)[:, None], (6000, 3))
    with pytest.raises(ValueError, match="read-only"):
        tk.dim_apply2(copy, target, source)
    assert not target.any()


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.usefixtures("whole_lanes_in_numpys_buffer")
def test_streamed_blocks_keep_every_bit(axis, threads):
    def func(v):
        total = np.cumsum(v * v)
        steps = total[1:] - total[:-1]
        return (steps - steps.mean())[::2] if total[-1] > steps.sum() else total[1::2]

    x = np.moveaxis(normal(3, 5, 2**17 + 1), 2, axis).copy()
    with tk.options(engine="fused"):
        assert_array_equal(tk.apply_along_axis(func, axis, x), np.apply_along_axis(func, axis, x))


@pytest.mark.usefixtures("small_blocks")
def test_a_named_function_warns_for_any_block():
    x = normal(5, 6, 3)
    with warnings.catch_warnings(action="error"):
        assert_close(tk.nanmean(x, axis=2), x.mean(axis=2))
    x[2, 3] = np.nan
    with pytest.warns(RuntimeWarning, match="empty slice"):
        assert_close(tk.nanmean(x, axis=2), x.mean(axis=2))


@pytest.fixture
def small_copies(monkeypatch):
    monkeypatch.setattr(stash, "MOST_COPIED_BYTES", 1000)
    monkeypatch.setattr(stash, "_BLOCK_BYTES", 50_000)


@pytest.mark.usefixtures("small_blocks", "small_copies")
@pytest.mark.parametrize("engine", ["auto", "loop"])
@pytest.mark.parametrize("first", ["i8", "f4"])
def test_a_result_is_widened_without_a_copy(first, engine):
    x = np.arange(4000.0).reshape(2, 1, 2000) * np.ones((256, 1))

    def func(v):
        return v.astype(first) if v[0] < 3000 else v / 2

    with tk.options(engine=engine, threads=1):
        peak, result = peak_of(lambda: tk.map_lanes(func, x, axis=1))
    assert_array_equal(result, np.where(x < 3000, x, x / 2), strict=True)
    assert peak < 1.3 * result.nbytes


@pytest.mark.usefixtures("small_blocks", "small_copies")
@pytest.mark.parametrize("axis", [0, 1])
def test_the_loop_takes_over_a_result_where_it_lies(axis):
    x = np.moveaxis(np.arange(4000.0).reshape(40, 100, 1) * np.ones(256), 2, axis).copy()

    def func(v):
        return v * len(str(v[0])) if v[0] > 3900 else v + 1

    with tk.options(threads=1):
        peak, result = peak_of(tk.apply_along_axis, func, axis, x)
    assert_array_equal(result, np.apply_along_axis(func, axis, x))
    assert peak < 1.3 * result.nbytes


@pytest.mark.usefixtures("small_copies")
@pytest.mark.parametrize("has_disk", [True, False])
def test_writes_are_undone_without_a_copy(has_disk, monkeypatch, tmp_path):
    def spoil(target, source):
        target[:] = source[0]
        if source[0] == 999:
            source[0] = 0

    def refused():
        with tk.options(engine="loop"), pytest.raises(ValueError, match="read-only"):
            tk.dim_apply2(spoil, target, np.broadcast_to(np.arange(1000.0)[:, None], (1000, 1)))

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / ("" if has_disk else "missing")))
    target = normal(1000, 1000).T[::-1]
    before = target.copy()
    assert peak_of(refused)[0] < target.nbytes / 4 or not has_disk
    assert_array_equal(target, before)
