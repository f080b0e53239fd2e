"""Running a function of arrays on Tensors: unwrap them, call it, wrap the result, record it."""

import inspect
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
from numpy import ndarray

from tensorkit._core.arrays import KERNEL_DTYPES, Array, has_kernel
from tensorkit._core.caches import cached
from tensorkit._core.devices import check_one_device, is_array, moved, on_gpu
from tensorkit._kernels import memory
from tensorkit.autograd import layout
from tensorkit.autograd.rules import CONSTANT, Pullback, Rule, find_rule
from tensorkit.autograd.tape import is_recording
from tensorkit.autograd.variable import Variable, record
from tensorkit.autograd.versions import FOREIGN, MemoryBlock

# The parameter that an operation writes to, where it is not `out`.
_WRITTEN = {
    "gemm": "c",
    "put_along_axis": "arr",
    "add_along_axis": "arr",
    "assign": "arr",
}

_PLAIN = frozenset({int, float, bool, str, slice, type(None)})


@cached()
def _written_parameter(func: Callable[..., Any], name: str) -> tuple[str, int | None]:
    """Its name, and its position if it can be given by position."""
    written = _WRITTEN.get(name, "out")
    code = getattr(inspect.unwrap(func), "__code__", None)
    positional = code.co_varnames[: code.co_argcount] if code else ()
    return written, positional.index(written) if written in positional else None


def _arrays_in(pullbacks: list[Pullback]) -> Iterable[Array]:
    """The arrays that they have closed over."""
    found = {}
    queue: list[Any] = list(pullbacks)
    for value in queue:
        if type(value) is FunctionType:
            if value.__closure__:
                queue += [cell.cell_contents for cell in value.__closure__]
        elif type(value) in _PLAIN:
            continue
        elif isinstance(value, tuple | list | dict):
            queue += value.values() if isinstance(value, dict) else value
        elif is_array(value):
            found[id(value)] = value
    return found.values()


def _uploaded(value: Any) -> Any:
    return moved(value, "cuda") if isinstance(value, ndarray) else value


def _may_share(a: Array, b: Array) -> bool:
    return a.base is b or (on_gpu(a) == on_gpu(b) and np.may_share_memory(a, b))


class TensorCall:
    """One call of `func`, whose gradient rule goes by `name`.

    `kind` is the class of the results, for when no argument is a Tensor.
    """

    def __init__(
        self,
        func: Callable[..., Any],
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        kind: type[Variable] = Variable,
    ) -> None:
        self.func, self.name = func, name
        self.given_args, self.given_kwargs = args, kwargs
        self.tensors: list[Variable] = []
        self.foreign: list[Array] = []
        self.n_sources = 0  # How many of the `tensors` require a gradient.
        self.on_host = True
        self.args = list(map(self._unwrap, args))
        self.kwargs = {key: self._unwrap(arg) for key, arg in kwargs.items()} if kwargs else {}
        self.kind = type(self.tensors[0]) if self.tensors else kind
        if not self.on_host:
            check_one_device(name, [*(tensor._array for tensor in self.tensors), *self.foreign])

        self.written, position = _written_parameter(func, name)
        self.position = position if position is not None and position < len(args) else None
        target = kwargs.get(self.written) if self.position is None else args[self.position]
        self.targets = target if type(target) is tuple else () if target is None else (target,)

    def _unwrap(self, value: Any) -> Any:
        if isinstance(value, Variable):
            self.tensors.append(value)
            self.n_sources += value._source is not None
            value = value._array
        elif type(value) in _PLAIN:
            return value
        elif isinstance(value, tuple | list | deque):
            return self._unwrap_items(value)
        elif is_array(value):
            self.foreign.append(value)
        else:
            return value
        self.on_host &= isinstance(value, ndarray)
        return value

    def _unwrap_items(self, items: Any) -> Any:
        n_tensors = len(self.tensors)
        unwrapped = list(map(self._unwrap, items))
        if len(self.tensors) == n_tensors:  # Keep it: a lane function may append to it.
            return items
        return tuple(unwrapped) if isinstance(items, tuple) else unwrapped

    def needs_gradient(self) -> bool:
        return self.n_sources > 0 and is_recording() and self.name not in CONSTANT

    def run(self) -> Any:
        return self.run_recorded() if self.needs_gradient() else self.run_unrecorded()

    def run_unrecorded(self) -> Any:
        for target in self.targets:
            if isinstance(target, Variable):
                target._before_write()
        return self._wrap(self._evaluate())

    def _evaluate(self) -> Any:
        func = partial(self.func, **self.kwargs) if self.kwargs else self.func
        return memory.allocate_with(func, *self.args)

    def _storage_of(self, array: Array) -> MemoryBlock | None:
        """The memory of the argument that `array` is a view of, if there is one."""
        is_own = array.base is None
        for tensor in self.tensors:
            if array is tensor._array or (not is_own and _may_share(array, tensor._array)):
                return tensor._storage
        for other in self.foreign:
            if array is other or (not is_own and _may_share(array, other)):
                return FOREIGN
        return None

    def _wrap(self, result: Any) -> Any:
        if is_array(result):
            return self._wrap_array(result)
        if isinstance(result, np.generic):
            array = memory.allocate_with(np.asarray, result)
            return self.kind._wrap(array) if has_kernel(array) else result
        if isinstance(result, tuple | list):
            rebuild = getattr(result, "_make", type(result))
            return rebuild([self._wrap(item) for item in result])
        return result

    def _wrap_array(self, result: Array) -> Any:
        for target in self.targets:
            if result is (target._array if isinstance(target, Variable) else target):
                return target
        storage = self._storage_of(result)
        if has_kernel(result) or (on_gpu(result) and result.dtype in KERNEL_DTYPES):
            return self.kind._wrap(result, storage)
        if storage:
            storage.expose()
        return result

    def run_recorded(self) -> Any:
        rule = find_rule(self.name)
        args, kwargs = rule.arguments(self.args, self.kwargs)
        if not self.on_host:  # Lists have become host arrays.
            args = list(map(_uploaded, args))
            kwargs = {key: _uploaded(arg) for key, arg in kwargs.items()}
        if not self.targets:
            returned = self._wrap(self._evaluate())
            self._record(returned, rule, args, kwargs)
            return returned
        dtype = (dict(zip(rule.parameters, self.args, strict=False)) | self.kwargs).get("dtype")
        if dtype is not None and np.dtype(dtype).kind != "f":  # A floating target would hide it.
            raise RuntimeError(f"{self.name} has no gradient when it computes in {np.dtype(dtype)}")
        target, copy = self._redirect_write()
        returned, result = self._evaluate(), self.kind._wrap(copy)
        self._record(result, rule, args, kwargs)
        target._replace_with(result)
        return None if returned is None else target

    def _redirect_write(self) -> tuple[Variable, Array]:
        """Have the function write to a copy of its target, so that saved values stay intact."""
        (target,) = self.targets
        if not isinstance(target, Variable):
            raise RuntimeError(
                f"writing the result of {self.name} to {self.written}, which is not a Tensor, "
                "would drop its gradient"
            )
        target._check_replaceable()
        copy = layout.empty_like(target._array)
        if self.written == "out":  # Its old values play no part.
            self.n_sources -= target.requires_grad
        else:
            copy[...] = target._array
        if self.position is None:
            self.kwargs[self.written] = copy
        else:
            self.args[self.position] = copy
        return target, copy

    def _record(self, returned: Any, rule: Rule, args: list[Any], kwargs: dict[str, Any]) -> None:
        """Of several results, such as values and their indices, the first has the gradient."""
        results = returned if isinstance(returned, tuple) else (returned,)
        result = results[0]
        if not isinstance(result, Variable):
            raise TypeError(
                f"{self.name} has no gradient for a result of type {type(result).__name__} and "
                f"dtype {getattr(result, 'dtype', 'object')}"
            )
        if result._array.dtype.kind != "f":
            return
        values = tuple(each._array for each in results) if results is returned else result._array
        pullbacks = rule.pullbacks(values, args, kwargs)
        by_keyword = map(self.given_kwargs.get, rule.parameters[len(self.given_args) :])
        inputs, needed = [], []
        for operand, pullback in zip((*self.given_args, *by_keyword), pullbacks, strict=False):
            if pullback and isinstance(operand, Variable) and operand._source:
                inputs.append(operand)
                needed.append(pullback)
        if len(inputs) < self.n_sources:
            raise RuntimeError(
                f"{self.name} has no gradient for one of the Tensors that require it: a setting, "
                "or an item of a list; use detach() on it, or np.stack on the list"
            )

        self.tensors += results
        # An array of unknown origin, such as a converted operand, may share the caller's memory.
        saved = [(self._storage_of(array) or FOREIGN).watch(array) for array in _arrays_in(needed)]
        record(self.name, inputs, [result], lambda grads: _apply(needed, grads[0]), saved)


def _apply(pullbacks: list[Pullback], grad: Any) -> list[Array]:
    return [pullback(grad) for pullback in pullbacks]


def call(func: Callable[..., Any], name: str, *args: Any, **kwargs: Any) -> Any:
    return TensorCall(func, name, args, kwargs).run()
