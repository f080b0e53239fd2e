"""Depthwise convolution, its weight gradient, and pooling.

By channels, a task transposes a block of a few channels, with its padding, so that each pixel is a
cache line. It reduces the windows, and transposes the results back. By rows, which is faster for
a 3 x 3 kernel, a task convolves a band of one plane where it lies.
The constants were tuned with benchmarks/bench_conv.py and bench_patches.py.
"""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdlib cimport labs
from libc.string cimport memcpy, memset

from tensorkit._kernels.conv.geometry cimport Slide, pixel_at, reach
from tensorkit._kernels.conv.images cimport (
    LOAD, STORE, Direction, Images, Planes, describe, output_size, plane_of, transfer_pixels,
)
from tensorkit._kernels.gemm.packing cimport Operand, matrix_operand, moved, transfer_matrix
from tensorkit._kernels.gemm.simd cimport ACCUMULATE_F32, Axis, Block, BlockProduct, Copy, Kernels
from tensorkit._kernels.gemm.transfer cimport accumulator_of
from tensorkit._kernels.memory cimport new_bytes
from tensorkit._kernels.runtime cimport L1_BYTES, L2_BYTES, active_isa
from tensorkit._kernels.tasks cimport (
    Span, Tasks, ceil_div, round_up, run_tasks, share, take_share, thread_count,
)

cnp.import_array()

cdef extern from "conv/windows.h" nogil:
    """
    DECLARE_ISA_TABLES(windows)
    """
    enum:
        PIXEL_BYTES
        FILTER_TAPS

    ctypedef enum Reduction:
        WEIGHTED_SUM
        AVERAGE
        MAXIMUM

    ctypedef struct Windows:
        Reduction reduction
        char *out
        const char *pixels
        Py_ssize_t rows, columns, row_stride, column_stride, taps
        const ptrdiff_t *offsets
        const char *weights

    ctypedef struct Filter:
        char *out
        Py_ssize_t rows, columns, out_stride
        const char *pixels
        Py_ssize_t height, width, row_stride, top, left, stride
        const char *weights
        const char *bias

    ctypedef struct windows_table:
        void (*reduce[2])(const Windows *) noexcept nogil
        void (*filter[2])(const Filter *) noexcept nogil
        Py_ssize_t shortest_filtered_row

    const windows_table *windows_tables[]

cdef enum:
    MOST_WINDOW_PIXELS = 4096  # A block holds at least one window, and must stay in L2.
    LONGEST_FILTERED_ROW = 1 << 16  # Pixels. The same limit holds for the padding.
    FEWEST_BAND_ROWS = 8

ctypedef struct Channels:
    const Convolution *convolution  # Each group is one channel. Pooling has no weights.
    Reduction reduction
    Images pixels  # x, with a position for each pixel.
    Py_ssize_t panel, panels, row_blocks, column_blocks
    Py_ssize_t positions  # The most in a block.
    Py_ssize_t row_stride, results_offset, weights_offset, scratch_bytes
    const ptrdiff_t *offsets

ctypedef struct ChannelGradient:
    Channels blocks
    Format weights
    Py_ssize_t totals_offset, table_offset

ctypedef struct Bands:
    const Convolution *convolution
    Py_ssize_t per_plane

cdef float LOWEST_F32 = -INFINITY
cdef double LOWEST_F64 = -INFINITY


cdef inline Span _pixels_under(const Slide *slide, Span positions) noexcept nogil:
    """Counted from the start of the padding."""
    return Span(positions.start * slide.stride, (positions.size - 1) * slide.stride + reach(slide))


cdef bint suits_channels(const Convolution *conv) noexcept nogil:
    cdef const Slide *down = &conv.x.down
    cdef const Slide *across = &conv.x.across
    cdef Py_ssize_t panel = PIXEL_BYTES // conv.y.format.kernels.itemsize
    return (
        conv.channels == conv.outputs == 1 and conv.y.format.kind == b"f"
        and 4 * conv.groups >= 3 * round_up(conv.groups, panel)
        and down.stride <= reach(down) and across.stride <= reach(across)
        and <double>reach(down) * reach(across) <= MOST_WINDOW_PIXELS
    )


cdef inline double _work_by_channels(const Convolution *conv) noexcept nogil:
    return output_size(conv) * (2 + conv.x.down.stride * conv.x.across.stride + conv.taps / 4.0)


cdef inline Py_ssize_t _count_blocks(const Slide *slide, Py_ssize_t pixels) noexcept nogil:
    """How many blocks of about `pixels` hold the positions. At most half of one is overlap."""
    cdef Py_ssize_t overlap = reach(slide) - slide.stride
    return ceil_div(slide.positions, max(max(pixels - overlap, overlap) // slide.stride, 1))


cdef void _plan_channels(Channels *plan, const Convolution *conv) noexcept nogil:
    cdef const Slide *down = &conv.x.down
    cdef const Slide *across = &conv.x.across
    plan.convolution, plan.pixels = conv, conv.x
    plan.pixels.down.stride = plan.pixels.across.stride = 1
    plan.panel = PIXEL_BYTES // conv.y.format.kernels.itemsize
    plan.panels = ceil_div(conv.groups, plan.panel)

    cdef Py_ssize_t staged = L2_BYTES // 2 // PIXEL_BYTES  # Long runs gain more than L1 would.
    cdef Py_ssize_t height = min(_pixels_under(down, Span(0, down.positions)).size, 2 * reach(down))
    plan.column_blocks = _count_blocks(across, staged // height)
    cdef Span xs = share(across.positions, 1, plan.column_blocks, 0)
    cdef Py_ssize_t width = _pixels_under(across, xs).size
    plan.row_blocks = _count_blocks(down, staged // width)
    cdef Span ys = share(down.positions, 1, plan.row_blocks, 0)

    plan.row_stride = width * PIXEL_BYTES
    plan.results_offset = _pixels_under(down, ys).size * plan.row_stride
    plan.positions = ys.size * xs.size
    # The results and the weights each have room for a pixel of biases.
    plan.weights_offset = plan.results_offset + (plan.positions + 1) * PIXEL_BYTES
    plan.scratch_bytes = plan.weights_offset + (conv.taps + 1) * PIXEL_BYTES


cdef void _stage_weights(const Convolution *conv, Span channels, char *weights) noexcept nogil:
    cdef const Kernels *kernels = conv.y.format.kernels
    cdef Py_ssize_t size = kernels.itemsize
    cdef char *biases = weights + conv.taps * PIXEL_BYTES
    cdef Copy copy = Copy(
        weights, moved(conv.weight, channels.start, 0).data, Axis(1, 0, 0),
        Axis(conv.taps, PIXEL_BYTES, size), Axis(channels.size, size, conv.weight.row_stride),
    )
    kernels.copy(&copy)
    memset(biases, 0, PIXEL_BYTES)
    if conv.bias != NULL:
        memcpy(biases, conv.bias + channels.start * size, channels.size * size)


cdef void _stage_pixels(
    const Channels *plan, Py_ssize_t image, Span channels, Span ys, Span xs, char *pixels
) noexcept nogil:
    """Load what the windows at `ys` and `xs` cover."""
    cdef const Images *x = &plan.convolution.x
    transfer_pixels(
        &plan.pixels, plane_of(x, image, channels.start), channels.size,
        -x.down.before, -x.across.before, _pixels_under(&x.down, ys), _pixels_under(&x.across, xs),
        Planes(pixels, x.format.kernels.itemsize, plan.row_stride, PIXEL_BYTES), LOAD,
    )


cdef void _transfer_results(
    const Images *y, Py_ssize_t image, Span channels, Span ys, Span xs, char *pixels,
    Direction direction,
) noexcept nogil:
    transfer_pixels(
        y, plane_of(y, image, channels.start), channels.size, 0, 0, ys, xs,
        Planes(pixels, y.format.kernels.itemsize, xs.size * PIXEL_BYTES, PIXEL_BYTES), direction,
    )


cdef inline void _fill_grid(
    ptrdiff_t *offsets, Py_ssize_t rows, Py_ssize_t columns,
    Py_ssize_t row_stride, Py_ssize_t column_stride,
) noexcept nogil:
    cdef Py_ssize_t row, column
    for row in range(rows):
        for column in range(columns):
            offsets[row * columns + column] = row * row_stride + column * column_stride


cdef void _reduce_block(
    const Channels *plan, Py_ssize_t image, Span channels, Span ys, Span xs, char *scratch
) noexcept nogil:
    cdef const Convolution *conv = plan.convolution
    cdef const Slide *down = &conv.x.down
    cdef const Slide *across = &conv.x.across
    cdef Windows windows = Windows(
        plan.reduction, scratch + plan.results_offset, scratch, ys.size, xs.size,
        down.stride * plan.row_stride, across.stride * PIXEL_BYTES,
        conv.taps, plan.offsets, scratch + plan.weights_offset,
    )
    if channels.size < plan.panel:  # Whatever lay in the spare lanes might be subnormal, and slow.
        memset(scratch, 0, plan.scratch_bytes)
    if plan.reduction == WEIGHTED_SUM:
        _stage_weights(conv, channels, scratch + plan.weights_offset)
    _stage_pixels(plan, image, channels, ys, xs, scratch)
    windows_tables[active_isa()].reduce[<int>conv.y.format.accumulator](&windows)
    _transfer_results(&conv.y, image, channels, ys, xs, windows.out, STORE)


cdef void _reduce_blocks(const void *job, Span tasks, int thread, char *scratch) noexcept nogil:
    cdef const Channels *plan = <const Channels *>job
    cdef const Convolution *conv = plan.convolution
    cdef Py_ssize_t task, image
    cdef Span xs, ys, channels
    for task in range(tasks.start, tasks.start + tasks.size):
        image = task
        xs = take_share(&image, conv.x.across.positions, 1, plan.column_blocks)
        ys = take_share(&image, conv.x.down.positions, 1, plan.row_blocks)
        channels = take_share(&image, conv.groups, plan.panel, plan.panels)
        _reduce_block(plan, image, channels, ys, xs, scratch)


cdef int _reduce_by_channels(const Convolution *conv, Reduction reduction, threads_for) except -1:
    cdef const Slide *down = &conv.x.down
    cdef const Slide *across = &conv.x.across
    cdef Channels plan
    _plan_channels(&plan, conv)
    plan.reduction = reduction
    if reduction == MAXIMUM:
        plan.pixels.padding = (
            <char *>&LOWEST_F32 if conv.y.format.accumulator == ACCUMULATE_F32
            else <char *>&LOWEST_F64
        )

    table = new_bytes(conv.taps * sizeof(ptrdiff_t))
    plan.offsets = <ptrdiff_t *>table.data
    _fill_grid(
        <ptrdiff_t *>table.data, down.taps, across.taps,
        down.dilation * plan.row_stride, across.dilation * PIXEL_BYTES,
    )

    cdef double work = _work_by_channels(conv)
    cdef Py_ssize_t count = conv.x.count * plan.panels * plan.row_blocks * plan.column_blocks
    cdef Tasks tasks = Tasks(_reduce_blocks, &plan, count, plan.scratch_bytes, work)
    return run_tasks(tasks, thread_count(threads_for, work))


cdef int convolve_by_channels(const Convolution *conv, threads_for) except -1:
    return _reduce_by_channels(conv, WEIGHTED_SUM, threads_for)


cdef bint suits_rows(const Convolution *conv) noexcept nogil:
    cdef const Slide *down = &conv.x.down
    cdef const Slide *across = &conv.x.across
    cdef Py_ssize_t size = conv.y.format.itemsize
    return (
        conv.channels == conv.outputs == 1 and conv.y.format.kind == b"f"
        and conv.x.format.direct and conv.y.format.direct
        and conv.x.column_stride == conv.y.column_stride == size
        and down.taps == across.taps == FILTER_TAPS
        and down.stride == across.stride <= 2 and down.dilation == across.dilation == 1
        and max(across.positions, across.size, labs(across.before)) <= LONGEST_FILTERED_ROW
        and across.positions * size >= windows_tables[active_isa()].shortest_filtered_row
    )


cdef void _filter_bands(const void *job, Span tasks, int thread, char *scratch) noexcept nogil:
    cdef const Bands *bands = <const Bands *>job
    cdef const Convolution *conv = bands.convolution
    cdef const Images *x = &conv.x
    cdef const Images *y = &conv.y
    cdef Filter band = Filter(
        NULL, 0, y.across.size, y.row_stride, NULL, x.down.size, x.across.size, x.row_stride,
        0, -x.across.before, x.down.stride, NULL, NULL,
    )
    cdef Py_ssize_t task, plane, image, channel
    cdef Span ys
    for task in range(tasks.start, tasks.start + tasks.size):
        plane = task
        ys = take_share(&plane, y.down.size, 1, bands.per_plane)
        image, channel = plane // conv.groups, plane % conv.groups
        band.out, band.rows = plane_of(y, image, channel) + ys.start * y.row_stride, ys.size
        band.pixels, band.top = plane_of(x, image, channel), pixel_at(&x.down, ys.start, 0)
        band.weights = moved(conv.weight, channel, 0).data
        if conv.bias != NULL:
            band.bias = conv.bias + channel * y.format.itemsize
        windows_tables[active_isa()].filter[<int>y.format.accumulator](&band)


cdef int convolve_by_rows(const Convolution *conv, threads_for) except -1:
    cdef Py_ssize_t row_bytes = conv.y.across.size * conv.y.format.itemsize * conv.x.down.stride
    cdef Py_ssize_t rows = max(L1_BYTES // 2 // row_bytes, FEWEST_BAND_ROWS)
    cdef Bands bands = Bands(conv, ceil_div(conv.y.down.size, rows))
    cdef Py_ssize_t count = conv.x.count * conv.groups * bands.per_plane
    cdef double work = output_size(conv) * conv.x.across.stride * (1 + conv.taps / 8.0)
    return run_tasks(Tasks(_filter_bands, &bands, count, 0, work), thread_count(threads_for, work))


def try_pool(cnp.ndarray x, cnp.ndarray y, bint average, window, threads_for):
    """Fill `y`, which is not empty, with each window's maximum or average.

    Declines, with False, unless `y` holds floats, in enough channels to fill the vectors, and
    the windows leave no gaps.
    """
    cdef Convolution conv = describe(x, y, accumulator_of(y), window, y.shape[1])
    if not suits_channels(&conv):
        return False
    _reduce_by_channels(&conv, AVERAGE if average else MAXIMUM, threads_for)
    return True


cdef void _correlate_block(
    const ChannelGradient *job, Py_ssize_t image, Span channels, Span ys, Span xs, char *scratch
) noexcept nogil:
    """Add a block to the totals. Each tap is a window, and the gradient of y is its weights."""
    cdef const Channels *plan = &job.blocks
    cdef const Convolution *conv = plan.convolution
    cdef const Slide *down = &conv.x.down
    cdef const Slide *across = &conv.x.across
    cdef const Kernels *kernels = conv.y.format.kernels
    cdef ptrdiff_t *offsets = <ptrdiff_t *>(scratch + job.table_offset)
    cdef char *gradients = scratch + plan.results_offset
    cdef Windows windows = Windows(
        WEIGHTED_SUM, scratch + plan.weights_offset, scratch, down.taps, across.taps,
        down.dilation * plan.row_stride, across.dilation * PIXEL_BYTES,
        ys.size * xs.size, offsets, gradients,
    )
    cdef BlockProduct addition = BlockProduct(
        Block(<char *>kernels.one, 0, 0), Block(windows.out, 0, kernels.itemsize),
        Block(scratch + job.totals_offset, 0, kernels.itemsize), 1, 1, conv.taps * plan.panel,
        kernels.tile_columns * kernels.itemsize, NULL, kernels.one, NULL,
    )
    _fill_grid(
        offsets, ys.size, xs.size, down.stride * plan.row_stride, across.stride * PIXEL_BYTES
    )
    _stage_pixels(plan, image, channels, ys, xs, scratch)
    _transfer_results(&conv.y, image, channels, ys, xs, gradients, LOAD)
    memset(gradients + windows.taps * PIXEL_BYTES, 0, PIXEL_BYTES)  # The biases.
    windows_tables[active_isa()].reduce[<int>conv.y.format.accumulator](&windows)
    kernels.multiply(&addition)


cdef void _correlate_panels(const void *data, Span tasks, int thread, char *scratch) noexcept nogil:
    cdef const ChannelGradient *job = <const ChannelGradient *>data
    cdef const Channels *plan = &job.blocks
    cdef const Convolution *conv = plan.convolution
    cdef Operand weight = matrix_operand(conv.weight, job.weights)
    cdef Block totals = Block(scratch + job.totals_offset, PIXEL_BYTES // plan.panel, PIXEL_BYTES)
    cdef Py_ssize_t task, block, image
    cdef Span xs, ys, channels
    for task in range(tasks.start, tasks.start + tasks.size):
        channels = share(conv.groups, plan.panel, plan.panels, task)
        memset(scratch, 0, job.table_offset)
        for block in range(conv.x.count * plan.row_blocks * plan.column_blocks):
            image = block
            xs = take_share(&image, conv.x.across.positions, 1, plan.column_blocks)
            ys = take_share(&image, conv.x.down.positions, 1, plan.row_blocks)
            _correlate_block(job, image, channels, ys, xs, scratch)
        transfer_matrix(&weight, 0, channels, Span(0, conv.taps), totals, True)


cdef int correlate_by_channels(const Convolution *conv, Format weights, threads_for) except -1:
    cdef ChannelGradient job
    _plan_channels(&job.blocks, conv)
    job.weights, job.totals_offset = weights, job.blocks.scratch_bytes
    job.table_offset = job.totals_offset + conv.taps * PIXEL_BYTES
    cdef Py_ssize_t scratch_bytes = job.table_offset + job.blocks.positions * sizeof(ptrdiff_t)
    cdef double work = _work_by_channels(conv)
    cdef Tasks tasks = Tasks(_correlate_panels, &job, job.blocks.panels, scratch_bytes, work)
    return run_tasks(tasks, thread_count(threads_for, work))
