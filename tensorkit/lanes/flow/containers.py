"""What a function does with the lists, dicts and sets that it has made.

Call these inside `Paths.for_each_outcome`. They return `NotImplemented` where the same
operation on a real copy of the container gives the answer.
"""

from collections.abc import Callable
from typing import Any

from tensorkit.lanes.flow import lists
from tensorkit.lanes.flow.conversion import contents_of, new_container, plain, store
from tensorkit.lanes.flow.iteration import Take, for_each_key
from tensorkit.lanes.flow.paths import Paths
from tensorkit.lanes.flow.state import Container, Items, Members, Stream, is_list
from tensorkit.lanes.flow.value_forms import is_tuple
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.lanes.tracer.values import TracedScalar


def fixed(paths: Paths, key: object) -> Any:
    """A key of a dict, or a member of a set: the graph holds for lanes that have the same."""
    key = plain(paths, key)
    if type(key) is TracedScalar:
        hash(key)  # Refuses a float.
        return key.pinned()
    return tuple.__new__(type(key), [fixed(paths, x) for x in key]) if is_tuple(key) else key


def length(paths: Paths, container: Container) -> Any:
    contents = contents_of(paths, container)
    return lists.length_of(contents) if container.kind is list else len(contents)


def get(paths: Paths, container: Container, key: object) -> Any:
    contents = contents_of(paths, container)
    if container.kind is dict:
        return contents[fixed(paths, key)]
    if container.kind is not list:
        raise Untraceable("indexes a set")
    if type(key := plain(paths, key)) is slice:
        return new_container(paths, list, lists.sliced(contents, key))
    return lists.item_at(contents, key)


def put(paths: Paths, container: Container, key: object, item: Any) -> None:
    contents = contents_of(paths, container)
    if container.kind is dict:
        contents = {**contents, fixed(paths, key): item}
    elif container.kind is not list:
        raise Untraceable("indexes a set")
    elif type(key := plain(paths, key)) is not slice:
        contents = lists.with_item(contents, key, item)
    elif key.start is key.stop is key.step is None and is_list(item := paths.settled(item)):
        contents = lists.sliced(contents_of(paths, item), key)
    else:
        new = lists.items_of(contents_of(paths, item)) if is_list(item) else plain(paths, item)
        contents = lists.spliced(contents, key, new)
    store(paths, container, contents)


def delete(paths: Paths, container: Container, key: object) -> None:
    if container.kind is list and type(key) is slice and key.step is None:
        put(paths, container, key, ())
    elif container.kind is list:
        _pop(paths, container, key)
    else:
        contents = dict(contents_of(paths, container))
        del contents[fixed(paths, key)]
        store(paths, container, contents)


def _append(paths: Paths, container: Container, item: object, /) -> None:
    store(paths, container, lists.appended(contents_of(paths, container), item))


def _pop(paths: Paths, container: Container, index: object = -1, /) -> Any:
    if type(index := plain(paths, index)) is slice:
        raise Untraceable("deletes a slice of a list")
    contents, item = lists.popped(contents_of(paths, container), index)
    store(paths, container, contents)
    return item


def _add(paths: Paths, container: Container, member: object, /) -> None:
    members, member = contents_of(paths, container), fixed(paths, member)
    store(paths, container, members if member in set(members) else Members((*members, member)))


def _view(pick: Callable[[Any, Any], Any]) -> Callable[[Paths, Container], Stream]:
    def view(paths: Paths, container: Container) -> Stream:
        def push(take: Take) -> None:
            for_each_key(paths, container, lambda key: take(pick(key, get(paths, container, key))))

        return Stream(push, [container], is_view=True)

    return view


METHODS: dict[tuple[type, str], Callable[..., Any]] = {
    (list, "append"): _append,
    (list, "pop"): _pop,
    (list, "copy"): lambda paths, container: get(paths, container, slice(None)),
    (list, "clear"): lambda paths, container: store(paths, container, Items()),
    (dict, "copy"): lambda paths, mapping: new_container(paths, dict, contents_of(paths, mapping)),
    (dict, "clear"): lambda paths, container: store(paths, container, {}),
    (dict, "keys"): _view(lambda key, value: key),
    (dict, "values"): _view(lambda key, value: value),
    (dict, "items"): _view(lambda key, value: (key, value)),
    (set, "add"): _add,
}
