"""`explain` and `workers` reach windows, groups, patches, elements and pandas rows."""

import os

import numpy as np
import pytest

import tensorkit as tk

pd = pytest.importorskip("pandas")

X = np.random.default_rng(0).normal(size=(400, 90))
FRAME = pd.DataFrame({"a": X.ravel(), "name": "text"})
BY = np.arange(90) * 7 // 13

CALLS = {
    "windows": lambda f: tk.map_windows(
        lambda w: f(w.sum()), X, window=5, min_periods=2, center=True
    ),
    "groups": lambda f: tk.map_groups(lambda g: f(g.sum()), X, by=BY),
    "transform": lambda f: tk.map_groups(lambda g: g + f(g[0]), X, by=BY, transform=True),
    "patches": lambda f: tk.generic_filter(X, lambda p: f(p.sum()), size=3),
    "elements": lambda f: tk.vectorize(f, [float])(X),
    "slices": lambda f: tk.vectorize(lambda v: f(v.sum()), signature="(n)->()")(X.reshape(-1, 3)),
    "rows": lambda f: FRAME.apply(lambda row: f(row.a), axis=1, engine=tk),
    "series": lambda f: FRAME.a.map(f, engine=tk),
}


def doubled(x):
    return 2 * x if x > 0 else x


@pytest.mark.parametrize("name", CALLS)
def test_explain_describes_the_call(name):
    plan = tk.explain(lambda: CALLS[name](doubled))
    assert (plan.engine, plan.lanes["loop"], plan.reason) == ("fused", 0, "")

    seen = []
    plan = tk.explain(lambda: CALLS[name](lambda x: seen.append(x) or x))
    assert plan.engine == "loop" and plan.lanes["fused"] == 0
    assert "test_pieces_options.py" in plan.reason
    assert len(seen) == (name == "slices")


def test_explain_of_few_pieces_and_of_no_call():
    plan = tk.explain(lambda: tk.generic_filter(X[0], np.sum, size=3))
    assert plan.lanes["loop"] == 90 and "too few" in plan.reason
    with pytest.raises(TypeError, match="at least one array"):
        tk.explain(lambda: None)


@pytest.mark.parametrize("name", CALLS)
def test_workers_take_what_cannot_be_traced(name):
    pytest.importorskip("joblib")
    parent = os.getpid()

    def marked(x):
        return x if x > 0 or os.getpid() != parent else 99.0

    with tk.options(workers=2):
        got = np.ravel(CALLS[name](marked))
    np.testing.assert_array_equal(got[1:], np.ravel(CALLS[name](lambda x: x))[1:])
