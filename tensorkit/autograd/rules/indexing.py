"""Rules for operations that only select or rearrange elements."""

import copy
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import EllipsisType, NoneType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from tensorkit._core.arrays import FEW, Array
from tensorkit._core.axes import Axis
from tensorkit._core.caches import cached
from tensorkit._core.declarations import Operation
from tensorkit._core.devices import apply_at, device_of, is_array, moved, on_gpu
from tensorkit.autograd.layout import Index, Shape, ShapeLike, assign, new_total
from tensorkit.autograd.rules.registry import Pullback, Pullbacks, defvjp
from tensorkit.autograd.tape import SparseGradient
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.ops import ordering
from tensorkit.ops.indexing import add_along_axis, bincount, put_along_axis, take_along_axis
from tensorkit.ops.transpose import transpose


def _positions(shape: Shape, like: Array) -> Array:
    """Each element's flat index. Moved as the values were, it says where each one came from."""
    return np.arange(math.prod(shape), like=like).reshape(shape)


def _along(axis: int, item: object) -> Index:
    """The index that is `item` on one axis, which is not negative."""
    return *(slice(None),) * axis, item


@defvjp("to")
def _to(result: Array, a: Array, device: str) -> Pullback:
    origin = device_of(a)
    return lambda grad: moved(grad, origin)


@defvjp("reshape")
def _reshape(result: Array, a: Array, shape: object = None, order: Any = "C") -> Pullback:
    shape = a.shape
    if order in ("A", "a"):
        order = "F" if a.flags.f_contiguous and not a.flags.c_contiguous else "C"
    return lambda grad: grad.reshape(shape, order=order)


@defvjp("copy", "astype", "broadcast_to")
def _same_values(result: Array, a: Array, *settings: object, **named: object) -> Pullback:
    return lambda grad: grad


@defvjp("ravel")
def _ravel(result: Array, a: Array, order: str = "C") -> Pullback:
    if order in ("K", "k"):
        raise Untraceable("reads in the order of memory")
    return _reshape(result, a, order=order)


@defvjp("squeeze", "expand_dims")
def _unit_axes(result: Array, a: Array, axis: Axis = None) -> Pullback:
    return _reshape(result, a)


@defvjp(transpose)
def _transpose(result: Array, a: Array, axes: Sequence[int] | None = None) -> Pullback:
    inverse = None if axes is None else np.argsort(normalize_axis_tuple(axes, a.ndim)).tolist()
    return lambda grad: grad.transpose(inverse)


def _own_transpose(
    func: Operation, result: Array, a: Array, *settings: Axis, **named: Axis
) -> Pullback:
    """Swapping or masking elements does just the same to their gradients."""
    return lambda grad: func(grad, *settings, **named)


for _func in (np.swapaxes, np.flip, np.tril, np.triu):
    defvjp(_func)(partial(_own_transpose, _func))


@defvjp("moveaxis")
def _moveaxis(result: Array, a: Array, source: ShapeLike, destination: ShapeLike) -> Pullback:
    return lambda grad: np.moveaxis(grad, destination, source)


@defvjp("roll")
def _roll(result: Array, a: Array, shift: ArrayLike, axis: Axis = None) -> Pullback:
    back = np.negative(moved(shift, "cpu"), dtype=np.intp, casting="unsafe").tolist()
    return lambda grad: np.roll(grad, back, axis)


@defvjp("repeat", n_operands=2)
def _repeat(result: Array, a: Array, repeats: Array | int, axis: int | None = None) -> Pullback:
    length = a.size if axis is None or not a.ndim else a.shape[axis]
    return _take(result, a, np.repeat(np.arange(length), moved(repeats, "cpu")), axis)


@defvjp("tile")
def _tile(result: Array, A: Array, reps: ArrayLike) -> Pullback:
    pairs = itertools.zip_longest(np.ravel(reps).tolist()[::-1], A.shape[::-1], fillvalue=1)
    sizes = [size for pair in reversed(list(pairs)) for size in pair]
    # With the axes of the copies in front, the tape sums them as if `A` had been broadcast.
    order = *range(0, len(sizes), 2), *range(1, len(sizes), 2)
    return lambda grad: grad.reshape(sizes).transpose(order)


@defvjp("diagonal")
def _diagonal(result: Array, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Pullback:
    shape = a.shape

    def pullback(grad: Array) -> Array:
        total, steps = new_total(grad, shape), _positions(grad.shape[-1:], grad)
        matrices = np.moveaxis(total, (axis1, axis2), (-2, -1))
        matrices[..., steps + max(-offset, 0), steps + max(offset, 0)] = grad
        return total

    return pullback


@defvjp("pad")
def _pad(
    result: Array,
    array: Array,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: ArrayLike = 0,
) -> Pullback:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise Untraceable(f"pads in the mode {mode!r}")
    shape = array.shape
    # NumPy takes the widths in many forms. Padding a single element shows those in front.
    (starts,) = np.argwhere(np.pad(np.ones((1,) * array.ndim, bool), pad_width)).tolist()

    def pullback(grad: Array) -> Array:
        for axis, (start, length) in enumerate(zip(starts, shape, strict=True)):
            grad = _unpadded(grad, axis, start, length, mode)
        return grad

    return pullback


def _unpadded(grad: Array, axis: int, start: int, length: int, mode: Any) -> Array:
    inside = grad[_along(axis, slice(start, start + length))]
    if mode == "constant" or inside.size == grad.size:
        return inside
    origins = np.pad(np.arange(length), (start, grad.shape[axis] - start - length), mode)
    margins = np.r_[:start, start + length : len(origins)]
    outside = np.take(grad, moved(margins, device_of(grad)), axis)
    total = _untaken(outside, origins[margins], inside.shape, axis)
    total += inside
    return total


@defvjp("take", n_operands=2)
def _take(result: Array, a: Array, indices: Array, axis: int | None = None) -> Pullback:
    shape = a.shape
    flat, along = ((a.size,), 0) if axis is None or not shape else (shape, axis % a.ndim)
    return lambda grad: _untaken(grad, indices, flat, along).reshape(shape)


def _untaken(grad: Array, indices: Array, shape: Shape, axis: int) -> Array:
    """The gradient of ``a.take(indices, axis)``, for an `a` of `shape`."""
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    indices = moved(np.reshape(indices, (1, -1, 1)), device_of(grad)).astype(np.intp, copy=False)
    grad = grad.reshape(before, indices.size, after)
    return _scattered(grad, np.broadcast_to(indices, grad.shape), shape[axis], 1).reshape(shape)


_grid = cached(64)(partial(np.indices, sparse=True))


def _scattered(grad: Array, indices: Array, length: int, axis: int) -> Array:
    """Lanes of `length` zeros, with `grad` added at `indices`."""
    shape = (*grad.shape[:axis], length, *grad.shape[axis + 1 :])
    total = new_total(grad, shape)
    if 0 < grad.size < FEW and type(grad) is np.ndarray:  # The indices are checked already.
        grid = _grid((*shape[:axis], 1, *shape[axis + 1 :]))
        np.add.at(total, (*grid[:axis], indices, *grid[axis + 1 :]), grad)
    else:
        add_along_axis(total, indices, grad.astype(total.dtype, copy=False), axis)
    return total


@defvjp(take_along_axis, n_operands=2)
def _take_along_axis(result: Array, arr: Array, indices: Array, axis: int | None = -1) -> Pullback:
    shape, size = arr.shape, arr.size
    if axis is None:
        return lambda grad: _scattered(grad, indices, size, 0).reshape(shape)
    return lambda grad: _scattered(grad, indices, shape[axis], axis % len(shape))


@defvjp(ordering.topk, ordering.kthvalue)
def _selection(
    result: tuple[Array, Array], x: Array, k: int, axis: int = -1, largest: bool = True
) -> Pullback:
    indices = result[1] if result[1].ndim == x.ndim else np.expand_dims(result[1], axis)
    length, axis = x.shape[axis], axis % x.ndim
    return lambda grad: _scattered(grad.reshape(indices.shape), indices, length, axis)


def of_join(result: Array, arrays: Sequence[Array], axis: int | None = 0) -> list[Pullback]:
    """Each array is a run along `axis` of the result, whatever axes of size 1 it was given."""
    if not isinstance(arrays, list | tuple):
        raise Untraceable("joins the rows of one array")
    joined, shapes = (axis or 0) % result.ndim, [np.shape(array) for array in arrays]
    lengths = [math.prod(shape) * result.shape[joined] // max(result.size, 1) for shape in shapes]

    def part(shape: Shape, stop: int, length: int) -> Pullback:
        return lambda grad: grad[_along(joined, slice(stop - length, stop))].reshape(shape)

    return list(map(part, shapes, itertools.accumulate(lengths), lengths))


def _of_stacking(axis: int, result: Array, tup: Sequence[Array]) -> list[Pullback]:
    return of_join(result, tup, axis)  # Vectors have no axis 1, and for them it wraps to 0.


defvjp("concatenate", "stack", n_operands=0)(of_join)
for _name, _axis in {"vstack": 0, "hstack": 1, "column_stack": 1, "dstack": 2}.items():
    defvjp(_name, n_operands=0)(partial(_of_stacking, _axis))


def _frozen(item: object) -> object:
    """One item of an index, safe from later changes. Arrays are watched instead."""
    if isinstance(item, (np.ndarray, int, NoneType)) or on_gpu(item):
        return item
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, slice):
        bounds = item.start, item.stop, item.step
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))
    if isinstance(item, list) and set(map(type, item)) == {int}:
        return np.array(item)
    return copy.deepcopy(item)


def _frozen_key(key: object) -> Index:
    return tuple(map(_frozen, key if isinstance(key, tuple) else (key,)))


def _may_repeat(key: Index) -> bool:
    advanced = [item for item in key if type(item) not in (int, slice, NoneType, EllipsisType)]
    return len(advanced) > 1 or any(not is_array(x) or x.dtype.kind != "b" for x in advanced)


def _is_whole(item: object) -> bool:
    return item is ... or (type(item) is slice and item == slice(None))


@defvjp("getitem")
def _getitem(result: Array, a: Array, key: object) -> Pullback:
    shape, key = a.shape, _frozen_key(key)
    if not _may_repeat(key):
        return lambda grad: SparseGradient(key, grad)
    position, *others = [i for i, item in enumerate(key) if not _is_whole(item)]
    if not others and is_array(key[position]):
        counts_back = any(item is ... for item in key[:position])
        return _take(result, a, key[position], position - len(key) if counts_back else position)

    def pullback(grad: Array) -> Array:
        total = new_total(grad, shape)
        apply_at(np.add, total, key, grad)
        return total

    return pullback


def _overwriting(
    get: Callable[[Array], Array],
    put: Callable[[Array, Array | int], None],
    ndim: int,
    may_repeat: bool,
) -> tuple[Pullback, Pullback]:
    """For an array, and for the values of rank `ndim` that were put into it."""

    def of_arr(grad: Array) -> Array:
        rest = grad.copy()
        put(rest, 0)
        return rest

    def of_values(grad: Array) -> Array:
        part = get(grad)
        if may_repeat:  # Only the value that was written last counts.
            writers, last = _positions(part.shape, grad), np.empty_like(grad, np.intp, "C")
            put(last, writers)
            part = np.where(get(last) == writers, part, 0)
        return part.reshape((1,) * (ndim - part.ndim) + part.shape)

    return of_arr, of_values


@defvjp("assign", n_operands=2)
def _assign(result: Array, arr: Array, values: Array | float, key: object) -> Pullbacks:
    key = _frozen_key(key)
    return _overwriting(
        lambda source: source[key],
        lambda target, new: assign(target, key, new),
        np.ndim(values),
        _may_repeat(key),
    )


@defvjp(put_along_axis, n_operands=3)
def _put_along_axis(
    result: Array, arr: Array, indices: Array, values: Array | float, axis: int | None
) -> Pullbacks:
    of_arr, of_values = _overwriting(
        lambda source: take_along_axis(source, indices, axis),
        lambda target, new: put_along_axis(target, indices, new, axis),
        np.ndim(values),
        may_repeat=True,
    )
    return of_arr, None, of_values


@defvjp(add_along_axis, n_operands=3)
def _add_along_axis(
    result: Array, arr: Array, indices: Array, values: Array | float, axis: int | None
) -> Pullbacks:
    return lambda grad: grad, None, lambda grad: take_along_axis(grad, indices, axis)


@defvjp(bincount, n_operands=2)
def _bincount(
    result: Array, x: Array, weights: Array | None = None, minlength: int = 0, axis: int = -1
) -> Pullbacks:
    shape = np.broadcast_shapes(x.shape, getattr(weights, "shape", ()))
    return None, lambda grad: take_along_axis(
        grad, np.broadcast_to(x, shape).astype(np.intp, copy=False), axis
    )
