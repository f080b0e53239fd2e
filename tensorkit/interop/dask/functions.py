"""A user's lane function over a Dask array.

Every block goes through `map_lanes`: with `apply_along_axis`, each block's first lane would fix a
dtype of its own.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.interop.dask.blocks import Lazy, Result, over_blocks, whole
from tensorkit.interop.signatures import Call, of_one_rank
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.results import Spec
from tensorkit.lanes.tracer.gate import Gate
from tensorkit.lanes.tracer.recording import record
from tensorkit.ops.apply import map_lanes


def run(call: Call, arrays: Sequence[Lazy]) -> Any:
    args, kwargs = call.settings.get("args", ()), call.settings.get("kwargs") or {}
    if any(map(dask.is_dask_collection, (*args, *kwargs.values()))):
        raise TypeError(
            "a further argument of the function is a Dask array; compute() it first, or pass it "
            "to tk.map_lanes as one of the arrays"
        )
    arrays = of_one_rank(arrays)
    ndim = arrays[0].ndim
    (axis,) = call.axes(ndim)
    lanes = [whole(array, [axis]) for array in arrays]
    if call.name == "explain":
        return call(dask.compute(*_corner(arrays, axis, lanes[0].chunksize)))
    func = call.func
    if call.name == "apply_along_axis":
        if 0 in arrays[0].shape[:axis] + arrays[0].shape[axis + 1 :]:
            raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
        func = partial(_as_numpy_calls_it, func, args, kwargs)
    specs, is_tuple = _traced(func, arrays, axis) or _sampled(func, arrays, axis)
    results = [
        Result(
            [*range(axis), *[None] * len(shape), *range(axis + 1, ndim)],
            (0,) * axis + shape + (0,) * (ndim - axis - 1),
            dtype,
        )
        for shape, dtype in specs
    ]
    on_blocks = partial(_run_on_blocks, call.name, func, axis, specs)
    found = over_blocks(call.name, on_blocks, lanes, [axis], results)
    return tuple(found) if is_tuple else found[0]


def _as_numpy_calls_it(func: Callable[..., Any], args: Any, kwargs: Any, lane: Array) -> Any:
    """The function may write to its lane, but other tasks may read the block."""
    return np.asanyarray(func(lane.copy(), *args, **kwargs))


def _traced(func: Any, arrays: Sequence[Lazy], axis: int) -> tuple[Sequence[Spec], bool] | None:
    """The results, if a trace can tell them without looking at any value."""
    if any(type(array._meta) is not np.ndarray for array in arrays):
        return None
    blanks = [np.broadcast_to(np.zeros((), x.dtype), x.shape[axis]) for x in arrays]
    gated = LaneCall(func, blanks, 0).through(Gate())
    try:
        recording = record(gated, blanks, results="several", sampled=False)
    except Exception:
        return None
    return recording.results, recording.is_tuple


def _sampled(func: Any, arrays: Sequence[Lazy], axis: int) -> tuple[Sequence[Spec], bool]:
    """The results for the first lane, which is computed now."""
    ndim = arrays[0].ndim
    returned = map_lanes(func, *dask.compute(*_corner(arrays, axis, (1,) * ndim)), axis=axis)
    results = returned if isinstance(returned, tuple) else (returned,)
    return [(_lane_shape(x, axis, ndim), x.dtype) for x in results], results is returned


def _corner(arrays: Sequence[Lazy], axis: int, sizes: Sequence[int]) -> list[Lazy]:
    index = tuple(slice(None if i == axis else size) for i, size in enumerate(sizes))
    return [array[index] for array in arrays]


def _lane_shape(result: Array, axis: int, ndim: int) -> tuple[int, ...]:
    return result.shape[axis : axis + result.ndim - ndim + 1]


def _run_on_blocks(
    name: str, func: Any, axis: int, specs: Sequence[Spec], blocks: list[Array]
) -> tuple[Array, ...]:
    returned = map_lanes(func, *blocks, axis=axis)
    results = returned if isinstance(returned, tuple) else (returned,)
    shapes = [_lane_shape(result, axis, blocks[0].ndim) for result in results]
    if shapes != (expected := [shape for shape, _ in specs]):
        raise ValueError(
            f"the function returned shapes {shapes} for one lane and {expected} for another"
        )
    return tuple(_as_promised(name, x, dtype) for x, (_, dtype) in zip(results, specs, strict=True))


def _as_promised(name: str, result: Array, dtype: np.dtype[Any]) -> Array:
    if result.dtype == dtype:
        return result
    with np.errstate(all="ignore"):
        stored = result.astype(dtype)
    if np.any((stored.astype(result.dtype) != result) & (result == result)):
        problem = (
            f"results of dtype {result.dtype} do not fit {dtype}, the dtype of the first lane's"
        )
        if name == "map_lanes":
            raise TypeError(f"{problem}; on a Dask array, return one dtype for every lane")
        warnings.warn(f"{problem}, and were cut down as NumPy does", RuntimeWarning, stacklevel=1)
    return stored
