# A job is `count` independent tasks. Its work is counted in elements streamed, as `threads_for`
# counts it. A kernel either hands a function to `run_tasks`, or writes the same loop itself:
#
#     while next_slice(&slices):
#         for task in prange(slices.start, slices.stop, nogil=True, num_threads=slices.n_threads):

from cpython.exc cimport PyErr_CheckSignals

cdef enum:
    CACHE_LINE = 64
    AMPLE_TASKS = 8  # For each thread, so that none waits long for the last.
    STACK_SCRATCH = 16 << 10
    WORK_PER_CLAIM = 1 << 14  # A thread takes this much at a time, which dwarfs the cost of asking.
    WORK_PER_SLICE = 1 << 30  # For each thread, between two checks for Ctrl-C.

ctypedef struct Span:
    Py_ssize_t start, size

ctypedef struct Slices:
    Py_ssize_t start, stop  # The tasks of the current slice.
    Py_ssize_t count, per_slice, claim
    int n_threads

ctypedef struct Scratch:  # Thread `t` owns `stride` bytes from ``data + t * stride``.
    char *data
    Py_ssize_t stride
    char stack[STACK_SCRATCH + CACHE_LINE]

ctypedef void (*task_runner)(const void *job, Span tasks, int thread, char *scratch) noexcept nogil

ctypedef struct Tasks:
    task_runner run
    const void *job
    Py_ssize_t count, scratch_bytes
    double work

cdef object reserve_scratch(Scratch *scratch, int n_threads, Py_ssize_t n_bytes)
cdef int run_tasks(Tasks tasks, int n_threads) except -1


cdef inline int thread_count(threads_for, double work) except -1:
    return threads_for(<Py_ssize_t>min(work, 1e18))


cdef inline Slices slices_of(Py_ssize_t count, double task_work, int n_threads) noexcept:
    n_threads = max(min(n_threads, count), 1)
    cdef Py_ssize_t per_thread = <Py_ssize_t>(WORK_PER_SLICE / (task_work + 1)) + 1
    cdef Py_ssize_t claim = <Py_ssize_t>(WORK_PER_CLAIM / (task_work + 1)) + 1
    return Slices(0, 0, count, per_thread * n_threads, claim, n_threads)


cdef inline bint next_slice(Slices *slices) except -1:
    """Move on, unless all tasks are done. Between two slices, Python handles its signals."""
    if 0 < slices.stop < slices.count:
        PyErr_CheckSignals()
    slices.start, slices.stop = slices.stop, min(slices.stop + slices.per_slice, slices.count)
    return slices.start < slices.stop


cdef inline Span whole_slice(const Slices *slices) noexcept nogil:
    return Span(slices.start, slices.stop - slices.start)


cdef inline Span claimed(const Slices *slices, Py_ssize_t first) noexcept nogil:
    return Span(first, min(slices.claim, slices.stop - first))


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t round_up(Py_ssize_t a, Py_ssize_t unit) noexcept nogil:
    return ceil_div(a, unit) * unit


cdef inline Py_ssize_t spread(Py_ssize_t n_bytes) noexcept nogil:
    """A stride for rows of `n_bytes`: an odd number of cache lines, so they use every cache set."""
    return round_up(n_bytes, CACHE_LINE) | CACHE_LINE


cdef inline Span share(
    Py_ssize_t total, Py_ssize_t unit, Py_ssize_t parts, Py_ssize_t part
) noexcept nogil:
    """One of the nearly equal `parts` of ``range(total)``, which is cut at multiples of `unit`."""
    if parts == 1:
        return Span(0, total)
    cdef Py_ssize_t units = ceil_div(total, unit)
    cdef Py_ssize_t each = units // parts, longer = units % parts
    cdef Py_ssize_t start = (part * each + min(part, longer)) * unit
    return Span(start, min((each + (part < longer)) * unit, total - start))


cdef inline Span take_share(
    Py_ssize_t *task, Py_ssize_t total, Py_ssize_t unit, Py_ssize_t parts
) noexcept nogil:
    """The `share` that the last digit of `task`, in base `parts`, names. Removes that digit."""
    cdef Py_ssize_t part = task[0] % parts
    task[0] //= parts
    return share(total, unit, parts, part)
