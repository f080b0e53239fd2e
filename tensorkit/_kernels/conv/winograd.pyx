"""Winograd's convolutions, which turn a tile of 6 x 6 inputs into outputs in 36 multiplications.

A 3 x 3 kernel gives 4 x 4 outputs, which would take 144, and a 5 x 5 kernel 2 x 2, which take 100.

A strided layer is one at stride 1 on the phases of its image, each taken as a channel. So 7 x 7 at
stride 2 is 4 x 4 on four times the channels, with zeros for the taps that a phase lacks.

A band is a run of tiles along one row of an image. A task transforms the inputs of a few bands.
Then, for each panel of output channels, it transforms the kernels, multiplies (tiles x channels)
by (channels x panel) at each of the 36 points, and transforms the result back. Transforming the
kernels again in every task costs less than fetching them, in their larger form, from memory.
The constants were tuned with benchmarks/bench_conv.py.
"""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from tensorkit._kernels.conv.geometry cimport Slide
from tensorkit._kernels.conv.images cimport (
    LOAD, STORE, Images, Planes, output_size, plane_of, transfer_pixels,
)
from tensorkit._kernels.gemm.packing cimport copy_to_panels, moved, transposed
from tensorkit._kernels.gemm.simd cimport ACCUMULATE_F32, Axis, Block, Copy, Kernels
from tensorkit._kernels.memory cimport new_bytes
from tensorkit._kernels.runtime cimport active_isa
from tensorkit._kernels.tasks cimport (
    AMPLE_TASKS, CACHE_LINE, Span, Tasks, ceil_div, round_up, run_tasks, spread, take_share,
    thread_count,
)

cdef extern from "conv/winograd.h" nogil:
    """
    DECLARE_ISA_TABLES(winograd)
    """
    enum:
        WINOGRAD_INPUTS
        WINOGRAD_POINTS

    ctypedef struct Spectra:
        char *data
        Py_ssize_t point_stride, item_stride

    ctypedef struct winograd_table:
        void (*transform_kernels)(Spectra, const char *, Py_ssize_t, int) noexcept nogil
        void (*transform_inputs)(Spectra, const char *, Py_ssize_t, Py_ssize_t, int) noexcept nogil
        void (*transform_outputs)(
            char *, Py_ssize_t, Spectra, const char *, Py_ssize_t, int
        ) noexcept nogil
        int32_t (*multiply)(
            int32_t, Spectra, Spectra, Spectra, Py_ssize_t, Py_ssize_t, bint
        ) noexcept nogil
        void (*add_squares_by_pixel)(float *, const char *, Py_ssize_t) noexcept nogil
        void (*add_squares_by_channel)(float *, const char *, Py_ssize_t) noexcept nogil
        int32_t (*raise_peak)(int32_t, const char *, Py_ssize_t) noexcept nogil

    const winograd_table *winograd_tables[]

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void *, int for_writing, int locality)

cdef enum:
    WINOGRAD_FEWEST_CHANNELS = 16
    FEWEST_PHASED_CHANNELS = 12  # The other paths are slower on strided layers, so fewer pay.
    WINOGRAD_MOST_CHANNELS = 4096
    WINOGRAD_DEPTH = 64  # Channels whose kernels are transformed at a time: whole panels.
    # At either limit, errors reach about 8e-5 of the largest output. The first is for what cancels
    # within WINOGRAD_DEPTH channels, and the second for what adds up over more and then cancels.
    # The layers of a trained ResNet-18 come to half of the first.
    MOST_CANCELLATION = 18
    MOST_CANCELLATION_OF_SUMS = 24
    KERNELS_AT_ONCE = 16
    TILES_PER_BAND = 16
    TILES_PER_TASK = 96
    PIXELS_PER_BAND = 6 * (4 * TILES_PER_BAND + 2)

cdef double SMALLEST_PEAK = 1e-30  # Nearer to the subnormals, it would have lost digits.

# The largest magnitudes that a task met; see `raise_peak`. Those of the operands are squared norms
# over WINOGRAD_DEPTH channels: of a pixel, and of the kernels for one output channel.
ctypedef struct Peaks:
    int32_t inputs, weights, sums, outputs

ctypedef struct Winograd:
    const Convolution *convolution
    const Kernels *kernels
    const winograd_table *transforms
    Block weight  # As that of the convolution, for the `channels` and `taps` below.
    Py_ssize_t channels  # Those of a group, for one phase after another.
    Py_ssize_t panel, pixel  # A panel's channels, and their bytes.
    int taps, side  # Along one side: of the kernel, and of a tile's outputs.
    Py_ssize_t tiles_down, tiles_across, bands_across, bands
    Py_ssize_t band_blocks, output_blocks, depth
    Spectra inputs, weights, sums  # In the scratch, after the pixels that are being transformed.
    Py_ssize_t bias_offset, weights_offset, sums_offset, inputs_offset, scratch_bytes
    Peaks *peaks

ctypedef struct Band:
    Py_ssize_t image, top, left, tiles


cdef bint _suits_winograd(const Convolution *conv) noexcept nogil:
    cdef const Slide *down = &conv.x.down
    cdef const Slide *across = &conv.x.across
    cdef double channels = <double>conv.channels * down.stride * across.stride
    cdef bint strided = channels > conv.channels
    if not (
        3 <= _taps(down) == _taps(across) <= 5 and down.dilation == across.dilation == 1
        and conv.y.format.accumulator == ACCUMULATE_F32 and conv.y.format.itemsize == 4
        and channels >= (FEWEST_PHASED_CHANNELS if strided else WINOGRAD_FEWEST_CHANNELS)
        and channels <= WINOGRAD_MOST_CHANNELS and conv.outputs >= WINOGRAD_FEWEST_CHANNELS
    ):
        return False
    cdef double tiles = <double>conv.x.count * _tiles(down) * _tiles(across)
    cdef double positions = <double>conv.x.count * down.positions * across.positions
    cdef Py_ssize_t outputs = round_up(conv.outputs, conv.y.format.kernels.tile_columns)
    # Transforming a kernel, and sorting it by phase, each cost as much as using it on a few tiles.
    tiles += 2 * _taps(down) + 3 + (16 if strided else 0)
    return (
        WINOGRAD_POINTS * tiles * outputs * channels
        < conv.taps * positions * conv.outputs * conv.channels
    )


cdef inline Py_ssize_t _taps(const Slide *slide) noexcept nogil:
    """The most that fall on one phase."""
    return ceil_div(slide.taps, slide.stride)


cdef inline int _side(const Slide *slide) noexcept nogil:
    return WINOGRAD_INPUTS + 1 - _taps(slide)


cdef inline Py_ssize_t _tiles(const Slide *slide) noexcept nogil:
    return ceil_div(slide.positions, _side(slide))


cdef inline Band _band(const Winograd *plan, Py_ssize_t index) noexcept nogil:
    cdef Span tiles = take_share(&index, plan.tiles_across, 1, plan.bands_across)
    return Band(
        index // plan.tiles_down,
        index % plan.tiles_down * plan.side,
        tiles.start * plan.side,
        tiles.size,
    )


cdef inline Spectra _within(Spectra spectra, char *data, Py_ssize_t item) noexcept nogil:
    spectra.data = data + item * spectra.item_stride
    return spectra


cdef void _sort_by_phase(const Winograd *plan) noexcept nogil:
    """Fill `plan.weight` from the weights of a strided layer."""
    cdef const Convolution *conv = plan.convolution
    cdef const Slide *down = &conv.x.down
    cdef const Slide *across = &conv.x.across
    cdef Py_ssize_t size = sizeof(float), kernel = plan.taps * plan.taps * size, i, j, phase
    cdef Axis outputs = Axis(
        conv.groups * conv.outputs, plan.weight.row_stride, conv.weight.row_stride
    )
    cdef Axis channels = Axis(conv.channels, kernel, conv.taps * size)
    cdef Copy copy = Copy(NULL, NULL, Axis(1, 0, 0), outputs, channels)
    memset(plan.weight.data, 0, outputs.size * plan.weight.row_stride)
    for i in range(down.taps):
        for j in range(across.taps):
            phase = i % down.stride * across.stride + j % across.stride
            copy.source = conv.weight.data + (i * across.taps + j) * size
            copy.target = plan.weight.data + phase * conv.channels * kernel + size * (
                i // down.stride * plan.taps + j // across.stride
            )
            plan.kernels.copy(&copy)


cdef void _stage_band(
    const Winograd *plan, Band band, Py_ssize_t group, Span channels, Py_ssize_t width, Planes rows
) noexcept nogil:
    """Load `channels`, which may lie in several phases."""
    cdef const Convolution *conv = plan.convolution
    cdef const Images *x = &conv.x
    cdef Py_ssize_t phase, first, count
    while channels.size:
        phase, first = channels.start // conv.channels, channels.start % conv.channels
        count = min(conv.channels - first, channels.size)
        transfer_pixels(
            x, plane_of(x, band.image, group * conv.channels + first), count,
            phase // x.across.stride - x.down.before, phase % x.across.stride - x.across.before,
            Span(band.top, WINOGRAD_INPUTS), Span(band.left, width), rows, LOAD,
        )
        rows.data += count * rows.channel_stride
        channels = Span(channels.start + count, channels.size - count)


cdef Py_ssize_t _transform_inputs(
    const Winograd *plan, Span bands, Py_ssize_t group, char *scratch, Peaks *peaks
) noexcept nogil:
    """Returns the number of tiles."""
    cdef Py_ssize_t index, panel, first, channels, width, tiles = 0
    cdef Band band
    cdef Planes rows
    cdef float squares[PIXELS_PER_BAND]
    for index in range(bands.start, bands.start + bands.size):
        band = _band(plan, index)
        width = band.tiles * plan.side + plan.taps - 1
        rows = Planes(scratch, sizeof(float), width * plan.pixel, plan.pixel)
        for panel in range(ceil_div(plan.channels, plan.panel)):
            first = panel * plan.panel
            channels = min(plan.channels - first, plan.panel)
            if channels < plan.panel:
                memset(scratch, 0, WINOGRAD_INPUTS * rows.row_stride)
            _stage_band(plan, band, group, Span(first, channels), width, rows)
            if first % WINOGRAD_DEPTH == 0:
                memset(squares, 0, WINOGRAD_INPUTS * width * sizeof(float))
            plan.transforms.add_squares_by_pixel(squares, scratch, WINOGRAD_INPUTS * width)
            peaks.inputs = plan.transforms.raise_peak(
                peaks.inputs, <char *>squares, WINOGRAD_INPUTS * width
            )
            plan.transforms.transform_inputs(
                _within(plan.inputs, scratch + plan.inputs_offset + panel * plan.pixel, tiles),
                scratch, rows.row_stride, band.tiles, plan.taps,
            )
        tiles += band.tiles
    return tiles


cdef void _transform_kernels(
    const Winograd *plan, Span outputs, Span channels, char *scratch, Peaks *peaks
) noexcept nogil:
    cdef Py_ssize_t taps = plan.taps * plan.taps
    cdef Block weight = moved(plan.weight, outputs.start, taps * channels.start)
    cdef Py_ssize_t done = 0, count
    cdef float squares[WINOGRAD_DEPTH]
    memset(squares, 0, plan.pixel)
    if outputs.size < plan.panel:
        memset(scratch, 0, taps * KERNELS_AT_ONCE * plan.pixel)
    while done < channels.size:
        count = min(channels.size - done, KERNELS_AT_ONCE)
        copy_to_panels(
            plan.kernels, transposed(moved(weight, 0, taps * done)), taps * count, outputs.size,
            scratch, 0,
        )
        plan.transforms.add_squares_by_channel(squares, scratch, taps * count)
        plan.transforms.transform_kernels(
            _within(plan.weights, scratch + plan.weights_offset, done), scratch, count, plan.taps
        )
        done += count
    peaks.weights = plan.transforms.raise_peak(peaks.weights, <char *>squares, plan.panel)


cdef void _multiply_spectra(
    const Winograd *plan, Py_ssize_t tiles, Span channels, char *scratch, Peaks *peaks
) noexcept nogil:
    peaks.sums = plan.transforms.multiply(
        peaks.sums,
        _within(plan.sums, scratch + plan.sums_offset, 0),
        _within(plan.inputs, scratch + plan.inputs_offset + channels.start * sizeof(float), 0),
        _within(plan.weights, scratch + plan.weights_offset, 0),
        tiles, channels.size, channels.start > 0,
    )


cdef void _prefetch_outputs(
    const Images *y, const char *plane, Py_ssize_t channels, Span ys, Span xs
) noexcept nogil:
    """A band is stored in many short runs, which the hardware does not foresee."""
    cdef Py_ssize_t channel, row, line
    cdef Py_ssize_t lines = xs.size * sizeof(float) // CACHE_LINE + 1
    for channel in range(channels):
        for row in range(ys.start, ys.start + ys.size):
            for line in range(lines):
                prefetch(
                    plane + channel * y.channel_stride + row * y.row_stride
                    + xs.start * y.column_stride + line * CACHE_LINE, 1, 3,
                )


cdef void _transform_outputs(
    const Winograd *plan, Span bands, Span outputs, char *scratch, Peaks *peaks
) noexcept nogil:
    cdef const Convolution *conv = plan.convolution
    cdef const Images *y = &conv.y
    cdef Py_ssize_t index, row, width, tiles = 0
    cdef Band band
    cdef Planes rows
    cdef Span ys, xs
    cdef float *bias = <float *>(scratch + plan.bias_offset)
    memset(bias, 0, plan.pixel)
    if conv.bias != NULL:
        memcpy(bias, <const float *>conv.bias + outputs.start, outputs.size * sizeof(float))
    for index in range(bands.start, bands.start + bands.size):
        band = _band(plan, index)
        width = band.tiles * plan.side
        rows = Planes(scratch, sizeof(float), width * plan.pixel, plan.pixel)
        ys = Span(band.top, min(y.down.size - band.top, plan.side))
        xs = Span(band.left, min(y.across.size - band.left, width))
        _prefetch_outputs(y, plane_of(y, band.image, outputs.start), outputs.size, ys, xs)
        plan.transforms.transform_outputs(
            scratch, rows.row_stride, _within(plan.sums, scratch + plan.sums_offset, tiles),
            <char *>bias, band.tiles, plan.taps,
        )
        for row in range(ys.size):
            peaks.outputs = plan.transforms.raise_peak(
                peaks.outputs, scratch + row * rows.row_stride, xs.size * plan.panel
            )
        transfer_pixels(
            y, plane_of(y, band.image, outputs.start), outputs.size, 0, 0, ys, xs, rows, STORE
        )
        tiles += band.tiles


cdef void _convolve_bands(const void *job, Span tasks, int thread, char *scratch) noexcept nogil:
    cdef const Winograd *plan = <const Winograd *>job
    cdef const Convolution *conv = plan.convolution
    cdef Py_ssize_t task, group, tiles, panel
    cdef Span bands, assigned, outputs, channels
    cdef Peaks met = plan.peaks[thread]
    cdef Peaks *peaks = &met
    for task in range(tasks.start, tasks.start + tasks.size):
        group = task
        assigned = take_share(&group, conv.outputs, plan.panel, plan.output_blocks)
        bands = take_share(&group, plan.bands, 1, plan.band_blocks)
        tiles = _transform_inputs(plan, bands, group, scratch, peaks)
        for panel in range(ceil_div(assigned.size, plan.panel)):
            outputs.start = group * conv.outputs + assigned.start + panel * plan.panel
            outputs.size = min(assigned.size - panel * plan.panel, plan.panel)
            channels.start = 0
            while channels.start < plan.channels:
                channels.size = min(plan.channels - channels.start, plan.depth)
                _transform_kernels(plan, outputs, channels, scratch, peaks)
                _multiply_spectra(plan, tiles, channels, scratch, peaks)
                channels.start += channels.size
            _transform_outputs(plan, bands, outputs, scratch, peaks)
    plan.peaks[thread] = met


cdef void _plan_winograd(Winograd *plan, const Convolution *conv, int n_threads) noexcept nogil:
    plan.convolution, plan.kernels = conv, conv.y.format.kernels
    plan.transforms = winograd_tables[active_isa()]
    plan.taps, plan.side = _taps(&conv.x.down), _side(&conv.x.down)
    plan.weight = conv.weight
    plan.channels = conv.channels * conv.x.down.stride * conv.x.across.stride
    plan.panel = plan.kernels.tile_columns
    plan.pixel = plan.panel * sizeof(float)
    plan.depth = min(WINOGRAD_DEPTH, plan.channels)
    plan.tiles_down, plan.tiles_across = _tiles(&conv.x.down), _tiles(&conv.x.across)
    plan.bands_across = ceil_div(plan.tiles_across, TILES_PER_BAND)
    plan.bands = conv.x.count * plan.tiles_down * plan.bands_across

    cdef Py_ssize_t band_tiles = ceil_div(plan.tiles_across, plan.bands_across), n_tasks, tiles
    plan.band_blocks = ceil_div(plan.bands, max(TILES_PER_TASK // band_tiles, 1))
    plan.output_blocks = 1
    while True:
        n_tasks = conv.groups * plan.band_blocks * plan.output_blocks
        tiles = ceil_div(plan.bands, plan.band_blocks) * band_tiles
        if n_tasks % n_threads == 0 or n_tasks >= AMPLE_TASKS * n_threads:
            break
        # Cutting the bands repeats the kernels' transforms, and cutting the outputs the tiles'.
        if (plan.output_blocks + 1) * plan.panel <= conv.outputs and (
            conv.outputs > 2 * tiles * plan.output_blocks
        ):
            plan.output_blocks += 1
        elif plan.band_blocks < plan.bands:
            plan.band_blocks += 1
        else:
            break

    plan.inputs.item_stride = spread(round_up(plan.channels, plan.panel) * sizeof(float))
    plan.inputs.point_stride = spread(tiles * plan.inputs.item_stride)
    plan.weights = Spectra(NULL, spread(plan.depth * plan.pixel), plan.pixel)
    plan.sums = Spectra(NULL, spread(tiles * plan.pixel), plan.pixel)
    plan.bias_offset = plan.pixel * max(
        WINOGRAD_INPUTS * (band_tiles * plan.side + plan.taps - 1),
        plan.taps * plan.taps * KERNELS_AT_ONCE,
    )
    plan.weights_offset = plan.bias_offset + plan.pixel
    plan.sums_offset = plan.weights_offset + WINOGRAD_POINTS * plan.weights.point_stride
    plan.inputs_offset = plan.sums_offset + WINOGRAD_POINTS * plan.sums.point_stride
    plan.scratch_bytes = plan.inputs_offset + WINOGRAD_POINTS * plan.inputs.point_stride


cdef inline double _as_float(int32_t bits) noexcept nogil:
    cdef float value
    memcpy(&value, &bits, sizeof(value))
    return value


cdef bint _is_trustworthy(Peaks peaks, Py_ssize_t channels) noexcept nogil:
    """Whether the errors, which follow the size of every intermediate, are small in the outputs.

    By the Cauchy-Schwarz inequality, the norms bound every partial sum over their channels.
    """
    cdef double inputs = _as_float(peaks.inputs), weights = _as_float(peaks.weights)
    cdef double outputs = _as_float(peaks.outputs)
    cdef double bound = sqrt(inputs * weights * ceil_div(channels, WINOGRAD_DEPTH))
    return (
        outputs < INFINITY  # The transforms spread NaN and infinity over a whole tile.
        and (peaks.sums == 0 or min(inputs, weights) >= SMALLEST_PEAK)
        and bound <= MOST_CANCELLATION * outputs
        and _as_float(peaks.sums) <= MOST_CANCELLATION_OF_SUMS * outputs
    )


cdef bint try_winograd(const Convolution *conv, threads_for) except -1:
    """Convolve, if that suits the layer, and say whether there is a result to be trusted."""
    if not _suits_winograd(conv):
        return False
    cdef Py_ssize_t phases = conv.x.down.stride * conv.x.across.stride
    cdef double work = 0.6 * output_size(conv) * conv.channels * phases
    cdef int n_threads = thread_count(threads_for, work), thread
    cdef Winograd plan
    _plan_winograd(&plan, conv, n_threads)
    if phases > 1:
        plan.weight.row_stride = plan.channels * plan.taps * plan.taps * sizeof(float)
        sorted_weight = new_bytes(conv.groups * conv.outputs * plan.weight.row_stride)
        plan.weight.data = sorted_weight.data
        _sort_by_phase(&plan)
    found = new_bytes(n_threads * sizeof(Peaks))
    plan.peaks = <Peaks *>memset(found.data, 0, n_threads * sizeof(Peaks))
    cdef Py_ssize_t count = conv.groups * plan.band_blocks * plan.output_blocks
    run_tasks(Tasks(_convolve_bands, &plan, count, plan.scratch_bytes, work), n_threads)

    cdef Peaks peaks = Peaks(0, 0, 0, 0)
    for thread in range(n_threads):
        peaks.inputs = max(peaks.inputs, plan.peaks[thread].inputs)
        peaks.weights = max(peaks.weights, plan.peaks[thread].weights)
        peaks.sums = max(peaks.sums, plan.peaks[thread].sums)
        peaks.outputs = max(peaks.outputs, plan.peaks[thread].outputs)
    return _is_trustworthy(peaks, plan.channels)
