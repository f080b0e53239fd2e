"""Direct convolution, by shifts, for layers with too few outputs to repay packing every patch.

A block of the image is staged with its padding, one plane for each channel and each phase of the
stride. With the rows of a plane end to end, a row of the patch matrix is that plane, shifted: the
tiles read it in place, and vectors stay full however narrow the image is. The sums that straddle
two rows are dropped when the block is stored. Small groups are taken several at a time. The
constants were tuned with benchmarks/bench_conv.py.
"""

from libc.string cimport memset

from tensorkit._kernels.conv.geometry cimport Slide, reach
from tensorkit._kernels.conv.images cimport (
    LOAD_OVER_ZEROS, STORE, Images, Planes, output_size, plane_of, transfer_pixels,
)
from tensorkit._kernels.gemm.packing cimport moved
from tensorkit._kernels.gemm.simd cimport SHIFTED_STEP, Block, BlockProduct, Kernels
from tensorkit._kernels.memory cimport new_bytes
from tensorkit._kernels.runtime cimport L1_BYTES, L2_BYTES
from tensorkit._kernels.tasks cimport (
    AMPLE_TASKS, WORK_PER_SLICE, Span, Tasks, ceil_div, round_up, run_tasks, spread, take_share,
    thread_count,
)

cdef enum:
    SHIFTED_COLUMNS = 256
    SHIFTED_POSITIONS = 384  # The fewest in a block.
    SHIFTED_OUTPUTS = 128
    SHIFTED_DEPTH = 1024
    MOST_SHIFTED_BYTES = 1 << 20  # Of one channel's planes.

ctypedef struct Shifts:
    const Convolution *convolution
    Py_ssize_t group_blocks, output_blocks, row_blocks, column_blocks
    Py_ssize_t channels  # Staged at a time.
    Py_ssize_t row_stride, plane_stride, phase_stride, sums_stride, sums_offset, scratch_bytes
    const ptrdiff_t *offsets  # Of each channel's each tap, in the staged planes.

ctypedef struct Region:  # Of the result. The outputs are counted within a group.
    Py_ssize_t image
    Span groups, outputs, ys, xs


cdef inline Py_ssize_t _halo(const Slide *slide) noexcept nogil:
    """How far a phase's plane extends past the outputs."""
    return (reach(slide) - 1) // slide.stride


cdef inline Py_ssize_t _phases(const Slide *slide) noexcept nogil:
    return min(slide.stride, reach(slide))


cdef inline Py_ssize_t _shared_padding(const Slide *across) noexcept nogil:
    """How many zeros can end one whole row and also begin the next."""
    cdef Py_ssize_t after = across.positions + _halo(across) - across.before - across.size
    return max(min(across.before, after, _halo(across)), 0) if across.stride == 1 else 0


cdef bint _suits_shifts(
    const Convolution *conv, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t width
) noexcept nogil:
    """Compare the cost of a block by shifts and by patches, in multiplications for one tap."""
    cdef const Slide *down = &conv.x.down
    cdef const Slide *across = &conv.x.across
    if conv.channels == 0:
        return False
    if conv.channels == 1 and conv.groups > 1:
        return True
    cdef double copying = 16 if across.stride <= 2 else 40
    cdef double staged = _phases(down) * _phases(across) * (rows + _halo(down)) * width
    cdef double computed = round_up((rows - 1) * width + columns, conv.x.format.kernels.lanes)
    cdef double slowdown = 1.05 + 5.0 / (conv.channels * conv.taps)  # Unaligned loads, and stores.
    return (
        computed * conv.outputs * slowdown + staged / conv.taps * copying
        < rows * columns * (conv.outputs + copying)
    )


cdef bint _plan_shifts(Shifts *plan, const Convolution *conv) noexcept nogil:
    """Lay out the blocks. False if packing patches would be faster."""
    cdef const Slide *down = &conv.x.down
    cdef const Slide *across = &conv.x.across
    plan.convolution = conv
    plan.column_blocks = ceil_div(across.positions, SHIFTED_COLUMNS)
    plan.output_blocks = ceil_div(conv.outputs, SHIFTED_OUTPUTS)
    cdef Py_ssize_t size = conv.x.format.kernels.itemsize
    cdef Py_ssize_t outputs = ceil_div(conv.outputs, plan.output_blocks)
    cdef Py_ssize_t columns = ceil_div(across.positions, plan.column_blocks)
    cdef Py_ssize_t shared = _shared_padding(across) if plan.column_blocks == 1 else 0
    cdef Py_ssize_t width = columns + _halo(across) - shared

    # In floating point, until it is known that a huge dilation or stride does not overflow.
    cdef double phases = <double>_phases(down) * _phases(across)
    cdef double positions = L1_BYTES / (phases * conv.channels + outputs) / size
    cdef double most_rows = max(max(positions, SHIFTED_POSITIONS) / width, _halo(down) / 2.0)
    cdef double row_work = <double>width * outputs * conv.channels * conv.taps + 1
    # A block cannot be interrupted, so a huge kernel gets fewer rows.
    most_rows = max(min(most_rows, WORK_PER_SLICE / row_work, down.positions), 1)
    if phases * (most_rows + _halo(down)) * width * size > MOST_SHIFTED_BYTES:
        return False
    plan.row_blocks = ceil_div(down.positions, <Py_ssize_t>most_rows)
    cdef Py_ssize_t rows = ceil_div(down.positions, plan.row_blocks)
    if not _suits_shifts(conv, rows, columns, width):
        return False

    plan.row_stride = width * size
    plan.plane_stride = spread((rows + _halo(down)) * plan.row_stride + shared * size)
    plan.sums_stride = spread(round_up(rows * plan.row_stride, SHIFTED_STEP))
    cdef Py_ssize_t channel_bytes = <Py_ssize_t>phases * plan.plane_stride, groups = 1
    plan.channels = max(min(SHIFTED_DEPTH // conv.taps, L2_BYTES // 4 // channel_bytes), 1)
    plan.channels = ceil_div(conv.channels, ceil_div(conv.channels, plan.channels))
    cdef Py_ssize_t group_bytes = plan.channels * channel_bytes + outputs * plan.sums_stride
    if plan.channels == conv.channels and plan.output_blocks == 1:
        groups = min(max(L1_BYTES // 2 // group_bytes, 1), conv.groups)
    plan.group_blocks = ceil_div(conv.groups, groups)
    plan.phase_stride = groups * plan.channels * plan.plane_stride
    plan.sums_offset = <Py_ssize_t>phases * plan.phase_stride + SHIFTED_STEP
    plan.scratch_bytes = groups * group_bytes + SHIFTED_STEP
    return True


cdef void _stage_phases(
    const Shifts *plan, const Region *region, Span channels, char *scratch
) noexcept nogil:
    cdef const Images *x = &plan.convolution.x
    cdef Planes planes = Planes(
        scratch, plan.plane_stride, plan.row_stride, x.format.kernels.itemsize
    )
    cdef Span ys = Span(region.ys.start, region.ys.size + _halo(&x.down))
    cdef Span xs = Span(region.xs.start, region.xs.size + _halo(&x.across))
    cdef Py_ssize_t i, j
    for i in range(_phases(&x.down)):
        for j in range(_phases(&x.across)):
            transfer_pixels(
                x, plane_of(x, region.image, channels.start), channels.size,
                i - x.down.before, j - x.across.before, ys, xs, planes, LOAD_OVER_ZEROS,
            )
            planes.data += plan.phase_stride


cdef void _multiply_shifts(
    const Shifts *plan, const Region *region, Span channels, char *scratch
) noexcept nogil:
    """Add the staged `channels` of each group to the sums."""
    cdef const Convolution *conv = plan.convolution
    cdef const Kernels *kernels = conv.x.format.kernels
    cdef Py_ssize_t size = kernels.itemsize, group, output
    cdef BlockProduct block
    block.b = Block(scratch, 0, size)
    block.c = Block(scratch + plan.sums_offset, plan.sums_stride, size)
    block.rows, block.depth = region.outputs.size, channels.size * conv.taps
    block.columns = (region.ys.size - 1) * plan.row_stride // size + region.xs.size
    block.alpha = block.beta = block.bias = NULL
    if channels.start:
        block.beta = kernels.one
    for group in range(region.groups.start, region.groups.start + region.groups.size):
        output = group * conv.outputs + region.outputs.start
        block.a = moved(conv.weight, output, channels.start * conv.taps)
        if conv.bias != NULL and not channels.start:
            block.bias = conv.bias + output * size
        kernels.multiply_shifted(&block, plan.offsets)
        block.b.data += channels.size * plan.plane_stride
        block.c.data += block.rows * plan.sums_stride


cdef void _convolve_region(const Shifts *plan, const Region *region, char *scratch) noexcept nogil:
    """A region with several groups has all of their channels and outputs."""
    cdef const Convolution *conv = plan.convolution
    cdef Span groups = region.groups, channels = Span(0, 0)
    memset(scratch, 0, plan.sums_offset)
    while channels.start < conv.channels:
        channels.size = min(conv.channels - channels.start, plan.channels)
        _stage_phases(
            plan, region,
            Span(groups.start * conv.channels + channels.start, groups.size * channels.size),
            scratch,
        )
        _multiply_shifts(plan, region, channels, scratch)
        channels.start += channels.size
    cdef Py_ssize_t first_output = groups.start * conv.outputs + region.outputs.start
    cdef Planes sums = Planes(
        scratch + plan.sums_offset, plan.sums_stride, plan.row_stride,
        conv.x.format.kernels.itemsize,
    )
    transfer_pixels(
        &conv.y, plane_of(&conv.y, region.image, first_output),
        groups.size * region.outputs.size, 0, 0, region.ys, region.xs, sums, STORE,
    )


cdef void _convolve_regions(const void *job, Span tasks, int thread, char *scratch) noexcept nogil:
    cdef const Shifts *plan = <const Shifts *>job
    cdef const Convolution *conv = plan.convolution
    cdef Py_ssize_t task
    cdef Region region
    for task in range(tasks.start, tasks.start + tasks.size):
        region.image = task
        region.xs = take_share(&region.image, conv.x.across.positions, 1, plan.column_blocks)
        region.ys = take_share(&region.image, conv.x.down.positions, 1, plan.row_blocks)
        region.outputs = take_share(&region.image, conv.outputs, 1, plan.output_blocks)
        region.groups = take_share(&region.image, conv.groups, 1, plan.group_blocks)
        _convolve_region(plan, &region, scratch)


cdef void _fill_offsets(const Shifts *plan, ptrdiff_t *offsets) noexcept nogil:
    cdef const Convolution *conv = plan.convolution
    cdef const Slide *down = &conv.x.down
    cdef const Slide *across = &conv.x.across
    cdef Py_ssize_t tap, y, x
    for tap in range(conv.taps):
        y, x = tap // across.taps * down.dilation, tap % across.taps * across.dilation
        offsets[tap] = (
            (y % down.stride * _phases(across) + x % across.stride) * plan.phase_stride
            + y // down.stride * plan.row_stride
            + x // across.stride * conv.x.format.kernels.itemsize
        )
    for tap in range(conv.taps, plan.channels * conv.taps):
        offsets[tap] = offsets[tap - conv.taps] + plan.plane_stride


cdef bint try_shifts(const Convolution *conv, threads_for) except -1:
    """Convolve, unless packing patches would be faster."""
    cdef Shifts plan
    if not _plan_shifts(&plan, conv):
        return False
    table = new_bytes(plan.channels * conv.taps * sizeof(ptrdiff_t))
    _fill_offsets(&plan, <ptrdiff_t *>table.data)
    plan.offsets = <ptrdiff_t *>table.data

    cdef double work = output_size(conv) * (2 + conv.channels * conv.taps / 4.0)
    cdef int n_threads = thread_count(threads_for, work)
    cdef Py_ssize_t count = conv.x.count * plan.group_blocks * plan.row_blocks * plan.column_blocks
    # Blocks of outputs each stage the same planes, so they are cut only to share out evenly.
    while (
        plan.group_blocks == conv.groups
        and count * plan.output_blocks % n_threads
        and count * plan.output_blocks < AMPLE_TASKS * n_threads
        and conv.outputs >= 2 * conv.x.format.kernels.tile_rows * (plan.output_blocks + 1)
    ):
        plan.output_blocks += 1
    count *= plan.output_blocks
    run_tasks(Tasks(_convolve_regions, &plan, count, plan.scratch_bytes, work), n_threads)
    return True
