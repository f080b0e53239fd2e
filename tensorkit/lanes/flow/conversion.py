"""Between the interpreter's values and those that the rules and Python itself work on."""

from collections import deque
from collections.abc import Iterator
from types import GeneratorType
from typing import Any

from tensorkit.lanes.flow import lists
from tensorkit.lanes.flow.paths import Paths
from tensorkit.lanes.flow.state import (
    CONFLICT,
    Collection,
    Container,
    Internal,
    Items,
    Members,
    Mixed,
    Stream,
)
from tensorkit.lanes.flow.value_forms import Columns, is_tuple
from tensorkit.lanes.tracer.foreign import PLAIN_VALUES
from tensorkit.lanes.tracer.table import Func
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.lanes.tracer.values import TracedArray, TracedScalar

AS_THEY_ARE = PLAIN_VALUES | {TracedScalar, TracedArray}
_ITERATORS = ("builtins", "itertools")  # The modules whose iterators become streams.


def new_container(paths: Paths, kind: type, contents: object) -> Container:
    container = Container(kind)
    paths.state[container] = contents
    return container


def contents_of(paths: Paths, container: Container) -> Any:
    """Call this inside `Paths.for_each_outcome`."""
    contents = paths.settled(paths.state[container])
    if contents is CONFLICT:
        raise Untraceable(f"reads a {container.kind.__name__} that has two names; copy it first")
    return contents


def store(paths: Paths, container: Container, contents: object) -> None:
    if container.sources is not None:
        raise Untraceable(f"changes a {container.kind.__name__} that has two names; copy it first")
    paths.state[container] = contents
    paths.state.update(dict.fromkeys(container.copies, CONFLICT))


def plain(paths: Paths, value: object, for_numpy: bool = False) -> Any:
    """`value` with one type throughout, and with copies of its containers.

    NumPy reads a list of numbers as an array, so `for_numpy` it may become one.
    """
    value = paths.settled(value)
    kind = type(value)
    if kind in AS_THEY_ARE:
        return value
    if kind is Container:
        contents = contents_of(paths, value)
        if for_numpy and _is_better_as_vector(contents):
            return lists.as_vector(contents)
        copy = _plain_contents(paths, value.kind, contents, for_numpy)
        paths.lent[id(copy)] = copy, value
        return copy
    if kind is Collection and for_numpy and value.real_type is deque:
        return plain(paths, value.items, for_numpy)
    if kind is Stream:
        if value.collected is None:
            raise Untraceable("hands an iterator to code that is not in the operation table")
        return iter(plain(paths, value.collected))
    if kind is slice:
        return slice(*plain(paths, (value.start, value.stop, value.step)))
    if is_tuple(value):
        return tuple.__new__(kind, [plain(paths, item, for_numpy) for item in value])
    if isinstance(value, Internal):
        raise Untraceable("hands on a range whose ends differ by lane")
    if value is CONFLICT:
        raise Untraceable("uses a value that differs by path in a way that cannot be merged")
    return value


def _is_better_as_vector(contents: Any) -> bool:
    if type(contents) is Columns:
        return lists.is_numeric(contents.whole())
    is_mixed = type(contents) is Items and Mixed in map(type, contents)
    return is_mixed and all(map(lists.is_numeric, contents))


def _plain_contents(paths: Paths, kind: type, contents: Any, for_numpy: bool) -> Any:
    if kind is list:
        return [plain(paths, item, for_numpy) for item in lists.items_of(contents)]
    if kind is dict:
        return {key: plain(paths, item) for key, item in contents.items()}
    return real_set(contents)


def real_set(members: Members) -> set[Any]:
    if len(members) > 1:
        raise Untraceable("goes over a set, whose order depends on how it was made")
    return set(members)


def adopted(paths: Paths, value: Any) -> Any:
    """The inverse of `plain`."""
    kind = type(value)
    if kind in AS_THEY_ARE:
        return value
    if id(value) in paths.lent:
        return paths.lent[id(value)][1]
    if kind is list:
        contents: Any = Items(adopted(paths, item) for item in value)
    elif kind is dict:
        contents = {key: adopted(paths, item) for key, item in value.items()}
    elif kind is set:
        contents = Members(value)
    elif is_tuple(value):
        return tuple.__new__(kind, [adopted(paths, item) for item in value])
    elif kind is GeneratorType or (kind.__module__ in _ITERATORS and isinstance(value, Iterator)):
        return Stream(lambda take: _push_each(paths, value, take))
    else:
        return value
    paths.lent[id(value)] = value, new_container(paths, kind, contents)
    return paths.lent[id(value)][1]


def _push_each(paths: Paths, iterator: Iterator[Any], take: Func) -> None:
    for item in iterator:
        paths.spend_an_iteration()
        take(adopted(paths, item))
