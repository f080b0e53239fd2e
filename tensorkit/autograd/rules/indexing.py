"""Rules for operations that only select or rearrange elements."""

import copy
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensorkit._core.arrays import Array
from tensorkit._core.devices import device_of, is_array, moved, on_gpu
from tensorkit.autograd.layout import new_total
from tensorkit.autograd.rules.axes import Axis
from tensorkit.autograd.rules.registry import Pullback, Pullbacks, defvjp
from tensorkit.autograd.tape import Part
from tensorkit.ops.indexing import add_along_axis, put_along_axis, take_along_axis


def positions(shape: tuple[int, ...], like: Array) -> Array:
    """Each element's flat index. Moved as the values were, it says where each one came from."""
    return np.arange(math.prod(shape), like=like).reshape(shape)


def add_at(shape: tuple[int, ...], origins: Array, grad: Array) -> Array:
    """Send each element of `grad` back to its flat index in `origins`. Repeats add up."""
    return np.bincount(origins.ravel(), grad.ravel(), math.prod(shape)).reshape(shape)


def _moved_by(move: Callable[[Array], Array], shape: tuple[int, ...]) -> Pullback:
    return lambda grad: add_at(shape, move(positions(shape, grad)), grad)


@defvjp("to")
def _to(result: Array, a: Array, device: str) -> Pullback:
    origin = device_of(a)
    return lambda grad: moved(grad, origin)


@defvjp("reshape")
def _reshape(result: Array, a: Array, shape: Any = None, order: Any = "C") -> Pullback:
    shape = a.shape
    if order in ("A", "a"):
        order = "F" if a.flags.f_contiguous and not a.flags.c_contiguous else "C"
    return lambda grad: grad.reshape(shape, order=order)


@defvjp("copy")
def _copy(result: Array, a: Array, order: Any = None) -> Pullback:
    return lambda grad: grad


@defvjp("astype")
def _astype(result: Array, x: Array, dtype: Any, *, copy: bool = True) -> Pullback:
    return _copy(result, x)


@defvjp("ravel")
def _ravel(result: Array, a: Array, order: Any = "C") -> Pullback:
    if order in ("K", "k"):
        raise RuntimeError("ravel has no gradient in the order of memory; use 'C' or 'F'")
    return _reshape(result, a, order=order)


@defvjp("squeeze", "expand_dims")
def _unit_axes(result: Array, a: Array, axis: Axis = None) -> Pullback:
    return _reshape(result, a)


@defvjp("broadcast_to")
def _broadcast_to(result: Array, array: Array, shape: Any) -> Pullback:
    return lambda grad: grad


@defvjp("transpose")
def _transpose(result: Array, a: Array, axes: Sequence[int] | None = None) -> Pullback:
    inverse = None if axes is None else np.argsort(normalize_axis_tuple(axes, a.ndim)).tolist()
    return lambda grad: grad.transpose(inverse)


@defvjp("swapaxes")
def _swapaxes(result: Array, a: Array, axis1: int, axis2: int) -> Pullback:
    return lambda grad: np.swapaxes(grad, axis1, axis2)


@defvjp("moveaxis")
def _moveaxis(result: Array, a: Array, source: Any, destination: Any) -> Pullback:
    return lambda grad: np.moveaxis(grad, destination, source)


@defvjp("flip")
def _flip(result: Array, m: Array, axis: Any = None) -> Pullback:
    return lambda grad: np.flip(grad, axis)


@defvjp("roll")
def _roll(result: Array, a: Array, shift: Any, axis: Any = None) -> Pullback:
    back = np.negative(moved(shift, "cpu"), dtype=np.intp, casting="unsafe").tolist()
    return lambda grad: np.roll(grad, back, axis)


@defvjp("repeat", n_operands=2)
def _repeat(result: Array, a: Array, repeats: Any, axis: int | None = None) -> Pullback:
    counts = repeats.tolist() if on_gpu(repeats) else repeats  # As CuPy wants them.
    return _moved_by(lambda origins: np.repeat(origins, counts, axis), a.shape)


@defvjp("tile")
def _tile(result: Array, A: Array, reps: Any) -> Pullback:
    return _moved_by(lambda origins: np.tile(origins, reps), A.shape)


@defvjp("diagonal")
def _diagonal(result: Array, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Pullback:
    return _moved_by(lambda origins: np.diagonal(origins, offset, axis1, axis2), a.shape)


@defvjp("trace")
def _trace(result: Array, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Pullback:
    diagonal = np.diagonal(a, offset, axis1, axis2)
    shape, spread = diagonal.shape, _diagonal(diagonal, a, offset, axis1, axis2)
    return lambda grad: spread(np.broadcast_to(grad[..., None], shape))


@defvjp("tril")
def _tril(result: Array, m: Array, k: int = 0) -> Pullback:
    return lambda grad: np.tril(grad, k)


@defvjp("triu")
def _triu(result: Array, m: Array, k: int = 0) -> Pullback:
    return lambda grad: np.triu(grad, k)


@defvjp("pad")
def _pad(
    result: Array, array: Array, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0
) -> Pullback:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise RuntimeError(f"pad has no gradient in the mode {mode!r}")
    shape, size, widths = array.shape, array.size, copy.deepcopy(pad_width)

    def pullback(grad: Array) -> Array:
        origins = np.pad(positions(shape, grad) + 1, widths, mode)  # 0 stands for a constant.
        return add_at((size + 1,), origins, grad)[1:].reshape(shape)

    return pullback


@defvjp("take", n_operands=2)
def _take(result: Array, a: Array, indices: Array, axis: int | None = None) -> Pullback:
    shape = a.shape
    flat, along = ((a.size,), 0) if axis is None or not shape else (shape, axis % a.ndim)
    return lambda grad: _untaken(grad, indices, flat, along).reshape(shape)


def _untaken(grad: Array, indices: Any, shape: tuple[int, ...], axis: int) -> Array:
    """The gradient of ``a.take(indices, axis)``, for an `a` of `shape`."""
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    indices = moved(np.reshape(indices, (1, -1, 1)), device_of(grad)).astype(np.intp, copy=False)
    grad = grad.reshape(before, indices.size, after)
    return _scattered(grad, np.broadcast_to(indices, grad.shape), shape[axis], 1).reshape(shape)


def _scattered(grad: Array, indices: Array, length: int, axis: int) -> Array:
    """Lanes of `length` zeros, with `grad` added at `indices`."""
    shape = (*grad.shape[:axis], length, *grad.shape[axis + 1 :])
    total = new_total(grad, shape)
    add_along_axis(total, indices, grad.astype(total.dtype, copy=False), axis)
    return total


@defvjp("take_along_axis", n_operands=2)
def _take_along_axis(result: Array, arr: Array, indices: Array, axis: int | None = -1) -> Pullback:
    shape, size = arr.shape, arr.size
    if axis is None:
        return lambda grad: _scattered(grad, indices, size, 0).reshape(shape)
    return lambda grad: _scattered(grad, indices, shape[axis], axis % len(shape))


@defvjp("concatenate", n_operands=None)
def _concatenate(result: Array, *arrays: Array, axis: int | None) -> Pullbacks:
    shapes = [np.shape(array) for array in arrays]
    lengths = [math.prod(shape) if axis is None else shape[axis] for shape in shapes]
    leading = (slice(None),) * ((axis or 0) % result.ndim)

    def part(shape: tuple[int, ...], stop: int, length: int) -> Pullback:
        return lambda grad: grad[(*leading, slice(stop - length, stop))].reshape(shape)

    return tuple(map(part, shapes, itertools.accumulate(lengths), lengths))


def _frozen(item: Any) -> Any:
    """One item of an index, safe from later changes. Arrays are watched instead."""
    if item is None or isinstance(item, int) or is_array(item):
        return item
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, slice):
        bounds = item.start, item.stop, item.step
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))
    return copy.deepcopy(item)


def _frozen_key(key: Any) -> tuple[Any, ...]:
    return tuple(map(_frozen, key if isinstance(key, tuple) else (key,)))


def _is_basic(item: Any) -> bool:
    return item is None or item is ... or type(item) in (int, slice)


def _is_mask(item: Any) -> bool:
    return is_array(item) and item.dtype.kind == "b"


@defvjp("getitem")
def _getitem(result: Array, a: Array, key: Any) -> Pullback:
    shape, key = a.shape, _frozen_key(key)
    advanced = [item for item in key if not _is_basic(item)]
    if not advanced or (len(advanced) == 1 and _is_mask(advanced[0])):  # No element repeats.
        return lambda grad: Part(key, grad)
    *leading, last = key
    if is_array(last) and all(type(item) is slice and item == slice(None) for item in leading):
        return lambda grad: _untaken(grad, last, shape, len(key) - 1)

    def pullback(grad: Array) -> Array:
        total = new_total(grad, shape)
        np.add.at(total, key, grad)
        return total

    return pullback


def _overwriting(put: Callable[[Array, Array], None], shape: tuple[int, ...]) -> Pullbacks:
    """For the array and for values of `shape`. Where an index repeats, only the last one counts."""

    def origins(grad: Array) -> Array:
        found = np.full_like(grad, -1, np.intp, order="C")
        put(found, positions(shape, grad))
        return found

    def of_values(grad: Array) -> Array:
        found = origins(grad)
        return add_at(shape, found[found >= 0], grad[found >= 0])

    return lambda grad: np.where(origins(grad) < 0, grad, 0), of_values


@defvjp("assign", n_operands=2)
def _assign(result: Array, arr: Array, values: Any, key: Any) -> Pullbacks:
    key, shape = _frozen_key(key), np.shape(values)
    if not all(map(_is_basic, key)):
        return _overwriting(lambda target, new: target.__setitem__(key, new), shape)

    def of_arr(grad: Array) -> Array:
        rest = grad.copy()
        rest[key] = 0
        return rest

    def of_values(grad: Array) -> Any:
        part = grad[key]
        return part.reshape((1,) * (len(shape) - part.ndim) + part.shape)

    return of_arr, of_values


@defvjp("put_along_axis", n_operands=3)
def _put_along_axis(
    result: Array, arr: Array, indices: Array, values: Any, axis: int | None
) -> Pullbacks:
    of_arr, of_values = _overwriting(
        lambda target, new: put_along_axis(target, indices, new, axis), np.shape(values)
    )
    return of_arr, None, of_values


@defvjp("add_along_axis", n_operands=3)
def _add_along_axis(
    result: Array, arr: Array, indices: Array, values: Any, axis: int | None
) -> Pullbacks:
    return lambda grad: grad, None, lambda grad: take_along_axis(grad, indices, axis)


@defvjp("bincount", n_operands=2)
def _bincount(
    result: Array, x: Array, weights: Any = None, minlength: int = 0, axis: int = -1
) -> Pullbacks:
    shape = np.broadcast_shapes(x.shape, np.shape(weights))
    return None, lambda grad: take_along_axis(
        grad, np.broadcast_to(x, shape).astype(np.intp, copy=False), axis
    )
