cimport numpy as cnp

from tensorkit._kernels.conv.geometry cimport Slide
from tensorkit._kernels.gemm.packing cimport Operand
from tensorkit._kernels.gemm.simd cimport Accumulator, Block
from tensorkit._kernels.gemm.transfer cimport Format
from tensorkit._kernels.tasks cimport Span

ctypedef enum Direction:
    LOAD
    LOAD_OVER_ZEROS  # The block is already zero where the padding goes.
    STORE

ctypedef struct Images:
    char *data
    Format format
    Py_ssize_t count, image_stride, channel_stride, row_stride, column_stride
    Slide down, across
    const char *padding  # One element of the accumulator's type.

ctypedef struct Planes:  # A block with three axes: channels, rows and columns of pixels.
    char *data
    Py_ssize_t channel_stride, row_stride, column_stride

ctypedef struct Convolution:
    Images x, y  # The window lies on x.
    Block weight  # groups * outputs by channels * taps, in the accumulator's type.
    const char *bias
    Py_ssize_t groups, channels, outputs  # The last two are per group.
    Py_ssize_t taps

cdef Convolution describe(
    cnp.ndarray x, cnp.ndarray y, Accumulator accumulator, window, Py_ssize_t groups
)
cdef void transfer_pixels(
    const Images *images, char *data, Py_ssize_t channels, Py_ssize_t top, Py_ssize_t left,
    Span rows, Span columns, Planes planes, Direction direction,
) noexcept nogil
cdef void transfer_transposed_patches(
    const Operand *operand, Py_ssize_t offset, Span rows, Span columns, Block block, bint storing
) noexcept nogil
cdef Operand patch_operand(const Images *images, bint spans_batch) noexcept nogil


cdef inline char *plane_of(const Images *x, Py_ssize_t image, Py_ssize_t channel) noexcept nogil:
    return x.data + image * x.image_stride + channel * x.channel_stride


cdef inline double output_size(const Convolution *conv) noexcept nogil:
    return conv.y.count * conv.groups * conv.outputs * conv.y.down.size * conv.y.across.size
