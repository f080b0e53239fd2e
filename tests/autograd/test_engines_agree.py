"""A traced gradient is the one found lane by lane, on zeros, ties, infinities and NaN too."""

import heapq

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import tensorkit as tk
from autograd.test_lane_gradients import KINKED, RAMP, STEPS, UFUNCS

AWKWARD = np.random.default_rng(0).integers(-2, 4, (8, 12)).astype(float)
AWKWARD[0] = 0
AWKWARD[1, 3], AWKWARD[2, 5], AWKWARD[3, 1] = np.nan, np.inf, -np.inf
AWKWARD[4, [0, 7]] = 800, -800

EXPRESSIONS = """
    1 / (1 + np.exp(-v)); np.log(1 + np.exp(v)); special.expit(1 / v); tk.sigmoid(v); v**v
    np.sqrt((v * v).sum()); np.sqrt(v @ v); v / v.std(); v / np.linalg.norm(v); abs(v) ** 0.5
    np.sqrt(v).mean(); np.log(v)[:2]; np.clip(1 / v, -1, 1); tk.relu(np.log(v))
    np.nan_to_num(1 / v); tk.topk(np.sqrt(v), 3, largest=False)[0]
    max(v) + 2 * min(v); np.stack(sorted(v[6:], reverse=True)); heapq.nlargest(3, v[6:])
    v[v > -1].max(); np.nanmin(v[v != 1]); np.ptp(v[v < 3]); np.maximum.accumulate(v)
    tk.logsumexp(v); tk.logsumexp(v, b=RAMP); tk.logsumexp(v - np.inf)
    tk.softmax(v); tk.log_softmax(v); tk.softmax(v.reshape(3, 4), 0); tk.softmax(tk.softmax(v))
    tk.logsumexp(v.reshape(2, 3, 2), (0, 2)); tk.log_softmax(v.reshape(3, 4).T, axis=-1)[1]
    np.pad(v, 2, "reflect"); np.diff(v, 2); np.trace(v.reshape(3, 4), 1); np.tile(v, (2, 2))
    v[[0, 0, 5]] * v[-1]; np.hstack([v[0], v]); np.column_stack([v, v * v])
    np.tanh(np.outer(v, v) @ v); np.convolve(v, v[:3]); np.cross(v[:3], v[3:6])
    np.vecdot(v, v[::-1]); np.dot(v.reshape(3, 4), v.reshape(4, 3)); np.prod(v); np.cumprod(v)
    v.reshape(3, 4).max(0); v.reshape(3, 4).std(1); np.percentile(v, [10, 50]); np.ptp(v)
    np.interp(v, np.arange(12) - 3, v); np.average(v, weights=v + 3); np.polyval(v[:3], v)
"""
NAMES = {"np": np, "tk": tk, "special": special, "heapq": heapq, "RAMP": RAMP}
FUNCTIONS = {
    **{
        text.strip(): eval(f"lambda v: {text}", NAMES)
        for line in EXPRESSIONS.strip().splitlines()
        for text in line.split(";")
    },
    **{f.__name__: lambda v, f=f: f(*(v, v[::-1])[: f.nin]) for f in UFUNCS},
    **{
        name: lambda v, func=func: func(v, RAMP)
        for name, func in STEPS.items()
        if name not in ("python numbers", "ranks", "lane unused", "mask", "softmax")
    },
    **{name: func for name, func in KINKED.items() if name != "clip integers"},
}


@pytest.mark.parametrize("func", FUNCTIONS.values(), ids=FUNCTIONS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_awkward_values(func):
    grads = []
    for engine in ("fused", "loop"):
        x = tk.tensor(AWKWARD, requires_grad=True)
        with tk.options(engine=engine):
            y = tk.apply_along_axis(func, 1, x)
        y.backward(np.random.default_rng(1).integers(0, 3, y.shape))
        grads.append(x.grad.numpy())
    assert_allclose(*grads, rtol=1e-7, atol=1e-9)
