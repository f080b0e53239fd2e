"""The strided lane walker."""

cimport cython
cimport numpy as cnp
from libc.stdlib cimport labs

cnp.import_array()

cdef enum:
    SHORTEST_ROW = 8  # A nearer dimension of fewer lanes than this is too short to fill vectors.


@cython.final
cdef class Walker:
    """Visits the lanes of arrays of any rank and strides, whose sizes differ only in the last axis.

    Lanes are arranged in `rows` of `width`, evenly spaced within a row, so that a tile is a piece
    of a row. The order follows the memory of the largest array. A 1-D array is the same for every
    lane.
    """

    def __cinit__(self, list arrays):
        cdef cnp.ndarray array
        cdef Py_ssize_t i, size, largest_size = -1
        self.arrays = arrays.copy()
        self.count = len(arrays)
        for i in range(self.count):
            array = <cnp.ndarray?>arrays[i]
            size = _distinct_bytes(array) if array.ndim > 1 else -1
            if size > largest_size:
                self.largest, largest_size = i, size
        if largest_size < 0:
            raise ValueError("no operand has lanes")

        cdef cnp.ndarray lead = arrays[self.largest]
        cdef int ndim = lead.ndim - 1
        self.storage = bytearray(self.count * (sizeof(Operand) + ndim * sizeof(Py_ssize_t)))
        self.operands = <Operand *><char *>self.storage
        for i in range(self.count):
            array = arrays[i]
            if array.ndim != 1 and not (
                array.ndim == lead.ndim and cnp.PyArray_CompareLists(array.shape, lead.shape, ndim)
            ):
                raise ValueError("operands differ outside their last axis")
            self.operands[i] = Operand(
                data=array.data,
                lane=0,
                step=array.strides[array.ndim - 1],
                length=array.shape[array.ndim - 1],
                itemsize=cnp.PyArray_ITEMSIZE(array),
                outer_strides=<Py_ssize_t *>(self.operands + self.count) + i * ndim,
            )
        self._merge_dimensions(lead)
        self._choose_row()

    cdef Py_ssize_t _stride(self, Py_ssize_t operand, int axis):
        cdef cnp.ndarray array = <cnp.ndarray>self.arrays[operand]
        return array.strides[axis] if array.ndim > 1 else 0

    cdef int _merge_dimensions(self, cnp.ndarray lead) except -1:
        """List the outer dimensions nearest first, joining those that every array lets us join."""
        cdef int order[MAX_DIMS]
        cdef int axis, at, last, listed = 0
        cdef Py_ssize_t i
        for axis in range(lead.ndim - 2, -1, -1):
            if lead.shape[axis] != 1:
                at = listed
                while at and _distance(lead, order[at - 1]) > _distance(lead, axis):
                    order[at] = order[at - 1]
                    at -= 1
                order[at] = axis
                listed += 1
        for axis in order[:listed]:
            last = self.outer_ndim - 1
            if last >= 0 and self._continues(last, axis):
                self.outer_shape[last] *= lead.shape[axis]
                continue
            self.outer_shape[last + 1] = lead.shape[axis]
            for i in range(self.count):
                self.operands[i].outer_strides[last + 1] = self._stride(i, axis)
            self.outer_ndim += 1
        return 0

    cdef bint _continues(self, int dim, int axis):
        cdef Py_ssize_t i
        for i in range(self.count):
            if self._stride(i, axis) != self.operands[i].outer_strides[dim] * self.outer_shape[dim]:
                return False
        return True

    cdef void _choose_row(self) noexcept:
        """Take one outer dimension out, as the row: the nearest, unless it is short."""
        cdef int dim, row = 0
        cdef Py_ssize_t i
        self.rows = self.width = 1
        if self.outer_ndim == 0:
            return
        for dim in range(1, self.outer_ndim):
            if self.outer_shape[row] < min(self.outer_shape[dim], <Py_ssize_t>SHORTEST_ROW):
                row = dim
        self.width, self.outer_shape[row] = self.outer_shape[row], 1
        for i in range(self.count):
            self.operands[i].lane = self.operands[i].outer_strides[row]
        for dim in range(self.outer_ndim):
            self.rows *= self.outer_shape[dim]

    def layouts(self):
        """For each array: its two strides, length, item size, and if it is aligned and native."""
        cdef const Operand *each = self.operands
        cdef cnp.ndarray array
        found = []
        for array in self.arrays:
            aligned = cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_ALIGNED)
            native = cnp.PyArray_ISNOTSWAPPED(array)
            found.append((each.lane, each.step, each.length, each.itemsize, aligned, native))
            each += 1
        return tuple(found)


cdef inline size_t _distance(cnp.ndarray array, int axis) noexcept:
    """How far apart an axis puts lanes. One that repeats a lane counts as the farthest."""
    return <size_t>labs(array.strides[axis]) - 1


cdef Py_ssize_t _distinct_bytes(cnp.ndarray array) noexcept:
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(array.ndim):
        if array.strides[axis]:
            size *= array.shape[axis]
    return size
