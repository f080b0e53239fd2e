"""Vectors whose length differs from lane to lane, such as ``v[mask]``."""

from typing import Any

import numpy as np

from tensorkit.lanes.graph.primitives import COMPRESS
from tensorkit.lanes.tracer.storage import Storage
from tensorkit.lanes.tracer.trace import Untraceable, Value, current_trace, emit
from tensorkit.lanes.tracer.values import Numbers, Traced, TracedArray, TracedScalar, array_of, lift


class Ragged(TracedArray):
    """The first `count` elements of a vector, and never none: that case is a branch of its own.

    The rest is padded with copies of the first element. They change no minimum or maximum, and
    elementwise steps keep them copies and meet no floating-point error in them that is not real.

    A use that has no ragged rule pins the count, and the object becomes a plain array.
    """

    __slots__ = ()

    def __init__(self, padded: Value, count: Traced) -> None:
        length: Any = TracedScalar(count.value, python=True)
        super().__init__(Storage(padded), (length,))
        current_trace().ragged[id(self)] = self

    @property
    def count(self) -> Any:
        return TracedScalar(self.size.value)

    @property
    def size(self) -> Any:
        return self.shape[0]

    @property
    def is_constant(self) -> bool:
        return False

    @property
    def padded(self) -> Any:
        return TracedArray(self.storage, (self.storage.length,))

    @property
    def is_real(self) -> Any:
        """Which elements of `padded` are not padding."""
        return np.arange(self.storage.length) < self.count

    def filled(self, padding: Numbers | float) -> Any:
        return np.where(self.is_real, self.padded, padding)

    def filled_with_highest(self) -> Any:
        """Padded with what a sort leaves at the end."""
        kind = self.dtype.kind
        return self.filled(np.nan if kind == "f" else kind == "b" or np.iinfo(self.dtype).max)

    def settle(self) -> None:
        length = self.size.pinned()
        self.shape, self.positions = (length,), range(length)
        del current_trace().ragged[id(self)]
        self.__class__ = TracedArray  # type: ignore[assignment]

    @property
    def value(self) -> Value:
        self.settle()
        return self.value

    def __len__(self) -> int:
        self.settle()
        return len(self)


def padded(x: Numbers) -> Any:
    """`x` at its full length: a ragged vector with its padding, and any other array as it is."""
    return x.padded if type(x) is Ragged else x


def zero_padded(x: Numbers) -> Any:
    """Like `padded`, but with zeros for padding, which change no sum."""
    return x.filled(x.dtype.type(0)) if type(x) is Ragged else x


def same_count(*arrays: Any) -> Any:
    """The count of some ragged arrays, for the lanes where they all have the same."""
    if any(type(array) is not Ragged for array in arrays):
        raise Untraceable("has no ragged form")
    count = arrays[0].count
    for other in arrays[1:]:
        if other.count.value.index != count.value.index and other.count != count:
            raise Untraceable("has no ragged form")
    return count


def first_of(vector: Any, count: Any) -> Any:
    """A copy of ``vector[:count]``, for an int64 count from 0 to the length of `vector`."""
    count = TracedScalar(lift(count).value)
    if not (len(vector) and count > 0):
        return lift(np.empty(0, vector.dtype))
    if count.is_constant:
        return vector[: count.pinned()].copy()
    return Ragged(np.where(np.arange(len(vector)) < count, vector, vector[0]).value, count)


def compressed(vector: Numbers, mask: Numbers) -> Any:
    """``vector[mask]``, for a mask of the same length."""
    vector, mask = lift(vector), lift(mask)
    if mask.is_constant:
        return array_of(vector.value)[array_of(mask.value)]
    count = mask.sum()
    if not count > 0:
        return lift(np.empty(0, vector.dtype))
    return Ragged(emit(COMPRESS, [vector.value, mask.value], vector.dtype, vector.size), count)
