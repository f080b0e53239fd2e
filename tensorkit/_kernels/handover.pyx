"""The estimate of whether NumPy or a lane program is done with an array first.

Every call of a named operation pays for it, so it is compiled. `ops/_handover.py` has the prices.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject_Call
from libc.stdlib cimport labs

cnp.import_array()

cdef enum:
    MAX_DIMS = 64
    THREADED_BYTES = 4 << 20  # From here on, a program is priced on two threads.
    LONG_ROW_OF_BOOLEANS = 1024  # NumPy stops at the first that settles the answer.
    LONGEST_IN_ORDER = 16  # A pairwise sum adds as many in order itself.

cdef double START = 11  # Of a program that has been planned, in microseconds.
cdef double STRIDED = 2.5  # How much slower NumPy is on a row whose elements do not touch.
cdef double ACROSS = 1e-3  # What each element adds, where NumPy takes a lane across its rows.
cdef double LEAST_SHARE = 0.75  # Of NumPy's speed, for a call that has to make its plan.


cdef enum Choice:
    PROGRAM
    NUMPY
    NUMPY_ON_A_COPY  # One whose lanes are rows, since NumPy adds pairwise only within a row.


cdef struct Walk:
    # How NumPy loops over an array.
    Py_ssize_t row  # Elements in its inner loop.
    Py_ssize_t lane  # Elements along all the axes that the operation works on.
    bint is_along  # Whether the inner loop is along those.
    bint is_whole  # Whether it surely takes all of a lane.
    bint is_dense
    size_t digest  # Of the layout.


cdef Walk _walk(cnp.ndarray a, unsigned long long axes) noexcept:
    cdef Walk walk = Walk(1, 1, True, True, True, axes * 31 + cnp.PyArray_TYPE(a))
    cdef int order[MAX_DIMS]
    cdef int axis, at, listed = 0
    for axis in range(a.ndim):
        walk.digest = (walk.digest * 1000003 + a.shape[axis]) * 1000003 + a.strides[axis]
        if axes >> axis & 1:
            walk.lane *= a.shape[axis]
        if a.shape[axis] > 1:
            at = listed
            while at and labs(a.strides[order[at - 1]]) >= labs(a.strides[axis]):
                order[at] = order[at - 1]
                at -= 1
            order[at] = axis
            listed += 1
    if listed == 0:
        return walk
    cdef Py_ssize_t step = a.strides[order[0]]
    walk.is_along, walk.is_dense = axes >> order[0] & 1, step == cnp.PyArray_ITEMSIZE(a)
    for axis in order[:listed]:
        if <bint>(axes >> axis & 1) != walk.is_along or a.strides[axis] != step * walk.row:
            break
        walk.row *= a.shape[axis]
    # NumPy takes a broadcast axis first in a copy, but where it stands in a loop.
    walk.is_whole = walk.is_along and walk.row == walk.lane and (step != 0 or listed == 1)
    return walk


cdef unsigned long long _mask_of(axis, int ndim) except? 0:
    """A bit for each axis, or none if `axis` is not plainly valid."""
    cdef unsigned long long mask = 0
    if axis is None:
        return ~mask
    if type(axis) is int:
        return 1ULL << <int>(axis % ndim) if -ndim <= axis < ndim else 0
    for each in axis if type(axis) is tuple else ():
        if type(each) is not int or not -ndim <= each < ndim:
            return 0
        mask |= _mask_of(each, ndim)
    return mask


@cython.final
cdef class Handover:
    """One operation's choice. `account(key)` is a list of one number, kept for each key."""

    cdef double numpy_start, numpy_row, numpy_element, engine_element, plan
    cdef Py_ssize_t few, longest_alike
    cdef bint adds, multiplies, stops_early, by_lanes
    cdef object account, current_options

    def __init__(self, prices, longest_alike, account, current_options):
        self.numpy_start, self.plan = prices.numpy_start, prices.plan
        self.numpy_row = prices.numpy_row / 1000
        self.numpy_element = prices.numpy_element / 1000
        self.engine_element = prices.engine_element / 1000
        self.adds, self.by_lanes = prices.adds, prices.by_lanes
        self.multiplies, self.stops_early = prices.multiplies, prices.stops_early
        self.few, self.longest_alike = prices.few, longest_alike
        self.account, self.current_options = account, current_options

    def prefers_numpy(self, cnp.ndarray a not None, axis, bint may_round, double work):
        return self.choose(a, axis, may_round, work) == NUMPY

    cdef int choose(self, cnp.ndarray a, axis, bint may_round, double work) except -1:
        """With `may_round`, NumPy and a program may round differently. `work` scales the price of
        an element."""
        if self.current_options().engine not in ("auto", "loop"):
            return PROGRAM
        cdef Py_ssize_t size = cnp.PyArray_SIZE(a), itemsize = cnp.PyArray_ITEMSIZE(a)
        if size < self.few:
            return NUMPY
        cdef unsigned long long axes = _mask_of(axis, a.ndim)
        if not (axes and cnp.PyArray_ISBEHAVED_RO(a)) or cnp.PyArray_TYPE(a) == cnp.NPY_FLOAT16:
            return PROGRAM
        cdef Walk walk = _walk(a, axes)
        cdef bint is_whole = walk.is_whole, is_float = cnp.PyArray_ISFLOAT(a)
        if self.stops_early and cnp.PyArray_ISBOOL(a) and is_whole and walk.is_dense:
            if walk.row >= LONG_ROW_OF_BOOLEANS:
                return NUMPY
        cdef bint would_drift = self.adds and is_float and itemsize == 4 and not is_whole
        would_drift &= walk.lane > LONGEST_IN_ORDER
        if would_drift and (self.by_lanes or type(axis) is not int):
            return PROGRAM
        cdef int by_numpy = NUMPY_ON_A_COPY if would_drift else NUMPY
        cdef bint by_lanes = self.by_lanes or would_drift

        # Only what compares elements, or adds floats, gains from their being narrow.
        cdef bint widens = not is_float if self.adds else self.by_lanes and not self.stops_early
        cdef double words = size if widens else size * itemsize / 8.0
        cdef double rows = size // (walk.lane if by_lanes else walk.row)
        cdef double numpy = self.numpy_start + rows * self.numpy_row
        numpy += work * self.numpy_element * (words if walk.is_dense else STRIDED * size)
        if by_lanes and not walk.is_along:
            numpy += ACROSS * size
        cdef double engine = work * self.engine_element * (words if walk.is_dense else size)
        engine = START + (engine / 2 if size * itemsize >= THREADED_BYTES else engine)
        if numpy <= engine:
            return by_numpy
        if numpy >= LEAST_SHARE * (self.plan + engine):
            return PROGRAM
        # A plan pays only if this layout comes again. To wait and see, the two must give the same
        # bits, or a result would depend on earlier calls. Dot products, by lanes, never do.
        cdef bint is_alike = (is_whole or would_drift) and is_float and not self.by_lanes
        if (self.adds or self.multiplies) and axes & (axes - 1) and a.ndim > 1:
            # Each may take several axes in an order of its own.
            may_round |= axis is not None or not cnp.PyArray_IS_C_CONTIGUOUS(a)
        if may_round or (self.adds and not (is_alike and walk.lane <= self.longest_alike)):
            return by_numpy
        cdef list spent = self.account(walk.digest + <size_t><void *>self)
        spent[0] += numpy
        return by_numpy if spent[0] * (1 - LEAST_SHARE) < LEAST_SHARE * self.plan else PROGRAM


cdef cnp.ndarray _with_lanes_as_rows(cnp.ndarray a, int axis):
    """A copy of the same shape."""
    others = [each for each in range(a.ndim) if each != axis]
    rows = (<object>a).transpose(*others, axis).copy()
    return rows.transpose(*range(axis), -1, *range(axis, a.ndim - 1))


cdef inline bint _is_plain(value):
    return value is None or type(value) in (int, float, bool, tuple)


cdef inline bint _is_no_larger(b, cnp.ndarray a):
    """Whether `b` is one lane, or has the shape of `a`. Others may broadcast to far more."""
    return cnp.PyArray_CheckExact(b) and (cnp.PyArray_NDIM(b) == 1 or cnp.PyArray_SAMESHAPE(b, a))


def handing_over(func, numpy, Handover handover not None, default_axis, bint is_pair):
    """``func(a, axis, ...)``, or `numpy` with the same arguments if `handover` prefers that.

    With `is_pair`, the call is ``func(a, b, ..., axis=axis)``.
    """

    def operation(*args, **kwargs):
        cdef bint is_plain = "ord" not in kwargs  # Most norms take powers.
        cdef int choice
        if len(args) == 0 or not cnp.PyArray_CheckExact(args[0]):
            return PyObject_Call(func, args, kwargs)
        if is_pair and not (len(args) > 1 and _is_no_larger(args[1], args[0])):
            return PyObject_Call(func, args, kwargs)
        for position in range(2, len(args)):
            is_plain &= _is_plain(args[position])
        for value in kwargs.values():
            is_plain &= _is_plain(value)
        axis = args[1] if len(args) > 1 and not is_pair else kwargs.get("axis", default_axis)
        choice = handover.choose(args[0], axis, not is_plain, 1) if _is_plain(axis) else PROGRAM
        if choice == NUMPY_ON_A_COPY:
            args = (_with_lanes_as_rows(args[0], axis % args[0].ndim), *args[1:])
        return PyObject_Call(func if choice == PROGRAM else numpy, args, kwargs)

    return operation
