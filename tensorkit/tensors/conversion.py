"""Tensors of values that exist already: copied, or over the same memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import Array
from tensorkit._core.devices import on_gpu
from tensorkit._kernels.tape import FOREIGN
from tensorkit.autograd.layout import checked_dtype
from tensorkit.tensors.tensor_class import Tensor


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
    return Tensor(data, dtype, requires_grad, device=device)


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
    array: Any = data if on_gpu(data) else np.asarray(data)
    return _shared(array) if dtype is None or array.dtype == dtype else Tensor(array, dtype)


def from_dlpack(x: Any, /) -> Tensor:
    """Return a Tensor that shares the memory of a DLPack array, such as one of PyTorch's.

    Examples
    --------
    >>> tk.from_dlpack(np.arange(3))
    Tensor([0, 1, 2])
    """
    return _shared(np.from_dlpack(x))


def _shared(array: Array) -> Tensor:
    checked_dtype(array.dtype)
    return Tensor._wrap(array.view(), FOREIGN)
