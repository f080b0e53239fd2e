"""Apply a function along a dimension."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array, as_array, checked_out
from tensorkit._core.declarations import Kind, NoGradient, Returns
from tensorkit._core.front_door import declare
from tensorkit.lanes.driver import schedule
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.plan import Plan
from tensorkit.lanes.driver.results import (
    DiscardedResults,
    FirstLaneResults,
    PromotedResults,
    Writes,
)
from tensorkit.lanes.engines.layout import broadcast_lanes
from tensorkit.ops._callbacks import as_callback, run_callback

__all__ = ["Plan", "apply_along_axis", "dim_apply2", "dim_apply3", "explain", "map_lanes"]

_WRITES = NoGradient("it works by writing to its operands; use map_lanes")
_DESCRIBES = NoGradient("it does not read the values", constant=True)


@declare(Kind.LANE_FUNCTION, returns=Returns.LIKE_FIRST_LANE)
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Array:
    """Apply a function to each 1-D slice along an axis, as `numpy.apply_along_axis` does.

    The function is traced once and run over all slices, or lanes, in compiled code. One that
    cannot be traced is called for each lane in turn; `explain` tells which, and why.

    NumPy's quirks are kept: the first lane fixes the result's dtype (with a warning if that loses
    something), no lanes at all is an error, and a write to the lane changes `arr`.

    Parameters
    ----------
    func1d : callable
        Called as ``func1d(lane, *args, **kwargs)``.
    axis : int
        The axis that the lanes lie along.
    arr : array_like

    Returns
    -------
    ndarray
        The shape of `arr`, with the dimensions of the function's result in place of `axis`.

    Examples
    --------
    >>> tk.apply_along_axis(lambda v: v - v.mean(), 1, [[1.0, 3.0], [10.0, 20.0]])
    array([[-1.,  1.],
           [-5.,  5.]])
    """
    array = arr if type(arr) is np.ndarray else as_array(arr)
    if type(array) is not np.ndarray:
        return np.apply_along_axis(func1d, axis, array, *args, **kwargs)
    axis = normalize_axis_index(axis, array.ndim)
    call = LaneCall(func1d, [array], axis, args, kwargs)
    if call.count == 0:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    results = FirstLaneResults(array, axis)
    schedule.run(call, results)
    return results.columns[0].array


@declare(Kind.LANE_FUNCTION)
def map_lanes(func: Callable[..., Any], *arrays: ArrayLike, axis: int = -1, out: Any = None) -> Any:
    """Apply a function to the corresponding lanes of one or more arrays.

    Unlike `apply_along_axis`, it gives the result a dtype that holds every lane's, returns an
    empty result for no lanes, and passes read-only lanes.

    Parameters
    ----------
    func : callable
        Called as ``func(*lanes)``. Returns a value, or a tuple for several results.
    *arrays : array_like
        They broadcast against each other in every dimension but `axis`.
    axis : int, default -1
        The axis that the lanes lie along, counted in the broadcast shape.
    out : ndarray or tuple of ndarray, optional
        Where to put the results. Nothing is written unless every lane succeeds.

    Returns
    -------
    ndarray or tuple of ndarray

    Examples
    --------
    >>> x = np.array([[1.0, 3.0], [10.0, 20.0]])
    >>> tk.map_lanes(lambda v, w: (v @ w, v.max()), x, [1.0, 0.5])
    (array([ 2.5, 20. ]), array([ 3., 20.]))
    """
    operands, axis = broadcast_operands(arrays, axis)
    call = LaneCall(func, [read_only(operand) for operand in operands], axis)
    results = PromotedResults(operands[0], axis)
    if call.count:
        schedule.run(call, results)
    else:
        results.start(*call.guess_results())
    found = tuple(column.array for column in results.columns)
    if out is None:
        return found if results.is_tuple else found[0]
    _copy_results(found, out if isinstance(out, tuple) else (out,))
    return out


def broadcast_operands(arrays: Sequence[ArrayLike], axis: int) -> tuple[list[Array], int]:
    if not arrays:
        raise TypeError("at least one array is needed")
    operands = [_without_matrix(array) for array in arrays]
    ndim = max(operand.ndim for operand in operands)
    axis = normalize_axis_index(axis, ndim)
    return broadcast_lanes([x[(None,) * (ndim - x.ndim) + (...,)] for x in operands], axis), axis


def _without_matrix(value: ArrayLike) -> Array:
    """The rows of a matrix are matrices, so it has no 1-D lanes."""
    array = as_array(value)
    return np.asarray(array) if isinstance(array, np.matrix) else array


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _copy_results(results: Sequence[Array], outs: Sequence[Any]) -> None:
    if len(outs) != len(results):
        raise ValueError(f"the function has {len(results)} results, but out has {len(outs)}")
    for result, out in zip(results, outs, strict=True):
        if not np.can_cast(result.dtype, checked_out(out, result.shape).dtype, "same_kind"):
            raise TypeError(f"cannot store a result of dtype {result.dtype} in {out.dtype}")
    for result, out in zip(results, outs, strict=True):
        out[...] = result


@declare(Kind.LANE_FUNCTION, returns=Returns.NOTHING, gradient=_WRITES)
def dim_apply2(func: Any, a: ArrayLike, b: ArrayLike, axis: int = -1) -> None:
    """Call ``func(a_lane, b_lane)`` for each pair of lanes; it writes into them.

    Parameters
    ----------
    func : callable, ctypes function pointer or PyCapsule
        A compiled function receives ``(data, stride, size)`` for each operand, with the stride in
        elements, and runs on several threads without the GIL.
    a, b : array_like
        Of one rank, and the same sizes except along `axis`. Their dtypes may differ.
    axis : int, default -1

    Examples
    --------
    >>> def low_high(out, lane):
    ...     out[:] = lane.min(), lane.max()
    >>> ranges = np.empty((2, 2))
    >>> tk.dim_apply2(low_high, ranges, np.array([[3, 1, 2], [7, 9, 8]]))
    >>> ranges
    array([[1., 3.],
           [7., 9.]])
    """
    _dim_apply(func, [a, b], axis)


@declare(Kind.LANE_FUNCTION, returns=Returns.NOTHING, gradient=_WRITES)
def dim_apply3(func: Any, a: ArrayLike, b: ArrayLike, c: ArrayLike, axis: int = -1) -> None:
    """Call ``func(a_lane, b_lane, c_lane)`` for each triple of lanes. See `dim_apply2`.

    Examples
    --------
    >>> def weigh(out, lane, weights):
    ...     out[0] = lane @ weights
    >>> totals = np.empty((2, 1))
    >>> tk.dim_apply3(weigh, totals, np.array([[1, 2], [3, 4]]), np.array([[1, 1], [2, 0]]))
    >>> totals.ravel()
    array([3., 6.])
    """
    _dim_apply(func, [a, b, c], axis)


def _dim_apply(func: Any, arrays: Sequence[ArrayLike], axis: int) -> None:
    operands = [_writeable_if_shared(array) for array in arrays]
    axis = normalize_axis_index(axis, operands[0].ndim)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in operands}) > 1:
        shapes = ", ".join(str(operand.shape) for operand in operands)
        raise ValueError(f"shapes {shapes} must be equal except along axis {axis}")
    call = LaneCall(func, operands, axis)
    if (callback := as_callback(func)) is not None:
        run_callback(callback, call.lanes)
    elif call.count:
        with Writes(operands, axis) as writes:
            schedule.run(call, writes)


def _writeable_if_shared(value: ArrayLike) -> Array:
    """A write to the copy of a list would be lost, so such a copy is read-only."""
    array = _without_matrix(value)
    shared = isinstance(value, np.ndarray) or np.may_share_memory(array, as_array(value))
    return array if shared else read_only(array)


@declare(Kind.LANE_FUNCTION, returns=Returns.PLAN, gradient=_DESCRIBES)
def explain(
    func: Callable[..., Any],
    *arrays: ArrayLike,
    axis: int = -1,
    args: Sequence[Any] = (),
    kwargs: dict[str, Any] | None = None,
) -> Plan:
    """Tell how ``func(*lanes, *args, **kwargs)`` would run, without any of its effects.

    Parameters
    ----------
    func : callable
    *arrays : array_like
        As for `map_lanes`, except that the function may write to its lanes.
    axis : int, default -1
    args, kwargs : optional
        Further arguments of the function.

    Returns
    -------
    Plan

    Examples
    --------
    >>> x = np.ones((1000, 8))
    >>> tk.explain(lambda v: v / v.sum(), x).engine
    'fused'
    >>> tk.explain(np.random.permutation, x).engine
    'loop'
    """
    operands, axis = broadcast_operands(arrays, axis)
    call = LaneCall(func, operands, axis, args, kwargs)
    return schedule.explain(call, DiscardedResults(operands[0], axis))
