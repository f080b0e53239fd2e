"""NumPy functions that need no rule, because they are made of others that have one."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import Array
from tensorkit._core.declarations import Operation
from tensorkit.autograd.dispatch import call

# Here a Tensor stands in for an array, and NumPy's functions hand it back to `protocols`.
Operand: TypeAlias = Array


def _join(*arrays: Array, axis: int | None, **options: Any) -> Any:
    return np.concatenate(arrays, axis, **options)


def _concatenate(
    arrays: Sequence[Operand], axis: int | None = 0, out: Operand | None = None, **kw: object
) -> Any:
    return call(_join, "concatenate", *arrays, axis=axis, out=out, **kw)


def _stack(
    arrays: Sequence[Operand], axis: int = 0, out: Operand | None = None, **kw: object
) -> Any:
    return _concatenate([np.expand_dims(array, axis) for array in arrays], axis, out, **kw)


def _at_least(ndim: int, arrays: Sequence[Operand]) -> list[Operand]:
    return [np.reshape(a, (1,) * (ndim - np.ndim(a)) + np.shape(a)) for a in arrays]


def _hstack(tup: Sequence[Operand], **kw: object) -> Any:
    arrays = _at_least(1, tup)
    return _concatenate(arrays, 0 if arrays[0].ndim == 1 else 1, None, **kw)


def _vstack(tup: Sequence[Operand], **kw: object) -> Any:
    return _concatenate(_at_least(2, tup), 0, None, **kw)


def _column_stack(tup: Sequence[Operand]) -> Any:
    return _concatenate([np.reshape(a, (-1, 1)) if np.ndim(a) < 2 else a for a in tup], 1)


def _pieces(split: Operation, ary: Operand, indices_or_sections: ArrayLike, axis: int = 0) -> Any:
    leading = (slice(None),) * normalize_axis_index(axis, ary.ndim)
    runs = split(np.arange(ary.shape[axis]), np.asarray(indices_or_sections))
    return [ary[(*leading, slice(run[0], run[-1] + 1) if run.size else slice(0))] for run in runs]


def _norm(x: Operand, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    n_axes = x.ndim if axis is None else np.size(axis)
    if (ord is None and (axis is None or n_axes < 3)) or (n_axes == 2 and ord in ("fro", "f")):
        return np.linalg.vector_norm(x, axis=axis, keepdims=keepdims)
    if n_axes == 1:
        return np.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    return call(np.linalg.norm, "numpy.linalg.norm", x, ord, axis, keepdims)


def _diff(a: Operand, n: int = 1, axis: int = -1, *ends: object, **named_ends: object) -> Any:
    if n == 0:
        return a
    if ends or named_ends or n < 0 or not a.ndim:
        return call(np.diff, "diff", a, n, axis, *ends, **named_ends)
    leading = (slice(None),) * normalize_axis_index(axis, a.ndim)
    for _ in range(n):
        a = a[(*leading, slice(1, None))] - a[(*leading, slice(-1))]
    return a


def _trace(
    a: Operand,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: Operand | None = None,
) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype, out)


COMPOSED: dict[Operation, Operation] = {
    np.concatenate: _concatenate,
    np.diff: _diff,
    np.linalg.norm: _norm,
    np.trace: _trace,
    np.stack: _stack,
    np.hstack: _hstack,
    np.vstack: _vstack,
    np.column_stack: _column_stack,
    np.split: partial(_pieces, np.split),
    np.array_split: partial(_pieces, np.array_split),
}
