"""A branching loop on a Dask cube with gaps: from threads, after a fork, interrupted, and large."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import interrupt, isolated, resident_megabytes

import tensorkit as tk

da = pytest.importorskip("dask.array")
xr = pytest.importorskip("xarray")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")
DAYS = 60


def runoff(rain):
    stored = spilled = 0.0
    wet = rain[~np.isnan(rain)]
    if len(wet) < 10:
        return np.nan
    for amount in rain:
        if np.isnan(amount):
            amount = np.median(wet)
        stored = 0.9 * stored + amount
        if stored > 25:
            spilled, stored = spilled + stored - 25, 25.0
    return spilled


def cube(rows, seed=0):
    rng = da.random.default_rng(seed)
    sizes = {"size": (DAYS, rows, 100), "chunks": (DAYS, 50, 100)}
    rain = da.where(rng.random(**sizes) < 0.05, np.nan, 12 * rng.random(**sizes) ** 3)
    rain[:, :, 0] = np.nan  # The sea.
    return xr.DataArray(rain, dims=("time", "y", "x"))


def check(seed):
    rain = cube(100, seed)
    got = tk.apply_along_axis(runoff, "time", rain).compute()
    expected = np.apply_along_axis(runoff, 0, rain[:, ::25, :8].values)
    np.testing.assert_array_equal(got[::25, :8].values, expected, strict=True)
    return seed


@isolated()
def test_from_threads_and_then_after_a_fork():
    assert tk.explain(runoff, cube(50).values, axis=0).engine == "fused"
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(check, range(3))) == [0, 1, 2]
    with pytest.importorskip("dask").config.set(
        scheduler="synchronous"
    ):  # Dask's pool cannot fork.
        child = multiprocessing.get_context("fork").Process(target=check, args=(3,))
        child.start()
        child.join()
    assert child.exitcode == 0


@isolated()
def test_a_call_after_ctrl_c_is_right():
    interrupt(tk.apply_along_axis(runoff, "time", cube(50_000)).compute)
    assert check(0) == 0


@isolated()
def test_ten_times_the_cube_takes_no_more_memory():
    def peak_of(rows):
        seen, done = [], threading.Event()

        def watch():
            while not done.wait(0.005):
                seen.append(resident_megabytes())

        with ThreadPoolExecutor(1) as pool:
            pool.submit(watch)
            try:
                tk.apply_along_axis(runoff, "time", cube(rows)).max().compute(num_workers=2)
            finally:
                done.set()
        return max(seen)

    small = peak_of(300)
    assert peak_of(3000) < small + 60  # The larger cube is 144 MB.
