"""One element, row or window of an array, at an index that differs by lane or by iteration.

The body of a loop is mostly made of these, so they take as few steps as the indices' ranges allow.
"""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit.lanes.rules.numpy.creation import stored
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import call_library, reveal
from tensorkit.lanes.tracer.masks import select
from tensorkit.lanes.tracer.ragged import Ragged, first_of
from tensorkit.lanes.tracer.ranges import range_of, range_of_difference
from tensorkit.lanes.tracer.storage import MovingView
from tensorkit.lanes.tracer.table import Func, ragged_rule, rule
from tensorkit.lanes.tracer.trace import MAX_POSITIONS, Untraceable, Value, constant, current_trace
from tensorkit.lanes.tracer.values import Traced, TracedArray, TracedScalar, lift, result_of
from tensorkit.lanes.tracer.vectors import BOOL, INT, cast, elementwise, shifted

_OUT_OF_RANGE = "uses an index out of range"


def is_whole_number(x: object) -> bool:
    if type(x) is TracedScalar:
        return x.dtype.kind in "iu"
    return type(x) is int or isinstance(x, np.integer)


def int64_of(x: Any) -> Value:
    """An index as int64. An unsigned one beyond that range becomes the largest int64."""
    if type(x) is not TracedScalar:
        return constant(np.array(operator.index(x), INT))
    if x.dtype == np.uint64:
        x = np.minimum(x, np.iinfo(INT).max)
    elif x.dtype.kind not in "iu" and x.real_type is not bool:
        raise Untraceable(f"indexes with {x.dtype}")
    return cast(x.value, INT)


def _less(a: Value, b: Value) -> Value:
    return elementwise(np.less, a, b, dtype=BOOL)


def position_in(index: Traced | int, length: Traced | int) -> Value:
    """A scalar index as a position in ``range(length)``. Lanes where it is outside go to Python."""
    position, size, zero = int64_of(index), int64_of(length), int64_of(0)
    least, most = range_of(position)
    if least < 0:
        wrapped = elementwise(np.add, position, size, dtype=INT)
        position = wrapped if most < 0 else select(_less(position, zero), wrapped, position)
    if not -range_of(size)[0] <= least <= most < range_of(size)[0]:
        unsigned = np.dtype(np.uint64)  # Unsigned, a negative position fails the upper bound too.
        require(_less(cast(position, unsigned), cast(size, unsigned)), _OUT_OF_RANGE)
    return position


def _window(key: slice, size: int) -> tuple[Value, int] | None:
    """The start and the length of a slice that moves but certainly stays inside."""
    if key.step is not None or not (is_whole_number(key.start) and is_whole_number(key.stop)):
        return None
    start, stop = int64_of(key.start), int64_of(key.stop)
    least, most = range_of_difference(stop, start)
    is_inside = range_of(start)[0] >= 0 and range_of(stop)[1] <= size
    return (start, least) if least == most > 0 and is_inside else None


def _moves(part: object) -> bool:
    if type(part) is slice:
        return _moves(part.start) or _moves(part.stop) or _moves(part.step)
    return type(part) is TracedScalar and not part.is_constant


def _locate(x: Traced, key: object) -> tuple[Value, list[range]] | None:
    """Where ``x[key]`` begins in its storage, and the offsets along each of its dimensions."""
    parts = key if type(key) is tuple else (key,)
    if type(x) is not TracedArray or isinstance(x.positions, np.ndarray) or not x.size:
        return None
    if len(parts) > x.ndim or not any(map(_moves, parts)):
        return None
    windows = [
        type(p) is slice and _moves(p) and _window(p, n)
        for p, n in zip(parts, x.shape, strict=False)
    ]
    if None in windows or not all(type(part) is slice or is_whole_number(part) for part in parts):
        return None
    first, unit = (0, 1) if x.positions is None else (x.positions.start, x.positions.step)
    moving, spans = [], []
    for axis, size in enumerate(x.shape):
        stride = unit * math.prod(x.shape[axis + 1 :])
        part = parts[axis] if axis < len(parts) else slice(None)
        if type(part) is not slice:
            moving.append((position_in(part, size), stride))
        elif axis < len(parts) and (window := windows[axis]):
            moving.append((window[0], stride))
            spans.append(range(0, window[1] * stride, stride))
        else:
            picked = range(size)[slice(*reveal((part.start, part.stop, part.step)))]
            spans.append(range(picked.start * stride, picked.stop * stride, picked.step * stride))
    origin = int64_of(first)
    for position, stride in moving:
        origin = shifted(origin, position, stride)
    return origin, spans


def _view(x: TracedArray, origin: Value, spans: list[range]) -> TracedArray:
    shape = tuple(map(len, spans))
    current_trace().check_positions(math.prod(shape))
    offsets = spans[0] if len(spans) == 1 else np.ravel(sum(np.ix_(*spans))).astype(INT)
    return TracedArray(MovingView(x.storage, origin, offsets), shape)


@rule(operator.getitem, first=True)
def _getitem(x: Any, key: object) -> Any:
    if (found := _locate(x, key)) is None:
        return NotImplemented
    origin, spans = found
    return _view(x, origin, spans) if spans else result_of(x.storage.take(origin), ())


@rule(operator.setitem, first=True)
def _setitem(x: Any, key: object, new: ArrayLike) -> Any:
    if (found := _locate(x, key)) is None:
        return NotImplemented
    origin, spans = found
    if spans:
        _view(x, origin, spans)[(slice(None),) * len(spans)] = new
    elif type(new) is TracedScalar or np.isscalar(new):
        x.storage.scatter(origin, stored(new, x.dtype))
    else:
        return NotImplemented
    return None


@ragged_rule(operator.getitem)
def _get_ragged(x: Traced, key: Any) -> Any:
    if type(x) is not Ragged or not (is_whole_number(key) and _moves(key)):
        return NotImplemented
    return result_of(x.storage.take(position_in(key, x.size)), ())


@ragged_rule(operator.setitem)
def _set_ragged(x: Traced, key: Any, new: ArrayLike) -> Any:
    is_scalar = type(new) is TracedScalar or np.isscalar(new)
    if type(x) is not Ragged or not (is_whole_number(key) and is_scalar):
        return NotImplemented
    position = position_in(key, x.size)
    x.storage.scatter(position, stored(new, x.dtype))
    if range_of(position)[0] < 1:
        x.storage.pad_again(x.size.value)
    return None


@rule(np.zeros, np.empty, np.ones, np.full, first=True, with_func=True)
def _of_varying_length(func: Func, shape: Any, /, *args: object, **kwargs: object) -> Any:
    """``np.zeros(len(kept))`` and its kin, where a path for each length would unroll the loops."""
    shape = shape[0] if type(shape) is tuple and len(shape) == 1 else shape
    if not (current_trace().control and is_whole_number(shape) and _moves(shape)):
        return NotImplemented
    least, most = range_of(length := int64_of(shape))
    if most > MAX_POSITIONS or most < 1:
        return NotImplemented
    if least < 0:
        require(shape >= 0, "makes an array of negative length")
    full = lift(call_library(np.zeros if func is np.empty else func, most, *args, **kwargs))
    return first_of(full, TracedScalar(length))
