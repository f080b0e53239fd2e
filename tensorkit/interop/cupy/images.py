"""Patches, pooling and convolution, in slices and matrix products that any array offers."""

from collections.abc import Iterator, Sequence
from itertools import product
from operator import itemgetter
from typing import Any

import numpy as np

from tensorkit._core.windows import Window
from tensorkit.interop.signatures import Call, blank
from tensorkit.lanes.engines.device import first_extreme
from tensorkit.ops.conv import convolution_window
from tensorkit.ops.pooling import pooling_window

_geometry = itemgetter("stride", "padding", "dilation")


def _taps(window: Window, positions: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """For each tap of the kernel, the pixels of the padded image that it meets."""
    down, across = (
        [slice(tap * gap, tap * gap + (n - 1) * step + 1, step) for tap in range(taps)]
        for taps, step, gap, n in zip(*window[:3], positions, strict=True)
    )
    return product([...], down, across)


def _canvas(like: Any, shape: Sequence[int], window: Window, fill: Any) -> tuple[Any, Any]:
    """Padded images, and the view of `shape` within them."""
    (top, left), (bottom, right), (*stack, height, width) = window.before, window.after, shape
    size = (top + height + bottom, left + width + right)
    canvas = np.full_like(like, fill, order="C", shape=(*stack, *size))
    return canvas, canvas[..., top : top + height, left : left + width]


def _unfold(x: Any, window: Window, fill: Any = 0) -> Any:
    """(..., H, W) to (..., taps, rows, columns)."""
    canvas, inside = _canvas(x, x.shape, window, fill)
    inside[...] = x
    return np.stack([canvas[tap] for tap in _taps(window, window.output_size(x.shape[-2:]))], -3)


def _fold(patches: Any, size: Sequence[int], window: Window) -> Any:
    """The adjoint of `_unfold`."""
    canvas, inside = _canvas(patches, (*patches.shape[:-3], *size), window, 0)
    for n, tap in enumerate(_taps(window, patches.shape[-2:])):
        pixels = canvas[tap]
        pixels += patches[..., n, :, :]
    return inside.copy()


def _matrices(array: Any, depth: int, groups: int) -> Any:
    """The last `depth` dimensions as a matrix per group, with a column per position."""
    return array.reshape(*array.shape[:-depth], groups, -1, array.shape[-2] * array.shape[-1])


def _filters(weight: Any, groups: int) -> Any:
    return weight.reshape(groups, len(weight) // groups, -1)


def _spread(x: Any, weight: Any, size: Sequence[int], window: Window, groups: int) -> Any:
    """The adjoint of a convolution."""
    patches = _filters(weight, groups).swapaxes(1, 2) @ _matrices(x, 3, groups)
    return _fold(patches.reshape(*x.shape[:-3], -1, window.taps, *x.shape[-2:]), size, window)


def _lowest(dtype: np.dtype[Any]) -> Any:
    return -np.inf if dtype.kind == "f" else False if dtype.kind == "b" else np.iinfo(dtype).min


def run(call: Call, x: Any) -> Any:
    """The host's operation, on a batch of no images, checks the arguments and shapes the result."""
    settings, depth = call.settings, 2 if call.name == "col2im" else 3
    filters = {k: settings[k] for k in ("weight", "bias") if settings.get(k) is not None}
    no_images = blank(x, (0, *x.shape[-depth:]) if x.ndim - depth in (0, 1) else x.shape)
    probe = call.probe([no_images], **{k: blank(v, v.shape) for k, v in filters.items()})
    shape, dtype = x.shape[:-depth] + probe.shape[1:], probe.dtype
    if not (x.size and all(shape)):
        result = np.zeros(shape, dtype, like=x)
    elif filters:
        result = _convolve(call, x.astype(dtype, copy=False), shape[-2:]).reshape(shape)
    elif call.name.endswith("pool2d"):
        result = _pool(call, x.astype(dtype, copy=False))
    else:
        result = _patches(call, x, shape)
    return result + filters["bias"][:, None, None] if "bias" in filters else result


def _convolve(call: Call, x: Any, size: Sequence[int]) -> Any:
    weight, groups = call.settings["weight"].astype(x.dtype, copy=False), call.settings["groups"]
    window = convolution_window(weight.shape[2:], *_geometry(call.settings))
    if call.name == "conv_transpose2d":
        return _spread(x, weight, size, window, groups)
    return _filters(weight, groups) @ _matrices(_unfold(x, window), 4, groups)


def _pool(call: Call, x: Any) -> Any:
    window = pooling_window(x.shape, **call.settings)
    if call.name == "max_pool2d":
        return _unfold(x, window, _lowest(x.dtype)).max(axis=-3)
    return _unfold(x, window).mean(axis=-3)


def _patches(call: Call, x: Any, shape: tuple[int, ...]) -> Any:
    window = Window.checked(call.settings["kernel_size"], *_geometry(call.settings))
    if call.name == "col2im":
        patches = x.reshape(*shape[:-2], window.taps, *window.output_size(shape[-2:]))
        return _fold(patches, shape[-2:], window)
    columns = _matrices(_unfold(x, window), 4, 1)[..., 0, :, :]
    return columns if call.name == "im2col" else columns.swapaxes(-1, -2).copy()


def conv2d_input_gradient(grad: Any, weight: Any, input_shape: Any, *geometry: Any) -> Any:
    window = convolution_window(weight.shape[2:], *geometry[:3])
    return _spread(grad, weight, input_shape[-2:], window, geometry[3])


def conv2d_weight_gradient(grad: Any, x: Any, weight_shape: Any, *geometry: Any) -> Any:
    patches = _matrices(
        _unfold(x, convolution_window(weight_shape[2:], *geometry[:3])), 4, geometry[3]
    )
    each = _matrices(grad, 3, geometry[3]) @ patches.swapaxes(-1, -2)
    return each.reshape(-1, *weight_shape).sum(axis=0)


def max_pool2d_gradient(grad: Any, x: Any, *geometry: Any) -> Any:
    window = pooling_window(x.shape, *geometry)
    is_pixel = _unfold(np.ones_like(x, bool, shape=x.shape[-2:]), window)
    winners = first_extreme(_unfold(x, window, -np.inf), np.max, x.ndim - 2, is_pixel)
    won = winners[..., None, :, :] == np.arange(window.taps, like=x)[:, None, None]
    return _fold(np.where(won, grad[..., None, :, :], 0), x.shape[-2:], window)


def avg_pool2d_gradient(grad: Any, input_shape: Any, *geometry: Any) -> Any:
    window = pooling_window(input_shape, *geometry)
    shape = (*grad.shape[:-2], window.taps, *grad.shape[-2:])
    shares = np.broadcast_to(grad[..., None, :, :] / window.taps, shape)
    return _fold(shares, input_shape[-2:], window)


GRADIENTS: dict[str, Any] = {
    func.__name__: func
    for func in (
        conv2d_input_gradient,
        conv2d_weight_gradient,
        max_pool2d_gradient,
        avg_pool2d_gradient,
    )
}
