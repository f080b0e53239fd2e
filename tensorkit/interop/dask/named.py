"""tensorkit's own operations over Dask arrays.

The shapes and dtypes of the results, and any error in the arguments, come from running the
operation on arrays that have no lanes.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit._core.axes import Axis
from tensorkit._core.declarations import Kind, Operation, Pooled
from tensorkit.interop.bound_call import (
    BoundCall,
    as_tuple,
    blank,
    in_form_of,
    of_one_rank,
    with_lanes_last,
)
from tensorkit.interop.dask.blocks import (
    BlockResult,
    Task,
    check_broadcast,
    check_known,
    is_split,
    is_unknown,
    over_blocks,
    whole,
)
from tensorkit.ops.indexing import bincount
from tensorkit.ops.ordering import rankdata

# NumPy adds these up in sequence down a block's columns, where float32 soon stalls.
_ADDING = (np.add, Pooled.MEAN, Pooled.VARIANCE, Pooled.DEVIATION)


def elementwise(call: BoundCall, operands: Sequence[Any]) -> da.Array:
    dtype = call.probe([x if np.isscalar(x) else blank(x, [0]) for x in operands]).dtype
    ndim = max(map(np.ndim, operands))
    check_broadcast(of_one_rank([x for x in operands if not np.isscalar(x)]), range(ndim))
    indexed = []
    for x in operands:
        indexed += [x, None if np.isscalar(x) else tuple(range(ndim - x.ndim, ndim))]
    meta = np.empty((0,) * ndim, dtype)
    return da.blockwise(Task(call.name, call), tuple(range(ndim)), *indexed, meta=meta)


def along_axes(call: BoundCall, arrays: Sequence[da.Array]) -> Any:
    if call.declared.own_axes:
        return with_lanes_last(_by_whole_lanes, call, arrays)
    if call.declared.flattens and call.settings["axis"] is None:
        if arrays[0].ndim > 1:
            check_known(arrays[0], range(arrays[0].ndim))
        keep = (1,) * arrays[0].ndim if call.settings.get("keepdims") else None
        call.settings["axis"] = 0
        result = along_axes(call, [array.ravel() for array in arrays])
        return result if keep is None else result.reshape(keep)
    if "q" in call.settings and arrays[1:]:
        if not np.array_equal(arrays[1].shape, arrays[0].shape, equal_nan=True):
            raise ValueError("for a Dask array, the weights must have the shape of the array")
    arrays = of_one_rank(arrays)
    axes = call.axes(arrays[0].ndim)
    if len(arrays) == 1 and _suits_a_tree(call, arrays[0], axes):
        return _by_tree(call, _without_empty_chunks(arrays[0]), axes)
    return _SETTLED_IN_ADVANCE.get(call.operation, _by_whole_lanes)(call, arrays)


def _suits_a_tree(call: BoundCall, array: da.Array, axes: Sequence[int]) -> bool:
    declared, settings = call.declared, call.settings
    has_extras = settings.keys() & {"initial", "mean", "where"} or settings.get("b") is not None
    if not declared.combine or has_extras or settings.get("return_sign"):
        return False
    # A block of unknown size may be empty, and only Dask's totals and means are sure to survive it.
    is_total = declared.kind is Kind.REDUCTION and declared.combine in (np.add, Pooled.MEAN)
    if math.isnan(array.size) and not is_total:
        return is_unknown(array, axes)
    return is_split(array, axes) or is_unknown(array, axes)


def _with_fixed_bins(call: BoundCall, arrays: Sequence[da.Array]) -> da.Array:
    if not call.settings["minlength"] and arrays[0].size:
        highest = partial(np.max, initial=0)  # A block may be empty.
        call.settings["minlength"] = int(da.reduction(arrays[0], highest, highest, dtype=int)) + 1
    return _by_whole_lanes(call, arrays)


def _with_room_for_nan(call: BoundCall, arrays: Sequence[da.Array]) -> da.Array:
    ranks = _by_whole_lanes(call, arrays)
    return ranks.astype(np.float64) if arrays[0].dtype.kind == "f" else ranks


# The shape or dtype of these results depends on the values, but Dask must be told it beforehand.
_SETTLED_IN_ADVANCE: dict[Operation, Operation] = {
    bincount: _with_fixed_bins,
    rankdata: _with_room_for_nan,
}


def _without_empty_chunks(array: da.Array) -> da.Array:
    """Dask's extremes and scans fail on them, and a boolean index leaves many."""
    known = [axis for axis in range(array.ndim) if not is_unknown(array, [axis])]
    return array.rechunk({axis: tuple(filter(None, array.chunks[axis])) or (0,) for axis in known})


def _by_tree(call: BoundCall, array: da.Array, axes: tuple[int, ...]) -> da.Array:
    """Reduce or scan chunk by chunk, so that a split lane is never gathered."""
    declared = call.declared
    sizes = [int(size != 0) for size in array.shape]
    dtype = call.probe([blank(array, sizes)]).dtype
    working = np.dtype(np.float32) if dtype == np.float16 else dtype  # Round only the total.
    axis = axes[0] if call.declared.flattens else axes
    if declared.combine is Pooled.ITSELF:
        return _self_combined(call, array, axes, working).astype(dtype)
    settings = {name: call.settings[name] for name in call.settings.keys() & {"keepdims", "ddof"}}
    if "correction" in call.settings:
        settings["ddof"] = call.settings["correction"]
    if "ddof" in settings:  # Past the count, NumPy divides by zero where Dask gives NaN.
        settings["ddof"] = min(settings["ddof"], math.prod(array.shape[i] for i in axes))
    if declared.kind is Kind.REDUCTION and declared.combine in _ADDING:
        working = np.promote_types(working, np.float64)
    if "dtype" in call.settings:
        settings["dtype"] = np.promote_types(working, array.dtype) if dtype.kind == "f" else dtype
    if declared.kind is Kind.SCAN and is_unknown(array, axes):
        settings["method"] = "blelloch"  # The default starts from a block's last element.
    over, name = {"axis": axis, "keepdims": settings.get("keepdims")}, call.name
    if "ddof" in settings and math.isnan(array.size) and not declared.skips_nan:
        # An empty block makes Dask's variance NaN, but not its variance of the numbers.
        result = getattr(da, f"nan{name}")(array, axis=axis, **settings)
        return da.where((array != array).any(**over), np.nan, result).astype(dtype)
    result = getattr(da, name)(array, axis=axis, **settings)
    if declared.skips_nan and array.dtype.kind == "f" and settings.get("ddof", 0) > 1:
        count = (array == array).sum(**over)
        result = da.where(count > settings["ddof"], result, np.nan)  # Dask's may be infinite.
    return result.astype(dtype)


def _self_combined(
    call: BoundCall, array: da.Array, axes: tuple[int, ...], dtype: DType
) -> da.Array:
    def reduce(block: Array, axis: Axis, keepdims: bool, **changes: object) -> Any:
        return Task(call.name, partial(call, axis=axis, keepdims=keepdims, **changes))(block)

    # The counts of nonzero elements add up.
    combine = partial(reduce, ord=1) if call.settings.get("ord") == 0 else reduce
    array = array.astype(np.promote_types(array.dtype, dtype))
    keepdims, meta = call.settings["keepdims"], np.empty(0, dtype)
    return da.reduction(array, reduce, combine, axes, keepdims, dtype, name=call.name, meta=meta)


def _by_whole_lanes(call: BoundCall, arrays: Sequence[da.Array]) -> Any:
    ndim = arrays[0].ndim
    axes = call.axes(ndim)
    lone = len(axes) == ndim  # It takes another dimension for an array to have no lanes.
    if lone:
        arrays, axes, ndim = [x[None] for x in arrays], tuple(i + 1 for i in axes), ndim + 1
    if call.declared.kind is not Kind.IMAGE:
        call.settings["axis"] = axes[0] if len(axes) == 1 else axes
    shared = {name: x for name, x in call.settings.items() if isinstance(x, da.Array)}
    call.settings |= {name: blank(x, x.shape) for name, x in shared.items()}

    arrays = whole(arrays, axes)
    shapes = [[n if i in axes else 0 for i, n in enumerate(x.shape)] for x in arrays]
    if call.declared.numpy and call.declared.kind is Kind.REDUCTION and not call.declared.own_axes:
        # NumPy misshapes a median of no lanes, and the length of a lane does not matter here.
        shapes = [[min(n, 1) if i in axes else 1 for i, n in enumerate(x.shape)] for x in arrays]
    returned = call.probe(list(map(blank, arrays, shapes)))
    probes = as_tuple(returned)
    results = [BlockResult(call.origins(ndim, axes, x.ndim), x.shape, x.dtype) for x in probes]
    func = partial(_run_on_blocks, call, list(shared))
    found = over_blocks(call.name, func, arrays, axes, results, list(shared.values()))
    if lone:
        found = [x.squeeze(y.origins.index(0)) for x, y in zip(found, results, strict=True)]
    return in_form_of(returned, found)


def _run_on_blocks(
    call: BoundCall, shared: Sequence[str], blocks: list[Array]
) -> tuple[Array, ...]:
    count = len(call.operands)
    returned = call(blocks[:count], **dict(zip(shared, blocks[count:], strict=True)))
    if "minlength" in call.settings:
        needed = returned.shape[call.settings["axis"]]
        if needed > call.settings["minlength"]:
            raise ValueError(
                f"on a Dask array, minlength is the number of bins, but the label {needed - 1} "
                f"does not fit {call.settings['minlength']}"
            )
    return tuple(as_tuple(returned))


def product(call: BoundCall, a: da.Array, b: da.Array) -> da.Array:
    """Products of blocks, added up along the inner dimension by a tree."""
    dtype = call.probe([blank(x, (1,) * x.ndim) for x in (a, b)]).dtype
    if "trans_a" in call.settings:
        a, b = a.T if call.settings["trans_a"] else a, b.T if call.settings["trans_b"] else b
        call.settings.update(trans_a=False, trans_b=False)
    left, right = of_one_rank([a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b])
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(
            f"cannot multiply shapes {a.shape} and {b.shape}: their inner dimensions differ or, "
            "until compute_chunk_sizes() is called, are unknown"
        )
    working = np.dtype(np.float32) if dtype == np.float16 else dtype
    stack = tuple(map(str, range(left.ndim - 2)))
    parts = da.blockwise(
        Task(call.name, partial(_partial_product, call, working)),
        (*stack, "rows", "inner", "columns"),
        *(left, (*stack, "rows", "inner"), right, (*stack, "inner", "columns")),
        adjust_chunks={"inner": 1},
        meta=np.empty((0,) * (left.ndim + 1), working),
    )
    total = parts[..., 0, :] if parts.shape[-2] == 1 else parts.sum(-2, working)
    return total.astype(dtype)[..., *(0 if x.ndim == 1 else slice(None) for x in (a, b))]


def _partial_product(call: BoundCall, dtype: DType, blocks: list[Array]) -> Any:
    return call(blocks, dtype=dtype)[..., None, :]
