"""`apply_along_axis` over the corpus, with each case sized so that NumPy takes about 0.1 s."""

import copy
import time
from functools import cache

import numpy as np
import pytest
from support.lane_corpus import CASES

import tensorkit as tk
from tensorkit._core import caches

SECONDS = 0.1
APPLY = {"tensorkit": tk.apply_along_axis, "NumPy": np.apply_along_axis}
BY_NAME = {case.name: case for case in CASES}


def prepared(apply, case, lanes):
    case = copy.deepcopy(case)
    data = case.make(np.random.default_rng(0), lanes)

    def call():
        caches.forget_all()  # Every call pays for its traces.
        return apply(case.func, case.axis, data, *case.args, **case.kwargs)

    return call


@cache
def lane_count(name):
    lanes = 100
    for share in (0.2, 1):
        call = prepared(np.apply_along_axis, BY_NAME[name], lanes)
        start = time.perf_counter()
        call()
        lanes = max(100, round(lanes * share * SECONDS / (time.perf_counter() - start)))
    return lanes


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("library", APPLY)
@pytest.mark.parametrize("name", BY_NAME)
def test_corpus(measure, name, library):
    call = prepared(APPLY[library], BY_NAME[name], lane_count(name))
    measure("lane functions", name, library, call)
