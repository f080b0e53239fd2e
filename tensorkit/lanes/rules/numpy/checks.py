"""What libraries ask of their input before they work on it: its type, its layout, its values."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit.lanes.rules.numpy.creation import as_array
from tensorkit.lanes.rules.operands import DTypeArg, as_dtype, is_sequence, possibly_shared
from tensorkit.lanes.tracer.foreign import Foreign, is_immutable, real_of
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import real_type, reveal
from tensorkit.lanes.tracer.recording import READ_ONLY_LANE
from tensorkit.lanes.tracer.standins import StandIn
from tensorkit.lanes.tracer.table import PROPERTIES, Func, apply, rule
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.lanes.tracer.values import Lifted, Traced, TracedArray, lift

_REQUIREMENTS = {
    **dict.fromkeys(["C", "C_CONTIGUOUS", "CONTIGUOUS", "A", "ALIGNED", "O", "OWNDATA"], "layout"),
    **dict.fromkeys(["F", "F_CONTIGUOUS", "FORTRAN"], "transposed"),
    **dict.fromkeys(["W", "WRITEABLE"], "writeable"),
    **dict.fromkeys(["E", "ENSUREARRAY"], "plain"),
}


@rule(np.require, aliasing=True, ragged=True)
def _require(a: ArrayLike, dtype: DTypeArg = None, requirements: object = None) -> Any:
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
def _asfortranarray(a: ArrayLike, dtype: DTypeArg = None) -> Any:
    return _require(a, dtype, "F") if np.ndim(a) else NotImplemented


@rule(np.asarray_chkfinite, aliasing=True, ragged=True)
def _asarray_chkfinite(a: ArrayLike, dtype: DTypeArg = None) -> Any:
    array = apply(np.asarray, a, dtype)
    require(np.isfinite(array).all(), "passes NaN or infinity to asarray_chkfinite")
    return array


def _specimen(x: object) -> Any:
    """A real object of the same type and dtype."""
    if isinstance(x, TracedArray):
        return np.zeros((1,) * x.ndim, x.dtype)
    if isinstance(x, Traced):
        return x.real_type(0)
    return reveal(x)


@rule(np.iscomplexobj, np.isrealobj, np.result_type, np.common_type, ragged=True, with_func=True)
def _of_types(func: Func, /, *args: Any) -> Any:
    """For functions that do not look at the values."""
    result = func(*map(_specimen, args))
    return result if is_immutable(result) or isinstance(result, type) else NotImplemented


@rule(np.iterable, aliasing=True, ragged=True)
def _iterable(y: object) -> Any:
    return is_sequence(y) or np.iterable(_specimen(y))


@rule("numpy.ma:isMaskedArray", "numpy.ma:is_masked", ragged=True)
def _is_masked(x: object) -> Any:
    is_known = not isinstance(x, Foreign) or not issubclass(real_type(x), np.ndarray)
    return False if is_known and not hasattr(real_type(x), "_mask") else NotImplemented


@rule(np.iscomplex, np.isreal, ragged=True, with_func=True)
def _iscomplex(func: Func, x: ArrayLike) -> Any:
    if not isinstance(x, TracedArray):
        raise Untraceable("asks whether something other than an array is real")
    found = np.imag(x) != 0 if x.dtype.kind == "c" else np.zeros_like(x, bool)[()]
    return found if func is np.iscomplex else ~found


@rule(np.real_if_close, ragged=True)
def _real_if_close(a: ArrayLike, tol: float = 100) -> Any:
    return NotImplemented if lift(a).dtype.kind == "c" else apply(np.asarray, a)


@rule(np.array_equiv)
def _array_equiv(a1: Lifted, a2: Lifted) -> Any:
    return np.array_equal(a1, a2) if a1.shape == a2.shape else NotImplemented


@rule(np.ndarray.view, method="view", aliasing=True)
def _view(a: ArrayLike, kind: object = np.ndarray) -> Any:
    real = real_of(kind)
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

    def __getitem__(self, key: object) -> Any:
        picked = self.holds[0][self._checked(key)]
        return picked.copy() if isinstance(picked, TracedArray) else picked

    def __setitem__(self, key: object, new: object) -> None:
        self.holds[0][self._checked(key)] = new

    def __iter__(self) -> Any:
        if self._is_used:
            self.refuse()
        self._is_used = True
        return iter(self.holds[0])

    def __len__(self) -> int:
        return len(self.holds[0])

    def _checked(self, key: object) -> Any:
        if self._is_used or not isinstance(key, int | np.integer | slice | Traced):
            self.refuse()
        return key


def _array_property(make: Func, a: Traced) -> Any:
    return make(as_array(a)) if isinstance(a, TracedArray) else NotImplemented


for _name, _make in (
    ("flags", _Flags),
    ("flat", _Flat),
    ("nbytes", lambda a: a.size * a.itemsize),
    ("mT", lambda a: np.swapaxes(a, -1, -2)),
):
    PROPERTIES[_name] = getattr(np.ndarray, _name)
    rule(PROPERTIES[_name], ragged=True)(partial(_array_property, _make))
