cimport numpy as cnp

from tensorkit._kernels.gemm.simd cimport (
    ACCUMULATE_F32, ACCUMULATE_F64, ACCUMULATE_U32, ACCUMULATE_U64, Accumulator, Copy, Kernels,
)

ctypedef struct Format:
    const Kernels *kernels
    Accumulator accumulator
    char kind  # NumPy's: "i", "u" or "f".
    Py_ssize_t itemsize
    bint swapped, aligned
    bint direct  # The micro-kernels can use the array as it is.

cdef Format format_of(cnp.ndarray array, Accumulator accumulator) noexcept
cdef void order_axes(Copy *copy, Py_ssize_t target_size, Py_ssize_t size) noexcept nogil
cdef void transfer(const Format *format, Copy copy, bint storing) noexcept nogil


cdef inline Accumulator accumulator_of(cnp.ndarray result) noexcept:
    cdef bint wide = cnp.PyArray_ITEMSIZE(result) == 8
    if cnp.PyArray_ISFLOAT(result):
        return ACCUMULATE_F64 if wide else ACCUMULATE_F32
    return ACCUMULATE_U64 if wide else ACCUMULATE_U32
