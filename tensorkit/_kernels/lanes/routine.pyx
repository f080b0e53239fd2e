"""What an instruction can call: a kernel of ours, or the inner loop of a ufunc."""

cimport cython
cimport numpy as cnp

from tensorkit._kernels.lanes.simd cimport kernel_entry, kernel_family, numpy_argsort

cnp.import_array()

cdef extern from "numpy/ufuncobject.h":
    ctypedef struct Ufunc "PyUFuncObject":
        int nin, nout, ntypes
        const char *types
        ufunc_loop *functions
        void **data


@cython.final
cdef class Routine:
    """Something to call on a tile, and what it needs of its views; see _simd/lanes/kernel.h."""

    @property
    def elementwise(self):
        return self.callee.elementwise


# Our own kernels, by name.
routines = {}


cdef Routine _new_routine(str name, str lengths, tuple itemsizes):
    cdef Routine routine = Routine.__new__(Routine)
    routine.name, routine.lengths, routine.itemsizes = name, lengths, itemsizes
    routine.callee.family = -1
    routine.callee.n_views, routine.callee.n_results = len(itemsizes), 1
    routine.callee.elementwise = lengths.startswith("e")
    for i, size in enumerate(itemsizes):
        routine.callee.itemsizes[i] = size
    return routine


cdef int add_routine(str name, lane_kernel kernel, str lengths, tuple itemsizes) except -1:
    """Offer a kernel that is written in Cython."""
    cdef Routine routine = _new_routine(name, lengths, itemsizes)
    routine.callee.kernel = kernel
    routines[name] = routine
    return 0


cdef int _list_simd_kernels() except -1:
    cdef const kernel_entry *entry
    cdef Routine routine
    cdef int family = 0
    while kernel_family(family) != NULL:
        entry = kernel_family(family)
        while entry.name != NULL:
            lengths = entry.lengths.decode()
            itemsizes = tuple([entry.itemsizes[i] for i in range(len(lengths) + 1)])
            routine = _new_routine(entry.name.decode(), lengths, itemsizes)
            routine.callee.family = family
            routine.callee.position = entry - kernel_family(family)
            routines[routine.name] = routine
            entry += 1
        family += 1
    return 0


_list_simd_kernels()
for _size in (1, 2, 4, 8):
    add_routine(f"numpy_argsort_{_size}", numpy_argsort, "=", (8, _size))


def borrow_loop(cnp.ufunc ufunc not None, tuple dtypes):
    """The loop of `ufunc` for operands and then results of `dtypes`, or None if it has none."""
    cdef Ufunc *found = <Ufunc *>ufunc
    cdef int count = found.nin + found.nout, loop, i
    if count > MAX_VIEWS or count != len(dtypes) or ufunc.signature is not None:
        return None
    for loop in range(found.ntypes):
        offered = [cnp.PyArray_DescrFromType(found.types[loop * count + i]) for i in range(count)]
        if tuple(offered) == dtypes and found.functions[loop] != NULL:
            break
    else:
        return None
    itemsizes = tuple([dtype.itemsize for dtype in dtypes[found.nin :] + dtypes[: found.nin]])
    cdef Routine routine = _new_routine(
        ufunc.__name__, "=" * (found.nout - 1) + "e" * found.nin, itemsizes
    )
    routine.callee.elementwise = True
    routine.callee.n_results = found.nout
    routine.callee.loop = found.functions[loop]
    routine.callee.loop_data = found.data[loop] if found.data != NULL else NULL
    routine.owner = ufunc
    return routine
