"""The commonest functions of `scipy.stats`, and Python's `statistics`, from fused steps.

A lane that SciPy treats specially, such as a constant one, is left to the batched rule, and so to
SciPy itself.
"""

import math
import sys
from collections.abc import Iterable, Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import DType
from tensorkit._core.axes import Axis
from tensorkit._core.caches import SMALL_ENTRIES, cached
from tensorkit.lanes.rules import double_length
from tensorkit.lanes.rules.numpy.ordering import order_statistics
from tensorkit.lanes.rules.numpy.reductions import pairwise_ulps
from tensorkit.lanes.rules.operands import paired
from tensorkit.lanes.rules.python.numbers import as_python
from tensorkit.lanes.tracer.estimates import close, estimate, reordered
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import real_type, reveal
from tensorkit.lanes.tracer.ragged import padded, zero_padded
from tensorkit.lanes.tracer.table import Func, apply, rule
from tensorkit.lanes.tracer.trace import NeedsPython, Untraceable, quietly
from tensorkit.lanes.tracer.values import Lifted, Record, Traced, lift
from tensorkit.lanes.tracer.vectors import FLOAT

# How far apart two ways to the tail of a distribution may lie, in its last place.
TAIL_ULPS = 1 << 16

# Below this, what rounding takes from a number is itself rounded.
_SMALLEST_PAIR = 2.0**-900


def _special() -> Any:
    return sys.modules["scipy.special"]


def _samples(*operands: ArrayLike, axis: Axis = 0) -> list[Any]:
    if axis not in (0, -1, None):
        raise Untraceable("asks for an axis that a vector does not have")
    return [x if x.dtype.kind == "f" else x.astype(FLOAT) for x in paired(*operands)]


def _refuse_booleans(a: ArrayLike) -> None:
    if lift(a).dtype.kind == "b":  # What SciPy makes of them changes from version to version.
        raise NeedsPython("takes a higher moment of booleans; convert them to floats")


def _centred(x: Traced) -> tuple[Any, Any, Any]:
    """The mean, the deviations and their mean square, for lanes with a finite, clear spread."""
    limits = np.finfo(x.dtype)
    with quietly():
        mean = x.mean()
        deviations = x - mean
        variance = np.square(deviations).mean()
        least = np.square(mean * limits.eps**0.7) + limits.tiny**0.4
        if not (variance > least) & (variance < limits.max**0.4):
            raise Untraceable("has a lane without a clear spread")
    return mean, deviations, variance


@rule("scipy.stats:zscore", ragged=True)
def _zscore(a: ArrayLike, axis: Axis = 0, ddof: int = 0) -> Any:
    (x,) = _samples(a, axis=axis)
    _, deviations, variance = _centred(x)
    if not x.size > ddof:
        return NotImplemented
    if not ddof:
        return deviations / np.sqrt(variance)
    return deviations / close(np.sqrt(variance * (x.size / (x.size - ddof))), 4)


@rule("scipy.stats:skew", ragged=True)
def _skew(a: ArrayLike, axis: Axis = 0, bias: bool = True) -> Any:
    _refuse_booleans(a)
    if not bias:
        return NotImplemented
    (x,) = _samples(a, axis=axis)
    _, deviations, variance = _centred(x)
    skew = (np.square(deviations) * deviations).mean() / (variance * np.sqrt(variance))
    # No deviation is larger than the root of the sum of their squares.
    return estimate(skew, 32, lambda: math.sqrt(x.storage.length))


@rule("scipy.stats:kurtosis", ragged=True)
def _kurtosis(a: ArrayLike, axis: Axis = 0, fisher: bool = True, bias: bool = True) -> Any:
    _refuse_booleans(a)
    if not bias:
        return NotImplemented
    _, deviations, variance = _centred(*_samples(a, axis=axis))
    kurtosis = close(np.square(np.square(deviations)).mean() / np.square(variance), 32)
    return kurtosis - 3 * bool(fisher)


@rule("scipy.stats:entropy", ragged=True)
def _entropy(
    pk: ArrayLike, qk: ArrayLike | None = None, base: float | None = None, axis: Axis = 0
) -> Any:
    samples = _samples(pk, axis=axis) if qk is None else _samples(pk, qk, axis=axis)
    if len({x.dtype for x in samples}) > 1 or (base is not None and not 0 < reveal(base) != 1):
        return NotImplemented
    with quietly():
        p, *q = (x / x.sum() for x in samples)
        if q:
            terms = _special().rel_entr(p, *q)
        else:
            terms = np.where(p > 0, -p * np.log(p), np.where(p < 0, -np.inf, p))
        total = terms.sum()
        reordered(total, zero_padded(terms), 32)
    return total if base is None else total / math.log(reveal(base))


def _two_sided_p(r: Traced, count: Traced | int) -> Any:
    """The chance that unrelated normal samples correlate as strongly."""
    half = count / 2 - 1
    return close(np.minimum(2 * _special().betainc(half, half, (1 - abs(r)) / 2), 1.0), TAIL_ULPS)


def _correlation(x: ArrayLike, y: ArrayLike) -> tuple[Any, Any, Any]:
    """Pearson's r, and what `_centred` gives for each vector."""
    x, y = _samples(x, y)
    if not (x.size > 2 and x.dtype == y.dtype == FLOAT):
        raise Untraceable("correlates few numbers, or in single precision")
    of_x, of_y = _centred(x), _centred(y)
    r = (of_x[1] * of_y[1]).mean() / np.sqrt(of_x[2] * of_y[2])
    estimate(r, x.storage.length + 8, lambda: 1.0)
    return np.clip(r, -1.0, 1.0), of_x, of_y


@rule("scipy.stats:pearsonr", ragged=True)
def _pearsonr(x: ArrayLike, y: ArrayLike) -> Any:
    r, (_, deviations, _), _ = _correlation(x, y)
    items = r, _two_sided_p(r, deviations.size)
    return Record.named(("statistic", "pvalue"), items, correlation=r)


@rule("scipy.stats:spearmanr")
def _spearmanr(a: ArrayLike, b: ArrayLike) -> Any:
    ranks = (apply(sys.modules["scipy.stats"].rankdata, x).astype(FLOAT) for x in paired(a, b))
    return _pearsonr(*ranks)


@cached(SMALL_ENTRIES)
def _regression_dtype(x_dtype: DType, y_dtype: DType) -> DType:
    """Whether SciPy computes in single precision for such data depends on its version."""
    samples = np.array([0, 1, 2], x_dtype), np.array([0, 2, 1], y_dtype)
    dtype: DType = sys.modules["scipy.stats"].linregress(*samples).slope.dtype
    return dtype


@rule("scipy.stats:linregress", ragged=True)
def _linregress(x: ArrayLike, y: ArrayLike) -> Any:
    x, y = _samples(x, y)
    is_double = x.dtype == y.dtype == FLOAT
    dtype = FLOAT if is_double else _regression_dtype(x.dtype, y.dtype)
    wide = x.astype(FLOAT), y.astype(FLOAT)
    r, (x_mean, _, x_variance), (y_mean, _, y_variance) = _correlation(*wide)
    ulps = x.storage.length + 8
    if not is_double:  # SciPy may take a mean in the precision of its data.
        for mean, given, values in zip((x_mean, y_mean), (x, y), wide, strict=True):
            coarse = pairwise_ulps(padded(values).size) * _coarseness(given.dtype)
            estimate(mean, coarse, lambda values: abs(values).max(), padded(values))
    if dtype != FLOAT:
        ulps *= _coarseness(dtype)
        estimate(r, ulps, lambda: 1.0)
    steepest = close(np.sqrt(y_variance / x_variance), ulps)
    slope, error = r * steepest, np.sqrt(np.maximum(1 - r * r, 0) / (x.size - 2)) * steepest
    items = slope, y_mean - slope * x_mean, r, _two_sided_p(r, x.size), error
    return Record.named(
        ("slope", "intercept", "rvalue", "pvalue", "stderr"),
        [item.astype(dtype) for item in items],
        intercept_stderr=(error * close(np.sqrt(x_variance + x_mean**2), ulps)).astype(dtype),
    )


def _coarseness(dtype: DType) -> float:
    """The precision of `dtype`, in units of that of float64."""
    return float(np.finfo(dtype).eps / np.finfo(FLOAT).eps)


@rule("scipy.stats:percentileofscore")
def _percentileofscore(a: ArrayLike, score: Lifted, kind: str = "rank") -> Any:
    (a,) = paired(a)
    if score.shape:
        return NotImplemented
    below, up_to = (a < score).sum(), (a <= score).sum()
    doubled = {
        "rank": below + up_to + (below < up_to),
        "strict": 2 * below,
        "weak": 2 * up_to,
        "mean": below + up_to,
    }[kind]
    return np.where((a == a).all() & (score == score), doubled * (50.0 / a.size), np.nan)[()]


@rule("scipy.stats:scoreatpercentile")
def _scoreatpercentile(a: ArrayLike, per: ArrayLike) -> Any:
    (a,), per = paired(a), reveal(per)
    if np.ndim(per) or not 0 <= per <= 100:
        return NotImplemented
    place = per / 100 * (a.size - 1)
    below = int(place)
    weights = np.ones(1) if below == place else np.array([below + 1 - place, place - below])
    return (order_statistics(a, below + np.arange(weights.size)) * weights).sum() / weights.sum()


def _python_floats(data: Any) -> Any:
    """`statistics` computes exactly, and converts back to the type of the items."""
    if type(data) is list and data and all(real_type(item) is float for item in data):
        return lift(data)
    if real_type(data) is not np.ndarray or data.dtype != FLOAT or data.ndim != 1:
        raise Untraceable("calls `statistics` on something other than floats; use NumPy")
    return data


@rule(*(f"statistics:{x}" for x in "mean variance pvariance stdev pstdev".split()), with_func=True)
def _moment(func: Func, data: Any) -> Any:
    x, name = _python_floats(data), func.__name__
    ddof, is_root = int(name in ("variance", "stdev")), name.endswith("stdev")
    require(np.isfinite(x).all() & (x.size > ddof), "calls `statistics` on NaN or too few numbers")
    with quietly():
        total, lacking = double_length.total(x)
        found = double_length.quotient(total, x.size)
        if name == "mean":
            is_sure, is_zero = lacking <= 1e-24 * abs(total[0]), total[0] == 0
            rounded = found
        else:
            squares = double_length.squared_deviations(x, found)
            found = double_length.quotient(squares, x.size - ddof)
            rounded = double_length.root(found) if is_root else found
            is_sure, is_zero = ~double_length.is_near_a_tie(rounded), (x == x[0]).all()
        result = lift(rounded[0])
        in_range = np.isfinite(result) & (is_zero | (abs(found[0]) > _SMALLEST_PAIR))
    require(in_range & is_sure, "calls `statistics` on numbers that need its exact fractions")
    return as_python(result) if type(data) is list or is_root else result.astype(FLOAT)


@rule("statistics:fmean")
def _fmean(data: Any) -> Any:
    data = data if isinstance(data, Sized) else list(data)
    return apply(math.fsum, data) / len(data)


@rule("statistics:median")
def _median(data: Iterable[float]) -> Any:
    ordered = apply(sorted, data)
    half = len(ordered) // 2
    return ordered[half] if len(ordered) % 2 else (ordered[half - 1] + ordered[half]) / 2
