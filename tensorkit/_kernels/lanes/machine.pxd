cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from tensorkit._kernels.lanes.elementwise cimport call_elementwise
from tensorkit._kernels.lanes.program cimport STREAMED, Chain, Chunking, Place, Program
from tensorkit._kernels.lanes.routine cimport Callee
from tensorkit._kernels.lanes.simd cimport MAX_VIEWS, Tile, View
from tensorkit._kernels.lanes.walker cimport Walker

cdef extern from * nogil:
    """
    #include <fenv.h>
    /* The floating-point errors since the last call, numbered as NumPy numbers them. */
    static inline int take_float_errors(void)
    {
        const int raised = fetestexcept(FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID);
        if (!raised)
            return 0;
        feclearexcept(raised);
        return (raised & FE_DIVBYZERO ? 1 : 0) | (raised & FE_OVERFLOW ? 2 : 0)
               | (raised & FE_UNDERFLOW ? 4 : 0) | (raised & FE_INVALID ? 8 : 0);
    }
    """
    int take_float_errors()

ctypedef struct BoundView:  # A place, laid out for one run.
    View view  # Its data is an offset from the frame's pointer number `base`.
    Py_ssize_t base
    Chunking chunking
    bint in_scratch

ctypedef struct Bound:  # An instruction, laid out for one run.
    Callee callee
    Py_ssize_t param
    bint is_pass  # Whether it works on vectors, and so takes long enough to fetch memory meanwhile.
    BoundView views[MAX_VIEWS]

ctypedef struct Frame:  # The tile that a thread is working on.
    char **bases  # Its first lane in each array, and then the thread's slots.
    Py_ssize_t lanes, chunk, chunk_start, chunk_stop


@cython.final
cdef class Run:
    cdef Walker walker
    cdef Program program
    cdef bytearray storage
    cdef Bound *code
    cdef cnp.ndarray chunks
    cdef const int64_t *boundaries
    cdef Py_ssize_t n_chunks, longest_chunk, tile_lanes, tiles_per_row
    cdef Py_ssize_t n_passes
    cdef Py_ssize_t chunks_per_task
    cdef Py_ssize_t errors_offset, scratch_offset, thread_bytes

    cdef int _use_chunks(self, cnp.ndarray chunks) except -1
    cdef int _bind(self) except -1
    cdef int _bind_view(self, BoundView *bound, const Place *place, list offsets) except -1
    cdef bint _run_chain(self, const Chain *chain, const Frame *frame) noexcept nogil
    cdef void _fetch_share(self, const Frame *frame, Py_ssize_t share) noexcept nogil
    cdef void _run_tile(self, Py_ssize_t item, char *workspace) noexcept nogil
    cdef void _run_task(self, Py_ssize_t task, char *workspace) noexcept nogil


cdef inline View view_in(const BoundView *bound, const Frame *frame) noexcept nogil:
    cdef View view = bound.view
    view.data = frame.bases[bound.base] + <Py_ssize_t>view.data
    if bound.chunking == STREAMED:
        view.length = frame.chunk_stop - frame.chunk_start
    if bound.chunking and not bound.in_scratch:
        view.data += view.step * (frame.chunk_start if bound.chunking == STREAMED else frame.chunk)
    return view


cdef inline void call_bound(const Bound *bound, const Frame *frame) noexcept nogil:
    """Run one instruction on one tile."""
    cdef Tile tile
    cdef int i
    tile.lanes, tile.param, tile.views[0].length = frame.lanes, bound.param, 0
    for i in range(bound.callee.n_views):
        tile.views[i] = view_in(&bound.views[i], frame)
    if bound.callee.elementwise:
        call_elementwise(&bound.callee, &tile)
    else:
        bound.callee.kernel(&tile)
