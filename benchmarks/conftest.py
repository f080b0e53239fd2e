"""The one way that every benchmark is timed; `report.py` turns the saved run into ratios."""

import importlib.util
import os
import time

import pytest

# PyTorch shares libgomp with tensorkit. Loading it first leaves it its own spin settings.
if importlib.util.find_spec("torch") and not os.environ.get("TENSORKIT_FIRST"):
    importlib.import_module("torch")

# The idle threads of OpenBLAS and OpenMP spin, and would slow the next library.
PAUSE = 0.12
SECONDS_PER_CASE = 0.1
SHORTEST_ROUND = 2e-4


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


@pytest.fixture
def measure(benchmark):
    """Time `call` as one library's entry in one case of a suite.

    Parametrize the library last, so that a case's entries run side by side. `role` is "peer" for
    a library that competes for the fastest, "context" for one that is only shown, "once" for
    one that is only shown and too slow to repeat, and "cold" for a peer's first call.
    `flops` adds a GFLOP/s column to the report.
    """

    def run(suite, case, library, call, *, role="peer", flops=None):
        benchmark.group = f"{suite}: {case}"
        benchmark.extra_info.update(suite=suite, case=case, library=library, role=role, flops=flops)
        time.sleep(PAUSE)
        if role in ("once", "cold"):
            return benchmark.pedantic(call, rounds=1)
        seconds = timed(call)
        if seconds < 1:
            seconds = timed(call)
        iterations = max(1, int(SHORTEST_ROUND / seconds))
        rounds = max(int(SECONDS_PER_CASE / (seconds * iterations)), 5 if seconds < 0.05 else 1)
        return benchmark.pedantic(call, rounds=rounds, iterations=iterations)

    return run
