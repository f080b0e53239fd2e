"""Images to matrices of their patches, and back."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array
from tensorkit._core.declarations import Kind
from tensorkit._core.routing import declare
from tensorkit._core.threads import threads_for
from tensorkit._core.windows import (
    PairLike,
    Window,
    as_images,
    kernel_operand,
    new_result,
    pair,
    run_in_bands,
)
from tensorkit._kernels import conv as kernels
from tensorkit._kernels import memory
from tensorkit._kernels.conv import copy_pixels

__all__ = ["col2im", "im2col", "im2row"]


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


@declare(Kind.IMAGE, image_rank=3, image_dims=("patch_element", "patch"))
def im2col(
    x: ArrayLike,
    kernel_size: PairLike,
    stride: PairLike = 1,
    padding: PairLike = 0,
    dilation: PairLike = 1,
) -> Array:
    """Copy each patch of an image into a column, as ``torch.nn.functional.unfold`` does.

    Parameters
    ----------
    x : array_like
        Images of shape (N, C, H, W), or one of shape (C, H, W), with any strides.
    kernel_size : int or (int, int)
        The height and width of a patch, (KH, KW).
    stride : int or (int, int), default 1
        The distance between patches.
    padding : int or (int, int), default 0
        Zeros added to both sides of the image.
    dilation : int or (int, int), default 1
        The distance between the pixels of a patch.

    Returns
    -------
    ndarray
        Shape (N, C * KH * KW, L) for L patches in row-major order, without N if `x` has none.

    Examples
    --------
    >>> tk.im2col(np.arange(6).reshape(1, 2, 3), 2)
    array([[0, 1],
           [1, 2],
           [3, 4],
           [4, 5]])
    """
    images, batched = as_images("x", x)
    window = Window.checked(kernel_size, stride, padding, dilation)
    n, channels = images.shape[:2]
    height, width = window.output_size(images.shape[2:])
    out = new_result((n,) * batched + (channels * window.taps, height * width), images.dtype)
    if out.size:
        planes = _bits(out).reshape(n, channels, *window.kernel, height, width)
        run_in_bands(kernels.im2col, n * channels, height, out.size, _bits(images), planes, window)
    return out


@declare(Kind.IMAGE, image_rank=3, image_dims=("patch", "patch_element"))
def im2row(
    x: ArrayLike,
    kernel_size: PairLike,
    stride: PairLike = 1,
    padding: PairLike = 0,
    dilation: PairLike = 1,
) -> Array:
    """Copy each patch of an image into a row: the transpose of `im2col`, made contiguous.

    Parameters
    ----------
    x, kernel_size, stride, padding, dilation
        As for `im2col`.

    Returns
    -------
    ndarray
        Shape (N, L, C * KH * KW), without N if `x` has none.

    Examples
    --------
    >>> tk.im2row(np.arange(6).reshape(1, 2, 3), 2)
    array([[0, 1, 3, 4],
           [1, 2, 4, 5]])
    """
    images, batched = as_images("x", x)
    window = Window.checked(kernel_size, stride, padding, dilation)
    n, channels = images.shape[:2]
    height, width = window.output_size(images.shape[2:])
    out = new_result((n,) * batched + (height * width, channels * window.taps), images.dtype)
    rows = _bits(out).reshape(n, height, width, out.shape[-1])
    if out.size and window.taps == 1 and out.itemsize >= 4:
        copy_pixels(_bits(images), rows.transpose(0, 3, 1, 2), window, threads_for)
    elif out.size:
        run_in_bands(kernels.im2row, n, height, out.size, _bits(images), rows, window)
    return out


def fold(planes: Array, images: Array, window: Window) -> None:
    """Fill `images` with the sums of `planes`, of shape (N, C, KH, KW, OH, OW)."""
    n, channels, height, _ = images.shape
    work = planes.size + images.size
    run_in_bands(kernels.col2im, n * channels, height, work, planes, images, window)


@declare(Kind.IMAGE, image_rank=2, image_dims=("channel", "row", "column"))
def col2im(
    cols: ArrayLike,
    output_size: PairLike,
    kernel_size: PairLike,
    stride: PairLike = 1,
    padding: PairLike = 0,
    dilation: PairLike = 1,
) -> Array:
    """Add columns of patches into images, as ``torch.nn.functional.fold`` does.

    This is the adjoint of `im2col`, and its inverse where patches tile the image.

    Parameters
    ----------
    cols : array_like
        Shape (N, C * KH * KW, L) or (C * KH * KW, L).
    output_size : int or (int, int)
        The height and width of the images.
    kernel_size, stride, padding, dilation
        As for `im2col`.

    Returns
    -------
    ndarray
        Shape (N, C, H, W), without N if `cols` has none. It has the dtype of `cols`, so integers
        wrap around and bools are or-ed, as in ``np.add``.

    Examples
    --------
    >>> tk.col2im(np.ones((4, 2), int), (2, 3), 2)
    array([[[1, 2, 1],
            [1, 2, 1]]])
    """
    cols = kernel_operand("cols", cols)
    window = Window.checked(kernel_size, stride, padding, dilation)
    size = pair("output_size", output_size, 0)
    height, width = window.output_size(size)
    if cols.ndim not in (2, 3):
        raise ValueError(
            f"cols must have shape (N, C * KH * KW, L) or (C * KH * KW, L), got {cols.shape}"
        )
    channels, left_over = divmod(cols.shape[-2], window.taps)
    if left_over:
        raise ValueError(
            f"cols has {cols.shape[-2]} rows, which is not a multiple of the {window.taps} pixels "
            f"of kernel_size {window.kernel}"
        )
    if cols.shape[-1] != height * width:
        raise ValueError(
            f"cols has {cols.shape[-1]} columns, but output_size {size} has "
            f"{height} x {width} = {height * width} patches"
        )

    dtype = cols.dtype
    if dtype.kind == "b":
        cols = cols.astype(np.min_scalar_type(window.taps))  # A count that cannot wrap to zero.
    elif dtype == np.float16:
        cols = memory.allocate_with(cols.astype, np.float32)
    out = new_result((*cols.shape[:-2], channels, *size), cols.dtype)
    if out.size:
        images = out.reshape(-1, channels, *size)
        planes = cols.reshape(-1, channels, *window.kernel, height, width)
        if dtype.kind == "i":
            images, planes = _bits(images), _bits(planes)
        fold(planes, images, window)
    return out.astype(dtype, copy=False)
