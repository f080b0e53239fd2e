"""Matrix products of arrays. `threads_for` turns an amount of work into a number of threads.

Operands are integer or float arrays of up to 64 bits, with any strides, alignment and byte
order. The result's dtype decides the accumulator. It must overlap neither itself nor an operand.
"""

cimport numpy as cnp
from libc.math cimport INFINITY

from tensorkit._kernels.gemm.blocks cimport run_product
from tensorkit._kernels.gemm.packing cimport Operand, matrix_operand
from tensorkit._kernels.gemm.plan cimport MOST_BATCH_AXES, BatchAxis, Product, orient
from tensorkit._kernels.gemm.simd cimport Accumulator, Block
from tensorkit._kernels.gemm.transfer cimport accumulator_of, format_of
from tensorkit._kernels.memory cimport new_array

cnp.import_array()

cdef enum:
    SMALL_RESULT = 4096  # Elements. Alignment gains less than our allocator's hook costs.
    INNER_LOOP_COST = 16  # Starting one of NumPy's takes as long as this many products.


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
    return matrix_operand(matrix, format_of(array, accumulator))


cpdef multiply(
    cnp.ndarray a, cnp.ndarray b, cnp.ndarray c, cnp.ndarray alpha, cnp.ndarray beta, threads_for
):
    """``c = alpha * a @ b + beta * c``, for vectors and stacks of matrices, as in `np.matmul`.

    `alpha` and `beta` hold one element of the accumulator's type, or are None for 1 and 0.
    """
    if cnp.PyArray_SIZE(c) == 0:
        return
    cdef Accumulator accumulator = accumulator_of(c)
    cdef bint has_rows = a.ndim > 1, has_columns = b.ndim > 1
    cdef int axis, core = has_rows + has_columns
    cdef Product product
    product.a = _operand(a, has_rows, True, accumulator)
    product.b = _operand(b, True, has_columns, accumulator)
    product.c = _operand(c, has_rows, has_columns, accumulator)
    product.rows, product.depth = _size(a, 2), _size(a, 1)
    product.columns = _size(b, 1) if has_columns else 1
    product.alpha = NULL if alpha is None else alpha.data
    product.beta = NULL if beta is None else beta.data
    product.bias, product.n_axes = NULL, 0
    for axis in range(c.ndim - core, 0, -1):
        if _size(c, axis + core) > 1:
            product.axes[product.n_axes] = BatchAxis(
                _size(c, axis + core),
                _stride(a, axis + 2, 0), _stride(b, axis + 2, 0), _stride(c, axis + core, 0), 0,
            )
            product.n_axes += 1
    orient(&product)
    run_product(&product, threads_for)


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


def einsum_cost(tuple arguments):
    """About what NumPy's own loops would spend on these arguments of `einsum`, in products.

    Infinite unless they are subscripts without an ellipsis, and then ndarrays. So it is for
    float16, which NumPy does not always add up in float32.
    """
    if len(arguments) < 2 or type(arguments[0]) is not str:
        return INFINITY
    for array in arguments[1:]:
        if not cnp.PyArray_CheckExact(array) or cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT16:
            return INFINITY
    cdef double[128] sizes  # By letter.
    cdef double size, products = 1, longest = 1
    cdef Py_ssize_t operand = 1, axis = 0, code
    for code in range(128):
        sizes[code] = 1
    for letter in <str>arguments[0]:
        code = ord(letter)
        if letter == "-":
            break
        if letter == ",":
            operand, axis = operand + 1, 0
        elif letter != " ":
            if letter == "." or code >= 128 or operand >= len(arguments):
                return INFINITY
            if axis >= (<cnp.ndarray>arguments[operand]).ndim:
                return INFINITY
            size = max(sizes[code], (<cnp.ndarray>arguments[operand]).shape[axis])
            products *= size / sizes[code]
            sizes[code], longest, axis = size, max(longest, size), axis + 1
    return products + INNER_LOOP_COST * products / longest
