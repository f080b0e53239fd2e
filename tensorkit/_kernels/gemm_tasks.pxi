# Sharing independent tasks among threads, and cutting a range into tasks.

cdef enum:
    CACHE_LINE = 64
    AMPLE_TASKS = 8  # For each thread, so that none waits long for the last.
    STACK_SCRATCH = 16 << 10
    # Work is counted as `threads_for` counts it, in elements streamed.
    WORK_PER_CLAIM = 1 << 14  # Dwarfs the cost of claiming it.
    WORK_PER_SLICE = 1 << 30  # For each thread, between two checks for Ctrl-C.

ctypedef struct Span:
    Py_ssize_t start, size

ctypedef void (*task_runner)(const void *job, Span tasks, int thread, char *scratch) noexcept nogil

ctypedef struct Tasks:
    task_runner run
    const void *job
    Py_ssize_t count, scratch_bytes  # Each thread has its own scratch.
    double work  # Of all the tasks.

cdef Py_ssize_t L1_BYTES = cache_sizes[0]
cdef Py_ssize_t L2_BYTES = min(max(cache_sizes[1], 256 << 10), 2 << 20)


cdef inline Py_ssize_t _ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t _round_up(Py_ssize_t a, Py_ssize_t unit) noexcept nogil:
    return _ceil_div(a, unit) * unit


cdef inline Py_ssize_t _magnitude(Py_ssize_t a) noexcept nogil:
    return -a if a < 0 else a


cdef inline Py_ssize_t _spread(Py_ssize_t n_bytes) noexcept nogil:
    """A stride for rows of `n_bytes`: an odd number of cache lines, so they use every cache set."""
    return _round_up(n_bytes, CACHE_LINE) | CACHE_LINE


cdef inline Span _share(
    Py_ssize_t total, Py_ssize_t unit, Py_ssize_t parts, Py_ssize_t part
) noexcept nogil:
    """One of the nearly equal `parts` of ``range(total)``, which is cut at multiples of `unit`."""
    if parts == 1:
        return Span(0, total)
    cdef Py_ssize_t units = _ceil_div(total, unit)
    cdef Py_ssize_t each = units // parts, longer = units % parts
    cdef Py_ssize_t start = (part * each + min(part, longer)) * unit
    return Span(start, min((each + (part < longer)) * unit, total - start))


cdef inline Span _take_share(
    Py_ssize_t *task, Py_ssize_t total, Py_ssize_t unit, Py_ssize_t parts
) noexcept nogil:
    """The `_share` that the last digit of `task`, in base `parts`, names. Removes that digit."""
    cdef Py_ssize_t part = task[0] % parts
    task[0] //= parts
    return _share(total, unit, parts, part)


cdef inline int _thread_count(threads_for, double work) except -1:
    return threads_for(<Py_ssize_t>min(work, 1e18))


cdef cnp.ndarray _new_bytes(cnp.npy_intp size):
    return new_array(1, &size, cnp.PyArray_DescrFromType(cnp.NPY_UINT8))


cdef void _run_slice(
    const Tasks *tasks, Span span, Py_ssize_t claim, char *scratch, int n_threads
) noexcept nogil:
    cdef Py_ssize_t i
    for i in prange(_ceil_div(span.size, claim), schedule="dynamic", num_threads=n_threads):
        tasks.run(
            tasks.job,
            Span(span.start + i * claim, min(claim, span.size - i * claim)),
            threadid(),
            scratch + threadid() * tasks.scratch_bytes,
        )


cdef int _run_tasks(Tasks tasks, int n_threads) except -1:
    cdef char stack[STACK_SCRATCH + CACHE_LINE]
    cdef char *scratch = stack + -<size_t>stack % CACHE_LINE
    n_threads = min(n_threads, tasks.count)
    tasks.scratch_bytes = _round_up(tasks.scratch_bytes, CACHE_LINE)
    if tasks.scratch_bytes * n_threads > STACK_SCRATCH:
        heap = _new_bytes(tasks.scratch_bytes * n_threads)
        scratch = heap.data

    cdef double task_work = tasks.work / tasks.count + 1
    cdef Py_ssize_t claim = <Py_ssize_t>(WORK_PER_CLAIM / task_work) + 1
    cdef Py_ssize_t per_slice = (<Py_ssize_t>(WORK_PER_SLICE / task_work) + 1) * n_threads
    cdef Span span = Span(0, 0)
    while span.start < tasks.count:
        if span.start:
            PyErr_CheckSignals()
        span.size = min(per_slice, tasks.count - span.start)
        with nogil:
            if n_threads == 1:
                tasks.run(tasks.job, span, 0, scratch)
            else:
                _run_slice(&tasks, span, claim, scratch, n_threads)
        span.start += span.size
    return 0
