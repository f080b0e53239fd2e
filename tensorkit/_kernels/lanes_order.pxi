# Ordering one lane at a time, with NumPy's own sorts. `param` is NumPy's kind of sort.

ctypedef int (*sort_function)(void *, cnp.npy_intp, void *) noexcept nogil
ctypedef int (*argsort_function)(void *, cnp.npy_intp *, cnp.npy_intp, void *) noexcept nogil

cdef extern from "numpy/ndarrayobject.h":
    ctypedef struct PyArray_ArrFuncs:
        sort_function sort[3]
        argsort_function argsort[3]

    PyArray_ArrFuncs *PyDataType_GetArrFuncs(cnp.dtype) nogil

cdef PyArray_ArrFuncs *_functions_by_type[cnp.NPY_NTYPES_LEGACY]


def sort_param(cnp.dtype dtype, bint stable):
    """The parameter of the routines below."""
    _functions_by_type[dtype.num] = PyDataType_GetArrFuncs(dtype)
    return dtype.num * 4 + (cnp.NPY_MERGESORT if stable else cnp.NPY_QUICKSORT)


cdef void _sort(const Tile *tile) noexcept nogil:
    """Sorts the result in place. Its lanes are contiguous."""
    cdef const View *out = &tile.views[0]
    cdef sort_function sort = _functions_by_type[tile.param // 4].sort[tile.param % 4]
    cdef Py_ssize_t lane
    for lane in range(tile.lanes):
        sort(out.data + lane * out.lane, out.length, NULL)


cdef void _argsort(const Tile *tile) noexcept nogil:
    """The lanes of the result and of the operand are contiguous."""
    cdef const View *out = &tile.views[0]
    cdef const View *keys = &tile.views[1]
    cdef argsort_function argsort = _functions_by_type[tile.param // 4].argsort[tile.param % 4]
    cdef cnp.npy_intp *order
    cdef Py_ssize_t lane, i
    for lane in range(tile.lanes):
        order = <cnp.npy_intp *>(out.data + lane * out.lane)
        for i in range(out.length):
            order[i] = i
        argsort(keys.data + lane * keys.lane, order, out.length, NULL)


for _size in (1, 2, 4, 8):
    add_routine(f"sort_{_size}", _sort, "", (_size,))
    add_routine(f"argsort_{_size}", _argsort, "=", (8, _size))
