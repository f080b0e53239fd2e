"""Apply a function to moving windows."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array
from tensorkit._core.declarations import Kind, NoGradient, Pieces
from tensorkit._core.routing import declare
from tensorkit.lanes.driver import pieces
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.pieces import GivenResults, Part, cut_short
from tensorkit.lanes.engines.layout import as_lanes, new_result
from tensorkit.ops._floats import TRACE_COST, as_float, floats_of
from tensorkit.ops.apply import aligned_operands, read_only

__all__ = ["map_windows"]

_NO_GRADIENT = NoGradient("gather the windows by indexing, and use map_lanes")
_WINDOWS_AT_ONCE = 1 << 14  # In Python, where their results wait in a list.


@declare(Kind.LANE_FUNCTION, pieces=Pieces.WINDOWS, gradient=_NO_GRADIENT, ignores_masks=True)
def map_windows(
    func: Callable[..., Any],
    *arrays: ArrayLike,
    window: int,
    axis: int = -1,
    min_periods: int | None = None,
    center: bool = False,
    step: int = 1,
) -> Any:
    """Apply a function to moving windows, as pandas' ``rolling(...).apply(func, raw=True)`` does.

    As in pandas, the values are converted to float64, and an infinity becomes NaN.

    Parameters
    ----------
    func : callable
        Called as ``func(*windows)``, on read-only views. Returns a number.
    *arrays : array_like
        Of one length along `axis`. They broadcast against each other in the other dimensions.
    window : int
        The length of a window. Those at the ends of the axis are cut short.
    axis : int, default -1
    min_periods : int, default `window`
        The result is NaN, and `func` is not called, where a window has fewer positions than this
        at which no array is NaN.
    center : bool, default False
        Put each result at the middle of its window, and not at the end.
    step : int, default 1
        Give only every `step`-th result.

    Returns
    -------
    ndarray of float64

    Examples
    --------
    >>> tk.map_windows(lambda w: w[-1] - w[0], [1, 2, 4, 8], window=3)
    array([nan, nan,  3.,  6.])
    >>> tk.map_windows(np.max, [1, 2, 4, 8], window=3, min_periods=1, center=True)
    array([2., 4., 8., 8.])
    """
    rolling = Rolling.checked(window, min_periods, center, step)
    return rolling.apply(func, arrays, axis, slice(None))


def _as_floats(value: ArrayLike) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "biufO":
        raise TypeError(f"map_windows takes real numbers, not dtype {array.dtype}")
    if array.dtype.hasobject and hasattr(value, "isna"):  # pandas' NA has no float.
        array = np.where(value.isna(), np.nan, array)
    array = array.astype(np.float64, copy=False)
    is_infinite = np.isinf(array)
    return np.where(is_infinite, np.nan, array) if is_infinite.any() else array


def _checked_count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}")
    return operator.index(value)


class Rolling(NamedTuple):
    """The window at position ``i`` is ``[i - before : i + 1 + after]``, cut to the axis."""

    before: int
    after: int
    min_periods: int
    step: int

    @classmethod
    def checked(cls, window: int, min_periods: int | None, center: bool, step: int) -> Rolling:
        window = _checked_count("window", window, 0)
        least = window if min_periods is None else _checked_count("min_periods", min_periods, 0)
        if least > window:
            raise ValueError(f"min_periods is {least}, which is more than the window of {window}")
        if not isinstance(center, bool | np.bool):
            raise ValueError(f"center must be True or False, got {center!r}")
        after = (window - 1) // 2 if center or not window else 0
        return cls(window - 1 - after, after, least, _checked_count("step", step, 1))

    def apply(
        self, func: Callable[..., Any], arrays: Sequence[ArrayLike], axis: int, span: slice
    ) -> Array:
        """The results for a `span` of the axis, from its first position on."""
        operands, axis = aligned_operands([_as_floats(array) for array in arrays], axis)
        positions = range(operands[0].shape[axis])[span][:: self.step]
        result = new_result(operands[0], axis, (len(positions),), np.dtype(np.float64))
        if not result.size:
            return result
        windows = _Windows(self, func, [as_lanes(read_only(x), axis) for x in operands], positions)
        out = as_lanes(result, axis)
        out[..., : windows.wanted.start] = out[..., windows.wanted.stop :] = np.nan
        out = out[..., windows.wanted.start : windows.wanted.stop]
        with np.errstate(all="ignore"):  # As in pandas.
            extra = out.size * (self.before + self.after) // 1024
            parts = windows.parts(out) if pieces.repays_trace(out.size, TRACE_COST, extra) else []
            pieces.run(parts, range(out.size), partial(windows.in_python, out), TRACE_COST)
        return result


class _Windows:
    """Those `wanted` of the windows at some positions: the ones that are long enough."""

    def __init__(
        self, rolling: Rolling, func: Callable[..., Any], series: list[Array], positions: range
    ) -> None:
        self.func, self.series, self.step = func, series, positions.step
        self.length, self.window = series[0].shape[-1], rolling.before + 1 + rolling.after
        self.before, least = rolling.before, rolling.min_periods
        # A window is long enough unless it ends too early or starts too late.
        first = _count_below(positions, least - 1 - rolling.after)
        last = _count_below(positions, self.length - least + rolling.before + 1)
        self.wanted = range(first, max(first, last) if least <= self.length else first)
        self.positions = positions[self.wanted.start : self.wanted.stop]
        self.enough = self._find_enough(least) if least else None
        head = _count_below(self.positions, self.before)
        tail = max(head, _count_below(self.positions, self.length - rolling.after))
        head, tail = (head, tail) if self.window else (0, 0)
        # Those that the start of the axis cuts short, the whole ones, and those that its end does.
        self.stretches = range(head), range(head, tail), range(tail, len(self.positions))
        self.whole = [self._views(x, self.positions[head:tail]) for x in series if head < tail]

    def bounds(self, positions: range) -> tuple[Array, Array]:
        starts = np.arange(positions.start, positions.stop, positions.step) - self.before
        return np.maximum(starts, 0), np.minimum(starts + self.window, self.length)

    def _find_enough(self, least: int) -> Array | None:
        """Which windows have `least` valid positions, or None if all do."""
        missing = np.isnan(self.series[0])
        for other in self.series[1:]:
            missing |= np.isnan(other)
        if not missing.any():
            return None
        shape = (*missing.shape[:-1], self.length + 1)
        seen = np.zeros_like(missing, np.min_scalar_type(self.length), shape=shape)
        np.cumsum(~missing, -1, seen.dtype, seen[..., 1:])
        starts, stops = self.bounds(self.positions)
        enough: Array = seen[..., stops] - seen[..., starts] >= least
        return enough

    def parts(self, out: Array) -> list[Part]:
        whole = self.stretches[1]
        return [self._part(x, out, x is whole) for x in self.stretches if x and self.window]

    def _part(self, columns: range, out: Array, is_whole: bool) -> Part:
        chosen = slice(columns.start, columns.stop)
        positions, out, width = self.positions[chosen], out[..., chosen], len(self.positions)
        lanes, func = [self._views(x, positions) for x in self.series], self.func
        if not is_whole:
            starts, stops = self.bounds(positions)
            lanes.insert(0, np.broadcast_to((stops - starts)[:, None], (*out.shape, 1)))
            func = cut_short(func)
        if self.enough is not None:
            lanes.insert(0, self.enough[..., chosen, None])
            func = _unless_sparse(func)
        return Part(
            LaneCall(as_float(func), lanes, out.ndim),
            GivenResults([out], out.ndim),
            lambda lane: lane // len(columns) * width + columns[lane % len(columns)],
        )

    def _views(self, series: Array, positions: range) -> Array:
        """Lanes of one length, each of which begins with its window."""
        first, window = positions.start - self.before, self.window
        if first < 0:
            start = series[..., None, :window]
            return np.broadcast_to(start, (*series.shape[:-1], len(positions), start.shape[-1]))
        series, needed = series[..., first:], positions[-1] - positions.start + window
        if needed > series.shape[-1]:
            padding = [(0, 0)] * (series.ndim - 1) + [(0, needed - series.shape[-1])]
            series = np.pad(series, padding, "edge")
        return sliding_window_view(series[..., :needed], window, -1)[..., :: self.step, :]

    def in_python(self, out: Array, numbers: range) -> None:
        width = len(self.positions)
        first = numbers.start
        while first < numbers.stop:
            row, start = divmod(first, width)
            stop = min(width, start + numbers.stop - first, start + _WINDOWS_AT_ONCE)
            index, first = np.unravel_index(row, out.shape[:-1]), first + stop - start
            windows = [self._windows_of(n, index, start, stop) for n in range(len(self.series))]
            target = out[index][start:stop]
            if self.enough is None:
                target[:] = floats_of(self.func, windows)
            else:
                enough = self.enough[index][start:stop]
                target[:] = np.nan
                target[enough] = floats_of(
                    self.func, [compress(x, enough.tolist()) for x in windows]
                )

    def _windows_of(self, n: int, index: tuple[Any, ...], start: int, stop: int) -> Iterator[Array]:
        """From one row of array `n`. Whole ones are quicker to iterate over than to cut out."""
        series, (head, whole, tail) = self.series[n][index], self.stretches

        def cut_out(columns: range) -> Iterator[Array]:
            for position in self.positions[max(start, columns.start) : min(stop, columns.stop)]:
                first = position - self.before
                yield series[max(first, 0) : max(first + self.window, 0)]

        within = slice(max(start - whole.start, 0), max(stop - whole.start, 0))
        return chain(cut_out(head), self.whole[n][index][within] if whole else (), cut_out(tail))


def _count_below(positions: range, limit: int) -> int:
    return len(range(positions.start, min(positions.stop, limit), positions.step))


def _unless_sparse(func: Callable[..., Any]) -> Callable[..., Any]:
    return lambda enough, *lanes: func(*lanes) if enough[0] else np.nan
