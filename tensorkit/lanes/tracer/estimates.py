"""How a rule says that its steps agree with the library's only to rounding, and how closely.

Nothing is added to the graph until such a value turns out to decide something; see `bounds.py`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tensorkit.lanes.tracer.trace import current_trace
from tensorkit.lanes.tracer.values import Traced, array_of

_T = TypeVar("_T")


def estimate(result: _T, ulps: float, scale: Callable[..., Any], *operands: object) -> _T:
    """`result`, which is within `ulps` roundings of ``scale(*operands)`` of the library's value.

    `scale` gets copies of the operands as they are now. A ragged one must be passed filled.
    """
    if not isinstance(result, Traced) or result.is_constant or result.dtype.kind not in "fc":
        return result
    limits = np.finfo(result.dtype)
    kept = [array_of(x.value, x.shape) if isinstance(x, Traced) else x for x in operands]

    def error() -> Any:
        size = scale(*kept)
        # Below the normal range, a rounding is as large as it is at the foot of that range.
        return (size + np.minimum(size * 2.0**limits.nmant, limits.tiny)) * (ulps * limits.eps)

    current_trace().errors.setdefault(result.value.index, []).append(error)
    return result


def close(result: _T, ulps: float) -> _T:
    """`result`, which is within `ulps` of its own last place of the library's value."""
    return estimate(result, ulps, abs, result)


def reordered(totals: _T, terms: Traced, ulps: float, *, whole: bool = False) -> _T:
    """`totals`, the sums of equal runs of `terms`, which the library adds in another order.

    `whole` says that the terms are whole numbers, which add exactly while they are small.
    """

    def scale(totals: Traced, terms: Traced) -> Any:
        sizes = _sizes(terms).reshape(totals.size, -1).sum(1)
        return np.where(sizes < 2.0 ** np.finfo(totals.dtype).nmant, 0, sizes) if whole else sizes

    return estimate(totals, ulps, scale, totals, terms)


def _sizes(terms: Traced) -> Any:
    maker = current_trace().nodes[terms.value.index]
    is_square = maker.name == "square" or (maker.name == "multiply" and len(set(maker.args)) == 1)
    is_size = terms.dtype.kind == "f" and (is_square or maker.name in ("absolute", "exp"))
    return terms if is_size else abs(terms)
