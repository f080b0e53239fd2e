# Convolution and its weight gradient, as products with a patch matrix, and the copy of that matrix
# for a 1 x 1 window.

cdef enum:
    # Smaller images are multiplied side by side, to fill the tiles and to share the weights.
    LARGE_IMAGE = 1024
    LARGE_MATRIX = 64  # For an image that is its own patch matrix.

ctypedef struct Convolution:
    Images x, y  # The window lies on x.
    Block weight  # groups * outputs by channels * taps, in the accumulator's type.
    const char *bias
    Py_ssize_t groups, channels, outputs  # The last two are per group.
    Py_ssize_t taps


cdef inline char *_plane(const Images *images, Py_ssize_t image, Py_ssize_t channel) noexcept nogil:
    return images.data + image * images.image_stride + channel * images.channel_stride


cdef inline double _output_size(const Convolution *conv) noexcept nogil:
    return conv.y.count * conv.groups * conv.outputs * conv.y.down.size * conv.y.across.size


cdef Convolution _describe(
    cnp.ndarray x, cnp.ndarray y, Accumulator accumulator, window, Py_ssize_t groups
):
    """Without weights or a bias."""
    cdef Convolution conv
    kernel, stride, dilation, before, _ = window
    conv.x, conv.y = _images_of(x, accumulator), _images_of(y, accumulator)
    conv.x.down = Slide(
        x.shape[2], x.strides[2], kernel[0], stride[0], dilation[0], before[0], y.shape[2]
    )
    conv.x.across = Slide(
        x.shape[3], x.strides[3], kernel[1], stride[1], dilation[1], before[1], y.shape[3]
    )
    conv.groups, conv.channels, conv.outputs = groups, x.shape[1] // groups, y.shape[1] // groups
    conv.taps = conv.x.down.taps * conv.x.across.taps
    conv.weight, conv.bias = Block(NULL, 0, 0), NULL
    return conv


cdef inline Block _filters(const Convolution *conv, cnp.ndarray weight) noexcept:
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(weight)
    return Block(weight.data, conv.channels * conv.taps * size, size)


cdef int _convolve_by_patches(const Convolution *conv, Format weights, threads_for) except -1:
    """y = weight @ patches(x), for each group."""
    cdef Py_ssize_t positions = conv.y.down.size * conv.y.across.size
    cdef Product product
    product.b = _patch_operand(&conv.x, False)
    cdef bint spans_batch = positions < (LARGE_MATRIX if _is_matrix(&product.b) else LARGE_IMAGE)
    product.a = _matrix_operand(conv.weight, weights)
    product.b = _patch_operand(&conv.x, spans_batch)
    product.c = _patch_operand(&conv.y, spans_batch)
    product.rows, product.depth = conv.outputs, conv.channels * conv.taps
    product.columns = positions * conv.x.count if spans_batch else positions
    product.alpha, product.beta, product.bias = NULL, NULL, conv.bias
    product.n_axes = 2
    product.axes[0] = BatchAxis(
        1 if spans_batch else conv.x.count, 0, conv.x.image_stride, conv.y.image_stride, 0
    )
    product.axes[1] = BatchAxis(
        conv.groups,
        conv.outputs * conv.weight.row_stride,
        conv.channels * conv.x.channel_stride,
        conv.outputs * conv.y.channel_stride,
        conv.outputs * weights.itemsize,
    )
    return _run_product(&product, threads_for)


cdef int _correlate(const Convolution *conv, Format weights, threads_for) except -1:
    """weight.T = patches(x) @ y.T, for each group. The larger operand needs no transposing."""
    cdef Product product
    product.a = _patch_operand(&conv.x, True)
    product.b = Operand(
        Block(conv.y.data, 0, 0), conv.y.format, _transfer_transposed_patches, &conv.y
    )
    product.c = _matrix_operand(_transposed(conv.weight), weights)
    product.rows, product.columns = conv.channels * conv.taps, conv.outputs
    product.depth = conv.y.count * conv.y.down.size * conv.y.across.size
    product.alpha = product.beta = product.bias = NULL
    product.n_axes = 1
    product.axes[0] = BatchAxis(
        conv.groups,
        conv.channels * conv.x.channel_stride,
        conv.outputs * conv.y.channel_stride,
        conv.outputs * conv.weight.row_stride,
        0,
    )
    return _run_product(&product, threads_for)


cdef void _copy_lines(const void *job, Span tasks, int thread, char *scratch) noexcept nogil:
    """Fill y with what the 1 x 1 window sees of x. A task is a line of pixels in all channels."""
    cdef const Convolution *conv = <const Convolution *>job
    cdef const Images *x = &conv.x
    cdef const Images *y = &conv.y
    cdef Planes line = Planes(NULL, y.channel_stride, y.down.pixel_stride, y.across.pixel_stride)
    cdef Py_ssize_t task, image, row
    for task in range(tasks.start, tasks.start + tasks.size):
        image, row = task // y.down.size, task % y.down.size
        line.data = _plane(y, image, 0) + row * line.row_stride
        _transfer_pixels(
            x, _plane(x, image, 0), conv.channels, -x.down.before, -x.across.before,
            Span(row, 1), Span(0, y.across.size), line, LOAD,
        )
