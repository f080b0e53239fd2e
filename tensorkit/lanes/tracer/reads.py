"""A log of all that a trace read from outside, from which a later call can tell if it would differ.

Each entry is a route from the call's arguments to an object, and a summary of what a lane function
can learn from that object without taking another route. An object that has no such summary leaves
the log incomplete, and then the trace is not reused. The log refers to no object of the user's but
code, numbers and short strings.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    EllipsisType,
    FunctionType,
    MethodDescriptorType,
    ModuleType,
    NoneType,
)
from typing import Any, NamedTuple

import numpy as np

from tensorkit._core.arrays import KERNEL_DTYPES, Array
from tensorkit._kernels.dispatch import dispatcher
from tensorkit.lanes.tracer.failures import raise_if_from_signal
from tensorkit.lanes.tracer.library import is_library_function

Fetch = Callable[[Any, Any], Any]
Summarize = Callable[[Any], Any]

FUNCTION_TYPES = frozenset(
    {
        FunctionType,
        BuiltinMethodType,
        MethodDescriptorType,
        np.ufunc,
        type(np.sum),
        type(dispatcher),
    }
)

# Checking more than this would take about as long as a trace.
_MOST_ENTRIES = 256
MOST_BYTES = 256 << 10


def _itself(x: Any) -> Any:
    return x


def _exact(number: Any) -> Any:
    """Tells the two zeros apart. In a tuple, a NaN equals itself and no other."""
    return number, repr(number)


def _contents(array: Array) -> Any:
    return array.nbytes <= MOST_BYTES and (array.dtype, array.shape, array.tobytes())


_SUMMARIES: dict[type, Summarize] = {
    **dict.fromkeys([NoneType, EllipsisType, ModuleType, partial, CellType], type),
    **dict.fromkeys([bool, int, str, *map(type, KERNEL_DTYPES)], _itself),
    **dict.fromkeys([float, complex, *(dtype.type for dtype in KERNEL_DTYPES)], _exact),
    tuple: len,
    list: len,
    dict: tuple,
    slice: type,
    range: repr,
    np.ndarray: _contents,
    FunctionType: operator.attrgetter("__code__"),
}

_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    FunctionType: ("__closure__", "__defaults__", "__kwdefaults__"),
    CellType: ("cell_contents",),
    partial: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
}


def _routes_from(x: Any) -> Iterator[tuple[Fetch, Any]]:
    """To the parts of `x`, except for globals and members, which are logged when they are read."""
    if type(x) in (tuple, list, dict):
        return ((operator.getitem, key) for key in (x if type(x) is dict else range(len(x))))
    return ((getattr, name) for name in _ATTRIBUTES.get(type(x), ()))


class Entry(NamedTuple):
    """``fetch(owner, key)`` was of this `kind`, with this `summary`."""

    owner: int  # Objects are numbered as they were found, after the root.
    fetch: Fetch
    key: Any
    kind: type
    summarize: Summarize | None  # None if it had been found before. `summary` is then its number.
    summary: Any


class Reads:
    """The log of one trace. `root` is a tuple of the function and its further arguments."""

    def __init__(self, root: tuple[Any, ...] | None) -> None:
        self.entries: list[Entry] = []
        self.is_complete = root is not None
        self._found: list[Any] = [root]  # Keeps the ids in use.
        self._numbers = {id(root): 0}
        self._bytes = 0
        self._follow(root)

    def note(self, owner: Any, fetch: Fetch, key: Any, item: Any) -> None:
        """Log that ``fetch(owner, key)`` is `item`."""
        self.is_complete &= id(owner) in self._numbers and len(self.entries) < _MOST_ENTRIES
        if not self.is_complete:
            return
        route, kind = (self._numbers[id(owner)], fetch, key), type(item)
        summarize = _SUMMARIES.get(kind)
        is_library = (kind in FUNCTION_TYPES or kind is type) and is_library_function(item)
        if is_library:
            summarize = _itself
        if summarize is None or not self._has_room_for(item):
            self.is_complete = False
            return
        self._found.append(item)
        if id(item) in self._numbers:
            self.entries.append(Entry(*route, kind, None, self._numbers[id(item)]))
            return
        self.entries.append(Entry(*route, kind, summarize, summarize(item)))
        if is_library or summarize not in (_itself, _exact):
            self._numbers[id(item)] = len(self.entries)
        if not is_library:
            self._follow(item)

    def is_exact(self) -> bool:
        """Whether nothing is missing, and no other thread has changed what was noted."""
        return self.is_complete and read_again(self.entries, self._found[0]) is not None

    def frozen(self, array: Array) -> Array:
        """`array` as it was logged, so that not even another thread can make the two differ."""
        self.is_complete &= id(array) in self._numbers
        if not self.is_complete:
            return array
        dtype, shape, data = self.entries[self._numbers[id(array)] - 1].summary
        return np.ndarray(shape, dtype, data)

    def _has_room_for(self, item: Any) -> bool:
        if type(item) is np.ndarray:
            self._bytes += 0 if id(item) in self._numbers else item.nbytes
            return item.dtype.kind in "biufc" and item.dtype.isnative and self._bytes <= MOST_BYTES
        if type(item) in (str, dict) and len(item) > _MOST_ENTRIES:
            return False
        return type(item) is not dict or all(type(key) is str for key in item)

    def _follow(self, owner: Any) -> None:
        for fetch, key in _routes_from(owner):
            if not self.is_complete:
                return
            try:
                self.note(owner, fetch, key, fetch(owner, key))
            except ValueError as error:  # A variable of a closure is not bound yet.
                raise_if_from_signal(error)
                self.is_complete = False


def read_again(entries: list[Entry], root: tuple[Any, ...]) -> list[Any] | None:
    """The objects that the routes lead to from `root`, unless one differs from its entry."""
    found: list[Any] = [root]
    try:
        for owner, fetch, key, kind, summarize, summary in entries:
            item = fetch(found[owner], key)
            if type(item) is not kind:
                return None
            if summarize(item) != summary if summarize else item is not found[summary]:
                return None
            found.append(item)
    except (LookupError, AttributeError, ValueError) as error:  # Something has been deleted.
        raise_if_from_signal(error)
        return None
    return found
