"""Running a function of arrays on Tensors: unwrap them, call it, wrap the result, record it."""

import inspect
import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, cast

import numpy as np
from numpy import ndarray

from tensorkit._core.arrays import KERNEL_DTYPES, Array, has_kernel
from tensorkit._core.caches import SMALL_ENTRIES, cached
from tensorkit._core.declarations import Kind, NoGradient, Operation, declarations
from tensorkit._core.devices import check_one_device, is_array, moved, on_gpu
from tensorkit._core.warning_filters import filtering
from tensorkit._kernels import memory
from tensorkit._kernels.tape import caller, record, record_rule, storage_of, watch_all
from tensorkit.autograd import layout
from tensorkit.autograd.derived import Slot, derive, substituted, writes_first_argument
from tensorkit.autograd.rules.registry import GradientRule, Keywords, gradient_of
from tensorkit.autograd.tape import is_recording
from tensorkit.autograd.variable import Variable
from tensorkit.lanes.tracer.table import has_rule
from tensorkit.lanes.tracer.trace import Untraceable

_ALONG_AN_AXIS = (Kind.REDUCTION, Kind.SCAN, Kind.WHOLE_LANE)


def _positional_names(func: Operation) -> tuple[str, ...]:
    if func is np.concatenate:  # It is compiled.
        return "arrays", "axis", "out"
    code = getattr(inspect.unwrap(func), "__code__", None)
    return code.co_varnames[: code.co_argcount] if code else ()


@cached()
def _written_parameter(func: Operation, name: str) -> tuple[str, int | None]:
    """Its name, and its position if it can be given by position."""
    if name == "assign" or writes_first_argument(func):
        return "its first argument", 0
    written = declarations[name].writes if name in declarations else "out"
    positional = _positional_names(func)
    return written, positional.index(written) if written in positional else None


def _uploaded(value: object) -> object:
    return moved(value, "cuda") if isinstance(value, ndarray) else value


class TensorCall:
    """One call of `func`, whose gradient rule goes by `name`.

    `kind` is the class of the results, for when no argument is a Tensor.
    """

    def __init__(
        self,
        func: Operation,
        name: str,
        args: tuple[object, ...],
        kwargs: Keywords,
        kind: type[Variable] = Variable,
    ) -> None:
        self.func, self.name = func, name
        self.given_args, self.given_kwargs = args, kwargs
        self.tensors: list[Variable] = []
        self.operands: list[Variable | Array] = []  # Those, and the other arrays.
        self.n_sources = 0  # How many of the `tensors` require a gradient.
        self.on_host = True
        self.args = list(map(self._unwrap, args))
        self.kwargs = {key: self._unwrap(arg) for key, arg in kwargs.items()} if kwargs else {}
        self.kind = type(self.tensors[0]) if self.tensors else kind
        if not self.on_host:
            check_one_device(
                name, [x._array if isinstance(x, Variable) else x for x in self.operands]
            )

        self.written, position = _written_parameter(func, name)
        self.position = position if position is not None and position < len(args) else None
        target = kwargs.get(self.written) if self.position is None else args[self.position]
        self.targets = target if type(target) is tuple else () if target is None else (target,)

    def _unwrap(self, value: Any) -> Any:
        if isinstance(value, Variable):
            self.tensors.append(value)
            self.operands.append(value)
            self.n_sources += value._source is not None
            value = value._array
        elif isinstance(value, tuple | list | deque):
            return self._unwrap_items(value)
        elif is_array(value):
            self.operands.append(value)
        else:
            return value
        self.on_host &= isinstance(value, ndarray)
        return value

    def _unwrap_items(self, items: Sequence[object]) -> Sequence[object]:
        n_tensors = len(self.tensors)
        unwrapped = list(map(self._unwrap, items))
        if len(self.tensors) == n_tensors:  # No copy: a lane function may append to it.
            return items
        return tuple(unwrapped) if isinstance(items, tuple) else unwrapped

    def needs_gradient(self) -> bool:
        if not (self.n_sources and is_recording()):
            return False
        gradient = gradient_of(self.name)
        return not (isinstance(gradient, NoGradient) and gradient.constant)

    def finish(self, result: object) -> object:
        """`run`, for a call that writes to nothing and whose `result` is computed already."""
        returned = self._wrap(result)
        if self.needs_gradient():
            self._recorder()(returned)
        return returned

    def run(self) -> object:
        return self.run_recorded() if self.needs_gradient() else self.run_unrecorded()

    def run_unrecorded(self) -> object:
        for target in self.targets:
            if isinstance(target, Variable):
                target._before_write()
        return self._wrap(self._evaluate())

    def _evaluate(self) -> object:
        func = partial(self.func, **self.kwargs) if self.kwargs else self.func
        return memory.allocate_with(func, *self.args)

    def _wrap(self, result: Any) -> object:
        if is_array(result):
            return self._wrap_array(result)
        if isinstance(result, np.generic):
            array = memory.allocate_with(np.asarray, result)
            return self.kind._wrap(array) if has_kernel(array) else result
        if isinstance(result, tuple | list):
            rebuild = getattr(result, "_make", type(result))
            return rebuild([self._wrap(item) for item in result])
        return result

    def _wrap_array(self, result: Array) -> object:
        for target in self.targets:
            if result is (target._array if isinstance(target, Variable) else target):
                return target
        storage = storage_of(result, self.operands)
        if has_kernel(result) or (on_gpu(result) and result.dtype in KERNEL_DTYPES):
            return self.kind._wrap(result, storage)
        if storage:
            storage.expose()
        return result

    def _recorder(self) -> Callable[[object], None]:
        """What puts the call on the tape once it has run. It raises if there is no gradient."""
        rule = gradient_of(self.name)
        if isinstance(rule, NoGradient):
            self._refuse(rule.reason)
        if isinstance(rule, GradientRule) and rule.takes(len(self.args), self.kwargs):
            return partial(self._record_by_rule, rule, *rule.arguments(self.args, self.kwargs))
        return self._derived_recorder()

    def run_recorded(self) -> object:
        recorder = self._recorder()
        if not self.targets:
            returned = self._wrap(self._evaluate())
            recorder(returned)
            return returned
        parameters = _positional_names(self.func)
        dtype = (dict(zip(parameters, self.args, strict=False)) | self.kwargs).get("dtype")
        if dtype is not None and np.dtype(dtype).kind != "f":  # Even if the target holds floats.
            raise RuntimeError(f"{self.name} has no gradient when it computes in {np.dtype(dtype)}")
        target, copy = self._redirect_write()
        returned, result = self._evaluate(), self.kind._wrap(copy)
        recorder(result)
        target._replace_with(result)
        return None if returned is None else target

    def _redirect_write(self) -> tuple[Variable, Array]:
        """Have the function write to a copy of its target, so that saved values stay intact."""
        (target,) = self.targets
        if not isinstance(target, Variable):
            raise RuntimeError(
                f"{self.name} has no gradient when it writes to {self.written}, which is not a "
                "Tensor"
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

    def _results(self, returned: object) -> list[Variable]:
        results: list[Any] = list(returned) if isinstance(returned, tuple | list) else [returned]
        for result in results:
            if not isinstance(result, Variable):
                raise TypeError(
                    f"{self.name} has no gradient for a result of type {type(result).__name__} "
                    f"and dtype {getattr(result, 'dtype', 'object')}"
                )
        return results

    def _record_by_rule(
        self, rule: GradientRule, args: list[object], kwargs: Keywords, returned: object
    ) -> None:
        """Of several results, such as values and their indices, the first has the gradient."""
        results = self._results(returned)
        values = results[0]._array
        if values.dtype.kind != "f":
            return
        if not self.on_host:  # An operand that was given as a list is still on the host.
            args = list(map(_uploaded, args))
            kwargs = {key: _uploaded(arg) for key, arg in kwargs.items()}
        try:
            several = len(results) > 1 and tuple([each._array for each in results])
            pullbacks = rule.function(several or values, *args, **kwargs)
        except Untraceable:
            return self._derived_recorder()(returned)
        by_keyword = map(self.given_kwargs.get, rule.parameters[len(self.given_args) :])
        given, owners = (*self.given_args, *by_keyword), (*self.operands, *results)
        if type(pullbacks) is list:  # One for each item of the first argument.
            given, pullbacks = tuple(cast(Sequence[object], given[0])), tuple(pullbacks)
        if not record_rule(self.name, given, pullbacks, self.n_sources, owners, results[0]):
            self._derived_recorder()(returned)  # A Tensor is a setting, or is in a list.

    def _derived_recorder(self) -> Callable[[object], None]:
        """Trace the call before it runs, so that one which is refused has written nothing."""
        inputs: list[Variable] = []

        def slot(value: object) -> object:
            if not isinstance(value, Variable):
                return value
            if not value._source:
                return value._array
            inputs.append(value)
            return Slot(len(inputs) - 1, value._array.shape)

        args, kwargs = list(self.given_args), dict(self.given_kwargs)
        if self.written == "out":
            kwargs.pop("out", None)
            args = [None if i == self.position else arg for i, arg in enumerate(args)]
        args, kwargs = substituted(args, slot), {k: substituted(v, slot) for k, v in kwargs.items()}
        wanted = [tensor._array for tensor in inputs]
        declared = declarations.get(self.name)
        func = (declared and declared.numpy) or self.func
        has_lanes = declared.kind in _ALONG_AN_AXIS if declared else func is np.diff
        try:
            derivation = derive(func, args, kwargs, wanted, has_lanes)
        except Untraceable as refusal:
            # A reduction of too few values has no trace. Its result is NaN, or else constant.
            if has_lanes and not (np.isfinite(result := self._rehearse()).any() and wanted[0].size):
                return partial(self._record_slope, inputs, math.nan if result.size else 0)
            self._refuse(f"there is no rule for it, and traced as a lane function it {refusal}")
        # A trace of one lane is checked against the result, unless it surely holds for every lane:
        # the operation is declared to work along an axis, on one array, and the trace has no guard.
        is_alone = len(self.operands) - len(self.targets) == 1 and not derivation.recording.guarded
        is_sure = not derivation.along_axis or (has_lanes and is_alone)

        def recorder(returned: object) -> None:
            results = self._results(returned)
            if not (is_sure or (len(results) == 1 and derivation.gives(results[0]._array))):
                self._refuse("there is no rule for it, and its trace gives other values")
            saved = watch_all(derivation.needed, self.operands)
            record(self.name, inputs, results, derivation.pull_back, saved)

        return recorder

    def _record_slope(self, inputs: list[Variable], slope: float, returned: object) -> None:
        """Give every element of the `inputs` the gradient `slope`."""
        grads = [np.full_like(tensor._array, slope) for tensor in inputs]
        record(self.name, inputs, self._results(returned), lambda _: [g.copy() for g in grads], [])

    def _rehearse(self) -> Any:
        """Make the call on copies, without its warnings."""
        copied = partial(substituted, replace=lambda x: cast(Array, x).copy() if is_array(x) else x)
        with filtering("ignore"):
            return self.func(*copied(self.args), **{k: copied(v) for k, v in self.kwargs.items()})

    def _refuse(self, reason: str) -> NoReturn:
        """A mistake in the call, such as an unknown keyword, raises its own error instead."""
        if self.name in declarations:
            inspect.signature(self.func).bind(*self.args, **self.kwargs)
        if has_rule(self.func):  # Such a function has no effects, so it is safe to try.
            self._rehearse()
        blames_keywords = self.kwargs and not isinstance(gradient_of(self.name), NoGradient)
        given = f" when given {', '.join(self.kwargs)}" if blames_keywords else ""
        raise RuntimeError(
            f"{self.name} has no gradient{given}: {reason}. "
            "To treat an operand, a setting or an item of a list as a constant, detach() it"
        )


@cached(SMALL_ENTRIES)
def _plain_rule(func: Operation, name: str, n_args: int, *keywords: str) -> GradientRule | None:
    """The rule for such a call, if it writes to nothing and the rule takes it as it is."""
    rule, position = gradient_of(name), _written_parameter(func, name)[1]
    if isinstance(rule, GradientRule) and (position is None or position >= n_args):
        return rule if rule.takes(n_args, keywords) and rule.unread.isdisjoint(keywords) else None
    return None


# ``call(func, name, *args, **kwargs)`` runs `func` on Tensors, by the shortest way.
call = caller(_plain_rule, TensorCall, is_recording, Untraceable)
