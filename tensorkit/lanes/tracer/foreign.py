"""Read-only stand-ins for objects from outside the lane function."""

from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from enum import Enum
from types import EllipsisType, NoneType
from typing import Any, NoReturn

import numpy as np

from tensorkit.lanes.tracer.rules import name_of
from tensorkit.lanes.tracer.trace import Untraceable

_IMMUTABLE = frozenset({NoneType, EllipsisType, bool, int, float, complex, str, bytes, range})


def is_immutable(x: Any) -> bool:
    kind = type(x)
    if kind in _IMMUTABLE or issubclass(kind, np.number | np.bool | np.dtype | np.finfo | np.iinfo):
        return True
    if kind is slice:
        return all(map(is_immutable, (x.start, x.stop, x.step)))
    return kind is frozenset and all(map(is_immutable, x))


class Foreign:
    """An object that the lane function may hold and pass on. Any other use ends the trace.

    Subclasses allow more. Whatever they hand out goes through `admit` in turn.
    """

    __slots__ = ("__admit", "__real")

    def __init__(self, real: Any, admit: Callable[[Any], Any]) -> None:
        self.__real = real
        self.__admit = admit

    # Static, so that the names stay free for the attributes of the real object.
    @staticmethod
    def real(foreign: "Foreign") -> Any:
        return object.__getattribute__(foreign, "_Foreign__real")

    @staticmethod
    def admit(foreign: "Foreign", item: Any) -> Any:
        return object.__getattribute__(foreign, "_Foreign__admit")(item)

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__"):
            return object.__getattribute__(self, name)
        return type(self).attribute(self, name)

    def attribute(self, name: str) -> Any:
        raise Untraceable(f"uses {_describe(self)}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise Untraceable(f"calls {_describe(self)}, which is not in the operation table")

    def __setitem__(self, key: Any, item: Any) -> NoReturn:
        raise Untraceable(f"writes to a {_describe(self)} from outside the function")

    def __eq__(self, other: object) -> bool:
        real = Foreign.real(self)
        if not isinstance(real, type | Enum) or isinstance(real, int | float | str):
            raise Untraceable(f"compares a {_describe(self)}")
        return bool(real == (Foreign.real(other) if isinstance(other, Foreign) else other))

    def __hash__(self) -> int:
        return hash(Foreign.real(self)) if self == self else 0

    def __bool__(self, *args: Any) -> bool:
        raise Untraceable(f"uses a {_describe(self)} in a way that cannot be traced")

    __repr__ = __str__ = __format__ = __array__ = __bool__  # type: ignore[assignment]


def _describe(foreign: Foreign) -> str:
    return name_of(Foreign.real(foreign))


class ReadOnlyList(Foreign):
    """A list, or a long tuple. Items are admitted as they are read: there may be millions."""

    __slots__ = ()

    def __len__(self) -> int:
        return len(Foreign.real(self))

    def __bool__(self, *args: Any) -> bool:
        return len(self) > 0

    def __getitem__(self, index: Any) -> Any:
        return Foreign.admit(self, Foreign.real(self)[index])

    def __iter__(self) -> Iterator[Any]:
        return (Foreign.admit(self, item) for item in Foreign.real(self))

    def attribute(self, name: str) -> Any:
        if name in ("count", "index"):
            return getattr(tuple(self), name)
        if name in getattr(type(Foreign.real(self)), "_fields", ()):
            return Foreign.admit(self, getattr(Foreign.real(self), name))
        raise Untraceable(f"calls .{name} on a {_describe(self)} from outside the function")


class ReadOnlyDict(Foreign):
    __slots__ = ()

    def __len__(self) -> int:
        return len(Foreign.real(self))

    def __bool__(self, *args: Any) -> bool:
        return len(self) > 0

    def __contains__(self, key: Any) -> bool:
        return key in Foreign.real(self)

    def __getitem__(self, key: Any) -> Any:
        return Foreign.admit(self, Foreign.real(self)[key])

    def __iter__(self) -> Iterator[Any]:
        return (Foreign.admit(self, key) for key in Foreign.real(self))

    def attribute(self, name: str) -> Any:
        views: dict[str, Any] = {"keys": KeysView, "values": ValuesView, "items": ItemsView}
        if name in views:
            return lambda: views[name](self)
        if name == "get":
            return lambda key, default=None: self[key] if key in self else default  # noqa: SIM401
        raise Untraceable(f"calls .{name} on a dict from outside the function")
