"""The filters and peak finders of `scipy.signal` that fused steps can express."""

import operator
import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array
from tensorkit.lanes.rules.batched_calls import call_batched
from tensorkit.lanes.rules.operands import paired
from tensorkit.lanes.tracer.estimates import estimate
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import reveal
from tensorkit.lanes.tracer.ragged import compressed
from tensorkit.lanes.tracer.table import Func, rule
from tensorkit.lanes.tracer.trace import Value
from tensorkit.lanes.tracer.values import Lifted, Traced, array_of, lift
from tensorkit.lanes.tracer.vectors import FLOAT, elementwise, section

# Compare-and-swap steps grow with the square of a window's width.
_WIDEST_NETWORK = 21


@rule("scipy.signal:convolve", "scipy.signal:correlate", with_func=True)
def _direct(func: Func, in1: Lifted, in2: Lifted, mode: str = "full", method: str = "auto") -> Any:
    a, b = in1, in2
    if a.ndim != 1 or b.ndim != 1 or a.size < b.size or method not in ("auto", "direct"):
        return NotImplemented
    chosen = method
    if method == "auto":
        # SciPy may choose the FFT, which spreads a NaN, and in choosing converts to int.
        blanks = (np.zeros(x.size, x.dtype) for x in (a, b))
        chosen = sys.modules["scipy.signal"].choose_conv_method(*blanks, mode)
        if chosen != "direct" or a.dtype.kind != b.dtype.kind:
            finite = np.isfinite(a).all() & np.isfinite(b).all()
            require(finite, "passes NaN or infinity to scipy.signal; try np.convolve")
    result = getattr(np, func.__name__)(a, b, mode)
    if chosen == "direct":  # SciPy calls NumPy then.
        return result
    # An FFT spreads the rounding of the largest element over all of them.
    ulps = 8 * (a.size + b.size).bit_length()
    if result.dtype == FLOAT and np.float32 in (a.dtype, b.dtype):
        ulps <<= 29  # Each operand is transformed in its own precision.
    return estimate(result, ulps, _size_of_spectrum, a, b)


def _size_of_spectrum(a: Traced, b: Traced) -> Any:
    return np.sqrt(np.square(abs(a) + 0.0).sum()) * (abs(b) + 0.0).sum()


def _middle(values: list[Value]) -> Value:
    """The elementwise median: drop the largest value until the middle one is the largest."""
    dtype = values[0].dtype
    for _ in range(len(values) // 2 + 1):
        largest, *others = values
        values = []
        for other in others:
            values.append(elementwise(np.minimum, largest, other, dtype=dtype))
            largest = elementwise(np.maximum, largest, other, dtype=dtype)
    return largest


@rule("scipy.signal:medfilt", with_func=True)
def _medfilt(medfilt: Func, volume: ArrayLike, kernel_size: ArrayLike | None = None) -> Any:
    (x,) = paired(volume)
    (width,) = map(operator.index, np.ravel(3 if kernel_size is None else reveal(kernel_size)))
    if width % 2 == 0 or not 0 < width <= x.size or x.dtype.kind == "b":
        return NotImplemented
    require(x == x, "takes a running median over NaN")
    padded = lift(np.pad(x, width // 2))
    if width <= _WIDEST_NETWORK:
        return array_of(_middle([section(padded.value, start, x.size) for start in range(width)]))

    def end_to_end(lanes: Array) -> Any:
        return medfilt(lanes.ravel(), width).reshape(lanes.shape)[..., width // 2 : -(width // 2)]

    return call_batched(medfilt, [padded], end_to_end, end_to_end, same_bits=True)


@rule("scipy.signal:find_peaks")
def _find_peaks(x: ArrayLike, height: Any = None) -> Any:
    x = paired(x)[0].astype(FLOAT)
    if x.size < 3 or np.ndim(height):
        return NotImplemented
    # A peak is a rise, any level stretch and a fall. It lies in the middle of that stretch.
    steps = np.arange(1, x.size)
    rises, changes = x[1:] > x[:-1], x[1:] != x[:-1]
    level_since = np.maximum.accumulate(np.where(changes, 2 * steps + rises, 0))[:-1]
    is_peak = (x[2:] < x[1:-1]) & (level_since & 1 == 1)
    if height is not None:
        is_peak &= x[1:-1] >= height
    places = compressed(((level_since >> 1) + steps[:-1]) >> 1, is_peak)
    return places, {} if height is None else {"peak_heights": compressed(x[1:-1], is_peak)}


@rule("scipy.signal:argrelextrema")
def _argrelextrema(data: ArrayLike, comparator: Func, axis: int = 0, order: int = 1) -> Any:
    (x,) = paired(data)
    if axis not in (0, -1) or order < 1:
        return NotImplemented
    padded, found = np.pad(x, order, "edge"), lift(np.ones(x.size, bool))
    for start in range(2 * order + 1):
        if start != order:
            found &= comparator(x, padded[start : start + x.size])
    return np.nonzero(found)


@rule("scipy.signal:argrelmax", "scipy.signal:argrelmin", with_func=True)
def _local_extrema(func: Func, data: ArrayLike, axis: int = 0, order: int = 1) -> Any:
    return _argrelextrema(data, np.greater if "max" in func.__name__ else np.less, axis, order)
