"""The lane walker, and the register machine that runs lane programs on it."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stdint cimport INT32_MAX, int64_t
from libc.stdlib cimport labs
from libc.string cimport memcpy

from tensorkit._kernels.memory cimport new_array
from tensorkit._kernels.runtime cimport active_isa

cnp.import_array()
cnp.import_umath()

cdef extern from "lanes/kernel.h":
    """
    DECLARE_ISA_TABLES(lanes)
    """
    enum:
        MAX_VIEWS
        MAX_FAMILIES

    ctypedef struct View "view":
        char *data
        Py_ssize_t lane, step, length

    ctypedef struct Tile "tile":
        Py_ssize_t lanes, param
        View views[MAX_VIEWS]

    ctypedef void (*lane_kernel)(const Tile *) noexcept nogil

    ctypedef struct kernel_entry:
        const char *name
        lane_kernel run
        const char *lengths
        unsigned char itemsizes[MAX_VIEWS]

    ctypedef struct lanes_table:
        const kernel_entry *families[MAX_FAMILIES]

    const lanes_table *const lanes_tables[]

# Work between two looks for Ctrl-C, in elements per thread.
cdef Py_ssize_t SLICE_ELEMENTS = 1 << 24


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef cnp.ndarray new_bytes(cnp.npy_intp count):
    return new_array(1, &count, cnp.PyArray_DescrFromType(cnp.NPY_UINT8))


include "lanes_numpy.pxi"
include "lanes_walker.pxi"
include "lanes_callback.pxi"
include "lanes_routines.pxi"
include "lanes_elementwise.pxi"
include "lanes_order.pxi"
include "lanes_program.pxi"
include "lanes_machine.pxi"
