# Running a program: tiles go to threads, and each instruction is dispatched once per tile.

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

cdef enum:
    CACHE_LINE = 64

# A place, laid out for one run: the view's data is an offset from the tile's `base` pointer.
ctypedef struct BoundView:
    View view
    Py_ssize_t base
    Chunking chunking

ctypedef struct Bound:
    Callee callee
    Py_ssize_t param
    BoundView views[MAX_VIEWS]


cdef inline Py_ssize_t whole_lines(Py_ssize_t size) noexcept nogil:
    return ceil_div(size, CACHE_LINE) * CACHE_LINE


@cython.final
cdef class Run:
    """One run of a program over all lanes. Nothing is shared between runs.

    A tile has `tile_lanes` lanes. With `chunks`, an int64 array of boundaries, streamed places
    cover one chunk of each lane at a time.
    """

    cdef Walker walker
    cdef Program program
    cdef bytearray storage
    cdef Bound *code
    cdef cnp.ndarray chunks, workspace
    cdef const int64_t *boundaries
    cdef Py_ssize_t n_chunks, longest_chunk, tile_lanes, tiles_per_row
    cdef Py_ssize_t errors_offset, scratch_offset, thread_bytes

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
        self.n_chunks = 1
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
        self.scratch_offset = whole_lines(self.errors_offset + self.program.size + 1)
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
                bound.callee.kernel = (
                    lanes_tables[active_isa()].families[bound.callee.family]
                    [bound.callee.position].run
                )
            for view in range(bound.callee.n_views):
                self._bind_view(bound.views + view, self.program.code[i].places + view, offsets)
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
        else:
            array = self.walker.operands + place.operand
            if place.chunking == STREAMED:
                needed = self.boundaries[self.n_chunks]
            elif place.chunking == PER_CHUNK:
                needed = self.n_chunks
            if array.length != needed or array.itemsize != place.itemsize:
                raise ValueError(f"the program does not fit array {place.operand}")
            bound.base, unit, bound.view.lane = place.operand, array.step, array.lane
        bound.chunking = place.chunking
        bound.view.data = <char *>(offset + place.start * unit)
        bound.view.length = place.length
        bound.view.step = unit * place.step if place.length > 1 or place.chunking else 0
        return 0

    cdef void _run_tile(self, Py_ssize_t item, char *workspace) noexcept nogil:
        cdef Py_ssize_t chunk = item % self.n_chunks, number = item // self.n_chunks
        cdef Py_ssize_t row = number // self.tiles_per_row
        cdef Py_ssize_t first = number % self.tiles_per_row * self.tile_lanes
        cdef Py_ssize_t lanes = min(self.tile_lanes, self.walker.width - first), i
        cdef char **bases = <char **>workspace
        cdef char *errors = workspace + self.errors_offset
        cdef char *has_met_errors = errors + self.program.size
        for i in range(self.walker.count):
            bases[i] = self.walker.locate(i, row, first)
        bases[self.walker.count] = workspace + self.scratch_offset
        # Reading the flags is slow. A thread asks after each instruction only once it has met some,
        # and runs that tile again. So only a lone instruction may update an array in place.
        if not has_met_errors[0] and self.program.size > 1:
            for i in range(self.program.size):
                if self.code[i].callee.kernel == NULL and take_float_errors():
                    break  # NumPy's loop might have cleared them.
                self._execute(self.code + i, bases, lanes, chunk)
            else:
                if not take_float_errors():
                    return
            has_met_errors[0] = True
        for i in range(self.program.size):
            self._execute(self.code + i, bases, lanes, chunk)
            errors[i] |= take_float_errors()

    cdef inline void _execute(
        self, const Bound *bound, char **bases, Py_ssize_t lanes, Py_ssize_t chunk
    ) noexcept nogil:
        cdef Tile tile
        cdef View *view
        cdef int i
        tile.lanes, tile.param, tile.views[0].length = lanes, bound.param, 0
        for i in range(bound.callee.n_views):
            view = &tile.views[i]
            view[0] = bound.views[i].view
            view.data = bases[bound.views[i].base] + <Py_ssize_t>view.data
            if bound.views[i].chunking:
                self._narrow_to_chunk(view, &bound.views[i], chunk)
        if bound.callee.elementwise:
            call_elementwise(&bound.callee, &tile)
        else:
            bound.callee.kernel(&tile)

    cdef inline void _narrow_to_chunk(
        self, View *view, const BoundView *bound, Py_ssize_t chunk
    ) noexcept nogil:
        cdef Py_ssize_t start = chunk
        if bound.chunking == STREAMED:
            start = self.boundaries[chunk]
            view.length = self.boundaries[chunk + 1] - start
        if bound.base < self.walker.count:
            view.data += start * view.step

    def finish(self, int n_threads, Py_ssize_t tile_work):
        """Run every tile, and return each instruction's floating-point errors, or None if none.

        `tile_work` is a tile's cost in elements.
        """
        cdef Py_ssize_t items = self.walker.rows * self.tiles_per_row * self.n_chunks
        n_threads = max(1, min(n_threads, items))
        self.workspace = new_bytes(<object>n_threads * self.thread_bytes)
        cdef char *workspace = self.workspace.data
        cdef Py_ssize_t thread, i
        for thread in range(n_threads):
            for i in range(self.program.size + 1):
                workspace[thread * self.thread_bytes + self.errors_offset + i] = 0

        cdef Py_ssize_t per_slice = n_threads * ceil_div(4 * SLICE_ELEMENTS, max(tile_work, 1))
        cdef Py_ssize_t start = 0, stop, item
        take_float_errors()
        while start < items:
            stop = min(start + per_slice, items)
            if n_threads == 1:
                with nogil:
                    for item in range(start, stop):
                        self._run_tile(item, workspace)
            else:
                for item in prange(
                    start, stop, nogil=True, schedule="guided", num_threads=n_threads
                ):
                    self._run_tile(item, workspace + threadid() * self.thread_bytes)
            start = stop
            PyErr_CheckSignals()

        cdef char *errors = workspace + self.errors_offset
        cdef bint any_errors = False
        for i in range(self.program.size):
            for thread in range(n_threads):
                errors[i] |= errors[thread * self.thread_bytes + i]
            any_errors |= errors[i]
        return errors[: self.program.size] if any_errors else None
