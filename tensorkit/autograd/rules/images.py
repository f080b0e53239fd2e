"""Rules for patches, pooling and convolution."""

from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.windows import Window
from tensorkit.autograd.rules.registry import Pullback, Pullbacks, defvjp
from tensorkit.ops.conv import conv2d, conv2d_input_gradient, conv2d_weight_gradient
from tensorkit.ops.patches import col2im, im2col
from tensorkit.ops.pooling import avg_pool2d_gradient, max_pool2d_gradient


@defvjp("im2col")
def _im2col(
    result: Array, x: Array, kernel_size: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1
) -> Pullback:
    size = x.shape[-2:]
    return lambda grad: col2im(grad, size, kernel_size, stride, padding, dilation)


@defvjp("im2row")
def _im2row(
    result: Array, x: Array, kernel_size: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1
) -> Pullback:
    fold = _im2col(result, x, kernel_size, stride, padding, dilation)
    return lambda grad: fold(grad.swapaxes(-1, -2))


@defvjp("col2im")
def _col2im(
    result: Array,
    cols: Array,
    output_size: Any,
    kernel_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
) -> Pullback:
    return lambda grad: im2col(grad, kernel_size, stride, padding, dilation)


@defvjp("max_pool2d")
def _max_pool2d(
    result: Array, x: Array, kernel_size: Any, stride: Any = None, padding: Any = 0
) -> Pullback:
    return lambda grad: max_pool2d_gradient(grad, x, kernel_size, stride, padding)


@defvjp("avg_pool2d")
def _avg_pool2d(
    result: Array, x: Array, kernel_size: Any, stride: Any = None, padding: Any = 0
) -> Pullback:
    shape = x.shape
    return lambda grad: avg_pool2d_gradient(grad, shape, kernel_size, stride, padding)


def _of_bias(grad: Array) -> Array:
    return np.moveaxis(grad, -3, -1)  # As if the bias had been broadcast along the other axes.


@defvjp("conv2d", n_operands=3)
def _conv2d(
    result: Array,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Pullbacks:
    x_shape, weight_shape, geometry = x.shape, weight.shape, (stride, padding, dilation, groups)
    return (
        lambda grad: conv2d_input_gradient(grad, weight, x_shape, *geometry),
        lambda grad: conv2d_weight_gradient(grad, x, weight_shape, *geometry),
        _of_bias,
    )


@defvjp("conv_transpose2d", n_operands=3)
def _conv_transpose2d(
    result: Array,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Pullbacks:
    weight_shape, geometry = weight.shape, (stride, padding, dilation, groups)
    height, width = x.shape[-2:]
    # An output_padding as large as the stride makes room for windows that `x` has no pixel for.
    window = Window.checked(weight_shape[2:], stride, padding, dilation)
    rows, columns = window.output_size(result.shape[-2:])
    margins = [(0, 0)] * (x.ndim - 2) + [(0, rows - height), (0, columns - width)]

    def of_weight(grad: Array) -> Array:
        pixels = x if (rows, columns) == (height, width) else np.pad(x, margins)
        return conv2d_weight_gradient(pixels, grad, weight_shape, *geometry)

    return (
        lambda grad: conv2d(grad, weight, None, *geometry)[..., :height, :width],
        of_weight,
        _of_bias,
    )
