"""Classify a photograph with a published ResNet-18, with tensorkit doing all of the arithmetic.

    python examples/resnet18.py [PHOTO] [--weights model.safetensors] [--labels names.txt]

It needs the ``examples`` extra. The weights are timm's ``resnet18.a1_in1k``, fetched from Hugging
Face unless a path is given.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

import tensorkit as tk

Array = NDArray[np.float32]
Weights = Mapping[str, Array]

MODEL = "timm/resnet18.a1_in1k"

# How the model was trained to see a photograph.
SIDE = 224
CROP_FRACTION = 0.95
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
BATCH_NORM_EPSILON = 1e-5


class Convolution(NamedTuple):
    weight: Array
    bias: Array
    stride: int

    @classmethod
    def folded(cls, weights: Weights, conv: str, norm: str, stride: int) -> Self:
        """One convolution that does the work of the layer `conv` and the batch norm after it."""
        variance = weights[f"{norm}.running_var"] + BATCH_NORM_EPSILON
        scale = weights[f"{norm}.weight"] / np.sqrt(variance)
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        return cls(weights[f"{conv}.weight"] * scale[:, None, None, None], bias, stride)

    def __call__(self, x: Array) -> Array:
        return tk.conv2d(x, self.weight, self.bias, self.stride, self.weight.shape[-1] // 2)


class Block:
    """Two convolutions, and a shortcut around them."""

    def __init__(self, weights: Weights, name: str) -> None:
        stride = 2 if f"{name}.downsample.0.weight" in weights else 1
        self.first = Convolution.folded(weights, f"{name}.conv1", f"{name}.bn1", stride)
        self.second = Convolution.folded(weights, f"{name}.conv2", f"{name}.bn2", 1)
        self.shortcut = None
        if stride == 2:
            layers = f"{name}.downsample.0", f"{name}.downsample.1"
            self.shortcut = Convolution.folded(weights, *layers, stride)

    def __call__(self, x: Array) -> Array:
        y = self.first(x)
        y = self.second(tk.relu(y, out=y))
        tk.add(y, self.shortcut(x) if self.shortcut else x, out=y)
        return tk.relu(y, out=y)


class ResNet18:
    def __init__(self, weights: Weights) -> None:
        self.stem = Convolution.folded(weights, "conv1", "bn1", 2)
        self.blocks = [Block(weights, f"layer{i}.{j}") for i in range(1, 5) for j in range(2)]
        self.weight, self.bias = weights["fc.weight"], weights["fc.bias"]

    def __call__(self, images: Array) -> Array:
        """The logits of the 1000 ImageNet classes, for normalised images of shape (N, 3, H, W)."""
        # ReLU commutes with the maximum, and has a quarter of the work after it.
        x = tk.max_pool2d(self.stem(images), 3, stride=2, padding=1)
        tk.relu(x, out=x)
        for block in self.blocks:
            x = block(x)
        return tk.add(tk.gemm(tk.mean(x, axis=(2, 3)), self.weight, trans_b=True), self.bias)


def load_weights(path: Path | None = None) -> Weights:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(path or hf_hub_download(MODEL, "model.safetensors"))


def load_photograph(path: Path | None = None) -> Array:
    """The middle of a photograph, by default one of scikit-learn's, as a batch of one image."""
    from PIL import Image, ImageOps
    from sklearn.datasets import load_sample_image

    photo = Image.open(path) if path else Image.fromarray(load_sample_image("china.jpg"))
    side = int(SIDE / CROP_FRACTION)
    upright = ImageOps.exif_transpose(photo).convert("RGB")
    square = np.asarray(ImageOps.fit(upright, (side, side), Image.Resampling.BICUBIC))
    middle = slice((side - SIDE) // 2, (side + SIDE) // 2)
    pixels = tk.divide(tk.subtract(square[middle, middle], 255 * MEAN), 255 * DEVIATION)
    return pixels.transpose(2, 0, 1)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", nargs="?", type=Path, help="by default, a Chinese palace")
    parser.add_argument("--weights", type=Path, help=f"the model.safetensors of {MODEL}")
    parser.add_argument("--labels", type=Path, help="the 1000 ImageNet class names, one a line")
    args = parser.parse_args()
    labels = args.labels.read_text().splitlines() if args.labels else None

    (logits,) = ResNet18(load_weights(args.weights))(load_photograph(args.photo))
    for probability, index in zip(*tk.topk(tk.softmax(logits), 5), strict=True):
        print(f"{probability:6.1%}  {labels[index] if labels else f'ImageNet class {index}'}")


if __name__ == "__main__":
    main()
