"""Counting labels, binning numbers, and finding distinct or non-zero elements."""

import operator
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.axes import Axis
from tensorkit.lanes.graph.primitives import PUT
from tensorkit.lanes.rules.numpy.indexing import gather, search
from tensorkit.lanes.rules.operands import possibly_shared
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import reveal, varies
from tensorkit.lanes.tracer.ragged import Ragged, compressed, first_of, same_count
from tensorkit.lanes.tracer.table import apply, rule
from tensorkit.lanes.tracer.trace import Untraceable, constant, current_trace, emit, quietly
from tensorkit.lanes.tracer.values import Lifted, Numbers, Record, Traced, array_of, lift
from tensorkit.lanes.tracer.vectors import FLOAT, INT, cast, repeated

_FEW_BINS, _MOST_BINS = 32, 1 << 16
# Up to this many, comparing with each candidate beats a search.
_FEW_CANDIDATES = 12


def tally(labels: Numbers, weights: Any, length: int) -> Any:
    """``np.bincount`` with exactly `length` bins. Labels outside them are not counted."""
    addends = constant(np.ones(1, INT)) if weights is None else cast(weights.value, FLOAT)
    zeros = constant(np.zeros(length, addends.dtype))
    if not labels.size:
        return array_of(zeros)
    operands = [zeros, cast(lift(labels).value, INT), repeated(addends, labels.size)]
    with quietly():
        return array_of(emit(PUT, operands, addends.dtype, length, True))


def _labels_and_weights(labels: Numbers, weights: Any) -> tuple[Any, Any]:
    """Both as plain vectors, with padding under the label -1, which is not counted."""
    if type(labels) is Ragged:
        if weights is not None:
            same_count(labels, weights)
            weights = weights.padded
        labels = labels.astype(INT).filled(-1)
    elif type(weights) is Ragged:
        weights.settle()
    if weights is not None:
        weights = lift(weights)
        if weights.shape != labels.shape or not np.can_cast(weights.dtype, FLOAT):
            raise Untraceable("counts with weights that do not fit the labels")
    return labels, weights


@rule(np.bincount, ragged=True)
def _bincount(x: Lifted, /, weights: Any = None, minlength: int = 0) -> Any:
    minlength, trace = operator.index(minlength), current_trace()
    if x.ndim != 1 or not x.size or minlength < 0 or not np.can_cast(x.dtype, INT):
        return NotImplemented
    if x.dtype.kind == "i":
        require(x.min() >= 0, "counts a negative label")
    largest = lift(x.max().astype(INT))
    x, weights = _labels_and_weights(x, weights)
    if not trace.sampled:
        require(largest < minlength, "counts a label beyond minlength")
        return tally(x, weights, minlength)
    if minlength and largest < minlength:
        return tally(x, weights, minlength)
    needed = int(trace.actual(largest.value)[0]) + 1
    if largest.is_constant:
        return tally(x, weights, needed)
    # A trace with many bins would be slow for a later call whose labels are small.
    trace.reusable &= needed <= _FEW_BINS
    if needed > _MOST_BINS:
        raise Untraceable(f"counts into more than {_MOST_BINS} bins; try np.unique")
    capacity = 2 * needed + 2  # With room for the labels of other lanes.
    require(largest < capacity, "counts a larger label")
    return first_of(tally(x, weights, capacity), largest + 1)


def _require_in_order(a: Traced) -> None:
    later = a[1:]
    in_order = (later >= a[:-1]) | (later != later) if a.dtype.kind == "f" else later >= a[:-1]
    require(in_order, "searches a vector that is not in order")


@rule(np.searchsorted, method="searchsorted")
def _searchsorted(a: Lifted, v: Lifted, side: str = "left") -> Any:
    if a.ndim != 1 or not a.size or side not in ("left", "right"):
        return NotImplemented
    if not a.is_constant or not ((fixed := reveal(a))[1:] >= fixed[:-1]).all():
        _require_in_order(a)
    return search(a, v, side)


@rule(np.digitize)
def _digitize(x: Lifted, bins: Lifted, right: bool = False) -> Any:
    side = "left" if right else "right"
    if bins.ndim != 1 or not bins.size:
        return NotImplemented
    if bins[0] > bins[-1]:
        return bins.size - _searchsorted(bins[::-1], x, side)
    require(bins[-1] == bins[-1], "has NaN for the edge of a bin")
    return _searchsorted(bins, x, side)


@rule(np.histogram_bin_edges, ragged=True)
def _bin_edges(a: Lifted, bins: Any = 10, range: Any = None) -> Any:
    if a.dtype.kind not in "iuf" or a.dtype == np.float16 or isinstance(bins, str):
        raise Untraceable("makes a histogram by a named rule, or of an unusual dtype")
    if not varies([bins, range]) and (range is not None or np.ndim(bins)):
        fixed = np.histogram_bin_edges(np.empty(0, a.dtype), reveal(bins), reveal(range))
        return possibly_shared(bins, lift(fixed)) if np.ndim(bins) else lift(fixed)
    if np.ndim(bins):
        edges = possibly_shared(bins, lift(bins).copy())
        require(edges[1:] >= edges[:-1], "has bin edges that are not in order")
        return edges
    low, high = (a.min(), a.max()) if range is None else map(lift, range)
    if range is not None and not low.dtype == high.dtype == a.dtype:
        raise Untraceable("makes a histogram over a range of another dtype than the data")
    require(np.isfinite(low) & np.isfinite(high), "makes a histogram of NaN or infinity")
    margin = np.where(low == high, 0.5, 0.0).astype(a.dtype if a.dtype.kind == "f" else FLOAT)
    edges = np.linspace(low - margin, high + margin, operator.index(bins) + 1)
    require(edges[1:] > edges[:-1], "has too many bins for the range of the data")
    return edges


@rule(np.histogram, ragged=True)
def _histogram(
    a: Lifted,
    bins: ArrayLike = 10,
    range: object = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> Any:
    edges = _bin_edges(a, bins, range)
    if edges.ndim != 1 or len(edges) < 2 or a.ndim == 0:
        return NotImplemented
    if weights is not None:
        weights = lift(weights)
        if weights.dtype != FLOAT or a.ndim != 1:
            return NotImplemented
        require(np.isfinite(weights).all(), "weighs a histogram with NaN or infinity")
    a, last = a.flatten(), len(edges) - 2
    labels = np.where(a == edges[-1], last, np.searchsorted(edges, a, "right") - 1)
    counts = tally(*_labels_and_weights(labels, weights), last + 1)
    if density:
        return counts / np.diff(edges).astype(FLOAT) / counts.sum(), edges
    return counts, edges


@rule(np.flatnonzero)
def _flatnonzero(a: Lifted) -> Any:
    flags = a.flatten().astype(bool)
    return compressed(np.arange(flags.size), flags)


@rule(np.nonzero, np.where, method="nonzero")
def _nonzero(a: Lifted, /) -> Any:
    if a.ndim == 2 and a.size:
        flat = _flatnonzero(a)
        return flat // a.shape[1], flat % a.shape[1]
    return (_flatnonzero(a),) if a.ndim == 1 else NotImplemented


@rule(np.argwhere)
def _argwhere(a: ArrayLike) -> Any:
    return np.stack(apply(np.nonzero, a), axis=1)


@rule(np.extract, np.compress)
def _extract(condition: Lifted, arr: Lifted, /) -> Any:
    if arr.ndim != 1 or condition.shape != arr.shape:
        return NotImplemented
    return compressed(arr, condition.astype(bool))


@rule(np.ndarray.compress, method="compress")
def _compress_method(a: Lifted, condition: Lifted) -> Any:
    return _extract(condition, a)


@rule("scipy.ndimage:label")
def _label_runs(input: Lifted) -> Any:
    if input.ndim != 1 or input.dtype.char in "eFD":
        return NotImplemented
    inside = input != 0
    runs = np.cumsum(inside & ~np.append(False, inside[:-1]), dtype=np.int32)
    return runs * inside, runs[-1].item()


@rule(np.trim_zeros)
def _trim_zeros(filt: Traced, trim: str = "fb") -> Any:
    if getattr(filt, "ndim", None) != 1 or trim not in ("fb", "f", "b"):
        return NotImplemented
    flags = filt != 0
    if not flags.any():
        return filt[:0]
    start = flags.argmax() if "f" in trim else None
    return filt[start : flags.size - flags[::-1].argmax() if "b" in trim else None]


@rule(np.unique, ragged=True)
def _unique(
    ar: Lifted,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Axis = None,
) -> Any:
    is_ragged = type(ar) is Ragged
    if ar.dtype.kind == "c" or not ar.size or axis is not None:
        return NotImplemented
    if (is_ragged or ar.ndim != 1) and (return_index or return_inverse):
        return NotImplemented
    ordered = np.sort(ar.filled_with_highest() if is_ragged else ar.flatten())
    earlier = ordered[:-1]
    differs = ordered[1:] != earlier
    if ar.dtype.kind == "f":
        differs &= earlier == earlier  # All NaNs count as one.
    is_first = np.concatenate([[True], differs])
    if is_ragged:
        is_first &= ar.is_real
    values = compressed(ordered, is_first)
    results = [values]
    if return_index:
        results.append(compressed(np.argsort(ar, kind="stable"), is_first))
    if return_inverse:
        results.append(gather(is_first.cumsum() - 1, search(ordered, ar, "left")))
    if return_counts:
        starts = compressed(np.arange(ordered.size), is_first)
        ends = np.append(starts.filled(ar.size)[1:], ar.size)
        results.append(first_of(ends - starts.padded, values.count))
    return tuple(results) if len(results) > 1 else values


@rule(np.unique_counts)
def _unique_counts(x: Lifted) -> Any:
    require(x == x, "counts each NaN apart")
    return Record.named(("values", "counts"), apply(np.unique, x, return_counts=True))


@rule(np.isin)
def _isin(element: Lifted, test_elements: Lifted, *, invert: bool = False) -> Any:
    candidates = test_elements.flatten()
    if not candidates.size or np.uint64 in (element.dtype, candidates.dtype):
        return NotImplemented
    if candidates.size <= _FEW_CANDIDATES:
        found = reduce(operator.or_, (element == candidate for candidate in candidates))
    else:
        ordered = np.sort(candidates)
        found = gather(ordered, search(ordered, element, "left")) == element
    return array_of(lift(~found if invert else found).value, element.shape)


@rule(np.intersect1d)
def _intersect1d(ar1: Lifted, ar2: Lifted) -> Any:
    distinct = np.unique(ar1.astype(np.result_type(ar1.dtype, ar2.dtype)))
    return distinct[np.isin(distinct, ar2)]


@rule(np.setdiff1d)
def _setdiff1d(ar1: Lifted, ar2: ArrayLike) -> Any:
    distinct = apply(np.unique, ar1)
    return distinct[~np.isin(distinct, lift(ar2))]


@rule(np.union1d)
def _union1d(ar1: Lifted, ar2: Lifted) -> Any:
    return np.unique(np.append(ar1, ar2))
