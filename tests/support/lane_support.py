"""Hold a lane function to what `np.apply_along_axis` makes of it."""

import warnings

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import tensorkit as tk


def assert_close(got, want, rtol=None):
    """Equal shape and dtype; floats agree to rounding, on the scale of the largest of them."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind not in "fc":
        assert_array_equal(got, want)
        return
    rtol = rtol or {2: 1e-2, 4: 1e-4, 8: 1e-9}[want.real.dtype.itemsize]
    scale = float(np.abs(want[np.isfinite(want)]).max(initial=0))
    assert_allclose(got, want, rtol=rtol, atol=rtol * scale)


def outcome(apply, func, data, *args):
    """The result, or the type of the exception; the input afterwards; and whether it warned."""
    data = data.copy("K")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = apply(func, -1, data, *args)
        except Exception as error:
            result = error
    return result, data, any("tk.map_lanes" not in str(each.message) for each in caught)


def assert_like_numpy(func, data, *args, engine="auto", rtol=None, warns_alike=True):
    """With a forced engine, NumPy must not raise, and no lane may need the loop."""
    want, want_input, want_warning = outcome(np.apply_along_axis, func, data, *args)
    with tk.options(engine=engine):
        got, got_input, got_warning = outcome(tk.apply_along_axis, func, data, *args)
    if isinstance(want, Exception) and engine in ("auto", "loop"):
        assert (type(got), str(got)) == (type(want), str(want))
    else:
        for result in (want, got):
            if isinstance(result, Exception):
                raise result
        assert_close(got, want, rtol)
        assert got_warning == want_warning or not warns_alike
    assert_close(got_input, want_input)
