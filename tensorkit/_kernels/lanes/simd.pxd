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

    ctypedef struct kernel_entry:
        const char *name
        lane_kernel run
        const char *lengths
        unsigned char itemsizes[MAX_VIEWS]

cdef const kernel_entry *kernel_family(int family) noexcept nogil
cdef void numpy_argsort(const Tile *tile) noexcept nogil
