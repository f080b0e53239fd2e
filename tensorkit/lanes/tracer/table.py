"""The registry of the operation table: what each library call means inside a trace.

A rule takes the call's arguments, with traced values among them, and returns its traced result.
A function may have several. Each is tried in turn until one neither returns `NotImplemented`
nor refuses; an argument that a rule does not declare is a refusal, so none is ever ignored.
Any other exception ends the trace, and fails the tests unless NumPy raises one too.

A parameter that is annotated `Lifted` gets a traced value even if the call gave a number or a list.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from tensorkit._core.caches import SMALL_ENTRIES, cached
from tensorkit.lanes.tracer.failures import raise_if_from_signal
from tensorkit.lanes.tracer.standins import StandIn
from tensorkit.lanes.tracer.trace import NeedsPython, Untraceable, current_trace

Func: TypeAlias = Callable[..., Any]  # What a lane function calls, such as one of NumPy's.
Rule: TypeAlias = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)

RULES: dict[Any, list[Rule]] = {}

# Rules for calls with a ragged argument. Those of `RULES` see it only once its length is pinned.
RAGGED_RULES: dict[Any, list[Rule]] = {}

# Tried before any rule, on calls without keywords.
SHORTCUTS: dict[Any, Rule] = {}

# Declarations for spellings that wait until somebody has imported their module, by bare name.
DEFERRED: dict[str, list[tuple[str, Callable[[Any], None]]]] = {}
_looked_up: set[Any] = set()
_registering = threading.RLock()

_last_rules: set[Rule] = set()

# Functions whose rule must run even on constants, because they return views or write.
ALIASING: set[Any] = set()

# Attributes of traced arrays and NumPy scalars, by the function that each stands for.
METHODS: dict[str, Any] = {}
PROPERTIES: dict[str, Any] = {}

# The packages whose functions the table knows.
_KNOWN_PACKAGES = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "tensorkit"}

# The spelling whose rules get any call that no other took, with the function as first argument.
LAST_RESORT = object()

# Modules whose rules can take any `StandIn`: they use only its type, or Python's protocols.
_GENERIC_MODULES = ("builtins", "_warnings", "logging")

# What to write instead of a call, by how its name begins.
_ADVICE = {
    ("numpy.random", "random", "Random"): "draw for all lanes first, and pass them to tk.map_lanes",
    ("print", "logging", "tqdm"): "tk.options(progress=True) shows progress",
    ("str", "repr", "format"): "return numbers, and format them afterwards",
    ("pandas", "numpy.ma"): "use NumPy's functions on the plain lane",
    ("sklearn", "torch"): "call it once, on the whole array",
    ("numpy.vectorize",): "use np.where and other array operations",
    ("numba",): "pass the plain Python function",
}


def rule(
    *spellings: object,
    method: str | None = None,
    aliasing: bool = False,
    ragged: bool | Literal["only"] = False,
    first: bool = False,
    last: bool = False,
    with_func: bool = False,
) -> Callable[[_R], _R]:
    """Declare the rule for some functions, given as such, as "module:name" or "module:Class.name".

    `method` names the array method that is the first spelling with the array as first argument.
    With `ragged`, the rule also takes ragged arguments, or "only" the calls that have one. `first`
    puts it before those already declared, and `last` keeps it after all others. `with_func` gives
    it the called function as a first argument, as does ``np.ufunc``, which stands for every ufunc.
    """

    def declare(handler: _R) -> _R:
        def register(func: object) -> None:
            own: Rule = partial(handler, func) if with_func else handler
            if last:
                _last_rules.add(own)
            for registry in [RULES] * (ragged != "only") + [RAGGED_RULES] * bool(ragged):
                rules = registry.setdefault(func, [])
                rules.insert(0 if first else len(rules), own)
            RULES.get(func, []).sort(key=_last_rules.__contains__)

        for func in spellings:
            if isinstance(func, str):
                module, path = func.split(":")
                kind, _, name = path.rpartition(".")
                owner = f"{module}:{kind}" if kind else module
                DEFERRED.setdefault(name, []).append((owner, register))
            else:
                register(func)
        if method:
            METHODS[method] = spellings[0]
        if aliasing:
            ALIASING.update(spellings)
        return handler

    return declare


ragged_rule = partial(rule, ragged="only")


def is_member(func: object, owner: str) -> bool:
    """Whether an imported "module" or "module:Class" offers `func` under its own name."""
    module, _, kind = owner.partition(":")
    if module not in sys.modules:
        return False
    members, name = vars(sys.modules[module]), getattr(func, "__name__", "")
    return (getattr(members.get(kind), name, None) if kind else members.get(name)) is func


def is_user_function(func: object) -> bool:
    """Tell by its globals, which even a patch with a library function's name cannot share."""
    if type(func) is not FunctionType:
        return False
    return func.__globals__.get("__name__", "").partition(".")[0] not in _KNOWN_PACKAGES


def has_rule(func: object) -> bool:
    if func not in _looked_up:
        if is_user_function(func):
            return False
        with _registering:
            waiting = () if func in _looked_up else DEFERRED.get(getattr(func, "__name__", ""), ())
            for owner, register in waiting:
                if is_member(func, owner):
                    register(func)
            if func not in RULES:
                return False
            _looked_up.add(func)
    return True


def name_of(func: Any) -> str:
    if not inspect.isroutine(func) and not isinstance(func, type | np.ufunc):
        func = type(func)  # Reading any other object's attributes could run its code.
    module = getattr(func, "__module__", None) or ""
    name = getattr(func, "__qualname__", None) or getattr(func, "__name__", type(func).__name__)
    return name if module in ("", "builtins") else f"{module.split('._')[0]}.{name}"


def not_in_table(verb: str, func: object) -> Untraceable:
    name = name_of(func)
    advice = "".join(f"; {text}" for starts, text in _ADVICE.items() if name.startswith(starts))
    return Untraceable(f"{verb} {name}, which is not in the operation table{advice}")


def _found_in(items: Iterable[Any], ragged: dict[int, Any]) -> list[Any]:
    found = []
    for item in items:
        if isinstance(item, list | tuple):
            found += _found_in(item, ragged)
        elif id(item) in ragged:
            found.append(item)
    return found


@cached(SMALL_ENTRIES)
def fitted(handler: Rule, count: int, *keywords: str) -> Rule | None:
    """`handler` for `count` positional arguments and these keywords, unless it takes no such call.

    An argument is first converted if its parameter is ``Annotated[type, converter]``.
    """
    signature = inspect.signature(handler, follow_wrapped=False)
    try:
        given = signature.bind(*range(count), **{name: name for name in keywords}).arguments
    except TypeError as error:
        raise_if_from_signal(error)
        return None
    converters = [
        (place, convert)
        for name, place in given.items()
        for convert in getattr(signature.parameters[name].annotation, "__metadata__", ())
    ]

    def converting(*args: object, **kwargs: object) -> Any:
        positional = list(args)
        for place, convert in converters:
            arguments: Any = kwargs if type(place) is str else positional
            arguments[place] = convert(arguments[place])
        return handler(*positional, **kwargs)

    return converting if converters else handler


def attempt(handler: Rule, /, *args: object, **kwargs: object) -> Any:
    """``handler(*args, **kwargs)``, or `NotImplemented` if it does not take those arguments."""
    call = fitted(handler, len(args), *kwargs)
    return call(*args, **kwargs) if call else NotImplemented


def _try_each(handlers: Iterable[Rule], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The first result. If there is none, `NotImplemented` or the last refusal."""
    outcome: Any = NotImplemented
    for handler in handlers:
        if not (call := fitted(handler, len(args), *kwargs)):
            continue
        try:
            result = call(*args, **kwargs)
        except NeedsPython:
            raise
        except Untraceable as refusal:
            outcome = refusal.with_traceback(None)  # A cycle of frames would keep the arrays alive.
        else:
            if result is not NotImplemented:
                return result
    return outcome


def apply(func: Any, /, *args: object, **kwargs: object) -> Any:
    """The traced result of ``func(*args, **kwargs)``."""
    for item in (*args, *kwargs.values()) if kwargs else args:
        if isinstance(item, StandIn):
            if (outcome := item.takes(func, args, kwargs)) is not NotImplemented:
                return outcome
            if getattr(func, "__module__", None) not in _GENERIC_MODULES:
                kind = item.real_type.__name__
                raise Untraceable(f"passes a {kind} to {name_of(func)}, in a form that has no rule")
    if func in SHORTCUTS and not kwargs:
        if (outcome := SHORTCUTS[func](*args)) is not NotImplemented:
            return outcome
    key, operands = func, args
    if type(func) is np.ufunc and func.signature is None:
        key, operands = np.ufunc, (func, *args)
    ragged = current_trace().ragged
    if ragged and (found := _found_in((*args, *kwargs.values()), ragged)):
        outcome = _try_each(RAGGED_RULES.get(key, ()), operands, kwargs)
        if outcome is not NotImplemented and not isinstance(outcome, Untraceable):
            return outcome
        for array in found:
            if id(array) in ragged:
                array.settle()
    outcome = _try_each(RULES[key] if key in _looked_up or has_rule(key) else (), operands, kwargs)
    if outcome is not NotImplemented and not isinstance(outcome, Untraceable):
        return outcome
    for handler in RULES[LAST_RESORT]:
        if (result := handler(func, *args, **kwargs)) is not NotImplemented:
            return result
    if outcome is not NotImplemented:
        raise Untraceable(*outcome.args)
    if key not in RULES:
        raise not_in_table("calls", func)
    raise Untraceable(
        f"calls {name_of(func)} in a form that is not in the operation table"
        + (f" (with {', '.join(f'`{name}`' for name in kwargs)})" if kwargs else "")
    )
