"""Run tensorkit's own lane functions.

Each is traced once per dtype, length and parameters, and planned once per layout of its arrays.
"""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit._core.caches import cached
from tensorkit._core.options import current_options
from tensorkit._core.plans import per_layout
from tensorkit._kernels import memory
from tensorkit.lanes.engines.execute import plan
from tensorkit.lanes.engines.layout import as_lanes, flat_lanes, new_result
from tensorkit.lanes.graph.float_errors import FloatErrors
from tensorkit.lanes.tracer.recording import Recording, record
from tensorkit.lanes.tracer.trace import Untraceable


@cached(1024)
def recorded(
    func: Callable[..., Any], lanes: tuple[tuple[DType, int], ...], *params: Hashable
) -> Recording:
    """The graph of ``func(*lanes, *params)``, for lanes of the given dtypes and lengths."""
    blanks = [np.broadcast_to(np.zeros((), dtype), length) for dtype, length in lanes]
    return record(lambda *traced: func(*traced, *params), blanks, results="several", sampled=False)


class NamedCall:
    """`run_named` for any arrays with the dtypes, shapes and strides of these. It keeps none."""

    def __init__(
        self,
        func: Callable[..., Any],
        arrays: Sequence[Array],
        axis: int,
        *params: Hashable,
        outs: Sequence[Array] = (),
        in_place: bool = False,
    ) -> None:
        recording = recorded(func, tuple([(a.dtype, a.shape[axis]) for a in arrays]), *params)
        outs = outs or [new_result(arrays[0], axis, *result) for result in recording.results]
        self._recording, self._axis = recording, axis
        self._layouts = [(out.shape, out.dtype, None, 0, out.strides) for out in outs]
        self._ranks = [len(shape) for shape, _ in recording.results]
        self._n_flags = len(recording.graph.outputs) - len(outs)
        updated = range(len(arrays) if in_place else 0)
        fuse = current_options().engine != "batched"
        self._run = plan(recording.graph, *self._lanes(arrays, outs), fuse, updated)

    def __call__(self, arrays: Sequence[Array], outs: Sequence[Array] = ()) -> Sequence[Array]:
        outs = outs or [memory.allocate_with(np.ndarray, *layout) for layout in self._layouts]
        operands, targets = self._lanes(arrays, outs)
        errors = self._run(operands, targets)
        if errors or self._n_flags:
            self._report(errors, targets[len(outs) :])
        return outs

    def _lanes(
        self, arrays: Sequence[Array], outs: Sequence[Array]
    ) -> tuple[list[Array], list[Array]]:
        """The operands of the graph, and where its outputs go."""
        operands, targets = [], []
        for array in arrays:
            operands.append(as_lanes(array, self._axis))
        for i, out in enumerate(outs):
            targets.append(flat_lanes(out, self._axis, self._ranks[i]))
        for _ in range(self._n_flags):
            targets.append(np.empty((*targets[0].shape[:-1], 1), bool))
        return [*operands, *self._recording.constants], targets

    def _report(self, errors: FloatErrors, flags: list[Array]) -> None:
        if self._recording.guarded and not flags.pop().all():
            raise Untraceable("has a lane that fails a guard")
        errors.report()
        for message, raised in zip(self._recording.alerts, flags, strict=True):
            if np.count_nonzero(raised):
                warnings.warn(message, RuntimeWarning, stacklevel=5)


@per_layout
def _planned(
    arrays: Sequence[Array], count: int, in_place: bool, func: Callable[..., Any], *args: Any
) -> NamedCall:
    return NamedCall(func, arrays[:count], *args, outs=arrays[count:], in_place=in_place)


def run_named(
    func: Callable[..., Any],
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
