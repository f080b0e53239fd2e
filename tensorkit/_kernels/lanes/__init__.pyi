from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

class Chunking(IntEnum):
    WHOLE = 0
    STREAMED = 1
    PER_CHUNK = 2

class Walker:
    rows: int
    width: int
    largest: int
    def __init__(self, arrays: list[NDArray[Any]]) -> None: ...
    def layouts(self) -> tuple[tuple[int, int, int, int, bool, bool], ...]: ...

class Routine:
    name: str
    lengths: str
    itemsizes: tuple[int, ...]
    elementwise: bool

class Program:
    slots: tuple[int, ...]
    def __init__(
        self,
        instructions: list[tuple[Routine, int, Sequence[tuple[int, ...]]]],
        slots: Sequence[int],
        n_inputs: int,
        n_operands: int,
        chains: Sequence[tuple[int, int, bool, Sequence[tuple[int, int, int, int]]]] = (),
    ) -> None: ...

class Run:
    def __init__(
        self, program: Program, walker: Walker, tile_lanes: int, chunks: NDArray[np.int64] | None
    ) -> None: ...
    def finish(self, n_threads: int, tile_work: int) -> bytes | None: ...

class LoopRun:
    def __init__(self, run: Run) -> None: ...
    def finish(self, n_threads: int) -> bytes | None: ...

chain_limits: dict[str, int]
libm: dict[str, np.ufunc]
link_homes: dict[str, int]
link_kinds: dict[str, int]
longest_network: int
orderings: dict[str, int]
routines: dict[str, Routine]

def borrow_loop(ufunc: np.ufunc, dtypes: tuple[np.dtype[Any], ...]) -> Routine | None: ...
def call_on_lanes(address: int, walker: Walker, n_threads: int) -> None: ...
def open_capsule(capsule: object) -> tuple[int, str]: ...
def report_float_errors(name: bytes, errors: int) -> None: ...
