"""What the named operations share: when NumPy is called, and how axes become one lane.

The fast way of an operation raises `Untraceable` for whatever it does not cover, before it has
written anything. NumPy then gives its answer, or raises its error.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array, as_array, has_kernel, overlap, overlaps_itself
from tensorkit._core.options import current_options
from tensorkit.lanes.driver.named import NamedCall, recorded, run_named
from tensorkit.lanes.engines.layout import as_lanes, broadcast_lanes
from tensorkit.lanes.tracer.table import apply
from tensorkit.lanes.tracer.trace import Untraceable

Axis: TypeAlias = int | tuple[int, ...] | None

# An operation on one array, with every choice made that its layout decides.
Planned: TypeAlias = Callable[[Array], Array]

# NumPy's own default for options that have no neutral value.
UNSET: Any = np._NoValue
_NONE_BY_DEFAULT = ("dtype", "kind", "stable")

# NumPy is done with fewer elements before a lane program has started (bench_named.py).
FEW = 1 << 12


def suits_engine(a: Array, few: int = FEW) -> bool:
    """Whether to run a lane program on `a`. A forced engine takes small arrays too."""
    if a.size < few and (current_options().engine in ("auto", "loop") or not (a.size and a.ndim)):
        return False
    return has_kernel(a)


def suits_engine_together(a: Array, b: Array) -> bool:
    large, small = (a, b) if a.size >= b.size else (b, a)
    return suits_engine(large) and has_kernel(small) and small.size > 0 and small.ndim > 0


def unmasked(value: ArrayLike, operation: str) -> Array:
    """`value` as an array, for an operation that would ignore a mask."""
    array = as_array(value)
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{operation} does not take a masked array (of dtype {array.dtype})")
    return array


def kernel_array(value: ArrayLike, operation: str) -> Array:
    """`value` as an array, for an operation that NumPy cannot stand in for."""
    array = np.asarray(unmasked(value, operation))
    if not has_kernel(array):
        raise TypeError(f"{operation} does not take dtype {array.dtype}")
    return array


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    if isinstance(axis, tuple):
        return normalize_axis_tuple(axis, ndim)
    return (normalize_axis_index(axis, ndim),)


def stride_runs(a: Array, axes: Sequence[int]) -> list[list[int]]:
    """`axes` in groups that one stride walks through, each with its slowest axis first."""
    runs = [[axis for axis in axes if a.shape[axis] == 1]]
    step = None
    for axis in sorted(set(axes) - set(runs[0]), key=lambda axis: abs(a.strides[axis])):
        if step not in (None, a.strides[axis]):
            runs.append([])
        runs[-1].insert(0, axis)
        step = a.strides[axis] * a.shape[axis]
    return runs


def gathered(ndim: int, axes: Sequence[int]) -> list[int]:
    """An order of all the axes that has `axes` side by side, from the lowest of them on."""
    first = min(axes, default=0)
    return [*range(first), *axes, *(axis for axis in range(first, ndim) if axis not in axes)]


def merged(a: Array, axes: Sequence[int]) -> tuple[Array, int]:
    """`a` with `axes` made one, and which that is. It is a view if they are a `stride_runs`."""
    if len(axes) == 1:
        return a, axes[0]
    first, moved = min(axes, default=0), a.transpose(gathered(a.ndim, axes))
    shape, end = moved.shape, first + len(axes)
    return moved.reshape(*shape[:first], math.prod(shape[first:end]), *shape[end:]), first


def merged_in_any_order(a: Array, axes: Sequence[int]) -> tuple[Array, int]:
    return merged(a, axes if len(axes) == 1 else memory_order(a, axes))


def memory_order(a: Array, axes: Sequence[int]) -> list[int]:
    return sorted(axes, key=lambda axis: -abs(a.strides[axis]))


def reduced_shape(shape: Sequence[int], axes: Sequence[int], keepdims: bool) -> tuple[int, ...]:
    if keepdims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def with_rank(a: Array, ndim: int) -> Array:
    return a[(None,) * (ndim - a.ndim) + (...,)]


def last_axis_lanes(*operands: tuple[Array, int]) -> list[Array]:
    """Arrays, each with the given axis last, broadcast against each other in the other axes."""
    ndim = max(a.ndim for a, _ in operands)
    lanes = [with_rank(as_lanes(a, axis) if a.ndim > 1 else a, ndim) for a, axis in operands]
    return broadcast_lanes(lanes, ndim - 1)


def _call(lane: Any, func: Callable[..., Any], names: Sequence[str], *values: Any) -> Any:
    return apply(func, lane, **dict(zip(names, values, strict=True)))


def given(options: dict[str, Any]) -> dict[str, Hashable]:
    """The options that are set, each of which must be fit to key a cached program."""
    chosen = {
        name: x.item() if isinstance(x, np.number) else x  # A count may overflow a narrow dtype.
        for name, x in options.items()
        if x is not UNSET and not (x is None and name in _NONE_BY_DEFAULT)
    }
    if "dtype" in chosen:
        chosen["dtype"] = np.dtype(chosen["dtype"])
    if not all(isinstance(x, int | float | str | np.dtype) for x in chosen.values()):
        raise Untraceable("has an option that is not a constant")
    if "-0.0" in map(repr, chosen.values()):
        raise Untraceable("has an option of -0.0, which would find the program for 0.0")
    return chosen


def rule_call(func: Callable[..., Any], options: dict[str, Any]) -> tuple[Any, ...]:
    """A lane function for the table's rule for ``func(lane, **options)``, and its parameters."""
    chosen = given(options)
    return _call, func, tuple(chosen), *chosen.values()


def run_rule(
    func: Callable[..., Any], a: Array, axis: int, options: dict[str, Any], out: Any = None
) -> Array:
    """Run the table's rule for ``func(lane, **options)`` on the lanes of `a`."""
    call, *params = rule_call(func, options)
    if out is None:
        return run_named(call, [a], axis, *params)[0]
    ((shape, dtype),) = recorded(call, ((a.dtype, a.shape[axis]),), *params).results
    check_out(out, a.shape[:axis] + shape + a.shape[axis + 1 :], dtype)
    if overlap(out, a):
        return delivered(run_named(call, [a], axis, *params)[0], out)  # type: ignore[no-any-return]
    return run_named(call, [a], axis, *params, outs=[out])[0]


def plan_over(
    a: Array, axes: Sequence[int], shape: Sequence[int], func: Callable[..., Any], *params: Any
) -> Planned:
    """``func(lane, *params)`` with `axes` `merged` into one lane, as an array of `shape`."""
    lanes, axis = merged(a, axes)
    call = NamedCall(func, [lanes], axis, *params)
    order, merged_shape = gathered(a.ndim, axes), lanes.shape
    return lambda x: call([x.transpose(order).reshape(merged_shape)])[0].reshape(shape)


def check_out(out: Any, shape: tuple[int, ...], dtype: Any) -> None:
    """Leave to NumPy an `out` that is wrong, or whose dtype would change the computation."""
    if not (type(out) is np.ndarray and out.shape == shape and out.dtype == dtype):
        raise Untraceable("has an out that is unlike its result")
    if not out.flags.writeable or overlaps_itself(out):
        raise Untraceable("has an out that cannot hold its result")


def delivered(result: Array, out: Any) -> Any:
    """`result` as NumPy returns it: in `out`, or else as a scalar if it has no dimensions."""
    if out is None:
        return result if result.ndim else result[()]
    check_out(out, result.shape, result.dtype)
    out[...] = result
    return out


def one_axis(a: Array, axis: Any) -> tuple[Array, int]:
    """`a` and a single axis of it, where None stands for all of `a` in C order."""
    return (a.reshape(-1), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
