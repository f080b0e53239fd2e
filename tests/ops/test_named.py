"""Every named operation against its reference, on the shared awkward arrays."""

from functools import partial

import numpy as np
import pytest
import scipy.special
import scipy.stats
from support import (
    DTYPES,
    awkward_arrays,
    cap_memory,
    ints,
    isolated,
    references,
    same,
    scipy_ranks,
)
from support.references import declared

import tensorkit as tk
from tensorkit._core.declarations import declarations

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def scipy_mode(x, axis):
    if x.dtype == bool:
        found = scipy.stats.mode(x.astype(int), axis)
        return found.mode.astype(bool), found.count
    return scipy.stats.mode(x.astype(x.dtype.newbyteorder("=")), axis)


def as_floats(func):
    return lambda x, **kwargs: func(x.astype(np.promote_types(x.dtype, "f2")), **kwargs)


def scattered(scatter):
    def run(x, axis):
        target = x.copy(order="K")
        scatter(target, indices_for(x, axis), x, axis)
        return target

    return run


def indices_for(x, axis):
    return np.random.default_rng(0).integers(-x.shape[axis], x.shape[axis], x.shape)


def pair(name, call=lambda f, x, axis: f(x, axis=axis), reference=None, **options):
    functions = getattr(tk, name), reference or getattr(np, name)
    return tuple(partial(call, partial(func, **options)) for func in functions)


def with_k(share):
    return lambda f, x, axis: f(x, 1 + int(share * (x.shape[axis] - 1)), axis=axis)


def with_kernel(mode):
    return lambda f, x, axis: f(x, np.array([3, 0, 1, 2]).astype(x.dtype), mode, axis)


def with_lane(f, x, axis):
    return f(x, x.take([0], axis))


def with_three(f, x, axis):
    return f(x.take([0, -1, 0], axis), np.array([1, 2, 4]).astype(x.dtype), axis, 0, axis)


def with_bins(weighted):
    return lambda f, x, axis: f(abs(indices_for(x, axis)), x if weighted else None, axis=axis)


def elementwise(f, x, axis):
    return f(x)


QUANTILE_METHODS = (
    "linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation "
    "interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased"
).split()
LEVELS = [0, 0.1, 0.25, 0.5, 0.99, 1]

# Name -> (ours, the reference), both called as f(x, axis).
OVER_ANY_AXES = {
    **{
        name: pair(name, reference=declarations[name].numpy)
        for name in declared("REDUCTION", numpy=True, flattens=False)
    },
    "sum in float64": pair("sum", dtype="f8", keepdims=True),
    "var with ddof": pair("var", ddof=1, keepdims=True),
    "nanstd with ddof": pair("nanstd", ddof=2),
    **{
        f"vector_norm {order}": pair("vector_norm", reference=np.linalg.vector_norm, ord=order)
        for order in (2, 1, 0, 3, np.inf)
    },
    "logsumexp": pair("logsumexp", reference=scipy.special.logsumexp),
    "softmax": pair("softmax", reference=as_floats(scipy.special.softmax)),
    "log_softmax": pair("log_softmax", reference=as_floats(scipy.special.log_softmax)),
    "quantile": pair("quantile", q=0.3),
    "quantiles": pair("quantile", q=LEVELS, keepdims=True),
    "nanquantile": pair("nanquantile", q=0.8),
    "percentiles": pair("percentile", q=[0, 12.5, 50, 100]),
    "nanpercentile": pair("nanpercentile", q=80),
    "mode": pair("mode", reference=scipy_mode),
}
OVER_ONE_AXIS_OR_ALL = {
    **{name: pair(name) for name in "argmin argmax cumsum cumprod sort".split()},
    "stable sort": pair("sort", kind="stable"),
    "argsort": pair("argsort", reference=partial(np.argsort, stable=True)),
    **{
        f"rankdata {method}": pair("rankdata", reference=scipy_ranks, method=method)
        for method in ("average", "min", "max", "dense", "ordinal")
    },
    "rankdata omit": pair("rankdata", reference=scipy_ranks, nan_policy="omit"),
}
OVER_ONE_AXIS = {
    **{name: pair(name, with_lane) for name in ("add", "subtract", "multiply", "divide")},
    **{name: pair(name, elementwise) for name in ("exp", "log", "tanh")},
    "relu": pair("relu", elementwise, lambda x: np.maximum(x, 0)),
    "sigmoid": pair("sigmoid", elementwise, as_floats(lambda x: 1 / (1 + np.exp(-x)))),
    "vecdot": pair("vecdot", lambda f, x, axis: f(x, x[::-1], axis=axis)),
    "cross": pair("cross", with_three),
    **{
        f"convolve {mode}": pair("convolve", with_kernel(mode), references.convolve)
        for mode in ("full", "same", "valid")
    },
    "topk": pair("topk", with_k(0.1), references.topk),
    "topk smallest": pair("topk", with_k(0.8), references.topk, largest=False),
    "kthvalue": pair("kthvalue", with_k(0.4), references.kthvalue),
    "kthvalue last": pair("kthvalue", with_k(1), references.kthvalue),
    "take_along_axis": pair("take_along_axis", lambda f, x, a: f(x, indices_for(x, a), a)),
    "put_along_axis": (scattered(tk.put_along_axis), scattered(np.put_along_axis)),
    "add_along_axis": (scattered(tk.add_along_axis), scattered(references.add_along_axis)),
    "bincount": pair("bincount", with_bins(False), references.bincount),
    "bincount weighted": pair("bincount", with_bins(True), references.bincount),
}
OPERATIONS = OVER_ANY_AXES | OVER_ONE_AXIS_OR_ALL | OVER_ONE_AXIS

TOLERANCE = {"e": 2e-2, "f": 2e-5, "d": 1e-12}


def axes_of(name, ndim):
    axes = [0, -1] + [1] * (ndim > 2)
    if name not in OVER_ONE_AXIS:
        axes.append(None)
    if name in OVER_ANY_AXES and ndim > 2:
        axes += [(0, 2), (3, 1, 0)]
    return axes


def check(name, x, axis):
    ours, reference = OPERATIONS[name]
    try:
        want = reference(x, axis)
    except TypeError:
        with pytest.raises(TypeError):
            ours(x, axis)
        return
    got = ours(x, axis)
    assert isinstance(got, np.generic) == isinstance(want, np.generic)
    for found, expected in zip(
        *(r if isinstance(r, tuple) else [r] for r in (got, want)), strict=True
    ):
        if "var" in name or "std" in name:
            found, expected = found + 1, expected + 1  # That of equal numbers is only rounding.
        same(found, expected, TOLERANCE.get(expected.dtype.char, 0))


@pytest.fixture(autouse=True)
def no_shortcut_to_numpy():
    with tk.options(engine="fused"):
        yield


@pytest.mark.parametrize("name", OPERATIONS)
def test_awkward_arrays(name):
    for label, x in awkward_arrays().items():
        for axis in axes_of(name, x.ndim):
            try:
                check(name, x, axis)
            except AssertionError as error:
                error.add_note(f"on the array {label!r}, along {axis}")
                raise


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_dtype(name):
    for dtype in DTYPES:
        x = ints(9, 24, dtype=dtype)[:, :20]
        for axis in axes_of(name, x.ndim):
            check(name, x, axis)


@pytest.mark.parametrize("name", OPERATIONS)
def test_small_arrays_without_a_forced_engine(name):
    with tk.options(engine="auto"):
        for axis in axes_of(name, 2):
            check(name, ints(4, 4), axis)


@pytest.mark.parametrize("func", ["quantile", "nanquantile"])
@pytest.mark.parametrize("method", QUANTILE_METHODS)
def test_quantile_methods(func, method):
    for dtype in ("f4", "f8", "i2"):
        x = ints(30, 21, dtype=dtype) * ints(30, 21, seed=1, dtype=dtype)
        if dtype != "i2":
            x[np.triu_indices(20, 1)] = np.nan
        for q in (LEVELS, 0.5, 1, np.float32(0.35)):
            want = getattr(np, func)(x, q, axis=1, method=method)
            same(getattr(tk, func)(x, q, axis=1, method=method), want)


@isolated(timeout=120)
def test_one_lane_longer_than_2_to_the_31():
    cap_memory()
    x = np.zeros(2**31 + 50, "i1")
    x[7], x[2**31 + 20] = 1, 5
    assert tk.argmax(x) == 2**31 + 20
    assert tk.sum(x) == 6
