"""`sorted`, `set` and `Counter` of a lane, which would otherwise make a path for every order."""

import heapq
import operator
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorkit.lanes.rules.numpy.indexing import gather, search
from tensorkit.lanes.tracer.foreign import Foreign
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import real_type, varies
from tensorkit.lanes.tracer.table import Func, apply, rule
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.lanes.tracer.values import (
    Numbers,
    Traced,
    TracedArray,
    TracedScalar,
    is_python_number,
    lift,
)

_SMALLEST_SET = 8  # The slots in the hash table of an empty set.


def _as_vector(items: Any) -> tuple[Any, bool]:
    """Varying numbers of one type as a new vector, and whether that type is one of Python's."""
    python = False
    if type(items) in (list, tuple) and varies(items) and len(set(map(real_type, items))) == 1:
        python, items = is_python_number(items[0]), lift(items)
    if not (isinstance(items, TracedArray) and items.ndim == 1 and varies(items) and items.size):
        raise Untraceable("collects something other than numbers of one type")
    if items.dtype.kind == "c":
        raise Untraceable("collects complex numbers")
    if items.dtype.kind == "f":
        require((items == items).all(), "sorts or counts NaN in Python; use NumPy")
    return items.copy(), python


@rule(sorted)
def _sorted_numbers(items: object, /, *, reverse: bool = False) -> Any:
    vector, python = _as_vector(items)
    ordered = np.sort(vector)[:: -1 if reverse else 1]
    return [TracedScalar(item.value, python) for item in ordered]


rule(sorted)(sorted)


@rule(heapq.nsmallest, heapq.nlargest, with_func=True)
def _first_sorted(func: Func, n: int, iterable: object) -> Any:
    return _sorted_numbers(iterable, reverse=func is heapq.nlargest)[: max(operator.index(n), 0)]


class _Distinct(Foreign):
    """A set of the numbers in a vector. Only its size is known without fixing them all."""

    # A dunder name, since `Foreign` sends others to `attribute`.
    __slots__ = ("__numbers__", "__python__")

    def __init__(self, kind: type, vector: Traced, python: bool) -> None:
        super().__init__(kind(), _nothing)
        self.__numbers__, self.__python__ = vector, python

    def __iter__(self) -> Iterator[Any]:
        numbers = (TracedScalar(x.value, self.__python__).pinned() for x in self.__numbers__)
        yield from real_type(self)(numbers)

    def __contains__(self, item: object) -> bool:
        return bool(_matches(self.__numbers__, item).any())


def _matches(numbers: Traced, key: object) -> Any:
    """Keys match by hash, so by exact value: a Python float does not take the lane's precision."""
    return (numbers.astype(np.float64) if numbers.dtype.kind == "f" else numbers) == key


def _nothing(item: object) -> None:
    raise Untraceable("looks into a set of numbers from the lane")


class _Counts(_Distinct):
    """A `Counter` of the numbers in a vector."""

    __slots__ = ()

    def __getitem__(self, key: object) -> Any:
        return _matches(self.__numbers__, key).sum().item()

    def attribute(self, name: str) -> Any:
        if name != "most_common":
            raise Untraceable(f"uses Counter.{name}; try np.unique with return_counts=True")
        return lambda n=None: _Ranking(self, n)


class _Ranking(Foreign):
    """What `most_common` returns, of which only the first pair is known."""

    __slots__ = ("__first__",)

    def __init__(self, counts: _Counts, n: Any) -> None:
        if n is not None and n < 1:
            raise Untraceable("asks for no most common numbers")
        super().__init__([], _nothing)
        self.__first__ = _commonest(counts.__numbers__, counts.__python__)

    def __getitem__(self, index: object) -> Any:
        if index != 0:
            raise Untraceable("ranks counts beyond the first; try np.unique with return_counts")
        return self.__first__


def occurrences(numbers: Numbers, ordered: Numbers) -> Any:
    """How often each of `numbers` is in `ordered`."""
    return search(ordered, numbers, "right") - search(ordered, numbers, "left")


def _commonest(vector: Traced, python: bool) -> tuple[Any, Any]:
    """The first of the numbers that occur most often, and how often."""
    times = occurrences(vector, np.sort(vector))
    number = gather(vector, times.argmax())
    return TracedScalar(number.value, python), TracedScalar(times.max().value, python=True)


@rule(set, ragged=True)
def _set_of_numbers(items: object, /) -> Any:
    return _Distinct(set, *_as_vector(items))


@rule(set)
def _set(items: Any = (), /) -> set[Any]:
    return set(items)


@rule(Counter)
def _counter(items: object, /) -> Any:
    return _Counts(Counter, *_as_vector(items))


@rule(len, first=True)
def _count_distinct(x: object) -> Any:
    if not isinstance(x, _Distinct):
        return NotImplemented
    return apply(len, np.unique(x.__numbers__))


@rule(max, first=True)
def _commonest_in_set(candidates: Any, /, *, key: Any) -> Any:
    """The idiom ``max(set(items), key=items.count)``."""
    if type(candidates) is not _Distinct or getattr(key, "__qualname__", "") != "list.count":
        return NotImplemented
    numbers = apply(np.sort, candidates.__numbers__)
    counted = np.sort(_as_vector(key.__self__)[0])
    times = occurrences(numbers, counted)
    winner = gather(numbers, times.argmax())
    # A tie goes by the order of the set, which is ascending for the smallest whole numbers.
    ascending = (numbers[0] >= 0) & (numbers[-1] < _SMALLEST_SET) & (numbers.dtype.kind != "f")
    alone = ((times < times.max()) | (numbers == winner)).all()
    require(ascending | alone, "breaks a tie by the order of a set; try np.bincount(v).argmax()")
    return TracedScalar(winner.value, candidates.__python__)


@rule("statistics:mode")
def _mode(data: object) -> Any:
    return _commonest(*_as_vector(data))[0]
