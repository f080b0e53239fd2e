"""dimApply: calling a user's compiled function on every lane of two or three arrays.

Each array may have its own dtype, so a view's axes are lane, element and byte. It covers the
walker's first row of lanes. The other rows, which may span any number of axes, are at offsets.
"""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from cython.parallel cimport prange
from libc.stdint cimport uint8_t

from tensorkit._kernels.lanes.walker cimport Operand, Walker, row_offset
from tensorkit._kernels.tasks cimport Slices, next_slice, slices_of

cnp.import_array()

cdef enum:
    CALL_COST = 16  # In elements.
    ELEMENT_COST = 1024  # Unknown, so taken to be high: Ctrl-C is then noticed in good time.

ctypedef struct Lane:  # As the callback takes it. The stride counts elements.
    char *data
    Py_ssize_t stride, size

ctypedef void (*callback2)(
    char *, Py_ssize_t, Py_ssize_t, char *, Py_ssize_t, Py_ssize_t
) noexcept nogil
ctypedef void (*callback3)(
    char *, Py_ssize_t, Py_ssize_t, char *, Py_ssize_t, Py_ssize_t, char *, Py_ssize_t, Py_ssize_t
) noexcept nogil


def open_capsule(capsule):
    """The address in a PyCapsule, and its name, which by convention is the C signature."""
    cdef const char *name = PyCapsule_GetName(capsule)
    return <size_t>PyCapsule_GetPointer(capsule, name), name.decode() if name else ""


cdef cnp.ndarray _first_row(Walker walker, Py_ssize_t operand):
    """An empty lane is given one element, which is never read, so that it has an address."""
    cdef const Operand *x = walker.operands + operand
    cdef cnp.npy_intp[3] shape = [walker.width, max(x.length, 1), x.itemsize]
    cdef cnp.npy_intp[3] strides = [x.lane, x.step, 1]
    return cnp.PyArray_New(cnp.ndarray, 3, shape, cnp.NPY_UINT8, strides, x.data, 0, 0, None)


cdef inline Lane _lane(
    const uint8_t[:, :, :] lanes, Walker walker, Py_ssize_t operand, Py_ssize_t number
) noexcept nogil:
    cdef char *in_first_row = <char *>&lanes[number % lanes.shape[0], 0, 0]
    return Lane(
        in_first_row + row_offset(walker, operand, number // lanes.shape[0]),
        lanes.strides[1] // lanes.shape[2],
        walker.operands[operand].length,
    )


cdef inline void _call2(callback2 function, Lane a, Lane b) noexcept nogil:
    function(a.data, a.stride, a.size, b.data, b.stride, b.size)


cdef inline void _call3(callback3 function, Lane a, Lane b, Lane c) noexcept nogil:
    function(a.data, a.stride, a.size, b.data, b.stride, b.size, c.data, c.stride, c.size)


def call_on_lanes(size_t address, Walker walker not None, int n_threads):
    """Call a C function of ``(data, stride, size)`` for each of two or three aligned arrays."""
    if not 2 <= walker.count <= 3:
        raise ValueError("a callback takes two or three operands")
    cdef const uint8_t[:, :, :] a = _first_row(walker, 0), b = _first_row(walker, 1)
    cdef const uint8_t[:, :, :] c = _first_row(walker, 2) if walker.count == 3 else None
    cdef double work = <double>ELEMENT_COST * (walker.operands[walker.largest].length + CALL_COST)
    cdef Slices slices = slices_of(walker.rows * walker.width, work, n_threads)
    cdef Py_ssize_t i
    while next_slice(&slices):
        for i in prange(
            slices.start, slices.stop, nogil=True, schedule="static", num_threads=slices.n_threads
        ):
            if walker.count == 2:
                _call2(<callback2>address, _lane(a, walker, 0, i), _lane(b, walker, 1, i))
            else:
                _call3(
                    <callback3>address,
                    _lane(a, walker, 0, i), _lane(b, walker, 1, i), _lane(c, walker, 2, i),
                )
