"""Aligned arrays, and a bounded cache of freed buffers that spares large results their page faults.

Memory comes through NumPy's allocator hook (NEP 49), so results are ordinary arrays that own
their data. NumPy may call the hook without the GIL, hence the lock.
"""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_New
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from cpython.ref cimport Py_INCREF
from libc.stdio cimport FILE, fclose, fopen, fscanf
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memmove, strcpy
from posix.resource cimport RLIM_INFINITY, RLIMIT_AS, RLIMIT_DATA, getrlimit, rlimit
from posix.unistd cimport _SC_PAGESIZE, sysconf

import numpy as np

cnp.import_array()

cdef extern from "numpy/ndarraytypes.h":
    ctypedef struct PyDataMemAllocator:
        void *(*malloc)(void *, size_t) noexcept nogil
        void *(*calloc)(void *, size_t, size_t) noexcept nogil
        void *(*realloc)(void *, void *, size_t) noexcept nogil
        void (*free)(void *, void *, size_t) noexcept nogil

    ctypedef struct PyDataMem_Handler:
        char name[127]
        unsigned char version
        PyDataMemAllocator allocator

    object PyDataMem_SetHandler(object handler)
    object PyArray_Empty(int ndim, cnp.npy_intp *shape, cnp.dtype stolen, int fortran)

cdef extern from * nogil:
    """
    #include <sys/mman.h>
    #ifdef MADV_HUGEPAGE
    #define ask_for_huge_pages(start, size) madvise(start, size, MADV_HUGEPAGE)
    #else
    #define ask_for_huge_pages(start, size) 0
    #endif
    /* Tell AddressSanitizer of the padding around data, and of buffers that lie in the cache. */
    #if DEBUG_BUILD
    #include <sanitizer/asan_interface.h>
    #define forbid(start, size) ASAN_POISON_MEMORY_REGION(start, size)
    #define allow(start, size) ASAN_UNPOISON_MEMORY_REGION(start, size)
    #else
    #define forbid(start, size) (void)0
    #define allow(start, size) (void)0
    #endif
    """
    int ask_for_huge_pages(void *start, size_t size)
    void forbid(void *start, size_t size)
    void allow(void *start, size_t size)

ctypedef void (*fork_handler)() noexcept nogil

cdef extern from "<pthread.h>":
    int pthread_atfork(fork_handler before, fork_handler in_parent, fork_handler in_child)

cdef enum:
    ALIGNMENT = 64
    HUGE_PAGE = 2 << 20
    SMALLEST_CACHED = 64 << 10  # malloc already reuses anything smaller.
    CACHE_SLOTS = 64
    CACHE_BYTES = 512 << 20
    CACHE_SHARE = 8  # Under a memory limit, the cache keeps at most one part in this many.

cache_limit = CACHE_BYTES

ctypedef struct Header:  # Sits just before the data.
    void *block
    size_t capacity

cdef PyThread_type_lock _lock = PyThread_allocate_lock()
cdef void *_cached[CACHE_SLOTS]  # Oldest first.
cdef int _n_cached = 0
cdef size_t _cached_bytes = 0
cdef size_t _ceiling = CACHE_BYTES  # What the container allows the cache.
cdef size_t _budget = CACHE_BYTES  # What the process's own limits allowed too, when last read.


cdef inline Header *_header(void *data) noexcept nogil:
    return <Header *>data - 1


cdef void _lock_cache() noexcept nogil:
    PyThread_acquire_lock(_lock, WAIT_LOCK)


cdef void _unlock_cache() noexcept nogil:
    PyThread_release_lock(_lock)


pthread_atfork(_lock_cache, _unlock_cache, _unlock_cache)


cdef void *_allocate(size_t size, bint zeroed) noexcept nogil:
    cdef size_t alignment = HUGE_PAGE if size >= 2 * HUGE_PAGE else ALIGNMENT
    cdef size_t padded = size + sizeof(Header) + alignment
    cdef void *block = calloc(padded, 1) if zeroed else malloc(padded)
    if block == NULL:
        return _allocate(size, zeroed) if _empty_cache() else NULL
    cdef void *data = <void *>((<size_t>block + sizeof(Header) + alignment) & ~(alignment - 1))
    forbid(block, padded)
    allow(_header(data), sizeof(Header) + size)
    _header(data)[0] = Header(block, size)
    if alignment == HUGE_PAGE:
        ask_for_huge_pages(data, size)
    return data


cdef void *_remove(int slot) noexcept nogil:
    global _n_cached, _cached_bytes
    cdef void *data = _cached[slot]
    _n_cached -= 1
    _cached_bytes -= _header(data).capacity
    memmove(_cached + slot, _cached + slot + 1, (_n_cached - slot) * sizeof(void *))
    return data


cdef void _shrink_cache(size_t most_bytes, int most_slots) noexcept nogil:
    while _cached_bytes > most_bytes or _n_cached > most_slots:
        free(_header(_remove(0)).block)


cdef bint _empty_cache() noexcept nogil:
    """Return whether it held anything."""
    _lock_cache()
    cdef bint held = _n_cached > 0
    _shrink_cache(0, 0)
    _unlock_cache()
    return held


cdef size_t _room_under(int resource, const char *statm_field) noexcept nogil:
    """The bytes that a resource limit would leave if the cache were empty. 0 if that is unknown."""
    cdef rlimit limit
    cdef size_t pages = 0
    if getrlimit(resource, &limit) != 0 or limit.rlim_cur == RLIM_INFINITY:
        return <size_t>-1
    cdef FILE *statm = fopen("/proc/self/statm", "r")
    if statm == NULL:
        return 0
    cdef bint known = fscanf(statm, statm_field, &pages) == 1
    fclose(statm)
    cdef size_t allowed = limit.rlim_cur + _cached_bytes
    return allowed - min(pages * sysconf(_SC_PAGESIZE), allowed) if known else 0


cdef void _update_budget() noexcept nogil:
    """NumPy cannot empty our cache when it runs short, and a limit may be set at any time.

    This takes system calls, so it is done only where they are lost among page faults or copying.
    """
    global _budget
    cdef size_t address_space = _room_under(RLIMIT_AS, "%zu")
    cdef size_t data = _room_under(RLIMIT_DATA, "%*u %*u %*u %*u %*u %zu")
    _budget = min(_ceiling, min(address_space, data) // CACHE_SHARE)


cdef void *_reuse(size_t size) noexcept nogil:
    """Take the newest cached buffer that wastes at most an eighth, or make way for a new one."""
    cdef void *data = NULL
    cdef int slot
    _lock_cache()
    for slot in range(_n_cached - 1, -1, -1):
        if size <= _header(_cached[slot]).capacity <= size + size // 8:
            data = _remove(slot)
            allow(data, size)
            break
    else:
        _update_budget()
        _shrink_cache(_budget - min(size, _budget), CACHE_SLOTS)
    _unlock_cache()
    return data


cdef void *_malloc(void *context, size_t size) noexcept nogil:
    cdef void *data = _reuse(size) if size >= SMALLEST_CACHED else NULL
    return data if data != NULL else _allocate(size, False)


cdef void *_calloc(void *context, size_t count, size_t itemsize) noexcept nogil:
    return _allocate(count * itemsize, True)


cdef void *_realloc(void *context, void *old, size_t size) noexcept nogil:
    cdef void *data = _malloc(context, size)
    if data != NULL and old != NULL:
        allow(old, _header(old).capacity)
        memcpy(data, old, min(size, _header(old).capacity))
        _free(context, old, 0)
    return data


cdef void _free(void *context, void *data, size_t size) noexcept nogil:
    global _n_cached, _cached_bytes
    if data == NULL:
        return
    cdef size_t capacity = _header(data).capacity
    if capacity < SMALLEST_CACHED:
        free(_header(data).block)
        return
    _lock_cache()
    if capacity >= HUGE_PAGE:
        _update_budget()
    if capacity > _budget:
        _shrink_cache(_budget, CACHE_SLOTS)
        free(_header(data).block)
    else:
        forbid(data, capacity)
        _shrink_cache(_budget - capacity, CACHE_SLOTS - 1)
        _cached[_n_cached] = data
        _n_cached += 1
        _cached_bytes += capacity
    _unlock_cache()


cdef PyDataMem_Handler _handler
strcpy(_handler.name, b"tensorkit")
_handler.version = 1
_handler.allocator.malloc = _malloc
_handler.allocator.calloc = _calloc
_handler.allocator.realloc = _realloc
_handler.allocator.free = _free
cdef object _capsule = PyCapsule_New(&_handler, b"mem_handler", NULL)


cdef cnp.ndarray new_array(int ndim, cnp.npy_intp *shape, cnp.dtype dtype):
    previous = PyDataMem_SetHandler(_capsule)
    try:
        Py_INCREF(dtype)
        return PyArray_Empty(ndim, shape, dtype, False)
    finally:
        PyDataMem_SetHandler(previous)


cdef cnp.ndarray new_bytes(cnp.npy_intp count):
    return new_array(1, &count, cnp.PyArray_DescrFromType(cnp.NPY_UINT8))


def allocate_with(create, *args):
    """Call ``create(*args)``, with the arrays that it makes aligned and their memory cached."""
    previous = PyDataMem_SetHandler(_capsule)
    try:
        return create(*args)
    finally:
        PyDataMem_SetHandler(previous)


def empty(shape, dtype):
    """``np.empty``, on a 64-byte boundary. Kernels take their results and scratch from here."""
    return allocate_with(np.empty, shape, dtype)


def fit_cache_to(double container_bytes):
    """Keep the cache to its share of a container's memory limit, which may be infinite."""
    global _ceiling, _budget, cache_limit
    _ceiling = _budget = <size_t>min(container_bytes / CACHE_SHARE, <double>CACHE_BYTES)
    cache_limit = _ceiling


def cached_bytes():
    return _cached_bytes


def empty_cache():
    """Return the cache of freed buffers to the system."""
    _empty_cache()
