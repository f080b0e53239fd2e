"""`np.correlate` and `np.dot` for the lane machine, with NumPy's order of operations and its bits.

NumPy adds up a few taps in sequence. For more, and wherever taps reach past an end, it calls its
dot product, which is that of its BLAS.
"""

cimport numpy as cnp
from cython cimport floating
from libc.stdint cimport int64_t

from tensorkit._kernels.lanes.routine cimport add_routine
from tensorkit._kernels.lanes.simd cimport Tile, View

cnp.import_array()

ctypedef void (*dot_product)(
    void *, cnp.npy_intp, void *, cnp.npy_intp, void *, cnp.npy_intp, void *
) noexcept nogil

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyArray_ArrFuncs:
        dot_product dotfunc

    PyArray_ArrFuncs *PyDataType_GetArrFuncs(cnp.dtype)

cdef enum:
    MOST_TAPS_IN_SEQUENCE = 11
    BLOCK = 256  # Totals that stay in L1 while every tap is added to them.

cdef dot_product dot_f32 = PyDataType_GetArrFuncs(cnp.PyArray_DescrFromType(cnp.NPY_FLOAT)).dotfunc
cdef dot_product dot_f64 = PyDataType_GetArrFuncs(cnp.PyArray_DescrFromType(cnp.NPY_DOUBLE)).dotfunc


cdef inline void add_in_sequence(
    floating *out, const floating *x, const floating *taps, Py_ssize_t width, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i, j = width % 2
    cdef floating first = taps[0], second
    for i in range(count):
        out[i] = <floating>0 + x[i] * first if j else 0
    while j < width:
        first, second = taps[j], taps[j + 1]
        for i in range(count):
            out[i] = out[i] + x[i + j] * first + x[i + j + 1] * second
        j += 2


cdef inline bint is_dense(View view, Py_ssize_t itemsize) noexcept nogil:
    return view.step == itemsize or view.length == 1


cdef inline void correlate_lane(
    floating *out, const Tile *tile, Py_ssize_t lane, dot_product dot
) noexcept nogil:
    """Result i is the sum of ``taps[j] * x[i + j - param]``, over the j that fall inside x."""
    cdef View totals = tile.views[0], x = tile.views[1], taps = tile.views[2]
    cdef char *samples = x.data + lane * x.lane
    cdef char *weights = taps.data + lane * taps.lane
    cdef bint in_sequence = taps.length <= MOST_TAPS_IN_SEQUENCE and (
        is_dense(totals, sizeof(floating))
        and is_dense(x, sizeof(floating))
        and is_dense(taps, sizeof(floating))
    )
    cdef Py_ssize_t i = 0, start, first, count
    while i < totals.length:
        start = i - tile.param
        count = min(x.length - taps.length + 1 - start, totals.length - i, BLOCK)
        if in_sequence and start >= 0 and count > 0:
            add_in_sequence(
                out + i, <floating *>samples + start, <floating *>weights, taps.length, count
            )
            i += count
            continue
        first = max(-start, 0)
        count = max(min(taps.length, x.length - start) - first, 0)
        dot(
            samples + (start + first) * x.step, x.step, weights + first * taps.step, taps.step,
            <char *>out + i * totals.step, count, NULL,
        )
        i += 1


cdef void correlate_f32(const Tile *tile) noexcept nogil:
    cdef View out = tile.views[0]
    cdef Py_ssize_t lane
    for lane in range(tile.lanes):
        correlate_lane(<float *>(out.data + lane * out.lane), tile, lane, dot_f32)


cdef void correlate_f64(const Tile *tile) noexcept nogil:
    cdef View out = tile.views[0]
    cdef Py_ssize_t lane
    for lane in range(tile.lanes):
        correlate_lane(<double *>(out.data + lane * out.lane), tile, lane, dot_f64)


cdef inline void dot_lanes(const Tile *tile, dot_product dot) noexcept nogil:
    cdef View out = tile.views[0], a = tile.views[1], b = tile.views[2], counts = tile.views[3]
    cdef Py_ssize_t lane, count
    for lane in range(tile.lanes):
        count = max(min((<int64_t *>(counts.data + lane * counts.lane))[0], a.length, b.length), 0)
        dot(
            a.data + lane * a.lane, a.step, b.data + lane * b.lane, b.step,
            out.data + lane * out.lane, count, NULL,
        )


cdef void dot_lanes_f32(const Tile *tile) noexcept nogil:
    dot_lanes(tile, dot_f32)


cdef void dot_lanes_f64(const Tile *tile) noexcept nogil:
    dot_lanes(tile, dot_f64)


add_routine("numpy_dot_f32", dot_lanes_f32, "**1", (4, 4, 4, 8))
add_routine("numpy_dot_f64", dot_lanes_f64, "**1", (8, 8, 8, 8))
add_routine("numpy_correlate_f32", correlate_f32, "**", (4, 4, 4))
add_routine("numpy_correlate_f64", correlate_f64, "**", (8, 8, 8))
