from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Window: TypeAlias = tuple[tuple[int, int], ...]
_ThreadsFor: TypeAlias = Callable[[int], int]

def multiply(
    a: _Array,
    b: _Array,
    c: _Array,
    alpha: _Array | None,
    beta: _Array | None,
    threads_for: _ThreadsFor,
) -> None: ...
def plain_product(x1: object, x2: object, threads_for: _ThreadsFor) -> _Array | None: ...
def convolve(
    x: _Array,
    weight: _Array,
    bias: _Array | None,
    y: _Array,
    window: _Window,
    groups: int,
    threads_for: _ThreadsFor,
) -> None: ...
def correlate(
    x: _Array, y: _Array, weight: _Array, window: _Window, groups: int, threads_for: _ThreadsFor
) -> None: ...
def copy_pixels(x: _Array, y: _Array, window: _Window, threads_for: _ThreadsFor) -> None: ...
def try_pool(
    x: _Array, y: _Array, average: bool, window: _Window, threads_for: _ThreadsFor
) -> bool: ...
