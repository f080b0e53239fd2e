"""`dot`, `tensordot`, `einsum` and `conv1d` of other libraries' arrays."""

import sys
import warnings

import numpy as np
import pytest
from support import ints, mock_cupy, same

import tensorkit as tk

# Equal sides, so that a matrix product in the place of any of these would raise no error.
CALLS = {
    "tensordot": lambda m, a, b: m.tensordot(a, b),
    "first axes": lambda m, a, b: m.tensordot(a[0], b[0], (0, 0)),
    "outer": lambda m, a, b: m.tensordot(a[0], b[0], axes=0),
    "dot of stacks": lambda m, a, b: m.dot(a, b),
    "dot of vectors": lambda m, a, b: m.dot(a[0, 0], b[0, 0]),
    "dot by a number": lambda m, a, b: m.dot(a, b[0, 0, 0]),
    "einsum": lambda m, a, b: m.einsum("...ij,kj->k...i", a, b[0]),
    "diagonal": lambda m, a, b: m.einsum("iij,jkl,l", a, b, [1, 2, 3, 4]),
    "sublists": lambda m, a, b: m.einsum(a, [0, 1, 2], b, [2, 1, 3], dtype="f8"),
}


@pytest.fixture
def cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", mock_cupy)
    return mock_cupy


@pytest.fixture(params=["dask", "xarray", "cupy"])
def there_and_back(request):
    if request.param == "cupy":
        return request.getfixturevalue("cupy").asarray, lambda x: x.get()
    if request.param == "xarray":
        return pytest.importorskip("xarray").DataArray, np.asarray
    da = pytest.importorskip("dask.array")
    return lambda x: da.from_array(x, 3), lambda x: np.asarray(x.compute())


@pytest.mark.parametrize("dtype", ["f8", "i1", "?"])
@pytest.mark.parametrize("name", CALLS)
def test_contractions_are_numpys(there_and_back, name, dtype):
    there, back = there_and_back
    a, b = ((ints(4, 4, 4, seed=seed).astype(int) * 9).astype(dtype) for seed in (0, 1))
    same(back(CALLS[name](tk, there(a), there(b))), np.asarray(CALLS[name](np, a, b)))


def test_a_side_of_one_does_not_broadcast_in_tensordot(there_and_back):
    there, _ = there_and_back
    with pytest.raises(ValueError, match="shape-mismatch"):
        tk.tensordot(there(ints(4, 1)), there(ints(4, 4)), 1)


@pytest.mark.parametrize("name", ["tensordot", "dot of stacks", "einsum"])
def test_a_mask_is_not_ignored(name):
    with pytest.raises(TypeError, match="would ignore the mask"):
        CALLS[name](tk, np.ma.masked_greater(ints(4, 4, 4), 0), ints(4, 4, 4))


def test_only_labels_that_are_paired_must_agree():
    frame = pytest.importorskip("pandas").DataFrame(ints(2, 2), ["a", "b"], ["x", "y"])
    with warnings.catch_warnings(action="error"):
        tk.tensordot(frame, frame)
        tk.dot(frame, frame.T)
    for call in tk.dot, lambda a, b: tk.einsum("ij,ji", a, b):
        with pytest.warns(UserWarning, match="labels differ"):
            call(frame, frame)


@pytest.mark.parametrize("shape", [(4, 9), (2, 4, 9), (0, 4, 9)])
def test_conv1d_on_the_gpu(cupy, shape):
    arrays, geometry = (ints(*shape), ints(6, 2, 3), ints(6)), (2, 1, 2, 2)
    got = tk.conv1d(*map(cupy.asarray, arrays), *geometry)
    same(got.get(), tk.conv1d(*arrays, *geometry))


def test_a_dataset_is_refused():
    dataset = pytest.importorskip("xarray").Dataset({"v": ("x", ints(4))})
    with pytest.raises(TypeError, match="one at a time"):
        tk.einsum("i,i", dataset, dataset)
