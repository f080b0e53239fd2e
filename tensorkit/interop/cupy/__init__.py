"""CuPy: an array in gives an array out, on the GPU.

functions  lane functions, through the batched engine
named      the named operations, which are lane functions too, and products
images     patches, pooling and convolution
"""

from typing import Any

import numpy as np

from tensorkit._core.devices import check_one_device, is_array, moved, on_gpu
from tensorkit._core.front_door import Operation
from tensorkit.interop.cupy import functions, images, named
from tensorkit.interop.signatures import ELEMENTWISE, IMAGES, LANE_FUNCTIONS, PRODUCTS, Call, blank


def handle(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The front door's handler for CuPy arrays."""
    if operation.__name__ in images.GRADIENTS:
        return images.GRADIENTS[operation.__name__](*args, **kwargs)
    call = Call(operation, args, kwargs)
    outs = () if call.out is None else call.out if isinstance(call.out, tuple) else (call.out,)
    given = [*call.operands.values(), *outs, *map(call.settings.get, ("weight", "bias"))]
    # A setting may be on the host, as a constant. One on the GPU asks for the GPU.
    check_one_device(call.name, [*filter(is_array, given), *filter(on_gpu, call.settings.values())])
    returned = _compute(call)
    if outs:
        _deliver(returned if isinstance(returned, tuple) else (returned,), outs)
    return call.out if outs else returned


def _compute(call: Call) -> Any:
    operands = call.operands.values()
    if call.name in ELEMENTWISE:  # Python's numbers take the dtype of the other operand.
        return named.elementwise(call, [x if np.isscalar(x) else _array(x) for x in operands])
    arrays = list(map(_array, operands))
    if call.name == "add_along_axis":  # Refuse the values that the host refuses.
        values = call.operands["values"]
        values = values if np.isscalar(values) else blank(arrays[2], [1])
        call.probe([blank(arrays[0], [1]).copy(), np.zeros(1, int), values], axis=0)
    if call.name in LANE_FUNCTIONS:
        return functions.run(call, arrays)
    if call.name in PRODUCTS:
        return named.product(call, *arrays)
    if call.name in IMAGES:
        for name in call.settings.keys() & {"weight", "bias"}:
            if call.settings[name] is not None:
                call.settings[name] = _array(call.settings[name])
        return images.run(call, *arrays)
    if call.name == "transpose":
        return np.transpose(arrays[0], call.settings["axes"])
    return named.along_axes(call, arrays)


def _array(value: Any) -> Any:
    return value if on_gpu(value) else moved(np.asarray(value), "cuda")


def _deliver(results: tuple[Any, ...], outs: tuple[Any, ...]) -> None:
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
