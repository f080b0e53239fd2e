"""Moving between the shape of an operand and that of its reduction."""

import math
from collections.abc import Callable

import numpy as np

from tensorkit._core.arrays import FEW, Array, DType, has_kernel, suits_engine
from tensorkit._core.axes import Axis, as_axes, reduced_shape
from tensorkit._core.caches import cached
from tensorkit._core.devices import on_gpu
from tensorkit.autograd.absorbing import is_absorbing, zeros_absorb
from tensorkit.autograd.layout import FEW_TO_FUSE
from tensorkit.lanes.driver.named import run_named


class Reduction:
    """The `axis` of an operand of `shape`; None stands for all of them."""

    def __init__(self, shape: tuple[int, ...], axis: Axis) -> None:
        self.shape = shape
        self.axes = as_axes(axis, len(shape)) if shape else ()
        self.kept = reduced_shape(shape, self.axes, keepdims=True)
        self.length = math.prod([shape[axis] for axis in self.axes])
        self.others = tuple([axis for axis in range(len(shape)) if axis not in self.axes])

    def keep(self, reduced: Array) -> Array:
        """`reduced` as it would be with ``keepdims=True``."""
        return reduced.reshape(self.kept)

    def spread(self, reduced: Array, dtype: DType | None = None) -> Array:
        """`reduced` in every element of its lane."""
        if self.length * reduced.size >= FEW or on_gpu(reduced):
            kept = self.keep(reduced).astype(dtype or reduced.dtype, copy=False)
            return np.broadcast_to(kept, self.shape)
        copies = np.empty(self.shape, dtype or reduced.dtype)  # Sooner done than a view.
        copies[...] = self.keep(reduced) if reduced.ndim else reduced
        return copies

    def fused(
        self, formula: Callable[..., Array], *arrays: Array, is_finite: bool = False
    ) -> Array:
        """``formula(*arrays, axes)``, in one pass over each lane if that pays.

        The first array has the operand's shape. The others have it too, or come from `keep`.
        `is_finite` promises that no product in the formula meets an infinity or a NaN.
        """
        pays = suits_engine(arrays[0], FEW_TO_FUSE) and all(map(has_kernel, arrays))
        if not pays or (is_absorbing() if is_finite else zeros_absorb()):
            return formula(*arrays, self.axes)
        if len(self.axes) == 1:
            return run_named(formula, arrays, self.axes[0], 0)[0]
        lanes = list(map(self.to_lanes, arrays))
        return self.from_lanes(run_named(formula, lanes, lanes[0].ndim - 1, 0)[0])

    def to_lanes(self, values: Array) -> Array:
        """The other axes, or else one of size 1, and then the reduced axes as one."""
        outer = [self.shape[axis] for axis in self.others] or [1]
        length = self.length if values.shape == self.shape else 1
        return values.transpose(self.others + self.axes).reshape(*outer, length)

    def from_lanes(self, lanes: Array) -> Array:
        order = self.others + self.axes
        moved = lanes.reshape([self.shape[axis] for axis in order])
        return moved.transpose([order.index(axis) for axis in range(len(order))])


_remembered = cached()(Reduction)


def reduction(shape: tuple[int, ...], axis: Axis) -> Reduction:
    return (_remembered if axis is None or type(axis) is int else Reduction)(shape, axis)
