"""Powers of float arrays to a constant whole exponent, which the fused engine multiplies out."""

import operator
from typing import Any

import numpy as np

from tensorkit.lanes.graph.primitives import UFUNC
from tensorkit.lanes.rules.operands import converted
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.trace import constant, emit
from tensorkit.lanes.tracer.values import TracedArray, result_of

# Those that products give within 3 ulp. Float32 can borrow float64's digits for the others.
_EXPONENTS = {"d": {-2, 3, 4}, "f": set(range(-32, 33)) - {-1, 0, 1, 2}}


@rule(operator.pow, first=True)
def _whole_power(base: Any, exponent: Any) -> Any:
    if type(base) is not TracedArray or type(exponent) not in (int, float) or not base.size:
        return NotImplemented
    if exponent not in _EXPONENTS.get(base.dtype.char, ()):
        return NotImplemented
    operands = [converted(base, base.dtype, base.shape), constant(np.full(1, exponent, base.dtype))]
    power = emit(UFUNC, operands, base.dtype, operands[0].length, (np.power, int(exponent)))
    return result_of(power, base.shape)


@rule(np.ufunc, first=True)
def _whole_power_by_name(ufunc: np.ufunc, *args: Any, **options: Any) -> Any:
    is_plain = ufunc is np.power and len(args) == 2 and not options
    return _whole_power(*args) if is_plain else NotImplemented
