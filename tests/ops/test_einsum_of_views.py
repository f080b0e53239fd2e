"""`einsum` of views that are far larger than their memory."""

import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import ints, same

import tensorkit as tk


@pytest.mark.parametrize(
    ("subscripts", "shape"), [("ijkl,kl", (31, 31)), ("ijkl,klm", (31, 31, 2))]
)
def test_a_huge_window_view_is_not_copied(subscripts, shape):
    windows, weights = sliding_window_view(ints(220, 220), (31, 31)), ints(*shape)
    tracemalloc.start()
    got = tk.einsum(subscripts, windows, weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < windows.nbytes / 20
    same(got[:3], np.einsum(subscripts, windows[:3], weights))
