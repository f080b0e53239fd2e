"""A lane function for ``tk.dim_apply2``. Each operand arrives as (data, stride, size)."""


cdef api void running_peak(
    double *out, Py_ssize_t out_stride, Py_ssize_t out_size,
    const double *x, Py_ssize_t x_stride, Py_ssize_t x_size,
) noexcept nogil:
    """An envelope follower: it jumps to each new peak, and decays in between."""
    cdef double peak = 0
    cdef Py_ssize_t i
    for i in range(min(out_size, x_size)):
        peak = max(abs(x[i * x_stride]), 0.9 * peak)
        out[i * out_stride] = peak
