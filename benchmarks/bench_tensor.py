"""Creating Tensors, and one step of training three small networks."""

import math
import operator

import numpy as np
import pytest

import tensorkit as tk

each_size = pytest.mark.parametrize("megabytes", [4, 128])
each_library = pytest.mark.parametrize("library", ["tensorkit", "NumPy", "PyTorch"])

WRITES = {
    "x[...] = 1": lambda x: operator.setitem(x, ..., 1),
    "x += 1": lambda x: operator.iadd(x, 1),
}
# The shape of a batch, and those of the weights.
NETWORKS = {
    "two convolutions, 64 x 3 x 32 x 32": (
        (64, 3, 32, 32),
        [(32, 3, 3, 3), (64, 32, 3, 3), (10, 64 * 8 * 8)],
    ),
    "two convolutions, 32 x 1 x 8 x 8": (
        (32, 1, 8, 8),
        [(32, 1, 3, 3), (64, 32, 3, 3), (10, 64 * 2 * 2)],
    ),
    "two dense layers, 32 x 64": ((32, 64), [(128, 64), (10, 128)]),
}
RATE = 1e-3


def module_of(library):
    return {"tensorkit": tk, "NumPy": np}.get(library) or pytest.importorskip("torch")


def creator(library, name, megabytes, *values):
    module = module_of(library)
    create, dtype = getattr(module, name), (np if module is tk else module).float32
    return lambda: create((megabytes << 18,), *values, dtype=dtype)


@each_library
@each_size
@pytest.mark.parametrize(("name", "values"), [("ones", ()), ("full", (2.5,))])
def test_fill(measure, name, values, megabytes, library):
    call = creator(library, name, megabytes, *values)
    measure("ones and full", f"{name}, {megabytes} MB", library, call)


@each_library
@each_size
@pytest.mark.parametrize("write", WRITES)
def test_zeros_then_write(measure, write, megabytes, library):
    zeros, apply = creator(library, "zeros", megabytes), WRITES[write]
    measure("zeros, then a write", f"{write}, {megabytes} MB", library, lambda: apply(zeros()))


def problem(network):
    batch, layers = NETWORKS[network]
    rng = np.random.default_rng(0)
    weights = []
    for shape in layers:
        weights.append(rng.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:])))
        weights.append(np.zeros(shape[0], np.float32))
    return rng.standard_normal(batch, np.float32), rng.integers(0, 10, batch[0]), weights


def scores(functions, x, weights):
    for weight, bias in zip(weights[:-2:2], weights[1::2], strict=False):
        if weight.ndim == 2:
            x = functions.relu(x @ weight.T + bias)
        else:
            x = functions.relu(functions.conv2d(x, weight, bias, padding=1))
            x = functions.max_pool2d(x, 2)
    return (x if x.ndim == 2 else x.reshape(len(x), -1)) @ weights[-2].T + weights[-1]


def tensorkit_step(network):
    images, labels, weights = problem(network)
    images, weights = tk.tensor(images), [tk.tensor(w, requires_grad=True) for w in weights]

    def step():
        likelihoods = tk.log_softmax(scores(tk, images, weights), axis=1)
        loss = -tk.take_along_axis(likelihoods, labels[:, None], axis=1).mean()
        loss.backward()
        with tk.no_grad():
            for weight in weights:
                weight -= RATE * weight.grad
                weight.zero_grad()
        return loss.item()

    return step


def pytorch_step(network):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    images, labels, weights = problem(network)
    images, labels = torch.tensor(images), torch.tensor(labels)
    weights = [torch.tensor(w, requires_grad=True) for w in weights]
    optimiser = torch.optim.SGD(weights, RATE)

    def step():
        loss = functional.cross_entropy(scores(functional, images, weights), labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()

    return step


STEPS = {"tensorkit": tensorkit_step, "PyTorch": pytorch_step}


@pytest.mark.parametrize("network", NETWORKS)
def test_both_libraries_learn_the_same(network):
    ours, theirs = tensorkit_step(network), pytorch_step(network)
    assert [ours() for _ in range(4)] == pytest.approx([theirs() for _ in range(4)], rel=1e-4)


@pytest.mark.parametrize("library", STEPS)
@pytest.mark.parametrize("network", NETWORKS)
def test_training_step(measure, network, library):
    measure("training step", network, library, STEPS[library](network))
