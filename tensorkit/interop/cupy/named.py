"""The named operations on the GPU. Those along an axis run their rule in the operation table."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorkit._core.devices import moved, on_gpu
from tensorkit._core.front_door import operations
from tensorkit.interop.cupy.functions import Lanes, raise_alerts, run_recording
from tensorkit.interop.signatures import (
    WRITERS,
    Call,
    blank,
    each_result,
    of_one_rank,
    with_lanes_last,
)
from tensorkit.lanes.engines.layout import broadcast_lanes
from tensorkit.lanes.rules.numpy import ordering
from tensorkit.lanes.tracer.recording import record
from tensorkit.lanes.tracer.table import apply
from tensorkit.lanes.tracer.trace import Untraceable

_NOT_FOR_ONE_LANE = {"axis", "axisa", "axisb", "axisc", "keepdims", "overwrite_input"}
_ALONG_AXIS = ("take_along_axis", "put_along_axis", "add_along_axis")


def elementwise(call: Call, operands: Sequence[Any]) -> Any:
    dtype = call.probe([x if np.isscalar(x) else blank(x, [0]) for x in operands]).dtype
    x, *others = (dtype.type(x) if np.isscalar(x) else x for x in operands)
    if call.name == "relu":
        return np.maximum(x, dtype.type(0))
    if call.name == "sigmoid":
        return (1 / (1 + np.exp(-x.astype(np.promote_types(dtype, np.float32))))).astype(dtype)
    return getattr(np, call.name)(x, *others, **call.settings).astype(dtype, copy=False)


def product(call: Call, a: Any, b: Any) -> Any:
    """`matmul` and `gemm`. For floats, CuPy calls cuBLAS."""
    c = {} if call.out is None or call.name == "matmul" else {"c": np.ones((1, 1), call.out.dtype)}
    dtype = call.probe([blank(x, (1,) * x.ndim) for x in (a, b)], **c).dtype
    a, b = a.T if call.settings.get("trans_a") else a, b.T if call.settings.get("trans_b") else b
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(
            f"cannot multiply shapes {a.shape} and {b.shape}: their inner dimensions differ"
        )
    result = a.astype(dtype, copy=False) @ b.astype(dtype, copy=False)
    alpha, beta = call.settings.get("alpha", 1), call.settings.get("beta", 0)
    if c and call.out.shape != result.shape:
        raise ValueError(f"c has shape {call.out.shape}, but the result has shape {result.shape}")
    if alpha != 1:
        result *= np.array(alpha).astype(dtype)[()]
    if beta != 0:
        result += np.array(beta).astype(dtype)[()] * call.out.astype(dtype, copy=False)
    return result


def along_axes(call: Call, arrays: list[Any]) -> Any:
    if not all(array.size for array in arrays):  # No value matters, so the host can answer.
        returned = call([blank(array, array.shape).copy() for array in arrays])
        return returned if call.name in WRITERS else each_result(_uploaded, returned)
    if call.name in ("vecdot", "cross"):
        return with_lanes_last(_by_rule, call, arrays)
    if call.name in _ALONG_AXIS:
        arrays = _for_indexing(call, *arrays)
    elif call.name == "convolve" and on_gpu(kernel := call.settings["kernel"]):
        if kernel.ndim > 1:
            raise ValueError(f"kernel must be one-dimensional, got shape {kernel.shape}")
        (axis,) = call.axes(arrays[0].ndim)
        call.operands["kernel"] = call.settings.pop("kernel")
        arrays = [arrays[0], kernel.reshape(-1, *[1] * (arrays[0].ndim - axis - 1))]
    else:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        arrays = [np.broadcast_to(array, shape) for array in arrays]
    if call.name == "bincount":
        bins = operator.index(call.settings["minlength"])
        call.settings["minlength"] = bins if bins < 0 else max(bins, int(arrays[0].max()) + 1)
    return _by_rule(call, arrays)


def _uploaded(result: Any) -> Any:
    return moved(np.asarray(result), "cuda")


def _for_indexing(call: Call, arr: Any, indices: Any, *values: Any) -> list[Any]:
    axis = call.settings["axis"]
    if indices.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, got {indices.dtype}")
    if indices.ndim != (1 if axis is None else arr.ndim):
        raise ValueError(f"indices of shape {indices.shape} do not fit axis {axis} of {arr.shape}")
    if axis is not None:
        spread, indices = broadcast_lanes([arr, indices], *call.axes(arr.ndim))
        if values and spread.shape != arr.shape:
            raise ValueError("on a GPU, arr cannot be broadcast against the indices")
    return [arr, indices, *(np.broadcast_to(x.astype(arr.dtype), indices.shape) for x in values)]


def _by_rule(call: Call, arrays: Sequence[Any]) -> Any:
    arrays = of_one_rank(arrays)
    shape = arrays[0].shape
    axes = call.axes(len(shape))
    lanes = Lanes(broadcast_lanes(arrays, axes[0]) if len(axes) == 1 else arrays, axes)
    func = partial(_of_one_lane, call)
    if call.name == "rankdata" and call.settings["nan_policy"] != "raise":
        call.probe([blank(arrays[0], [1])], axis=0)
        if (arrays[0] != arrays[0]).any():
            settings = {name: call.settings[name] for name in ("method", "nan_policy")}
            func = partial(ordering.ranks_with_nan, **settings)
    try:
        wanted, writeable = "none" if call.name in WRITERS else "several", [True] * len(arrays)
        recording = record(func, lanes.blanks, results=wanted, writeable=writeable, sampled=False)
        part, left = run_recording(recording, lanes.rows, np.arange(lanes.count, like=arrays[0]))
    except Untraceable as refusal:
        raise TypeError(f"{call.name} cannot run on a GPU here: it {refusal}") from None
    if len(left):
        if call.name in _ALONG_AXIS:
            raise IndexError(f"an index is out of bounds for size {lanes.rows[0].shape[1]}")
        problem = "a negative number" if call.name == "bincount" else "nan values"
        raise ValueError(f"the input of {call.name} contains {problem}")
    raise_alerts(part)
    if call.name in WRITERS:
        return lanes.write(0, part.outputs[0])
    results = [
        _arranged(call, lanes, rows, lane_shape, shape, axes)
        for rows, (lane_shape, _) in zip(part.outputs, recording.results, strict=False)
    ]
    if call.name == "mode":
        return ordering.ModeResult(*results)
    return tuple(results) if recording.is_tuple else results[0]


def _of_one_lane(call: Call, *lanes: Any) -> Any:
    settings = {
        name: value.get() if on_gpu(value) else value  # Only the levels of a quantile.
        for name, value in call.settings.items()
        if value is not None and name not in _NOT_FOR_ONE_LANE
    }
    if call.name in _ALONG_AXIS:
        return apply(operations[call.name], *lanes, 0)
    if call.name in ("vecdot", "cross"):
        return apply(operations[call.name], *lanes, **settings)
    partners = dict(list(zip(call.operands, lanes, strict=True))[1:])
    return apply(operations[call.name], lanes[0], **partners, **settings)


def _arranged(
    call: Call,
    lanes: Lanes,
    rows: Any,
    lane_shape: tuple[int, ...],
    shape: tuple[int, ...],
    axes: tuple[int, ...],
) -> Any:
    if call.name.endswith("softmax"):
        result = lanes.unflattened(rows, tuple(shape[axis] for axis in axes), 0)
        return np.moveaxis(result, tuple(range(len(axes))), axes)
    is_lane = lane_shape and "q" not in call.settings
    result = lanes.unflattened(rows, lane_shape, min(axes, default=0) if is_lane else 0)
    if call.settings.get("keepdims"):
        return np.expand_dims(result, tuple(len(lane_shape) + axis for axis in axes))
    return result
