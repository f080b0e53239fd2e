"""Read-only stand-ins for objects from outside the lane function."""

import functools
import sys
from abc import ABCMeta
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from enum import Enum
from types import EllipsisType, GenericAlias, NoneType, SimpleNamespace, UnionType
from typing import Any, NoReturn

import numpy as np

from tensorkit.lanes.tracer.standins import NoOperators
from tensorkit.lanes.tracer.table import apply, name_of, not_in_table
from tensorkit.lanes.tracer.trace import Untraceable

PLAIN_VALUES = frozenset({NoneType, EllipsisType, bool, int, float, complex, str, bytes, range})
if sys.version_info >= (3, 14):  # `partial` knows its placeholder by identity.
    PLAIN_VALUES |= {type(functools.Placeholder)}
PLAIN_LOOKUPS: tuple[Any, ...] = (object.__getattribute__, SimpleNamespace.__getattribute__)
_ANNOTATING = ("builtins", "collections", "numpy", "typing")
_NUMPY_VALUES = (np.number, np.bool, np.dtype, np.finfo, np.iinfo)


def is_immutable(x: Any) -> bool:
    kind = type(x)
    if kind in PLAIN_VALUES or issubclass(kind, _NUMPY_VALUES):
        return True
    if kind is slice:
        return all(map(is_immutable, (x.start, x.stop, x.step)))
    return kind is frozenset and all(map(is_immutable, x))


class Foreign(NoOperators):
    """An object that the lane function may hold and pass on. Any other use ends the trace.

    Subclasses allow more. Whatever they hand out goes through `admit` in turn.
    """

    __slots__ = ("__admit", "__real")

    def __init__(self, real: object, admit: Callable[[Any], Any]) -> None:
        self.__real = real
        self.__admit = admit

    # Static, so that the names stay free for the attributes of the real object.
    @staticmethod
    def real(foreign: "Foreign") -> Any:
        return object.__getattribute__(foreign, "_Foreign__real")

    @staticmethod
    def admit(foreign: "Foreign", item: object) -> Any:
        return object.__getattribute__(foreign, "_Foreign__admit")(item)

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__"):
            return object.__getattribute__(self, name)
        return type(self).attribute(self, name)

    def attribute(self, name: str) -> Any:
        raise Untraceable(f"uses {_describe(self)}.{name}")

    def __call__(self, *args: object, **kwargs: object) -> Any:
        raise not_in_table("calls", Foreign.real(self))

    def __setitem__(self, key: object, item: object) -> NoReturn:
        raise Untraceable(f"writes to a {_describe(self)} from outside; return the value instead")

    def __getitem__(self, key: object) -> Any:
        """Subscripting is allowed only for a type, as in the annotation ``list[int]``."""
        return Foreign.admit(self, _as_type(self)[_as_parameter(key)])

    def __or__(self, other: object) -> Any:
        return Foreign.admit(self, _as_type(self) | _as_parameter(other))

    def __ror__(self, other: object) -> Any:
        return Foreign.admit(self, _as_parameter(other) | _as_type(self))

    def __iter__(self) -> Iterator[Any]:
        raise not_in_table("loops over", Foreign.real(self))

    def __eq__(self, other: object) -> bool:
        real = Foreign.real(self)
        if not isinstance(real, type | Enum) or isinstance(real, int | float | str):
            raise Untraceable(f"compares a {_describe(self)}")
        return bool(real == real_of(other))

    def __hash__(self) -> int:
        return hash(Foreign.real(self)) if self == self else 0

    def __bool__(self, *args: object) -> bool:
        raise Untraceable(f"uses a {_describe(self)} in a way that cannot be traced")

    refuse = __repr__ = __str__ = __format__ = __array__ = __bool__  # type: ignore[assignment]


def real_of(x: object) -> Any:
    """The object behind a `Foreign`, and anything else as it is."""
    return Foreign.real(x) if isinstance(x, Foreign) else x


def _describe(foreign: Foreign) -> str:
    return name_of(Foreign.real(foreign))


def is_annotation(x: object) -> bool:
    """Whether `x` is a union of types, a type with parameters, or made by `typing`."""
    return type(x) in (GenericAlias, UnionType) or type(x).__module__ == "typing"


def _as_type(foreign: Foreign) -> Any:
    """The real object, if its ``[]`` and ``|`` only make annotations."""
    real = Foreign.real(foreign)
    if type(real) in (type, ABCMeta):
        makers = (base for base in real.__mro__ if "__class_getitem__" in vars(base))
        if all(base.__module__.partition(".")[0] in _ANNOTATING for base in makers):
            return real
    if not is_annotation(real):
        raise not_in_table("uses", real)
    return real


def _as_parameter(x: Any) -> Any:
    if type(x) in (tuple, list):
        return type(x)(map(_as_parameter, x))
    if type(x) not in PLAIN_VALUES and not isinstance(x, Foreign):
        raise Untraceable("gives a type a parameter that is neither a type nor a constant")
    return _as_type(x) if isinstance(x, Foreign) else x


class _ReadOnly(Foreign):
    """Items are admitted as they are read: there may be millions."""

    __slots__ = ()

    def __len__(self) -> int:
        return len(Foreign.real(self))

    def __bool__(self, *args: object) -> bool:
        return len(self) > 0

    def __iter__(self) -> Iterator[Any]:
        return (Foreign.admit(self, item) for item in Foreign.real(self))


class ReadOnlyList(_ReadOnly):
    """A list, or a long or named tuple."""

    __slots__ = ()

    def __getitem__(self, index: object) -> Any:
        if type(index) in (int, slice):
            return Foreign.admit(self, Foreign.real(self)[index])
        return apply(list.__getitem__, self, index)

    def __add__(self, other: Any) -> Any:
        return _copy(self) + (_copy(other) if isinstance(other, ReadOnlyList) else other)

    def __iadd__(self, other: Any) -> Any:
        if isinstance(Foreign.real(self), list):
            raise Untraceable("extends a list from outside; return the value instead")
        return self + other

    def attribute(self, name: str) -> Any:
        if name in ("count", "index"):
            return getattr(tuple(self), name)
        if name in getattr(type(Foreign.real(self)), "_fields", ()):
            return Foreign.admit(self, getattr(Foreign.real(self), name))
        if name == "copy":
            return _copy(self).copy
        raise Untraceable(f"calls .{name} on a list from outside; return the value instead")


def _copy(sequence: ReadOnlyList) -> Any:
    return list(sequence) if type(Foreign.real(sequence)) is list else tuple(sequence)


class ReadOnlySet(_ReadOnly):
    __slots__ = ()

    def __contains__(self, key: object) -> bool:
        return key in Foreign.real(self)


class ReadOnlyDict(ReadOnlySet):
    __slots__ = ()

    def __getitem__(self, key: object) -> Any:
        return Foreign.admit(self, Foreign.real(self)[key])

    def attribute(self, name: str) -> Any:
        views: dict[str, Any] = {"keys": KeysView, "values": ValuesView, "items": ItemsView}
        if name in views:
            return lambda: views[name](self)
        if name == "get":
            return lambda key, default=None: self[key] if key in self else default  # noqa: SIM401
        raise Untraceable(f"calls .{name} on a dict from outside the function")
