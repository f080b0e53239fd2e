"""Keywords that mean the same for many functions: ``out``, ``where`` and ``initial``."""

from functools import partial
from typing import Any

import numpy as np

from tensorkit.lanes.tracer.ragged import Ragged
from tensorkit.lanes.tracer.rules import LAST_RESORT, apply, rule
from tensorkit.lanes.tracer.values import TracedArray, lift


@rule(LAST_RESORT)
def _into_out(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    if "out" not in kwargs or type(func) is np.ufunc:
        return NotImplemented
    out = kwargs.pop("out")
    result = apply(func, *args, **kwargs)
    if out is None:
        return result
    # Another dtype would change how NumPy computes, not only how it stores.
    if type(out) is not TracedArray or (out.shape, out.dtype) != (result.shape, result.dtype):
        return NotImplemented
    out.assign(result)
    return out


def _total_where(func: Any, neutral: bool, a: Any, *args: Any, where: Any, **kwargs: Any) -> Any:
    a, where = lift(a), lift(where)
    if where.dtype.kind != "b" or where.shape != a.shape:
        return NotImplemented
    return func(np.where(where, a, neutral), *args, **kwargs)


for _func, _neutral in ((np.sum, False), (np.any, False), (np.prod, True), (np.all, True)):
    rule(_func, last=True)(partial(_total_where, _func, _neutral))


def _extreme_from(ufunc: np.ufunc, a: Any, *, initial: Any, where: Any = True) -> Any:
    a = lift(a)
    start = lift(apply(np.array, initial, a.dtype))
    if where is not True:
        if type(a) is Ragged or lift(where).dtype.kind != "b" or lift(where).shape != a.shape:
            return NotImplemented
        a = np.where(where, a, start)
    return ufunc(a.max() if ufunc is np.maximum else a.min(), start)


rule(np.max, np.amax, last=True, ragged=True)(partial(_extreme_from, np.maximum))
rule(np.min, np.amin, last=True, ragged=True)(partial(_extreme_from, np.minimum))


def _moment_where(func: Any, a: Any, *, where: Any, **kwargs: Any) -> Any:
    a, where = lift(a), lift(where)
    if where.dtype.kind != "b" or where.shape != a.shape or kwargs.keys() - {"ddof"}:
        return NotImplemented
    return func(a[where], **kwargs)


for _moment in (np.mean, np.var, np.std):
    rule(_moment, last=True)(partial(_moment_where, _moment))
