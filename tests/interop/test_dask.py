import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import normal, same
from support.interop_cases import (
    ALL_CASES,
    CUBE,
    IMAGES,
    LABELS,
    OTHER,
    agree,
    check_case,
    each_case,
    results,
    trend,
)

import tensorkit as tk

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


@pytest.fixture(autouse=True)
def _one_task_at_a_time():
    with dask.config.set(scheduler="synchronous"):
        yield


def computed(array):
    assert isinstance(array, da.Array)
    values = array.compute()
    assert (values.shape, values.dtype) == (array.shape, array.dtype)
    return values


def forbid_computing():
    return dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed too early"))


@each_case
@pytest.mark.parametrize("chunks", [3, {0: 4}], ids=["all split", "first split"])
def test_every_operation(name, chunks):
    check_case(name, lambda x: da.from_array(x, -1).rechunk(chunks), computed)


@pytest.mark.parametrize(
    "func",
    [
        lambda x: tk.apply_along_axis(trend, 1, x),
        lambda x: tk.map_lanes(lambda v: (v.min(), np.sort(v)), x, axis=0),
        lambda x: tk.nanmedian(x, axis=1),
        lambda x: tk.bincount(x.astype(int), minlength=9),
        lambda x: tk.max_pool2d(x, 2),
        lambda x: tk.matmul(x, np.ones(4)),
    ],
)
def test_nothing_is_computed_until_asked(func):
    with forbid_computing():
        func(da.from_array(CUBE, 3))


def test_an_untraceable_function_sees_only_real_lanes():
    seen = []
    lazy = tk.apply_along_axis(lambda v: seen.append(v) or v[:2], 1, da.from_array(CUBE, 3))
    same(seen, CUBE[:1, :, 0])
    same(computed(lazy), CUBE[:, :2])


def test_whole_lanes_keep_their_chunks_and_reductions_do_not_rechunk():
    x = da.from_array(CUBE, (2, -1, 3))
    assert tk.softmax(x, axis=1).chunks == x.chunks
    images = da.from_array(IMAGES, (1, 2, -1, -1))
    for lazy in tk.map_lanes(trend, x, axis=1), tk.var(x, axis=0), tk.max_pool2d(images, 2):
        assert not any("rechunk" in layer for layer in lazy.dask.layers)


def test_gathering_split_lanes_keeps_the_size_of_blocks():
    x = da.zeros((1000, 2000, 2000), chunks=(1, -1, -1))
    result = tk.sort(x, axis=0)
    assert result.chunksize[0] == 1000
    assert np.prod(result.chunksize) <= 1.5 * np.prod(x.chunksize)


def test_gathering_cuts_arrays_alike_and_within_their_chunks():
    x = da.zeros((360, 250, 512), chunks=(12, 128, 128))
    alone = tk.map_lanes(np.sum, x, axis=0)
    assert alone.chunks[1] == x.chunks[2] and min(alone.chunks[0]) > 16
    mask = da.ones((1, 250, 512), chunks=128)
    together = tk.map_lanes(lambda u, v, w: (u * v * w).sum(), x.astype("f4"), x, mask, axis=0)
    assert together.chunks == alone.chunks


@pytest.mark.parametrize("chunks", [2, (1, -1, -1), ((2, 5), (0, 4, 5), (1, 10))])
@pytest.mark.parametrize("smallest", [1, 200, 1000])
def test_chunks_that_are_cut_to_gather_lanes_give_the_same(chunks, smallest, monkeypatch):
    monkeypatch.setattr("tensorkit.interop.dask.blocks._SMALLEST_BLOCK_BYTES", smallest)
    x = np.random.default_rng(0).random((7, 9, 11))
    arrays = x, x[::-1].astype("f4"), x[:, :1]
    lazy = [da.from_array(y, each) for y, each in zip(arrays, [chunks, 3, 4], strict=True)]
    same(tk.map_lanes(lambda u, v, w: u * v + w, *lazy, axis=0).compute(), x * arrays[1] + x[:, :1])


def test_the_first_lane_of_a_block_does_not_fix_its_dtype():
    def positive_mean(v):
        return v.mean() if v[0] > 0 else 0

    x = np.array([[1.0, 2], [1, 4], [-1, 0], [1, 6]])
    same(computed(tk.apply_along_axis(positive_mean, 1, da.from_array(x, 2))), [1.5, 2.5, 0, 3.5])
    with pytest.raises(TypeError, match="return one dtype"):
        tk.map_lanes(positive_mean, da.from_array(x[2:], 1)).compute()
    with pytest.warns(RuntimeWarning, match="cut down"):
        same(computed(tk.apply_along_axis(positive_mean, 1, da.from_array(x[2:], 1))), [0, 3])


def test_results_that_change_length_between_blocks_are_refused():
    x = da.from_array(np.array([[1, 1], [1, 0]]), 1)
    with pytest.raises(ValueError, match="for one lane"):
        tk.map_lanes(lambda v: v[v > 0], x).compute()


def test_a_function_that_writes_leaves_the_blocks_alone():
    x = da.from_array(CUBE, (3, -1, -1)).persist()
    tk.apply_along_axis(lambda v: v.sort() or v, 1, x).compute()
    same(x, CUBE)


def test_empty_blocks_and_unknown_sizes_across_the_lanes():
    x = da.from_array(CUBE, (2, -1, -1))
    kept = np.array([True, False, False, False, True, True])
    lazy = x[da.from_array(kept, 2)]
    agree(tk.map_lanes(trend, lazy, axis=1).compute(), tk.map_lanes(trend, CUBE[kept], axis=1))
    same(tk.sort(lazy, axis=1).compute(), np.sort(CUBE[kept], axis=1))
    agree(tk.mean(lazy, axis=0).compute(), CUBE[kept].mean(0))
    for func in lambda: tk.map_lanes(trend, lazy, axis=0), lambda: tk.sort(lazy, axis=0):
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            func()


def test_options_that_need_whole_lanes():
    x, mask = da.from_array(CUBE, 3), OTHER > 0
    agree(computed(tk.sum(x, 1, where=mask, initial=2)), CUBE.sum(1, where=mask, initial=2))


def test_masked_blocks_keep_their_mask():
    masked = np.ma.masked_greater(CUBE, 1)
    x = da.from_array(masked, 3)
    agree(tk.sum(x, axis=1).compute(), masked.sum(1))
    agree(tk.map_lanes(lambda v: v.sum(), x, axis=1).compute(), masked.sum(1))


def test_tasks_take_one_thread_unless_told_otherwise():
    def threads(x):
        return tk.map_lanes(lambda v: tk.get_num_threads(), x)

    x = da.ones((2, 3), chunks=1)
    with tk.options(threads=2):
        lazy, wanted = threads(x), tk.get_num_threads()
    same(lazy, [wanted] * 2)
    same(threads(x), [1, 1])


def test_graphs_pickle_without_their_operands_and_have_stable_names():
    x = da.ones((2000, 2000), chunks=1000)
    lazy = tk.apply_along_axis(trend, 0, tk.softmax(x, axis=0))
    assert len(pickle.dumps(lazy)) < 20_000
    assert tk.sort(x, axis=0).name == tk.sort(x, axis=0).name != tk.sort(x, axis=1).name


def test_explain_describes_the_first_block():
    plan = tk.explain(trend, da.from_array(normal(1000, 8), (400, 8)))
    assert (plan.engine, plan.lanes["fused"]) == ("fused", 400)


@pytest.mark.parametrize(
    ("func", "error", "message"),
    [
        (lambda x: tk.dim_apply2(print, x, x), TypeError, "map_lanes"),
        (lambda x: tk.dim_apply3(print, CUBE, CUBE, x), TypeError, "map_lanes"),
        (lambda x: tk.put_along_axis(x, LABELS, 0, 1), TypeError, "map_lanes"),
        (lambda x: tk.exp(x, out=CUBE), TypeError, "lazy"),
        (lambda x: tk.apply_along_axis(np.dot, 0, CUBE, x), TypeError, "compute"),
        (lambda x: tk.apply_along_axis(np.sum, 0, x[:, :0]), ValueError, "iteration dimensions"),
        (lambda x: tk.map_lanes(np.add, x, x[:2]), ValueError, "do not broadcast"),
        (lambda x: tk.sum(x, axis=3), np.exceptions.AxisError, "out of bounds"),
        (lambda x: tk.topk(x, 5), ValueError, "k"),
        (lambda x: tk.matmul(x, x), ValueError, "inner dimensions"),
        (lambda x: tk.max_pool2d(x, 20), ValueError, "kernel_size"),
    ],
)
def test_bad_input_is_refused_at_once(func, error, message):
    with forbid_computing(), pytest.raises(error, match=message):
        func(da.from_array(CUBE, 3))


def test_a_label_beyond_the_promised_bins_is_refused():
    with pytest.raises(ValueError, match="number of bins"):
        tk.bincount(da.from_array(LABELS, 3), minlength=2).compute()


@pytest.mark.parametrize("func", [tk.sum, tk.mean, tk.nansum, tk.nanmean])
def test_float32_is_accurate_down_split_columns(func):
    x = np.full((2**17, 2), 0.1, np.float32)
    agree(computed(func(da.from_array(x, (2**16, 2)), 0)), func(x, 0))


@pytest.mark.parametrize("func", [tk.max, tk.argmax, tk.nanmin, tk.cumsum])
def test_empty_chunks(func):
    x = normal(8, 3)
    agree(computed(func(da.from_array(x, ((3, 0, 5), (0, 3))), 0)), func(x, 0))


def test_too_few_numbers_for_a_variance():
    x = np.array([[1, 1], [2, 2], [np.nan, 3]])
    with np.errstate(all="ignore"):
        same(computed(tk.nanvar(da.from_array(x, 2), 0, ddof=2)), [np.nan, 2.0])
        same(computed(tk.var(da.from_array(x, 2), 0, ddof=4)), [np.nan, np.inf])


def test_ranks_have_one_dtype_whichever_blocks_hold_nan():
    x = da.from_array(np.array([[2, 1], [np.nan, 3]]), (1, 2))
    ranks = tk.rankdata(x, "dense", axis=1, nan_policy="omit")
    same(computed(ranks), [[2, 1], [np.nan, 1]])


def test_a_python_weight_takes_the_dtype_of_the_array():
    x = normal(8, 3).astype(np.float32)
    agree(computed(tk.logsumexp(da.from_array(x, 2), 0, b=2.0)), tk.logsumexp(x, 0, b=2.0))


@pytest.mark.parametrize(
    ("first", "later"),
    [(3, np.nan), (3, np.inf), (True, np.nan), (np.uint64(3), -1), (0.5, 2**53 + 1), (3, 1j)],
)
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_no_result_is_silently_changed_to_fit_the_first_lanes_dtype(first, later):
    def choose(v):
        return first if v[0] else later

    x = da.from_array(np.array([[1], [0]]), 1)
    with pytest.raises(TypeError, match="one dtype"):
        tk.map_lanes(choose, x).compute()
    with pytest.warns(RuntimeWarning, match="cut down"):
        tk.apply_along_axis(choose, 1, x).compute()


KEPT = np.array([False, False, True, False, True, True])  # The first block is empty.


def with_unknown_rows(x):
    return da.from_array(x, (2, 4, 3))[da.from_array(KEPT, 2)]


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, (_, *operands) in ALL_CASES.items()
        if all(x.ndim == 3 and len(x) == len(KEPT) for x in operands)
        # Along such an axis, Dask's extremes raise if a block turns out to be empty.
        and not name.startswith(("min of every", "max of every", "min, two", "max, two"))
    ],
)
def test_unknown_chunk_sizes_give_the_answer_or_the_advice(name):
    func, *operands = ALL_CASES[name]
    try:
        found = results(func(*map(with_unknown_rows, operands)))
    except ValueError as error:
        assert "compute_chunk_sizes" in str(error)
        assert any(word in name for word in ("everything", "two axes", "None", "all kept"))
        return
    for got, want in zip(found, results(func(*(x[KEPT] for x in operands))), strict=True):
        agree(got.compute(), want)


def test_unknown_chunk_sizes_on_another_axis():
    lazy = with_unknown_rows(CUBE)
    assert sum(tk.explain(trend, lazy, axis=1).lanes.values()) > 0
    nothing = lazy[lazy[:, 0, 0] > 99]
    assert tk.map_lanes(lambda v: v[0] if v[1] else v[2], nothing, axis=1).compute().shape == (0, 4)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        tk.vecdot(lazy, CUBE[KEPT])
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        tk.add(lazy, CUBE[KEPT])


def test_a_signal_handlers_exception_leaves_the_trace(monkeypatch):
    def time_out(number, frame):
        raise TimeoutError

    def interrupted(*args, **kwargs):
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("tensorkit.interop.bound_call.record", interrupted)
    before = signal.signal(signal.SIGTERM, time_out)
    try:
        with pytest.raises(TimeoutError):
            tk.map_lanes(trend, da.from_array(CUBE))
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.skipif(not hasattr(da, "array_expr_enabled"), reason="this Dask has no such mode")
def test_query_planning_is_refused_by_name():
    script = "import dask.array as da, tensorkit as tk; tk.sum(da.ones(3))"
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"NotImplementedError: tensorkit does not take" in run.stderr
    assert b"array.query-planning" in run.stderr


@pytest.mark.parametrize("name", "var std nanvar nanstd cumsum cumprod".split())
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_that_are_not_finite_in_split_lanes(name):
    x = CUBE.copy()
    x[2, 0, 0], x[4, 1, 0], x[5, 2, 0] = np.inf, np.nan, -np.inf
    for lazy, values in (da.from_array(x, 2), x), (with_unknown_rows(x), x[KEPT]):
        agree(getattr(tk, name)(lazy, axis=0).compute(), getattr(np, name)(values, axis=0))
