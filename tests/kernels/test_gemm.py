"""The kernels under gemm and matmul, against exact references, and gemm's own arguments."""

import ctypes
import itertools
import mmap
import tracemalloc

import numpy as np
import pytest
from support import DTYPES, LAYOUTS, interrupt, ints, isolated, linux_only, normal, same

import tensorkit as tk
from tensorkit._kernels import runtime

NUMBERS = [dtype for dtype in DTYPES if dtype != "?"]
ACCUMULATORS = ["f4", "f8", "i4", "i8"]

# m, k, n
SHAPES = {
    "small": (7, 9, 11),
    "several blocks": (131, 600, 290),
    "tall": (4500, 10, 19),
    "blocks cut into pieces": (7000, 30, 40),
    "one row": (1, 300, 700),
    "few rows": (7, 300, 4200),
    "one column": (700, 300, 1),
    "few columns": (500, 270, 3),
    "outer": (70, 1, 90),
    "dot": (1, 300_001, 1),
    "deep dots": (2, 9000, 9),
    "deep": (21, 20_000, 35),
}


def exact(a, b, dtype=None):
    """The product of matrices of small whole numbers, rounded or wrapped once."""
    product = a.astype("f8") @ b.astype("f8")
    return product.astype("i8").astype(dtype or np.result_type(a, b))


def orders(*arrays):
    return itertools.product(*([x, np.asfortranarray(x)] for x in arrays))


def full_range(shape, dtype, seed):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, True)


@pytest.mark.parametrize("dtype", ACCUMULATORS)
def test_every_edge_of_a_tile_and_nothing_beyond(isa, dtype):
    a, b, c = (
        ints(14, 5, dtype=dtype),
        ints(5, 140, seed=1, dtype=dtype),
        ints(15, 141, dtype=dtype),
    )
    product = exact(a, b)
    for m, n in itertools.product(range(1, 15), [*range(1, 68), 127, 128, 129, 140]):
        got, want = c.copy(), c.copy()
        want[:m, :n] = 2 * product[:m, :n] + 3 * c[:m, :n]
        tk.gemm(a[:m], b[:, :n], got[:m, :n], alpha=2, beta=3)
        assert np.array_equal(got, want), (m, n)


@pytest.mark.parametrize("dtype", ACCUMULATORS)
def test_every_edge_of_the_dot_products(isa, dtype):
    a, b = ints(7, 400, dtype=dtype), ints(9, 400, seed=1, dtype=dtype).T
    for m, n, k in itertools.product(range(1, 8), range(1, 10), [*range(14, 34), 79, 399]):
        c = np.ones((m, n), dtype)
        tk.gemm(a[:m, :k], b[:k, :n], c, alpha=2, beta=3)
        assert np.array_equal(c, 2 * (a[:m, :k] @ b[:k, :n]) + 3), (m, n, k)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u2", "i4", "u8"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_path_in_every_order(isa, shape, dtype):
    m, k, n = SHAPES[shape]
    a, b, c = ints(m, k, dtype="i1"), ints(k, n, seed=1, dtype="i1"), ints(m, n, seed=2, dtype="i8")
    want = (exact(a, b, "i8") + 2 * c).astype(dtype)
    for a_, b_, c_ in orders(a.astype(dtype), b.astype(dtype), c.astype(dtype)):
        assert np.array_equal(tk.gemm(a_, b_, c_.copy("K"), beta=2), want)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_operands_and_results_in_any_layout(isa, layout, dtype):
    held = LAYOUTS[layout]
    for m, k, n in [(37, 290, 45), (1, 300, 270), (270, 300, 2), (3, 40_000, 5)]:
        a, b = ints(m, k, dtype=dtype), ints(k, n, seed=1, dtype=dtype)
        want = exact(a, b)
        same(tk.matmul(held(a), b), want)
        same(tk.matmul(a, held(b)), want)
        if layout != "read-only":
            c = held(np.ones((m, n), dtype))
            same(tk.gemm(held(a), held(b), c, beta=1), (exact(a, b, "i8") + 1).astype(dtype))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "f2"])
def test_a_few_columns_past_the_last_tile(isa, dtype):
    for k, n in [(200, 129), (200, 130), (1300, 67), (200, 72), (1300, 260)]:
        a, b, c = ints(53, k, dtype=dtype), ints(k, n, seed=1, dtype=dtype), np.ones((53, n), dtype)
        same(tk.gemm(a, b, c, alpha=2, beta=3), (2 * exact(a, b, "i8") + 3).astype(dtype))


@pytest.mark.parametrize("result", ["i1", "i2", "u2", "i4", "i8"])
@pytest.mark.parametrize(
    "dtypes", ["i1 i1", "u1 i1", "i1 u1", "u1 u1", "i2 i2", "i2 u1", "u2 i1", "u2 u2"]
)
def test_narrow_integers_are_exact_over_their_whole_range(isa, dtypes, result):
    left, right = dtypes.split()
    for m, k, n in [(16, 16, 16), (19, 17, 67), (17, 18, 16), (16, 19, 16), (50, 1101, 21)]:
        a, b = full_range((m, k), left, 0), full_range((k, n), right, 1)
        a[0], b[:, 0] = np.iinfo(left).min, np.iinfo(right).min  # Two such products overflow.
        a[1], b[:, 1] = np.iinfo(left).max, np.iinfo(right).max
        for a_, b_ in orders(a, b):
            same(tk.matmul(a_, b_, dtype=result, casting="unsafe"), exact(a, b, result))


@linux_only
@isolated()
def test_nothing_is_read_outside_an_operand():
    size = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, 3 * size), "f4").reshape(3, -1)
    values = pages[1]
    values[:] = ints(len(values))
    for page in pages[::2]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), size, 0) == 0
    for isa, m, k in itertools.product(runtime.supported_isas, range(1, 22), range(1, 40)):
        runtime.set_isa(isa)
        for a in values[: m * k].reshape(m, k), values[-m * k :].reshape(m, k):
            for left, right in (a, a.T), (a.T, a), (a[:, ::2], a[:, ::2].T):
                assert np.array_equal(tk.matmul(left, right), left @ right)
            image, weight = a[None], np.ones((2, 1, 1, 1), "f4")
            assert np.array_equal(tk.conv2d(image, weight, stride=2)[1], a[::2, ::2])


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@pytest.mark.parametrize("shape", [(48, 48), (131, 600), (3, 70, 50), (50, 20_000), (700, 60)])
def test_a_matrix_times_its_own_transpose(isa, threads, shape, dtype):
    a = ints(*shape, dtype=dtype)
    for held in a, a.mT.copy().mT:
        same(tk.matmul(held, held.mT), exact(a, a.mT))


def test_a_symmetric_product_may_be_added_to_any_c():
    a, c = ints(70, 60), ints(70, 70, seed=1)
    same(tk.gemm(a, a, c.copy(), alpha=2, beta=3, trans_b=True), 2 * a @ a.T + 3 * c)


def test_broadcast_operands(isa):
    a, b = np.broadcast_to(ints(90), (50, 90)), np.broadcast_to(ints(90, 1), (90, 70))
    same(tk.matmul(a, b), exact(a, b))
    same(tk.matmul(b.T, a.T), exact(b.T, a.T))


@pytest.mark.parametrize("dtype", [dtype for dtype in NUMBERS if dtype[0] != "f"])
def test_integers_wrap_as_in_numpy(isa, dtype):
    a, b = full_range((29, 70), dtype, 0), full_range((70, 41), dtype, 1)
    same(tk.matmul(a, b), a @ b)
    same(tk.matmul(a, b[:, 0]), a @ b[:, 0])
    same(tk.gemm(a, b, alpha=-3), -(a @ b) * a.dtype.type(3))


@pytest.mark.parametrize("left, right", list(itertools.product(["i1", "u1"], repeat=2)))
def test_eight_bit_products_are_exact_in_int32(isa, left, right):
    a, b = full_range((33, 701), left, 0), full_range((701, 50), right, 1)
    a[0], b[:, 0] = np.iinfo(left).min or 255, np.iinfo(right).min or 255
    same(tk.gemm(a, b, dtype=np.int32), a.astype("i4") @ b.astype("i4"))


@pytest.mark.parametrize("left", DTYPES)
def test_mixed_dtypes_promote_as_in_numpy(isa, left):
    for right in DTYPES:
        a, b = ints(9, 13), ints(13, 19, seed=1)
        a, b = ((abs(x) if t[0] == "u" else x).astype(t) for x, t in ((a, left), (b, right)))
        same(tk.matmul(a, b), a @ b)
        same(tk.gemm(a, b), a @ b)


def test_float16_accumulates_in_float32(isa):
    a = np.ones((20, 6000), "f2")
    same(tk.matmul(a, a.T), np.full((20, 20), 6000, "f2"))
    large = np.array([[60000, 60000, -60000]], "f2")
    same(tk.matmul(large, a[:3, :1]), np.full((1, 1), 60000, "f2"))


@pytest.mark.parametrize("dtype, rtol", [("f4", 1e-5), ("f8", 1e-14)])
@pytest.mark.parametrize("shape", SHAPES)
def test_results_do_not_depend_on_the_thread_count(shape, dtype, rtol):
    m, k, n = SHAPES[shape]
    c = normal(m, n, seed=2, dtype=dtype)
    for a, b in orders(normal(m, k, dtype=dtype), normal(k, n, seed=1, dtype=dtype)):
        results = []
        for count in (1, 2, 3, 7):
            with tk.options(threads=count):
                results.append(tk.gemm(a, b, c.copy(), alpha=0.3, beta=0.7))
        assert all(np.array_equal(result, results[0]) for result in results)
        same(results[0], (0.3 * a.astype("f8") @ b + 0.7 * c).astype(dtype), 10 * rtol)


@pytest.mark.parametrize("shape", SHAPES)
def test_nan_and_infinity_reach_only_their_row_and_column(isa, shape):
    m, k, n = SHAPES[shape]
    a, b = 1 + abs(ints(m, k, dtype="f4")), 1 + abs(ints(k, n, dtype="f4"))
    want = exact(a, b)
    a[-1, -1], b[0, -1] = np.inf, np.nan
    want[-1], want[:, -1] = np.inf, np.nan
    same(tk.matmul(a, b), want)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c16"])
@pytest.mark.parametrize("shape", SHAPES)
def test_beta_zero_never_reads_c(shape, dtype):
    m, k, n = SHAPES[shape]
    a, b, c = (
        ints(m, k, dtype=dtype),
        ints(k, n, seed=1, dtype=dtype),
        np.full((m, n), np.nan, dtype),
    )
    assert tk.gemm(a, b, c, alpha=2.0) is c
    same(c, 2 * exact(a.real, b.real, dtype))


@pytest.mark.parametrize("trans_a, trans_b", list(itertools.product([False, True], repeat=2)))
def test_transposes(trans_a, trans_b):
    a, b = ints(5, 7), ints(7, 3, seed=1)
    stored = (a.T.copy() if trans_a else a), (b.T.copy() if trans_b else b)
    same(tk.gemm(*stored, trans_a=trans_a, trans_b=trans_b), a @ b)


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_an_empty_inner_dimension_only_scales_c(dtype):
    a, b = np.ones((4, 0), dtype), np.ones((0, 6), dtype)
    same(tk.gemm(a, b), np.zeros((4, 6), dtype))
    same(tk.gemm(a, b, np.full((4, 6), 3, dtype), beta=0.5), np.full((4, 6), 1.5, dtype))


@pytest.mark.parametrize("n", [3, 131])
def test_c_may_be_an_operand(n):
    a = ints(n, n)
    want = a @ a.T + 2 * a
    assert tk.gemm(a, a, a, beta=2, trans_b=True) is a
    same(a, want)


def test_c_takes_part_in_promotion():
    a = np.full((2, 3), 100, "i1")
    same(tk.gemm(a, a.T, np.ones((2, 2), "i4"), beta=1), np.full((2, 2), 30001, "i4"))
    same(tk.gemm(a * 1.0, a.T, np.ones((2, 2), "f4"), beta=1), np.full((2, 2), 30001, "f4"))


def test_dtypes_without_kernels_get_numpys_answer():
    a, b, c = ints(3, 4) * (1 + 2j), ints(4, 5), ints(3, 5).astype(complex)
    same(tk.gemm(a, b, c.copy(), alpha=1j, beta=2), 1j * (a @ b) + 2 * c)
    same(tk.gemm(b.astype("g"), b, trans_a=True, alpha=0.5), (b.T @ b / 2).astype("g"))
    big = np.array([[2**70]], object)
    assert tk.gemm(big, big)[0, 0] == 2**140
    same(tk.gemm(b > 0, b > 0, trans_a=True, dtype=int), (b > 0).T.astype(int) @ (b > 0))


@pytest.mark.parametrize(
    "error, message, changes",
    [
        (ValueError, r"\(2, 3\) and \(4, 2\)", {"b": np.ones((4, 2), int)}),
        (ValueError, r"\(2, 3\) and \(3, 4\) with trans_a=True", {"trans_a": True}),
        (ValueError, "a must be a matrix", {"a": np.ones(3, int)}),
        (ValueError, r"c has shape \(4, 2\)", {"c": np.ones((4, 2), int)}),
        (ValueError, "c is read-only", {"c": np.broadcast_to(1, (2, 4))}),
        (ValueError, "needs a matrix c", {"c": None, "beta": 1}),
        (TypeError, "c must be an array", {"c": [[0] * 4] * 2}),
        (TypeError, "cannot store a result of dtype float64", {"a": np.ones((2, 3))}),
        (TypeError, "cannot cast a from float64", {"a": np.ones((2, 3)), "dtype": int}),
        (TypeError, "alpha=0.5 cannot scale", {"alpha": 0.5}),
        (TypeError, "beta=nan cannot scale", {"beta": np.nan}),
        (TypeError, "alpha=1j is complex", {"alpha": 1j}),
        (TypeError, "alpha must be a number", {"alpha": [1, 2]}),
        (TypeError, "masked array", {"a": np.ma.ones((2, 3), int)}),
        (TypeError, "dtype <U", {"a": np.full((2, 3), "1")}),
    ],
)
def test_bad_arguments_are_refused_before_c_is_written(error, message, changes):
    c = np.full((2, 4), 7)
    with pytest.raises(error, match=message):
        tk.gemm(**{"a": np.ones((2, 3), int), "b": np.ones((3, 4), int), "c": c} | changes)
    assert (c == 7).all()


def test_no_operand_is_copied_whole():
    a = LAYOUTS["byte-swapped"](np.ones((3000, 3000), "f2")).T
    b, c = np.ones((3000, 40), "i1"), np.empty((3000, 40), "f4")
    tracemalloc.start()
    with tk.options(threads=2):
        tk.gemm(a, b, c)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 4
    assert (c == 3000).all()


@pytest.mark.parametrize("m, k, n", [(4000, 2**20, 4000), (1, 2**40, 1)])
@isolated(timeout=30)
def test_ctrl_c_stops_a_long_product(m, k, n):
    a, b = np.broadcast_to(1.0, (m, k)), np.broadcast_to(1.0, (k, n))
    interrupt(lambda: tk.matmul(a, b))
    same(tk.matmul(np.eye(3), np.eye(3)), np.eye(3))


@pytest.mark.parametrize("flag", ["trans_a", "trans_b"])
@pytest.mark.parametrize("value", ["N", "T", 111])
def test_the_transpose_codes_of_blas_are_refused(flag, value):
    with pytest.raises(TypeError, match=f"{flag} must be True or False"):
        tk.gemm(np.eye(2), np.eye(2), **{flag: value})
