# The operands of a product, and how their blocks are packed.
#
# An operand is anything that can transfer a rectangle of itself to or from a strided block. That
# is the seam through which convolution reads patches that never exist as a matrix.

cdef enum:
    STAGED_ROWS = 256  # Of b, on their way to panels.

ctypedef struct Operand

ctypedef void (*block_transfer)(
    const Operand *, char *data, Span rows, Span columns, Block block, bint storing
) noexcept nogil

ctypedef struct Operand:
    Block matrix  # The strides mean nothing unless `transfer` is `_transfer_matrix`.
    Format format
    block_transfer transfer
    const void *layout  # For any other `transfer`.


cdef inline Block _transposed(Block block) noexcept nogil:
    return Block(block.data, block.column_stride, block.row_stride)


cdef inline Block _moved(Block block, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    block.data += rows * block.row_stride + columns * block.column_stride
    return block


cdef inline Block _view(
    const Operand *operand, char *data, Span rows, Span columns
) noexcept nogil:
    """A rectangle of the matrix at `data`, which is one item of the operand's batch."""
    cdef Block block = operand.matrix
    block.data = data
    return _moved(block, rows.start, columns.start)


cdef void _transfer_matrix(
    const Operand *operand, char *data, Span rows, Span columns, Block block, bint storing
) noexcept nogil:
    cdef Block source = _view(operand, data, rows, columns)
    _transfer(
        &operand.format,
        Copy(
            block.data,
            source.data,
            Axis(1, 0, 0),
            Axis(rows.size, block.row_stride, source.row_stride),
            Axis(columns.size, block.column_stride, source.column_stride),
        ),
        storing,
    )


cdef inline Operand _matrix_operand(Block matrix, Format format) noexcept nogil:
    return Operand(matrix, format, _transfer_matrix, NULL)


cdef inline bint _is_matrix(const Operand *operand) noexcept nogil:
    return operand.transfer == _transfer_matrix


cdef inline bint _is_direct(const Operand *operand) noexcept nogil:
    """Whether the micro-kernels could use the operand without packing, strides permitting."""
    return _is_matrix(operand) and operand.format.direct


cdef inline bint _has_contiguous_rows(const Operand *operand) noexcept nogil:
    return _is_matrix(operand) and operand.matrix.column_stride == operand.format.itemsize


cdef inline bint _has_contiguous_columns(const Operand *operand) noexcept nogil:
    return _is_matrix(operand) and operand.matrix.row_stride == operand.format.itemsize


cdef void _copy_to_panels(
    const Kernels *kernels, Block source, Py_ssize_t rows, Py_ssize_t columns,
    char *panels, Py_ssize_t panel_stride,
) noexcept nogil:
    cdef Py_ssize_t width = kernels.tile_columns, size = kernels.itemsize
    cdef Py_ssize_t whole = columns // width
    cdef Copy copy = Copy(
        panels,
        source.data,
        Axis(whole, panel_stride, width * source.column_stride),
        Axis(rows, width * size, source.row_stride),
        Axis(width, size, source.column_stride),
    )
    cdef Copy edge = copy
    if _magnitude(source.column_stride) <= _magnitude(source.row_stride):
        copy.outer, copy.middle = copy.middle, copy.outer  # Read the source in its own order.
    kernels.copy(&copy)
    edge.target += whole * panel_stride
    edge.source += whole * edge.outer.source_stride
    edge.outer.size, edge.inner.size = 1, columns - whole * width
    kernels.copy(&edge)


cdef inline Py_ssize_t _staging_bytes(const Operand *operand, Py_ssize_t columns) noexcept nogil:
    if _is_direct(operand):
        return 0
    return STAGED_ROWS * _spread(columns * operand.format.kernels.itemsize)


cdef void _pack_panels(
    const Operand *operand, char *data, Span rows, Span columns,
    char *panels, Py_ssize_t panel_stride, char *staging,
) noexcept nogil:
    """Pack a rectangle into panels of `tile_columns`, which a tile reads from start to end."""
    cdef const Kernels *kernels = operand.format.kernels
    if _is_direct(operand):
        _copy_to_panels(
            kernels, _view(operand, data, rows, columns), rows.size, columns.size,
            panels, panel_stride,
        )
        return
    cdef Block staged = Block(staging, _spread(columns.size * kernels.itemsize), kernels.itemsize)
    cdef Py_ssize_t done = 0, count
    while done < rows.size:
        count = min(rows.size - done, STAGED_ROWS)
        operand.transfer(operand, data, Span(rows.start + done, count), columns, staged, False)
        _copy_to_panels(
            kernels, staged, count, columns.size,
            panels + done * kernels.tile_columns * kernels.itemsize, panel_stride,
        )
        done += count
