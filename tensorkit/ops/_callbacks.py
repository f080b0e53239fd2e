"""Compiled lane functions: a C function of ``(data, stride, size)`` for each operand."""

import ctypes
import math
import re
from _ctypes import CFuncPtr
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorkit._core.arrays import Array, DType, is_behaved, native, overlap, overlaps_itself
from tensorkit._core.threads import get_num_threads, threads_for
from tensorkit._kernels.lanes import Walker, call_on_lanes, open_capsule
from tensorkit.lanes.engines.layout import blocks

# Operands that go through a copy do so this much at a time, which stays in the cache.
_BLOCK_BYTES = 1 << 20

_C_TYPES = {
    "_Bool": "?", "bool": "?", "signed char": "b", "unsigned char": "B", "short": "h",
    "unsigned short": "H", "int": "i", "unsigned int": "I", "long": "l", "unsigned long": "L",
    "long long": "q", "PY_LONG_LONG": "q", "unsigned long long": "Q", "unsigned PY_LONG_LONG": "Q",
    "float": "f", "double": "d", "Py_ssize_t": "n", "ssize_t": "n", "ptrdiff_t": "n",
    "intptr_t": "n", "npy_intp": "n", "npy_bool": "?", "npy_half": "e",
}  # fmt: skip
_SIZED_TYPE = re.compile(r"(?:npy_|__pyx_t_5numpy_)?((?:u?int|float)(?:8|16|32|64))(?:_t)?")


def as_callback(func: Any) -> Any:
    """The PyCapsule or ctypes function that `func` is or holds, or None for a Python callable."""
    if type(func).__name__ == "CFunc":  # Numba's.
        func = func.ctypes
    compiled = type(func).__name__ == "PyCapsule" or isinstance(func, CFuncPtr)
    return func if compiled else None


class _Parameter(NamedTuple):
    dtype: DType | None  # That it is or points to, if we know its C type.
    pointer: bool
    const: bool

    @classmethod
    def from_ctypes(cls, kind: Any) -> "_Parameter":
        pointer = issubclass(kind, ctypes._Pointer)
        return cls(np.dtype(kind._type_ if pointer else kind), pointer, False)

    @classmethod
    def from_text(cls, text: str) -> "_Parameter":
        words = text.replace("*", " ").split()
        name = " ".join(word for word in words if word != "const")
        sized = _SIZED_TYPE.fullmatch(name)
        code = sized[1] if sized else _C_TYPES.get(name)
        known = code and text.count("*") < 2
        return cls(np.dtype(code) if known else None, "*" in text, "const" in text.split("*")[0])


def _open(callback: Any) -> tuple[int, list[_Parameter], str]:
    """The function's address, its parameters, and its signature for messages."""
    if isinstance(callback, CFuncPtr):
        if not callback.argtypes or callback._flags_ & ctypes._FUNCFLAG_PYTHONAPI:  # type: ignore[attr-defined]
            raise TypeError("a ctypes callback needs argtypes, and must run without the GIL")
        returns_void = callback.restype is None
        address = ctypes.cast(callback, ctypes.c_void_p).value or 0
        parameters = [_Parameter.from_ctypes(kind) for kind in callback.argtypes]
        names = ", ".join(kind.__name__ for kind in callback.argtypes)
        signature = f"{getattr(callback.restype, '__name__', 'void')} ({names})"
    else:
        address, signature = open_capsule(callback)
        found = re.fullmatch(r"void ?\((.*)\)", signature)
        returns_void = bool(found)
        parameters = [_Parameter.from_text(text) for text in found[1].split(",")] if found else []
    if not address:
        raise ValueError("the callback is a null pointer")
    return address, parameters if returns_void else [], signature


def _fits(parameters: Sequence[_Parameter], arrays: Sequence[Array]) -> bool:
    wanted = [
        (dtype, pointer)
        for array in arrays
        for dtype, pointer in [(native(array.dtype), True), *[(np.dtype(np.intp), False)] * 2]
    ]
    known = all(parameter.dtype is not None for parameter in parameters)
    return known and [(parameter.dtype, parameter.pointer) for parameter in parameters] == wanted


def run_callback(callback: Any, lanes: Sequence[Array]) -> None:
    """Call it on every lane. An array that it might write, but may not, is passed as a copy."""
    address, parameters, signature = _open(callback)
    if not _fits(parameters, lanes):
        wanted = ", ".join(f"{native(x.dtype)} *, Py_ssize_t, Py_ssize_t" for x in lanes)
        raise TypeError(f"these operands need a callback void ({wanted}), not {signature!r}")

    keys = list(map(_identity, lanes))
    arrays = dict(zip(keys, lanes, strict=True))
    exposed = {key for key, pointer in zip(keys, parameters[::3], strict=True) if not pointer.const}
    written = [arrays[key] for key in exposed if arrays[key].flags.writeable]
    # Only a run shows whether it writes to a read-only array.
    watched = {key for key in exposed if not arrays[key].flags.writeable}
    copied = watched | {key for key, x in arrays.items() if not _addressable(x)}

    outer = lanes[0].shape[:-1]
    if any(_is_entangled(x, arrays.values()) for x in written):
        most_lanes = 1  # One by one, in NumPy's order.
    elif copied:
        lane_bytes = sum(arrays[key].shape[-1] * arrays[key].itemsize for key in copied)
        most_lanes = max(_BLOCK_BYTES // max(lane_bytes, 1), get_num_threads())
    else:
        most_lanes = max(math.prod(outer), 1)

    originals = [(x, x.copy()) for x in written] if watched else []
    for block in blocks(outer, most_lanes):
        passed = {
            key: x[block].astype(native(x.dtype)) if key in copied else x[block]
            for key, x in arrays.items()
        }
        operands = [passed[key] for key in keys]
        call_on_lanes(address, Walker(operands), threads_for(4 * sum(x.size for x in operands)))
        if not all(_is_equal(passed[key], arrays[key][block]) for key in watched):
            for x, original in originals:
                x[...] = original
            raise ValueError("the callback wrote to a read-only operand")
        for key in (copied & exposed) - watched:
            arrays[key][block] = passed[key]


def _is_equal(a: Array, b: Array) -> bool:
    return np.array_equal(a, b) or np.array_equal(a, b, equal_nan=True)  # The first is faster.


def _identity(x: Array) -> tuple[Any, ...]:
    return x.ctypes.data, x.shape, x.strides, x.dtype, x.flags.writeable


def _is_entangled(written: Array, arrays: Iterable[Array]) -> bool:
    """Whether writing one lane may change another."""
    return overlaps_itself(written) or any(overlap(written, x) for x in arrays if x is not written)


def _addressable(x: Array) -> bool:
    return is_behaved(x) and x.strides[-1] % x.itemsize == 0
