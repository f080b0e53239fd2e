"""Moving pixels between images and blocks, and the patch matrix that GEMM reads as it packs.

Its row (channel, i, j) holds the pixel under tap (i, j), for every image and position.
With a 1 x 1 kernel it is the images themselves, so results are stored through it too.
"""

cimport numpy as cnp
from libc.stdint cimport uint64_t

from tensorkit._kernels.conv.geometry cimport Range, landing, slide_of, up_to
from tensorkit._kernels.gemm.packing cimport matrix_operand, moved, transposed
from tensorkit._kernels.gemm.simd cimport Axis, Copy, Kernels
from tensorkit._kernels.gemm.transfer cimport accumulator_of, format_of, order_axes, transfer
from tensorkit._kernels.tasks cimport Tasks, run_tasks, thread_count

cnp.import_array()

cdef uint64_t ZERO = 0


cdef inline Slide _each_pixel(cnp.ndarray array, int axis) noexcept:
    return Slide(array.shape[axis], array.shape[axis], 1, 1, 1, 0)


cdef Images _images_of(cnp.ndarray array, Accumulator accumulator) noexcept:
    """An NCHW array under a 1 x 1 window."""
    return Images(
        array.data, format_of(array, accumulator), array.shape[0],
        array.strides[0], array.strides[1], array.strides[2], array.strides[3],
        _each_pixel(array, 2), _each_pixel(array, 3), <char *>&ZERO,
    )


cdef Convolution describe(
    cnp.ndarray x, cnp.ndarray y, Accumulator accumulator, window, Py_ssize_t groups
):
    """Without weights or a bias."""
    cdef Convolution conv
    conv.x, conv.y = _images_of(x, accumulator), _images_of(y, accumulator)
    conv.x.down = slide_of(window, 0, x.shape[2], y.shape[2])
    conv.x.across = slide_of(window, 1, x.shape[3], y.shape[3])
    conv.groups, conv.channels, conv.outputs = groups, x.shape[1] // groups, y.shape[1] // groups
    conv.taps = conv.x.down.taps * conv.x.across.taps
    conv.weight, conv.bias = Block(NULL, 0, 0), NULL
    return conv


cdef inline Span _inside(const Slide *slide, Py_ssize_t offset, Span positions) noexcept nogil:
    """Those `positions` whose pixel ``position * stride + offset`` is not padding."""
    cdef Range among = Range(positions.start, positions.start + positions.size)
    cdef Range found = landing(offset, slide.stride, among, up_to(slide.size))
    return Span(found.start, found.stop - found.start)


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
        order_axes(&copy, kernels.itemsize, kernels.itemsize)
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


cdef void transfer_pixels(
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
        transfer(
            &images.format,
            Copy(
                planes.data + above * planes.row_stride + beside * planes.column_stride,
                data
                + (ys.start * down.stride + top) * images.row_stride
                + (xs.start * across.stride + left) * images.column_stride,
                Axis(channels, planes.channel_stride, images.channel_stride),
                Axis(ys.size, planes.row_stride, down.stride * images.row_stride),
                Axis(xs.size, planes.column_stride, across.stride * images.column_stride),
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
        transfer_pixels(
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
    const Operand *operand, Py_ssize_t offset, Span rows, Span columns, Block block, bint storing
) noexcept nogil:
    cdef const Images *images = <const Images *>operand.layout
    cdef Py_ssize_t height = images.down.positions, width = images.across.positions
    cdef char *data = images.data + offset
    cdef Py_ssize_t image, line
    cdef Span ys, xs
    while columns.size:  # Cut into rectangles: part of a line, or whole lines of one image.
        line, xs.start = columns.start // width, columns.start % width
        image, ys.start = line // height, line % height
        xs.size = min(width - xs.start, columns.size)
        ys.size = min(height - ys.start, columns.size // width) if xs.size == width else 1
        _transfer_taps(images, data + image * images.image_stride, rows, ys, xs, block, storing)
        block = moved(block, 0, ys.size * xs.size)
        columns = Span(columns.start + ys.size * xs.size, columns.size - ys.size * xs.size)


cdef void transfer_transposed_patches(
    const Operand *operand, Py_ssize_t offset, Span rows, Span columns, Block block, bint storing
) noexcept nogil:
    _transfer_patches(operand, offset, columns, rows, transposed(block), storing)


cdef inline bint _is_each_pixel(const Slide *slide) noexcept nogil:
    return (
        slide.taps == slide.stride == 1 and slide.before == 0 and slide.positions == slide.size
    )


cdef Operand patch_operand(const Images *images, bint spans_batch) noexcept nogil:
    """The patches of one image or, side by side, of all. A plain matrix if they are one."""
    cdef const Slide *across = &images.across
    cdef Block matrix = Block(images.data, images.channel_stride, images.column_stride)
    if (
        (images.count == 1 or not spans_batch)
        and _is_each_pixel(&images.down) and _is_each_pixel(across)
        and (images.down.size == 1 or images.row_stride == across.size * images.column_stride)
    ):
        return matrix_operand(matrix, images.format)
    return Operand(matrix, images.format, _transfer_patches, images)


cdef void _copy_lines(const void *job, Span tasks, int thread, char *scratch) noexcept nogil:
    """Fill y with what the 1 x 1 window sees of x. A task is a line of pixels in all channels."""
    cdef const Convolution *conv = <const Convolution *>job
    cdef const Images *x = &conv.x
    cdef const Images *y = &conv.y
    cdef Planes line = Planes(NULL, y.channel_stride, y.row_stride, y.column_stride)
    cdef Py_ssize_t task, image, row
    for task in range(tasks.start, tasks.start + tasks.size):
        image, row = task // y.down.size, task % y.down.size
        line.data = plane_of(y, image, 0) + row * line.row_stride
        transfer_pixels(
            x, plane_of(x, image, 0), conv.channels, -x.down.before, -x.across.before,
            Span(row, 1), Span(0, y.across.size), line, LOAD,
        )


def copy_pixels(cnp.ndarray x, cnp.ndarray y, window, threads_for):
    """Fill `y` with what a 1 x 1 `window` sees of `x`, transposing in registers where it can.

    Both are aligned, native and of one dtype of 4 or 8 bytes, and `y` is not empty.
    """
    cdef Convolution conv = describe(x, y, accumulator_of(y), window, 1)
    cdef double work = 2 * output_size(&conv)
    cdef Tasks tasks = Tasks(_copy_lines, &conv, y.shape[0] * y.shape[2], 0, work)
    run_tasks(tasks, thread_count(threads_for, work))
