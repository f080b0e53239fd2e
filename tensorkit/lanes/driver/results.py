"""Where the per-lane results of one call are gathered, under the rules of its public function."""

import math
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array, DType
from tensorkit._core.axes import memory_order
from tensorkit._core.caches import SMALL_ENTRIES, cached
from tensorkit._kernels import memory
from tensorkit.lanes.driver.stash import Stash, is_large, pieces
from tensorkit.lanes.engines.layout import flat_lanes, new_result, stacked_view
from tensorkit.lanes.graph.float_errors import warn

Spec = tuple[tuple[int, ...], DType]

_can_cast = cached(SMALL_ENTRIES)(np.can_cast)


def _unstacked(stacked: Array, axis: int, lane_ndim: int) -> Array:
    """A view with the last `lane_ndim` dimensions at `axis`."""
    split = stacked.ndim - lane_ndim
    return stacked.transpose(*range(axis), *range(split, stacked.ndim), *range(axis, split))


def _in_memory_order(array: Array) -> tuple[Array, Array]:
    """A view with the farthest axis first, and the order of axes that undoes that."""
    order = memory_order(array, range(array.ndim))
    return array.transpose(order), np.argsort(order)


class _ScatteredRows:
    """Takes ``rows[number] = result`` for lanes that no single stride steps through."""

    def __init__(self, stacked: Array, lane_ndim: int) -> None:
        split = stacked.ndim - lane_ndim
        self._stacked, self._nearest_first = stacked, stacked.shape[:split][::-1]

    def __setitem__(self, key: Any, result: ArrayLike) -> None:
        number, index = key[0] if type(key) is tuple else key, [...]
        for size in self._nearest_first:
            number, position = divmod(number, size)
            index.append(position)
        self._stacked[tuple(index[::-1])] = result


class Column:
    """One result for all lanes. `array` is as the user gets it."""

    def __init__(
        self, array: Array, axis: int, lane_shape: tuple[int, ...], rows: Array | None = None
    ) -> None:
        self.array = array
        self.axis = axis
        self.lane_shape = lane_shape
        self._rows: Array | _ScatteredRows | None = rows

    def convert(self, dtype: DType) -> None:
        """Change the dtype. The old array is freed first, so no view of it may be in use."""
        self._rows = None
        with np.errstate(all="ignore"):  # Lanes not yet filled hold any bits.
            if dtype.hasobject or not is_large(self.array):
                self.array = self.array.astype(dtype)
            elif dtype.itemsize == self.array.itemsize:
                for piece in pieces(_in_memory_order(self.array)[0]):
                    piece.view(dtype)[...] = piece.astype(dtype)
                self.array = self.array.view(dtype)
            else:
                self._widen(dtype)

    def _widen(self, dtype: DType) -> None:
        self.array, back = _in_memory_order(self.array)
        with closing(Stash(self.array)) as stash:
            shape = self.array.shape
            del self.array
            memory.empty_cache()
            self.array = np.empty(shape, dtype)
            stash.restore(self.array)
        self.array = self.array.transpose(back)

    def stacked(self) -> Array:
        """A view with the lanes first."""
        return stacked_view(self.array, self.axis, len(self.lane_shape))

    def lanes(self) -> Array:
        """The view that engines write to."""
        return flat_lanes(self.array, self.axis, len(self.lane_shape))

    def rows(self) -> Array | _ScatteredRows:
        """Where the loop stores a result by the number of its lane."""
        if self._rows is None:
            lane_ndim, stacked = len(self.lane_shape), self.stacked()
            if not stacked.flags.c_contiguous and self.array.ndim > lane_ndim + 1:
                if is_large(stacked):
                    self._rows = _ScatteredRows(stacked, lane_ndim)
                    return self._rows
                stacked = stacked.copy()
                self.array = _unstacked(stacked, self.axis, lane_ndim)
            count = math.prod(stacked.shape[: stacked.ndim - lane_ndim])
            self._rows = stacked.reshape(count, *self.lane_shape)
        return self._rows


class Results:
    """Gathers nothing, for functions that are called for what they write."""

    wanted = "none"

    def __init__(self, like: Array, axis: int) -> None:
        self.like = like
        self.axis = axis
        self.columns: list[Column] = []
        self.is_tuple = False

    def start(self, specs: Sequence[Spec], is_tuple: bool) -> None:
        """Allocate for results like those of the first lane."""
        self.is_tuple = is_tuple
        self.columns = [
            Column(new_result(self.like, self.axis, shape, dtype), self.axis, shape)
            for shape, dtype in specs
        ]

    def has_columns_for(self, specs: Sequence[Spec], is_tuple: bool) -> bool:
        """Whether an engine can write such results straight into the columns."""
        found = [(column.lane_shape, column.array.dtype) for column in self.columns]
        return (found, self.is_tuple) == (list(specs), is_tuple) and all(
            type(column.array) is np.ndarray
            and (len(column.lane_shape) < 2 or column.array.flags.c_contiguous)
            for column in self.columns
        )

    def add_column(self, first: Array, count: int) -> Array:
        """For the loop: add a column that begins with `first`, with any mask. Returns its rows."""
        shape, axis, whole = first.shape, self.axis, self.like.shape
        outer = whole[:axis] + whole[axis + 1 :]
        if type(first) is np.ndarray or isinstance(first, np.matrix):
            stacked = np.zeros(outer + shape, first.dtype)
        else:
            stacked = np.zeros_like(first, shape=outer + shape, order="C")
            if isinstance(stacked, np.ma.MaskedArray):  # A reshaped view shares only a full mask.
                stacked.mask = np.ma.getmaskarray(stacked)
        rows = stacked if len(outer) == 1 else stacked.reshape((count, *shape))
        rows[0, ...] = first
        array = _unstacked(stacked, axis, len(shape)) if shape and axis < len(outer) else stacked
        self.columns.append(Column(array, axis, shape, rows))
        return rows

    def takes(self, result: Array) -> bool:
        """Whether a lone result of another dtype can be stored without `accommodate`."""
        return _can_cast(result.dtype, self.columns[0].array.dtype)

    def accommodate(self, results: Sequence[Array], is_tuple: bool) -> Sequence[Array]:
        """Get ready for results, stacked over some lanes, that may be unlike the first lane's."""
        return results

    def expect_loop(self) -> None:
        """Called before any lane is written, if some may be left to the loop."""


class Writes(Results):
    """For a function that is called for what it writes. Use it as a context manager.

    A write to a read-only array undoes the writes to the others.
    """

    def __init__(self, arrays: Sequence[Array], axis: int) -> None:
        super().__init__(arrays[0], axis)
        writeable = [array for array in arrays if array.flags.writeable]
        self._at_risk = writeable if len(writeable) < len(arrays) else []
        self._originals: list[Stash] = []

    def expect_loop(self) -> None:
        self._originals = self._originals or list(map(Stash, self._at_risk))

    def __enter__(self) -> "Writes":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: object) -> None:
        for array, original in zip(self._at_risk, self._originals, strict=False):
            with closing(original):
                if kind is ValueError and "read-only" in str(error):
                    original.restore(array)


def _loses(values: Array, dtype: DType) -> bool:
    """Whether storing `values` as `dtype` changes any."""
    stored = values.astype(dtype)
    if dtype.kind in "SU":
        return bool(np.any(stored != values.astype(dtype.kind)))
    return bool(np.any((stored.astype(values.dtype) != values) & (values == values)))


class FirstLaneResults(Results):
    """NumPy's rule: every result is assigned to an array of the first one's shape and dtype."""

    _warned = False

    @property
    def wanted(self) -> str:  # type: ignore[override]
        kind = self.columns[0].array.dtype.kind if self.columns else ""
        return {"b": "bool", "i": "int", "u": "int"}.get(kind, "one")

    def takes(self, result: Array) -> bool:
        return self._warned or super().takes(result)

    def accommodate(self, results: Sequence[Array], is_tuple: bool) -> Sequence[Array]:
        (column,), (values,) = self.columns, results
        dtype, lane_shape = column.array.dtype, column.lane_shape
        if values.shape[1:] != lane_shape:
            np.empty(lane_shape, bool)[...] = np.empty(values.shape[1:], bool)  # NumPy's error.
            padded = (1,) * len(lane_shape) + values.shape[1:]
            values = values.reshape(len(values), *padded[values.ndim - 1 :])
        if not (self._warned or np.can_cast(values.dtype, dtype)) and _loses(values, dtype):
            warn(
                f"results of dtype {values.dtype} were cut down to {dtype}, the dtype of the "
                "first lane's, as NumPy does; tk.map_lanes would keep them whole"
            )
            self._warned = True  # Not if that raised: the loop then warns again, from its lane.
        return [values]


class PromotedResults(Results):
    """Every lane gives results of the same shapes, and each gets a dtype that holds them all."""

    wanted = "several"

    def accommodate(self, results: Sequence[Array], is_tuple: bool) -> Sequence[Array]:
        expected = [column.lane_shape for column in self.columns]
        found = [values.shape[1:] for values in results]
        if found != expected or is_tuple != self.is_tuple:
            raise ValueError(
                f"the function returned shape {found if is_tuple else found[0]} for one lane "
                f"and {expected if self.is_tuple else expected[0]} for another"
            )
        for column, values in zip(self.columns, results, strict=True):
            dtype = np.promote_types(column.array.dtype, values.dtype)
            if dtype != column.array.dtype:
                column.convert(dtype)
        return results


class DiscardedResults(Results):
    """Takes whatever the function returns, for a run that only looks at how it goes."""

    wanted = "any"

    def accommodate(self, results: Sequence[Array], is_tuple: bool) -> Sequence[Array]:
        return []
