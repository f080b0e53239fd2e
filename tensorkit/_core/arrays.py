"""Which arrays the kernels take, and how results reach the caller's ``out``."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensorkit._core.options import current_options

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

KERNEL_DTYPES: tuple[DType, ...] = tuple(
    map(np.dtype, "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split())
)
_KERNEL_DTYPES = frozenset(KERNEL_DTYPES) | {dtype.newbyteorder() for dtype in KERNEL_DTYPES}

# NumPy's own default for options that have no neutral value.
UNSET: Any = np._NoValue

# NumPy is done with fewer elements before a lane program has started (bench_named.py).
FEW = 1 << 12

# Past this many steps, the exact test for overlap gives way to assuming the worst.
_OVERLAP_EFFORT = 1000


def as_array(value: ArrayLike) -> Array:
    """An ndarray, or a subclass such as a masked array when its behaviour differs from one."""
    if type(value) is np.ndarray:
        return value
    array = np.asanyarray(value)
    return np.asarray(array) if isinstance(array, np.memmap) else array


def has_kernel(array: Array) -> bool:
    """Whether `array` is a plain ndarray of a kernel dtype, in either byte order."""
    return type(array) is np.ndarray and array.dtype in _KERNEL_DTYPES


def suits_engine(a: Array, few: int = FEW) -> bool:
    """Whether to run a lane program on `a`. A forced engine takes small arrays too."""
    if a.size < few and (current_options().engine in ("auto", "loop") or not (a.size and a.ndim)):
        return False
    return has_kernel(a)


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder()


def is_behaved(array: Array) -> bool:
    """Whether a typed pointer or memoryview can read `array`: aligned and in native byte order."""
    return array.flags.aligned and array.dtype.isnative


def behaved(array: Array) -> Array:
    """`array` itself if `is_behaved`, else a copy that is."""
    return array if is_behaved(array) else array.astype(native(array.dtype))


def overlap(a: Array, b: Array) -> bool:
    """Whether two arrays may have an element in common. Interleaved views do not."""
    return np.may_share_memory(a, b, _OVERLAP_EFFORT)  # type: ignore[arg-type]


def overlaps_itself(array: Array) -> bool:
    """Whether two indices may name one element, as in a broadcast or sliding-window view."""
    if array.flags.forc:
        return False
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def checked_out(out: object, shape: tuple[int, ...], name: str = "out") -> Array:
    """`out` as an array, once it is known to be writeable and of the result's shape."""
    if not isinstance(out, np.ndarray):
        raise TypeError(f"{name} must be an array, got {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"{name} has shape {out.shape}, but the result has shape {shape}")
    if not out.flags.writeable:
        raise ValueError(f"{name} is read-only")
    return as_array(out)
