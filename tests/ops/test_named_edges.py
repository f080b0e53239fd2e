"""Options, bad input, accuracy and memory of the named operations."""

import tracemalloc

import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.exceptions import AxisError
from numpy.testing import assert_allclose
from support import ints, normal, same, scipy_ranks
from support.references import declared

import tensorkit as tk

REDUCTIONS = [name for name in declared("REDUCTION", combine=True) if hasattr(np, name)]
ignore_warnings = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True, params=["auto", "fused"])
def engine(request):
    with tk.options(engine=request.param):
        yield


def test_float32_sum_does_not_stall_at_2_to_the_24():
    x = np.broadcast_to(np.float32(1), 3 * 2**24)
    same(tk.sum(x), np.float32(3 * 2**24), rtol=1e-6)
    same(tk.nanmean(x), np.float32(1), rtol=1e-6)


def test_float32_statistics_down_the_slow_axis():
    x = np.empty((3_000_000, 2), "f4")
    x[0::2], x[1::2] = (290.25, -77.5), (291.25, -73.5)
    same(tk.mean(x, axis=0), np.float32([290.75, -75.5]), rtol=1e-5)
    same(tk.std(x, axis=0), np.float32([0.5, 2.0]), rtol=1e-4)
    same(tk.sum(x, axis=0, out=np.empty(2, "f4")), np.float32([872.25e6, -226.5e6]), rtol=1e-5)
    same(tk.sum(x, axis=0, initial=1e6), np.float32([873.25e6, -225.5e6]), rtol=1e-5)


@pytest.mark.parametrize("dtype, offset", [("f4", 1e5), ("f8", 1e10), ("i8", 4 * 10**9)])
def test_variance_of_a_small_spread_about_a_large_mean(dtype, offset):
    x = (np.tile([0, 1, 2, 3], (30, 251)) + offset).astype(dtype)[:, :1000]
    assert_allclose(tk.var(x, axis=1), [1.25] * 30, rtol=1e-3)
    assert_allclose(tk.var(x), 1.25, rtol=1e-3)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "?"])
def test_integer_sums_widen(dtype):
    x = np.full((300, 3), True if dtype == "?" else np.iinfo(dtype).max, dtype)
    for name in ("sum", "cumsum", "mean", "median"):
        same(getattr(tk, name)(x, axis=0), getattr(np, name)(x, axis=0), 1e-12)


@ignore_warnings
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin", "median"])
def test_nan_wins_at_every_position(name, dtype):
    x = ints(67, 67, dtype=dtype)
    np.fill_diagonal(x, [np.nan, -np.nan])
    for axis in (0, 1, None):
        same(getattr(tk, name)(x, axis=axis), getattr(np, name)(x, axis=axis))


def test_argmax_over_all_axes_takes_the_first_tie_in_c_order():
    x = np.zeros((5, 90, 7)).transpose(2, 0, 1)
    x[3, 0, 0] = x[2, 4, 80] = x[2, 4, 89] = 1
    same(tk.argmax(x, keepdims=True), np.argmax(x, keepdims=True))


@ignore_warnings
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_softmax_family_with_huge_and_masked_logits(name, dtype):
    inf = np.inf
    rows = [[900, 901, -900], [-inf, -inf, 2], [-800, -801, -802], [np.nan, 1, 2], [inf, 1, -inf]]
    x = np.array([*rows, [-inf] * 3], dtype)
    want = getattr(scipy.special, name)(x, axis=1)
    same(getattr(tk, name)(x, axis=1), want, rtol=1e-5)
    same(getattr(tk, name)(x.T.copy(), axis=0), want.T, rtol=1e-5)


def test_logsumexp_keeps_a_tiny_remainder():
    assert_allclose(tk.logsumexp([0.0, -40.0]), np.exp(-40), rtol=1e-12)


@pytest.mark.parametrize("axis", [None, 1, (0, 2)])
@pytest.mark.parametrize("signed", [False, True])
def test_logsumexp_with_weights(axis, signed):
    x, weights = normal(6, 5, 40)[..., :30], ints(5, 1)
    for b in (weights, 2.5):
        options = {"axis": axis, "b": b, "keepdims": True, "return_sign": signed}
        same(tk.logsumexp(x, **options), scipy.special.logsumexp(x, **options), 1e-12)


def test_softmax_of_unsigned_integers_does_not_wrap():
    same(tk.softmax(np.array([1, 3], "u4")), scipy.special.softmax([1.0, 3.0]), 1e-14)


@pytest.mark.parametrize("name", [*REDUCTIONS, "median", "nanmedian", "cumsum", "cumprod"])
def test_out(name):
    x, func = ints(40, 30), getattr(tk, name)
    want = getattr(np, name)(x, axis=0)
    for out in (np.empty_like(want)[::-1], np.empty_like(want, want.dtype.newbyteorder())):
        assert func(x, axis=0, out=out) is out
        same(out, want, 1e-12)
    with pytest.raises((ValueError, TypeError)):
        func(x, axis=0, out=np.empty(7, want.dtype))


def test_out_may_overlap_the_input():
    x = ints(1001)
    want = np.cumsum(x[:-1])
    tk.cumsum(x[:-1], out=x[1:])
    same(x[1:], want)
    want = x[:-1] + x[1:]
    tk.add(x[:-1], x[1:], out=x[1:])
    same(x[1:], want)
    square = ints(30, 30)
    want = square.sum(1)
    same(tk.sum(square, axis=1, out=square[-1]), want)


@pytest.mark.parametrize("name", ["exp", "tanh", "sigmoid", "relu"])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
@ignore_warnings
def test_a_function_updates_an_array_in_place(name, dtype):
    for view in (np.s_[:], np.s_[:, :900], np.s_[::-1, ::2]):
        x = normal(300, 1000, dtype=dtype)[view]
        x[::50, 7] = 1000  # A tile that overflows may be run twice.
        want = getattr(tk, name)(x)
        assert getattr(tk, name)(x, out=x) is x
        same(x, want)


@pytest.mark.parametrize(
    "name, options",
    [
        ("sum", {"where": np.arange(30) % 2 == 0}),
        ("sum", {"where": False}),
        ("sum", {"initial": 5}),
        ("sum", {"initial": 2.5, "dtype": "i8", "keepdims": True}),
        ("nansum", {"initial": -1}),
        ("sum", {"dtype": "i1"}),
        ("sum", {"out": np.empty(40, "f4")}),
        ("max", {"initial": 3.5}),
        ("mean", {"dtype": "f4"}),
        ("var", {"correction": 1.5}),
        ("std", {"mean": np.zeros((40, 1))}),
        ("nanvar", {"dtype": "f4", "ddof": 1}),
        ("quantile", {"q": [[0.1], [0.5]]}),
        ("quantile", {"q": 0.4, "weights": np.arange(30.0), "method": "inverted_cdf"}),
        ("sort", {"kind": "heapsort"}),
    ],
)
def test_no_option_is_ignored(name, options):
    x = ints(40, 30)
    want = getattr(np, name)(x, axis=1, **options).copy()
    same(getattr(tk, name)(x, axis=1, **options), want, 1e-6)


def test_python_numbers_promote_weakly():
    x = ints(40, 30, dtype="f4")
    same(tk.multiply(x, 0.1), x * 0.1)
    same(tk.subtract(3, x.astype("i1")), 3 - x.astype("i1"))
    same(tk.add(x, np.float64(0.1)), x + np.float64(0.1))
    with pytest.raises(OverflowError):
        tk.add(x.astype("i1"), 1000)


@pytest.mark.parametrize("dtype", [object, np.longdouble, complex])
def test_what_has_no_kernel_is_numpys_or_refused(dtype):
    x = ints(70, 70).astype(dtype)
    for name in ("sum", "max", "cumsum", "sort"):
        same(getattr(tk, name)(x, axis=0), getattr(np, name)(x, axis=0))
    for func in (tk.softmax, tk.logsumexp, tk.rankdata, tk.mode, lambda x: tk.topk(x, 1)):
        with pytest.raises(TypeError, match=str(x.dtype)):
            func(x)


def test_a_mask_is_honoured_or_refused():
    x = np.ma.array([1.0, 1e9, 3.0], mask=[0, 1, 0])
    assert (tk.sum(x), tk.mean(x), tk.max(x), tk.argmax(x)) == (4, 2, 3, 2)
    assert list(tk.argsort(x)) == [0, 2, 1]
    for func in (tk.softmax, tk.median, lambda x: tk.quantile(x, 0.5), lambda x: tk.convolve(x, 1)):
        with pytest.raises(TypeError, match="mask"):
            func(x)


@pytest.mark.parametrize(
    "name", [*REDUCTIONS, *"cumsum sort argsort median softmax logsumexp rankdata mode".split()]
)
def test_a_bad_axis_is_an_axis_error(name):
    with pytest.raises(AxisError):
        getattr(tk, name)(ints(2, 3), axis=2)


@ignore_warnings
def test_empty_arrays():
    empty = np.ones((0, 3))
    for name in "sum prod mean any all cumsum sort argsort median".split():
        for axis in (0, 1):
            same(getattr(tk, name)(empty, axis=axis), getattr(np, name)(empty, axis=axis))
    for axis in (0, 1):
        same(tk.rankdata(empty, axis=axis), empty)
        same(tk.topk(empty, 0, axis)[0], empty.take([], axis))
    same(tk.logsumexp(empty, axis=0), [-np.inf] * 3)
    same(tk.mode(empty).count, [0, 0, 0])
    same(tk.mode(empty, axis=1).mode, np.empty(0))
    same(tk.kthvalue(empty, 2)[0], np.empty(0))
    same(tk.convolve(empty, [1, 2]), np.empty((0, 4)))
    same(tk.bincount(empty.astype(int), minlength=2, axis=0), np.zeros((2, 3), int))
    for func in (tk.max, tk.argmin, tk.nanmin, tk.softmax):
        with pytest.raises(ValueError):
            func(empty, axis=0)


def test_scalars_and_lists():
    same(tk.sum(3.0), np.float64(3))
    same(tk.cumsum(3), [3])
    same(tk.softmax(3.0), np.float64(1))
    same(tk.logsumexp(3.0), np.float64(3))
    same(tk.sigmoid(0), np.float64(0.5))
    same(tk.rankdata(7), [1.0])
    same(tk.median([[1, 2], [3, 9]]), np.float64(2.5))


@pytest.mark.parametrize(
    "call, error",
    [
        (lambda x: tk.topk(x, 31), ValueError),
        (lambda x: tk.topk(x, 1.5), TypeError),
        (lambda x: tk.kthvalue(x, 0), ValueError),
        (lambda x: tk.quantile(x, 1.5), ValueError),
        (lambda x: tk.quantile(x, 0.5, method="best"), ValueError),
        (lambda x: tk.sort(x, kind="best"), ValueError),
        (lambda x: tk.argsort(x, kind="best"), ValueError),
        (lambda x: tk.rankdata(x, "best"), ValueError),
        (lambda x: tk.rankdata(x * np.nan, nan_policy="raise"), ValueError),
        (lambda x: tk.mode(x, nan_policy="best"), ValueError),
        (lambda x: tk.var(x, ddof=1, correction=1), ValueError),
        (lambda x: tk.sum(x, axis=(0, 0)), ValueError),
        (lambda x: tk.add(x, x[:, :7]), ValueError),
        (lambda x: tk.vecdot(x, x[:, :1]), ValueError),
        (lambda x: tk.cross(x, x), ValueError),
        (lambda x: tk.convolve(x, []), ValueError),
        (lambda x: tk.convolve(x, [1], "best"), ValueError),
        (lambda x: tk.bincount(x), TypeError),
        (lambda x: tk.bincount(x.astype("i1")), ValueError),
        (lambda x: tk.take_along_axis(x, x, 1), IndexError),
        (lambda x: tk.put_along_axis([1, 2], [0], 1, 0), TypeError),
        (lambda x: tk.add_along_axis(np.broadcast_to(x, x.shape), [[0]], 1, 0), ValueError),
        (lambda x: tk.add_along_axis(x.astype(int), [[0]], 0.5, 0), TypeError),
    ],
)
def test_bad_arguments(call, error):
    with pytest.raises(error):
        call(ints(40, 30))


@pytest.mark.parametrize("bad", [30, -31, 2**62, np.uint8(30)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_bad_index_raises_and_nothing_is_written(bad, axis):
    x, indices = ints(30, 30), np.zeros((30, 30), np.array(bad).dtype)
    indices[-1, -1] = bad
    with pytest.raises(IndexError):
        tk.take_along_axis(x, indices, axis)
    for scatter in (tk.put_along_axis, tk.add_along_axis):
        with pytest.raises(IndexError):
            scatter(x, indices, 9.0, axis)
        same(x, ints(30, 30))


def test_scatters_broadcast_and_flatten():
    x, want = np.zeros((4, 6)).T, np.zeros((6, 4))
    tk.add_along_axis(x, [[1, 1, -1]], [1.0, 2.0, 4.0], axis=1)
    tk.put_along_axis(x, [0, -2], 9, axis=None)
    want[:, 1], want[:, 3], want[0, 0], want[-1, -2] = 3, 4, 9, 9
    same(x, want)


def test_mode_and_ranks_may_omit_nan():
    x = np.array([[np.nan, np.nan, 2, np.nan, 1], [np.nan] * 5, [3, 3, 1, 1, np.nan]])
    same(tk.mode(x, 1), [[np.nan, np.nan, 1], [3, 5, 2]])
    same(tk.mode(x, 1, "omit"), [[1, np.nan, 1], [1, 0, 2]])
    options = {"method": "max", "axis": 1, "nan_policy": "omit"}
    same(tk.rankdata(x, **options), scipy_ranks(x, **options))


@pytest.mark.parametrize("name", [*REDUCTIONS, "vector_norm", "logsumexp"])
def test_reductions_allocate_nothing_like_the_input(name):
    x = np.ones((3000, 3000))  # Far more than the scratch, which is a few times the L2 cache.
    for view, axis in ((x, 0), (x, None), (x.T, None), (x[1:, 1:], None), (x[::-1, ::2], None)):
        tk.empty_cache()
        tracemalloc.start()
        with tk.options(threads=1):
            getattr(tk, name)(view, axis=axis)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < view.nbytes / 4


def test_results_do_not_depend_on_the_thread_count():
    x = normal(300_000, 3, dtype="f4")
    for func in (tk.sum, tk.var, tk.logsumexp, tk.median, tk.softmax):
        for axis in (0, None):
            with tk.options(threads=1):
                want = func(x, axis)
            with tk.options(threads=2):
                same(func(x, axis), want)


@pytest.mark.parametrize("dtype", [np.float16, np.uint8, bool])
def test_softmax_of_more_terms_than_float16_can_count(dtype):
    x = np.zeros(2**17, dtype)
    same(tk.softmax(x), np.full(x.size, 2.0**-17, np.float16))
    same(tk.log_softmax(x), np.full(x.size, -np.log(x.size), np.float16))
    assert_allclose(tk.logsumexp(x), np.log(x.size), rtol=1e-3)


@pytest.mark.parametrize("axis", [1, (1, 2), None])
def test_the_axes_of_a_matrix_of_levels_come_first(axis):
    x, q = normal(5, 4, 6), [[0.1, 0.2, 0.9]]
    want = np.quantile(x, q, axis)
    same(tk.nanquantile(x, q, axis), want)
    same(tk.nanquantile(x, q, axis, out=np.empty_like(want)), want)


def test_convolving_no_complex_lanes():
    same(tk.convolve(np.zeros((0, 5), complex), [1, 2]), np.zeros((0, 6), complex))


def test_a_scatter_refuses_huge_indices_and_masked_addends():
    x = np.zeros(3)
    with pytest.raises(IndexError, match="out of bounds"):
        tk.put_along_axis(x, np.array([2**64 - 1], np.uint64), 1, 0)
    with pytest.raises(TypeError, match="masked"):
        tk.add_along_axis(x, [0, 1], np.ma.array([1.0, 5.0], mask=[0, 1]), 0)
    assert not x.any()


def test_axes_of_the_wrong_type():
    x = normal(80, 70)
    with pytest.raises(TypeError):
        tk.vecdot(x, x, axis=(0,))
    with pytest.raises(TypeError):
        tk.sum(x, axis=np.array([0, 1]))


@pytest.mark.parametrize("shape", [(70, 70), (3, 5000), (5000, 3), (20, 20, 20), (2, 70_000)])
@pytest.mark.parametrize("name", ["sum", "mean", "max", "argmax", "vector_norm"])
@pytest.mark.usefixtures("whole_lanes_in_numpys_buffer")
def test_the_bits_do_not_depend_on_who_is_quicker(name, shape):
    x, func = normal(*shape, dtype="f4"), getattr(tk, name)
    for axis in range(x.ndim):
        with tk.options(engine="fused"):
            want = func(x, axis=axis)
        for each in (x, np.asfortranarray(x), x.astype(">f4")):
            same(func(each, axis=axis), want)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("taps", [1023, 1024, 1025, 2500, 4200])
def test_convolving_with_a_long_kernel(isa, taps, dtype):
    x, kernel = ints(2, 4100, dtype=dtype), ints(taps, seed=1, dtype=dtype)
    for mode in ("full", "same", "valid"):
        same(tk.convolve(x, kernel, mode), np.array([np.convolve(v, kernel, mode) for v in x]))


@pytest.mark.parametrize("ddof", [np.int8(1), np.float16(1)])
def test_a_count_does_not_overflow_the_dtype_of_ddof(ddof):
    x = normal(70_000, 2)
    same(tk.var(x, axis=0, ddof=ddof), np.var(x, axis=0, ddof=1), rtol=1e-12)
    same(tk.apply_along_axis(np.var, 0, x, ddof=ddof), np.apply_along_axis(np.var, 0, x, ddof=1))


@pytest.mark.filterwarnings("error")
def test_a_cross_product_of_integers_wraps_in_silence():
    a, b = ints(2, 3, 2000).astype("u1") * 50
    same(tk.cross(a, b, axis=0), np.cross(a, b, axis=0))


def test_none_is_not_taken_for_an_option_left_out():
    x = normal(700, 20)
    same(tk.sum(x, axis=0, where=None), np.sum(x, axis=0, where=None))
    with pytest.raises(TypeError, match="NoneType"):
        tk.var(x, axis=0, ddof=None)
