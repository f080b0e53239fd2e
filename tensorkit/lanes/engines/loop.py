"""The loop engine: call the function once for each lane, in NumPy's order."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.call import LaneCall
from tensorkit.lanes.progress import counted
from tensorkit.lanes.results import Results
from tensorkit.lanes.tracer.recording import split_results

# For each dtype, the Python type whose every value has it. An int's depends on its size.
_PYTHON_TYPES = {np.dtype(float): float, np.dtype(bool): bool, np.dtype(complex): complex}


def _each_lane(lanes: Array, start: int, stop: int) -> Iterable[Array]:
    if lanes.ndim == 2:
        return lanes[start:stop]
    inner = math.prod(lanes.shape[1:-1])
    return chain.from_iterable(
        _each_lane(lanes[i], max(start - i * inner, 0), min(stop - i * inner, inner))
        for i in range(start // inner, -(-stop // inner))
    )


def _calls(call: LaneCall, numbers: range) -> tuple[Callable[[Any], Any], Iterator[Any]]:
    """A function of one item, and the items."""
    func, args, kwargs = call.func, call.args, call.kwargs
    each = [_each_lane(lanes, numbers.start, numbers.stop) for lanes in call.lanes]
    if len(each) > 1:
        return lambda lanes: func(*lanes, *args, **kwargs), zip(*each, strict=True)
    if args or kwargs:
        return lambda lane: func(lane, *args, **kwargs), iter(each[0])
    return func, iter(each[0])


def run(call: LaneCall, results: Results, numbers: range) -> None:
    func, items = _calls(call, numbers)
    # Not `map`, which would take a StopIteration from the function for the end of the lanes.
    items = counted(items, numbers.start)
    if results.wanted == "none":
        for item in items:
            func(item)
        return
    several, asanyarray = results.wanted == "several", np.asanyarray
    rows: Any = None
    shape = dtype = None
    scalars: tuple[Any, ...] = ()
    for number, item in enumerate(items, numbers.start):
        returned = func(item)
        if type(returned) in scalars:
            rows[number] = returned
            continue
        if not (several and isinstance(returned, tuple)):
            returned = asanyarray(returned)
            if returned.shape == shape and (returned.dtype == dtype or results.takes(returned)):
                rows[number, ...] = returned
                continue
        _store(results, number, returned)
        if not results.is_tuple:
            rows = results.columns[0].rows()
            shape, dtype = rows.shape[1:], rows.dtype
            if shape == () and rows.dtype.kind in "biufc":
                scalars = (rows.dtype.type, _PYTHON_TYPES.get(rows.dtype))


def _store(results: Results, number: int, returned: Any) -> None:
    items, is_tuple = split_results(returned, results.wanted)
    arrays = [np.asanyarray(item) for item in items]
    if number == 0:
        results.start_rows(arrays, is_tuple)
        stacked: Any = [array[None] for array in arrays]
    else:
        stacked = results.accommodate([array[None] for array in arrays], is_tuple)
    for column, values in zip(results.columns, stacked, strict=True):
        column.rows()[number : number + 1] = values
