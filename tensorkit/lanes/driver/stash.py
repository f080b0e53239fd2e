"""Set an array's values aside without holding a second array of its size."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO

import numpy as np

from tensorkit._core.arrays import Array

# A call may hold 64 MiB beside its result. A larger copy than this goes to a temporary file.
MOST_COPIED_BYTES = 16 << 20
_BLOCK_BYTES = 1 << 20


def is_large(array: Array) -> bool:
    """Whether `array` is too large to copy, and is nothing but its bytes."""
    is_plain = type(array) is np.ndarray and not array.dtype.hasobject
    return is_plain and array.nbytes > MOST_COPIED_BYTES


def pieces(array: Array) -> Iterator[Array]:
    """Small views that cover `array` in C order."""
    if array.nbytes <= _BLOCK_BYTES or array.size == 1:
        yield array
    elif len(array) == 1:
        yield from pieces(array[0])
    else:
        step = max(_BLOCK_BYTES * len(array) // array.nbytes, 1)
        for start in range(0, len(array), step):
            yield from pieces(array[start : start + step])


class Stash:
    """The values that an array has now. It must be closed."""

    def __init__(self, array: Array) -> None:
        self._dtype = array.dtype
        self._file = _saved(array) if is_large(array) else None
        self._copy = None if self._file else array.copy()

    def restore(self, target: Array) -> None:
        """Store them in an array of the same shape, and of any dtype."""
        if self._file is None:
            target[...] = self._copy
            return
        self._file.seek(0)
        for piece in pieces(target):
            data = self._file.read(piece.size * self._dtype.itemsize)
            piece[...] = np.frombuffer(data, self._dtype).reshape(piece.shape)

    def close(self) -> None:
        if self._file:
            self._file.close()


def _saved(array: Array) -> IO[bytes] | None:
    """None if there is no disk to write to, or it is full."""
    with suppress(OSError), ExitStack() as cleanup:
        file = cleanup.enter_context(tempfile.TemporaryFile())
        for piece in pieces(array):
            file.write(piece.tobytes())
        file.flush()
        cleanup.pop_all()
        return file
    return None
