"""Gradients of `apply_along_axis` and `map_lanes`: through the traced graph, or lane by lane.

Each module imports only from those before it:

captures  the Tensors that a function can reach
request   the arguments of a call, and its results
steps     one gradient rule per kind of step
adjoints  from a graph to the graph of its gradient
backward  running that over many lanes
traced    tracing a call, and recording it as one node
looped    calling the function on Tensors instead, once per lane
"""

from tensorkit._core.declarations import Operation
from tensorkit._core.devices import on_gpu
from tensorkit._core.options import current_options
from tensorkit.autograd.lane_gradients import looped, traced
from tensorkit.autograd.lane_gradients.request import Request, needs_gradient
from tensorkit.autograd.rules.registry import Keywords


def differentiate_lanes(operation: Operation, args: tuple[object, ...], kwargs: Keywords) -> object:
    """Run `apply_along_axis` or `map_lanes` on Tensors, and record its gradient.

    Returns `NotImplemented` if no gradient is needed and plain arrays do as well.
    """
    request = Request(operation, args, kwargs)
    needed = any(map(needs_gradient, request.tensors))
    uses_gpu = any(map(on_gpu, (*request.operands, *(x._array for x in request.tensors))))
    if not needed and (uses_gpu or request.out is not None or not request.reached):
        return NotImplemented
    if uses_gpu:
        raise RuntimeError(f"{request.name} has no gradient on the GPU; use Tensor.to('cpu') first")
    if request.out is not None:
        raise RuntimeError("map_lanes has no gradient when given out; assign its result instead")
    request.broadcast()
    call = traced.CapturingCall(request)
    if request.is_numpys and not call.count:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")

    engine, why = current_options().engine, 'the option engine="loop" is set'
    if engine != "loop" or not call.count:
        results = request.new_results()
        branches = traced.trace(call, results)
        if not isinstance(branches, str):
            return traced.record_branches(request, results, branches)
        why = branches
        if needed and engine != "auto":
            raise RuntimeError(f"the {engine} engine cannot run this: {why}")
    if not needed:
        return NotImplemented
    try:
        return looped.lane_by_lane(request)
    except Exception as error:  # It is raised again, whatever it is.
        error.add_note(f"{request.name} was differentiating lane by lane, on Tensors: {why}")
        raise
