"""The registry of the operation table: what each library call means inside a trace.

A rule takes the call's arguments, with traced values among them, and returns its traced result.
A function may have several. Each is tried in turn until one neither returns `NotImplemented`
nor refuses; an argument that a rule does not declare is a refusal, so none is ever ignored.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tensorkit.lanes.tracer.trace import NeedsPython, Untraceable

Rule = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)

RULES: dict[Any, list[Rule]] = {}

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


def apply(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The traced result of ``func(*args, **kwargs)``."""
    if type(func) is np.ufunc and func.signature is None:
        func, args = np.ufunc, (func, *args)
    refusal: Exception | None = None
    for handler in RULES[func] if has_rule(func) else ():
        try:
            result = handler(*args, **kwargs)
        except NeedsPython:
            raise
        except (TypeError, Untraceable) as error:
            refusal = error
        else:
            if result is not NotImplemented:
                return result
    if isinstance(refusal, Untraceable):
        raise refusal
    problem = " with these arguments" if func in RULES else ", which is not in the operation table"
    raise Untraceable(f"calls {name_of(func)}{problem}") from refusal
