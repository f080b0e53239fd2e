"""The ResNet-18 example, on random weights, against the network written out in NumPy."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import normal, same

example = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "examples" / "resnet18.py"))
)


def windows(x, kernel, stride, fill=0.0):
    padded = np.pad(x, [(0, 0)] * 2 + [(kernel // 2,) * 2] * 2, constant_values=fill)
    return sliding_window_view(padded, (kernel, kernel), (2, 3))[:, :, ::stride, ::stride]


def random_network(images, width):
    """Weights under timm's names, and the logits that they give."""
    rng, weights = np.random.default_rng(0), {}

    def layer(x, conv, norm, outputs, kernel, stride):
        weight = rng.normal(0, x.shape[1] ** -0.5 / kernel, (outputs, x.shape[1], kernel, kernel))
        scale, shift, mean, variance = statistics = rng.uniform(0.5, 1.5, (4, outputs, 1, 1))
        names = [f"{norm}.{name}" for name in ("weight", "bias", "running_mean", "running_var")]
        weights.update(zip(names, statistics[..., 0, 0], strict=True), **{f"{conv}.weight": weight})
        y = np.einsum("nchwij,ocij->nohw", windows(x, kernel, stride), weight, optimize=True)
        return (y - mean) / np.sqrt(variance + 1e-5) * scale + shift

    x = windows(layer(images, "conv1", "bn1", width, 7, 2).clip(0), 3, 2, -np.inf).max((4, 5))
    for stage, block in np.ndindex(4, 2):
        name, outputs = f"layer{stage + 1}.{block}", width << stage
        stride = outputs // x.shape[1]
        y = layer(x, f"{name}.conv1", f"{name}.bn1", outputs, 3, stride).clip(0)
        y = layer(y, f"{name}.conv2", f"{name}.bn2", outputs, 3, 1)
        if stride == 2:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", outputs, 1, 2)
        x = (x + y).clip(0)
    weights["fc.weight"], weights["fc.bias"] = normal(10, x.shape[1]), normal(10)
    logits = x.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]
    return {name: value.astype("f4") for name, value in weights.items()}, logits.astype("f4")


def test_the_network_gives_the_logits_of_its_definition():
    images = normal(2, 3, 96, 80, dtype="f4")
    weights, logits = random_network(images, width=16)
    same(example.ResNet18(weights)(images), logits, 1e-4)


def test_a_photograph_is_cropped_and_normalised(tmp_path):
    pytest.importorskip("sklearn")
    pytest.importorskip("PIL.Image").new("RGB", (90, 50), (255, 0, 51)).save(tmp_path / "a.png")
    colour = (np.float32([1, 0, 0.2]) - example.MEAN) / example.DEVIATION
    want = np.broadcast_to(colour[:, None, None], (1, 3, 224, 224))
    same(example.load_photograph(tmp_path / "a.png"), want, 1e-6)
