"""A trace serves a later call only if nothing that went into it has changed."""

import gc
import sys
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps

import numpy as np
import pytest
from scipy import special, stats
from support import normal, same
from support.lane_support import assert_like_numpy

import tensorkit as tk
from tensorkit._core import caches
from tensorkit.lanes.driver import call

X = normal(300, 4)


@pytest.fixture
def traces(monkeypatch):
    """Grows by one for each trace."""
    made, record = [], call.record
    monkeypatch.setattr(call, "record", lambda *a, **k: made.append(1) or record(*a, **k))
    caches.forget_all()
    return made


def check(func, data=X, *args, **kwargs):
    with np.errstate(all="ignore"), tk.options(engine="fused"):
        want = np.apply_along_axis(func, -1, data, *args, **kwargs)
        got = tk.apply_along_axis(func, -1, data, *args, **kwargs)
    same(got, want)


def world(source):
    module = types.ModuleType("world")
    vars(module).update(np=np, partial=partial, types=types)
    exec(source, vars(module))
    return vars(module)


CLOSURE = """
def make(k):
    def f(v): return v * k
    return f
"""

# Source that defines `f`, and a statement that changes what `f` returns.
CHANGES = [
    ("k = 2\nf = lambda v: v * k", "k = 3"),
    ("k = 0.0\nf = lambda v: 1 / (v * k)", "k = -0.0"),
    ("k = 1\nf = lambda v: (v > 0) * k", "k = 1.0"),
    ("k = 1\nf = lambda v: (v > 0) * k", "k = True"),
    ("k = np.float32(2)\nf = lambda v: (v > 0) * k", "k = np.float64(2)"),
    ("k = np.float32(0)\nf = lambda v: 1 / (v * k)", "k = -k"),
    ("k = np.nan\nbad = (k,)\nf = lambda v: v * (k in bad)", "k = float('nan')"),
    ("k = 'a'\nf = lambda v: v if k == 'a' else -v", "k = 'b'"),
    ("k = None\nf = lambda v: v if k is None else -v", "k = 0"),
    ("k = slice(1, 3)\nf = lambda v: v[k]", "k = slice(0, 2)"),
    ("k = range(0)\nf = lambda v: v + k.start", "k = range(2, 2)"),
    ("k = np.float32\nf = lambda v: v.astype(k)", "k = np.float16"),
    ("k = np.dtype('f4')\nf = lambda v: v.astype(k)", "k = np.dtype('i4')"),
    ("f = lambda v: abs(v)", "abs = np.negative"),
    ("abs = np.negative\nf = lambda v: abs(v)", "del abs"),
    ("g = np.min\nf = lambda v: g(v)", "g = np.max"),
    ("g = np.add\nf = lambda v: g.reduce(v)", "g = np.maximum"),
    ("g = lambda v: v + 1\nf = lambda v: g(v)", "g = lambda v: v + 2"),
    ("g = lambda v: v + 1\nf = lambda v: g(v)", "g.__code__ = (lambda v: v + 2).__code__"),
    ("k = 1\ng = lambda v: v + k\nf = lambda v: g(v)", "k = 2"),
    ("k = 1\nf = lambda v: v + k", "f = types.FunctionType(f.__code__, {'k': 2})"),
    ("k = 1\nf = lambda v: [x + k for x in v]", "k = 2"),
    ("f = lambda v, k=1: v + k", "f.__defaults__ = (2,)"),
    ("f = lambda v, *, k=1: v + k", "f.__kwdefaults__['k'] = 2"),
    (CLOSURE + "f = make(2)", "f = make(3)"),
    (CLOSURE + "f = make(2)", "f.__closure__[0].cell_contents = 3"),
    (CLOSURE + "g = h = make(2)\nf = lambda v: g(v) + h(v)", "h = make(3)"),
    ("m = types.ModuleType('m')\nm.k = 1\nf = lambda v: v + m.k", "m.k = 2"),
    ("m = types.ModuleType('m')\nm.k = 1\nf = lambda v: v + getattr(m, 'k')", "m.k = 2"),
    ("f = partial(np.clip, a_min=0, a_max=1)", "f.keywords['a_max'] = 2"),
    ("g = partial(np.add, 1)\nf = lambda v: g(v)", "g = partial(np.add, 2)"),
    ("w = np.ones(4)\nf = lambda v: v * w", "w[2] = 5"),
    ("w = np.ones(4)\nf = lambda v: v * w.sum()", "w[2] = 5"),
    ("w = np.zeros(4)\nf = lambda v: (v > 0) * w", "w = w.view(np.int64)"),
    ("w = np.ones(4)\nf = lambda v: v * w", "w = w.reshape(4, 1)"),
    ("w = np.eye(4, k=1)\nf = lambda v: (v * w).ravel()", "w = w.T"),
    ("base = np.ones(8)\nw = base[::2]\nf = lambda v: v * w", "base[2] = 5"),
    ("a = b = np.ones(4)\nf = lambda v: v * a + b", "b = np.zeros(4)"),
    ("w = (1, (2, 3))\nf = lambda v: v * w[1][0]", "w = (1, (4, 3))"),
    ("w = tuple(range(99))\nf = lambda v: v * w[70]", "w = w[::-1]"),
    ("w = [1, 2, 3, 4]\nf = lambda v: v * w", "w[0] = 5"),
    ("w = [1, 2]\nf = lambda v: v * len(w)", "w.append(5)"),
    ("w = [1]\nw.append(w)\nf = lambda v: v * w[1][0]", "w[0] = 5"),
    ("w = [np.ones(4)]\nf = lambda v: v * w[:1][0]", "w[0][0] = 5"),
    ("w = np.array(1.0)\nf = lambda v: v * w", "w[...] = 2"),
    ("w = np.ones(0)\nf = lambda v: v + w.sum()", "w = np.ones(1)"),
    ("w = np.zeros(4)\nf = lambda v: 1 / (v * w)", "w[1] = -0.0"),
    ("w = [1, 1, 1, 1]\nf = lambda v: (v > 0) * w", "w[:] = [True] * 4"),
    ("w = [1]\nf = lambda v, w=w: v * w[0]", "w[0] = 2"),
    ("w = np.ones(4)\nf = partial(np.multiply, w)", "w[0] = 2"),
    ("d = {'k': 1}\nf = lambda v: v * d['k']", "d['k'] = 2"),
    ("d = {'k': 1}\nf = lambda v: v * d.get('j', 3)", "d['j'] = 2"),
    ("d = {'a': 1, 'b': 2}\nf = lambda v: v * [*d.values()][0]", "d = {'b': 2, 'a': 1}"),
    ("o = types.SimpleNamespace(k=1)\nf = lambda v: v * o.k", "o.k = 2"),
    ("class C: k = 1\nf = lambda v: v * C.k", "C.k = 2"),
    ("class C:\n  k = 1\n  def f(self, v): return v * self.k\nf = C().f", "C.k = 2"),
    ("o = types.SimpleNamespace()\nf = lambda v: v * getattr(o, 'k', 1)", "o.k = 2"),
    ("class C:\n  def __call__(self, v): return v * k\nk = 1\nf = C()", "k = 2"),
    ("class C:\n  k = property(lambda _: j)\nj, o = 1, C()\nf = lambda v: v * o.k", "j = 2"),
    ("o = types.SimpleNamespace(w=np.ones(4))\nf = lambda v: v * o.w", "o.w[1] = 2"),
]

# Likewise, for what is not logged.
UNLOGGED = [
    ("w = np.ones(100_000)\nf = lambda v: v * w[-1]", "w[-1] = 5"),
    ("w = [1] * 1000\nf = lambda v: v * w[-1]", "w[-1] = 5"),
    ("s = {1}\nf = lambda v: v * (2 in s)", "s.add(2)"),
    ("d = {1: 1}\nf = lambda v: v * d[1]", "d[1] = 2"),
    ("w = np.ones(4)\ng = w.sum\nf = lambda v: v * g()", "w[0] = 2"),
    ("g = lambda: 0\nf = lambda v: v * hasattr(g, '__wrapped__')", "g.__wrapped__ = 1"),
]


@pytest.mark.parametrize("source, change", CHANGES + UNLOGGED)
def test_a_change_between_calls_is_seen(source, change, traces):
    scope = world(source)
    check(scope["f"])
    check(scope["f"])
    expected = 1 if (source, change) in CHANGES else 2
    assert len(traces) == expected
    exec(change, scope)
    check(scope["f"])
    assert len(traces) == expected + 1


def test_an_attribute_given_to_a_function_is_seen():
    scope = world("g = lambda: 0\nf = lambda v: v * getattr(g, 'k', 1)")
    check(scope["f"])
    scope["g"].k = 2
    assert_like_numpy(scope["f"], X)


@pytest.mark.parametrize("disguise", [lambda real: lambda patch: patch, wraps])
@pytest.mark.parametrize(
    "module, name, body",
    [
        (np, "hanning", "v * m.hanning(4)"),
        (np, "median", "m.median(v)"),
        (stats, "sem", "m.sem(v)"),
    ],
)
def test_a_patched_library_function_is_the_one_that_runs(module, name, body, disguise, monkeypatch):
    real, scope = getattr(module, name), world(f"f = lambda v: {body}")
    exec(f"def {name}(x): return k * real(x)", scope)
    scope.update(m=module, real=real)
    tk.apply_along_axis(scope["f"], 1, X)
    monkeypatch.setattr(module, name, disguise(real)(scope[name]))
    for scope["k"] in (2, 3):
        assert_like_numpy(scope["f"], X[:70])
    monkeypatch.undo()
    assert_like_numpy(scope["f"], X[:70])


def test_a_change_during_a_trace_is_not_kept(monkeypatch):
    scope, record = world("w = [1]\nf = lambda v: v * w[0]"), call.record

    def interrupted(func, *args, **kwargs):
        def changed_first(lane):
            result = func(lane)
            scope["w"][0] = 2  # As by another thread, once the list has been logged.
            return result + func(lane)

        return record(changed_first, *args, **kwargs)

    caches.forget_all()
    with monkeypatch.context() as patch:
        patch.setattr(call, "record", interrupted)
        tk.apply_along_axis(scope["f"], 1, X)
    scope["w"][0] = 1
    check(scope["f"])


def test_threads_that_share_code_get_their_own_results():
    def scaled_by(k):
        return tk.apply_along_axis(lambda v: v * k if v[0] > 0 else v + k, 1, X)

    factors = [k % 7 for k in range(100)]
    with ThreadPoolExecutor(4) as pool:
        for k, got in zip(factors, pool.map(scaled_by, factors), strict=True):
            same(got, np.where(X[:, :1] > 0, X * k, X + k))


def test_a_trace_for_values_does_not_serve_for_gradients(traces):
    def func(v):
        return (v * v).sum()

    tk.map_lanes(func, X)
    tk.map_lanes(func, tk.tensor(X, requires_grad=True))
    assert len(traces) == 2


def test_a_kept_trace_has_its_own_copy_of_an_array(traces):
    first, second = np.arange(4.0), np.arange(4.0)
    check(np.multiply, X, first)
    first[:] = 9
    check(np.multiply, X, second)
    assert len(traces) == 1


def test_arguments_and_lanes_are_part_of_it(traces):
    def func(v, k=1, *, j=0):
        return v[-1] * k + j

    for data in (X, X[:, :3], X.astype("f4"), X.astype(">f8")):
        for args, kwargs in [((), {}), ((2,), {}), ((), {"k": 3}), ((), {"j": 3})]:
            check(func, data, *args, **kwargs)
    assert len(traces) == 16
    check(func, -X[:100].reshape(10, 10, 4), j=3)
    assert len(traces) == 16


def test_an_import_inside_is_looked_up_again(monkeypatch):
    func = world("def f(v):\n  import settings_of_a_test as m\n  return v * m.k")["f"]
    for k in (1, 2):
        monkeypatch.setitem(sys.modules, "settings_of_a_test", types.ModuleType("m"))
        sys.modules["settings_of_a_test"].k = k
        check(func)


def test_a_deleted_variable_raises():
    scope = world("k = 2\nf = lambda v: v * k")
    check(scope["f"])
    del scope["k"]
    with pytest.raises(NameError):
        tk.apply_along_axis(scope["f"], 1, X)


def test_the_first_lane_chooses_among_kept_branches(traces):
    def func(v):
        return v[1] if v[0] > 0 else np.float32(v[2])

    up, down = X.astype("f4").astype("f8"), X.astype("f4").astype("f8")
    up[0, 0], down[0, 0] = 1, -1
    for data in (up, down, up, down):
        check(func, data)
    assert len(traces) == 2


def test_a_write_is_checked_against_each_calls_arrays():
    def subtract(v, offset):
        v -= offset
        return 0

    for make in (lambda x: x[0].copy(), lambda x: x[0]):
        got, want = X.copy(), X.copy()
        tk.apply_along_axis(subtract, 1, got, make(got))
        np.apply_along_axis(subtract, 1, want, make(want))
        same(got, want)
    with pytest.raises(ValueError, match="read-only"):
        tk.apply_along_axis(subtract, 1, np.broadcast_to(X, X.shape), X[0].copy())


def test_error_settings_are_part_of_it():
    def overflows(v):
        return v[0] * v[1]

    def gamma(v):
        return special.gamma(v * 0 - 1)

    for action in ("ignore", "warn", "raise"):
        with np.errstate(all=action):
            assert_like_numpy(overflows, np.full((300, 2), 100, "i1"))
    check(gamma)
    with special.errstate(all="raise"), pytest.raises(special.SpecialFunctionError):
        tk.apply_along_axis(gamma, 1, X)


def test_an_error_among_constants_is_reported_every_time():
    for _ in range(2):
        assert_like_numpy(lambda v: v + np.log(0.0), X)


def test_warning_filters_are_part_of_it():
    def func(v):
        return v + np.nanmax([np.nan])

    with warnings.catch_warnings(action="ignore"):
        tk.apply_along_axis(func, 1, X)
    with pytest.raises(RuntimeWarning):
        tk.apply_along_axis(func, 1, X)


def test_nothing_of_the_users_is_kept_alive(traces):
    scope = world("w = np.ones(4)\nbig = np.ones(10**6)\nf = lambda v: v * w")
    data = X.copy()
    check(scope["f"], data)
    check(scope["f"], data)
    assert len(traces) == 1
    references = [weakref.ref(x) for x in (data, scope["w"], scope["big"], scope["f"])]
    del scope, data
    gc.collect()
    assert [reference() for reference in references] == [None] * 4
