"""Masks, gaps and labelled parameters must not be lost on the way to a function of pieces."""

import numpy as np
import pytest
from support import normal

import tensorkit as tk

da = pytest.importorskip("dask.array")
pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")

CUBE = xr.DataArray(normal(4, 6), dims=("t", "x"))
MASKED = np.ma.array([1, 2, 4, 8], mask=[0, 0, 1, 0])


def test_a_dataset_of_parameters_gives_each_variable_its_own():
    data = xr.Dataset({"u": CUBE, "v": -CUBE})
    means = data.mean("t")
    for extras in {"args": [means]}, {"kwargs": {"mean": means}}:
        found = tk.map_lanes(lambda v, mean: 1 if mean > 0 else 0, data, axis="t", **extras)
        xr.testing.assert_equal(found, (means > 0).astype(int))


def test_a_variable_is_used_if_any_dataset_gives_it_the_dimension():
    weights, data = xr.Dataset({"u": CUBE, "v": CUBE[0]}), xr.Dataset({"u": CUBE, "v": CUBE})
    found = tk.map_lanes(lambda w, v: (w * v).sum(), weights, data, axis="t")
    xr.testing.assert_allclose(found, (weights * data).sum("t"))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: tk.map_windows(np.sum, x, window=2),
        lambda x: tk.generic_filter(x, np.sum, size=3),
        lambda x: tk.generic_filter(x, np.sum, size=3, mode="wrap"),
        lambda x: tk.map_groups(np.sum, da.ones(4), by=x.compute()),
    ],
)
def test_dask_does_not_hide_a_mask(call):
    with pytest.raises(TypeError, match="would ignore the mask"):
        call(da.from_array(MASKED, 2, asarray=False)).compute(scheduler="sync")


@pytest.mark.parametrize("dtype", ["Int64", "category"])
@pytest.mark.parametrize("ones", [np.ones, da.ones])
def test_large_labels_with_gaps_are_not_joined(dtype, ones):
    def labels(first):
        return pd.Series([first, first + 1, None], dtype="Int64").astype(dtype)

    np.testing.assert_array_equal(tk.map_groups(np.sum, ones(3), by=labels(7)), [1, 1, 1])
    with pytest.raises(ValueError, match="fill the gaps"):
        tk.map_groups(np.sum, ones(3), by=labels(2**60))


@pytest.mark.parametrize(("transform", "expected"), [(False, [3, "few"]), (True, [3, 3, "few"])])
def test_numbers_beside_text_stay_numbers(transform, expected):
    def total(group):
        return group.sum() if len(group) > 1 else "few"

    assert tk.map_groups(total, [1, 2, 4], by=[0, 0, 1], transform=transform).tolist() == expected


def test_explain_passes_parameters_as_map_lanes_does():
    cube = xr.DataArray(normal(4, 600), dims=("t", "x"))
    plan = tk.explain(lambda v, low: (v > low).sum(), cube, axis="t", args=[cube.mean("t")])
    assert plan.engine == "fused"


def test_groups_by_a_data_variable():
    data = xr.Dataset({"u": CUBE, "kind": ("t", [1, 0, 1, 0])})
    expected = data.set_coords("kind").groupby("kind").sum()
    for by in "kind", data.kind:
        xr.testing.assert_allclose(tk.map_groups(np.sum, data, by=by), expected)


def test_further_arguments_of_any_name_and_sequence():
    found = tk.map_lanes(lambda m, lane: lane, np.ones((2, 2)), axis=(0, 1), kwargs={"lane": 3})
    assert found == 3
    for x in CUBE, CUBE.data, CUBE.chunk().data:
        found = tk.map_lanes(lambda v, low=5: low, x, args=np.array([0]))
        np.testing.assert_array_equal(found, [0] * 4)
