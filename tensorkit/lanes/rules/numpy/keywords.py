"""Keywords that mean the same for many functions: ``out``, ``order``, ``where``, ``initial``."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.axes import Axis
from tensorkit.lanes.rules.batched_calls import signature_of
from tensorkit.lanes.rules.operands import maybe_view, possibly_shared
from tensorkit.lanes.tracer.estimates import close, estimate
from tensorkit.lanes.tracer.failures import raise_if_from_signal
from tensorkit.lanes.tracer.foreign import PLAIN_VALUES
from tensorkit.lanes.tracer.table import LAST_RESORT, RULES, Func, apply, rule
from tensorkit.lanes.tracer.values import Lifted, Numbers, Traced, TracedArray, lift


@rule(LAST_RESORT)
def _into_out(func: Func, /, *args: object, **kwargs: object) -> Any:
    if "out" not in kwargs or type(func) is np.ufunc:
        return NotImplemented
    out = kwargs.pop("out")
    result = apply(func, *args, **kwargs)
    if out is None:
        return result
    # Another dtype would change how NumPy computes, not only how it stores.
    if type(out) is not TracedArray or (out.shape, out.dtype) != (result.shape, result.dtype):
        return NotImplemented
    out.assign(result)
    return out


@rule(LAST_RESORT)
def _without_defaults(func: Func, /, *args: object, **kwargs: object) -> Any:
    """A rule need not declare a keyword for calls that only spell out its default."""
    if func not in RULES or not kwargs:
        return NotImplemented
    try:
        parameters = signature_of(func).parameters
    except (ValueError, TypeError) as error:  # Compiled functions may have no signature.
        raise_if_from_signal(error)
        return NotImplemented
    given = dict(kwargs)
    for name, parameter in parameters.items():
        item = given.get(name, parameter)
        if type(item) in PLAIN_VALUES and repr(item) == repr(parameter.default):
            del given[name]
    return apply(func, *args, **given) if len(given) < len(kwargs) else NotImplemented


@rule(np.reshape, np.ndarray.reshape, np.ravel, np.ndarray.flatten, last=True, with_func=True)
def _in_order(func: Func, a: ArrayLike, /, *args: object, order: object) -> Any:
    """The functions that read the elements in the given order."""
    if order == "C":
        return apply(func, a, *args)
    if order != "F":
        return NotImplemented
    shape = apply(func, lift(a).copy(), *args).shape
    moved = lift(a).T.flatten().reshape(shape[::-1]).T.copy()
    return moved if func is np.ndarray.flatten else possibly_shared(a, moved)


@rule(np.ravel, np.ndarray.flatten, last=True, with_func=True)
def _flat_in_order(func: Func, a: ArrayLike, order: object, /) -> Any:
    return _in_order(func, a, order=order)


@rule(np.asarray, np.ndarray.astype, last=True, with_func=True)
@rule(np.zeros_like, np.ones_like, np.empty_like, last=True, with_func=True)
def _laid_out(func: Func, a: ArrayLike, /, *args: object, order: object, **kwargs: object) -> Any:
    """The functions whose `order` is only the layout of their result, which may force a copy."""
    if order not in ("C", "F", "A", "K") or (order == "F" and np.ndim(a) > 1):
        return NotImplemented  # Later sums would follow that layout.
    result = apply(func, a, *args, **kwargs)
    return maybe_view(a, a.shape) if result is a and type(a) is TracedArray else result


def _is_number(x: Any) -> bool:
    return x is not None and not np.ndim(x)


def _in_another_order(func: Func, total: Traced, terms: Numbers, *args: Any, **kwargs: Any) -> Any:
    """`total` is ``func(terms, ...)``, which NumPy takes in pieces, or from another start."""
    if func is not np.sum:
        return close(total, terms.size)
    return estimate(total, terms.size, lambda terms: np.sum(abs(terms), *args, **kwargs), terms)


@rule(np.sum, last=True)
def _sum_from(a: Lifted, *, initial: ArrayLike, **kwargs: Any) -> Any:
    if not _is_number(initial):
        return NotImplemented
    total = lift(np.sum(a, **kwargs))
    _in_another_order(np.sum, total, a, **kwargs)
    return close(np.add(apply(np.array, initial, total.dtype), total), a.size + 1)


@rule(np.prod, last=True)
def _product_from(a: Lifted, axis: Axis = None, *, initial: ArrayLike) -> Any:
    """`initial` is the first factor, since the order decides whether the product overflows."""
    if not _is_number(initial) or a.ndim != 1 or axis not in (None, 0, -1):
        return NotImplemented
    first = apply(np.array, initial, np.prod(np.ones(1, a.dtype)).dtype)
    return np.prod(np.append(first, a))


@rule(np.sum, np.any, np.prod, np.all, last=True, with_func=True)
def _total_where(func: Func, a: Lifted, *args: object, where: Lifted, **kwargs: object) -> Any:
    if where.dtype.kind != "b" or where.shape != a.shape:
        return NotImplemented
    terms = np.where(where, a, func in (np.prod, np.all))  # Skipped terms become 1, or else 0.
    return _in_another_order(func, func(terms, *args, **kwargs), terms, *args, **kwargs)


@rule(np.max, np.amax, np.min, np.amin, last=True, ragged=True, with_func=True)
def _extreme_from(
    func: Func, a: Lifted, axis: Axis = None, *, initial: ArrayLike, where: ArrayLike = True
) -> Any:
    if not _is_number(initial) or (axis is not None and (a.ndim != 1 or axis not in (0, -1))):
        return NotImplemented
    start = lift(apply(np.array, initial, a.dtype))
    if where is not True:
        where = lift(where)
        if type(a) is not TracedArray or where.dtype.kind != "b" or where.shape != a.shape:
            return NotImplemented
        a = lift(np.where(where, a, start))
    if type(a) is TracedArray and not a.size:
        return start[()]
    return np.maximum(a.max(), start) if func in (np.max, np.amax) else np.minimum(a.min(), start)


@rule(np.mean, np.var, np.std, last=True, with_func=True)
def _moment_where(func: Func, a: Lifted, *, where: Lifted, **kwargs: object) -> Any:
    if where.dtype.kind != "b" or where.shape != a.shape or kwargs.keys() - {"ddof"}:
        return NotImplemented

    def scale(moment: Any, a: Any, where: Any) -> Any:
        largest = np.where(where, abs(a.astype(moment.dtype)), 0).max()
        if func is not np.var:
            return moment * (func is np.std) + largest
        return moment + np.square(largest) * (4 * a.size * np.finfo(moment.dtype).eps)

    moment = func(a[where], **kwargs)
    return estimate(moment, 2 * a.size + 2, scale, moment, a, where)
