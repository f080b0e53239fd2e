"""Noticing that a value kept for a gradient has been overwritten.

A count of writes would miss those made through NumPy, a buffer or DLPack. So a saved array is
fingerprinted, and compared when it is needed. To keep that off the common path, the fingerprint is
put off until something could change the memory: a write through a Tensor, or an export.
"""

from typing import cast

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.devices import on_gpu
from tensorkit._core.threads import threads_for
from tensorkit._kernels.buffers import hash_bytes

_LARGEST_KEPT_WHOLE = 1 << 14  # In bytes. Up to here a copy is quicker than a hash.


class _DeviceCopy:
    """The fingerprint of an array on a GPU, whose bytes the host cannot read."""

    def __init__(self, array: Array) -> None:
        self.values = array.copy()

    def __eq__(self, other: object) -> bool:
        a, b = self.values, cast(_DeviceCopy, other).values
        return bool(((a == b) | ((a != a) & (b != b))).all())


def fingerprint(array: Array) -> object:
    """It includes the shape and dtype, which can be changed in place too."""
    return array.shape, array.dtype, _digest(array)


def _digest(array: Array) -> object:
    if on_gpu(array):
        return _DeviceCopy(array)
    if array.nbytes <= _LARGEST_KEPT_WHOLE:
        return array.tobytes()
    distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return hash_bytes(distinct.ravel("K").view(np.uint8), threads_for(distinct.nbytes // 4))
