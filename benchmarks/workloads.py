"""The layouts that operations along an axis are measured on."""

from functools import lru_cache

import numpy as np

# About four million elements each: short, medium and long lanes, along and across memory.
LAYOUTS = [
    ((500_000, 8), 1),
    ((65_536, 64), 1),
    ((4096, 1024), 1),
    ((64, 65_536), 0),
    ((1024, 4096), 0),
    ((500_000, 8), 0),
    ((64, 256, 256), 1),
]
DTYPES = ["float32", "float64"]


def describe(shape, axis):
    return f"{'x'.join(map(str, shape))} axis {axis}"


@lru_cache(maxsize=1)
def positive_data(shape, dtype):
    return np.random.default_rng(0).uniform(0.1, 1.0, shape).astype(dtype)
