from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from tensorkit._kernels.conv.geometry cimport CHUNK_BYTES

ctypedef fused addend:
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double


cdef inline void add_row(
    addend *out, Py_ssize_t out_step, const addend *row, Py_ssize_t step, Py_ssize_t n
) noexcept nogil:
    # Rows are often too short for the compiler's own loop, with its checks for overlap.
    cdef Py_ssize_t i = 0, k, chunk = CHUNK_BYTES // sizeof(addend)
    cdef addend sums[CHUNK_BYTES]
    if out_step == 1 and step == 1:
        while i + chunk <= n:
            for k in range(chunk):
                sums[k] = out[i + k] + row[i + k]
            memcpy(out + i, sums, CHUNK_BYTES)
            i += chunk
    for k in range(i, n):
        out[out_step * k] += row[step * k]
