"""What it costs to alternate our threads with those of NumPy's BLAS.

Run this file by itself with TENSORKIT_FIRST=1, so that tensorkit and not PyTorch loads libgomp.
"""

import time

import numpy as np
import pytest

import tensorkit as tk

CALLS = 30


@pytest.mark.parametrize("library", ["tensorkit", "the two apart"])
@pytest.mark.parametrize("attempt", range(5))
def test_alternating_with_blas(benchmark, attempt, library):
    a, x = np.ones((256, 256)), np.ones((800, 1000))
    ours, theirs = (lambda: tk.sum(x, axis=1)), (lambda: a @ a)
    runs = [[ours, theirs]] if library == "tensorkit" else [[ours], [theirs]]
    spent = 0.0

    def workload():
        nonlocal spent
        for calls in runs:
            time.sleep(0.12)
            start = time.perf_counter()
            for call in calls * CALLS:
                call()
            spent += time.perf_counter() - start

    benchmark._timer = lambda: spent  # The pauses do not count.
    benchmark.group = "threads: alternating with BLAS"
    benchmark.extra_info.update(
        suite="threads", case="alternating with BLAS", library=library, role="peer", flops=None
    )
    benchmark.pedantic(workload, rounds=5, warmup_rounds=1)
