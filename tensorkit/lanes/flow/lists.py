"""Lists whose length, or the index into which, differs by lane. They are held as `Columns`."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensorkit.lanes.flow import numbers
from tensorkit.lanes.flow.numbers import number_from
from tensorkit.lanes.flow.state import Items, Mixed
from tensorkit.lanes.flow.value_forms import (
    Columns,
    Site,
    ValueForm,
    as_columns,
    chosen,
    fits_columns,
    or_blanks,
)
from tensorkit.lanes.rules.numpy.elements import int64_of, position_in
from tensorkit.lanes.rules.numpy.indexing import slice_bounds
from tensorkit.lanes.tracer.guards import decide, require
from tensorkit.lanes.tracer.library import varies
from tensorkit.lanes.tracer.ragged import first_of, padded
from tensorkit.lanes.tracer.storage import Storage
from tensorkit.lanes.tracer.trace import Untraceable, Value, constant
from tensorkit.lanes.tracer.values import Numbers, Traced, TracedScalar, array_of, lift
from tensorkit.lanes.tracer.vectors import FLOAT, INT, elementwise, repeated, section

Contents = Items | Columns


def length_of(contents: Contents) -> Any:
    return len(contents) if isinstance(contents, Items) else number_from(contents.count, int)


def _columns(contents: Contents) -> Columns:
    if isinstance(contents, Items) and not fits_columns(tuple(contents)):
        raise Untraceable("indexes by the data a list of something other than numbers")
    return as_columns(contents)


def _read(columns: Columns, position: Value) -> Any:
    return columns.item.unpack((each.take(position) for each in columns.storages), Site({}))


def item_at(contents: Contents, index: Traced | int, is_valid: bool = False) -> Any:
    if isinstance(contents, Items) and not varies(index):
        return contents[index]
    columns = _columns(contents)
    return _read(columns, int64_of(index) if is_valid else position_in(index, length_of(columns)))


def items_of(contents: Contents) -> Items:
    """The items one by one. The graph then holds only for lanes that have as many."""
    if isinstance(contents, Items):
        return contents
    length = operator.index(length_of(contents))
    return Items(_read(contents, constant(np.array(i))) for i in range(length))


def _stored(columns: Columns, position: Value, item: object, capacity: int) -> Columns:
    form = ValueForm.of([columns.whole(), item] if columns.capacity else [item])
    if form != columns.item or capacity > columns.capacity:
        storages = tuple(map(Storage, columns.refitted(form, capacity)))
        columns = columns._replace(item=form, storages=storages, capacity=capacity)
    for storage, leaf in zip(columns.storages, form.pack(item), strict=True):
        if leaf is not None:
            storage.scatter(position, leaf)
    return columns


def with_item(contents: Contents, index: Traced | int, item: object) -> Contents:
    if not fits_columns(item) or (isinstance(contents, Items) and not varies(index)):
        items = list(items_of(contents))
        items[index] = item
        return Items(items)
    columns = _columns(contents)
    return _stored(columns, position_in(index, length_of(columns)), item, columns.capacity)


def appended(contents: Contents, item: object) -> Contents:
    if isinstance(contents, Items) or not fits_columns(item):
        return Items((*items_of(contents), item))
    capacity = max(contents.capacity, min(contents.most + 1, 2 * contents.capacity + 1))
    require(length_of(contents) < capacity, f"appends more than {capacity} items to a list")
    columns = _stored(contents, contents.count, item, capacity)
    return columns._replace(count=_moved(columns.count, 1), most=columns.most + 1)


def _moved(count: Value, by: int) -> Value:
    return elementwise(np.add, count, constant(np.array(by)), dtype=INT)


def popped(contents: Contents, index: Any) -> tuple[Contents, Any]:
    item = item_at(contents, index)
    if isinstance(contents, Items) and not varies(index):
        items = list(contents)
        del items[index]
        return Items(items), item
    columns = _columns(contents)
    if varies(index) or index != -1:
        steps = lift(np.arange(columns.capacity))
        later = steps >= TracedScalar(position_in(index, length_of(columns)))
        columns = _gathered(columns, (steps + later).value)
    return columns._replace(count=_moved(columns.count, -1), most=max(columns.most - 1, 0)), item


def _gathered(columns: Columns, positions: Value) -> Columns:
    storages = tuple(Storage(each.take(positions)) for each in columns.storages)
    most = min(columns.most, positions.length)
    return columns._replace(storages=storages, most=most, capacity=positions.length)


def sliced(contents: Contents, key: slice) -> Contents:
    if isinstance(contents, Items) and not varies([key.start, key.stop]):
        return Items(contents[key])
    columns, step = _columns(contents), 1 if key.step is None else operator.index(key.step)
    length, steps = length_of(columns), lift(np.arange(columns.capacity))
    if not columns.capacity:
        return Items()
    if step == -1 and key.start is key.stop is None:
        return _gathered(columns, (length - 1 - steps).value)
    if step < 1:
        return Items(items_of(contents)[key])
    start, stop = slice_bounds(key, length)
    count = lift(np.maximum((stop - start + step - 1) // step, 0)).value
    if type(key.start) is int and key.start < 0:  # The last few.
        steps = steps[: -key.start]
    return _gathered(columns, (start + steps * step).value)._replace(count=count)


def spliced(contents: Contents, key: slice, new: Sequence[Any]) -> Contents:
    """After ``items[key] = new``."""
    if isinstance(contents, Items) or key.stop is not None or key.step is not None:
        items = list(items_of(contents))
        items[key] = new
        return Items(items)
    count = numbers.value_of(slice_bounds(key, length_of(contents))[0])
    dropped = -min(key.start, 0) if type(key.start) is int else 0
    head: Contents = contents._replace(count=count, most=max(contents.most - dropped, 0))
    return reduce(appended, new, head)


def from_vector(vector: Numbers, python: bool) -> Contents:
    """The elements of a 1-D array, as NumPy's scalars or as Python's numbers."""
    elements = padded(vector).value
    if not elements.length:
        return Items()
    form, count = ValueForm.of([TracedScalar(elements, python)]), numbers.value_of(vector.size)
    return Columns(form, (Storage(elements),), count, elements.length, elements.length)


def is_numeric(item: object) -> bool:
    if type(item) is Mixed:
        return all(is_numeric(option) for _, option in item.options)
    return numbers.number_type(item) is not None


def as_vector(contents: Contents) -> Any:
    """``np.array`` of a list of numbers, whose dtype depends on the types in each lane."""
    columns = as_columns(contents)
    count = TracedScalar(columns.count)
    if not (columns.capacity and count > 0):
        return lift(np.empty(0, FLOAT))
    whole = columns.whole()
    options = whole.options if type(whole) is Mixed else [(None, whole)]
    values = [(tag, numbers.value_of(number)) for tag, number in options]
    in_use = np.arange(columns.capacity) < count
    dtype = _promoted(values, in_use)
    for tag, value in values:  # Asked for integers, NumPy would not go through floats.
        if tag and value.dtype.kind in "iu" and value.dtype.itemsize == 8 and dtype.kind == "f":
            is_exact = (array_of(value) <= 2**53) & (array_of(value) >= -(2**53))
            require(is_exact | ~(array_of(tag) & in_use), "mixes floats with very large integers")
    leaves = chosen([(tag, [numbers.carried(number, dtype)]) for tag, number in options], 1)
    elements = repeated(or_blanks(leaves, [(dtype, 1)])[0], columns.capacity)
    if count.is_constant:
        return array_of(section(elements, 0, int(count.pinned())))
    return first_of(array_of(elements), count)


def _promoted(values: Sequence[tuple[Value | None, Value]], in_use: Numbers) -> Any:
    dtypes = {value.dtype for _, value in values}
    if {"i", "u", "f"} <= {dtype.kind for dtype in dtypes} and FLOAT not in dtypes:
        raise Untraceable("makes an array whose dtype depends on the order of its items")
    present: list[Any] = []
    for dtype in sorted(dtypes, key=lambda each: (each.kind == "f", each.itemsize), reverse=True):
        dtypes.remove(dtype)
        if present and np.result_type(dtype, *present) == np.result_type(*present):
            continue
        tags = [array_of(tag) for tag, value in values if tag and value.dtype == dtype]
        is_only = not (dtypes or present)
        if is_only or decide((reduce(operator.or_, tags) & in_use).any().value, True):
            present.append(dtype)
    return np.result_type(*present)


def in_order(contents: Contents, reverse: bool) -> Contents | None:
    """The sorted items, if they are numbers of one type."""
    kind = numbers.number_type(whole := as_columns(contents).whole())
    if kind is None or whole.dtype.kind == "c":
        return None
    vector = as_vector(contents)
    require((vector == vector).all(), "sorts NaN in Python; use NumPy")
    if vector.dtype.kind == "f":  # `np.sort` may swap the two zeros.
        require(~((vector == 0) & np.signbit(vector)).any(), "sorts -0.0 in Python; use NumPy")
    return from_vector(np.sort(vector)[:: -1 if reverse else 1], numbers.is_python(kind))
