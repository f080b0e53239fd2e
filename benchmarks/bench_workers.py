"""A function that can never be traced, on worker processes, with their start-up."""

import numpy as np
import pytest
from joblib.externals import loky
from scipy.optimize import curve_fit

import tensorkit as tk

TIMES = np.linspace(0, 4, 40)


def decay(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


def fit(v):
    return curve_fit(decay, TIMES, v, p0=(v[0] - v[-1], 1.0, v[-1]))[0]


def on_two_workers(func, axis, x):
    with tk.options(workers=2):
        return tk.apply_along_axis(func, axis, x)


@pytest.mark.parametrize("library", ["tensorkit", "np.apply_along_axis"])
def test_curve_fit(measure, library):
    rng = np.random.default_rng(0)
    x = decay(TIMES, *rng.uniform(0.5, 2, (3, 30_000, 1))) + rng.normal(0, 0.02, (30_000, 40))
    apply = on_two_workers if library == "tensorkit" else np.apply_along_axis
    loky.get_reusable_executor().shutdown(kill_workers=True)
    case = "curve_fit, 30,000 x 40, two workers"
    fitted = measure("workers", case, library, lambda: apply(fit, 1, x), role="cold")
    np.testing.assert_array_equal(fitted[-20:], np.apply_along_axis(fit, 1, x[-20:]))
