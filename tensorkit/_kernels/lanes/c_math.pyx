"""The C functions behind Python's `math`, as float64 ufuncs."""

cimport numpy as cnp
from libc cimport math

cnp.import_array()
cnp.import_umath()

cdef enum:
    MOST_LIBM_FUNCTIONS = 32

cdef char[3] _doubles = [cnp.NPY_DOUBLE, cnp.NPY_DOUBLE, cnp.NPY_DOUBLE]
cdef cnp.PyUFuncGenericFunction[2] _libm_loops = [
    <cnp.PyUFuncGenericFunction>cnp.PyUFunc_d_d, <cnp.PyUFuncGenericFunction>cnp.PyUFunc_dd_d
]
cdef void *_libm_functions[MOST_LIBM_FUNCTIONS]

libm = {}


cdef void _add_libm(const char *name, void *function, int arity=1):
    cdef void **slot = &_libm_functions[len(libm)]
    slot[0] = function
    libm[name.decode()] = cnp.PyUFunc_FromFuncAndData(
        &_libm_loops[arity - 1], slot, _doubles, 1, arity, 1, cnp.PyUFunc_None, name, NULL, 0
    )


_add_libm("acos", <void *>math.acos)
_add_libm("acosh", <void *>math.acosh)
_add_libm("asin", <void *>math.asin)
_add_libm("asinh", <void *>math.asinh)
_add_libm("atan", <void *>math.atan)
_add_libm("atan2", <void *>math.atan2, 2)
_add_libm("atanh", <void *>math.atanh)
_add_libm("cbrt", <void *>math.cbrt)
_add_libm("cos", <void *>math.cos)
_add_libm("cosh", <void *>math.cosh)
_add_libm("erf", <void *>math.erf)
_add_libm("erfc", <void *>math.erfc)
_add_libm("exp", <void *>math.exp)
_add_libm("exp2", <void *>math.exp2)
_add_libm("expm1", <void *>math.expm1)
_add_libm("log", <void *>math.log)
_add_libm("log10", <void *>math.log10)
_add_libm("log1p", <void *>math.log1p)
_add_libm("log2", <void *>math.log2)
_add_libm("pow", <void *>math.pow, 2)
_add_libm("sin", <void *>math.sin)
_add_libm("sinh", <void *>math.sinh)
_add_libm("tan", <void *>math.tan)
_add_libm("tanh", <void *>math.tanh)
