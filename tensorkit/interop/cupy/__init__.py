"""CuPy: an array in gives an array out, on the GPU.

functions  lane functions, through the batched engine
named      the named operations, which are lane functions too, and products
images     patches, pooling and convolution
"""

from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.declarations import Kind, Operation, Pieces
from tensorkit._core.devices import check_one_device, is_array, on_gpu
from tensorkit.interop.bound_call import BoundCall, as_tuple, blank
from tensorkit.interop.cupy import functions, images, named
from tensorkit.interop.cupy.named import uploaded


def handle(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The handler for CuPy arrays."""
    if operation in images.GRADIENTS:
        return images.GRADIENTS[operation](*args, **kwargs)
    call = BoundCall(operation, args, kwargs)
    if call.declared.pieces is not Pieces.LANES:
        raise TypeError(f"{call.name} does not run on a GPU; move the arrays to the host first")
    if call.declared.kind is Kind.CONTRACTION:
        check_one_device(call.name, list(filter(is_array, (*args, *kwargs.values()))))
        return call.declared.lane_form(*args, **kwargs)
    outs = () if call.out is None else as_tuple(call.out)
    given = [*call.operands.values(), *outs, *map(call.settings.get, ("weight", "bias"))]
    # A setting may be on the host, as a constant. One on the GPU asks for the GPU.
    check_one_device(call.name, [*filter(is_array, given), *filter(on_gpu, call.settings.values())])
    returned = _compute(call)
    if outs:
        _deliver(as_tuple(returned), outs)
    return call.out if outs else returned


def _compute(call: BoundCall) -> Any:
    operands = call.operands.values()
    if call.declared.kind is Kind.ELEMENTWISE:  # A Python number takes the other operand's dtype.
        return named.elementwise(call, [x if np.isscalar(x) else uploaded(x) for x in operands])
    arrays = list(map(uploaded, operands))
    if "values" in call.operands:  # Refuse the values that the host refuses.
        values = call.operands["values"]
        values = values if np.isscalar(values) else blank(arrays[2], [1])
        call.probe([blank(arrays[0], [1]).copy(), np.zeros(1, int), values], axis=0)
    if call.declared.kind is Kind.LANE_FUNCTION:
        return functions.run(call, arrays)
    if call.declared.kind is Kind.PRODUCT:
        return named.product(call, *arrays)
    if call.declared.kind is Kind.IMAGE:
        for name in call.settings.keys() & {"weight", "bias"}:
            if call.settings[name] is not None:
                call.settings[name] = uploaded(call.settings[name])
        return images.run(call, *arrays)
    if call.declared.kind is Kind.PERMUTATION:
        return np.transpose(arrays[0], call.settings["axes"])
    return named.along_axes(call, arrays)


def _deliver(results: tuple[Array, ...], outs: tuple[Array, ...]) -> None:
    if len(outs) != len(results):
        raise ValueError(f"there are {len(results)} results, but out has {len(outs)}")
    for result, out in zip(results, outs, strict=True):
        if not on_gpu(out):
            raise TypeError(f"out must be an array, got {type(out).__name__}")
        if out.shape != result.shape and np.broadcast_shapes(out.shape, result.shape) != out.shape:
            raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}")
        if not np.can_cast(result.dtype, out.dtype, "same_kind"):
            raise TypeError(f"cannot store a result of dtype {result.dtype} in {out.dtype}")
    for result, out in zip(results, outs, strict=True):
        out[...] = result
