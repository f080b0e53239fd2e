"""Padding, differences, integrals and interpolation along a vector, by NumPy's arithmetic."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from tensorkit._core.axes import Axis
from tensorkit.lanes.graph.primitives import NUMPY_FUSES
from tensorkit.lanes.rules.numpy.creation import stored
from tensorkit.lanes.rules.numpy.indexing import gather, search
from tensorkit.lanes.rules.operands import DTypeArg, as_dtype, as_operand, common_dtype, paired
from tensorkit.lanes.tracer.estimates import close, estimate
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import reveal, varies
from tensorkit.lanes.tracer.ragged import Ragged, first_of, same_count
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.trace import Untraceable, current_trace, quietly
from tensorkit.lanes.tracer.values import Lifted, Traced, TracedScalar, array_of, lift, result_of
from tensorkit.lanes.tracer.vectors import FLOAT, INT, joined, repeated, section, selected

_LONGEST_VARYING_RANGE = 1 << 12


def _pair(setting: Any) -> tuple[Any, Any]:
    """A setting of `np.pad` for a vector, as (before, after)."""
    while isinstance(setting, list | tuple) and len(setting) == 1:
        (setting,) = setting
    before, after = setting if np.ndim(setting) else (setting, setting)
    return before, after


@rule(np.pad)
def _pad(array: Lifted, pad_width: ArrayLike, mode: Any = "constant", **kwargs: Any) -> Any:
    widths = reveal(pad_width)
    if array.ndim == 1 and array.size and (mode == "constant" or (mode == "edge" and not kwargs)):
        counts = [operator.index(width) for width in _pair(widths)]
        if min(counts) < 0 or kwargs.keys() - {"constant_values"}:
            return NotImplemented
        ends = (array[0], array[-1]) if mode == "edge" else _pair(kwargs.get("constant_values", 0))
        before, after = (
            repeated(section(stored(end, array.dtype), 0, 1), count)
            for end, count in zip(ends, counts, strict=True)
        )
        return array_of(joined([before, array.value, after]))
    if kwargs or mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        return NotImplemented
    moved = np.pad(np.arange(1, array.size + 1).reshape(array.shape), widths, mode)
    if mode != "constant":
        return array_of(selected(array.value, moved - 1), moved.shape)
    return array_of(selected(joined([stored(0, array.dtype), array.value]), moved), moved.shape)


def _along(a: Traced, axis: int, start: int | None, stop: int | None) -> Any:
    return a[start:stop] if a.ndim == 1 else a[(slice(None),) * axis + (slice(start, stop),)]


@rule(np.diff, ragged=True)
def _diff(
    a: Lifted,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Any:
    a, n = a.copy(), operator.index(n)
    axis = normalize_axis_index(axis, a.ndim)
    if n < 1 or (a.ndim > 1 and not (prepend is None and append is None)):
        return NotImplemented
    if prepend is not None or append is not None:
        a = lift(np.hstack([part for part in (prepend, a, append) if part is not None]))
    subtract = np.not_equal if a.dtype.kind == "b" else np.subtract
    for _ in range(n):
        a = subtract(_along(a, axis, 1, None), _along(a, axis, None, -1))
    return a


@rule(np.ediff1d)
def _ediff1d(
    ary: Lifted, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Any:
    a = ary.flatten()
    parts = [lift(part) for part in (to_begin, a[1:] - a[:-1], to_end) if part is not None]
    if not all(np.can_cast(part.dtype, a.dtype, "same_kind") for part in parts):
        return NotImplemented
    return np.hstack([part.astype(a.dtype) for part in parts])


@rule(np.gradient)
def _gradient(f: Lifted, spacing: Any = 1.0, /, *, axis: Axis = None, edge_order: int = 1) -> Any:
    if f.ndim != 1 or f.size < 2 or axis not in (None, 0, -1) or edge_order != 1:
        return NotImplemented
    if np.ndim(spacing):
        steps = np.diff(np.asarray(reveal(spacing)) + 0.0)
        if steps.shape != (f.size - 1,) or np.ptp(steps):
            return NotImplemented
        spacing = steps[0]
    f = f.astype(FLOAT) if f.dtype.kind in "iu" else f
    first, last = (f[1:2] - f[:1]) / spacing, (f[-1:] - f[-2:-1]) / spacing
    return np.concatenate([first, (f[2:] - f[:-2]) / (2.0 * spacing), last]).astype(f.dtype)


@rule(np.trapezoid, "numpy:trapz", ragged=True)
def _trapezoid(y: Lifted, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> Any:
    y = y.copy()
    if y.ndim != 1 or axis not in (0, -1) or not (x is None or lift(x).ndim == 1):
        return NotImplemented
    steps = dx if x is None else np.diff(lift(x))
    return (steps * (y[1:] + y[:-1]) / 2.0).sum()


@rule("scipy.integrate:trapezoid")
def _scipy_trapezoid(
    y: Lifted, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1
) -> Any:
    """SciPy has its own rules for the other dtypes."""
    return _trapezoid(y, x, dx, axis) if y.dtype == FLOAT else NotImplemented


@rule(np.roll, first=True)
def _roll(a: Lifted, shift: Lifted, axis: Axis = None) -> Any:
    if a.ndim != 1 or not a.size or axis not in (None, 0, -1):
        return NotImplemented
    if shift.shape or not np.can_cast(shift.dtype, INT):
        return NotImplemented
    start = -(shift.astype(INT) % a.size) % a.size
    if shift.is_constant:
        return np.concatenate([a[int(start) :], a[: int(start)]])
    sources = np.arange(a.size) + start
    return gather(a, np.where(sources < a.size, sources, sources - a.size))


def _float64(x: ArrayLike) -> Any:
    x = lift(x)
    if not np.can_cast(x.dtype, FLOAT):
        raise Untraceable(f"interpolates {x.dtype}")
    return lift(x.astype(FLOAT))


@rule(np.interp, ragged=True)
def _interp(x: Any, xp: Traced, fp: Traced, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = map(_float64, (x, xp, fp))
    if type(x) is Ragged:
        return Ragged(_interp(x.padded, xp, fp, left, right).value, x.count)
    if Ragged in (type(xp), type(fp)):
        last = same_count(xp, fp) - 1
        xp, fp = xp.filled(np.inf), fp.padded
    elif xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        return NotImplemented
    else:
        last = xp.size - 1
    require(xp[1:] >= xp[:-1], "interpolates between points that are not in order")
    with quietly():
        found = search(xp, x, "right") - 1
        low = np.clip(found, 0, last)
        high = np.minimum(found + 1, last)
        x0, x1, y0, y1 = gather(xp, low), gather(xp, high), gather(fp, low), gather(fp, high)
        slope = (y1 - y0) / (x1 - x0)
        rise = slope * (x - x0)
        y = (close(rise, 2) if NUMPY_FUSES else rise) + y0
        # Next to an infinity, NumPy tries from the other end.
        other = slope * (x - x1) + y1
        y = np.where(y == y, y, np.where((other != other) & (y0 == y1), y0, other))
        y = np.where((low == high) | (x == x0), y0, y)
        if left is not None:
            y = np.where(found < 0, _float64(left), y)
        if right is not None:
            y = np.where(x > gather(xp, last), _float64(right), y)
        return result_of(np.where((x != x) & (last > 0), x, y).value, x.shape)


@rule("scipy.interpolate:interp1d", ragged=True)
def _interp1d(
    x: ArrayLike,
    y: ArrayLike,
    kind: str = "linear",
    *,
    bounds_error: bool | None = None,
    fill_value: Any = np.nan,
) -> Any:
    """Straight lines between points that differ by lane. Fixed points go to the batched engine."""
    if kind != "linear" or not varies(x):
        return NotImplemented
    x, y = paired(x, y)
    extends = isinstance(fill_value, str) and fill_value == "extrapolate" and not bounds_error
    fills = fill_value if type(fill_value) is tuple else (fill_value, fill_value)
    are_numbers = len(fills) == 2 and {*map(type, fills)} <= {TracedScalar, int, float}
    if x.dtype not in (FLOAT, INT) or y.dtype != FLOAT or not (extends or are_numbers):
        return NotImplemented
    last = x.size - 1
    require((np.isfinite(x) & np.isfinite(y)).all() & (last > 0), "interpolates NaN or one point")
    x = x.astype(FLOAT)
    x, y = (x.filled(np.inf), y.padded) if type(x) is Ragged else (x, y)
    order = np.argsort(x, kind="stable")
    x, y = gather(x, order), gather(y, order)
    require((x[1:] > x[:-1]) | (x[1:] == np.inf), "interpolates between equal points")

    def on_lines(points: Traced) -> Any:
        low = np.clip(search(x, points, "right") - 1, 0, last - 1)
        x0, y0, x1, y1 = gather(x, low), gather(y, low), gather(x, low + 1), gather(y, low + 1)
        with quietly():
            found = np.where(points == x1, y1, (y1 - y0) / (x1 - x0) * (points - x0) + y0)
        if extends or NUMPY_FUSES:  # Else SciPy calls `np.interp`, whose arithmetic this is.
            estimate(found, 8, _size_of_line, points, x0, y0, x1, y1)
        below, above = points < x[0], points > gather(x, last)
        if extends:
            return found
        if bounds_error or bounds_error is None:
            require(~(below | above), "interpolates outside its points")
        return np.where(below, _float64(fills[0]), np.where(above, _float64(fills[1]), found))

    def evaluate(points: ArrayLike) -> Any:
        points = _float64(points)
        if type(points) is Ragged:
            return Ragged(on_lines(points.padded).value, points.count)
        return on_lines(points)

    return evaluate


def _size_of_line(x: Traced, x0: Traced, y0: Traced, x1: Traced, y1: Traced) -> Any:
    return (abs(y0) + abs(y1)) * ((abs(x - x0) + abs(x - x1)) / (x1 - x0))


@rule(np.linspace)
def _linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeArg = None,
) -> Any:
    num, working = operator.index(num), common_dtype(as_operand(start), as_operand(stop), 1.0)
    start, stop, dtype = lift(start), lift(stop), as_dtype(dtype, working)
    if start.shape or stop.shape or num < 2 or working.kind != "f":
        return NotImplemented
    start, stop = lift(start.astype(working)), lift(stop.astype(working))
    step = (stop - start) / (num - bool(endpoint))
    require((step != 0) | (start == stop), "spaces points more closely than floats can be")
    points = np.arange(num, dtype=working) * step + start
    if endpoint:
        points[-1] = stop
    return (np.floor(points) if dtype.kind in "iu" else points).astype(dtype)


@rule(np.arange)
def _arange(*bounds: ArrayLike) -> Any:
    if len(bounds) not in (1, 2) or any(lift(x).dtype != INT or np.ndim(x) for x in bounds):
        return NotImplemented
    start, stop = (lift(x).astype(INT) for x in (0, *bounds)[-2:])
    count = lift(stop - start)
    trace = current_trace()
    capacity = 2 * max(int(trace.actual(count.value)[0]), 3)  # Room for other lanes.
    if count.is_constant or capacity > _LONGEST_VARYING_RANGE:
        return NotImplemented
    trace.reusable = False  # Another call's lanes may need more room, or far less.
    require(count <= capacity, "makes a longer range")
    return first_of(np.arange(capacity) + start, count)
