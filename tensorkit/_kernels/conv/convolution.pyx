"""Convolution and its weight gradient: the choice of a path, and the path through GEMM."""

cimport numpy as cnp

from tensorkit._kernels.conv.depthwise cimport (
    convolve_by_channels, convolve_by_rows, correlate_by_channels, suits_channels, suits_rows,
)
from tensorkit._kernels.conv.direct cimport try_shifts
from tensorkit._kernels.conv.images cimport (
    Convolution, describe, output_size, patch_operand, transfer_transposed_patches,
)
from tensorkit._kernels.conv.winograd cimport try_winograd
from tensorkit._kernels.gemm.blocks cimport run_product
from tensorkit._kernels.gemm.packing cimport Operand, is_matrix, matrix_operand, transposed
from tensorkit._kernels.gemm.plan cimport BatchAxis, Product
from tensorkit._kernels.gemm.simd cimport Accumulator, Block
from tensorkit._kernels.gemm.transfer cimport Format, accumulator_of, format_of
from tensorkit._kernels.tasks cimport WORK_PER_SLICE

cnp.import_array()

cdef enum:
    # Smaller images are multiplied side by side, to fill the tiles and to share the weights.
    LARGE_IMAGE = 1024
    LARGE_MATRIX = 64  # For an image that is its own patch matrix.


cdef inline Block _filters(const Convolution *conv, cnp.ndarray weight) noexcept:
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(weight)
    return Block(weight.data, conv.channels * conv.taps * size, size)


cdef int _convolve_by_patches(const Convolution *conv, Format weights, threads_for) except -1:
    """y = weight @ patches(x), for each group."""
    cdef Py_ssize_t positions = conv.y.down.size * conv.y.across.size
    cdef Product product
    product.b = patch_operand(&conv.x, False)
    cdef bint spans_batch = positions < (LARGE_MATRIX if is_matrix(&product.b) else LARGE_IMAGE)
    product.a = matrix_operand(conv.weight, weights)
    product.b = patch_operand(&conv.x, spans_batch)
    product.c = patch_operand(&conv.y, spans_batch)
    product.rows, product.depth = conv.outputs, conv.channels * conv.taps
    product.columns = positions * conv.x.count if spans_batch else positions
    product.alpha, product.beta, product.bias = NULL, NULL, conv.bias
    product.n_axes = 2
    product.axes[0] = BatchAxis(
        1 if spans_batch else conv.x.count, 0, conv.x.image_stride, conv.y.image_stride, 0
    )
    product.axes[1] = BatchAxis(
        conv.groups,
        conv.outputs * conv.weight.row_stride,
        conv.channels * conv.x.channel_stride,
        conv.outputs * conv.y.channel_stride,
        conv.outputs * weights.itemsize,
    )
    return run_product(&product, threads_for)


cdef int _correlate(const Convolution *conv, Format weights, threads_for) except -1:
    """weight.T = patches(x) @ y.T, for each group. The larger operand needs no transposing."""
    cdef Product product
    product.a = patch_operand(&conv.x, True)
    product.b = Operand(
        Block(conv.y.data, 0, 0), conv.y.format, transfer_transposed_patches, &conv.y
    )
    product.c = matrix_operand(transposed(conv.weight), weights)
    product.rows, product.columns = conv.channels * conv.taps, conv.outputs
    product.depth = conv.y.count * conv.y.down.size * conv.y.across.size
    product.alpha = product.beta = product.bias = NULL
    product.n_axes = 1
    product.axes[0] = BatchAxis(
        conv.groups,
        conv.channels * conv.x.channel_stride,
        conv.outputs * conv.y.channel_stride,
        conv.outputs * conv.weight.row_stride,
        0,
    )
    return run_product(&product, threads_for)


def convolve(
    cnp.ndarray x, cnp.ndarray weight, cnp.ndarray bias, cnp.ndarray y, window,
    Py_ssize_t groups, threads_for,
):
    """Fill the NCHW array `y` by sliding `weight` over `x`.

    `weight` and `bias`, which may be None, are C-contiguous and of the accumulator's type.
    """
    if cnp.PyArray_SIZE(y) == 0:
        return
    cdef Accumulator accumulator = accumulator_of(y)
    cdef Convolution conv = describe(x, y, accumulator, window, groups)
    conv.weight, conv.bias = _filters(&conv, weight), NULL if bias is None else bias.data
    if try_winograd(&conv, threads_for):
        return
    if suits_rows(&conv):
        convolve_by_rows(&conv, threads_for)
    elif suits_channels(&conv):
        convolve_by_channels(&conv, threads_for)
    elif not try_shifts(&conv, threads_for):
        _convolve_by_patches(&conv, format_of(weight, accumulator), threads_for)


def correlate(
    cnp.ndarray x, cnp.ndarray y, cnp.ndarray weight, window, Py_ssize_t groups, threads_for
):
    """Fill the C-contiguous `weight` with the gradient of `convolve`, given that of its result."""
    if cnp.PyArray_SIZE(weight) == 0:
        return
    cdef Accumulator accumulator = accumulator_of(weight)
    cdef Convolution conv = describe(x, y, accumulator, window, groups)
    conv.weight = _filters(&conv, weight)
    # By channels, a task takes all the images, and cannot be interrupted.
    if suits_channels(&conv) and output_size(&conv) / groups * conv.taps < WORK_PER_SLICE:
        correlate_by_channels(&conv, format_of(weight, accumulator), threads_for)
    else:
        _correlate(&conv, format_of(weight, accumulator), threads_for)
