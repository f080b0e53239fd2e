"""The gradient rules that are written out. Any other gradient is `derived` from a trace.

A rule goes by the name of its operation, and serves NumPy's function of that name too. It takes
the result and then the operation's own arguments, as arrays, and returns a pullback for each
leading argument (None for one that has no gradient). A pullback maps the result's gradient to the
argument's; the tape undoes broadcasting and fixes the dtype. If the first argument is a list of
arrays, the rule returns a list, with a pullback for each of them.

- Leave out the parameters that the rule does not account for. A call that gives one is
  traced instead, as is one for which the rule raises `Untraceable`.
- Every array that a pullback closes over is kept until `backward`, and checked for overwriting.
  So close over a shape where a shape will do.
- Use only our operations, and NumPy functions that dispatch on their arguments.
- Multiply by data through `absorbing`.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tensorkit._core.arrays import Array, as_array
from tensorkit._core.declarations import NoGradient, Operation, declarations
from tensorkit._core.devices import on_gpu

Pullback: TypeAlias = Callable[[Array], Any]  # It returns an array or a `SparseGradient`.
Pullbacks: TypeAlias = tuple[Pullback | None, ...]
RuleFunction: TypeAlias = Callable[..., Pullback | Pullbacks | list[Pullback]]
Keywords: TypeAlias = dict[str, object]

_Function = TypeVar("_Function", bound=RuleFunction)

# A rule need not list these keywords, which change nothing in the gradient.
_IMMATERIAL = frozenset({"out", "dtype", "casting"})


def _as_operand(value: Any) -> object:
    """Python numbers stay as they are, so that they promote weakly."""
    if type(value) is np.ndarray or value is None or isinstance(value, int | float):
        return value
    return value if on_gpu(value) else as_array(value)


def _as_setting(value: Any) -> object:
    """Copies lists, which may change later, and converts NumPy's integers, which may overflow."""
    if isinstance(value, np.integer):
        return int(value)
    return type(value)(map(_as_setting, value)) if type(value) in (tuple, list) else value


class GradientRule:
    """`function`, whose first `n_operands` arguments after the result are arrays."""

    def __init__(self, function: RuleFunction, n_operands: int | None) -> None:
        _, *parameters = inspect.signature(function).parameters.values()
        self.function, self.n_operands = function, n_operands
        self.parameters = tuple(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD)
        self.keywords = frozenset(p.name for p in parameters) | _IMMATERIAL
        self.unread = _IMMATERIAL - {p.name for p in parameters}
        self.takes_more = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self.takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters)

    def takes(self, n_args: int, keywords: Iterable[str]) -> bool:
        fits = n_args <= len(self.parameters) or self.takes_more
        return fits and (self.takes_any_keyword or self.keywords.issuperset(keywords))

    def arguments(self, args: list[object], kwargs: Keywords) -> tuple[list[object], Keywords]:
        """The operation's arguments as the rule takes them."""
        operands = self.parameters[: self.n_operands]
        n = len(args) if self.n_operands is None else self.n_operands
        return [*map(_as_operand, args[:n]), *map(_as_setting, args[n:])], {
            key: _as_operand(value) if key in operands else _as_setting(value)
            for key, value in kwargs.items()
            if key not in self.unread
        }


RULES: dict[str, GradientRule] = {}


def defvjp(
    *operations: Operation | str, n_operands: int | None = 1
) -> Callable[[_Function], _Function]:
    """Register the rule of our `operations`, and of NumPy's functions by name.

    With `n_operands` None, every argument is an operand.
    """

    def register(function: _Function) -> _Function:
        for name in (each if isinstance(each, str) else each.__name__ for each in operations):
            RULES[name] = GradientRule(function, n_operands)
            if name in declarations:
                declarations[name].attach_gradient(RULES[name])
        return function

    return register


# NumPy's functions that return indices, counts or bools, or that do not read the values.
_CONSTANT = dict.fromkeys(
    """nanargmin nanargmax argpartition argwhere nonzero flatnonzero count_nonzero searchsorted
    digitize equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit
    logical_and logical_or logical_not logical_xor isclose allclose array_equal array_equiv shape
    ndim size result_type common_type iscomplex isreal iscomplexobj isrealobj empty_like zeros_like
    ones_like shares_memory may_share_memory""".split(),
    NoGradient("its result does not vary smoothly with the values", constant=True),
)


def gradient_of(name: str) -> object:
    """The function's `GradientRule`, its `NoGradient`, or None if its gradient is to be derived."""
    if name in declarations:
        return declarations[name].gradient
    return RULES.get(name) or _CONSTANT.get(name)
