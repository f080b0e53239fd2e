"""The gradient of a lane function that cannot be traced: it is called on Tensors."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._kernels.tape import record
from tensorkit.autograd.lane_gradients.request import Request, needs_gradient
from tensorkit.autograd.tape import NodePullback
from tensorkit.autograd.variable import Variable, refusing_python_numbers
from tensorkit.lanes.driver import loop
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.results import Results
from tensorkit.lanes.engines.layout import as_lanes, stacked_view
from tensorkit.lanes.tracer.recording import split_results
from tensorkit.ops.apply import read_only


def lane_by_lane(request: Request) -> object:
    """The tape gets a node that splits each operand into lanes, and one that joins the results."""
    results = request.new_results()
    tensors = [
        iter(_split(request, position)) if needs_gradient(operand) else None
        for position, operand in enumerate(request.operands)
    ]
    for operand, split in zip(request.operands, tensors, strict=True):
        if isinstance(operand, Variable) and not split:
            operand._storage.expose()
    parts: list[Variable] = []
    places: list[tuple[int, int]] = []  # Of each part: its lane, and which result it is.
    numbers = itertools.count()

    def on_tensors(*plain: Array) -> object:
        lanes = [next(split) if split else lane for split, lane in zip(tensors, plain, strict=True)]
        returned = request.func(*lanes, *request.args, **request.kwargs)
        items, is_tuple = split_results(returned, results.wanted)
        number, values = next(numbers), []
        for column, item in enumerate(map(_stacked, items)):
            if needs_gradient(item):
                parts.append(copy.copy(item))  # The function may reuse it for the next lane.
                places.append((number, column))
            values.append(item._array if isinstance(item, Variable) else item)
        return tuple(values) if is_tuple else values[0]

    arrays = request.arrays if request.is_numpys else list(map(read_only, request.arrays))
    call = LaneCall(on_tensors, arrays, request.axis)
    with refusing_python_numbers():
        loop.run(call, results, range(call.count))
    wrapped, returned = request.wrap(results, recorded=bool(parts))
    if parts:
        record(request.name, parts, wrapped, _unjoin(results, parts, places), [])
    return returned


def _stacked(item: Any) -> Any:
    """A list that holds Tensors, as one Tensor."""
    if isinstance(item, list | tuple):
        parts = list(map(_stacked, item))
        if any(isinstance(part, Variable) for part in parts):
            return np.stack(parts)
    return item


def _split(request: Request, position: int) -> list[Variable]:
    operand, axis = request.operands[position], request.axis
    shape = request.arrays[position].shape
    lanes = as_lanes(read_only(request.arrays[position]), axis)
    indices = list(np.ndindex(lanes.shape[:-1]))
    tensors = [operand._wrap(lanes[index], operand._storage) for index in indices]

    def pullback(grads: list[Array | None]) -> list[Array]:
        whole = np.zeros_like(lanes, order="C", shape=shape)
        rows = as_lanes(whole, axis)
        for index, grad in zip(indices, grads, strict=True):
            if grad is not None:
                rows[index] = grad
        return [whole]

    record(request.name, [operand], tensors, pullback, [])
    return tensors


def _unjoin(
    results: Results,
    parts: Sequence[Variable],
    places: Sequence[tuple[int, int]],
) -> NodePullback:
    axis, shapes = results.axis, [column.lane_shape for column in results.columns]
    ranks = [part._array.ndim for part in parts]

    def pullback(grads: list[Array | None]) -> list[Array | None]:
        rows = [
            None if grad is None else stacked_view(grad, axis, len(shape)).reshape(-1, *shape)
            for grad, shape in zip(grads, shapes, strict=True)
        ]
        return [
            None if (found := rows[column]) is None else np.array(found[number], ndmin=rank)
            for (number, column), rank in zip(places, ranks, strict=True)
        ]

    return pullback
