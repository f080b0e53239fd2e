"""The registry of the operation table: what each library call means inside a trace.

A rule takes the call's arguments, with traced values among them, and returns its traced result.
A function may have several. Each is tried in turn until one neither returns `NotImplemented`
nor refuses; an argument that a rule does not declare is a refusal, so none is ever ignored.
"""

import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from tensorkit.lanes.tracer.trace import NeedsPython, Untraceable, current_trace

Rule = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)

RULES: dict[Any, list[Rule]] = {}

# Rules for calls with a ragged argument. Those of `RULES` see it only once its length is pinned.
RAGGED_RULES: dict[Any, list[Rule]] = {}

# Rules for "module:name" spellings, which wait until somebody has imported the module.
DEFERRED: dict[str, list[tuple[str, Rule, bool]]] = {}

# Functions whose rule must run even on constants, because they return views or write.
ALIASING: set[Any] = set()

# Attributes of traced arrays and NumPy scalars, by the function that each stands for.
METHODS: dict[str, Any] = {}
PROPERTIES: dict[str, Any] = {}


def _register(func: Any, handler: Rule, first: bool) -> None:
    rules = RULES.setdefault(func, [])
    rules.insert(0 if first else len(rules), handler)


def rule(
    *spellings: Any, method: str | None = None, aliasing: bool = False, first: bool = False
) -> Callable[[_R], _R]:
    """Declare the rule for some functions, given as themselves or as "module:name".

    `method` names the array method that is the first spelling with the array as first argument.
    `first` puts the rule before those already declared. The spelling ``np.ufunc`` stands for
    every ufunc, and its rules receive the ufunc as a first argument.
    """

    def declare(handler: _R) -> _R:
        for func in spellings:
            if isinstance(func, str):
                module, name = func.split(":")
                DEFERRED.setdefault(name, []).append((module, handler, first))
            else:
                _register(func, handler, first)
        if method:
            METHODS[method] = spellings[0]
        if aliasing:
            ALIASING.update(spellings)
        return handler

    return declare


def ragged_rule(*funcs: Any) -> Callable[[_R], _R]:
    """Declare a rule that takes ragged arguments as they are."""

    def declare(handler: _R) -> _R:
        for func in funcs:
            RAGGED_RULES.setdefault(func, []).append(handler)
        return handler

    return declare


def is_member(func: Any, module: str) -> bool:
    """Whether `func` is what an imported `module` offers under the function's own name."""
    name = getattr(func, "__name__", None)
    return module in sys.modules and vars(sys.modules[module]).get(name) is func  # type: ignore[arg-type]


def has_rule(func: Any) -> bool:
    if func not in RULES:
        for module, handler, first in DEFERRED.get(getattr(func, "__name__", ""), ()):
            if is_member(func, module):
                _register(func, handler, first)
    return func in RULES


def name_of(func: Any) -> str:
    if not inspect.isroutine(func) and not isinstance(func, type | np.ufunc):
        func = type(func)  # Reading any other object's attributes could run its code.
    module = getattr(func, "__module__", None) or ""
    name = getattr(func, "__qualname__", None) or getattr(func, "__name__", type(func).__name__)
    return name if module in ("", "builtins") else f"{module.split('._')[0]}.{name}"


def _found_in(items: Iterable[Any], ragged: dict[int, Any]) -> list[Any]:
    found = []
    for item in items:
        if type(item) in (list, tuple):
            found += _found_in(item, ragged)
        elif id(item) in ragged:
            found.append(item)
    return found


def _try_each(handlers: Iterable[Rule], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The first result. If there is none, `NotImplemented` or the last refusal."""
    outcome: Any = NotImplemented
    for handler in handlers:
        try:
            result = handler(*args, **kwargs)
        except NeedsPython:
            raise
        except Untraceable as refusal:
            outcome = refusal
        except TypeError as mismatch:
            outcome = outcome if isinstance(outcome, Untraceable) else mismatch
        else:
            if result is not NotImplemented:
                return result
    return outcome


def apply(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The traced result of ``func(*args, **kwargs)``."""
    named = func
    if type(func) is np.ufunc and func.signature is None:
        func, args = np.ufunc, (func, *args)
    if (ragged := current_trace().ragged) and (
        found := _found_in((*args, *kwargs.values()), ragged)
    ):
        outcome = _try_each(RAGGED_RULES.get(func, ()), args, kwargs)
        if outcome is not NotImplemented and not isinstance(outcome, Exception):
            return outcome
        for array in found:
            if id(array) in ragged:
                array.settle()
    outcome = _try_each(RULES[func] if has_rule(func) else (), args, kwargs)
    if outcome is not NotImplemented and not isinstance(outcome, Exception):
        return outcome
    if isinstance(outcome, Untraceable):
        raise outcome
    problem = " with these arguments" if func in RULES else ", which is not in the operation table"
    cause = None if outcome is NotImplemented else outcome
    raise Untraceable(f"calls {name_of(named)}{problem}") from cause
