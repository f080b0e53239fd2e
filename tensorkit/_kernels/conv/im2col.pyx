"""im2col and im2row. They only move values, so they need one version per item size."""

from cython.parallel cimport prange
from libc.string cimport memcpy, memset

from tensorkit._kernels.conv.geometry cimport (
    CHUNK_BYTES, Range, Slide, Task, landing, pixel_at, positions_inside, slide_of, taps_inside,
    task_of, up_to,
)
from tensorkit._kernels.dtypes cimport bits

from tensorkit._kernels.memory import empty

cdef enum:
    LONG_ROW_BYTES = 512  # From here a call to memcpy pays for itself.
    PATCH_BLOCK = 128  # Elements of a patch that im2row fills before it moves to the next.
    MOST_CHANNELS = 64  # Each keeps a line of the image in L1.


cdef inline void _gather_chunk(bits *out, const bits *row, Py_ssize_t step) noexcept nogil:
    cdef bits values[CHUNK_BYTES]
    cdef Py_ssize_t i
    for i in range(<Py_ssize_t>(CHUNK_BYTES // sizeof(bits))):
        values[i] = row[step * i]
    memcpy(out, values, CHUNK_BYTES)


cdef inline void _gather_chunks(
    bits *out, const bits *row, Py_ssize_t step, Py_ssize_t n
) noexcept nogil:
    """The last chunk overlaps the one before. A constant `step` of 2 makes each a shuffle."""
    cdef Py_ssize_t i = 0, chunk = CHUNK_BYTES // sizeof(bits)
    while i < n - chunk:
        _gather_chunk(out + i, row + step * i, step)
        i += chunk
    _gather_chunk(out + n - chunk, row + step * (n - chunk), step)


cdef inline void _copy_row(
    bits *out, const bits *row, Py_ssize_t step, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i = 0, chunk = CHUNK_BYTES // sizeof(bits)
    if step == 1 and n * sizeof(bits) >= LONG_ROW_BYTES:
        memcpy(out, row, n * sizeof(bits))
    elif step == 1 and n >= chunk:
        while i < n - chunk:
            memcpy(out + i, row + i, CHUNK_BYTES)
            i += chunk
        memcpy(out + n - chunk, row + n - chunk, CHUNK_BYTES)
    elif step == 2 and n >= chunk:
        _gather_chunks(out, row, 2, n)
    elif n >= chunk and sizeof(bits) > 1:  # Bytes are slow to insert into a vector.
        _gather_chunks(out, row, step, n)
    else:
        for i in range(n):
            out[i] = row[step * i]


cdef inline void _zero_columns(
    bits *out, Py_ssize_t width, Range rows, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t row, column
    if (stop - start) * sizeof(bits) > CHUNK_BYTES:
        for row in range(rows.start, rows.stop):
            memset(out + row * width + start, 0, (stop - start) * sizeof(bits))
    else:
        for column in range(start, stop):
            for row in range(rows.start, rows.stop):
                out[row * width + column] = 0


cdef inline void _copy_tap(
    const bits[:, :, :, :] x, bits *out, const Slide *down, const Slide *across, Task task,
    Py_ssize_t i, Py_ssize_t j,
) noexcept nogil:
    """Fill the task's rows of `out`, the plane of what tap (i, j) sees from each position."""
    cdef Range rows = landing(pixel_at(down, 0, i), down.stride, task.rows, up_to(down.size))
    cdef Range columns = positions_inside(across, j)
    cdef Py_ssize_t width = across.positions, row_bytes = width * sizeof(bits)
    cdef Py_ssize_t n_rows = rows.stop - rows.start, n = columns.stop - columns.start, row
    cdef Py_ssize_t row_step = down.stride * (x.strides[2] // <Py_ssize_t>sizeof(bits))
    cdef Py_ssize_t step = across.stride * (x.strides[3] // <Py_ssize_t>sizeof(bits))
    cdef const bits *source
    cdef bits *target = out + rows.start * width + columns.start
    if n_rows and n:
        row = pixel_at(down, rows.start, i)
        source = &x[task.image, task.channel, row, pixel_at(across, columns.start, j)]
        if step == 1 and row_step == width:  # One shifted copy; what wraps round is zeroed below.
            memcpy(target, source, (n_rows - 1) * row_bytes + n * sizeof(bits))
        else:
            for row in range(n_rows):
                _copy_row(target + row * width, source + row * row_step, step, n)
    if rows.start > task.rows.start:
        memset(out + task.rows.start * width, 0, (rows.start - task.rows.start) * row_bytes)
    if rows.stop < task.rows.stop:
        memset(out + rows.stop * width, 0, (task.rows.stop - rows.stop) * row_bytes)
    _zero_columns(out, width, rows, 0, columns.start)
    _zero_columns(out, width, rows, columns.stop, width)


cdef void _im2col_band(
    const bits[:, :, :, :] x, bits[:, :, :, :, :, ::1] out, Slide down, Slide across, Task task
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(down.taps):
        for j in range(across.taps):
            _copy_tap(x, &out[task.image, task.channel, i, j, 0, 0], &down, &across, task, i, j)


def im2col(
    const bits[:, :, :, :] x, bits[:, :, :, :, :, ::1] out, window, Py_ssize_t bands,
    Py_ssize_t first, Py_ssize_t last, int n_threads,
):
    """Fill `out`, of shape (N, C, KH, KW, OH, OW). A task is a band of OH."""
    cdef Slide down = slide_of(window, 0, x.shape[2], out.shape[4])
    cdef Slide across = slide_of(window, 1, x.shape[3], out.shape[5])
    cdef Py_ssize_t task
    for task in prange(first, last, nogil=True, schedule="static", num_threads=n_threads):
        _im2col_band(x, out, down, across, task_of(task, x.shape[1], bands, down.positions))


cdef inline void _copy_clipped_patch(
    const bits[:, :, :, :] x, bits *out, const Slide *down, const Slide *across, Py_ssize_t image,
    Range channels, Py_ssize_t row, Py_ssize_t column,
) noexcept nogil:
    cdef Range vertical = taps_inside(down, row), horizontal = taps_inside(across, column)
    cdef Py_ssize_t taps = down.taps * across.taps, channel, i, j
    memset(out + channels.start * taps, 0, (channels.stop - channels.start) * taps * sizeof(bits))
    for i in range(vertical.start, vertical.stop):
        for j in range(horizontal.start, horizontal.stop):
            for channel in range(channels.start, channels.stop):
                out[channel * taps + i * across.taps + j] = x[
                    image, channel, pixel_at(down, row, i), pixel_at(across, column, j)
                ]


cdef inline void _copy_patches(
    const bits[:, :, :, :] x, bits[:, :, :, ::1] out, const Py_ssize_t *offsets, const Slide *down,
    const Slide *across, Py_ssize_t image, Range channels, Py_ssize_t row,
) noexcept nogil:
    cdef Py_ssize_t taps = down.taps * across.taps, top = pixel_at(down, row, 0), left, column, k
    cdef bint rows_inside = top >= 0 and pixel_at(down, row, down.taps - 1) < down.size
    cdef const bits *corner
    cdef bits *patch
    for column in range(across.positions):
        patch = &out[image, row, column, 0]
        left = pixel_at(across, column, 0)
        if rows_inside and left >= 0 and pixel_at(across, column, across.taps - 1) < across.size:
            corner = &x[image, channels.start, top, left]
            patch += channels.start * taps
            for k in range((channels.stop - channels.start) * taps):
                patch[k] = corner[offsets[k]]
        else:
            _copy_clipped_patch(x, patch, down, across, image, channels, row, column)


cdef void _im2row_band(
    const bits[:, :, :, :] x, bits[:, :, :, ::1] out, const Py_ssize_t[::1] offsets, Slide down,
    Slide across, Task task,
) noexcept nogil:
    cdef Py_ssize_t block = offsets.shape[0] // (down.taps * across.taps), row
    cdef Range channels = up_to(0)
    while channels.stop < x.shape[1]:
        channels = Range(channels.stop, min(channels.stop + block, x.shape[1]))
        for row in range(task.rows.start, task.rows.stop):
            _copy_patches(x, out, &offsets[0], &down, &across, task.image, channels, row)


def im2row(
    const bits[:, :, :, :] x, bits[:, :, :, ::1] out, window, Py_ssize_t bands, Py_ssize_t first,
    Py_ssize_t last, int n_threads,
):
    """Fill `out`, of shape (N, OH, OW, C * KH * KW). A task is a band of OH, for all channels."""
    cdef Slide down = slide_of(window, 0, x.shape[2], out.shape[1])
    cdef Slide across = slide_of(window, 1, x.shape[3], out.shape[2])
    cdef Py_ssize_t taps = down.taps * across.taps, task, k
    cdef Py_ssize_t block = max(min(PATCH_BLOCK // taps, MOST_CHANNELS), 1)
    # Where each element of a block of channels lies, counted from the patch's corner.
    cdef Py_ssize_t[::1] offsets = empty(block * taps, "n")
    for k in range(offsets.shape[0]):
        offsets[k] = (
            k // taps * x.strides[1]
            + k % taps // across.taps * down.dilation * x.strides[2]
            + k % across.taps * across.dilation * x.strides[3]
        ) // <Py_ssize_t>sizeof(bits)
    for task in prange(first, last, nogil=True, schedule="static", num_threads=n_threads):
        _im2row_band(x, out, offsets, down, across, task_of(task, 1, bands, down.positions))
