"""A transformer block's forward pass in float32, beside eager PyTorch.

Layer norm and GELU are plain lane functions here, and built-in operations there.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from support import normal, same

import tensorkit as tk

# Batch, tokens, width and heads.
SIZES = [(8, 128, 256, 8), (1, 197, 384, 6), (2, 256, 512, 8)]


class Weights(NamedTuple):
    gain: np.ndarray
    shift: np.ndarray
    attention: np.ndarray  # For the queries, the keys and the values.
    merge: np.ndarray
    widen: np.ndarray
    widen_bias: np.ndarray
    narrow: np.ndarray


def weights_for(width):
    vector, wide = (width,), 4 * width
    shapes = (
        vector,
        vector,
        (width, 3 * width),
        (width, width),
        (width, wide),
        (wide,),
        (wide, width),
    )
    scale = 1 / math.sqrt(width)
    gain, *others = (normal(*x, seed=i, dtype="f4") * scale for i, x in enumerate(shapes))
    return Weights(1 + gain, *others)


def layer_norm(v, gain, shift):
    return (v - v.mean()) / np.sqrt(v.var() + 1e-5) * gain + shift


def gelu(v, bias):
    v = v + bias
    return 0.5 * v * (1 + np.tanh(0.7978845608 * (v + 0.044715 * v * v * v)))


def tensorkit_block(x, w, heads):
    def normed(x):
        return tk.map_lanes(layer_norm, x, w.gain, w.shift)

    projected = tk.matmul(normed(x), w.attention).reshape(*x.shape[:2], 3, heads, -1)
    q, k, v = np.moveaxis(projected, 2, 0)
    scores = tk.einsum("bqhd,bkhd->bhqk", tk.multiply(q, q.shape[-1] ** -0.5), k)
    mixed = tk.einsum("bhqk,bkhd->bqhd", tk.softmax(scores, axis=-1), v, order="C")
    x = tk.add(x, tk.matmul(mixed.reshape(x.shape), w.merge))
    hidden = tk.map_lanes(gelu, tk.matmul(normed(x), w.widen), w.widen_bias)
    return tk.add(x, tk.matmul(hidden, w.narrow))


def pytorch_block(torch, x, w, heads):
    functional = torch.nn.functional

    def normed(x):
        return functional.layer_norm(x, x.shape[-1:], w.gain, w.shift)

    with torch.inference_mode():
        projected = (normed(x) @ w.attention).reshape(*x.shape[:2], 3, heads, -1)
        mixed = functional.scaled_dot_product_attention(*projected.permute(2, 0, 3, 1, 4))
        x = x + mixed.transpose(1, 2).reshape(x.shape) @ w.merge
        hidden = functional.linear(normed(x), w.widen.T, w.widen_bias)
        return (x + functional.gelu(hidden, approximate="tanh") @ w.narrow).numpy()


def block(library, size):
    *shape, heads = size
    x, weights = normal(*shape, seed=9, dtype="f4"), weights_for(shape[-1])
    if library == "tensorkit":
        return partial(tensorkit_block, x, weights, heads)
    torch = pytest.importorskip("torch")
    weights = Weights(*map(torch.from_numpy, weights))
    return partial(pytorch_block, torch, torch.from_numpy(x), weights, heads)


@pytest.mark.parametrize("library", ["tensorkit", "PyTorch"])
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_forward(measure, size, library):
    case = "{} x {} tokens, width {}, {} heads".format(*size)
    result = measure("transformer block", case, library, block(library, size))
    same(block("tensorkit", size)(), result, 1e-4)
