"""A user's function of windows, groups or patches over a Dask array.

Windows and patches need no whole lanes: each block borrows a margin from its neighbours.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.array.overlap import ensure_minimum_chunksize, overlap

from tensorkit._core.arrays import Array, DType
from tensorkit._core.declarations import Operation, Pieces
from tensorkit.interop.bound_call import BoundCall, as_tuple, of_one_rank
from tensorkit.interop.dask.blocks import (
    BlockResult,
    Task,
    check_broadcast,
    check_known,
    over_blocks,
)
from tensorkit.interop.dask.functions import as_promised, corner, specs_of
from tensorkit.interop.masked import refuse_masked
from tensorkit.lanes.driver.results import Spec
from tensorkit.ops.filters import Stencil, output_dtype, with_extras
from tensorkit.ops.groups import as_labels
from tensorkit.ops.windows import Rolling


def _at_least(array: da.Array, sizes: dict[int, int]) -> da.Array:
    """`array` with chunks of at least these sizes along some axes, or else with only one."""
    check_known(array, list(sizes))
    return array.rechunk({
        axis: ensure_minimum_chunksize(size, array.chunks[axis]) if size < array.shape[axis] else -1
        for axis, size in sizes.items()
    })  # fmt: skip


def _over_margins(
    name: str, func: Operation, arrays: Sequence[da.Array], chunks: Any, dtype: DType
) -> da.Array:
    """``func([block_id, *blocks])`` for each block."""
    task, meta = Task(name, func), np.empty((0,) * len(chunks), dtype)
    return da.map_blocks(partial(_with_id, task), *arrays, chunks=chunks, meta=meta, token=name)


def _with_id(task: Task, *blocks: Array, block_id: tuple[int, ...] | None = None) -> Any:
    """Dask passes `block_id` to a function that names it."""
    return task(block_id, *blocks)


def _windows(call: BoundCall, arrays: Sequence[da.Array]) -> da.Array:
    settings = call.settings
    rolling = Rolling.checked(*(settings[x] for x in ("window", "min_periods", "center", "step")))
    arrays = of_one_rank(arrays)
    (axis,) = call.axes(arrays[0].ndim)
    call.probe([np.empty(0, x.dtype) for x in arrays], axis=0)
    for array in arrays:
        check_known(array, [axis])
    check_broadcast(arrays, [i for i in range(arrays[0].ndim) if i != axis])
    if len(lengths := {x.shape[axis] for x in arrays}) > 1:
        raise ValueError(f"the arrays have different lengths along axis {axis}: {sorted(lengths)}")
    if len(arrays) > 1:
        arrays = da.broadcast_arrays(*arrays)
    depth = max(rolling.before, rolling.after, 0)
    arrays = [_at_least(x, {axis: max(depth, rolling.step)}) for x in arrays]
    ends = list(pairwise(accumulate(arrays[0].chunks[axis], initial=0)))
    # Where in each block, with its margins, the wanted positions begin and end.
    spans = [
        slice(min(start, depth) + -start % rolling.step, min(start, depth) + stop - start)
        for start, stop in ends
    ]
    chunks = list(arrays[0].chunks)
    chunks[axis] = tuple(len(range(span.start, span.stop, rolling.step)) for span in spans)
    if len(spans) > 1:
        arrays = [overlap(x, {axis: depth}, "none", allow_rechunk=False) for x in arrays]
    func = partial(_roll, call.name, rolling, call.func, axis, spans)
    return _over_margins(call.name, func, arrays, tuple(chunks), np.dtype(np.float64))


def _roll(
    name: str, rolling: Rolling, func: Operation, axis: int, spans: list[slice], given: list[Any]
) -> Array:
    block_id, *blocks = given
    refuse_masked(name, blocks)
    return rolling.apply(func, blocks, axis, spans[block_id[axis]])


def _patches(call: BoundCall, arrays: Sequence[da.Array]) -> da.Array:
    (array,), settings = arrays, call.settings
    dtype = output_dtype(array, settings.pop("output", None))
    extras = settings.pop("extra_arguments"), settings.pop("extra_keywords")
    stencil, function = Stencil.checked(array.ndim, **settings), with_extras(call.func, *extras)
    depths = {axis: max(ends) for axis, ends in enumerate(stencil.reach) if max(ends)}
    array = _at_least(array, {axis: depth + 1 for axis, depth in depths.items()})
    depths = {axis: depth for axis, depth in depths.items() if array.numblocks[axis] > 1}
    boundary = "periodic" if stencil.padding == "wrap" else "none"
    extended = overlap(array, depths, boundary, allow_rechunk=False) if depths else array
    func = partial(_filter, call.name, stencil, function, dtype, depths, array.numblocks)
    return _over_margins(call.name, func, [extended], array.chunks, dtype)


def _filter(
    name: str,
    stencil: Stencil,
    func: Operation,
    dtype: DType,
    depths: dict[int, int],
    numblocks: tuple[int, ...],
    given: list[Any],
) -> Array:
    block_id, block = given
    refuse_masked(name, [block])
    extended = set()
    needed: list[Any] = [slice(None)] * block.ndim
    for axis, depth in depths.items():
        is_inner = block_id[axis] > 0, block_id[axis] < numblocks[axis] - 1
        ends = [end for end in (0, 1) if is_inner[end] or stencil.padding == "wrap"]
        extended |= {(axis, end) for end in ends}
        spare = [depth - stencil.reach[axis][end] if end in ends else 0 for end in (0, 1)]
        needed[axis] = slice(spare[0], block.shape[axis] - spare[1])
    return stencil.apply(func, block[(*needed, ...)], dtype, extended)


def _groups(call: BoundCall, arrays: Sequence[da.Array]) -> Any:
    """The labels are computed now, and so is the first lane, for the shapes and dtypes."""
    call.settings["by"] = as_labels(call.settings["by"])
    arrays = of_one_rank(arrays)
    ndim = arrays[0].ndim
    (axis,) = call.axes(ndim)
    returned = call(corner(arrays, axis, (1,) * ndim))
    specs = specs_of(as_tuple(returned), axis, ndim)
    results = [BlockResult.along(axis, ndim, *spec) for spec in specs]
    found = over_blocks(call.name, partial(_group, call, axis, specs), arrays, [axis], results)
    return tuple(found) if isinstance(returned, tuple) else found[0]


def _group(call: BoundCall, axis: int, specs: list[Spec], blocks: list[Array]) -> tuple[Array, ...]:
    return as_promised(call(blocks), specs, axis, blocks[0].ndim)


RUN = {Pieces.WINDOWS: _windows, Pieces.GROUPS: _groups, Pieces.PATCHES: _patches}
