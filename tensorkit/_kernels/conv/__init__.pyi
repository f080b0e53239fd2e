from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Window: TypeAlias = tuple[tuple[int, int], ...]
_ThreadsFor: TypeAlias = Callable[[int], int]

def im2col(
    x: _Array, out: _Array, window: _Window, bands: int, first: int, last: int, n_threads: int
) -> None: ...
def im2row(
    x: _Array, out: _Array, window: _Window, bands: int, first: int, last: int, n_threads: int
) -> None: ...
def col2im(
    cols: _Array, out: _Array, window: _Window, bands: int, first: int, last: int, n_threads: int
) -> None: ...
def pool(
    x: _Array,
    out: _Array,
    average: bool,
    window: _Window,
    bands: int,
    first: int,
    last: int,
    n_threads: int,
) -> None: ...
def max_pool_gradient(
    grad: _Array, x: _Array, out: _Array, window: _Window, first: int, last: int, n_threads: int
) -> None: ...
def avg_pool_gradient(
    grad: _Array, out: _Array, window: _Window, first: int, last: int, n_threads: int
) -> None: ...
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
