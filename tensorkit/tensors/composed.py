"""NumPy functions whose gradient is quicker in terms of others than through their trace."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensorkit._core.arrays import Array
from tensorkit.autograd.dispatch import call


def _join(*arrays: Array, axis: int | None, **options: Any) -> Any:
    return np.concatenate(arrays, axis, **options)


def _concatenate(arrays: Sequence[Any], axis: int | None = 0, out: Any = None, **kw: Any) -> Any:
    return call(_join, "concatenate", *arrays, axis=axis, out=out, **kw)


def _stack(arrays: Sequence[Any], axis: int = 0, out: Any = None, **kw: Any) -> Any:
    return _concatenate([np.expand_dims(array, axis) for array in arrays], axis, out, **kw)


def _at_least(ndim: int, arrays: Sequence[Any]) -> list[Any]:
    return [np.reshape(a, (1,) * (ndim - np.ndim(a)) + np.shape(a)) for a in arrays]


def _hstack(tup: Sequence[Any], **kw: Any) -> Any:
    arrays = _at_least(1, tup)
    return _concatenate(arrays, 0 if arrays[0].ndim == 1 else 1, **kw)


def _vstack(tup: Sequence[Any], **kw: Any) -> Any:
    return _concatenate(_at_least(2, tup), **kw)


def _column_stack(tup: Sequence[Any]) -> Any:
    return _concatenate([np.reshape(a, (-1, 1)) if np.ndim(a) < 2 else a for a in tup], 1)


def _pieces(split: Callable[..., Any], ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    leading = (slice(None),) * normalize_axis_index(axis, ary.ndim)
    runs = split(np.arange(ary.shape[axis]), np.asarray(indices_or_sections))
    return [ary[(*leading, slice(run[0], run[-1] + 1) if run.size else slice(0))] for run in runs]


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    n_axes = x.ndim if axis is None else np.size(axis)
    if (ord is None and (axis is None or n_axes < 3)) or (n_axes == 2 and ord in ("fro", "f")):
        return np.linalg.vector_norm(x, axis=axis, keepdims=keepdims)
    if n_axes == 1:
        return np.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    return call(np.linalg.norm, "numpy.linalg.norm", x, ord, axis, keepdims)


def _diff(a: Any, n: int = 1, axis: int = -1, *ends: Any, **named_ends: Any) -> Any:
    if ends or named_ends or n < 1 or not a.ndim:
        return call(np.diff, "diff", a, n, axis, *ends, **named_ends)
    leading = (slice(None),) * normalize_axis_index(axis, a.ndim)
    for _ in range(n):
        a = a[(*leading, slice(1, None))] - a[(*leading, slice(-1))]
    return a


COMPOSED: dict[Any, Callable[..., Any]] = {
    np.concatenate: _concatenate,
    np.diff: _diff,
    np.linalg.norm: _norm,
    np.stack: _stack,
    np.hstack: _hstack,
    np.vstack: _vstack,
    np.column_stack: _column_stack,
    np.split: partial(_pieces, np.split),
    np.array_split: partial(_pieces, np.array_split),
}
