"""Where merging paths could lose what Python keeps: aliases, laziness, identity and order."""

# The cases are written as users write them.
# ruff: noqa: B007, B905, C405, F841

import itertools
import re
import warnings

import numpy as np
import pytest

import tensorkit as tk

CASES = []


def case(**options):
    def declare(func):
        CASES.append(pytest.param(func, options, id=func.__name__))
        return func

    return declare


def lanes(dt="f8", n=12, lanes=300, nan=False):
    r = np.random.default_rng(0)
    if np.dtype(dt).kind in "iu":
        return r.integers(0 if np.dtype(dt).kind == "u" else -4, 6, (lanes, n)).astype(dt)
    a = r.normal(size=(lanes, n)).astype(dt)
    for share, value in ((0.08, np.nan), (0.08, 0.0), (0.05, -0.0)) if nan else ():
        a[r.random(a.shape) < share] = value
    return a


def outcome(apply, func, a):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = repr(apply(func, 1, a).tolist())
        except Exception as error:
            result = type(error)
    return result, {str(w.message).replace("scalar ", "") for w in caught}, repr(a.tolist())


@case()
def write_through_chosen_dict(x):
    up, down = {"h": np.zeros(2)}, {"h": np.zeros(2)}
    for v in x:
        side = up if v > 0 else down
        side["h"][0] += v
    return up["h"][0] - down["h"][0]


@case()
def write_through_chosen_list(x):
    a = [[0.0], [1.0]]
    b = a if x[0] > 0 else [[2.0], [3.0]]
    for v in x:
        b[0][0] += v
    return a[0][0]


@case()
def read_through_chosen_list(x):
    a = [np.zeros(2)]
    b = a if x[0] > 0 else [np.ones(2)]
    for v in x:
        a[0][0] += v
    return b[0][0]


@case()
def best_list_of_lists_is_an_alias(x):
    g = [[0.0], [1.0]]
    best = [[0.0], [0.0]]
    for v in x:
        g[0][0] += v
        if v > 1:
            best = g
    return best[0][0]


@case()
def helper_returns_its_state_or_a_new_one(x):
    def step(state, v):
        if v > 1:
            return {"h": np.zeros(1)}
        return state

    s = {"h": np.zeros(1)}
    h = s
    for v in x:
        s = step(s, v)
        s["h"][0] += v
    return h["h"][0]


@case()
def two_lists_share_columns(x):
    cur, total = [], 0.0
    for v in x:
        done = []
        if v < 0:
            done, cur = cur, []
        cur.append(v)
        if done:
            total += done[0]
    return total


@case()
def list_accumulates_windows(x):
    items = [0.0, 0.0]
    for i in range(10):
        items += x[i : i + 2]
    return items[0]


@case()
def list_plus_equals_array(x):
    a = [1.0] * 12
    for v in x[:2]:
        a += x
    return len(a)


@case(dt="i8")
def extend_reads_its_own_list(x):
    seen = []
    seen.extend(v for v in x if v not in seen)
    return len(seen)


@case()
def extend_running_total(x):
    out = [0.0]
    out.extend(out[-1] + v for v in x)
    return out[-1]


@case()
def zip_with_map_snapshots_the_list(x):
    out = [0.0] * 13
    for i, (p, v) in enumerate(zip(out, map(abs, x))):
        out[i + 1] = p + v
    return out[-1]


@case()
def zip_runs_generator_first(x):
    out = np.zeros(len(x) + 1)
    for i, p in zip(range(len(x)), (out[j] for j in range(len(x)))):
        out[i + 1] = p + x[i]
    return out


@case()
def zip_longest_snapshots_the_list(x):
    out = [0.0] * 12
    for i, (p, v) in enumerate(itertools.zip_longest(out, x)):
        if i < 11:
            out[i + 1] = p + v
    return out[-1]


@case()
def zip_runs_generator_too_far(x):
    x = x.copy()
    x[-1] = 0
    s = 0.0
    for i, p in zip(range(3), (1 / v for v in x)):
        s += p
    return s


@case(nan=True)
def list_equality_with_nan(x):
    vals = list(x)
    out = list(vals)
    for i in range(len(out)):
        if out[i] > 2:
            out[i] = 2.0
    return out == vals


@case(nan=True)
def tuple_equality_with_nan(x):
    best = old = (x[0], 0)
    for i, v in enumerate(x):
        if v > best[0]:
            best = (v, i)
    return best == old


@case()
def temporary_is_not_a_name(x):
    cur = [0.0]

    def flush(v):
        nonlocal cur
        if v > 0:
            cur = [v]
        return v

    for v in x:
        cur.append(flush(v))
    return len(cur)


@case(nan=True)
def sorted_is_not_stable_for_zeros(x):
    return np.array(
        sorted(
            [v for v in x if v == v] + [x[0] * 0 if x[0] == x[0] else np.float64(1)], reverse=True
        )[len(x) // 3]
    )


@case()
def iter_of_dict_view_restarts(x):
    d = {"a": x[0], "b": x[1]}
    it = iter(d.values())
    s = 0.0
    for v in x:
        s += v
    return next(it) - next(it) + s


@case()
def dict_views_compare_as_iterators(x):
    d, e = {"a": x[0]}, {"a": x[1]}
    s = 0.0
    for v in x:
        s += v
    return s if d.keys() == e.keys() else -s


@case()
def empty_dict_view_is_true(x):
    d = {}
    s = 0.0
    for v in x:
        s += v
    return s if d.values() else -s


@case()
def empty_varying_range_is_true(x):
    k = 0
    for v in x:
        k += 1 if v > 1 else 0
    return 1 if range(k) else 0


@case()
def varying_range_equality(x):
    k = 0
    for v in x:
        k += 1 if v > 1 else 0
    return 1 if range(k) == range(2) else 0


@case()
def set_order(x):
    s = 0.0
    ks = set([7, 15, 23])
    for v in x:
        for k in ks:
            s = s * 0.5 + k * v
    return s


@case(dt="i8")
def groupby_snapshots(x):
    x = x.copy()
    i = 0
    for k, g in itertools.groupby(x):
        i += 1
        x[-1] = x[-2]
    return i


@case()
def equal_keys_of_other_types(x):
    d = {1: 0} if x[0] > 0 else {1.0: 0}
    s = 0
    for k in d:
        s = k
    return isinstance(s, int)


@case()
def filter_in_untaken_arm(x):
    s = 0.0
    with warnings.catch_warnings():
        if x[0] > 100:
            warnings.simplefilter("ignore")
        for v in x:
            s += np.log(v)
    return s


@case()
def generator_over_a_number(x):
    s = 0.0
    for v in x:
        s += v
    g = (v for v in s)
    return s


@case()
def compress_snapshots(x):
    ok = np.ones(12, bool)
    s = 0.0
    for i in itertools.compress(range(12), (k for k in ok)):
        if x[i] > 0:
            ok[i + 1 : i + 3] = False
        s += x[i]
    return s


@case()
def identity_of_carried_aliases(x):
    a, b, n = np.zeros(2), np.ones(2), 0
    for v in x:
        n += a is b
        a = b = a + v
    return n


@case(dt="i8")
def mixed_list_goes_through_float(x):
    o = [v + 2**60 if v > -4 else 0.5 for v in x]
    return np.array(o, dtype=np.int64)


@case(dt="i1")
def promotion_order(x):
    o = [v if v > 0 else np.uint8(3) if v < 0 else np.float16(1) for v in x]
    return np.array(o).itemsize


@case(n=40)
def careful_trace_reads_window_under_stale_mask(x):
    for r in x.reshape(20, 2):
        if r[0] > 0:
            break
    else:
        return 0.0
    return np.log(r[0]) + (np.exp(x[1] * 900) if 0 < x[1] < 0.5 else 0)


@case(nan=True)
def tuple_with_nan_in_list(x):
    items = [(v, 1) for v in x]
    return items[3] in items


@case()
def groupby_reads_a_variable_that_changes(x):
    level, runs = 0.0, 0
    for _ in itertools.groupby(v > level for v in x):
        level, runs = level + 0.25, runs + 1
    return runs


@case()
def pools_adjacent_violators(x):
    levels = []
    for v in x:
        levels.append(v)
        while len(levels) > 1 and levels[-2] > levels[-1]:
            levels[-2:] = [(levels[-2] + levels[-1]) / 2]
    del levels[3:]
    del levels[:-2]
    return sum(levels)


@pytest.mark.parametrize(("func", "options"), CASES)
def test_agrees_with_the_loop(func, options):
    ours, theirs = (outcome(m.apply_along_axis, func, lanes(**options)) for m in (tk, np))
    assert ours == theirs


def rainflow(x):
    stack, ranges = [], []
    for point in x:
        stack.append(point)
        while len(stack) >= 3 and abs(stack[-1] - stack[-2]) >= abs(stack[-2] - stack[-3]):
            ranges.append(abs(stack[-2] - stack[-3]))
            last = stack.pop()
            stack.pop()
            stack.pop()
            stack.append(last)
    return sum(ranges)


def test_lists_that_grow_in_an_inner_while_get_modest_room():
    x = lanes(n=60)
    plan = tk.explain(rainflow, x)
    assert plan.engine == "fused"
    assert max(map(int, re.findall(r"\[(\d+)\]", str(plan)))) < 1000
    np.testing.assert_array_equal(
        tk.apply_along_axis(rainflow, 1, x), np.apply_along_axis(rainflow, 1, x)
    )
