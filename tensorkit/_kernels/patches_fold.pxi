# col2im. Signed integers add as unsigned ones do.

ctypedef fused addend:
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double


cdef inline void _add_row(
    addend *out, Py_ssize_t out_step, const addend *row, Py_ssize_t step, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    if out_step == 1 and step == 1:
        for i in range(n):
            out[i] += row[i]
    else:
        for i in range(n):
            out[out_step * i] += row[step * i]


cdef void _col2im_band(
    const addend[:, :, :, :, :, :] cols, addend[:, :, :, ::1] out, Axis down, Axis across, Task task
) noexcept nogil:
    cdef Py_ssize_t step = cols.strides[5] // <Py_ssize_t>sizeof(addend), i, j, row
    cdef addend *plane = &out[task.image, task.channel, 0, 0]
    cdef Range rows, columns
    memset(
        plane + task.rows.start * across.size, 0,
        (task.rows.stop - task.rows.start) * across.size * sizeof(addend),
    )
    for i in range(down.taps):
        rows = _landing(_pixel(&down, 0, i), down.stride, _up_to(down.positions), task.rows)
        for j in range(across.taps):
            columns = _positions_inside(&across, j)
            if columns.start == columns.stop:
                continue
            for row in range(rows.start, rows.stop):
                _add_row(
                    plane + _pixel(&down, row, i) * across.size + _pixel(&across, columns.start, j),
                    across.stride,
                    &cols[task.image, task.channel, i, j, row, columns.start],
                    step,
                    columns.stop - columns.start,
                )


def col2im(
    const addend[:, :, :, :, :, :] cols, addend[:, :, :, ::1] out, window, Py_ssize_t bands,
    Py_ssize_t first, Py_ssize_t last, int n_threads,
):
    """Fill `out` from `cols`, of shape (N, C, KH, KW, OH, OW). A task is a band of `out`."""
    cdef Axis down = _axis(window, 0, out.shape[2], cols.shape[4])
    cdef Axis across = _axis(window, 1, out.shape[3], cols.shape[5])
    cdef Py_ssize_t task
    for task in prange(first, last, nogil=True, schedule="static", num_threads=n_threads):
        _col2im_band(cols, out, down, across, _task(task, out.shape[1], bands, down.size))
