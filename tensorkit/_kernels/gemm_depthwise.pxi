# Convolution in which each output reads one channel, so that there is too little to pack for.
#
# A block of the channel is staged with its padding, one plane for each phase of the stride. With
# the rows of those planes end to end, every tap is a plain shift, and vectors stay full however
# narrow the image is. The sums that straddle two rows are dropped when the block is stored.

cdef enum:
    DEPTHWISE_COLUMNS = 256
    MOST_DEPTHWISE_OUTPUTS = 8  # For each input channel. More repay packing.
    MOST_DEPTHWISE_SCRATCH = 1 << 20

ctypedef struct Depthwise:
    const Convolution *convolution
    Py_ssize_t rows, columns  # The most outputs in a block.
    Py_ssize_t row_blocks, column_blocks
    Py_ssize_t row_stride, plane_stride, sums_offset, scratch_bytes
    const ptrdiff_t *offsets  # Of each tap, in the staged planes.


cdef inline Py_ssize_t _halo(const Slide *slide) noexcept nogil:
    """How far a phase's plane extends past the outputs."""
    return (slide.taps - 1) * slide.dilation // slide.stride


cdef inline Py_ssize_t _phases(const Slide *slide) noexcept nogil:
    return min(slide.stride, (slide.taps - 1) * slide.dilation + 1)


cdef bint _plan_depthwise(Depthwise *plan, const Convolution *conv) noexcept nogil:
    """Lay out the blocks. False if the layer does not suit this path."""
    cdef const Slide *down = &conv.x.down
    cdef const Slide *across = &conv.x.across
    cdef Py_ssize_t size = conv.x.format.kernels.itemsize
    if conv.channels != 1 or conv.outputs > MOST_DEPTHWISE_OUTPUTS:
        return False
    plan.convolution = conv
    plan.column_blocks = _ceil_div(across.positions, DEPTHWISE_COLUMNS)
    plan.columns = _ceil_div(across.positions, plan.column_blocks)
    cdef double phases = <double>_phases(down) * _phases(across)
    cdef double line = <double>(plan.columns + _halo(across)) * size
    cdef double rows = max(L1_BYTES / (phases + 1) / line - _halo(down), 2.0 * _halo(down), 1)
    rows = min(rows, down.positions)
    if phases * (rows + _halo(down)) * line > MOST_DEPTHWISE_SCRATCH:
        return False
    plan.row_blocks = _ceil_div(down.positions, <Py_ssize_t>rows)
    plan.rows = _ceil_div(down.positions, plan.row_blocks)
    plan.row_stride = <Py_ssize_t>line
    plan.plane_stride = _spread((plan.rows + _halo(down)) * plan.row_stride)
    plan.sums_offset = <Py_ssize_t>phases * plan.plane_stride + FILTER_STEP
    plan.scratch_bytes = plan.sums_offset + _round_up(plan.rows * plan.row_stride, FILTER_STEP)
    return True


cdef void _stage_phases(
    const Depthwise *plan, char *channel, Span ys, Span xs, char *scratch
) noexcept nogil:
    cdef const Images *x = &plan.convolution.x
    cdef Planes plane = Planes(scratch, 0, plan.row_stride, x.format.kernels.itemsize)
    cdef Py_ssize_t i, j
    ys.size += _halo(&x.down)
    xs.size += _halo(&x.across)
    for i in range(_phases(&x.down)):
        for j in range(_phases(&x.across)):
            _transfer_pixels(
                x, channel, 1, i - x.down.before, j - x.across.before, ys, xs, plane, False
            )
            plane.data += plan.plane_stride


cdef void _filter_blocks(const void *job, Span tasks, int thread, char *scratch) noexcept nogil:
    cdef const Depthwise *plan = <const Depthwise *>job
    cdef const Convolution *conv = plan.convolution
    cdef Py_ssize_t size = conv.x.format.kernels.itemsize, task, rest, image, group, output
    cdef Planes sums = Planes(scratch + plan.sums_offset, 0, plan.row_stride, size)
    cdef Filter filter = Filter(sums.data, scratch, NULL, NULL, plan.offsets, conv.taps, 0)
    cdef Span ys, xs
    for task in range(tasks.start, tasks.start + tasks.size):
        rest = task // plan.column_blocks
        xs = _share(conv.x.across.positions, 1, plan.column_blocks, task % plan.column_blocks)
        ys = _share(conv.x.down.positions, 1, plan.row_blocks, rest % plan.row_blocks)
        rest //= plan.row_blocks
        image, group = rest // conv.groups, rest % conv.groups
        _stage_phases(plan, _plane(&conv.x, image, group), ys, xs, scratch)
        filter.length = (ys.size - 1) * plan.row_stride // size + xs.size
        for output in range(group * conv.outputs, (group + 1) * conv.outputs):
            filter.weights = conv.weight.data + output * conv.weight.row_stride
            filter.bias = conv.bias + output * size if conv.bias != NULL else NULL
            conv.x.format.kernels.filter(&filter)
            _transfer_pixels(&conv.y, _plane(&conv.y, image, output), 1, 0, 0, ys, xs, sums, True)


cdef int _run_depthwise(Depthwise *plan, threads_for) except -1:
    cdef const Convolution *conv = plan.convolution
    cdef const Slide *down = &conv.x.down
    cdef const Slide *across = &conv.x.across
    cdef Py_ssize_t tap, y, x
    table = _new_bytes(conv.taps * sizeof(ptrdiff_t))
    cdef ptrdiff_t *offsets = <ptrdiff_t *>table.data
    for tap in range(conv.taps):
        y, x = tap // across.taps * down.dilation, tap % across.taps * across.dilation
        offsets[tap] = (
            (y % down.stride * _phases(across) + x % across.stride) * plan.plane_stride
            + y // down.stride * plan.row_stride
            + x // across.stride * conv.x.format.kernels.itemsize
        )
    plan.offsets = offsets
    cdef Py_ssize_t count = conv.x.count * conv.groups * plan.row_blocks * plan.column_blocks
    cdef double work = count * (
        <double>plan.rows * plan.columns * conv.outputs * (2 + conv.taps / 4.0) + 500
    )
    return _run_tasks(
        Tasks(_filter_blocks, plan, count, plan.scratch_bytes, work),
        _thread_count(threads_for, work),
    )
