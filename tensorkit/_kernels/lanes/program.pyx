"""Lane programs, and the verifier that keeps each of their accesses inside its memory."""

cimport cython
from libc.stdint cimport INT32_MAX

from tensorkit._kernels.lanes.simd cimport (
    IN_PIECE, MAX_SPILLS, MAX_SUMS, N_LINK_KINDS, LINK_store, LINK_sum, LINK_terms,
)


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
    chains : list of (start, stop, across, links)
        Each may stand in for the instructions from `start` to `stop`. A link is a tuple of the
        fields of `Link`.
    """

    def __cinit__(
        self, list instructions, slots, Py_ssize_t n_inputs, Py_ssize_t n_operands, chains=()
    ):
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
        self.chain_storage = bytearray(len(chains) * sizeof(Chain))
        for i in range(len(chains)):
            self._read_chain(<Chain *><char *>self.chain_storage + i, tuple(chains[i]))

    cdef int _read_chain(self, Chain *chain, tuple fields) except -1:
        cdef Py_ssize_t start, i
        cdef Link *link
        start, chain.stop, chain.across, links = fields
        if not (0 <= start < chain.stop <= self.size and 0 < len(links) <= MAX_LINKS):
            raise ValueError(f"the chain at instruction {start} is empty or too long")
        chain.n_links, chain.itemsize = len(links), max(self.routines[start].itemsizes)
        for i in range(chain.n_links):
            link = chain.links + i
            link.kind, link.home, link.instruction, link.view = links[i]
        fault = self._chain_fault(chain, start)
        if fault:
            raise ValueError(f"the chain at instruction {start}: {fault}")
        self.code[start].chain = chain
        return 0

    cdef str _chain_fault(self, const Chain *chain, Py_ssize_t start):
        """It must have one length and, in memory, one item size, and each sum its operands."""
        cdef const Instruction *code = self.code + start
        cdef const Place *lead = code.places + (not code.callee.elementwise)
        cdef const Link *link
        cdef Py_ssize_t i, view
        sums = []  # The links that it must end with.
        for i in range(start, chain.stop):
            code = self.code + i
            if not code.callee.elementwise:
                if not self.routines[i].lengths.startswith("m") or code.places[0].length != 1:
                    return "an instruction is neither elementwise nor a sum"
                for view in range(code.callee.n_views):
                    sums.append((LINK_terms if view else LINK_sum, i, view))
            if not _as_long(code.places + (not code.callee.elementwise), lead):
                return "wrong length"
        ending = []
        for i in range(chain.n_links):
            link = chain.links + i
            if not (0 <= link.kind < N_LINK_KINDS and IN_PIECE <= link.home < MAX_SPILLS):
                return "no such link"
            code = self.code + link.instruction
            is_own = start <= link.instruction < chain.stop
            if not (is_own and 0 <= link.view < code.callee.n_views):
                return "no such operand"
            is_in_memory = link.home < 0 or link.kind == LINK_sum or link.kind == LINK_terms
            size = code.places[link.view].itemsize
            if chain.itemsize < 4 or (is_in_memory and size != chain.itemsize):
                return "wrong item size"
            if ending or link.kind == LINK_sum or link.kind == LINK_terms:
                ending.append((link.kind, link.instruction, link.view))
            elif not code.callee.elementwise or (link.kind == LINK_store and link.view):
                return "a link strays from its instruction"
        if ending != sums or [kind for kind, _, _ in sums].count(LINK_sum) > MAX_SUMS:
            return "wrong sums"
        return None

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
