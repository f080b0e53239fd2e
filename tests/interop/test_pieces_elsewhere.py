"""Windows, groups and patches of Dask arrays, DataArrays and Tensors; and Datasets."""

import numpy as np
import pytest
from support import normal, same
from support.interop_cases import CASES, CUBE, agree, results

import tensorkit as tk

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
xr = pytest.importorskip("xarray")

X = normal(7, 23)
BY = np.arange(23) % 4
DIMS = ("y", "time", "x")


@pytest.fixture(autouse=True)
def _one_task_at_a_time():
    with dask.config.set(scheduler="synchronous"):
        yield


def weighed(v):
    return (v * np.arange(1, len(v) + 1)).sum()


CALLS = {
    **{
        f"windows {settings}": lambda x, settings=settings: tk.map_windows(weighed, x, **settings)
        for settings in [
            {"window": 1},
            {"window": 6},
            {"window": 4, "center": True, "min_periods": 1, "step": 3},
            {"window": 2, "step": 7},
            {"window": 30, "min_periods": 2},
            {"window": 3, "axis": 0},
        ]
    },
    **{
        f"patches {mode}": lambda x, mode=mode: tk.generic_filter(
            x, weighed, (3, 4), output="f4", mode=mode, cval=2, origin=(1, -1)
        )
        for mode in "reflect mirror wrap nearest constant".split()
    },
    "two arrays": lambda x: tk.map_windows(np.dot, x, X[0], window=3),
    "large patches": lambda x: tk.generic_filter(x, weighed, 17, axes=0),
    "groups": lambda x: tk.map_groups(lambda g: (g.argmax(), g[:2]), x, by=BY),
    "transformed groups": lambda x: tk.map_groups(np.cumsum, x, by=BY, transform=True),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("chunks", [(3, 4), (4, 12), -1])
def test_dask(name, chunks):
    found, want = CALLS[name](da.from_array(X, chunks)), CALLS[name](X)
    for lazy, expected in zip(results(found), results(want), strict=True):
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        agree(lazy.compute(), expected)


def test_windows_of_a_dask_array_keep_its_chunks_and_call_nothing_else():
    seen, x = [], da.arange(40, chunks=10)
    lazy = tk.map_windows(lambda w: seen.append(w[-1]) or 0, x, window=3, min_periods=1)
    assert lazy.chunks == x.chunks and not seen
    lazy.compute()
    assert sorted(seen) == list(range(40))


def test_a_dtype_settles_what_dask_could_not_know():
    def func(v):
        return 0 if v[0] == X[0, 0] else np.nan

    found = tk.map_lanes(func, da.from_array(X, 2), dtype="f4")
    same(found.compute(), tk.map_lanes(func, X).astype("f4"))


@pytest.mark.parametrize("name", CALLS)
def test_tensors_run_without_a_gradient(name):
    for found, want in zip(*(results(CALLS[name](x)) for x in (tk.tensor(X), X)), strict=True):
        same(found.numpy(), want)
    with pytest.raises(RuntimeError, match="no gradient"):
        CALLS[name](tk.tensor(X, requires_grad=True))


def test_slices_of_a_tensor_have_a_gradient():
    x = tk.tensor(CUBE, requires_grad=True)
    found = tk.map_lanes(lambda m, k: (m[0] * k).sum(), x, axis=(0, 2), dtype="f4", args=[3])
    assert found.dtype == "f4"
    found.sum().backward()
    same(x.grad, np.where(np.arange(6)[:, None, None] == 0, 3.0, 0 * CUBE))


@pytest.fixture(params=["NumPy", "Dask"])
def cube(request):
    time = np.arange("2001-01", "2004-05", 4, dtype="M8[M]").astype("M8[ns]")
    array = xr.DataArray(CUBE, {"y": np.arange(6) * 10, "time": time}, DIMS, "heat", {"units": "K"})
    return array.chunk(y=4, time=3) if request.param == "Dask" else array


def close(found, want):
    xr.testing.assert_allclose(found, want)
    assert found.dims == want.dims


def test_windows_and_patches_by_name(cube):
    found = tk.map_windows(np.mean, cube, window=3, axis="time", step=2)
    close(found, cube.compute().rolling(time=3).mean().isel(time=slice(None, None, 2)))
    found = tk.generic_filter(cube, np.max, (3, 2), axes=("y", "x"))
    close(found, cube.copy(data=tk.generic_filter(CUBE, np.max, (3, 1, 2))))
    with pytest.raises(ValueError, match="order of the dimensions"):
        tk.generic_filter(cube, np.max, (3, 2), axes=("x", "y"))


def test_groups_by_name(cube):
    grouped = cube.compute().groupby("time.month")
    for by in "time.month", cube.time.dt.month:
        close(tk.map_groups(np.mean, cube, by=by), grouped.mean())
    found = tk.map_groups(lambda g: g - g.mean(), cube, by="time.month", transform=True)
    close(found, (grouped - grouped.mean()).drop_vars("month"))
    with pytest.raises(ValueError, match="one dimension of axis 'y'"):
        tk.map_groups(np.mean, cube, by="time.month", axis="y")


def test_a_parameter_for_each_pixel_is_a_number(cube):
    def func(v, scale, low, *, high):
        assert np.ndim(low) == np.ndim(high) == 0
        return v.mean() * scale + low - high

    low, high = cube.min("time").T, cube.y
    found = tk.map_lanes(func, cube, axis="time", args=[2, low], kwargs={"high": high})
    close(found, cube.mean("time") * 2 + low - high)
    # As one of the arrays, it is a lane of length 1.
    close(
        tk.map_lanes(lambda v, p: v[0] + p[0], cube, low, axis="time"),
        cube[:, 0].drop_vars("time") + low,
    )


def test_slices_by_name(cube):
    close(tk.map_lanes(lambda m: m - m.mean(), cube, axis=("x", "y")), cube - cube.mean(["x", "y"]))


@pytest.mark.parametrize("name", [name for name in CASES if len(CASES[name]) == 2])
def test_every_operation_takes_a_dataset(name):
    func, values = CASES[name]
    array = xr.DataArray(values, dims=DIMS[: values.ndim])
    dataset = xr.Dataset({"a": array, "b": array[::-1]}, attrs={"by": "test"})
    with tk.options(engine="loop"):  # Or a later call might be traced, and round differently.
        found, wanted = func(dataset), {key: func(dataset[key]) for key in dataset}
    for key in dataset:
        for each, want in zip(results(found), results(wanted[key]), strict=True):
            xr.testing.assert_identical(each[key], want)
            assert each.attrs == dataset.attrs


def test_variables_that_lack_the_dimension(cube):
    dataset = xr.Dataset({"heat": cube, "height": cube[:, 0].drop_vars("time")})
    xr.testing.assert_allclose(tk.std(dataset, "time"), dataset.std("time"))
    xr.testing.assert_allclose(tk.sum(dataset, ("time", "x")), dataset.sum(["time", "x"]))
    xr.testing.assert_allclose(tk.cumsum(dataset, "time").height, dataset.height)
    xr.testing.assert_allclose(tk.subtract(dataset, dataset * 2), -dataset)
    found = tk.map_groups(np.max, dataset, by="time.month")
    close(found.heat, cube.groupby("time.month").max())
    with pytest.raises(ValueError, match="no dimension 'z'"):
        tk.sum(dataset, "z")


def test_a_dataset_as_a_further_argument_is_left_alone():
    table = xr.Dataset({"k": 2.0})
    same(tk.apply_along_axis(lambda v, t: v[0] * float(t.k), 1, X, table), X[:, 0] * 2)
