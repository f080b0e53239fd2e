"""Patches, pooling and convolution, in slices and matrix products that any array offers."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit._core.declarations import Operation
from tensorkit._core.windows import Window
from tensorkit.interop.bound_call import BoundCall, blank
from tensorkit.lanes.engines.device import first_extreme
from tensorkit.lanes.tracer.values import Shape
from tensorkit.ops import conv, pooling
from tensorkit.ops.conv import convolution_window
from tensorkit.ops.patches import col2im, im2col, im2row
from tensorkit.ops.pooling import pooling_window

Settings: TypeAlias = dict[str, Any]

_geometry = itemgetter("stride", "padding", "dilation")


def _taps(window: Window, positions: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """For each tap of the kernel, the pixels of the padded image that it meets."""
    down, across = (
        [slice(tap * gap, tap * gap + (n - 1) * step + 1, step) for tap in range(taps)]
        for taps, step, gap, n in zip(*window[:3], positions, strict=True)
    )
    return product([...], down, across)


def _canvas(like: Array, shape: Sequence[int], window: Window, fill: float) -> tuple[Array, Array]:
    """Padded images, and the view of `shape` within them."""
    (top, left), (bottom, right), (*stack, height, width) = window.before, window.after, shape
    size = (top + height + bottom, left + width + right)
    canvas = np.full_like(like, fill, order="C", shape=(*stack, *size))
    return canvas, canvas[..., top : top + height, left : left + width]


def _unfold(x: Array, window: Window, fill: float = 0) -> Array:
    """(..., H, W) to (..., taps, rows, columns)."""
    canvas, inside = _canvas(x, x.shape, window, fill)
    inside[...] = x
    return np.stack([canvas[tap] for tap in _taps(window, window.output_size(x.shape[-2:]))], -3)


def _fold(patches: Array, size: Sequence[int], window: Window) -> Array:
    """The adjoint of `_unfold`."""
    canvas, inside = _canvas(patches, (*patches.shape[:-3], *size), window, 0)
    for n, tap in enumerate(_taps(window, patches.shape[-2:])):
        pixels = canvas[tap]
        pixels += patches[..., n, :, :]
    return inside.copy()


def _matrices(array: Array, depth: int, groups: int) -> Array:
    """The last `depth` dimensions as a matrix per group, with a column per position."""
    return array.reshape(*array.shape[:-depth], groups, -1, array.shape[-2] * array.shape[-1])


def _filters(weight: Array, groups: int) -> Array:
    return weight.reshape(groups, len(weight) // groups, -1)


def _spread(x: Array, weight: Array, size: Sequence[int], window: Window, groups: int) -> Array:
    """The adjoint of a convolution."""
    patches = _filters(weight, groups).swapaxes(1, 2) @ _matrices(x, 3, groups)
    return _fold(patches.reshape(*x.shape[:-3], -1, window.taps, *x.shape[-2:]), size, window)


def _lowest(dtype: DType) -> float:
    return -np.inf if dtype.kind == "f" else False if dtype.kind == "b" else np.iinfo(dtype).min


def run(call: BoundCall, x: Array) -> Any:
    """The host's operation, on a batch of no images, checks the arguments and shapes the result."""
    settings, declared = call.settings, call.declared
    is_pooling = "weight" not in settings and not declared.image_dims  # Each channel is its own.
    depth = declared.image_rank + is_pooling
    filters = {k: settings[k] for k in ("weight", "bias") if settings.get(k) is not None}
    no_images = blank(x, (0, *x.shape[-depth:]) if x.ndim - depth in (0, 1) else x.shape)
    probe = call.probe([no_images], **{k: blank(v, v.shape) for k, v in filters.items()})
    shape, dtype = x.shape[:-depth] + probe.shape[1:], probe.dtype
    if not (x.size and all(shape)):
        result = np.zeros(shape, dtype, like=x)
    else:
        result = _FORMS[call.operation](x.astype(dtype, copy=False), shape, settings)
    return result + filters["bias"].reshape(-1, *[1] * (depth - 1)) if "bias" in filters else result


def _conv2d(x: Array, shape: Shape, settings: Settings) -> Array:
    weight, groups = settings["weight"].astype(x.dtype, copy=False), settings["groups"]
    window = convolution_window(weight.shape[2:], *_geometry(settings))
    return (_filters(weight, groups) @ _matrices(_unfold(x, window), 4, groups)).reshape(shape)


def _conv1d(x: Array, shape: Shape, settings: Settings) -> Array:
    stride, padding, dilation = conv.row_geometry(*_geometry(settings))
    rows: Settings = {"stride": stride, "padding": padding, "dilation": dilation}
    rows["weight"] = settings["weight"][:, :, None]
    return _conv2d(x[..., None, :], shape, settings | rows)


def _conv_transpose2d(x: Array, shape: Shape, settings: Settings) -> Array:
    weight = settings["weight"].astype(x.dtype, copy=False)
    window = convolution_window(weight.shape[2:], *_geometry(settings))
    return _spread(x, weight, shape[-2:], window, settings["groups"])


def _max_pool2d(x: Array, shape: Shape, settings: Settings) -> Any:
    return _unfold(x, pooling_window(x.shape, **settings), _lowest(x.dtype)).max(axis=-3)


def _avg_pool2d(x: Array, shape: Shape, settings: Settings) -> Any:
    return _unfold(x, pooling_window(x.shape, **settings)).mean(axis=-3)


def _im2col(x: Array, shape: Shape, settings: Settings) -> Array:
    window = Window.checked(settings["kernel_size"], *_geometry(settings))
    return _matrices(_unfold(x, window), 4, 1)[..., 0, :, :]


def _col2im(x: Array, shape: Shape, settings: Settings) -> Array:
    window = Window.checked(settings["kernel_size"], *_geometry(settings))
    patches = x.reshape(*shape[:-2], window.taps, *window.output_size(shape[-2:]))
    return _fold(patches, shape[-2:], window)


def conv2d_input_gradient(grad: Array, weight: Array, input_shape: Shape, *geometry: Any) -> Array:
    window = convolution_window(weight.shape[2:], *geometry[:3])
    return _spread(grad, weight, input_shape[-2:], window, geometry[3])


def conv2d_weight_gradient(grad: Array, x: Array, weight_shape: Shape, *geometry: Any) -> Any:
    window = convolution_window(weight_shape[2:], *geometry[:3])
    patches = _matrices(_unfold(x, window), 4, geometry[3])
    each = _matrices(grad, 3, geometry[3]) @ patches.swapaxes(-1, -2)
    return each.reshape(-1, *weight_shape).sum(axis=0)


def max_pool2d_gradient(grad: Array, x: Array, *geometry: Any) -> Array:
    window = pooling_window(x.shape, *geometry)
    is_pixel = _unfold(np.ones_like(x, bool, shape=x.shape[-2:]), window)
    winners = first_extreme(_unfold(x, window, -np.inf), np.max, x.ndim - 2, is_pixel)
    won = winners[..., None, :, :] == np.arange(window.taps, like=x)[:, None, None]
    return _fold(np.where(won, grad[..., None, :, :], 0), x.shape[-2:], window)


def avg_pool2d_gradient(grad: Array, input_shape: Shape, *geometry: Any) -> Array:
    window = pooling_window(input_shape, *geometry)
    shape = (*grad.shape[:-2], window.taps, *grad.shape[-2:])
    shares = np.broadcast_to(grad[..., None, :, :] / window.taps, shape)
    return _fold(shares, input_shape[-2:], window)


_FORMS: dict[Operation, Callable[[Array, Shape, Settings], Array]] = {
    conv.conv1d: _conv1d,
    conv.conv2d: _conv2d,
    conv.conv_transpose2d: _conv_transpose2d,
    pooling.max_pool2d: _max_pool2d,
    pooling.avg_pool2d: _avg_pool2d,
    im2col: _im2col,
    im2row: lambda *args: _im2col(*args).swapaxes(-1, -2).copy(),
    col2im: _col2im,
}

GRADIENTS: dict[Operation, Operation] = {
    conv.conv2d_input_gradient: conv2d_input_gradient,
    conv.conv2d_weight_gradient: conv2d_weight_gradient,
    pooling.max_pool2d_gradient: max_pool2d_gradient,
    pooling.avg_pool2d_gradient: avg_pool2d_gradient,
}
