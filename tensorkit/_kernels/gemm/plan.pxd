from tensorkit._kernels.gemm.packing cimport Operand
from tensorkit._kernels.gemm.simd cimport Kernels, NarrowKernel
from tensorkit._kernels.tasks cimport spread

cdef enum:
    MOST_BATCH_AXES = 64
    PACKED_ROWS = 48  # Of a, at a time.
    LAST_PIECES = 4  # Into which each of the last blocks is cut.

ctypedef struct BatchAxis:
    Py_ssize_t size, a_stride, b_stride, c_stride, bias_stride

# c = alpha * (bias[:, None] + a @ b) + beta * c, as for `BlockProduct`.
ctypedef struct Product:
    Operand a, b, c
    Py_ssize_t rows, depth, columns
    const char *alpha
    const char *beta
    const char *bias
    int n_axes
    BatchAxis axes[MOST_BATCH_AXES]

ctypedef struct Plan:
    const Product *product
    const Kernels *kernels
    bint by_dots, streamed, pack_a, pack_b, stage_c
    const NarrowKernel *narrow  # NULL unless several factors are packed into each word.
    bint symmetric  # Only the upper triangle of c is computed, and then mirrored.
    Py_ssize_t stray_columns  # The last few, which would leave a tile mostly empty, go by dots.
    Py_ssize_t block_depth, row_blocks, column_blocks
    Py_ssize_t whole_blocks  # The blocks after these are each cut into LAST_PIECES tasks.
    Py_ssize_t cached_panels  # How many of b's fit half of L2.
    # A long inner dimension is cut into parts, and each has its own c.
    Py_ssize_t parts, part_stride
    # Where the scratch holds each buffer; the packed b comes first.
    Py_ssize_t strays_offset, staging_offset, a_offset, c_offset, scratch_bytes

cdef void orient(Product *product) noexcept nogil
cdef Py_ssize_t count_parts(const Product *product) noexcept nogil
cdef void make_plan(
    Plan *plan, const Product *product, Py_ssize_t parts, int n_threads
) noexcept nogil


cdef inline Py_ssize_t batch_size(const Product *product) noexcept nogil:
    cdef Py_ssize_t size = 1
    cdef int axis
    for axis in range(product.n_axes):
        size *= product.axes[axis].size
    return size


cdef inline double work_of(const Product *product) noexcept nogil:
    cdef double m = product.rows, k = product.depth, n = product.columns
    cdef double arithmetic = m * k * n * product.c.format.kernels.itemsize / 20
    return batch_size(product) * (arithmetic + (m * k + k * n + m * n) / 2 + 50)


cdef inline Py_ssize_t count_result_blocks(const Plan *plan) noexcept nogil:
    return batch_size(plan.product) * plan.parts * plan.row_blocks * plan.column_blocks


cdef inline Py_ssize_t panel_bytes(const Plan *plan) noexcept nogil:
    return spread(plan.block_depth * plan.kernels.tile_columns * plan.kernels.itemsize)
