# An operand is anything that can transfer a rectangle of itself to or from a strided block. That is
# how convolution reads patches that never exist as a matrix. An `offset` is in bytes, and leads
# from the first matrix of the operand's batch to another.

from libc.stdint cimport uint32_t, uint64_t

from tensorkit._kernels.gemm.simd cimport Block, Kernels
from tensorkit._kernels.gemm.transfer cimport Format
from tensorkit._kernels.tasks cimport Span, spread

cdef enum:
    STAGED_ROWS = 256  # Of b, on their way to panels.

ctypedef fused number:  # The types that products accumulate in.
    float
    double
    uint32_t
    uint64_t

ctypedef struct Operand

ctypedef void (*block_transfer)(
    const Operand *, Py_ssize_t offset, Span rows, Span columns, Block block, bint storing
) noexcept nogil

ctypedef struct Operand:
    Block matrix  # The strides mean nothing unless `transfer` is `transfer_matrix`.
    Format format
    block_transfer transfer
    const void *layout  # For any other `transfer`, and else NULL.

cdef void transfer_matrix(
    const Operand *operand, Py_ssize_t offset, Span rows, Span columns, Block block, bint storing
) noexcept nogil
cdef void pack_block(
    const number[:, :] view, const Operand *operand, Py_ssize_t offset, Span rows, Span columns,
    Block block,
) noexcept nogil
cdef void copy_to_panels(
    const Kernels *kernels, Block source, Py_ssize_t rows, Py_ssize_t columns,
    char *panels, Py_ssize_t panel_stride,
) noexcept nogil
cdef void pack_panels(
    const number[:, :] view, const Operand *operand, Py_ssize_t offset, Span rows, Span columns,
    char *panels, Py_ssize_t panel_stride, char *staging,
) noexcept nogil


cdef inline Block transposed(Block block) noexcept nogil:
    return Block(block.data, block.column_stride, block.row_stride)


cdef inline Block moved(Block block, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    block.data += rows * block.row_stride + columns * block.column_stride
    return block


cdef inline Operand matrix_operand(Block matrix, Format format) noexcept nogil:
    return Operand(matrix, format, transfer_matrix, NULL)


cdef inline bint is_matrix(const Operand *operand) noexcept nogil:
    return operand.layout == NULL


cdef inline bint is_direct(const Operand *operand) noexcept nogil:
    """Whether the micro-kernels could use the operand without packing, strides permitting."""
    return is_matrix(operand) and operand.format.direct


cdef inline bint has_contiguous_rows(const Operand *operand) noexcept nogil:
    return is_matrix(operand) and operand.matrix.column_stride == operand.format.itemsize


cdef inline bint has_contiguous_columns(const Operand *operand) noexcept nogil:
    return is_matrix(operand) and operand.matrix.row_stride == operand.format.itemsize


cdef inline Py_ssize_t staging_bytes(const Operand *operand, Py_ssize_t columns) noexcept nogil:
    if is_direct(operand):
        return 0
    return STAGED_ROWS * spread(columns * operand.format.kernels.itemsize)


cdef inline Block block_at(
    const Operand *operand, Py_ssize_t offset, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    cdef Block block = moved(operand.matrix, row, column)
    block.data += offset
    return block


cdef inline Block block_of(
    const number[:, :] view, const Operand *operand, Py_ssize_t offset, Span rows, Span columns
) noexcept nogil:
    """A rectangle of a direct operand, in place. `view` is its first matrix, or None."""
    if view is None:
        return block_at(operand, offset, rows.start, columns.start)
    # The far corner is taken only so that the debug build checks it too.
    cdef const number *_last = &view[rows.start + rows.size - 1, columns.start + columns.size - 1]
    cdef const number *first = &view[rows.start, columns.start]
    return Block(<char *>first + offset, view.strides[0], view.strides[1])
