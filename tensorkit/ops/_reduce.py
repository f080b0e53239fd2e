"""Reductions over any axes, without a copy of the input.

Axes that one stride walks through are one lane. Others take two stages: the longest lanes give
partial results, and a second lane function combines those.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import UNSET, Array, DType, as_array, suits_engine
from tensorkit._core.axes import (
    Axis,
    as_axes,
    merged,
    merged_in_any_order,
    reduced_shape,
    stride_runs,
)
from tensorkit._core.declarations import Declaration, Operation, Pooled, declarations
from tensorkit._core.plans import per_layout
from tensorkit.lanes.driver.named import run_named
from tensorkit.lanes.rules.numpy import nans
from tensorkit.lanes.rules.numpy.reductions import degrees_lost
from tensorkit.lanes.tracer.trace import Untraceable, quietly
from tensorkit.ops._along import Planned, delivered, given, plan_over, rule_call, run_rule

_AVERAGES = (Pooled.MEAN, Pooled.VARIANCE, Pooled.DEVIATION)

# The reductions that ignore NaN by starting from an infinity, and the plain forms that they run.
_EXTREMES: dict[object, Operation] = {np.fmin: np.min, np.fmax: np.max}

# With these, `initial` can as well join the result as start it.
_JOINS_INITIAL = (np.add, np.minimum, np.maximum)


def reduce(
    operation: Operation,
    a: ArrayLike,
    axis: Axis,
    out: Array | None,
    keepdims: bool,
    options: dict[str, Any],
) -> Any:
    """A declared reduction: by its lane form wherever that applies, and else by NumPy."""
    array, declared = as_array(a), declarations[operation.__name__]
    initial = options.pop("initial", UNSET) if declared.combine in _JOINS_INITIAL else UNSET
    try:
        if planned := _plan([array], declared, axis, keepdims, **options):
            result = planned(array)
            return delivered(
                result if initial is UNSET else _joined(declared, result, initial), out
            )
    except Untraceable:
        pass
    if initial is not UNSET:
        options["initial"] = initial
    if out is not None:
        options["out"] = out
    if keepdims:
        options["keepdims"] = keepdims
    assert declared.numpy is not None
    return declared.numpy(array, axis=axis, **options)


@per_layout
def _plan(
    arrays: list[Array], declared: Declaration, axis: Axis, keepdims: bool, **options: Any
) -> Planned | None:
    """None if it is a case for NumPy."""
    (a,) = arrays
    if not suits_engine(a) or (declared.flattens and type(axis) is tuple):
        return None
    if options.get("initial", UNSET) is not UNSET:  # A product that starts small may not overflow.
        return None
    axes = as_axes(axis, a.ndim)
    try:
        return _plan_axes(declared, a, axes, reduced_shape(a.shape, axes, keepdims), given(options))
    except Untraceable:
        return None


def _joined(declared: Declaration, result: Array, initial: complex) -> Array:
    assert isinstance(declared.combine, np.ufunc)
    return np.asarray(
        declared.combine.reduce(result[None], initial=initial, dtype=result.dtype.type)
    )


def longest_lanes(a: Array, axes: Sequence[int]) -> list[int]:
    """The most of `axes`, by number of elements, that are one lane without a copy."""
    if len(axes) == 1:
        return list(axes)
    return max(stride_runs(a, axes), key=lambda run: math.prod(a.shape[axis] for axis in run))


def _plan_axes(
    declared: Declaration,
    a: Array,
    axes: Sequence[int],
    shape: Sequence[int],
    options: dict[str, Any],
) -> Planned:
    func = declared.lane_form
    if declared.combine is Pooled.POSITION:  # Over all axes, positions count in C order.
        if len(axes) > 1 and not a.flags.c_contiguous:
            return lambda x: _locate_in_stages(func, x).reshape(shape)
        return plan_over(a, axes, shape, *rule_call(func, {}))
    first = longest_lanes(a, axes)
    if len(first) < len(axes):
        return lambda x: _reduce_in_stages(declared, x, axes, first, dict(options)).reshape(shape)
    if declared.combine not in _EXTREMES or options:
        return plan_over(a, first, shape, *rule_call(func, options))

    # Telling a lane of NaN from an infinite extreme doubles the work, and both are rare.
    hopeful = plan_over(a, first, shape, nans.extreme_or_infinity, _EXTREMES[declared.combine])

    def extreme(x: Array) -> Array:
        found = hopeful(x)
        if np.count_nonzero(np.isinf(found)):
            return run_rule(func, *merged(x, first), {}).reshape(shape)
        return found

    return extreme


def _reduce_in_stages(
    declared: Declaration,
    a: Array,
    axes: Sequence[int],
    first: Sequence[int],
    options: dict[str, Any],
) -> Array:
    func, combine = declared.lane_form, declared.combine
    # NumPy's errors and result dtype.
    dtype = func(np.ones(2, a.dtype), **{k: options[k] for k in options.keys() & {"dtype"}}).dtype
    if combine in _AVERAGES:
        return _average(declared, a, axes, first, dtype, options)
    if dtype == np.float16 and combine in (np.add, np.multiply):
        options["dtype"] = np.float32  # As within a lane, only the total is rounded.
    # Only a whole lane of NaN deserves a warning, and a NaN that a partial sum makes must count.
    start = combine.reduce if isinstance(combine, np.ufunc) and combine in _EXTREMES else func
    finish = np.sum if combine is np.add else func
    partial = run_rule(start, *merged(a, first), options)
    partial = partial.reshape(reduced_shape(a.shape, first, True))
    if options.get("ord") == 0:
        options["ord"] = 1  # The counts of nonzero elements add up.
    return run_rule(finish, *merged_in_any_order(partial, axes), options).astype(dtype, copy=False)


def _pooled(
    start: Operation,
    finish: Operation,
    a: Array,
    axes: Sequence[int],
    first: Sequence[int],
    *params: Hashable,
) -> Array:
    """``finish(*partials, *params)`` over `axes`, where ``start(lane)`` gives partial results."""
    lanes, axis = merged(a, first)
    shape = reduced_shape(a.shape, first, True)
    partials = [merged(x.reshape(shape), axes) for x in run_named(start, [lanes], axis)]
    return run_named(finish, [x for x, _ in partials], partials[0][1], *params)[0]


def _average(
    declared: Declaration,
    a: Array,
    axes: Sequence[int],
    first: Sequence[int],
    dtype: DType,
    options: dict[str, Any],
) -> Array:
    ddof = degrees_lost(options.pop("ddof", 0), options.pop("correction", None))
    skip_nan = declared.skips_nan and a.dtype.kind == "f"
    too_few = not skip_nan and math.prod(a.shape[axis] for axis in axes) <= ddof
    if options.keys() - {"dtype"} or dtype.kind != "f" or too_few:
        raise Untraceable("has an option that partial moments cannot honour")
    if declared.combine is Pooled.MEAN:
        total = _total_of_numbers if skip_nan else _total
        return _pooled(total, _pooled_mean, a, axes, first, dtype)
    start = _moments_of_numbers if skip_nan else _moments
    root = declared.combine is Pooled.DEVIATION
    return _pooled(start, _pooled_spread, a, axes, first, dtype, ddof, root)


def _total(lane: Array) -> tuple[Any, Any]:
    return lane.size, lane.sum(dtype=np.float64)


def _total_of_numbers(lane: Array) -> tuple[Any, Any]:
    return nans.count_numbers(lane), np.nansum(lane, dtype=np.float64)


def _moments(lane: Array) -> tuple[Any, Any, Any]:
    count, total = _total(lane)
    return count, total, np.square(lane - total / count).sum()


def _moments_of_numbers(lane: Array) -> tuple[Any, Any, Any]:
    count, total = _total_of_numbers(lane)
    deviations = np.where(lane == lane, lane - total / np.maximum(count, 1), 0)
    return count, total, np.square(deviations).sum()


def _pooled_mean(counts: Array, totals: Array, dtype: DType) -> Any:
    return nans.mean_of_numbers(totals.sum(), counts.sum()).astype(dtype)


def _pooled_spread(
    counts: Array, totals: Array, squares: Array, dtype: DType, ddof: float, root: bool
) -> Any:
    with quietly():
        offsets = totals / np.maximum(counts, 1) - totals.sum() / counts.sum()
    between = counts * np.square(np.where(counts > 0, offsets, 0))
    variance = nans.variance_of_numbers((squares + between).sum(), counts.sum() - ddof)
    return (np.sqrt(variance) if root else variance).astype(dtype)


def _best_and_position(lane: Array, func: Operation) -> tuple[Any, Any]:
    return (lane.min() if func is np.argmin else lane.max()), func(lane)


def _locate_in_stages(func: Operation, a: Array) -> Array:
    axis = a.shape.index(max(a.shape))
    values, positions = run_named(_best_and_position, [a], axis, func)
    ties = np.nonzero((values == values.flat[func(values)]) | (values != values))
    index = (*ties[:axis], positions[ties], *ties[axis:])
    return np.asarray(np.ravel_multi_index(index, a.shape).min())
