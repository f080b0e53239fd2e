# A gather that checks its indices as it goes, so that they are read from memory only once.

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

cdef extern from "<fenv.h>" nogil:
    enum:
        FE_INVALID
    int feraiseexcept(int errors)

ctypedef fused Element:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline void _gather_run(
    char *out, Py_ssize_t out_step,
    const char *indices, Py_ssize_t index_step,
    const Element *source, Py_ssize_t source_step,
    Py_ssize_t step, Py_ssize_t length, Py_ssize_t count,
) noexcept nogil:
    """Gather `count` elements, from lanes that start `source_step` apart."""
    cdef Py_ssize_t i
    cdef int64_t index
    for i in range(count):
        index = (<const int64_t *>(indices + i * index_step))[0]
        index += length & (index >> 63)
        if <uint64_t>index >= <uint64_t>length:
            feraiseexcept(FE_INVALID)
            return
        (<Element *>(out + i * out_step))[0] = (
            <const Element *>(<const char *>source + i * source_step + index * step)
        )[0]


cdef inline void _gather(const Tile *tile, const Element *source) noexcept nogil:
    """Negative indices count from the end. One out of range raises the "invalid" flag."""
    cdef const View *out = &tile.views[0]
    cdef const View *x = &tile.views[1]
    cdef const View *indices = &tile.views[2]
    cdef Py_ssize_t i
    if labs(out.lane) < labs(out.step) and tile.lanes > 1 or out.length == 1:
        for i in range(out.length):
            _gather_run(
                out.data + i * out.step, out.lane,
                indices.data + i * indices.step, indices.lane,
                source, x.lane, x.step, x.length, tile.lanes,
            )
    elif out.step == x.step == sizeof(Element) and indices.step == sizeof(int64_t):
        for i in range(tile.lanes):  # With constant steps, the loop is half as long.
            _gather_run(
                out.data + i * out.lane, sizeof(Element),
                indices.data + i * indices.lane, sizeof(int64_t),
                <const Element *>(x.data + i * x.lane), 0, sizeof(Element), x.length, out.length,
            )
    else:
        for i in range(tile.lanes):
            _gather_run(
                out.data + i * out.lane, out.step,
                indices.data + i * indices.lane, indices.step,
                <const Element *>(x.data + i * x.lane), 0, x.step, x.length, out.length,
            )


cdef void _gather_1(const Tile *tile) noexcept nogil:
    _gather[uint8_t](tile, <const uint8_t *>tile.views[1].data)


cdef void _gather_2(const Tile *tile) noexcept nogil:
    _gather[uint16_t](tile, <const uint16_t *>tile.views[1].data)


cdef void _gather_4(const Tile *tile) noexcept nogil:
    _gather[uint32_t](tile, <const uint32_t *>tile.views[1].data)


cdef void _gather_8(const Tile *tile) noexcept nogil:
    _gather[uint64_t](tile, <const uint64_t *>tile.views[1].data)


add_routine("gather_1", _gather_1, "*=", (1, 1, 8))
add_routine("gather_2", _gather_2, "*=", (2, 2, 8))
add_routine("gather_4", _gather_4, "*=", (4, 4, 8))
add_routine("gather_8", _gather_8, "*=", (8, 8, 8))
