from typing import Any

from numpy.typing import NDArray

def fill(out: NDArray[Any], item: bytes, n_threads: int) -> None: ...
