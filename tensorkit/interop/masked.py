"""Masked arrays go to NumPy, except where NumPy would compute with the hidden values."""

import inspect
from typing import Any

import numpy as np

from tensorkit._core.front_door import Operation

_BLIND_TO_MASKS = frozenset(
    "median nanmedian quantile nanquantile vector_norm vecdot cross matmul".split()
)


def handle(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The front door's handler for masked arrays."""
    if operation.__name__ in _BLIND_TO_MASKS:
        for array in filter(np.ma.is_masked, (*args, *kwargs.values())):
            raise TypeError(
                f"{operation.__name__} would ignore the mask of this array of dtype {array.dtype}; "
                "use its filled(), or numpy.ma"
            )
    return inspect.unwrap(operation)(*args, **kwargs)
