"""Tensors of a given shape and contents. New memory starts on a 64-byte boundary."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import Array, DType
from tensorkit._core.devices import device_of, moved
from tensorkit._kernels import memory
from tensorkit.autograd import layout
from tensorkit.autograd.layout import Shape, ShapeLike, checked_dtype
from tensorkit.tensors.tensor_class import Tensor


def new_leaf(array: Array, requires_grad: bool, device: str | None) -> Tensor:
    """A Tensor that takes over the new `array`, or a copy of it on `device`."""
    result = Tensor._wrap(array if device is None else moved(array, device))
    return result.requires_grad_() if requires_grad else result


def new_array(
    allocate: Callable[[Shape, DType], Array], shape: ShapeLike, dtype: DTypeLike, pad_rows: bool
) -> Array:
    dtype = checked_dtype(dtype)
    shape = layout.checked_shape(shape, dtype)
    if not pad_rows:
        return allocate(shape, dtype)
    return layout.without_padding(
        allocate(layout.padded_shape(shape, dtype.itemsize), dtype), shape
    )


def _like(
    create: Callable[..., Tensor],
    prototype: Any,
    dtype: DTypeLike | None,
    pad_rows: bool,
    requires_grad: bool,
    device: str | None,
) -> Tensor:
    if isinstance(prototype, Tensor):
        prototype = prototype._array
    elif not isinstance(getattr(prototype, "dtype", None), np.dtype):
        prototype = np.asarray(prototype)  # But a lazy array is not computed.
    return create(
        prototype.shape,
        dtype=prototype.dtype if dtype is None else dtype,
        pad_rows=pad_rows,
        requires_grad=requires_grad,
        device=device or device_of(prototype),
    )


def empty(
    shape: ShapeLike,
    dtype: DTypeLike = float,
    *,
    pad_rows: bool = False,
    requires_grad: bool = False,
    device: str | None = None,
) -> Tensor:
    """Return a Tensor whose values are not set. The parameters are those of `zeros`.

    Examples
    --------
    >>> tk.empty((2, 3)).shape
    (2, 3)
    """
    return new_leaf(new_array(memory.empty, shape, dtype, pad_rows), requires_grad, device)


def zeros(
    shape: ShapeLike,
    dtype: DTypeLike = float,
    *,
    pad_rows: bool = False,
    requires_grad: bool = False,
    device: str | None = None,
) -> Tensor:
    """Return a Tensor of zeros.

    Parameters
    ----------
    shape : int or sequence of int
        The size of each axis; ``()`` for a scalar.
    dtype : dtype, default float
        Bool, an 8- to 64-bit integer, float16, float32 or float64.
    pad_rows : bool, default False
        Start every row of the last axis on a 64-byte boundary. The padding is in the strides.
    requires_grad : bool, default False
        Make it a leaf, whose `grad` is filled by `Tensor.backward`. Needs a floating dtype.
    device : {"cpu", "cuda"}, optional
        Where the Tensor lies. By default, where any given array does, or else on the CPU.

    Examples
    --------
    >>> tk.zeros((2, 3), pad_rows=True).strides
    (64, 8)
    """
    return new_leaf(new_array(layout.zeros, shape, dtype, pad_rows), requires_grad, device)


def ones(
    shape: ShapeLike,
    dtype: DTypeLike = float,
    *,
    pad_rows: bool = False,
    requires_grad: bool = False,
    device: str | None = None,
) -> Tensor:
    """Return a Tensor of ones. The parameters are those of `zeros`.

    Examples
    --------
    >>> tk.ones(3, int)
    Tensor([1, 1, 1])
    """
    return full(shape, 1.0, dtype, pad_rows=pad_rows, requires_grad=requires_grad, device=device)


def full(
    shape: ShapeLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    pad_rows: bool = False,
    requires_grad: bool = False,
    device: str | None = None,
) -> Tensor:
    """Return a Tensor of `fill_value`, which is broadcast and by default gives the dtype.

    The other parameters are those of `zeros`.

    Examples
    --------
    >>> tk.full(2, 0.5)
    Tensor([0.5, 0.5])
    """
    value = np.asarray(fill_value, None if dtype is None else checked_dtype(dtype))
    array = new_array(memory.empty, shape, value.dtype, pad_rows)
    # A scalar may as well cover the padding, which makes the fill contiguous.
    layout.fill(array if value.ndim or array.base is None else array.base, value)
    return new_leaf(array, requires_grad, device)


def empty_like(
    a: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    pad_rows: bool = False,
    requires_grad: bool = False,
    device: str | None = None,
) -> Tensor:
    """`empty`, with the shape and by default the dtype of `a`.

    Examples
    --------
    >>> tk.empty_like([[1, 2]]).shape
    (1, 2)
    """
    return _like(empty, a, dtype, pad_rows, requires_grad, device)


def zeros_like(
    a: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    pad_rows: bool = False,
    requires_grad: bool = False,
    device: str | None = None,
) -> Tensor:
    """`zeros`, with the shape and by default the dtype of `a`.

    Examples
    --------
    >>> tk.zeros_like([1, 2])
    Tensor([0, 0])
    """
    return _like(zeros, a, dtype, pad_rows, requires_grad, device)


def ones_like(
    a: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    pad_rows: bool = False,
    requires_grad: bool = False,
    device: str | None = None,
) -> Tensor:
    """`ones`, with the shape and by default the dtype of `a`.

    Examples
    --------
    >>> tk.ones_like([1, 2], float)
    Tensor([1., 1.])
    """
    return _like(ones, a, dtype, pad_rows, requires_grad, device)


def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    pad_rows: bool = False,
    requires_grad: bool = False,
    device: str | None = None,
) -> Tensor:
    """`full`, with the shape and by default the dtype of `a`.

    Examples
    --------
    >>> tk.full_like([1, 2], 7)
    Tensor([7, 7])
    """
    return _like(partial(full, fill_value=fill_value), a, dtype, pad_rows, requires_grad, device)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    requires_grad: bool = False,
    device: str | None = None,
) -> Tensor:
    """Return the values of ``np.arange``: from `start`, in steps, up to but without `stop`.

    With one argument, that is `stop`, and the values start at 0.

    Examples
    --------
    >>> tk.arange(1, 8, 3)
    Tensor([1, 4, 7])
    """
    bounds = map(_constant, (start, stop, step))
    return new_leaf(_spaced(np.arange, dtype, *bounds), requires_grad, device)


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    device: str | None = None,
) -> Tensor:
    """Return the values of ``np.linspace``: `num` evenly spaced from `start` to `stop`.

    Examples
    --------
    >>> tk.linspace(0, 1, 3)
    Tensor([0. , 0.5, 1. ])
    """
    values = _spaced(np.linspace, dtype, _constant(start), _constant(stop), num, endpoint)
    return new_leaf(values, requires_grad, device)


def _constant(value: ArrayLike | None) -> Any:
    return np.asarray(value) if isinstance(value, Tensor) else value


def _spaced(create: Callable[..., Array], dtype: DTypeLike | None, *args: Any) -> Array:
    dtype = None if dtype is None else checked_dtype(dtype)
    array = memory.allocate_with(partial(create, dtype=dtype), *args)
    checked_dtype(array.dtype)
    return array


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike = float,
    *,
    pad_rows: bool = False,
    requires_grad: bool = False,
    device: str | None = None,
) -> Tensor:
    """Return an `N` x `M` Tensor with ones on diagonal `k`, counted upwards from the main one.

    `M` is `N` by default. The other parameters are those of `zeros`.

    Examples
    --------
    >>> tk.eye(2, 3, k=1)
    Tensor([[0., 1., 0.],
            [0., 0., 1.]])
    """
    array = new_array(layout.zeros, (N, N if M is None else M), dtype, pad_rows)
    k = operator.index(k)  # An unsigned NumPy integer would wrap when negated.
    np.fill_diagonal(array[max(-k, 0) :, max(k, 0) :], 1)
    return new_leaf(array, requires_grad, device)
