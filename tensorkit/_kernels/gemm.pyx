"""Matrix products, and the convolutions and pooling that share their packing and tasks.

The entry points take `threads_for`, which turns an amount of work into a number of threads. A
`window` is a `Window` of ops/_windows.py.

Operands are integer or float arrays of up to 64 bits, with any strides, alignment and byte
order. The result's dtype decides the accumulator. It must overlap neither itself nor an operand.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, sqrt
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from tensorkit._kernels.memory cimport new_array
from tensorkit._kernels.runtime cimport active_isa

from tensorkit._kernels.runtime import cache_sizes

cnp.import_array()

include "gemm_simd.pxi"
include "gemm_tasks.pxi"
include "gemm_transfer.pxi"
include "gemm_operands.pxi"
include "gemm_plan.pxi"
include "gemm_loops.pxi"
include "gemm_patches.pxi"
include "gemm_convolution.pxi"
include "gemm_shifts.pxi"
include "gemm_channels.pxi"
include "gemm_winograd.pxi"

cdef enum:
    SMALL_RESULT = 4096  # Elements. Alignment gains less than our allocator's hook costs.


cdef inline Py_ssize_t _size(cnp.ndarray array, int from_end) noexcept:
    """``array.shape[-from_end]``, or 1 for an axis that broadcasting adds."""
    return array.shape[array.ndim - from_end] if from_end <= array.ndim else 1


cdef inline Py_ssize_t _stride(cnp.ndarray array, int from_end, Py_ssize_t if_single) noexcept:
    return array.strides[array.ndim - from_end] if _size(array, from_end) != 1 else if_single


cdef inline Operand _operand(
    cnp.ndarray array, bint has_rows, bint has_columns, Accumulator accumulator
) noexcept:
    """The last axes of `array` as a matrix. An axis of one element counts as contiguous."""
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(array)
    cdef Block matrix = Block(array.data, size, size)
    if has_rows:
        matrix.row_stride = _stride(array, 1 + has_columns, size)
    if has_columns:
        matrix.column_stride = _stride(array, 1, size)
    return _matrix_operand(matrix, _format_of(array, accumulator))


cdef inline const char *_data_or_null(cnp.ndarray array) noexcept:
    return NULL if array is None else array.data


cpdef multiply(
    cnp.ndarray a, cnp.ndarray b, cnp.ndarray c, cnp.ndarray alpha, cnp.ndarray beta, threads_for
):
    """``c = alpha * a @ b + beta * c``, for vectors and stacks of matrices, as in `np.matmul`.

    `alpha` and `beta` hold one element of the accumulator's type, or are None for 1 and 0.
    """
    if cnp.PyArray_SIZE(c) == 0:
        return
    cdef Accumulator accumulator = _accumulator_of(c)
    cdef bint has_rows = a.ndim > 1, has_columns = b.ndim > 1
    cdef int axis, core = has_rows + has_columns
    cdef Product product
    product.a = _operand(a, has_rows, True, accumulator)
    product.b = _operand(b, True, has_columns, accumulator)
    product.c = _operand(c, has_rows, has_columns, accumulator)
    product.rows, product.depth = _size(a, 2), _size(a, 1)
    product.columns = _size(b, 1) if has_columns else 1
    product.alpha, product.beta, product.bias = _data_or_null(alpha), _data_or_null(beta), NULL
    product.n_axes = 0
    for axis in range(c.ndim - core, 0, -1):
        if _size(c, axis + core) > 1:
            product.axes[product.n_axes] = BatchAxis(
                _size(c, axis + core),
                _stride(a, axis + 2, 0), _stride(b, axis + 2, 0), _stride(c, axis + core, 0), 0,
            )
            product.n_axes += 1
    _orient(&product)
    _run_product(&product, threads_for)


cdef inline bint _has_kernel(cnp.ndarray array) noexcept:
    return (
        cnp.PyArray_ISINTEGER(array) or cnp.PyArray_ISFLOAT(array)
    ) and cnp.PyArray_TYPE(array) != cnp.NPY_LONGDOUBLE


def plain_product(x1, x2, threads_for):
    """``x1 @ x2`` for ndarrays of one dtype that need no broadcasting, else None.

    Checking this case in Python would take longer than a small product does.
    """
    if not (cnp.PyArray_CheckExact(x1) and cnp.PyArray_CheckExact(x2)):
        return None
    cdef cnp.ndarray a = <cnp.ndarray>x1, b = <cnp.ndarray>x2, c
    cdef int ndim = a.ndim - 1, type_number = cnp.PyArray_TYPE(a), axis
    if not (
        _has_kernel(a) and cnp.PyArray_TYPE(b) == type_number
        and a.ndim >= 1 and b.ndim in (1, 2, a.ndim) and _size(a, 1) == _size(b, min(b.ndim, 2))
    ):
        return None
    cdef cnp.npy_intp shape[MOST_BATCH_AXES]
    for axis in range(ndim):
        shape[axis] = a.shape[axis]
        if axis < b.ndim - 2 and b.shape[axis] != a.shape[axis]:
            return None
    if b.ndim > 1:
        shape[ndim] = _size(b, 1)
        ndim += 1
    if 0 <= cnp.PyArray_OverflowMultiplyList(shape, ndim) <= SMALL_RESULT:
        c = cnp.PyArray_EMPTY(ndim, shape, type_number, False)
    else:
        c = new_array(ndim, shape, cnp.PyArray_DescrFromType(type_number))
    multiply(a, b, c, None, None, threads_for)
    return c if ndim else c[()]


def convolve(
    cnp.ndarray x, cnp.ndarray weight, cnp.ndarray bias, cnp.ndarray y, window,
    Py_ssize_t groups, threads_for,
):
    """Fill the NCHW array `y` by sliding `weight` over `x`.

    `weight` and `bias`, which may be None, are C-contiguous and of the accumulator's type.
    """
    if cnp.PyArray_SIZE(y) == 0:
        return
    cdef Accumulator accumulator = _accumulator_of(y)
    cdef Convolution conv = _describe(x, y, accumulator, window, groups)
    cdef Shifts shifts
    conv.weight, conv.bias = _filters(&conv, weight), _data_or_null(bias)
    if _suits_winograd(&conv) and _try_winograd(&conv, threads_for):
        return
    if _suits_channels(&conv):
        _reduce_by_channels(&conv, WEIGHTED_SUM, threads_for)
    elif _plan_shifts(&shifts, &conv):
        _convolve_by_shifts(&shifts, threads_for)
    else:
        _convolve_by_patches(&conv, _format_of(weight, accumulator), threads_for)


def correlate(
    cnp.ndarray x, cnp.ndarray y, cnp.ndarray weight, window, Py_ssize_t groups, threads_for
):
    """Fill the C-contiguous `weight` with the gradient of `convolve`, given that of its result."""
    if cnp.PyArray_SIZE(weight) == 0:
        return
    cdef Accumulator accumulator = _accumulator_of(weight)
    cdef Convolution conv = _describe(x, y, accumulator, window, groups)
    conv.weight = _filters(&conv, weight)
    # By channels, a task takes all the images, and cannot be interrupted.
    if _suits_channels(&conv) and _output_size(&conv) / groups * conv.taps < WORK_PER_SLICE:
        _correlate_by_channels(&conv, _format_of(weight, accumulator), threads_for)
    else:
        _correlate(&conv, _format_of(weight, accumulator), threads_for)


def copy_pixels(cnp.ndarray x, cnp.ndarray y, window, threads_for):
    """Fill `y` with what a 1 x 1 `window` sees of `x`, transposing in registers where it can.

    Both are aligned, native and of one dtype of 4 or 8 bytes, and `y` is not empty.
    """
    cdef Convolution conv = _describe(x, y, _accumulator_of(y), window, 1)
    cdef double work = 2 * _output_size(&conv)
    cdef Tasks tasks = Tasks(_copy_lines, &conv, y.shape[0] * y.shape[2], 0, work)
    _run_tasks(tasks, _thread_count(threads_for, work))


def try_pool(cnp.ndarray x, cnp.ndarray y, bint average, window, threads_for):
    """Fill `y`, which is not empty, with each window's maximum or average.

    Declines, with False, unless `y` holds floats, in enough channels to fill the vectors, and
    the windows leave no gaps.
    """
    cdef Convolution conv = _describe(x, y, _accumulator_of(y), window, y.shape[1])
    if not _suits_channels(&conv):
        return False
    _reduce_by_channels(&conv, AVERAGE if average else MAXIMUM, threads_for)
    return True
