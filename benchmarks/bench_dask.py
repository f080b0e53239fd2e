"""A lane function along time at every pixel, on a cluster of two worker processes."""

import numpy as np
import pytest

import tensorkit as tk

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
xr = pytest.importorskip("xarray")

SHAPE, CHUNKS = (120, 512, 1024), (120, 256, 256)


def zscore(v):
    return (v - v.mean()) / v.std()


def trend(v):
    t = np.arange(len(v)) - (len(v) - 1) / 2
    return t @ (v - v.mean()) / (t @ t)


@pytest.fixture(scope="module")
def cube():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.run(tk.get_num_threads)  # Importing is timed in bench_import.py.
        data = da.random.default_rng(0).standard_normal(SHAPE, chunks=CHUNKS, dtype=np.float32)
        data = data.persist()
        distributed.wait(data)
        yield xr.DataArray(data, dims=("time", "y", "x"))


@pytest.mark.parametrize("library", ["tensorkit", "dask.array", "xarray"])
@pytest.mark.parametrize("func", [zscore, trend])
def test_lane_function(measure, cube, func, library):
    one = func(np.arange(SHAPE[0], dtype=cube.dtype))
    build = {
        "tensorkit": lambda: tk.apply_along_axis(func, "time", cube).data,
        "dask.array": lambda: da.apply_along_axis(
            func, 0, cube.data, shape=one.shape, dtype=one.dtype
        ),
        "xarray": lambda: (
            xr.apply_ufunc(
                func,
                cube,
                input_core_dims=[["time"]],
                output_core_dims=[["time"] * one.ndim],
                output_dtypes=[one.dtype],
                vectorize=True,
                dask="parallelized",
            ).data
        ),
    }[library]
    measure("Dask, two workers", func.__name__, library, lambda: build().max().compute())
