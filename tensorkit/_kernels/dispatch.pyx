"""What every public call pays for, and so is compiled: its handler, its plan and its views."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject, PyObject_Call, PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.math cimport signbit

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        PyTypeObject *kind, cnp.dtype stolen, int ndim, cnp.npy_intp *shape, cnp.npy_intp *strides,
        void *data, int flags, PyObject *parent,
    )


cdef inline bint _is_small(value, Py_ssize_t few):
    if cnp.PyArray_CheckExact(value):
        return cnp.PyArray_SIZE(<cnp.ndarray>value) < few
    return value is None or type(value) in (int, float, bool, tuple)


def dispatcher(plain, set plain_types not None, route, small, Py_ssize_t few, current_options):
    """A function that calls `plain` if all its arguments have `plain_types`, and else `route`.

    Unless an engine is forced, it calls `small` instead on arrays of under `few` elements whose
    other arguments are Python numbers, tuples or None.
    """

    def operation(*args, **kwargs):
        cdef bint is_plain = True
        cdef bint is_small = few > 0 and len(args) > 0 and cnp.PyArray_CheckExact(args[0])
        for value in args:
            is_plain &= type(value) in plain_types
            is_small &= _is_small(value, few)
        for value in kwargs.values():
            is_plain &= type(value) in plain_types
            is_small &= _is_small(value, few)
        if is_small and current_options().engine == "auto":
            return PyObject_Call(small, args, kwargs)
        return PyObject_Call(plain, args, kwargs) if is_plain else route(args, kwargs)

    return operation


cdef int _add_layout(list key, cnp.ndarray array) except -1:
    cdef Py_ssize_t size = array.ndim * sizeof(cnp.npy_intp)
    key.append(type(array))
    key.append(array.descr)
    key.append((<char *>array.shape)[:size])
    key.append((<char *>array.strides)[:size])
    key.append(cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_ALIGNED))
    return 0


cdef int _add_value(list key, value) except -1:
    """With its type, since 1, 1.0 and True are equal, and with the sign of a zero."""
    key.append(type(value))
    key.append(value)
    if (isinstance(value, float) or isinstance(value, cnp.floating)) and value == 0:
        key.append(signbit(<double>value) != 0)
    if type(value) is tuple:
        for item in <tuple>value:
            _add_value(key, item)
    return 0


cdef class _Entry:
    """It notes when it was used, since moving it to the end of a queue would hash its key again."""

    cdef object plan
    cdef unsigned long long last_used


cdef unsigned long long _clock = 0


cdef int _drop_stalest(dict plans) except -1:
    """Drop the quarter of the plans that were used least recently."""
    ages = sorted([(<_Entry>entry).last_used for entry in plans.values()])
    for key, entry in list(plans.items()):
        if (<_Entry>entry).last_used <= ages[len(ages) // 4]:
            plans.pop(key, None)  # Another thread may have dropped it.
    return 0


def cached_by_layout(plan, Py_ssize_t entries, tuple settings):
    """`plan(arrays, *args, **kwargs)`, called once for each layout of `arrays` and each setting.

    Also returns the function that clears the cache.
    """
    cdef dict plans = {}

    def cached(*args, **kwargs):
        global _clock
        cdef list parts = [setting() for setting in settings]
        cdef _Entry entry
        cdef Py_ssize_t i
        for array in args[0]:
            _add_layout(parts, array)
        for i in range(1, len(args)):
            _add_value(parts, args[i])
        for name, value in kwargs.items():
            parts.append(name)
            _add_value(parts, value)
        key = tuple(parts)
        try:
            entry = plans.get(key)
        except TypeError:  # An argument cannot be hashed.
            key = entry = None
        if entry is None:
            entry = _Entry.__new__(_Entry)
            entry.plan = PyObject_Call(plan, args, kwargs)
            if len(plans) >= entries:
                _drop_stalest(plans)
            if key is not None:
                plans[key] = entry
        _clock += 1
        entry.last_used = _clock
        return entry.plan

    return cached, plans.clear


@cython.final
cdef class SameView:
    """Makes, of any array that lies as `array` does, the view that `view` is of `array`."""

    cdef bytes shape, strides
    cdef int ndim

    def __cinit__(self, cnp.ndarray array not None, cnp.ndarray view not None):
        if view.data != array.data and cnp.PyArray_SIZE(view):
            raise ValueError("the view must begin where the array does")
        self.ndim = view.ndim
        self.shape = (<char *>view.shape)[: view.ndim * sizeof(cnp.npy_intp)]
        self.strides = (<char *>view.strides)[: view.ndim * sizeof(cnp.npy_intp)]

    cdef cnp.ndarray of(self, cnp.ndarray array):
        cdef cnp.dtype dtype = array.descr
        Py_INCREF(dtype)
        cdef cnp.ndarray view = PyArray_NewFromDescr(
            <PyTypeObject *>cnp.ndarray, dtype, self.ndim,
            <cnp.npy_intp *><char *>self.shape, <cnp.npy_intp *><char *>self.strides,
            array.data, cnp.PyArray_FLAGS(array) & cnp.NPY_ARRAY_WRITEABLE, NULL,
        )
        cnp.set_array_base(view, array)
        return view


def same_views(list views not None, arrays):
    """Each of `views`, of the array in its position."""
    return [(<SameView?>views[i]).of(<cnp.ndarray?>arrays[i]) for i in range(len(views))]
