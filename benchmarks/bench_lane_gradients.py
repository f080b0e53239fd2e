"""Forward and backward of a layer-norm lane function, against the same formula in PyTorch."""

import numpy as np
import pytest
from workloads import DTYPES, LAYOUTS, describe, positive_data

import tensorkit as tk

EPSILON = 1e-5


def layer_norm(v, weight, bias):
    centred = v - v.mean()
    return centred / np.sqrt((centred * centred).mean() + EPSILON) * weight + bias


def tensorkit_step(x, weight, bias, grad, axis):
    leaves = [tk.tensor(array, requires_grad=True) for array in (x, weight, bias)]

    def step():
        for leaf in leaves:
            leaf.zero_grad()
        tk.apply_along_axis(layer_norm, axis, *leaves).backward(grad)
        return [leaf.grad for leaf in leaves]

    return step


def pytorch_step(x, weight, bias, grad, axis):
    torch = pytest.importorskip("torch")
    shape = (-1,) + (1,) * (x.ndim - axis - 1)
    arrays = x, weight.reshape(shape), bias.reshape(shape)
    x, weight, bias = (torch.tensor(array, requires_grad=True) for array in arrays)
    grad = torch.from_numpy(grad)

    def step():
        centred = x - x.mean(axis, keepdim=True)
        variance = (centred * centred).mean(axis, keepdim=True)
        y = centred / torch.sqrt(variance + EPSILON) * weight + bias
        return torch.autograd.grad(y, (x, weight, bias), grad)

    return step


STEPS = {"tensorkit": tensorkit_step, "PyTorch": pytorch_step}


@pytest.mark.parametrize("library", STEPS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_layer_norm(measure, shape, axis, dtype, library):
    x = positive_data(shape, dtype)
    weight, bias = np.linspace([0.5, -1], [2, 1], shape[axis], dtype=dtype).T.copy()
    step = STEPS[library](x, weight, bias, 1 - x * x, axis)
    measure("layer norm, forward and backward", f"{describe(shape, axis)} {dtype}", library, step)
