"""The task runner: threads, their scratch, and the slices between which Ctrl-C is noticed."""

from cython.parallel cimport prange, threadid

from tensorkit._kernels.memory cimport new_bytes


cdef object reserve_scratch(Scratch *scratch, int n_threads, Py_ssize_t n_bytes):
    """Give each thread `n_bytes` of whole cache lines, which last while the result is held."""
    scratch.stride = round_up(n_bytes, CACHE_LINE)
    if n_bytes <= STACK_SCRATCH and scratch.stride * n_threads <= STACK_SCRATCH:
        scratch.data = scratch.stack + -<size_t>scratch.stack % CACHE_LINE
        return None
    owner = new_bytes(<object>n_threads * scratch.stride)  # As Python ints, which cannot wrap.
    scratch.data = owner.data
    return owner


cdef int run_tasks(Tasks tasks, int n_threads) except -1:
    cdef Slices slices = slices_of(tasks.count, tasks.work / max(tasks.count, 1), n_threads)
    cdef Py_ssize_t first, claim = slices.claim
    cdef Scratch scratch
    _owner = reserve_scratch(&scratch, slices.n_threads, tasks.scratch_bytes)
    while next_slice(&slices):
        if slices.n_threads == 1:  # Entering OpenMP takes longer than a small product.
            with nogil:
                tasks.run(tasks.job, whole_slice(&slices), 0, scratch.data)
            continue
        for first in prange(
            slices.start, slices.stop, claim,
            nogil=True, schedule="dynamic", num_threads=slices.n_threads,
        ):
            tasks.run(
                tasks.job, claimed(&slices, first), threadid(),
                scratch.data + threadid() * scratch.stride,
            )
    return 0


def call_in_slices(kernel, tuple args, Py_ssize_t count, double work, int n_threads):
    """Call ``kernel(*args, first, last, n_threads)`` on each slice of `count` tasks."""
    cdef Slices slices = slices_of(count, work / max(count, 1), n_threads)
    while next_slice(&slices):
        kernel(*args, slices.start, slices.stop, slices.n_threads)
