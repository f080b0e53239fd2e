"""Lane functions with loops and branches, against NumPy's loop and against Numba."""

from functools import cache
from types import FunctionType

import numpy as np
import pytest
from support.loop_functions import CASES, moving_average

import tensorkit as tk
from tensorkit._core import caches

# As many lanes as take NumPy about a second.
LANES = {
    "longest_dry_spell": 1_000, "bucket_runoff": 9_000, "moving_average": 2_800,
    "forward_fill": 11_000, "trailing_stop": 12_000, "season_start": 100_000, "heat_waves": 3_000,
    "mann_kendall": 7_000, "cusum_alarms": 3_000, "kalman_level": 18_000,
    "eccentric_anomaly": 200_000, "escape_time": 22_000, "clipped_mean": 16_000,
    "mean_peak": 13_000, "warping_distance": 2_000, "hysteresis": 8_000, "total_of_rises": 35_000,
    "longest_group": 22_000, "collatz_steps": 40_000, "insertion_sort": 60_000,
}  # fmt: skip


@cache
def data(position):
    func, make, axis = CASES[position]
    lanes = make(np.random.default_rng(0), LANES[func.__name__])
    return lanes.T.copy() if axis == 0 else lanes


def first_call(func, axis, x):
    caches.forget_all()
    return tk.apply_along_axis(func, axis, x)


def with_numba(func, axis, x):
    """The same source under `njit`, called from a `prange`. Nothing is compiled until it runs."""
    numba = pytest.importorskip("numba")
    kernel = numba.njit(FunctionType(func.__code__, func.__globals__))
    first = np.asarray(func(x[0] if axis else x[:, 0].copy()))

    @numba.njit(parallel=True)
    def over_lanes(lanes, out):
        for i in numba.prange(len(lanes)):
            out[i] = kernel(lanes[i])

    def call(contiguous):
        lanes = x if axis else x.T
        out = np.empty((len(lanes), *first.shape), first.dtype)
        over_lanes(np.ascontiguousarray(lanes) if contiguous else lanes, out)
        return out if axis else out.T

    return call


def numba_or_skip(func, axis, x):
    call, errors = with_numba(func, axis, x), pytest.importorskip("numba.core.errors")
    try:
        call(False)
    except (errors.NumbaError, errors.UnsupportedBytecodeError):
        pytest.skip("Numba cannot compile it")
    return call


LIBRARIES = ["tensorkit", "tensorkit (warm)", "Numba", "Numba, on a copy", "Numba's first call"]
compiled = cache(lambda position: numba_or_skip(*CASES[position][::2], data(position)))


@pytest.mark.parametrize("library", [*LIBRARIES, "np.apply_along_axis"])
@pytest.mark.parametrize("position", range(len(CASES)), ids=[f.__name__ for f, *_ in CASES])
def test_loop_function(measure, position, library):
    (func, _, axis), x = CASES[position], data(position)
    if library == "Numba, on a copy" and axis:
        pytest.skip("its lanes are contiguous already")
    numba = compiled(position) if library.startswith("Numba") else None
    call, role = {
        "tensorkit": (lambda: first_call(func, axis, x), "peer"),
        "tensorkit (warm)": (lambda: tk.apply_along_axis(func, axis, x), "context"),
        "Numba": (lambda: numba(False), "peer"),
        "Numba, on a copy": (lambda: numba(True), "peer"),
        "Numba's first call": (lambda: with_numba(func, axis, x)(False), "once"),
        "np.apply_along_axis": (lambda: np.apply_along_axis(func, axis, x), "once"),
    }[library]
    result = measure("loops", func.__name__, library, call, role=role)
    if library.startswith("tensorkit"):
        few = x[:20] if axis else x[:, :20]
        ours = result[:20] if axis or result.ndim == 1 else result[:, :20]
        np.testing.assert_array_equal(ours, np.apply_along_axis(func, axis, few), strict=True)
        assert tk.explain(func, x, axis=axis).engine == "fused"


@pytest.mark.parametrize("library", ["tensorkit", "np.apply_along_axis"])
@pytest.mark.parametrize("lanes", [1, 4])
def test_few_long_lanes(measure, lanes, library):
    x = np.random.default_rng(0).random((lanes, 1_000_000))
    apply, role = (first_call, "peer") if library == "tensorkit" else (np.apply_along_axis, "once")
    case = f"moving_average, {lanes} x 1,000,000"
    measure("long loops", case, library, lambda: apply(moving_average, 1, x), role=role)
