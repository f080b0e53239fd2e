"""NumPy functions that need no rule, because they are made of others that have one.

Here a Tensor stands in for each array, and NumPy's functions hand it back to `protocols`.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import Array
from tensorkit._core.declarations import Operation
from tensorkit.autograd.dispatch import call
from tensorkit.ops import reductions


def _pieces(
    split: Operation, ary: Array, indices_or_sections: ArrayLike, axis: int = 0
) -> list[Array]:
    leading = (slice(None),) * normalize_axis_index(axis, ary.ndim)
    runs = split(np.arange(ary.shape[axis]), np.asarray(indices_or_sections))
    return [ary[(*leading, slice(run[0], run[-1] + 1) if run.size else slice(0))] for run in runs]


def _norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> object:
    n_axes = x.ndim if axis is None else np.size(axis)
    is_euclidean = (ord is None and (axis is None or n_axes < 3)) or (
        n_axes == 2 and ord in ("fro", "f")
    )
    if is_euclidean or n_axes == 1:
        ord = 2 if is_euclidean else ord
        return reductions.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    return call(np.linalg.norm, "numpy.linalg.norm", x, ord, axis, keepdims)


def _diff(a: Array, n: int = 1, *args: object, **kwargs: object) -> object:
    return a if n == 0 else call(np.diff, "diff", a, n, *args, **kwargs)


def _trace(
    a: Array,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> object:
    return reductions.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype, out)


COMPOSED: dict[Operation, Operation] = {
    np.diff: _diff,
    np.linalg.norm: _norm,
    np.trace: _trace,
    np.split: partial(_pieces, np.split),
    np.array_split: partial(_pieces, np.array_split),
}
