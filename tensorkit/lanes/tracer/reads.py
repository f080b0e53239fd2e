"""A log of all that a trace read from outside, from which a later call can tell if it would differ.

Each entry is a route from the call's arguments to an object, and a summary of what a lane function
can learn from that object without taking another route. Of an instance, that is only its class. An
object that has no such summary leaves the log incomplete, and then the trace is not reused. The log
keeps alive no object of the user's but code, numbers and short strings.
"""

import operator
from abc import ABCMeta, get_cache_token
from collections.abc import Callable, Iterator
from enum import Enum, EnumType
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    EllipsisType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
)
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from tensorkit._core.arrays import KERNEL_DTYPES, Array
from tensorkit._kernels.dispatch import dispatcher
from tensorkit.lanes.tracer.failures import raise_if_from_signal
from tensorkit.lanes.tracer.foreign import PLAIN_LOOKUPS
from tensorkit.lanes.tracer.library import is_library_function

Fetch = Callable[[Any, Any], Any]
Summarize = Callable[[Any], Any]

FUNCTION_TYPES = {FunctionType, BuiltinMethodType, MethodDescriptorType, np.ufunc}
FUNCTION_TYPES |= {type(np.sum), type(dispatcher)}  # NumPy's dispatching functions, and Cython's.

METACLASSES = (type, ABCMeta, EnumType)  # Others may run the user's code on any use of a class.

# Checking more than this would take about as long as a trace.
_MOST_ENTRIES, _MOST_ITEMS = 1024, 256
MOST_BYTES = 256 << 10


def is_function_or_class(kind: type) -> bool:
    """The functions of `scipy.fft` are objects of the package uarray."""
    return kind in FUNCTION_TYPES or issubclass(kind, type) or kind.__module__ == "uarray"


def _itself(x: object) -> Any:
    return x


def _exact(number: object) -> Any:
    """Tells the two zeros apart. In a tuple, a NaN equals itself and no other."""
    return number, repr(number)


def _contents(array: Array) -> Any:
    return array.nbytes <= MOST_BYTES and (array.dtype, array.shape, array.tobytes())


def _ancestry(kind: type) -> Any:
    """What `issubclass` can tell of a class. With the ids first, no two classes are compared."""
    bases = [(id(base), ref(base)) for base in kind.__mro__]
    return bases, type(kind) is ABCMeta and get_cache_token()


def _instance(x: object) -> Any:
    """Members of an `Enum`, and a library's objects such as ``np.r_``, are known by identity."""
    kind = type(x)
    is_unique = issubclass(kind, Enum) or kind.__module__.startswith(("numpy", "scipy", "typing"))
    return _ancestry(kind), kind.__getattribute__ in PLAIN_LOOKUPS, is_unique and id(x)


_SUMMARIES: dict[type, Summarize] = {
    **dict.fromkeys([NoneType, EllipsisType, ModuleType, partial, CellType], type),
    **dict.fromkeys([MethodType, staticmethod, classmethod, property], type),
    **dict.fromkeys(METACLASSES, _ancestry),
    **dict.fromkeys([np.finfo, np.iinfo], operator.attrgetter("dtype")),
    **dict.fromkeys([set, frozenset], tuple),
    **dict.fromkeys([bool, int, str, *map(type, KERNEL_DTYPES)], _itself),
    **dict.fromkeys([float, complex, *(dtype.type for dtype in KERNEL_DTYPES)], _exact),
    tuple: len,
    list: len,
    dict: tuple,
    slice: type,
    range: repr,
    **dict.fromkeys([np.datetime64, np.timedelta64], _contents),  # Their repr hides the unit.
    np.ndarray: _contents,
    FunctionType: operator.attrgetter("__code__"),
}

_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    FunctionType: ("__closure__", "__defaults__", "__kwdefaults__"),
    CellType: ("cell_contents",),
    partial: ("func", "args", "keywords"),
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    slice: ("start", "stop", "step"),
}


def _routes_from(x: Any) -> Iterator[tuple[Fetch, Any]]:
    """How to fetch each part of `x`. Globals and members are logged only when they are read."""
    if type(x) in (tuple, list, dict):
        return ((operator.getitem, key) for key in (x if type(x) is dict else range(len(x))))
    return ((getattr, name) for name in _ATTRIBUTES.get(type(x), ()))


class Entry(NamedTuple):
    """``fetch(owner, key)`` was of this `kind`, with this `summary`."""

    owner: int  # Objects are numbered as they were found, after the root.
    fetch: Fetch
    key: Any
    kind: type | None  # None for an instance, whose class may be the user's.
    summarize: Summarize | None  # None if it had been found before. `summary` is then its number.
    summary: Any


class Reads:
    """The log of one trace. `root` is a tuple of the function and its further arguments."""

    def __init__(self, root: tuple[Any, ...] | None) -> None:
        self.entries: list[Entry] = []
        self.is_complete = root is not None
        self._found: list[Any] = [root]  # Holding the objects stops their ids being reused.
        self._numbers = {id(root): 0}
        self._instances: set[int] = set()
        self._bytes = 0
        self._follow(root)

    def note(self, owner: object, fetch: Fetch, key: object, item: object) -> None:
        """Log that ``fetch(owner, key)`` is `item`."""
        self.is_complete &= id(owner) in self._numbers and len(self.entries) < _MOST_ENTRIES
        if not self.is_complete:
            return
        route, kind = (self._numbers[id(owner)], fetch, key), type(item)
        is_library = is_function_or_class(kind) and is_library_function(item)
        summarize = _itself if is_library else _SUMMARIES.get(kind, _instance)
        if not self._has_room_for(item) or (summarize is _instance and issubclass(kind, type)):
            self.is_complete = False
            return
        if summarize is _instance:
            self._instances.add(id(item))
        self._found.append(item)
        if id(item) in self._numbers:
            self.entries.append(Entry(*route, None, None, self._numbers[id(item)]))
            return
        known = None if summarize is _instance else kind
        self.entries.append(Entry(*route, known, summarize, summarize(item)))
        if is_library or summarize not in (_itself, _exact):
            self._numbers[id(item)] = len(self.entries)
        if not is_library:
            self._follow(item)

    def expose(self, item: object) -> None:
        """Note that the function can see more of `item` than is logged, which forbids reuse."""
        self.is_complete &= id(item) not in self._instances

    def number_of(self, item: object) -> int:
        """The position of `item`'s counterpart in the list that `read_again` returns."""
        return self._numbers[id(item)]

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
            is_plain = item.dtype.kind in "biufcmM" and item.dtype.isnative
            return is_plain and self._bytes <= MOST_BYTES
        if type(item) in (list, tuple, dict, set, frozenset) and len(item) > _MOST_ITEMS:
            return False
        if type(item) in (dict, set, frozenset):  # Equal keys of these types are the same.
            return set(map(type, item)) <= {str, NoneType}
        return type(item) is not str or len(item) <= _MOST_ENTRIES

    def _follow(self, owner: object) -> None:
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
            if kind and type(item) is not kind:
                return None
            if summarize(item) != summary if summarize else item is not found[summary]:
                return None
            found.append(item)
    except (LookupError, AttributeError, ValueError) as error:  # Something has been deleted.
        raise_if_from_signal(error)
        return None
    return found
