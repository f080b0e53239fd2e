"""What a function returns for each row or element, and the Series or frame made of that.

pandas chooses a dtype from the types of all the returned objects. So a trace gives each number as a
float64, which holds it exactly, and a *tag* that tells its type.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tensorkit._core.arrays import KERNEL_DTYPES, Array
from tensorkit._core.options import current_options
from tensorkit.lanes.driver import pieces
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.pieces import LateResults, Part
from tensorkit.lanes.rules.pandas import TracedSeries
from tensorkit.lanes.rules.python.numbers import LARGEST_INT, item, to_float
from tensorkit.lanes.tracer.foreign import Foreign
from tensorkit.lanes.tracer.gate import Gate
from tensorkit.lanes.tracer.library import real_type, reveal
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.trace import CannotRoll, Untraceable, current_trace
from tensorkit.lanes.tracer.values import TracedScalar, lift

_TYPES: list[type] = [bool, int, float, *(dtype.type for dtype in KERNEL_DTYPES)]


class ReturnedForm(NamedTuple):
    """A number, or a tuple, list or Series of so many, with these `labels`."""

    kind: type
    length: int
    labels: tuple[Any, ...] | None = None

    def made_of(self, items: Sequence[Any]) -> Any:
        return pd.Series(items, self.labels) if self.kind is pd.Series else self.kind(items)


_NUMBER = ReturnedForm(object, 1)


class _NewSeries(Foreign):
    """A Series that the function makes. All that it can do with one is return it."""

    __slots__ = ("__parts__",)

    def __init__(self, labels: tuple[Any, ...] | None, items: Sequence[Any]) -> None:
        super().__init__(pd.Series(), lift)
        self.__parts__ = ReturnedForm(pd.Series, len(items), labels), items


@rule(pd.Series, last=True)
def _new_series(data: Any, index: Any = None) -> Any:
    if type(data) is dict and index is None:
        data, index = list(data.values()), list(data)
    if type(data) not in (list, tuple) or not data:
        return NotImplemented
    labels = None if index is None else reveal(index)
    if labels is not None and (type(labels) is not list or len(labels) != len(data)):
        return NotImplemented
    if labels and {*map(type, labels)} not in ({str}, {int}):
        return NotImplemented
    if (control := current_trace().control) and control.loops:
        raise CannotRoll("makes a Series inside a loop")  # The loop cannot carry its items out.
    return _NewSeries(None if labels is None else tuple(labels), list(data))


def _tagged(box: dict[str, Any], *, call: "TaggedCall") -> tuple[Any, ...]:
    """The value and the tag of each number in a result.

    The result comes in a `box`, because a stand-in for a Series refuses the calls that it is in.
    """
    returned = box["result"]
    items = [returned] if call.form is _NUMBER else list(returned)
    return tuple(x for n in items for x in (np.float64(n), np.uint8(_TYPES.index(type(n)))))


@rule(_tagged)
def _traced_tagged(box: dict[str, Any], *, call: Any) -> tuple[Any, ...]:
    returned = box["result"]
    if type(returned) is TracedSeries and returned.labels is None:  # As from ``pd.Series([a, b])``.
        returned = _NewSeries(None, list(returned.vector))
    if type(returned) is _NewSeries:
        form, items = returned.__parts__
        # Whichever row has a float, the frame is then of float64, and otherwise of int64.
        if not {int, float, np.int64, np.float64}.issuperset(map(real_type, items)):
            raise Untraceable("returns a Series of other things than 64-bit numbers")
    elif type(returned) in (tuple, list) and returned:
        form, items = ReturnedForm(type(returned), len(returned)), returned
    else:
        form, items = _NUMBER, [returned]
    outputs = tuple(x for number in items for x in _value_and_tag(number))
    call = Foreign.real(call)
    call.form = call.form or form
    if form != call.form:
        raise Untraceable("returns results of different forms")
    return outputs


def _value_and_tag(number: Any) -> tuple[Any, Any]:
    if (kind := real_type(number)) not in _TYPES:
        raise Untraceable(f"returns a {kind.__name__}; return numbers instead")
    number = item(lift(number))  # A traced integer that is too large fails a guard here.
    if type(number) is int and abs(number) >= LARGEST_INT:
        raise Untraceable("returns an integer beyond 2**52")
    value = lift(to_float(number))
    return TracedScalar(value.value), np.uint8(_TYPES.index(kind))


class TaggedCall(LaneCall):
    """A function of rows or elements, which has been traced on `lanes` when `run` returns.

    `stand_in` makes its argument from the traced lanes, and `in_python` gives its results for a
    range of the real ones. The results of those that it `looped` over are kept as they are.
    """

    def __init__(
        self,
        func: Callable[[Any], Any],
        lanes: Sequence[Array],
        stand_in: Callable[..., Any],
        in_python: Callable[[range], Iterable[Any]],
    ) -> None:
        self.form: ReturnedForm | None = None
        self.looped: dict[range, Iterable[Any]] = {}
        self._stand_in, self._in_python = stand_in, in_python
        self._traced = LaneCall(lambda x: _tagged({"result": func(x)}, call=self), lanes, 1)
        numbers = np.arange(self._traced.count)[:, None]
        super().__init__(self._of_real_lanes, [numbers, *lanes], 1)
        self._results = LateResults(numbers, 1)

    def _of_real_lanes(self, number: Array, *lanes: Array) -> tuple[Any, ...]:
        (returned,) = self._in_python(range(number[0], number[0] + 1))
        return _tagged({"result": returned}, call=self)

    def through(self, gate: Gate) -> Callable[..., Any]:
        traced = self._traced.through(gate)
        return lambda number, *lanes: traced(self._stand_in(*lanes))

    def run(self, trace_cost: int) -> bool:
        """Returns False, having called nothing, if Python would get every lane."""

        def loop(numbers: range) -> None:
            if len(numbers) < self.count or current_options().workers != 1:
                self.looped[numbers] = pieces.spread(self._in_python, numbers)
            else:
                self._results.columns = []

        pieces.run(
            [Part(self, self._results, traced=self._traced)], range(self.count), loop, trace_cost
        )
        return bool(self.looped or self._results.columns)

    def numbers(self, infer: Callable[[list[Any]], Any]) -> Array | None:
        """The results, if they are numbers or Series, and `infer` gives them a dtype of numbers.

        `infer` is pandas' way from a list of results to a Series or a frame.
        """
        if self.form is None or self.form.kind not in (object, pd.Series):
            return None
        is_traced, columns = self._is_traced(), self._columns()
        if not (columns and is_traced.any()):
            return None
        kept = is_traced if self.looped else slice(None)
        samples = [_samples(values[kept], tags[kept]) for values, tags in columns]
        if self.form is _NUMBER:
            (examples,) = samples
        else:
            examples = [self.form.made_of([each[end] for each in samples]) for end in (0, -1)]
        inferred = infer([*examples, *chain(*self.looped.values())])
        converted = np.asarray(inferred)[len(examples) :]
        if inferred.ndim != (1 if self.form is _NUMBER else 2):
            return None
        dtypes = set(inferred.dtypes) if inferred.ndim == 2 else {inferred.dtype}
        if len(dtypes) > 1 or dtypes.pop() not in KERNEL_DTYPES:
            return None
        if inferred.ndim == 2 and not inferred.columns.equals(examples[0].index):
            return None
        arrays = [values for values, _ in columns]
        with np.errstate(all="ignore"):  # The lanes that went to Python hold any bits.
            result = arrays[0] if self.form is _NUMBER else np.stack(arrays).T
            result = result.astype(converted.dtype, copy=False)
        if self.looped:
            result[~is_traced] = converted
        return result

    def objects(self) -> list[Any]:
        """The results, as the function would have returned them."""
        results: list[Any] = [None] * self.count
        if self.form and (columns := self._columns()):
            is_traced = self._is_traced()
            items = [_objects(values, tags, is_traced) for values, tags in columns]
            if self.form is _NUMBER:
                (results,) = items
            elif self.form.kind is pd.Series:
                rows = zip(is_traced, zip(*items, strict=True), strict=True)
                results = [self.form.made_of(row) if traced else None for traced, row in rows]
            else:
                results = list(map(self.form.kind, zip(*items, strict=True)))
        for numbers, returned in self.looped.items():
            results[numbers.start : numbers.stop] = returned
        return results

    def _columns(self) -> list[tuple[Array, Array]]:
        arrays = [column.array for column in self._results.columns]
        return list(zip(arrays[::2], arrays[1::2], strict=True))

    def _is_traced(self) -> Array:
        is_traced = np.ones(self.count, bool)
        for numbers in self.looped:
            is_traced[numbers.start : numbers.stop] = False
        return is_traced


def _tags_in(tags: Array) -> list[int]:
    return [tag for tag in range(tags.min(), tags.max() + 1) if (tags == tag).any()]


def _samples(values: Array, tags: Array) -> list[Any]:
    """A number of each type, floats last. Beside its type, only an integer's sign matters."""
    found = [(_TYPES[tag], tag) for tag in _tags_in(tags)]
    found.sort(key=lambda pair: np.dtype(pair[0]).kind == "f")
    return [
        kind(-1 if np.dtype(kind).kind == "i" and ((values < 0) & (tags == tag)).any() else 1)
        for kind, tag in found
    ]


def _objects(values: Array, tags: Array, is_traced: Array) -> list[Any]:
    objects = np.empty(len(values), object)
    for tag in _tags_in(tags[is_traced]) if is_traced.any() else ():
        kind, chosen = _TYPES[tag], is_traced & (tags == tag)
        typed = values[chosen].astype(kind)
        objects[chosen] = np.fromiter(typed, object) if issubclass(kind, np.generic) else typed
    return objects.tolist()
