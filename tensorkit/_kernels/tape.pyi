from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

def connect(*helpers: Callable[..., object]) -> None: ...

class Saved:
    def has_changed(self) -> bool: ...

class MemoryBlock:
    exposed: bool
    n_tensors: int
    def watch(self, array: NDArray[Any]) -> Saved: ...
    def before_write(self) -> None: ...
    def expose(self) -> None: ...

FOREIGN: MemoryBlock

class TapeNode:
    name: str

class Source:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    node: TapeNode | None
    leaf: Callable[[], Any] | None
    def __init__(self, value: NDArray[Any]) -> None: ...

class TapeValue:
    _array: NDArray[Any]
    _grad: Self | None
    _storage: MemoryBlock
    _is_view: bool
    _source: Source | None
    _computed: Saved | None
    @classmethod
    def _wrap(cls, array: NDArray[Any], storage: MemoryBlock | None = None) -> Self: ...
    def _hold(self, array: NDArray[Any], storage: MemoryBlock | None = None) -> None: ...

def storage_of(array: NDArray[Any], operands: Sequence[object]) -> MemoryBlock | None: ...
def watch_all(arrays: Iterable[NDArray[Any]], operands: Sequence[object]) -> list[Saved]: ...
def record(
    name: str,
    inputs: Sequence[TapeValue],
    results: Sequence[TapeValue],
    pullback: Callable[[list[NDArray[Any] | None]], Sequence[object]],
    saved: list[Saved],
) -> None: ...
def record_rule(
    name: str,
    given: tuple[object, ...],
    pullbacks: object,
    n_sources: int,
    owners: tuple[object, ...],
    result: TapeValue,
) -> bool: ...
def caller(
    plain_rule: Callable[..., object],
    general_call: type,
    is_recording: Callable[[], bool],
    untraceable: type[Exception],
) -> Callable[..., Any]: ...
def nodes_behind(root: Source) -> list[TapeNode]: ...
def sweep(
    root: Source, seed: NDArray[Any], nodes: list[TapeNode]
) -> dict[Source, NDArray[Any]]: ...
def release(nodes: list[TapeNode]) -> None: ...
