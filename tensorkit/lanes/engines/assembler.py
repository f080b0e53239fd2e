"""Instructions over named buffers, and their packing into the scratch slots of a program."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorkit._core.arrays import DType
from tensorkit._kernels.lanes import Chunking, Program, Routine, routines
from tensorkit.lanes.graph import float_errors

_SINGLE = np.dtype(np.float32)


@dataclass(eq=False, slots=True)
class Buffer:
    """`extent` elements for each lane of a tile: in array number `operand`, or else in scratch."""

    extent: int
    itemsize: int
    across: bool
    chunking: Chunking
    shared: bool = False  # Whether all the lanes of a tile have the same elements.
    operand: int = -1
    slot: int = -1

    @property
    def layout(self) -> tuple[int, int, bool, bool]:
        return self.extent, self.itemsize, self.across, self.shared


class Place(NamedTuple):
    """Evenly spaced elements of a buffer."""

    buffer: Buffer
    dtype: DType
    length: int
    start: int = 0
    step: int = 1

    @property
    def is_whole(self) -> bool:
        return self.length == self.buffer.extent and self.start == 0 and self.step == 1

    def section(self, start: int, length: int, step: int = 1) -> "Place":
        step = self.step * step if length > 1 else 1
        return self._replace(length=length, start=self.start + start * self.step, step=step)


class Blame(NamedTuple):
    """How to report the floating-point errors of an instruction."""

    name: str
    quiet: int
    invalid_in: str | None  # Another name, for invalid values.
    step: int  # Its position in the graph. NumPy would report errors in that order.

    def assign(self, met: int, errors: float_errors.FloatErrors) -> None:
        met &= ~self.quiet
        invalid = met & float_errors.BITS["invalid"]
        errors.add(self.name, met - invalid)
        errors.add(self.invalid_in or self.name, invalid)


class RoutineCall(NamedTuple):
    routine: Routine
    param: int
    places: Sequence[Place]  # Results first.
    blame: Blame


class Link(NamedTuple):
    """A step of a chain. Its operand is place number `view` of call number `position`."""

    kind: int
    home: int
    position: int
    view: int


class Chain(NamedTuple):
    """A faster way to make the calls at `positions`; see `chains.py`."""

    positions: range
    across: bool
    links: Sequence[Link]
    buffers: set[Buffer]  # Those that it reads or writes in memory. They must not overlap.
    in_registers: set[Buffer]  # The others of its calls.


def type_code(dtype: DType) -> str:
    """How kernels spell a dtype, such as f32."""
    return f"{dtype.kind}{8 * dtype.itemsize}"


class Assembler:
    """`across` is the program's loop order. With `chunk`, vectors of that length are streamed."""

    def __init__(self, across: bool, chunk: int | None) -> None:
        self.across = across
        self.chunk = chunk
        self.calls: list[RoutineCall] = []
        self.chains: list[Chain] = []
        self.name = ""
        self.step = 0
        self.quiet = 0
        self.shared = False  # Whether new buffers are.

    def new(self, dtype: DType, length: int, *, across: bool | None = None) -> Place:
        chunking = Chunking.STREAMED if length == self.chunk else Chunking.WHOLE
        across = self.across if across is None else across
        return Place(Buffer(length, dtype.itemsize, across, chunking, self.shared), dtype, length)

    def call(
        self,
        routine: str | Routine,
        *places: Place,
        param: int = 0,
        quiet: int = 0,
        invalid_in: str | None = None,
    ) -> Place:
        """Call a routine on a result and its operands, and return the result."""
        routine = routines[routine] if isinstance(routine, str) else routine
        blame = Blame(self.name, self.quiet | quiet, invalid_in, self.step)
        self.calls.append(RoutineCall(routine, param, places, blame))
        return places[0]

    def copy(self, target: Place, source: Place) -> Place:
        return self.call(f"copy_{source.dtype.itemsize}", target, source)

    def copied(self, source: Place, *, across: bool | None = None) -> Place:
        return self.copy(self.new(source.dtype, source.length, across=across), source)

    def cast(self, source: Place, dtype: DType) -> Place:
        old, new = source.dtype, dtype
        if old == new or (old.itemsize == new.itemsize and {old.kind, new.kind} == {"i", "u"}):
            return source._replace(dtype=dtype)
        if np.float16 in (old, new) and _SINGLE not in (old, new) and old != np.float64:
            return self.cast(self.cast(source, _SINGLE), dtype)
        name = f"cast_{type_code(old)}_{type_code(new)}"
        if name not in routines:
            name = f"cast_{type_code(old)}_u{8 * new.itemsize}"
        quiet = float_errors.ALL if new.kind == "b" else 0
        return self.call(name, self.new(dtype, source.length), source, quiet=quiet)

    def start_in_output(self, buffer: Buffer) -> None:
        """Compute in an output array the values that its `buffer` would be made from in place.

        That spares a slot, and the array's cache misses overlap with the earliest step.
        """
        last_use = _last_uses(self.calls, self.chains)
        for position, call in reversed(list(enumerate(self.calls))):
            result = call.places[0]
            if result.buffer is buffer and call.routine.lengths.startswith("e"):
                ending = (x.buffer for x in call.places[1:] if last_use[x.buffer] == position)
                spare = (x for x in ending if x.operand < 0 and _can_overwrite(result, x, call))
                buffer = next(spare, buffer)
                buffer.operand = result.buffer.operand

    def assemble(self, n_inputs: int, n_operands: int) -> tuple[Program, int]:
        """The program, and the bytes of scratch for each lane that it uses while its chains run."""
        slots = _assign_slots(self.calls, self.chains)
        code = [(call.routine, call.param, _encoded(call.places)) for call in self.calls]
        chains = [(c.positions.start, c.positions.stop, c.across, c.links) for c in self.chains]
        idle = {buffer for chain in self.chains for buffer in chain.in_registers}
        buffers = {place.buffer for call in self.calls for place in call.places} - idle
        busy = sum(slots[slot] for slot in {x.slot for x in buffers if x.operand < 0})
        return Program(code, slots, n_inputs, n_operands, chains), busy


def _encoded(places: Sequence[Place]) -> Sequence[tuple[int, ...]]:
    return [
        (
            b.operand,
            b.slot,
            b.extent,
            b.itemsize,
            b.across,
            b.shared,
            start,
            step,
            length,
            b.chunking,
        )
        for b, _, length, start, step in places
    ]


def _last_uses(calls: Sequence[RoutineCall], chains: Sequence[Chain]) -> dict[Buffer, float]:
    """The position of each buffer's last call. Those of a chain last until just after its end."""
    last_use: dict[Buffer, float] = {
        place.buffer: position for position, call in enumerate(calls) for place in call.places
    }
    for chain in chains:
        for buffer in chain.buffers:
            last_use[buffer] = max(last_use[buffer], chain.positions.stop - 0.5)
    return last_use


def _assign_slots(calls: Sequence[RoutineCall], chains: Sequence[Chain]) -> list[int]:
    """Give each scratch buffer a slot, and return the slots' sizes. Few slots keep a tile in L1."""
    last_use = _last_uses(calls, chains)
    endings: dict[int, list[Buffer]] = defaultdict(list)
    for buffer, last in last_use.items():
        if buffer.operand < 0:
            endings[int(last)].append(buffer)
    sizes: list[int] = []
    free: dict[int, list[int]] = defaultdict(list)
    for position, call in enumerate(calls):
        scratch = dict.fromkeys(p.buffer for p in call.places if p.buffer.operand < 0)
        result, ending = call.places[0], endings[position]
        if call.routine.elementwise and result.buffer in scratch and result.buffer.slot < 0:
            for buffer in ending:
                is_spare = buffer.slot >= 0 and last_use[buffer] == position
                if is_spare and _can_overwrite(result, buffer, call):
                    result.buffer.slot = buffer.slot
                    ending.remove(buffer)
                    break
        for buffer in scratch:
            if buffer.slot < 0:
                size = buffer.extent * buffer.itemsize
                if not free[size]:
                    free[size].append(len(sizes))
                    sizes.append(size)
                buffer.slot = free[size].pop()
        for buffer in ending:
            free[sizes[buffer.slot]].append(buffer.slot)
    return sizes


def _can_overwrite(result: Place, buffer: Buffer, call: RoutineCall) -> bool:
    """Whether each element of `result` would replace just the element that it is made from."""
    new = result.buffer
    alike = buffer.layout == new.layout
    uses = [place for place in call.places if place.buffer in (buffer, new)]
    return alike and all(place.is_whole for place in uses)
