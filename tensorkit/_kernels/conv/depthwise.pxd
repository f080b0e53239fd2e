from tensorkit._kernels.conv.images cimport Convolution
from tensorkit._kernels.gemm.transfer cimport Format

cdef bint suits_channels(const Convolution *conv) noexcept nogil
cdef int convolve_by_channels(const Convolution *conv, threads_for) except -1
cdef int correlate_by_channels(const Convolution *conv, Format weights, threads_for) except -1
cdef bint suits_rows(const Convolution *conv) noexcept nogil
cdef int convolve_by_rows(const Convolution *conv, threads_for) except -1
