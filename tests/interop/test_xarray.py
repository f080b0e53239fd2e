import warnings

import numpy as np
import pytest
from support import normal, same
from support.interop_cases import (
    CASES,
    CUBE,
    HOLES,
    IMAGES,
    OTHER,
    WEIGHT,
    agree,
    check_case,
    trend,
)

import tensorkit as tk
from tensorkit._core.declarations import Kind, Pooled, declarations

xr = pytest.importorskip("xarray")

DIMS = ("y", "time", "x")


@pytest.fixture(params=["NumPy", "Dask"])
def cube(request):
    coords = {
        "y": np.arange(6) * 10,
        "time": np.arange("2001", "2011", dtype="M8[Y]").astype("M8[ns]"),
        "area": (("y", "x"), normal(6, 4)),
        "decade": ("time", np.arange(10) // 5),
        "sensor": "A",
    }
    array = xr.DataArray(CUBE.copy(), coords, DIMS, "heat", {"units": "K"})
    if request.param == "Dask":
        pytest.importorskip("dask.array")
        return array.chunk(y=4, time=3)
    return array


def identical(got, want):
    assert (got.chunks is None) == (want.chunks is None)
    xr.testing.assert_allclose(got, want)
    xr.testing.assert_identical(got.coords.to_dataset(), want.coords.to_dataset())
    assert (got.name, got.attrs) == ("heat", {"units": "K"})


# NumPy's own functions give other results for these as DataArrays, which is tested below.
UNLIKE_NDARRAYS = {"argmax with NaN", "min with NaN", "cumsum, axis None", "cumprod, axis None"}


@pytest.mark.parametrize("name", [name for name in CASES if name not in UNLIKE_NDARRAYS])
def test_every_operation_along_an_axis(name):
    def values(result):
        assert isinstance(result, xr.DataArray)
        return result.values

    check_case(
        name,
        lambda x: xr.DataArray(x, dims=DIMS[-x.ndim :]) if len(x) > 1 else x,
        values,
    )


def test_a_reduction_drops_the_coordinates_of_its_dimension(cube):
    identical(tk.mean(cube, axis="time"), cube.mean("time"))
    identical(tk.max(cube, ("x", "y")), cube.max(("x", "y")))
    identical(tk.sum(cube), cube.sum())
    identical(tk.std(cube, "time", keepdims=True), cube.std("time", keepdims=True))
    identical(tk.apply_along_axis(np.ptp, "time", cube), cube.max("time") - cube.min("time"))


def test_a_result_as_long_as_the_lane_keeps_them(cube):
    want = cube - cube.mean("time")
    identical(tk.apply_along_axis(lambda v: v - v.mean(), "time", cube), want)
    identical(tk.subtract(cube, tk.mean(cube, "time")), want)
    identical(tk.transpose(cube, ("x", "y", "time")), cube.transpose("x", "y", "time"))


def test_results_of_other_shapes(cube):
    values, _ = tk.topk(cube, 2, axis="time")
    assert (values.dims, set(values.coords)) == (DIMS, {"y", "area", "sensor"})
    outer = tk.map_lanes(lambda v: np.outer(v, v), cube, axis="time")
    assert outer.dims == ("y", "time_0", "time_1", "x")
    levels = tk.quantile(cube, [0.1, 0.5], axis="time")
    assert levels.dims == ("quantile", "y", "x")
    agree(levels.sel(quantile=0.5), np.median(CUBE, axis=1))


def test_the_weights_of_a_quantile_lie_along_their_dimension(cube):
    weights = xr.DataArray(np.arange(10.0), dims="time")
    want = np.quantile(CUBE, 0.4, 1, method="inverted_cdf", weights=weights.values)
    for given in weights, weights.values:
        agree(tk.quantile(cube, 0.4, "time", method="inverted_cdf", weights=given), want)


def test_operands_are_matched_by_name(cube):
    other = xr.DataArray(OTHER, dims=DIMS).transpose("x", "y", "time")
    agree(tk.map_lanes(np.dot, cube, other, axis="time"), (CUBE * OTHER).sum(1))
    for weights in cube.decade, cube.decade.values:
        identical(tk.map_lanes(np.dot, cube, weights, axis="time"), cube[:, 5:].sum("time"))
    agree(tk.map_lanes(np.multiply, cube, cube.area, axis="time"), cube * cube.area)


def test_a_negative_axis_is_the_dimension_that_every_operand_has_there():
    a, b = xr.DataArray(normal(4, 3), dims=("a", "k")), xr.DataArray(normal(5, 3), dims=("b", "k"))
    want = xr.dot(a, b, dim="k")
    xr.testing.assert_allclose(tk.vecdot(a, b), want)
    xr.testing.assert_allclose(tk.map_lanes(lambda u, v: (u * v).sum(), a, b), want)
    scaled = tk.map_lanes(lambda u, v, w: u @ v * w, a, b, axis=(-1,), args=[b[:, 0]])
    xr.testing.assert_allclose(scaled, want * b[:, 0])
    xr.testing.assert_allclose(tk.cross(a, b), xr.cross(a, b, dim="k"))


def test_a_dataset_with_variables_that_are_not_numbers():
    sites = xr.Dataset(
        {
            "rain": (("time", "site"), normal(6, 2)),
            "name": ("site", ["Oslo", "Rome"]),
            "opened": ("site", np.array(["1990", "2001"], "M8[ns]")),
        }
    )
    for name in "mean", "sum", "max", "median", "any":
        xr.testing.assert_allclose(getattr(tk, name)(sites, "time"), getattr(sites, name)("time"))
    with pytest.raises(TypeError, match="variable 'name'"):
        tk.mean(sites, "site")


def test_operands_whose_labels_differ_are_refused(cube):
    for reordered in cube[::-1], cube[:, ::-1]:
        with pytest.raises(ValueError, match="align"):
            tk.vecdot(cube, reordered, axis="time")


def test_an_unknown_dimension_lists_the_known_ones(cube):
    with pytest.raises(ValueError, match=r"'day'.*\('y', 'time', 'x'\)"):
        tk.apply_along_axis(trend, "day", cube)


def test_further_arguments_stay_as_they_are(cube):
    found = tk.apply_along_axis(lambda v, t: v[0] + t.sizes["time"], "time", cube, cube.time)
    agree(found, CUBE[:, 0] + 10)


def test_writes_reach_the_data():
    def total(out, lane):
        out[0] = lane.sum()

    x, out = (
        xr.DataArray(CUBE, dims=DIMS),
        xr.DataArray(np.zeros((1, 4, 6)), dims=DIMS[1:] + DIMS[:1]),
    )
    tk.dim_apply2(total, out, x, axis="time")
    agree(out[0].T, CUBE.sum(1))
    target = xr.zeros_like(x)
    assert tk.cumsum(x, "time", out=target) is target
    same(target, CUBE.cumsum(1))
    with pytest.raises(ValueError, match="order"):
        tk.exp(x, out=target.T)


def test_products_and_images_keep_the_labels_that_they_leave_alone(cube):
    basis = xr.DataArray(normal(4, 2), {"mode": ["a", "b"]}, ("x", "mode"))
    identical(tk.matmul(cube, basis), xr.dot(cube, basis))
    with pytest.raises(ValueError, match="order"):
        tk.matmul(xr.DataArray(normal(4, 4), dims=("x", "y")), basis)
    images = xr.DataArray(IMAGES, {"n": [7, 8, 9], "c": list("rgba")}, ("n", "c", "h", "w"))
    assert set(tk.max_pool2d(images, 2).coords) == {"n", "c"}
    convolved = tk.conv2d(images, WEIGHT[:4], groups=2)
    assert (convolved.dims, set(convolved.coords)) == (images.dims, {"n"})
    assert tk.im2row(images, 2).dims == ("n", "patch", "patch_element")


def test_the_labels_of_out_must_agree():
    x = xr.DataArray(normal(2, 3), {"x": [1, 2, 3]}, ("time", "x"))
    out = xr.zeros_like(x[0, ::-1])
    with pytest.raises(ValueError, match="align"):
        tk.sum(x, "time", out=out)
    assert not out.any()


def test_coordinates_that_disagree_are_dropped(cube):
    first, second = cube.isel(time=0), cube.isel(time=1)
    assert set(tk.subtract(second, first).coords) == set((second - first).coords)


LIKE_NUMPYS = [
    declared
    for declared in declarations.values()
    if declared.kind in (Kind.REDUCTION, Kind.SCAN) and declared.numpy and not declared.own_axes
]


@pytest.mark.parametrize("declared", LIKE_NUMPYS, ids=lambda declared: declared.name)
@pytest.mark.parametrize("axis", [1, None])
def test_a_dataarray_gives_what_numpys_function_gives_for_it(cube, declared, axis):
    holes = cube.where(HOLES == HOLES)
    levels = [0.5] if "tile" in declared.name else []
    if declared.combine is Pooled.POSITION:  # NumPy cannot pass a DataArray to its own method.
        want = declared.nan_form(HOLES, axis=axis)
    else:
        want = declared.numpy(holes.compute(), *levels, axis=axis)
    agree(declared.function(holes, *levels, axis=axis), want)


@pytest.mark.parametrize("name", "sum prod mean std min max cumsum".split())
@pytest.mark.parametrize("dtype", ["f4", "c16", "O", "m8[s]"])
@pytest.mark.filterwarnings("ignore:invalid value")  # xarray's own, for a mean of no objects.
def test_missing_values_of_any_dtype_are_treated_as_xarray_does(name, dtype):
    x = xr.DataArray(np.array([[1, np.nan, 5], [np.nan] * 3]).astype(dtype))
    try:
        with warnings.catch_warnings(action="ignore"):
            want = getattr(np, name)(x, axis=1)
    except (TypeError, ZeroDivisionError) as error:
        with pytest.raises(type(error)):
            getattr(tk, name)(x, axis=1)
    else:
        xr.testing.assert_identical(getattr(tk, name)(x, axis=1), want)


def test_the_options_of_a_reduction_that_skips_nan():
    x, mask = xr.DataArray(HOLES, dims=DIMS), OTHER > -1
    agree(tk.sum(x, "time", where=mask, initial=2), np.nansum(HOLES, 1, where=mask, initial=2))
    agree(tk.prod(x, "time", where=mask), np.nanprod(HOLES, 1, where=mask))
    for name in "mean", "argmin", "cumsum":
        want = getattr(np, f"nan{name}")(HOLES, 1)
        out = np.zeros_like(want)
        assert getattr(tk, name)(x, "time", out=out) is out
        agree(out, want)


def test_percentiles_are_not_labelled_as_quantiles():
    result = tk.percentile(xr.DataArray(np.ones((3, 2))), [10, 50], axis=0)
    assert result["percentile"].values.tolist() == [10, 50]
