"""The front door's test for plain arguments, compiled because every public call pays for it."""

from cpython.object cimport PyObject_Call


def door(plain, set plain_types not None, route):
    """A function that calls `plain` if all its arguments have `plain_types`, and else `route`."""

    def operation(*args, **kwargs):
        for value in args:
            if type(value) not in plain_types:
                return route(args, kwargs)
        for value in kwargs.values():
            if type(value) not in plain_types:
                return route(args, kwargs)
        return PyObject_Call(plain, args, kwargs)

    return operation
