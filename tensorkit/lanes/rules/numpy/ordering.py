"""Sorting, selection and ranks, along a vector."""

import operator
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.axes import Axis
from tensorkit.lanes.graph.nodes import Primitive
from tensorkit.lanes.graph.order_primitives import LONGEST_RUN, PARTITION, RANK, SELECT, TOP
from tensorkit.lanes.graph.primitives import ARGSORT, SORT, TAKE
from tensorkit.lanes.rules.numpy.nans import count_numbers
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import reveal
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.trace import Untraceable, Value, current_trace, emit
from tensorkit.lanes.tracer.values import Numbers, Traced, TracedArray, array_of, lift, result_of
from tensorkit.lanes.tracer.vectors import FLOAT, INT, cast

RANK_METHODS = ("average", "min", "max", "dense", "ordinal")
NAN_POLICIES = ("propagate", "omit", "raise")


class ModeResult(NamedTuple):
    mode: Any
    count: Any


def as_vector(a: ArrayLike, axis: Axis) -> Any:
    """`a` as a flat vector of real numbers. `axis` must be None, or that of a vector."""
    a = lift(a)
    if a.dtype.kind == "c" or a.size == 0:
        raise Untraceable("orders complex numbers, or no numbers")
    if axis is not None and (a.ndim != 1 or reveal(axis) not in (0, -1)):
        raise Untraceable("orders along one axis of several")
    return array_of(a.value)


def order_statistics(x: Traced, ranks: Numbers | int) -> Any:
    """``np.sort(x)[ranks]``, for ranks that are in range."""
    return _taken(x, lift(ranks), SELECT)


def _taken(x: Any, positions: Any, step: Primitive = TAKE) -> Any:
    value = emit(step, [x.value, cast(positions.value, INT)], x.dtype, positions.size)
    return result_of(value, positions.shape)


def _sort_kind(kind: Any, order: Any, stable: Any) -> str | None:
    np.sort(np.empty(0), kind=kind, order=order, stable=stable)  # NumPy's errors.
    if kind not in (None, "quicksort", "stable", "mergesort"):
        raise Untraceable(f"sorts with kind={kind!r}")
    return "stable" if stable or kind in ("stable", "mergesort") else None


@rule(np.sort)
def _sort(
    a: ArrayLike,
    axis: Axis = -1,
    kind: str | None = None,
    order: str | None = None,
    *,
    stable: bool | None = None,
) -> Any:
    x = as_vector(a, axis)
    if _sort_kind(kind, order, stable) and x.dtype.kind == "f":
        return _taken(x, _argsort(x, stable=True))  # Zeros of either sign keep their order.
    return array_of(emit(SORT, [x.value], x.dtype, x.size))


@rule(np.ndarray.sort, method="sort", aliasing=True)
def _sort_in_place(a: Traced, axis: int = -1, *args: Any, **kwargs: Any) -> None:
    a[...] = _sort(a, operator.index(axis), *args, **kwargs)


@rule(np.argsort, method="argsort")
def _argsort(
    a: ArrayLike,
    axis: Axis = -1,
    kind: str | None = None,
    order: str | None = None,
    *,
    stable: bool | None = None,
) -> Any:
    x = as_vector(a, axis)
    return array_of(emit(ARGSORT, [x.value], INT, x.size, _sort_kind(kind, order, stable)))


@rule("tensorkit:argsort")
def stable_argsort(
    a: ArrayLike,
    axis: Axis = -1,
    kind: str | None = None,
    order: str | None = None,
    *,
    stable: bool | None = None,
) -> Any:
    _sort_kind(kind, order, stable)
    return _argsort(a, axis, stable=True)


@rule(np.partition)
def _partition(a: ArrayLike, kth: ArrayLike, axis: Axis = -1) -> Any:
    x, ranks = as_vector(a, axis), np.ravel(reveal(kth))
    if ranks.dtype.kind not in "iu" or not ranks.size:
        return NotImplemented
    fixed = tuple(range(x.size)[rank] for rank in ranks)
    return array_of(emit(PARTITION, [x.value], x.dtype, x.size, fixed))


@rule(np.ndarray.partition, method="partition", aliasing=True)
def _partition_in_place(a: Traced, kth: Any, axis: int = -1) -> None:
    a[...] = np.partition(a, kth, operator.index(axis))


@rule(operator.getitem, first=True)
def _partitioned_element(x: object, key: object) -> Any:
    """``np.partition(v, k)[k]`` is a selection, and then the partition itself is not needed."""
    if type(x) is not TracedArray or type(key) is not int or x.positions is not None:
        return NotImplemented
    if x.storage.written or x.is_constant:
        return NotImplemented
    partition = current_trace().nodes[x.value.index]
    if partition.op is not PARTITION or x.ndim != 1 or range(x.size)[key] not in partition.params:
        return NotImplemented
    return order_statistics(array_of(Value(partition.args[0], x.dtype, x.size)), key % x.size)


def checked_k(k: Any, least: int, length: int) -> int:
    count = operator.index(k)
    if not least <= count <= length:
        raise ValueError(f"k must be from {least} to the axis's length, {length}; got {count}")
    return count


@rule("tensorkit:topk")
def topk(x: Numbers, k: int, axis: int = -1, largest: bool = True) -> Any:
    x = as_vector(x, operator.index(axis))
    positions = array_of(emit(TOP, [x.value], INT, checked_k(k, 0, x.size), bool(largest)))
    return _taken(x, positions), positions


@rule("tensorkit:kthvalue")
def kthvalue(x: Numbers, k: int, axis: Any = -1) -> Any:
    x = as_vector(x, operator.index(axis))
    value = order_statistics(x, checked_k(k, 1, x.size) - 1)
    if x.dtype.kind != "f":
        return value, np.argmax(x == value)
    return value, np.where(value == value, np.argmax(x == value), np.argmax(x))[()]


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, got {value!r}")


def _require_numbers(x: Traced) -> None:
    if x.dtype.kind == "f":
        largest = x.max()
        require(largest == largest, "has a NaN, which raises or changes the result's dtype")


def ranks_of_numbers(x: Traced, method: str) -> Any:
    return array_of(emit(RANK, [x.value], FLOAT if method == "average" else INT, x.size, method))


def ranks_with_nan(x: Traced, method: str, nan_policy: str) -> Any:
    witness = x if nan_policy == "omit" else x.max()
    return np.where(witness == witness, ranks_of_numbers(x, method), np.nan)


@rule("tensorkit:rankdata")
def _rankdata(
    a: ArrayLike, method: str = "average", *, axis: Axis = None, nan_policy: str = "propagate"
) -> Any:
    check_choice("method", method, RANK_METHODS)
    check_choice("nan_policy", nan_policy, NAN_POLICIES)
    x = as_vector(a, axis)
    if x.dtype.kind == "f" and method == "average" and nan_policy != "raise":
        return ranks_with_nan(x, method, nan_policy)
    _require_numbers(x)
    return ranks_of_numbers(x, method)


@rule("scipy.stats:rankdata")
def _scipy_rankdata(a: ArrayLike, method: str = "average", **options: Any) -> Any:
    """The dtype of SciPy's ranks depends on its version, so it is asked."""
    ranks = _rankdata(a, method, **options)
    sample = np.zeros(2, lift(a).dtype)
    return ranks.astype(sys.modules["scipy.stats"].rankdata(sample, method).dtype)


def mode_of_sorted(ordered: Any, nan_policy: str) -> tuple[Any, Any]:
    runs, omitting = ordered, nan_policy == "omit" and ordered.dtype.kind == "f"
    if omitting:
        # Number the runs, and give each NaN one of its own.
        runs = np.cumsum(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    last, count = map(lift, array_of(emit(LONGEST_RUN, [runs.value], INT, 2)))
    return _taken(ordered, last), np.minimum(count, count_numbers(ordered)) if omitting else count


@rule("tensorkit:mode")
def mode(
    a: ArrayLike, axis: Axis = 0, nan_policy: str = "propagate", keepdims: bool = False
) -> Any:
    check_choice("nan_policy", nan_policy, NAN_POLICIES)
    x = as_vector(a, axis)
    if nan_policy == "raise":
        _require_numbers(x)
    shape = (1,) * lift(a).ndim if keepdims else ()
    found = mode_of_sorted(_sort(x), nan_policy)
    return ModeResult(*(result_of(lift(each).value, shape) for each in found))


@rule("scipy.stats:mode")
def _scipy_mode(
    a: ArrayLike, axis: Axis = 0, nan_policy: str = "propagate", keepdims: bool = False
) -> Any:
    x = as_vector(a, axis)
    if x.dtype.kind == "b":
        return NotImplemented
    if nan_policy == "omit" and x.dtype.kind == "f":
        require((x == x).any(), "takes the mode of nothing but NaN")
    return mode(a, axis, nan_policy, keepdims)
