"""The builtins that loop, in plain Python. They are interpreted just as a user's functions are."""

import builtins
import functools
import itertools
import math
import operator
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tensorkit.lanes.flow.state import Marker
from tensorkit.lanes.tracer.table import Func

_F = TypeVar("_F", bound=Callable[..., Any])

# By the function that each stands for, or for a method by the type and the name.
DEFINITIONS: dict[Any, Callable[..., Any]] = {}

_NOTHING: Any = Marker("nothing")
_COMPENSATES_FLOATS = sys.version_info >= (3, 12)
_COMPENSATES_INTS = sys.version_info >= (3, 14)


def _defines(*spellings: object) -> Callable[[_F], _F]:
    def declare(definition: _F) -> _F:
        DEFINITIONS.update(dict.fromkeys(spellings, definition))
        return definition

    return declare


def span(items: list[Any], start: int, stop: int) -> Iterator[Any]:
    """An iterator over a slice. The interpreter has its own form of this and the next two."""
    return iter(items[start:stop])


def close(iterator: object) -> None:
    """Make any further use of `iterator` a refusal."""


def watch(*values: object) -> Callable[[], None]:
    """Returns a check, which refuses if anything that `values` read has changed since."""
    return lambda: None


@_defines(builtins.list)
def collect(items: Iterable[Any] = (), /) -> list[Any]:
    return [item for item in items]  # noqa: C416


@_defines(builtins.sum)
def _sum(items: Iterable[Any], /, start: object = 0) -> Any:
    total, lost = start, 0.0
    for item in items:
        if _COMPENSATES_FLOATS and type(total) is float and type(start) in (int, float):
            if type(item) is float or (_COMPENSATES_INTS and type(item) in (int, bool)):
                rounded = total + item
                lost += (
                    total - rounded + item if abs(total) >= abs(item) else item - rounded + total
                )
                total = rounded
                continue
            if type(item) not in (int, bool):
                total, lost = _corrected(total, lost), 0.0
        total = total + item
    return _corrected(total, lost) if _COMPENSATES_FLOATS and type(total) is float else total


def _corrected(total: float, lost: float) -> float:
    return total + lost if lost and math.isfinite(lost) else total


def _best(beats: Func, args: tuple[Any, ...], key: Any, default: object) -> Any:
    if len(args) != 1 and default is not _NOTHING:
        raise TypeError
    best = record = _NOTHING
    for item in args[0] if len(args) == 1 else args:
        score = item if key is None else key(item)
        if record is _NOTHING or beats(score, record):
            best, record = item, score
    if best is _NOTHING and default is _NOTHING:
        raise ValueError("an empty sequence has no least or greatest item")
    return default if best is _NOTHING else best


@_defines(builtins.max)
def _max(*args: object, key: object = None, default: object = _NOTHING) -> Any:
    return _best(operator.gt, args, key, default)


@_defines(builtins.min)
def _min(*args: object, key: object = None, default: object = _NOTHING) -> Any:
    return _best(operator.lt, args, key, default)


@_defines(builtins.any)
def _any(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


@_defines(builtins.all)
def _all(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


@_defines(builtins.next)
def _next(iterator: Iterator[Any], default: object = _NOTHING, /) -> Any:
    if iter(iterator) is not iterator:
        raise TypeError
    for item in iterator:
        return item
    if default is _NOTHING:
        raise StopIteration
    return default


@_defines(builtins.enumerate)
def _enumerate(iterable: Iterable[Any], start: int = 0) -> Iterator[Any]:
    number = range(start, start + 1)[0]
    for item in iterable:
        yield number, item
        number += 1


@_defines(builtins.map)
def _map(func: Func, first: Iterable[Any], /, *others: Iterable[Any]) -> Iterator[Any]:
    for item in zip(first, *others) if others else first:  # noqa: B905
        yield func(*item) if others else func(item)


@_defines(builtins.filter)
def _filter(test: Func | None, items: Iterable[Any], /) -> Iterator[Any]:
    for item in items:
        if item if test is None else test(item):
            yield item


@_defines(functools.reduce)
def _reduce(func: Func, items: Iterable[Any], total: object = _NOTHING, /) -> Any:
    for item in items:
        total = item if total is _NOTHING else func(total, item)
    if total is _NOTHING:
        raise TypeError
    return total


@_defines(math.prod)
def _prod(items: Iterable[Any], /, *, start: object = 1) -> Any:
    return _reduce(operator.mul, items, start)


@_defines(itertools.accumulate)
def _accumulate(
    iterable: Iterable[Any], func: Any = None, *, initial: object = None
) -> Iterator[Any]:
    total = _NOTHING
    if initial is not None:
        total = initial
        yield total
    for item in iterable:
        total = item if total is _NOTHING else total + item if func is None else func(total, item)
        yield total


@_defines(itertools.groupby)
def _groupby(iterable: Iterable[Any], key: Any = None) -> Iterator[Any]:
    items, start, current = list(iterable), 0, _NOTHING
    check = watch(iterable, key)  # The real one does not read ahead.
    for position, item in enumerate(items):
        label = item if key is None else key(item)
        if label != label:
            raise ValueError("groups NaN, which equals itself only as the same object")
        if current is _NOTHING:
            current = label
        elif not current == label:  # noqa: SIM201
            group = span(items, start, position)
            yield current, group
            close(group)
            check()
            start, current = position, label
    if current is not _NOTHING:
        group = span(items, start, len(items))
        yield current, group
        close(group)
        check()


@_defines(itertools.chain)
def _chain(*iterables: Iterable[Any]) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


@_defines(itertools.pairwise)
def _pairwise(items: Iterable[Any], /) -> Iterator[Any]:
    before = _NOTHING
    for item in items:
        if before is not _NOTHING:
            yield before, item
        before = item


@_defines(itertools.takewhile)
def _takewhile(test: Func, items: Iterable[Any], /) -> Iterator[Any]:
    for item in items:
        if not test(item):
            return
        yield item


@_defines(itertools.dropwhile)
def _dropwhile(test: Func, items: Iterable[Any], /) -> Iterator[Any]:
    dropping = True
    for item in items:
        if not (dropping and test(item)):
            dropping = False
            yield item


@_defines(itertools.starmap)
def _starmap(func: Func, items: Iterable[Any], /) -> Iterator[Any]:
    for args in items:
        yield func(*args)


@_defines(itertools.compress)
def _compress(data: Iterable[Any], selectors: Iterable[Any]) -> Iterator[Any]:
    for item, is_selected in zip(data, selectors):  # noqa: B905
        if is_selected:
            yield item


@_defines(itertools.islice)
def _islice(items: Iterable[Any], /, *bounds: Any) -> Iterator[Any]:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if len(range(start, stop, step)) == 0 or start < 0 or step < 1:
        raise ValueError("takes an empty or a backward part of an iterator")
    for position, item in enumerate(items):
        if position >= start and (position - start) % step == 0:
            yield item
        if position + 1 >= stop:
            return


@_defines(itertools.combinations)
def _combinations(iterable: Iterable[Any], r: int) -> Iterator[Any]:
    return _choices(list(iterable), 0, r)


def _choices(items: list[Any], start: int, r: int) -> Iterator[Any]:
    for position in range(start, len(items)) if r else ():
        for rest in _choices(items, position + 1, r - 1):
            yield items[position], *rest
    if not r:
        yield ()


@_defines(itertools.product)
def _product(*iterables: Iterable[Any], repeat: int = 1) -> Iterator[Any]:
    return _tuples(*[list(iterable) for iterable in iterables] * repeat)


def _tuples(*pools: list[Any]) -> Iterator[Any]:
    for item in pools[0] if pools else ():
        for rest in _tuples(*pools[1:]):
            yield item, *rest
    if not pools:
        yield ()


def _equals(item: object, wanted: object) -> Any:
    if wanted != wanted:
        raise ValueError("looks for NaN, which equals itself only as the same object")
    return item == wanted


def contains(items: Iterable[Any], wanted: object) -> bool:
    return _any(_equals(item, wanted) for item in items)


@_defines((list, "extend"))
def _extend(items: list[Any], more: Iterable[Any], /) -> None:
    for item in list(more) if more is items else more:
        items.append(item)


@_defines((list, "count"))
def _count(items: list[Any], wanted: object, /) -> Any:
    return _sum(1 for item in items if _equals(item, wanted))


@_defines((list, "index"))
def _index(items: list[Any], wanted: object, /) -> int:
    for position, item in enumerate(items):
        if _equals(item, wanted):
            return position
    raise ValueError("looks for an item that is not in the list")


@_defines((list, "sort"))
def _sort(items: list[Any], /, *, key: Any = None, reverse: bool = False) -> None:
    items[:] = (
        sorted(items, reverse=reverse) if key is None else sorted(items, key=key, reverse=reverse)
    )


@_defines((list, "reverse"))
def _reverse(items: list[Any], /) -> None:
    items[:] = items[::-1]


@_defines((list, "insert"))
def _insert(items: list[Any], index: int, item: object, /) -> None:
    items[:] = [*items[:index], item, *items[index:]]


def joined(first: list[Any], second: list[Any]) -> list[Any]:
    both = list(first)
    both.extend(second)
    return both


@_defines((dict, "get"))
def _get(mapping: dict[Any, Any], key: object, default: object = None, /) -> Any:
    return mapping[key] if key in mapping else default  # noqa: SIM401


@_defines((dict, "setdefault"))
def _setdefault(mapping: dict[Any, Any], key: object, default: object = None, /) -> Any:
    if key not in mapping:
        mapping[key] = default
    return mapping[key]


@_defines((dict, "pop"))
def _pop(mapping: dict[Any, Any], key: object, default: object = _NOTHING, /) -> Any:
    if key not in mapping and default is not _NOTHING:
        return default
    value = mapping[key]
    del mapping[key]
    return value


@_defines((dict, "update"))
def _update(mapping: dict[Any, Any], other: Any = (), /, **more: Any) -> None:
    for key, value in dict(other, **more).items():
        mapping[key] = value


# The methods of a `Collection` take its items and its setting in place of itself.


@_defines((defaultdict, "__getitem__"))
def _get_or_make(mapping: dict[Any, Any], factory: Any, key: Any, /) -> Any:
    if key not in mapping:
        mapping[key] = factory()
    return mapping[key]


@_defines((deque, "append"))
def _push(items: list[Any], most: int | None, item: object, /) -> None:
    items.append(item)
    if most is not None and len(items) > most:
        items.pop(0)


@_defines((deque, "appendleft"))
def _push_left(items: list[Any], most: int | None, item: object, /) -> None:
    items.insert(0, item)
    if most is not None and len(items) > most:
        items.pop()


@_defines((deque, "extend"))
def _push_all(items: list[Any], most: int | None, more: Iterable[Any], /) -> None:
    for item in list(more):
        _push(items, most, item)


@_defines((deque, "pop"))
def _pop_right(items: list[Any], most: int | None, /) -> Any:
    return items.pop()


@_defines((deque, "popleft"))
def _pop_left(items: list[Any], most: int | None, /) -> Any:
    return items.pop(0)
