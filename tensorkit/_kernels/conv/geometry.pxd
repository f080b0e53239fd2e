# Where a window's taps fall. Padding is never stored: loops are clipped to the image instead.

cdef enum:
    CHUNK_BYTES = 16  # A vector that every instruction set has.

ctypedef struct Slide:  # A window's geometry along one axis of the image.
    Py_ssize_t size  # Of the image.
    Py_ssize_t positions  # Of the window.
    Py_ssize_t taps, stride, dilation
    Py_ssize_t before  # Padding. Negative, it crops.

ctypedef struct Range:
    Py_ssize_t start, stop

ctypedef struct Task:  # A band of rows of one channel of one image.
    Py_ssize_t image, channel
    Range rows


cdef inline Slide slide_of(window, int axis, Py_ssize_t size, Py_ssize_t positions):
    kernel, stride, dilation, before, _ = window
    return Slide(size, positions, kernel[axis], stride[axis], dilation[axis], before[axis])


cdef inline Py_ssize_t reach(const Slide *slide) noexcept nogil:
    """The pixels from the first tap to the last."""
    return (slide.taps - 1) * slide.dilation + 1


cdef inline Py_ssize_t pixel_at(const Slide *axis, Py_ssize_t at, Py_ssize_t tap) noexcept nogil:
    return at * axis.stride + tap * axis.dilation - axis.before


cdef inline Py_ssize_t _steps_to_cover(Py_ssize_t distance, Py_ssize_t step) noexcept nogil:
    if distance <= 0:
        return 0
    if step <= 2:  # Small images would spend their time dividing.
        return (distance + step - 1) >> (step - 1)
    return (distance + step - 1) // step


cdef inline Range landing(
    Py_ssize_t origin, Py_ssize_t step, Range among, Range within
) noexcept nogil:
    """The `i` of `among` for which ``origin + i * step`` lies `within`."""
    cdef Range found
    found.start = min(max(_steps_to_cover(within.start - origin, step), among.start), among.stop)
    found.stop = max(min(_steps_to_cover(within.stop - origin, step), among.stop), found.start)
    return found


cdef inline Range up_to(Py_ssize_t stop) noexcept nogil:
    return Range(0, stop)


cdef inline Range positions_inside(const Slide *axis, Py_ssize_t tap) noexcept nogil:
    return landing(pixel_at(axis, 0, tap), axis.stride, up_to(axis.positions), up_to(axis.size))


cdef inline Range taps_inside(const Slide *axis, Py_ssize_t position) noexcept nogil:
    return landing(pixel_at(axis, position, 0), axis.dilation, up_to(axis.taps), up_to(axis.size))


cdef inline Range pixels_inside(const Slide *axis, Py_ssize_t position) noexcept nogil:
    """The pixels under a window that has no dilation."""
    cdef Py_ssize_t start = position * axis.stride - axis.before
    return Range(max(start, 0), min(start + axis.taps, axis.size))


cdef inline Task task_of(
    Py_ssize_t index, Py_ssize_t channels, Py_ssize_t bands, Py_ssize_t rows
) noexcept nogil:
    cdef Task task
    cdef Py_ssize_t plane = index // bands, height = (rows + bands - 1) // bands
    task.image = plane // channels
    task.channel = plane % channels
    task.rows.start = min(index % bands * height, rows)
    task.rows.stop = min(task.rows.start + height, rows)
    return task
