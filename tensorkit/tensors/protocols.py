"""Where tensorkit's operations, and NumPy's ufuncs and functions, go when given a Tensor."""

import inspect
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from tensorkit._core.caches import SMALL_ENTRIES, cached
from tensorkit._core.declarations import Kind, NoGradient, Operation, declarations
from tensorkit.autograd.dispatch import TensorCall, call
from tensorkit.autograd.lane_gradients import differentiate_lanes
from tensorkit.autograd.rules.elementwise import FORMULAS
from tensorkit.autograd.rules.registry import Keywords
from tensorkit.autograd.variable import Variable, is_in_lane_function
from tensorkit.lanes.tracer.table import is_member
from tensorkit.tensors.composed import COMPOSED

_SYNONYMS = {"amax": "max", "amin": "min", "around": "round"}


def handle_operation(operation: Operation, args: tuple[object, ...], kwargs: Keywords) -> object:
    """The handler for Tensors."""
    declaration = declarations.get(operation.__name__)
    if not declaration or declaration.kind is not Kind.LANE_FUNCTION:
        return call(operation, operation.__name__, *args, **kwargs)
    if not isinstance(declaration.gradient, NoGradient):
        if (result := differentiate_lanes(operation, args, kwargs)) is not NotImplemented:
            return result
    invocation = TensorCall(operation, operation.__name__, args, kwargs)
    if not invocation.needs_gradient():  # The user's code may write to its lanes, or keep them.
        for tensor in invocation.tensors:
            tensor._storage.expose()
    return invocation.run()


@cached()
def _name_of(func: Operation) -> str:
    """The name of a function's rule and kernel. Namesakes in other modules have none."""
    name = func.__name__
    if getattr(np, name, None) is func or func is np.linalg.vector_norm:
        return _SYNONYMS.get(name, name)
    if name in FORMULAS and is_member(func, "scipy.special"):
        return name
    return f"{getattr(func, '__module__', None) or 'ufunc'}.{name}"


@cached(SMALL_ENTRIES)
def _route(func: Operation, n_args: int, *keywords: str) -> tuple[Operation, str]:
    """Our version of NumPy's `func` if it takes such a call, or else `func`; and their name."""
    name = _name_of(func)
    if ours := declarations.get(name):
        with suppress(TypeError):
            inspect.signature(ours.function).bind(*range(n_args), **dict.fromkeys(keywords))
            return ours.function, name
    return func, name


@cached()
def _strangers(*kinds: type) -> tuple[list[type], bool]:
    """Those of `kinds` that are another library's arrays, and whether one is SciPy's sparse."""
    others = [
        kind
        for kind in kinds
        if hasattr(kind, "__array_ufunc__")
        and not (issubclass(kind, Variable | np.ndarray) or kind.__module__ == "cupy")
    ]
    return others, any(kind.__module__.startswith("scipy.sparse") for kind in kinds)


def _wants_ndarrays(kind: type) -> bool:
    """Dask and pandas decline an array that they do not know, where xarray wraps it."""
    return any(base.__module__.partition(".")[0] in ("dask", "pandas") for base in kind.__mro__)


def _exported(value: object) -> object:
    if isinstance(value, tuple | list | deque):
        return (tuple if isinstance(value, tuple) else list)(map(_exported, value))
    return value._export() if isinstance(value, Variable) else value


def _leave_to(
    others: list[type], func: Operation, args: tuple[object, ...], kwargs: Keywords
) -> object:
    """Have the library of one of `others` take a call that mixes its arrays with Tensors."""
    if kwargs.get("out") is not None or not any(map(_wants_ndarrays, others)):
        return NotImplemented
    return func(*map(_exported, args), **{key: _exported(arg) for key, arg in kwargs.items()})


def handle_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[object, ...], kwargs: dict[str, Any]
) -> object:
    out = kwargs.get("out", ())
    others, has_sparse = _strangers(*map(type, inputs + out))
    if others:
        return _leave_to(others, getattr(ufunc, method), inputs, kwargs)
    if has_sparse:  # NumPy would take it for a scalar of dtype object.
        raise TypeError("a Tensor does not mix with sparse arrays; use numpy() or toarray()")
    if len(out) == 1:
        kwargs["out"] = out[0]
    if method == "__call__":
        return call(*_route(ufunc, len(inputs), *kwargs), *inputs, **kwargs)
    return call(getattr(ufunc, method), f"{_name_of(ufunc)}.{method}", *inputs, **kwargs)


def handle_function(
    kind: type[Variable],
    func: Operation,
    types: Collection[type],
    args: tuple[object, ...],
    kwargs: Keywords,
) -> object:
    if others := _strangers(*types)[0]:
        return _leave_to(others, func, args, kwargs)
    operation, name = _route(func, len(args), *kwargs)
    # Ours is stable, where the trace of a lane function orders ties as NumPy does.
    if operation is not func and not (func is np.argsort and is_in_lane_function()):
        return handle_operation(operation, args, kwargs)
    invocation = TensorCall(func, name, args, kwargs, kind)
    if invocation.needs_gradient():
        return COMPOSED[func](*args, **kwargs) if func in COMPOSED else invocation.run_recorded()
    # Some of NumPy's functions write to an argument, and some pass it to a callback.
    has_callback = any(
        callable(arg) and not isinstance(arg, type) for arg in (*args, *kwargs.values())
    )
    for tensor in invocation.tensors:
        if has_callback:
            tensor._storage.expose()
        else:
            tensor._storage.before_write()
    return invocation.run_unrecorded()
