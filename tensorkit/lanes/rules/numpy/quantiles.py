"""Medians and quantiles, by NumPy's arithmetic on the order statistics that they need."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array, DType
from tensorkit._core.axes import Axis
from tensorkit.lanes.rules.numpy.nans import ALL_NAN, count_numbers
from tensorkit.lanes.rules.numpy.ordering import as_vector, order_statistics
from tensorkit.lanes.tracer.guards import alert
from tensorkit.lanes.tracer.library import reveal
from tensorkit.lanes.tracer.ragged import Ragged
from tensorkit.lanes.tracer.table import Func, rule
from tensorkit.lanes.tracer.values import Numbers, Traced, lift, result_of

# Before 2.4, NumPy rounds a Python number `q` to the dtype of float data.
_ROUNDS_Q = not np.quantile(np.array([0, 1], np.float32), 0.5 + 1e-9, method="nearest")

# Whether this method settles a tie on an odd rank differs between NumPy versions too.
_KEPT_PARITY = int(np.quantile([0, 1, 2], 0.5, method="closest_observation"))


def _closest_observation(n: Any, q: Any) -> Any:
    place = n * q - 1 - 0.5
    below = np.floor(place)
    return np.where((place == below) & (below % 2 == _KEPT_PARITY), below, below + 1)


# The rank that each method takes among `n` numbers...
_RANKS: dict[str, Callable[[Any, Any], Any]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": _closest_observation,
}


def _plotting_position(alpha: float, beta: float, n: Traced | int, q: Array) -> Any:
    return n * q + (alpha + q * (1 - alpha - beta)) - 1


# ...or the place between ranks that it interpolates at.
_PLACES: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: 0.5 * (np.floor((n - 1) * q) + np.ceil((n - 1) * q)),
    "averaged_inverted_cdf": lambda n, q: n * q - 1,
    "interpolated_inverted_cdf": partial(_plotting_position, 0, 1),
    "hazen": partial(_plotting_position, 0.5, 0.5),
    "weibull": partial(_plotting_position, 0, 0),
    "median_unbiased": partial(_plotting_position, 1 / 3, 1 / 3),
    "normal_unbiased": partial(_plotting_position, 3 / 8, 3 / 8),
}


def _count(x: Traced, skip_nan: bool) -> Any:
    if not (skip_nan and x.dtype.kind == "f"):
        return x.size
    count = count_numbers(x)
    alert(count == 0, ALL_NAN)
    return count


def _pick(x: Traced, ranks: Numbers, count: Traced | int, skip_nan: bool) -> Any:
    """The elements of `x` at `ranks` among the first `count`, or any NaN that is not skipped."""
    ranks = lift(ranks).astype(np.int64)
    picked = order_statistics(x, np.maximum(np.minimum(ranks, count - 1), 0))
    if x.dtype.kind != "f":
        return picked
    if skip_nan:  # In a lane of NaN, no element gets the gradient.
        return np.where(count > 0, picked, np.nan)
    largest = x.max()
    return np.where(largest == largest, picked, largest)


def _shaped(result: ArrayLike, shape: tuple[int, ...], a: ArrayLike, keepdims: bool) -> Any:
    return result_of(lift(result).value, shape + (1,) * lift(a).ndim * bool(keepdims))


@rule(np.median, np.nanmedian, with_func=True)
def _median(func: Func, a: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Any:
    x, skip_nan = as_vector(a, axis), func is np.nanmedian
    count = _count(x, skip_nan)
    if isinstance(count, int):
        median = _pick(x, np.arange((count - 1) // 2, count // 2 + 1), count, skip_nan).mean()
    else:
        middle = _pick(x, (count - np.arange(2)[::-1]) >> 1, count, skip_nan)
        low, high = middle.astype(np.promote_types(x.dtype, np.float32))
        even = (count & 1) == 0
        median = np.where(even, (low + np.where(even, high, 0)) / 2, low).astype(x.dtype)
    return _shaped(median, (), a, keepdims)


def _interpolated(
    x: Traced, n: Traced | int, place: Numbers, method: str, dtype: DType, skip_nan: bool
) -> Any:
    below = np.floor(place)
    share = place - below
    if method == "averaged_inverted_cdf":
        share = np.where(share == 0, 0.5, np.ones_like(share))
    # Selection finds a rank for free right after its neighbour.
    both = _pick(x, below[:, None] + np.arange(2), n, skip_nan)
    low, high = both[:, 0], both[:, 1]
    gap = high - low
    # Starting from the nearer end keeps the result between the two.
    nearer = share < 0.5
    return np.where(nearer, low, high) + gap * np.where(nearer, share, share - 1).astype(dtype)


@rule(np.quantile, np.nanquantile, np.percentile, np.nanpercentile, ragged=True, with_func=True)
def _quantile(
    func: Func,
    a: ArrayLike,
    q: ArrayLike,
    axis: Axis = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    if type(a) is Ragged and a.dtype.kind == "f":
        return NotImplemented  # The rule in `ragged.py` pads it with NaN.
    x = as_vector(a.filled_with_highest() if type(a) is Ragged else a, axis)
    q, skip_nan = reveal(q), func in (np.nanquantile, np.nanpercentile)
    sample = func(np.zeros(2, x.dtype), q, method=method)  # NumPy's errors, shape and dtype.
    rounded = _ROUNDS_Q and type(q) in (int, float) and x.dtype.kind == "f"
    q = np.array(q, x.dtype if rounded else None).ravel()
    if func in (np.percentile, np.nanpercentile):
        q = q / 100
    if q.dtype.kind != "f":
        q, method = q.astype(np.float64), "lower" if method == "linear" else method
    if q.dtype == np.float16 or not q.size:
        return NotImplemented
    count = a.count if type(a) is Ragged else _count(x, skip_nan)
    n = count if isinstance(count, int) else count.astype(q.dtype)
    if method in _RANKS:
        result = _pick(x, _RANKS[method](n, q), count, skip_nan)
    else:
        result = _interpolated(x, count, _PLACES[method](n, q), method, sample.dtype, skip_nan)
    return _shaped(result.astype(sample.dtype), sample.shape, a, keepdims)
