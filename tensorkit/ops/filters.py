"""Apply a function to the neighbourhood of each element."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import Array, DType, native
from tensorkit._core.declarations import Kind, NoGradient, Pieces
from tensorkit._core.routing import declare
from tensorkit.lanes.driver import pieces
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.pieces import GivenResults, Part
from tensorkit.lanes.engines.layout import blocks_between
from tensorkit.ops._floats import TRACE_COST, as_float, floats_of

__all__ = ["generic_filter"]

_NO_GRADIENT = NoGradient("use im2row and map_lanes")
# NumPy's name for each of SciPy's ways to extend an array.
_PADDING = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}
# SciPy casts as C does: a bool is a byte, and a negative number wraps around.
_CAST_BY_WAY_OF: dict[DType, str] = {np.dtype("?"): "u1", np.dtype("u4"): "i8"}
_BLOCK_ELEMENTS = 1 << 16  # Of the patches that are copied for Python at a time.


@declare(
    Kind.LANE_FUNCTION,
    pieces=Pieces.PATCHES,
    writes="output",
    gradient=_NO_GRADIENT,
    ignores_masks=True,
)
def generic_filter(
    input: ArrayLike,
    function: Callable[..., Any],
    size: int | Sequence[int] | None = None,
    footprint: ArrayLike | None = None,
    output: Array | DTypeLike | None = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int | Sequence[int] = 0,
    extra_arguments: tuple[Any, ...] = (),
    extra_keywords: dict[str, Any] | None = None,
    *,
    axes: int | Sequence[int] | None = None,
) -> Any:
    """Apply a function to each element's neighbours, as `scipy.ndimage.generic_filter` does.

    Parameters
    ----------
    input : array_like
    function : callable
        Called as ``function(values, *extra_arguments, **extra_keywords)``, where `values` is a 1-D
        float64 copy of the elements under the footprint, in C order. Returns a number.
    size : int or sequence of int, optional
        The shape of a footprint that is all true.
    footprint : array_like of bool, optional
        Which neighbours the function gets. It overrides `size`.
    output : ndarray or dtype, optional
        Where to put the result, or its dtype. The default is the dtype of `input`, so the results
        for an integer image are cut down to integers.
    mode : {"reflect", "constant", "nearest", "mirror", "wrap"}, default "reflect"
        How `input` is extended beyond its edges.
    cval : float, default 0.0
        The value beyond the edges, for "constant".
    origin : int or sequence of int, default 0
        Shifts the footprint towards lower indices.
    extra_arguments, extra_keywords : optional
    axes : int or sequence of int, optional
        The axes that the footprint lies along. The default is all.

    Returns
    -------
    ndarray

    Examples
    --------
    >>> tk.generic_filter([1.0, 2.0, 4.0, 8.0], lambda v: v.max() - v.min(), size=3)
    array([1., 3., 6., 4.])
    """
    array = np.asarray(input)
    stencil = Stencil.checked(array.ndim, size, footprint, mode, cval, origin, axes)
    dtype = output_dtype(array, output)
    func = with_extras(function, extra_arguments, extra_keywords)
    result = stencil.apply(func, array, dtype)
    if not isinstance(output, np.ndarray):
        return result
    output[...] = result
    return output


def output_dtype(array: Any, output: Any) -> DType:
    """SciPy's errors are `RuntimeError`s, here and in `Stencil.checked`."""
    if array.dtype.kind == "c":
        raise TypeError(f"generic_filter takes real numbers, not dtype {array.dtype}")
    if isinstance(output, np.ndarray):
        if output.shape != array.shape:
            raise RuntimeError(f"output has shape {output.shape}, but input has {array.shape}")
        if not output.flags.writeable:
            raise ValueError("output is read-only")
        output = output.dtype
    dtype = native(array.dtype) if output is None else np.dtype(output)
    for each in array.dtype, dtype:
        if each.kind not in "biu" and each.char not in "fd":
            raise RuntimeError(f"generic_filter does not take or give dtype {each}")
    return dtype


def with_extras(function: Any, args: Any, kwargs: Any) -> Callable[..., Any]:
    if not callable(function):
        raise RuntimeError(f"function must be a Python callable, got {type(function).__name__}")
    if not isinstance(args, tuple) or not isinstance(kwargs, dict | None):
        raise RuntimeError("extra_arguments must be a tuple, and extra_keywords a dict")
    kwargs = kwargs or {}
    return (lambda values: function(values, *args, **kwargs)) if args or kwargs else function


def _one_each(name: str, value: Any, count: int) -> list[int]:
    values = list(value) if np.iterable(value) else [value] * count
    if len(values) != count:
        raise RuntimeError(f"{name} has {len(values)} values, but there are {count} axes")
    return list(map(operator.index, values))


class Stencil(NamedTuple):
    """A footprint of the array's rank, how far it reaches each way, and how to extend the array."""

    footprint: Array
    reach: list[tuple[int, int]]
    padding: str
    cval: float

    @classmethod
    def checked(
        cls, ndim: int, size: Any, footprint: Any, mode: str, cval: float, origin: Any, axes: Any
    ) -> Stencil:
        axes = tuple(range(ndim)) if axes is None else normalize_axis_tuple(axes, ndim, "axes")
        if footprint is None and size is None:
            raise RuntimeError("generic_filter needs a size or a footprint")
        if footprint is None:
            footprint = np.ones(_one_each("size", size, len(axes)), bool)
        elif size is not None:
            warnings.warn("size is ignored, because footprint is given", UserWarning, stacklevel=3)
        footprint = np.asarray(footprint, bool)
        if footprint.ndim != len(axes) or not footprint.size:
            raise RuntimeError(
                f"footprint has shape {footprint.shape}, but must have {len(axes)} dimensions, "
                "none of them empty"
            )
        # SciPy lays the footprint along the axes in increasing order, whatever order they come in.
        footprint = np.expand_dims(footprint, tuple(set(range(ndim)) - set(axes)))
        shifted = axes if len(axes) < ndim else range(ndim)
        origins = dict(zip(shifted, _one_each("origin", origin, len(axes)), strict=True))
        before = [n // 2 + origins.get(axis, 0) for axis, n in enumerate(footprint.shape)]
        reach = [(low, n - 1 - low) for low, n in zip(before, footprint.shape, strict=True)]
        if any(min(ends) < 0 for ends in reach):
            raise ValueError(f"origin {origin} is outside a footprint of shape {footprint.shape}")
        if not isinstance(mode, str) or mode not in _PADDING:
            raise RuntimeError(f"mode must be one of {tuple(_PADDING)}, got {mode!r}")
        return cls(footprint, reach, _PADDING[mode], float(cval))

    def apply(
        self,
        func: Callable[..., Any],
        array: Array,
        dtype: DType,
        extended: Collection[tuple[int, int]] = (),
    ) -> Array:
        """`array` already has its neighbours at the ends in `extended`, each (axis, 0 or 1)."""
        widths = [
            [0 if (axis, end) in extended else width for end, width in enumerate(ends)]
            for axis, ends in enumerate(self.reach)
        ]
        margins = zip(array.shape, widths, self.reach, strict=True)
        result = np.empty([n + sum(added) - sum(ends) for n, added, ends in margins])
        if result.size:
            padded, footprint = np.atleast_1d(array.astype(np.float64, order="C"), self.footprint)
            fill = {"constant_values": self.cval} if self.padding == "constant" else {}
            padded = np.pad(padded, widths or 0, self.padding, **fill)  # type: ignore[call-overload]
            _filter(func, padded, footprint, np.atleast_1d(result))
        with np.errstate(all="ignore"):
            return result.astype(_CAST_BY_WAY_OF.get(dtype, dtype), copy=False).astype(
                dtype, copy=False
            )


def _runs(patches: Array, footprint: Array) -> Iterator[Array]:
    """Views of the stretches of adjacent elements that make up each patch."""
    for row in np.ndindex(footprint.shape[:-1]):
        edges = np.flatnonzero(np.diff(footprint[row], prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2):
            yield patches[(..., *row, slice(start, stop))]


def _filter(func: Callable[..., Any], padded: Array, footprint: Array, out: Array) -> None:
    """The engine joins the runs of a few patches at a time, so the patches are never all made."""
    patches = sliding_window_view(padded, footprint.shape)
    runs = list(_runs(patches, footprint)) or [np.empty((*out.shape, 0))]
    step = _BLOCK_ELEMENTS // footprint.size + 1

    def in_python(numbers: range) -> None:
        for first in range(0, len(numbers), step):
            for block, some in blocks_between(out.shape, numbers[first : first + step]):
                rows = np.concatenate([run[block] for run in runs], -1)
                rows = np.ascontiguousarray(rows).reshape(len(some), rows.shape[-1])
                out.reshape(-1)[some.start : some.stop] = floats_of(func, [rows])

    parts = []
    if pieces.repays_trace(out.size, TRACE_COST):
        call = LaneCall(as_float(lambda *lanes: func(np.concatenate(lanes))), runs, out.ndim)
        parts.append(Part(call, GivenResults([out], out.ndim)))
    pieces.run(parts, range(out.size), in_python, TRACE_COST)
