# The patch matrix of a batch of images, as an operand that is read while it is packed.
#
# Row (channel, i, j) holds the pixel under tap (i, j) of the kernel, for every image and position.
# With a 1 x 1 kernel it is the images themselves, so results are stored through it too.

ctypedef enum Direction:
    LOAD
    LOAD_OVER_ZEROS  # The block is already zero where the padding goes.
    STORE

ctypedef struct Slide:  # A window's geometry along one axis of the image.
    Py_ssize_t size, pixel_stride  # Of the image.
    Py_ssize_t taps, stride, dilation
    Py_ssize_t before  # Padding. Negative, it crops.
    Py_ssize_t positions

ctypedef struct Images:
    char *data
    Format format
    Py_ssize_t count, image_stride, channel_stride
    Slide down, across
    const char *padding  # One element of the accumulator's type.

ctypedef struct Planes:  # A block with three axes: channels, rows and columns of pixels.
    char *data
    Py_ssize_t channel_stride, row_stride, column_stride

cdef uint64_t ZERO = 0


cdef inline Py_ssize_t _span(const Slide *slide) noexcept nogil:
    return (slide.taps - 1) * slide.dilation + 1


cdef inline Slide _each_pixel(cnp.ndarray array, int axis) noexcept:
    return Slide(array.shape[axis], array.strides[axis], 1, 1, 1, 0, array.shape[axis])


cdef Images _images_of(cnp.ndarray array, Accumulator accumulator) noexcept:
    """An NCHW array under a 1 x 1 window."""
    return Images(
        array.data, _format_of(array, accumulator), array.shape[0], array.strides[0],
        array.strides[1], _each_pixel(array, 2), _each_pixel(array, 3), <char *>&ZERO,
    )


cdef inline Span _inside(const Slide *slide, Py_ssize_t offset, Span positions) noexcept nogil:
    """Those `positions` whose pixel ``position * stride + offset`` is not padding."""
    cdef Py_ssize_t start = -offset, stop = slide.size - offset
    if slide.stride > 1:
        start = _ceil_div(max(start, 0), slide.stride)
        stop = _ceil_div(max(stop, 0), slide.stride)
    start = min(max(start, positions.start), positions.start + positions.size)
    return Span(start, max(min(stop, positions.start + positions.size) - start, 0))


cdef void _pad(
    const Images *images, Planes planes, Py_ssize_t channels, Span rows, Span columns
) noexcept nogil:
    cdef const Kernels *kernels = images.format.kernels
    cdef Copy copy = Copy(
        planes.data + rows.start * planes.row_stride + columns.start * planes.column_stride,
        images.padding,
        Axis(channels, planes.channel_stride, 0),
        Axis(rows.size, planes.row_stride, 0),
        Axis(columns.size, planes.column_stride, 0),
    )
    if rows.size > 0 and columns.size > 0:
        _order_axes(&copy, kernels.itemsize, kernels.itemsize)
        kernels.copy(&copy)


cdef void _pad_around(
    const Images *images, Planes planes, Py_ssize_t channels,
    Py_ssize_t height, Py_ssize_t width, Span rows, Span columns,
) noexcept nogil:
    """Pad all of each plane but `rows` by `columns`."""
    cdef Py_ssize_t below = rows.start + rows.size, right = columns.start + columns.size
    if rows.size < height:
        _pad(images, planes, channels, Span(0, rows.start), Span(0, width))
        _pad(images, planes, channels, Span(below, height - below), Span(0, width))
    if columns.size < width:
        _pad(images, planes, channels, rows, Span(0, columns.start))
        _pad(images, planes, channels, rows, Span(right, width - right))


cdef void _transfer_pixels(
    const Images *images, char *data, Py_ssize_t channels, Py_ssize_t top, Py_ssize_t left,
    Span rows, Span columns, Planes planes, Direction direction,
) noexcept nogil:
    """Transfer the pixels at `rows` and `columns` of window positions, moved by `top` and `left`.

    `data` is the first of the `channels`.
    """
    cdef const Slide *down = &images.down
    cdef const Slide *across = &images.across
    cdef Span ys = _inside(down, top, rows), xs = _inside(across, left, columns)
    cdef Py_ssize_t above = ys.start - rows.start, beside = xs.start - columns.start
    if direction == LOAD:
        _pad_around(
            images, planes, channels, rows.size, columns.size,
            Span(above, ys.size), Span(beside, xs.size),
        )
    if ys.size and xs.size:
        _transfer(
            &images.format,
            Copy(
                planes.data + above * planes.row_stride + beside * planes.column_stride,
                data
                + (ys.start * down.stride + top) * down.pixel_stride
                + (xs.start * across.stride + left) * across.pixel_stride,
                Axis(channels, planes.channel_stride, images.channel_stride),
                Axis(ys.size, planes.row_stride, down.stride * down.pixel_stride),
                Axis(xs.size, planes.column_stride, across.stride * across.pixel_stride),
            ),
            direction == STORE,
        )


cdef void _transfer_taps(
    const Images *images, char *image, Span patch_rows, Span ys, Span xs, Block block, bint storing
) noexcept nogil:
    """Transfer `patch_rows` for a rectangle of positions: one tap at a time, in all channels."""
    cdef Py_ssize_t width = images.across.taps, taps = images.down.taps * width, row
    cdef Py_ssize_t channel = patch_rows.start // taps, tap = patch_rows.start % taps
    cdef Py_ssize_t i = tap // width, j = tap % width
    cdef Py_ssize_t channels = patch_rows.size // taps, longer = patch_rows.size % taps
    cdef Planes planes = Planes(
        NULL, taps * block.row_stride, xs.size * block.column_stride, block.column_stride
    )
    for row in range(min(patch_rows.size, taps)):
        planes.data = block.data + row * block.row_stride
        _transfer_pixels(
            images, image + channel * images.channel_stride, channels + (row < longer),
            i * images.down.dilation - images.down.before,
            j * images.across.dilation - images.across.before,
            ys, xs, planes, STORE if storing else LOAD,
        )
        j += 1
        if j == width:
            i, j = i + 1, 0
            if i == images.down.taps:
                channel, i = channel + 1, 0


cdef void _transfer_patches(
    const Operand *operand, char *data, Span rows, Span columns, Block block, bint storing
) noexcept nogil:
    cdef const Images *images = <const Images *>operand.layout
    cdef Py_ssize_t height = images.down.positions, width = images.across.positions
    cdef Py_ssize_t image, line
    cdef Span ys, xs
    while columns.size:  # Cut into rectangles: part of a line, or whole lines of one image.
        line, xs.start = columns.start // width, columns.start % width
        image, ys.start = line // height, line % height
        xs.size = min(width - xs.start, columns.size)
        ys.size = min(height - ys.start, columns.size // width) if xs.size == width else 1
        _transfer_taps(images, data + image * images.image_stride, rows, ys, xs, block, storing)
        block = _moved(block, 0, ys.size * xs.size)
        columns = Span(columns.start + ys.size * xs.size, columns.size - ys.size * xs.size)


cdef void _transfer_transposed_patches(
    const Operand *operand, char *data, Span rows, Span columns, Block block, bint storing
) noexcept nogil:
    _transfer_patches(operand, data, columns, rows, _transposed(block), storing)


cdef inline bint _is_each_pixel(const Slide *slide) noexcept nogil:
    return (
        slide.taps == slide.stride == 1 and slide.before == 0 and slide.positions == slide.size
    )


cdef Operand _patch_operand(const Images *images, bint spans_batch) noexcept nogil:
    """The patches of one image or, side by side, of all. A plain matrix if they are one."""
    cdef const Slide *across = &images.across
    cdef Block matrix = Block(images.data, images.channel_stride, across.pixel_stride)
    if (
        (images.count == 1 or not spans_batch)
        and _is_each_pixel(&images.down) and _is_each_pixel(across)
        and (images.down.size == 1 or images.down.pixel_stride == across.size * across.pixel_stride)
    ):
        return _matrix_operand(matrix, images.format)
    return Operand(matrix, images.format, _transfer_patches, images)
