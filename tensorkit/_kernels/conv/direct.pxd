from tensorkit._kernels.conv.images cimport Convolution

cdef bint try_shifts(const Convolution *conv, threads_for) except -1
