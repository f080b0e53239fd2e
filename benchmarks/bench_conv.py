"""conv2d, its gradients and a whole ResNet-18 beside PyTorch and ONNX Runtime, in float32.

Every library takes and returns NCHW arrays. ONNX Runtime holds the weights as constants, so it
packs them once, outside the timing.
"""

import runpy
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from support import normal, same

import tensorkit as tk
from tensorkit.ops.conv import conv2d_input_gradient, conv2d_weight_gradient


class Layer(NamedTuple):
    channels: int
    outputs: int
    side: int
    kernel: int
    stride: int = 1
    groups: int = 1

    def __str__(self):
        kind = "depthwise" if self.groups > 1 else f"to {self.outputs}"
        window = f"{self.kernel}x{self.kernel}/{self.stride}"
        return f"{window}, {self.channels} {kind}, {self.side}x{self.side}"

    def operands(self, batch):
        taps = self.channels // self.groups, self.kernel, self.kernel
        x = normal(batch, self.channels, self.side, self.side, dtype="f4")
        return x, normal(self.outputs, *taps, seed=1, dtype="f4"), normal(self.outputs, dtype="f4")

    @property
    def geometry(self):
        """Stride, padding, dilation and groups."""
        return self.stride, self.kernel // 2, 1, self.groups


RESNET_LAYERS = [
    Layer(3, 64, 224, 7, 2),
    *(Layer(64 << i, 64 << i, 56 >> i, 3) for i in range(4)),
    *(Layer(64 << i, 128 << i, 56 >> i, kernel, 2) for kernel in (3, 1) for i in range(3)),
]
OTHER_LAYERS = [
    Layer(256, 64, 56, 1),
    Layer(32, 64, 28, 5),
    Layer(48, 64, 35, 5),
    Layer(3, 64, 224, 11, 4),
    Layer(32, 32, 112, 3, groups=32),
    Layer(144, 144, 56, 3, 2, groups=144),
    Layer(512, 512, 14, 3, groups=512),
]
TRAINED_LAYERS = [
    Layer(3, 32, 32, 3),
    Layer(32, 64, 16, 3),
    Layer(32, 64, 32, 3, 2),
    Layer(96, 96, 16, 3, groups=96),
]


def onnx_convolution(layer, x, weight, bias):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    make, stride, padding = onnx.helper, *layer.geometry[:2]
    geometry = {"strides": [stride] * 2, "pads": [padding] * 4, "group": layer.groups}
    graph = make.make_graph(
        [make.make_node("Conv", ["x", "weight", "bias"], ["y"], **geometry)],
        "layer",
        [make.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [make.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        list(map(onnx.numpy_helper.from_array, (weight, bias), ("weight", "bias"))),
    )
    model = make.make_model_gen_version(graph, opset_imports=[make.make_opsetid("", 17)])
    options = runtime.SessionOptions()
    options.intra_op_num_threads = tk.get_num_threads()
    session = runtime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"x": x})[0]


@pytest.mark.parametrize("library", ["tensorkit", "PyTorch", "ONNX Runtime"])
@pytest.mark.parametrize("batch", [1, 8])
@pytest.mark.parametrize("layer", RESNET_LAYERS + OTHER_LAYERS, ids=str)
def test_conv2d(measure, layer, batch, library):
    operands = layer.operands(batch)
    call = partial(tk.conv2d, *operands, *layer.geometry)
    ours = call()
    if library == "PyTorch":
        torch = pytest.importorskip("torch")
        call = partial(torch.conv2d, *map(torch.from_numpy, operands), *layer.geometry)
    elif library == "ONNX Runtime":
        call = onnx_convolution(layer, *operands)
    flops = 2 * ours.size * operands[1][0].size
    same(ours, measure("conv2d", f"{layer}, batch {batch}", library, call, flops=flops), 1e-4)


@pytest.mark.parametrize("library", ["tensorkit", "PyTorch"])
@pytest.mark.parametrize("of", ["input", "weight"])
@pytest.mark.parametrize("layer", TRAINED_LAYERS, ids=str)
def test_gradients(measure, layer, of, library):
    x, weight, _ = layer.operands(64)
    grad = normal(*tk.conv2d(x, weight, None, *layer.geometry).shape, seed=2, dtype="f4")
    if of == "input":
        call = partial(conv2d_input_gradient, grad, weight, x.shape, *layer.geometry)
    else:
        call = partial(conv2d_weight_gradient, grad, x, weight.shape, *layer.geometry)
    ours = call()
    if library == "PyTorch":
        torch = pytest.importorskip("torch")
        stride, padding, dilation = ([n, n] for n in layer.geometry[:3])
        arguments = *map(torch.from_numpy, (grad, x, weight)), None, stride, padding, dilation
        wanted = [of == "input", of == "weight", False]
        backward = partial(
            torch.ops.aten.convolution_backward, *arguments, False, [0, 0], layer.groups, wanted
        )

        def call():
            return backward()[wanted.index(True)]

    case, flops = f"{layer}, batch 64, {of}", 2 * grad.size * weight[0].size
    same(ours, measure("conv2d gradients", case, library, call, flops=flops), 1e-4)


@pytest.fixture(scope="module")
def resnet():
    """The example's model with its published weights, and its photograph."""
    for module in ("huggingface_hub", "PIL", "safetensors", "sklearn"):
        pytest.importorskip(module)
    path = Path(__file__).parents[1] / "examples" / "resnet18.py"
    example = SimpleNamespace(**runpy.run_path(str(path)))
    return example.ResNet18(example.load_weights()), example.load_photograph()


def torch_forward(model, images):
    """The same network in eager PyTorch, with the same folded batch norms and in-place steps."""
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy

    def convolve(layer, x):
        padding = layer.weight.shape[-1] // 2
        return torch.conv2d(x, tensor(layer.weight), tensor(layer.bias), layer.stride, padding)

    with torch.inference_mode():
        x = torch.max_pool2d(convolve(model.stem, tensor(images)), 3, 2, 1).relu_()
        for block in model.blocks:
            y = convolve(block.second, convolve(block.first, x).relu_())
            x = y.add_(convolve(block.shortcut, x) if block.shortcut else x).relu_()
        return torch.addmm(tensor(model.bias), x.mean((2, 3)), tensor(model.weight).T).numpy()


@pytest.mark.parametrize("library", ["tensorkit", "PyTorch"])
@pytest.mark.parametrize("batch", [1, 8])
def test_resnet18(measure, resnet, batch, library):
    model, photograph = resnet
    images = np.ascontiguousarray(photograph.repeat(batch, axis=0))
    call = (
        partial(model, images) if library == "tensorkit" else partial(torch_forward, model, images)
    )
    logits = measure("ResNet-18", f"batch {batch}", library, call)
    same(logits, model(images), 1e-4)
    assert 698 in logits[0].argsort()[-5:]  # ImageNet's "palace".
