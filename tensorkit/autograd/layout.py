"""The memory behind Tensors: aligned, perhaps with padded rows, and filled in parallel."""

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import KERNEL_DTYPES, Array, DType, native
from tensorkit._core.devices import moved, on_gpu
from tensorkit._core.threads import threads_for
from tensorkit._kernels import memory
from tensorkit._kernels.fill import fill as fill_bytes

Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Index: TypeAlias = tuple[Any, ...]  # Whatever may stand between square brackets.

ALIGNMENT = 64
# For fewer elements, NumPy's separate passes are quicker than starting the lane engine.
FEW_TO_FUSE = 1 << 16

_DTYPES = frozenset(KERNEL_DTYPES)

# NumPy's fill starts sooner, and is as fast on one thread.
_SMALLEST_PARALLEL_FILL = 1 << 19
_SMALLEST_REUSED = 1 << 16  # The buffer cache keeps nothing smaller.


def checked_dtype(dtype: DTypeLike | None) -> DType:
    """`dtype` in native byte order, if a Tensor can hold it."""
    dtype = native(np.dtype(dtype))
    if dtype not in _DTYPES:
        raise TypeError(f"a Tensor holds bools, integers or floats of up to 64 bits, not {dtype}")
    return dtype


def checked_shape(shape: ShapeLike, dtype: DType) -> Shape:
    sizes: Any = shape if type(shape) is not int and np.iterable(shape) else [shape]
    shape = tuple(map(operator.index, sizes))
    if shape and min(shape) < 0:
        raise ValueError(f"shape {shape} has a negative size")
    if math.prod(filter(None, shape)) * dtype.itemsize > sys.maxsize:
        raise ValueError(f"shape {shape} is too large: its size in bytes overflows")
    return shape


def padded_shape(shape: Shape, itemsize: int) -> Shape:
    """`shape`, with each row lengthened to a whole number of cache lines."""
    if len(shape) < 2:
        return shape
    return (*shape[:-1], shape[-1] + -shape[-1] % (ALIGNMENT // itemsize))


def without_padding(block: Array, shape: Shape) -> Array:
    return block if block.shape == shape else block[..., : shape[-1]]


def has_padded_rows(array: Array) -> bool:
    if array.ndim < 2 or array.flags.c_contiguous or on_gpu(array):
        return False
    sizes = padded_shape(array.shape, array.itemsize)
    strides = (array.itemsize * math.prod(sizes[axis + 1 :]) for axis in range(array.ndim))
    return array.strides == tuple(strides)


def empty_like(array: Array) -> Array:
    """Aligned memory with the order of axes and the row padding of `array`."""
    dtype = native(array.dtype)
    if has_padded_rows(array):
        block = memory.empty(padded_shape(array.shape, array.itemsize), dtype)
        return without_padding(block, array.shape)
    return memory.allocate_with(np.empty_like, array, dtype)


def copy_like(array: Array, values: Array) -> Array:
    """A copy of `values`, laid out like `array`."""
    copy = empty_like(array)
    copy[...] = values
    return copy


def fill(array: Array, value: ArrayLike) -> None:
    """``array[...] = value``, on several threads where that pays."""
    if on_gpu(array):
        array[...] = value if on_gpu(value) else moved(np.asarray(value, array.dtype), "cuda")
        return
    if array.nbytes < _SMALLEST_PARALLEL_FILL or not array.flags.forc or np.ndim(value):
        array[...] = value
        return
    item = np.empty((), array.dtype)
    item[...] = value
    fill_bytes(array.ravel("K").view(np.uint8), item.tobytes(), threads_for(array.nbytes // 4))


def assign(array: Array, key: Any, values: ArrayLike) -> None:
    """``array[key] = values``. Where an index repeats, its last value in C order is stored.

    NumPy goes by the order of memory, which a gradient could not follow.
    """
    items = key if isinstance(key, tuple) else (key,)
    if any(isinstance(item, np.ndarray | list | tuple) for item in items):
        key, values = tuple(map(_in_c_order, items)), _in_c_order(values)
    array[key] = values


def _in_c_order(value: ArrayLike) -> ArrayLike:
    return np.asanyarray(value, order="C") if isinstance(value, np.ndarray) else value


def zeros(shape: Shape, dtype: DType) -> Array:
    if not _SMALLEST_REUSED <= math.prod(shape) * dtype.itemsize <= memory.cache_limit:
        # The buffer cache holds no such size, and the system zeroes new pages as they are used.
        return memory.allocate_with(np.zeros, shape, dtype)
    array = memory.empty(shape, dtype)
    fill(array, 0)
    return array


def new_total(like: Array, shape: Shape) -> Array:
    """Zeros to add gradients to, on the device of `like`, in at least float32."""
    dtype = np.promote_types(like.dtype, np.float32)
    return np.zeros_like(like, dtype, "C", shape=shape) if on_gpu(like) else zeros(shape, dtype)
