from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_ThreadsFor: TypeAlias = Callable[[int], int]

def einsum_cost(arguments: tuple[object, ...]) -> float: ...
def multiply(
    a: _Array,
    b: _Array,
    c: _Array,
    alpha: _Array | None,
    beta: _Array | None,
    threads_for: _ThreadsFor,
) -> None: ...
def plain_product(x1: object, x2: object, threads_for: _ThreadsFor) -> _Array | None: ...
