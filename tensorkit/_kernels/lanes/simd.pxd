cdef extern from "lanes/kernel.h":
    enum:
        MAX_VIEWS
        MAX_FAMILIES

    ctypedef struct View "view":
        char *data
        Py_ssize_t lane, step, length

    ctypedef struct Tile "tile":
        Py_ssize_t lanes, param
        View views[MAX_VIEWS]

    ctypedef void (*lane_kernel)(const Tile *) noexcept nogil

    void prefetch(const void *at, Py_ssize_t offset, int n_bytes) noexcept nogil

    ctypedef struct kernel_entry:
        const char *name
        lane_kernel run
        const char *lengths
        unsigned char itemsizes[MAX_VIEWS]

cdef extern from "lanes/chains.h":
    enum:
        MAX_LINKS, MAX_SPILLS, MAX_SUMS
        N_LINK_KINDS, LINK_store, LINK_sum, LINK_terms
        IN_VIEW, PAST_CACHE, IN_PIECE

    const char *const link_names[]

    ctypedef struct ChainLink "chain_link":
        int kind, home
        Py_ssize_t param
        lane_kernel sum
        View operand

    ctypedef struct ChainTile "chain":
        Py_ssize_t lanes, length
        int across, n_links
        ChainLink links[MAX_LINKS]

    ctypedef int (*chain_kernel)(const ChainTile *) noexcept nogil

cdef chain_kernel chain_kernel_for(Py_ssize_t itemsize) noexcept nogil
cdef const kernel_entry *kernel_family(int family) noexcept nogil
cdef void numpy_argsort(const Tile *tile) noexcept nogil
