"""Packing: copying blocks of an operand into the order in which the micro-kernels read them."""

from libc.stdlib cimport labs

from tensorkit._kernels.gemm.simd cimport Axis, Copy
from tensorkit._kernels.gemm.transfer cimport transfer


cdef inline void _transfer_block(
    const Format *format, Block array, Py_ssize_t rows, Py_ssize_t columns, Block block,
    bint storing,
) noexcept nogil:
    cdef Axis down = Axis(rows, block.row_stride, array.row_stride)
    cdef Axis across = Axis(columns, block.column_stride, array.column_stride)
    transfer(format, Copy(block.data, array.data, Axis(1, 0, 0), down, across), storing)


cdef void transfer_matrix(
    const Operand *operand, Py_ssize_t offset, Span rows, Span columns, Block block, bint storing
) noexcept nogil:
    cdef Block array = block_at(operand, offset, rows.start, columns.start)
    _transfer_block(&operand.format, array, rows.size, columns.size, block, storing)


cdef void pack_block(
    const number[:, :] view, const Operand *operand, Py_ssize_t offset, Span rows, Span columns,
    Block block,
) noexcept nogil:
    if view is None:
        operand.transfer(operand, offset, rows, columns, block, False)
        return
    cdef Block array = block_of(view, operand, offset, rows, columns)
    _transfer_block(&operand.format, array, rows.size, columns.size, block, False)


cdef void copy_to_panels(
    const Kernels *kernels, Block source, Py_ssize_t rows, Py_ssize_t columns,
    char *panels, Py_ssize_t panel_stride,
) noexcept nogil:
    cdef Py_ssize_t width = kernels.tile_columns, size = kernels.itemsize
    cdef Py_ssize_t whole = columns // width
    cdef Py_ssize_t step = width * source.column_stride, left = columns - whole * width
    cdef Axis panel = Axis(whole, panel_stride, step)
    cdef Axis down = Axis(rows, width * size, source.row_stride)
    cdef Copy copy
    if whole:
        copy = Copy(panels, source.data, panel, down, Axis(width, size, source.column_stride))
        if labs(source.column_stride) <= labs(source.row_stride):
            copy.outer, copy.middle = down, panel  # Read the source in its own order.
        kernels.copy(&copy)
    if left:
        copy.target, copy.source = panels + whole * panel_stride, source.data + whole * step
        copy.outer, copy.middle = Axis(1, panel_stride, step), down
        copy.inner = Axis(left, size, source.column_stride)
        kernels.copy(&copy)


cdef void pack_panels(
    const number[:, :] view, const Operand *operand, Py_ssize_t offset, Span rows, Span columns,
    char *panels, Py_ssize_t panel_stride, char *staging,
) noexcept nogil:
    """Pack a rectangle into panels of `tile_columns`, which a tile reads from start to end."""
    cdef const Kernels *kernels = operand.format.kernels
    if is_direct(operand):
        copy_to_panels(
            kernels, block_of(view, operand, offset, rows, columns), rows.size, columns.size,
            panels, panel_stride,
        )
        return
    cdef Py_ssize_t size = kernels.itemsize, done = 0, count
    cdef Block staged = Block(staging, spread(columns.size * size), size)
    while done < rows.size:
        count = min(rows.size - done, STAGED_ROWS)
        operand.transfer(operand, offset, Span(rows.start + done, count), columns, staged, False)
        copy_to_panels(
            kernels, staged, count, columns.size,
            panels + done * kernels.tile_columns * size, panel_stride,
        )
        done += count
