"""Scans down long, neighbouring lanes go a chunk at a time, and keep NumPy's bits."""

from unittest.mock import patch

import numpy as np
import pytest
from support import normal, same

import tensorkit as tk
from tensorkit._core import caches
from tensorkit.lanes.engines import streaming

FUNCTIONS = {
    "running sum": np.cumsum,
    "range of sums": lambda v: np.ptp(np.cumsum(v - v[0])),
    "scaled": lambda v: np.cumsum(v * v) / np.cumsum(v).max(),
    "drawdown": lambda v: (np.maximum.accumulate(np.cumsum(v)) - np.cumsum(v)).argmax(),
    "lowest so far": lambda v: np.minimum.accumulate(abs(v) | 1 if v.dtype.kind == "i" else abs(v)),
    "product": lambda v: np.cumprod(np.sign(v) + (v == 0))[::-1],
    "count": lambda v: np.cumsum(v > 0, dtype=np.int8),
}


@pytest.fixture
def chunked_scans():
    """Streams whatever it can, in short chunks, and gives the calls for chunked scans."""
    caches.forget_all()
    with (
        patch.object(streaming, "pays", return_value=True),
        patch.object(streaming, "_CHUNK_BYTES", 0),
        patch.object(streaming, "neutral_start", wraps=streaming.neutral_start) as started,
        tk.options(engine="fused"),
    ):
        yield started
    caches.forget_all()


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_are_numpys(name, dtype, chunked_scans, isa):
    for shape, axis in ((3001, 43), 0), ((2, 1500, 9), 1):
        x = (normal(*shape) * 9).astype(dtype)
        x[..., 1] = -0.0
        if x.dtype.kind == "f":
            x[..., 700, 2] = np.nan
        with np.errstate(invalid="ignore"):
            got = tk.apply_along_axis(FUNCTIONS[name], axis, x)
            want = np.apply_along_axis(FUNCTIONS[name], axis, x)
        same(got, want)
        same(np.signbit(got[..., 1]), np.signbit(want[..., 1]))
    assert chunked_scans.called


def test_a_chunk_that_runs_again_to_name_an_error_starts_as_before(chunked_scans):
    x = np.ones((3000, 40))
    x[1500:1502, 3] = 1e308
    with pytest.warns(RuntimeWarning, match="overflow encountered in accumulate"):
        got = tk.apply_along_axis(lambda v: -np.cumsum(v), 0, x)
    with np.errstate(over="ignore"):
        same(got, -np.cumsum(x, 0))
    assert chunked_scans.called
