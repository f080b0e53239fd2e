"""The named operations, in every spelling, inside a user's lane function."""

import warnings

import numpy as np
import pytest
import scipy.special
import scipy.stats
from support import ints, normal, same, with_specials

import tensorkit as tk

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

WEIGHTS = np.array([1.0, 0, -2, 3, 0.5, 1, 1, 4, 2])
PLACES = np.array([3, -1, 3, 0])


def sort_in_place(v):
    w = v.copy()
    w[2:].sort()
    return w


def scatter(v):
    w = v.copy()
    np.put_along_axis(w, np.argsort(v, kind="stable")[:2], 0, 0)
    tk.put_along_axis(w, PLACES, v[:4], -1)
    tk.add_along_axis(w, PLACES, v[4:8], 0)
    return w


FUNCTIONS = {
    "nan totals": lambda v: [np.nansum(v), np.nanprod(v), np.nanmean(v), tk.nansum(v)],
    "nan spreads": lambda v: [np.nanvar(v), np.nanstd(v, ddof=1), tk.nanvar(v, correction=2)],
    "nan extremes": lambda v: [np.nanmin(v), tk.nanmax(v), np.fmax.reduce(v)],
    "nan positions": lambda v: [np.nanargmin(v), np.nanargmax(v)],
    "nan scans": lambda v: np.nancumsum(v) + np.nancumprod(v),
    "nan matrix": lambda v: np.nanmean(v.reshape(3, 3), axis=0) + np.nanvar(v.reshape(3, 3), 1),
    "softmax": lambda v: scipy.special.softmax(v) + tk.softmax(v),
    "softmax of rows": lambda v: scipy.special.softmax(v.reshape(3, 3), axis=1),
    "log_softmax": lambda v: scipy.special.log_softmax(v) + tk.log_softmax(v),
    "logsumexp": lambda v: scipy.special.logsumexp(v) + tk.logsumexp(v, keepdims=True),
    "logsumexp with weights": lambda v: scipy.special.logsumexp(v, b=WEIGHTS, return_sign=True),
    "activations": lambda v: scipy.special.expit(v) + tk.sigmoid(v) + tk.relu(v),
    "cross": lambda v: np.cross(v[:3], v[3:6]) + tk.cross(v[6:], [1, 2, 3]),
    "sort": lambda v: [np.sort(v), tk.sort(v)[::-1], np.sort(v, kind="stable")],
    "sort in place": sort_in_place,
    "argsort": lambda v: [v.argsort(), np.argsort(v, stable=True), tk.argsort(-v)],
    "partition": lambda v: np.partition(v, 3)[3] + np.partition(v, [1, -2])[-2],
    "topk": lambda v: tk.topk(v, 3),
    "kthvalue": lambda v: tk.kthvalue(v, 8),
    "median": lambda v: [np.median(v), tk.median(v[1:]), np.nanmedian(v), tk.nanmedian(v[1:])],
    "quantile": lambda v: np.quantile(v, [0.1, 0.7]) + tk.quantile(v, 0.3, method="lower"),
    "percentile": lambda v: np.percentile(v, [25, 75]) + np.nanpercentile(v, 90, keepdims=True),
    "rankdata": lambda v: scipy.stats.rankdata(v) + tk.rankdata(v, nan_policy="omit"),
    "dense ranks": lambda v: scipy.stats.rankdata(np.nan_to_num(v), "dense"),
    "mode": lambda v: [scipy.stats.mode(v).mode, tk.mode(v, nan_policy="omit").count],
    "take_along_axis": lambda v: np.take_along_axis(v, np.argsort(v), 0)[PLACES],
    "scatter": scatter,
    "convolve": lambda v: tk.convolve(v, [1, 2, 3], "same"),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_fuses_and_agrees_with_the_loop(name, dtype):
    x = ints(80, 9, dtype=dtype)
    if dtype != "i8":
        x[40:] = with_specials(normal(40, 9, dtype=dtype))
    want = np.apply_along_axis(FUNCTIONS[name], 1, x)
    with tk.options(engine="fused"):
        same(tk.apply_along_axis(FUNCTIONS[name], 1, x), want, 1e-5 if dtype == "f4" else 1e-13)


def test_the_order_within_a_partition_is_numpys():
    x = normal(80, 300)
    same(tk.apply_along_axis(np.partition, 1, x, 7), np.apply_along_axis(np.partition, 1, x, 7))


@pytest.mark.parametrize("name", ["nanmean", "nanvar", "nanmin", "nanmedian"])
def test_a_lane_of_nan_warns_as_numpy_does(name):
    x = normal(5000, 4)
    x[77] = np.nan
    messages = []
    for library in (np, tk):
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert np.isnan(getattr(library, name)(x, axis=1)[77])
        messages.append([str(warning.message) for warning in caught])
    assert messages[0] == messages[1]


def test_nanargmin_of_a_lane_of_nan_raises():
    x = normal(500, 4)
    x[77] = np.nan
    with pytest.raises(ValueError, match="All-NaN"):
        tk.apply_along_axis(np.nanargmin, 1, x)
