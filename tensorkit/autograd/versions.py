"""Noticing that a value kept for a gradient has been overwritten.

A count of writes would miss those made through NumPy, a buffer or DLPack. So a saved array is
fingerprinted, and compared when it is needed. To keep that off the common path, the fingerprint is
put off until something could change the memory: a write through a Tensor, or an export.
"""

import weakref
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.devices import on_gpu
from tensorkit._core.threads import threads_for
from tensorkit._kernels.buffers import hash_bytes

_LARGEST_KEPT_WHOLE = 1024  # In bytes.


class _DeviceCopy:
    """The fingerprint of an array on a GPU, whose bytes the host cannot read."""

    def __init__(self, array: Array) -> None:
        self.values = array.copy()

    def __eq__(self, other: Any) -> bool:
        a, b = self.values, other.values
        return bool(((a == b) | ((a != a) & (b != b))).all())


def _fingerprint(array: Array) -> object:
    """An ndarray's shape and dtype can be assigned too."""
    return array.shape, array.dtype, _digest(array)


def _digest(array: Array) -> object:
    if on_gpu(array):
        return _DeviceCopy(array)
    if array.nbytes <= _LARGEST_KEPT_WHOLE:
        return array.tobytes()
    distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return hash_bytes(distinct.ravel("K").view(np.uint8), threads_for(distinct.nbytes // 4))


class Saved:
    """An array that must keep its values. Get one from `MemoryBlock.watch`."""

    __slots__ = ("__weakref__", "_array", "_fingerprint")

    def __init__(self, array: Array) -> None:
        self._array = array
        self._fingerprint: object = None

    def take_fingerprint(self) -> None:
        self._fingerprint = _fingerprint(self._array)

    def has_changed(self) -> bool:
        return self._fingerprint is not None and self._fingerprint != _fingerprint(self._array)

    def __str__(self) -> str:
        return f"{self._array.dtype} array of shape {self._array.shape}"


class MemoryBlock:
    """What the Tensors over one block of memory know of it.

    `exposed` memory can be written by code that will not say so.
    """

    __slots__ = ("_result", "_unhashed", "exposed", "n_tensors")

    def __init__(self, exposed: bool = False) -> None:
        self.exposed = exposed
        self.n_tensors = 0
        self._result: Saved | None = None
        self._unhashed: set[weakref.ref[Saved]] = set()

    def watch(self, array: Array) -> Saved:
        """Start to look out for changes to `array`, which lies in this memory."""
        saved = Saved(array)
        if self.exposed:
            saved.take_fingerprint()
        else:
            self._unhashed.add(weakref.ref(saved, self._unhashed.discard))
        return saved

    def watch_result(self, array: Array) -> Saved:
        """`watch` for a new `array` that is all of this memory, which needs no weak reference."""
        self._result = Saved(array)
        return self._result

    def before_write(self) -> None:
        if self._result:
            self._result.take_fingerprint()
            self._result = None
        for reference in tuple(self._unhashed):
            if saved := reference():
                saved.take_fingerprint()
            self._unhashed.discard(reference)

    def expose(self) -> None:
        self.exposed = True
        self.before_write()


# Stands for the memory of every array that is not a Tensor's.
FOREIGN = MemoryBlock(exposed=True)
