"""Tensor creation: filling new memory with one value, on several threads."""

from cython.parallel cimport prange
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from tensorkit._kernels.runtime cimport active_isa

cdef extern from "fill/fill.h" nogil:
    ctypedef struct fill_table:
        void (*repeat)(uint8_t *out, Py_ssize_t n, uint64_t pattern) noexcept nogil

    const fill_table *fill_tables[]

cdef enum:
    WORD = 8
    BLOCK_BYTES = 64 << 10  # A task.


cdef inline Py_ssize_t _count_blocks(Py_ssize_t n_bytes) noexcept nogil:
    return (n_bytes + BLOCK_BYTES - 1) // BLOCK_BYTES


cdef void _fill_block(uint8_t[::1] out, Py_ssize_t start, uint64_t pattern) noexcept nogil:
    cdef Py_ssize_t n = min(out.shape[0] - start, <Py_ssize_t>BLOCK_BYTES)
    fill_tables[active_isa()].repeat(&out[start], n, pattern)


def fill(uint8_t[::1] out, bytes item, int n_threads):
    """Repeat `item`, of 1, 2, 4 or 8 bytes, all over `out`."""
    cdef bytes word = item * WORD
    cdef uint64_t pattern
    cdef Py_ssize_t block, n_blocks = _count_blocks(out.shape[0])
    memcpy(&pattern, <char *>word, WORD)
    # Scheduled as lane programs are, so that the next one finds each part in the same core's cache.
    for block in prange(n_blocks, nogil=True, schedule="guided", num_threads=n_threads):
        _fill_block(out, block * BLOCK_BYTES, pattern)
