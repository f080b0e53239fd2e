"""Gradients that are derived from a trace, where the trace could mislead."""

import numpy as np
import pytest

import tensorkit as tk


def gradient(f, x):
    x = tk.tensor(x, requires_grad=True)
    f(x).sum().backward()
    return x.grad.numpy()


@pytest.mark.parametrize(
    ("order", "x"),
    [
        (np.inf, [[1, 1e-4], [0.2, 0.3]]),
        (1, [[1, 1e-4], [2, 1e-4]]),
        (2, 1 + 0.03 * np.random.default_rng(0).normal(size=(4, 4))),
    ],
)
def test_a_matrix_norm_does_not_get_the_gradient_of_a_vector_norm(order, x):
    with pytest.raises(RuntimeError, match="gradient"):
        gradient(lambda x: np.linalg.norm(x, order), np.array(x, np.float32))


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("f", [lambda x: tk.nanmedian(x, 1), lambda x: tk.nanquantile(x, 0.3, 1)])
def test_a_lane_of_nan_gets_no_gradient(f):
    np.testing.assert_array_equal(gradient(f, [[np.nan] * 3, [1, 2, 3]])[0], 0)
