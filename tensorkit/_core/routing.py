"""The decorator that hands Tensors, Dask, xarray and CuPy arrays to their handlers.

Operations are written for NumPy arrays. When an argument's type has a handler, the handler is
called instead, as ``handler(operation, args, kwargs)``. It usually unwraps its own kind of array,
calls the operation again, and wraps the result.
"""

import inspect
import pkgutil
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar, Unpack

from tensorkit._core.caches import cached
from tensorkit._core.declarations import Declaration, Kind, Traits, declarations
from tensorkit._core.declarations import Operation as Operation
from tensorkit._core.options import current_options
from tensorkit._kernels.dispatch import dispatcher

_P = ParamSpec("_P")
_R = TypeVar("_R")

Handler = Callable[[Operation, tuple[Any, ...], dict[str, Any]], Any]

_handlers: dict[tuple[str, str], tuple[int, str, bool]] = {}
_plain_types: set[type] = set()


def register_handler(
    array_type: str, handler: str, *, priority: int, simple_forms: bool = True
) -> None:
    """Send calls with an `array_type` ("package.Class") to `handler` ("module:function").

    Both are names, so neither is imported before it is needed. Among several kinds of array in
    one call, the highest priority wins: the kind that can wrap the others. With `simple_forms`,
    a call first goes through its operation's `simplify`.
    """
    package, name = array_type.split(".")
    _handlers[package, name] = priority, handler, simple_forms
    _plain_types.clear()


def _registration(kind: type) -> tuple[int, str, bool] | None:
    for base in kind.__mro__:
        if found := _handlers.get((base.__module__.partition(".")[0], base.__name__)):
            return found
    _plain_types.add(kind)
    return None


_load = cached()(pkgutil.resolve_name)


def _find_handler(values: tuple[Any, ...]) -> tuple[Handler | None, bool]:
    kinds = set(map(type, values)) - _plain_types
    found = max(filter(None, map(_registration, kinds)), default=None)
    return (_load(found[1]), found[2]) if found else (None, False)


def declare(
    kind: Kind,
    numpy: Operation | None = None,
    *,
    few: int = 0,
    small: Operation | None = None,
    simplify: Operation | None = None,
    **traits: Unpack[Traits],
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Make a function a public operation, with a `Declaration` of these fields.

    Arrays of under `few` elements go straight to `small`, or else to `numpy`, which is done with
    them in the time that it takes to call a function written in Python.

    ``simplify(run, *args, **kwargs)`` makes a call out of array methods and a simpler call, `run`,
    so that handlers need not know every form of the operation.
    """

    def decorate(func: Callable[_P, _R]) -> Callable[_P, _R]:
        operation = dispatched(func, small or numpy, few, simplify)
        operation.__module__ = "tensorkit"  # Pickles name it so, wherever it is defined.
        declarations[func.__name__] = Declaration(operation, kind, numpy, **traits)
        return operation

    return decorate


def dispatched(
    func: Callable[_P, _R],
    small: Operation | None = None,
    few: int = 0,
    simplify: Operation | None = None,
) -> Callable[_P, _R]:
    """Hand calls of `func` to handlers, without making it public."""

    def route(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        handler, simple_forms = _find_handler((*args, *kwargs.values()))
        if handler and simple_forms and simplify:
            return simplify(lambda *some, **named: handler(operation, some, named), *args, **kwargs)
        return handler(operation, args, kwargs) if handler else func(*args, **kwargs)

    operation: Callable[_P, _R] = dispatcher(func, _plain_types, route, small, few, current_options)
    return wraps(func)(operation)


_signature = cached()(inspect.signature)


def bind(
    operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> inspect.BoundArguments:
    """The arguments of a call by name, defaults included."""
    call = _signature(operation).bind(*args, **kwargs)
    call.apply_defaults()
    return call
