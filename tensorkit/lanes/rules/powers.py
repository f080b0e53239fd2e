"""Powers of arrays to a constant exponent, for which the fused engine has faster forms."""

import operator
from typing import Any

import numpy as np

from tensorkit.lanes.graph.primitives import UFUNC
from tensorkit.lanes.rules.operands import converted
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.trace import constant, emit
from tensorkit.lanes.tracer.values import TracedArray, result_of

# The sizes of exponent for which our forms are within 3 ulp, and raise no false flag.
_SMALLEST, _LARGEST = 2**-10, 32
_EXACT_IN_NUMPY = (-1, 0.5, 1, 2)


@rule(operator.pow, first=True)
def _constant_power(base: Any, exponent: Any) -> Any:
    is_number = type(exponent) in (int, float, np.int64, np.float32, np.float64)
    if not (type(base) is TracedArray and base.size and is_number):
        return NotImplemented
    if not _SMALLEST <= abs(exponent) <= _LARGEST:
        return NotImplemented
    dtype = np.result_type(base.dtype, exponent)
    if dtype.char not in "fd" or (rounded := float(dtype.type(exponent))) in _EXACT_IN_NUMPY:
        return NotImplemented
    operands = [converted(base, dtype, base.shape), constant(np.full(1, rounded, dtype))]
    power = emit(UFUNC, operands, dtype, operands[0].length, (np.power, rounded))
    return result_of(power, base.shape)


@rule(np.ufunc, first=True)
def _constant_power_by_name(ufunc: np.ufunc, *args: Any, **options: Any) -> Any:
    is_plain = ufunc is np.power and len(args) == 2 and not options
    return _constant_power(*args) if is_plain else NotImplemented
