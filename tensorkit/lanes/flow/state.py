"""What a function can change, and the values that it can hold where paths have met."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tensorkit.lanes.tracer.foreign import Foreign
from tensorkit.lanes.tracer.gate import Class
from tensorkit.lanes.tracer.standins import StandIn
from tensorkit.lanes.tracer.storage import clock
from tensorkit.lanes.tracer.table import Func
from tensorkit.lanes.tracer.trace import Untraceable, Value, current_control


class Cell:
    """A variable: the key under which each path's `State` holds its value, if the path has one."""

    __slots__ = ("born",)

    def __init__(self) -> None:
        self.born = clock()


State: TypeAlias = dict[Cell, Any]


class Container(Cell):
    """A list, dict or set that the function made. Its value is its contents, which never change.

    Where paths hold different ones that are also known by other names, the merged one is a copy of
    its `sources`. It cannot be changed, and a change to one of them makes it unreadable.
    """

    __slots__ = ("copies", "kind", "sources")

    def __init__(self, kind: type, sources: frozenset["Container"] | None = None) -> None:
        super().__init__()
        self.kind = kind
        self.sources = sources
        self.copies: list[Container] = []
        for source in sources or ():
            source.copies.append(self)

    def shared(self) -> tuple["Container", ...]:
        """Itself, and the containers that it may stand for."""
        return self, *(self.sources or ())


class Instance(StandIn):
    """An object of a class of the user's, which the function made. `attributes` is a dict."""

    def __init__(self, kind: Class, attributes: Container) -> None:
        self.kind, self.attributes = kind, attributes
        self.real_type, self.holds = Foreign.real(kind), [attributes]


class Collection(StandIn):
    """A deque, a defaultdict or an OrderedDict that the function made, on top of a list or a dict.

    `setting` is its ``maxlen`` or its ``default_factory``.
    """

    def __init__(self, kind: type, items: Container, setting: object) -> None:
        self.items, self.setting = items, setting
        self.real_type, self.holds = kind, [items, setting]


def is_list(value: object) -> bool:
    return type(value) is Container and value.kind is list


class Items(tuple[Any, ...]):
    """The contents of a list that has the same length in every lane."""

    __slots__ = ()


class Members(tuple[Any, ...]):
    """The contents of a set: constants, in the order in which they were added."""

    __slots__ = ()


class Mixed:
    """A value whose type differs by lane. Each lane has one of the `options`: its flag is set."""

    __slots__ = ("options",)

    def __init__(self, options: list[tuple[Value, Any]]) -> None:
        self.options = options


class Internal:
    """A value that only the interpreter understands."""


class Marker:
    """Stands where there is no value."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


ABSENT = Marker("absent")  # Any value will do.
UNBOUND = Marker("unbound")
CONFLICT = Marker("conflict")  # Paths had values that could not be merged.


class Function:
    """A function whose syntax tree is interpreted. Other code may call it too."""

    holds: Sequence[Any] = ()  # The values that it keeps, and the variables that it reads.

    def invoke(self, *args: Any, **kwargs: Any) -> Any:
        """Call it from the interpreter, whose values it takes and gives."""
        raise NotImplementedError

    def __call__(self, *args: object, **kwargs: object) -> Any:
        raise Untraceable("hands a method of a container to other code")


class Method(Function):
    """A method of `owner` that the interpreter carries out itself, by calling `work`."""

    def __init__(self, work: Func, owner: object) -> None:
        self._work, self.holds = work, [owner]

    def invoke(self, *args: Any, **kwargs: Any) -> Any:
        return self._work(*self.holds, *args, **kwargs)


class Indexed(NamedTuple):
    """A sequence by its length, an int that may differ by lane, and the item at a valid index."""

    length: Any
    item: Callable[[Any], Any]
    check: Callable[[], None] = lambda: None  # Refuses if the length has changed since.
    part: slice | None = None  # If it is just that part of another sequence.


class Stream:
    """An iterator. Its items are read by index, or else it `pushes` each to a function.

    Its position is not part of the state, so only one loop may use it. A view of a dict is the
    exception, since each loop starts it again.
    """

    __slots__ = ("collected", "holds", "indexed", "is_used", "is_view", "made_in", "pushes")

    def __init__(
        self,
        source: Indexed | Callable[[Callable[[Any], None]], None],
        holds: Sequence[Any] = (),
        is_view: bool = False,
    ) -> None:
        self.indexed = source if isinstance(source, Indexed) else None
        self.pushes = None if isinstance(source, Indexed) else source
        self.holds = holds  # The values and the variables that it reads.
        self.is_view, self.is_used = is_view, False
        self.collected: Container | None = None  # Its items, once a library has asked for them.
        control = current_control()
        self.made_in = control.mask, control.loops
