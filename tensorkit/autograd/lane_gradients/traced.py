"""The gradient of a lane function through its traces, as one node of the tape."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tensorkit._core.arrays import Array, native
from tensorkit._core.devices import on_gpu
from tensorkit._kernels import memory
from tensorkit._kernels.tape import record, watch_all
from tensorkit.autograd.lane_gradients import backward
from tensorkit.autograd.lane_gradients.request import Request
from tensorkit.autograd.lane_gradients.steps import bypassing
from tensorkit.autograd.layout import new_total
from tensorkit.autograd.tape import NodePullback, is_recording, no_grad
from tensorkit.autograd.variable import Variable
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.results import Results
from tensorkit.lanes.driver.rounds import Round
from tensorkit.lanes.engines.layout import as_lanes, flat_lanes, new_result
from tensorkit.lanes.graph.nodes import Graph
from tensorkit.lanes.tracer.gate import Gate
from tensorkit.lanes.tracer.recording import Recording, describe_refusal
from tensorkit.lanes.tracer.storage import Storage
from tensorkit.lanes.tracer.trace import MAX_NODES, Untraceable, constant, current_trace
from tensorkit.lanes.tracer.values import Traced, TracedArray
from tensorkit.ops.apply import read_only

# A trace costs about as much as differentiating this many lanes one by one.
_LANES_PER_TRACE = 8
_FEWEST_TRACES, _MOST_TRACES = 64, 1000


class Branch(NamedTuple):
    """One trace. The operands of `graph` are the lanes, `constants`, and the outputs of `once`."""

    graph: Graph
    once: Graph
    constants: Sequence[Array]
    captured: dict[int, Variable]  # The Tensors that need a gradient, by operand.
    shapes: Sequence[tuple[int, ...]]
    numbers: Array | None = None  # The lanes that it holds for; None stands for all.


class CapturingCall(LaneCall):
    """A call on read-only lanes, whose traces take the Tensors that they meet as operands."""

    def __init__(self, request: Request) -> None:
        arrays = list(map(read_only, request.arrays))
        super().__init__(request.func, arrays, request.axis, request.args, request.kwargs)
        self.wanted = request.wanted
        self.branches: list[Branch] = []
        self._captured: dict[int, Variable] = {}
        self._recording = is_recording()

    def capture(self, real: object) -> Traced | None:
        if not isinstance(real, Variable) or on_gpu(real._array):
            return None
        value = constant(real._array)
        if real.requires_grad and self._recording and value.length:
            trace = current_trace()
            self._captured[len(trace.operands)] = real
            value = trace.add_operand(real._array.reshape(-1))
        locked = "a Tensor from outside the function; return the values instead"
        return TracedArray(Storage(value, locked), real._array.shape)

    def through(self, gate: Gate) -> Callable[..., object]:
        gated = super().through(gate)

        def differentiable(*lanes: Traced) -> object:
            current_trace().is_differentiated = True
            return gated(*lanes)

        return differentiable

    def record(
        self, number: int, results: str, most_nodes: int = MAX_NODES, *, depth: bool = False
    ) -> Recording:
        self._captured = {}
        recording = super().record(number, results, MAX_NODES, depth=depth)
        # The backward pass reads these again, and the caller may have changed them by then.
        constants = [memory.allocate_with(array.copy) for array in recording.constants]
        once, rest, hoisted = backward.hoist(recording.graph, [*self.lanes, *constants])
        constants += hoisted
        shapes = [shape for shape, _ in recording.results]
        graph = Graph(rest.nodes, rest.outputs[: len(shapes)])
        self.branches.append(Branch(graph, once, constants, self._captured, shapes))
        return replace(recording, graph=bypassing(rest), constants=constants)


def trace(call: CapturingCall, results: Results) -> list[Branch] | str:
    """Fill `results`, and return the traces that did it. Else the reason, and nothing has run."""
    if not call.count:
        results.start(*call.guess_results())
        return []
    # Lanes on Tensors are slow, so many more traces pay than do for arrays.
    most_traces = min(max(call.count // _LANES_PER_TRACE, _FEWEST_TRACES), _MOST_TRACES)
    round_ = Round(call, results, range(call.count), dry=True, most_traces=most_traces)
    with no_grad():  # It also calls the function itself, to check the trace.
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


def _check_rules(call: CapturingCall, branch: Branch, results: Results) -> None:
    """Build the backward graphs now, while going lane by lane is still possible."""
    operands, once = [*call.lanes, *branch.constants], branch.once
    wanted = [*call.wanted, *branch.captured, *_hoisted_floats(once, len(operands))]
    dtypes = [column.array.dtype for column in results.columns]
    given = [dtype if dtype.kind in "fc" else None for dtype in dtypes]
    backward.plan(branch.graph, operands, given, wanted)
    if once.outputs:
        dtypes = [once.nodes[index].dtype for index in once.outputs]
        given = [dtype if dtype.kind == "f" else None for dtype in dtypes]
        backward.plan(once, operands, given, list(branch.captured))


def record_branches(request: Request, results: Results, branches: Sequence[Branch]) -> object:
    """Put the call on the tape, and return its results."""
    captured = {id(tensor): tensor for branch in branches for tensor in branch.captured.values()}
    inputs = [*(request.operands[position] for position in request.wanted), *captured.values()]
    wrapped, returned = request.wrap(results, recorded=bool(inputs))
    if inputs:
        saved = watch_all(request.unbroadcast, request.operands)
        record(request.name, inputs, wrapped, _pullback(request, captured, branches), saved)
    return returned


def _new_gradient(own: Array, stretched: Array, axis: int) -> Array:
    """For an operand, at the common rank: zeros if it is broadcast, else not initialised."""
    if own.size == stretched.size and own.size:
        return new_result(stretched, axis, (stretched.shape[axis],), native(own.dtype))
    return new_total(own, (1,) * (stretched.ndim - own.ndim) + own.shape)


def _pullback(
    request: Request, captured: dict[int, Variable], branches: Sequence[Branch]
) -> NodePullback:
    """It must not keep Tensors alive, so it knows them by their ids, and forgets the request."""
    axis, lanes = request.axis, [as_lanes(array, request.axis) for array in request.arrays]
    wanted = {i: (request.unbroadcast[i], request.arrays[i]) for i in request.wanted}
    arrays = {key: tensor._array for key, tensor in captured.items()}
    keys = [{i: id(tensor) for i, tensor in branch.captured.items()} for branch in branches]
    branches = [branch._replace(captured={}) for branch in branches]

    def pullback(grads: list[Array | None]) -> list[Array]:
        gradients = {position: _new_gradient(*pair, axis) for position, pair in wanted.items()}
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
    branch: Branch,
    operands: Sequence[Array],
    grads: Sequence[Array | None],
    own: dict[int, Array],
    shared: dict[int, Array],
) -> None:
    hoisted = {
        position: new_total(operands[position], operands[position].shape)
        for position in _hoisted_floats(branch.once, len(operands))
    }
    backward.pull_back(branch.graph, operands, grads, own | shared | hoisted, branch.numbers)
    if hoisted:
        first = len(operands) - len(branch.once.outputs)
        given = [hoisted[i][None] if i in hoisted else None for i in range(first, len(operands))]
        backward.pull_back(branch.once, operands[:first], given, shared)
