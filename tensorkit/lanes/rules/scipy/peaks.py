"""`scipy.signal.find_peaks` with conditions: one call on a block's lanes, laid end to end.

NaN between the lanes makes no peak and stops every search, just as the end of a lane does.
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.rules.batched_calls import call_batched, call_now
from tensorkit.lanes.rules.call_forms import bind
from tensorkit.lanes.rules.lane_groups import alone_where
from tensorkit.lanes.rules.settings import number, two_limits
from tensorkit.lanes.tracer.ragged import compressed
from tensorkit.lanes.tracer.table import Func, rule

# These count from the start of the signal.
_POSITIONS = ("left_bases", "right_bases", "left_edges", "right_edges")


def _interval(item: object) -> bool:
    return number(item) or (type(item) is tuple and two_limits(item))


# Not `width`: it is measured between positions, whose rounding grows along the block.
PEAK_SETTINGS = {
    **dict.fromkeys(["height", "threshold", "prominence", "plateau_size"], _interval),
    **dict.fromkeys(["distance", "wlen"], number),
}


def _end_to_end(block: Array, gap: int) -> Array:
    joined = np.full((len(block), block.shape[1] + gap), np.nan)
    joined[:, : block.shape[1]] = block
    return joined


def _at_places(find: Callable[[Array], Any], x: Array, length: int) -> tuple[Array, ...]:
    """Whether each element is a peak, and each of its properties if so."""
    peaks, properties = find(x.ravel())
    columns = [np.ones(len(peaks), bool)]
    columns += [v % x.shape[-1] if name in _POSITIONS else v for name, v in properties.items()]
    spread = [np.zeros(x.size, column.dtype) for column in columns]
    for everywhere, column in zip(spread, columns, strict=True):
        everywhere[peaks] = column
    return tuple(everywhere.reshape(x.shape)[..., :length] for everywhere in spread)


def _close_ties_alone(distance: int, block: Array) -> Array:
    """Which of two equal peaks that are too close survives is up to an unstable sort."""
    joined = _end_to_end(block, distance)
    peaks = sys.modules["scipy.signal"].find_peaks(joined.ravel())[0]
    heights, tied = joined.ravel()[peaks], np.zeros(len(block), bool)
    for step in range(1, (distance + 1) // 2):  # Peaks are at least 2 apart.
        clash = (heights[step:] == heights[:-step]) & (peaks[step:] - peaks[:-step] < distance)
        tied[peaks[step:][clash] // joined.shape[1]] = True
    return alone_where(tied)


@rule("scipy.signal:find_peaks", last=True, with_func=True)
def _find_peaks(func: Func, /, *args: object, **kwargs: object) -> Any:
    bound = bind(func, "x", PEAK_SETTINGS, args, kwargs)
    (x,), find, distance = bound.data, bound.without_data(), bound.settings["distance"] or 1
    if x.ndim != 1 or x.dtype.kind == "c" or not 1 <= distance <= len(x):
        return NotImplemented
    length, gap = len(x), math.ceil(distance)
    names = call_now(func, find, np.zeros(1))[1]
    is_peak, *columns = call_batched(
        func,
        [x],
        lambda lane: _at_places(find, lane, length),
        lambda block: _at_places(find, _end_to_end(block, gap), length),
        groups=partial(_close_ties_alone, gap) if gap > 2 else None,
        same_bits=True,
    )
    properties = {name: compressed(v, is_peak) for name, v in zip(names, columns, strict=True)}
    return compressed(np.arange(length), is_peak), properties
