"""Functions that only move elements about. NumPy says where to, by moving their positions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.axes import Axis
from tensorkit.lanes.rules.numpy.creation import as_array, new_array
from tensorkit.lanes.rules.numpy.indexing import fixed_key
from tensorkit.lanes.rules.operands import (
    DTypeArg,
    as_operand,
    common_dtype,
    maybe_view,
    possibly_shared,
)
from tensorkit.lanes.tracer.foreign import Foreign
from tensorkit.lanes.tracer.library import reveal
from tensorkit.lanes.tracer.table import METHODS, PROPERTIES, Func, apply, rule
from tensorkit.lanes.tracer.values import (
    Lifted,
    Shape,
    Traced,
    TracedArray,
    array_of,
    lift,
    result_of,
)
from tensorkit.lanes.tracer.vectors import cast, joined, numbered, selected

_VIEWS = (
    np.atleast_1d, np.atleast_2d, np.atleast_3d, np.expand_dims, np.fliplr, np.flipud, np.flip,
    np.moveaxis, np.rot90, np.squeeze, np.swapaxes, np.transpose, np.split, np.array_split,
    np.hsplit, np.vsplit,
)  # fmt: skip
_COPIES = (
    np.delete, np.repeat, np.resize, np.roll, np.take, np.tile, np.fft.fftshift, np.fft.ifftshift,
)  # fmt: skip


def _on_positions(func: Func, positions: ArrayLike, args: Any, kwargs: Any) -> Any:
    return func(positions, *reveal(args), **{name: reveal(arg) for name, arg in kwargs.items()})


@rule(np.ndarray.transpose, method="transpose", with_func=True)
@rule(*_VIEWS, aliasing=True, with_func=True)
def _view(func: Func, a: ArrayLike, /, *args: object, **kwargs: object) -> Any:
    a = as_array(a)
    moved = _on_positions(func, a.position_array(), args, kwargs)
    if isinstance(moved, list):
        return [TracedArray(a.storage, part.shape, part) for part in moved]
    is_array = isinstance(moved, np.ndarray)
    return TracedArray(a.storage, moved.shape, moved) if is_array else NotImplemented


@rule(np.broadcast_to, np.diagonal, np.lib.stride_tricks.sliding_window_view, with_func=True)
def _read_only_view(func: Func, a: ArrayLike, /, *args: object, **kwargs: object) -> Any:
    view = _view(func, a, *args, **kwargs)
    return view if view is NotImplemented else maybe_view(view, view.shape)


@rule(*_COPIES, with_func=True)
def _copy(func: Func, a: ArrayLike, /, *args: object, **kwargs: object) -> Any:
    a = as_array(a)
    moved = np.asarray(_on_positions(func, a.position_array(), args, kwargs))
    return result_of(a.storage.read(moved), moved.shape)


@rule(np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack, with_func=True)
def _join(func: Func, arrays: Sequence[ArrayLike], /, *args: Any, axis: Any = ...) -> Any:
    arrays = [lift(array) for array in arrays]
    dtype = np.result_type(*(array.dtype for array in arrays))
    everything = joined([cast(array.value, dtype) for array in arrays])
    if func in (np.concatenate, np.hstack) and all(array.ndim == 1 for array in arrays):
        if axis in (..., 0, -1, None) and args in ((), (0,), (-1,)):
            return array_of(everything)
    starts = np.cumsum([0, *(array.size for array in arrays)])
    parts = [numbered(a.shape, start) for start, a in zip(starts, arrays, strict=False)]
    moved = _on_positions(func, parts, args, {} if axis is ... else {"axis": axis})
    return array_of(selected(everything, moved), moved.shape)


METHODS.update({func.__name__: func for func in (np.squeeze, np.swapaxes, np.diagonal, np.repeat)})
PROPERTIES["T"] = np.transpose


@rule("scipy.linalg:toeplitz")
def _toeplitz(c: Lifted, r: ArrayLike | None = None) -> Any:
    r = c.conj() if r is None else lift(r)
    if c.ndim != 1 or r.ndim != 1 or not c.size:
        return NotImplemented
    return np.concatenate([c[::-1], r[1:]])[np.arange(c.size)[::-1, None] + np.arange(r.size)]


@rule(np.append)
def _append(arr: ArrayLike, values: ArrayLike, axis: Axis = None) -> Any:
    if axis is None:
        return _join(np.concatenate, [_flatten(arr), _flatten(values)])
    return _join(np.concatenate, [arr, values], axis)


@rule(np.insert)
def _insert(arr: Lifted, obj: ArrayLike, values: ArrayLike, axis: Axis = None) -> Any:
    values = new_array(values, arr.dtype)
    new = numbered(values.shape, arr.size)
    moved = np.insert(numbered(arr.shape), reveal(obj), new, reveal(axis))
    return array_of(selected(joined([arr.value, values.value]), moved), moved.shape)


@rule(type(np.r_).__getitem__, ragged=True)
def _stack_items(stacker: Any, items: object) -> Any:
    items = items if type(items) is tuple else (items,)
    if any(isinstance(item, str) for item in items):
        return NotImplemented
    items = [as_operand(np.r_[fixed_key(x)] if type(x) is slice else x) for x in items]
    dtype = common_dtype(*items)
    parts = [lift(item).astype(dtype) for item in items]
    if Foreign.real(stacker) is np.c_:
        return apply(np.column_stack, parts)
    if Foreign.real(stacker) is np.r_ and all(part.ndim < 2 for part in parts):
        return apply(np.hstack, parts)
    return NotImplemented


@rule(np.diag, np.diagflat, np.triu, np.tril, with_func=True)
def _with_zeros(func: Func, a: Lifted, /, *args: object, **kwargs: object) -> Any:
    """For functions that also put zeros among the elements."""
    moved = _on_positions(func, numbered(a.shape, 1), args, kwargs)
    zero = lift(np.zeros(1, a.dtype)).value
    result = array_of(selected(joined([zero, a.value]), moved), moved.shape)
    return result if moved.flags.writeable else possibly_shared(a, result)


@rule(np.trace, method="trace")
def _trace(a: Lifted, offset: int = 0) -> Any:
    return np.diagonal(a.copy(), offset).sum(-1)


@rule(np.reshape, aliasing=True)
def _reshape(a: ArrayLike, /, shape: Shape | int) -> Any:
    a = as_array(a)
    shape = np.broadcast_to(False, a.shape).reshape(reveal(shape)).shape
    if a.ndim > 1:  # Whether this is a view depends on a memory layout that is not traced.
        return maybe_view(a, shape)
    positions = None if a.positions is None else a.position_array().reshape(shape)
    return TracedArray(a.storage, shape, positions)


@rule(np.ndarray.reshape, method="reshape")
def _reshape_method(a: Traced, *shape: Any) -> Any:
    return _reshape(a, shape[0] if len(shape) == 1 else shape)


@rule(np.ravel, method="ravel")
def _ravel(a: Lifted) -> Any:
    return maybe_view(a, (a.size,))


@rule(np.meshgrid)
def _meshgrid(*xi: ArrayLike, indexing: str = "xy") -> Any:
    vectors = [_flatten(x) for x in xi]
    grids = np.meshgrid(*(np.arange(x.size) for x in vectors), indexing=indexing)  # type: ignore[call-overload]
    pairs = zip(vectors, grids, strict=True)
    return tuple(array_of(selected(x.value, grid), grid.shape) for x, grid in pairs)


@rule(np.ascontiguousarray)
def _ascontiguousarray(a: Any, dtype: DTypeArg = None) -> Any:
    a = as_array(a, dtype)
    return maybe_view(a, a.shape or (1,))


@rule(np.ndarray.flatten, method="flatten")
def _flatten(a: ArrayLike) -> Any:
    return array_of(lift(a).value)


@rule(np.shape, np.ndim, ragged=True, with_func=True)
def _attribute(func: Func, a: Lifted) -> Any:
    return getattr(a, func.__name__)


@rule(np.size, ragged=True)
def _size(a: Lifted, axis: int | tuple[int, ...] | None = None) -> Any:
    if isinstance(axis, tuple):  # Whether NumPy takes one depends on its version.
        return NotImplemented
    return a.size if axis is None else a.shape[axis]
