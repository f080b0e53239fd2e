"""Plain NumPy forms of the operations that NumPy and SciPy lack, or define a little differently."""

import inspect

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import tensorkit as tk
from tensorkit._core.declarations import Kind, declarations


def declared(kind, **traits):
    """The names of the operations of `kind` that need only an array, and have these traits."""
    return [
        name
        for name in tk.__all__
        if (found := declarations.get(name)) and found.kind is Kind[kind]
        if all(bool(getattr(found, trait)) == wanted for trait, wanted in traits.items())
        if sum(p.default is p.empty for p in inspect.signature(found.function).parameters.values())
        == 1
    ]


def topk(x, k, axis, largest=True):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    indices = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def kthvalue(x, k, axis):
    values = np.sort(x, axis).take([k - 1], axis)
    found = (x == values) | ((x != x) & (values != values))
    return values.squeeze(axis), found.argmax(axis)


def add_along_axis(arr, indices, values, axis):
    index = list(np.indices(arr.shape, sparse=True))
    index[axis] = indices
    np.add.at(arr, tuple(index), values)


def bincount(x, weights=None, minlength=0, axis=-1):
    x, bins = np.moveaxis(x, axis, -1), max(minlength, int(x.max()) + 1)
    weights = None if weights is None else np.moveaxis(weights, axis, -1)
    counts = [
        np.bincount(x[i], None if weights is None else weights[i], bins)
        for i in np.ndindex(x.shape[:-1])
    ]
    return np.moveaxis(np.reshape(counts, (*x.shape[:-1], -1)), -1, axis)


def convolve(x, kernel, mode, axis):
    return np.apply_along_axis(np.convolve, axis, x, kernel, mode)


def windows(x, kernel_size, stride=(1, 1), padding=(0, 0), dilation=(1, 1), fill=0):
    """Shape (N, C, OH, OW, KH, KW)."""
    pads = [(0, 0), (0, 0), *((p, p) for p in padding)]
    padded = np.pad(x, pads, constant_values=np.array(fill, x.dtype))
    span = [d * (k - 1) + 1 for k, d in zip(kernel_size, dilation, strict=True)]
    view = sliding_window_view(padded, span, axis=(2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def im2col(x, *geometry, **named):
    view = windows(x, *geometry, **named)
    n, c, oh, ow, kh, kw = view.shape
    return view.transpose(0, 1, 4, 5, 2, 3).reshape(n, c * kh * kw, oh * ow)


def col2im(cols, output_size, kernel_size, **geometry):
    shape = (len(cols), cols.shape[1] // np.prod(kernel_size), *output_size)
    pixels = np.arange(1, np.prod(shape) + 1).reshape(shape)  # That leaves 0 for the padding.
    total = np.zeros(pixels.size + 1, cols.dtype)
    np.add.at(total, im2col(pixels, kernel_size, **geometry), cols)
    return total[1:].reshape(shape)


def conv2d(x, weight, bias=None, groups=1, **geometry):
    size = windows(x, weight.shape[2:], **geometry).shape[2:4]
    cols = im2col(x, weight.shape[2:], **geometry)
    filters = weight.reshape(groups, len(weight) // groups, -1)
    out = filters @ cols.reshape(len(x), groups, filters.shape[2], cols.shape[2])
    out = out.reshape(len(x), len(weight), *size)
    return out if bias is None else out + bias[:, None, None]


def conv_transpose2d(x, weight, bias=None, *, stride, padding, dilation, output_padding, groups):
    kernel, (n, c, h, w) = weight.shape[2:], x.shape
    size = np.multiply(stride, (h - 1, w - 1)) + np.multiply(dilation, np.subtract(kernel, 1))
    size += 1 + np.subtract(output_padding, np.multiply(padding, 2))
    filters = weight.reshape(groups, c // groups, -1).transpose(0, 2, 1)
    cols = filters @ x.reshape(n, groups, c // groups, h * w)
    cols = cols.reshape(n, groups * filters.shape[1], h * w)
    out = col2im(cols, size, kernel, stride=stride, padding=padding, dilation=dilation)
    return out if bias is None else out + bias[:, None, None]
