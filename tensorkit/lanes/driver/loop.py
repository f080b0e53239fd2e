"""The loop engine: call the function once for each lane, in NumPy's order."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.progress import counted, current_bar
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.results import Results

# For each dtype, the Python type whose every value has it. An int's depends on its size.
_PYTHON_TYPES = {np.dtype(float): float, np.dtype(bool): bool, np.dtype(complex): complex}


def _lanes_from(lanes: Array, start: int) -> Iterable[Any]:
    if start:
        row, within = divmod(start, math.prod(lanes.shape[1:-1]))
        if within:
            return chain(_lanes_from(lanes[row], within), _lanes_from(lanes[row + 1 :], 0))
        lanes = lanes[row:]
    items: Iterable[Any] = lanes
    for _ in range(lanes.ndim - 2):
        items = chain.from_iterable(items)
    return items


def run(call: LaneCall, results: Results, numbers: range) -> None:
    func, items = calls(call.func, call.lanes, call.args, call.kwargs, numbers)
    if current_bar() is not None:
        items = counted(items, numbers.start)
    gather(call, results, func, items, numbers.start)


def calls(
    func: Any, lanes: Sequence[Array], args: Sequence[Any], kwargs: dict[str, Any], numbers: range
) -> tuple[Callable[[Any], Any], Iterable[Any]]:
    """A function of one argument, and that argument for each of the lanes with those `numbers`."""
    items = _lanes_from(lanes[0], numbers.start)
    if len(lanes) > 1:
        others = [_lanes_from(each, numbers.start) for each in lanes[1:]]
        func, items = _spread(func, args, kwargs), zip(items, *others, strict=True)
    elif args or kwargs:
        func = _with_arguments(func, args, kwargs)
    return func, islice(items, len(numbers))


def gather(
    call: LaneCall, results: Results, func: Callable[[Any], Any], items: Iterable[Any], start: int
) -> None:
    """Store ``func(item)`` as the result of each lane from number `start` on."""
    # Not `map`, which would take a StopIteration from the function for the end of the lanes.
    if results.wanted == "none":
        for item in items:
            func(item)
        return
    several, asanyarray = results.wanted == "several", np.asanyarray
    rows: Any = None
    shape = dtype = None
    scalars: tuple[Any, ...] = ()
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
        _store(call, results, number, [returned], False)
        (column,) = results.columns
        rows, shape, dtype = column.rows(), column.lane_shape, column.array.dtype
        if not shape and dtype.kind in "biufc":
            scalars = (dtype.type, _PYTHON_TYPES.get(dtype))


def _spread(func: Any, args: Any, kwargs: Any) -> Callable[[Any], Any]:
    return lambda lanes: func(*lanes, *args, **kwargs)


def _with_arguments(func: Any, args: Any, kwargs: Any) -> Callable[[Any], Any]:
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
