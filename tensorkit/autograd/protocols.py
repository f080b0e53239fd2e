"""Where tensorkit's operations, and NumPy's ufuncs and functions, go when given a Tensor."""

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.front_door import Operation, operations
from tensorkit.autograd.dispatch import Call, call
from tensorkit.autograd.lane_gradients import DIFFERENTIATED, differentiate_lanes
from tensorkit.autograd.variable import Variable

# These hand lanes of their operands to the user's code, which may write to them or keep them.
_LANE_FUNCTIONS = {"apply_along_axis", "map_lanes", "dim_apply2", "dim_apply3", "explain"}

_SYNONYMS = {"amax": "max", "amin": "min", "around": "round"}


def handle_operation(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The front door's handler for Tensors."""
    if operation.__name__ in DIFFERENTIATED:
        if (result := differentiate_lanes(operation, args, kwargs)) is not NotImplemented:
            return result
    invocation = Call(operation, operation.__name__, args, kwargs)
    if operation.__name__ in _LANE_FUNCTIONS and not invocation.needs_gradient():
        for tensor in invocation.tensors:
            tensor._storage.expose()
    return invocation.run()


@cache
def _name_of(func: Callable[..., Any]) -> str:
    """The name of a function's rule and kernel. Namesakes outside NumPy's top level have none."""
    name = func.__name__
    if getattr(np, name, None) is func or func is np.linalg.vector_norm:
        return _SYNONYMS.get(name, name)
    return f"{getattr(func, '__module__', None) or 'ufunc'}.{name}"


@cache
def _accepts(operation: Operation, n_args: int, keywords: tuple[str, ...]) -> bool:
    try:
        inspect.signature(operation).bind(*range(n_args), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def _our_version(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Operation | None:
    operation = operations.get(name)
    return operation if operation and _accepts(operation, len(args), tuple(kwargs)) else None


def _is_another_library(kind: type) -> bool:
    is_ours = issubclass(kind, Variable | np.ndarray) or kind.__module__ == "cupy"
    return not is_ours and hasattr(kind, "__array_ufunc__")


def handle_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    out = kwargs.get("out", ())
    if any(_is_another_library(type(operand)) for operand in (*inputs, *out)):
        return NotImplemented
    if len(out) == 1:
        kwargs["out"] = out[0]
    name = _name_of(ufunc)
    if method == "__call__":
        return Call(_our_version(name, inputs, kwargs) or ufunc, name, inputs, kwargs).run()
    if method == "at" and isinstance(inputs[0], Variable):
        inputs[0]._before_write()
    return call(getattr(ufunc, method), f"{name}.{method}", *inputs, **kwargs)


def _join(*arrays: Array, axis: int | None, **options: Any) -> Any:
    return np.concatenate(arrays, axis, **options)


def _concatenate(arrays: Sequence[Any], axis: int | None = 0, out: Any = None, **kw: Any) -> Any:
    return call(_join, "concatenate", *arrays, axis=axis, out=out, **kw)


def _stack(arrays: Sequence[Any], axis: int = 0, out: Any = None, **kw: Any) -> Any:
    return _concatenate([np.expand_dims(array, axis) for array in arrays], axis, out, **kw)


# A rule takes one operand per argument, so these spread their list.
_SPREAD: dict[Any, Callable[..., Any]] = {np.concatenate: _concatenate, np.stack: _stack}


def handle_function(
    kind: type[Variable],
    func: Callable[..., Any],
    types: Collection[type],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    if any(map(_is_another_library, types)):
        return NotImplemented
    name = _name_of(func)
    if operation := _our_version(name, args, kwargs):
        return handle_operation(operation, args, kwargs)
    invocation = Call(func, name, args, kwargs, kind)
    if invocation.needs_gradient():
        return _SPREAD[func](*args, **kwargs) if func in _SPREAD else invocation.run_recorded()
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
