"""The C functions behind Python's `math`, as float64 ufuncs. `pow` takes float32 too."""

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
_add_libm("sin", <void *>math.sin)
_add_libm("sinh", <void *>math.sinh)
_add_libm("tan", <void *>math.tan)
_add_libm("tanh", <void *>math.tanh)


cdef double _power(double x, double y) noexcept nogil:
    """C's `pow` is within 0.55 of the last place, so a square far from a tie is just `x * x`."""
    if y != 2 or x != x or not 1e-100 < math.fabs(x) < 1e100:
        return math.pow(x, y)
    cdef double scaled = x * 134217729.0  # Splits `x` in halves, whose products are exact.
    cdef double high = scaled - (scaled - x), low = x - high, square = x * x
    cdef double lost = ((high * high - square) + 2 * high * low) + low * low
    cdef volatile double two = y  # Or Clang would turn the call into `x * x` as well.
    return square if square + 1.125 * lost == square else math.pow(x, two)


cdef char[6] _pow_types = [cnp.NPY_FLOAT] * 3 + [cnp.NPY_DOUBLE] * 3
cdef cnp.PyUFuncGenericFunction[2] _pow_loops = [
    <cnp.PyUFuncGenericFunction>cnp.PyUFunc_ff_f, <cnp.PyUFuncGenericFunction>cnp.PyUFunc_dd_d
]
cdef void *_pow_functions[2]
_pow_functions[:] = [<void *>math.powf, <void *>_power]
libm["pow"] = cnp.PyUFunc_FromFuncAndData(
    _pow_loops, _pow_functions, _pow_types, 2, 2, 1, cnp.PyUFunc_None, "pow", NULL, 0
)
