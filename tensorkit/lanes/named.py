"""Run tensorkit's own lane functions. Each is traced once per dtype, length and parameters."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit._core.options import current_options
from tensorkit.lanes.engines.execute import execute
from tensorkit.lanes.layout import as_lanes, flat_lanes, new_result
from tensorkit.lanes.tracer.recording import Recording, record


class GuardFailed(Exception):
    """Some lane does not meet a `require` of the function."""


@lru_cache(maxsize=1024, typed=True)
def recorded(
    func: Callable[..., Any], lanes: tuple[tuple[DType, int], ...], *params: Hashable
) -> Recording:
    """The graph of ``func(*lanes, *params)``, for lanes of the given dtypes and lengths."""
    blanks = [np.broadcast_to(np.zeros((), dtype), length) for dtype, length in lanes]
    return record(lambda *traced: func(*traced, *params), blanks, results="several", sampled=False)


def run_named(
    func: Callable[..., Any],
    arrays: Sequence[Array],
    axis: int,
    *params: Hashable,
    outs: Sequence[Array] | None = None,
) -> Sequence[Array]:
    """The results of ``func(*lanes, *params)``, with their dimensions in place of `axis`.

    `func` runs without the gate, on traced values, and may not branch on them. The arrays have one
    shape outside `axis`, which is not negative. Any `outs` have the results' shapes and dtypes,
    and overlap no input.
    """
    recording = recorded(func, tuple([(a.dtype, a.shape[axis]) for a in arrays]), *params)
    if outs is None:
        outs = [new_result(arrays[0], axis, shape, dtype) for shape, dtype in recording.results]
    targets = [
        flat_lanes(out, axis, len(shape))
        for out, (shape, _) in zip(outs, recording.results, strict=True)
    ]
    outer = targets[0].shape[:-1]
    flags = [np.empty((*outer, 1), bool) for _ in recording.graph.outputs[len(targets) :]]
    operands = [*[as_lanes(array, axis) for array in arrays], *recording.constants]
    fuse = current_options().engine != "batched"
    errors = execute(recording.graph, operands, targets + flags, fuse=fuse)
    if recording.guarded and not flags.pop().all():
        raise GuardFailed
    errors.report()
    for message, raised in zip(recording.alerts, flags, strict=True):
        if raised.any():
            warnings.warn(message, RuntimeWarning, stacklevel=4)
    return outs
