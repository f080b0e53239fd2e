"""Tensors of random values, from NumPy's generators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tensorkit._core.arrays import Array
from tensorkit._kernels import memory
from tensorkit.autograd.layout import ShapeLike
from tensorkit.tensors.creation import new_array, new_leaf
from tensorkit.tensors.tensor_class import Tensor

# Quoted, because NumPy imports its random module on first use.
Seed: TypeAlias = "np.random.Generator | np.random.SeedSequence | int | None"


def _drawn(draw: Callable[..., Array], shape: ShapeLike, dtype: DTypeLike, pad_rows: bool) -> Array:
    array = new_array(memory.empty, shape, dtype, pad_rows)
    if array.dtype.kind != "f":
        raise TypeError(f"random values need a floating dtype, got {array.dtype}")
    if array.flags.c_contiguous and array.dtype != np.float16:
        draw(dtype=array.dtype, out=array)
    else:
        array[...] = draw(array.shape, dtype=np.promote_types(array.dtype, np.float32))
    return array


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
    array = _drawn(np.random.default_rng(rng).random, shape, dtype, pad_rows)
    if array.dtype == np.float16:  # Rounding may have reached 1.
        np.minimum(array, 1 - np.finfo(np.float16).epsneg, out=array)
    return new_leaf(array, requires_grad, device)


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
    return new_leaf(_drawn(draw, shape, dtype, pad_rows), requires_grad, device)
