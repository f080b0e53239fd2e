"""What every Tensor operation pays for, and so is compiled: recording it, and the sweep back.

`autograd/tape.py` has the rest of the tape, and `connect`s the parts that this module calls.
"""

cimport cython
cimport numpy as cnp
from cpython.weakref cimport PyWeakref_NewRef

from functools import partial
from operator import attrgetter
from types import FunctionType

import numpy as np

from tensorkit._kernels.memory import allocate_with

cnp.import_array()

cdef frozenset _PLAIN = frozenset({int, float, bool, str, slice, type(None), type(...)})
cdef object _fingerprint, _may_share, _fit, _accumulate
cdef unsigned long long _clock = 0


def connect(fingerprint, may_share, fit, accumulate):
    global _fingerprint, _may_share, _fit, _accumulate
    _fingerprint, _may_share, _fit, _accumulate = fingerprint, may_share, fit, accumulate


@cython.final
@cython.no_gc
cdef class Saved:
    """An array that must keep its values. `autograd/versions.py` says how that is checked."""

    cdef object array, fingerprint, __weakref__

    def __cinit__(self, array):
        self.array = array

    cpdef bint has_changed(self) except -1:
        return self.fingerprint is not None and self.fingerprint != _fingerprint(self.array)


@cython.final
@cython.no_gc
cdef class MemoryBlock:
    """What the Tensors over one block of memory know of it."""

    cdef readonly bint exposed  # It can be written by code that will not say so.
    cdef readonly Py_ssize_t n_tensors
    # The watched arrays in it that get their fingerprint only before a write:
    cdef Saved result  # the recorded result that fills it,
    cdef set unhashed  # and weak references to the others.

    cpdef Saved watch(self, array):
        """Start to look out for changes to `array`, which lies in this memory."""
        cdef Saved saved = Saved.__new__(Saved, array)
        if self.exposed:
            saved.fingerprint = _fingerprint(array)
            return saved
        if self.unhashed is None:
            self.unhashed = set()
        self.unhashed.add(PyWeakref_NewRef(saved, self.unhashed.discard))
        return saved

    cpdef before_write(self):
        cdef Saved saved = self.result
        if saved is not None:
            saved.fingerprint, self.result = _fingerprint(saved.array), None
        for reference in tuple(self.unhashed) if self.unhashed else ():
            if (saved := reference()) is not None:
                saved.fingerprint = _fingerprint(saved.array)
            self.unhashed.discard(reference)

    def expose(self):
        self.exposed = True
        self.before_write()


# Stands for the memory of every array that is not a Tensor's.
FOREIGN = MemoryBlock()
FOREIGN.expose()


@cython.final
cdef class TapeNode:
    """One recorded call. It refers only to earlier nodes, so a graph has no cycles."""

    cdef readonly str name
    cdef readonly list inputs
    cdef readonly unsigned long long time
    cdef Py_ssize_t n_results
    cdef object pullback  # Or a list of them, from the only result to each input.
    cdef list saved

    cdef int check(self) except -1:
        cdef Saved saved
        if self.pullback is None:
            raise RuntimeError(
                f"the values that {self.name} saved were freed by an earlier backward(); "
                "call that one with retain_graph=True"
            )
        for saved in self.saved:
            if saved.has_changed():
                raise RuntimeError(
                    f"the {saved.array.dtype} array of shape {saved.array.shape} that {self.name} "
                    "saved for its gradient was overwritten before backward(); "
                    "write to a copy, or write afterwards"
                )
        return 0

    cdef pulled_back(self, list grads):
        if type(self.pullback) is list:
            return [pullback(grads[0]) for pullback in <list>self.pullback]
        return self.pullback(grads)


@cython.final
cdef class Source:
    """Where a value's gradient goes: to result `index` of `node`, or with no node, to a leaf."""

    cdef readonly object shape, dtype
    cdef readonly TapeNode node
    cdef Py_ssize_t index
    cdef public object leaf  # A weak reference.

    def __cinit__(self, value, TapeNode node=None, Py_ssize_t index=0):
        cdef cnp.dtype dtype = value.dtype
        self.dtype = dtype if cnp.PyArray_ISNBO(dtype.byteorder) else dtype.newbyteorder()
        self.shape, self.node, self.index = value.shape, node, index

    cdef fitted(self, grad):
        fits = cnp.PyArray_Check(grad) and grad.dtype is self.dtype and grad.shape == self.shape
        return grad if fits else _fit(self, grad)


cdef class TapeValue:
    """The fields of a Tensor."""

    cdef public object _array, _grad
    cdef public MemoryBlock _storage
    cdef public bint _is_view
    cdef public Source _source  # None unless it requires a gradient.
    cdef public Saved _computed  # The recorded result that it is, or is a view of.

    @classmethod
    def _wrap(cls, array, storage=None):
        """Take over a new `array`, or view one that lies in `storage`."""
        return _hold(cls.__new__(cls), array, storage)

    def _hold(self, array, MemoryBlock storage=None):
        _hold(self, array, storage)

    def __del__(self):
        if self._storage is not None:  # Or else its constructor raised.
            self._storage.n_tensors -= 1


cdef TapeValue _hold(TapeValue value, array, MemoryBlock storage):
    value._array, value._is_view = array, storage is not None
    value._storage = MemoryBlock.__new__(MemoryBlock) if storage is None else storage
    value._storage.n_tensors += 1
    value._source = value._computed = value._grad = None
    return value


cpdef MemoryBlock storage_of(array, operands):
    """The memory of the Tensor, or else the array, that `array` is a view of, if there is one."""
    cdef MemoryBlock found = None
    for operand in operands:
        if isinstance(operand, TapeValue) and (<TapeValue>operand)._array is array:
            return (<TapeValue>operand)._storage
        if operand is array:
            return FOREIGN
    if (base := array.base) is None:
        return None
    for operand in operands:
        if isinstance(operand, TapeValue):
            other = (<TapeValue>operand)._array
            if base is other or _may_share(array, other):
                return (<TapeValue>operand)._storage
        elif type(operand) not in _PLAIN and _may_share(array, operand):
            found = FOREIGN
    return found


cpdef list watch_all(arrays, operands):
    """Watch `arrays`. One that lies in no Tensor among `operands` may be the caller's memory."""
    return [(<MemoryBlock>(storage_of(x, operands) or FOREIGN)).watch(x) for x in arrays]


cpdef record(str name, list inputs, list results, pullback, list saved):
    """Make `results`, which are new from `_wrap`, differentiable with respect to `inputs`.

    `pullback` maps one gradient per result to one per input. It should hold arrays, not Tensors,
    and `saved` must watch each that something else could write to. Inputs that require no
    gradient, and results that are not floats, are left out of the graph.
    """
    global _clock
    cdef TapeValue value
    cdef TapeNode node = TapeNode.__new__(TapeNode)
    for value in inputs:
        if value._computed is not None and value._computed.has_changed():
            raise RuntimeError(
                f"an operand of {name} was overwritten after it was computed, through detach(), "
                "NumPy or no_grad, so its gradient is unknown"
            )
    _clock += 1
    node.name, node.time, node.n_results = name, _clock, len(results)
    node.inputs, node.pullback, node.saved = [value._source for value in inputs], pullback, saved
    for index, value in enumerate(results):
        if (<cnp.dtype?>value._array.dtype).kind == b"f":
            value._source = Source.__new__(Source, value._array, node, index)
            if value._is_view:
                value._computed = (<TapeValue>inputs[0])._computed
            else:
                value._computed = value._storage.result = Saved.__new__(Saved, value._array)


cdef _arrays_in(list pullbacks, kind):
    """The arrays in the closures of `pullbacks`: NumPy's, and any of `kind`, such as CuPy's."""
    cdef dict found = {}
    cdef list queue = pullbacks[:]
    for value in queue:
        if type(value) is FunctionType:
            for cell in value.__closure__ or ():
                queue.append(cell.cell_contents)
        elif isinstance(value, (tuple, list, dict)):
            queue.extend(value.values() if isinstance(value, dict) else value)
        elif cnp.PyArray_Check(value) or type(value) is kind:
            found[id(value)] = value
    return list(found.values())


cpdef bint record_rule(
    str name, tuple given, pullbacks, Py_ssize_t n_sources, tuple owners, TapeValue result
) except -1:
    """Record a rule's `pullbacks`, if each of the `n_sources` Tensors that needs one has one."""
    cdef list inputs = [], needed = []
    cdef tuple offered = pullbacks if type(pullbacks) is tuple else (pullbacks,)
    for i in range(min(len(given), len(offered))):
        if offered[i] is not None and isinstance(given[i], TapeValue):
            if (<TapeValue>given[i])._source is not None:
                inputs.append(given[i])
                needed.append(offered[i])
    if len(inputs) < n_sources:
        return False
    saved = watch_all(_arrays_in(needed, type(result._array)), owners)
    record(name, inputs, [result], needed, saved)
    return True


cdef bint _is_setting(value) except -1:
    """Whether a rule can take it as it is: a plain value, or a tuple of those and of arrays."""
    if type(value) is not tuple:
        return type(value) in _PLAIN
    for item in <tuple>value:
        if not (type(item) in _PLAIN or cnp.PyArray_CheckExact(item)):
            return False
    return True


cdef bint _is_float_array(value):
    if not (cnp.PyArray_CheckExact(value) and cnp.PyArray_ISNOTSWAPPED(value)):
        return False
    return cnp.PyArray_ISFLOAT(value) and cnp.PyArray_TYPE(value) != cnp.NPY_LONGDOUBLE


def caller(plain_rule, general_call, is_recording, untraceable):
    """``general_call(func, name, args, kwargs).run()``, in far fewer steps for the usual call.

    The usual call has a `plain_rule`, takes NumPy arrays by position, and returns floats.
    """

    def call(func, name, /, *args, **kwargs):
        cdef list values = []
        cdef Py_ssize_t n_sources = 0
        cdef type kind = None
        rule = plain_rule(func, name, len(args), *kwargs)
        cdef bint is_usual = rule is not None
        for arg in args:
            if isinstance(arg, TapeValue):
                kind = type(arg) if kind is None else kind
                n_sources += (<TapeValue>arg)._source is not None
                arg = (<TapeValue>arg)._array
            if is_usual and not (cnp.PyArray_CheckExact(arg) or type(arg) in _PLAIN):
                is_usual = len(values) >= (rule.n_operands or len(args)) and _is_setting(arg)
            values.append(arg)
        for arg in kwargs.values():
            is_usual &= type(arg) in _PLAIN
        if kind is None or not is_usual:
            return general_call(func, name, args, kwargs).run()

        array = allocate_with(partial(func, **kwargs) if kwargs else func, *values)
        if isinstance(array, cnp.floating):
            array = allocate_with(np.asarray, array)
        if _is_float_array(array):
            result = _hold(kind.__new__(kind), array, storage_of(array, args))
            if not (n_sources and is_recording()):
                return result
            try:
                pullbacks = rule.function(array, *values, **kwargs)
            except untraceable:
                pullbacks = ()
            if record_rule(name, args, pullbacks, n_sources, args + (result,), result):
                return result
        return general_call(func, name, args, kwargs).finish(array)

    return call


def nodes_behind(Source root):
    """Newest first."""
    cdef set found = set()
    cdef list sources = [root]
    cdef Source source
    for source in sources:
        if source is not None and source.node is not None and source.node not in found:
            found.add(source.node)
            sources.extend(source.node.inputs)
    return sorted(found, key=attrgetter("time"), reverse=True)


def sweep(Source root, seed, list nodes):
    """Pass `seed`, the gradient of `root`, back through `nodes`. Return that of each leaf."""
    cdef dict known, totals = {None: {}}  # By node, and then by source.
    cdef set own = set()  # The sources whose totals nothing else refers to, and so may be written.
    cdef TapeNode node
    cdef Source source
    totals[root.node] = {root: seed}
    for node in nodes:
        inputs = node.inputs  # Another thread may release the node while its pullback runs.
        node.check()
        if (known := totals.pop(node, None)) is None:
            continue
        grads = [None] * node.n_results
        for source, total in known.items():
            grads[source.index] = source.fitted(total)
        parts = node.pulled_back(grads)
        for i, source in enumerate(inputs):
            grad = parts[i]
            if source is None or grad is None:
                continue
            known = totals.setdefault(source.node, {})
            if source in known or isinstance(grad, tuple):  # The tuple is a `SparseGradient`.
                known[source] = _accumulate(source, known.get(source), grad, source in own)
                own.add(source)
            else:
                known[source] = source.fitted(grad)
    return {source: source.fitted(total) for source, total in totals[None].items()}


def release(list nodes):
    """Free their saved arrays. A node with none, such as a transpose, stays usable."""
    cdef TapeNode node
    for node in nodes:
        if node.saved:
            node.pullback, node.saved, node.inputs = None, [], []
