"""Run tensorkit's own lane functions.

Each is traced once per dtype, length and parameters, and planned once per layout of its arrays.
Some are traced once for a whole range of lengths; see `any_length`.
"""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit._core.caches import cached
from tensorkit._core.options import current_options
from tensorkit._core.plans import per_layout
from tensorkit._kernels import memory
from tensorkit._kernels.dispatch import SameView, same_views
from tensorkit.lanes.driver import any_length
from tensorkit.lanes.driver.results import Spec
from tensorkit.lanes.driver.slices import LaneFunction
from tensorkit.lanes.engines.execute import execute, plan
from tensorkit.lanes.engines.fused import first_unfused
from tensorkit.lanes.engines.layout import as_lanes, blocks, flat_lanes, in_block, new_result
from tensorkit.lanes.graph.float_errors import FloatErrors
from tensorkit.lanes.graph.nodes import Graph
from tensorkit.lanes.tracer.recording import Recording, record
from tensorkit.lanes.tracer.trace import Untraceable

_MOST_FLAGGED_LANES = 1 << 22  # More go in blocks, since each takes a byte for every flag.


@cached(1024)
def recorded(
    func: LaneFunction, lanes: tuple[tuple[DType, int], ...], *params: Hashable
) -> Recording:
    """The graph of ``func(*lanes, *params)``, for lanes of the given dtypes and lengths."""
    blanks = [np.broadcast_to(np.zeros((), dtype), length) for dtype, length in lanes]
    return record(lambda *traced: func(*traced, *params), blanks, results="several", sampled=False)


class PlannedCall:
    """A run of `graph` on any arrays that lie as these do. It keeps none of them.

    A call may pass any array of which the one given here would be a view that begins where it does.
    The graph's outputs are results with these `specs`, and then flags, of which the last may be
    its guard.
    """

    def __init__(
        self,
        graph: Graph,
        arrays: Sequence[Array],
        constants: list[Array],
        axis: int,
        specs: Sequence[Spec],
        outs: Sequence[Array] = (),
        *,
        in_place: bool = False,
        guarded: bool = False,
        traced_length: int = 0,
    ) -> None:
        outs = outs or [new_result(arrays[0], axis, *spec) for spec in specs]
        self._layouts = [(out.shape, out.dtype, None, 0, out.strides) for out in outs]
        self._n_flags = len(graph.outputs) - len(outs)
        updated = range(len(arrays) if in_place else 0)
        fuse = current_options().engine != "batched"
        lanes = [as_lanes(array, axis) for array in arrays]
        results = zip(outs, specs, strict=True)
        targets = [flat_lanes(out, axis, len(shape)) for out, (shape, _) in results]
        self._lanes = list(map(SameView, arrays, lanes))
        self._targets = list(map(SameView, outs, targets))
        self._run: Callable[[list[Array], list[Array]], FloatErrors]
        self._flags_shape = (*lanes[0].shape[:-1], 1)
        if self._n_flags and math.prod(self._flags_shape) > _MOST_FLAGGED_LANES:
            self._flags_shape = (1,)
            self._run = partial(_in_blocks, graph, len(outs), guarded, fuse, updated)
        elif traced_length:
            self._run = any_length.plan(
                graph, traced_length, lanes + constants, targets + self._flags()
            )
        else:
            self._run = plan(graph, lanes + constants, targets + self._flags(), fuse, updated)

    def run(
        self, arrays: Sequence[Array], constants: list[Array], outs: Sequence[Array] = ()
    ) -> tuple[Sequence[Array], list[Array], FloatErrors]:
        """The results, the flags, and the floating-point errors that were met."""
        outs = outs or [memory.allocate_with(np.ndarray, *layout) for layout in self._layouts]
        flags = self._flags() if self._n_flags else []
        errors = self._run(
            same_views(self._lanes, arrays) + constants, same_views(self._targets, outs) + flags
        )
        return outs, flags, errors

    def _flags(self) -> list[Array]:
        return [np.empty(self._flags_shape, bool) for _ in range(self._n_flags)]


class NamedCall(PlannedCall):
    """`run_named` for any arrays that lie as these do."""

    def __init__(
        self,
        func: LaneFunction,
        arrays: Sequence[Array],
        axis: int,
        *params: Hashable,
        outs: Sequence[Array] = (),
        in_place: bool = False,
    ) -> None:
        if length := any_length.traced_length(func, arrays[0], axis):
            recording = recorded(func, tuple([(a.dtype, length) for a in arrays]), *params)
            own: dict[tuple[int, ...], tuple[int, ...]] = {(length,): (arrays[0].shape[axis],)}
            specs = [(own.get(shape, shape), dtype) for shape, dtype in recording.results]
        if not length or first_unfused(recording.graph):
            recording = recorded(func, tuple([(a.dtype, a.shape[axis]) for a in arrays]), *params)
            length, specs = 0, list(recording.results)
        self._recording, self._constants = recording, list(recording.constants)
        super().__init__(
            recording.graph,
            arrays,
            self._constants,
            axis,
            specs,
            outs,
            in_place=in_place,
            guarded=recording.guarded,
            traced_length=length,
        )

    def __call__(self, arrays: Sequence[Array], outs: Sequence[Array] = ()) -> Sequence[Array]:
        outs, flags, errors = self.run(arrays, self._constants, outs)
        if errors or flags:
            self._report(errors, flags)
        return outs

    def _report(self, errors: FloatErrors, flags: list[Array]) -> None:
        if self._recording.guarded and not flags.pop().all():
            raise Untraceable("has a lane that fails a guard")
        errors.report()
        for message, raised in zip(self._recording.alerts, flags, strict=True):
            if np.count_nonzero(raised):
                warnings.warn(message, RuntimeWarning, stacklevel=5)


def _in_blocks(
    graph: Graph,
    count: int,
    guarded: bool,
    fuse: bool,
    updated: range,
    operands: list[Array],
    outs: list[Array],
) -> FloatErrors:
    """Run on a block of lanes at a time. The outs after `count` are flags, one for all lanes."""
    errors, found = FloatErrors(), []
    for block in blocks(outs[0].shape[:-1], _MOST_FLAGGED_LANES):
        targets = in_block(outs[:count], block)
        targets += [np.empty((*targets[0].shape[:-1], 1), bool) for _ in outs[count:]]
        sources = in_block(operands, block)
        errors.merge(execute(graph, sources, targets, fuse=fuse, in_place=updated))
        found.append([(flag.any(), flag.all()) for flag in targets[count:]])
    anywhere, everywhere = np.transpose(found)
    for position, flag in enumerate(outs[count:]):
        is_guard = guarded and flag is outs[-1]
        flag[0] = everywhere[position].all() if is_guard else anywhere[position].any()
    return errors


@per_layout
def _planned(
    arrays: Sequence[Array], count: int, in_place: bool, func: LaneFunction, *args: Any
) -> NamedCall:
    return NamedCall(func, arrays[:count], *args, outs=arrays[count:], in_place=in_place)


def run_named(
    func: LaneFunction,
    arrays: Sequence[Array],
    axis: int,
    *params: Hashable,
    outs: Sequence[Array] = (),
    in_place: bool = False,
) -> Sequence[Array]:
    """The results of ``func(*lanes, *params)``, with their dimensions in place of `axis`.

    `func` runs without the gate, on traced values, and may not branch on them. The arrays have one
    shape outside `axis`, which is not negative. Any `outs` have the results' shapes and dtypes.
    They overlap no input, unless `in_place` says that they are the very elements of some.
    """
    return _planned([*arrays, *outs], len(arrays), in_place, func, axis, *params)(arrays, outs)
