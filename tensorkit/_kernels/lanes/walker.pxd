cimport cython
cimport numpy as cnp

cdef enum:
    MAX_DIMS = 64

ctypedef struct Operand:
    char *data
    Py_ssize_t lane, step, length, itemsize  # `lane` and `step` are strides, in bytes.
    Py_ssize_t *outer_strides


@cython.final
cdef class Walker:
    cdef readonly Py_ssize_t rows, width, largest
    cdef list arrays
    cdef bytearray storage
    cdef Operand *operands
    cdef Py_ssize_t count
    cdef int outer_ndim
    cdef Py_ssize_t outer_shape[MAX_DIMS]

    cdef Py_ssize_t _stride(self, Py_ssize_t operand, int axis)
    cdef int _merge_dimensions(self, cnp.ndarray lead) except -1
    cdef bint _continues(self, int dim, int axis)
    cdef void _choose_row(self) noexcept


cdef inline Py_ssize_t row_offset(Walker walker, Py_ssize_t operand, Py_ssize_t row) noexcept nogil:
    """The bytes from an operand's first row of lanes to another."""
    cdef Py_ssize_t offset = 0, dim = 0
    while row:
        offset += row % walker.outer_shape[dim] * walker.operands[operand].outer_strides[dim]
        row //= walker.outer_shape[dim]
        dim += 1
    return offset
