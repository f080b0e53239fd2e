"""Which functions of NumPy and SciPy run batched. These rules come after any fused ones."""

import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorkit.lanes.rules.batched_calls import along_axis, bind, call_batched, over_stack
from tensorkit.lanes.rules.numpy.elementwise import BINARY_UFUNCS
from tensorkit.lanes.rules.operands import common_shape, possibly_shared
from tensorkit.lanes.tracer.foreign import Foreign
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import reveal, varies
from tensorkit.lanes.tracer.table import METHODS, PROPERTIES, rule
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.lanes.tracer.values import Traced, TracedArray, TracedScalar, lift

_TRANSFORMS = "fft ifft rfft irfft hfft ihfft"

# By module, and by the parameters that hold the data.
_ALONG_AXIS = {
    "numpy": {
        "a": "argpartition argsort cumprod cumsum median nanmedian nanpercentile nanquantile "
        "partition percentile quantile sort",
        "p": "unwrap",
        "f": "gradient",
    },
    "numpy.fft": {"a": f"{_TRANSFORMS} fft2 ifft2 rfft2 irfft2"},
    "scipy.fft": {"x": f"{_TRANSFORMS} dct idct dst idst"},
    "scipy.fftpack": {"x": "fft ifft rfft irfft dct idct dst idst"},
    "scipy.integrate": {"y x": "trapezoid simpson cumulative_trapezoid cumulative_simpson"},
    "scipy.ndimage": {
        "input": "convolve1d correlate1d gaussian_filter1d maximum_filter1d minimum_filter1d "
        "uniform_filter1d spline_filter1d gaussian_filter maximum_filter minimum_filter "
        "uniform_filter binary_closing binary_dilation binary_erosion binary_opening "
        "convolve correlate grey_closing grey_dilation grey_erosion grey_opening",
    },
    "scipy.signal": {
        "x": "lfilter filtfilt sosfilt sosfiltfilt hilbert decimate resample resample_poly upfirdn "
        "welch periodogram spectrogram stft",
        "x y": "csd coherence",
        "in1 in2": "fftconvolve oaconvolve",
    },
    "scipy.stats": {
        "a": "gzscore kurtosis kurtosistest moment normaltest rankdata sem skew skewtest trim_mean "
        "ttest_1samp variation zscore",
        "a weights": "gmean hmean",
        "a b": "ttest_ind ttest_rel",
        "x": "iqr jarque_bera median_abs_deviation shapiro",
        "x y": "pearsonr ranksums linregress",
        "samples": "bartlett circmean circstd circvar f_oneway kruskal levene",
        "f_obs f_exp": "chisquare",
        "pk qk": "entropy",
    },
    "scipy.spatial.distance": {"p q": "jensenshannon"},
}

# In these, a NaN or an infinity could reach other lanes, or be treated differently in a block.
_ALONG_AXIS_IF_FINITE = {
    "scipy.signal": {"x": "savgol_filter", "data": "detrend"},
    "scipy.ndimage": {"input": "median_filter percentile_filter rank_filter"},
    "scipy.stats": {"a": "describe"},
}

_OVER_STACK = {
    "numpy": {"x": "i0", "z": "angle"},
    "numpy.linalg": {
        "a": "cholesky det eigh eigvalsh inv matrix_power pinv qr slogdet svd",
        "A": "matrix_rank",
        "x": "cond matrix_norm svdvals",
    },
}


def _require_finite(*operands: Any) -> None:
    for x in operands:
        if isinstance(x, Traced):
            require(np.isfinite(x), "passes NaN or infinity to a function that cannot batch it")


def _along_axis_if_finite(func: Any, data: list[str], /, *args: Any, **kwargs: Any) -> Any:
    _require_finite(*args, *kwargs.values())
    return along_axis(func, data, *args, **kwargs)


def _by_name(
    handler: Callable[..., Any], module: str, name: str, data: list[str], /, *args: Any, **kw: Any
) -> Any:
    return handler(getattr(sys.modules[module], name), data, *args, **kw)


for _table, _handler in (
    (_ALONG_AXIS, along_axis),
    (_ALONG_AXIS_IF_FINITE, _along_axis_if_finite),
    (_OVER_STACK, over_stack),
):
    for _module, _functions in _table.items():
        for _data, _names in _functions.items():
            for _name in _names.split():
                rule(f"{_module}:{_name}", last=True)(
                    partial(_by_name, _handler, _module, _name, _data.split())
                )


METHODS["argpartition"] = np.argpartition


@rule("scipy.stats:mannwhitneyu")
def _mannwhitneyu(x: Any, y: Any, *args: Any, **kwargs: Any) -> Any:
    if min(np.size(x), np.size(y)) <= 8:  # SciPy would choose one method by the ties in all lanes.
        return NotImplemented
    return _by_name(along_axis, "scipy.stats", "mannwhitneyu", ["x", "y"], x, y, *args, **kwargs)


def _bits(func: Any, a: Any, /, axis: Any = None, **kwargs: Any) -> Any:
    """Older versions of NumPy give these no signature to bind."""
    if axis not in (-1, np.ndim(a) - 1) and (axis is not None or np.ndim(a) != 1):
        return NotImplemented
    call = partial(func, axis=-1, **{name: reveal(item) for name, item in kwargs.items()})
    return call_batched(func, [a], call, call)


_func: Any
for _func in (np.packbits, np.unpackbits):
    rule(_func)(partial(_bits, _func))


def _untrimmed(name: str, a: Any) -> Any:
    """With limits, SciPy may raise for a lane that they leave empty, but not for a block."""
    return _by_name(along_axis, "scipy.stats", name, ["a"], a)


for _name in ("tmean", "tstd", "tvar"):
    rule(f"scipy.stats:{_name}")(partial(_untrimmed, _name))


def _ufunc_method(method: Any, array: Any, /, *indices: Any, axis: Any = 0) -> Any:
    """`reduce`, `accumulate` or `reduceat`, of which only the last takes `indices`."""
    if len(indices) != (method.__name__ == "reduceat") or type(axis) is not int:
        return NotImplemented
    fixed = reveal(indices)

    def along(axis: int, data: Any) -> Any:
        return method(data, *fixed, axis=axis)

    return call_batched(method, [array], partial(along, axis), partial(along, axis + (axis >= 0)))


for _ufunc in BINARY_UFUNCS:
    for _method in (_ufunc.reduce, _ufunc.accumulate, _ufunc.reduceat):
        rule(_method, last=True)(partial(_ufunc_method, _method))


@rule(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    a, b = lift(a), lift(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        return NotImplemented
    if a.is_constant and b.ndim == 1:  # One factorisation, with a column for each lane.
        solve = partial(np.linalg.solve, reveal(a))
        return call_batched(np.linalg.solve, [b], solve, lambda block: solve(block.T).T)
    columns = b if b.ndim == 2 else b[:, None]
    solution = call_batched(np.linalg.solve, [a, columns], np.linalg.solve, np.linalg.solve)
    return solution if b.ndim == 2 else solution[:, 0]


def _complex_part(func: Any, val: Any) -> Any:
    if type(val) is TracedScalar and val.python:
        return NotImplemented
    val = lift(val)
    if val.dtype.kind == "c":
        return possibly_shared(val, call_batched(func, [val], lambda z: func(z)[()], func))
    return val if func is np.real else possibly_shared(None, np.zeros_like(val)[()])


for _func in (np.real, np.imag):
    rule(_func)(partial(_complex_part, _func))
    PROPERTIES[_func.__name__] = _func


@rule(np.ndarray.conjugate, method="conjugate")
def _conjugate(a: Any) -> Any:
    """Unlike the ufunc, the method returns a real array itself."""
    return np.conjugate(a) if a.dtype.kind == "c" else a


METHODS["conj"] = np.ndarray.conjugate


def _from_scipy(instance: Any) -> Any:
    """The object behind a stand-in, unless its class is one that the user has derived."""
    real = Foreign.real(instance)
    if not type(real).__module__.startswith("scipy."):
        raise Untraceable(f"calls a method of {type(real).__name__}")
    return real


def _elementwise_method(name: str, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method that broadcasts its arguments, such as a distribution's ``cdf``."""
    real = _from_scipy(instance)
    if hasattr(real, "dist"):
        _from_scipy(Foreign(real.dist, Foreign.real))
    method, everything = getattr(real, name), [*args, *kwargs.values()]
    varying = [x for x in everything if varies(x)] or everything[:1]
    shape = common_shape(*map(lift, everything))
    fixed = [None if any(x is each for each in varying) else reveal(x) for x in everything]

    def call(*arrays: Any) -> Any:
        supply = iter(arrays)
        merged = [next(supply) if x is None else x for x in fixed]
        return method(*merged[: len(args)], **dict(zip(kwargs, merged[len(args) :], strict=True)))

    operands = [np.broadcast_to(lift(x).copy(), shape) if shape else x for x in varying]
    return call_batched(getattr(type(real), name), operands, call, call)


_DISTRIBUTION_METHODS = "cdf interval isf logcdf logpdf logpmf logsf pdf pmf ppf sf".split()

for _name in _DISTRIBUTION_METHODS:
    rule(
        *(f"scipy.stats:{kind}.{_name}" for kind in ("rv_continuous", "rv_discrete")),
        *(
            f"scipy.stats._distn_infrastructure:{kind}.{_name}"
            for kind in ("rv_continuous_frozen", "rv_discrete_frozen")
        ),
    )(partial(_elementwise_method, _name))


@rule("scipy.stats:rv_continuous.__call__")
def _freeze(distribution: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A distribution with its parameters, which each method takes after its own argument."""
    if any(np.ndim(x) or type(x) is TracedArray for x in (*args, *kwargs.values())):
        return NotImplemented  # An array could change before a method is called.

    def method(name: str, x: Any, /) -> Any:
        return getattr(distribution, name)(x, *args, **kwargs)

    return SimpleNamespace(**{name: partial(method, name) for name in _DISTRIBUTION_METHODS})


@rule(*(f"scipy.interpolate:{kind}.__call__" for kind in ("interp1d", "PPoly", "BSpline")))
def _call_interpolant(instance: Any, x: Any) -> Any:
    real = _from_scipy(instance)
    if real.axis != 0:
        return NotImplemented
    return call_batched(type(real), [x], real, real)


def _of_points(name: str, instance: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """A method that takes any number of points, with their coordinates along the last axis."""
    real = _from_scipy(instance)
    args, kwargs = reveal(args), {key: reveal(item) for key, item in kwargs.items()}

    def call(points: Any) -> Any:
        return getattr(real, name)(points, *args, **kwargs)

    def unsqueezed(points: Any) -> Any:
        return call(points) if name == "query" else np.reshape(call(points), points.shape[:-1])

    return call_batched(getattr(type(real), name), [x], call, unsqueezed)


rule("scipy.spatial:KDTree.query", "scipy.spatial:cKDTree.query")(partial(_of_points, "query"))
for _name in ("pdf", "logpdf"):
    for _kind in ("multivariate_normal_gen", "multivariate_normal_frozen"):
        rule(f"scipy.stats._multivariate:{_kind}.{_name}")(partial(_of_points, _name))


def _interpolant(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A curve through the lane. It is built, for a block, where it is called."""
    kind = getattr(sys.modules["scipy.interpolate"], name)
    operands, settings, build = bind(kind, ["y"], args, kwargs)
    if operands[0].ndim != 1 or settings["axis"] not in (0, -1):
        return NotImplemented
    y = operands[0].copy()
    _require_finite(y)

    def evaluate(x: Any) -> Any:
        points = np.array(reveal(x))
        return call_batched(
            kind, [y], lambda y: build(y)(points), lambda y: build(y, axis=1)(points)
        )

    return evaluate


# Not Akima's, which judges each lane's slopes against the largest in the whole block.
for _name in ("CubicSpline", "PchipInterpolator", "interp1d", "make_interp_spline"):
    rule(f"scipy.interpolate:{_name}", last=True)(partial(_interpolant, _name))
