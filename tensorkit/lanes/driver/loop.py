"""The loop engine: call the function once for each lane, in NumPy's order."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.progress import counted, current_bar
from tensorkit.lanes.driver.call import Keywords, LaneCall
from tensorkit.lanes.driver.results import Results
from tensorkit.lanes.driver.slices import LaneFunction, unwrapped

# For each dtype, the Python type whose every value has it. An int's depends on its size.
_PYTHON_TYPES = {np.dtype(float): float, np.dtype(bool): bool, np.dtype(complex): complex}


def _items_from(array: Array, outer_ndim: int, start: int) -> Iterable[Array]:
    """What the first `outer_ndim` dimensions index, in C order from number `start` on."""
    if start:
        row, within = divmod(start, math.prod(array.shape[1:outer_ndim]))
        if within:
            first = _items_from(array[row], outer_ndim - 1, within)
            return chain(first, _items_from(array[row + 1 :], outer_ndim, 0))
        array = array[row:]
    items: Iterable[Array] = array
    for _ in range(outer_ndim - 1):
        items = chain.from_iterable(items)
    return items


def run(call: LaneCall, results: Results, numbers: range) -> None:
    func, items = calls(call.func, call.lanes, call.args, call.kwargs, numbers)
    if current_bar() is not None:
        items = counted(items, numbers.start)
    gather(call, results, func, items, numbers.start)


def calls(
    func: LaneFunction,
    lanes: Sequence[Array],
    args: Sequence[object],
    kwargs: Keywords,
    numbers: range,
) -> tuple[LaneFunction, Iterable[object]]:
    """A function of one argument, and that argument for each of the lanes with those `numbers`."""
    outer_ndim = lanes[0].ndim - 1
    func, shapes = unwrapped(func)
    if shapes:
        lanes = [x.reshape(x.shape[:-1] + shape) for x, shape in zip(lanes, shapes, strict=True)]
    items: Iterable[object] = _items_from(lanes[0], outer_ndim, numbers.start)
    if len(lanes) > 1:
        others = [_items_from(each, outer_ndim, numbers.start) for each in lanes[1:]]
        func, items = _spread(func, args, kwargs), zip(items, *others, strict=True)
    elif args or kwargs:
        func = _with_arguments(func, args, kwargs)
    return func, islice(items, len(numbers))


def gather(
    call: LaneCall, results: Results, func: LaneFunction, items: Iterable[object], start: int
) -> None:
    """Store ``func(item)`` as the result of each lane from number `start` on."""
    # Not `map`, which would take a StopIteration from the function for the end of the lanes.
    if (wanted := results.wanted) == "none":
        for item in items:
            func(item)
        return
    several, asanyarray = wanted == "several", np.asanyarray
    rows: Any = None
    shape = dtype = None
    scalars: tuple[type | None, ...] = ()
    for number, item in enumerate(items, start):
        returned = func(item)
        if type(returned) in scalars:
            rows[number] = returned
            continue
        if several and isinstance(returned, tuple):
            _store(call, results, number, list(map(asanyarray, returned)), True)
            continue
        returned = asanyarray(returned)
        if returned.shape == shape and (returned.dtype == dtype or results.takes(returned)):
            rows[number, ...] = returned
            continue
        rows = None  # The column may be replaced, and this would keep the old one.
        if number:
            _store(call, results, number, [returned], False)
            rows = results.columns[0].rows()
        else:
            results.columns, results.is_tuple = [], False
            rows = results.add_column(returned, call.count)
        shape, dtype = results.columns[0].lane_shape, results.columns[0].array.dtype
        if not shape and dtype.kind in "biufc":
            scalars = (dtype.type, _PYTHON_TYPES.get(dtype))


def _spread(func: LaneFunction, args: Sequence[object], kwargs: Keywords) -> LaneFunction:
    return lambda lanes: func(*lanes, *args, **kwargs)


def _with_arguments(func: LaneFunction, args: Sequence[object], kwargs: Keywords) -> LaneFunction:
    return lambda lane: func(lane, *args, **kwargs)


def _store(
    call: LaneCall, results: Results, number: int, arrays: list[Array], is_tuple: bool
) -> None:
    """Store the first lane's results, or some that are unlike them."""
    if number == 0:
        results.columns, results.is_tuple = [], is_tuple
        for array in arrays:
            results.add_column(array, call.count)
        return
    stacked = results.accommodate([array[None] for array in arrays], is_tuple)
    for column, values in zip(results.columns, stacked, strict=True):
        column.rows()[number, ...] = values[0, ...]
