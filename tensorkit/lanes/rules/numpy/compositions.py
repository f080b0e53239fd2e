"""Functions that NumPy itself puts together from others, which have rules."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.axes import Axis
from tensorkit.lanes.rules.numpy.creation import as_array
from tensorkit.lanes.rules.numpy.ordering import stable_argsort
from tensorkit.lanes.rules.operands import common_shape
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import call_library, reveal, varies
from tensorkit.lanes.tracer.ragged import padded
from tensorkit.lanes.tracer.standins import StandIn
from tensorkit.lanes.tracer.table import Func, apply, rule
from tensorkit.lanes.tracer.trace import current_trace
from tensorkit.lanes.tracer.values import Lifted, Traced, TracedArray, TracedScalar, lift
from tensorkit.lanes.tracer.vectors import INT


@rule(np.apply_over_axes, aliasing=True, ragged=True)
def _apply_over_axes(func: Func, a: Traced, axes: Axis) -> Any:
    result, rank = apply(np.asarray, a), a.ndim
    for axis in np.atleast_1d(reveal(axes)).tolist():
        axis += rank * (axis < 0)
        result = func(result, axis)
        if result.ndim == rank - 1:
            result = np.expand_dims(result, axis)
        if result.ndim != rank:
            return NotImplemented
    return result


@rule(np.matrix_transpose, np.linalg.matrix_transpose, aliasing=True)
def _matrix_transpose(x: ArrayLike, /) -> Any:
    return as_array(x).mT


@rule("numpy:unstack")
def _unstack(x: Any, /, *, axis: int = 0) -> Any:
    return tuple(np.moveaxis(x, axis, 0))


@rule(np.broadcast_arrays)
def _broadcast_arrays(*args: ArrayLike) -> Any:
    arrays = [as_array(x) for x in args]
    shape = common_shape(*arrays)
    return tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays)


@rule(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from, with_func=True)
def _from_shape(func: Func, arr: Traced, *args: object, **kwargs: object) -> Any:
    return call_library(func, np.broadcast_to(False, arr.shape), *args, **kwargs)


@rule(np.linalg.diagonal)
def _diagonal(x: ArrayLike, /, *, offset: int = 0) -> Any:
    return np.diagonal(x, offset, -2, -1)


@rule(np.linalg.trace)
def _trace(x: Lifted, /, *, offset: int = 0) -> Any:
    return _diagonal(x.copy(), offset=offset).sum(-1)


@rule(np.linalg.tensordot)
def _tensordot(x1: ArrayLike, x2: ArrayLike, /, *, axes: Axis = 2) -> Any:
    return apply(np.tensordot, x1, x2, axes)


@rule(np.polyadd, np.polysub, with_func=True)
def _combine_polynomials(func: Func, a1: ArrayLike, a2: ArrayLike) -> Any:
    a, b = (np.atleast_1d(lift(x)) for x in (a1, a2))
    if a.ndim != 1 or b.ndim != 1:
        return NotImplemented
    size, combine = max(a.size, b.size), operator.add if func is np.polyadd else operator.sub
    return combine(*(np.concatenate([np.zeros(size - x.size, x.dtype), x]) for x in (a, b)))


@rule(np.polymul)
def _polymul(a1: Lifted, a2: Lifted) -> Any:
    if any(x.ndim != 1 or not x.size for x in (a1, a2)):
        return NotImplemented
    require((a1[0] != 0) & (a2[0] != 0), "multiplies a polynomial that begins with a zero")
    return np.convolve(a1, a2)


@rule(np.polyint)
def _polyint(p: Lifted) -> Any:
    if p.ndim != 1:
        return NotImplemented
    return np.concatenate([p / np.arange(p.size, 0, -1), np.zeros(1)])


@rule(np.lexsort)
def _lexsort(keys: Sequence[ArrayLike]) -> Any:
    vectors = [lift(key) for key in keys]
    if {x.ndim for x in vectors} != {1} or len({len(x) for x in vectors}) > 1:
        return NotImplemented
    first, *later = vectors
    return reduce(lambda order, x: order[stable_argsort(x[order])], later, stable_argsort(first))


@rule(np.setxor1d)
def _setxor1d(ar1: Lifted, ar2: Lifted) -> Any:
    if ar1.dtype != ar2.dtype:
        return NotImplemented
    require((ar1 == ar1).all() & (ar2 == ar2).all(), "passes NaN to setxor1d")
    return np.union1d(np.setdiff1d(ar1, ar2), np.setdiff1d(ar2, ar1))


class SplitArray(StandIn):
    """The list that `np.split` makes of a vector, at places that differ by lane."""

    real_type = list

    def __init__(self, vector: Traced, places: Traced) -> None:
        self.holds = [vector]
        self._edges: Any = np.concatenate([[0], places.astype(INT), [len(vector)]])
        self.length = places.size + 1

    def piece(self, index: Any) -> Any:
        """For an index in ``range(length)``."""
        edges = padded(self._edges)
        return self.holds[0][edges[index] : edges[index + 1]]

    def __getitem__(self, index: object) -> Any:
        if not isinstance(index, int | np.integer | TracedScalar):
            self.refuse()
        require((index < self.length) & (index >= -self.length), "uses an index out of range")
        return self.piece(index % self.length)

    def takes(self, func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.length if func is len else NotImplemented


@rule(np.split, np.array_split, first=True, ragged=True)
def _split(ary: ArrayLike, indices_or_sections: object, axis: Axis = 0) -> Any:
    places = indices_or_sections
    if not (type(ary) is TracedArray and ary.ndim == 1 and ary.size and axis in (0, -1)):
        return NotImplemented
    if not (isinstance(places, TracedArray) and varies(places) and places.ndim == 1):
        return NotImplemented
    if not np.can_cast(places.dtype, INT) or places.dtype.kind == "b":
        return NotImplemented
    pieces = SplitArray(ary, places)
    current_trace().prefer_merging("splits an array where the data says")
    if current_trace().control:
        return pieces
    return [pieces.piece(index) for index in range(pieces.length)]
