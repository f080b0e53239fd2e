"""One state for the lanes of several paths."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from tensorkit.lanes.flow.numbers import number_from, number_type, value_of
from tensorkit.lanes.flow.state import (
    ABSENT,
    CONFLICT,
    Cell,
    Container,
    Function,
    Items,
    Mixed,
    State,
    Stream,
)
from tensorkit.lanes.flow.value_forms import Held, Site, ValueForm, chosen, is_tuple, or_blanks
from tensorkit.lanes.tracer.masks import select
from tensorkit.lanes.tracer.standins import StandIn
from tensorkit.lanes.tracer.trace import Untraceable, Value
from tensorkit.lanes.tracer.values import TracedArray


class Holdings:
    """Which arrays and containers a path knows by more than one name.

    Merging makes a copy. That can take the place of the original only if nothing else leads to it.
    """

    def __init__(self, state: State) -> None:
        self.state = state

    @cached_property
    def _names(self) -> Counter[Any]:
        names: Counter[Any] = Counter()
        waiting = [value for cell, value in self.state.items() if type(cell) is not Container]
        while waiting:
            value = waiting.pop()
            if isinstance(value, TracedArray):
                names.update(value.storage.shared())
            elif type(value) is not Container:
                waiting += _parts(value)
            else:
                if value not in names:
                    waiting.append(self.state[value])
                names.update(value.shared())
        return names

    def held(self, value: Any, within: tuple[Container, ...] = ()) -> Any:
        """`value`, with a `Held` for each array and container in it."""
        kind = type(value)
        if isinstance(value, TracedArray):
            storage, shared = value.storage, value.storage.shared()
            if storage.is_stale:
                return CONFLICT
            is_alone = not storage.locked and self._names[shared[0]] <= 1
            return Held(value, None, () if is_alone and self._are_alone(within) else shared)
        if kind is Container:
            if value in within:
                return CONFLICT
            within = (*within, value)
            aliases = () if self._are_alone(within) else value.shared()
            return Held(value, self.held(self.state[value], within), aliases)
        if kind is Mixed:
            return Mixed([(tag, self.held(option, within)) for tag, option in value.options])
        if kind is dict:
            return {key: self.held(item, within) for key, item in value.items()}
        if (kind is Items or is_tuple(value)) and not _NUMBERS.issuperset(map(type, value)):
            return tuple.__new__(kind, [self.held(item, within) for item in value])
        return value

    def _are_alone(self, containers: Sequence[Container]) -> bool:
        return all(each.sources is None and self._names[each] <= 1 for each in containers)


class Watch(Function):
    """Refuses, when called, if anything that `values` lead to has changed since it was made."""

    def __init__(self, state: Callable[[], State], *values: object) -> None:
        self._state, self._values = state, values
        self._before = list(self._facts())

    def _facts(self) -> Iterator[Any]:
        state, waiting, seen = self._state(), list(self._values), set()
        while waiting:
            value = waiting.pop()
            if isinstance(value, TracedArray):
                yield from (storage.version for storage in value.storage.shared())
            elif not isinstance(value, Cell):
                waiting += _parts(value)
            elif value not in seen:
                seen.add(value)
                yield state.get(value)
                waiting.append(state.get(value))

    def invoke(self) -> None:
        now = list(self._facts())
        if len(now) != len(self._before) or not all(map(is_unchanged, now, self._before)):
            raise Untraceable("changes what an iterator reads, in a loop over it")


_NUMBERS = frozenset({bool, int, float})


def _parts(value: object) -> Iterator[Any]:
    if type(value) is Mixed:
        yield from (option for _, option in value.options)
    elif isinstance(value, Stream | Function | StandIn):
        yield from value.holds
    elif type(value) is dict:
        yield from value.values()
    elif type(value) is partial:
        yield from (*value.args, *value.keywords.values())
    elif isinstance(value, tuple):
        yield from value


def is_unchanged(a: object, b: object) -> bool:
    """Whether two paths certainly hold the same."""
    if a is b:
        return True
    kind = type(a)
    return kind is type(b) and kind in (bool, int, float, str) and repr(a) == repr(b)


def merged(masks: Sequence[Value | None], states: Sequence[State]) -> State:
    """Each lane gets the first of `states` whose mask is set, or else the last."""
    result: State = {}
    for state in reversed(states):
        result.update(state)
    holdings = list(map(Holdings, states))
    for cell, first in list(result.items()):
        values = [state.get(cell, ABSENT) for state in states]
        for value in values:
            if value is not first and value is not ABSENT and not is_unchanged(value, first):
                result[cell] = _merged_value(masks, values, holdings, result)
                break
    return result


def _merged_value(
    masks: Sequence[Value | None], values: list[Any], holdings: list[Holdings], result: State
) -> Any:
    if len(values) == 2 and masks[0] and (kind := number_type(values[0])):
        if kind is number_type(values[1]):  # By far the commonest case.
            return number_from(select(masks[0], *map(value_of, values)), kind)
    held = [each.held(value) for each, value in zip(holdings, values, strict=True)]
    form = ValueForm.of(held)
    slots = form.slots()
    leaves = chosen(list(zip(masks, map(form.pack, held), strict=True)), len(slots))
    return form.unpack(iter(or_blanks(leaves, slots)), Site(result))
