"""Where an array lies: "cpu" for NumPy's, and "cuda" for CuPy's."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np


def on_gpu(value: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or on_gpu(value)


def device_of(array: Any) -> str:
    return "cuda" if on_gpu(array) else "cpu"


def check_one_device(operation: str, arrays: Iterable[Any]) -> None:
    if len(set(map(on_gpu, arrays))) > 1:
        raise ValueError(
            f"the operands of {operation} are on different devices, 'cpu' and 'cuda'; "
            "move them to one with Tensor.to or cupy.asarray"
        )


def moved(array: Any, device: str) -> Any:
    """`array` on `device`: itself, or else a copy."""
    if device not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu' or 'cuda', got {device!r}")
    if device == device_of(array):
        return array
    return array.get() if device == "cpu" else _cupy().asarray(array, order="C", blocking=True)


def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            "device 'cuda' needs CuPy: pip install cupy-cuda12x, or the build for your CUDA"
        ) from error
    if not cupy.cuda.is_available():
        raise RuntimeError("device 'cuda' needs a CUDA GPU and its driver, and CuPy found none")
    return cupy


def apply_at(ufunc: np.ufunc, target: Any, index: Any, values: Any) -> None:
    """``ufunc.at(target, index, values)`` on either device, for add, maximum or minimum.

    Through NumPy's ufunc, CuPy refuses any index that is a tuple, a slice or a list.
    """
    (getattr(_cupy(), ufunc.__name__) if on_gpu(target) else ufunc).at(target, index, values)


def check_index(shape: tuple[int, ...], key: Any) -> None:
    """Raise NumPy's error for an index that is out of range. CuPy would wrap it around."""
    items = key if isinstance(key, tuple) else (key,)
    for extreme in (np.min, np.max):
        np.broadcast_to(False, shape)[tuple(_stand_in(item, extreme) for item in items)]


def _stand_in(item: Any, extreme: Any) -> Any:
    item = np.asarray(item) if isinstance(item, list | tuple) else item
    if not is_array(item):
        return item
    if item.dtype.kind == "b":
        return np.broadcast_to(False, item.shape)
    return int(extreme(item)) if item.size else slice(0)
