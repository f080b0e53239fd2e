"""A function of N-d slices, as a function of the lanes that they are flattened to.

The wrapper lets such a function go wherever a lane function can. The driver takes it off again,
since it would cost time on each call of the loop and in each trace.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

LaneFunction: TypeAlias = Callable[..., Any]
Shapes: TypeAlias = tuple[tuple[int, ...], ...]


def _on_slices(func: LaneFunction, shapes: Shapes, /, *given: Any, **kwargs: object) -> object:
    count = len(shapes)
    return func(*[given[n].reshape(shapes[n]) for n in range(count)], *given[count:], **kwargs)


def wrapped(func: LaneFunction, shapes: Shapes) -> LaneFunction:
    return partial(_on_slices, func, shapes)


def unwrapped(func: LaneFunction) -> tuple[LaneFunction, Shapes]:
    """The arguments of `wrapped`, or else `func` and no shapes. 0-d slices stay wrapped, since
    iterating over an array would give them as scalars."""
    if type(func) is partial and func.func is _on_slices and all(func.args[1]):
        return func.args[0], func.args[1]
    return func, ()
