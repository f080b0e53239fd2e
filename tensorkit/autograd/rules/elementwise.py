"""Rules for functions of single elements, shared by Tensors and the steps of a lane graph.

A function has one formula per operand, in NumPy. A formula takes `g`, the gradient of the result,
and then by name what it needs of the result `y` and the operands `x1` (or `x`), `x2` and `x3`.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeAlias, cast

import numpy as np

from tensorkit._core.arrays import Array, has_kernel, suits_engine
from tensorkit._core.caches import cached
from tensorkit.autograd.absorbing import chained, zeros_absorb
from tensorkit.autograd.layout import FEW_TO_FUSE
from tensorkit.autograd.rules.registry import Pullback, Pullbacks, defvjp
from tensorkit.lanes.rules.differentiable import passes_high, passes_low
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.ops.elementwise import map_elements

Formula: TypeAlias = Callable[..., Array]
Bound: TypeAlias = Array | float | None

_POSITIONS = {"y": 0, "x": 1, "x1": 1, "x2": 2, "x3": 3}


def flat(g: Array) -> Array:
    return np.zeros_like(g)


def _same(g: Array) -> Array:
    return g


def _chosen(g: Array, x: Array, other: Array, loses: np.ufunc) -> Array:
    """The share of `x` in a maximum or minimum: half where the two tie, and all if it is NaN."""
    is_out = loses(x, other) | (np.isnan(other) & ~np.isnan(x))
    return np.where(is_out, 0, np.where(x == other, g / 2, g))


def _extreme(loses: np.ufunc) -> tuple[Formula, Formula]:
    return lambda g, x1, x2: _chosen(g, x1, x2, loses), lambda g, x1, x2: _chosen(g, x2, x1, loses)


def _share(g: Array, y: Array, x: Array, other: Array) -> Array:
    return np.where(x == y, np.where(x == other, g / 2, g), 0)


def _ratio(x: Array, norm: Array) -> Array:
    """Zero at the kink of a norm."""
    return x / np.where(norm == 0, 1, norm)


def _of_base(g: Array, x1: Array, x2: Array | float) -> Array:
    if isinstance(x2, int | float):
        return g * x2 * x1 ** (x2 - 1 if x2 else 0)
    exponent = x2.astype(g.dtype, copy=False)
    return cast(Array, g * exponent * x1 ** np.where(exponent == 0, 0, exponent - 1))


def _bell(x: Array) -> Array:
    return cast(Array, np.exp(-x * x) * (2 / math.sqrt(math.pi)))


_BY_NAMES: dict[str, Formula | tuple[Formula, ...]] = {
    # Arithmetic
    "add": (_same, _same),
    "subtract": (_same, lambda g: -g),
    "multiply": (lambda g, x2: g * x2, lambda g, x1: g * x1),
    "divide": (lambda g, x2: g / x2, lambda g, y, x2: -(g / x2 * y)),
    "remainder": (_same, lambda g, x1, x2: -g * (x1 // x2)),
    "fmod": (_same, lambda g, y, x1, x2: -g * np.rint((x1 - y) / x2)),
    "power float_power": (
        _of_base,
        lambda g, y, x1: g * y * np.log(np.where(x1 == 0, 1, x1).astype(y.dtype)),
    ),
    "hypot": (
        lambda g, y, x1: g * _ratio(x1, y),
        lambda g, y, x2: g * _ratio(x2, y),
    ),
    "positive conjugate": _same,
    "negative": lambda g: -g,
    "square": lambda g, x: 2 * g * x,
    "sqrt": lambda g, y: g / (2 * y),
    "cbrt": lambda g, y: g / (3 * y * y),
    "reciprocal": lambda g, y: -g * y * y,
    # Piecewise
    "sign floor ceil trunc rint": flat,
    "floor_divide": (flat, flat),
    "absolute fabs": lambda g, x: np.where(x > 0, g, np.where(x < 0, -g, x)),
    "copysign": (lambda g, y, x1: g * np.sign(x1) * np.sign(y), flat),
    "relu": lambda g, y: g * (y != 0),
    "maximum": _extreme(np.less),
    "minimum": _extreme(np.greater),
    "fmax fmin": (
        lambda g, y, x1, x2: _share(g, y, x1, x2),
        lambda g, y, x1, x2: _share(g, y, x2, x1),
    ),
    "where": (flat, lambda g, x1: np.where(x1, g, 0), lambda g, x1: np.where(x1, 0, g)),
    "clip": (
        lambda g, x1, x2, x3: np.where(passes_low(x1, x2) | passes_high(x1, x2, x3), 0, g),
        lambda g, x1, x2, x3: np.where(passes_low(x1, x2) & ~passes_high(x1, x2, x3), g, 0),
        lambda g, x1, x2, x3: np.where(passes_high(x1, x2, x3), g, 0),
    ),
    # Exponentials and logarithms
    "exp": lambda g, y: g * y,
    "exp2": lambda g, y: g * y * math.log(2),
    "expm1": lambda g, x: g * np.exp(x),
    "log": lambda g, x: g / x,
    "log2": lambda g, x: g / (x * math.log(2)),
    "log10": lambda g, x: g / (x * math.log(10)),
    "log1p": lambda g, x: g / (1 + x),
    "logaddexp": (lambda g, y, x1: g * np.exp(x1 - y), lambda g, y, x2: g * np.exp(x2 - y)),
    "sigmoid expit": lambda g, y: g * y * (1 - y),
    # Angles
    "degrees rad2deg": lambda g: np.degrees(g),
    "radians deg2rad": lambda g: np.radians(g),
    "sin": lambda g, x: g * np.cos(x),
    "cos": lambda g, x: -g * np.sin(x),
    "tan": lambda g, y: g * (1 + y * y),
    "arcsin": lambda g, x: g / np.sqrt((1 - x) * (1 + x)),
    "arccos": lambda g, x: -g / np.sqrt((1 - x) * (1 + x)),
    "arctan": lambda g, x: g / (1 + x * x),
    "arctan2": (
        lambda g, x1, x2: g * (x2 / np.hypot(x1, x2)) / np.hypot(x1, x2),
        lambda g, x1, x2: -g * (x1 / np.hypot(x1, x2)) / np.hypot(x1, x2),
    ),
    "sinh": lambda g, x: g * np.cosh(x),
    "cosh": lambda g, x: g * np.sinh(x),
    "tanh": lambda g, y: g * (1 - y * y),
    "arcsinh": lambda g, x: g / np.hypot(x, 1),
    "arccosh": lambda g, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda g, x: g / ((1 - x) * (1 + x)),
    # scipy.special
    "erf": lambda g, x: g * _bell(x),
    "erfc": lambda g, x: -g * _bell(x),
    "ndtr": lambda g, x: g * _bell(x / math.sqrt(2)) / math.sqrt(8),
    "logit": lambda g, x: g / (x * (1 - x)),
    "log_expit": lambda g, y: -g * np.expm1(y),
    "entr": lambda g, x: -g * (1 + np.log(x)),
    "xlogy": (
        lambda g, x2: g * np.log(np.add(x2, 0, dtype=g.dtype)),
        lambda g, x1, x2: g * x1 / np.where(x1 == 0, 1, x2),
    ),
}

FORMULAS: dict[str, tuple[Formula, ...]] = {
    name: formulas if isinstance(formulas, tuple) else (formulas,)
    for names, formulas in _BY_NAMES.items()
    for name in names.split()
}


@cached()
def _needs(formula: Formula) -> list[int]:
    code = formula.__code__
    return [_POSITIONS[name] for name in code.co_varnames[1 : code.co_argcount]]


def pullback_of(values: Sequence[Array | float], formula: Formula) -> Pullback:
    """`values` are the result and the operands. It keeps only those that `formula` names."""
    if not (needs := _needs(formula)):
        return formula
    needed = list(map(values.__getitem__, needs))
    return lambda g: _evaluate(formula, g, needed)


def _evaluate(formula: Formula, g: Array, values: Sequence[Array | float]) -> Array:
    """``formula(g, *values)``, in one pass if that pays."""
    if suits_engine(g, FEW_TO_FUSE) and not zeros_absorb():
        arrays = [
            cast(Array, np.array(x, g.dtype) if type(x) in (int, float) else x) for x in values
        ]
        if all(map(has_kernel, arrays)):
            with suppress(Untraceable):
                return map_elements(formula, [g, *arrays], None)
    return chained(formula, g, *values)


def _rule(formulas: Sequence[Formula], y: Array, *operands: Array | float) -> Pullbacks:
    return tuple(map(partial(pullback_of, (y, *operands)), formulas))


def _rule_of_constant_slopes(formulas: Pullbacks, y: Array, *operands: Array | float) -> Pullbacks:
    return formulas


for _name in FORMULAS.keys() - {"clip"}:
    _function = _rule if any(map(_needs, FORMULAS[_name])) else _rule_of_constant_slopes
    defvjp(_name, n_operands=None)(partial(_function, FORMULAS[_name]))


@defvjp("clip", n_operands=6)
def _clip(
    y: Array,
    a: Array,
    a_min: Bound = None,
    a_max: Bound = None,
    out: object = None,
    min: Bound = None,
    max: Bound = None,
) -> Pullbacks:
    """Each bound has two names, of which NumPy lets a call use one."""
    low = next(bound for bound in (a_min, min, -math.inf) if bound is not None)
    high = next(bound for bound in (a_max, max, math.inf) if bound is not None)
    of_a, *of_bounds = _rule(FORMULAS["clip"], y, a, low, high)
    return of_a, *of_bounds, None, *of_bounds


@defvjp("round")
def _round(y: Array, a: Array, decimals: int = 0) -> Pullback:
    return flat
