"""Lane programs, and the verifier that keeps each of their accesses inside its memory."""

cimport cython
from libc.stdint cimport INT32_MAX


@cython.final
cdef class Program:
    """Instructions for one tile of lanes, checked so that they cannot stray.

    Parameters
    ----------
    instructions : list of (Routine, param, places)
        A place is a tuple of the fields of `Place`. Results come first.
    slots : list of int
        The bytes per lane of each scratch slot.
    n_inputs, n_operands : int
        Of the arrays that it runs on, the first `n_inputs` are only read.
    """

    def __cinit__(self, list instructions, slots, Py_ssize_t n_inputs, Py_ssize_t n_operands):
        cdef Routine routine
        cdef Instruction *instruction
        cdef Py_ssize_t i, view
        self.slots = tuple(slots)
        self.size, self.n_inputs, self.n_operands = len(instructions), n_inputs, n_operands
        self.routines = []
        self.storage = bytearray(self.size * sizeof(Instruction))
        self.code = <Instruction *><char *>self.storage
        for i in range(self.size):
            instruction = self.code + i
            routine, instruction.param, places = instructions[i]
            if routine is None or len(places) != routine.callee.n_views:
                raise ValueError(f"instruction {i} has the wrong number of operands")
            self.routines.append(routine)
            instruction.callee = routine.callee
            for view in range(len(places)):
                _read_place(instruction.places + view, places[view])
                fault = self._place_fault(instruction, view, routine) or _length_fault(
                    instruction.places, view, routine.lengths
                )
                if fault:
                    raise ValueError(f"instruction {i} ({routine.name}), operand {view}: {fault}")

    cdef str _place_fault(self, const Instruction *instruction, Py_ssize_t view, Routine routine):
        cdef const Place *place = instruction.places + view
        cdef bint is_result = view < routine.callee.n_results
        if place.itemsize != routine.itemsizes[view]:
            return "wrong item size"
        if place.length < 1 or not 0 <= place.start < place.extent:
            return "empty, or starts outside its buffer"
        if not 0 <= place.start + <object>place.step * (place.length - 1) < place.extent:
            return "ends outside its buffer"
        if place.chunking and (place.start or place.step != 1 or place.length != place.extent):
            return "streamed in part"
        if place.operand >= 0:
            if place.operand >= self.n_operands or (is_result and place.operand < self.n_inputs):
                return "no such array to read or write"
        elif not 0 <= place.slot < len(self.slots):
            return "no such slot"
        elif <object>place.extent * place.itemsize > self.slots[place.slot]:
            return "larger than its slot"
        return None


cdef int _read_place(Place *place, tuple fields) except -1:
    (
        place.operand, place.slot, place.extent, place.itemsize, place.across, place.shared,
        place.start, place.step, place.length, place.chunking,
    ) = fields
    return 0


cdef inline bint _as_long(const Place *a, const Place *b) noexcept:
    return a.length == b.length and (a.chunking == STREAMED) == (b.chunking == STREAMED)


cdef str _length_fault(const Place *places, Py_ssize_t view, str lengths):
    if view == 0:
        return None
    cdef const Place *place = places + view
    cdef const Place *before = place - 1
    cdef Py_UCS4 rule = lengths[view - 1]
    cdef bint fits = rule == "*"
    if rule == "e" or rule == "1":
        fits = place.length == 1 and place.chunking != STREAMED
    if rule == "e" or rule == "=":
        fits |= _as_long(place, places)
    elif rule == "p":
        fits = _as_long(place, before)
    elif rule == "m":
        fits = place.length % places.length == 0 and place.length <= INT32_MAX
        fits &= places.chunking != STREAMED and (places.length == 1 or place.chunking == WHOLE)
    elif rule == "d":
        fits = place.length == before.length // places.length and before.chunking == WHOLE
        fits &= place.chunking == WHOLE
    return None if fits else "wrong length"
