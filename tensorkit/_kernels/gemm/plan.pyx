"""A batch of products, and the plan that cuts it into tasks and cache blocks.

Whatever decides the order of additions (dot products or tiles, the depth of a block, parts)
follows from shapes and strides alone. Only the cuts across c depend on the number of threads.
The constants were tuned with benchmarks/bench_gemm.py.
"""

from libc.stdlib cimport labs

from tensorkit._kernels.gemm.packing cimport (
    Operand, has_contiguous_columns, has_contiguous_rows, is_direct, staging_bytes, transposed,
)
from tensorkit._kernels.gemm.simd cimport SIGNED, Block, Signedness
from tensorkit._kernels.runtime cimport L1_BYTES, L2_BYTES
from tensorkit._kernels.tasks cimport AMPLE_TASKS, ceil_div, round_up, share

cdef enum:
    FEW_ROWS = 16  # Up to here, packing b costs more than it saves.
    MANY_ROWS = 192  # From here, packing b costs next to nothing.
    LARGE_BLOCK_BYTES = 2 << 20
    PAGE = 4096
    STREAMS = 8  # Pages of a large b, not packed, that the prefetchers can follow at once.
    STREAMED_BYTES = 16 << 10
    DEEPLY_STREAMED = 64  # The depth from which a streamed product stages c.
    DOT_BYTES = 16 << 10
    MOST_ROWS = 4096  # In one task.
    MOST_STAGED_ROWS = 512
    MOST_PARTIAL_SUMS = 1 << 19  # Elements, in all the parts.
    SHALLOWEST_PART = 1024  # Of an inner dimension that is cut up.
    SMALLEST_NARROW = 16  # Each side. Below, joining narrow factors costs as much as it saves.
    SMALLEST_SYMMETRIC = 48  # Rows, and depth. Below, mirroring costs as much as it saves.


cdef void _transpose(Product *product) noexcept nogil:
    """Turn c = a @ b into c.T = b.T @ a.T."""
    cdef int axis
    cdef BatchAxis *batch = product.axes
    product.a, product.b = product.b, product.a
    product.rows, product.columns = product.columns, product.rows
    product.a.matrix = transposed(product.a.matrix)
    product.b.matrix = transposed(product.b.matrix)
    product.c.matrix = transposed(product.c.matrix)
    for axis in range(product.n_axes):
        batch[axis].a_stride, batch[axis].b_stride = batch[axis].b_stride, batch[axis].a_stride


cdef void _fold_batch_into_rows(Product *product) noexcept nogil:
    """Make a stack of matrices that share b one tall matrix, where the strides allow."""
    cdef BatchAxis last
    while product.n_axes:
        last = product.axes[product.n_axes - 1]
        if last.b_stride != 0:
            return
        if product.rows == 1:
            product.a.matrix.row_stride = last.a_stride
            product.c.matrix.row_stride = last.c_stride
        elif (
            last.a_stride != product.rows * product.a.matrix.row_stride
            or last.c_stride != product.rows * product.c.matrix.row_stride
        ):
            return
        product.rows *= last.size
        product.n_axes -= 1


cdef inline bint _suits_dots(const Product *product, Py_ssize_t rows) noexcept nogil:
    """Whether dot products, with their sums across lanes, beat tiles that are mostly empty."""
    cdef double lanes = product.c.format.kernels.lanes, depth = product.depth
    return rows * (depth + 10 * lanes) < 1.4 * lanes * depth


cdef inline bint _is_narrow(const Product *product, Py_ssize_t lines) noexcept nogil:
    """Whether `lines` of an operand are so many and short that packing them beats dot products."""
    return lines >= 64 and product.depth <= 2 * product.c.format.kernels.lanes


cdef void orient(Product *product) noexcept nogil:
    """Rewrite a product of plain matrices so that its vectors run along contiguous memory."""
    cdef bint transpose
    if product.n_axes:
        _fold_batch_into_rows(product)
        _transpose(product)
        _fold_batch_into_rows(product)
        _transpose(product)
    cdef Py_ssize_t rows = product.rows, columns = product.columns
    if columns < rows and columns <= FEW_ROWS and has_contiguous_rows(&product.a):
        transpose = _suits_dots(product, columns) or (columns == 1 and _is_narrow(product, rows))
    elif columns < rows and columns <= FEW_ROWS and has_contiguous_columns(&product.a):
        transpose = columns < product.c.format.kernels.lanes or product.depth > 4 * rows
    else:
        transpose = rows > FEW_ROWS and not has_contiguous_rows(&product.c) and (
            has_contiguous_columns(&product.c)
        )
    if transpose:
        _transpose(product)


cdef Py_ssize_t count_parts(const Product *product) noexcept nogil:
    """Into how many parts to cut the inner dimension, so that a small c still has many tasks."""
    # With few rows, parts also let each thread read whole rows of b, one after another.
    cdef bint streams_b = product.rows <= FEW_ROWS and has_contiguous_rows(&product.b)
    cdef Py_ssize_t shallowest = SHALLOWEST_PART // 4 if streams_b else SHALLOWEST_PART
    if product.depth < 2 * shallowest or product.bias != NULL:
        return 1
    cdef Py_ssize_t batch = batch_size(product), parts = 1
    cdef double size = <double>batch * product.rows * product.columns, work = work_of(product)
    cdef double least_work = max(1 << 16, (100 if streams_b else 1000) * size)
    if batch >= 32 or (product.depth < 4 * max(product.rows, product.columns) and not streams_b):
        return 1
    while (
        2 * parts * size <= MOST_PARTIAL_SUMS
        and 2 * parts * shallowest <= product.depth
        and 2 * parts * least_work <= work
    ):
        parts *= 2
    return parts


cdef bint _is_symmetric(const Product *p) noexcept nogil:
    """Whether b is a itself, transposed, and nothing is added to their product."""
    cdef Block a = p.a.matrix, b = transposed(p.b.matrix)
    cdef int axis
    for axis in range(p.n_axes):
        if p.axes[axis].a_stride != p.axes[axis].b_stride:
            return False
    return (
        a.data == b.data and a.row_stride == b.row_stride and a.column_stride == b.column_stride
        and p.rows == p.columns and is_direct(&p.a) and is_direct(&p.b)
        and p.beta == NULL and p.bias == NULL
    )


cdef inline bint _fits(
    const Product *p, const Operand *operand, int bits, Signedness signedness
) noexcept nogil:
    """Whether the result is the same if `operand` is read as integers of this type."""
    if p.c.format.itemsize * 8 <= bits:  # Only the low bits of the factors reach it.
        return True
    if operand.format.kind == b"i":
        return signedness == SIGNED and operand.format.itemsize * 8 <= bits
    return operand.format.itemsize * 8 + (signedness == SIGNED) <= bits


cdef const NarrowKernel *_narrow_kernel(const Plan *plan) noexcept nogil:
    cdef const Product *p = plan.product
    if (
        plan.kernels.narrow_kernels == NULL or plan.by_dots or not (plan.pack_a and plan.pack_b)
        or min(p.rows, p.depth, p.columns) < SMALLEST_NARROW
    ):
        return NULL
    cdef const NarrowKernel *kernel = plan.kernels.narrow_kernels()
    while kernel.bits:
        if _fits(p, &p.a, kernel.bits, kernel.a) and _fits(p, &p.b, kernel.bits, kernel.b):
            return kernel
        kernel += 1
    return NULL


cdef void _choose_packing(Plan *plan) noexcept nogil:
    cdef const Product *p = plan.product
    cdef double depth = p.depth // plan.parts
    cdef Py_ssize_t size = plan.kernels.itemsize, b_stride = labs(p.b.matrix.row_stride)
    plan.streamed = False
    if p.columns == 1:
        plan.by_dots = _suits_dots(p, 1 if has_contiguous_rows(&p.a) else p.rows)
    else:
        plan.by_dots = (
            _suits_dots(p, p.rows) and has_contiguous_columns(&p.b)
            and not _is_narrow(p, p.columns)
        )
    if plan.by_dots:
        plan.pack_a = not (is_direct(&p.a) and has_contiguous_rows(&p.a))
        plan.pack_b = not (is_direct(&p.b) and has_contiguous_columns(&p.b))
        plan.stage_c = not is_direct(&p.c)
        return
    # Tiles read a at any strides, but a wide one between columns defeats the caches.
    plan.pack_a = not is_direct(&p.a) or (
        not has_contiguous_rows(&p.a) and p.columns > plan.kernels.tile_columns
        and depth * labs(p.a.matrix.column_stride) > L2_BYTES
    )
    plan.pack_b = not (is_direct(&p.b) and has_contiguous_rows(&p.b))
    plan.stage_c = not (is_direct(&p.c) and has_contiguous_rows(&p.c))
    if not plan.pack_b and b_stride > plan.kernels.tile_columns * size:
        if p.rows > FEW_ROWS:
            plan.pack_b = depth * b_stride > L1_BYTES
        else:
            plan.streamed = depth * b_stride > L2_BYTES and p.columns * size >= 1024
    # Streaming passes over c many times. In place, its rows would compete for cache sets with
    # those of b, and the prefetchers would snatch the lines that the next thread is writing.
    if plan.streamed and depth >= DEEPLY_STREAMED:
        plan.stage_c = True


cdef Py_ssize_t _choose_depth(Plan *plan) noexcept nogil:
    """Set the depth of a block, and return the most columns that one may have."""
    cdef const Product *p = plan.product
    cdef Py_ssize_t size = plan.kernels.itemsize, width = plan.kernels.tile_columns
    if p.depth <= 16 and p.columns <= width:  # The divisions below would show in so small a b.
        plan.block_depth = max(p.depth, 1)
        return width
    cdef Py_ssize_t depth = ceil_div(p.depth, plan.parts)
    cdef Py_ssize_t b_elements = L2_BYTES // 2 // size
    cdef Py_ssize_t deepest = L1_BYTES // 8 // size  # A strip of a stays in L1.
    if plan.streamed:
        plan.block_depth = STREAMS * PAGE // min(labs(p.b.matrix.row_stride), PAGE)
        return STREAMED_BYTES // size
    if plan.by_dots:
        deepest = DOT_BYTES // size
    elif p.rows < MANY_ROWS:  # Reading b costs the most, and wide blocks read it in long runs.
        deepest = min(max(b_elements // round_up(p.columns, width), deepest // 4), deepest)
    elif plan.pack_a:  # Each block of columns packs a again, so they are few and wait in L3.
        b_elements, deepest = LARGE_BLOCK_BYTES // size, deepest // 2
    if depth > deepest:
        depth = round_up(ceil_div(depth, ceil_div(depth, deepest)), 16)
    plan.block_depth = max(depth, 1)
    if plan.by_dots and not plan.pack_b:
        return 256
    return round_up(min(b_elements // plan.block_depth, 4096), width)


cdef Py_ssize_t _count_strays(const Plan *plan) noexcept nogil:
    cdef const Product *p = plan.product
    cdef Py_ssize_t lanes = plan.kernels.lanes
    if (
        not plan.pack_b or plan.by_dots or plan.narrow or plan.symmetric
        or not (plan.pack_a or has_contiguous_rows(&p.a))
        or plan.block_depth < 12 * lanes or p.rows <= FEW_ROWS
    ):
        return 0
    cdef Py_ssize_t left = p.columns % plan.kernels.tile_columns
    return left if left <= lanes // 2 and left < p.columns else 0


cdef void _cut_result(Plan *plan, Py_ssize_t most_columns, int n_threads) noexcept nogil:
    """Cut c into blocks that fit the caches and share out evenly. Each block is a task."""
    cdef const Product *p = plan.product
    cdef Py_ssize_t height = plan.kernels.tile_rows, width = plan.kernels.tile_columns
    cdef Py_ssize_t n_tasks, rows, columns
    # A task cannot be interrupted, so a deep one has fewer rows.
    cdef Py_ssize_t most_rows = min(
        MOST_STAGED_ROWS if plan.stage_c else MOST_ROWS,
        max((1 << 23) // (p.depth // plan.parts + 1), PACKED_ROWS),
    )
    # Every cut across the rows reads b once more, and every cut across the columns reads a. Blocks
    # of these sizes hide that cost, and more of them let a fast thread relieve a slow one.
    cdef Py_ssize_t ample_rows = MANY_ROWS if plan.pack_b else PACKED_ROWS
    cdef Py_ssize_t ample_columns = 512 if plan.pack_a else 4 * width
    if plan.by_dots:
        ample_columns = width
    elif plan.streamed:
        ample_columns = most_columns
    else:  # A shallow product is bound by writing c, which is fastest in long runs.
        ample_columns = max(ample_columns, 8192 // (p.depth + 1))
    plan.row_blocks = ceil_div(p.rows, most_rows)
    plan.column_blocks = ceil_div(p.columns, most_columns)
    if plan.symmetric and n_threads > 1 and plan.parts == 1:  # Its blocks differ in cost.
        n_threads *= 2
    while n_threads > 1:
        n_tasks = count_result_blocks(plan)
        rows, columns = p.rows // (plan.row_blocks + 1), p.columns // (plan.column_blocks + 1)
        if n_tasks >= AMPLE_TASKS * n_threads or (rows < height and columns < width):
            return
        if rows < ample_rows and columns < ample_columns and n_tasks % n_threads == 0:
            return
        if rows < height or (columns >= width and columns * ample_rows >= rows * ample_columns):
            plan.column_blocks += 1
        else:
            plan.row_blocks += 1


cdef void _lay_out_scratch(Plan *plan) noexcept nogil:
    cdef const Product *p = plan.product
    cdef Py_ssize_t size = plan.kernels.itemsize, width = plan.kernels.tile_columns
    cdef Py_ssize_t rows = share(p.rows, plan.kernels.tile_rows, plan.row_blocks, 0).size
    cdef Py_ssize_t columns = share(p.columns, width, plan.column_blocks, 0).size
    cdef Py_ssize_t line = spread(plan.block_depth * size), used = 0
    if plan.pack_b:
        used = columns * line if plan.by_dots else ceil_div(columns, width) * panel_bytes(plan)
    plan.strays_offset = used
    used += plan.stray_columns * line
    plan.staging_offset = used
    if plan.pack_b and not plan.by_dots:
        used += staging_bytes(&p.b, columns)
    plan.a_offset = used
    if plan.pack_a:
        used += min(rows, PACKED_ROWS) * line
    plan.c_offset = used
    if plan.stage_c:
        used += rows * spread(columns * size)
    plan.scratch_bytes = used


cdef void make_plan(
    Plan *plan, const Product *product, Py_ssize_t parts, int n_threads
) noexcept nogil:
    plan.product, plan.kernels, plan.parts = product, product.c.format.kernels, parts
    plan.part_stride = product.rows * product.c.matrix.row_stride
    _choose_packing(plan)
    plan.narrow = _narrow_kernel(plan)
    plan.symmetric = (
        _is_symmetric(product) and not (plan.by_dots or plan.stage_c)
        and min(product.rows, product.depth) >= SMALLEST_SYMMETRIC
    )
    _cut_result(plan, _choose_depth(plan), n_threads)
    plan.stray_columns = _count_strays(plan)
    # Threads finish closer together if the last tasks are short.
    plan.whole_blocks = count_result_blocks(plan)
    if n_threads > 1 and product.rows // plan.row_blocks >= LAST_PIECES * MANY_ROWS:
        plan.whole_blocks -= min(n_threads, plan.whole_blocks)
    plan.cached_panels = max(L2_BYTES // 2 // panel_bytes(plan), 1) if plan.pack_b else 0
    _lay_out_scratch(plan)
