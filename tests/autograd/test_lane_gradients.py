"""Gradients of lane functions against finite differences, and what they refuse."""

import gc
import math
import re
import subprocess
import sys
import warnings
import weakref
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support import normal, same
from support.lane_families import FUSED

import tensorkit as tk
from tensorkit.autograd.lane_gradients import backward, steps
from tensorkit.lanes.graph import primitives
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node, Primitive
from tensorkit.lanes.tracer.trace import Untraceable

RAMP = np.linspace(0.5, 2, 12)


def leaf(values, dtype=None):
    return tk.tensor(values, dtype, requires_grad=True)


def check(call, *arrays, engine="auto"):
    """Compare the slope of ``call(*arrays)`` along a random direction in each array."""

    def loss(*operands):
        results = call(*operands)
        results = results if isinstance(results, tuple) else (results,)
        return sum((y * normal(*y.shape, seed=7 + i)).sum() for i, y in enumerate(results))

    leaves = list(map(leaf, arrays))
    with tk.options(engine=engine):
        total = loss(*leaves)
        total.backward()
    assert_allclose(total.item(), loss(*arrays), rtol=1e-9)
    for i, (array, tensor) in enumerate(zip(arrays, leaves, strict=True)):
        step = 1e-7 * normal(*array.shape, seed=20 + i)
        ends = [loss(*arrays[:i], array + each, *arrays[i + 1 :]) for each in (step, -step)]
        found = 0 if tensor.grad is None else np.vdot(tensor.grad.numpy(), step)
        assert_allclose(found, (ends[0] - ends[1]) / 2, rtol=1e-5, atol=1e-12)


def gradient(func, values, engine="auto"):
    x = leaf(values, float)
    with tk.options(engine=engine):
        tk.map_lanes(func, x).sum().backward()
    return x.grad


def layer_norm(v, w, b):
    return (v - v.mean()) / np.sqrt(v.var() + 1e-5) * w + b


def smooth(v, w):
    out = np.empty_like(v)
    out[0] = v[0]
    for i in range(1, len(v)):
        out[i] = w[0] * v[i] + (1 - w[0]) * out[i - 1]
    return out


def overwrites(v, w):
    out = v * 1
    out[[3, 1, 3]] = w[:3]
    out[v.argmax()] = v[0] * w[4]
    np.add.at(out, [0, 0, 5], v[:3])
    return out


def branches(v, w):
    if v[0] > 0.5:
        return v * w
    return np.sin(v) + w[0] if v[1] > 0 else np.zeros(12)


UNARY = """negative positive absolute fabs square sqrt cbrt reciprocal exp exp2 expm1 log log2 log10
    log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh sign floor ceil trunc rint
    degrees radians rad2deg deg2rad conjugate""".split()
BINARY = """add subtract multiply divide power float_power remainder fmod floor_divide maximum
    minimum fmax fmin hypot arctan2 logaddexp copysign""".split()
UFUNCS = [
    *(getattr(np, name) for name in UNARY + BINARY),
    *(getattr(special, name) for name in "erf erfc ndtr expit logit log_expit entr xlogy".split()),
]

STEPS = {
    "slices": lambda v, w: v[::-2] * w[1::2] + v[3:9] * v[-1],
    "concatenate": lambda v, w: np.concatenate([v[:3], [1.0, w[0]], w * v]),
    "take": lambda v, w: v[[0, 5, 5, 2, 9, 1, 1, 7] * 3].sum() * w[np.argsort(v)],
    "put": overwrites,
    "sum of parts": lambda v, w: (v.reshape(3, 4) * w[:4]).sum(0),
    "max of parts": lambda v, w: (v * w).reshape(3, 4).max(1),
    "extremes": lambda v, w: (v.max() - (v * w).min()) * w,
    "prod": lambda v, w: (v + w).prod(),
    "mask": lambda v, w: (v * w)[v > v.min()].mean() + v[v < v.max()].std(),
    "cumsum": lambda v, w: np.cumsum(v * w),
    "cumprod": lambda v, w: np.cumprod(v * w),
    "running max": lambda v, w: np.maximum.accumulate(v * w),
    "sort": lambda v, w: np.sort(v + w),
    "quantiles": lambda v, w: np.median(v) * np.quantile(v * w, [0.1, 0.7]),
    "topk": lambda v, w: tk.topk(v * w, 3)[0],
    "ranks": lambda v, w: tk.rankdata(v) * w,
    "where": lambda v, w: np.where(v > 0, v * w, w[0]),
    "clip": lambda v, w: np.clip(v, -0.5, w),
    **{
        f"convolve {mode}": lambda v, w, mode=mode: np.convolve(v, w[:4], mode)
        for mode in ("full", "same", "valid")
    },
    "matrix": lambda v, w: np.tanh(w.reshape(3, 4) @ v[:4]) @ w.reshape(3, 4),
    "own matrix": lambda v, w: v.reshape(3, 4) @ w[:4],
    "shared work": lambda v, w: np.exp(np.outer(w, w) / 9).T @ v,
    "softmax": lambda v, w: special.softmax(v * w) + special.logsumexp(v),
    "python numbers": lambda v, w: math.atan(float(v[0])) * math.exp(w[1].item()) ** v[2],
    "python loop": smooth,
    "branches": branches,
    "matrix result": lambda v, w: np.outer(v[:2], w[:3]),
    "lane unused": lambda v, w: w * 2,
    "identity": lambda v, w: v,
}


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufuncs(ufunc):
    arrays = np.random.default_rng(0).uniform(0.1, 0.9, (ufunc.nin, 5, 6))
    check(lambda *xs: tk.map_lanes(ufunc, *xs), *arrays, engine="fused")


@pytest.mark.parametrize("engine", ["fused", "batched"])
@pytest.mark.parametrize("func", STEPS.values(), ids=STEPS)
def test_steps_with_a_captured_and_with_a_lane_operand(func, engine):
    x = normal(20, 12)
    check(lambda x, w: tk.apply_along_axis(func, 1, x, w), x, RAMP, engine=engine)
    check(partial(tk.map_lanes, func), x, RAMP + normal(20, 12, seed=1) / 9, engine=engine)


@pytest.mark.parametrize("func", FUSED)
def test_every_fused_function_has_the_right_gradient_or_is_refused(func):
    x, step = 0.5 + normal(4, 12), 1e-7 * normal(4, 12, seed=1)
    with warnings.catch_warnings(action="ignore"):
        ends = [np.apply_along_axis(func, 1, x + each) for each in (step, -step)]
        tensor = leaf(x)
        try:
            with tk.options(engine="fused"):
                y = tk.apply_along_axis(func, 1, tensor)
        except RuntimeError as error:
            assert re.search("no fused gradient|read-only lane", str(error))
            return
    assert y.requires_grad == (ends[0].dtype.kind == "f")
    if y.requires_grad:
        lanes = np.isfinite(ends[0]).reshape(4, -1).all(1)
        weights = normal(*y.shape, seed=2)
        y.backward(weights)
        want = np.vdot(weights[lanes], ends[0][lanes] - ends[1][lanes]) / 2
        assert_allclose(np.vdot(tensor.grad.numpy()[lanes], step[lanes]), want, 1e-4, 1e-12)


def test_no_grad_and_detach_inside_a_function_cut_the_gradient():
    frozen = tk.no_grad()(lambda v: v * 1)
    for func in (lambda v: frozen(v) * v, lambda v: v.detach() * v):
        same(gradient(func, [2, 3]), np.array([2.0, 3]))


def test_partition():
    check(lambda x: tk.map_lanes(lambda v: np.partition(v, 3)[3:].sum(), x), normal(9, 12))


@pytest.mark.parametrize("engine", ["fused", "loop"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_layer_norm_along_any_axis(axis, engine):
    x = normal(4, 5, 6)
    w, b = normal(2, x.shape[axis], seed=1)
    check(lambda x, w, b: tk.apply_along_axis(layer_norm, axis, x, w, b=b), x, w, b, engine=engine)


@pytest.mark.parametrize("engine", ["fused", "loop"])
@pytest.mark.parametrize("func", [np.multiply, branches])
@pytest.mark.parametrize("shape", [(12,), (5, 1, 12), (6, 12), (1, 1, 12)])
def test_broadcast_operands_in_many_blocks(shape, func, engine, monkeypatch):
    monkeypatch.setattr(backward, "_BLOCK_BYTES", 300)
    check(partial(tk.map_lanes, func), normal(5, 6, 12), normal(*shape, seed=1), engine=engine)


@pytest.mark.parametrize(("shape", "axis"), [((70_000,), 0), ((40_000, 3), 0), ((3, 40_000), 1)])
def test_long_lanes(shape, axis):
    def func(v, w):
        return layer_norm(v, w, 1.0) / np.exp(v / 3).max()

    x = normal(*shape)
    check(lambda x, w: tk.apply_along_axis(func, axis, x, w), x, normal(shape[axis], seed=1))


@pytest.mark.parametrize("engine", ["fused", "loop"])
def test_several_results_of_which_some_are_unused(engine):
    def call(x):
        low, _, where, scaled = tk.map_lanes(lambda v: (v.min(), v, v.argmin(), v * v), x, axis=0)
        return low * where, scaled

    check(call, normal(5, 4), engine=engine)


class Dense:
    def __init__(self, weights):
        self.layers = [{"weights": weights}]

    def __call__(self, v):
        return np.tanh(self.layers[0]["weights"] @ v)


@pytest.mark.parametrize("engine", ["fused", "loop"])
def test_a_captured_tensor_is_found_when_no_operand_needs_a_gradient(engine):
    def call(w):
        x = normal(7, 4, seed=3)
        return tk.map_lanes(Dense(w * 2), tk.tensor(x) if isinstance(w, tk.Tensor) else x)

    check(call, normal(3, 4), engine=engine)


def test_an_ndarray_operand_does_not_drop_a_captured_gradient():
    w = leaf(RAMP)
    with pytest.raises(RuntimeError, match="would drop that gradient"):
        tk.map_lanes(lambda v: v * w, normal(100, 12))


def test_captured_tensors_stay_fused_without_gradients():
    w, x = leaf(RAMP), normal(100, 12)
    with tk.no_grad(), tk.options(engine="fused"):
        y = tk.map_lanes(lambda v: v * w, leaf(x))
    assert not y.requires_grad
    same(y, x * RAMP)


def test_a_function_with_effects_runs_once_per_lane():
    seen = []

    def func(v):
        seen.append(v)
        return [v[0] * len(seen), v.sum()]

    x = leaf(normal(3, 2))
    tk.apply_along_axis(func, 1, x).sum().backward()
    same(x.grad, np.array([[2.0, 1], [3, 1], [4, 1]]))


def test_lanes_whose_results_differ_in_shape_or_dtype():
    x = leaf([[1.0, 2], [-1, 3], [0, 5]])
    y = tk.apply_along_axis(lambda v: v if v[0] > 0 else v[1] if v[0] else 0, 1, x)
    y.sum().backward()
    same(x.grad, np.array([[1.0, 1], [0, 2], [0, 0]]))


@pytest.mark.parametrize(
    ("func", "values", "want"),
    [
        (np.max, [1, 3, 3], [0, 0.5, 0.5]),
        (np.min, [1, np.nan, 3], [0, 1, 0]),
        (lambda v: np.maximum(v, 1), [0, 1, 2], [0, 0.5, 1]),
        (tk.relu, [-1, 0, 1], [0, 0, 1]),
        (lambda v: np.clip(v, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (lambda v: np.clip(v[0], v[1], v[2]), [5, np.nan, 1], [0, 1, 0]),
        (lambda v: tk.vector_norm(v, ord=3), [0, 0], [0, 0]),
        (np.abs, [-np.inf, -2, 0, 3, np.nan], [-1, -1, 0, 1, np.nan]),
        (np.std, [2, 2], [0, 0]),
        (np.linalg.norm, [0, 0], [0, 0]),
        (np.prod, [0, 2, 3], [6, 0, 0]),
        (np.cumprod, [2, 0, 3], [1, 8, 0]),
        (tk.sigmoid, [-1000, 0, 1000], [0, 0.25, 0]),
        (lambda v: 1 / (1 + np.exp(-v)), [-800, 0], [0, 0.25]),
        (lambda v: np.sqrt((v * v).sum()), [0, 0], [0, 0]),
        (np.sqrt, [0, 4], [np.inf, 0.25]),
        (lambda v: v[v > 0].max(), [2, 0, 2], [0.5, 0, 0.5]),
        (np.nanmean, [1, np.nan, 3], [0.5, 0, 0.5]),
        (np.nanmax, [1, np.nan, 3], [0, 0, 1]),
        (np.nanstd, [1, np.nan, 3], [-0.5, 0, 0.5]),
    ],
)
@pytest.mark.parametrize("engine", ["fused", "loop"])
def test_ties_kinks_and_saturation(func, values, want, engine):
    with np.errstate(over="ignore"):
        same(gradient(func, values, engine), np.array(want, float))


KINKED = {
    "relu": tk.relu,
    "relu of a scalar": lambda v: tk.relu(v[0]),
    "clip": lambda v: np.clip(v, 0, 1),
    "clip below": lambda v: v.clip(min=0),
    "clip between elements": lambda v: np.clip(v, v[0], v[1]),
    "clip integers": lambda v: np.clip(np.arange(6), v, 2),
    "topk": lambda v: tk.topk(v, 3)[0],
    "kthvalue": lambda v: tk.kthvalue(v, 3)[0],
    "quantile": lambda v: np.quantile(v, [0, 0.3, 0.4, 1]),
    "hypot": lambda v: np.hypot(v, v[0]),
    **{name: getattr(tk, name) for name in "max sort median std nanstd logsumexp".split()},
    **{
        f"norm {order}": lambda v, order=order: tk.vector_norm(v, ord=order)
        for order in (0, 0.5, 1, 1.5, 2, 3, -1, np.inf, -np.inf)
    },
}


@pytest.mark.parametrize("func", KINKED.values(), ids=KINKED)
def test_the_gradient_at_a_kink_does_not_depend_on_the_engine(func):
    x = np.r_[np.zeros((1, 6)), np.random.default_rng(0).integers(-1, 3, (20, 6))]
    with np.errstate(all="ignore"):
        traced, looped = gradient(func, x, "fused"), gradient(func, x, "loop")
    assert np.isfinite(traced).all()
    assert_allclose(traced, looped, atol=1e-12)


def test_a_trace_made_without_gradients_is_not_used_for_them():
    def func(v):
        return tk.relu(v)

    with tk.options(engine="fused"):
        tk.map_lanes(func, np.zeros((3, 2)))
    assert not gradient(func, np.zeros((3, 2)), "fused").any()


def test_nor_is_one_from_before_the_first_tensor():
    script = """if True:
        import numpy as np, tensorkit as tk
        func = lambda v: np.clip(v, 0, 1)
        tk.map_lanes(func, np.zeros((5000, 2)))
        x = tk.zeros((5000, 2), requires_grad=True)
        tk.map_lanes(func, x).sum().backward()
        print(x.grad.min())
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1.0\n"


def test_gradients_follow_what_a_function_reads_from_call_to_call():
    x, held = normal(500, 3), {}

    def func(v):
        return v * held["scale"] if v[0] > 0 else -v

    ones, weight = np.ones(3), leaf([4.0, 5, 6])
    for scale in (2.0, 3.0, ones, ones, weight.detach(), weight, weight, ones):
        ones += 1
        held["scale"] = scale
        values = scale.numpy() if isinstance(scale, tk.Tensor) else scale
        for data in (x, -x):
            same(gradient(func, data), np.where(data[:, :1] > 0, values, -np.ones(3)))
    assert_allclose(weight.grad, 2 * (x * np.sign(x[:, :1])).sum(0))


def test_a_weight_of_zero_in_logsumexp_has_a_gradient():
    found = gradient(lambda v: tk.logsumexp(np.zeros(2), b=v), [[0, 2], [1, 3]])
    same(found, np.array([[0.5, 0.5], [0.25, 0.25]]), rtol=1e-15)


@pytest.mark.parametrize(
    "func",
    [
        lambda v: np.where(v > 0, np.sqrt(v), 0),
        lambda v: np.sqrt(v)[v > 0].sum(),
        lambda v: np.sqrt(v)[2:],
        lambda v: np.sqrt(v)[2],
        lambda v: np.nanmax(np.sqrt(v)),
    ],
)
@pytest.mark.parametrize("engine", ["fused", "loop"])
def test_what_is_not_selected_has_no_gradient_even_if_nan(func, engine):
    with np.errstate(all="ignore"):
        same(gradient(func, [-1, 0, 4], engine), np.array([0, 0, 0.25]))


@pytest.mark.parametrize("engine", ["fused", "loop"])
def test_a_lane_that_is_left_out_does_not_spoil_a_shared_matrix(engine):
    w, x = leaf(np.ones((2, 2))), tk.tensor([[1, 2], [np.nan, np.inf]])
    with tk.options(engine=engine):
        tk.map_lanes(lambda v: np.where(v[0] > 0, w @ v, 0), x).sum().backward()
    same(w.grad, np.array([[1.0, 2], [1, 2]]))


def test_a_step_that_hides_floats_behind_a_flag_does_not_drop_their_gradient():
    loop, final, double = Primitive("loop", None), Primitive("final", None), np.dtype(float)
    nodes = [
        Node(INPUT, (), 0, double, 3),
        Node(loop, (0,), None, np.dtype(bool), 1),
        Node(final, (1,), 0, double, 3),
    ]
    with pytest.raises(Untraceable, match="uses final"):
        backward.plan(Graph(nodes, [2]), [np.ones((2, 3))], [double], [0])


def test_a_step_with_no_derivative_goes_lane_by_lane(monkeypatch):
    monkeypatch.delitem(steps._STEP_RULES, primitives.SCAN)
    tk.empty_cache()
    same(gradient(np.cumsum, np.ones((100, 3))), np.tile([3.0, 2, 1], (100, 1)))


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_narrow_dtypes_sum_many_lanes(dtype):
    x, w = tk.ones((4096, 2), dtype, requires_grad=True), leaf([2, 3], dtype)
    tk.map_lanes(lambda v: v.astype("f8") * w, x).sum().backward()
    same(w.grad, np.full(2, 4096, dtype))
    same(x.grad[-1], np.array([2, 3], dtype))


@pytest.mark.parametrize("view", [np.transpose, lambda w: w[::-1, ::-1].T])
def test_a_captured_view_and_a_captured_scalar(view):
    def call(x, w, scale):
        return tk.apply_along_axis(lambda v, m, s: m @ v * s, 1, x, view(w), scale)

    check(call, normal(5, 4), normal(4, 6, seed=1), np.array(1.5), engine="fused")


def test_no_lanes():
    x, w = leaf(np.ones((0, 3))), leaf(np.ones(3))
    tk.map_lanes(np.multiply, x, w).sum().backward()
    same(w.grad, np.zeros(3))
    with pytest.raises(ValueError, match="iteration dimensions are 0"):
        tk.apply_along_axis(np.sum, 1, x)


@pytest.mark.parametrize(
    ("func", "cause"),
    [
        (lambda v: v.__imul__(2), "cannot be differentiated"),
        (lambda v: v.fill(0) or v, "cannot be differentiated"),
        (lambda v: np.fft.rfft(v).real, "no rule"),
        (special.gammaln, "no rule"),
        (lambda v: np.abs(v * 1j), "no gradient"),
        (lambda v: float(v[0]) + len(str(v)), "would drop that gradient"),
        (lambda v: v[0].item() + len(str(v)), "would drop a gradient"),
        (lambda v: sum(v.tolist()) + len(str(v)), "would drop a gradient"),
    ],
)
def test_refusals_name_the_cause(func, cause):
    x = leaf(np.ones((3, 4)))
    with pytest.raises((RuntimeError, TypeError), match=cause) as raised:
        tk.apply_along_axis(func, 1, x)
    assert "lane by lane" in raised.value.__notes__[0]
    same(x.detach(), np.ones((3, 4)))


def test_out_and_a_forced_engine_are_refused():
    x = leaf(normal(3, 4))
    with pytest.raises(RuntimeError, match="when given out"):
        tk.map_lanes(np.sin, x, out=tk.zeros((3, 4)))
    with pytest.raises(RuntimeError, match="fused engine cannot"), tk.options(engine="fused"):
        tk.map_lanes(lambda v: v.detach() * v, x)


@pytest.mark.parametrize("engine", ["fused", "loop"])
@pytest.mark.parametrize("position", [0, 1])
def test_an_overwritten_operand_is_noticed(position, engine):
    operands = leaf(normal(3, 4)), normal(3, 4, seed=1)
    with tk.options(engine=engine):
        y = tk.map_lanes(lambda v, u: v * v * u, *operands)
    with tk.no_grad():
        operands[position][1, 1] = 9
    with pytest.raises(RuntimeError, match="overwritten"):
        y.sum().backward()


def test_captured_values_may_change_before_backward():
    x, w, scale = leaf(np.ones((3, 100))), leaf(np.full(100, 2.0)), np.full(100, 3.0)
    y = tk.map_lanes(lambda v: v * w * scale, x)
    with tk.no_grad():
        w[:] = scale[:] = 0
    y.sum().backward()
    same(x.grad, np.full((3, 100), 6.0))


def test_a_result_does_not_keep_its_operands_alive():
    x, w = leaf(normal(3, 4)), leaf(normal(4))
    y = tk.apply_along_axis(np.multiply, 1, x, w)
    references = weakref.ref(x), weakref.ref(w)
    del x, w
    gc.collect()
    assert y.requires_grad
    assert [reference() for reference in references] == [None, None]
