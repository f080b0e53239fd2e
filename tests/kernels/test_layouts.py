"""Every family of kernels reads an array however it lies in memory, and leaves it alone."""

import numpy as np
import pytest
from support import LAYOUTS, ints, same
from support.families import FAMILIES

import tensorkit as tk

AWKWARD = LAYOUTS | {
    "reversed with gaps": lambda x: x[::-1, ::-2],
    "zero stride": lambda x: np.broadcast_to(x[0], x.shape),
}


@pytest.mark.parametrize("engine", ["auto", "fused"])
@pytest.mark.parametrize("layout", AWKWARD)
def test_every_family(layout, engine):
    x = AWKWARD[layout](ints(67, 141))
    plain = np.array(x, "f8", order="C")
    for name, (ours, reference) in FAMILIES.items():
        with tk.options(engine="auto" if name == "batched function" else engine):
            got = ours(x)
        same(got, reference(plain), 1e-4 if name == "Winograd" else 1e-11)
        same(x, plain)


@pytest.mark.parametrize("axis", [None, 0, 1, 2, (0, 2)])
def test_a_transposed_array_with_an_axis_of_length_one(axis):
    x = ints(1, 3000, 3).transpose(1, 2, 0)
    with tk.options(engine="fused"):
        same(tk.max(x, axis), x.max(axis))
        same(tk.sum(x, axis), x.sum(axis))
