"""Pooling and its gradients. Every window holds a pixel and has no dilation.

A row of windows is reduced down its columns into a line of scratch, and then along that line, so
the cost is KH + KW, not KH * KW.
"""

from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.string cimport memset

from tensorkit._kernels.conv.col2im cimport add_row
from tensorkit._kernels.conv.geometry cimport (
    Range, Slide, Task, landing, pixel_at, pixels_inside, slide_of, task_of, up_to,
)
from tensorkit._kernels.dtypes cimport numeric
from tensorkit._kernels.tasks cimport Scratch, reserve_scratch

cdef enum:
    LINE_GAP = 512  # Bytes between the lines of two threads, which keeps their prefetchers apart.


cdef inline numeric _merge(numeric a, numeric b, bint average) noexcept nogil:
    if numeric is float or numeric is double:
        if average:
            return a + b
        a = b if b > a else a
        return b if b != b else a
    else:
        return b if b > a else a


cdef inline void _merge_rows(
    numeric *out, const numeric *a, Py_ssize_t a_step, const numeric *b, Py_ssize_t b_step,
    Py_ssize_t n, bint average,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = _merge(a[a_step * i], b[b_step * i], average)


cdef inline void _reduce_rows(
    numeric *out, const numeric *first, Py_ssize_t n_rows, Py_ssize_t row_step, Py_ssize_t step,
    Py_ssize_t n, bint average,
) noexcept nogil:
    """Set ``out[i]`` to the reduction of ``first[row * row_step + i * step]`` over the rows."""
    cdef Py_ssize_t i, row
    if n_rows == 1:
        for i in range(n):
            out[i] = first[step * i]
        return
    _merge_rows(out, first, step, first + row_step, step, n, average)
    for row in range(2, n_rows):
        _merge_rows(out, out, 1, first + row * row_step, step, n, average)


cdef void _reduce_strided_rows(
    numeric *out, const numeric *first, Py_ssize_t n_rows, Py_ssize_t row_step, Py_ssize_t step,
    Py_ssize_t n, bint average,
) noexcept nogil:
    """`_reduce_rows`, with the usual steps as constants so that the loops are vectorised."""
    if step == 1:
        _reduce_rows(out, first, n_rows, row_step, 1, n, average)
    elif step == 2:
        _reduce_rows(out, first, n_rows, row_step, 2, n, average)
    else:
        _reduce_rows(out, first, n_rows, row_step, step, n, average)


cdef inline void _reduce_each_window(
    numeric *out, const numeric *line, const Slide *across, Py_ssize_t start, Py_ssize_t stop,
    bint average,
) noexcept nogil:
    cdef Py_ssize_t position, pixel
    cdef Range pixels
    cdef numeric value
    for position in range(start, stop):
        pixels = pixels_inside(across, position)
        value = line[pixels.start]
        for pixel in range(pixels.start + 1, pixels.stop):
            value = _merge(value, line[pixel], average)
        out[position] = value


cdef void _pool_band(
    const numeric[:, :, :, :] x, numeric[:, :, :, ::1] out, numeric *line, Slide down, Slide across,
    Task task, bint average,
) noexcept nogil:
    cdef Py_ssize_t itemsize = sizeof(numeric), row, i
    cdef numeric area = <numeric>(<double>down.taps * across.taps) if average else 1
    cdef numeric *result
    cdef Range pixels
    # Windows that touch no padding are reduced side by side, if there are enough for a vector.
    cdef Range whole = landing(
        -across.before, across.stride, up_to(across.positions),
        up_to(across.size - across.taps + 1),
    )
    if whole.stop - whole.start < 4:
        whole = up_to(0)
    for row in range(task.rows.start, task.rows.stop):
        result = &out[task.image, task.channel, row, 0]
        pixels = pixels_inside(&down, row)
        _reduce_strided_rows(
            line, &x[task.image, task.channel, pixels.start, 0], pixels.stop - pixels.start,
            x.strides[2] // itemsize, x.strides[3] // itemsize, across.size, average,
        )
        _reduce_each_window(result, line, &across, 0, whole.start, average)
        if whole.stop:
            _reduce_strided_rows(
                result + whole.start, line + pixel_at(&across, whole.start, 0), across.taps, 1,
                across.stride, whole.stop - whole.start, average,
            )
        _reduce_each_window(result, line, &across, whole.stop, across.positions, average)
        if numeric is float or numeric is double:
            if average:
                for i in range(across.positions):
                    result[i] /= area


def pool(
    const numeric[:, :, :, :] x, numeric[:, :, :, ::1] out, bint average, window, Py_ssize_t bands,
    Py_ssize_t first, Py_ssize_t last, int n_threads,
):
    """Fill `out` with each window's maximum or, for floats, average. A task is a band of `out`."""
    cdef Slide down = slide_of(window, 0, x.shape[2], out.shape[2])
    cdef Slide across = slide_of(window, 1, x.shape[3], out.shape[3])
    cdef Scratch lines
    _owner = reserve_scratch(&lines, n_threads, across.size * sizeof(numeric) + LINE_GAP)
    cdef Py_ssize_t task
    for task in prange(first, last, nogil=True, schedule="static", num_threads=n_threads):
        _pool_band(
            x, out, <numeric *>(lines.data + threadid() * lines.stride), down, across,
            task_of(task, x.shape[1], bands, down.positions), average,
        )


cdef inline Py_ssize_t _first_maximum(
    const floating *corner, Py_ssize_t row_step, Py_ssize_t step, Py_ssize_t height,
    Py_ssize_t width, Py_ssize_t image_width,
) noexcept nogil:
    """Where a window's first maximum, or last NaN, lies in a contiguous image."""
    cdef floating best = corner[0], value
    cdef bint has_nan = False
    cdef Py_ssize_t found = 0, i, j, wins
    for i in range(height):
        for j in range(width):
            value = corner[i * row_step + j * step]
            wins = value > best  # A branch on this would be mispredicted.
            found = max(found, -wins & (i * image_width + j))
            best = best if best > value else value
            has_nan |= value != value
    if has_nan:
        for i in range(height):
            for j in range(width):
                if corner[i * row_step + j * step] != corner[i * row_step + j * step]:
                    found = i * image_width + j
    return found


cdef void _max_pool_gradient_plane(
    const floating[:, :, :, :] grad, const floating[:, :, :, :] x, floating[:, :, :, ::1] out,
    Slide down, Slide across, Py_ssize_t image, Py_ssize_t channel,
) noexcept nogil:
    cdef Py_ssize_t itemsize = sizeof(floating), row, column, height, width, found
    cdef Py_ssize_t row_step = x.strides[2] // itemsize, step = x.strides[3] // itemsize
    cdef floating *plane = &out[image, channel, 0, 0]
    cdef const floating *corner
    cdef Range rows, columns
    memset(plane, 0, down.size * across.size * itemsize)
    for row in range(down.positions):
        rows = pixels_inside(&down, row)
        height = rows.stop - rows.start
        for column in range(across.positions):
            columns = pixels_inside(&across, column)
            width = columns.stop - columns.start
            corner = &x[image, channel, rows.start, columns.start]
            if height == width == 2:
                found = _first_maximum(corner, row_step, step, 2, 2, across.size)
            elif height == width == 3:
                found = _first_maximum(corner, row_step, step, 3, 3, across.size)
            else:
                found = _first_maximum(corner, row_step, step, height, width, across.size)
            plane[rows.start * across.size + columns.start + found] += grad[
                image, channel, row, column
            ]


def max_pool_gradient(
    const floating[:, :, :, :] grad, const floating[:, :, :, :] x, floating[:, :, :, ::1] out,
    window, Py_ssize_t first, Py_ssize_t last, int n_threads,
):
    """Fill `out` with the gradient with respect to `x`. A task is one of the N * C planes."""
    cdef Slide down = slide_of(window, 0, x.shape[2], grad.shape[2])
    cdef Slide across = slide_of(window, 1, x.shape[3], grad.shape[3])
    cdef Py_ssize_t task
    for task in prange(first, last, nogil=True, schedule="static", num_threads=n_threads):
        _max_pool_gradient_plane(grad, x, out, down, across, task // x.shape[1], task % x.shape[1])


cdef void _avg_pool_gradient_plane(
    const floating[:, :, :, :] grad, floating[:, :, :, ::1] out, floating *line, Slide down,
    Slide across, Py_ssize_t image, Py_ssize_t channel,
) noexcept nogil:
    cdef floating area = <floating>down.taps * across.taps, share
    cdef Py_ssize_t row, column, pixel
    cdef Range pixels
    memset(&out[image, channel, 0, 0], 0, down.size * across.size * sizeof(floating))
    for row in range(down.positions):
        memset(line, 0, across.size * sizeof(floating))
        for column in range(across.positions):
            share = grad[image, channel, row, column] / area
            pixels = pixels_inside(&across, column)
            for pixel in range(pixels.start, pixels.stop):
                line[pixel] += share
        pixels = pixels_inside(&down, row)
        for pixel in range(pixels.start, pixels.stop):
            add_row(&out[image, channel, pixel, 0], 1, line, 1, across.size)


def avg_pool_gradient(
    const floating[:, :, :, :] grad, floating[:, :, :, ::1] out, window, Py_ssize_t first,
    Py_ssize_t last, int n_threads,
):
    """Fill `out` with the gradient with respect to the images. A task is one of their planes."""
    cdef Slide down = slide_of(window, 0, out.shape[2], grad.shape[2])
    cdef Slide across = slide_of(window, 1, out.shape[3], grad.shape[3])
    cdef Scratch lines
    _owner = reserve_scratch(&lines, n_threads, across.size * sizeof(floating) + LINE_GAP)
    cdef Py_ssize_t task
    for task in prange(first, last, nogil=True, schedule="static", num_threads=n_threads):
        _avg_pool_gradient_plane(
            grad, out, <floating *>(lines.data + threadid() * lines.stride), down, across,
            task // out.shape[1], task % out.shape[1],
        )
