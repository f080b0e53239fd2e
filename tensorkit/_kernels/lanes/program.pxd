cimport cython

from tensorkit._kernels.lanes.routine cimport Callee, Routine
from tensorkit._kernels.lanes.simd cimport MAX_LINKS, MAX_VIEWS

cpdef enum Chunking:
    WHOLE  # The same elements for every chunk of a lane.
    STREAMED  # The elements of the current chunk.
    PER_CHUNK  # One element for each chunk.

# Elements `start`, `start + step`, ... of each lane of a buffer.
ctypedef struct Place:
    Py_ssize_t operand  # Which array is the buffer, or -1 for the scratch `slot`.
    Py_ssize_t slot
    Py_ssize_t extent, itemsize
    bint across  # In scratch: whether neighbouring lanes, not elements, are contiguous.
    bint shared  # In scratch: whether all the lanes of a tile have the same elements.
    Py_ssize_t start, step, length
    Chunking chunking

ctypedef struct Link:  # Of a chain. Its operand is a place of one of the chain's instructions.
    int kind, home, instruction, view

# A faster way to run the instructions up to `stop`; see _simd/lanes/chains.h.
ctypedef struct Chain:
    Py_ssize_t stop, itemsize
    bint across
    int n_links
    Link links[MAX_LINKS]

ctypedef struct Instruction:
    const Chain *chain  # That starts here, or NULL.
    Callee callee
    Py_ssize_t param
    Place places[MAX_VIEWS]


@cython.final
cdef class Program:
    cdef bytearray storage, chain_storage
    cdef Instruction *code
    cdef Py_ssize_t size, n_inputs, n_operands
    cdef list routines
    cdef readonly tuple slots

    cdef int _read_chain(self, Chain *chain, tuple fields) except -1
    cdef str _chain_fault(self, const Chain *chain, Py_ssize_t start)
    cdef str _place_fault(self, const Instruction *instruction, Py_ssize_t view, Routine routine)
