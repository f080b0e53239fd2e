"""Operations that turn each lane into another: running totals, convolution, cross products."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import Array, as_array, has_kernel, suits_engine
from tensorkit._core.axes import one_axis
from tensorkit._core.declarations import Kind, Operation
from tensorkit._core.routing import declare
from tensorkit.lanes.driver.named import run_named
from tensorkit.lanes.engines.layout import broadcast_lanes
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.ops._along import last_axis_lanes, run_rule, suits_engine_together, unmasked
from tensorkit.ops._handover import numpy_is_quicker, unless_quicker

__all__ = ["convolve", "cross", "cumprod", "cumsum"]

_running = partial(declare, Kind.SCAN, flattens=True)


@_running(np.cumsum, combine=np.add, nan_form=np.nancumsum)
@unless_quicker(np.cumsum, np.ndarray.cumsum)
def cumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Any:
    """Take running totals along an axis, as `numpy.cumsum` does.

    Examples
    --------
    >>> tk.cumsum([[1, 2], [3, 6]], axis=0)
    array([[1, 2],
           [4, 8]])
    """
    return _scan(np.cumsum, a, axis, dtype, out)


@_running(np.cumprod, combine=np.multiply, nan_form=np.nancumprod)
@unless_quicker(np.cumprod, np.ndarray.cumprod)
def cumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Any:
    """Take running products along an axis, as `numpy.cumprod` does.

    Examples
    --------
    >>> tk.cumprod([1, 2, 3, 4])
    array([ 1,  2,  6, 24])
    """
    return _scan(np.cumprod, a, axis, dtype, out)


def _scan(
    func: Operation, a: ArrayLike, axis: int | None, dtype: DTypeLike | None, out: Array | None
) -> Any:
    array = as_array(a)
    if suits_engine(array):
        with suppress(Untraceable):
            return run_rule(func, *one_axis(array, axis), {"dtype": dtype}, out)
    return func(array, axis, dtype, out)


@declare(Kind.WHOLE_LANE, np.cross, own_axes=True, ignores_masks=True)
def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Any:
    """Take cross products of vectors that lie along an axis, as `numpy.cross` does.

    Examples
    --------
    >>> tk.cross([[1, 0, 0], [0, 0, 1]], [0, 1, 0])
    array([[ 0,  0,  1],
           [-1,  0,  0]])
    """
    x, y = as_array(a), as_array(b)
    if axis is not None:
        axisa = axisb = axisc = axis
    if suits_engine_together(x, y):
        first, second = normalize_axis_index(axisa, x.ndim), normalize_axis_index(axisb, y.ndim)
        with suppress(Untraceable):
            lanes = last_axis_lanes((x, first), (y, second))
            return np.moveaxis(run_named(np.cross, lanes, lanes[0].ndim - 1)[0], -1, axisc)
    return np.cross(x, y, axisa, axisb, axisc)


@declare(Kind.WHOLE_LANE)
def convolve(x: ArrayLike, kernel: ArrayLike, mode: str = "full", axis: int = -1) -> Any:
    """Convolve each 1-D slice along an axis with one kernel, as `numpy.convolve` does a vector.

    Parameters
    ----------
    x : array_like
    kernel : array_like
        One-dimensional, and not empty.
    mode : {"full", "same", "valid"}, default "full"
        Beyond its ends, a slice counts as zero.
    axis : int, default -1

    Examples
    --------
    >>> tk.convolve([[1, 2, 4], [0, 1, 0]], [1, -1], mode="valid")
    array([[ 1,  2],
           [ 1, -1]])
    """
    a, taps = np.asarray(unmasked(x, "convolve")), np.atleast_1d(unmasked(kernel, "convolve"))
    axis = normalize_axis_index(axis, a.ndim)
    if taps.ndim != 1:
        raise ValueError(f"kernel must be one-dimensional, got shape {taps.shape}")
    if not (taps.size and a.shape[axis]):
        raise ValueError("cannot convolve with an empty kernel, or along an empty axis")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be 'full', 'same' or 'valid', got {mode!r}")
    is_quick = numpy_is_quicker(np.convolve, a, axis, may_round=True, work=max(taps.size / 8, 1))
    if is_quick and a.ndim == 1:
        return np.convolve(a, taps, mode)  # type: ignore[call-overload]
    if not is_quick and has_kernel(a) and has_kernel(taps):
        taps = taps.reshape([-1 if each == axis else 1 for each in range(a.ndim)])
        with suppress(Untraceable):
            return run_named(np.convolve, broadcast_lanes([a, taps], axis), axis, mode)[0]
    if not a.size:
        lane = np.convolve(np.zeros(a.shape[axis], a.dtype), taps.ravel(), mode)  # type: ignore[call-overload]
        return np.empty((*a.shape[:axis], lane.size, *a.shape[axis + 1 :]), lane.dtype)
    found = np.apply_along_axis(np.convolve, axis, a, taps.ravel(), mode)  # type: ignore[call-overload]
    return np.ascontiguousarray(found) if a.flags.c_contiguous else found
