# The micro-kernels; _simd/gemm/gemm.h describes them.

cdef extern from "gemm/gemm.h" nogil:
    """
    DECLARE_ISA_TABLES(gemm)
    """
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

    ctypedef struct Kernels:
        Py_ssize_t itemsize, lanes, tile_rows, tile_columns
        const char *one
        void (*multiply)(const BlockProduct *) noexcept nogil
        void (*multiply_by_dots)(const BlockProduct *) noexcept nogil
        void (*multiply_shifted)(const BlockProduct *, const ptrdiff_t *) noexcept nogil
        void (*copy)(const Copy *) noexcept nogil

    ctypedef struct gemm_table:
        Kernels kernels[4]
        void (*widen_halves)(float *, const uint16_t *, Py_ssize_t) noexcept nogil
        void (*narrow_floats)(uint16_t *, const float *, Py_ssize_t) noexcept nogil

    const gemm_table *gemm_tables[]

cdef extern from "gemm/winograd.h" nogil:
    """
    DECLARE_ISA_TABLES(winograd)
    """
    enum:
        WINOGRAD_OUTPUTS
        WINOGRAD_INPUTS
        WINOGRAD_POINTS

    ctypedef struct Spectra:
        char *data
        Py_ssize_t point_stride, item_stride

    ctypedef struct winograd_table:
        void (*transform_kernels)(Spectra, const char *, Py_ssize_t) noexcept nogil
        void (*transform_inputs)(Spectra, const char *, Py_ssize_t, Py_ssize_t) noexcept nogil
        void (*transform_outputs)(
            char *, Py_ssize_t, Spectra, const char *, Py_ssize_t
        ) noexcept nogil
        void (*add_squares_by_pixel)(float *, const char *, Py_ssize_t) noexcept nogil
        void (*add_squares_by_channel)(float *, const char *, Py_ssize_t) noexcept nogil
        int32_t (*raise_peak)(int32_t, const char *, Py_ssize_t) noexcept nogil

    const winograd_table *winograd_tables[]

cdef extern from "gemm/windows.h" nogil:
    """
    DECLARE_ISA_TABLES(windows)
    """
    enum: PIXEL_BYTES

    ctypedef enum Reduction:
        WEIGHTED_SUM
        AVERAGE
        MAXIMUM

    ctypedef struct Windows:
        Reduction reduction
        char *out
        const char *pixels
        Py_ssize_t rows, columns, row_stride, column_stride, taps
        const ptrdiff_t *offsets
        const char *weights

    ctypedef struct windows_table:
        void (*reduce[2])(const Windows *) noexcept nogil

    const windows_table *windows_tables[]
