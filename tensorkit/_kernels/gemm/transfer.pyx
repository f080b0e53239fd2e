"""Moving elements between an array as the user holds it and a block in the accumulator's type."""

cimport numpy as cnp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from tensorkit._kernels.dtypes cimport numeric
from tensorkit._kernels.gemm.simd cimport Axis
from tensorkit._kernels.runtime cimport active_isa

cdef extern from "gemm/gemm.h" nogil:
    """
    DECLARE_ISA_TABLES(gemm)
    """
    ctypedef struct gemm_table:
        Kernels kernels[4]
        void (*widen_halves)(float *, const uint16_t *, Py_ssize_t) noexcept nogil
        void (*narrow_floats)(uint16_t *, const float *, Py_ssize_t) noexcept nogil

    const gemm_table *gemm_tables[]

cdef enum:
    CONVERTED_AT_ONCE = 256

ctypedef union Elements:
    double aligned[CONVERTED_AT_ONCE]
    char data[8 * CONVERTED_AT_ONCE]


cdef Format format_of(cnp.ndarray array, Accumulator accumulator) noexcept:
    cdef Format format
    format.kernels = &gemm_tables[active_isa()].kernels[<int>accumulator]
    format.accumulator = accumulator
    format.kind = array.descr.kind
    format.itemsize = cnp.PyArray_ITEMSIZE(array)
    format.swapped = cnp.PyArray_ISBYTESWAPPED(array)
    format.aligned = cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_ALIGNED)
    format.direct = (
        format.aligned and not format.swapped
        and format.itemsize >= 4 and accumulator_of(array) == accumulator
    )
    return format


cdef inline void _move_each(
    char *target, const char *source, Axis axis, size_t itemsize
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(axis.size):
        memcpy(target + i * axis.target_stride, source + i * axis.source_stride, itemsize)


cdef void _move_items(
    char *target, const char *source, Axis axis, Py_ssize_t itemsize, bint swap_bytes
) noexcept nogil:
    cdef Py_ssize_t byte
    if swap_bytes:
        for byte in range(itemsize):
            _move_each(target + byte, source + itemsize - 1 - byte, axis, 1)
    elif axis.target_stride == axis.source_stride == itemsize:
        memcpy(target, source, axis.size * itemsize)
    elif itemsize == 1:  # A constant size makes each memcpy one instruction.
        _move_each(target, source, axis, 1)
    elif itemsize == 2:
        _move_each(target, source, axis, 2)
    elif itemsize == 4:
        _move_each(target, source, axis, 4)
    else:
        _move_each(target, source, axis, 8)


cdef void _cast(
    char *target, const numeric *source, Py_ssize_t n, Accumulator accumulator
) noexcept nogil:
    cdef Py_ssize_t i
    if accumulator == ACCUMULATE_F32:
        for i in range(n):
            (<float *>target)[i] = <float>source[i]
    elif accumulator == ACCUMULATE_F64 or numeric is float or numeric is double:
        for i in range(n):
            (<double *>target)[i] = <double>source[i]
    elif accumulator == ACCUMULATE_U32:
        for i in range(n):
            (<uint32_t *>target)[i] = <uint32_t>source[i]
    else:
        for i in range(n):
            (<uint64_t *>target)[i] = <uint64_t>source[i]


cdef void _widen(const Format *format, char *target, char *source, Py_ssize_t n) noexcept nogil:
    """Convert a contiguous run of aligned, native elements to the accumulator's type."""
    cdef float singles[CONVERTED_AT_ONCE]
    cdef Accumulator to = format.accumulator
    cdef Py_ssize_t size = format.itemsize
    if format.kind == b"f":
        if size == 8:
            _cast(target, <double *>source, n, to)
        elif size == 4:
            _cast(target, <float *>source, n, to)
        elif to == ACCUMULATE_F32:
            gemm_tables[active_isa()].widen_halves(<float *>target, <uint16_t *>source, n)
        else:
            gemm_tables[active_isa()].widen_halves(singles, <uint16_t *>source, n)
            _cast(target, &singles[0], n, to)
    elif format.kind == b"i":
        if size == 1:
            _cast(target, <int8_t *>source, n, to)
        elif size == 2:
            _cast(target, <int16_t *>source, n, to)
        elif size == 4:
            _cast(target, <int32_t *>source, n, to)
        else:
            _cast(target, <int64_t *>source, n, to)
    elif size == 1:
        _cast(target, <uint8_t *>source, n, to)
    elif size == 2:
        _cast(target, <uint16_t *>source, n, to)
    elif size == 4:
        _cast(target, <uint32_t *>source, n, to)
    else:
        _cast(target, <uint64_t *>source, n, to)


cdef void _narrow(const Format *format, char *target, char *source, Py_ssize_t n) noexcept nogil:
    """Round or wrap a contiguous run of sums to a result of one or two bytes."""
    cdef Py_ssize_t i
    if format.kind == b"f":
        gemm_tables[active_isa()].narrow_floats(<uint16_t *>target, <float *>source, n)
    elif format.itemsize == 2:
        for i in range(n):
            (<uint16_t *>target)[i] = <uint16_t>(<uint32_t *>source)[i]
    else:
        for i in range(n):
            (<uint8_t *>target)[i] = <uint8_t>(<uint32_t *>source)[i]


cdef void _load_run(const Format *format, char *block, char *array, Axis axis) noexcept nogil:
    cdef Elements gathered, widened
    cdef Py_ssize_t size = format.itemsize, wide = format.kernels.itemsize
    if format.swapped or not format.aligned or axis.source_stride != size:
        _move_items(
            gathered.data, array, Axis(axis.size, size, axis.source_stride), size, format.swapped
        )
        array = gathered.data
    if axis.target_stride == wide:
        _widen(format, block, array, axis.size)
    else:
        _widen(format, widened.data, array, axis.size)
        _move_items(block, widened.data, Axis(axis.size, axis.target_stride, wide), wide, False)


cdef void _store_run(const Format *format, char *array, char *block, Axis axis) noexcept nogil:
    cdef Elements gathered, narrowed
    cdef Py_ssize_t size = format.itemsize, wide = format.kernels.itemsize
    if size < wide:
        if axis.source_stride != wide:
            _move_items(
                gathered.data, block, Axis(axis.size, wide, axis.source_stride), wide, False
            )
            block = gathered.data
        _narrow(format, narrowed.data, block, axis.size)
        block, axis.source_stride = narrowed.data, size
    _move_items(array, block, axis, size, format.swapped)


cdef void _convert(const Format *format, Copy copy, bint storing) noexcept nogil:
    cdef Py_ssize_t i, j, left
    cdef Axis run
    cdef char *target
    cdef char *source
    # Read along the source's rows: a line that is fetched for one element may not stay in cache.
    if copy.middle.size >= 8 and copy.middle.source_stride == format.itemsize and not storing:
        copy.middle, copy.inner = copy.inner, copy.middle
    if copy.inner.size < min(copy.middle.size, 8):  # A short run costs more than a strided one.
        copy.middle, copy.inner = copy.inner, copy.middle
    for i in range(copy.outer.size):
        for j in range(copy.middle.size):
            target = copy.target + i * copy.outer.target_stride + j * copy.middle.target_stride
            source = <char *>copy.source + (
                i * copy.outer.source_stride + j * copy.middle.source_stride
            )
            run, left = copy.inner, copy.inner.size
            while left:
                run.size = min(left, CONVERTED_AT_ONCE)
                left -= run.size
                if storing:
                    _store_run(format, target, source, run)
                else:
                    _load_run(format, target, source, run)
                target += run.size * run.target_stride
                source += run.size * run.source_stride


cdef inline Axis _reversed(Axis axis) noexcept nogil:
    return Axis(axis.size, axis.source_stride, axis.target_stride)


cdef void order_axes(Copy *copy, Py_ssize_t target_size, Py_ssize_t size) noexcept nogil:
    """Put the axes where `Kernels.copy` is fastest. `size` is that of the source's elements."""
    if copy.inner.target_stride != target_size or copy.inner.size == 1:
        if copy.middle.size > 1 and copy.middle.target_stride == target_size:
            copy.middle, copy.inner = copy.inner, copy.middle
        elif copy.outer.size > 1 and copy.outer.target_stride == target_size:
            copy.outer, copy.inner = copy.inner, copy.outer
        elif copy.inner.size == 1:
            copy.middle, copy.inner = copy.inner, copy.middle
    if (
        copy.middle.target_stride == copy.inner.size * copy.inner.target_stride
        and copy.middle.source_stride == copy.inner.size * copy.inner.source_stride
    ):
        copy.inner.size *= copy.middle.size
        copy.middle.size = 1
    if copy.middle.size == 1 or (copy.outer.source_stride == size and copy.outer.size >= 4):
        copy.outer, copy.middle = copy.middle, copy.outer
    if copy.inner.size < 4:  # Too short for vectors, so the longest loop goes innermost.
        if copy.outer.size > copy.middle.size:
            copy.outer, copy.middle = copy.middle, copy.outer
        if copy.middle.size > copy.inner.size:
            copy.middle, copy.inner = copy.inner, copy.middle


cdef void transfer(const Format *format, Copy copy, bint storing) noexcept nogil:
    """Load the block `copy.target` from the array `copy.source`, or store it there."""
    if storing:
        copy = Copy(
            <char *>copy.source, copy.target,
            _reversed(copy.outer), _reversed(copy.middle), _reversed(copy.inner),
        )
        order_axes(&copy, format.itemsize, format.kernels.itemsize)
    else:
        order_axes(&copy, format.kernels.itemsize, format.itemsize)
    if format.direct:
        format.kernels.copy(&copy)
    else:
        _convert(format, copy, storing)
