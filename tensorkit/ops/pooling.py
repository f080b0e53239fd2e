"""Max and average pooling, and their gradients."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array
from tensorkit._core.declarations import Kind
from tensorkit._core.routing import declare, dispatched
from tensorkit._core.threads import threads_for
from tensorkit._core.windows import (
    PairLike,
    Window,
    as_images,
    as_numbers,
    new_result,
    run_in_bands,
    run_in_slices,
)
from tensorkit._kernels import conv as kernels
from tensorkit._kernels import memory
from tensorkit._kernels.conv import try_pool
from tensorkit.ops.reductions import mean

__all__ = ["avg_pool2d", "max_pool2d"]

# Tuned with benchmarks/bench_patches.py.
_MANY_TAPS = 256
_LONG_ROW = 128


def pooling_window(
    shape: tuple[int, ...], kernel_size: PairLike, stride: PairLike | None, padding: PairLike
) -> Window:
    """A window that holds a pixel wherever it stands on images of `shape`."""
    window = Window.checked(kernel_size, kernel_size if stride is None else stride, padding)
    if 2 * window.before[0] > window.kernel[0] or 2 * window.before[1] > window.kernel[1]:
        raise ValueError(
            f"padding {window.before} must be at most half of kernel_size {window.kernel}"
        )
    if 0 in shape[-2:]:
        raise ValueError(f"x has no pixels to pool: its images are {shape[-2]} x {shape[-1]}")
    return window


def _widened(images: Array) -> Array:
    """float16 is computed in float32."""
    return memory.allocate_with(images.astype, np.float32) if images.dtype == np.float16 else images


def _pool(
    x: ArrayLike, kernel_size: PairLike, stride: PairLike | None, padding: PairLike, average: bool
) -> Array:
    images, batched = as_images("x", x)
    shape, dtype = images.shape, images.dtype
    window = pooling_window(shape, kernel_size, stride, padding)
    if average and dtype.kind != "f":
        dtype = np.dtype(np.float64)
    result = new_result(shape[not batched : 2] + window.output_size(shape[2:]), dtype)
    images, out = as_numbers(images), result if batched else result[None]
    if out.size and (
        _suits_rows(images, window, average)
        or not try_pool(images, out, average, window, threads_for)
    ):
        _pool_by_rows(images, out, window, average)
    return result


def _suits_rows(images: Array, window: Window, average: bool) -> bool:
    """Whether reducing down and then along each row beats vectors across the channels.

    The two add in different orders, so the choice for an average ignores the layout.
    """
    return window.taps >= _MANY_TAPS or (
        not average and images.shape[3] >= _LONG_ROW and images.strides[3] == images.itemsize
    )


def _pool_by_rows(images: Array, out: Array, window: Window, average: bool) -> None:
    n, channels, height, width = out.shape
    if average and images.dtype != out.dtype:
        images = memory.allocate_with(images.astype, out.dtype)
    if average and window.kernel == images.shape[2:] and window.before == (0, 0):
        with np.errstate(all="ignore"):  # As quiet as the kernel.
            out[..., 0, 0] = mean(images.reshape(n, channels, -1), axis=-1)
        return
    source = _widened(images)
    target = out if source.dtype == out.dtype else memory.empty(out.shape, source.dtype)
    work = n * channels * height * (images.shape[3] * window.kernel[0] + width * window.kernel[1])
    run_in_bands(kernels.pool, n * channels, height, work, source, target, average, window)
    if target is not out:
        out[...] = target


@declare(Kind.IMAGE, image_rank=2)
def max_pool2d(
    x: ArrayLike, kernel_size: PairLike, stride: PairLike | None = None, padding: PairLike = 0
) -> Array:
    """Take the maximum of each window. A NaN wins, and padding never does.

    Parameters
    ----------
    x : array_like
        Images of shape (N, C, H, W), or one of shape (C, H, W), with any strides.
    kernel_size : int or (int, int)
        The height and width of a window.
    stride : int or (int, int), optional
        The distance between windows; `kernel_size` by default.
    padding : int or (int, int), default 0
        How far windows reach past both sides of the image; at most half of `kernel_size`.

    Returns
    -------
    ndarray
        Shape (N, C, OH, OW), without N if `x` has none, and the dtype of `x`.

    Examples
    --------
    >>> tk.max_pool2d(np.arange(8).reshape(1, 2, 4), 2)
    array([[[5, 7]]])
    """
    return _pool(x, kernel_size, stride, padding, average=False)


@declare(Kind.IMAGE, image_rank=2)
def avg_pool2d(
    x: ArrayLike, kernel_size: PairLike, stride: PairLike | None = None, padding: PairLike = 0
) -> Array:
    """Take the mean of each window. Padding counts as zeros.

    Parameters
    ----------
    x, kernel_size, stride, padding
        As for `max_pool2d`.

    Returns
    -------
    ndarray
        Shape (N, C, OH, OW), without N if `x` has none. Floats keep their dtype; integers and
        bools give float64, as in ``np.mean``.

    Examples
    --------
    >>> tk.avg_pool2d(np.arange(8).reshape(1, 2, 4), 2)
    array([[[2.5, 4.5]]])
    """
    return _pool(x, kernel_size, stride, padding, average=True)


def _checked_gradient(grad: Array, shape: tuple[int, ...], window: Window) -> Array:
    expected = (*shape[:-2], *window.output_size(shape[-2:]))
    if grad.shape != expected:
        raise ValueError(f"grad has shape {grad.shape}, but the result has shape {expected}")
    return _widened(as_images("grad", grad)[0])


@dispatched
def max_pool2d_gradient(
    grad: Array, x: Array, kernel_size: PairLike, stride: PairLike | None, padding: PairLike
) -> Array:
    """The gradient of `max_pool2d` at the floats `x`. A window's first maximum takes it all."""
    window = pooling_window(x.shape, kernel_size, stride, padding)
    images = _widened(as_images("x", x)[0])
    grad = _checked_gradient(grad, x.shape, window).astype(images.dtype, copy=False)
    out = memory.empty(images.shape, images.dtype)
    n_planes, work = out.shape[0] * out.shape[1], out.size + 4 * grad.size * window.taps
    run_in_slices(kernels.max_pool_gradient, n_planes, work, grad, images, out, window)
    return out.reshape(x.shape)


@dispatched
def avg_pool2d_gradient(
    grad: Array,
    input_shape: tuple[int, ...],
    kernel_size: PairLike,
    stride: PairLike | None,
    padding: PairLike,
) -> Array:
    """The gradient of `avg_pool2d` with respect to images of `input_shape`."""
    window = pooling_window(input_shape, kernel_size, stride, padding)
    grad = _checked_gradient(grad, input_shape, window)
    out = memory.empty((*grad.shape[:2], *input_shape[-2:]), grad.dtype)
    n_planes, work = out.shape[0] * out.shape[1], out.size + grad.size * window.taps
    run_in_slices(kernels.avg_pool_gradient, n_planes, work, grad, out, window)
    return out.reshape(input_shape)
