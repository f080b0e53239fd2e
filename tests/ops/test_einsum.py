"""`einsum`, `tensordot` and `dot`: NumPy's own tests, and what those leave out."""

import importlib
import tracemalloc
import warnings

import numpy as np
import pytest
from support import DTYPES, LAYOUTS, ints, normal, same

import tensorkit as tk
from tensorkit.ops import _contraction, linalg

numpys_einsum = importlib.import_module("numpy._core.tests.test_einsum")
with warnings.catch_warnings(action="ignore", category=pytest.PytestUnknownMarkWarning):
    numpys_numeric = importlib.import_module("numpy._core.tests.test_numeric")


class NumpyWithOurs:
    """What NumPy's tests get as `np`."""

    def __getattr__(self, name):
        return getattr(tk if name in ("dot", "einsum", "tensordot") else np, name)


@pytest.fixture(autouse=True)
def ours_in_numpys_tests(monkeypatch):
    for module in numpys_einsum, numpys_numeric:
        monkeypatch.setattr(module, "np", NumpyWithOurs())


@pytest.fixture(autouse=True)
def tiny_calls_on_the_kernels(request, monkeypatch):
    """Most calls here are tiny, and would otherwise test only NumPy."""
    if "tiny" not in request.node.name:
        monkeypatch.setattr(linalg, "_TINY_EINSUM", 0)


class TestNumpysEinsum(numpys_einsum.TestEinsum):
    @pytest.mark.parametrize("optimize", [True, False])
    def test_einsum_errors(self, optimize):
        """NumPy binds its own function to this test as it is imported."""
        test = super().test_einsum_errors
        test(optimize, tk.einsum) if test.__code__.co_argcount > 1 else test()


TestNumpysPaths = numpys_einsum.TestEinsumPath
TestNumpysTensordot = numpys_numeric.TestTensordot
test_numpys_overlap = numpys_einsum.test_overlap


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bqhd,bkhd->bhqk", [(2, 9, 3, 8), (2, 7, 3, 8)]),
        ("bi,oij,bj->bo", [(5, 4), (3, 4, 6), (5, 6)]),
        ("abcd,aecf->fbde", [(3, 4, 5, 6), (3, 2, 5, 7)]),
        ("ijk,jl->ilk", [(3, 4, 50), (4, 5)]),
        ("iij,jk,kl->", [(3, 3, 4), (4, 5), (5, 2)]),
        ("ij,ij->i", [(3, 40), (3, 40)]),
    ],
)
def test_products_use_the_kernels(monkeypatch, subscripts, shapes, dtype):
    calls, multiply = [], _contraction.multiply
    monkeypatch.setattr(_contraction, "multiply", lambda *args: calls.append(multiply(*args)))
    operands = [(ints(*shape, seed=i) % 2).astype(dtype) for i, shape in enumerate(shapes)]
    same(tk.einsum(subscripts, *operands), np.einsum(subscripts, *operands))
    assert bool(calls) == (dtype != "?")


@pytest.mark.parametrize("side, stack, ours", [(3, 50, False), (3, 5, True), (12, 50, True)])
@pytest.mark.parametrize("optimize", [False, True])
def test_a_long_inner_stack_of_3x3_matrices_is_one_loop(monkeypatch, side, stack, ours, optimize):
    calls, multiply = [], _contraction.multiply
    monkeypatch.setattr(_contraction, "multiply", lambda *args: calls.append(multiply(*args)))
    a = ints(side, side, stack)
    same(tk.einsum("ijb,jkb->ikb", a, a, optimize=optimize), np.einsum("ijb,jkb->ikb", a, a))
    assert bool(calls) == ours


@pytest.mark.parametrize("side, dtype, ours", [(4, "f8", False), (4, "f2", True), (20, "f8", True)])
@pytest.mark.parametrize("subscripts", ["ij,jk", "ij, kj -> ki"])
def test_tiny_calls_go_to_numpy(monkeypatch, subscripts, side, dtype, ours):
    calls, multiply = [], _contraction.multiply
    monkeypatch.setattr(_contraction, "multiply", lambda *args: calls.append(multiply(*args)))
    a = ints(side, side, dtype=dtype)
    same(tk.einsum(subscripts, a, a), np.einsum(subscripts, a, a))
    assert bool(calls) == ours


@pytest.mark.parametrize("subscripts", ["", "ijk,j", "ij,jk,kl", "i\u00e9,jk", "ij,jk->z", "ij-jk"])
def test_tiny_calls_with_bad_subscripts(subscripts):
    with pytest.raises(ValueError):
        tk.einsum(subscripts, np.ones((2, 2)), np.ones((2, 2)))


def test_an_operand_whose_axes_merge_or_stack_is_not_copied():
    x, w = normal(40, 30, 200), normal(30, 2)
    for subscripts, view in ("ijk,jl->ilk", x), ("kji,jl->ikl", x.T), ("ijk,jl->l", x[:, :, :1]):
        tracemalloc.start()
        tk.einsum(subscripts, view, w)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < x.nbytes / 2


@pytest.mark.parametrize("subscripts", ["ij,jk->ik", "ij,jk->ki", "ij,ij->ij", "ij,jk,kl->il"])
@pytest.mark.parametrize("view", [lambda x: x, np.transpose, np.flipud])
def test_out_may_overlap_an_operand(subscripts, view):
    operands = [ints(40, 40, seed=i) for i in range(subscripts.count(",") + 1)]
    want = np.einsum(subscripts, *operands)
    for out in view(np.empty((40, 40))), view(operands[-1]):
        assert tk.einsum(subscripts, *operands, out=out) is out
        same(out, want)


def test_dot_writes_to_what_numpys_does():
    a, b = ints(6, 6), ints(6, 6, seed=1)
    want = a @ b
    for out in np.empty((6, 6), "f4"), np.empty((6, 6)).T, np.empty((6, 5)):
        with pytest.raises(ValueError, match="output array"):
            tk.dot(a, b, out)
    assert tk.dot(a, b, out=a) is a
    same(a, want)


@pytest.mark.parametrize("axes", [np.array(1), np.int8(1), np.array([[1], [0]]), (np.int8(-1), 0)])
def test_axes_may_be_numpys_integers(axes):
    a, b = ints(4, 5), ints(5, 6)
    same(tk.tensordot(a, b, axes), a @ b)


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_axes_may_be_an_iterator(dtype):
    a, b = ints(4, 5, dtype=dtype), ints(5, 6, dtype=dtype)
    same(tk.tensordot(a, b, iter([1, 0])), a @ b)


def test_a_gradient_with_axes_from_an_iterator():
    x, w = tk.ones((4, 5), requires_grad=True), ints(5, 6)
    tk.tensordot(x, w, zip((1, 0))).sum().backward()
    same(x.grad, np.ones((4, 6)) @ w.T)


def test_a_gradient_with_subscripts_in_arrays():
    x, w = tk.ones((4, 5), requires_grad=True), ints(5, 6)
    np.einsum(x, np.arange(2), w, np.arange(1, 3), np.array([2, 0])).sum().backward()
    same(x.grad, np.ones((4, 6)) @ w.T)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("subscripts", ["bij,bkj->kbi", "ijk,ijl->lk", "ijk,ljk->il"])
def test_a_plan_serves_other_arrays_of_its_layout(subscripts, layout):
    for seed in range(2):
        a, b = ints(3, 4, 5, seed=seed), ints(3, 4, 5, seed=seed + 2)
        same(tk.einsum(subscripts, LAYOUTS[layout](a), b), np.einsum(subscripts, a, b))


def test_out_and_dtype_widen_the_sums():
    a = np.full((3, 300), 100, "i1")
    same(tk.einsum("ij,kj", a, a, dtype="i4"), np.full((3, 3), 3_000_000, "i4"))
    same(tk.einsum("ij,kj", a, a, out=np.empty((3, 3))), np.full((3, 3), 3e6))


def test_halves_are_rounded_once():
    a = np.full((40, 40), 100, "f2")
    same(tk.einsum("ij,jk,kl", a, a, a / 2**15), np.full((40, 40), 1.6e9 / 2**15, "f2"), 1e-3)


def test_a_sum_of_halves_with_no_matrices_does_not_stall():
    x, total = np.ones((9000, 2), "f2"), np.full(2, 9000, "f2")
    same(tk.einsum("ij,ij->j", x, x), total)
    scale = tk.ones(2, "f2", requires_grad=True)
    tk.einsum("ij,j->ij", x, scale).backward(x)
    same(scale.grad, total)


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: tk.einsum("ij,jk", a, b),
        lambda a, b: tk.einsum("ij,jk", a, b, optimize=True),
        lambda a, b: tk.tensordot(a, b, 1),
        tk.dot,
    ],
)
def test_mismatched_sizes_are_shown(call):
    with pytest.raises(ValueError, match=r"37.*41|41.*37"):
        call(np.ones((2, 37)), np.ones((41, 2)))


def test_a_zero_absorbs_an_infinity_in_the_gradient():
    x = tk.ones((2, 2), requires_grad=True)
    w = np.array([[1, np.inf], [2, 3]])
    np.einsum("ij,jk,kl->il", x, w, np.eye(2))[:, 0].sum().backward()
    same(x.grad, np.array([[1.0, 2], [1, 2]]))


def test_an_operand_that_is_overwritten_before_backward_is_noticed():
    x, w = tk.ones((2, 2), requires_grad=True), tk.ones((2, 2))
    y = np.einsum("ij,jk->", x, w)
    w += 1
    with pytest.raises(RuntimeError, match="overwritten"):
        y.backward()
