"""Operations whose one program serves a range of lengths."""

import numpy as np
import pytest
from support import normal, same

import tensorkit as tk
from tensorkit.lanes.driver import any_length, named

CALLS = {
    "softmax": tk.softmax,
    "log_softmax": tk.log_softmax,
    "logsumexp": tk.logsumexp,
    "weighted": lambda x, axis: tk.logsumexp(x, axis, b=abs(x), return_sign=True),
    "vecdot": lambda x, axis: tk.vecdot(x, x, axis=axis),
    "argsort": tk.argsort,
    "topk": lambda x, axis: tk.topk(x, 3, axis),
    "bottom half": lambda x, axis: tk.topk(x, 32, axis, largest=False),
    "kthvalue": lambda x, axis: tk.kthvalue(x, 20, axis),
    "rankdata": lambda x, axis: tk.rankdata(x, axis=axis),
    "ranks with NaN": lambda x, axis: tk.rankdata(np.where(x > 9, np.nan, x), axis=axis),
    "mode": tk.mode,
}


@pytest.fixture(autouse=True)
def fused():
    tk.empty_cache()
    with tk.options(engine="fused"), np.errstate(all="ignore"):
        yield


@pytest.fixture
def traces(monkeypatch):
    made, record = [], named.record
    monkeypatch.setattr(named, "record", lambda *a, **k: made.append(record(*a, **k)) or made[-1])
    return made


def results(name, x, axis):
    found = CALLS[name](x, axis)
    return found if isinstance(found, tuple) else (found,)


def test_every_such_function_is_tested(monkeypatch):
    used, recorded = set(), named.recorded
    monkeypatch.setattr(named, "recorded", lambda f, *args: used.add(f) or recorded(f, *args))
    for name in CALLS:
        results(name, normal(2, 40) * 9, 1)
    assert used >= any_length.functions


@pytest.mark.parametrize("name", CALLS)
def test_a_new_length_needs_no_trace(name, traces, monkeypatch):
    monkeypatch.setattr("tensorkit.ops.reductions.max", np.max)  # By which rankdata looks for NaN.
    x = normal(3, 64) * 9
    results(name, x, 1)
    traces.clear()
    for length in range(33, 64):
        results(name, x[:, :length], 1)
    assert not traces


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i2", ">f8"])
def test_the_bits_are_those_of_the_exact_length(name, dtype, monkeypatch):
    for length in (33, 64, 129, 2047, 2049):
        x = (normal(9, length) * 4).round(1).astype(dtype)
        for lanes, axis in (x, 1), (x.T.copy(), 0), (x[0, ::-1], 0):
            found = results(name, lanes, axis)
            with monkeypatch.context() as patch, tk.options(threads=3):  # Which has its own plans.
                patch.setattr(any_length, "functions", set())
                for got, expected in zip(found, results(name, lanes, axis), strict=True):
                    same(got, expected)
