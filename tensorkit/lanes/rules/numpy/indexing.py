"""Reading and writing through indices: fixed ones pick positions, traced ones gather."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array
from tensorkit._core.axes import Axis
from tensorkit.lanes.graph.primitives import PUT, SEARCH, TAKE
from tensorkit.lanes.rules.numpy.creation import new_array, stored
from tensorkit.lanes.rules.numpy.elements import int64_of, is_whole_number
from tensorkit.lanes.rules.operands import (
    as_operand,
    common_dtype,
    common_shape,
    converted,
    possibly_shared,
)
from tensorkit.lanes.tracer.foreign import Foreign
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import reveal, varies
from tensorkit.lanes.tracer.ragged import compressed, first_of
from tensorkit.lanes.tracer.ranges import range_of, range_of_difference
from tensorkit.lanes.tracer.storage import Storage
from tensorkit.lanes.tracer.table import apply, rule
from tensorkit.lanes.tracer.trace import Untraceable, Value, constant, emit
from tensorkit.lanes.tracer.values import (
    Lifted,
    Numbers,
    Shape,
    Traced,
    TracedArray,
    TracedScalar,
    array_of,
    lift,
    result_of,
)
from tensorkit.lanes.tracer.vectors import INT, cast, repeated, selected

_PLAIN_KEYS = (int, slice, np.intp)


def gather(x: Any, indices: Numbers | int) -> Any:
    """The elements of `x` at C-order `indices`, which are clipped to its range."""
    indices = lift(indices)
    positions = cast(indices.value, INT)
    if positions.constant is not None:
        value = selected(x.value, positions.constant.clip(0, x.size - 1))
    else:
        value = emit(TAKE, [x.value, positions], x.dtype, positions.length)
    return lift(result_of(value, indices.shape))


def search(ordered: Any, keys: Any, side: str) -> Any:
    """``np.searchsorted``, for a vector that is known to be in order."""
    dtype = np.result_type(ordered.dtype, keys.dtype)
    if dtype.kind == "c":
        raise Untraceable("searches among complex numbers")
    operands = [cast(ordered.value, dtype), cast(keys.value, dtype)]
    return result_of(emit(SEARCH, operands, INT, keys.size, side), keys.shape)


def only_key(key: object) -> Any:
    """``(index,)``, as `np.where` returns it, is just `index`."""
    return key[0] if type(key) is tuple and len(key) == 1 else key


def slice_bounds(key: slice, length: Traced | int) -> tuple[Any, Any]:
    """Where a slice with a positive step starts and stops."""
    bounds = []
    for bound, default in ((key.start, 0), (key.stop, length)):
        if bound is None:
            bounds.append(default)
            continue
        if np.ndim(bound) or not np.can_cast(lift(bound).dtype, INT):
            raise Untraceable("slices with something other than integers")
        bound = lift(bound).astype(INT)
        bounds.append(np.clip(np.where(bound < 0, bound + length, bound), 0, length))
    return bounds[0], bounds[1]


def _most_in(key: slice) -> float:
    """A bound on the length of a slice, so that a window does not cost a whole lane."""
    start = 0 if key.start is None else key.start
    if key.stop is None and type(start) is int and start < 0:
        return -start
    if not (is_whole_number(start) and is_whole_number(key.stop)):
        return math.inf
    start, stop = int64_of(start), int64_of(key.stop)
    counts_from_end = range_of(stop)[0] < 0 <= range_of(start)[1]
    return math.inf if counts_from_end else max(range_of_difference(stop, start)[1], 0)


def varying_slice(x: Traced, padded: Traced, length: Traced | int, key: slice) -> Any:
    """``x[key]``, where `x` is ``padded[:length]`` and the bounds or `length` differ by lane."""
    steps = np.arange(min(padded.size, _most_in(key)))
    if key.start is None and key.stop is None and key.step == -1:
        return possibly_shared(x, first_of(gather(padded, length - 1 - steps), length))
    step = 1 if key.step is None else operator.index(key.step)
    if step < 1:
        return NotImplemented
    start, stop = slice_bounds(key, length)
    if key.start is None or (type(key.start) is int and key.start >= 0):
        moved = padded[key.start :][: len(steps)]
    else:
        moved = gather(padded, steps + start)
    count = stop - start if step == 1 else (stop - start + step - 1) // step
    return possibly_shared(x, first_of(moved[::step], count))


def _is_varying_slice(x: Traced, key: object) -> bool:
    if type(key) is not slice or key.step is not None or x.ndim != 1 or not x.size:
        return False
    return varies(key.start) or varies(key.stop)


def _evenly_spaced(x: TracedArray, key: Any) -> range | int | None:
    """The common cases, ``v[i]`` and ``v[a:b:c]``, at a cost that does not grow with `x`."""
    if len(x.shape) == 1 and type(key) in _PLAIN_KEYS and not isinstance(x.positions, np.ndarray):
        return (range(x.shape[0]) if x.positions is None else x.positions)[key]  # type: ignore[no-any-return]
    return None


def fixed_key(key: object) -> Any:
    """`key` as NumPy takes it. Slice bounds from the lane become guards."""
    if type(key) is tuple:
        return tuple(map(fixed_key, key))
    if type(key) is slice:
        return slice(*reveal((key.start, key.stop, key.step)))
    return reveal(key)


def _is_mask(key: object) -> bool:
    return isinstance(key, Traced) and key.dtype.kind == "b"


def checked_index(index: object, size: Traced | int) -> Any:
    """An integer index from the lane, as int64 in ``range(size)``."""
    index = lift(index)
    if index.dtype.kind not in "iu":
        raise Untraceable(f"indexes with {index.dtype}")
    signed = index.dtype.kind == "i"
    index = lift(result_of(cast(index.value, INT), index.shape))
    require((index >= -size * signed) & (index < size), "uses an index out of range")
    return np.where(index < 0, index + size, index) if signed else index


def _gather_positions(x: TracedArray, key: object) -> tuple[Value, Shape]:
    """The C-order positions in `x` of a key made of traced indices and then only slices."""
    parts = list(key) if type(key) is tuple else [key]
    count = next((i for i, part in enumerate(parts) if type(part) is slice), len(parts))
    if len(parts) > x.ndim or any(part is None or part is ... for part in parts):
        raise Untraceable("mixes indices from the lane with None or ...")
    if any(type(part) is not slice for part in parts[count:]):
        return _offset_positions(x, parts)
    flat: Any = 0
    for part, size in zip(parts[:count], x.shape, strict=False):
        flat = checked_index(part, size) + flat * size
    if count < x.ndim:
        inner = x.shape[count:]
        offsets = np.arange(math.prod(inner)).reshape(inner)[fixed_key(tuple(parts[count:]))]
        flat = np.reshape(flat, flat.shape + (1,) * offsets.ndim) * math.prod(inner) + offsets
    return flat.value, flat.shape


def _offset_positions(x: TracedArray, parts: list[Any]) -> tuple[Value, Shape]:
    """The C-order positions of single traced indices among slices, as in ``table[:, i]``."""
    if any(type(part) is not slice and np.ndim(part) for part in parts):
        raise Untraceable("mixes arrays of indices from the lane with slices in front of them")
    at_origin = tuple(part if type(part) is slice else 0 for part in parts)
    flat: Any = lift(np.arange(x.size).reshape(x.shape)[fixed_key(at_origin)])
    for axis, part in enumerate(parts):
        if type(part) is not slice:
            flat = flat + checked_index(part, x.shape[axis]) * math.prod(x.shape[axis + 1 :])
    return flat.value, flat.shape


def _index_positions(x: TracedArray, key: object) -> tuple[Any, bool]:
    """The storage positions that a fixed key picks, and whether NumPy would return a view."""
    everywhere = x.position_array()
    picked = everywhere[fixed_key(key)]
    return picked, isinstance(picked, np.ndarray) and np.may_share_memory(picked, everywhere)


@rule(operator.getitem)
def _getitem(x: Traced, key: Any) -> Any:
    if type(x) is not TracedArray:
        return x if type(key) is tuple and not key and not x.python else NotImplemented
    if type(key) is int and x.positions is None and len(x.shape) == 1:
        return result_of(x.storage.element(range(x.storage.length)[key]), ())
    key = only_key(key)
    if _is_varying_slice(x, key):
        return varying_slice(x, x, x.size, key)
    if (spaced := _evenly_spaced(x, key)) is not None:
        if isinstance(spaced, int):
            return result_of(x.storage.element(spaced), ())
        return TracedArray(x.storage, (len(spaced),), spaced)
    if _is_mask(key) and varies(key) and key.shape:
        if key.shape == x.shape:
            return compressed(x.flatten(), key.flatten())
        return x[np.flatnonzero(key)] if key.shape == x.shape[:1] else NotImplemented
    if varies(key):
        positions, shape = _gather_positions(x, key)
        if x.size == 0:
            raise Untraceable("indexes an empty array")
        result = result_of(emit(TAKE, [x.value, positions], x.dtype, positions.length), shape)
        parts = [part for part in (key if type(key) is tuple else [key]) if type(part) is not slice]
        return possibly_shared(x, result) if shape and not any(map(np.ndim, parts)) else result
    if x.storage.locked and x.is_constant:
        picked = reveal(x)[fixed_key(key)]
        if isinstance(picked, np.ndarray):
            return TracedArray(Storage(constant(picked), x.storage.locked), picked.shape)
        return picked
    picked, is_view = _index_positions(x, key)
    if not isinstance(picked, np.ndarray):
        return result_of(x.storage.element(int(picked)), ())
    view = TracedArray(x.storage, picked.shape, picked)
    return view if is_view else array_of(view.value, view.shape)


@rule(operator.setitem)
def _setitem(x: Any, key: Any, new: ArrayLike) -> None:
    key = only_key(key)
    if _is_varying_slice(x, key) and not np.ndim(new):
        (start, stop), steps = slice_bounds(key, x.size), np.arange(x.size)
        key = (steps >= start) & (steps < stop)
    if _is_mask(key) and varies(key):
        if key.shape != x.shape:
            raise Untraceable("assigns through a mask of another shape; try np.where")
        if np.ndim(new):
            x[np.nonzero(key)] = new
        else:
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


def _assigned(new: ArrayLike, x: TracedArray, shape: Shape) -> Any:
    """`new` in the dtype of `x`, as one element or as many as `shape` has."""
    if type(new) is TracedScalar or np.isscalar(new):
        return TracedScalar(stored(new, x.dtype))
    new = new_array(new, x.dtype)
    if new.shape != shape and common_shape(new, array_of(new.value, shape)) != shape:
        raise Untraceable(f"assigns shape {new.shape} to shape {shape}")
    return array_of(converted(new, x.dtype, shape))


@rule(np.take, method="take")
def _take(a: Lifted, indices: Lifted, axis: Axis = None, *, mode: str = "raise") -> Any:
    if indices.dtype.kind not in "iu" or not a.size or axis not in (None, 0, -a.ndim):
        return NotImplemented
    a = array_of(a.value, (a.size,) if axis is None else a.shape)
    if mode != "raise":
        if mode not in ("clip", "wrap") or indices.dtype != INT:
            return NotImplemented
        indices = indices.clip(0, len(a) - 1) if mode == "clip" else indices % len(a)
    return a[indices].copy()


@rule(list.__getitem__)
def _list_item(items: Any, index: Traced | int) -> Any:
    """A list of numbers of one type is a table to look up in. Others make a path for each item."""
    real = Foreign.real(items)
    if varies(index) and type(index) is TracedScalar and real:
        kind = type(real[0])
        if kind in (bool, int, float, np.float64) and set(map(type, real)) == {kind}:
            found = lift(np.array(real))[index]
            return found if kind is np.float64 else found.item()
    return items[operator.index(index)]


@rule(np.delete, first=True)
def _delete(arr: Lifted, obj: ArrayLike) -> Any:
    if arr.ndim != 1 or not varies(obj):
        return NotImplemented
    obj, steps = lift(obj), np.arange(arr.size)
    if obj.dtype.kind == "b":
        return arr[~obj]
    if not obj.shape:
        return gather(arr, steps[:-1] + (steps[:-1] >= checked_index(obj, arr.size)))
    kept = lift(np.ones(arr.size, bool))
    kept[obj] = False
    return arr[kept]


@rule(np.put, method="put", aliasing=True)
def _put(a: Traced, ind: Lifted, v: Any) -> Any:
    if a.ndim != 1 or ind.dtype.kind == "b" or np.shape(v) not in ((), ind.shape):
        return NotImplemented
    a[ind] = v
    return None


@rule(np.putmask, np.place, aliasing=True)
def _putmask(a: Traced, mask: ArrayLike, values: Any, /) -> Any:
    if np.ndim(values) or np.shape(mask) != a.shape:
        return NotImplemented
    a[lift(mask).astype(bool)] = values
    return None


@rule(np.fill_diagonal, aliasing=True)
def _fill_diagonal(a: ArrayLike, val: ArrayLike) -> Any:
    if type(a) is not TracedArray or a.ndim != 2 or np.ndim(val):
        return NotImplemented
    a[np.diag_indices(min(a.shape))] = val
    return None


@rule(np.add.at)
def _add_at(a: Any, indices: Any, b: ArrayLike, /) -> Any:
    if type(a) is not TracedArray or a.ndim != 1 or a.dtype.kind == "b" or type(indices) is tuple:
        return NotImplemented
    if common_dtype(a, as_operand(b)) != a.dtype:
        return NotImplemented
    indices = checked_index(indices, a.size)
    addends = repeated(_assigned(b, a, indices.shape).value, indices.size)
    if indices.size:
        a.assign(array_of(emit(PUT, [a.value, indices.value, addends], a.dtype, a.size, True)))
    return None


@rule(np.choose, method="choose")
def _choose(a: Lifted, choices: Sequence[ArrayLike]) -> Any:
    options = [as_operand(choice) for choice in choices]
    if a.dtype.kind not in "biu":
        return NotImplemented
    require((a >= 0) & (a < len(options)), "chooses out of range")
    return lift(np.select([a == i for i in range(len(options))], options, False))[()]


@rule(np.unravel_index)
def _unravel_index(indices: Lifted, shape: Shape | int) -> Any:
    sizes = np.atleast_1d(reveal(shape)).tolist()
    require(indices >= 0, "unravels a negative index")
    rest, found = checked_index(indices, math.prod(sizes)), []
    for size in reversed(sizes):
        rest, index = np.divmod(rest, size)
        found.append(index)
    return tuple(reversed(found))


@rule(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Sequence[ArrayLike], dims: Shape | int) -> Any:
    flat: Any = 0
    sizes = np.atleast_1d(reveal(dims)).tolist()
    for index, size in zip(multi_index, sizes, strict=True):
        require(lift(index) >= 0, "ravels a negative index")
        flat = flat * size + checked_index(index, size)
    return flat if math.prod(sizes) < 2**63 else NotImplemented


@rule(np.piecewise)
def _piecewise(x: Lifted, condlist: Sequence[ArrayLike], funclist: Any) -> Any:
    conditions = [lift(condition).astype(bool) for condition in condlist]
    if x.ndim != 1 or any(condition.shape != x.shape for condition in conditions):
        return NotImplemented
    if len(funclist) == len(conditions) + 1:
        conditions.append(~reduce(operator.or_, conditions))
    y = lift(np.zeros_like(x))
    for condition, piece in zip(conditions, funclist, strict=True):
        if not apply(callable, piece):
            y[condition] = piece
        elif condition.any():
            y[condition] = piece(x[condition])
    return y
