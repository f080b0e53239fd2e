"""Every family of the operation table, held to NumPy on ordinary and on awkward lanes."""

import re
from pathlib import Path

import numpy as np
import pytest
from lane_families import BATCHED, FUSED
from lane_support import assert_like_numpy
from support import ints, normal, with_specials

from tensorkit.lanes.tracer.rules import DEFERRED, RULES

ORDINARY = {
    "float64": normal(70, 12) + 0.5,
    "float32": normal(70, 12, dtype="f4") + 0.5,
    "int64": ints(70, 12, dtype="i8"),
}
FLAT = np.repeat([[0], [0], [0.1], [0.1]], 12, axis=1)
SPECIALS = np.concatenate([normal(2, 12), with_specials(normal(58, 12))])
AWKWARD = {
    "flat and special": np.concatenate([SPECIALS[:2], FLAT, SPECIALS[2:]]),
    "uint8": (ints(64, 12) ** 4).astype("u1"),
    "bool": normal(64, 12) > 0,
}


def cases(funcs):
    return [
        pytest.param(func, id=f"{func.__name__}:{func.__code__.co_firstlineno}")
        if getattr(func, "__module__", "") == "lane_families"
        else pytest.param(func, id=func.__name__)
        for func in funcs
    ]


def tolerance(data):
    return 1e-4 if data.dtype == np.float32 else None


@pytest.mark.parametrize("func", cases(FUSED + BATCHED))
def test_ordinary_lanes_never_need_the_loop(func):
    for data in ORDINARY.values():
        assert_like_numpy(func, data[:16], engine="batched", rtol=tolerance(data))


@pytest.mark.parametrize("func", cases(FUSED))
def test_fuses(func):
    assert_like_numpy(func, ORDINARY["float64"][:24], engine="fused")


@pytest.mark.parametrize("data", AWKWARD.values(), ids=AWKWARD)
@pytest.mark.parametrize("func", cases(FUSED + BATCHED))
def test_awkward_lanes_get_numpys_result_or_error(func, data):
    assert_like_numpy(func, data)


def table_names():
    """The bare names that have rules, apart from Python's operators and tensorkit's own."""
    names = {
        name
        for name, waiting in DEFERRED.items()
        if any(owner != "tensorkit" for owner, _ in waiting)
    }
    for func in RULES:
        if not (getattr(func, "__module__", None) or "").startswith(("tensorkit", "_operator")):
            names.add(getattr(func, "__name__", "_"))
    return {name for name in names - {"ufunc"} if not name.startswith("_")}


def test_the_manual_lists_the_operations_of_the_table():
    manual = (Path(__file__).parents[1] / "docs" / "lane-functions.md").read_text()
    rows = re.findall(r"^\| .* \| (`.*) \|$", manual.partition("## Operations")[2], re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == table_names()
