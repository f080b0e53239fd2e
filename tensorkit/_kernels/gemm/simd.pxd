# The micro-kernels; _simd/gemm/gemm.h describes them.

from libc.stdint cimport uint32_t

cdef extern from "gemm/gemm.h" nogil:
    ctypedef enum Accumulator:
        ACCUMULATE_F32
        ACCUMULATE_F64
        ACCUMULATE_U32
        ACCUMULATE_U64

    enum: SHIFTED_STEP

    ctypedef struct Block:
        char *data
        Py_ssize_t row_stride, column_stride

    ctypedef struct BlockProduct:
        Block a, b, c
        Py_ssize_t rows, depth, columns, panel_stride
        const char *alpha
        const char *beta
        const char *bias

    ctypedef struct Axis:
        Py_ssize_t size, target_stride, source_stride

    ctypedef struct Copy:
        char *target
        const char *source
        Axis outer, middle, inner

    ctypedef enum Signedness:
        UNSIGNED
        SIGNED

    ctypedef struct NarrowKernel:
        int bits
        Signedness a, b
        void (*multiply)(const BlockProduct *) noexcept nogil

    ctypedef struct Kernels:
        Py_ssize_t itemsize, lanes, tile_rows, tile_columns
        const char *one
        void (*multiply)(const BlockProduct *) noexcept nogil
        void (*multiply_by_dots)(const BlockProduct *) noexcept nogil
        void (*multiply_shifted)(const BlockProduct *, const ptrdiff_t *) noexcept nogil
        void (*copy)(const Copy *) noexcept nogil
        const NarrowKernel *(*narrow_kernels)() noexcept nogil
        void (*pair_up)(uint32_t *, ptrdiff_t, ptrdiff_t, int) noexcept nogil
