"""Permuting the axes."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array, as_array
from tensorkit._core.declarations import Kind
from tensorkit._core.routing import declare


@declare(Kind.PERMUTATION)
def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """Return a view with the axes permuted.

    Parameters
    ----------
    a : array_like
        The values.
    axes : sequence of int, optional
        For each axis of the result, the axis of `a` that it is. Reversed by default.

    Examples
    --------
    >>> tk.transpose(tk.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    return as_array(a).transpose(axes)
