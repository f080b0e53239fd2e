"""What Tensors need compiled: the buffer protocol, and a hash of their values."""

from cython.parallel cimport prange
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

cdef extern from *:
    """
    static int forward_buffer(PyObject *owner, Py_buffer *view, int flags)
    {
        Py_CLEAR(view->obj); /* Cython has put None there. */
        return PyObject_GetBuffer(owner, view, flags);
    }
    """
    int forward_buffer(object owner, Py_buffer *view, int flags) except -1

cdef enum:
    WORD = 8
    BLOCK_BYTES = 64 << 10  # A task. Fixed, so that the hash does not depend on the thread count.
    HASH_LANES = 4

# Large odd numbers with no pattern: the fractional bits of the golden ratio and of sqrt(3).
cdef uint64_t _SPREAD = 0x9E3779B97F4A7C15ULL
cdef uint64_t _STIR = 0xBB67AE8584CAA73BULL


cdef class BufferExporter:
    """Offers the buffer of ``self._export()``, which a Python class cannot do before 3.12."""

    def __getbuffer__(self, Py_buffer *view, int flags):
        forward_buffer(self._export(), view, flags)


cdef inline uint64_t _absorb(uint64_t state, uint64_t word) noexcept nogil:
    """One-to-one in each argument, so a change to a single word always shows."""
    state += word * _SPREAD
    return (state << 29 | state >> 35) * _STIR


cdef uint64_t _hash_block(const uint8_t[::1] data, Py_ssize_t start) noexcept nogil:
    cdef Py_ssize_t stop = min(start + BLOCK_BYTES, data.shape[0]), i = start, lane
    cdef uint64_t states[HASH_LANES]
    cdef uint64_t word, result = start
    for lane in range(HASH_LANES):
        states[lane] = lane
    while i + HASH_LANES * WORD <= stop:
        for lane in range(HASH_LANES):
            memcpy(&word, &data[i + lane * WORD], WORD)
            states[lane] = _absorb(states[lane], word)
        i += HASH_LANES * WORD
    while i < stop:
        result = _absorb(result, data[i])
        i += 1
    for lane in range(HASH_LANES):
        result = _absorb(result, states[lane])
    return result


def hash_bytes(const uint8_t[::1] data, int n_threads):
    """A 64-bit hash that notices accidents, at the speed of memory. It is not cryptographic."""
    cdef uint64_t total = 0
    cdef Py_ssize_t block, n_blocks = (data.shape[0] + BLOCK_BYTES - 1) // BLOCK_BYTES
    for block in prange(n_blocks, nogil=True, schedule="static", num_threads=n_threads):
        total += _hash_block(data, block * BLOCK_BYTES)
    return total
