"""Apply a function along a dimension."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import Array, DType, as_array, checked_out
from tensorkit._core.axes import gathered, merged, with_rank
from tensorkit._core.caches import cached
from tensorkit._core.declarations import Kind, NoGradient, Operation, Returns
from tensorkit._core.routing import declare
from tensorkit.lanes.driver import rehearsal, schedule, slices
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.results import (
    DiscardedResults,
    FirstLaneResults,
    PromotedResults,
    Writes,
)
from tensorkit.lanes.engines.layout import broadcast_lanes
from tensorkit.lanes.plan import Plan
from tensorkit.ops._callbacks import as_callback, run_callback

__all__ = ["Plan", "apply_along_axis", "dim_apply2", "dim_apply3", "explain", "map_lanes"]

DTypes: TypeAlias = DTypeLike | tuple[DTypeLike, ...] | None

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


def _simplify_map(
    run: Operation,
    func: Callable[..., Any],
    /,
    *arrays: Any,
    axis: int | tuple[int, ...] = -1,
    out: Any = None,
    dtype: DTypes = None,
    args: Sequence[Any] = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    """`map_lanes`, by way of `run`, which takes one axis and no dtype."""
    if dtype is None and not isinstance(axis, tuple):
        return run(func, *arrays, axis=axis, out=out, args=args, kwargs=kwargs or {})
    if out is not None:
        raise TypeError("on these arrays, out cannot be given with dtype or with several axes")
    run = partial(run, args=args, kwargs=kwargs or {})
    if isinstance(axis, tuple):
        return _cast(over_slices(run, func, arrays, axis), dtype)
    return _cast(run(func, *arrays, axis=axis), dtype)


@declare(Kind.LANE_FUNCTION, simplify=_simplify_map)
def map_lanes(
    func: Callable[..., Any],
    *arrays: ArrayLike,
    axis: int | tuple[int, ...] = -1,
    out: Any = None,
    dtype: DTypes = None,
    args: Sequence[Any] = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    """Apply a function to the corresponding lanes, or 1-D slices, of one or more arrays.

    Unlike `apply_along_axis`, it gives the result a dtype that holds every lane's, returns an
    empty result for no lanes, and passes read-only lanes.

    Parameters
    ----------
    func : callable
        Called as ``func(*lanes, *args, **kwargs)``. Returns a value, or a tuple for several.
    *arrays : array_like
        They broadcast against each other in every dimension but `axis`.
    axis : int or tuple of int, default -1
        The axis that the lanes lie along, counted in the broadcast shape. With several, the
        function gets slices of that many dimensions, in the order that the arrays have them.
    out : ndarray or tuple of ndarray, optional
        Where to put the results. Nothing is written unless every lane succeeds.
    dtype : dtype or tuple of dtype, optional
        Convert the results to it, as `astype` does. A tuple has one for each result.
    args, kwargs : optional
        Further arguments of the function.

    Returns
    -------
    ndarray or tuple of ndarray

    Examples
    --------
    >>> x = np.array([[1.0, 3.0], [10.0, 20.0]])
    >>> tk.map_lanes(lambda v, w: (v @ w, v.max()), x, [1.0, 0.5])
    (array([ 2.5, 20. ]), array([ 3., 20.]))
    >>> tk.map_lanes(np.trace, np.ones((3, 2, 2)), axis=(1, 2), dtype=int)
    array([2, 2, 2])
    """
    if dtype is None and not isinstance(axis, tuple):
        returned = _map(func, *arrays, axis=axis, args=args, kwargs=kwargs)
    else:
        plain = map(_without_matrix, arrays)
        returned = _simplify_map(
            _map, func, *plain, axis=axis, dtype=dtype, args=args, kwargs=kwargs
        )
    if out is None:
        return returned
    _copy_results(*[x if isinstance(x, tuple) else (x,) for x in (returned, out)])
    return out


def _map(
    func: Callable[..., Any], *arrays: ArrayLike, axis: int, args: Sequence[Any], kwargs: Any
) -> Any:
    operands, axis = broadcast_operands(arrays, axis)
    call = LaneCall(func, list(map(read_only, operands)), axis, tuple(args), kwargs)
    results = PromotedResults(operands[0], axis)
    if call.count:
        schedule.run(call, results)
    else:
        results.start(*call.guess_results())
    if results.is_tuple:
        return tuple(column.array for column in results.columns)
    return results.columns[0].array


def dtypes_for(dtype: DTypes, count: int) -> list[DType]:
    """The dtype for each of `count` results."""
    if isinstance(dtype, tuple) and len(dtype) != count:
        raise ValueError(f"the function has {count} results, but dtype has {len(dtype)}")
    return [np.dtype(each) for each in (dtype if isinstance(dtype, tuple) else [dtype] * count)]


def _cast(returned: Any, dtype: DTypes) -> Any:
    if dtype is None:
        return returned
    results = returned if isinstance(returned, tuple) else (returned,)
    pairs = zip(results, dtypes_for(dtype, len(results)), strict=True)
    cast = tuple(x if x.dtype == wanted else x.astype(wanted) for x, wanted in pairs)
    return cast if results is returned else cast[0]


def over_slices(
    run: Operation,
    func: Callable[..., Any],
    arrays: Sequence[Any],
    axis: tuple[int, ...],
    merge: Operation = merged,
) -> Any:
    """``run(func, *arrays, axis=axis)`` for several axes, which are merged into one for `run`.

    It uses only the methods of the arrays, so they may be Tensors, or Dask's or CuPy's.
    """
    if not arrays:
        raise TypeError("at least one array is needed")
    arrays = [x if hasattr(x, "reshape") else as_array(x) for x in arrays]
    ndim = max([x.ndim for x in arrays])
    axes, back = _slicing(ndim, *map(operator.index, axis))
    arrays = [x if x.ndim == ndim else with_rank(x, ndim) for x in arrays]
    shapes = tuple([tuple(map(x.shape.__getitem__, axes)) for x in arrays])

    def in_place(result: Any) -> Any:
        """A result with as many dimensions as a slice has them where the slice did."""
        return result.transpose(back) if getattr(result, "ndim", None) == ndim else result

    lanes = [merge(x, axes)[0] for x in arrays]
    returned = run(slices.wrapped(func, shapes), *lanes, axis=axes[0] if axes else 0)
    return tuple(map(in_place, returned)) if isinstance(returned, tuple) else in_place(returned)


@cached()
def _slicing(ndim: int, *axis: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes in order, and the permutation that undoes their being `gathered`."""
    axes = tuple(sorted(normalize_axis_tuple(axis, ndim)))
    return axes, tuple(np.argsort(gathered(ndim, axes)).tolist())


def broadcast_operands(arrays: Sequence[ArrayLike], axis: int) -> tuple[list[Array], int]:
    if not arrays:
        raise TypeError("at least one array is needed")
    operands = list(map(_without_matrix, arrays))
    if len(operands) == 1:
        return operands, normalize_axis_index(axis, operands[0].ndim)
    ndim = max(operand.ndim for operand in operands)
    axis = normalize_axis_index(axis, ndim)
    return broadcast_lanes([x[(None,) * (ndim - x.ndim) + (...,)] for x in operands], axis), axis


def aligned_operands(arrays: Sequence[ArrayLike], axis: int) -> tuple[list[Array], int]:
    """`broadcast_operands`, for arrays whose lanes must have one length."""
    operands, axis = broadcast_operands(arrays, axis)
    if len(lengths := {operand.shape[axis] for operand in operands}) > 1:
        raise ValueError(f"the arrays have different lengths along axis {axis}: {sorted(lengths)}")
    return operands, axis


def _without_matrix(value: ArrayLike) -> Array:
    """The rows of a matrix are matrices, so it has no 1-D lanes."""
    if type(value) is np.ndarray:
        return value
    return np.asarray(value) if isinstance(value, np.matrix) else as_array(value)


def read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(False)  # type: ignore[call-arg]  # By keyword, it takes twice as long.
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
    """Call ``func(a_lane, b_lane)`` for each pair of lanes, or 1-D slices; it writes into them.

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
    """Call ``func(a_lane, b_lane, c_lane)`` for each triple of 1-D slices. See `dim_apply2`.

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
    axis: int | tuple[int, ...] = -1,
    args: Sequence[Any] = (),
    kwargs: dict[str, Any] | None = None,
) -> Plan:
    """Tell how ``func(*lanes, *args, **kwargs)`` would run, without any of its effects.

    The lanes are the 1-D slices of the arrays along `axis`.

    To ask about `map_windows`, `map_groups`, `generic_filter`, a vectorized function or pandas with
    ``engine=tk``, give no array, and wrap that call in a function without arguments, as in the last
    example. The wrapper does run, up to that call, which is described instead of being made.

    Parameters
    ----------
    func : callable
    *arrays : array_like
        As for `map_lanes`, except that the function may write to its lanes.
    axis : int or tuple of int, default -1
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
    >>> tk.explain(lambda: tk.map_windows(np.ptp, x, window=3)).engine
    'fused'
    """
    if not arrays:
        return rehearsal.explain(partial(func, *args, **kwargs or {}))
    warn_of_numpys_order(arrays)
    if isinstance(axis, tuple):
        run = partial(explain, args=args, kwargs=kwargs)
        return over_slices(run, func, list(map(_without_matrix, arrays)), axis)  # type: ignore[no-any-return]
    operands, axis = broadcast_operands(arrays, axis)
    call = LaneCall(func, operands, axis, args, kwargs)
    return schedule.explain(call, DiscardedResults(operands[0], axis))


def warn_of_numpys_order(arrays: Sequence[object]) -> None:
    """``explain(f, 0, x)`` is valid, but describes a function of two arrays."""
    if len(arrays) > 1 and type(arrays[0]) in (int, str):
        warnings.warn(
            f"explain takes {arrays[0]!r} for an array; if it is the axis, as in apply_along_axis, "
            f"write explain(func, array, axis={arrays[0]!r})",
            UserWarning,
            stacklevel=3,
        )
