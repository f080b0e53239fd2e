"""The gradient of a function that has no rule of its own, from the graph of its trace.

So whatever has a gradient in a lane function has the same one on Tensors. The trace serves only
the gradient: the values come from the function itself.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorkit._core.arrays import Array, DType, native
from tensorkit._core.caches import cached
from tensorkit._core.declarations import Operation
from tensorkit._core.devices import is_array, moved, on_gpu
from tensorkit._core.options import current_options
from tensorkit._kernels import memory
from tensorkit.autograd.absorbing import zeros_absorb
from tensorkit.autograd.lane_gradients.adjoints import Backward, backward_of
from tensorkit.autograd.rules.axes import reduction
from tensorkit.autograd.rules.registry import Pullback, Pullbacks, defvjp
from tensorkit.lanes.driver.named import recorded
from tensorkit.lanes.engines import device
from tensorkit.lanes.engines.execute import execute, pruned
from tensorkit.lanes.engines.layout import as_lanes, broadcast
from tensorkit.lanes.graph.nodes import Graph
from tensorkit.lanes.tracer.foreign import is_immutable
from tensorkit.lanes.tracer.gate import Gate
from tensorkit.lanes.tracer.recording import Recording, record
from tensorkit.lanes.tracer.table import apply, has_rule
from tensorkit.lanes.tracer.trace import Untraceable, current_trace
from tensorkit.lanes.tracer.values import TracedArray
from tensorkit.ops import reductions, scans

# A call's positional arguments and its pairs of keyword and value, with `Slot`s for the operands.
Arguments: TypeAlias = tuple[Sequence[object], tuple[tuple[str, object], ...]]

_signature = cached()(inspect.signature)

_WRITERS = (np.copyto, np.put, np.putmask, np.place, np.fill_diagonal)


def writes_first_argument(func: Operation) -> bool:
    is_at = isinstance(getattr(func, "__self__", None), np.ufunc) and func.__name__ == "at"
    return is_at or func in _WRITERS


class Slot(NamedTuple):
    """Stands among the arguments of a call for an operand of its trace."""

    number: int
    shape: tuple[int, ...]


def substituted(value: Any, replace: Callable[[object], object]) -> Any:
    """`value` with `replace` applied to it, or else to each item of its lists and tuples."""
    if type(value) in (list, tuple):
        return type(value)([substituted(item, replace) for item in value])
    return replace(value)


def _trace(
    func: Operation, arguments: Arguments, lanes: Sequence[Array], *, sampled: bool
) -> Recording:
    def call(*operands: TracedArray) -> object:
        def stand_in(item: object) -> object:
            if isinstance(item, Slot):
                return TracedArray(operands[item.number].storage, item.shape)
            return gate.admit(moved(item, "cpu").copy() if is_array(item) else item)

        current_trace().is_differentiated = True
        (*args,), keywords = substituted(arguments, stand_in)
        if writes_first_argument(func):
            args[0] = args[0].copy()
        result = apply(func, *args, **dict(keywords))
        return args[0] if result is None else tuple(result) if type(result) is list else result

    with Gate() as gate:
        return record(call, lanes, results="several", sampled=sampled)


def _trace_blind(
    func: Operation, arguments: Arguments, kinds: tuple[tuple[DType, int], ...]
) -> Recording:
    """A trace that sees no values, and so holds for any lanes of these dtypes and lengths."""
    blanks = [np.broadcast_to(np.zeros((), dtype), length) for dtype, length in kinds]
    return _trace(func, arguments, blanks, sampled=False)


_cached_trace = cached(64)(_trace_blind)


def _evaluate(graph: Graph, operands: Sequence[Array], like: Array) -> list[Array]:
    """The outputs, laid out like the lanes `like`."""
    outer = like.shape[:-1]
    if on_gpu(like):
        count = math.prod(outer)
        rows = [x.reshape(count, -1) if x.ndim > 1 else x for x in operands]
        return [x.reshape(*outer, -1).copy() for x in device.evaluate(graph, rows, count)]
    outs = [
        memory.allocate_with(np.empty_like, like, node.dtype, "K", False, (*outer, node.length))
        for node in map(graph.nodes.__getitem__, graph.outputs)
    ]
    execute(graph, operands, outs, fuse=current_options().engine != "batched")
    return outs


class Derivation:
    """A call of `func`, traced with respect to the arrays `wanted`, which its `Slot`s stand for.

    If it works `along_axis`, it is traced once for all lanes. Otherwise each operand is one lane.
    It raises `Untraceable` if the call has no gradient in that way.
    """

    def __init__(
        self,
        func: Operation,
        args: Sequence[object],
        kwargs: dict[str, object],
        wanted: Sequence[Array],
        along_axis: bool = False,
    ) -> None:
        self.operands, self.wanted = list(wanted), tuple(range(len(wanted)))
        self.axes = [reduction(array.shape, None) for array in wanted]
        self.along_axis = along_axis
        self.position = 0  # Of a lane's result, among the axes of the whole result.
        if along_axis:
            self.recording = self._trace_along_axis(func, args, kwargs)
        else:
            samples = [moved(lanes[0], "cpu") for lanes in self._lanes()]
            self.recording = _trace(func, (args, tuple(kwargs.items())), samples, sampled=True)
        graph, results = self.recording.graph, self.recording.results
        has_flags = len(graph.outputs) > len(results)
        self.graph = Graph(graph.nodes, graph.outputs[: len(results)]) if has_flags else graph
        backward = self._backward(tuple([d if d.kind in "fc" else None for _, d in results]))
        # What `pull_back` reads, and so must not be overwritten.
        self.needed = [x for i, x in enumerate(self.operands) if i in pruned(backward.graph)[1]]

    def _trace_along_axis(
        self, func: Operation, args: Sequence[object], kwargs: dict[str, object]
    ) -> Recording:
        try:
            parameters = _signature(func).parameters
        except ValueError:
            raise Untraceable("is compiled, and has no signature") from None
        given: dict[str, Any] = dict(zip(parameters, args, strict=False)) | kwargs
        first = given.pop(next(iter(parameters)), None)
        if "axis" not in parameters or not (isinstance(first, Slot) or is_array(first)):
            raise Untraceable("does not work along an axis")
        if 0 in first.shape or np.shape(given.get("where", True)) not in ((), first.shape):
            raise Untraceable("has no elements, or a mask that is broadcast")
        axis = given.get("axis", parameters["axis"].default)
        over = reduction(first.shape, tuple(axis) if type(axis) is list else axis)
        # The results for several quantiles lead, where those of a scan or a sort replace the axis.
        self.position = 0 if "q" in given else min(over.axes, default=0)

        def as_lane(item: Any) -> object:
            """An array whose other axes match the first one's has lanes. Any other is shared."""
            shape = getattr(item, "shape", ())
            if item is not first and not len(shape) == len(over.shape) > 1:
                return item
            own = over if shape == over.shape else reduction(shape, over.axes)
            if own.kept != over.kept or (not own.others and shape != over.shape):
                return item
            if isinstance(item, Slot):
                self.axes[item.number] = own
                return Slot(item.number, (own.length,))
            self.operands.append(item)
            self.axes.append(own)
            return Slot(len(self.operands) - 1, (own.length,))

        given = {
            name: tuple(value) if type(value) is list else value
            for name, value in given.items()
            if name not in ("axis", "out", "keepdims", "overwrite_input")
        }
        arguments = substituted(((first,), tuple(given.items())), as_lane)
        pairs = zip(self.operands, self.axes, strict=True)
        kinds = tuple([(_wide(x.dtype), along.length) for x, along in pairs])
        try:
            return (_cached_trace if _is_fixed(arguments) else _trace_blind)(func, arguments, kinds)
        except ValueError as error:  # A shared array may fit the whole and not a lane.
            raise Untraceable(f"raises {error!r} for one lane") from None

    def _lanes(self) -> list[Array]:
        lanes = [
            over.to_lanes(x.astype(_wide(x.dtype), copy=False) if self.along_axis else x)
            for x, over in zip(self.operands, self.axes, strict=True)
        ]
        if len(lanes) == 1:
            return lanes
        outer = np.broadcast_shapes(*[x.shape[:-1] for x in lanes])
        return [np.broadcast_to(x, (*outer, x.shape[-1])) for x in lanes]

    def _result_lanes(self, result: Array, outer: tuple[int, ...]) -> Array:
        shape = (*outer[: self.position], -1, *outer[self.position :])
        return as_lanes(result.reshape(shape), self.position)

    def _backward(self, given: tuple[DType | None, ...]) -> Backward:
        return backward_of(self.graph, given, self.wanted, (), zeros_absorb())

    def gives(self, result: Array) -> bool:
        """Whether the trace holds for every lane, and its values are those of `result`."""
        lanes = self._lanes()
        operands = [*lanes, *self.recording.constants]
        found, *flags = _evaluate(self.recording.graph, operands, lanes[0])
        if result.size != found.size:
            return False
        dtypes = [x.dtype for x in (result, *self.operands) if x.dtype.kind == "f"]
        tolerance = 2 * max(float(np.finfo(dtype).eps) for dtype in dtypes) ** 0.5
        scale = float(np.where(np.isfinite(found), abs(found), 0).max() if found.size else 0)
        expected = self._result_lanes(result, found.shape[:-1])
        agrees = np.allclose(found, expected, tolerance, tolerance * scale, equal_nan=True)
        return bool(agrees and (not self.recording.guarded or flags[-1].all()))

    def pull_back(self, grads: Sequence[Array | None]) -> list[Array]:
        lanes = self._lanes()
        outer = lanes[0].shape[:-1]
        backward = self._backward(tuple([g if g is None else native(g.dtype) for g in grads]))
        given = [self._result_lanes(grad, outer) for grad in grads if grad is not None]
        inputs = [*lanes, *self.recording.constants, *given, *backward.constants]
        outputs = _evaluate(backward.graph, inputs, lanes[0])
        found = dict(zip(backward.vectors, outputs, strict=True))
        gradients = []
        for number, over in enumerate(self.axes[: len(self.wanted)]):
            grad = found[number] if number in found else np.zeros_like(lanes[number])
            # The tape sums the gradient of an operand that every lane shares.
            is_shared = not over.others and outer != (1,)
            gradients.append(grad.reshape(-1, *over.shape) if is_shared else over.from_lanes(grad))
        return gradients


def derive(
    func: Operation,
    args: Sequence[object],
    kwargs: dict[str, object],
    wanted: Sequence[Array],
    has_lanes: bool,
) -> Derivation:
    """Trace a call, or raise `Untraceable`. `has_lanes` if `func` surely works along an axis."""
    if not (isinstance(func, np.ufunc) or has_rule(func)):
        raise Untraceable("is not in the operation table")
    if has_lanes:
        with suppress(Untraceable):
            return Derivation(func, args, kwargs, wanted, along_axis=True)
    try:
        return Derivation(func, args, kwargs, wanted)
    except Untraceable:
        # Many functions can be traced only on vectors, so try it lane by lane; `gives` then checks
        # the values. Not `np.linalg.norm` of two axes, which is not that of one longer vector.
        axis = kwargs.get("axis", args[2] if args[2:] else None)
        is_matrix = func is np.linalg.norm and not isinstance(axis, int | np.integer)
        if wanted[0].ndim > 1 and "overwrite_input" not in kwargs and not is_matrix:
            with suppress(Untraceable):
                return Derivation(func, args, kwargs, wanted, along_axis=True)
        raise


def _is_fixed(value: object) -> bool:
    return all(map(_is_fixed, value)) if isinstance(value, tuple) else is_immutable(value)


@cached()
def _wide(dtype: DType) -> DType:
    """At least float32, since a sum of many float16 gradients would stop growing."""
    return np.promote_types(dtype, np.float32) if dtype.kind == "f" else native(dtype)


# Products of two lanes. Their rules only say where the lanes lie, and the trace does the rest.


def _of_factors(
    func: Operation, factors: Sequence[tuple[Array, int]], result_axis: int | None, *settings: str
) -> Pullbacks:
    """For a function that is linear in each of two lanes. `factors` are arrays and their axes."""
    kinds = tuple([(_wide(x.dtype), x.shape[axis]) for x, axis in factors])
    recording = recorded(func, kinds, *settings)

    def pullback_of(number: int, ndim: int, axis: int, other: Array) -> Pullback:
        def pullback(grad: Array) -> Array:
            given = grad[..., None] if result_axis is None else _moved_axis(grad, result_axis)
            wide = other.astype(_wide(other.dtype), copy=False)
            lanes = broadcast(wide, (1, *given.shape[:-1], wide.shape[-1]))
            backward = backward_of(recording.graph, (given.dtype,), (number,), (), zeros_absorb())
            # The gradient of one factor does not read that factor, so any array can take its place.
            inputs = [lanes, lanes, *recording.constants, given[None], *backward.constants]
            found = _evaluate(backward.graph, inputs, given[None])[0][0]
            return _moved_axis(found, -1, axis % ndim - ndim)

        return pullback

    (a, a_axis), (b, b_axis) = factors
    return (
        pullback_of(0, a.ndim, a_axis, _moved_axis(b, b_axis)),
        pullback_of(1, b.ndim, b_axis, _moved_axis(a, a_axis)),
    )


def _moved_axis(x: Array, source: int, destination: int = -1) -> Array:
    return x if source == destination else np.moveaxis(x, source, destination)


@defvjp(reductions.vecdot, n_operands=2)
def _vecdot(
    y: Array, x1: Array, x2: Array, out: object = None, *, axis: int = -1, keepdims: bool = False
) -> Pullbacks:
    return _of_factors(np.vecdot, [(x1, axis), (x2, axis)], axis if keepdims else None)


@defvjp(scans.convolve, n_operands=2)
def _convolve(y: Array, x: Array, kernel: Array, mode: str = "full", axis: int = -1) -> Pullbacks:
    factors = [(np.atleast_1d(x), axis), (np.atleast_1d(kernel), -1)]
    return _of_factors(np.convolve, factors, axis, mode)


@defvjp(scans.cross, n_operands=2)
def _cross(
    y: Array,
    a: Array,
    b: Array,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Pullbacks:
    if axis is not None:
        axisa = axisb = axisc = axis
    return _of_factors(np.cross, [(a, axisa), (b, axisb)], axisc)
