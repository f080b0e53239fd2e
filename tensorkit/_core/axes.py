"""Axes as the user gives them, and how several of them become one lane."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensorkit._core.arrays import Array

Axis: TypeAlias = int | tuple[int, ...] | None


def as_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    if isinstance(axis, tuple):
        return normalize_axis_tuple(axis, ndim)
    return (normalize_axis_index(axis, ndim),)


def stride_runs(a: Array, axes: Sequence[int]) -> list[list[int]]:
    """`axes` in groups that one stride walks through, each with its slowest axis first."""
    runs = [[axis for axis in axes if a.shape[axis] == 1]]
    step = None
    for axis in sorted(set(axes) - set(runs[0]), key=lambda axis: abs(a.strides[axis])):
        if step not in (None, a.strides[axis]):
            runs.append([])
        runs[-1].insert(0, axis)
        step = a.strides[axis] * a.shape[axis]
    return runs


def gathered(ndim: int, axes: Sequence[int]) -> list[int]:
    """An order of all the axes that has `axes` side by side, from the lowest of them on."""
    first = min(axes, default=0)
    return [*range(first), *axes, *(axis for axis in range(first, ndim) if axis not in axes)]


def merged(a: Array, axes: Sequence[int]) -> tuple[Array, int]:
    """`a` with `axes` made one, and which that is. It is a view if they are a `stride_runs`."""
    if len(axes) == 1:
        return a, axes[0]
    first = min(axes, default=0)
    is_gathered = list(axes) == list(range(first, first + len(axes)))
    moved = a if is_gathered else a.transpose(gathered(a.ndim, axes))
    shape, end = moved.shape, first + len(axes)
    return moved.reshape(*shape[:first], math.prod(shape[first:end]), *shape[end:]), first


def merged_in_any_order(a: Array, axes: Sequence[int]) -> tuple[Array, int]:
    return merged(a, axes if len(axes) == 1 else memory_order(a, axes))


def memory_order(a: Array, axes: Sequence[int]) -> list[int]:
    return sorted(axes, key=lambda axis: -abs(a.strides[axis]))


def reduced_shape(shape: Sequence[int], axes: Sequence[int], keepdims: bool) -> tuple[int, ...]:
    if keepdims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def with_rank(a: Array, ndim: int) -> Array:
    return a[(None,) * (ndim - a.ndim) + (...,)]


def one_axis(a: Array, axis: int | None) -> tuple[Array, int]:
    """`a` and a single axis of it, where None stands for all of `a` in C order."""
    return (a.reshape(-1), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
