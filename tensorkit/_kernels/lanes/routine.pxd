cimport cython
cimport numpy as cnp

from tensorkit._kernels.lanes.simd cimport MAX_VIEWS, lane_kernel

cdef extern from "numpy/ufuncobject.h":
    ctypedef void (*ufunc_loop "PyUFuncGenericFunction")(
        char **, const cnp.npy_intp *, const cnp.npy_intp *, void *
    ) noexcept nogil

ctypedef struct Callee:
    int family, position  # In every ISA's table, or -1 for a routine that is the same on all.
    lane_kernel kernel
    ufunc_loop loop
    void *loop_data
    int n_views, n_results
    bint elementwise
    unsigned char itemsizes[MAX_VIEWS]


@cython.final
cdef class Routine:
    cdef Callee callee
    cdef readonly str name, lengths
    cdef readonly tuple itemsizes
    cdef object owner


cdef int add_routine(str name, lane_kernel kernel, str lengths, tuple itemsizes) except -1
