"""Matrix products, medians of windows and constant powers inside a lane."""

from unittest.mock import patch

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import normal, same, with_specials

import tensorkit as tk
from tensorkit.lanes.graph import primitives

WEIGHTS = np.random.default_rng(0).integers(-9, 9, (12, 10), np.int8)

PRODUCTS = {
    "square": lambda m: m[:, :10] @ m[:10],
    "Gram": lambda m: m.T @ m,
    "transposed second": lambda m: np.dot(m, m[::-1].T.copy()) + np.inner(m, m),
    "shared second": lambda m: m @ WEIGHTS,
    "shared first": lambda m: WEIGHTS.T @ m.T,
    "in a branch": lambda m: m @ m.T if m[0, 0] > 0 else -m @ m.T,
}


def flags_and_values(func, x):
    met = set()
    with np.errstate(all="call", call=lambda kind, _: met.add(kind)):
        return met, func(x)


def fused(func, axis, x):
    with tk.options(engine="fused"):
        return tk.apply_along_axis(func, axis, x)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u8"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_of_matrices_goes_to_our_gemm(name, dtype):
    def func(v):
        return PRODUCTS[name](v.reshape(-1, 12))

    x = np.random.default_rng(0).integers(-9, 9, (144, 20)).astype(dtype)  # Every sum is exact.
    watched = patch.object(primitives, "multiply", wraps=primitives.multiply)
    with watched as multiply, tk.options(engine="batched"):
        same(tk.apply_along_axis(func, 0, x), np.apply_along_axis(func, 0, x))
    assert multiply.called
    same(fused(func, 0, x), np.apply_along_axis(func, 0, x))


def test_a_product_of_matrices_warns_as_numpys_does():
    x = np.ones((20, 144))
    x[7] = 1e200
    with tk.options(engine="batched"), pytest.warns(RuntimeWarning, match="overflow .* in matmul"):
        got = tk.apply_along_axis(lambda v: v.reshape(12, 12) @ v.reshape(12, 12), 1, x)
    same(got[:, 0, 0], np.where(np.arange(20) == 7, np.inf, 12))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i8", "u8"])
@pytest.mark.parametrize("width", [2, 3, 8, 41])
def test_medians_of_windows_are_numpys(width, dtype, isa):
    def moving(v):
        return np.median(sliding_window_view(v[2:], width), axis=-1)

    x = (normal(19, 70) * 9).astype(np.int64).astype(dtype)
    if x.dtype.kind == "f":
        x[5], x[6], x[7, 50], x[8, 3] = with_specials(x[5]), -0.0, -np.nan, np.nan
    else:
        x[5, ::2], x[6, 9:] = np.iinfo(dtype).max, np.iinfo(dtype).min
    want = np.apply_along_axis(moving, 1, x)
    same(fused(moving, 1, x), want)
    same(fused(moving, 0, x.T.copy()), want.T)
    with tk.options(engine="batched"):
        same(tk.apply_along_axis(moving, 1, x), want)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("exponent", [1.5, -0.5, 1 / 3, 0.001, 3, 6, -7, 31, -31.7])
def test_constant_powers_are_within_3_ulp(exponent, dtype, isa):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = rng.integers(0, 256, 4000 * info.dtype.itemsize, "u1").view(dtype)
    edges = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal]
    with np.errstate(all="ignore"):
        x = np.concatenate([edges, any_bits, rng.uniform(-1, 3, 8000)]).astype(dtype)
        got = fused(lambda v: v**exponent, 0, x)
        same(fused(lambda v: -(v**exponent), 0, x), -got)
        exact = x.astype(np.longdouble) ** x.dtype.type(exponent)
        want = exact.astype(dtype)
    ordinary = np.isfinite(want) & (want != 0)
    same(got[~ordinary], want[~ordinary])
    same(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
    assert np.max(abs(got[ordinary] - exact[ordinary]) / np.spacing(abs(want[ordinary]))) <= 3


@pytest.mark.parametrize("exponent", [1.5, -0.5, 7, -7])
@pytest.mark.parametrize("rare", [1.0, 0.0, -0.0, -2.0, 1e300, 1e-300, np.inf, -np.inf, np.nan])
def test_constant_powers_have_numpys_flags(exponent, rare):
    x = np.linspace(0.5, 2, 100)
    x[40] = rare
    met, got = flags_and_values(lambda x: fused(lambda v: v**exponent, 0, x), x)
    expected, want = flags_and_values(lambda x: x**exponent, x)
    assert met == expected
    same(got, want, 1e-15)
