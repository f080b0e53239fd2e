"""A user's lane function over a Dask array.

Every block goes through `map_lanes`: with `apply_along_axis`, each block's first lane would fix a
dtype of its own.
"""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit._core.axes import merged
from tensorkit._core.declarations import Operation, Returns
from tensorkit.interop.bound_call import (
    BoundCall,
    as_tuple,
    blank,
    cast_and_check,
    of_one_rank,
    trace_without_values,
)
from tensorkit.interop.dask.blocks import (
    BlockResult,
    check_broadcast,
    check_known,
    is_unknown,
    over_blocks,
    whole,
)
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.results import Spec
from tensorkit.lanes.tracer.failures import raise_if_from_signal
from tensorkit.ops.apply import DTypes, dtypes_for, map_lanes, over_slices


def run(call: BoundCall, arrays: Sequence[da.Array]) -> Any:
    args, kwargs = call.extras
    if any(map(dask.is_dask_collection, (*args, *kwargs.values()))):
        raise TypeError(
            "a further argument of the function is a Dask array; compute() it first, or pass it "
            "to tk.map_lanes as one of the arrays"
        )
    arrays = of_one_rank(arrays)
    ndim, cuts_down = arrays[0].ndim, call.declared.returns is Returns.LIKE_FIRST_LANE
    if isinstance(call.settings["axis"], tuple) and not cuts_down:
        return over_slices(partial(_run_again, call), call.func, arrays, call.axes(ndim), _merged)
    (axis,) = call.axes(ndim)
    check_broadcast(arrays, [i for i in range(ndim) if i != axis])
    lanes = whole(arrays, [axis])
    if call.declared.returns is Returns.PLAN:
        return call(corner(arrays, axis, lanes[0].chunksize))
    func = call.func
    if cuts_down:
        if 0 in arrays[0].shape[:axis] + arrays[0].shape[axis + 1 :]:
            raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
        func = partial(_as_numpy_calls_it, func, args, kwargs)
    elif args or kwargs:
        func = partial(_with_extras, func, args, kwargs)
    specs, is_tuple = _traced(func, arrays, axis) or _sampled(func, arrays, axis)
    if (asked := call.settings.get("dtype")) is not None:
        specs = [(x[0], each) for x, each in zip(specs, dtypes_for(asked, len(specs)), strict=True)]
    results = [BlockResult.along(axis, ndim, *spec) for spec in specs]
    run_blocks = _run_like_first if cuts_down else partial(_run_on_blocks, asked)
    on_blocks = partial(run_blocks, func, axis, specs)
    found = over_blocks(call.name, on_blocks, lanes, [axis], results)
    return tuple(found) if is_tuple else found[0]


def _merged(array: da.Array, axes: Sequence[int]) -> tuple[da.Array, int]:
    """`merged`, a block at a time, since Dask cannot reshape an array of unknown size."""
    first, others = min(axes, default=0), [i for i in range(array.ndim) if i not in axes]
    check_known(array, axes)
    size = math.prod(array.shape[i] for i in axes)
    origins = [*others[:first], None, *others[first:]]
    result = BlockResult(origins, [size] * len(origins), array.dtype)
    return over_blocks("merge", partial(_merge_block, axes), [array], axes, [result])[0], first


def _merge_block(axes: Sequence[int], blocks: list[Array]) -> tuple[Array]:
    return merged(blocks[0], axes)[:1]


def _run_again(call: BoundCall, func: Operation, *arrays: da.Array, axis: int) -> Any:
    call.func, call.settings["axis"] = func, axis
    return run(call, arrays)


def _with_extras(
    func: Operation, args: Sequence[object], kwargs: dict[str, object], *lanes: Array
) -> Any:
    return func(*lanes, *args, **kwargs)


def _as_numpy_calls_it(
    func: Operation, args: Sequence[object], kwargs: dict[str, object], lane: Array
) -> Any:
    """The function may write to its lane, but other tasks may read the block."""
    return np.asanyarray(func(lane.copy(), *args, **kwargs))


def _traced(
    func: Operation, arrays: Sequence[da.Array], axis: int
) -> tuple[Sequence[Spec], bool] | None:
    """The results, if a trace can tell them without looking at any value."""
    if any(type(array._meta) is not np.ndarray for array in arrays):
        return None
    blanks = [blank(x, [x.shape[axis]]) for x in arrays]
    recording = trace_without_values(LaneCall(func, blanks, 0), "several", writeable=False)
    return None if recording is None else (recording.results, recording.is_tuple)


def _sampled(func: Operation, arrays: Sequence[da.Array], axis: int) -> tuple[Sequence[Spec], bool]:
    """The results for the first lane, which is computed now."""
    ndim = arrays[0].ndim
    returned = map_lanes(func, *corner(arrays, axis, (1,) * ndim), axis=axis)
    results = as_tuple(returned)
    return specs_of(results, axis, ndim), results is returned


def corner(arrays: Sequence[da.Array], axis: int, sizes: Sequence[float]) -> list[Array]:
    """Compute the first lanes: at most `sizes` along the other axes. NaN means a whole block."""
    index = [slice(None if i == axis or math.isnan(n) else int(n)) for i, n in enumerate(sizes)]
    # Dask cannot slice an axis of unknown size, so look along those for a block that has lanes.
    unknown = [i for i in range(len(sizes)) if any(is_unknown(x, [i]) for x in arrays)]
    known = tuple(slice(None) if i in unknown else part for i, part in enumerate(index))
    corners = [array[known] for array in arrays]
    for block in np.ndindex(*(max(x.numblocks[i] for x in corners) for i in unknown)):
        found = dask.compute(*(_block(x, dict(zip(unknown, block, strict=True))) for x in corners))
        if all(x.shape[i] for x in found for i in unknown):
            break
    return [x[tuple(index)] for x in found]


def _block(array: da.Array, numbers: dict[int, int]) -> da.Array:
    split = {axis: n for axis, n in numbers.items() if array.numblocks[axis] > 1}
    return array.blocks[tuple(split.get(axis, slice(None)) for axis in range(array.ndim))]


def specs_of(results: Sequence[Array], axis: int, ndim: int) -> list[Spec]:
    """The shape and dtype of one lane's part of each result, for operands of rank `ndim`."""
    return [(x.shape[axis : axis + x.ndim - ndim + 1], x.dtype) for x in results]


def _run_like_first(
    func: Operation, axis: int, specs: Sequence[Spec], blocks: list[Array]
) -> tuple[Array, ...]:
    """A block whose results are unlike the first lane's is run again, converting each in turn."""
    try:
        result = map_lanes(func, *blocks, axis=axis)
        if specs_of([result], axis, blocks[0].ndim)[0] == specs[0]:
            return (result,)
    except ValueError as error:  # Its shapes differ, or else the function will raise this again.
        raise_if_from_signal(error)
    stored, changed = map_lanes(partial(_like_first, func, *specs[0]), *blocks, axis=axis)
    if changed.any():
        message = f"results were cut down to {stored.dtype}, the first lane's dtype, as NumPy does"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return (stored,)


def _like_first(func: Operation, shape: tuple[int, ...], dtype: DType, lane: Array) -> Any:
    """A lane's result as NumPy stores it, and whether that changes it."""
    result, stored = func(lane), np.zeros(shape, dtype)
    with np.errstate(all="ignore"):
        stored[...] = result.astype(dtype)
        differs = (stored != result) | (stored.astype(result.dtype) != result)
    stays_nan = (result != result) & (stored != stored)
    return stored, np.any(differs & ~stays_nan)


def _run_on_blocks(
    dtype: DTypes, func: Operation, axis: int, specs: Sequence[Spec], blocks: list[Array]
) -> tuple[Array, ...]:
    return as_promised(
        map_lanes(func, *blocks, axis=axis, dtype=dtype), specs, axis, blocks[0].ndim
    )


def as_promised(returned: object, specs: Sequence[Spec], axis: int, ndim: int) -> tuple[Array, ...]:
    """A block's results in the dtypes that Dask was told, if they have the shapes that it was."""
    results = as_tuple(returned)
    shapes, expected = ([x for x, _ in each] for each in (specs_of(results, axis, ndim), specs))
    if shapes != expected:
        raise ValueError(
            f"the function returned shapes {shapes} for one lane and {expected} for another"
        )
    return tuple(_unchanged_in(x, dtype) for x, (_, dtype) in zip(results, specs, strict=True))


def _unchanged_in(result: Array, dtype: DType) -> Array:
    stored, changed = cast_and_check(result, dtype)
    if changed:
        raise TypeError(
            f"results of dtype {result.dtype} do not fit the first lane's, {dtype}; on a Dask "
            "array, return one dtype for every lane, or give map_lanes a dtype"
        )
    return stored
