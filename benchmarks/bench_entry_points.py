"""Windows, groups, patches, elements and pandas rows, against the calls that they replace."""

import math
import random
from functools import cache

import numpy as np
import pytest

import tensorkit as tk
from tensorkit._core import caches

pd = pytest.importorskip("pandas", "3.0")
ndimage = pytest.importorskip("scipy.ndimage")


def zscore_of_last(v):
    return (v[-1] - v.mean()) / (v.std() + 1e-9)


def spread(v):
    return np.median(v) - v.min()


def drawdown(v):
    peak, worst = v[0], 0.0
    for value in v:
        if value > peak:
            peak = value
        worst = max(worst, peak - value)
    return worst


def untraceable(v):
    return v[0] + 0 * random.random()


def tax(income):
    if income < 0:
        return 0.0
    return 0.2 * income if income < 1 else 0.2 + 0.4 * (income - 1)


def bell(x):
    return math.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def cube_root(x):
    target, guess = abs(x) + 1, 1.0
    while abs(guess * guess * guess - target) > 1e-9:
        guess = (2 * guess + target / (guess * guess)) / 3
    return guess


def untraceable_element(x):
    return x + 0 * random.random()


def change(row):
    return (row["close"] - row["open"]) / row["open"]


def signal(row):
    if row["close"] > row["open"] and row["volume"] > 0.5:
        return 1.0
    return -1.0 if row["close"] < 0.9 * row["open"] else 0.0


def distance(row):
    return math.sqrt((row["close"] - row["open"]) ** 2 + row["volume"] ** 2)


def untraceable_row(row):
    return row["open"] + 0 * random.random()


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def windows(func, n):
    x = pd.Series(normal(n))
    return {
        "tensorkit": lambda: tk.map_windows(func, x, window=20),
        "original": lambda: x.rolling(20).apply(func, raw=True),
        "pandas with Numba": lambda: x.rolling(20).apply(func, raw=True, engine="numba"),
    }


def patches(func, n):
    x = normal(n // 500, 500)
    return {
        "tensorkit": lambda: tk.generic_filter(x, func, 5),
        "original": lambda: ndimage.generic_filter(x, func, 5),
    }


def groups(func, n):
    x, by = pd.Series(normal(10 * n)), np.random.default_rng(1).integers(0, n, 10 * n)
    return {
        "tensorkit": lambda: tk.map_groups(func, x, by=by),
        "original": lambda: x.groupby(by).agg(lambda group: func(group.values)),
    }


def elements(func, n):
    x = normal(n)
    return {"tensorkit": lambda: tk.vectorize(func)(x), "original": lambda: np.vectorize(func)(x)}


def series(func, n):
    x = pd.Series(normal(n))
    return {"tensorkit": lambda: x.map(func, engine=tk), "original": lambda: x.map(func)}


def rows(func, n):
    frame = pd.DataFrame(abs(normal(n, 3)), columns=["open", "close", "volume"])
    return {
        "tensorkit": lambda: frame.apply(func, axis=1, engine=tk),
        "original": lambda: frame.apply(func, axis=1),
        "pandas with Numba": lambda: frame.apply(func, axis=1, engine="numba"),
    }


def slices(func, n):
    x = normal(n, 4, 5)

    def of_slice(image):
        return func(image.ravel())

    return {
        "tensorkit": lambda: tk.map_lanes(of_slice, x, axis=(1, 2)),
        "original": lambda: np.array([of_slice(image) for image in x]),
    }


# As many pieces as take the original about a second.
OF_VECTORS = {zscore_of_last: 50_000, spread: 60_000, drawdown: 150_000, untraceable: 1_000_000}
OF_NUMBERS = {tax: 5_000_000, bell: 4_000_000, cube_root: 1_000_000, untraceable_element: 5_000_000}
OF_ROWS = {change: 150_000, signal: 150_000, distance: 150_000, untraceable_row: 250_000}
OF_GROUPS = {zscore_of_last: 35_000, spread: 35_000, drawdown: 80_000, untraceable: 100_000}
SIZES = {
    windows: OF_VECTORS, patches: OF_VECTORS, slices: OF_VECTORS, groups: OF_GROUPS,
    elements: OF_NUMBERS, series: OF_NUMBERS, rows: OF_ROWS,
}  # fmt: skip
CASES = [(entry, func) for entry, sizes in SIZES.items() for func in sizes]


@cache
def calls(entry, func):
    return entry(func, SIZES[entry][func])


ROLES = {
    "tensorkit": "cold",
    "tensorkit (warm)": "peer",
    "original": "once",
    "pandas with Numba": "peer",
}


@pytest.mark.parametrize("library", ROLES)
@pytest.mark.parametrize(("entry", "func"), CASES, ids=lambda each: each.__name__)
def test_entry_point(measure, entry, func, library):
    call = calls(entry, func).get(library.removesuffix(" (warm)"))
    if call is None:
        pytest.skip("there is no such call")
    if "Numba" in library:
        pytest.importorskip("numba")
    if library == "tensorkit":
        caches.forget_all()
    case = f"{entry.__name__}, {func.__name__}"
    measure("entry points", case, library, call, role=ROLES[library], brief=True)
