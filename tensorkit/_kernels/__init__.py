"""Compiled kernels. They trust their callers, which validate arguments and allocate results."""

import importlib
import os

# Idle OpenMP threads spin for milliseconds by default, and fight OpenBLAS's for the cores when
# calls alternate (benchmarks/bench_runtime.py). At 500 they sleep between two calls of ours.
# libgomp reads this once, as it loads.
_SPIN_COUNT = "1000"

_tune_spinning = os.environ.keys().isdisjoint({"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"})
if _tune_spinning:
    os.environ["GOMP_SPINCOUNT"] = _SPIN_COUNT
try:
    importlib.import_module(f"{__name__}.runtime")
except ModuleNotFoundError as error:
    raise ImportError(
        f"tensorkit was imported from its unbuilt source folder, {os.path.dirname(__path__[0])}. "
        "Run Python from another directory, or build in place with `pip install -e .`."
    ) from error
finally:
    if _tune_spinning:
        del os.environ["GOMP_SPINCOUNT"]
