"""Train a small convolutional network on scikit-learn's handwritten digits.

    python examples/train_digits.py [--epochs 20] [--plot loss.png]

Needs the ``examples`` extra. There are no layer or optimiser classes: the network is a function of
a dict of Tensors, and a step of gradient descent is a loop over them.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import tensorkit as tk

Weights = dict[str, tk.Tensor]

LAYERS = {"conv1": (32, 1, 3, 3), "conv2": (64, 32, 3, 3), "dense": (10, 64 * 2 * 2)}
BATCH_SIZE = 32
LEARNING_RATE = 0.05
MOMENTUM = 0.9


def initial_weights(rng: np.random.Generator) -> Weights:
    weights = {}
    for name, shape in LAYERS.items():
        scale = math.sqrt(2 / math.prod(shape[1:]))
        weights[name] = (scale * tk.randn(shape, np.float32, rng=rng)).requires_grad_()
        weights[f"{name} bias"] = tk.zeros(shape[0], np.float32, requires_grad=True)
    return weights


def logits(weights: Weights, images: tk.Tensor) -> tk.Tensor:
    x = images
    for name in ("conv1", "conv2"):
        x = tk.conv2d(x, weights[name], weights[f"{name} bias"], padding=1)
        x = tk.relu(tk.max_pool2d(x, 2))
    return x.reshape(len(x), -1) @ weights["dense"].T + weights["dense bias"]


def cross_entropy(scores: tk.Tensor, labels: np.ndarray) -> tk.Tensor:
    return -tk.take_along_axis(tk.log_softmax(scores, axis=1), labels[:, None], axis=1).mean()


def train(
    weights: Weights, images: tk.Tensor, labels: np.ndarray, epochs: int, rng: np.random.Generator
) -> list[float]:
    """Return each epoch's mean loss."""
    velocities = {name: tk.zeros_like(weight) for name, weight in weights.items()}
    history = []
    progress = trange(epochs, unit="epoch")
    for epoch in progress:
        rate = LEARNING_RATE * (1 - epoch / epochs)
        losses = []
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH_SIZE):
            loss = cross_entropy(logits(weights, images[batch]), labels[batch])
            loss.backward()
            with tk.no_grad():
                for name, weight in weights.items():
                    velocities[name] = MOMENTUM * velocities[name] + weight.grad
                    weight -= rate * velocities[name]
                    weight.zero_grad()
            losses.append(loss.item())
        history.append(float(np.mean(losses)))
        progress.set_postfix(loss=history[-1])
    return history


def plot(history: list[float], path: Path) -> None:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    axes.semilogy(range(1, len(history) + 1), history, marker="o")
    axes.set(xlabel="epoch", ylabel="training loss")
    axes.locator_params(axis="x", integer=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default="loss.png", help="where to save the loss plot")
    args = parser.parse_args()

    digits = load_digits()
    pixels = (digits.images[:, None] / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        pixels, digits.target, test_size=0.25, stratify=digits.target, random_state=args.seed
    )
    rng = np.random.default_rng(args.seed)
    weights = initial_weights(rng)
    plot(train(weights, tk.tensor(train_images), train_labels, args.epochs, rng), args.plot)
    with tk.no_grad():
        guesses = logits(weights, tk.tensor(test_images)).argmax(axis=1)
    accuracy = (guesses == test_labels).mean()
    print(f"accuracy on {len(test_labels)} held-out images: {accuracy:.1%}")
    print(f"loss plot: {args.plot}")


if __name__ == "__main__":
    main()
