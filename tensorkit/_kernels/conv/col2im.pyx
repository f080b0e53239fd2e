"""col2im, which adds patches back into images. Signed integers add as unsigned ones do."""

from cython.parallel cimport prange
from libc.string cimport memset

from tensorkit._kernels.conv.geometry cimport (
    Range, Slide, Task, landing, pixel_at, positions_inside, slide_of, task_of, up_to,
)


cdef inline void _add_two_rows(
    addend *out, const addend *even, const addend *odd, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i = 0, k, chunk = CHUNK_BYTES // sizeof(addend)
    cdef addend sums[2 * CHUNK_BYTES]
    while i + chunk <= n:
        for k in range(chunk):
            sums[2 * k] = out[2 * (i + k)] + even[i + k]
            sums[2 * k + 1] = out[2 * (i + k) + 1] + odd[i + k]
        memcpy(out + 2 * i, sums, 2 * CHUNK_BYTES)
        i += chunk
    for k in range(i, n):
        out[2 * k] += even[k]
        out[2 * k + 1] += odd[k]


cdef inline void _add_tap(
    const addend[:, :, :, :, :, :] cols, addend *plane, const Slide *down, const Slide *across,
    Task task, Py_ssize_t i, Py_ssize_t j, Range rows, Range columns, bint with_next,
) noexcept nogil:
    """Add what tap (i, j), and maybe (i, j + 1), saw from the positions `rows` x `columns`."""
    cdef Py_ssize_t itemsize = sizeof(addend), n = columns.stop - columns.start
    cdef Py_ssize_t stride = across.stride, step = cols.strides[5] // itemsize
    if n <= 0 or rows.start == rows.stop:
        return
    cdef const addend *source = &cols[task.image, task.channel, i, j, rows.start, columns.start]
    cdef addend *target = (
        plane + pixel_at(down, rows.start, i) * across.size + pixel_at(across, columns.start, j)
    )
    cdef Py_ssize_t target_step = down.stride * across.size, next_tap = cols.strides[3] // itemsize
    cdef Py_ssize_t source_step = cols.strides[4] // itemsize, row
    for row in range(rows.stop - rows.start):
        if with_next:
            _add_two_rows(
                target + row * target_step, source + row * source_step,
                source + row * source_step + next_tap, n,
            )
        else:
            add_row(target + row * target_step, stride, source + row * source_step, step, n)


cdef void _col2im_band(
    const addend[:, :, :, :, :, :] cols, addend[:, :, :, ::1] out, Slide down, Slide across,
    Task task,
) noexcept nogil:
    cdef addend *plane = &out[task.image, task.channel, 0, 0]
    # At stride 2, neighbouring taps interleave into whole vectors.
    cdef bint in_pairs = (
        across.stride == 2 and across.dilation == 1 and cols.strides[5] == sizeof(addend)
    )
    cdef Py_ssize_t i, j
    cdef Range rows, even, odd, both
    memset(
        plane + task.rows.start * across.size, 0,
        (task.rows.stop - task.rows.start) * across.size * sizeof(addend),
    )
    for i in range(down.taps):
        rows = landing(pixel_at(&down, 0, i), down.stride, up_to(down.positions), task.rows)
        j = 0
        while j < across.taps:
            even = positions_inside(&across, j)
            if in_pairs and j + 1 < across.taps:
                odd = positions_inside(&across, j + 1)
                both = Range(even.start, odd.stop)
                _add_tap(cols, plane, &down, &across, task, i, j, rows, both, True)
                even.start, odd.stop = both.stop, both.start
                _add_tap(cols, plane, &down, &across, task, i, j + 1, rows, odd, False)
                _add_tap(cols, plane, &down, &across, task, i, j, rows, even, False)
                j += 2
            else:
                _add_tap(cols, plane, &down, &across, task, i, j, rows, even, False)
                j += 1


def col2im(
    const addend[:, :, :, :, :, :] cols, addend[:, :, :, ::1] out, window, Py_ssize_t bands,
    Py_ssize_t first, Py_ssize_t last, int n_threads,
):
    """Fill `out` from `cols`, of shape (N, C, KH, KW, OH, OW). A task is a band of `out`."""
    cdef Slide down = slide_of(window, 0, out.shape[2], cols.shape[4])
    cdef Slide across = slide_of(window, 1, out.shape[3], cols.shape[5])
    cdef Py_ssize_t task
    for task in prange(first, last, nogil=True, schedule="static", num_threads=n_threads):
        _col2im_band(cols, out, down, across, task_of(task, out.shape[1], bands, down.size))
