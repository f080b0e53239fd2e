"""The functions that make Tensors, and the cache of freed buffers behind them."""

import numpy as np
import pytest
from support import DTYPES, LAYOUTS, cap_memory, ints, isolated, same

import tensorkit as tk
from tensorkit._kernels import memory


def address(x):
    return np.asarray(x).ctypes.data


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), 5, (0, 3), (3, 7), [2, 3, 17], (701, 1003)])
@pytest.mark.parametrize("pad_rows", [False, True])
def test_filled_tensors(shape, dtype, pad_rows):
    for name, values in (("full", (3,)), ("zeros", ()), ("ones", ())):
        want = getattr(np, name)(shape, *values, dtype)
        made = getattr(tk, name)(shape, *values, dtype, pad_rows=pad_rows)
        alike = getattr(tk, f"{name}_like")(want, *values, pad_rows=pad_rows)
        for t in (made, alike, tk.empty_like(made, pad_rows=pad_rows).fill(want.max(initial=0))):
            assert type(t) is tk.Tensor and not t.is_view
            same(t, want)
            assert address(t) % 64 == 0
            if pad_rows:
                assert all(stride % 64 == 0 for stride in t.strides[:-1])
            else:
                assert t.numpy().flags.c_contiguous


@pytest.mark.parametrize("dtype", ["u1", "f2", "i4", "f8"])
def test_the_parallel_fill_stays_inside_an_odd_stretch(dtype, isa, threads):
    want = np.zeros(700_013, dtype)
    t = tk.tensor(want)
    t[3:-5].fill(77)
    want[3:-5] = 77
    same(t, want)


def test_full_takes_the_dtype_and_shape_of_its_value():
    same(tk.full(3, 7), np.full(3, 7))
    same(tk.full(3, np.float32(-0.0)).numpy().view("u4"), np.full(3, 2**31, "u4"))
    same(tk.full((2, 3), [1.0, 2.0, 3.0], pad_rows=True), [[1.0, 2.0, 3.0]] * 2)
    with pytest.raises(OverflowError):
        tk.full(3, 300, "u1")


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_tensor_copies_and_asarray_shares(layout):
    x = layout(ints(4, 5))
    copy, view = tk.tensor(x), tk.asarray(x)
    same(copy, x)
    assert copy.dtype.isnative and copy.strides == (40, 8) and address(copy) % 64 == 0
    assert not copy.is_view and not np.shares_memory(copy, x)
    assert view.is_view and address(view) == address(x) and view.strides == x.strides
    same(view + 1, x + 1)


def test_tensor_of_python_values():
    same(tk.tensor([[1, 2], [3, 4]]), [[1, 2], [3, 4]])
    same(tk.tensor(True), True)
    same(tk.tensor([1, 2], "f2"), np.float16([1, 2]))
    same(tk.tensor([tk.tensor(1.5), tk.tensor(2.5)]), [1.5, 2.5])
    assert address(tk.asarray([1.0, 2.0])) % 64 == 0


def test_asarray_copies_only_to_change_the_dtype():
    t, x = tk.ones(3), np.ones(3)
    assert tk.asarray(t) is t and tk.asarray(t, float) is t
    assert np.shares_memory(tk.asarray(x, "f8"), x)
    same(tk.asarray(x, "i1"), np.ones(3, "i1"))


def test_ranges_and_eye():
    for args in ((5,), (2, 9, 3), (0.5, -1, -0.25), (3, 3)):
        same(tk.arange(*args), np.arange(*args))
    same(tk.arange(4, dtype="f4"), np.arange(4, dtype="f4"))
    same(tk.linspace(0, 1, 7, endpoint=False), np.linspace(0, 1, 7, endpoint=False))
    same(tk.linspace(tk.tensor(0.0), 9, 4, dtype="i2"), np.int16([0, 3, 6, 9]))
    for args in ((3,), (0,), (2, 5, 1), (5, 2, -1), (3, 3, 7), (3, 4, -7, "?")):
        same(tk.eye(*args, pad_rows=True), np.eye(*args))
    assert address(tk.arange(9)) % 64 == address(tk.linspace(0, 1)) % 64 == 0


@pytest.mark.parametrize("pad_rows", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_random_values_are_those_of_the_generator(dtype, pad_rows):
    ours, theirs = np.random.default_rng(3), np.random.default_rng(3)
    same(tk.rand((4, 5), dtype, rng=ours, pad_rows=pad_rows), theirs.random((4, 5), dtype))
    same(tk.randn((), dtype, rng=ours, pad_rows=pad_rows), theirs.standard_normal((), dtype))


def test_random_halves_stay_below_one():
    assert tk.rand(100_000, "f2", rng=0).numpy().max() < 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tk.zeros((3, -1)), ValueError, "negative"),
        (lambda: tk.ones((3, -1), pad_rows=True), ValueError, "negative"),
        (lambda: tk.zeros((2**32, 2**32)), ValueError, "overflows"),
        (lambda: tk.empty(2**61 + 1), ValueError, "overflows"),
        (lambda: tk.zeros(2.5), TypeError, "integer"),
        (lambda: tk.tensor([[1, 2], [3]]), ValueError, "inhomogeneous"),
        (lambda: tk.tensor([1j]), TypeError, "complex128"),
        (lambda: tk.tensor(["a"]), TypeError, "U1"),
        (lambda: tk.asarray(np.array([None])), TypeError, "object"),
        (lambda: tk.asarray(np.ma.array([1.0])), TypeError, "mask"),
        (lambda: tk.tensor([1], requires_grad=True), TypeError, "floating dtype, got int64"),
        (lambda: tk.rand(3, int), TypeError, "floating dtype"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("n", [1 << 17, 1 << 23])
def test_a_freed_buffer_is_reused_but_never_shows_through(n):
    tk.empty_cache()
    first = tk.ones(n)
    where = address(first)
    del first
    assert memory.cached_bytes() == 8 * n
    second = tk.zeros(n)
    assert address(second) == where and not second.any()
    assert memory.cached_bytes() == 0


def test_kernel_results_share_the_cache_and_own_their_data():
    tk.empty_cache()
    result = tk.im2col(np.ones((1, 512, 256)), 1)
    assert type(result) is np.ndarray and result.flags.owndata
    result.resize(1 << 18, refcheck=False)
    assert result.sum() == 1 << 17
    del result
    assert memory.cached_bytes() == 3 << 20
    tk.empty_cache()
    assert memory.cached_bytes() == 0


def test_the_cache_is_bounded():
    tk.empty_cache()
    untouched = [tk.empty(100 << 20, "u1") for _ in range(7)]
    untouched.clear()
    assert 0 < memory.cached_bytes() <= memory.cache_limit == 512 << 20
    tk.empty_cache()
    small = [tk.empty(1 << 16, "u1") for _ in range(100)]
    small.clear()
    assert memory.cached_bytes() == 64 << 16
    tk.empty_cache()


@isolated()
def test_huge_zeros_are_lazy_and_too_much_is_a_memory_error():
    cap_memory()
    assert tk.zeros(2**31, "u1")[-1] == 0
    with pytest.raises(MemoryError):
        tk.ones(2**40)


def test_eye_takes_an_unsigned_diagonal():
    same(tk.eye(3, k=np.uint8(1)).numpy(), np.eye(3, k=1))


def test_a_range_is_copied_like_a_list():
    assert not tk.asarray(range(3)).is_view


def test_a_lazy_prototype_is_not_computed():
    da = pytest.importorskip("dask.array")
    lazy = da.ones(3, dtype="f4").map_blocks(pytest.fail, meta=np.empty(0, "f4"))
    same(tk.zeros_like(lazy), np.zeros(3, "f4"))
