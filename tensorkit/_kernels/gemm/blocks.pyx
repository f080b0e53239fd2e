"""Tiled GEMM: the loops that cut a product into blocks for the micro-kernels.

A task owns one block of c and packs its own operands, so threads never wait for each other. It
packs a block of b once, and passes all its rows of a over it.

The views `a`, `b` and `c` are the first matrices of the batch. One is None if its operand needs
converting or is not a matrix, and all are None in a small product.
"""

cimport numpy as cnp
from cython.parallel cimport prange, threadid
from libc.stdint cimport uint32_t, uint64_t

from tensorkit._kernels.gemm.packing cimport (
    Operand, block_at, block_of, is_direct, is_matrix, matrix_operand, moved, number, pack_block,
    pack_panels, transfer_matrix, transposed,
)
from tensorkit._kernels.gemm.plan cimport (
    LAST_PIECES, PACKED_ROWS, BatchAxis, Plan, batch_size, count_parts, count_result_blocks,
    make_plan, panel_bytes, work_of,
)
from tensorkit._kernels.gemm.simd cimport (
    ACCUMULATE_F32, ACCUMULATE_F64, ACCUMULATE_U32, Axis, Block, BlockProduct, Copy,
)
from tensorkit._kernels.gemm.transfer cimport Format
from tensorkit._kernels.memory cimport new_bytes
from tensorkit._kernels.tasks cimport (
    Scratch, Slices, Span, Tasks, ceil_div, claimed, next_slice, reserve_scratch, run_tasks, share,
    slices_of, spread, take_share, thread_count,
)

cnp.import_array()

cdef extern from *:
    const bint DEBUG_BUILD

cdef enum:
    LEAST_VIEWED_WORK = 1 << 20  # From here, making three views takes about 1% of the time.

cdef float[:, :] NO_VIEW = None
cdef int[4] TYPE_NUMBERS = [cnp.NPY_FLOAT32, cnp.NPY_FLOAT64, cnp.NPY_UINT32, cnp.NPY_UINT64]

ctypedef struct Item:  # One product of the batch, as offsets from the first.
    Py_ssize_t a, b, c, bias


cdef inline Item _item(const Product *product, Py_ssize_t index) noexcept nogil:
    cdef Item item = Item(0, 0, 0, 0)
    cdef const BatchAxis *batch
    cdef Py_ssize_t position
    cdef int axis
    for axis in range(product.n_axes - 1, -1, -1):
        batch = &product.axes[axis]
        position = index
        if axis:
            position, index = index % batch.size, index // batch.size
        item.a += position * batch.a_stride
        item.b += position * batch.b_stride
        item.c += position * batch.c_stride
        item.bias += position * batch.bias_stride
    return item


cdef inline void _multiply(const Plan *plan, const BlockProduct *block) noexcept nogil:
    if plan.by_dots:
        plan.kernels.multiply_by_dots(block)
    elif plan.narrow:
        plan.narrow.multiply(block)
    else:
        plan.kernels.multiply(block)


cdef inline void _fill_words(
    const Plan *plan, char *data, Py_ssize_t count, Py_ssize_t stride, Py_ssize_t depth,
    Py_ssize_t width,
) noexcept nogil:
    """Fold `count` packed rows of a or panels of b in half, until their words are full."""
    cdef Py_ssize_t i, half
    cdef int bits = plan.narrow.bits
    while bits < 32:
        half = ceil_div(depth, 2)
        for i in range(count):
            plan.kernels.pair_up(<uint32_t *>(data + i * stride), half * width, depth * width, bits)
        depth, bits = half, 2 * bits


cdef inline Py_ssize_t _strays_among(const Plan *plan, Span columns) noexcept nogil:
    return plan.stray_columns if columns.start + columns.size == plan.product.columns else 0


cdef inline Block _strays(const Plan *plan, char *scratch) noexcept nogil:
    cdef Py_ssize_t size = plan.kernels.itemsize
    return Block(scratch + plan.strays_offset, size, spread(plan.block_depth * size))


cdef void _gather_strays(
    const Plan *plan, const char *panel, Py_ssize_t depth, char *scratch
) noexcept nogil:
    """Make the columns of the last packed `panel` contiguous, as dot products need them."""
    cdef Block strays = _strays(plan, scratch)
    cdef Py_ssize_t size = plan.kernels.itemsize
    cdef Copy copy = Copy(
        strays.data, panel, Axis(1, 0, 0), Axis(plan.stray_columns, strays.column_stride, size),
        Axis(depth, size, plan.kernels.tile_columns * size),
    )
    plan.kernels.copy(&copy)


cdef inline void _prepare_b(
    const Plan *plan, const number[:, :] b, Py_ssize_t offset, Span depth, Span columns,
    char *scratch, BlockProduct *block,
) noexcept nogil:
    cdef const Operand *operand = &plan.product.b
    cdef Py_ssize_t size = plan.kernels.itemsize, width = plan.kernels.tile_columns
    block.panel_stride = width * size
    if not plan.pack_b:
        block.b = block_of(b, operand, offset, depth, columns)
    elif plan.by_dots:
        block.b = Block(scratch, size, spread(plan.block_depth * size))
        pack_block(b, operand, offset, depth, columns, block.b)
    else:
        block.b = Block(scratch, block.panel_stride, size)
        block.panel_stride = panel_bytes(plan)
        pack_panels(
            b, operand, offset, depth, columns,
            scratch, block.panel_stride, scratch + plan.staging_offset,
        )
        if plan.narrow:
            _fill_words(
                plan, scratch, ceil_div(columns.size, width), block.panel_stride, depth.size, width
            )
        if _strays_among(plan, columns):
            _gather_strays(
                plan, scratch + columns.size // width * block.panel_stride, depth.size, scratch
            )


cdef inline void _multiply_panels(
    const Plan *plan, BlockProduct block, Py_ssize_t strays, char *scratch
) noexcept nogil:
    """Multiply a few strips of a by a packed b, taking as much of it at a time as L2 holds."""
    cdef Py_ssize_t left = block.columns - strays
    cdef Py_ssize_t step = plan.cached_panels * plan.kernels.tile_columns
    while left > step + step // 2:
        block.columns = step
        _multiply(plan, &block)
        block.b.data += plan.cached_panels * block.panel_stride
        block.c = moved(block.c, 0, step)
        left -= step
    block.columns = left
    _multiply(plan, &block)
    if strays:
        block.b, block.c, block.columns = _strays(plan, scratch), moved(block.c, 0, left), strays
        plan.kernels.multiply_by_dots(&block)


cdef inline Py_ssize_t _below_diagonal(const Plan *plan, Span rows, Span columns) noexcept nogil:
    """How many of `columns`, in whole panels, a symmetric product need not compute for `rows`."""
    if not plan.symmetric:
        return 0
    return max(rows.start - rows.start % plan.kernels.tile_columns - columns.start, 0)


cdef inline void _multiply_rows(
    const Plan *plan, const number[:, :] a, Py_ssize_t offset, Span rows, Span depth, Span columns,
    char *scratch, BlockProduct block,
) noexcept nogil:
    """Multiply `rows` of a by the prepared `columns` of b."""
    cdef Py_ssize_t size = plan.kernels.itemsize, stop = rows.start + rows.size, skipped
    while rows.start < stop:
        skipped = _below_diagonal(plan, rows, columns)
        if skipped >= block.columns:
            return
        if skipped:
            columns.start += skipped
            block.columns -= skipped
            block.b.data += skipped // plan.kernels.tile_columns * block.panel_stride
            block.c = moved(block.c, 0, skipped)
        block.rows = rows.size = min(stop - rows.start, PACKED_ROWS)
        if plan.pack_a:
            block.a = Block(scratch + plan.a_offset, spread(plan.block_depth * size), size)
            pack_block(a, &plan.product.a, offset, rows, depth, block.a)
            if plan.narrow:
                _fill_words(plan, block.a.data, rows.size, block.a.row_stride, depth.size, 1)
        else:
            block.a = block_of(a, &plan.product.a, offset, rows, depth)
        if plan.pack_b and not plan.by_dots:
            _multiply_panels(plan, block, _strays_among(plan, columns), scratch)
        else:
            _multiply(plan, &block)
        rows.start += rows.size
        block.c = moved(block.c, rows.size, 0)
        if block.bias != NULL:
            block.bias += rows.size * size


cdef inline void _multiply_block(
    const Plan *plan, const number[:, :] a, const number[:, :] b, number[:, :] c, Item item,
    Span rows, Span depth, Span columns, char *scratch,
) noexcept nogil:
    cdef const Product *p = plan.product
    cdef Py_ssize_t size = plan.kernels.itemsize, stop = depth.start + depth.size
    cdef BlockProduct block
    block.columns, block.alpha, block.beta = columns.size, p.alpha, p.beta
    block.bias = p.bias + item.bias + rows.start * size if p.bias != NULL else NULL
    if plan.stage_c:
        block.c = Block(scratch + plan.c_offset, spread(columns.size * size), size)
        if p.beta != NULL:
            p.c.transfer(&p.c, item.c, rows, columns, block.c, False)
    else:
        block.c = block_of[number](c, &p.c, item.c, rows, columns)
    while True:  # At least once: an empty inner dimension still scales c.
        depth.size = min(stop - depth.start, plan.block_depth)
        block.depth = ceil_div(depth.size * plan.narrow.bits, 32) if plan.narrow else depth.size
        _prepare_b(plan, b, item.b, depth, columns, scratch, &block)
        _multiply_rows(plan, a, item.a, rows, depth, columns, scratch, block)
        depth.start += depth.size
        if depth.start == stop:
            break
        block.beta, block.bias = plan.kernels.one, NULL
    if plan.stage_c:
        p.c.transfer(&p.c, item.c, rows, columns, block.c, True)


cdef void _multiply_blocks(
    const Plan *plan, const number[:, :] a, const number[:, :] b, number[:, :] c, Span tasks,
    char *scratch,
) noexcept nogil:
    cdef const Product *p = plan.product
    cdef Py_ssize_t task, rest, part, late, skipped, height = plan.kernels.tile_rows
    cdef Span rows, depth, columns, piece
    cdef Item item
    for task in range(tasks.start, tasks.start + tasks.size):
        late = task - plan.whole_blocks
        rest = task if late < 0 else plan.whole_blocks + late // LAST_PIECES
        if plan.symmetric:  # The costliest blocks go first.
            rest += plan.column_blocks - 1 - 2 * (rest % plan.column_blocks)
        columns = take_share(&rest, p.columns, plan.kernels.tile_columns, plan.column_blocks)
        rows = take_share(&rest, p.rows, height, plan.row_blocks)
        if late >= 0:
            piece = share(rows.size, height, LAST_PIECES, late % LAST_PIECES)
            rows = Span(rows.start + piece.start, piece.size)
        skipped = _below_diagonal(plan, rows, columns)
        if skipped >= columns.size:
            continue
        columns = Span(columns.start + skipped, columns.size - skipped)
        item, part = _item(p, rest // plan.parts), rest % plan.parts
        item.c += part * plan.part_stride
        depth = share(p.depth, 16, plan.parts, part)
        _multiply_block(plan, a, b, c, item, rows, depth, columns, scratch)


cdef void _multiply_unviewed(const void *job, Span tasks, int thread, char *scratch) noexcept nogil:
    """Without views the fused type is never used, so one version serves every accumulator."""
    _multiply_blocks[float](<const Plan *>job, NO_VIEW, NO_VIEW, NO_VIEW, tasks, scratch)


cdef int _run_blocks(
    const Plan *plan, const number[:, :] a, const number[:, :] b, number[:, :] c, Slices slices
) except -1:
    cdef Py_ssize_t first, claim = slices.claim
    cdef Scratch scratch
    _owner = reserve_scratch(&scratch, slices.n_threads, plan.scratch_bytes)
    while next_slice(&slices):
        for first in prange(
            slices.start, slices.stop, claim,
            nogil=True, schedule="dynamic", num_threads=slices.n_threads,
        ):
            _multiply_blocks(
                plan, a, b, c, claimed(&slices, first), scratch.data + threadid() * scratch.stride
            )
    return 0


cdef cnp.ndarray _first_matrix(const Operand *operand, Py_ssize_t rows, Py_ssize_t columns):
    """As an array of the accumulator's type, or None if it is empty or no such array."""
    if not (is_direct(operand) and rows and columns):
        return None
    cdef cnp.npy_intp[2] shape = [rows, columns]
    cdef cnp.npy_intp[2] strides = [operand.matrix.row_stride, operand.matrix.column_stride]
    return cnp.PyArray_New(
        cnp.ndarray, 2, shape, TYPE_NUMBERS[<int>operand.format.accumulator], strides,
        operand.matrix.data, 0, cnp.NPY_ARRAY_WRITEABLE, None,
    )


cdef int _run_on_views(const Plan *plan, Slices slices) except -1:
    cdef const Product *p = plan.product
    a, b = _first_matrix(&p.a, p.rows, p.depth), _first_matrix(&p.b, p.depth, p.columns)
    c = _first_matrix(&p.c, p.rows, p.columns)
    if p.c.format.accumulator == ACCUMULATE_F32:
        return _run_blocks[float](plan, a, b, c, slices)
    if p.c.format.accumulator == ACCUMULATE_F64:
        return _run_blocks[double](plan, a, b, c, slices)
    if p.c.format.accumulator == ACCUMULATE_U32:
        return _run_blocks[uint32_t](plan, a, b, c, slices)
    return _run_blocks[uint64_t](plan, a, b, c, slices)


cdef void _multiply_small_items(
    const void *job, Span tasks, int thread, char *scratch
) noexcept nogil:
    """For items that are one block each and need no packing, where any overhead shows."""
    cdef const Plan *plan = <const Plan *>job
    cdef const Product *p = plan.product
    cdef BlockProduct block = BlockProduct(
        p.a.matrix, p.b.matrix, p.c.matrix, p.rows, p.depth, p.columns,
        plan.kernels.tile_columns * plan.kernels.itemsize, p.alpha, p.beta, NULL,
    )
    cdef Py_ssize_t task
    cdef Item item
    for task in range(tasks.start, tasks.start + tasks.size):
        item = _item(p, task)
        block.a.data, block.b.data = p.a.matrix.data + item.a, p.b.matrix.data + item.b
        block.c.data = p.c.matrix.data + item.c
        block.bias = p.bias + item.bias if p.bias != NULL else NULL
        _multiply(plan, &block)


cdef void _mirror_strips(const void *job, Span tasks, int thread, char *scratch) noexcept nogil:
    """Fill what lies left of the diagonal's tiles. A task is a strip as high as they are wide."""
    cdef const Plan *plan = <const Plan *>job
    cdef const Product *p = plan.product
    cdef Py_ssize_t width = plan.kernels.tile_columns, task, rest, offset
    cdef Span strip
    cdef Block left
    for task in range(tasks.start, tasks.start + tasks.size):
        rest = task
        strip = take_share(&rest, p.rows, width, ceil_div(p.rows, width))
        offset = _item(p, rest // plan.parts).c + rest % plan.parts * plan.part_stride
        left = block_at(&p.c, offset, strip.start, 0)
        transfer_matrix(&p.c, offset, Span(0, strip.start), strip, transposed(left), False)


cdef int _mirror(const Plan *plan, threads_for) except -1:
    cdef const Product *p = plan.product
    cdef Py_ssize_t items = batch_size(p) * plan.parts
    cdef Py_ssize_t strips = items * ceil_div(p.rows, plan.kernels.tile_columns)
    cdef double work = <double>items * p.rows * p.columns
    cdef Tasks tasks = Tasks(_mirror_strips, plan, strips, 0, work)
    return run_tasks(tasks, thread_count(threads_for, work))


cdef int _run_parts(const Product *product, Py_ssize_t parts, threads_for) except -1:
    cdef double work = work_of(product)
    cdef int n_threads = thread_count(threads_for, work)
    cdef Plan plan
    make_plan(&plan, product, parts, n_threads)
    cdef Py_ssize_t pieces = LAST_PIECES * (count_result_blocks(&plan) - plan.whole_blocks)
    cdef Py_ssize_t count = plan.whole_blocks + pieces
    if (
        count == batch_size(product) and plan.scratch_bytes == 0
        and product.depth <= plan.block_depth and not plan.symmetric
    ):
        run_tasks(Tasks(_multiply_small_items, &plan, count, 0, work), n_threads)
    elif work < LEAST_VIEWED_WORK and not DEBUG_BUILD:
        run_tasks(Tasks(_multiply_unviewed, &plan, count, plan.scratch_bytes, work), n_threads)
    else:
        _run_on_views(&plan, slices_of(count, work / count, n_threads))
    return _mirror(&plan, threads_for) if plan.symmetric else 0


cdef int _run_in_parts(Product *product, Py_ssize_t parts, threads_for) except -1:
    """Multiply each part of the inner dimension into a c of its own, then add those up in order."""
    cdef Format sums = product.c.format
    cdef Py_ssize_t size = sums.kernels.itemsize, row = product.columns * size
    cdef Py_ssize_t stride = parts * product.rows * row
    cdef int axis
    sums.itemsize, sums.swapped, sums.aligned, sums.direct = size, False, True, True
    partials = new_bytes(batch_size(product) * stride)

    # The addition is a product too: for each row of c, a row of ones times that row's parts.
    cdef Product addition = product[0]
    addition.a = matrix_operand(Block(<char *>sums.kernels.one, 0, 0), sums)
    addition.b = matrix_operand(Block(partials.data, product.rows * row, size), sums)
    addition.rows, addition.depth = 1, parts
    addition.axes[product.n_axes] = BatchAxis(product.rows, 0, row, product.c.matrix.row_stride, 0)
    addition.n_axes += 1

    product.c = matrix_operand(Block(partials.data, row, size), sums)
    product.alpha = product.beta = NULL
    for axis in range(product.n_axes - 1, -1, -1):
        addition.axes[axis].a_stride = 0
        addition.axes[axis].b_stride = product.axes[axis].c_stride = stride
        stride *= product.axes[axis].size
    _run_parts(product, parts, threads_for)
    return _run_parts(&addition, 1, threads_for)


cdef int run_product(Product *product, threads_for) except -1:
    """Compute a product whose c is not empty. `product` is used up."""
    cdef Py_ssize_t parts = count_parts(product) if is_matrix(&product.c) else 1
    if parts > 1:
        return _run_in_parts(product, parts, threads_for)
    return _run_parts(product, 1, threads_for)
