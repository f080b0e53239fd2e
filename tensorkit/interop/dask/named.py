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
from tensorkit.interop.dask.blocks import Lazy, Result, Task, is_split, over_blocks, whole
from tensorkit.interop.signatures import (
    FLATTENING,
    IMAGES,
    Call,
    blank,
    each_result,
    of_one_rank,
    with_lanes_last,
)

# What Dask can compute chunk by chunk, so that a split lane is never gathered.
_DASKS_OWN = frozenset(
    "sum prod mean var std min max any all argmin argmax cumsum cumprod "
    "nansum nanmean nanvar nanstd nanmin nanmax".split()
)
# NumPy adds these up in sequence down a block's columns, where float32 soon stalls.
_ADDING = frozenset("sum mean var std nansum nanmean nanvar nanstd".split())
# Each gives its answer when applied to its own answers for the parts.
_SELF_COMBINING = frozenset({"logsumexp", "vector_norm"})


def elementwise(call: Call, operands: Sequence[Any]) -> Lazy:
    dtype = call.probe([x if np.isscalar(x) else blank(x, [0]) for x in operands]).dtype
    ndim = max(map(np.ndim, operands))
    indexed = []
    for x in operands:
        indexed += [x, None if np.isscalar(x) else tuple(range(ndim - x.ndim, ndim))]
    meta = np.empty((0,) * ndim, dtype)
    return da.blockwise(Task(call.name, call), tuple(range(ndim)), *indexed, meta=meta)


def along_axes(call: Call, arrays: Sequence[Lazy]) -> Any:
    if call.name in ("vecdot", "cross"):
        return with_lanes_last(_by_whole_lanes, call, arrays)
    if call.name in FLATTENING and call.settings["axis"] is None:
        keep = (1,) * arrays[0].ndim if call.settings.get("keepdims") else None
        call.settings["axis"] = 0
        result = along_axes(call, [array.ravel() for array in arrays])
        return result if keep is None else result.reshape(keep)
    if call.name.endswith("quantile") and arrays[1:] and arrays[1].shape != arrays[0].shape:
        raise ValueError("for a Dask array, the weights must have the shape of the array")
    if call.name == "bincount" and not call.settings["minlength"] and arrays[0].size:
        call.settings["minlength"] = int(arrays[0].max()) + 1
    arrays = of_one_rank(arrays)
    axes = call.axes(arrays[0].ndim)
    weighted = call.settings.get("b") is not None or call.settings.get("return_sign")
    needs_whole = len(arrays) > 1 or weighted or "initial" in call.settings
    if not needs_whole and (is_split(arrays[0], axes) or math.isnan(arrays[0].size)):
        if call.name in _DASKS_OWN or call.name in _SELF_COMBINING:
            return _by_tree(call, _without_empty_chunks(arrays[0]), axes)
    result = _by_whole_lanes(call, arrays)
    if call.name == "rankdata" and arrays[0].dtype.kind == "f":
        return result.astype(np.float64)  # A block that holds a NaN has such ranks anyway.
    return result


def _without_empty_chunks(array: Lazy) -> Lazy:
    """Dask's extremes and scans fail on them, and a boolean index leaves many."""
    chunks = tuple(tuple(filter(None, sizes)) or (0,) for sizes in array.chunks)
    return array if math.isnan(array.size) else array.rechunk(chunks)


def _by_tree(call: Call, array: Lazy, axes: tuple[int, ...]) -> Lazy:
    sizes = [int(size != 0) for size in array.shape]
    dtype = call.probe([blank(array, sizes)]).dtype
    working = np.dtype(np.float32) if dtype == np.float16 else dtype  # Round only the total.
    axis = axes[0] if call.name in FLATTENING else axes
    if call.name in _SELF_COMBINING:
        return _self_combined(call, array, axes, working).astype(dtype)
    settings = {name: call.settings[name] for name in call.settings.keys() & {"keepdims", "ddof"}}
    if "correction" in call.settings:
        settings["ddof"] = call.settings["correction"]
    if "ddof" in settings:  # Past the count, NumPy divides by zero where Dask gives NaN.
        settings["ddof"] = min(settings["ddof"], math.prod(array.shape[i] for i in axes))
    if call.name in _ADDING:
        working = np.promote_types(working, np.float64)
    if "dtype" in call.settings:
        settings["dtype"] = np.promote_types(working, array.dtype) if dtype.kind == "f" else dtype
    result = getattr(da, call.name)(array, axis=axis, **settings)
    if call.name.startswith("nan") and array.dtype.kind == "f" and settings.get("ddof", 0) > 1:
        count = (~da.isnan(array)).sum(axis, keepdims=settings["keepdims"])
        result = da.where(count > settings["ddof"], result, np.nan)  # Dask's may be infinite.
    return result.astype(dtype)


def _self_combined(call: Call, array: Lazy, axes: tuple[int, ...], dtype: DType) -> Lazy:
    def reduce(block: Array, axis: Any, keepdims: bool, **changes: Any) -> Any:
        return Task(call.name, partial(call, axis=axis, keepdims=keepdims, **changes))(block)

    # The counts of nonzero elements add up.
    combine = partial(reduce, ord=1) if call.settings.get("ord") == 0 else reduce
    array = array.astype(np.promote_types(array.dtype, dtype))
    keepdims, meta = call.settings["keepdims"], np.empty(0, dtype)
    return da.reduction(array, reduce, combine, axes, keepdims, dtype, name=call.name, meta=meta)


def _by_whole_lanes(call: Call, arrays: Sequence[Lazy]) -> Any:
    ndim = arrays[0].ndim
    axes = call.axes(ndim)
    lone = len(axes) == ndim  # It takes another dimension for an array to have no lanes.
    if lone:
        arrays, axes, ndim = [x[None] for x in arrays], tuple(i + 1 for i in axes), ndim + 1
    if call.name not in IMAGES:
        call.settings["axis"] = axes[0] if len(axes) == 1 else axes
    shared = {name: x for name, x in call.settings.items() if isinstance(x, da.Array)}
    call.settings |= {name: blank(x, x.shape) for name, x in shared.items()}

    arrays = [whole(array, axes) for array in arrays]
    blanks = [blank(x, [n if i in axes else 0 for i, n in enumerate(x.shape)]) for x in arrays]
    if call.name.endswith(("median", "quantile")):  # NumPy's misshape the result for no lanes.
        blanks = [blank(x, (1,) * ndim) for x in arrays]
    returned = call.probe(blanks)
    probes = returned if isinstance(returned, tuple) else (returned,)
    results = [Result(call.origins(ndim, axes, x.ndim), x.shape, x.dtype) for x in probes]
    func = partial(_run_on_blocks, call, list(shared))
    found = over_blocks(call.name, func, arrays, axes, results, list(shared.values()))
    if lone:
        found = [x.squeeze(y.origins.index(0)) for x, y in zip(found, results, strict=True)]
    remaining = iter(found)
    return each_result(lambda _: next(remaining), returned)


def _run_on_blocks(call: Call, shared: Sequence[str], blocks: list[Array]) -> tuple[Array, ...]:
    count = len(call.operands)
    returned = call(blocks[:count], **dict(zip(shared, blocks[count:], strict=True)))
    if call.name == "bincount":
        needed = returned.shape[call.settings["axis"]]
        if needed > call.settings["minlength"]:
            raise ValueError(
                f"on a Dask array, minlength is the number of bins, but the label {needed - 1} "
                f"does not fit {call.settings['minlength']}"
            )
    return tuple(returned) if isinstance(returned, tuple) else (returned,)


def product(call: Call, a: Lazy, b: Lazy) -> Lazy:
    """Products of blocks, added up along the inner dimension by a tree."""
    dtype = call.probe([blank(x, (1,) * x.ndim) for x in (a, b)]).dtype
    if call.name == "gemm":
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


def _partial_product(call: Call, dtype: DType, blocks: list[Array]) -> Any:
    return call(blocks, dtype=dtype)[..., None, :]
