"""The loop engine: call the function once for each lane, in NumPy's order."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.call import LaneCall
from tensorkit.lanes.progress import counted
from tensorkit.lanes.results import Column, Results
from tensorkit.lanes.tracer.recording import split_results


def _each_lane(lanes: Array, start: int) -> Iterator[Array]:
    rows: Any = iter(lanes)
    for _ in range(lanes.ndim - 2):
        rows = chain.from_iterable(rows)
    return islice(rows, start, None) if start else rows


def run(call: LaneCall, results: Results, start: int) -> None:
    """Handle the lanes from number `start` on."""
    func, args, kwargs = call.func, call.args, call.kwargs
    each = [_each_lane(lanes, start) for lanes in call.lanes]
    each[0] = counted(each[0], start)
    # Not `map`, which would take a StopIteration from the function for the end of the lanes.
    if results.wanted == "none":
        for lanes in zip(*each, strict=True):
            func(*lanes, *args, **kwargs)
        return
    several = results.wanted == "several"
    rows: Any = None
    shape = dtype = None
    for number, lanes in enumerate(zip(*each, strict=True), start):
        returned = func(*lanes, *args, **kwargs)
        if not (several and isinstance(returned, tuple)):
            returned = np.asanyarray(returned)
            if returned.dtype is dtype and returned.shape == shape:
                rows[number] = returned
                continue
        _store(results, number, returned)
        if not results.is_tuple:
            rows = results.columns[0].rows()
            if rows.dtype.kind != "O":  # A 0-d array would itself be stored as the object.
                shape, dtype = rows.shape[1:], rows.dtype


def _store(results: Results, number: int, returned: Any) -> None:
    items, is_tuple = split_results(returned, results.wanted)
    arrays = [np.asanyarray(item) for item in items]
    if number == 0:
        results.start([(array.shape, array.dtype) for array in arrays], is_tuple)
        for column, first in zip(results.columns, arrays, strict=True):
            _take_type(column, first)
    stacked = results.accommodate([array[None] for array in arrays], is_tuple)
    for column, values in zip(results.columns, stacked, strict=True):
        column.rows()[number : number + 1] = values


def _take_type(column: Column, first: Array) -> None:
    """Give the column the type of the first result, so that a mask survives."""
    if type(first) is not np.ndarray and not isinstance(first, np.matrix):
        column.hold(np.zeros_like(first, shape=column.array.shape))
