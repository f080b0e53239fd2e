"""The micro-kernels of _simd/lanes, which are linked here, and the NumPy sorts that they use."""

cimport numpy as cnp

from tensorkit._kernels.runtime cimport active_isa

cnp.import_array()

cdef extern from "lanes/kernel.h":
    """
    DECLARE_ISA_TABLES(lanes)
    """
    ctypedef struct lanes_table:
        const kernel_entry *families[MAX_FAMILIES]

    const lanes_table *const lanes_tables[]

cdef extern from "lanes/chains.h":
    """
    DECLARE_ISA_TABLES(chains)
    """
    ctypedef struct chains_table:
        chain_kernel of_f32, of_f64

    const chains_table *const chains_tables[]

ctypedef int (*sort_function)(void *, cnp.npy_intp, void *) noexcept nogil
ctypedef int (*argsort_function)(void *, cnp.npy_intp *, cnp.npy_intp, void *) noexcept nogil

cdef extern from "lanes/order.h":
    """
    numpy_sorts numpy_f32, numpy_f64, numpy_i32, numpy_i64, numpy_u64;
    """
    enum:
        LONGEST_NETWORK
        ASCENDING, DESCENDING, TIES_AS_NUMPY
        RANK_AVERAGE, RANK_MIN, RANK_MAX, RANK_DENSE, RANK_ORDINAL

    ctypedef struct numpy_sorts:
        sort_function sort
        argsort_function argsort

    numpy_sorts numpy_f32, numpy_f64, numpy_i32, numpy_i64, numpy_u64

cdef extern from "numpy/ndarrayobject.h":
    ctypedef struct PyArray_ArrFuncs:
        sort_function sort[3]
        argsort_function argsort[3]

    PyArray_ArrFuncs *PyDataType_GetArrFuncs(cnp.dtype)

longest_network = LONGEST_NETWORK

# What a chain is made of, and its limits; see _simd/lanes/chains.h.
link_kinds = {link_names[kind].decode(): kind for kind in range(N_LINK_KINDS)}
link_homes = {"view": IN_VIEW, "past cache": PAST_CACHE, "piece": IN_PIECE}
chain_limits = {"links": MAX_LINKS, "spills": MAX_SPILLS, "sums": MAX_SUMS}

# What an argsort kernel can store, and its parameter for that.
orderings = {
    "ascending": ASCENDING,
    "descending": DESCENDING,
    "ties as NumPy": TIES_AS_NUMPY,
    "average": RANK_AVERAGE,
    "min": RANK_MIN,
    "max": RANK_MAX,
    "dense": RANK_DENSE,
    "ordinal": RANK_ORDINAL,
}

cdef numpy_sorts _sorts_by_type[cnp.NPY_NTYPES_LEGACY]
cdef Py_ssize_t _itemsizes[cnp.NPY_NTYPES_LEGACY]


cdef const kernel_entry *kernel_family(int family) noexcept nogil:
    """The active instruction set's kernels of one family, or NULL past the last family."""
    return lanes_tables[active_isa()].families[family] if family < MAX_FAMILIES else NULL


cdef chain_kernel chain_kernel_for(Py_ssize_t itemsize) noexcept nogil:
    cdef const chains_table *table = chains_tables[active_isa()]
    return table.of_f32 if itemsize == 4 else table.of_f64


cdef int _look_up_sorts() except -1:
    global numpy_f32, numpy_f64, numpy_i32, numpy_i64, numpy_u64
    cdef const PyArray_ArrFuncs *functions
    cdef int number
    for number in range(<int>cnp.NPY_NTYPES_LEGACY):
        dtype = cnp.PyArray_DescrFromType(number)
        functions, _itemsizes[number] = PyDataType_GetArrFuncs(dtype), dtype.itemsize
        _sorts_by_type[number].sort = functions.sort[<int>cnp.NPY_QUICKSORT]
        _sorts_by_type[number].argsort = functions.argsort[<int>cnp.NPY_QUICKSORT]
    numpy_f32 = _sorts_by_type[<int>cnp.NPY_FLOAT32]
    numpy_f64 = _sorts_by_type[<int>cnp.NPY_FLOAT64]
    numpy_i32 = _sorts_by_type[<int>cnp.NPY_INT32]
    numpy_i64 = _sorts_by_type[<int>cnp.NPY_INT64]
    numpy_u64 = _sorts_by_type[<int>cnp.NPY_UINT64]
    return 0


_look_up_sorts()


cdef void numpy_argsort(const Tile *tile) noexcept nogil:
    """`param` is the keys' type number. Lanes that are not contiguous and real are left alone."""
    cdef const View *out = &tile.views[0]
    cdef const View *keys = &tile.views[1]
    cdef cnp.npy_intp *order
    cdef Py_ssize_t lane, i
    if not (cnp.NPY_BOOL <= tile.param <= cnp.NPY_DOUBLE or tile.param == cnp.NPY_FLOAT16):
        return
    if out.length > 1 and (out.step != sizeof(cnp.npy_intp) or keys.step != _itemsizes[tile.param]):
        return
    cdef argsort_function argsort = _sorts_by_type[tile.param].argsort
    for lane in range(tile.lanes):
        order = <cnp.npy_intp *>(out.data + lane * out.lane)
        for i in range(out.length):
            order[i] = i
        if out.length > 1:
            argsort(keys.data + lane * keys.lane, order, out.length, NULL)
