"""What every public call pays for, and so is compiled: the front door, and finding a plan."""

cimport numpy as cnp
from cpython.object cimport PyObject_Call
from libc.math cimport signbit

cnp.import_array()

cdef enum:
    MOST_PLANS = 1024


cdef inline bint _is_small(value, Py_ssize_t few):
    if cnp.PyArray_CheckExact(value):
        return cnp.PyArray_SIZE(<cnp.ndarray>value) < few
    return value is None or type(value) in (int, float, bool, tuple)


def door(plain, set plain_types not None, route, small, Py_ssize_t few, current_options):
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


def cached_by_layout(plan, current_options, get_num_threads):
    """`plan(arrays, *args, **kwargs)`, called once for each layout of `arrays` and each setting."""
    cdef dict plans = {}

    def cached(*args, **kwargs):
        cdef list parts = [current_options(), get_num_threads()]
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
            found = plans.get(key, plans)
        except TypeError:  # An argument cannot be hashed.
            key, found = None, plans
        if found is plans:
            found = PyObject_Call(plan, args, kwargs)
            if len(plans) >= MOST_PLANS:
                plans.clear()
            if key is not None:
                plans[key] = found
        return found

    return cached
