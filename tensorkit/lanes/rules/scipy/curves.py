"""Curves through a lane's points. A curve is built, for a block of lanes, where it is called."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.rules.batched_calls import call_batched, call_now, operand_of
from tensorkit.lanes.rules.forms import Allowed, Bound, OneOf, bind, flag, kept, number, words
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.values import lift
from tensorkit.lanes.tracer.vectors import FLOAT, INT

# Below this, no slope overflows unless the knots are absurdly close.
_LARGEST_VALUE = 1e150


def _fill(item: Any) -> bool:
    return number(item) or (type(item) is tuple and len(item) == 2 and all(map(number, item)))


_END_CONDITIONS = words("not-a-knot natural clamped")

# Not Akima's, which judges each lane's slopes against the largest in the whole block.
CURVES: dict[str, Mapping[str, Allowed]] = {
    "CubicSpline": {"bc_type": _END_CONDITIONS, "extrapolate": flag},
    "PchipInterpolator": {"extrapolate": flag},
    "make_interp_spline": {"k": OneOf([0, 1, 2, 3, 5]), "bc_type": _END_CONDITIONS},
    "interp1d": {
        "kind": OneOf([*"nearest previous next zero slinear quadratic cubic".split(), 1, 2, 3]),
        "bounds_error": flag,
        "fill_value": words("extrapolate", _fill),
        "assume_sorted": flag,
    },
}


def _curve(name: str, /, *args: Any, **kwargs: Any) -> Any:
    kind = getattr(sys.modules["scipy.interpolate"], name)
    bound = bind(kind, "x y", {"axis": OneOf([0, -1]), **CURVES[name]}, args, kwargs)
    if len(bound.data) != 2 or any(each.ndim != 1 or each.dtype.kind == "c" for each in bound.data):
        return NotImplemented
    x, y = (each.copy() for each in bound.data)
    if not x.is_constant:
        return NotImplemented
    # With these guards SciPy raises for all lanes or for none, even if the curve is never called.
    require(abs(y.astype(FLOAT)) < _LARGEST_VALUE, "draws a curve through NaN or infinity")
    call_now(kind, bound.without_data(), kept(x), operand_of(y).sample())
    return partial(_on_fixed_knots, bound, kept(x), y)


def _on_fixed_knots(bound: Bound, knots: Array, y: Any, points: Any) -> Any:
    build, points = bound.without_data(), np.asarray(kept(points))

    def for_lane(y: Array) -> Any:
        return build(knots, y)(points)

    def for_block(y: Array) -> Any:
        return build(knots, y, axis=1)(points)

    if _is_numpys_interp(bound.settings, knots, y):
        return _interp(bound, for_lane, knots, y, points)
    return call_batched(bound.func, [y], for_lane, for_block)


def _is_numpys_interp(settings: Mapping[str, Any], knots: Array, y: Any) -> bool:
    """When `interp1d` has other code for a vector, which differs at the knots."""
    if settings.get("kind") != "linear" or settings["fill_value"] == "extrapolate":
        return False
    return knots.dtype in (FLOAT, INT) and np.result_type(y.dtype, 1.0) == FLOAT


def _interp(
    bound: Bound, for_lane: Callable[[Array], Any], knots: Array, y: Any, points: Array
) -> Any:
    call_now(bound.func, for_lane, np.zeros(y.shape))  # It may refuse the points.
    order = (
        np.arange(len(knots)) if bound.settings["assume_sorted"] else knots.argsort(kind="stable")
    )
    below, above = np.broadcast_to(np.array(bound.settings["fill_value"], FLOAT), 2)
    found = np.interp(lift(points.ravel()), lift(knots[order]), y[order], below, above)
    return found.reshape(points.shape).copy()


for _name in CURVES:
    rule(f"scipy.interpolate:{_name}", last=True)(partial(_curve, _name))
