"""Masked arrays go to NumPy, except where NumPy would compute with the hidden values."""

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorkit._core.declarations import Operation, declarations


def handle(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The handler for masked arrays."""
    if (declared := declarations.get(operation.__name__)) and declared.ignores_masks:
        refuse_masked(operation.__name__, (*args, *kwargs.values()))
    return inspect.unwrap(operation)(*args, **kwargs)


def refuse_masked(name: str, values: Iterable[Any]) -> None:
    """For an operation that would use the value of a masked element."""
    for array in filter(np.ma.is_masked, values):
        raise TypeError(
            f"{name} would ignore the mask of this array of dtype {array.dtype}; "
            "use its filled(), or numpy.ma"
        )
