"""Where tensorkit's operations, and NumPy's ufuncs and functions, go when given a Tensor."""

import inspect
from collections import deque
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from tensorkit._core.caches import cached
from tensorkit._core.declarations import Kind, NoGradient, Operation, declarations
from tensorkit.autograd.dispatch import TensorCall, call
from tensorkit.autograd.lane_gradients import differentiate_lanes
from tensorkit.autograd.rules.elementwise import FORMULAS
from tensorkit.autograd.variable import Variable, is_in_lane_function
from tensorkit.lanes.tracer.table import is_member
from tensorkit.tensors.composed import COMPOSED

_SYNONYMS = {"amax": "max", "amin": "min", "around": "round"}


def handle_operation(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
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
def _name_of(func: Callable[..., Any]) -> str:
    """The name of a function's rule and kernel. Namesakes in other modules have none."""
    name = func.__name__
    if getattr(np, name, None) is func or func is np.linalg.vector_norm:
        return _SYNONYMS.get(name, name)
    if name in FORMULAS and is_member(func, "scipy.special"):
        return name
    return f"{getattr(func, '__module__', None) or 'ufunc'}.{name}"


@cached()
def _accepts(operation: Operation, n_args: int, keywords: tuple[str, ...]) -> bool:
    try:
        inspect.signature(operation).bind(*range(n_args), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def _our_version(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Operation | None:
    ours = declarations.get(name)
    return ours.function if ours and _accepts(ours.function, len(args), tuple(kwargs)) else None


@cached()
def _is_sparse(kind: type) -> bool:
    return kind.__module__.startswith("scipy.sparse")


@cached()
def _is_another_library(kind: type) -> bool:
    is_ours = issubclass(kind, Variable | np.ndarray) or kind.__module__ == "cupy"
    return not is_ours and hasattr(kind, "__array_ufunc__")


def _wants_ndarrays(kind: type) -> bool:
    """Dask and pandas decline an array that they do not know, where xarray wraps it."""
    return any(base.__module__.partition(".")[0] in ("dask", "pandas") for base in kind.__mro__)


def _exported(value: Any) -> Any:
    if isinstance(value, tuple | list | deque):
        return (tuple if isinstance(value, tuple) else list)(map(_exported, value))
    return value._export() if isinstance(value, Variable) else value


def _leave_to(
    others: list[type], func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Have the library of one of `others` take a call that mixes its arrays with Tensors."""
    if kwargs.get("out") is not None or not any(map(_wants_ndarrays, others)):
        return NotImplemented
    return func(*_exported(args), **{key: _exported(arg) for key, arg in kwargs.items()})


def handle_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    out = kwargs.get("out", ())
    kinds = set(map(type, (*inputs, *out)))
    if others := list(filter(_is_another_library, kinds)):
        return _leave_to(others, getattr(ufunc, method), inputs, kwargs)
    if any(map(_is_sparse, kinds)):  # NumPy would take it for a scalar of dtype object.
        raise TypeError("a Tensor does not mix with sparse arrays; use numpy() or toarray()")
    if len(out) == 1:
        kwargs["out"] = out[0]
    name = _name_of(ufunc)
    if method == "__call__":
        return call(_our_version(name, inputs, kwargs) or ufunc, name, *inputs, **kwargs)
    return call(getattr(ufunc, method), f"{name}.{method}", *inputs, **kwargs)


def handle_function(
    kind: type[Variable],
    func: Callable[..., Any],
    types: Collection[type],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    if others := list(filter(_is_another_library, types)):
        return _leave_to(others, func, args, kwargs)
    name = _name_of(func)
    # Ours is stable, where the trace of a lane function orders ties as NumPy does.
    keeps_numpys = func is np.argsort and is_in_lane_function()
    if not keeps_numpys and (operation := _our_version(name, args, kwargs)):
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
