"""The one way that every benchmark is timed; `report.py` turns the saved run into ratios."""

import importlib.util
import os
import time

import pytest

# PyTorch shares libgomp with tensorkit. Loading it first leaves it its own spin settings.
if importlib.util.find_spec("torch") and not os.environ.get("TENSORKIT_FIRST"):
    importlib.import_module("torch")

PAUSE = 0.012  # Longer than a tick of the clock that counts CPU time.
SLOW_CALL = 0.05
SECONDS_PER_CASE = 0.1
SHORTEST_ROUND = 2e-4


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def wait_for_idle_threads():
    """Those of OpenBLAS and OpenMP spin for a while, and would slow the next library."""
    for _ in range(20):
        used = time.process_time()
        time.sleep(PAUSE)
        if time.process_time() - used < PAUSE / 10:
            return


@pytest.fixture
def measure(benchmark):
    """Time `call` as one library's entry in one case of a suite.

    Parametrize the library last, so that a case's entries run side by side. `role` is "peer" for
    a library that competes for the fastest, "context" for one that is only shown, "once" for
    one that is only shown and too slow to repeat, and "cold" for a peer's first call.
    `flops` adds a GFLOP/s column to the report. `brief` takes fewer rounds, for a suite of very
    many cases in which no first call compiles anything.
    """

    def run(suite, case, library, call, *, role="peer", flops=None, brief=False):
        benchmark.group = f"{suite}: {case}"
        benchmark.extra_info.update(suite=suite, case=case, library=library, role=role, flops=flops)
        wait_for_idle_threads()
        if role in ("once", "cold"):
            return benchmark.pedantic(call, rounds=1)
        seconds = timed(call)
        if seconds < (SLOW_CALL if brief else 1):
            seconds = timed(call)
        iterations = max(1, int(SHORTEST_ROUND / seconds))
        budget, fewest = (SECONDS_PER_CASE / 2, 3) if brief else (SECONDS_PER_CASE, 5)
        rounds = max(int(budget / (seconds * iterations)), fewest if seconds < SLOW_CALL else 1)
        return benchmark.pedantic(call, rounds=rounds, iterations=iterations)

    return run
