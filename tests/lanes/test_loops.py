"""Lane functions with loops and branches are fused, and give NumPy's very bits."""

import contextvars
import importlib
import os
import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import interrupt, isolated, normal
from support.lane_support import assert_like_numpy
from support.loop_functions import CASES, collatz_steps, longest_dry_spell, moving_average
from support.more_loop_functions import FUNCTIONS, filters_by_hand, tracks_with_matrices
from support.random_programs import compiled, random_program

import tensorkit as tk

pytestmark = pytest.mark.filterwarnings("ignore:results of dtype")


def assert_fuses_exactly(func, x, axis=-1):
    with tk.options(engine="fused"):
        got = tk.apply_along_axis(func, axis, x)
    assert_array_equal(got, np.apply_along_axis(func, axis, x), strict=True)


@pytest.mark.parametrize(("func", "make", "axis"), CASES, ids=[f.__name__ for f, *_ in CASES])
def test_a_function_that_steps_through_its_lane(func, make, axis, isa):
    lanes = make(np.random.default_rng(0), 37 if func is longest_dry_spell else 101)
    assert_fuses_exactly(func, lanes.T.copy() if axis == 0 else lanes, axis)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("func", FUNCTIONS, ids=lambda func: func.__name__)
def test_each_way_of_writing_a_loop(func, dtype):
    x = normal(40, 40).astype(dtype)
    if func in (filters_by_hand, tracks_with_matrices):  # Products agree to rounding.
        assert_like_numpy(func, x, engine="fused")
    else:
        assert_fuses_exactly(func, x)
    with tk.options(engine="fused"):
        assert "loop(" in repr(tk.explain(func, x))


def outcome(apply, func, x):
    x = x.copy("K")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = apply(func, 1, x)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            return type(error), x, None
    messages = {str(each.message).partition(" encountered")[0] for each in caught}
    return result, x, {message for message in messages if "cut down" not in message}


# To look for new faults: TENSORKIT_PROGRAMS=5000 pytest tests/lanes/test_loops.py -k random
@pytest.mark.parametrize("seed", range(int(os.environ.get("TENSORKIT_PROGRAMS", 60))))
def test_a_random_program(seed):
    func, source, x = random_program(seed)
    want, got = (outcome(apply, func, x) for apply in (np.apply_along_axis, tk.apply_along_axis))
    assert_array_equal(got[0], want[0], source, strict=True)
    assert_array_equal(got[1], want[1], source)
    assert got[2] == want[2], source


def test_most_random_programs_are_fused():
    with tk.options(engine="fused"):
        plans = [tk.explain(*random_program(seed)[::2]) for seed in range(20)]
    assert sum(plan.engine == "fused" for plan in plans) >= 17


@pytest.mark.parametrize("func", [moving_average, longest_dry_spell])
def test_the_trace_of_a_loop_does_not_grow_with_the_lane(func):
    with tk.options(engine="fused"):
        short, long = (repr(tk.explain(func, normal(2, length))) for length in (40, 40_000))
    assert short.count("\n") == long.count("\n")


def test_one_long_lane_is_traced():
    x = normal(1, 100_000)
    assert tk.explain(moving_average, x).engine == "fused"
    assert_fuses_exactly(moving_average, x)


def waits_for_a_rare_value(v):
    """Its lane is read inside the loop, so the stragglers cannot be moved together."""
    steps = 0
    while v[steps % len(v)] < 5 and steps < 3000 * (v[0] > 2) + 3:
        steps += 1
    return steps


@pytest.mark.parametrize("order", "CF")
def test_the_lanes_that_take_longest_finish_alone(order, threads):
    assert_fuses_exactly(waits_for_a_rare_value, np.array(normal(700, 600), order=order))
    assert_fuses_exactly(collatz_steps, np.arange(1, 1500)[:, None])


@pytest.mark.parametrize("dtype", [">f8", "f2", "i2", "?"])
def test_lanes_as_users_hold_them(dtype):
    x = (normal(6, 50, 30) * 3).astype(dtype)[::-1, ::2]
    x.flags.writeable = False
    for axis in (1, 2):
        assert_fuses_exactly(longest_dry_spell, x, axis)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("convert", [lambda x: x, float])
def test_a_power_of_a_scalar_has_the_bits_of_cs_pow(dtype, convert):
    x = normal(20_000, 1).astype(dtype)
    assert_fuses_exactly(lambda v: (convert(v[0]) ** 2, convert(v[0]) ** 3), x)


def test_a_64_bit_scalar_that_overflows_warns():
    def hashed(v):
        total = v[0]
        for x in v:
            total = total * 31 + x
        return total

    x = np.arange(3000).reshape(100, 30)
    with pytest.warns(RuntimeWarning, match="overflow encountered in scalar multiply"):
        assert_fuses_exactly(hashed, x)
    assert_fuses_exactly(hashed, x[:, :10])


def test_explain_names_the_line_that_a_lane_cannot_pass():
    def logs(v):
        total = 0.0
        for x in v:
            if x > 3:
                print(end="")
            total += x
        return total

    x = normal(3000, 40)
    line = logs.__code__.co_firstlineno + 4
    assert tk.explain(logs, x).reason.startswith(f"{__file__}:{line}: calls print")
    assert_like_numpy(logs, x)


def test_a_cell_of_a_notebook():
    shell = pytest.importorskip("IPython.core.interactiveshell").InteractiveShell
    code = """
import math
import numpy as np
import tensorkit as tk

def roots(v):
    return sum(math.sqrt(x) if x > 0 else np.abs(x) for x in v)

x = np.random.default_rng(0).normal(size=(300, 99))
outcome = tk.explain(roots, x).engine, (tk.apply_along_axis(roots, 1, x) == [*map(roots, x)]).all()
"""
    main, scope = sys.modules["__main__"], {}
    try:
        shell(user_ns=scope).run_cell(code).raise_error()
    finally:
        sys.modules["__main__"] = main
    assert scope["outcome"] == ("fused", True)


def test_a_module_that_is_edited_and_loaded_again(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for threshold in ("0", "0.5"):
        source = f"def count(v):\n    return sum(1 for x in v if x > {threshold})\n"
        (tmp_path / "reloaded.py").write_text(source)
        module = importlib.reload(importlib.import_module("reloaded"))
        assert_fuses_exactly(module.count, normal(100, 99))
    del sys.modules["reloaded"]


def test_a_change_to_a_global_is_seen_by_the_next_call():
    func = compiled("def f(v):\n    return sum(x for x in v if x > LIMIT)\n", "<limit>")
    for limit in (0.0, 1.0, np.float32(0.1)):
        func.__globals__["LIMIT"] = limit
        assert_fuses_exactly(func, normal(100, 99))


@isolated(timeout=60)
def test_ctrl_c_stops_a_loop_that_never_ends():
    x = np.arange(1, 2001)[:, None]
    x[-1] = 0  # The last tile, which need not be the calling thread's.
    tk.apply_along_axis(collatz_steps, 1, x[:-1])  # So that the interrupt finds the kernel.
    interrupt(lambda: tk.apply_along_axis(collatz_steps, 1, x))


def test_a_loop_has_a_gradient():
    def charge(v):
        level = 0.0
        for x in v:
            level = 0.5 * level + (x if x > 0 else 2 * x)
        return level

    data = normal(70, 20)
    x = tk.tensor(data, requires_grad=True)
    tk.apply_along_axis(charge, 1, x).sum().backward()
    assert_array_equal(x.grad.numpy(), np.where(data > 0, 1, 2) * 0.5 ** np.arange(19, -1, -1))


def test_a_loop_over_a_dask_array():
    da, x = pytest.importorskip("dask.array"), normal(99, 400)
    with tk.options(engine="fused"):
        result = tk.apply_along_axis(moving_average, 0, da.from_array(x, (30, 100))).compute()
    assert_array_equal(result, np.apply_along_axis(moving_average, 0, x))


def test_an_interrupt_at_the_end_of_a_trace_leaves_numpys_error_state():
    def interrupt(frame, event, arg):
        if event == "call" and frame.f_code.co_qualname == "Trace.__exit__":
            raise KeyboardInterrupt

    def run():
        before = np.geterr()
        sys.setprofile(interrupt)
        try:
            with pytest.raises(KeyboardInterrupt):
                tk.apply_along_axis(lambda v: v.sum() + 1, 1, np.ones((100, 3)))
        finally:
            sys.setprofile(None)
        assert np.geterr() == before

    contextvars.copy_context().run(run)
