"""A plan that was made for one call gives no stale answer to the next."""

import weakref

import numpy as np
import pytest
from support import ints, normal, same

import tensorkit as tk
from tensorkit._core.plans import per_layout
from tensorkit.lanes.driver import named


@pytest.fixture(autouse=True)
def fused():
    with tk.options(engine="fused"):
        yield


def test_a_plan_keeps_no_array_alive():
    for func in (tk.sum, tk.nanmax, tk.argmax, tk.cumsum, tk.median, tk.softmax, tk.exp):
        x = normal(9, 99, 99)[1:, 1:]
        alive = weakref.ref(x)
        func(x)
        del x
        assert alive() is None


def test_a_plan_is_only_for_its_own_layout_and_arguments():
    x = ints(80, 80)
    unaligned = np.zeros(x.nbytes + 1, "u1")[1:].view(x.dtype).reshape(x.shape)
    unaligned[...] = x
    for each in (x, x.T, x.astype(">f8"), unaligned, np.ma.masked_less(x, 0), x.astype("i8")):
        for axis in (0, 1, np.array(0), np.array(1)):
            same(np.asarray(tk.sum(each, axis)), np.asarray(np.sum(each, int(axis))))
    with pytest.raises(TypeError):
        tk.sum(x, 1.0)


def test_a_plan_is_only_for_its_own_thread_count(monkeypatch):
    planned = per_layout(lambda arrays: tk.get_num_threads())
    for count in (1, 2, 1):
        monkeypatch.setattr("tensorkit._core.threads._chosen", count)
        assert planned([np.ones(3)]) == tk.get_num_threads()


def test_an_initial_zero_keeps_its_sign():
    for initial in (0.0, -0.0, np.array(0.0), np.array(-0.0)):
        found = tk.max(-np.ones((50, 3)), axis=0, initial=initial)
        same(np.signbit(found), np.full(3, np.signbit(initial)))
    for initial in (0.0, -0.0, np.float32(-0.0), np.float32(0.0)):
        found = tk.prod(np.ones((300, 300)), axis=1, initial=initial)
        same(np.signbit(found), np.full(300, np.signbit(initial)))


@pytest.mark.parametrize("func", [tk.sum, tk.var, tk.cumsum, tk.exp])
def test_each_call_follows_its_own_errstate(func):
    x = np.full((90, 91), 3e38, "f4")
    for _ in range(2):
        with np.errstate(all="ignore"):
            func(x)
        with np.errstate(all="raise"), pytest.raises(FloatingPointError):
            func(x)
        with pytest.warns(RuntimeWarning, match="overflow|invalid"):
            func(x)


@pytest.mark.parametrize("shape", [(40_000,), (200, 200), (10_000, 4)])
def test_one_layout_of_out_may_overlap_its_input_or_not(shape):
    calls = [
        lambda module, x, out: module.add(x, x[::-1], out=out),
        lambda module, x, out: module.multiply(x[:1], x, out=out),
        lambda module, x, out: module.subtract(x, 3, out=out),
        lambda module, x, out: module.cumsum(x, 0, out=out),
        lambda module, x, out: module.max(x, 0, out=out[:1], keepdims=True),
        lambda module, x, out: module.median(x, 0, out=out[:1], keepdims=True),
    ]
    size = np.prod(shape)
    for call in calls:
        for start in (2 * size, size, size + 1, size - 1, size + 4, 0):
            got, want = normal(3 * size), normal(3 * size)
            source, target = slice(size, 2 * size), slice(start, start + size)
            call(tk, got[source].reshape(shape), got[target].reshape(shape))
            call(np, want[source].reshape(shape).copy(), want[target].reshape(shape))
            same(got, want)


@pytest.mark.parametrize("func", [tk.softmax, tk.log_softmax, tk.logsumexp])
def test_nothing_in_a_softmax_asks_for_numpys_slower_exp(func, monkeypatch):
    graphs, plan = [], named.plan
    monkeypatch.setattr(named, "plan", lambda *args: graphs.append(args[0]) or plan(*args))
    tk.empty_cache()
    func(normal(5, 9), 1)
    assert [node.exact for node in graphs[0].nodes if node.name == "exp"] == [False]
