"""The builtins that would otherwise branch, unroll, or see through a stand-in."""

import operator
import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tensorkit.lanes.table.python_numbers import to_bool
from tensorkit.lanes.tracer.foreign import Foreign
from tensorkit.lanes.tracer.library import real_type
from tensorkit.lanes.tracer.rules import rule
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.lanes.tracer.values import Traced, TracedArray, TracedScalar, is_python_number


def _is_vector(x: Any) -> bool:
    return type(x) is TracedArray and x.ndim == 1 and x.size > 0


rule(len)(len)
rule(pow)(operator.pow)


@rule(isinstance)
def _isinstance(x: Any, kinds: Any) -> bool:
    if type(kinds) is tuple:
        return any(_isinstance(x, kind) for kind in kinds)
    return issubclass(real_type(x), Foreign.real(kinds) if isinstance(kinds, Foreign) else kinds)


@rule(np.isscalar, aliasing=True)
def _isscalar(x: Any) -> bool:
    return type(x) is TracedScalar or (not isinstance(x, Traced | Foreign) and np.isscalar(x))


@rule(sum)
def _sum(items: Any, /, start: Any = 0) -> Any:
    if _is_vector(items) and type(start) is int and start == 0:
        # Python adds in sequence and does not widen, where np.sum does neither.
        dtype = np.result_type(items.dtype, 0)
        if dtype.kind in "iu":
            return np.sum(items, dtype=dtype)
        return 0 + np.cumsum(items)[-1]
    items = list(items)
    if not any(isinstance(item, Traced) for item in (start, *items)):
        return sum(items, start)
    if sys.version_info >= (3, 12) and [*map(real_type, (start, *items))].count(float) > 2:
        raise Untraceable("sums Python floats, which Python compensates; use np.sum")
    return reduce(operator.add, items, start)


def _extreme(builtin: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if kwargs:
        return builtin(*args, **kwargs)
    items: Any = args[0] if len(args) == 1 else args
    if _is_vector(items) and items.dtype.kind != "c":
        # A comparison with NaN is false, so Python keeps a NaN only if it comes first.
        filled = np.where(items != items, items[0], items) if items.dtype.kind == "f" else items
        return filled.max() if builtin is max else filled.min()
    return reduce(partial(_better, operator.gt if builtin is max else operator.lt), items)


def _better(beats: Callable[[Any, Any], Any], best: Any, candidate: Any) -> Any:
    wins = beats(candidate, best)
    scalars = not any(type(x) is TracedArray for x in (best, candidate))
    if type(wins) is TracedScalar and scalars and real_type(best) is real_type(candidate):
        chosen = np.where(wins, candidate, best)
        return TracedScalar(chosen.value, python=is_python_number(best))
    return candidate if wins else best  # The result's type depends on the data.


def _truth(builtin: Callable[[Any], bool], items: Any) -> Any:
    if _is_vector(items):
        return to_bool(items.any() if builtin is any else items.all())
    if type(items) in (list, tuple) and items:
        return reduce(operator.or_ if builtin is any else operator.and_, map(to_bool, items))
    return builtin(items)


rule(min)(partial(_extreme, min))
rule(max)(partial(_extreme, max))
rule(any)(partial(_truth, any))
rule(all)(partial(_truth, all))
