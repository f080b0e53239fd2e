from typing import Any

from numpy.typing import NDArray

class BufferExporter:
    def __buffer__(self, flags: int, /) -> memoryview: ...

def hash_bytes(data: NDArray[Any], n_threads: int) -> int: ...
