"""Windows, patches, groups and elements, against the calls that they replace, on drawn input."""

import numpy as np
import pytest
from hypothesis import strategies as st
from support.properties import check, holds, near
from support.strategies import draw_array, one_of, shapes, single_axes

import tensorkit as tk

ENGINES = ("fused", "auto", "fused", "loop")


def rise(v):
    if len(v) > 1 and v[-1] > v[0]:
        return v[-1] - v[0]
    return 0


def count_above_first(v):
    count = 0
    for value in v:
        if value > v[0]:
            count += 1
    return count


TO_ONE_NUMBER = {
    "sum": lambda v: v.sum(),
    "length": len,
    "rise": rise,
    "count above first": count_above_first,
    "mask": lambda v: v[v > 0].sum(),
}


def functions(table):
    return one_of(*table).map(table.get)


def small_arrays(draw, empty=True, **kwargs):
    shape = draw(shapes((1, 2, 3), most=900, empty=empty))
    return draw_array(draw, shape, **kwargs), draw(single_axes(len(shape)))


@holds("map_windows")
def test_map_windows(name, draw):
    pd = pytest.importorskip("pandas")

    def rolling(func, x, axis, **settings):
        moved = np.moveaxis(x, axis, 0).astype("f8")
        frame = pd.DataFrame(moved.reshape(len(moved), np.prod(moved.shape[1:], dtype=int)))
        values = frame.rolling(**settings).apply(func, raw=True).to_numpy("f8")
        length = len(range(0, len(moved), settings["step"]))
        return np.moveaxis(values.reshape(length, *moved.shape[1:]), 0, axis)

    (x, axis), window = small_arrays(draw), draw(st.integers(1, 12))
    settings = {
        "window": window,
        "min_periods": draw(st.none() | st.integers(0, window)),
        "center": draw(st.booleans()),
        "step": draw(one_of(1, 1, 2, 5)),
    }
    func = draw(functions(TO_ONE_NUMBER))
    check(draw, tk.map_windows, near(rolling), func, x, axis=axis, engines=ENGINES, **settings)


@holds("generic_filter")
def test_generic_filter(name, draw):
    ndimage = pytest.importorskip("scipy.ndimage")
    x, axis = small_arrays(draw, dtypes=["f8", "f4", "i2", "i8", "u1"])
    axes = draw(one_of(None, (axis,)))
    extents = [draw(st.integers(1, 4)) for _ in axes or x.shape]
    footprint = np.random.default_rng(draw(st.integers(0, 99))).random(extents) < 0.7
    footprint.flat[-1] = True
    settings = {
        **draw(one_of({"footprint": footprint}, {"size": extents})),
        "mode": draw(one_of("reflect", "constant", "nearest", "mirror", "wrap")),
        "origin": [draw(st.integers(-(n // 2), (n - 1) // 2)) for n in extents],
        "output": draw(one_of(np.float64, np.float32)),
        "cval": 1.5,
        "axes": axes,
    }
    func = draw(functions(TO_ONE_NUMBER))
    # SciPy misreads a broadcast array.
    theirs = near(lambda x, *args, **kwargs: ndimage.generic_filter(x.copy(), *args, **kwargs))
    check(draw, tk.generic_filter, theirs, x, func, engines=ENGINES, **settings)


def group_by_group(func, x, by, axis, transform):
    def of_lane(lane):
        results = [np.asarray(func(lane[by == label])) for label in np.unique(by)]
        joined = np.array(results) if not transform else np.empty(len(by), np.result_type(*results))
        for label, result in zip(np.unique(by) if transform else (), results, strict=False):
            joined[by == label] = result
        return joined

    moved = np.moveaxis(x, axis, -1)
    results = np.array([of_lane(moved[index]) for index in np.ndindex(moved.shape[:-1])])
    return np.moveaxis(results.reshape(*moved.shape[:-1], -1), -1, axis)


@holds("map_groups")
def test_map_groups(name, draw):
    (x, axis), transform = small_arrays(draw, False, dtypes=["f8", "i8"]), draw(st.booleans())
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    by = rng.geometric(draw(one_of(0.01, 0.2, 0.9)), x.shape[axis]).astype(draw(one_of(*"ldBU")))
    vectors = {"shift": lambda v: v - v[0], "running sum": np.cumsum} if transform else {}
    func = draw(functions(vectors | TO_ONE_NUMBER))
    settings = {"by": by, "axis": axis, "transform": transform}
    check(draw, tk.map_groups, near(group_by_group), func, x, engines=ENGINES, **settings)


def clipped(a, b):
    if a > b:
        return b
    return 0 if a < -2 else a


OF_TWO_NUMBERS = {
    "clipped": clipped,
    "order": lambda a, b: a < b,
    "both": lambda a, b: (max(a, b), a == b),
    "halved": lambda a, b: a / 2 + b,
}


@holds("vectorize")
def test_vectorize(name, draw):
    def applied(vectorize):
        return lambda *arrays: vectorize(func, otypes)(*arrays)

    dtypes, contents = ["f8", "f4", "i2", "u1", "?"], ["whole"]
    shape = draw(shapes((1, 2, 3), most=12_000))
    a = draw_array(draw, shape, dtypes, contents)
    b = draw_array(draw, shape[draw(st.integers(0, len(shape))) :], dtypes, contents)
    func = OF_TWO_NUMBERS[label := draw(one_of(*OF_TWO_NUMBERS))]
    otypes = draw(one_of(None, "d", "f", "l", "?"))
    otypes = otypes and otypes * (1 + (label == "both"))
    engines = ("auto", "loop") if otypes is None else ("fused", "auto")  # Some values may not fit.
    check(draw, applied(tk.vectorize), applied(np.vectorize), a, b, engines=engines)
