"""Convolution and correlation of vectors. They have NumPy's very bits only where they decide."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit.lanes.graph.decisions import has_exact_form
from tensorkit.lanes.graph.primitives import CORRELATE
from tensorkit.lanes.tracer.estimates import estimate
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.trace import Untraceable, current_trace, emit, quietly
from tensorkit.lanes.tracer.values import Traced, array_of, lift
from tensorkit.lanes.tracer.vectors import cast


def _vectors(*operands: ArrayLike) -> list[Any]:
    arrays = [lift(operand) for operand in operands]
    if any(array.ndim > 1 or not array.size for array in arrays):
        raise Untraceable("convolves something other than two non-empty vectors")
    return [array_of(array.value) for array in arrays]


def slide(x: Traced, taps: Traced, zeros_in_front: int, length: int) -> Any:
    """`length` dot products of `taps` with `x` between zeros, in their common dtype."""
    dtype = np.result_type(x.dtype, taps.dtype)
    working = np.dtype(np.float32) if dtype == np.float16 else dtype
    operands = [array_of(cast(cast(each.value, dtype), working)) for each in (x, taps)]

    def sums(*vectors: Any) -> Any:
        values = [vector.value for vector in vectors]
        return array_of(emit(CORRELATE, values, values[0].dtype, length, zeros_in_front))

    with quietly():  # NumPy does not look for floating-point errors here.
        totals = sums(*operands)
        nodes = current_trace().nodes
        is_exact = totals.is_constant or has_exact_form(nodes, nodes[totals.value.index])
        if dtype != working or not is_exact:
            estimate(totals, len(taps) + 1, lambda x, taps: sums(abs(x), abs(taps)), *operands)
        return array_of(cast(totals.value, dtype))


def _slide_in_mode(x: Traced, taps: Traced, mode: str) -> Any:
    n, width = len(x), len(taps)
    if mode in ("valid", 0):
        return slide(x, taps, 0, n - width + 1)
    if mode in ("same", 1):
        return slide(x, taps, width // 2, n)
    if mode in ("full", 2):
        return slide(x, taps, width - 1, n + width - 1)
    raise Untraceable(f"convolves in the unknown mode {mode!r}")


@rule(np.convolve)
def _convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Any:
    longer, shorter = sorted(_vectors(a, v), key=len, reverse=True)
    return _slide_in_mode(longer, shorter[::-1], mode)


@rule(np.correlate)
def _correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Any:
    a, v = _vectors(a, v)
    v = np.conjugate(v) if v.dtype.kind == "c" else v
    if len(v) > len(a):
        return _slide_in_mode(v, a, mode)[::-1].copy()
    return _slide_in_mode(a, v, mode)
