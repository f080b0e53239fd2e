"""When NumPy finishes a reduction before a lane program has repaid its start.

NumPy pays for each row that it loops over, but within a contiguous row it runs at the speed of the
cache. The limits are tuned on arrays of 4,000 to 1,000,000 elements.
"""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from tensorkit._core.arrays import Array, is_behaved
from tensorkit._core.declarations import Operation
from tensorkit._core.options import current_options


class _Limits(NamedTuple):
    rows: int
    nbytes: int
    accumulates: bool = False


_LIMITS: dict[Operation, _Limits] = {
    **dict.fromkeys([np.sum, np.mean, np.prod], _Limits(256, 256 << 10, accumulates=True)),
    **dict.fromkeys([np.any, np.all], _Limits(256, 2 << 20)),
    **dict.fromkeys([np.min, np.max, np.nanmin, np.nanmax], _Limits(256, 6 << 20)),
    **dict.fromkeys([np.argmin, np.argmax], _Limits(1024, 6 << 20)),
    np.linalg.vector_norm: _Limits(128, 64 << 10, accumulates=True),
    np.vecdot: _Limits(1024, 2 << 20),
}
_FEW_DOWN_COLUMNS = 1 << 14
_LONG_ROW_OF_BOOLEANS = 1024  # NumPy stops at the first that settles the answer.
_LONGEST_SERIAL_DOT = 10_000  # In float64, OpenBLAS wakes its own threads for a longer one.


def numpy_is_quicker(func: Operation, a: Array, axes: Sequence[int]) -> bool:
    is_vectorised = a.flags.forc and is_behaved(a) and a.dtype != np.float16
    if not (func in _LIMITS and is_vectorised and current_options().engine in ("auto", "loop")):
        return False
    limits = _LIMITS[func]
    nearest_first = range(a.ndim)[:: -1 if a.flags.c_contiguous else 1]
    is_along = nearest_first[0] in axes
    joined = takewhile(lambda axis: (axis in axes) == is_along, nearest_first)
    row = math.prod(a.shape[axis] for axis in joined)
    few_rows = a.size < limits.rows * row
    if limits.accumulates:
        # NumPy adds pairwise only within a row, and first widens what is narrower than float32.
        whole_lanes = is_along and row == math.prod(a.shape[axis] for axis in axes)
        return whole_lanes and few_rows and a.size * max(a.itemsize, 4) < limits.nbytes
    copies = func in (np.argmin, np.argmax) and len(axes) > 1 and not a.flags.c_contiguous
    if copies or not is_along:
        return few_rows and a.size < _FEW_DOWN_COLUMNS
    if a.dtype == bool and row >= _LONG_ROW_OF_BOOLEANS:
        return True
    if func is np.vecdot and a.itemsize == 8 and row > _LONGEST_SERIAL_DOT:
        return False
    return few_rows and a.nbytes < limits.nbytes
