"""What a ``for`` can go over, and whether its loop is rolled or unrolled."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tensorkit.lanes.flow import lists, numbers
from tensorkit.lanes.flow.conversion import adopted, contents_of, real_set
from tensorkit.lanes.flow.paths import Paths, Target
from tensorkit.lanes.flow.rolling import roll
from tensorkit.lanes.flow.state import Cell, Collection, Container, Indexed, Internal, Items, Stream
from tensorkit.lanes.flow.value_forms import is_tuple
from tensorkit.lanes.rules.numpy.compositions import SplitArray
from tensorkit.lanes.tracer.foreign import ReadOnlyList
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import varies
from tensorkit.lanes.tracer.ragged import Ragged, first_of
from tensorkit.lanes.tracer.ranges import range_of
from tensorkit.lanes.tracer.table import apply
from tensorkit.lanes.tracer.trace import MAX_POSITIONS, CannotRoll, Untraceable, Value
from tensorkit.lanes.tracer.values import Numbers, Traced, TracedArray, TracedScalar, lift
from tensorkit.lanes.tracer.vectors import INT, elementwise

Take = Callable[[Any], None]

# Loops are unrolled while the nest has at most this many iterations in all.
_MOST_UNROLLED = 8
_LONGEST_BOUND = 1 << 32


@dataclass(frozen=True)
class VaryingRange(Internal):
    """A ``range`` whose ends differ by lane."""

    numbers: Indexed

    def as_vector(self) -> Any:
        most = range_of(self.numbers.length.value)[1]
        if most > MAX_POSITIONS:
            raise Untraceable("indexes with a range whose length has no bound")
        return first_of(self.numbers.item(lift(np.arange(most))), self.numbers.length)


def _whole(x: Numbers | int) -> Any:
    if type(x) is TracedScalar and (x.dtype.kind in "iu" or x.real_type is bool):
        return x if x.real_type is int else apply(int, x)
    return operator.index(x)


def _extreme(ufunc: np.ufunc, a: Traced | int, b: Traced | int) -> Any:
    return numbers.number_from(elementwise(ufunc, *map(numbers.value_of, (a, b)), dtype=INT), int)


def _stepped(start: Traced | int, step: int, index: Traced | int) -> Any:
    if step == -1:
        return start - index
    offset = index if step == 1 else index * step
    return offset if type(start) is int and start == 0 else start + offset


def new_range(*bounds: Any) -> Any:
    if not varies(bounds):
        return range(*bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    start, stop, step = _whole(start), _whole(stop), range(0, 0, *bounds[2:] or (1,)).step
    span = stop - start if step > 0 else start - stop
    length = span if abs(step) == 1 else (span + abs(step) - 1) // abs(step)
    return VaryingRange(Indexed(_extreme(np.maximum, length, 0), partial(_stepped, start, step)))


def indexed(paths: Paths, source: Any) -> Indexed | None:
    """`source` by index, if it can be read so. That uses up an iterator."""
    kind = type(source)
    if kind is range:
        return Indexed(len(source), lambda i: _stepped(source.start, source.step, i))
    if kind is VaryingRange:
        return source.numbers  # type: ignore[no-any-return]
    if kind is SplitArray:
        return Indexed(source.length, source.piece)
    if kind is Collection:
        return indexed(paths, source.items)
    if kind is Ragged:
        padded = source.padded
        return Indexed(_extreme(np.minimum, source.size, len(padded)), padded.__getitem__)
    if isinstance(source, TracedArray | ReadOnlyList):
        return Indexed(len(source), source.__getitem__)
    if kind is Stream and source.indexed:
        use_up(paths, source)
        return source.indexed  # type: ignore[no-any-return]
    if kind is Container and source.kind is list:
        return _of_list(paths, source)
    if kind is str or is_tuple(source):
        return Indexed(len(source), lambda i: lists.item_at(Items(source), i))
    return None


def _of_list(paths: Paths, container: Container) -> Indexed:
    contents = partial(contents_of, paths, container)
    length = paths.for_each_outcome(lambda: lists.length_of(contents()))

    def check() -> None:
        if not _is_same_number(lists.length_of(contents()), length):
            raise Untraceable("changes the length of a list in a loop over it")

    return Indexed(length, lambda index: lists.item_at(contents(), index, True), check)


def _is_same_number(a: Any, b: Any) -> bool:
    return type(a) is type(b) and (a == b if type(a) is int else a.value.index == b.value.index)


def use_up(paths: Paths, stream: Stream) -> None:
    if stream.is_view:
        return
    if stream.is_used:
        raise Untraceable("goes on with an iterator that it has already used")
    if stream.made_in[1] < paths.control.loops:
        raise CannotRoll("advances an iterator inside a loop")
    stream.is_used = True


def for_each(paths: Paths, source: object, take: Take) -> None:
    """Trace ``for item in source: take(item)``."""
    paths.holding(source, lambda: paths.split(source, lambda one: _for_each(paths, one, take)))


def _for_each(paths: Paths, source: Any, take: Take) -> None:
    if sequence := indexed(paths, source):
        _for_each_index(paths, sequence, take)
    elif type(source) is Stream and source.pushes:
        use_up(paths, source)
        source.pushes(take)
    elif type(source) in (Container, Collection):
        for_each_key(paths, source if type(source) is Container else source.items, take)
    else:
        _for_each(paths, adopted(paths, (item for item in source)), take)


def for_each_key(paths: Paths, container: Container, take: Take) -> None:
    """Over a dict or a set."""

    def keys() -> Any:
        contents = contents_of(paths, container)
        return tuple(contents if container.kind is dict else real_set(contents))

    before = keys()
    for key in before:
        take(key)
        if keys() != before:
            raise Untraceable(f"changes the keys of a {container.kind.__name__} in a loop over it")


def _for_each_index(paths: Paths, sequence: Indexed, take: Take) -> None:
    length, place = sequence.length, tuple(paths.control.places)

    def take_at(index: Traced | int) -> None:
        sequence.check()
        take(paths.for_each_outcome(lambda: sequence.item(index)))
        sequence.check()

    if type(length) is not int:
        _until_exhausted(paths, length, take_at)
    elif length < 2 or length * paths.unrolled <= _MOST_UNROLLED or place in paths.not_rolled:
        _unroll(paths, length, take_at)
    else:
        try:
            roll(paths, lambda counter: take_at(TracedScalar(counter, True)), length, exact=True)
        except Untraceable:
            paths.not_rolled.add(place)
            _unroll(paths, length, take_at)


def _unroll(paths: Paths, length: int, take_at: Take) -> None:
    outer = paths.unrolled
    paths.unrolled = outer * length
    try:
        for index in range(length):
            paths.spend_an_iteration()
            take_at(index)
    finally:
        paths.unrolled = outer


def _until_exhausted(paths: Paths, length: Traced, take_at: Take) -> None:
    most, done = range_of(length.value)[1], Target()

    def iteration(counter: Value) -> None:
        index = TracedScalar(counter, python=True)
        take_at(index)
        paths.leave_unless((index + 1 < length).value, done)

    def loop() -> None:
        paths.leave_unless((length > 0).value, done)
        try:
            roll(paths, iteration, most if 0 < most < _LONGEST_BOUND else None, exact=False)
        except CannotRoll:
            _unroll(paths, operator.index(TracedScalar(length.value)), take_at)

    paths.region(done, loop)


def repeat_while(paths: Paths, test: Callable[[], Value], body: Callable[[], None]) -> None:
    """Trace ``while test(): body()``."""
    done = Target()

    def iteration(counter: Value | None = None) -> None:
        body()
        paths.leave_unless(test(), done)

    def loop() -> None:
        paths.leave_unless(test(), done)
        waiting = len(paths.pending)
        try:
            roll(paths, iteration, None, exact=False)
        except Untraceable as refusal:
            while len(paths.pending) == waiting:  # While every lane goes on.
                paths.spend_an_iteration()
                iteration()
            raise Untraceable(*refusal.args) from refusal

    paths.region(done, loop)


def _all_indexed(paths: Paths, sources: Sequence[Any]) -> list[Indexed] | None:
    if any(type(x) is Stream and not x.indexed for x in sources):
        return None
    found = [indexed(paths, source) for source in sources]
    return None if None in found else found  # type: ignore[return-value]


def zipped(paths: Paths, *sources: Any, strict: bool = False) -> Any:
    """One of the `sources` may be a generator, which then sets the pace."""
    pushing = [n for n, source in enumerate(sources) if type(source) is Stream and source.pushes]
    others = [source for n, source in enumerate(sources) if n not in pushing]
    if len(pushing) > (not strict) or not (parts := _all_indexed(paths, others)):
        return NotImplemented
    length = parts[0].length
    for part in parts[1:]:
        if strict:
            require(part.length == length, "zips sequences of different lengths")
        length = _extreme(np.minimum, length, part.length)

    def check() -> None:
        for part in parts:
            part.check()

    rest = Stream(Indexed(length, lambda i: tuple(part.item(i) for part in parts), check), sources)
    if not pushing:
        return rest
    return Stream(partial(_push_zipped, paths, sources[pushing[0]], pushing[0], rest), sources)


def _push_zipped(paths: Paths, stream: Stream, position: int, rest: Stream, take: Take) -> None:
    """Zip a generator with sequences. As in Python, it gives a spare item only if it is first."""
    others, count, done = rest.indexed, Cell(), Target()
    assert others is not None

    def leave_if_exhausted() -> None:
        paths.leave_unless(numbers.value_of(paths.state[count] < others.length), done)

    def take_one(item: object) -> None:
        if position == 0:
            leave_if_exhausted()
        others.check()
        items = paths.for_each_outcome(lambda: others.item(paths.state[count]))
        paths.state[count] += 1
        paths.split(items, lambda one: take((*one[:position], item, *one[position:])))
        if position > 0:
            leave_if_exhausted()

    def loop() -> None:
        if position > 0:
            leave_if_exhausted()
        for_each(paths, stream, take_one)

    paths.state[count] = 0
    paths.region(done, loop)


def enumerated(paths: Paths, iterable: object, start: Any = 0) -> Any:
    if not (parts := _all_indexed(paths, [iterable])):
        return NotImplemented
    (part,), start = parts, _whole(start)
    pairs = Indexed(part.length, lambda i: (_stepped(start, 1, i), part.item(i)), part.check)
    return Stream(pairs, [iterable])


def backwards(paths: Paths, source: Any, /) -> Any:
    if type(source) is Stream or not (part := indexed(paths, source)):
        return NotImplemented
    items = Indexed(part.length, lambda i: part.item(part.length - 1 - i), part.check)
    return Stream(items, [source])


def iterator(paths: Paths, source: object, /) -> Any:
    if type(source) is Stream and not source.is_view:
        return source
    return Stream(indexed(paths, source) or (lambda take: for_each(paths, source, take)), [source])


def span(paths: Paths, source: object, start: Traced | int, stop: Traced | int) -> Stream:
    """An iterator over ``source[start:stop]``, for indices that are in order and in range."""
    part = indexed(paths, source)
    assert part is not None
    length = _extreme(np.minimum, stop - start, part.length)
    items = Indexed(length, lambda i: part.item(start + i), part.check, slice(start, stop))
    return Stream(items, [source])


def advanced(paths: Paths, stream: object, /) -> Any:
    """``next(stream)``, where every lane that has the iterator calls it."""
    control = paths.control
    if type(stream) is not Stream or stream.is_used or not (rest := stream.indexed):
        return NotImplemented
    if stream.made_in != (control.mask, control.loops):
        return NotImplemented
    rest.check()
    require(rest.length > 0, "asks an iterator for more than it has")
    first = rest.item(0)
    stream.indexed = Indexed(rest.length - 1, lambda i: rest.item(i + 1), rest.check)
    return first


def listed(paths: Paths, source: object, /) -> Any:
    """The contents of ``list(source)`` where that takes no loop."""
    if isinstance(source, TracedArray) and source.ndim == 1:
        return lists.from_vector(source, python=False)
    if type(source) is Container and source.kind is list:
        return lists.sliced(contents_of(paths, source), slice(None))
    if type(source) is Stream and source.indexed and source.indexed.part:
        use_up(paths, source)
        return lists.sliced(listed(paths, source.holds[0]), source.indexed.part)
    return NotImplemented
