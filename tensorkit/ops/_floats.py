"""Windows and patches, whose function gives one float for each."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.driver.pieces import converted

# A trace costs about as much as calling a function of a few NumPy operations so many times.
TRACE_COST = 256


def floats_of(func: Callable[..., Any], arguments: Sequence[Iterable[Any]]) -> Array:
    """What `func` returns for each set of arguments, converted as C's callers of Python do."""
    # Not `map`, which would take a StopIteration from the function for the end of the arguments.
    if len(arguments) == 1:
        return np.frombuffer(array("d", [func(only) for only in arguments[0]]))
    return np.frombuffer(array("d", [func(*each) for each in zip(*arguments, strict=True)]))


def as_float(func: Callable[..., Any]) -> Callable[..., Any]:
    """The same conversion, for a trace."""
    return lambda *lanes: converted(func(*lanes), dtype="d")
