"""Patches and pooling in float32, on ResNet-18's layers and a few other kinds of window."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tensorkit as tk

# Name: channels, image size, kernel size, stride, padding.
LAYERS = {
    "7x7 stride 2, 3 x 224": (3, 224, 7, 2, 3),
    "3x3, 64 x 56": (64, 56, 3, 1, 1),
    "3x3 stride 2, 64 x 56": (64, 56, 3, 2, 1),
    "3x3, 128 x 28": (128, 28, 3, 1, 1),
    "3x3 stride 2, 128 x 28": (128, 28, 3, 2, 1),
    "3x3, 256 x 14": (256, 14, 3, 1, 1),
    "3x3 stride 2, 256 x 14": (256, 14, 3, 2, 1),
    "3x3, 512 x 7": (512, 7, 3, 1, 1),
    "1x1 stride 2, 64 x 56": (64, 56, 1, 2, 0),
    "1x1, 256 x 28": (256, 28, 1, 1, 0),
    "5x5, 32 x 28": (32, 28, 5, 1, 2),
    "11x11 stride 4, 3 x 224": (3, 224, 11, 4, 2),
}
POOLS = {
    "3x3 stride 2, 64 x 112": (64, 112, 3, 2, 1),
    "2x2 stride 2, 128 x 32": (128, 32, 2, 2, 0),
    "3x3, 192 x 28": (192, 28, 3, 1, 1),
    "7x7, 512 x 7": (512, 7, 7, 7, 0),
}

each_batch = pytest.mark.parametrize("batch", [1, 8])


def images(batch, channels, size):
    return np.random.default_rng(0).standard_normal((batch, channels, size, size), np.float32)


def numpy_patches(x, kernel, stride, padding, order):
    if padding:
        x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    view = sliding_window_view(x, (kernel, kernel), axis=(2, 3))[:, :, ::stride, ::stride]
    return view.transpose(order).copy()


def torch_call(name, x, *args, **kwargs):
    torch = pytest.importorskip("torch")
    func, tensor = getattr(torch.nn.functional, name), torch.from_numpy(x)
    return lambda: func(tensor, *args, **kwargs)


@pytest.mark.parametrize("library", ["tensorkit", "NumPy", "PyTorch"])
@each_batch
@pytest.mark.parametrize("layer", LAYERS)
def test_im2col(measure, layer, batch, library):
    channels, size, kernel, stride, padding = LAYERS[layer]
    x = images(batch, channels, size)
    if library == "PyTorch":
        call = torch_call("unfold", x, kernel, padding=padding, stride=stride)
    else:
        call = {
            "tensorkit": lambda: tk.im2col(x, kernel, stride, padding),
            "NumPy": lambda: numpy_patches(x, kernel, stride, padding, (0, 1, 4, 5, 2, 3)),
        }[library]
    measure("im2col", f"{layer}, batch {batch}", library, call)


@pytest.mark.parametrize("library", ["tensorkit", "NumPy"])
@pytest.mark.parametrize("layer", LAYERS)
def test_im2row(measure, layer, library):
    channels, size, kernel, stride, padding = LAYERS[layer]
    x = images(8, channels, size)
    call = {
        "tensorkit": lambda: tk.im2row(x, kernel, stride, padding),
        "NumPy": lambda: numpy_patches(x, kernel, stride, padding, (0, 2, 3, 1, 4, 5)),
    }[library]
    measure("im2row", f"{layer}, batch 8", library, call)


@pytest.mark.parametrize("library", ["tensorkit", "PyTorch"])
@each_batch
@pytest.mark.parametrize("layer", LAYERS)
def test_col2im(measure, layer, batch, library):
    channels, size, kernel, stride, padding = LAYERS[layer]
    cols = tk.im2col(images(batch, channels, size), kernel, stride, padding)

    def ours():
        return tk.col2im(cols, size, kernel, stride, padding)

    call = ours
    if library == "PyTorch":
        call = torch_call("fold", cols, size, kernel, padding=padding, stride=stride)
    measure("col2im", f"{layer}, batch {batch}", library, call)


@pytest.mark.parametrize("library", ["tensorkit", "PyTorch"])
@each_batch
@pytest.mark.parametrize("layer", POOLS)
@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_pooling(measure, name, layer, batch, library):
    channels, size, *window = POOLS[layer]
    x, pool = images(batch, channels, size), getattr(tk, name)
    call = torch_call(name, x, *window) if library == "PyTorch" else lambda: pool(x, *window)
    measure(name, f"{layer}, batch {batch}", library, call)
