"""Rules for running sums and products, and differences."""

from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.autograd.rules.axes import Reduction
from tensorkit.autograd.rules.registry import Pullback, defvjp
from tensorkit.ops.scans import cumprod, cumsum


def products_before(lanes: Array) -> Array:
    """For each element of each row, the product of those to its left."""
    products = np.ones_like(lanes)
    products[:, 1:] = cumprod(lanes[:, :-1], axis=1)
    return products


@defvjp("cumsum")
def _cumsum(
    result: Array, a: Array, axis: int | None = None, dtype: Any = None, out: Any = None
) -> Pullback:
    shape = a.shape
    return lambda grad: np.flip(cumsum(np.flip(grad, axis), axis), axis).reshape(shape)


@defvjp("cumprod")
def _cumprod(
    result: Array, a: Array, axis: int | None = None, dtype: Any = None, out: Any = None
) -> Pullback:
    along = Reduction(a.shape, axis)

    def pullback(grad: Array) -> Array:
        # Solve tail[i] = grad[i] + a[i + 1] * tail[i + 1] by doubling the reach of each term.
        # Dividing by `a` would be quicker, but wrong at a zero and after an underflow.
        lanes = along.to_lanes(a)
        tail, factors = along.to_lanes(grad.reshape(a.shape)).copy(), lanes[:, 1:]
        reach = 1
        while reach < along.length:
            tail[:, :-reach] += factors * tail[:, reach:]
            factors = factors[:, :-reach] * factors[:, reach:]
            reach *= 2
        return along.from_lanes(products_before(lanes) * tail)

    return pullback


@defvjp("diff")
def _diff(result: Array, a: Array, n: int = 1, axis: int = -1) -> Pullback:
    shape = a.shape
    margins = [(0, 0)] * a.ndim
    margins[axis] = n, n

    def pullback(grad: Array) -> Any:
        if not grad.size:
            return np.zeros_like(grad, shape=shape)
        return (-1) ** n * np.diff(np.pad(grad, margins), n, axis)

    return pullback
