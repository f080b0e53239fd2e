"""Gradients of `apply_along_axis` and `map_lanes`: through the traced graph, or lane by lane."""

import copy
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tensorkit._core.arrays import Array, as_array, has_kernel, native
from tensorkit._core.devices import on_gpu
from tensorkit._core.front_door import Operation, bind
from tensorkit._core.options import current_options
from tensorkit._kernels import memory
from tensorkit.autograd import lane_backward
from tensorkit.autograd.captures import tensors_reached
from tensorkit.autograd.layout import new_total
from tensorkit.autograd.rules.lane_kinks import tracing_for_gradients
from tensorkit.autograd.tape import NodePullback, is_recording, no_grad
from tensorkit.autograd.variable import Variable, record, refusing_python_numbers, watch
from tensorkit.lanes.call import LaneCall
from tensorkit.lanes.engines import loop
from tensorkit.lanes.graph import Graph
from tensorkit.lanes.layout import as_lanes, flat_lanes, new_result, stacked_view
from tensorkit.lanes.results import FirstLaneResults, PromotedResults, Results
from tensorkit.lanes.rounds import Round
from tensorkit.lanes.tracer.recording import Recording, describe_refusal, split_results
from tensorkit.lanes.tracer.storage import Storage
from tensorkit.lanes.tracer.trace import MAX_NODES, Untraceable, constant, current_trace
from tensorkit.lanes.tracer.values import Traced, TracedArray
from tensorkit.ops.apply import broadcast_operands, read_only

DIFFERENTIATED = ("apply_along_axis", "map_lanes")

# A trace costs about as much as differentiating this many lanes one by one.
_LANES_PER_TRACE = 8
_FEWEST_TRACES, _MOST_TRACES = 64, 1000


def _needs_gradient(value: Any) -> bool:
    return isinstance(value, Variable) and value.requires_grad and is_recording()


class _Request:
    """The arguments of either operation, in one form. `arrays` are the `operands`, broadcast."""

    def __init__(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        given = bind(operation, args, kwargs).arguments
        self.name = operation.__name__
        self.is_numpys = self.name == "apply_along_axis"
        self.func = given["func1d" if self.is_numpys else "func"]
        self.operands = [given["arr"]] if self.is_numpys else given["arrays"]
        self.args, self.kwargs = given.get("args", ()), given.get("kwargs", {})
        self.axis, self.out = given["axis"], given.get("out")
        self.unbroadcast: list[Array] = []
        self.arrays: list[Array] = []

    def broadcast(self) -> None:
        arrays = [x._array if isinstance(x, Variable) else as_array(x) for x in self.operands]
        self.unbroadcast = arrays
        self.arrays, self.axis = broadcast_operands(arrays, self.axis)

    def new_results(self) -> Results:
        return (FirstLaneResults if self.is_numpys else PromotedResults)(self.arrays[0], self.axis)

    def new_gradient(self, position: int) -> Array:
        """For an operand, at the common rank: zeros if it is broadcast, else not initialised."""
        own, array = self.unbroadcast[position], self.arrays[position]
        if own.size == array.size and own.size:
            return new_result(array, self.axis, (array.shape[self.axis],), native(own.dtype))
        return new_total(own, (1,) * (array.ndim - own.ndim) + own.shape)


def differentiate_lanes(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run `apply_along_axis` or `map_lanes` on Tensors, and record its gradient.

    Returns `NotImplemented` if no gradient is needed and plain arrays do as well.
    """
    request = _Request(operation, args, kwargs)
    reached = tensors_reached(request.args, request.kwargs, request.func)
    needed = any(map(_needs_gradient, (*request.operands, *reached)))
    arrays = (x._array if isinstance(x, Variable) else x for x in (*request.operands, *reached))
    uses_gpu = any(map(on_gpu, arrays))
    if not needed and (uses_gpu or request.out is not None or not reached):
        return NotImplemented
    if uses_gpu:
        raise RuntimeError(f"{request.name} has no gradient on the GPU; use Tensor.to('cpu') first")
    if request.out is not None:
        raise RuntimeError("map_lanes has no gradient when given out; assign its result instead")
    request.broadcast()
    kind = next(type(x) for x in (*request.operands, *reached) if isinstance(x, Variable))
    call = _CapturingCall(request)
    if request.is_numpys and not call.count:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")

    engine, why = current_options().engine, 'the option engine="loop" is set'
    if engine != "loop" or not call.count:
        results = request.new_results()
        branches = _trace(call, results)
        if not isinstance(branches, str):
            return _record_branches(request, kind, results, branches)
        why = branches
        if needed and engine != "auto":
            raise RuntimeError(f"the {engine} engine cannot run this: {why}")
    if not needed:
        return NotImplemented
    try:
        return _lane_by_lane(request, kind)
    except Exception as error:
        error.add_note(f"{request.name} was differentiating lane by lane, on Tensors: {why}")
        raise


def _wrap(kind: type[Variable], results: Results) -> tuple[list[Any], Any]:
    """The results as Tensors where they can be: in a list, and as the caller gets them."""
    arrays = [column.array for column in results.columns]
    wrapped = [kind._wrap(array) if has_kernel(array) else array for array in arrays]
    return wrapped, tuple(wrapped) if results.is_tuple else wrapped[0]


# Through the graph


class _Branch(NamedTuple):
    """One trace. The operands of `graph` are the lanes, `constants`, and the outputs of `once`."""

    graph: Graph
    once: Graph
    constants: Sequence[Array]
    captured: dict[int, Variable]  # The Tensors that need a gradient, by operand.
    shapes: Sequence[tuple[int, ...]]
    numbers: Array | None = None  # The lanes that it holds for; None stands for all.


class _CapturingCall(LaneCall):
    """A call on read-only lanes, whose traces take the Tensors that they meet as operands."""

    def __init__(self, request: _Request) -> None:
        arrays = list(map(read_only, request.arrays))
        super().__init__(request.func, arrays, request.axis, request.args, request.kwargs)
        self.wanted = [i for i, operand in enumerate(request.operands) if _needs_gradient(operand)]
        self.branches: list[_Branch] = []
        self._captured: dict[int, Variable] = {}
        self._recording = is_recording()

    def capture(self, real: Any) -> Traced | None:
        if not isinstance(real, Variable) or on_gpu(real._array):
            return None
        value = constant(real._array)
        if real.requires_grad and self._recording and value.length:
            trace = current_trace()
            self._captured[len(trace.operands)] = real
            value = trace.add_operand(real._array.reshape(-1))
        locked = "a Tensor from outside the function; return the values instead"
        return TracedArray(Storage(value, locked), real._array.shape)

    def record(
        self, number: int, results: str, most_nodes: int = MAX_NODES, *, depth: bool = False
    ) -> Recording:
        self._captured = {}
        with no_grad(), tracing_for_gradients():  # The rehearsal calls the function itself.
            recording = super().record(number, results, MAX_NODES, depth=depth)
        # The backward pass reads these again, and the caller may have changed them by then.
        constants = [memory.allocate_with(array.copy) for array in recording.constants]
        once, rest, hoisted = lane_backward.hoist(recording.graph, [*self.lanes, *constants])
        constants += hoisted
        shapes = [shape for shape, _ in recording.results]
        graph = Graph(rest.nodes, rest.outputs[: len(shapes)])
        self.branches.append(_Branch(graph, once, constants, self._captured, shapes))
        return replace(recording, graph=rest, constants=constants)


def _trace(call: _CapturingCall, results: Results) -> list[_Branch] | str:
    """Fill `results`, and return the traces that did it. Else the reason, and nothing has run."""
    if not call.count:
        results.start(*call.guess_results())
        return []
    # Lanes on Tensors are slow, so many more traces pay than do for arrays.
    most_traces = min(max(call.count // _LANES_PER_TRACE, _FEWEST_TRACES), _MOST_TRACES)
    round_ = Round(call, results, range(call.count), dry=True, most_traces=most_traces)
    round_.run()
    if round_.refusal:
        return round_.reason
    try:
        for branch in call.branches:
            if branch.shapes != call.branches[0].shapes:
                raise Untraceable("returns different shapes for different lanes")
            _check_rules(call, branch, results)
    except Untraceable as refusal:
        return describe_refusal(refusal)
    round_.report()
    if round_.refusal:
        return "meets a floating-point error"
    pairs = zip(call.branches, round_.retired, strict=True)
    return [branch._replace(numbers=numbers) for branch, (_, numbers) in pairs]


def _hoisted_floats(once: Graph, n_operands: int) -> list[int]:
    """The operands that `once` computes and that can have a gradient."""
    numbered = enumerate(once.outputs, n_operands - len(once.outputs))
    return [position for position, index in numbered if once.nodes[index].dtype.kind in "fc"]


def _check_rules(call: _CapturingCall, branch: _Branch, results: Results) -> None:
    """Build the backward graphs now, while going lane by lane is still possible."""
    operands, once = [*call.lanes, *branch.constants], branch.once
    wanted = [*call.wanted, *branch.captured, *_hoisted_floats(once, len(operands))]
    dtypes = [column.array.dtype for column in results.columns]
    given = [dtype if dtype.kind in "fc" else None for dtype in dtypes]
    lane_backward.plan(branch.graph, operands, given, wanted)
    if once.outputs:
        dtypes = [once.nodes[index].dtype for index in once.outputs]
        given = [dtype if dtype.kind == "f" else None for dtype in dtypes]
        lane_backward.plan(once, operands, given, list(branch.captured))


def _record_branches(
    request: _Request, kind: type[Variable], results: Results, branches: Sequence[_Branch]
) -> Any:
    wrapped, returned = _wrap(kind, results)
    wanted = [i for i, operand in enumerate(request.operands) if _needs_gradient(operand)]
    captured = {id(tensor): tensor for branch in branches for tensor in branch.captured.values()}
    if not (wanted or captured):
        return returned
    if not all(isinstance(result, Variable) for result in wrapped):
        raise _no_gradient_for(request, wrapped)
    pairs = zip(request.operands, request.unbroadcast, strict=True)
    saved = [watch(operand if isinstance(operand, Variable) else array) for operand, array in pairs]
    inputs = [*(request.operands[position] for position in wanted), *captured.values()]
    record(request.name, inputs, wrapped, _pullback(request, wanted, captured, branches), saved)
    return returned


def _no_gradient_for(request: _Request, results: Sequence[Any]) -> TypeError:
    dtypes = ", ".join(str(result.dtype) for result in results)
    return TypeError(f"{request.name} has no gradient for results of dtype {dtypes}")


def _pullback(
    request: _Request, wanted: list[int], captured: dict[int, Variable], branches: Sequence[_Branch]
) -> NodePullback:
    axis, lanes = request.axis, [as_lanes(array, request.axis) for array in request.arrays]
    # The pullback must not keep Tensors alive, so it knows them by their ids.
    request.func = request.operands = request.args = request.kwargs = None
    arrays = {key: tensor._array for key, tensor in captured.items()}
    keys = [{i: id(tensor) for i, tensor in branch.captured.items()} for branch in branches]
    branches = [branch._replace(captured={}) for branch in branches]

    def pullback(grads: list[Array | None]) -> list[Array]:
        gradients = {position: request.new_gradient(position) for position in wanted}
        sums = {key: new_total(array, array.shape) for key, array in arrays.items()}
        own = {position: as_lanes(gradient, axis) for position, gradient in gradients.items()}
        for branch, key_of in zip(branches, keys, strict=True):
            given = [
                None if grad is None else flat_lanes(grad, axis, len(shape))
                for grad, shape in zip(grads, branch.shapes, strict=True)
            ]
            shared = {position: sums[key].reshape(-1) for position, key in key_of.items()}
            _pull_back_branch(branch, [*lanes, *branch.constants], given, own, shared)
        return [*gradients.values(), *sums.values()]

    return pullback


def _pull_back_branch(
    branch: _Branch,
    operands: Sequence[Array],
    grads: Sequence[Array | None],
    own: dict[int, Array],
    shared: dict[int, Array],
) -> None:
    hoisted = {
        position: new_total(operands[position], operands[position].shape)
        for position in _hoisted_floats(branch.once, len(operands))
    }
    lane_backward.pull_back(branch.graph, operands, grads, own | shared | hoisted, branch.numbers)
    if hoisted:
        first = len(operands) - len(branch.once.outputs)
        given = [hoisted[i][None] if i in hoisted else None for i in range(first, len(operands))]
        lane_backward.pull_back(branch.once, operands[:first], given, shared)


# Lane by lane


def _lane_by_lane(request: _Request, kind: type[Variable]) -> Any:
    """Call the function on Tensors. One node splits each operand, and one joins the results."""
    results = request.new_results()
    tensors = [
        iter(_split(request, position)) if _needs_gradient(operand) else None
        for position, operand in enumerate(request.operands)
    ]
    for operand, split in zip(request.operands, tensors, strict=True):
        if isinstance(operand, Variable) and not split:
            operand._storage.expose()
    parts: list[Variable] = []
    places: list[tuple[int, int]] = []  # Of each part: its lane, and which result it is.
    numbers = itertools.count()

    def on_tensors(*plain: Array) -> Any:
        lanes = [next(split) if split else lane for split, lane in zip(tensors, plain, strict=True)]
        returned = request.func(*lanes, *request.args, **request.kwargs)
        items, is_tuple = split_results(returned, results.wanted)
        number, values = next(numbers), []
        for column, item in enumerate(map(_stacked, items)):
            if _needs_gradient(item):
                parts.append(copy.copy(item))  # The function may reuse it for the next lane.
                places.append((number, column))
            values.append(item._array if isinstance(item, Variable) else item)
        return tuple(values) if is_tuple else values[0]

    arrays = request.arrays if request.is_numpys else list(map(read_only, request.arrays))
    call = LaneCall(on_tensors, arrays, request.axis)
    with refusing_python_numbers():
        loop.run(call, results, range(call.count))
    wrapped, returned = _wrap(kind, results)
    if parts:
        if not all(isinstance(result, Variable) for result in wrapped):
            raise _no_gradient_for(request, wrapped)
        record(request.name, parts, wrapped, _unjoin(results, parts, places), [])
    return returned


def _stacked(item: Any) -> Any:
    """A list that holds Tensors, as one Tensor."""
    if isinstance(item, list | tuple):
        parts = list(map(_stacked, item))
        if any(isinstance(part, Variable) for part in parts):
            return np.stack(parts)
    return item


def _split(request: _Request, position: int) -> list[Variable]:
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
