"""The corpus of lane functions, held to NumPy's results and effects, and to its engines."""

import copy
import random

import numpy as np
import pytest
from support.lane_corpus import CASES
from support.lane_support import assert_close

import tensorkit as tk

LOOPED = {
    "hand_made_lane_index", "hex_colour", "jitter", "join_bases",
    "ode_per_row", "root_per_row", "row_key", "sample_a_class", "shuffle_each",
}  # fmt: skip
BATCHED = {"band_limit_complex", "kdtree_query", "zero_phase_lowpass"}

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def outcome(apply, case, lanes):
    """The result, the input afterwards, and what the function and the generators do next."""
    case = copy.deepcopy(case)
    np.random.seed(0)
    random.seed(0)
    data = case.make(np.random.default_rng(0), lanes)
    result = apply(case.func, case.axis, data, *case.args, **case.kwargs)
    lane = np.moveaxis(data, case.axis, -1)[(0,) * (data.ndim - 1)].copy()
    next_result = np.asarray(case.func(lane, *case.args, **case.kwargs))
    return result, data, next_result, np.array([np.random.rand(), random.random()])


@pytest.mark.filterwarnings("ignore:results of dtype")
@pytest.mark.parametrize("engine", ["auto", "batched", "loop"])
@each_case
def test_same_outcome_as_numpy(case, engine):
    if engine == "batched" and case.name in LOOPED:
        with tk.options(engine=engine), pytest.raises(RuntimeError, match="cannot run this"):
            outcome(tk.apply_along_axis, case, 100)
        return
    lanes = 400 if engine == "auto" else 30
    want = outcome(np.apply_along_axis, case, lanes)
    with tk.options(engine=engine):
        got = outcome(tk.apply_along_axis, case, lanes)
    for found, expected in zip(got, want, strict=True):
        assert_close(found, expected)


@each_case
def test_takes_its_engine(case):
    data = case.make(np.random.default_rng(0), 60_000 if case.name == "tree_model" else 2000)
    plan = tk.explain(case.func, data, axis=case.axis, args=case.args, kwargs=case.kwargs)
    expected = "loop" if case.name in LOOPED else "batched" if case.name in BATCHED else "fused"
    assert plan.engine == expected, plan.reason
    assert plan.lanes[expected] == data.size // data.shape[case.axis]
