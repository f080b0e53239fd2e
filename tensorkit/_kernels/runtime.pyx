"""What the kernels know of the machine: its instruction set, its caches and OpenMP."""

cdef extern from "isa.h":
    const char *isa_names[]
    int count_supported_isas()

cdef extern from *:
    """
    #include <unistd.h>
    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #define pause_openmp() omp_pause_resource_all(omp_pause_soft)
    #else
    #define HAS_OPENMP 0
    #define omp_get_max_threads() 1
    #define pause_openmp() 0
    #endif
    #ifdef _SC_LEVEL1_DCACHE_SIZE
    #define reported_cache(level) sysconf( \
        level == 1 ? _SC_LEVEL1_DCACHE_SIZE \
        : level == 2 ? _SC_LEVEL2_CACHE_SIZE : _SC_LEVEL3_CACHE_SIZE)
    #else
    #define reported_cache(level) 0
    #endif
    """
    bint HAS_OPENMP
    int omp_get_max_threads()
    int pause_openmp()
    long reported_cache(int level)

has_openmp = HAS_OPENMP
supported_isas = tuple([isa_names[i].decode() for i in range(count_supported_isas())])

# Bytes of L1 data, L2 and L3 cache; typical sizes where the system does not say.
cache_sizes = tuple([
    max(reported_cache(level), 0) or typical
    for level, typical in ((1, 32 << 10), (2, 512 << 10), (3, 8 << 20))
])
L1_BYTES, L2_BYTES = cache_sizes[0], min(max(cache_sizes[1], 256 << 10), 2 << 20)

cdef int _isa = count_supported_isas() - 1


cdef int active_isa() noexcept nogil:
    return _isa


def get_isa():
    return supported_isas[_isa]


def set_isa(name):
    """Switch every family of kernels to one instruction set. No kernel may be running."""
    global _isa
    if name not in supported_isas:
        raise ValueError(
            f"instruction set {name!r} is not available; choose from {', '.join(supported_isas)}"
        )
    _isa = supported_isas.index(name)


def openmp_thread_limit():
    return omp_get_max_threads()


def stop_idle_threads():
    """End the calling thread's OpenMP workers; the next kernel starts new ones."""
    pause_openmp()
