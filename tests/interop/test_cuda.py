"""The GPU code, held to the CPU's results: on a stand-in for CuPy, and on a GPU if there is one."""

import inspect
import math
import pickle
import sys
import warnings

import numpy as np
import pytest
from autograd.test_gradient_rules import CASES as GRADIENT_CASES
from support import ints, mock_cupy, normal, same
from support.interop_cases import (
    CUBE,
    HOLES,
    LABELS,
    OTHER,
    agree,
    branching,
    check_case,
    each_case,
    results,
    trend,
)

import tensorkit as tk
from tensorkit._core.devices import apply_at
from tensorkit.autograd.dispatch import TensorCall


@pytest.fixture(params=["stand-in", pytest.param("GPU", marks=pytest.mark.gpu)])
def cupy(request, monkeypatch):
    if request.param == "stand-in":
        monkeypatch.setitem(sys.modules, "cupy", mock_cupy)
        return mock_cupy
    module = pytest.importorskip("cupy")
    if not module.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return module


def to_host(tensor):
    assert tensor.device == "cuda"
    return tensor.detach().to("cpu").numpy()


@each_case
def test_every_operation(cupy, name):
    check_case(name, cupy.asarray, lambda result: result.get())


@pytest.mark.parametrize(
    "func",
    [
        lambda v: v[v > 0].std(),
        lambda v: np.maximum.accumulate(v) - np.minimum.accumulate(v),
        lambda v: np.searchsorted(np.sort(v), v[:5], "right") - np.searchsorted(np.sort(v), v[0]),
        lambda v: np.histogram(v, 4, (-2, 2))[0],
        lambda v: np.convolve(v, [1.0, 2, 3], "same")[np.argmax(v)],
        lambda v: np.clip(OTHER[0].T @ v, -1, 1),
        lambda v: np.partition(v, 3)[3],
        lambda v: math.atan2(v[0], v[1]) + math.asinh(v[2]) + abs(v[3]) ** 1.5,
    ],
)
def test_lane_functions(cupy, func):
    for x in CUBE, ints(6, 10, 4):
        with warnings.catch_warnings(action="ignore"):
            agree(tk.map_lanes(func, cupy.asarray(x), axis=1).get(), tk.map_lanes(func, x, axis=1))


def test_only_a_trace_that_needs_values_reads_a_lane(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", mock_cupy)
    monkeypatch.setattr(mock_cupy, "downloads", [])
    x = mock_cupy.asarray(CUBE)
    tk.apply_along_axis(trend, 1, tk.softmax(x, 1))
    assert mock_cupy.downloads == []
    tk.apply_along_axis(branching, 1, x)
    assert mock_cupy.downloads == [10, 10, 10]


def test_a_function_that_needs_the_loop_is_refused_with_the_reason(cupy):
    def noisy(v):
        return v + np.random.rand()

    x = cupy.asarray(CUBE)
    plan = tk.explain(noisy, x)
    assert plan.engine == "loop" and "rand" in plan.reason
    with pytest.raises(RuntimeError) as refusal:
        tk.map_lanes(noisy, x)
    assert plan.reason in str(refusal.value)
    assert tk.explain(trend, x).lanes["batched"] == 60


def _clip_rows(out, lane):
    if lane[0] > 0:
        out[:] = lane


@pytest.mark.parametrize(
    "write",
    [
        lambda x, y, i: tk.dim_apply2(_clip_rows, x, y, axis=1),
        lambda x, y, i: tk.put_along_axis(x, i, y, 1),
        lambda x, y, i: tk.put_along_axis(x, i[0, 0], 7, None),
        lambda x, y, i: tk.add_along_axis(x, i, y, 1),
        lambda x, y, i: tk.cumsum(x, 1, out=x),
        lambda x, y, i: tk.gemm(y[0], y[1, :4], x[0], alpha=2, beta=3),
    ],
)
def test_writes(cupy, write):
    want, got = CUBE.copy(), cupy.asarray(CUBE)
    write(want, OTHER, LABELS)
    write(got, cupy.asarray(OTHER), cupy.asarray(LABELS))
    agree(got.get(), want)


def test_no_lanes(cupy):
    x = np.ones((0, 5))
    same(tk.sum(cupy.asarray(x), axis=0).get(), x.sum(0))
    same(tk.map_lanes(np.cumsum, cupy.asarray(x)).get(), x)


@pytest.mark.parametrize(
    ("func", "error", "message"),
    [
        (lambda x, up: tk.add(x, CUBE), ValueError, "'cpu' and 'cuda'"),
        (lambda x, up: tk.exp(CUBE, out=x), ValueError, "'cpu' and 'cuda'"),
        (lambda x, up: tk.conv2d(x, np.ones((1, 6, 1, 1))), ValueError, "'cpu' and 'cuda'"),
        (lambda x, up: tk.asarray(x) * tk.tensor(CUBE), ValueError, "'cpu' and 'cuda'"),
        (lambda x, up: tk.take_along_axis(x, up(LABELS), 2), IndexError, "out of bounds"),
        (lambda x, up: tk.put_along_axis(x, up(LABELS), 0, 2), IndexError, "out of bounds"),
        (lambda x, up: tk.asarray(x)[:, [0, 10]], IndexError, "out of bounds"),
        (lambda x, up: tk.asarray(x).__setitem__(up(LABELS - 9), 0), IndexError, "out of bounds"),
        (lambda x, up: tk.bincount(up(LABELS - 1)), ValueError, "negative"),
        (lambda x, up: tk.rankdata(up(HOLES), nan_policy="raise"), ValueError, "nan"),
        (lambda x, up: tk.quantile(x, 0.5, method="inverted_cdf", weights=x * x), TypeError, "GPU"),
        (lambda x, up: tk.matmul(x, x), ValueError, "inner dimensions"),
        (lambda x, up: tk.max_pool2d(x, 20), ValueError, "kernel_size"),
        (lambda x, up: np.asarray(tk.asarray(x)), TypeError, r"to\('cpu'\)"),
        (lambda x, up: tk.asarray(x).to("tpu"), ValueError, "'cpu' or 'cuda'"),
    ],
)
def test_bad_input(cupy, func, error, message):
    x = cupy.asarray(CUBE)
    with pytest.raises(error, match=message):
        func(x, cupy.asarray)
    same(x.get(), CUBE)


@pytest.mark.parametrize(
    "create",
    [
        lambda **kw: tk.tensor([1.0, 2.0], **kw),
        lambda **kw: tk.zeros((2, 3), pad_rows=True, **kw),
        lambda **kw: tk.ones(3, "f4", **kw),
        lambda **kw: tk.full_like(CUBE, 2, **kw),
        lambda **kw: tk.arange(4.0, **kw),
        lambda **kw: tk.linspace(0, 1, **kw),
        lambda **kw: tk.eye(3, **kw),
        lambda **kw: tk.rand(3, rng=0, **kw),
        lambda **kw: tk.randn(3, rng=0, **kw),
    ],
)
def test_creation(cupy, create):
    t = create(device="cuda", requires_grad=True)
    same(to_host(t), create())
    t.sum().backward()
    same(to_host(t.grad), to_host(tk.ones_like(t)))


def test_a_tensor_on_the_gpu(cupy):
    t = tk.tensor([1.0, 2.0]).to("cuda")
    assert t.to("cuda") is t
    assert repr(t) == "Tensor([1., 2.], device='cuda')"
    t[0] = 5
    t += 1
    same(to_host(pickle.loads(pickle.dumps(t))), [6.0, 3.0])
    same(to_host(tk.tensor(t).fill(0)), [0.0, 0.0])
    assert t.tolist() == [6.0, 3.0]


def test_gradients_cross_devices(cupy):
    x = tk.tensor([1.0, 2.0], requires_grad=True)
    (x.to("cuda") ** 2).to("cpu").backward([1, 10])
    same(x.grad, [2.0, 40.0])


def test_overwriting_a_saved_value_is_noticed(cupy):
    x, scale = tk.ones(3, requires_grad=True, device="cuda"), cupy.asarray(np.ones(3))
    y = (x * scale).sum()
    scale[0] = 2
    with pytest.raises(RuntimeError, match="overwritten"):
        y.backward()


@pytest.mark.parametrize(("name", "func", "arrays"), GRADIENT_CASES)
def test_every_gradient(cupy, monkeypatch, name, func, arrays):
    def differentiate(device):
        leaves = [tk.tensor(x, requires_grad=True, device=device) for x in arrays]
        result = func(*leaves)
        result.backward(tk.tensor(normal(*result.shape), device=device))
        return [result, *(leaf.grad for leaf in leaves)]

    def with_constants_moved(call, value, unwrap=TensorCall._unwrap):
        return unwrap(call, tk.tensor(value, device="cuda") if type(value) is np.ndarray else value)

    expected = differentiate("cpu")
    monkeypatch.setattr(TensorCall, "_unwrap", with_constants_moved)
    for got, want in zip(differentiate("cuda"), expected, strict=True):
        same(to_host(got), want.detach(), rtol=1e-11)


def test_without_cupy_or_a_gpu(monkeypatch):
    t = tk.ones(2)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match="pip install cupy"):
        t.to("cuda")
    monkeypatch.setitem(sys.modules, "cupy", mock_cupy)
    monkeypatch.setattr(mock_cupy.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="GPU"):
        t.to("cuda")
    assert (t.device, t.tolist()) == ("cpu", [1, 1])


def test_the_stand_in_offers_only_what_cupy_does():
    """This needs CuPy, but no GPU."""
    cupy = pytest.importorskip("cupy")
    others = vars(cupy.linalg) | vars(cupy.lib.stride_tricks)
    for name in mock_cupy.ATTRIBUTES + mock_cupy.METHODS:
        assert hasattr(cupy.ndarray, name)
    special = pytest.importorskip("cupyx.scipy.special")
    assert all(hasattr(cupy, name) or hasattr(special, name) for name in mock_cupy.UFUNCS)
    for name, parameters in mock_cupy.SIGNATURES.items():
        if inspect.isfunction(func := getattr(cupy, name, None) or others[name]):
            assert set(parameters) <= inspect.signature(func).parameters.keys()


def test_fractions_are_not_added_to_integers(cupy):
    x, indices = cupy.asarray(np.zeros((2, 3), int)), cupy.asarray(np.zeros((2, 1), int))
    for values in (0.5, cupy.asarray(np.full((2, 1), 0.5))):
        with pytest.raises(TypeError, match="float64"):
            tk.add_along_axis(x, indices, values, 1)


def test_a_tuple_index_reaches_cupy_only_through_its_own_ufunc(cupy):
    x, index = cupy.asarray(np.zeros((2, 2))), cupy.asarray(np.array([1, 1]))
    with pytest.raises(TypeError):
        np.add.at(x, (index, index), 1.0)
    apply_at(np.add, x, (index, index), 1.0)
    same(x.get(), [[0.0, 0], [0, 2]])


@pytest.mark.parametrize("ufunc", [np.floor_divide, np.remainder, np.divmod, np.fmod])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i8", "u8"])
def test_whole_division_has_numpys_bits(cupy, ufunc, dtype):
    values = [0, 1, 3, 10, 2**62 + 1, 2**63 - 1]
    if dtype[0] == "f":
        values = [0.0, 0.1, 0.3, 1, 7.5, 6e4, np.inf, np.nan, *normal(20)]
    values = np.array(values, dtype)
    a, b = np.meshgrid(*[np.concatenate([values, -values])] * 2)
    with np.errstate(all="ignore"):
        found = tk.map_lanes(lambda v, w: ufunc(v, w), cupy.asarray(a), cupy.asarray(b))
        for got, want in zip(results(found), results(ufunc(a, b)), strict=True):
            same(got.get(), want)
            same(np.signbit(got.get())[want == 0], np.signbit(want)[want == 0])


def test_a_partition_puts_nan_last(cupy):
    parts = tk.map_lanes(lambda v: np.partition(v, 3), cupy.asarray(HOLES), axis=1).get()
    same(parts[:, 3], np.sort(HOLES, axis=1)[:, 3])
    same(np.sort(parts[:, :3], axis=1), np.sort(HOLES, axis=1)[:, :3])


def test_a_ufunc_that_cupy_lacks_is_named(cupy):
    with pytest.raises(RuntimeError, match="spacing, which CuPy lacks"):
        tk.map_lanes(lambda v: np.spacing(v), cupy.asarray(CUBE))


def test_a_failure_of_the_device_is_not_blamed_on_the_function(monkeypatch):
    def fail(*args):
        raise OSError("the GPU is gone")

    monkeypatch.setitem(sys.modules, "cupy", mock_cupy)
    monkeypatch.setattr("tensorkit.interop.cupy.functions.evaluate", fail)
    with pytest.raises(OSError, match="gone"):
        tk.explain(trend, mock_cupy.asarray(CUBE))
