from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Window: TypeAlias = tuple[tuple[int, int], ...]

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
