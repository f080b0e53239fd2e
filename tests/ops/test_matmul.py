"""matmul's share of NumPy's semantics: stacks, vectors, keywords and `out`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import ints, same

import tensorkit as tk

numpy_tests = pytest.importorskip("numpy._core.tests.test_multiarray")


class TestNumPysOwnSuite(numpy_tests.TestMatmul):
    matmul = staticmethod(tk.matmul)

    @pytest.fixture(autouse=True)
    def call_ours_where_the_suite_names_numpy(self, monkeypatch):
        class NumPyWithOurMatmul:
            def __getattr__(self, name):
                return tk.matmul if name == "matmul" else getattr(np, name)

        monkeypatch.setattr(numpy_tests, "np", NumPyWithOurMatmul())


@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize(
    "left, right",
    [
        ((5,), (5,)),
        ((5,), (5, 3)),
        ((3, 5), (5,)),
        ((4, 2, 3, 5), (5,)),
        ((5,), (4, 2, 5, 3)),
        ((3000, 8, 8), (3000, 8, 8)),
        ((4, 6, 9, 40), (40, 21)),
        ((50, 1, 40), (40, 21)),
        ((21, 40), (50, 40, 1)),
        ((21, 40), (3, 40, 30)),
        ((2, 1, 3, 7, 5), (4, 1, 5, 6)),
        ((3, 90, 300), (3, 300, 70)),
        ((2, 3, 5, 30_000), (3, 30_000, 4)),
        ((0, 3, 4), (4, 5)),
        ((2, 0, 4), (2, 4, 5)),
        ((2, 3, 0), (1, 0, 5)),
        ((0,), (0,)),
    ],
)
def test_vectors_stacks_and_empty_dimensions(threads, left, right, dtype):
    a, b = ints(*left, dtype=dtype), ints(*right, seed=1, dtype=dtype)
    want = a @ b
    got = tk.matmul(a, b)
    assert type(got) is type(want)
    same(got, want)
    out = np.ones(want.shape, dtype, order="F")
    assert tk.matmul(np.asfortranarray(a), np.flip(np.flip(b).copy()), out=out) is out
    same(out, want)


@pytest.mark.parametrize(
    "left, right, problem",
    [((2, 3), (4, 5), "inner"), ((2, 3, 4), (5, 4, 2), "broadcast"), ((), (1,), "scalar")],
)
def test_mismatched_shapes_are_both_shown(left, right, problem):
    with pytest.raises(ValueError, match=problem) as error:
        tk.matmul(np.ones(left), np.ones(right))
    assert f"{left} and {right}" in str(error.value)


@pytest.mark.parametrize("n", [3, 131])
@pytest.mark.parametrize("which", [0, 1])
def test_out_may_be_an_operand(n, which):
    operands = ints(n, n), ints(n, n, seed=1)
    want = operands[0] @ operands[1]
    assert tk.matmul(*operands, out=operands[which]) is operands[which]
    same(operands[which], want)


def test_a_strided_out_is_written_and_its_gaps_are_not():
    a, b, backing = ints(9, 5), ints(5, 11), np.full((18, 22), 0.5)
    want = backing.copy()
    want[::-2, ::-2] = a @ b
    tk.matmul(a, b, out=(backing[::-2, ::-2],))
    same(backing, want)


def test_a_wrong_out_is_refused():
    a, b = ints(9, 5), ints(5, 11)
    with pytest.raises(ValueError, match="mismatch"):
        tk.matmul(a, b, out=np.zeros((9, 10)))
    with pytest.raises(ValueError, match="read-only"):
        tk.matmul(a, b, out=np.broadcast_to(0.0, (9, 11)))
    with pytest.raises(TypeError, match="out must be an array"):
        tk.matmul(a, b, out=[0.0])


@pytest.mark.parametrize(
    "dtype, keywords",
    [
        ("i1", {"dtype": "i4"}),
        ("i1", {"out": np.zeros((4, 4), "i4")}),
        ("f8", {"dtype": "f2"}),
        ("f8", {"dtype": "i8", "casting": "unsafe"}),
        ("f8", {"out": np.zeros((4, 4), "i8"), "casting": "unsafe"}),
        ("f8", {"out": np.zeros((3, 4, 4))}),
        ("f4", {"dtype": "c8"}),
        ("f4", {"axes": [(1, 0), (0, 1), (1, 0)]}),
    ],
)
def test_keywords_mean_what_they_do_in_numpy(dtype, keywords):
    a = (ints(4, 4) * 20.01).astype(dtype)
    want = np.matmul(a, a, **keywords).copy()
    keywords.get("out", np.empty(0)).fill(0)
    same(tk.matmul(a, a, **keywords), want)


def test_lists_and_subclasses():
    same(tk.matmul([[1, 2]], [[3.0], [4.0]]), [[11.0]])
    a = ints(3, 3)
    for subclass in (np.ma.MaskedArray, np.recarray):
        got, want = tk.matmul(a.view(subclass), a), np.matmul(a.view(subclass), a)
        assert type(got) is type(want)
        same(got, want)
    with pytest.raises(TypeError, match="mask"):
        tk.matmul(np.ma.array(a, mask=np.eye(3)), a)


def test_calls_from_several_threads_at_once():
    def check(seed):
        a = ints(150 + seed, 260, seed=seed)
        same(tk.matmul(a, a.T), a @ a.T)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(32)))
