"""Reading and writing through indices: fixed ones pick positions, traced ones gather."""

import math
import operator
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.primitives import TAKE
from tensorkit.lanes.table.creation import new_array, stored
from tensorkit.lanes.table.operands import common_shape, converted
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import reveal, varies
from tensorkit.lanes.tracer.rules import rule
from tensorkit.lanes.tracer.storage import Storage
from tensorkit.lanes.tracer.trace import Untraceable, Value, constant, emit
from tensorkit.lanes.tracer.values import (
    Shape,
    Traced,
    TracedArray,
    TracedScalar,
    array_of,
    lift,
    result_of,
)
from tensorkit.lanes.tracer.vectors import INT, cast


def _evenly_spaced(x: TracedArray, key: Any) -> range | int | None:
    """The common cases, ``v[i]`` and ``v[a:b:c]``, at a cost that does not grow with `x`."""
    if len(x.shape) == 1 and type(key) in (int, slice) and not isinstance(x.positions, np.ndarray):
        return (range(x.shape[0]) if x.positions is None else x.positions)[key]  # type: ignore[no-any-return]
    return None


def _fixed_key(key: Any) -> Any:
    """`key` as NumPy takes it. Slice bounds from the lane become guards."""
    if type(key) is tuple:
        return tuple(map(_fixed_key, key))
    if type(key) is slice:
        return slice(*reveal((key.start, key.stop, key.step)))
    return reveal(key)


def _is_mask(key: Any) -> bool:
    return isinstance(key, Traced) and key.dtype.kind == "b"


def checked_index(index: Any, size: int) -> Any:
    """An integer index from the lane, as int64 in ``range(size)``."""
    index = lift(index)
    if index.dtype.kind not in "iu":
        raise Untraceable(f"indexes with {index.dtype}")
    signed = index.dtype.kind == "i"
    index = lift(result_of(cast(index.value, INT), index.shape))
    require((index >= -size * signed) & (index < size), "uses an index out of range")
    return np.where(index < 0, index + size, index) if signed else index


def _gather_positions(x: TracedArray, key: Any) -> tuple[Value, Shape]:
    """The C-order positions in `x` of a key made of traced indices and then only slices."""
    parts = list(key) if type(key) is tuple else [key]
    count = next((i for i, part in enumerate(parts) if type(part) is slice), len(parts))
    if count > x.ndim or varies(parts[count:]) or any(type(p) is not slice for p in parts[count:]):
        raise Untraceable("mixes indices from the lane with slices in front of them")
    flat: Any = 0
    for part, size in zip(parts[:count], x.shape, strict=False):
        flat = checked_index(part, size) + flat * size
    if count < x.ndim:
        inner = x.shape[count:]
        offsets = np.arange(math.prod(inner)).reshape(inner)[_fixed_key(tuple(parts[count:]))]
        flat = np.reshape(flat, flat.shape + (1,) * offsets.ndim) * math.prod(inner) + offsets
    return flat.value, flat.shape


def _index_positions(x: TracedArray, key: Any) -> tuple[Any, bool]:
    """The storage positions that a fixed key picks, and whether NumPy would return a view."""
    everywhere = x.position_array()
    picked = everywhere[_fixed_key(key)]
    return picked, isinstance(picked, np.ndarray) and np.may_share_memory(picked, everywhere)


@rule(operator.getitem)
def _getitem(x: Any, key: Any) -> Any:
    if type(x) is not TracedArray:
        return NotImplemented
    if (spaced := _evenly_spaced(x, key)) is not None:
        if isinstance(spaced, int):
            return result_of(x.storage.element(spaced), ())
        return TracedArray(x.storage, (len(spaced),), spaced)
    if varies(key):
        positions, shape = _gather_positions(x, key)
        if x.size == 0:
            raise Untraceable("indexes an empty array")
        result = result_of(emit(TAKE, [x.value, positions], x.dtype, positions.length), shape)
        if shape and not any(np.ndim(part) for part in (key if type(key) is tuple else [key])):
            x.storage.locked = x.storage.locked or "an array with a row picked by the data"
            result.storage.locked = x.storage.locked
        return result
    if x.storage.locked and x.is_constant:
        picked = reveal(x)[_fixed_key(key)]
        if isinstance(picked, np.ndarray):
            return TracedArray(Storage(constant(picked), x.storage.locked), picked.shape)
        return picked
    picked, is_view = _index_positions(x, key)
    if not isinstance(picked, np.ndarray):
        return result_of(x.storage.element(int(picked)), ())
    view = TracedArray(x.storage, picked.shape, picked)
    return view if is_view else array_of(view.value, view.shape)


@rule(operator.setitem)
def _setitem(x: Any, key: Any, new: Any) -> None:
    if _is_mask(key) and varies(key):
        if key.shape != x.shape or lift(new).shape:
            raise Untraceable("assigns several values through a mask; try np.where")
        x.assign(np.where(key, _assigned(new, x, ()), x))
    elif varies(key):
        positions, shape = _gather_positions(x, key)
        if x.positions is not None:
            positions = lift(x.position_array().ravel())[array_of(positions)].value
        x.storage.scatter(positions, _assigned(new, x, shape).value)
    else:
        places: range | Array
        if (spaced := _evenly_spaced(x, key)) is None:
            places = np.asarray(_index_positions(x, key)[0])
            shape = places.shape
            if not shape:
                places = range(int(places), int(places) + 1)
        elif isinstance(spaced, int):
            places, shape = range(spaced, spaced + 1), ()
        else:
            places, shape = spaced, (len(spaced),)
        x.storage.write(places, _assigned(new, x, shape).value)


def _assigned(new: Any, x: TracedArray, shape: Shape) -> Any:
    """`new` in the dtype of `x`, as one element or as many as `shape` has."""
    if type(new) is TracedScalar or np.isscalar(new):
        return TracedScalar(stored(new, x.dtype))
    new = new_array(new, x.dtype)
    if new.shape != shape and common_shape(new, array_of(new.value, shape)) != shape:
        raise Untraceable(f"assigns shape {new.shape} to shape {shape}")
    return array_of(converted(new, x.dtype, shape))


@rule(np.take, method="take")
def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    a, indices = lift(a), lift(indices)
    if indices.dtype.kind == "b" or (axis is not None and axis not in (0, -a.ndim)):
        return NotImplemented
    taken = array_of(a.value, (a.size,) if axis is None else a.shape)[indices]
    return taken.copy()
