# Calling a user's compiled function on every lane.

ctypedef void (*callback2)(
    char *, Py_ssize_t, Py_ssize_t, char *, Py_ssize_t, Py_ssize_t
) noexcept nogil
ctypedef void (*callback3)(
    char *, Py_ssize_t, Py_ssize_t, char *, Py_ssize_t, Py_ssize_t, char *, Py_ssize_t, Py_ssize_t
) noexcept nogil

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer


def open_capsule(capsule):
    """The address in a PyCapsule, and its name, which by convention is the C signature."""
    cdef const char *name = PyCapsule_GetName(capsule)
    return <size_t>PyCapsule_GetPointer(capsule, name), name.decode() if name else ""


cdef void _call_on_lane(void *function, Walker walker, Py_ssize_t number) noexcept nogil:
    cdef char *data[3]
    cdef Py_ssize_t stride[3]
    cdef Py_ssize_t size[3]
    cdef Py_ssize_t i
    for i in range(walker.count):
        data[i] = walker.locate(i, number // walker.width, number % walker.width)
        stride[i] = walker.operands[i].step // walker.operands[i].itemsize
        size[i] = walker.operands[i].length
    if walker.count == 2:
        (<callback2>function)(data[0], stride[0], size[0], data[1], stride[1], size[1])
    else:
        (<callback3>function)(
            data[0], stride[0], size[0], data[1], stride[1], size[1], data[2], stride[2], size[2]
        )


def call_on_lanes(size_t address, Walker walker not None, int n_threads):
    """Call a C function of ``(data, stride, size)`` for each of two or three aligned arrays."""
    if not 2 <= walker.count <= 3:
        raise ValueError("a callback takes two or three operands")
    cdef Py_ssize_t lanes = walker.rows * walker.width, number, start = 0, stop
    # The function's cost is unknown, so slices are kept short.
    cdef Py_ssize_t length = walker.operands[walker.largest].length + 16
    cdef Py_ssize_t per_slice = n_threads * ceil_div(SLICE_ELEMENTS // 16, length)
    while start < lanes:
        stop = min(start + per_slice, lanes)
        for number in prange(start, stop, nogil=True, schedule="static", num_threads=n_threads):
            _call_on_lane(<void *>address, walker, number)
        start = stop
        PyErr_CheckSignals()
