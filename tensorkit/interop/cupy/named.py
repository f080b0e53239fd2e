"""The named operations on the GPU. Those along an axis run their rule in the operation table."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorkit._core.arrays import UNSET, Array, DType
from tensorkit._core.declarations import Kind, Operation, Returns
from tensorkit._core.devices import moved, on_gpu
from tensorkit.interop.bound_call import (
    BoundCall,
    blank,
    each_result,
    in_form_of,
    of_one_rank,
    with_lanes_last,
)
from tensorkit.interop.cupy.functions import Lanes, raise_alerts, run_recording
from tensorkit.lanes.engines.layout import broadcast_lanes
from tensorkit.lanes.rules.numpy import ordering
from tensorkit.lanes.tracer.recording import record
from tensorkit.lanes.tracer.table import apply
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.lanes.tracer.values import TracedArray
from tensorkit.ops.elementwise import relu, sigmoid
from tensorkit.ops.ordering import rankdata

_NOT_FOR_ONE_LANE = {"axis", "axisa", "axisb", "axisc", "keepdims", "overwrite_input"}


def _sigmoid(x: Array, dtype: DType) -> Any:
    return 1 / (1 + np.exp(-x.astype(np.promote_types(dtype, np.float32))))


# The elementwise operations that NumPy lacks, as functions of the operand and the result's dtype.
_COMPOSED: dict[Operation, Operation] = {
    relu: lambda x, dtype: np.maximum(x, dtype.type(0)),
    sigmoid: _sigmoid,
}


def elementwise(call: BoundCall, operands: Sequence[Any]) -> Any:
    dtype = call.probe([x if np.isscalar(x) else blank(x, [0]) for x in operands]).dtype
    func = call.declared.numpy or partial(_COMPOSED[call.operation], dtype=dtype)
    operands = [dtype.type(x) if np.isscalar(x) else x for x in operands]
    return func(*operands, **call.settings).astype(dtype, copy=False)


def product(call: BoundCall, a: Array, b: Array) -> Any:
    """`matmul` and `gemm`. For floats, CuPy calls cuBLAS."""
    adds_to_c = call.out is not None and "beta" in call.settings
    c = {"c": np.ones((1, 1), call.out.dtype)} if adds_to_c else {}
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


def along_axes(call: BoundCall, arrays: list[Array]) -> Any:
    if not all(array.size for array in arrays):  # No value matters, so the host can answer.
        returned = call([blank(array, array.shape).copy() for array in arrays])
        return None if returned is None else each_result(uploaded, returned)
    if call.declared.own_axes:
        return with_lanes_last(_by_rule, call, arrays)
    if "indices" in call.operands:
        arrays = _for_indexing(call, *arrays)
    elif on_gpu(kernel := call.settings.get("kernel", UNSET)):
        if kernel.ndim > 1:
            raise ValueError(f"kernel must be one-dimensional, got shape {kernel.shape}")
        (axis,) = call.axes(arrays[0].ndim)
        call.operands["kernel"] = call.settings.pop("kernel")
        arrays = [arrays[0], kernel.reshape(-1, *[1] * (arrays[0].ndim - axis - 1))]
    else:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        arrays = [np.broadcast_to(array, shape) for array in arrays]
    if "minlength" in call.settings:
        bins = operator.index(call.settings["minlength"])
        call.settings["minlength"] = bins if bins < 0 else max(bins, int(arrays[0].max()) + 1)
    return _by_rule(call, arrays)


def uploaded(value: Any) -> Any:
    return value if on_gpu(value) else moved(np.asarray(value), "cuda")


def _for_indexing(call: BoundCall, arr: Array, indices: Array, *values: Array) -> list[Array]:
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


def _by_rule(call: BoundCall, arrays: Sequence[Array]) -> Any:
    arrays = of_one_rank(arrays)
    shape = arrays[0].shape
    axes = call.axes(len(shape))
    lanes = Lanes(broadcast_lanes(arrays, axes[0]) if len(axes) == 1 else arrays, axes)
    func = _LANE_FORMS.get(call.operation, _by_table)(call, arrays[0])
    forms: list[object] = []  # What the rule returns: it may be a named tuple.

    def noting(*traced: TracedArray) -> object:
        forms.append(func(*traced))
        return forms[0]

    wanted = "none" if call.declared.returns is Returns.NOTHING else "several"
    flags = [True] * len(arrays)
    try:
        recording = record(noting, lanes.blanks, results=wanted, writeable=flags, sampled=False)
        part, left = run_recording(recording, lanes.rows, np.arange(lanes.count, like=arrays[0]))
    except Untraceable as refusal:
        raise TypeError(f"{call.name} cannot run on a GPU here: it {refusal}") from None
    if len(left):
        if "indices" in call.operands:
            raise IndexError(f"an index is out of bounds for size {lanes.rows[0].shape[1]}")
        problem = "a negative number" if "minlength" in call.settings else "nan values"
        raise ValueError(f"the input of {call.name} contains {problem}")
    raise_alerts(part)
    if call.declared.returns is Returns.NOTHING:
        return lanes.write(0, part.outputs[0])
    results = [
        _arranged(call, lanes, rows, lane_shape, shape, axes)
        for rows, (lane_shape, _) in zip(part.outputs, recording.results, strict=False)
    ]
    return in_form_of(forms[0], results)


def _by_table(call: BoundCall, array: Array) -> Operation:
    """The operation as a function of one lane of each operand."""
    settings = {
        name: moved(value, "cpu")  # Only the levels of a quantile may be on the GPU.
        for name, value in call.settings.items()
        if value is not None and name not in _NOT_FOR_ONE_LANE
    }
    if "indices" in call.operands:
        return lambda *lanes: apply(call.operation, *lanes, 0)
    if call.declared.own_axes:
        return partial(apply, call.operation, **settings)
    partners = list(call.operands)[1:]
    return lambda lane, *others: apply(
        call.operation, lane, **dict(zip(partners, others, strict=True)), **settings
    )


def _ranks(call: BoundCall, array: Array) -> Operation:
    """A NaN anywhere changes the dtype of every rank, which one lane's rule cannot know."""
    settings = {name: call.settings[name] for name in ("method", "nan_policy")}
    call.probe([blank(array, [1])], axis=0)
    if settings["nan_policy"] != "raise" and (array != array).any():
        return partial(ordering.ranks_with_nan, **settings)
    return _by_table(call, array)


_LANE_FORMS: dict[Operation, Callable[[BoundCall, Array], Operation]] = {rankdata: _ranks}


def _arranged(
    call: BoundCall,
    lanes: Lanes,
    rows: Array,
    lane_shape: tuple[int, ...],
    shape: tuple[int, ...],
    axes: tuple[int, ...],
) -> Any:
    if call.declared.kind is Kind.WHOLE_LANE and len(axes) != 1 and not call.declared.flattens:
        result = lanes.unflattened(rows, tuple(shape[axis] for axis in axes), 0)
        return np.moveaxis(result, tuple(range(len(axes))), axes)
    is_lane = lane_shape and "q" not in call.settings
    result = lanes.unflattened(rows, lane_shape, min(axes, default=0) if is_lane else 0)
    if call.settings.get("keepdims"):
        return np.expand_dims(result, tuple(len(lane_shape) + axis for axis in axes))
    return result
