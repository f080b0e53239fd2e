"""Kernels that slide a window over NCHW images of any strides: patches and pooling.

Each takes a `Window` of ops/_windows.py and runs the tasks from `first` up to `last`. A task owns
its part of the result and adds in a fixed order, so the thread count changes nothing.
"""

from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.stdint cimport (
    int8_t,
    int16_t,
    int32_t,
    int64_t,
    uint8_t,
    uint16_t,
    uint32_t,
    uint64_t,
)
from libc.string cimport memcpy, memset

from tensorkit._kernels.memory import empty

cdef enum:
    CHUNK_BYTES = 16  # A vector that every instruction set has.

include "patches_geometry.pxi"
include "patches_copy.pxi"
include "patches_fold.pxi"
include "patches_pool.pxi"
