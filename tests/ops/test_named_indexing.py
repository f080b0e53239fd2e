"""Gathers and scatters, on both sides of each size that changes how they run."""

import numpy as np
import pytest
from support import ints, references, same

import tensorkit as tk

# The shape of the array, the axis, and how many indices each lane has.
LAYOUTS = [
    ((300, 19), 1, 21),
    ((20, 256), 1, 256),
    ((20, 257), 1, 300),
    ((2, 65536), 1, 5000),
    ((65537, 3), 0, 40_000),
    ((200_000,), 0, 70_001),
    ((2, 200_000), 1, 49_152),
    ((3, 2000, 150), 1, 31),
]


def operands(shape, axis, count, dtype):
    rng, length = np.random.default_rng(0), shape[axis]
    size = (*shape[:axis], count, *shape[axis + 1 :])
    indices = rng.integers(-length, length, size)
    indices.flat[:3] = -length, length - 1, -1
    return ints(*shape, dtype=dtype), indices, ints(*size, seed=1, dtype=dtype)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
@pytest.mark.parametrize("shape, axis, count", LAYOUTS)
def test_gathers_and_scatters(threads, shape, axis, count, dtype):
    x, indices, values = operands(shape, axis, count, dtype)
    same(tk.take_along_axis(x, indices, axis), np.take_along_axis(x, indices, axis))
    for ours, reference in (
        (tk.put_along_axis, np.put_along_axis),
        (tk.add_along_axis, references.add_along_axis),
    ):
        got, want = x.copy(), x.copy()
        ours(got, indices, values, axis)
        reference(want, indices, values, axis)
        same(got, want)


@pytest.mark.parametrize("shape, axis, count", LAYOUTS)
def test_one_bad_index_among_many(isa, shape, axis, count):
    x, indices, values = operands(shape, axis, count, "f4")
    before, length = x.copy(), shape[axis]
    for place, bad in ((0, length), (-1, -length - 1), (indices.size // 2, 2**32), (5, -(2**63))):
        wrong = indices.copy()
        wrong.flat[place] = bad
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            tk.take_along_axis(x, wrong, axis)
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            tk.add_along_axis(x, wrong, values, axis)
        same(x, before)


def test_a_huge_unsigned_index_does_not_count_from_the_end():
    x, indices = np.zeros((100, 50)), np.full((100, 50), 2**64 - 1, np.uint64)
    with pytest.raises(IndexError, match="out of bounds"):
        tk.put_along_axis(x, indices, 1, 1)
    assert not x.any()
    for each, axis in ((indices, -1), (indices[0], None)):
        with pytest.raises(IndexError, match="out of bounds"):
            tk.take_along_axis(x, each, axis)


@pytest.mark.parametrize("axis", [0, 1])
def test_all_lanes_may_share_their_indices(axis):
    x, indices = ints(90, 90), np.expand_dims(np.arange(90)[::-1] // 2, 1 - axis)
    same(tk.take_along_axis(x, indices, axis), np.take_along_axis(x, indices, axis))
    want = x.copy()
    np.put_along_axis(want, indices, x.T, axis)
    tk.put_along_axis(x, indices, x.T.copy(), axis)
    same(x, want)


@pytest.mark.parametrize("rows", [3, 3000])
@pytest.mark.parametrize("values", [128, [127, 128], (127, 128), range(127, 129)])
def test_python_integers_must_fit_the_array_they_are_put_in(rows, values):
    x, indices = np.zeros((rows, 2), np.int8), np.tile([0, 1], (rows, 1))
    with pytest.raises(OverflowError, match="128 out of bounds for int8"):
        tk.put_along_axis(x, indices, values, 1)
    assert not x.any()


@pytest.mark.parametrize("x", [[-1], [[0, -1]]])
def test_bincount_names_a_negative_number(x):
    with pytest.raises(ValueError, match="cannot count a negative number"):
        tk.bincount(x)
