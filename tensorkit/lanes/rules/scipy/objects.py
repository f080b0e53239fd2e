"""Methods of SciPy's objects that treat each point apart: distributions, interpolants and trees."""

import sys
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array
from tensorkit.lanes.rules.batched_calls import call_batched, call_now
from tensorkit.lanes.rules.call_forms import kept
from tensorkit.lanes.rules.operands import common_shape
from tensorkit.lanes.rules.settings import number, vector
from tensorkit.lanes.tracer.foreign import Foreign
from tensorkit.lanes.tracer.library import varies
from tensorkit.lanes.tracer.ragged import Ragged
from tensorkit.lanes.tracer.table import Func, rule
from tensorkit.lanes.tracer.trace import Untraceable, current_trace
from tensorkit.lanes.tracer.values import Lifted, TracedArray, lift
from tensorkit.lanes.tracer.vectors import FLOAT, INT

# Their methods are formulas in ufuncs. Some others integrate, or choose a method for all points.
DISTRIBUTIONS = (
    "bernoulli beta binom cauchy chi chi2 expon f fisk gamma genextreme genpareto geom gumbel_l "
    "gumbel_r halfnorm invgamma laplace logistic lognorm maxwell nbinom norm pareto poisson "
    "rayleigh t triang uniform weibull_min"
).split()
DISTRIBUTION_METHODS = "cdf interval isf logcdf logpdf logpmf logsf pdf pmf ppf sf".split()
_NORMAL = "scipy.stats._multivariate:multivariate_normal"
_METHODS = [
    f"scipy.stats._distn_infrastructure:rv_{kind}.{name}"
    for kind in ("continuous", "discrete", "continuous_frozen", "discrete_frozen")
    for name in DISTRIBUTION_METHODS
]


def _from_scipy(instance: Any) -> Any:
    """The object behind a stand-in, unless its class is one that the user has derived."""
    real = Foreign.real(instance)
    if not type(real).__module__.startswith("scipy."):
        raise Untraceable(f"calls a method of {type(real).__name__}")
    # The step keeps the object, and reads it past the gate. SciPy's own are part of the library.
    name = type(real).__name__.removesuffix("_gen")
    current_trace().reusable &= real is getattr(sys.modules.get("scipy.stats"), name, None)
    return real


def _listed(distribution: object) -> Any:
    name = type(distribution).__name__.removesuffix("_gen")
    known = getattr(sys.modules["scipy.stats"], name) if name in DISTRIBUTIONS else None
    if type(distribution) is not type(known):
        raise Untraceable(f"uses the distribution {name}, which is not batched")
    return distribution


@rule(*_METHODS, ragged=True, with_func=True)
def _distribution_method(called: Func, instance: object, /, *args: object, **kwargs: object) -> Any:
    """A method that broadcasts its arguments, such as ``cdf``."""
    real, name = _from_scipy(instance), called.__name__
    if hasattr(real, "dist"):  # It is frozen, and its parameters are broadcast too.
        if len(args) != 1 or kwargs:
            return NotImplemented
        real, args, kwargs = real.dist, (*args, *real.args), real.kwds
    method, everything = getattr(_listed(real), name), [*args, *kwargs.values()]
    positional, keywords = len(args), list(kwargs)
    varying = [i for i, x in enumerate(everything) if varies(x)] or [0]
    fixed = [None if i in varying else kept(x) for i, x in enumerate(everything)]
    if not everything or any(lift(x).dtype.kind == "c" for x in everything):
        return NotImplemented
    operands = [lift(everything[i]) for i in varying]
    if Ragged not in map(type, operands):
        shape = common_shape(*map(lift, everything))
        operands = [np.broadcast_to(x.copy(), shape) if shape else x for x in operands]
    elif varying != [0] or not all(map(number, fixed[1:])):
        return NotImplemented

    def call(*arrays: Array) -> Any:
        supplied = dict(zip(varying, arrays, strict=True))
        merged = [supplied.get(i, x) for i, x in enumerate(fixed)]
        return method(*merged[:positional], **dict(zip(keywords, merged[positional:], strict=True)))

    # NumPy has shortcuts for a single exponent, which round in their own way.
    same_bits = varying == [0] or not real.numargs
    func = getattr(type(real), name)
    return call_batched(func, operands, call, call, same_bits=same_bits, follows=0)


@rule("scipy.stats:rv_continuous.cdf", "scipy.stats:rv_continuous.sf", first=True, with_func=True)
def _normal_tail(method: Func, instance: object, x: Lifted) -> Any:
    """The p-value of a z-score is one ufunc, which needs no call on the traced lane."""
    stats = sys.modules["scipy.stats"]
    if _from_scipy(instance) is not stats.norm or x.dtype not in (FLOAT, INT):
        return NotImplemented
    return sys.modules["scipy.special"].ndtr((1.0 if method.__name__ == "cdf" else -1.0) * x)


@rule("scipy.stats:rv_continuous.__call__")
def _freeze(distribution: object, /, *args: Any, **kwargs: Any) -> Any:
    """A distribution with its parameters, which each method takes after its own argument."""
    if any(np.ndim(x) or type(x) is TracedArray for x in (*args, *kwargs.values())):
        return NotImplemented  # An array could change before a method is called.

    def method(name: str, x: ArrayLike, /) -> Any:
        return getattr(distribution, name)(x, *args, **kwargs)

    return SimpleNamespace(**{name: partial(method, name) for name in DISTRIBUTION_METHODS})


@rule(*(f"scipy.interpolate:{x}.__call__" for x in ("interp1d", "PPoly", "BSpline")), ragged=True)
def _call_interpolant(instance: object, x: ArrayLike) -> Any:
    real = _from_scipy(instance)
    if real.axis != 0:
        return NotImplemented
    return call_batched(type(real), [x], real, real, same_bits=True, follows=0)


@rule("scipy.spatial:KDTree.query", "scipy.spatial:cKDTree.query")
def _query(instance: object, x: ArrayLike, k: int = 1, **kwargs: object) -> Any:
    real, k, settings = _from_scipy(instance), kept(k), {n: kept(s) for n, s in kwargs.items()}
    if not (np.ndim(x) and vector(k) and all(map(number, settings.values()))):
        return NotImplemented
    call = partial(real.query, k=k, **settings)
    return call_batched(type(real).query, [x], call, call, same_bits=True)


@rule(f"{_NORMAL}_gen.pdf", f"{_NORMAL}_gen.logpdf", with_func=True)
@rule(f"{_NORMAL}_frozen.pdf", f"{_NORMAL}_frozen.logpdf", with_func=True)
def _normal_density(
    called: Func, instance: object, x: Lifted, *args: object, **kwargs: object
) -> Any:
    """SciPy guesses which axis holds the coordinates, and drops all axes of length 1."""
    real = _from_scipy(instance)
    args, kwargs = kept(args), {key: kept(item) for key, item in kwargs.items()}
    method = getattr(type(real), called.__name__)
    frozen = call_now(method, partial(real, *args, **kwargs)) if callable(real) else real
    if x.shape[-1:] != (frozen.dim,) or 1 in x.shape or frozen.allow_singular:
        return NotImplemented

    def call(points: Array) -> Any:
        return method(real, points, *args, **kwargs)

    return call_batched(method, [x], call, call)
