"""Counting labels."""

import operator
from typing import Any

import numpy as np

from tensorkit.lanes.primitives import PUT
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.ragged import first_of
from tensorkit.lanes.tracer.rules import rule
from tensorkit.lanes.tracer.trace import Untraceable, constant, current_trace, emit, quietly
from tensorkit.lanes.tracer.values import array_of, lift
from tensorkit.lanes.tracer.vectors import FLOAT, INT, cast, repeated

_MOST_BINS = 1 << 16


def tally(labels: Any, weights: Any, length: int) -> Any:
    """``np.bincount`` with exactly `length` bins. Labels outside them are not counted."""
    addends = constant(np.ones(1, INT)) if weights is None else cast(weights.value, FLOAT)
    zeros = constant(np.zeros(length, addends.dtype))
    if not labels.size:
        return array_of(zeros)
    operands = [zeros, cast(labels.value, INT), repeated(addends, labels.size)]
    with quietly():
        return array_of(emit(PUT, operands, addends.dtype, length, True))


@rule(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x, minlength, trace = lift(x), operator.index(minlength), current_trace()
    if x.ndim != 1 or not x.size or minlength < 0 or not np.can_cast(x.dtype, INT):
        return NotImplemented
    if weights is not None:
        weights = lift(weights)
        if weights.shape != x.shape or not np.can_cast(weights.dtype, FLOAT):
            return NotImplemented
    if x.dtype.kind == "i":
        require(x.min() >= 0, "counts a negative label")
    largest = lift(x.max().astype(INT))
    if not trace.sampled:
        require(largest < minlength, "counts a label beyond minlength")
        return tally(x, weights, minlength)
    needed = int(trace.actual(largest.value)[0]) + 1
    if largest.is_constant or (minlength and largest < minlength):
        return tally(x, weights, max(needed, minlength))
    if needed > _MOST_BINS:
        raise Untraceable(f"counts into more than {_MOST_BINS} bins; try np.unique")
    capacity = 2 * needed + 2  # With room for the labels of other lanes.
    require(largest < capacity, "counts a larger label")
    return first_of(tally(x, weights, capacity), largest + 1)
