"""Running a program: tiles go to threads, and each instruction is dispatched once per tile."""

cimport cython
cimport numpy as cnp
from cython.parallel cimport prange, threadid
from libc.string cimport memset

from tensorkit._kernels.lanes.program cimport PER_CHUNK, Link
from tensorkit._kernels.lanes.simd cimport (
    ChainLink, ChainTile, chain_kernel_for, kernel_family, prefetch,
)
from tensorkit._kernels.lanes.walker cimport Operand, row_offset
from tensorkit._kernels.tasks cimport (
    CACHE_LINE, Scratch, Slices, ceil_div, next_slice, reserve_scratch, round_up, slices_of,
)

cnp.import_array()
cnp.import_umath()

cdef extern from "numpy/ufuncobject.h":
    int PyUFunc_GiveFloatingpointErrors(const char *name, int errors) except -1

cdef enum:
    # A tile may take this many times its estimate, say in a slow ufunc. Slices allow for that.
    COST_MARGIN = 16
    LARGEST_SHARE = 8192  # Asking for more bytes at once stalls until the first have come.
    UNCHAINED = 16  # Beside an instruction's errors: the chain that starts there has met one.


def report_float_errors(bytes name, int errors):
    """Warn, raise or call back, as ``np.errstate`` says, for errors met in operation `name`."""
    PyUFunc_GiveFloatingpointErrors(name, errors)


@cython.final
cdef class Run:
    """One run of a program over all lanes. Nothing is shared between runs.

    A tile has `tile_lanes` lanes. With `chunks`, an int64 array of boundaries, streamed places
    cover one chunk of each lane at a time. If the program reads an element for each chunk, the
    chunk before may have written it, so one thread takes all the chunks of a tile, in order.
    """

    def __cinit__(
        self,
        Program program not None,
        Walker walker not None,
        Py_ssize_t tile_lanes,
        cnp.ndarray chunks,
    ):
        cdef Py_ssize_t i
        self.program, self.walker, self.tile_lanes = program, walker, tile_lanes
        if walker.count != program.n_operands or tile_lanes < 1:
            raise ValueError("the program does not fit these arrays")
        for i in range(program.n_inputs, program.n_operands):
            if walker.arrays[i].ndim == 1 or not cnp.PyArray_ISWRITEABLE(walker.arrays[i]):
                raise ValueError("a result is read-only")
        self.tiles_per_row = ceil_div(walker.width, tile_lanes)
        self.n_chunks = self.chunks_per_task = 1
        if chunks is not None:
            self._use_chunks(chunks)
        self._bind()

    cdef int _use_chunks(self, cnp.ndarray chunks) except -1:
        cdef Py_ssize_t i, start, stop
        self.chunks = cnp.PyArray_ContiguousFromAny(chunks, cnp.NPY_INT64, 1, 1)
        self.boundaries = <const int64_t *>self.chunks.data
        self.n_chunks = self.chunks.shape[0] - 1
        for i in range(self.n_chunks):
            start, stop = self.boundaries[i], self.boundaries[i + 1]
            if not 0 <= start < stop:
                raise ValueError("chunks must be in order, and not empty")
            self.longest_chunk = max(self.longest_chunk, stop - start)
        return 0

    cdef int _bind(self) except -1:
        """Lay out each thread's workspace: base pointers, errors, then the slots."""
        cdef Py_ssize_t i
        cdef int view
        cdef Bound *bound
        self.errors_offset = (self.walker.count + 1) * sizeof(char *)
        self.scratch_offset = round_up(self.errors_offset + self.program.size + 1, CACHE_LINE)
        offsets, total = [], 0
        for size in self.program.slots:
            offsets.append(total)
            # An odd number of lines keeps slots out of each other's cache sets.
            total += ((size * self.tile_lanes + CACHE_LINE - 1) // CACHE_LINE | 1) * CACHE_LINE
        self.thread_bytes = self.scratch_offset + total
        self.storage = bytearray(self.program.size * sizeof(Bound))
        self.code = <Bound *><char *>self.storage
        for i in range(self.program.size):
            bound = self.code + i
            bound.callee, bound.param = self.program.code[i].callee, self.program.code[i].param
            if bound.callee.family >= 0:
                bound.callee.kernel = kernel_family(bound.callee.family)[bound.callee.position].run
            for view in range(bound.callee.n_views):
                self._bind_view(bound.views + view, self.program.code[i].places + view, offsets)
                bound.is_pass |= bound.views[view].view.length > 1
        i = 0
        while i < self.program.size:
            self.n_passes += self.code[i].is_pass
            i = self.program.code[i].chain.stop if self.program.code[i].chain != NULL else i + 1
        return 0

    cdef int _bind_view(self, BoundView *bound, const Place *place, list offsets) except -1:
        cdef const Operand *array
        cdef Py_ssize_t offset = 0, unit, needed = place.extent
        if place.chunking == STREAMED and not 0 < self.longest_chunk <= place.extent:
            raise ValueError("the program does not fit these chunks")
        if place.operand < 0:
            bound.base, offset = self.walker.count, offsets[place.slot]
            unit = place.itemsize * (self.tile_lanes if place.across else 1)
            bound.view.lane = place.itemsize * (1 if place.across else place.extent)
            if place.shared:
                unit, bound.view.lane = place.itemsize, 0
        else:
            array = self.walker.operands + place.operand
            if place.chunking == STREAMED:
                needed = self.boundaries[self.n_chunks]
            elif place.chunking == PER_CHUNK:
                needed = self.n_chunks
                if place.operand < self.program.n_inputs:
                    self.chunks_per_task = self.n_chunks
            if array.length != needed or array.itemsize != place.itemsize:
                raise ValueError(f"the program does not fit array {place.operand}")
            bound.base, unit, bound.view.lane = place.operand, array.step, array.lane
        bound.chunking, bound.in_scratch = place.chunking, place.operand < 0
        bound.view.data = <char *>(offset + place.start * unit)
        bound.view.length = place.length
        bound.view.step = unit * place.step if place.length > 1 or place.chunking else 0
        return 0

    cdef bint _run_chain(self, const Chain *chain, const Frame *frame) noexcept nogil:
        """Returns False if its instructions must be run one by one instead."""
        cdef ChainTile tile
        cdef const Link *link
        cdef ChainLink *bound
        cdef int i
        tile.lanes, tile.length = frame.lanes, 1
        tile.across, tile.n_links = chain.across, chain.n_links
        for i in range(chain.n_links):
            link = &chain.links[i]
            bound = &tile.links[i]
            bound.kind, bound.home = link.kind, link.home
            bound.param = self.code[link.instruction].param
            bound.sum = self.code[link.instruction].callee.kernel
            bound.operand = view_in(&self.code[link.instruction].views[link.view], frame)
            tile.length = max(tile.length, bound.operand.length)
        return chain_kernel_for(chain.itemsize)(&tile)

    cdef void _fetch_share(self, const Frame *frame, Py_ssize_t share) noexcept nogil:
        """Ask memory for part of the next tile, so that it works while the passes compute."""
        cdef const Operand *array
        cdef Py_ssize_t i, whole, size
        for i in range(self.walker.count):
            array = self.walker.operands + i
            whole = frame.lanes * array.lane
            size = whole // self.n_passes
            if array.lane == array.length * array.itemsize and size <= LARGEST_SHARE:
                prefetch(frame.bases[i], whole + share * size, size)

    cdef void _run_tile(self, Py_ssize_t item, char *workspace) noexcept nogil:
        cdef Py_ssize_t chunk = item % self.n_chunks, number = item // self.n_chunks
        cdef Py_ssize_t row = number // self.tiles_per_row
        cdef Py_ssize_t first = number % self.tiles_per_row * self.tile_lanes
        cdef Py_ssize_t lanes = min(self.tile_lanes, self.walker.width - first), i
        cdef Frame frame = Frame(<char **>workspace, lanes, chunk, 0, 0)
        cdef const Operand *array = self.walker.operands
        cdef char *errors = workspace + self.errors_offset
        cdef char *has_met_errors = errors + self.program.size
        for i in range(self.walker.count):
            frame.bases[i] = array[i].data + row_offset(self.walker, i, row) + first * array[i].lane
        frame.bases[self.walker.count] = workspace + self.scratch_offset
        if self.boundaries != NULL:
            frame.chunk_start, frame.chunk_stop = self.boundaries[chunk], self.boundaries[chunk + 1]
        # Reading the CPU's error flags is slow, so they are read once for the whole tile. If any is
        # set, the tile is run again to learn which instruction set it, and this thread reads them
        # after each instruction from then on. As a tile may run twice, a program may update an
        # array in place only if it has just one instruction.
        cdef const Chain *chain
        cdef Py_ssize_t share = 0
        if not has_met_errors[0] and self.program.size > 1:
            i = 0
            while i < self.program.size:
                if self.code[i].is_pass and share < self.n_passes and self.boundaries == NULL:
                    self._fetch_share(&frame, share)
                    share += 1
                chain = self.program.code[i].chain
                if chain != NULL and self._run_chain(chain, &frame):
                    i = chain.stop
                    continue
                if self.code[i].callee.kernel == NULL and take_float_errors():
                    break  # Read early, since one of NumPy's loops comes next and may clear them.
                call_bound(self.code + i, &frame)
                i += 1
            else:
                if not take_float_errors():
                    return
            has_met_errors[0] = True
        i = 0
        while i < self.program.size:
            # A chain cannot tell which link met an error. Once it has, its instructions take over.
            chain = self.program.code[i].chain
            if chain != NULL and not errors[i] & UNCHAINED and self._run_chain(chain, &frame):
                if not take_float_errors():
                    i = chain.stop
                    continue
                errors[i] |= UNCHAINED
            call_bound(self.code + i, &frame)
            errors[i] |= take_float_errors()
            i += 1

    cdef void _run_task(self, Py_ssize_t task, char *workspace) noexcept nogil:
        cdef Py_ssize_t item
        for item in range(task * self.chunks_per_task, (task + 1) * self.chunks_per_task):
            self._run_tile(item, workspace)

    def finish(self, int n_threads, Py_ssize_t tile_work):
        """Run every tile, and return each instruction's floating-point errors, or None if none.

        `tile_work` is a tile's cost in elements.
        """
        cdef Py_ssize_t items = self.walker.rows * self.tiles_per_row * self.n_chunks
        cdef double task_work = <double>COST_MARGIN * tile_work * self.chunks_per_task
        cdef Slices slices = slices_of(items // self.chunks_per_task, task_work, n_threads)
        cdef Scratch scratch
        _owner = reserve_scratch(&scratch, slices.n_threads, self.thread_bytes)
        cdef char *errors = scratch.data + self.errors_offset
        cdef Py_ssize_t thread, task, i
        for thread in range(slices.n_threads):
            memset(errors + thread * scratch.stride, 0, self.program.size + 1)

        take_float_errors()
        while next_slice(&slices):
            if slices.n_threads == 1:
                with nogil:
                    for task in range(slices.start, slices.stop):
                        self._run_task(task, scratch.data)
                continue
            for task in prange(
                slices.start, slices.stop,
                nogil=True, schedule="guided", num_threads=slices.n_threads,
            ):
                self._run_task(task, scratch.data + threadid() * scratch.stride)

        cdef bint any_errors = False
        for i in range(self.program.size):
            for thread in range(slices.n_threads):
                errors[i] |= errors[thread * scratch.stride + i]
            errors[i] &= ~UNCHAINED
            any_errors |= errors[i]
        return errors[: self.program.size] if any_errors else None
