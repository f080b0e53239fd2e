# The loops around the micro-kernels.
#
# A task owns one block of c and packs its own operands, so threads never wait for each other.
# It packs a block of b once, and passes all its rows of a over it.

ctypedef struct Item:  # One product of the batch.
    char *a
    char *b
    char *c
    const char *bias


cdef inline Item _item(const Product *product, Py_ssize_t index) noexcept nogil:
    cdef Item item = Item(
        product.a.matrix.data, product.b.matrix.data, product.c.matrix.data, product.bias
    )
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
        if item.bias != NULL:
            item.bias += position * batch.bias_stride
    return item


cdef inline void _multiply(const Plan *plan, const BlockProduct *block) noexcept nogil:
    if plan.by_dots:
        plan.kernels.multiply_by_dots(block)
    else:
        plan.kernels.multiply(block)


cdef inline void _prepare_b(
    const Plan *plan, char *data, Span depth, Span columns, char *scratch, BlockProduct *block
) noexcept nogil:
    cdef const Operand *b = &plan.product.b
    cdef Py_ssize_t size = plan.kernels.itemsize
    block.panel_stride = plan.kernels.tile_columns * size
    if not plan.pack_b:
        block.b = _view(b, data, depth, columns)
    elif plan.by_dots:
        block.b = Block(scratch, size, _spread(plan.block_depth * size))
        b.transfer(b, data, depth, columns, block.b, False)
    else:
        block.b = Block(scratch, block.panel_stride, size)
        block.panel_stride = _panel_stride(plan)
        _pack_panels(
            b, data, depth, columns, scratch, block.panel_stride, scratch + plan.staging_offset
        )


cdef inline void _multiply_panels(const Plan *plan, BlockProduct block) noexcept nogil:
    """Multiply a few strips of a by a packed b, taking as much of it at a time as L2 holds."""
    cdef Py_ssize_t left = block.columns
    cdef Py_ssize_t step = plan.cached_panels * plan.kernels.tile_columns
    while left > step + step // 2:
        block.columns = step
        plan.kernels.multiply(&block)
        block.b.data += plan.cached_panels * block.panel_stride
        block.c = _moved(block.c, 0, step)
        left -= step
    block.columns = left
    plan.kernels.multiply(&block)


cdef inline Py_ssize_t _below_diagonal(const Plan *plan, Span rows, Span columns) noexcept nogil:
    """How many of `columns`, in whole panels, a symmetric product need not compute for `rows`."""
    if not plan.symmetric:
        return 0
    return max(rows.start - rows.start % plan.kernels.tile_columns - columns.start, 0)


cdef inline void _multiply_rows(
    const Plan *plan, char *data, Span rows, Span depth, Span columns, char *scratch,
    BlockProduct block,
) noexcept nogil:
    """Multiply `rows` of a by the prepared `columns` of b."""
    cdef const Operand *a = &plan.product.a
    cdef Py_ssize_t size = plan.kernels.itemsize, stop = rows.start + rows.size
    cdef Py_ssize_t skipped
    while rows.start < stop:
        skipped = _below_diagonal(plan, rows, columns)
        if skipped >= block.columns:
            return
        if skipped:
            columns.start += skipped
            block.columns -= skipped
            block.b.data += skipped // plan.kernels.tile_columns * block.panel_stride
            block.c = _moved(block.c, 0, skipped)
        block.rows = rows.size = min(stop - rows.start, PACKED_ROWS)
        if plan.pack_a:
            block.a = Block(scratch + plan.a_offset, _spread(plan.block_depth * size), size)
            a.transfer(a, data, rows, depth, block.a, False)
        else:
            block.a = _view(a, data, rows, depth)
        if plan.pack_b and not plan.by_dots:
            _multiply_panels(plan, block)
        else:
            _multiply(plan, &block)
        rows.start += rows.size
        block.c = _moved(block.c, rows.size, 0)
        if block.bias != NULL:
            block.bias += rows.size * size


cdef void _multiply_block(
    const Plan *plan, Item item, Span rows, Span depth, Span columns, char *scratch
) noexcept nogil:
    cdef const Product *p = plan.product
    cdef Py_ssize_t size = plan.kernels.itemsize, stop = depth.start + depth.size
    cdef BlockProduct block
    block.columns, block.alpha, block.beta = columns.size, p.alpha, p.beta
    block.bias = item.bias + rows.start * size if item.bias != NULL else NULL
    if plan.stage_c:
        block.c = Block(scratch + plan.c_offset, _spread(columns.size * size), size)
        if p.beta != NULL:
            p.c.transfer(&p.c, item.c, rows, columns, block.c, False)
    else:
        block.c = _view(&p.c, item.c, rows, columns)
    while True:  # At least once: an empty inner dimension still scales c.
        block.depth = depth.size = min(stop - depth.start, plan.block_depth)
        _prepare_b(plan, item.b, depth, columns, scratch, &block)
        _multiply_rows(plan, item.a, rows, depth, columns, scratch, block)
        depth.start += depth.size
        if depth.start == stop:
            break
        block.beta, block.bias = plan.kernels.one, NULL
    if plan.stage_c:
        p.c.transfer(&p.c, item.c, rows, columns, block.c, True)


cdef void _multiply_blocks(const void *job, Span tasks, int thread, char *scratch) noexcept nogil:
    cdef const Plan *plan = <const Plan *>job
    cdef const Product *p = plan.product
    cdef Py_ssize_t task, rest, part, late, skipped, height = plan.kernels.tile_rows
    cdef Span rows, columns, piece
    cdef Item item
    for task in range(tasks.start, tasks.start + tasks.size):
        late = task - plan.whole_blocks
        rest = task if late < 0 else plan.whole_blocks + late // LAST_PIECES
        if plan.symmetric:  # The costliest blocks go first.
            rest += plan.column_blocks - 1 - 2 * (rest % plan.column_blocks)
        columns = _take_share(&rest, p.columns, plan.kernels.tile_columns, plan.column_blocks)
        rows = _take_share(&rest, p.rows, height, plan.row_blocks)
        if late >= 0:
            piece = _share(rows.size, height, LAST_PIECES, late % LAST_PIECES)
            rows = Span(rows.start + piece.start, piece.size)
        skipped = _below_diagonal(plan, rows, columns)
        if skipped >= columns.size:
            continue
        columns = Span(columns.start + skipped, columns.size - skipped)
        item, part = _item(p, rest // plan.parts), rest % plan.parts
        item.c += part * plan.part_stride
        _multiply_block(plan, item, rows, _share(p.depth, 16, plan.parts, part), columns, scratch)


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
        block.a.data, block.b.data, block.c.data, block.bias = item.a, item.b, item.c, item.bias
        _multiply(plan, &block)


cdef void _mirror_strips(const void *job, Span tasks, int thread, char *scratch) noexcept nogil:
    """Fill what lies left of the diagonal's tiles. A task is a strip as high as they are wide."""
    cdef const Plan *plan = <const Plan *>job
    cdef const Product *p = plan.product
    cdef Py_ssize_t width = plan.kernels.tile_columns, task, rest
    cdef Span strip
    cdef char *c
    for task in range(tasks.start, tasks.start + tasks.size):
        rest = task
        strip = _take_share(&rest, p.rows, width, _ceil_div(p.rows, width))
        c = _item(p, rest // plan.parts).c + rest % plan.parts * plan.part_stride
        _transfer_matrix(
            &p.c, c, Span(0, strip.start), strip, _transposed(_view(&p.c, c, strip, Span(0, 0))),
            False,
        )


cdef int _mirror(const Plan *plan, threads_for) except -1:
    cdef const Product *p = plan.product
    cdef Py_ssize_t items = _batch_size(p) * plan.parts
    cdef Py_ssize_t strips = items * _ceil_div(p.rows, plan.kernels.tile_columns)
    cdef double work = <double>items * p.rows * p.columns
    cdef Tasks tasks = Tasks(_mirror_strips, plan, strips, 0, work)
    return _run_tasks(tasks, _thread_count(threads_for, work))


cdef int _run_parts(const Product *product, Py_ssize_t parts, threads_for) except -1:
    cdef double work = _work(product)
    cdef int n_threads = _thread_count(threads_for, work)
    cdef Plan plan
    _make_plan(&plan, product, parts, n_threads)
    cdef Py_ssize_t pieces = LAST_PIECES * (_count_result_blocks(&plan) - plan.whole_blocks)
    cdef Tasks tasks = Tasks(
        _multiply_blocks, &plan, plan.whole_blocks + pieces, plan.scratch_bytes, work
    )
    if (
        tasks.count == _batch_size(product) and plan.scratch_bytes == 0
        and product.depth <= plan.block_depth and not plan.symmetric
    ):
        tasks.run = _multiply_small_items
    _run_tasks(tasks, n_threads)
    return _mirror(&plan, threads_for) if plan.symmetric else 0


cdef int _run_in_parts(Product *product, Py_ssize_t parts, threads_for) except -1:
    """Multiply each part of the inner dimension into a c of its own, then add those up in order."""
    cdef Format sums = product.c.format
    cdef Py_ssize_t size = sums.kernels.itemsize, row = product.columns * size
    cdef Py_ssize_t stride = parts * product.rows * row
    cdef int axis
    sums.itemsize, sums.swapped, sums.aligned, sums.direct = size, False, True, True
    partials = _new_bytes(_batch_size(product) * stride)

    # The addition is a product too: for each row of c, a row of ones times that row's parts.
    cdef Product addition = product[0]
    addition.a = _matrix_operand(Block(<char *>sums.kernels.one, 0, 0), sums)
    addition.b = _matrix_operand(Block(partials.data, product.rows * row, size), sums)
    addition.rows, addition.depth = 1, parts
    addition.axes[product.n_axes] = BatchAxis(product.rows, 0, row, product.c.matrix.row_stride, 0)
    addition.n_axes += 1

    product.c = _matrix_operand(Block(partials.data, row, size), sums)
    product.alpha = product.beta = NULL
    for axis in range(product.n_axes - 1, -1, -1):
        addition.axes[axis].a_stride = 0
        addition.axes[axis].b_stride = product.axes[axis].c_stride = stride
        stride *= product.axes[axis].size
    _run_parts(product, parts, threads_for)
    return _run_parts(&addition, 1, threads_for)


cdef int _run_product(Product *product, threads_for) except -1:
    """Compute a product whose c is not empty. `product` is used up."""
    cdef Py_ssize_t parts = _count_parts(product) if _is_matrix(&product.c) else 1
    if parts > 1:
        return _run_in_parts(product, parts, threads_for)
    return _run_parts(product, 1, threads_for)
