"""How NumPy converts and broadcasts the operands of a call."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import DType
from tensorkit.lanes.tracer.foreign import ReadOnlyList
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import reveal
from tensorkit.lanes.tracer.ragged import Ragged, same_count
from tensorkit.lanes.tracer.ranges import range_of
from tensorkit.lanes.tracer.trace import Untraceable, Value, constant
from tensorkit.lanes.tracer.values import (
    Shape,
    Traced,
    TracedArray,
    array_of,
    is_python_number,
    lift,
    result_of,
)
from tensorkit.lanes.tracer.vectors import cast, selected

# Broadcasting inside a lane is spelled out element by element, and this bounds what that costs.
MAX_BROADCAST = 1 << 20


DTypeArg: TypeAlias = DTypeLike | None


def as_dtype(spec: Any, default: Any = None) -> DType:
    """The dtype that a ``dtype=`` argument names."""
    dtype: DType = np.dtype(default if spec is None else reveal(spec))
    return dtype


def is_sequence(x: object) -> bool:
    return isinstance(x, list | tuple | range | ReadOnlyList)


def as_operand(x: object) -> Any:
    """Python numbers stay as they are, because they take the dtype of the other operands."""
    return x if isinstance(x, Traced) or is_python_number(x) else lift(x)


def promotion_type(x: Any) -> Any:
    """The dtype of an operand, or the type of a Python number that NumPy treats as weak."""
    kind = x.real_type if isinstance(x, Traced) else type(x)
    return kind if kind in (int, float, complex) else np.dtype(bool) if kind is bool else x.dtype


def common_dtype(*operands: ArrayLike) -> DType:
    kinds = map(promotion_type, operands)
    return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))


def shape_of(x: object) -> Shape:
    return x.shape if isinstance(x, Traced) else ()


def common_shape(*operands: ArrayLike) -> Shape:
    shapes = set(map(shape_of, operands)) - {()}
    return np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())


def require_fits(x: Traced, dtype: DType) -> None:
    """NumPy raises where it would wrap a single number to store it as an integer."""
    if dtype.kind in "iu" and not np.can_cast(x.dtype, dtype):
        limits = np.iinfo(dtype)
        if x.dtype.kind in "iu":
            least, most = range_of(x.value)
            require(least >= limits.min or x >= x.dtype.type(limits.min), _misfit(dtype))
            require(most <= limits.max or x <= x.dtype.type(limits.max), _misfit(dtype))
            return
        wide = result_of(cast(x.value, np.dtype(np.float64)), x.shape)
        fits = (wide > max(limits.min - 1, -(2**63))) & (wide < limits.max + 1)
        require(fits, _misfit(dtype))


def _misfit(dtype: DType) -> str:
    return f"stores a number that does not fit {dtype}"


def converted(x: object, dtype: DType, shape: Shape = ()) -> Value:
    """An operand's elements in `dtype`, broadcast to `shape` unless there is only one."""
    if not isinstance(x, Traced):
        return constant(np.array(x, dtype))
    if is_python_number(x):
        require_fits(x, dtype)
    value = cast(x.value, dtype)
    if value.length == 1 or value.length == math.prod(shape):
        return value
    if math.prod(shape) > MAX_BROADCAST:
        raise Untraceable(f"broadcasts to more than {MAX_BROADCAST} elements per lane")
    return selected(value, np.broadcast_to(np.arange(value.length).reshape(x.shape), shape))


def paired(*operands: ArrayLike) -> list[Any]:
    """Real vectors of one length, which may be ragged."""
    arrays = [lift(operand) for operand in operands]
    if Ragged in map(type, arrays):
        same_count(*arrays)
    elif len({array.shape for array in arrays}) > 1 or not arrays[0].size:
        raise Untraceable("pairs vectors that are empty or of different lengths")
    if any(array.ndim != 1 or array.dtype.char in "eFD" for array in arrays):
        raise Untraceable("pairs something other than real vectors")
    return arrays


def maybe_view(x: Traced, shape: Shape) -> Any:
    """`x` in a new shape, where NumPy may return a view or a copy."""
    return possibly_shared(x, array_of(x.value, shape))


def possibly_shared(x: ArrayLike | None, result: object) -> Any:
    """`result`, a copy that stands for what may be a view of `x`."""
    if isinstance(result, TracedArray):
        result.storage.stand_for(x.storage.shared() if isinstance(x, TracedArray) else ())
    return result
