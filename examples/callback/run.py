"""Run a lane function written in Cython on all cores. Needs Cython, setuptools and a C compiler."""

import tempfile

import numpy as np
import pyximport

import tensorkit as tk

with tempfile.TemporaryDirectory() as build_dir:
    pyximport.install(build_dir=build_dir, language_level=3)
    import running_peak

# Cython exports each `api` function as a PyCapsule that is named by its signature.
callback = running_peak.__pyx_capi__["running_peak"]

signals = np.random.default_rng(0).standard_normal((1000, 2000))
envelopes = np.empty_like(signals)
tk.dim_apply2(callback, envelopes, signals, axis=1)

peaks = np.zeros(len(signals))
for time, samples in enumerate(signals.T):
    peaks = np.maximum(np.abs(samples), 0.9 * peaks)
    np.testing.assert_array_equal(envelopes[:, time], peaks)
print(f"{len(signals)} envelopes agree with NumPy")
