"""`dot`, `tensordot` and `einsum` of another library's arrays, through that library's `einsum`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkit.interop.bound_call import BoundCall, blank
from tensorkit.ops.subscripts import (
    Equation,
    dot_equation,
    parse,
    split_arguments,
    tensordot_equation,
)


def _arguments(call: BoundCall) -> tuple[list[Any], range]:
    """The arguments that go by position, and where the arrays are among them."""
    if "operands" in call.operands:
        arguments = list(call.operands["operands"])
        return arguments, split_arguments(arguments)[1]
    return list(call.operands.values()), range(2)


def operands_of(call: BoundCall) -> list[Any]:
    arguments, places = _arguments(call)
    return [arguments[place] for place in places]


def equation_of(call: BoundCall) -> Equation | None:
    shapes = list(map(np.shape, operands_of(call)))
    if "operands" in call.operands:
        return parse(split_arguments(call.operands["operands"])[0], list(map(len, shapes)))
    if "axes" in call.settings:
        return tensordot_equation(shapes[0], shapes[1], call.settings["axes"])
    return dot_equation(shapes[0], shapes[1])


def contract(call: BoundCall, convert: Callable[[Any], Any]) -> Any:
    """`convert` makes an operand one of the library's arrays."""
    arguments, places = _arguments(call)
    arrays = [convert(arguments[place]) for place in places]
    for place, array in zip(places, arrays, strict=True):
        arguments[place] = blank(array, (1,) * array.ndim)
    dtype = call.operation(*arguments, **call.settings).dtype
    if (equation := equation_of(call)) is None:
        raise ValueError(f"the axes of this {call.name} cannot be written as distinct letters")
    working = np.dtype(np.float32) if dtype == np.float16 else dtype
    result = np.einsum(
        str(equation), *(x.astype(working, copy=False) for x in arrays), optimize=True
    )
    return result.astype(dtype, copy=False)  # Dask widens a sum of bools or small integers.
