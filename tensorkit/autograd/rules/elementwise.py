"""Rules for functions of single elements. `g` is the gradient of the result `y`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.autograd.rules.axes import quotient_or_zero
from tensorkit.autograd.rules.registry import Pullback, Pullbacks, defvjp
from tensorkit.lanes.named import run_named
from tensorkit.ops._along import suits_engine
from tensorkit.ops.elementwise import divide, multiply

# Below this many elements, NumPy's separate passes are quicker than starting the lane engine.
_FEW_TO_FUSE = 1 << 15


def _fused(formula: Callable[[Array, Array], Array], g: Array, y: Array) -> Array:
    """``formula(g, y)`` in one pass."""
    if not (suits_engine(g, _FEW_TO_FUSE) and suits_engine(y, _FEW_TO_FUSE)):
        return formula(g, y)
    lanes = [g.reshape(-1), y.reshape(-1)]
    return run_named(formula, lanes, 0)[0].reshape(y.shape)


def _of_relu(g: Array, y: Array) -> Array:
    return np.where(y <= 0, 0, g)


def _of_sigmoid(g: Array, y: Array) -> Any:
    return g * y * (1 - y)


def _of_tanh(g: Array, y: Array) -> Any:
    return g * (1 - y * y)


def _same(g: Array) -> Array:
    return g


def _only_where(condition: Any, g: Array) -> Array:
    return np.where(condition, g, 0)


def _chosen(g: Array, x: Any, other: Any, loses: Callable[[Any, Any], Any]) -> Array:
    """The share of `x` in a maximum or minimum: half where the two tie, and all if it is NaN."""
    is_out = loses(x, other) | (np.isnan(other) & ~np.isnan(x))
    return np.where(is_out, 0, np.where(x == other, g / 2, g))


def _power_of_base(g: Array, base: Array, exponent: Any) -> Any:
    if isinstance(exponent, int | float):
        return g * exponent * base ** (exponent - 1 if exponent else 0)
    exponent = exponent.astype(g.dtype, copy=False)
    return g * exponent * base ** np.where(exponent == 0, 0, exponent - 1)


def _power_of_exponent(g: Array, y: Array, base: Any) -> Any:
    return g * y * np.log(np.where(base == 0, 1, base), dtype=y.dtype)


_RULES: dict[str, Callable[..., Any]] = {
    "add": lambda y, x1, x2: (_same, _same),
    "subtract": lambda y, x1, x2: (_same, lambda g: -g),
    "multiply": lambda y, x1, x2: (lambda g: multiply(g, x2), lambda g: multiply(g, x1)),
    "divide": lambda y, x1, x2: (
        lambda g: divide(g, x2),
        lambda g: multiply(g, divide(y, np.negative(x2, dtype=y.dtype))),
    ),
    "remainder": lambda y, x1, x2: (_same, lambda g: -g * (x1 // x2)),
    "floor_divide": lambda y, x1, x2: (np.zeros_like, np.zeros_like),
    "power": lambda y, x1, x2: (
        lambda g: _power_of_base(g, x1, x2),
        lambda g: _power_of_exponent(g, y, x1),
    ),
    "maximum": lambda y, x1, x2: (
        lambda g: _chosen(g, x1, x2, np.less),
        lambda g: _chosen(g, x2, x1, np.less),
    ),
    "minimum": lambda y, x1, x2: (
        lambda g: _chosen(g, x1, x2, np.greater),
        lambda g: _chosen(g, x2, x1, np.greater),
    ),
    "hypot": lambda y, x1, x2: (
        lambda g: g * quotient_or_zero(x1, y),
        lambda g: g * quotient_or_zero(x2, y),
    ),
    "arctan2": lambda y, x1, x2: (
        lambda g: g * (x2 / np.hypot(x1, x2)) / np.hypot(x1, x2),
        lambda g: -g * (x1 / np.hypot(x1, x2)) / np.hypot(x1, x2),
    ),
    "logaddexp": lambda y, x1, x2: (lambda g: g * np.exp(x1 - y), lambda g: g * np.exp(x2 - y)),
    "where": lambda y, condition, x1, x2: (
        np.zeros_like,
        lambda g: _only_where(condition, g),
        lambda g: np.where(condition, 0, g),
    ),
    "positive copy": lambda y, x: _same,
    "negative": lambda y, x: lambda g: -g,
    "absolute fabs": lambda y, x: lambda g: g * np.sign(x),
    "sign floor ceil trunc rint": lambda y, x: np.zeros_like,
    "square": lambda y, x: lambda g: 2 * g * x,
    "sqrt": lambda y, x: lambda g: g / (2 * y),
    "cbrt": lambda y, x: lambda g: g / (3 * y * y),
    "reciprocal": lambda y, x: lambda g: -g * y * y,
    "exp": lambda y, x: lambda g: multiply(g, y),
    "exp2": lambda y, x: lambda g: g * y * math.log(2),
    "expm1": lambda y, x: lambda g: g * np.exp(x),
    "log": lambda y, x: lambda g: divide(g, x),
    "log2": lambda y, x: lambda g: g / (x * math.log(2)),
    "log10": lambda y, x: lambda g: g / (x * math.log(10)),
    "log1p": lambda y, x: lambda g: g / (1 + x),
    "sin": lambda y, x: lambda g: g * np.cos(x),
    "cos": lambda y, x: lambda g: -g * np.sin(x),
    "tan": lambda y, x: lambda g: g * (1 + y * y),
    "arcsin": lambda y, x: lambda g: g / np.sqrt((1 - x) * (1 + x)),
    "arccos": lambda y, x: lambda g: -g / np.sqrt((1 - x) * (1 + x)),
    "arctan": lambda y, x: lambda g: g / (1 + x * x),
    "sinh": lambda y, x: lambda g: g * np.cosh(x),
    "cosh": lambda y, x: lambda g: g * np.sinh(x),
    "tanh": lambda y, x: lambda g: _fused(_of_tanh, g, y),
    "arcsinh": lambda y, x: lambda g: g / np.hypot(x, 1),
    "arccosh": lambda y, x: lambda g: g / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda y, x: lambda g: g / ((1 - x) * (1 + x)),
    "sigmoid": lambda y, x: lambda g: _fused(_of_sigmoid, g, y),
    "relu": lambda y, x: lambda g: _fused(_of_relu, g, y),
}

for _names, _rule in _RULES.items():
    defvjp(*_names.split(), n_operands=None)(_rule)


@defvjp("round")
def _round(y: Array, a: Array, decimals: int = 0) -> Pullback:
    return np.zeros_like


@defvjp("clip", n_operands=3)
def _clip(y: Array, a: Any, a_min: Any = None, a_max: Any = None) -> Pullbacks:
    low = -math.inf if a_min is None else a_min
    high = math.inf if a_max is None else a_max
    return (
        lambda g: np.where((a < low) | (a > high), 0, g),
        lambda g: _only_where((a < low) & (low <= high), g),
        lambda g: _only_where((a > high) | ((a < low) & (low > high)), g),
    )
