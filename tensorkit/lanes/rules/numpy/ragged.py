"""Rules that keep a ragged vector's length as data. Any other use makes a path for each length."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.axes import Axis
from tensorkit.lanes.graph.primitives import SUM_FIRST
from tensorkit.lanes.rules.numpy.elementwise import OPERATORS
from tensorkit.lanes.rules.numpy.indexing import (
    checked_index,
    gather,
    only_key,
    slice_bounds,
    varying_slice,
)
from tensorkit.lanes.rules.numpy.nans import without_prefix
from tensorkit.lanes.rules.numpy.reductions import (
    accumulator_dtype,
    divide_by_count,
    is_buffered,
    pairwise_ulps,
    root_of,
)
from tensorkit.lanes.rules.operands import DTypeArg, as_dtype, is_sequence
from tensorkit.lanes.tracer.estimates import reordered
from tensorkit.lanes.tracer.guards import alert
from tensorkit.lanes.tracer.ragged import (
    Ragged,
    compressed,
    first_of,
    padded,
    same_count,
    zero_padded,
)
from tensorkit.lanes.tracer.storage import Storage
from tensorkit.lanes.tracer.table import Func, apply, ragged_rule
from tensorkit.lanes.tracer.trace import Untraceable, emit
from tensorkit.lanes.tracer.values import Lifted, Traced, TracedArray, TracedScalar, array_of, lift
from tensorkit.lanes.tracer.vectors import FLOAT, INT, cast, joined, section

_ALONG = (None, 0, -1)
_PRODUCTS = (np.prod, np.cumprod, np.nanprod, np.nancumprod)
_ELEMENTWISE = (
    *OPERATORS, np.where, np.clip, np.round, np.around, np.nan_to_num, np.isclose, np.isposinf,
    np.isneginf, np.asarray, np.asanyarray, np.array, np.copy, np.astype, np.ndarray.astype,
    np.ndarray.flatten, np.zeros_like, np.ones_like, np.empty_like, np.full_like,
)  # fmt: skip


def _is_array(x: object) -> bool:
    return x.ndim > 0 if isinstance(x, Traced | np.ndarray) else is_sequence(x)


@ragged_rule(np.ufunc)
@ragged_rule(*_ELEMENTWISE, with_func=True)
def _elementwise(func: Func, /, *args: object, **kwargs: object) -> Any:
    """Call `func` on the padded vectors. The other arguments are scalars, or settings."""
    everything = [*args, *kwargs.values()]
    if "shape" in kwargs or any(_is_array(x) and type(x) is not Ragged for x in everything):
        return NotImplemented
    return _on_padded(func, args, kwargs)


@ragged_rule(np.interp, np.isin, np.digitize, np.searchsorted, np.polyval, with_func=True)
def _elementwise_in(func: Func, /, *args: object, **kwargs: object) -> Any:
    """For a function that is elementwise in one argument, and whose others are tables."""
    position = 1 if func in (np.searchsorted, np.polyval) else 0
    if [type(x) is Ragged for x in (*args, *kwargs.values())].count(True) > 1:
        return NotImplemented
    if position >= len(args) or type(args[position]) is not Ragged:
        return NotImplemented
    return _on_padded(func, args, kwargs)


def _on_padded(func: Func, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    raggeds = [x for x in (*args, *kwargs.values()) if type(x) is Ragged]
    count, capacity = same_count(*raggeds), min(x.storage.length for x in raggeds)
    plain = {
        id(x): TracedArray(Storage(section(x.padded.value, 0, capacity), "padding"), (capacity,))
        for x in raggeds
    }
    keywords = {name: plain.get(id(x), x) for name, x in kwargs.items()}
    result = apply(func, *[plain.get(id(x), x) for x in args], **keywords)
    if result is plain[id(raggeds[0])]:  # As from np.asarray.
        return raggeds[0]
    if type(result) is not TracedArray or result.shape != (capacity,):
        return NotImplemented
    return Ragged(result.value, count)


@ragged_rule(np.ravel)
def _ravel(a: Any) -> Any:
    return _elementwise(np.ravel, a) if a.storage.locked else a


@ragged_rule(np.min, np.amin, np.max, np.amax, np.argmin, np.argmax, np.ptp, with_func=True)
@ragged_rule(np.nanmin, np.nanmax, np.nanargmin, np.nanargmax, with_func=True)
@ragged_rule(np.any, np.all, min, max, any, all, isinstance, with_func=True)
def _ignoring_padding(func: Func, a: Traced, /, *args: object, **kwargs: object) -> Any:
    if type(a) is not Ragged or (func in (min, max) and args) or kwargs.keys() - {"axis"}:
        return NotImplemented
    return apply(func, a.padded, *args, **kwargs)


@ragged_rule(np.count_nonzero, np.cumsum, np.nancumsum, sum, *_PRODUCTS, with_func=True)
def _with_neutral_padding(func: Func, a: Traced, /, *args: object, **kwargs: object) -> Any:
    if type(a) is not Ragged or kwargs.keys() - {"axis", "dtype"}:
        return NotImplemented
    result = apply(func, a.filled(a.dtype.type(func in _PRODUCTS)), *args, **kwargs)
    is_scan = func in (np.cumsum, np.cumprod, np.nancumsum, np.nancumprod)
    return first_of(result, a.count) if is_scan else result


@ragged_rule(len)
def _len(a: Traced) -> Any:
    return a.size if type(a) is Ragged else NotImplemented


def _vector(a: Traced, axis: Axis = None) -> Any:
    if type(a) is not Ragged or axis not in _ALONG or a.dtype.char in "eFD":
        raise Untraceable("has no ragged form")
    return a


@ragged_rule(np.sum)
def _sum(a: Traced, axis: Axis = None, dtype: DTypeArg = None) -> Any:
    dtype = accumulator_dtype(_vector(a, axis), dtype)
    if dtype.char in "?e":
        return NotImplemented
    terms = cast(a.padded.value, dtype)
    total = TracedScalar(emit(SUM_FIRST, [terms, a.count.value], dtype, 1))
    if is_buffered(a, dtype, terms.length):
        reordered(total, array_of(terms), pairwise_ulps(terms.length), whole=a.dtype.kind != "f")
    return total


@ragged_rule(np.mean)
def _mean(a: Traced, axis: Axis = None, dtype: DTypeArg = None) -> Any:
    dtype = as_dtype(dtype, a.dtype if _vector(a, axis).dtype.kind == "f" else FLOAT)
    return divide_by_count(lift(a.sum(dtype=dtype)), a.size)


@ragged_rule(np.var)
def _var(a: Traced, axis: Axis = None, *, ddof: float = 0) -> Any:
    total, freedom = np.square(a - _mean(a, axis)).sum(), a.count
    if ddof:
        freedom = np.maximum(freedom - ddof, 0)
        alert(freedom == 0, "Degrees of freedom <= 0 for slice")
    return divide_by_count(total, freedom)


ragged_rule(np.std)(partial(root_of, _var))


@ragged_rule(np.nansum)
def _nansum(a: Traced, axis: Axis = None) -> Any:
    return np.where(_vector(a, axis) == a, a, a.dtype.type(0)).sum()


@ragged_rule(np.nanmean, np.nanvar, np.nanstd, with_func=True)
@ragged_rule(np.nanmedian, np.nanquantile, np.nanpercentile, with_func=True)
def _if_no_nan(func: Func, a: Traced, /, *args: object, **kwargs: object) -> Any:
    is_plain = np.all(_vector(a) == a)
    if "ddof" in kwargs and a.dtype.kind == "f":
        # With no degrees of freedom, `nanvar` gives NaN and `var` infinity.
        is_plain &= a.count > kwargs["ddof"]
    return apply(without_prefix(func), a, *args, **kwargs) if is_plain else NotImplemented


@ragged_rule(np.dot, np.matmul, np.inner)
def _dot(a: Traced, b: Traced, /) -> Any:
    same_count(_vector(a), _vector(b))
    products = a * b
    total = products.sum(dtype=products.dtype)
    return reordered(total, zero_padded(products), products.storage.length + 1)


@ragged_rule(np.linalg.norm)
def _norm(x: Traced) -> Any:
    x = x if _vector(x).dtype.kind == "f" else x.astype(FLOAT)
    return np.sqrt(_dot(x, x))


@ragged_rule(np.median, np.quantile, np.percentile, with_func=True)
def _order_statistic(plain: Func, a: Traced, /, *q: object, **kwargs: Any) -> Any:
    """Pad with NaN, and call the form of the function that skips it."""
    func = getattr(np, f"nan{plain.__name__}")
    if _vector(a, kwargs.pop("axis", None)).dtype.kind == "f":
        largest = a.max()
        result = func(lift(np.where(largest == largest, a, 0)).filled(np.nan), *q, **kwargs)
        return np.where(largest == largest, result, largest)[()]
    # NumPy takes only the median of integers in floats. Their quantiles are in `quantiles.py`.
    return NotImplemented if q or kwargs else func(a.astype(FLOAT).filled(np.nan))


@ragged_rule(np.sort)
def _sort(a: Traced, axis: Axis = -1) -> Any:
    return first_of(np.sort(_vector(a, axis).filled_with_highest()), a.count)


@ragged_rule(np.minimum.accumulate, np.maximum.accumulate, with_func=True)
def _running_extreme(accumulate: Func, array: Traced) -> Any:
    return first_of(accumulate(_vector(array).padded), array.count)


@ragged_rule(np.flip, np.flipud)
def _flip(m: Traced) -> Any:
    return m[::-1]


@ragged_rule(operator.getitem)
def _getitem(x: Traced, key: object) -> Any:
    key = only_key(key)
    if type(key) is Ragged and key.dtype.kind == "b":
        same_count(x, key)
        capacity = min(x.storage.length, key.storage.length)
        return compressed(x.padded[:capacity], key.filled(False)[:capacity])
    if type(key) is Ragged:
        return Ragged(x[key.padded].value, key.count) if x.ndim == 1 else NotImplemented
    if type(x) is not Ragged or key is None or key is ... or type(key) is tuple:
        return NotImplemented
    if type(key) is slice:
        return varying_slice(x, x.padded, x.count, key)
    if type(key) is int and key == 0:
        return x.padded[0]
    return gather(x.padded, checked_index(key, x.count))


@ragged_rule(np.take)
def _take(a: Lifted, indices: Lifted) -> Any:
    return _getitem(a, indices) if indices.dtype.kind in "iu" else NotImplemented


@ragged_rule(operator.setitem)
def _setitem(x: Traced, key: object, new: ArrayLike) -> Any:
    key = only_key(key)
    if not isinstance(key, TracedArray) or key.ndim != 1 or x.ndim != 1:
        return NotImplemented
    if type(x) is Ragged:
        same_count(x, key)
        if key.dtype.kind != "b" or _is_array(new) or key.storage.length != x.storage.length:
            return NotImplemented
        x.padded[key.padded] = new
    elif key.dtype.kind == "b":
        if type(key) is Ragged or key.shape != x.shape or type(new) is not Ragged:
            return NotImplemented
        if new.count != key.sum():
            return NotImplemented
        x.assign(np.where(key, gather(new.padded.astype(x.dtype), key.cumsum() - 1), x))
    else:
        return _scatter(x, key, new)
    return None


@ragged_rule(operator.setitem)
def _set_slice(x: Traced, key: Any, new: Traced) -> Any:
    """As in ``out[: len(kept)] = kept``."""
    if (type(x), type(key), type(new)) != (TracedArray, slice, Ragged):
        return NotImplemented
    if x.ndim != 1 or not x.size or key.step is not None:
        return NotImplemented
    (start, stop), steps = slice_bounds(key, x.size), np.arange(x.size)
    if new.count != stop - start:
        return NotImplemented
    moved = gather(new.padded.astype(x.dtype), steps - start)
    x.assign(np.where((steps >= start) & (steps < stop), moved, x))
    return None


def _scatter(x: Any, key: Traced, new: Any) -> None:
    """``x[key] = new``, where the padding stores the last real value once more."""
    if type(key) is not Ragged or not _is_array(new):
        x[_vector(key).padded] = new
        return
    order = np.minimum(np.arange(key.storage.length), same_count(key, new) - 1)
    x[gather(key.padded, order)] = gather(new.padded, order)


@ragged_rule(np.copyto)
def _copyto(dst: Traced, src: Traced) -> Any:
    same_count(dst, src)
    if dst.storage.length != src.storage.length:
        return NotImplemented
    return apply(np.copyto, dst.padded, src.padded)


@ragged_rule(np.concatenate)
def _concatenate(arrays: Sequence[ArrayLike]) -> Any:
    parts = [lift(part) for part in arrays]
    if any(part.ndim != 1 for part in parts):
        return NotImplemented
    dtype = np.result_type(*(part.dtype for part in parts))
    real = [p.is_real if type(p) is Ragged else lift(np.ones(p.shape, bool)) for p in parts]
    everything = array_of(joined([cast(padded(part).value, dtype) for part in parts]))
    return compressed(everything, array_of(joined([flags.value for flags in real])))


@ragged_rule(np.hstack)
def _hstack(tup: Any) -> Any:
    return _concatenate([x if _is_array(x) else [x] for x in tup])


@ragged_rule(np.append)
def _append(arr: ArrayLike, values: ArrayLike) -> Any:
    return _hstack([arr, values])


@ragged_rule(np.nonzero, np.where)
def _nonzero(a: Traced, /) -> Any:
    return (_flatnonzero(a),)


@ragged_rule(np.flatnonzero)
def _flatnonzero(a: Traced) -> Any:
    flags = _vector(a).astype(bool).filled(False)
    return compressed(np.arange(flags.size, dtype=INT), flags)
