"""Moving between the shape of an operand and that of its reduction."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensorkit._core.arrays import Array, has_kernel
from tensorkit.lanes.driver.named import run_named
from tensorkit.ops import reductions
from tensorkit.ops._along import suits_engine

Axis: TypeAlias = int | Sequence[int] | None

# Below this many elements, NumPy's separate passes are quicker than starting the lane engine.
FEW_TO_FUSE = 1 << 16


class Reduction:
    """The `axis` of an operand of `shape`; None stands for all of them."""

    def __init__(self, shape: tuple[int, ...], axis: Axis) -> None:
        ndim = len(shape)
        self.shape = shape
        self.axes = (
            tuple(range(ndim)) if axis is None or not ndim else normalize_axis_tuple(axis, ndim)
        )
        self.length = math.prod(shape[axis] for axis in self.axes)
        self.others = tuple(axis for axis in range(ndim) if axis not in self.axes)

    def keep(self, reduced: Array) -> Array:
        """`reduced` as it would be with ``keepdims=True``."""
        return reduced.reshape([1 if i in self.axes else n for i, n in enumerate(self.shape)])

    def spread(self, reduced: Array) -> Array:
        return np.broadcast_to(self.keep(reduced), self.shape)

    def total(self, values: Array) -> Array:
        return self.keep(reductions.sum(values, axis=self.axes))

    def fused(self, formula: Callable[..., Any], *arrays: Array) -> Any:
        """``formula(*arrays, axes)``, in one pass over each lane if that pays.

        The first array has the operand's shape, as does the result. The others have it too, or
        come from `keep`.
        """
        if not (suits_engine(arrays[0], FEW_TO_FUSE) and all(map(has_kernel, arrays))):
            return formula(*arrays, self.axes)
        if len(self.axes) == 1:
            return run_named(formula, arrays, self.axes[0], 0)[0]
        if not self.others:
            return run_named(formula, [x.reshape(-1) for x in arrays], 0, 0)[0].reshape(self.shape)
        return formula(*arrays, self.axes)

    def to_lanes(self, values: Array) -> Array:
        """A matrix with one row for each element of the reduction."""
        n_lanes = math.prod(self.shape[axis] for axis in self.others)
        return values.transpose(self.others + self.axes).reshape(n_lanes, self.length)

    def from_lanes(self, lanes: Array) -> Array:
        order = self.others + self.axes
        moved = lanes.reshape([self.shape[axis] for axis in order])
        return moved.transpose([order.index(axis) for axis in range(len(order))])


def quotient_or_zero(numerator: Array, denominator: Array) -> Array:
    """The gradient of a norm where it has a kink, at zero, is taken to be zero."""
    is_zero = denominator == 0
    return np.where(is_zero, 0, numerator / np.where(is_zero, 1, denominator))
