"""Rules for patches, pooling and convolution."""

from typing import Any

from tensorkit._core.arrays import Array
from tensorkit.autograd.rules.registry import Pullback, defvjp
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
