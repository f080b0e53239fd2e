"""The forms in which SciPy's statistics are batched."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.rules.block_calls import ALONE
from tensorkit.lanes.rules.call_forms import CallForm, batch
from tensorkit.lanes.rules.lane_groups import (
    alone_where,
    any_in_lane,
    has_extremes,
    narrow_floats_alone,
)
from tensorkit.lanes.rules.numpy.batched import is_dtype
from tensorkit.lanes.rules.settings import OneOf, Settings, flag, number, two_limits, vector, words
from tensorkit.lanes.tracer.values import Traced

_WITH_NAN, _WITH_TIES = 1, 2

# SciPy's own limits: for the exact distributions of the two tests, and for trying every sign.
_LARGEST_EXACT_U, _LARGEST_EXACT_W, _LARGEST_PERMUTED_W = 8, 50, 13

# Sums up to this can be raised to the fourth power and added up in int64.
_LARGEST_SAFE_SUM = 2**14


def _nan_apart(
    otherwise: Callable[..., Array | int] | None, settings: Settings, *blocks: Array
) -> Array:
    """One NaN sends all lanes of a block through other code, where the first decides the dtype."""
    has_nan = reduce(np.logical_or, (any_in_lane(x != x) for x in blocks))
    all_alike = blocks[0].ndim == 2 and settings.get("nan_policy", "propagate") == "propagate"
    others = otherwise(settings, *blocks) if otherwise else 0
    return np.where(has_nan, _WITH_NAN if all_alike else ALONE, others)


def _statistics(names: str, form: CallForm) -> None:
    """A form's own `groups` are for the lanes without NaN."""
    batch("scipy.stats", names, form.but(groups=partial(_nan_apart, form.groups)))


def has_ties(x: Array) -> Array:
    ordered = np.sort(x)
    return any_in_lane(ordered[..., 1:] == ordered[..., :-1])


_SAMPLE = CallForm(
    "a",
    {"nan_policy": words("omit raise"), "keepdims": flag, "ddof": number, "bias": flag},
    ragged="fixed",
    omits="each",
)
_TEST = _SAMPLE.allowing(alternative=words("less greater"))
_SCALES = words("normal", number)

_statistics("skew kurtosis variation", _SAMPLE.allowing(fisher=flag))
_statistics("sem trim_mean", _SAMPLE.but(same_bits=True).allowing(proportiontocut=number))
_statistics(
    "moment", _SAMPLE.but(leading=True, same_bits=True).allowing(order=vector, center=number)
)
_statistics(
    "lmoment",
    _SAMPLE.but(data="sample", leading=True, ranks=[1]).allowing(order=vector, standardize=flag),
)
_MEAN = _SAMPLE.but(data="a weights", omits="pairs").allowing(p=number, dtype=is_dtype)
_statistics("gmean hmean", _MEAN.but(same_bits=True))
_statistics("pmean", _MEAN)
_statistics(
    "iqr",
    _SAMPLE.but(data="x", same_bits=True).allowing(
        rng=vector, scale=_SCALES, interpolation=words("lower higher midpoint nearest")
    ),
)
_statistics("median_abs_deviation", _SAMPLE.but(data="x", same_bits=True).allowing(scale=_SCALES))
_statistics(
    "circmean circstd circvar",
    _SAMPLE.but(data="samples").allowing(high=number, low=number, normalize=flag),
)
_statistics(
    "entropy", _SAMPLE.but(data="pk qk", omits="pairs", same_bits=True).allowing(base=number)
)


def _entropy_window(settings: Settings, size: int) -> float:
    return 2 * (settings["window_length"] or size**0.5) + 1 if settings["method"] == "correa" else 1


_statistics(
    "differential_entropy",
    _SAMPLE.but(data="values", copies=_entropy_window).allowing(
        window_length=number, base=number, method=OneOf(["vasicek", "van es", "correa", "ebrahimi"])
    ),
)

_statistics("trimboth", CallForm("a", {"proportiontocut": number}, same_bits=True))

# These omit NaN in ways of their own.
_statistics("gstd", _SAMPLE.but(omits=None))
_statistics("describe", _SAMPLE.but(omits=None, shared=[0]).allowing(nan_policy=words("raise")))
_SCORES = _SAMPLE.but(omits=None, ragged="same", same_bits=True)
_statistics("zscore gzscore", _SCORES)
_statistics("zmap", _SCORES.but(data="scores compare"))
_statistics("rankdata", _SCORES.allowing(method=words("min max dense ordinal")))


def _wrapping_alone(settings: Settings, data: Array) -> Array | int:
    """Sums of integers' powers may wrap, and NumPy warns of that only for a scalar."""
    if data.dtype.kind == "f":
        return 0
    large = any_in_lane(abs(data.astype(float)) * data[0].size > _LARGEST_SAFE_SUM)
    return alone_where(large | (data.dtype.kind == "u"))


_CUMULANT = _SAMPLE.but(data="data", groups=_wrapping_alone)
_statistics("kstat", _CUMULANT.allowing(n=OneOf([1, 3, 4])))
_statistics("kstatvar", _CUMULANT.allowing(n=OneOf([1])))


def _limits(settings: Settings) -> tuple[Any, Any]:
    return settings.get("limits") or (settings.get("lowerlimit"), settings.get("upperlimit"))


def _trims_floats(settings: Settings, a: Traced) -> bool:
    """Integers are converted to floats if any lane has one outside the limits."""
    return a.dtype.kind == "f" or all(limit is None for limit in _limits(settings))


def _empty_alone(settings: Settings, a: Array) -> Array:
    """SciPy raises for a lane that the limits leave empty, but not for a block with one."""
    low, high = _limits(settings)
    inside = (a > (-np.inf if low is None else low)) & (a < (np.inf if high is None else high))
    return alone_where(~any_in_lane(inside))


_TRIMMED = _SAMPLE.but(ranks=[1], accepts=_trims_floats, groups=_empty_alone).allowing(
    limits=two_limits, lowerlimit=number, upperlimit=number, inclusive=vector
)
_statistics("tmean tmin tmax", _TRIMMED.but(same_bits=True))
_statistics("tvar tstd tsem", _TRIMMED)

_statistics("skewtest kurtosistest normaltest", _TEST)
_statistics("jarque_bera", _TEST.but(data="x"))
_statistics("ttest_1samp", _TEST.but(same_bits=True).allowing(popmean=number))
_statistics(
    "ttest_ind",
    _TEST.but(
        data="a b", same_bits=lambda settings: settings["equal_var"] and not settings["trim"]
    ).allowing(equal_var=flag, trim=number),
)
_statistics("ttest_rel", _TEST.but(data="a b", omits="pairs", same_bits=True))
_statistics("pearsonr", _TEST.but(data="x y", omits=None, same_bits=True))
_statistics("spearmanrho", _TEST.but(data="x y", omits="pairs", same_bits=True))
_statistics("brunnermunzel", _TEST.but(data="x y").allowing(distribution=words("normal")))
_GROUPS = _TEST.but(data="samples").allowing(
    center=words("mean trimmed"), proportiontocut=number, equal_var=flag
)
_statistics("bartlett levene", _GROUPS.but(same_bits=True))
_statistics("f_oneway fligner kruskal", _GROUPS)
_statistics("friedmanchisquare", _TEST.but(data="samples", omits="pairs"))
_statistics(
    "chisquare power_divergence",
    _TEST.but(data="f_obs f_exp", omits="pairs", same_bits=True).allowing(
        sum_check=flag, lambda_=words("pearson log-likelihood cressie-read", number)
    ),
)

# SciPy loops over these lanes itself, and gives all results the dtype of the first lane's.
_LOOPED = _TEST.but(data="x y", groups=narrow_floats_alone, same_bits=True)
_statistics("shapiro", _LOOPED.but(data="x"))
_statistics("ranksums", _LOOPED)
_statistics("pointbiserialr", _LOOPED.but(omits="pairs"))
_statistics(
    "kendalltau",
    _LOOPED.but(omits="pairs").allowing(variant=words("c"), method=words("asymptotic")),
)
_statistics("linregress", _LOOPED.but(omits="pairs", same_bits=False))


def _u_methods(settings: Settings, x: Array, y: Array) -> Array | int:
    """One lane's tie would choose the method for all."""
    if settings["method"] != "auto" or min(x.shape[1], y.shape[1]) > _LARGEST_EXACT_U:
        return 0
    return _WITH_TIES * has_ties(np.concatenate([x, y], 1, dtype=np.result_type(x, y, 1.0)))


def _w_methods(settings: Settings, x: Array, y: Array | None = None) -> Array | int:
    """One lane's tie or zero among the differences would choose the method for all."""
    if settings["method"] != "auto" or x.shape[1] > _LARGEST_EXACT_W:
        return 0
    if y is not None and y.shape != x.shape:
        return ALONE
    sizes = np.abs(x * 1.0 if y is None else np.subtract(x, y, dtype=np.result_type(x, y, 1.0)))
    tied = has_ties(sizes) | any_in_lane(sizes == 0)
    permuted = tied & (x.shape[1] <= _LARGEST_PERMUTED_W)
    return alone_where(permuted | has_extremes(sizes), _WITH_TIES * tied)


_RANK_TEST = _TEST.but(data="x y", ranks=[1], same_bits=True).allowing(
    method=words("asymptotic exact")
)
_statistics("mannwhitneyu", _RANK_TEST.but(groups=_u_methods).allowing(use_continuity=flag))
_statistics(
    "wilcoxon",
    _RANK_TEST.but(groups=_w_methods, omits="pairs").allowing(
        zero_method=words("pratt zsplit"), correction=flag
    ),
)

batch(
    "scipy.spatial.distance",
    "jensenshannon",
    CallForm("p q", {"base": number, "keepdims": flag}, ragged="fixed", same_bits=True),
)
