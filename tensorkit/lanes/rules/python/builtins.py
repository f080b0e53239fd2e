"""The builtins that would otherwise branch, unroll, or see through a stand-in."""

import inspect
import operator
from collections import namedtuple
from collections.abc import Callable
from functools import partial, reduce
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from tensorkit._core.caches import cached
from tensorkit.lanes.rules.numpy.indexing import gather
from tensorkit.lanes.rules.python.numbers import python_sum, to_bool
from tensorkit.lanes.tracer.bytecode import is_refused_attribute
from tensorkit.lanes.tracer.foreign import PLAIN_LOOKUPS, Foreign, is_immutable, real_of
from tensorkit.lanes.tracer.gate import Object
from tensorkit.lanes.tracer.library import real_type, reveal
from tensorkit.lanes.tracer.standins import StandIn
from tensorkit.lanes.tracer.table import Func, apply, rule
from tensorkit.lanes.tracer.trace import Untraceable, current_trace
from tensorkit.lanes.tracer.values import Traced, TracedArray, TracedScalar, is_python_number

_CONTAINERS = (list, tuple, dict)


def _is_vector(x: object) -> bool:
    return type(x) is TracedArray and x.ndim == 1 and x.size > 0


rule(len)(len)
rule(pow)(operator.pow)


@rule(isinstance)
def _isinstance(x: object, kinds: object) -> bool:
    if type(kinds) is tuple:
        return any(_isinstance(x, kind) for kind in kinds)
    kind = real_of(kinds)
    # These stand for the curves and the frozen distributions that the function has made.
    if type(x) in (FunctionType, SimpleNamespace) and kind.__module__.startswith("scipy"):
        raise Untraceable(f"asks whether something that it made is a {kind.__name__}")
    return issubclass(real_type(x), kind)


@rule(issubclass)
def _issubclass(kind: object, kinds: object) -> bool:
    if type(kinds) is tuple:
        return any(_issubclass(kind, each) for each in kinds)
    return issubclass(real_of(kind), real_of(kinds))


@rule(type)
def _type(x: object, /) -> Any:
    """Unless it is the user's, the type can be compared, but not called."""
    if type(x) is Object:
        return Object.kind(x)
    kind = real_type(x)
    if not (isinstance(x, Traced | Foreign | StandIn) or is_immutable(x) or kind in _CONTAINERS):
        return NotImplemented
    return Foreign(kind, _type)


@rule(hasattr)
def _hasattr(x: object, name: str, /) -> Any:
    kind = real_type(x)
    if isinstance(x, Traced | StandIn) or kind in _CONTAINERS:
        return hasattr(kind, name)
    if is_immutable(x):
        return hasattr(x, name)
    if not isinstance(x, Foreign) or kind.__getattribute__ not in PLAIN_LOOKUPS:
        return NotImplemented
    has = partial(Object.has, x) if type(x) is Object else partial(_has_unlogged, x)
    if not has(name):
        return NotImplemented if has("__getattr__") else False
    if not name.startswith("__"):
        getattr(x, name)  # A property may raise.
    return True


def _has_unlogged(x: Any, name: str) -> bool:
    current_trace().reusable = False
    return inspect.getattr_static(Foreign.real(x), name, x) is not x


@rule(getattr)
def _getattr(x: object, name: str, /, *default: object) -> Any:
    if is_refused_attribute(name):
        raise Untraceable(f"uses .{name}")
    if default and not apply(hasattr, x, name):
        return default[0]
    return getattr(x, name)


@rule(callable)
def _callable(x: object, /) -> bool:
    if isinstance(x, StandIn):
        return any("__call__" in vars(base) for base in x.real_type.__mro__)
    return callable(real_of(x))


_named_tuple = cached()(namedtuple)


@rule(namedtuple)
def _namedtuple(typename: str, field_names: object, *, rename: bool = False) -> Any:
    """The class has none of the user's code, so the function can have it as it is."""
    names = field_names if type(field_names) is str else tuple(reveal(field_names))
    return _named_tuple(reveal(typename), names, rename=reveal(rename))


@rule(np.isscalar, aliasing=True)
def _isscalar(x: object) -> bool:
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
    return python_sum(start, items)


@rule(min, max, with_func=True)
def _extreme(builtin: Func, *args: object, key: Any = None, **kwargs: object) -> Any:
    items: Any = args[0] if len(args) == 1 else args
    if key is None and _is_vector(items) and items.dtype.kind != "c":
        if items.dtype.kind != "f":
            return items.max() if builtin is max else items.min()
        # Python keeps the first of 0.0 and -0.0, and a NaN only if it comes first of all.
        filled: Any = np.where(items != items, items[0], items)
        return gather(filled, filled.argmax() if builtin is max else filled.argmin())
    items = list(items)
    if not items or kwargs.keys() - {"default"}:
        return builtin(items, **kwargs)
    beats = operator.gt if builtin is max else operator.lt
    best, *others = items
    record = best if key is None else key(best)
    for candidate in others:
        score = candidate if key is None else key(candidate)
        wins = beats(score, record)
        best = _either(wins, candidate, best)
        record = best if key is None else _either(wins, score, record)
    return best


def _either(condition: Any, a: Any, b: Any) -> Any:
    """``a if condition else b``, without a branch unless the type depends on it."""
    if type(a) is type(b) is tuple and len(a) == len(b):
        return tuple(map(partial(_either, condition), a, b))
    kind = real_type(a)
    numbers = kind is real_type(b) and issubclass(kind, int | float | np.number | np.bool)
    if type(condition) is TracedScalar and numbers and not isinstance(a, Foreign):
        return TracedScalar(np.where(condition, a, b).value, python=is_python_number(a))
    return a if condition else b


@rule(any, all, with_func=True)
def _truth(builtin: Callable[[Any], bool], items: Any) -> Any:
    if _is_vector(items):
        return to_bool(items.any() if builtin is any else items.all())
    if type(items) in (list, tuple) and items:
        return reduce(operator.or_ if builtin is any else operator.and_, map(to_bool, items))
    return builtin(items)
