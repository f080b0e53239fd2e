"""The memory behind traced arrays. Views share it, and a write replaces its contents."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.graph.primitives import PUT, TAKE
from tensorkit.lanes.tracer.masks import select
from tensorkit.lanes.tracer.trace import (
    Untraceable,
    Value,
    constant,
    current_mask,
    current_trace,
    emit,
)
from tensorkit.lanes.tracer.vectors import (
    BOOL,
    INT,
    elementwise,
    joined,
    repeated,
    section,
    selected,
    shifted,
)

clock = count().__next__  # Dates each object, to tell whether it was made in a loop or before it.

_MAY_SHARE = "an array that may share memory with another; copy it first"
_LONGEST_REBUILT = 16  # In a loop, a longer vector is written in place.


class Storage:
    """A flat vector that can be written to, unless `locked` gives the reason why not.

    Writes to single elements are kept apart until the whole is read, so that a Python loop which
    fills an array costs one step per element, not one copy. Where branches are merged, a write
    changes only the lanes on the current path.
    """

    __slots__ = (
        "_elements", "_mask", "_padding", "_rest", "_sources",
        "born", "dtype", "is_contiguous", "length", "locked", "version", "written",
    )  # fmt: skip

    def __init__(self, contents: Value, locked: str | None = None) -> None:
        self._rest = contents
        self._elements: dict[int, Value] = {}
        # Set if a write may have left the padding of a ragged vector out of date: where it begins.
        self._padding: Value | None = None
        self._sources: dict[Storage, int] = {}  # What it may be a view of, and their versions.
        self.version = 0
        self._mask = current_mask()  # The lanes on the path where it was made.
        self.born = clock()
        self.dtype = contents.dtype
        self.length = contents.length
        self.locked = locked
        self.is_contiguous = not locked  # True only if the real array certainly is.
        self.written = False

    @property
    def is_constant(self) -> bool:
        parts = [self._rest, *self._elements.values()]
        return all(part.constant is not None for part in parts)

    def shared(self) -> tuple["Storage", ...]:
        """The storage that its elements are in, and those that they may also be in."""
        return self, *self._sources

    def stand_for(self, sources: Iterable["Storage"]) -> None:
        """NumPy may give a view of `sources` here, so refuse writes, and reads after theirs."""
        self.locked, self.is_contiguous = self.locked or _MAY_SHARE, False
        self._sources.update((each, each.version) for each in sources if each is not self)

    @property
    def is_stale(self) -> bool:
        return any(source.version != version for source, version in self._sources.items())

    def _begin_read(self) -> None:
        if self._sources and self.is_stale:
            raise Untraceable(f"reads, after a write, {_MAY_SHARE}")

    def contents(self) -> Value:
        if self._padding:
            steps = constant(np.arange(self.length))
            is_real = elementwise(np.less, steps, self._padding, dtype=BOOL)
            return select(is_real, self.raw(), section(self.raw(), 0, 1))
        return self.raw()

    def raw(self) -> Value:
        """The contents, where any padding may be out of date."""
        self._begin_read()
        if self._elements:
            parts, start = [], 0
            for position, element in sorted(self._elements.items()):
                if position > start:
                    parts.append(section(self._rest, start, position - start))
                parts.append(element)
                start = position + 1
            self._rest = joined([*parts, section(self._rest, start, self.length - start)])
            self._elements.clear()
        return self._rest

    def pad_again(self, count: Value) -> None:
        """After a write to what may be the first of the `count` elements of a ragged vector."""
        self._padding = count

    def element(self, position: int) -> Value:
        self._begin_read()
        return self._elements.get(position) or section(self._rest, position, 1)

    def read(self, positions: range | Array) -> Value:
        return selected(self.contents(), positions)

    def take(self, positions: Value) -> Value:
        """The elements at int64 `positions`, which are clipped to its range."""
        if positions.constant is not None:
            return selected(self.raw(), positions.constant.clip(0, self.length - 1))
        return emit(TAKE, [self.raw(), positions], self.dtype, positions.length)

    def replace(self, contents: Value) -> None:
        if mask := self._begin_write():
            contents = select(mask, contents, self.raw())
        self._rest = contents
        self._elements.clear()

    def write(self, positions: range | Array, values: Value) -> None:
        """Store `values`, one per position or one for all, of this dtype."""
        control = current_trace().control
        is_run = isinstance(positions, range) and (positions.step == 1 or len(positions) == 1)
        is_long = self.length > max(_LONGEST_REBUILT, 2 * len(positions))
        if not (is_run and len(positions)) or (control and control.loops and is_long):
            return self.scatter(constant(np.array(positions, INT)), values)
        start, length = int(positions[0]), len(positions)
        mask = self._begin_write()
        if length == 1:
            self._elements[start] = select(mask, values, self.element(start)) if mask else values
            return
        old, new = self.raw(), repeated(values, length)
        new = select(mask, new, section(old, start, length)) if mask else new
        after = section(old, start + length, self.length - start - length)
        self._rest = joined([section(old, 0, start), new, after])

    def scatter(self, positions: Value, values: Value) -> None:
        mask = self._begin_write()
        if positions.length:
            values = select(mask, values, self.take(positions)) if mask else values
            operands = [self.raw(), positions, repeated(values, positions.length)]
            self._rest = emit(PUT, operands, self.dtype, self.length, False)

    def carry(self, contents: Value) -> None:
        """Hold, in every lane, what a loop has made of it."""
        self._begin_write()
        self._rest = contents
        self._elements.clear()

    def restore(self, state: Any) -> None:
        self._rest, self._elements, self.written = state

    def _begin_write(self) -> Value | None:
        """Returns the mask of the lanes to change, or None for all those in which it exists."""
        if self.locked:
            raise Untraceable(f"writes to {self.locked}")
        control = current_trace().control
        if control:
            control.journal.append((self, (self._rest, self._elements.copy(), self.written)))
        self.version += 1
        self.written = True
        return control.mask if control and control.mask is not self._mask else None


class MovingView(Storage):
    """The elements of another storage at fixed `offsets` from an `origin` that differs by lane."""

    __slots__ = ("_offsets", "_origin", "_whole")

    def __init__(self, whole: Storage, origin: Value, offsets: range | Array) -> None:
        super().__init__(Value(-1, whole.dtype, len(offsets)), whole.locked)
        self._whole, self._origin, self._offsets = whole, origin, offsets
        self.is_contiguous = whole.is_contiguous and type(offsets) is range and offsets.step == 1

    @property
    def is_constant(self) -> bool:
        return False

    def shared(self) -> tuple[Storage, ...]:
        return self._whole.shared()

    @property
    def is_stale(self) -> bool:
        return self._whole.is_stale

    def _in_whole(self, positions: Value) -> Value:
        offsets = self._offsets
        if isinstance(offsets, range):
            start = shifted(self._origin, constant(np.array(offsets.start)))
            return shifted(start, positions, offsets.step)
        picked = emit(TAKE, [constant(offsets), positions], INT, positions.length)
        return shifted(self._origin, picked)

    def raw(self) -> Value:
        return self.read(range(self.length))

    def element(self, position: int) -> Value:
        return self.read(range(position, position + 1))

    def read(self, positions: range | Array) -> Value:
        return self.take(constant(np.array(positions, INT)))

    def take(self, positions: Value) -> Value:
        return self._whole.take(self._in_whole(positions))

    def replace(self, contents: Value) -> None:
        self.write(range(self.length), contents)

    def write(self, positions: range | Array, values: Value) -> None:
        self.scatter(constant(np.array(positions, INT)), values)

    def scatter(self, positions: Value, values: Value) -> None:
        if self.locked:
            raise Untraceable(f"writes to {self.locked}")
        self._whole.scatter(self._in_whole(positions), values)
