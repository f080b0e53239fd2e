"""Making arrays and scalars out of traced values, and copying into arrays."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from tensorkit._core.arrays import KERNEL_DTYPES, DType
from tensorkit.lanes.rules.operands import (
    DTypeArg,
    as_dtype,
    as_operand,
    converted,
    is_sequence,
    require_fits,
    shape_of,
)
from tensorkit.lanes.tracer.library import real_type, reveal, varies
from tensorkit.lanes.tracer.table import Func, rule
from tensorkit.lanes.tracer.trace import Untraceable, Value, constant
from tensorkit.lanes.tracer.values import (
    Lifted,
    Shape,
    Traced,
    TracedArray,
    TracedScalar,
    array_of,
    is_python_number,
    lift,
    result_of,
)
from tensorkit.lanes.tracer.vectors import cast, joined, repeated


def _nested_shape(x: Any) -> Shape:
    if not is_sequence(x):
        return np.shape(x) if type(x) is np.ndarray else shape_of(x)
    shapes = set(map(_nested_shape, x))
    if len(shapes) > 1:
        raise Untraceable("builds an array from sequences of different lengths")
    return (len(x), *next(iter(shapes), ()))


def _leaves(x: Any) -> Iterator[Any]:
    if is_sequence(x):
        for item in x:
            yield from _leaves(item)
    elif isinstance(x, Traced | np.ndarray | np.generic) or is_python_number(x):
        yield x
    else:
        raise Untraceable(f"builds an array from a {real_type(x).__name__}")


def stored(x: ArrayLike, dtype: DType) -> Value:
    """The elements of an array or a number, converted as assignment converts them."""
    if not isinstance(x, Traced | np.ndarray):
        cell = np.empty(1, dtype)
        cell[0] = x
        return constant(cell)
    x = lift(x)
    if type(x) is TracedScalar:
        require_fits(x, dtype)
    return cast(x.value, dtype)


@rule(np.array)
def new_array(
    data: ArrayLike,
    dtype: DTypeArg = None,
    *,
    copy: bool = True,
    order: str | None = None,
    ndmin: int = 0,
) -> Any:
    if copy is not True:
        return as_array(data, dtype) if copy is None and not (order or ndmin) else NotImplemented
    if is_sequence(data) and not varies(data):
        array = lift(np.array(reveal(data), reveal(dtype)))
        value, shape = array.value, array.shape
    else:
        leaves, shape = list(_leaves(data)), _nested_shape(data)
        dtype = as_dtype(dtype, np.result_type(*{lift(leaf).dtype for leaf in leaves}))
        value = joined([stored(leaf, dtype) for leaf in leaves])
    return array_of(value, (1,) * (ndmin - len(shape)) + shape)


@rule(np.asarray, np.asanyarray, aliasing=True)
def as_array(a: Any, dtype: DTypeArg = None) -> Any:
    if isinstance(a, Traced) and a.real_type is np.ndarray and as_dtype(dtype, a.dtype) == a.dtype:
        return a
    return new_array(a, dtype)


@rule(np.copy, method="copy")
def _copy(a: ArrayLike, order: str = "K") -> Any:
    return a if type(a) is TracedScalar else new_array(a)


@rule(np.ndarray.astype, np.astype, method="astype", aliasing=True)
def _astype(x: Traced, dtype: Any, *, copy: bool = True) -> Any:
    dtype = as_dtype(dtype)
    if not copy and dtype == x.dtype:
        return x
    value = cast(x.value, dtype)
    return result_of(value, ()) if type(x) is TracedScalar else array_of(value, x.shape)


@rule(*(dtype.type for dtype in KERNEL_DTYPES), with_func=True)
def _scalar_type(kind: type, x: ArrayLike) -> Any:
    array = as_array(x, np.dtype(kind))
    return array if array.shape else result_of(array.value, ())


@rule(np.full)
def _full(shape: Shape | int, fill_value: ArrayLike, dtype: DTypeArg = None) -> Any:
    array = lift(np.zeros(reveal(shape), as_dtype(dtype, lift(fill_value).dtype)))
    _copyto(array, fill_value, "unsafe")
    return array


@rule(np.full_like)
def _full_like(
    a: Lifted, fill_value: ArrayLike, dtype: DTypeArg = None, *, shape: Shape | int | None = None
) -> Any:
    return _full(a.shape if shape is None else shape, fill_value, as_dtype(dtype, a.dtype))


@rule(np.zeros_like, np.empty_like, np.ones_like, with_func=True)
def _blank_like(
    func: Func, a: Lifted, dtype: DTypeArg = None, *, shape: Shape | int | None = None
) -> Any:
    return _full_like(a, func is np.ones_like, dtype, shape=shape)


@rule(np.copyto, aliasing=True)
def _copyto(
    dst: object, src: ArrayLike, casting: Any = "same_kind", where: ArrayLike = True
) -> None:
    if type(dst) is not TracedArray:
        raise Untraceable(f"writes to a {real_type(dst).__name__}")
    src = as_operand(src)
    if not np.can_cast(lift(src).dtype, dst.dtype, casting):
        raise Untraceable(f"cannot cast {lift(src).dtype} to {dst.dtype}")
    if shape_of(src) != dst.shape and np.broadcast_shapes(shape_of(src), dst.shape) != dst.shape:
        raise Untraceable(f"writes shape {shape_of(src)} into shape {dst.shape}")
    value = converted(src, dst.dtype, dst.shape)
    if where is not True:
        new = array_of(repeated(value, dst.size), dst.shape)
        return _copyto(dst, np.where(where, new, dst))
    if dst.positions is None:
        dst.storage.replace(repeated(value, math.prod(dst.shape)))
    else:
        dst.storage.write(dst.positions, value)
    return None


@rule(np.ndarray.fill, method="fill")
def _fill(a: Traced, value: ArrayLike) -> None:
    a[...] = value


@rule(np.fromiter)
def _fromiter(iter: Any, dtype: DTypeArg, count: int = -1) -> Any:
    array = new_array(list(iter), dtype)
    return array if array.ndim == 1 and count in (-1, array.size) else NotImplemented


@rule(np.apply_along_axis, "tensorkit:apply_along_axis")
def _apply_along_axis(
    func1d: Func, axis: int, arr: ArrayLike, *args: object, **kwargs: object
) -> Any:
    arr = as_array(arr)
    axis = normalize_axis_index(axis, arr.ndim)
    lanes = np.moveaxis(arr, axis, -1)
    outer = lanes.shape[:-1]
    results = [new_array(func1d(lanes[index], *args, **kwargs)) for index in np.ndindex(outer)]
    if len({(result.shape, result.dtype) for result in results}) != 1:
        raise Untraceable("applies a function whose results differ in shape or dtype")
    stacked = array_of(joined([result.value for result in results]), outer + results[0].shape)
    back = list(range(len(outer), stacked.ndim))
    return np.moveaxis(stacked, back, list(range(axis, axis + len(back))))
