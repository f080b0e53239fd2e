"""The stand-in for a row of a frame, and the lanes that it reads."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tensorkit._core.arrays import KERNEL_DTYPES, Array, DType
from tensorkit.lanes.rules.python.numbers import item
from tensorkit.lanes.tracer.foreign import Foreign
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import reveal
from tensorkit.lanes.tracer.table import apply
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.ops.apply import read_only

_NULLABLE = pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray
# Methods whose results have nothing to do with the labels, so a plain Series' rules serve.
_REDUCTIONS = frozenset(
    "all any count kurt max mean median min prod quantile sem skew std sum var".split()
)


def _numbers_in(dtype: Any) -> DType | None:
    """The dtype of the values of a plain or nullable array of numbers."""
    if not isinstance(dtype, np.dtype):
        return dtype.numpy_dtype if dtype.construct_array_type() in _NULLABLE else None
    return dtype if dtype in KERNEL_DTYPES else None


class Rows:
    """The `lanes` that hold the numbers of a frame.

    pandas gives a row the common dtype of the columns. If that is a plain dtype of numbers, one
    lane holds the whole row. Otherwise each column of numbers has a lane, and one for its gaps.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self.first = frame.iloc[0]
        self.lanes: list[Array] = []
        self.places: dict[int, tuple[int, int | None]] = {}  # Of a column's values and its gaps.
        dtype = self.first.dtype
        self.is_vector = isinstance(dtype, np.dtype) and dtype in KERNEL_DTYPES
        self.has_objects = dtype == np.dtype(object)
        if self.is_vector:
            self.lanes.append(read_only(frame.to_numpy()))
        elif self.has_objects or _numbers_in(dtype):
            for position, (_, column) in enumerate(frame.items()):
                if _numbers_in(column.dtype):
                    self._add(position, column if self.has_objects else column.astype(dtype))

    def _add(self, position: int, column: pd.Series) -> None:
        first, numbers = len(self.lanes), _numbers_in(column.dtype)
        if isinstance(column.dtype, np.dtype) or not column.hasnans:
            self.lanes.append(column.to_numpy(numbers)[:, None])
            self.places[position] = first, None
        else:
            self.lanes.append(column.to_numpy(numbers, na_value=0)[:, None])
            self.lanes.append(column.isna().to_numpy()[:, None])
            self.places[position] = first, first + 1

    def position_of(self, label: Any) -> int:
        labels = self.first.index
        is_plain = type(labels) in (pd.Index, pd.RangeIndex) and type(label) in (str, int)
        if not (is_plain and label in labels and labels.is_unique):
            raise Untraceable("reads a row by something other than the label of one column")
        return int(labels.get_loc(label))

    def element(self, lanes: Sequence[Any], position: int) -> Any:
        position = range(len(self.first))[position]
        if self.is_vector:
            return lanes[0][position]
        label = self.first.index[position]
        if position not in self.places:
            raise Untraceable(f"reads the column {label!r}, which does not hold plain numbers")
        values, gaps = self.places[position]
        if gaps is not None:
            require(~lanes[gaps][0], f"reads a missing value of the column {label!r}")
        return item(lanes[values][0]) if self.has_objects else lanes[values][0]

    def stand_in(self, *lanes: Any) -> "_Row":
        return _Row(self, lanes)


class _Row(Foreign):
    __slots__ = ("__lanes__", "__rows__")  # Only names in double underscores bypass `attribute`.

    def __init__(self, rows: Rows, lanes: Sequence[Any]) -> None:
        super().__init__(rows.first, _refuse)
        self.__rows__, self.__lanes__ = rows, lanes

    def __getitem__(self, label: Any) -> Any:
        return _at(self, self.__rows__.position_of(label))

    def __len__(self) -> int:
        return len(self.__rows__.first)

    def __contains__(self, label: Any) -> bool:
        return reveal(label) in self.__rows__.first

    def __iter__(self) -> Iterator[Any]:
        if not self.__rows__.is_vector:
            _refuse()
        return (item(x) for x in self.__lanes__[0])  # A Series yields Python's numbers.

    def attribute(self, name: str) -> Any:
        rows, first = self.__rows__, self.__rows__.first
        if not (name.startswith("_") or hasattr(pd.Series, name)):
            return self[name]
        if name in ("iloc", "iat"):
            return _Indexer(first.iloc, lambda key: _at(self, key))
        if name in ("loc", "at"):
            return _Indexer(first.loc, self.__getitem__)
        if name == "get":
            return lambda label, default=None: self[label] if label in self else default  # noqa: SIM401
        if name in ("size", "shape"):
            return getattr(first, name)
        if rows.is_vector and name in ("values", "to_numpy"):
            return self.__lanes__[0] if name == "values" else lambda: self.__lanes__[0]
        if rows.is_vector and name in _REDUCTIONS:
            return getattr(apply(pd.Series, self.__lanes__[0]), name)
        raise Untraceable(f"uses .{name} of a row")


def _at(row: _Row, position: Any) -> Any:
    if type(position) is not int:
        _refuse()
    return row.__rows__.element(row.__lanes__, position)


def _refuse(*args: Any) -> Any:
    raise Untraceable("uses a row in a way that cannot be traced")


class _Indexer(Foreign):
    __slots__ = ("__read__",)

    def __init__(self, real: Any, read: Callable[[Any], Any]) -> None:
        super().__init__(real, _refuse)
        self.__read__ = read

    def __getitem__(self, key: Any) -> Any:
        return self.__read__(key)

    __iter__ = _refuse
