"""Steps on flat vectors, simplified as they are added."""

import math
from collections.abc import Sequence

import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit.lanes.graph.primitives import CAST, CONCATENATE, REDUCE, SLICE, TAKE, UFUNC
from tensorkit.lanes.tracer.trace import Untraceable, Value, constant, current_trace, emit

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)

# Copying a run of elements beats gathering them, while the runs are few.
_MOST_RUNS = 6


def cast(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if x.carrier and (dtype == x.carrier.dtype or (dtype.kind == "f" and x.carrier.dtype != INT)):
        return cast(x.carrier, dtype)
    if dtype.kind not in "biufc" or (x.dtype.kind == "c" and dtype.kind in "iuf"):
        raise Untraceable(f"converts {x.dtype} to {dtype}")
    if not dtype.isnative:
        raise Untraceable("converts to a foreign byte order")
    return emit(CAST, [x], dtype, x.length)


def elementwise(ufunc: np.ufunc, *args: Value, dtype: DType, output: int = 0) -> Value:
    """`args` have the dtypes of one of the ufunc's loops, and equal lengths, or length 1."""
    lengths = [arg.length for arg in args]
    return emit(UFUNC, args, dtype, min(lengths) and max(lengths), (ufunc, output))


def shifted(origin: Value, steps: Value, stride: int = 1) -> Value:
    """``origin + steps * stride``, in int64."""
    if stride != 1:
        steps = elementwise(np.multiply, steps, constant(np.array(stride)), dtype=INT)
    for x, y in ((origin, steps), (steps, origin)):
        if x.constant is not None and x.length == 1 and not x.constant[0]:
            return y
    return elementwise(np.add, origin, steps, dtype=INT)


def any_true(flags: Value) -> Value:
    return _reduce_flags(flags, np.max, False)


def all_true(flags: Value) -> Value:
    return _reduce_flags(flags, np.min, True)


def _reduce_flags(flags: Value, reducer: object, if_empty: bool) -> Value:
    if flags.length == 0:
        return constant(np.array(if_empty))
    return flags if flags.length == 1 else emit(REDUCE, [flags], BOOL, 1, reducer)


def section(x: Value, start: int, length: int, step: int = 1) -> Value:
    if length == x.length and start == 0 and (step == 1 or length == 1):
        return x
    return emit(SLICE, [x], x.dtype, length, (start, step if length > 1 else 1))


def repeated(x: Value, length: int) -> Value:
    """`x` broadcast to `length`. It has that length already, or length 1."""
    return x if x.length == length else section(x, 0, length, 0)


def joined(parts: Sequence[Value]) -> Value:
    filled = [part for part in parts if part.length] or parts[:1]
    if len(filled) == 1:
        return filled[0]
    if whole := _source_of_pieces(filled):
        return whole
    return emit(CONCATENATE, filled, filled[0].dtype, sum(part.length for part in filled))


def _source_of_pieces(parts: Sequence[Value]) -> Value | None:
    """The vector that `parts` were cut from, as by ``list(v)``, if they are all of it in order."""
    if parts[0].constant is not None:
        return None
    nodes, start = current_trace().nodes, 0
    source = nodes[parts[0].index].args
    for part in parts:
        node = nodes[part.index]
        if part.constant is not None or node[:3] != (SLICE, source, (start, 1)):
            return None
        start += part.length
    return Value(source[0], node.dtype, start) if nodes[source[0]].length == start else None


def numbered(shape: tuple[int, ...], start: int = 0) -> Array:
    """The positions of the elements of an array of `shape`, for NumPy to rearrange."""
    size = math.prod(shape)
    current_trace().check_positions(size)
    return np.arange(start, start + size).reshape(shape)


def selected(x: Value, positions: range | Array) -> Value:
    """The elements of `x` at fixed, valid positions, in C order."""
    if isinstance(positions, range):
        return section(x, positions.start, len(positions), positions.step)
    if x.constant is None:
        current_trace().check_positions(positions.size)
    flat = positions.ravel()
    if x.constant is not None or flat.size == 0:
        return constant(np.empty(0, x.dtype) if x.constant is None else x.constant[flat])
    runs = _runs(flat)
    if runs is None:
        return emit(TAKE, [x, constant(flat.astype(INT))], x.dtype, flat.size)
    return joined([section(x, *run) for run in runs])


def _runs(positions: Array) -> list[tuple[int, int, int]] | None:
    """`positions` as a few evenly spaced runs of (start, length, step), if it is."""
    steps = positions[1:] - positions[:-1]
    turning = steps[1:] != steps[:-1]
    if np.count_nonzero(turning) >= 2 * _MOST_RUNS:
        return None
    turns = np.flatnonzero(turning) + 1
    runs, first = [], 0
    for last in [*turns.tolist(), steps.size]:
        if last > first or first == last == steps.size:
            step = int(steps[first]) if last > first else 1
            runs.append((int(positions[first]), last + 1 - first, step))
            first = last + 1
    return runs
