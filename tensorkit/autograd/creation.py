"""The functions that make Tensors. New memory starts on a 64-byte boundary."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import Array, DType
from tensorkit._core.devices import device_of, on_gpu
from tensorkit._kernels import memory
from tensorkit.autograd import layout
from tensorkit.autograd.layout import Shape, ShapeLike, checked_dtype
from tensorkit.autograd.storage import FOREIGN
from tensorkit.autograd.tensors import Tensor

Seed: TypeAlias = np.random.Generator | np.random.SeedSequence | int | None


def _create(
    allocate: Callable[[Shape, DType], Array],
    shape: ShapeLike,
    dtype: DTypeLike,
    pad_rows: bool,
    requires_grad: bool,
) -> Tensor:
    dtype = checked_dtype(dtype)
    shape = layout.checked_shape(shape, dtype)
    block = allocate(layout.padded_shape(shape, dtype.itemsize) if pad_rows else shape, dtype)
    result = Tensor._wrap(layout.without_padding(block, shape))
    return result.requires_grad_() if requires_grad else result


def _from_numpy(requires_grad: bool, create: Callable[[], Array]) -> Tensor:
    array = memory.allocate_with(create)
    checked_dtype(array.dtype)
    return Tensor._wrap(array).requires_grad_(requires_grad)


def _placed(new: Tensor, device: str | None) -> Tensor:
    if device is None or device == new.device:
        return new
    return new.detach().to(device).requires_grad_(new.requires_grad)


def _device(value: Any) -> str:
    return value.device if isinstance(value, Tensor) else device_of(value)


def _as_array(value: Any) -> Any:
    return value if on_gpu(value) else np.asarray(value)


def _shared(array: Array) -> Tensor:
    checked_dtype(array.dtype)
    return Tensor._wrap(array.view(), FOREIGN)


def tensor(
    data: ArrayLike,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    *,
    device: str | None = None,
) -> Tensor:
    """Copy `data` into a new, C-contiguous Tensor.

    Parameters
    ----------
    data : array_like
        A number, nested lists, or any array.
    dtype : dtype, optional
        Bool, an 8- to 64-bit integer, float16, float32 or float64. NumPy's choice by default.
    requires_grad : bool, default False
        Make it a leaf, whose `grad` is filled by `Tensor.backward`. Needs a floating dtype.
    device : {"cpu", "cuda"}, optional
        Where the Tensor lies. By default, where any given array does, or else on the CPU.

    Examples
    --------
    >>> tk.tensor([[1, 2], [3, 4]], "float32")
    Tensor([[1., 2.],
            [3., 4.]], dtype=float32)
    """
    return _placed(Tensor(data, dtype, requires_grad), device)


def asarray(data: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """Return a Tensor that shares the memory of `data`, or a copy if `dtype` or a list needs one.

    Examples
    --------
    >>> x = np.zeros(3)
    >>> tk.asarray(x)[1] = 5
    >>> x
    array([0., 5., 0.])
    """
    if isinstance(data, Tensor):
        return data if dtype is None else data.astype(dtype, copy=False)
    if isinstance(data, list | tuple | range | int | float | np.generic | np.ma.MaskedArray):
        return Tensor(data, dtype)
    array = _as_array(data)
    return _shared(array) if dtype is None or array.dtype == dtype else Tensor(array, dtype)


def from_dlpack(x: Any, /) -> Tensor:
    """Return a Tensor that shares the memory of a DLPack array, such as one of PyTorch's.

    Examples
    --------
    >>> tk.from_dlpack(np.arange(3))
    Tensor([0, 1, 2])
    """
    return _shared(np.from_dlpack(x))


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
    return _placed(_create(memory.empty, shape, dtype, pad_rows, requires_grad), device)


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
    return _placed(_create(layout.zeros, shape, dtype, pad_rows, requires_grad), device)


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
    result = empty(shape, value.dtype, pad_rows=pad_rows, requires_grad=requires_grad)
    array = result._array
    # A scalar may as well cover the padding, which makes the fill contiguous.
    layout.fill(array if value.ndim or array.base is None else array.base, value)
    return _placed(result, device)


def _like(prototype: ArrayLike, dtype: DTypeLike | None) -> tuple[Shape, DTypeLike]:
    array = prototype if isinstance(prototype, Tensor) else _as_array(prototype)
    return array.shape, array.dtype if dtype is None else dtype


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
    return empty(
        *_like(a, dtype),
        pad_rows=pad_rows,
        requires_grad=requires_grad,
        device=device or _device(a),
    )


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
    return zeros(
        *_like(a, dtype),
        pad_rows=pad_rows,
        requires_grad=requires_grad,
        device=device or _device(a),
    )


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
    return ones(
        *_like(a, dtype),
        pad_rows=pad_rows,
        requires_grad=requires_grad,
        device=device or _device(a),
    )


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
    shape, dtype = _like(a, dtype)
    return full(
        shape,
        fill_value,
        dtype,
        pad_rows=pad_rows,
        requires_grad=requires_grad,
        device=device or _device(a),
    )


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
    dtype = None if dtype is None else checked_dtype(dtype)
    bounds: Any = [bound if bound is None else _constant(bound) for bound in (start, stop, step)]
    return _placed(_from_numpy(requires_grad, lambda: np.arange(*bounds, dtype=dtype)), device)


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
    dtype = None if dtype is None else checked_dtype(dtype)
    first, last = _constant(start), _constant(stop)
    return _placed(
        _from_numpy(requires_grad, lambda: np.linspace(first, last, num, endpoint, dtype=dtype)),
        device,
    )


def _constant(value: ArrayLike) -> Any:
    return np.asarray(value) if isinstance(value, Tensor) else value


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
    shape = N, N if M is None else M
    result = zeros(shape, dtype, pad_rows=pad_rows, requires_grad=requires_grad)
    k = operator.index(k)  # An unsigned NumPy integer would wrap when negated.
    np.fill_diagonal(result._array[max(-k, 0) :, max(k, 0) :], 1)
    return _placed(result, device)


def _random(
    draw: Callable[..., Array],
    shape: ShapeLike,
    dtype: DTypeLike,
    pad_rows: bool,
    requires_grad: bool,
) -> Tensor:
    result = empty(shape, dtype, pad_rows=pad_rows, requires_grad=requires_grad)
    array = result._array
    if array.dtype.kind != "f":
        raise TypeError(f"random values need a floating dtype, got {array.dtype}")
    if array.flags.c_contiguous and array.dtype != np.float16:
        draw(dtype=array.dtype, out=array)
    else:
        array[...] = draw(array.shape, dtype=np.promote_types(array.dtype, np.float32))
    return result


def rand(
    shape: ShapeLike,
    dtype: DTypeLike = float,
    *,
    rng: Seed = None,
    pad_rows: bool = False,
    requires_grad: bool = False,
    device: str | None = None,
) -> Tensor:
    """Return a Tensor drawn uniformly from [0, 1), by ``np.random.default_rng(rng).random``.

    The other parameters are those of `zeros`.

    Examples
    --------
    >>> tk.rand(2, rng=0)
    Tensor([0.63696169, 0.26978671])
    """
    result = _random(np.random.default_rng(rng).random, shape, dtype, pad_rows, requires_grad)
    if result.dtype == np.float16:  # Rounding may have reached 1.
        np.minimum(result._array, 1 - np.finfo(np.float16).epsneg, out=result._array)
    return _placed(result, device)


def randn(
    shape: ShapeLike,
    dtype: DTypeLike = float,
    *,
    rng: Seed = None,
    pad_rows: bool = False,
    requires_grad: bool = False,
    device: str | None = None,
) -> Tensor:
    """Return a Tensor drawn by ``np.random.default_rng(rng).standard_normal``.

    The other parameters are those of `zeros`.

    Examples
    --------
    >>> tk.randn(2, rng=0)
    Tensor([ 0.12573022, -0.13210486])
    """
    draw = np.random.default_rng(rng).standard_normal
    return _placed(_random(draw, shape, dtype, pad_rows, requires_grad), device)
