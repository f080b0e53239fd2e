"""Masked arrays go to NumPy, except where NumPy would compute with the hidden values."""

import inspect
from typing import Any

import numpy as np

from tensorkit._core.declarations import Operation, declarations


def handle(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The front door's handler for masked arrays."""
    if (declared := declarations.get(operation.__name__)) and declared.ignores_masks:
        for array in filter(np.ma.is_masked, (*args, *kwargs.values())):
            raise TypeError(
                f"{operation.__name__} would ignore the mask of this array of dtype {array.dtype}; "
                "use its filled(), or numpy.ma"
            )
    return inspect.unwrap(operation)(*args, **kwargs)
