"""Curves through a lane's points. A curve is built, for a block of lanes, where it is called."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array
from tensorkit.lanes.rules.batched_calls import call_batched, call_now, operand_of
from tensorkit.lanes.rules.call_forms import Bound, bind, kept
from tensorkit.lanes.rules.lane_groups import alone_where, any_in_lane, has_extremes
from tensorkit.lanes.rules.operands import paired
from tensorkit.lanes.rules.scipy import cubics
from tensorkit.lanes.rules.settings import Allowed, OneOf, Settings, flag, number, words
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.table import Func, rule
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.lanes.tracer.values import Traced, lift
from tensorkit.lanes.tracer.vectors import FLOAT, INT

Slopes = Callable[[Array, Array], Array]

# Below this, no slope overflows unless the knots are absurdly close.
_LARGEST_VALUE = 1e150


def _fill(item: object) -> bool:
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


@rule(*(f"scipy.interpolate:{name}" for name in CURVES), last=True, ragged=True, with_func=True)
def _curve(kind: type, /, *args: object, **kwargs: object) -> Any:
    name = kind.__name__
    bound = bind(kind, "x y", {"axis": OneOf([0, -1]), **CURVES[name]}, args, kwargs)
    if len(bound.data) != 2 or any(each.ndim != 1 or each.dtype.kind == "c" for each in bound.data):
        return NotImplemented
    x, y = (each.copy() for each in bound.data)
    slopes = _slopes_of(name, bound.settings)
    if not (x.is_constant or slopes):
        return NotImplemented
    # With these guards SciPy raises for all lanes or for none, even if the curve is never called.
    require((abs(y.astype(FLOAT)) < _LARGEST_VALUE).all(), "draws a curve through NaN or infinity")
    if slopes and not x.is_constant:
        x, y = paired(x, y)
        require(x.size >= (2 if name.startswith(("Cubic", "Pchip")) else 4), "has too few knots")
        knots = x.astype(FLOAT)
        require(np.isfinite(knots).all() & (np.diff(knots) > 0).all(), "has knots out of order")
        call_now(kind, bound.without_data(), *(operand_of(each).sample() for each in (x, y)))
        on_knots = partial(_on_own_knots, kind, bound.without_data(), bound.settings, slopes, x, y)
        return _as_curve(on_knots)
    call_now(kind, bound.without_data(), kept(x), operand_of(y).sample())
    return _as_curve(partial(_on_fixed_knots, bound, kept(x), y))


def _as_curve(at_points: Callable[[Any], Any]) -> Callable[..., Any]:
    def curve(*args: object, **kwargs: object) -> Any:
        if len(args) != 1 or kwargs:
            raise Untraceable("asks a curve for more than its values")
        return at_points(*args)

    return curve


def _slopes_of(name: str, settings: Settings) -> Slopes | None:
    """How the curve's slopes are found, if it is a cubic."""
    if name == "PchipInterpolator":
        return cubics.monotone_slopes
    if settings.get("k", 3) != 3 or settings.get("kind", 3) not in ("cubic", 3):
        return None
    return partial(cubics.spline_slopes, settings.get("bc_type") or "not-a-knot")


def _outside(settings: Settings) -> Array | None:
    """The values below and above the knots, unless the curve is extended."""
    if "fill_value" not in settings:
        return None if settings.get("extrapolate") in (None, True) else np.full(2, np.nan)
    if settings["fill_value"] == "extrapolate":
        return None
    return np.broadcast_to(np.array(settings["fill_value"], FLOAT), 2)


def _on_own_knots(
    kind: type, build: Func, settings: Settings, slopes: Slopes, *operands: ArrayLike
) -> Any:
    """`operands` are the knots, the values and the points. Each may be ragged."""
    fills = _outside(settings)
    refuses = fills is not None and settings.get("bounds_error", False) in (None, True)

    def as_rows(*blocks: Array) -> list[Array]:
        return [block.reshape(len(block), -1).astype(FLOAT) for block in blocks]

    def groups(*blocks: Array) -> Array:
        x, y, points = as_rows(*blocks)
        odd = has_extremes(np.diff(y) / np.diff(x), x, points) | (x.shape[1] < 4)
        outside = any_in_lane((points < x[:, :1]) | (points > x[:, -1:]))
        return alone_where(odd | (refuses & outside))

    def for_block(*blocks: Array) -> Array:
        x, y, points = as_rows(*blocks)
        found = cubics.evaluate(x, y, slopes(np.diff(x), np.diff(y) / np.diff(x)), points)
        if fills is not None:
            found = np.select([points < x[:, :1], points > x[:, -1:]], list(fills), found)
        return found.reshape(blocks[2].shape)

    points = lift(operands[2])
    if points.is_constant and not points.size:  # As in a lane without gaps to fill.
        return lift(np.empty(points.shape))
    if points.dtype.kind == "c":
        raise Untraceable("asks a curve for its values at complex points")
    return call_batched(
        kind, operands, lambda x, y, at: build(x, y)(at), for_block, groups=groups, follows=2
    )


def _on_fixed_knots(bound: Bound, knots: Array, y: Traced, points: ArrayLike) -> Any:
    build, points, settings = bound.without_data(), np.asarray(kept(points)), bound.settings

    def at_points(y: Array, **axis: int) -> Any:
        return build(knots, y, **axis)(points)

    is_linear = settings.get("kind") == "linear" and settings["fill_value"] != "extrapolate"
    if not (is_linear and knots.dtype in (FLOAT, INT) and np.result_type(y.dtype, 1.0) == FLOAT):
        return call_batched(bound.func, [y], at_points, partial(at_points, axis=1))
    # For a vector, but not for a block, `interp1d` calls `np.interp`, which differs at the knots.
    call_now(bound.func, at_points, np.zeros(y.shape))  # It may refuse the points.
    order = np.arange(len(knots)) if settings["assume_sorted"] else knots.argsort(kind="stable")
    below, above = np.broadcast_to(np.array(settings["fill_value"], FLOAT), 2)
    found = np.interp(lift(points.ravel()), lift(knots[order]), y[order], below, above)
    return found.reshape(points.shape).copy()
