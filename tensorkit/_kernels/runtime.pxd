cdef Py_ssize_t L1_BYTES, L2_BYTES  # That blocks are sized for.

cdef int active_isa() noexcept nogil
