"""The commonest steps, at a fraction of the cost of their rules: a first call pays for its trace.

A shortcut adds the very nodes that the rule would, or returns `NotImplemented`.
"""

from functools import partial
from typing import Any

import numpy as np

from tensorkit._core.arrays import DType
from tensorkit._core.caches import SMALL_ENTRIES, cached
from tensorkit.lanes.graph import float_errors
from tensorkit.lanes.graph.nodes import Node
from tensorkit.lanes.graph.primitives import UFUNC
from tensorkit.lanes.rules.numpy.elementwise import (
    COMPARISONS,
    OPERATORS,
    OVERFLOWING,
    UFUNCS,
    loop_dtypes,
)
from tensorkit.lanes.tracer.failures import raise_if_from_signal
from tensorkit.lanes.tracer.finite_lanes import FINITE_ANSWERS
from tensorkit.lanes.tracer.storage import Storage
from tensorkit.lanes.tracer.table import SHORTCUTS
from tensorkit.lanes.tracer.trace import Untraceable, current_trace
from tensorkit.lanes.tracer.values import TracedArray, TracedScalar
from tensorkit.lanes.tracer.vectors import FLOAT, cast

_ON_PYTHON_FLOATS = (np.add, np.subtract, np.multiply, np.negative, np.absolute, *COMPARISONS)
_SMALL = 2**31


@cached(SMALL_ENTRIES)
def _plain_loop(ufunc: np.ufunc, is_operator: bool, is_scalar: bool, *kinds: object) -> Any:
    """The dtypes of the ufunc's loop, unless the call needs more than that loop."""
    if all(isinstance(kind, type) for kind in kinds):
        if not (is_operator and ufunc in _ON_PYTHON_FLOATS):
            return None
    try:
        loop: tuple[DType, ...] = loop_dtypes(ufunc, kinds, None)
    except (TypeError, Untraceable) as error:  # The ufunc has no loop for these.
        raise_if_from_signal(error)
        return None
    may_overflow = is_operator and is_scalar and ufunc in OVERFLOWING and loop[-1].kind in "iu"
    return None if may_overflow else loop


def _step(ufunc: np.ufunc, is_operator: bool, *operands: Any) -> Any:
    kinds: list[Any] = []
    shape, length, varies, python = (), 1, False, is_operator
    for x in operands:
        kind = type(x)
        if kind is TracedScalar:
            value = x.value
            if x.python and value.dtype != FLOAT:
                return NotImplemented
            kinds.append(float if x.python else value.dtype)
            varies, python = varies or value.constant is None, python and x.python
        elif kind is TracedArray:
            if shape not in ((), x.shape):
                return NotImplemented
            value, shape, python = x.value, x.shape, False
            kinds.append(value.dtype)
            varies, length = varies or value.constant is None, value.length
        elif kind is float or (kind is int and -_SMALL < x < _SMALL):
            kinds.append(kind)
        else:
            return NotImplemented
    if not varies or len(kinds) != ufunc.nin:
        return NotImplemented
    loop = _plain_loop(ufunc, is_operator, not shape, *kinds)
    if loop is None:
        return NotImplemented
    trace = current_trace()
    args = [
        trace.index_of_number(x, dtype)
        if type(x) in (int, float)
        else trace.index_of(cast(x.value, dtype))
        for x, dtype in zip(operands, loop, strict=False)
    ]
    quiet = float_errors.ALL if python else trace.quiet
    result = trace.add(Node(UFUNC, tuple(args), (ufunc, 0), loop[-1], length, quiet))
    return TracedArray(Storage(result), shape) if shape else TracedScalar(result, python)


_PLAIN = {ufunc for ufunc in UFUNCS if ufunc.nout == 1} - {np.power}
for _ufunc in _PLAIN - {*FINITE_ANSWERS, np.signbit}:
    SHORTCUTS[_ufunc] = partial(_step, _ufunc, False)
SHORTCUTS.update({f: partial(_step, own, True) for f, own in OPERATORS.items() if own in _PLAIN})
