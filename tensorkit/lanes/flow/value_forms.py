"""The *form* that some values share, and the vectors, or *leaves*, that tell them apart.

Merging branches packs each arm's value into leaves, selects among those, and unpacks the result.
A loop carries the leaves of a form that has stopped changing from one iteration to the next.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from tensorkit._core.arrays import DType
from tensorkit.lanes.flow import numbers
from tensorkit.lanes.flow.state import (
    ABSENT,
    CONFLICT,
    Container,
    Items,
    Marker,
    Members,
    Mixed,
    State,
)
from tensorkit.lanes.tracer.foreign import PLAIN_VALUES, Foreign
from tensorkit.lanes.tracer.masks import either, flag, negated, select
from tensorkit.lanes.tracer.ragged import Ragged, padded
from tensorkit.lanes.tracer.storage import Storage
from tensorkit.lanes.tracer.trace import Untraceable, Value, constant
from tensorkit.lanes.tracer.values import Shape, TracedArray, TracedScalar
from tensorkit.lanes.tracer.vectors import BOOL, INT, joined, repeated, section

Leaves = list[Value | None]  # None where any value will do.
Slots = list[tuple[DType, int]]  # The dtype and the length of each leaf.

_MOST_TYPES = 8
LONGEST_LIST = 1 << 26
# A guess at how many items an inner loop of unknown length appends in each outer iteration.
_LIKELY_GROWTH = 4


class Held(NamedTuple):
    """An array, or a container and its `contents`, as one path has it.

    `aliases` are the storages or containers that it shares with other names, if it does.
    """

    thing: Any
    contents: Any
    aliases: tuple[Any, ...]


class LoopSetting(NamedTuple):
    """The loop that a form is for: the `clock` when it began, and its likely number of trips."""

    began: int
    trips: int
    is_guess: bool


class Site(NamedTuple):
    """Where a value is unpacked. New containers go into `state`."""

    state: State
    starts_iteration: bool = False


class FormPart(Protocol):
    """The form of values of one type."""

    def slots(self) -> Slots: ...
    def pack(self, value: Any) -> Leaves: ...
    def unpack(self, leaves: Iterator[Value], site: Site) -> Any: ...


@dataclass(frozen=True)
class _Same:
    value: Any = field(compare=False)  # Not compared, since `_key` already tells values apart.

    def slots(self) -> Slots:
        return []

    def pack(self, value: object) -> Leaves:
        return []

    def unpack(self, leaves: Iterator[Value], site: Site) -> Any:
        return self.value


@dataclass(frozen=True)
class _Number:
    kind: type

    def slots(self) -> Slots:
        return [(numbers.dtype_of(self.kind), 1)]

    def pack(self, value: object) -> Leaves:
        return [numbers.value_of(value)]

    def unpack(self, leaves: Iterator[Value], site: Site) -> Any:
        return numbers.number_from(next(leaves), self.kind)


@dataclass(frozen=True)
class _Fields:
    """A tuple, the items of a list, or the values of a dict with these `keys`."""

    kind: type
    forms: tuple["ValueForm", ...]
    keys: tuple[Hashable, ...]

    def slots(self) -> Slots:
        return [slot for form in self.forms for slot in form.slots()]

    def pack(self, value: object) -> Leaves:
        pairs = zip(self.forms, _fields(value), strict=True)
        return [leaf for form, item in pairs for leaf in form.pack(item)]

    def unpack(self, leaves: Iterator[Value], site: Site) -> Any:
        items = [form.unpack(leaves, site) for form in self.forms]
        if self.kind is dict:
            return dict(zip(self.keys, items, strict=True))
        return tuple.__new__(self.kind, items)


def _fields(value: object) -> Any:
    return value.values() if type(value) is dict else value


@dataclass(frozen=True)
class _Array:
    """With no `shape`, a vector whose length differs by lane."""

    dtype: DType
    shape: Shape | None
    capacity: int
    aliases: frozenset[Storage] | None

    def slots(self) -> Slots:
        return [(self.dtype, self.capacity), *[(INT, 1)] * (self.shape is None)]

    def pack(self, value: Held) -> Leaves:
        array = value.thing
        if self.shape is not None:
            return [array.value]
        elements = padded(array).value
        padding = repeated(section(elements, 0, 1), self.capacity - elements.length)
        return [joined([elements, padding]), numbers.value_of(array.size)]

    def unpack(self, leaves: Iterator[Value], site: Site) -> Any:
        elements = next(leaves)
        if self.shape is None:
            array: TracedArray = Ragged(elements, TracedScalar(next(leaves)))
        else:
            array = TracedArray(Storage(elements), self.shape)
        if self.aliases is not None:
            array.storage.stand_for(self.aliases)
        return array


@dataclass(frozen=True)
class _ContainerPart:
    kind: type
    contents: "ValueForm"
    aliases: frozenset[Container] | None

    def slots(self) -> Slots:
        return self.contents.slots()

    def pack(self, value: Held) -> Leaves:
        return self.contents.pack(value.contents)

    def unpack(self, leaves: Iterator[Value], site: Site) -> Any:
        container = Container(self.kind, self.aliases)
        site.state[container] = _unshared(self.contents.unpack(leaves, site))
        return container


def _unshared(contents: object) -> Any:
    """A list is written in place, so a new one needs storages of its own."""
    if type(contents) is Mixed:
        return Mixed([(tag, _unshared(option)) for tag, option in contents.options])
    if type(contents) is Columns:
        return contents._replace(storages=tuple(Storage(x.raw()) for x in contents.storages))
    return contents


class Columns(NamedTuple):
    """The contents of a list of numbers, or of tuples of them: a storage for each leaf of `item`.

    The first `count` elements are in use, of the `capacity` that there is room for. `most` only
    sizes that room: it estimates the longest that the list is here, and `is_guess` if a loop of
    unknown length went into it. A lane that outgrows the room is left to Python.
    """

    item: "ValueForm"
    storages: tuple[Storage, ...]
    count: Value  # type: ignore[assignment]
    most: int
    capacity: int
    is_guess: bool = False

    def whole(self) -> Any:
        """All the items as one, whose numbers are vectors."""
        return self.item.unpack((storage.contents() for storage in self.storages), Site({}))

    def refitted(self, item: "ValueForm", capacity: int) -> list[Value]:
        """The leaves for a wider form of the items, and for at least as much room."""
        leaves = item.pack(self.whole() if self.capacity else ABSENT)
        filled = []
        for leaf, (dtype, _) in zip(leaves, item.slots(), strict=True):
            used = [] if leaf is None else [repeated(leaf, self.capacity)]
            room = capacity - self.capacity * len(used)
            filled.append(joined([*used, blank(dtype, room)]))
        return filled


def blank(dtype: DType, length: int) -> Value:
    return repeated(constant(np.zeros(1, dtype)), length)


def fits_columns(item: Any) -> bool:
    if type(item) is Mixed:
        return all(fits_columns(option) for _, option in item.options)
    if is_tuple(item):
        return all(map(fits_columns, item))
    return item is None or type(item) is str or numbers.number_type(item) is not None


def as_columns(contents: Items | Columns) -> Columns:
    if isinstance(contents, Columns):
        return contents
    kinds, length = set(map(type, contents)), len(contents)
    if len(kinds) == 1 and numbers.is_python(*kinds):  # Such as [0.0] * n, for any n.
        whole = TracedScalar(constant(np.array(contents)), python=True)
        item, columns = ValueForm.of([whole]), [whole.value]
    else:
        item = ValueForm.of(contents)
        rows = [or_blanks(item.pack(each), item.slots()) for each in contents]
        columns = [joined(column) for column in zip(*rows, strict=True)]
    return Columns(item, tuple(map(Storage, columns)), constant(np.array(length)), length, length)


def or_blanks(leaves: Leaves, slots: Slots) -> list[Value]:
    return [leaf or blank(*slot) for leaf, slot in zip(leaves, slots, strict=True)]


@dataclass(frozen=True)
class _ColumnsPart:
    item: "ValueForm"
    capacity: int
    least: int  # The estimates of the length before a loop, and after it.
    most: int
    is_guess: bool
    storages: tuple[Storage, ...] | None  # If all the lists have the same, only the count differs.

    def slots(self) -> Slots:
        own = self.item.slots() if self.storages is None else []
        return [*((dtype, self.capacity) for dtype, _ in own), (INT, 1)]

    def pack(self, value: Items | Columns) -> Leaves:
        columns = as_columns(value)
        if self.storages is not None:
            return [columns.count]
        if not columns.capacity:
            return [*[None] * len(self.item.slots()), columns.count]
        return [*columns.refitted(self.item, self.capacity), columns.count]

    def unpack(self, leaves: Iterator[Value], site: Site) -> Any:
        storages = self.storages
        if storages is None:
            storages = tuple(Storage(next(leaves)) for _ in self.item.slots())
        most = self.least if site.starts_iteration else self.most
        is_guess = self.is_guess and not site.starts_iteration
        return Columns(self.item, storages, next(leaves), most, self.capacity, is_guess)


def _list_part(group: Sequence[Any], loop: LoopSetting | None) -> FormPart:
    if all(type(each) is Items and len(each) == len(group[0]) for each in group):
        return _fields_part(group, loop)
    lists = list(map(as_columns, group))
    filled = [each for each in lists if each.capacity]
    least = most = max(each.most for each in lists)
    is_guess = any(each.is_guess for each in lists)
    if loop:
        least, trips = lists[0].most, loop.trips
        growth = most - least
        if any(each.is_guess for each in lists[1:]):
            growth = min(growth, _LIKELY_GROWTH)
        most = max(most, min(least + trips * growth, max(LONGEST_LIST // trips, trips)))
        is_guess |= loop.is_guess and growth > 0
    elif all(each.storages is filled[0].storages for each in filled):
        first = filled[0]
        return _ColumnsPart(first.item, first.capacity, most, most, is_guess, first.storages)
    item = ValueForm.of([each.whole() for each in filled])
    return _ColumnsPart(item, max(most, *(x.capacity for x in lists)), least, most, is_guess, None)


def _fields_part(group: Sequence[Any], loop: LoopSetting | None) -> FormPart:
    forms = tuple(ValueForm.of(items, loop) for items in zip(*map(_fields, group), strict=True))
    return _Fields(type(group[0]), forms, tuple(group[0]) if type(group[0]) is dict else ())


def _held_part(group: Sequence[Held], loop: LoopSetting | None) -> FormPart:
    first = group[0].thing
    born = (first if type(first) is Container else first.storage).born
    if all(each.thing is first for each in group) and not (loop and born > loop.began):
        return _Same(first)
    shared = [alias for each in group for alias in each.aliases]
    aliases = frozenset(x for x in shared if not loop or x.born < loop.began) if shared else None
    if type(first) is Container:
        contents = ValueForm.of([each.contents for each in group], loop)
        return _ContainerPart(first.kind, contents, aliases)
    arrays = [each.thing for each in group]
    if all(type(x) is not Ragged and x.shape == first.shape for x in arrays):
        return _Array(first.dtype, first.shape, first.size, aliases)
    capacity = max(padded(x).size for x in arrays)
    return _Array(first.dtype, None, capacity, aliases)


def is_tuple(value: object) -> bool:
    """Whether it is a tuple that holds nothing but its items."""
    if type(value).__base__ is not tuple:
        return type(value) is tuple
    return type(value) not in (Held, Items, Members, Columns) and not hasattr(value, "__dict__")


def _key(value: Any) -> Any:
    """Equal for values that one `FormPart` can hold."""
    if kind := numbers.number_type(value):
        return kind
    kind = type(value)
    if kind is Held:
        thing = value.thing
        if type(thing) is Container:
            return Held, thing.kind
        is_vector = type(thing) is Ragged or (thing.ndim == 1 and thing.size > 0)
        return Held, thing.dtype, is_vector or thing.shape
    if kind is Columns or (kind is Items and _are_columns(value)):
        return (Columns,)
    if kind is Items or is_tuple(value):
        return _Fields, kind, len(value)
    if kind is dict:
        return _Fields, kind, tuple(value), tuple(map(type, value))
    return _Same, kind, value if kind in PLAIN_VALUES or kind is Members else id(value)


def _are_columns(items: Items) -> bool:
    return set(map(type, items)) <= {float, bool} or all(map(fits_columns, items))


def _options(value: object) -> list[tuple[Value | None, Any]]:
    if type(value) is Mixed:
        return value.options  # type: ignore[return-value]
    return [] if value is ABSENT else [(None, value)]


def _lasts(value: object) -> bool:
    """Whether `value` stays valid from one iteration of a loop to the next."""
    return type(value) in PLAIN_VALUES or isinstance(value, Marker | Foreign | Members)


@dataclass(frozen=True)
class ValueForm:
    """The form of a value whose type may differ by lane: one part for each type.

    Its leaves are a flag for each type but the last, any `carrier`, and the parts' own leaves.
    """

    parts: dict[Hashable, FormPart]
    carrier: DType | None  # If set, one leaf of this dtype holds its numbers of every type.

    @staticmethod
    def of(values: Sequence[Any], loop: LoopSetting | None = None) -> "ValueForm":
        """For a `loop`, the first value is the one before it."""
        groups: dict[Any, list[Any]] = {}
        for position, value in enumerate(values):
            for _, option in _options(value):
                key = _key(option)
                is_new = position and key not in groups and type(key) is tuple and key[0] is _Same
                if loop and is_new and not _lasts(option):
                    key, option = _key(CONFLICT), CONFLICT
                groups.setdefault(key, []).append(option)
        if len(groups) > _MOST_TYPES:
            raise Untraceable(
                "holds too many types or lengths in one variable; fill an array instead"
            )
        # With NumPy's numbers first, a step on Python's can often be the one already made.
        keys = sorted(groups, key=lambda key: isinstance(key, type) and numbers.is_python(key))
        parts = {key: _part(key, groups[key], loop) for key in keys}
        kinds = [key for key in keys if isinstance(key, type)]
        every = [number for kind in kinds for number in groups[kind]]
        return ValueForm(parts, numbers.carrier_for(every) if len(kinds) > 1 else None)

    def _own(self) -> list[tuple[Hashable, FormPart]]:
        return [x for x in self.parts.items() if not (self.carrier and type(x[1]) is _Number)]

    def slots(self) -> Slots:
        flags = [(BOOL, 1)] * (len(self.parts) - 1)
        carrier = [(self.carrier, 1)] if self.carrier else []
        return [*flags, *carrier, *(slot for _, part in self._own() for slot in part.slots())]

    def pack(self, value: object) -> Leaves:
        if value is ABSENT:
            return [None] * len(self.slots())
        if len(self.parts) == 1 and type(value) is not Mixed:
            return next(iter(self.parts.values())).pack(value)
        found: dict[Hashable, list[tuple[Value, Any]]] = {key: [] for key in self.parts}
        for tag, option in _options(value):
            key = _key(option)
            found[key if key in found else _key(CONFLICT)].append((tag or flag(True), option))
        leaves: Leaves = [_any(tag for tag, _ in each) for each in [*found.values()][:-1]]
        if carrier := self.carrier:
            held = [pair for key in found if isinstance(key, type) for pair in found[key]]
            leaves += chosen([(tag, [numbers.carried(x, carrier)]) for tag, x in held], 1)
        for key, part in self._own():
            leaves += chosen([(tag, part.pack(x)) for tag, x in found[key]], len(part.slots()))
        return leaves

    def unpack(self, leaves: Iterator[Value], site: Site) -> Any:
        if len(self.parts) < 2:
            return next(iter(self.parts.values())).unpack(leaves, site) if self.parts else ABSENT
        tags = [next(leaves) for _ in range(len(self.parts) - 1)]
        tags.append(negated(_any(tags)))
        carrier = next(leaves) if self.carrier else None
        options = []
        for tag, part in zip(tags, self.parts.values(), strict=True):
            own = iter([carrier]) if carrier and type(part) is _Number else leaves
            options.append((tag, part.unpack(own, site)))
        possible = [x for x in options if x[0].constant is None or x[0].constant.any()]
        return possible[0][1] if len(possible) == 1 else Mixed(possible)


def _part(key: Any, group: Sequence[Any], loop: LoopSetting | None) -> FormPart:
    if isinstance(key, type):
        return _Number(key)
    if key[0] is _Same:
        return _Same(group[0])
    return {Held: _held_part, Columns: _list_part, _Fields: _fields_part}[key[0]](group, loop)


def _any(tags: Iterable[Value]) -> Value:
    return reduce(either, tags, flag(False))


def chosen(choices: Sequence[tuple[Value | None, Leaves]], count: int) -> Leaves:
    """In each lane, the leaves of the first choice whose flag is set, or else of the last."""
    result: Leaves = [None] * count
    for mask, leaves in reversed(choices):
        for position, leaf in enumerate(leaves):
            if leaf is not None:
                other = result[position]
                result[position] = select(mask, leaf, other) if mask and other else leaf
    return result
