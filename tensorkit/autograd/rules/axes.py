"""Moving between the shape of an operand and that of its reduction."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensorkit._core.arrays import Array
from tensorkit.ops import reductions

Axis: TypeAlias = int | Sequence[int] | None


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
