"""Which lanes may share a block in a batched call, and which need a call of their own.

These build the `groups` of `call_batched`: an integer for each lane of a block, or `ALONE`.
"""

from functools import reduce

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.rules.block_calls import ALONE
from tensorkit.lanes.rules.settings import Settings


def any_in_lane(flags: Array) -> Array:
    return np.asarray(flags.any(axis=tuple(range(1, flags.ndim))))


def alone_where(lanes: Array, otherwise: Array | int = 0) -> Array:
    return np.where(lanes, ALONE, otherwise)


def has_extremes(*blocks: Array) -> Array:
    """Which lanes have a NaN, an infinity, or a number whose square is one."""
    return reduce(np.logical_or, (any_in_lane(~np.isfinite(x * x)) for x in blocks))


def extremes_alone(settings: Settings, *blocks: Array) -> Array:
    """For functions that would let such numbers reach other lanes, or refuse the whole block."""
    return alone_where(has_extremes(*blocks))


def narrow_floats_alone(settings: Settings, *blocks: Array) -> Array:
    """For functions that widen them to float64 for one lane, but not always for a block."""
    is_narrow = np.finfo(np.result_type(*blocks, 1.0)).bits < 64
    return alone_where(np.full(len(blocks[0]), is_narrow))
