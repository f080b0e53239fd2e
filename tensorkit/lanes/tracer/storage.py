"""The memory behind traced arrays. Views share it, and a write replaces its contents."""

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.graph.primitives import PUT
from tensorkit.lanes.tracer.trace import Untraceable, Value, constant, emit
from tensorkit.lanes.tracer.vectors import INT, joined, repeated, section, selected


class Storage:
    """A flat vector that can be written to, unless `locked` gives the reason why not.

    Writes to single elements are kept apart until the whole is read, so that a Python loop which
    fills an array costs one step per element, not one copy.
    """

    __slots__ = ("_elements", "_rest", "dtype", "length", "locked", "written")

    def __init__(self, contents: Value, locked: str | None = None) -> None:
        self._rest = contents
        self._elements: dict[int, Value] = {}
        self.dtype = contents.dtype
        self.length = contents.length
        self.locked = locked
        self.written = False

    @property
    def is_constant(self) -> bool:
        parts = [self._rest, *self._elements.values()]
        return all(part.constant is not None for part in parts)

    def contents(self) -> Value:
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

    def element(self, position: int) -> Value:
        return self._elements.get(position) or section(self._rest, position, 1)

    def read(self, positions: range | Array) -> Value:
        return selected(self.contents(), positions)

    def replace(self, contents: Value) -> None:
        self._begin_write()
        self._rest = contents
        self._elements.clear()

    def write(self, positions: range | Array, values: Value) -> None:
        """Store `values`, one per position or one for all, of this dtype."""
        self._begin_write()
        if isinstance(positions, range) and len(positions) == 1:
            self._elements[positions.start] = values
        elif isinstance(positions, range) and positions.step == 1 and positions:
            old, after = self.contents(), self.length - positions.stop
            new = repeated(values, len(positions))
            before = section(old, 0, positions.start)
            self._rest = joined([before, new, section(old, positions.stop, after)])
        else:
            self.scatter(constant(np.array(positions, INT)), values)

    def scatter(self, positions: Value, values: Value) -> None:
        self._begin_write()
        if positions.length:
            operands = [self.contents(), positions, repeated(values, positions.length)]
            self._rest = emit(PUT, operands, self.dtype, self.length, False)

    def _begin_write(self) -> None:
        if self.locked:
            raise Untraceable(f"writes to {self.locked}")
        self.written = True
