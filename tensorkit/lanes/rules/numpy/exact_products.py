"""Dot products and norms by NumPy's own routine, for functions with loops and branches.

An error of rounding has no bound once a loop carries it, so there a value that only agrees to
rounding may decide nothing. BLAS adds in an order that depends on the strides, so these rules take
only vectors that are certainly contiguous in the real call.
"""

from typing import Any

import numpy as np

from tensorkit.lanes.graph.primitives import DOT, LONGEST_SERIAL_DOT
from tensorkit.lanes.rules.numpy.elements import int64_of
from tensorkit.lanes.tracer.ragged import Ragged, padded, same_count
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.trace import current_trace, emit
from tensorkit.lanes.tracer.values import Traced, TracedArray, TracedScalar


def _is_float_vector(x: object) -> bool:
    if not (current_trace().control and isinstance(x, TracedArray) and x.ndim == 1):
        return False
    length = padded(x).size
    return x.dtype.char in "fd" and 1 < length <= LONGEST_SERIAL_DOT


def _is_contiguous(x: Any) -> bool:
    is_run = x.positions is None or (isinstance(x.positions, range) and x.positions.step == 1)
    return is_run and x.storage.is_contiguous


def _dot(a: Traced, b: Traced) -> Any:
    values = [padded(x).value for x in (a, b)]
    return TracedScalar(emit(DOT, [*values, int64_of(a.size)], a.dtype, 1))


@rule(np.dot, np.matmul, np.inner, first=True, ragged=True)
def _of_vectors(a: Traced, b: Traced, /) -> Any:
    if not all(_is_float_vector(x) and _is_contiguous(x) for x in (a, b)) or a.dtype != b.dtype:
        return NotImplemented
    if Ragged in (type(a), type(b)):
        same_count(a, b)
    elif a.size != b.size:
        return NotImplemented
    return _dot(a, b)


@rule(np.linalg.norm, first=True, ragged=True)
def _norm(x: Traced) -> Any:
    """NumPy makes its operand contiguous first."""
    if not _is_float_vector(x):
        return NotImplemented
    return np.sqrt(_dot(x, x))
