# Where a window's taps fall. Padding is never stored: loops are clipped to the image instead.

ctypedef struct Axis:
    Py_ssize_t size  # Of the image.
    Py_ssize_t positions  # Of the window.
    Py_ssize_t taps
    Py_ssize_t stride
    Py_ssize_t dilation
    Py_ssize_t padding

ctypedef struct Range:
    Py_ssize_t start
    Py_ssize_t stop

ctypedef struct Task:  # A band of rows of one channel of one image.
    Py_ssize_t image
    Py_ssize_t channel
    Range rows


cdef Axis _axis(window, int axis, Py_ssize_t size, Py_ssize_t positions):
    kernel, stride, dilation, before, _ = window
    return Axis(size, positions, kernel[axis], stride[axis], dilation[axis], before[axis])


cdef inline Py_ssize_t _pixel(const Axis *axis, Py_ssize_t position, Py_ssize_t tap) noexcept nogil:
    return position * axis.stride + tap * axis.dilation - axis.padding


cdef inline Py_ssize_t _steps_to_cover(Py_ssize_t distance, Py_ssize_t step) noexcept nogil:
    if distance <= 0:
        return 0
    if step <= 2:  # Small images would spend their time dividing.
        return (distance + step - 1) >> (step - 1)
    return (distance + step - 1) // step


cdef inline Range _landing(
    Py_ssize_t origin, Py_ssize_t step, Range among, Range within
) noexcept nogil:
    """The `i` of `among` for which ``origin + i * step`` lies `within`."""
    cdef Range found
    found.start = min(max(_steps_to_cover(within.start - origin, step), among.start), among.stop)
    found.stop = max(min(_steps_to_cover(within.stop - origin, step), among.stop), found.start)
    return found


cdef inline Range _up_to(Py_ssize_t stop) noexcept nogil:
    return Range(0, stop)


cdef inline Range _positions_inside(const Axis *axis, Py_ssize_t tap) noexcept nogil:
    return _landing(_pixel(axis, 0, tap), axis.stride, _up_to(axis.positions), _up_to(axis.size))


cdef inline Range _taps_inside(const Axis *axis, Py_ssize_t position) noexcept nogil:
    return _landing(_pixel(axis, position, 0), axis.dilation, _up_to(axis.taps), _up_to(axis.size))


cdef inline Range _pixels_inside(const Axis *axis, Py_ssize_t position) noexcept nogil:
    """The pixels under a window that has no dilation."""
    cdef Py_ssize_t start = position * axis.stride - axis.padding
    return Range(max(start, 0), min(start + axis.taps, axis.size))


cdef inline Task _task(
    Py_ssize_t index, Py_ssize_t channels, Py_ssize_t bands, Py_ssize_t rows
) noexcept nogil:
    cdef Task task
    cdef Py_ssize_t plane = index // bands, height = (rows + bands - 1) // bands
    task.image = plane // channels
    task.channel = plane % channels
    task.rows.start = min(index % bands * height, rows)
    task.rows.stop = min(task.rows.start + height, rows)
    return task
