"""Every batched form, held to the call on each lane."""

import ast
import inspect
import sys
from pathlib import Path

import numpy as np
import pytest
from support import batched_cases
from support.batched_cases import DATA, function_of, parameters_of, plain_cases, varied_cases
from support.batched_rule_cases import CASES

import tensorkit as tk
from tensorkit._core import caches
from tensorkit.lanes import rules
from tensorkit.lanes.rules import batched_calls, call_forms
from tensorkit.lanes.rules.block_calls import BlockCall
from tensorkit.lanes.tracer import table

pytestmark = pytest.mark.filterwarnings("ignore")

WIDEST = 200
AWKWARD = [name for name in DATA if not name.startswith(("finite", "short"))]


def leaves(result):
    if isinstance(result, tuple):
        return [leaf for part in result for leaf in leaves(part)]
    return [np.asarray(result)]


def spelled_out(func):
    """A lane function for the results of `func`, each a row: its dtype, its shape, its elements."""

    def rows(v):
        found = []
        for leaf in leaves(func(v)):
            header = np.array([leaf.dtype.num, *leaf.shape, 0, 0, 0][:4], complex)
            padding = np.zeros(WIDEST - len(leaf.ravel()), complex)
            found.append(np.concatenate([header, leaf.ravel().astype(complex), padding]))
        return np.stack(found)

    return rows


def by_lane(func, data):
    """The lanes that have numbers for a result, and those. The tests of errors are elsewhere."""
    kept, results = [], []
    for lane in data:
        try:
            result = func(lane.copy())
        except (ValueError, TypeError, ArithmeticError, RuntimeError, IndexError):
            continue
        if not results or result.shape == results[0].shape:
            kept.append(lane)
            results.append(result)
    return np.array(kept), np.array(results)


def assert_same_as_by_lane(func, data, label, exact=False):
    """Each result is judged on its own scale. Returns how many lanes were compared."""
    func = spelled_out(func)
    data, want = by_lane(func, data)
    if not len(data):
        return 0
    try:
        with tk.options(engine="batched"):
            got = tk.apply_along_axis(func, 1, data)
    except RuntimeError as refusal:
        pytest.fail(f"{label}: {refusal}")
    np.testing.assert_array_equal(got[..., :4], want[..., :4], label)
    got, want = got[..., 4:], want[..., 4:]
    single = data.dtype in (np.float32, np.uint8, bool)
    rtol = 0 if exact else 1e-4 if single else 1e-10
    # Where all of a result cancels, what is left is noise on the scale of the data.
    noise = np.abs(np.nan_to_num(data, posinf=0, neginf=0)).max(1).clip(0, 1)[:, None, None] * 1e-2
    scale = np.abs(np.where(np.isfinite(want), want, 0)).max(-1, keepdims=True) + noise
    for part in (np.real, np.imag):
        close = np.isclose(part(got), part(want), 0, rtol * scale, equal_nan=True)
        assert close.all(), (label, np.argwhere(~close)[:3], got[~close][:3], want[~close][:3])
    return len(data)


@pytest.fixture
def exact_where_free(monkeypatch):
    """Ask for exact results from the forms that claim to give them without a call for each lane."""
    call = BlockCall.__call__
    monkeypatch.setattr(BlockCall, "__call__", lambda f, *x, **_: call(f, *x, exact=f.same_bits))


@pytest.fixture
def only_form(monkeypatch):
    """Removes a function's fused rules, which would take some calls from its listed form."""

    def remove(func):
        table.has_rule(func)
        for registry in (table.RULES, table.RAGGED_RULES):
            own = [
                r
                for r in registry.get(func, ())
                if getattr(r, "func", 0) is call_forms.call_in_form
            ]
            monkeypatch.setitem(registry, func, own)
        monkeypatch.delitem(table.SHORTCUTS, func, raising=False)

    caches.forget_all()
    yield remove
    caches.forget_all()


@pytest.mark.parametrize("spelling", call_forms.FORMS)
def test_a_listed_form_is_the_call_on_each_lane(spelling, only_form, exact_where_free):
    form, func = call_forms.FORMS[spelling], function_of(spelling)
    if func is None or form.lanes not in ("stack", *parameters_of(spelling)):
        pytest.skip("this version of the library does not have the form")
    only_form(func)
    defaults = {name: parameter.default for name, parameter in parameters_of(spelling).items()}

    def compare(case, name):
        if name == "extreme" and spelling.endswith(("svd", "pinv")):
            return 0  # LAPACK never returns from a matrix with an infinity.
        label = f"{case} on {name}"
        exact = form.has_same_bits(defaults | case.settings)
        return assert_same_as_by_lane(case.lane_function(), DATA[name], label, exact)

    for case in plain_cases(spelling):
        names = AWKWARD if case.rank == form.ranks[0] else ["short mixture", "uint8"]
        assert sum(compare(case, name) for name in names if DATA[name].dtype.kind in form.kinds), (
            case
        )
    for case in varied_cases(spelling):
        has_gaps = case.ragged or case.settings.get("nan_policy") == "omit"
        assert compare(case, "short mixture") > 3, case
        if has_gaps:
            compare(case, "gaps")


def test_a_listed_setting_without_a_case_is_noticed(monkeypatch):
    monkeypatch.delitem(batched_cases.VALUES, "ddof")
    with pytest.raises(KeyError, match="ddof"):
        list(varied_cases("scipy.stats:sem"))


@pytest.mark.parametrize("name", sorted(CASES))
def test_a_rule_that_batches_is_the_call_on_each_lane(name, exact_where_free):
    func, *kinds = CASES[name]
    assert sum(
        assert_same_as_by_lane(func, DATA[kind], f"{name} on {kind}") for kind in kinds or AWKWARD
    )


def places_that_batch():
    """The files and lines of the rules' calls of `call_batched`."""
    for path in Path(rules.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "call_batched":
                yield path.name, node.lineno


def test_every_rule_that_batches_has_a_case(monkeypatch):
    reached, code = set(), inspect.unwrap(batched_calls.call_batched).__code__

    def noting_the_caller(*args):
        frame = sys._getframe(1)
        assert frame.f_code is code
        reached.add((Path(frame.f_back.f_code.co_filename).name, frame.f_back.f_lineno))
        return BlockCall(*args)

    monkeypatch.setattr(batched_calls, "BlockCall", noting_the_caller)
    caches.forget_all()
    for func, *_ in [(np.fft.fft,), *CASES.values()]:
        with tk.options(engine="batched"):
            tk.explain(spelled_out(func), DATA["mixed"][-2:])
    assert set(places_that_batch()) - reached == set()
