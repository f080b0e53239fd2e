"""The Tensor object, and how it passes to and from other libraries."""

import copy
import gc
import inspect
import operator
import pickle
import pickletools
import subprocess
import sys
from collections import deque
from pathlib import Path

import numpy as np
import pytest
from support import DTYPES, ints, same

import tensorkit as tk
from tensorkit._core.declarations import declarations


def same_tensor(got, want, rtol=0.0):
    assert type(got) is tk.Tensor
    same(got, want, rtol)


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (2, 0, 4)])
def test_attributes(shape):
    x = ints(*shape, dtype="f4")
    t = tk.tensor(x)
    for name in "shape ndim size dtype itemsize nbytes strides".split():
        assert getattr(t, name) == getattr(x, name)
    assert (t.is_scalar, t.is_vector, t.is_matrix) == (x.ndim == 0, x.ndim == 1, x.ndim == 2)
    assert t.tolist() == x.tolist()
    same_tensor(t.T, x.T)


def test_device():
    t = tk.ones(2)
    assert t.device == "cpu" and t.to("cpu") is t
    with pytest.raises(ValueError, match="tpu"):
        t.to("tpu")


@pytest.mark.parametrize(
    "key", [1, (2, -1), np.s_[::-1, 1:], np.s_[None, ..., 0], [0, 2], ([0, 1], [3, 1]), ...]
)
def test_get_and_set(key):
    x = ints(3, 4)
    t = tk.tensor(x)
    same_tensor(t[key], x[key])
    assert t[key].is_view == np.shares_memory(x[key], x)
    t[key] = x[key] = 9
    same(t, x)


def test_tensors_as_indices_and_values():
    t = tk.arange(5.0)
    same_tensor(t[t > 2], [3.0, 4.0])
    same_tensor(t[tk.tensor(1) : tk.tensor(3)], [1.0, 2.0])
    t[tk.tensor([0, 1])] = t[3:]
    t[2], t[3] = t[3], t[2]
    same(t, [3.0, 4.0, 3.0, 2.0, 4.0])


def test_indices_are_checked():
    t = tk.zeros((2, 3), pad_rows=True)
    for key in (2, (0, 3), (0, -4), (0, 0, 0)):
        with pytest.raises(IndexError):
            t[key]
        with pytest.raises(IndexError):
            t[key] = 1
    assert not t.any()


def test_views_share_memory_and_copies_do_not():
    t = tk.zeros((2, 3))
    for view in (t[1], t.T, t.reshape(3, 2), t.reshape((-1,)), t.transpose(1, 0), t.detach()):
        assert view.is_view and np.shares_memory(view, t)
    for other in (t.copy(), copy.copy(t), copy.deepcopy(t), t.astype("f8"), t.T.reshape(6), +t):
        assert not other.is_view and not np.shares_memory(other, t)
    same_tensor(tk.transpose(t), np.zeros((3, 2)))
    assert type(tk.transpose(np.ones((2, 3)))) is np.ndarray
    with pytest.raises(TypeError, match="complex64"):
        t.astype("c8")


def test_fill_touches_only_the_view():
    t = tk.zeros((600, 600))
    assert t[100:500].fill(2).is_view
    t[:, ::2].fill(1)
    want = np.zeros((600, 600))
    want[100:500], want[:, ::2] = 2, 1
    same(t, want)
    with pytest.raises(ValueError, match="scalar"):
        t.fill([1, 2])
    with pytest.raises(ValueError, match="read-only"):
        tk.asarray(np.frombuffer(bytes(1 << 20))).fill(1)


BINARY = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift lt le eq ne gt ge"


@pytest.mark.parametrize("name", BINARY.split())
def test_operators(name):
    func = getattr(operator, name)
    a, b = np.abs(ints(3, 3, dtype="i4")) + 1, np.abs(ints(3, seed=1, dtype="i2")) + 1
    for pair in ((tk.tensor(a), tk.tensor(b)), (a, tk.tensor(b)), (tk.tensor(a), b.tolist())):
        same_tensor(func(*pair), func(a, b if not isinstance(pair[1], list) else pair[1]))
    if name != "matmul":
        same_tensor(func(2, tk.tensor(b)), func(2, b))


@pytest.mark.parametrize("exponent", [2, 0.5, -1, 3])
def test_powers_of_special_values_are_an_ndarrays(exponent):
    x = np.array([-np.inf, -2, -0.0, 0, 3, np.inf, np.nan])
    with np.errstate(all="ignore"):
        same_tensor(tk.tensor(x) ** exponent, x**exponent)


def test_operators_in_place_write_to_the_same_memory():
    x = np.ones((2, 2))
    t = original = tk.asarray(x)
    t += 1
    t @= t
    x -= t / 4
    assert t is original and type(x) is np.ndarray
    same(x, np.full((2, 2), 6.0))


@pytest.mark.parametrize("shape", [(2,), (2, 2), (2, 2, 2)])
@pytest.mark.parametrize("kind", [list, np.array, tk.tensor])
def test_matmul_in_place_refuses_a_vector(shape, kind):
    for x in np.ones(shape), tk.ones(shape):
        with pytest.raises(ValueError, match="matrix multiplication"):
            x @= kind([1.0, 2.0])
        same(x, np.ones(shape))


@pytest.mark.parametrize("name", "sum prod mean var std min max argmin argmax any all".split())
def test_reduction_methods(name):
    x = ints(4, 5)
    for args, kwargs in (((), {}), ((0,), {}), ((), {"axis": -1, "keepdims": True})):
        want = getattr(x, name)(*args, **kwargs)
        same_tensor(getattr(tk.tensor(x), name)(*args, **kwargs), want, 1e-12)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("argsort", (0,)),
        ("clip", (None, 1)),
        ("copy", ("F",)),
        ("diagonal", (1,)),
        ("dot", (np.arange(4),)),
        ("flatten", ()),
        ("flatten", ("F",)),
        ("repeat", (2, 1)),
        ("round", (1,)),
        ("swapaxes", (0, 1)),
        ("take", ([2, 0], 1)),
        ("trace", ()),
    ],
)
def test_methods_of_an_ndarray(name, args):
    x = ints(3, 4) / 7
    got, want = getattr(tk.tensor(x), name)(*args), getattr(x, name)(*args)
    same_tensor(got, want)
    assert got.strides == want.strides and got.is_view == np.shares_memory(want, x)


def test_sorting_and_searching_methods():
    t = tk.tensor([3, 0, 1])
    same_tensor(t.nonzero()[0], [0, 2])
    assert t.sort() is None and t.tolist() == [0, 1, 3]
    same_tensor(t.searchsorted(2), 2)
    with pytest.raises(ValueError, match="two axes"):
        t.mT  # noqa: B018


PUBLIC = """T all any argmax argmin argsort astype backward clip copy cumprod cumsum detach device
    diagonal dot dtype fill flatten grad is_matrix is_scalar is_vector is_view item itemsize mT max
    mean min nbytes ndim nonzero numpy prod ravel repeat requires_grad requires_grad_ reshape round
    searchsorted shape size sort squeeze std strides sum swapaxes take to tolist trace transpose var
    zero_grad""".split()


def test_the_public_attributes_are_these_and_are_documented():
    assert [name for name in dir(tk.Tensor) if not name.startswith("_")] == PUBLIC
    assert all(getattr(tk.Tensor, name).__doc__ for name in PUBLIC)
    assert list(inspect.signature(tk.ones(1).sum).parameters)[:2] == ["axis", "dtype"]


def test_python_values():
    t = tk.tensor([[1.5, 2.0]])
    assert (t[0, 0].item(), float(t[0, 0]), int(t[0, 1]), bool(t[0, 1])) == (1.5, 1.5, 2, True)
    assert f"{t[0, 0]:.2f}" == "1.50" and "abc"[tk.tensor(1)] == "b"
    assert len(t) == 1 and [v.item() for v in t[0]] == [1.5, 2.0] and 2 in t and 3 not in t
    assert {t: 1}[t] == 1 and round(t.mean(), 1) == 1.8
    with pytest.raises(ValueError):
        bool(t)
    with pytest.raises(TypeError):
        iter(t[0, 0])


def test_repr():
    assert repr(tk.eye(2, dtype="i1")) == "Tensor([[1, 0],\n        [0, 1]], dtype=int8)"
    assert repr(tk.tensor(1.5, requires_grad=True)) == "Tensor(1.5, requires_grad=True)"
    assert str(tk.arange(3)) == "[0 1 2]"


EXPORTS = [tk.Tensor.numpy, np.asarray, memoryview, np.from_dlpack, operator.itemgetter(...)]


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("n", [50, 500_000])
def test_exported_memory_is_shared_and_outlives_its_tensor(export, n):
    t = tk.arange(float(n))
    view = export(t)
    t[0] = 7
    del t
    gc.collect()
    others = [tk.full(n, -1.0) for _ in range(8)]
    same(view, np.r_[7, 1.0:n])
    assert len(others) == 8


@pytest.mark.parametrize("dtype", DTYPES)
def test_buffer_protocol(dtype):
    t = tk.ones((3, 5), dtype, pad_rows=True)
    view = memoryview(t)
    assert (view.shape, view.strides, np.dtype(view.format)) == (t.shape, t.strides, t.dtype)
    assert not view.readonly and view.tobytes() == np.ones((3, 5), dtype).tobytes()


def test_a_refused_buffer_leaks_nothing():
    t = tk.ones((3, 5), pad_rows=True)
    references = sys.getrefcount(t), sys.getrefcount(t._array)
    for _ in range(100):
        memoryview(t).release()
        with pytest.raises(ValueError, match="contiguous"):
            np.frombuffer(t)
    assert (sys.getrefcount(t), sys.getrefcount(t._array)) == references


def test_a_cython_memoryview_takes_a_tensor():
    from tensorkit._kernels.fill import fill

    t = tk.zeros(3, "u1")
    fill(t, b"\5", 1)
    same(t, np.uint8([5, 5, 5]))


def test_array_honours_dtype_and_copy():
    t = tk.ones(3)
    assert not np.shares_memory(np.array(t), t)
    same(t.__array__("i1"), np.ones(3, "i1"))
    with pytest.raises(ValueError):
        t.__array__("i1", copy=False)


def test_dlpack_both_ways_with_pytorch():
    torch = pytest.importorskip("torch")
    t = tk.zeros((2, 3), "f4", pad_rows=True)
    torch.from_dlpack(t)[1, 2] = 5
    assert t[1, 2] == 5
    theirs = torch.zeros(2, 3).T
    ours = tk.from_dlpack(theirs)
    theirs[2, 1] = 4
    same(ours, theirs.numpy())


def test_numpy_calls_reach_our_operations(monkeypatch, request):
    tk.empty_cache()  # Where each call goes is remembered.
    request.addfinalizer(tk.empty_cache)
    monkeypatch.setattr(declarations["matmul"], "function", lambda a, b: np.array([1]))
    monkeypatch.setattr(declarations["sum"], "function", lambda a, axis=None: np.array([2]))
    t = tk.ones(3)
    same_tensor(np.matmul(t, t), [1])
    same_tensor(np.sum(t, axis=0), [2])
    same_tensor(np.sum(t, initial=5), 8.0)  # What ours does not take goes to NumPy.


def test_other_numpy_functions_work_on_tensors():
    x = ints(4, 4) + 9 * np.eye(4)
    t = tk.tensor(x)
    same_tensor(np.concatenate(deque([t, x, t])), np.concatenate([x] * 3))
    same_tensor(np.block([[t, t]]), np.block([[x, x]]))
    same_tensor(np.linalg.qr(t).R, np.linalg.qr(x).R)
    same_tensor(np.split(t, 2)[1], x[2:])
    same_tensor(np.add.reduce(t), x.sum(0))
    same_tensor(np.divmod(t, 2)[1], x % 2)
    same_tensor(np.zeros(2, like=t), np.zeros(2))
    assert np.allclose(t, x) is True and np.shape(t) == (4, 4)
    assert type(np.fft.fft(t)) is np.ndarray  # No Tensor is complex.


def test_lane_functions_take_and_return_tensors():
    x, seen = ints(3, 4), []
    t = tk.tensor(x)
    same_tensor(tk.apply_along_axis(np.diff, 0, t), np.diff(x, axis=0))
    same_tensor(np.apply_along_axis(lambda v, log: log.append(v) or 1, 1, t, seen), [1, 1, 1])
    same(seen, x)
    low, product = tk.map_lanes(lambda v, w: (v.min(), v * w), t, x)
    same_tensor(low, x.min(1))
    same_tensor(product, x * x)
    assert tk.map_lanes(np.cumsum, x, out=t) is t
    tk.dim_apply2(lambda out, lane: out.__setitem__(..., lane[::-1]), t, x)
    same(t, x[:, ::-1])
    assert tk.explain(np.sum, t.requires_grad_()).engine == tk.explain(np.sum, x).engine


def test_out_is_returned_as_it_was_given():
    t, out, plain = tk.ones((2, 2)), tk.empty((2, 2)), np.empty((2, 2))
    assert np.add(t, t, out=out) is out and tk.gemm(t, t, out) is out
    assert tk.matmul(t, t, out=plain) is plain and np.cumsum(t, 0, None, out) is out
    same(plain, np.full((2, 2), 2.0))


def test_row_padding_never_reaches_a_result():
    a, b = -1 - np.abs(ints(5, 4)), 1 + np.abs(ints(4, 7))
    padded = tk.zeros((5, 7), pad_rows=True)
    tk.gemm(tk.tensor(a), tk.tensor(b), padded)
    same(padded, a @ b)
    same(padded.max(), (a @ b).max())
    same(padded.mean(), (a @ b).mean(), rtol=1e-12)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_holds_only_the_visible_values(protocol):
    big = ints(500, 500)
    blob = pickle.dumps(tk.tensor(big)[:2, ::100].requires_grad_(), protocol)
    assert len(blob) < 1000 and b"autograd" not in blob
    loaded = pickle.loads(blob)
    assert loaded.requires_grad and not loaded.is_view and loaded.numpy().ctypes.data % 64 == 0
    same_tensor(loaded.detach(), big[:2, ::100])


class Parameter(tk.Tensor):
    pass


def test_a_subclass_pickles_with_its_attributes():
    bias = Parameter([1.0])
    bias.name = "bias"
    loaded = pickle.loads(pickle.dumps(bias))
    assert (type(loaded), loaded.name, loaded.tolist()) == (Parameter, "bias", [1.0])


def test_pickles_name_nothing_private():
    blob = pickle.dumps([tk.ones(2), tk.zeros, tk.tensor, tk.randn, tk.no_grad, tk.Tensor.sum], 2)
    names = [name for code, name, _ in pickletools.genops(blob) if code.name == "GLOBAL"]
    ours = {name.split()[0] for name in names if name.startswith("tensorkit")}
    assert ours == {"tensorkit"}


def test_a_stored_pickle_of_format_1_loads_in_a_new_interpreter():
    path = Path(__file__).with_name("tensor_format_1.pickle")
    script = f"import pickle; print(repr(pickle.load(open({str(path)!r}, 'rb'))))"
    shown = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert shown == "Tensor([[ 1.5, -2. ,  3. ]], dtype=float32, requires_grad=True)\n"


def test_a_pickle_of_a_later_format_is_refused():
    state = tk.ones(1).__getstate__() | {"version": 2}
    with pytest.raises(ValueError, match="format 2"):
        tk.Tensor.__new__(tk.Tensor).__setstate__(state)


@pytest.mark.parametrize(
    "mix",
    [
        operator.add,
        operator.matmul,
        operator.lt,
        lambda a, b: np.concatenate([a, b]),
        lambda a, b: np.where(np.eye(3, dtype=bool), a, b),
    ],
)
def test_tensors_mix_with_dask_arrays(mix):
    da = pytest.importorskip("dask.array")
    x, y = ints(3, 3).astype(float), np.arange(9.0).reshape(3, 3)
    lazy = da.from_array(x, chunks=2)
    same(mix(lazy, tk.tensor(y)).compute(), mix(x, y))
    same(mix(tk.tensor(y), lazy).compute(), mix(y, x))
    with pytest.raises(RuntimeError, match="would drop that gradient"):
        mix(lazy, tk.tensor(y, requires_grad=True))


@pytest.mark.parametrize("mix", [operator.sub, operator.lt, operator.eq, np.maximum])
@pytest.mark.parametrize("shape", [(), (3,), (2, 1), (2, 3)])
def test_tensors_mix_with_frames(shape, mix):
    pd = pytest.importorskip("pandas")
    x, frame = ints(*shape), pd.DataFrame(ints(2, 3, seed=1), columns=list("abc"))
    pd.testing.assert_frame_equal(mix(tk.tensor(x), frame), mix(x, frame))
    pd.testing.assert_frame_equal(mix(frame, tk.tensor(x)), mix(frame, x))
    with pytest.raises(RuntimeError, match="would drop that gradient"):
        frame - tk.tensor(x, requires_grad=True)


@pytest.mark.parametrize("mix", [operator.add, operator.mul, operator.matmul])
def test_a_sparse_operand_is_not_taken_for_a_scalar(mix):
    sparse = pytest.importorskip("scipy.sparse")
    with pytest.raises(TypeError, match="sparse"):
        mix(tk.ones((2, 2)), sparse.csr_array(np.eye(2)))
