"""What libraries ask of their input before they work on it: its type, its layout, its values."""

from functools import partial
from typing import Any

import numpy as np

from tensorkit.lanes.rules.numpy.creation import as_array
from tensorkit.lanes.rules.operands import as_dtype, is_sequence, possibly_shared
from tensorkit.lanes.tracer.foreign import Foreign, is_immutable
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import real_type, reveal
from tensorkit.lanes.tracer.recording import READ_ONLY_LANE
from tensorkit.lanes.tracer.standins import StandIn
from tensorkit.lanes.tracer.table import PROPERTIES, apply, rule
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.lanes.tracer.values import Traced, TracedArray, lift

_REQUIREMENTS = {
    **dict.fromkeys(["C", "C_CONTIGUOUS", "CONTIGUOUS", "A", "ALIGNED", "O", "OWNDATA"], "layout"),
    **dict.fromkeys(["F", "F_CONTIGUOUS", "FORTRAN"], "transposed"),
    **dict.fromkeys(["W", "WRITEABLE"], "writeable"),
    **dict.fromkeys(["E", "ENSUREARRAY"], "plain"),
}


@rule(np.require, aliasing=True, ragged=True)
def _require(a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    wanted = {_REQUIREMENTS.get(name.upper()) for name in reveal(requirements) or ()}
    array = apply(np.asarray, a, dtype)
    if None in wanted or ("transposed" in wanted and array.ndim > 1):
        return NotImplemented
    if array is not a:
        return array
    if "writeable" in wanted and a.storage.locked == READ_ONLY_LANE:
        return a.copy()
    may_copy = wanted & {"layout", "transposed"} or ("writeable" in wanted and a.storage.locked)
    return possibly_shared(a, a.copy()) if may_copy else a


@rule(np.asfortranarray)
def _asfortranarray(a: Any, dtype: Any = None) -> Any:
    return _require(a, dtype, "F") if np.ndim(a) else NotImplemented


@rule(np.asarray_chkfinite, aliasing=True, ragged=True)
def _asarray_chkfinite(a: Any, dtype: Any = None) -> Any:
    array = apply(np.asarray, a, dtype)
    require(np.isfinite(array).all(), "passes NaN or infinity to asarray_chkfinite")
    return array


def _specimen(x: Any) -> Any:
    """A real object of the same type and dtype."""
    if isinstance(x, TracedArray):
        return np.zeros((1,) * x.ndim, x.dtype)
    if isinstance(x, Traced):
        return x.real_type(0)
    return reveal(x)


@rule(np.iscomplexobj, np.isrealobj, np.result_type, np.common_type, ragged=True, with_func=True)
def _of_types(func: Any, /, *args: Any) -> Any:
    """For functions that do not look at the values."""
    result = func(*map(_specimen, args))
    return result if is_immutable(result) or isinstance(result, type) else NotImplemented


@rule(np.iterable, aliasing=True, ragged=True)
def _iterable(y: Any) -> Any:
    return is_sequence(y) or np.iterable(_specimen(y))


@rule("numpy.ma:isMaskedArray", "numpy.ma:is_masked", ragged=True)
def _is_masked(x: Any) -> Any:
    is_known = not isinstance(x, Foreign) or not issubclass(real_type(x), np.ndarray)
    return False if is_known and not hasattr(real_type(x), "_mask") else NotImplemented


@rule(np.isreal, ragged=True)
def _isreal(x: Any) -> Any:
    return ~_iscomplex(x)


@rule(np.iscomplex, ragged=True)
def _iscomplex(x: Any) -> Any:
    if not isinstance(x, TracedArray):
        raise Untraceable("asks whether something other than an array is real")
    return np.imag(x) != 0 if x.dtype.kind == "c" else np.zeros_like(x, bool)[()]


@rule(np.real_if_close, ragged=True)
def _real_if_close(a: Any, tol: Any = 100) -> Any:
    return NotImplemented if lift(a).dtype.kind == "c" else apply(np.asarray, a)


@rule(np.array_equiv)
def _array_equiv(a1: Any, a2: Any) -> Any:
    a, b = lift(a1), lift(a2)
    return np.array_equal(a, b) if a.shape == b.shape else NotImplemented


@rule(np.ndarray.view, method="view", aliasing=True)
def _view(a: Any, kind: Any = np.ndarray) -> Any:
    real = Foreign.real(kind) if isinstance(kind, Foreign) else kind
    if type(a) is not TracedArray or not (real is np.ndarray or as_dtype(real) == a.dtype):
        return NotImplemented
    return TracedArray(a.storage, a.shape, a.positions)


class _Flags(StandIn):
    real_type = type(np.empty(0).flags)

    def __init__(self, array: TracedArray) -> None:
        self.holds = [array]

    @property
    def writeable(self) -> bool:
        locked = self.holds[0].storage.locked
        if locked not in (None, READ_ONLY_LANE):
            raise Untraceable(f"asks whether it may write to {locked}")
        return locked is None


class _Flat(StandIn):
    """``array.flat``, to index, or to go over once: its position as an iterator is not traced."""

    real_type = np.flatiter
    _is_used = False

    def __init__(self, array: TracedArray) -> None:
        if array.ndim != 1:
            array = TracedArray(array.storage, (array.size,), array.position_array().ravel())
        self.holds = [array]

    def __getitem__(self, key: Any) -> Any:
        picked = self.holds[0][self._checked(key)]
        return picked.copy() if isinstance(picked, TracedArray) else picked

    def __setitem__(self, key: Any, new: Any) -> None:
        self.holds[0][self._checked(key)] = new

    def __iter__(self) -> Any:
        if self._is_used:
            self.refuse()
        self._is_used = True
        return iter(self.holds[0])

    def __len__(self) -> int:
        return len(self.holds[0])

    def _checked(self, key: Any) -> Any:
        if self._is_used or not isinstance(key, int | np.integer | slice | Traced):
            self.refuse()
        return key


def _array_property(make: Any, a: Any) -> Any:
    return make(as_array(a)) if isinstance(a, TracedArray) else NotImplemented


for _name, _make in (
    ("flags", _Flags),
    ("flat", _Flat),
    ("nbytes", lambda a: a.size * a.itemsize),
    ("mT", lambda a: np.swapaxes(a, -1, -2)),
):
    PROPERTIES[_name] = getattr(np.ndarray, _name)
    rule(PROPERTIES[_name], ragged=True)(partial(_array_property, _make))
