"""What the named operations share: when NumPy is called, and how axes become one lane.

The fast way of an operation raises `Untraceable` for whatever it does not cover, before it has
written anything. NumPy then gives its answer, or raises its error.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import (
    UNSET,
    Array,
    DType,
    as_array,
    has_kernel,
    overlap,
    overlaps_itself,
    suits_engine,
)
from tensorkit._core.axes import merged, with_rank
from tensorkit._core.declarations import Operation
from tensorkit.lanes.driver.named import NamedCall, recorded, run_named
from tensorkit.lanes.engines.layout import as_lanes, broadcast_lanes
from tensorkit.lanes.tracer.table import apply
from tensorkit.lanes.tracer.trace import Untraceable

# An operation on one array, with every choice made that its layout decides.
Planned: TypeAlias = Callable[[Array], Array]

_NONE_BY_DEFAULT = ("dtype", "kind", "stable")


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


def last_axis_lanes(*operands: tuple[Array, int]) -> list[Array]:
    """Arrays, each with the given axis last, broadcast against each other in the other axes."""
    ndim = max(a.ndim for a, _ in operands)
    lanes = [with_rank(as_lanes(a, axis) if a.ndim > 1 else a, ndim) for a, axis in operands]
    return broadcast_lanes(lanes, ndim - 1)


def _call(lane: Array, func: Operation, names: Sequence[str], *values: Hashable) -> Any:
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


def rule_call(func: Operation, options: dict[str, Any]) -> tuple[Any, ...]:
    """A lane function for the table's rule for ``func(lane, **options)``, and its parameters."""
    chosen = given(options)
    return _call, func, tuple(chosen), *chosen.values()


def run_rule(
    func: Operation, a: Array, axis: int, options: dict[str, Any], out: Array | None = None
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
    a: Array, axes: Sequence[int], shape: Sequence[int], func: Operation, *params: Hashable
) -> Planned:
    """``func(lane, *params)`` with `axes` `merged` into one lane, as an array of `shape`.

    One stride must walk through `axes`.
    """
    lanes, axis = merged(a, axes)
    call = NamedCall(func, [lanes], axis, *params)
    assert lanes.ctypes.data == a.ctypes.data
    return lambda x: call([x])[0].reshape(shape)


def check_out(out: object, shape: tuple[int, ...], dtype: DType) -> None:
    """Leave to NumPy an `out` that is wrong, or whose dtype would change the computation."""
    if not (type(out) is np.ndarray and out.shape == shape and out.dtype == dtype):
        raise Untraceable("has an out that is unlike its result")
    if not out.flags.writeable or overlaps_itself(out):
        raise Untraceable("has an out that cannot hold its result")


def delivered(result: Array, out: Array | None) -> Any:
    """`result` as NumPy returns it: in `out`, or else as a scalar if it has no dimensions."""
    if out is None:
        return result if result.ndim else result[()]
    check_out(out, result.shape, result.dtype)
    out[...] = result
    return out
