"""Running a program that has loops.

All the lanes of a tile go through the body together, until none is active. The views of each
instruction are worked out once for the tile, so that a step of the body is just a call. When most
lanes have finished, the body is run on the others alone. A thread can stop after any iteration and
go on later, which is how Ctrl-C is noticed in a loop that never ends.

A loop is written as instructions that do nothing themselves:

    loop_enter(counter, active)     `param` is the most iterations, or -1
    ...                             the body
    loop_keep(buffer) ...           each buffer that lasts from one iteration to the next
    loop_repeat(counter, active)    `param` says whether those are all that differ by lane
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange
from libc.stdint cimport INT64_MAX, UINT16_MAX, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from tensorkit._kernels.lanes.elementwise cimport call_elementwise
from tensorkit._kernels.lanes.machine cimport Bound, Run, take_float_errors
from tensorkit._kernels.lanes.routine cimport add_routine
from tensorkit._kernels.lanes.simd cimport Tile, View, lane_kernel
from tensorkit._kernels.lanes.walker cimport Operand, row_offset
from tensorkit._kernels.tasks cimport CACHE_LINE, Scratch, reserve_scratch, round_up

cdef extern from * nogil:
    """
    #define claim_next(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
    """
    Py_ssize_t claim_next(Py_ssize_t *counter)

# Costs, in steps on one lane of a wide tile (benchmarks/bench_loops.py).
cdef enum:
    CALL_COST = 32  # Of a step, whatever its lanes.
    BIND_COST = 128  # Of working out its views again.
    SWAP_COST = 16  # Of moving an element to another lane, and back.
    WORK_PER_SLICE = 1 << 27  # For each thread, between two checks for Ctrl-C.

cdef enum Kind:
    COMPUTE, ENTER, KEEP, REPEAT, END

ctypedef struct Step:  # An instruction, for the lanes that a thread is running it on.
    lane_kernel kernel  # NULL unless calling it on `tile` is all there is to do.
    Tile tile

ctypedef struct Loop:  # The positions of its instructions, and what is known of it in advance.
    Py_ssize_t enter, keeps, repeat
    int64_t most
    Py_ssize_t work, kept_elements  # For each lane.
    bint can_swap

ctypedef struct Progress:  # Of one thread, through one loop.
    int64_t iteration
    Py_ssize_t first, lanes  # Those that entered it.
    Py_ssize_t wasted  # Work on lanes that had finished.
    Py_ssize_t n_swaps
    uint16_t *swaps
    # When lanes finish one at a time: the iteration that the others wait at, and where they end.
    int64_t waiting_at
    Py_ssize_t waiting_stop

ctypedef struct Thread:
    Step *steps
    Progress *progress
    char **bases
    char *errors
    Py_ssize_t position  # Where to go on, or -1 between two tiles.
    Py_ssize_t tile_lanes, first, lanes  # The last two are those being run.
    int met  # The errors of this tile, until the thread `blames` each instruction.
    bint blames


cdef void _marks_loop(const Tile *tile) noexcept nogil:
    pass


add_routine("loop_enter", _marks_loop, "1", (8, 1))
add_routine("loop_repeat", _marks_loop, "1", (8, 1))
for _size in (1, 2, 4, 8):
    add_routine(f"loop_keep_{_size}", _marks_loop, "", (_size,))

_KINDS = {"loop_enter": ENTER, "loop_repeat": REPEAT}
_KINDS.update({f"loop_keep_{_size}": KEEP for _size in (1, 2, 4, 8)})

ctypedef fused word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline void _swap_words(
    word *data, const View *view, const uint16_t *pairs, Py_ssize_t count, Py_ssize_t step
) noexcept nogil:
    cdef Py_ssize_t i, pair
    cdef word *a
    cdef word *b
    for i in range(view.length):
        for pair in range(count):
            a = <word *>(<char *>data + i * view.step + pairs[step * pair] * view.lane)
            b = <word *>(<char *>data + i * view.step + pairs[step * pair + 1] * view.lane)
            a[0], b[0] = b[0], a[0]


cdef inline Py_ssize_t _count_set(const uint8_t *flags, Py_ssize_t count) noexcept nogil:
    cdef uint16_t total = 0
    cdef Py_ssize_t i
    for i in range(count):
        total += flags[i] != 0
    return total


@cython.final
cdef class LoopRun:
    """Runs the program of `run`, which has loops, on the tiles that `run` lays out."""

    cdef Run run
    cdef bytearray storage
    cdef Loop *loops
    cdef Py_ssize_t *loop_at  # For each instruction that marks a loop, which.
    cdef uint8_t *kinds
    cdef Py_ssize_t size, n_loops, n_tiles, next_tile

    def __cinit__(self, Run run not None):
        self.run, self.size = run, run.program.size
        if run.n_chunks != 1 or run.tile_lanes > UINT16_MAX:
            raise ValueError("a program with loops needs narrow tiles of whole lanes")
        self.n_tiles = run.walker.rows * run.tiles_per_row
        self.storage = bytearray((self.size + 1) * (sizeof(Loop) + sizeof(Py_ssize_t) + 1))
        self.loops = <Loop *><char *>self.storage
        self.loop_at = <Py_ssize_t *>(self.loops + self.size + 1)
        self.kinds = <uint8_t *>(self.loop_at + self.size + 1)
        self._find_loops()

    cdef int _find_loops(self) except -1:
        cdef Py_ssize_t i, view, longest
        cdef const Bound *bound
        cdef Loop *loop
        open_loops = []
        for i in range(self.size):
            bound = self.run.code + i
            self.kinds[i] = _KINDS.get(self.run.program.routines[i].name, COMPUTE)
            if self.kinds[i] == ENTER:
                open_loops.append(self.n_loops)
                self.loops[self.n_loops].enter = i
                self.loops[self.n_loops].most = bound.param if bound.param >= 0 else INT64_MAX
                self.n_loops += 1
            if not open_loops:
                if self.kinds[i] != COMPUTE:
                    raise ValueError(f"instruction {i} is outside any loop")
                continue
            self.loop_at[i] = open_loops[len(open_loops) - 1]
            loop = self.loops + self.loop_at[i]
            longest = 1
            for view in range(bound.callee.n_views if bound.callee.elementwise else 1):
                longest = max(longest, bound.views[view].view.length)
            if self.kinds[i] == COMPUTE:
                loop.work += longest if bound.callee.elementwise else 2
            elif self.kinds[i] == KEEP:
                loop.keeps = loop.keeps or i
                loop.kept_elements += longest
            else:
                self._check_counter_and_flags(bound)
            if self.kinds[i] == REPEAT:
                loop.repeat, loop.keeps, loop.can_swap = i, loop.keeps or i, bound.param
                open_loops.pop()
                if open_loops:
                    self.loops[<Py_ssize_t>open_loops[len(open_loops) - 1]].work += 8 * loop.work
        if open_loops:
            raise ValueError("a loop has no end")
        self.kinds[self.size] = END
        return 0

    cdef int _check_counter_and_flags(self, const Bound *bound) except -1:
        if bound.views[1].view.lane != 1 and self.run.tile_lanes > 1:
            raise ValueError("the flags of a loop must lie side by side")
        return 0

    def finish(self, int n_threads):
        """Run every tile, and return each instruction's floating-point errors, or None if none."""
        n_threads = max(min(n_threads, self.n_tiles), 1)
        cdef Py_ssize_t own = round_up(
            sizeof(Thread) + (self.size + 1) * sizeof(Step)
            + self.n_loops * (sizeof(Progress) + 2 * self.run.tile_lanes * sizeof(uint16_t)),
            CACHE_LINE,
        )
        cdef Scratch scratch
        _owner = reserve_scratch(&scratch, n_threads, own + self.run.thread_bytes)
        cdef Py_ssize_t number, i, unfinished = 1
        for number in range(n_threads):
            self._prepare(scratch.data + number * scratch.stride, own)
        self.next_tile = 0
        while unfinished:
            PyErr_CheckSignals()
            unfinished = 0
            for number in prange(n_threads, nogil=True, schedule="static", num_threads=n_threads):
                unfinished += self._work(<Thread *>(scratch.data + number * scratch.stride))

        errors = bytearray(self.size)
        for number in range(n_threads):
            for i in range(self.size):
                errors[i] |= (<Thread *>(scratch.data + number * scratch.stride)).errors[i]
        return bytes(errors) if any(errors) else None

    cdef void _prepare(self, char *memory, Py_ssize_t own) noexcept:
        cdef Thread *thread = <Thread *>memory
        cdef Py_ssize_t i
        memset(memory, 0, own + self.run.scratch_offset)
        thread.steps = <Step *>(thread + 1)
        thread.progress = <Progress *>(thread.steps + self.size + 1)
        for i in range(self.n_loops):
            thread.progress[i].swaps = (
                <uint16_t *>(thread.progress + self.n_loops) + 2 * i * self.run.tile_lanes
            )
        thread.bases, thread.errors = <char **>(memory + own), memory + own + self.run.errors_offset
        thread.bases[self.run.walker.count] = memory + own + self.run.scratch_offset
        thread.position = -1

    cdef bint _work(self, Thread *thread) noexcept nogil:
        """Run tiles for one slice of time, and return whether any is left."""
        cdef Py_ssize_t budget = WORK_PER_SLICE
        take_float_errors()
        while budget > 0:
            if thread.position < 0 and not self._take_tile(thread):
                return False
            budget = self._run(thread, budget)
            thread.met |= take_float_errors()
            if self.kinds[thread.position] != END:
                break
            thread.position = -1
            # Reading the CPU's error flags is slow. Once a tile has set one, it is run again, and
            # this thread reads them after each instruction from then on.
            if thread.met and not thread.blames:
                thread.blames, thread.position = True, 0
                self._bind(thread, 0, self.size, 0, thread.tile_lanes)
            budget -= self.size * (BIND_COST + thread.tile_lanes)
        return True

    cdef bint _take_tile(self, Thread *thread) noexcept nogil:
        cdef Py_ssize_t number = claim_next(&self.next_tile), i
        if number >= self.n_tiles:
            return False
        cdef Py_ssize_t row = number // self.run.tiles_per_row
        cdef Py_ssize_t first = number % self.run.tiles_per_row * self.run.tile_lanes
        cdef const Operand *array = self.run.walker.operands
        for i in range(self.run.walker.count):
            thread.bases[i] = (
                array[i].data + row_offset(self.run.walker, i, row) + first * array[i].lane
            )
        thread.tile_lanes = min(self.run.tile_lanes, self.run.walker.width - first)
        thread.position = 0
        self._bind(thread, 0, self.size, 0, thread.tile_lanes)
        return True

    cdef void _bind(
        self, Thread *thread, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first, Py_ssize_t lanes
    ) noexcept nogil:
        """Make the instructions from `start` to `stop` run on `lanes` lanes from `first` on."""
        cdef const Bound *bound
        cdef Tile *tile
        cdef View *view
        cdef Py_ssize_t i, v
        cdef bint is_row
        thread.first, thread.lanes = first, lanes
        for i in range(start, stop):
            bound, tile = self.run.code + i, &thread.steps[i].tile
            tile.lanes, tile.param = lanes if bound.views[0].view.lane else 1, bound.param
            is_row = bound.callee.elementwise and bound.views[0].view.length == 1
            for v in range(bound.callee.n_views):
                view = &tile.views[v]
                view[0] = bound.views[v].view
                view.data = (
                    thread.bases[bound.views[v].base] + <Py_ssize_t>view.data + first * view.lane
                )
                if is_row:  # One number in each lane: to the kernel, one lane of many.
                    view.step, view.lane, view.length = view.lane, 0, tile.lanes
            if is_row:
                tile.lanes = 1
            thread.steps[i].kernel = NULL
            if self.kinds[i] == COMPUTE and (is_row or not bound.callee.elementwise):
                thread.steps[i].kernel = NULL if thread.blames else bound.callee.kernel

    cdef Py_ssize_t _run(self, Thread *thread, Py_ssize_t budget) noexcept nogil:
        """Go on with the tile until it is done or `budget` is spent. Returns what is left."""
        cdef const Step *step = thread.steps + thread.position
        cdef const Loop *loop
        cdef Progress *progress
        cdef Py_ssize_t i
        while budget > 0:
            while step.kernel != NULL:
                step.kernel(&step.tile)
                step += 1
            i = step - thread.steps
            if self.kinds[i] == COMPUTE:
                self._compute(thread, i)
                step += 1
                continue
            if self.kinds[i] == END:
                break
            loop, progress = self.loops + self.loop_at[i], thread.progress + self.loop_at[i]
            if self.kinds[i] == ENTER:
                progress.first, progress.lanes = thread.first, thread.lanes
                progress.iteration = progress.wasted = progress.n_swaps = progress.waiting_stop = 0
            else:
                progress.iteration += 1
                budget -= loop.work * thread.lanes + CALL_COST * (loop.keeps - loop.enter)
            if self._goes_on(thread, loop, progress) or self._next_waiting(thread, loop, progress):
                (<int64_t *>thread.steps[loop.enter].tile.views[0].data)[0] = progress.iteration
                step = thread.steps + loop.enter + 1
            else:
                self._leave(thread, loop, progress)
                step = thread.steps + loop.repeat + 1
        thread.position = step - thread.steps
        return budget

    cdef void _compute(self, Thread *thread, Py_ssize_t i) noexcept nogil:
        cdef const Bound *bound = self.run.code + i
        cdef Tile tile = thread.steps[i].tile
        if bound.callee.kernel == NULL:  # One of NumPy's loops, which may clear the flags.
            thread.met |= take_float_errors()
        if bound.callee.elementwise:
            call_elementwise(&bound.callee, &tile)
        else:
            bound.callee.kernel(&tile)
        if thread.blames:
            thread.errors[i] |= take_float_errors()

    cdef inline uint8_t *_active(self, Thread *thread, const Loop *loop) noexcept nogil:
        return <uint8_t *>thread.steps[loop.enter].tile.views[1].data

    cdef inline bint _goes_on(
        self, Thread *thread, const Loop *loop, Progress *progress
    ) noexcept nogil:
        """Whether any lane being run is active. Drops the others once that would have paid."""
        if progress.iteration >= loop.most:
            return False
        cdef Py_ssize_t lanes = thread.lanes, active = _count_set(self._active(thread, loop), lanes)
        if active == lanes or active == 0:
            return active
        progress.wasted += (lanes - active) * loop.work
        cdef Py_ssize_t steps = loop.keeps - loop.enter, moved = min(active, lanes - active)
        cdef Py_ssize_t swapping = moved * loop.kept_elements * SWAP_COST + steps * BIND_COST
        if loop.can_swap and 8 * active <= 7 * lanes and progress.wasted > swapping:
            self._gather_active(thread, loop, progress, active)
        elif active * (loop.work + CALL_COST * steps) < lanes * loop.work:
            if progress.wasted > active * steps * BIND_COST + loop.can_swap * swapping:
                progress.waiting_at = progress.iteration
                progress.waiting_stop = thread.first + lanes
                thread.lanes = 0
                return False
        return True

    cdef void _gather_active(
        self, Thread *thread, const Loop *loop, Progress *progress, Py_ssize_t active
    ) noexcept nogil:
        """Swap the `active` lanes to the front, and run those alone."""
        cdef const uint8_t *flags = self._active(thread, loop)
        cdef uint16_t *pairs = progress.swaps + 2 * progress.n_swaps
        cdef Py_ssize_t lane, holes = 0, found = 0
        for lane in range(active):
            pairs[2 * holes] = lane
            holes += not flags[lane]
        for lane in range(active, thread.lanes):
            if flags[lane]:
                pairs[2 * found + 1] = lane
                found += 1
        self._swap(thread, loop, pairs, holes, 2)
        progress.n_swaps += holes
        progress.wasted = 0
        self._bind(thread, loop.enter, loop.keeps, thread.first, active)

    cdef void _swap(
        self, Thread *thread, const Loop *loop, uint16_t *pairs, Py_ssize_t count, Py_ssize_t step
    ) noexcept nogil:
        cdef const View *view
        cdef Py_ssize_t i, size
        for i in range(loop.keeps, loop.repeat):
            view, size = &thread.steps[i].tile.views[0], self.run.code[i].callee.itemsizes[0]
            if view.lane == 0:
                continue
            if size == 1:
                _swap_words(<uint8_t *>view.data, view, pairs, count, step)
            elif size == 2:
                _swap_words(<uint16_t *>view.data, view, pairs, count, step)
            elif size == 4:
                _swap_words(<uint32_t *>view.data, view, pairs, count, step)
            else:
                _swap_words(<uint64_t *>view.data, view, pairs, count, step)

    cdef bint _next_waiting(
        self, Thread *thread, const Loop *loop, Progress *progress
    ) noexcept nogil:
        """Run the next active lane on its own, if lanes are finishing one at a time."""
        cdef const uint8_t *flags = self._active(thread, loop)
        cdef Py_ssize_t lane
        for lane in range(thread.first + thread.lanes, progress.waiting_stop):
            if flags[lane - thread.first]:
                progress.iteration = progress.waiting_at
                self._bind(thread, loop.enter, loop.keeps, lane, 1)
                return True
        return False

    cdef void _leave(self, Thread *thread, const Loop *loop, Progress *progress) noexcept nogil:
        """Put the lanes back as they entered."""
        cdef Py_ssize_t count = progress.n_swaps
        if count:
            self._swap(thread, loop, progress.swaps + 2 * (count - 1), count, -2)
        if thread.lanes != progress.lanes:
            self._bind(thread, loop.enter, loop.keeps, progress.first, progress.lanes)
