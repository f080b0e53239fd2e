"""Finding the Tensors that a function can reach, without running it.

The search is bounded, and only a hint. A Tensor that it misses refuses to drop its gradient when
the function's result is converted to an array.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from tensorkit.autograd.variable import Variable
from tensorkit.lanes.tracer.foreign import PLAIN_VALUES
from tensorkit.lanes.tracer.library import is_from_library

_MOST_OBJECTS = 1024
_MOST_ITEMS = 64


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _closed_over(func: FunctionType) -> Iterator[object]:
    for cell in func.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable is not bound yet.
            continue


def _referents(item: Any) -> Iterable[object]:
    kind = type(item)
    if kind is FunctionType:
        if is_from_library(item) or (item.__module__ or "").startswith("tensorkit."):
            return ()
        names = map(item.__globals__.get, _names_in(item.__code__))
        return *_closed_over(item), item.__defaults__, item.__kwdefaults__, *names
    if kind is MethodType:
        return item.__func__, item.__self__
    if kind is partial:
        return item.func, item.args, item.keywords
    if issubclass(kind, list | tuple | dict):
        return islice(item.values() if issubclass(kind, dict) else item, _MOST_ITEMS)
    if issubclass(kind, ModuleType | type) or not kind.__dictoffset__:
        return ()
    return vars(item), vars(kind).get("__call__")


def tensors_reached(*roots: object) -> list[Variable]:
    """Through closures, globals, defaults, containers and attributes, nearest first."""
    seen: set[int] = set()
    found: list[Variable] = []
    queue: deque[Any] = deque(roots)
    while queue and len(seen) < _MOST_OBJECTS:
        item = queue.popleft()
        if type(item) in PLAIN_VALUES or id(item) in seen:
            continue
        seen.add(id(item))
        if issubclass(type(item), Variable):
            found.append(item)
        else:
            queue += _referents(item)
    return found
