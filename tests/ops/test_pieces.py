"""Windows, patches, groups and elements: order, fallback, bad input and memory."""

import inspect
import itertools
import math
import tracemalloc

import numpy as np
import pytest
from support import normal, same

import tensorkit as tk

pd = pytest.importorskip("pandas")
ndimage = pytest.importorskip("scipy.ndimage")

X = normal(1500, 3)
BY = np.random.default_rng(0).integers(0, 400, len(X))


def by_hand(func, x, by):
    return np.array([[func(lane[by == label]) for label in np.unique(by)] for lane in x.T]).T


# Ours, and the call that it replaces.
CALLS = {
    "windows": (
        lambda f: tk.map_windows(f, X, window=5, axis=0, min_periods=2, center=True),
        lambda f: pd.DataFrame(X).rolling(5, 2, True).apply(f, raw=True).to_numpy(),
    ),
    "patches": (lambda f: tk.generic_filter(X, f, 3), lambda f: ndimage.generic_filter(X, f, 3)),
    "groups": (lambda f: tk.map_groups(f, X, by=BY, axis=0), lambda f: by_hand(f, X, BY)),
    "transformed groups": (
        lambda f: tk.map_groups(f, X, by=BY, axis=0, transform=True),
        lambda f: by_hand(f, X, BY)[np.unique(BY, return_inverse=True)[1]],
    ),
    **{
        name: tuple(
            lambda f, vectorize=vectorize, call=call: call(vectorize, f)
            for vectorize in (tk.vectorize, np.vectorize)
        )
        for name, call in {
            "slices": lambda vectorize, f: vectorize(f, signature="(n)->()")(X.reshape(30, -1, 3)),
            "elements": lambda vectorize, f: vectorize(lambda a: f([a]))(np.tile(X, 9).T),
        }.items()
    },
}
each_call = pytest.mark.parametrize(("ours", "theirs"), CALLS.values(), ids=CALLS)


@each_call
@pytest.mark.parametrize("threshold", [-9, 1, 2.9], ids=["always", "often", "rarely"])
def test_effects_happen_in_the_order_of_the_call_that_is_replaced(ours, theirs, threshold):
    def counting():
        seen = [0.5]

        def func(v):
            if v[0] > threshold:
                seen[0] += 1
            return v[0] + seen[0]

        return func

    same(ours(counting()), theirs(counting()))


@each_call
def test_a_function_that_branches_is_fused(ours, theirs):
    def func(v):
        return 0.0 if v[0] < -1 else v[-1] * len(v)

    with tk.options(engine="fused"):
        same(ours(func), theirs(func))


@each_call
def test_a_forced_engine_says_why_it_cannot(ours, theirs):
    with (
        tk.options(engine="fused"),
        pytest.raises(RuntimeError, match=r"test_pieces.py:\d+: .*rand"),
    ):
        ours(lambda v: np.random.rand())


@each_call
@pytest.mark.parametrize("error", [KeyError, StopIteration])
def test_an_exception_is_the_functions_own(ours, theirs, error):
    def func(v):
        if v[0] > 2.9:
            culprits.append(float(v[0]))
            raise error(culprits[-1])
        return 1.0

    culprits = []
    with pytest.raises((error, SystemError)):  # SciPy goes on calling after an exception.
        theirs(func)
    with pytest.raises(error, match=str(culprits[0])):
        ours(func)


@each_call
def test_progress(ours, theirs):
    pytest.importorskip("tqdm")
    count = itertools.count()
    with tk.options(progress=True):
        found = ours(lambda v: v[0] + 0 * next(count))
    same(found, theirs(lambda v: v[0]))


@pytest.mark.parametrize("name", ["windows", "patches"])
@pytest.mark.parametrize("result", [None, "1.5", np.ones(2), 1j], ids=repr)
def test_a_result_that_is_not_a_real_number(name, result):
    for call in CALLS[name]:
        with pytest.raises(TypeError):
            call(lambda v: result)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: tk.map_windows(np.max, x.ravel(), window=400, min_periods=1),
        lambda x: tk.generic_filter(x, np.max, 21),
    ],
)
def test_windows_and_patches_are_never_all_made(call):
    x = normal(300, 300)
    tracemalloc.start()
    try:
        call(x)
        assert tracemalloc.get_traced_memory()[1] < 20 * x.nbytes
    finally:
        tracemalloc.stop()


def test_windows_of_several_arrays_count_where_all_are_valid():
    a, b = normal(3, 900), normal(900, seed=1)
    a[:, ::7], b[::5] = np.nan, np.inf
    found = tk.map_windows(lambda u, v: np.nansum(u * v), a, b, window=6, min_periods=4)
    same(found, pd.DataFrame((a * b).T).rolling(6, 4).apply(np.nansum, raw=True).T)


def test_a_window_with_too_few_values_is_not_called():
    x = normal(2000)
    x[::50] = np.nan
    with tk.options(engine="fused"):
        found = tk.map_windows(lambda w: int(w.sum()), x, window=4)
    same(found, pd.Series(x).rolling(4).apply(lambda w: int(w.sum()), raw=True))


@pytest.mark.parametrize("dtype", ["Int64", "boolean"])
def test_windows_of_a_nullable_series(dtype):
    x = pd.Series([1, None, 0, 1], dtype=dtype)
    same(tk.map_windows(np.sum, x, window=2), x.rolling(2).apply(np.sum, raw=True))


def test_a_window_of_nothing():
    same(tk.map_windows(len, X[:, 0], window=0), pd.Series(X[:, 0]).rolling(0).apply(len, raw=True))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window": -1}, "window must .* got -1"),
        ({"window": 2.5}, "window must .* got 2.5"),
        ({"window": 2, "min_periods": 3}, "min_periods is 3, .* window of 2"),
        ({"window": 2, "step": 0}, "step must"),
        ({"window": 2, "center": 1}, "center must"),
    ],
)
def test_a_bad_window(settings, message):
    with pytest.raises(ValueError, match=message):
        tk.map_windows(np.sum, X, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"size": (3, 3, 3)},
        {"size": 0},
        {"size": 2.5},
        {"footprint": [1, 1]},
        {"size": 3, "origin": 2},
        {"size": 3, "mode": "tile"},
        {"size": 3, "axes": (0, 0)},
        {"size": 3, "axes": 2},
        {"size": 3, "output": np.zeros(3)},
        {"size": 3, "output": np.float16},
        {"size": 3, "extra_arguments": [1]},
    ],
    ids=str,
)
def test_a_bad_filter_raises_what_scipy_does(settings):
    with pytest.raises((IndexError, RuntimeError, TypeError, ValueError)) as theirs:
        ndimage.generic_filter(X, np.sum, **settings)
    with pytest.raises(theirs.type):
        tk.generic_filter(X, np.sum, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"size": (2, 3), "axes": (2, 0), "origin": (1, 0)},
        {"size": (2, 3, 1), "axes": (2, 0, 1), "origin": (-1, 1, 0)},
        {"footprint": np.zeros((2, 2, 2))},
        {"size": 3, "output": bool},
        {"size": 3, "output": "u4", "mode": "grid-wrap"},
        {"size": 3, "cval": -3, "mode": "grid-constant"},
        {"size": 3, "output": "i1", "mode": "grid-mirror"},
    ],
    ids=str,
)
def test_scipys_quirks(settings):
    def func(v, by, *, plus):
        v.sort()
        return v[:2].sum() * by + plus

    x, extras = normal(9, 10, 11), {"extra_arguments": (0.5,), "extra_keywords": {"plus": 2}}
    want = ndimage.generic_filter(x, func, **settings, **extras)
    same(tk.generic_filter(x, func, **settings, **extras), want + False)


def test_a_filter_of_a_photograph():
    pytest.importorskip("PIL")
    photograph = pytest.importorskip("sklearn.datasets").load_sample_image("china.jpg")
    photograph, out = photograph[200:260, 100:180], np.empty((60, 80, 3), "u1")

    def despeckle(v):
        middle = np.median(v)
        return middle if abs(v[4] - middle) > 20 else v[4]

    with tk.options(engine="fused"):
        assert tk.generic_filter(photograph, despeckle, 3, output=out, axes=(0, 1)) is out
    same(out, ndimage.generic_filter(photograph, despeckle, 3, axes=(0, 1)))


@pytest.mark.parametrize(
    "by",
    [
        BY - 200,
        BY * 2**54,
        BY.astype("u8") + 2**63,
        BY % 2 == 0,
        BY.astype("M8[D]"),
        BY / 7,
        BY.astype(str).astype(object),
    ],
    ids=lambda by: str(by.dtype),
)
def test_groups_agree_with_pandas(by):
    x, grouped = X[:, 0], pd.Series(X[:, 0]).groupby(by)
    same(tk.map_groups(np.ptp, x, by=by), grouped.agg(lambda g: g.max() - g.min()))
    found = tk.map_groups(lambda g: g - g[0], x, by=by, transform=True)
    same(found, grouped.transform(lambda g: g - g.iloc[0]))


@pytest.mark.parametrize("engine", ["fused", "loop"])
def test_groups_with_several_arrays_and_results(engine):
    with tk.options(engine=engine):
        total, ends = tk.map_groups(
            lambda g, w: ((g * w).sum(), np.array([g[0], g[-1]])), X, X[:, :1], by=BY, axis=0
        )
    same(total, by_hand(np.sum, X * X[:, :1], BY))
    same(ends, np.stack([by_hand(lambda g, i=i: g[i], X, BY) for i in (0, -1)], 1))


def test_groups_of_nothing_of_nan_and_of_text():
    assert tk.map_groups(np.sum, np.empty((3, 0)), by=[]).shape == (3, 0)
    assert tk.map_groups(np.sum, np.empty((0, 2)), by=[1, 2]).shape == (0, 2)
    same(tk.map_groups(np.sum, [1, 2, 4], by=[np.nan, 0, np.nan]), [2, 5])
    same(tk.map_groups("".join, list("abc"), by=[1, 0, 1]), ["b", "ac"])


def test_a_branch_that_no_group_takes_has_no_say_in_the_dtype():
    def func(g):
        if g[0] == 0:
            return len(str(g))
        return 0.5 if g[0] < 0 else 1

    by = np.arange(3000) // 3
    same(tk.map_groups(func, by, by=by), [7] + [1] * 999)


def test_bad_groups():
    with pytest.raises(ValueError, match=r"by must .* 3 positions .* \(1500,\)"):
        tk.map_groups(np.sum, X, by=BY)
    with pytest.raises(TypeError, match="by has labels"):
        tk.map_groups(np.sum, [1, 2], by=["a", None])
    with pytest.raises(ValueError, match="pass transform=True"):
        tk.map_groups(np.cumsum, X, by=BY, axis=0)
    with pytest.raises(ValueError, match=r"shape \(1,\) for a group of \d"):
        tk.map_groups(lambda g: g[:1], X, by=BY, axis=0, transform=True)


@pytest.mark.parametrize("trace_cost", [1, 10**6], ids=["traced", "left to NumPy"])
def test_numpys_own_tests_of_vectorize(monkeypatch, trace_cost):
    theirs = pytest.importorskip("numpy.lib.tests.test_function_base")
    for owner in np, theirs:
        monkeypatch.setattr(owner, "vectorize", tk.vectorize)
    monkeypatch.setattr("tensorkit.lanes.driver.pieces.repays_trace", lambda n, _: n >= trace_cost)
    suite = theirs.TestVectorize()
    for name, test in inspect.getmembers(suite, inspect.ismethod):
        if name.startswith("test") and not inspect.signature(test).parameters:
            test()


MANY = normal(9000)


@pytest.mark.parametrize(
    "call",
    [
        lambda v: v(lambda a: a * 0.1)(MANY.astype("f4")),
        lambda v: v(lambda a, b: a * b)(MANY, np.float32(0.1)),
        lambda v: v(lambda a: 0 if a > 0 else a)(MANY),
        lambda v: v(lambda a: a * 0.1, "d", cache=True)(MANY.astype("f4")),
        lambda v: v(lambda a: type(a) is float, cache=True)(MANY),
        lambda v: v(lambda a: type(a) is int, "?")([1, 2.5] * 5000),
        lambda v: v(lambda a: a + 1)(list(range(9000))),
        lambda v: v(lambda a: a * a, "d")(np.arange(9000) * 2**40),
        lambda v: v(lambda a: "up" if a > 0 else "down", cache=True)(MANY),
        lambda v: v(lambda a, how, k=1: a * k if how == "x" else a)(MANY, k=MANY, how="x"),
        lambda v: v(lambda p, a: p[0] * a + p[1], excluded={0})([2, 3], MANY),
        lambda v: v(math.erf)(pd.Series(MANY)),
        lambda v: v(abs)(np.ma.masked_less(MANY, 0)),
        lambda v: v(lambda a: a * 1j)(MANY),
        lambda v: v(lambda m, k: (m.T * k, m.sum()), signature="(a,b),()->(b,a),()")(
            MANY.reshape(-1, 1, 2, 3), np.arange(2)
        ),
        lambda v: v(lambda a: a[0] * 3, "l", signature="(n)->()")(MANY.reshape(-1, 2)),
    ],
)
def test_vectorize_gives_what_numpys_does(call):
    found, want = call(tk.vectorize), call(np.vectorize)
    assert type(found) is type(want)
    for a, b in zip(*[x if isinstance(x, tuple) else [x] for x in (found, want)], strict=True):
        same(a, b)


@pytest.mark.parametrize(
    ("func", "otypes", "error"),
    [
        (lambda a: 1 / int(a), "d", ZeroDivisionError),
        (lambda a: a * 99, "b", OverflowError),
        (lambda a: np.int64(a * 99), "b", OverflowError),
        (lambda a: a if a < 3 else math.nan, "l", ValueError),
        (lambda a: a * 1j, "d", TypeError),
    ],
)
def test_vectorize_raises_what_numpys_does(func, otypes, error):
    for vectorize in np.vectorize, tk.vectorize:
        with pytest.raises(error):
            vectorize(func, otypes)(MANY)
