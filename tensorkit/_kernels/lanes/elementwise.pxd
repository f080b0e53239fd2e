# Calling an elementwise routine. It may walk a tile in any order, so the tile is first reshaped to
# have the longest contiguous rows that it can.

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.stdlib cimport labs
from libc.string cimport memcpy

from tensorkit._kernels.lanes.routine cimport Callee
from tensorkit._kernels.lanes.simd cimport MAX_VIEWS, Tile, View

cdef enum:
    SHORTEST_RUN = 4  # Shorter contiguous rows lose to strided long ones.
    LONGEST_WIDENED = 32  # Rows up to this long are joined into rows of about...
    WIDE_ROW = 256  # ...this many elements.


cdef inline void _call_loop(const Callee *callee, const Tile *tile) noexcept nogil:
    cdef char *data[MAX_VIEWS]
    cdef cnp.npy_intp steps[MAX_VIEWS]
    cdef cnp.npy_intp length = tile.views[0].length
    cdef const View *source
    cdef Py_ssize_t lane
    cdef int i
    for lane in range(tile.lanes):
        for i in range(callee.n_views):
            # A ufunc wants its results last.
            source = &tile.views[(i + callee.n_results) % callee.n_views]
            data[i] = source.data + lane * source.lane
            steps[i] = source.step
        callee.loop(data, &length, steps, callee.loop_data)


cdef inline void _call(const Callee *callee, const Tile *tile) noexcept nogil:
    if callee.kernel != NULL:
        callee.kernel(tile)
    else:
        _call_loop(callee, tile)


cdef inline void _transpose(Tile *tile, int n_views) noexcept nogil:
    cdef int i
    for i in range(n_views):
        tile.views[i].lane, tile.views[i].step = tile.views[i].step, tile.views[i].lane
    tile.views[0].length, tile.lanes = tile.lanes, tile.views[0].length


cdef inline void _call_widened(const Callee *callee, Tile *tile) noexcept nogil:
    """Join short rows that touch. An operand that is the same in every row is written out."""
    cdef int64_t repeated[MAX_VIEWS][WIDE_ROW]
    cdef Py_ssize_t length = tile.views[0].length, rows = tile.lanes
    cdef Py_ssize_t joined = WIDE_ROW // length // 8 * 8, size, filled, k
    cdef View *view
    cdef char *row
    cdef int i
    for i in range(callee.n_views):
        view = &tile.views[i]
        if view.lane == 0 and view.step != 0:
            row, size = <char *>repeated[i], view.step * length
            memcpy(row, view.data, size)
            filled = 1
            while filled < joined:
                k = min(filled, joined - filled)
                memcpy(row + filled * size, row, k * size)
                filled += k
            view.data = row
        view.lane *= joined
    tile.views[0].length, tile.lanes = joined * length, rows // joined
    _call(callee, tile)
    if rows % joined:
        for i in range(callee.n_views):
            tile.views[i].data += tile.lanes * tile.views[i].lane
        tile.views[0].length, tile.lanes = rows % joined * length, 1
        _call(callee, tile)


cdef inline void call_elementwise(const Callee *callee, Tile *tile) noexcept nogil:
    cdef View *views = tile.views
    if views.length == 1 or (tile.lanes > 1 and labs(views.lane) < labs(views.step)):
        _transpose(tile, callee.n_views)
    cdef Py_ssize_t length = views.length
    cdef bint touching = True
    cdef bint widenable = length <= LONGEST_WIDENED and tile.lanes * length >= 2 * WIDE_ROW
    cdef int i
    for i in range(callee.n_views):
        if views[i].lane != views[i].step * length:
            touching = False
            widenable &= i >= callee.n_results and views[i].lane == 0
            widenable &= views[i].step == callee.itemsizes[i]
    if touching:
        views.length, tile.lanes = length * tile.lanes, 1
    elif widenable:
        _call_widened(callee, tile)
        return
    elif length < min(tile.lanes, <Py_ssize_t>SHORTEST_RUN):
        _transpose(tile, callee.n_views)
    _call(callee, tile)
