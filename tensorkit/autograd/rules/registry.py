"""The table of gradient rules, and of the operations that have none.

A rule goes by the name of its operation, and serves NumPy's function of that name too. It takes
the result and then the operation's own arguments, as arrays, and returns a pullback for each
leading argument (None for one that has no gradient). A pullback maps the result's gradient to the
argument's; the tape undoes broadcasting and fixes the dtype.

- Leave out the parameters that the rule does not account for. A call that gives one is refused.
- Every array that a pullback closes over is kept until `backward`, and checked for overwriting.
  So close over a shape where a shape will do.
- Use only our operations, and NumPy functions that dispatch on their arguments.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tensorkit._core.arrays import Array, as_array
from tensorkit._core.devices import on_gpu

Pullback: TypeAlias = Callable[[Array], Any]
Pullbacks: TypeAlias = tuple[Pullback | None, ...]

_Function = TypeVar("_Function", bound=Callable[..., Pullback | Pullbacks])

# A rule need not list these keywords, which change nothing in the gradient.
_IMMATERIAL = frozenset({"out", "dtype", "casting"})


def _as_operand(value: Any) -> Any:
    """Python numbers stay as they are, so that they promote weakly."""
    if type(value) is np.ndarray or value is None or isinstance(value, int | float):
        return value
    return value if on_gpu(value) else as_array(value)


def _as_setting(value: Any) -> Any:
    """Safe from later changes to a list, and from the wrapping of NumPy's integers."""
    if isinstance(value, np.integer):
        return int(value)
    return type(value)(map(_as_setting, value)) if type(value) in (tuple, list) else value


class Rule:
    """`function`, whose first `n_operands` arguments after the result are arrays."""

    def __init__(self, name: str, function: Callable[..., Any], n_operands: int | None) -> None:
        _, *parameters = inspect.signature(function).parameters.values()
        self.name, self.function, self.n_operands = name, function, n_operands
        self.parameters = tuple(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD)
        self.keywords = frozenset(p.name for p in parameters if p.kind is not p.VAR_POSITIONAL)
        self.is_variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)

    def arguments(
        self, args: list[Any], kwargs: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The operation's arguments as the rule takes them, unless it lacks one."""
        if kwargs and (unknown := kwargs.keys() - self.keywords - _IMMATERIAL):
            raise RuntimeError(f"{self.name} has no gradient when given {', '.join(unknown)}")
        if len(args) > len(self.parameters) and not self.is_variadic:
            raise RuntimeError(
                f"{self.name} has no gradient when given more than {', '.join(self.parameters)}"
            )
        operands = self.parameters[: self.n_operands]
        n = len(args) if self.n_operands is None else self.n_operands
        return [*map(_as_operand, args[:n]), *map(_as_setting, args[n:])], {
            key: _as_operand(value) if key in operands else _as_setting(value)
            for key, value in kwargs.items()
            if key in self.keywords
        }

    def pullbacks(self, result: Any, args: list[Any], kwargs: dict[str, Any]) -> Pullbacks:
        found = self.function(result, *args, **kwargs)
        return found if isinstance(found, tuple) else (found,)


RULES: dict[str, Rule] = {}


def defvjp(*names: str, n_operands: int | None = 1) -> Callable[[_Function], _Function]:
    """Register the rule of the operations `names`. With None, every argument is an operand."""

    def register(function: _Function) -> _Function:
        RULES.update({name: Rule(name, function, n_operands) for name in names})
        return function

    return register


def _because(reason: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), reason)


# These run on any Tensor, and their results do not require a gradient.
CONSTANT = {
    **_because(
        "it returns indices, counts or ranks",
        "argmin argmax argsort rankdata nanargmin nanargmax argpartition argwhere nonzero "
        "flatnonzero count_nonzero searchsorted digitize",
    ),
    **_because(
        "it returns bools",
        "any all equal not_equal less less_equal greater greater_equal isnan isinf isfinite "
        "signbit logical_and logical_or logical_not logical_xor isclose allclose array_equal",
    ),
    **_because(
        "it does not read the values",
        "explain shape ndim size result_type iscomplexobj isrealobj empty_like zeros_like "
        "ones_like shares_memory may_share_memory",
    ),
}

# These refuse a Tensor that requires a gradient.
REFUSED = {
    **_because("it works by writing to its operands; use map_lanes", "dim_apply2 dim_apply3"),
    **_because("the most common value jumps when one of its copies moves", "mode"),
}


def find_rule(name: str) -> Rule:
    if name not in RULES:
        reason = REFUSED.get(name, "there is no rule for it")
        raise RuntimeError(
            f"{name} has no gradient: {reason}. To treat its operands as constants, detach() them"
        )
    return RULES[name]
