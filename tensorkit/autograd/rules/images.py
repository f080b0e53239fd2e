"""Rules for patches, pooling and convolution."""

from functools import partial

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.windows import PairLike, Window
from tensorkit.autograd.absorbing import absorbing
from tensorkit.autograd.rules.registry import Pullback, Pullbacks, defvjp
from tensorkit.autograd.tape import summed
from tensorkit.ops import conv, pooling
from tensorkit.ops.patches import col2im, im2col, im2row

_of_input = absorbing(conv.conv2d_input_gradient)
_of_weight = absorbing(conv.conv2d_weight_gradient)


@defvjp(im2col)
def _im2col(result: Array, x: Array, *window: PairLike, **named: PairLike) -> Pullback:
    size = x.shape[-2:]
    return lambda grad: col2im(grad, size, *window, **named)


@defvjp(im2row)
def _im2row(result: Array, x: Array, *window: PairLike, **named: PairLike) -> Pullback:
    fold = _im2col(result, x, *window, **named)
    return lambda grad: fold(grad.swapaxes(-1, -2))


@defvjp(col2im)
def _col2im(
    result: Array, cols: Array, output_size: PairLike, *window: PairLike, **named: PairLike
) -> Pullback:
    return lambda grad: im2col(grad, *window, **named)


def _pooling(
    averages: bool,
    result: Array,
    x: Array,
    kernel_size: PairLike,
    stride: PairLike | None = None,
    padding: PairLike = 0,
) -> Pullback:
    shape, window = x.shape, (kernel_size, stride, padding)
    if averages:
        return lambda grad: pooling.avg_pool2d_gradient(grad, shape, *window)
    return lambda grad: pooling.max_pool2d_gradient(grad, x, *window)


defvjp(pooling.max_pool2d)(partial(_pooling, False))
defvjp(pooling.avg_pool2d)(partial(_pooling, True))


def _of_bias(grad: Array) -> Array:
    """One row for each pixel, which the tape sums as if the bias had been broadcast."""
    if grad.ndim == 4 and grad.itemsize > 2:  # Whole images are the quickest to add.
        grad = summed(grad, (0,))
    return np.moveaxis(grad, -3, -1)


def _as_row(signals: Array) -> Array:
    return signals[..., None, :]


@defvjp(conv.conv2d, n_operands=3)
def _conv2d(
    result: Array,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: PairLike = 1,
    padding: conv.Padding = 0,
    dilation: PairLike = 1,
    groups: int = 1,
) -> tuple[Pullback, Pullback, Pullback]:
    x_shape, weight_shape, geometry = x.shape, weight.shape, (stride, padding, dilation, groups)
    return (
        lambda grad: _of_input(grad, weight, x_shape, *geometry),
        lambda grad: _of_weight(grad, x, weight_shape, *geometry),
        _of_bias,
    )


@defvjp(conv.conv1d, n_operands=3)
def _conv1d(
    result: Array,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: PairLike = 1,
    padding: PairLike = 0,
    dilation: PairLike = 1,
    groups: int = 1,
) -> Pullbacks:
    geometry = conv.row_geometry(stride, padding, dilation)
    of_x, of_weight, _ = _conv2d(result, _as_row(x), _as_row(weight), bias, *geometry, groups)
    return (
        lambda grad: of_x(_as_row(grad))[..., 0, :],
        lambda grad: of_weight(_as_row(grad))[..., 0, :],
        lambda grad: _of_bias(_as_row(grad)),
    )


@defvjp(conv.conv_transpose2d, n_operands=3)
def _conv_transpose2d(
    result: Array,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: PairLike = 1,
    padding: PairLike = 0,
    output_padding: PairLike = 0,
    groups: int = 1,
    dilation: PairLike = 1,
) -> Pullbacks:
    weight_shape, geometry = weight.shape, (stride, padding, dilation, groups)
    height, width = x.shape[-2:]
    # An output_padding as large as the stride makes room for windows that `x` has no pixel for.
    window = Window.checked(weight_shape[2:], stride, padding, dilation)
    rows, columns = window.output_size(result.shape[-2:])
    margins = [(0, 0)] * (x.ndim - 2) + [(0, rows - height), (0, columns - width)]

    def of_weight(grad: Array) -> Array:
        pixels = x if (rows, columns) == (height, width) else np.pad(x, margins)
        return _of_weight(pixels, grad, weight_shape, *geometry)

    return (
        lambda grad: absorbing(conv.conv2d)(grad, weight, None, *geometry)[..., :height, :width],
        of_weight,
        _of_bias,
    )
