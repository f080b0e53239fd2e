"""Lanes in a file that other processes map.

The copy has the strides of the original, since the order in which NumPy adds depends on them. So
lanes that are broadcast or overlap take no more room than they did, and gaps are holes in the file.
"""

import errno
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tensorkit._core.arrays import Array, DType
from tensorkit.lanes.engines.layout import blocks_between

_ALIGNMENT = 64


class SharedLanes(NamedTuple):
    path: Path
    shape: tuple[int, ...]
    dtype: DType
    offset: int
    strides: tuple[int, ...]
    writeable: bool

    def mapped(self) -> Array:
        memory = np.memmap(self.path, mode="r+" if self.writeable else "r")
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)

    def write_back(self, lanes: Array, numbers: range) -> None:
        """Bring whatever was written to the lanes with those `numbers` into the original."""
        if self.writeable:
            _copy(self.mapped(), lanes, numbers)


def share(lanes: Array, numbers: range, path: Path) -> SharedLanes:
    """Copy the lanes with those `numbers` to a new file."""
    low, high = byte_bounds(lanes)
    low -= low % _ALIGNMENT
    # Writing to a map of a full disk is a crash, not an exception.
    if shutil.disk_usage(path.parent).free < min(high - low, lanes.nbytes):
        raise OSError(errno.ENOSPC, "no room for the workers' lanes; set TMPDIR", str(path.parent))
    with path.open("wb") as file:
        file.truncate(max(high - low, 1))
    shared = SharedLanes(
        path, lanes.shape, lanes.dtype, lanes.ctypes.data - low, lanes.strides, True
    )
    _copy(lanes, shared.mapped(), numbers)
    return shared._replace(writeable=lanes.flags.writeable)


def _copy(source: Array, target: Array, numbers: range) -> None:
    for block, _ in blocks_between(source.shape[:-1], numbers):
        target[block] = source[block]
