"""Convolution in one and two dimensions, its transpose and its gradients."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Literal, NamedTuple, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array, DType, as_array, behaved
from tensorkit._core.caches import cached_per_layout
from tensorkit._core.declarations import Kind
from tensorkit._core.routing import declare, dispatched
from tensorkit._core.threads import threads_for
from tensorkit._core.windows import (
    PairLike,
    Window,
    as_images,
    as_numbers,
    kernel_operand,
    new_result,
    pair,
)
from tensorkit._kernels.conv import convolve, correlate
from tensorkit.ops.linalg import accumulator, matmul
from tensorkit.ops.patches import fold, im2row

__all__ = ["conv1d", "conv2d", "conv_transpose2d"]

Padding: TypeAlias = PairLike | Literal["same", "valid"]

_FEW_PIXELS = 1024


def convolution_window(
    kernel: Sequence[int], stride: PairLike, padding: Padding, dilation: PairLike
) -> Window:
    """The window that `conv2d` slides, whose padding may be given by name."""
    if not isinstance(padding, str):
        return Window.checked(kernel, stride, padding, dilation)
    window = Window.checked(kernel, stride, 0, dilation)
    if padding == "valid":
        return window
    if padding != "same":
        raise ValueError(f"padding must be 'same', 'valid' or a number of zeros, got {padding!r}")
    if window.stride != (1, 1):
        raise ValueError(f"padding='same' needs a stride of 1, got {max(window.stride)}")
    return window.padded_to_same()


def _checked_weight(weight: ArrayLike, layout: str) -> Array:
    array = kernel_operand("weight", weight)
    if array.ndim != 4:
        raise ValueError(f"weight must have shape ({layout}, kh, kw), got {array.shape}")
    return array


def _checked_groups(groups: SupportsIndex, channels: int, weight_shape: Sequence[int]) -> int:
    groups = operator.index(groups)
    if groups < 1:
        raise ValueError(f"groups must be at least 1, got {groups}")
    if channels % groups or weight_shape[0] % groups:
        raise ValueError(
            f"groups={groups} must divide both the {channels} channels of x and the first axis "
            f"of weight, which has shape {weight_shape}"
        )
    return groups


def _groups_of_filters(groups: SupportsIndex, channels: int, weight_shape: Sequence[int]) -> int:
    groups = _checked_groups(groups, channels, weight_shape)
    if channels != weight_shape[1] * groups:
        raise ValueError(
            f"weight of shape {weight_shape} with groups={groups} needs "
            f"{weight_shape[1] * groups} channels, but x has {channels}"
        )
    return groups


def _checked_bias(bias: ArrayLike | None, outputs: int) -> Array | None:
    if bias is None:
        return None
    array = kernel_operand("bias", bias)
    if array.shape != (outputs,):
        raise ValueError(f"bias must have shape ({outputs},), one per output, got {array.shape}")
    return array


def _result_dtype(a: Array, b: Array, bias: Array | None = None) -> DType:
    dtype = np.result_type(a, b) if bias is None else np.result_type(a, b, bias)
    if dtype.kind == "b":
        raise TypeError("cannot convolve arrays that all have dtype bool; make one a number")
    return dtype


def _convolve(
    x: Array, weight: Array, bias: Array | None, out: Array, window: Window, groups: int
) -> None:
    sums = accumulator(out.dtype)
    weight = behaved(np.ascontiguousarray(weight, sums))
    bias = None if bias is None else behaved(np.ascontiguousarray(bias, sums))
    convolve(x, weight, bias, out, window, groups, threads_for)


@cached_per_layout
def _checked_layer(
    arrays: Sequence[Array],
    stride: PairLike,
    padding: Padding,
    dilation: PairLike,
    groups: SupportsIndex,
) -> tuple[Window, int, tuple[int, ...], DType]:
    """The window, groups, and result's shape and dtype, for `x`, `weight` and any `bias`."""
    images, _ = as_images("x", arrays[0])
    weight = _checked_weight(arrays[1], "O, C / groups")
    groups = _groups_of_filters(groups, images.shape[1], weight.shape)
    bias = _checked_bias(arrays[2] if arrays[2:] else None, len(weight))
    window = convolution_window(weight.shape[2:], stride, padding, dilation)
    shape = len(images), len(weight), *window.output_size(images.shape[2:])
    return window, groups, shape, _result_dtype(images, weight, bias)


@declare(Kind.IMAGE, image_rank=3)
def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PairLike = 1,
    padding: Padding = 0,
    dilation: PairLike = 1,
    groups: SupportsIndex = 1,
) -> Array:
    """Cross-correlate images with a bank of filters, as PyTorch's ``conv2d``.

    Parameters
    ----------
    x : array_like
        Images of shape (N, C, H, W) or (C, H, W), with any strides.
    weight : array_like
        Filters of shape (O, C / groups, kh, kw).
    bias : array_like, optional
        Of shape (O,).
    stride, dilation : int or pair of ints, default 1
        The steps between windows, and between the taps of a window.
    padding : int, pair of ints, "valid" or "same", default 0
        Zeros on each side. "same" keeps the image's size, and needs a stride of 1.
    groups : int, default 1
        Splits the channels and the filters into independent convolutions.

    Returns
    -------
    ndarray
        Of shape (N, O, OH, OW) or (O, OH, OW), and of the operands' promoted dtype.

    Examples
    --------
    >>> tk.conv2d(np.arange(9.0).reshape(1, 3, 3), np.ones((1, 1, 2, 2)))
    array([[[ 8., 12.],
            [20., 24.]]])
    """
    arrays = [as_array(x), as_array(weight)]
    if bias is not None:
        arrays.append(as_array(bias))
    window, groups, shape, dtype = _checked_layer(arrays, stride, padding, dilation, groups)
    out = new_result(shape, dtype)
    images, batched = as_numbers(behaved(arrays[0])), arrays[0].ndim == 4
    bias = None if bias is None else arrays[2]
    _convolve(images if batched else images[None], arrays[1], bias, out, window, groups)
    return out if batched else out[0]


def _single(name: str, value: PairLike, least: int) -> int:
    """As in PyTorch, the int may come in a sequence of one."""
    (number,) = value if np.iterable(value) and len(value) == 1 else [value]
    if np.iterable(number) or not isinstance(number, SupportsIndex):
        raise TypeError(f"{name} must be an int, got {value!r}")
    return pair(name, number, least)[1]


def row_geometry(
    stride: PairLike, padding: Padding, dilation: PairLike
) -> tuple[PairLike, Padding, PairLike]:
    """The arguments of `conv1d`, as those of a `conv2d` on images of one row."""
    return (
        (1, _single("stride", stride, 1)),
        padding if isinstance(padding, str) else (0, _single("padding", padding, 0)),
        (1, _single("dilation", dilation, 1)),
    )


@declare(Kind.IMAGE, image_rank=2)
def conv1d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PairLike = 1,
    padding: Padding = 0,
    dilation: PairLike = 1,
    groups: SupportsIndex = 1,
) -> Array:
    """Cross-correlate signals with a bank of filters, as PyTorch's ``conv1d``.

    Parameters
    ----------
    x : array_like
        Signals of shape (N, C, L) or (C, L), with any strides.
    weight : array_like
        Filters of shape (O, C / groups, k).
    bias : array_like, optional
        Of shape (O,).
    stride, dilation : int, default 1
        The steps between windows, and between the taps of a window.
    padding : int, "valid" or "same", default 0
        Zeros at each end. "same" keeps the signal's length, and needs a stride of 1.
    groups : int, default 1
        Splits the channels and the filters into independent convolutions.

    Returns
    -------
    ndarray
        Of shape (N, O, OL) or (O, OL), and of the operands' promoted dtype.

    Examples
    --------
    >>> tk.conv1d([[1, 4, 9, 16]], [[[-1, 1]]])
    array([[3, 5, 7]])
    """
    x, weight = kernel_operand("x", x), kernel_operand("weight", weight)
    if x.ndim not in (2, 3):
        raise ValueError(f"x must have shape (N, C, L) or (C, L), got {x.shape}")
    if weight.ndim != 3:
        raise ValueError(f"weight must have shape (O, C / groups, k), got {weight.shape}")
    groups = _groups_of_filters(groups, x.shape[-2], weight.shape)
    geometry = row_geometry(stride, padding, dilation)
    if not weight.shape[2]:
        raise ValueError(f"weight of shape {weight.shape} has no taps")
    window = convolution_window((1, weight.shape[2]), *geometry)
    if window.span[1] > (padded := x.shape[-1] + window.before[1] + window.after[1]):
        raise ValueError(
            f"{weight.shape[2]} taps with dilation {window.dilation[1]} span {window.span[1]}, "
            f"more than the signal's length of {x.shape[-1]}, which is {padded} with its padding"
        )
    return conv2d(x[..., None, :], weight[:, :, None], bias, *geometry, groups)[..., 0, :]


class _Phase(NamedTuple):
    """Along one axis, the `pixels` of a transposed convolution that the same `taps` reach.

    They are an ordinary convolution at stride 1, with those taps in reverse.
    """

    pixels: slice
    taps: slice
    dilation: int
    before: int


def _phases(kernel: int, stride: int, dilation: int, padding: int) -> Iterator[_Phase]:
    period = stride // math.gcd(stride, dilation)
    for last_tap in range(max(kernel - period, 0), kernel):
        before, first_pixel = divmod(last_tap * dilation - padding, stride)
        pixels, taps = slice(first_pixel, None, stride), slice(last_tap, None, -period)
        yield _Phase(pixels, taps, period * dilation // stride, before)


def _contiguous(filters: Array) -> Array:
    """Each filter is one patch. NumPy's copy is several times slower on axes this short."""
    return im2row(filters, filters.shape[2:]).reshape(filters.shape)


def _convolve_transposed(
    x: Array, weight: Array, bias: Array | None, size: Sequence[int], window: Window, groups: int
) -> Array:
    """Spread `x` over images of `size`, without multiplying by the zeros between its pixels."""
    out = new_result((len(x), groups * weight.shape[1], *size), _result_dtype(x, weight, bias))
    # Few pixels do not repay rearranging the weights for each phase. Phases also multiply the
    # weights by padding, which would spread a NaN or infinity.
    few = len(weight) if window.stride == (1, 1) else max(len(weight), _FEW_PIXELS)
    by_columns = groups * x[:, :1].size <= few or not np.isfinite(weight).all()
    spread = _spread_by_columns if by_columns and out.size and x.size else _spread_by_phases
    spread(as_numbers(x), weight, bias, out, window, groups)
    return out


def _spread_by_columns(
    x: Array, weight: Array, bias: Array | None, out: Array, window: Window, groups: int
) -> None:
    """Multiply each pixel by all the filters, and add up the patches."""
    n, channels, height, width = x.shape
    sums = accumulator(out.dtype)
    pixels = x.swapaxes(0, 1).astype(sums, order="C").reshape(groups, channels // groups, -1)
    filters = weight.astype(sums, copy=False).reshape(groups, channels // groups, -1)
    cols = matmul(filters.mT, pixels).reshape(out.shape[1], *window.kernel, n, height, width)
    images = out if out.dtype == sums else new_result(out.shape, sums)
    fold(cols.transpose(3, 0, 1, 2, 4, 5), images, window)
    with np.errstate(all="ignore"):  # As quiet as the kernels.
        if bias is not None:
            images += bias.astype(sums)[:, None, None]
        np.copyto(out, images, "unsafe")


def _spread_by_phases(
    x: Array, weight: Array, bias: Array | None, out: Array, window: Window, groups: int
) -> None:
    channels, outputs = len(weight) // groups, weight.shape[1]
    down, across = (
        list(_phases(*geometry))
        for geometry in zip(
            window.kernel, window.stride, window.dilation, window.before, strict=True
        )
    )
    if (len(down), len(across)) != window.stride:  # No tap reaches some of the pixels.
        out[...] = 0 if bias is None else bias[:, None, None]
    filters = weight.reshape(groups, channels, outputs, *window.kernel).swapaxes(1, 2)
    for rows, columns in product(down, across):
        taps = filters[..., rows.taps, columns.taps]
        phase = window._replace(
            kernel=taps.shape[3:],
            stride=(1, 1),
            dilation=(rows.dilation, columns.dilation),
            before=(rows.before, columns.before),
        )
        taps = _contiguous(taps.reshape(groups * outputs, *taps.shape[2:]))
        _convolve(x, taps, bias, out[..., rows.pixels, columns.pixels], phase, groups)


@declare(Kind.IMAGE, image_rank=3)
def conv_transpose2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PairLike = 1,
    padding: PairLike = 0,
    output_padding: PairLike = 0,
    groups: SupportsIndex = 1,
    dilation: PairLike = 1,
) -> Array:
    """The transpose of `conv2d`, as PyTorch's ``conv_transpose2d``.

    Each pixel of `x` adds a scaled copy of its filters to the result.

    Parameters
    ----------
    x : array_like
        Images of shape (N, C, H, W) or (C, H, W), with any strides.
    weight : array_like
        Filters of shape (C, O / groups, kh, kw).
    bias : array_like, optional
        Of shape (O,).
    stride, padding, groups, dilation
        Those of the `conv2d` that is transposed, so `padding` crops the result.
    output_padding : int or pair of ints, default 0
        Extra rows and columns at the end of the result. Less than `stride` or `dilation`.

    Returns
    -------
    ndarray
        Of shape (N, O, OH, OW) or (O, OH, OW), where
        ``OH = (H - 1) * stride - 2 * padding + dilation * (kh - 1) + output_padding + 1``.

    Examples
    --------
    >>> tk.conv_transpose2d([[[1, 2]]], np.ones((1, 1, 2, 2), int), stride=2)
    array([[[1, 1, 2, 2],
            [1, 1, 2, 2]]])
    """
    images, batched = as_images("x", x)
    weight = _checked_weight(weight, "C, O / groups")
    if images.shape[1] != len(weight):
        raise ValueError(
            f"weight of shape {weight.shape} needs {len(weight)} channels, "
            f"but x has {images.shape[1]}"
        )
    groups = _checked_groups(groups, images.shape[1], weight.shape)
    bias = _checked_bias(bias, weight.shape[1] * groups)
    window = Window.checked(weight.shape[2:], stride, padding, dilation)
    extra = pair("output_padding", output_padding, 0)
    if any(extra[axis] >= max(window.stride[axis], window.dilation[axis]) for axis in (0, 1)):
        raise ValueError(
            f"output_padding {extra} must be less than stride {window.stride} "
            f"or dilation {window.dilation}"
        )
    size = [
        (n - 1) * window.stride[axis] + window.span[axis] + extra[axis] - 2 * window.before[axis]
        for axis, n in enumerate(images.shape[2:])
    ]
    if min(*size, *images.shape[2:]) < 1:
        raise ValueError(
            f"x of shape {images.shape[1:]} with padding {window.before} leaves an empty result"
        )
    window.output_size(size)  # Refuses sizes that would overflow.
    out = _convolve_transposed(images, weight, bias, size, window, groups)
    return out if batched else out[0]


@dispatched
def conv2d_input_gradient(
    grad: ArrayLike,
    weight: ArrayLike,
    input_shape: Sequence[int],
    stride: PairLike,
    padding: Padding,
    dilation: PairLike,
    groups: SupportsIndex,
) -> Array:
    """The gradient of `x`, given `grad`: that of a `conv2d` that took these arguments."""
    grads, batched = as_images("grad", grad)
    weight = kernel_operand("weight", weight)
    window = convolution_window(weight.shape[2:], stride, padding, dilation)
    groups = operator.index(groups)
    _check_gradient(grads, input_shape, weight.shape, window, groups)
    out = _convolve_transposed(grads, weight, None, input_shape[-2:], window, groups)
    return out if batched else out[0]


@dispatched
def conv2d_weight_gradient(
    grad: ArrayLike,
    x: ArrayLike,
    weight_shape: Sequence[int],
    stride: PairLike,
    padding: Padding,
    dilation: PairLike,
    groups: SupportsIndex,
) -> Array:
    """The gradient of `weight`, given `grad`: that of a `conv2d` that took these arguments."""
    grads, images = as_images("grad", grad)[0], as_images("x", x)[0]
    window = convolution_window(weight_shape[2:], stride, padding, dilation)
    groups = operator.index(groups)
    _check_gradient(grads, images.shape, weight_shape, window, groups)
    out = new_result(tuple(weight_shape), _result_dtype(grads, images))
    images, grads = as_numbers(images), as_numbers(grads)
    correlate(images, grads, out, window, groups, threads_for)
    return out


def _check_gradient(
    grads: Array, x_shape: Sequence[int], weight_shape: Sequence[int], window: Window, groups: int
) -> None:
    *batch, channels, height, width = x_shape
    shape = math.prod(batch), weight_shape[0], *window.output_size((height, width))
    if grads.shape != shape or channels != weight_shape[1] * groups or weight_shape[0] % groups:
        raise ValueError(
            f"grad of shape {grads.shape} does not come from x of shape {tuple(x_shape)} and "
            f"weight of shape {tuple(weight_shape)} with groups={groups}"
        )
