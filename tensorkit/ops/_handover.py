"""When NumPy is done before a lane program has repaid its start, or its plan.

NumPy pays for each row that it loops over, but within a contiguous row it runs at the speed of the
cache. A program pays once for each call, and far more for each layout that is new to it.
`_kernels/handover.pyx` weighs these prices, which benchmarks/sweep.py checks.
"""

import inspect
import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import NamedTuple, ParamSpec, TypeVar

import numpy as np

from tensorkit._core.arrays import FEW, Array
from tensorkit._core.caches import SMALL_ENTRIES, cached
from tensorkit._core.declarations import Operation
from tensorkit._core.options import current_options
from tensorkit._kernels.handover import Handover, handing_over
from tensorkit.lanes.rules.numpy.ordering import kthvalue, topk
from tensorkit.lanes.rules.scipy.activations import softmax

_P = ParamSpec("_P")
_R = TypeVar("_R")


class _Prices(NamedTuple):
    numpy_start: float  # In microseconds, as is the next.
    plan: float
    numpy_row: float  # In nanoseconds, as are the next two, which are for 8 bytes.
    numpy_element: float
    engine_element: float
    adds: bool = False  # So its rounding depends on the order of the elements.
    multiplies: bool = False  # Likewise, but NumPy takes any one axis in order, as a program does.
    stops_early: bool = False
    by_lanes: bool = False  # NumPy takes one lane at a time, however they lie.
    few: int = FEW  # Fewer elements go to NumPy without an estimate.


# NumPy takes long to set up a quantile, and loops over lanes in Python to skip NaN.
FEW_FOR_QUANTILES = 1 << 8
_by_lanes = partial(_Prices, by_lanes=True, few=FEW_FOR_QUANTILES)
_REPLAN = 100  # For an operation that needs no new trace for a new length.
_PRICES: dict[tuple[Operation, ...], _Prices] = {
    (np.sum,): _Prices(2, 380, 20, 0.3, 0.4, adds=True),
    (np.mean,): _Prices(5, 420, 20, 0.3, 0.4, adds=True),
    (np.var, np.std): _Prices(13, 580, 55, 1.6, 0.65, adds=True),
    (np.linalg.vector_norm,): _Prices(6, 450, 20, 0.9, 0.4, adds=True),
    (np.vecdot,): _Prices(2, _REPLAN, 8, 0.35, 0.5, adds=True, by_lanes=True),
    (np.prod,): _Prices(2, 320, 20, 0.7, 0.7, multiplies=True),
    (np.min, np.max): _Prices(2, 340, 38, 0.25, 0.35),
    (np.nanmin, np.nanmax): _Prices(5, 370, 40, 0.25, 0.35),
    (np.argmin, np.argmax): _Prices(1, 280, 20, 0.25, 0.4, stops_early=True, by_lanes=True),
    (np.any, np.all): _Prices(2, 320, 22, 0.3, 0.5, stops_early=True),
    (np.nansum,): _Prices(7, 410, 20, 1.4, 0.4, adds=True),
    (np.nanmean,): _Prices(19, 790, 45, 2.0, 1.1, adds=True),
    (np.nanvar, np.nanstd): _Prices(44, 1900, 80, 3.9, 2.9, adds=True),
    (np.cumsum, np.cumprod): _Prices(1, 330, 15, 2.2, 1.0, by_lanes=True),
    (np.convolve,): _by_lanes(3, 700, 3000, 3, 1.5),  # For up to 8 taps.
    (np.sort,): _Prices(2, 330, 30, 4, 3, by_lanes=True),
    (np.argsort,): _by_lanes(2, _REPLAN, 40, 25, 10),
    (topk,): _by_lanes(15, _REPLAN, 40, 25, 3),
    (kthvalue,): _Prices(15, 2 * _REPLAN, 60, 3, 4, by_lanes=True),
    (softmax,): _Prices(9, _REPLAN, 60, 4, 2),
    (np.take_along_axis, np.put_along_axis): _Prices(5, _REPLAN, 10, 4, 1.5),
    (np.take, np.put): _Prices(2, _REPLAN, 0, 1.3, 1.1),  # The same, on a single lane.
    (np.bincount,): _Prices(10, 700, 10, 2.5, 1.5),
    (np.median,): _by_lanes(20, 650, 60, 9, 3),
    (np.quantile, np.percentile): _by_lanes(50, 900, 60, 10, 3),
    (np.nanmedian,): _by_lanes(60, 1300, 500, 15, 4),
    (np.nanquantile, np.nanpercentile): _by_lanes(20, 1800, 50_000, 10, 4),
}
# Before 2.3, NumPy adds a longer row one buffer at a time.
_LONGEST_ALIKE = 8192 if np.lib.NumpyVersion(np.__version__) < "2.3.0" else sys.maxsize


@cached(SMALL_ENTRIES)
def _account(layout: int) -> list[float]:
    """The time that NumPy has spent on one operation and layout."""
    return [0.0]


_HANDOVERS = {
    func: Handover(prices, _LONGEST_ALIKE, _account, current_options)
    for funcs, prices in _PRICES.items()
    for func in funcs
}


def numpy_is_quicker(
    func: Operation, a: Array, axis: object, *, may_round: bool = False, work: float = 1
) -> bool:
    """With `may_round`, the answer is the same on every call, as it must be if the bits differ.

    Each element costs `work` times its price.
    """
    return _HANDOVERS[func].prefers_numpy(a, axis, may_round, work)


def unless_quicker(
    numpy: Operation, call: Operation | None = None
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Hand ``func(a, axis, ...)`` to `numpy` where that is quicker, by any shorter `call`."""

    def decorate(func: Callable[_P, _R]) -> Callable[_P, _R]:
        parameters = inspect.signature(func).parameters
        axis, is_pair = parameters["axis"].default, "x2" in parameters
        return wraps(func)(handing_over(func, call or numpy, _HANDOVERS[numpy], axis, is_pair))

    return decorate
