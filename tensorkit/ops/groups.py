"""Apply a function to groups of elements that share a label."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array, DType
from tensorkit._core.declarations import Kind, NoGradient, Pieces
from tensorkit._core.routing import declare
from tensorkit.lanes.driver import pieces
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.pieces import LateResults, Part, cut_short
from tensorkit.lanes.engines.layout import as_lanes
from tensorkit.ops.apply import aligned_operands, read_only

__all__ = ["map_groups"]

_NO_GRADIENT = NoGradient("gather the groups by indexing, and use map_lanes")
_TRACE_COST = 128  # In calls of the function.
# Groups of one size that hold this many elements repay a trace of their own, without padding.
_ELEMENTS_PER_TRACE = 1 << 17


@declare(Kind.LANE_FUNCTION, pieces=Pieces.GROUPS, gradient=_NO_GRADIENT, ignores_masks=True)
def map_groups(
    func: Callable[..., Any],
    *arrays: ArrayLike,
    by: ArrayLike,
    axis: int = -1,
    transform: bool = False,
) -> Any:
    """Apply a function to each group of elements, as pandas' ``groupby(by).agg(func)`` does.

    The function gets arrays and not Series, so its ``std`` divides by `n` and its ``mean`` does not
    skip NaN.

    Parameters
    ----------
    func : callable
        Called as ``func(*groups)``, on read-only 1-D arrays whose elements keep their order.
        Returns a value, or a tuple for several results.
    *arrays : array_like
        Of one length along `axis`. They broadcast against each other in the other dimensions.
    by : array_like
        One label for each position along `axis`. The groups are those of ``np.unique(by)``.
    axis : int, default -1
    transform : bool, default False
        Give a result for each element, in its place, as ``groupby(by).transform(func)`` does. The
        function then returns a vector as long as its group, or one value for all of it.

    Returns
    -------
    ndarray or tuple of ndarray
        Along `axis` are the groups, followed by the dimensions of the function's result, or else
        with `transform` the elements. The dtype holds every group's result.

    Examples
    --------
    >>> x, city = [1.0, 10.0, 3.0, 30.0], ["Oslo", "Lima", "Oslo", "Lima"]
    >>> tk.map_groups(np.mean, x, by=city)
    array([20.,  2.])
    >>> tk.map_groups(lambda g: g - g.mean(), x, by=city, transform=True)
    array([ -1., -10.,   1.,  10.])
    """
    operands, axis = aligned_operands([np.asarray(array) for array in arrays], axis)
    grouping = Grouping.of(by, operands[0].shape[axis])
    return _Groups(func, operands, axis, grouping, transform).results()


class Grouping(NamedTuple):
    """The positions in `order`, from each of `starts` on, are a group of that one of `sizes`."""

    order: Array
    starts: Array
    sizes: Array

    @classmethod
    def of(cls, by: ArrayLike, length: int) -> Grouping:
        labels = np.asarray(as_labels(by))
        if labels.shape != (length,):
            raise ValueError(
                f"by must have one label for each of the {length} positions along the axis, but "
                f"has shape {labels.shape}"
            )
        order, codes = _sorted_codes(labels)
        is_first = np.ones(length, bool)
        np.not_equal(codes[1:], codes[:-1], out=is_first[1:])
        starts = np.flatnonzero(is_first)
        return cls(order, starts, np.diff(starts, append=length))


def as_labels(by: ArrayLike) -> Array:
    """pandas makes floats of integers with gaps, which would join the groups of large ones."""
    labels, given = np.asanyarray(by), getattr(by, "dtype", None)
    given = getattr(getattr(given, "categories", None), "dtype", given)
    if labels.dtype.kind == "f" and getattr(given, "kind", None) in ("i", "u"):
        if (abs(labels) >= 2**53).any():
            raise ValueError("by has gaps among integers too large for a float; fill the gaps")
    return labels


def _sorted_codes(labels: Array) -> tuple[Array, Array]:
    """A stable order of the labels, and in that order an integer for each that tells it apart."""
    bits = len(labels).bit_length()
    is_integer = labels.dtype.kind in "biu" and labels.size
    if is_integer and (int(labels.max()) - int(labels.min())).bit_length() + bits < 64:
        keys = np.subtract(labels, labels.min(), dtype=np.int64, casting="unsafe")
    elif labels.dtype.kind in "OUS":  # Hashing all and sorting a few is much the quicker.
        items = labels.tolist()
        try:
            ranks = {label: rank for rank, label in enumerate(sorted(set(items)))}
        except TypeError as error:
            raise TypeError(f"by has labels that cannot be put in order: {error}") from None
        if any(label != label for label in ranks):
            raise ValueError("by has NaN among objects; convert it to floats, or fill the gaps")
        keys = np.fromiter(map(ranks.__getitem__, items), np.int64, len(items))
    else:
        keys = np.unique(labels, return_inverse=True)[1].astype(np.int64)
    # Sorting each key together with its position is several times faster than a stable argsort.
    keys <<= bits
    keys |= np.arange(len(keys))
    keys.sort()
    return keys & ((1 << bits) - 1), keys >> bits


class _Batch(NamedTuple):
    """Some groups as lanes of one length: their numbers, and the positions of their elements."""

    groups: Array
    positions: Array
    part: Part


class _Groups:
    """One call. A piece is a group in one lane of the arrays, and they go lane by lane."""

    def __init__(
        self,
        func: Callable[..., Any],
        operands: list[Array],
        axis: int,
        grouping: Grouping,
        transform: bool,
    ) -> None:
        self.func, self.operands, self.axis = func, operands, axis
        self.grouping, self.transform = grouping, transform
        self.outer = operands[0].shape[:axis] + operands[0].shape[axis + 1 :]
        self.n_groups = len(grouping.sizes)
        self.count = math.prod(self.outer) * self.n_groups
        self.looped: list[tuple[range, list[Any]]] = []

    def results(self) -> Any:
        repays = pieces.repays_trace(self.count, _TRACE_COST, self.operands[0].size // 1024)
        batches = list(self._batches()) if repays else []
        pieces.run([x.part for x in batches], range(self.count), self._in_python, _TRACE_COST)
        is_traced = np.ones(self.count, bool)
        for numbers, _ in self.looped:
            is_traced[numbers.start : numbers.stop] = False
        by_group = is_traced.reshape(math.prod(self.outer), self.n_groups)
        return self._gathered([x for x in batches if by_group[:, x.groups].any()])

    def _batches(self) -> Iterator[_Batch]:
        """Sizes within a factor of two share a batch, unless one is common enough for its own."""
        sizes = self.grouping.sizes
        if not self.count:
            return
        elements = np.bincount(sizes)[sizes] * sizes * math.prod(self.outer)
        kinds = np.where(elements >= _ELEMENTS_PER_TRACE, -sizes, np.frexp(sizes | 7)[1])
        for kind in np.unique(kinds):
            yield self._batch(np.flatnonzero(kinds == kind))

    def _batch(self, groups: Array) -> _Batch:
        (order, starts, sizes), axis = self.grouping, self.axis
        sizes, longest = sizes[groups, None], int(sizes[groups].max())
        positions = order[starts[groups, None] + np.minimum(np.arange(longest), sizes - 1)]
        lanes = [
            np.moveaxis(read_only(x.take(positions, axis)), (axis, axis + 1), (-2, -1))
            for x in self.operands
        ]
        func = _filling(self.func, longest) if self.transform else self.func
        if sizes.min() < longest:
            lanes.insert(0, np.broadcast_to(sizes, (*self.outer, *sizes.shape)))
            func = cut_short(func)
        last = len(self.outer) + 1

        def place(lane: int) -> int:
            return lane // len(groups) * self.n_groups + int(groups[lane % len(groups)])

        part = Part(LaneCall(func, lanes, last), LateResults(lanes[-1], last), place)
        return _Batch(groups, positions, part)

    def _in_python(self, numbers: range) -> None:
        func, (order, starts, sizes), returned = self.func, self.grouping, []
        lanes = [as_lanes(operand, self.axis) for operand in self.operands]
        for row in range(numbers.start // self.n_groups, -(-numbers.stop // self.n_groups)):
            first = row * self.n_groups
            groups = slice(max(numbers.start - first, 0), numbers.stop - first)
            low, stops = starts[groups][0], starts[groups] + sizes[groups]
            index = np.unravel_index(row, lanes[0].shape[:-1])
            values = [read_only(x[index][order[low : stops[-1]]]) for x in lanes]
            for cut in map(slice, (starts[groups] - low).tolist(), (stops - low).tolist()):
                result = func(*[x[cut] for x in values])
                # Copies, since the function may reuse its result for the next group.
                is_tuple = isinstance(result, tuple)
                arrays = list(map(np.array, result if is_tuple else [result]))
                if self.transform:
                    arrays = [_filled(x, cut.stop - cut.start) for x in arrays]
                returned.append((arrays, is_tuple))
        self.looped.append((numbers, returned))

    def _gathered(self, batches: Sequence[_Batch]) -> Any:
        """What Python gave goes in last, over what a trace may have left there."""
        traced = [([x.array for x in b.part.results.columns], b.part.results) for b in batches]
        looped = [each for _, returned in self.looped for each in returned]
        lead = len(self.outer) + 1
        forms = {(tuple((x.shape[lead:], x.dtype) for x in xs), r.is_tuple) for xs, r in traced}
        forms |= {(tuple((x.shape, x.dtype) for x in xs), is_tuple) for xs, is_tuple in looped}
        specs, is_tuple = self._common(forms or {((((), np.dtype(np.float64)),), False)})
        length = self.operands[0].shape[self.axis] if self.transform else self.n_groups
        before, after = self.outer[: self.axis], self.outer[self.axis :]
        results = []
        for n, (shape, dtype) in enumerate(specs):
            results.append(np.empty((*before, length, *shape, *after), dtype))
            own = range(self.axis, self.axis + 1 + len(shape))
            target = np.moveaxis(results[-1], own, range(-len(own), 0))
            for batch, (arrays, _) in zip(batches, traced, strict=True):
                self._put_traced(target, batch, arrays[n])
            for numbers, returned in self.looped:
                self._put_looped(target, numbers, [arrays[n] for arrays, _ in returned])
        return tuple(results) if is_tuple else results[0]

    def _common(self, forms: set[Any]) -> tuple[list[tuple[tuple[int, ...], DType]], bool]:
        shapes = {
            (tuple(() if self.transform else shape for shape, _ in specs), is_tuple)
            for specs, is_tuple in forms
        }
        if len(shapes) > 1:
            found = " and ".join(sorted(str(x if is_tuple else x[0]) for x, is_tuple in shapes))
            raise ValueError(
                f"the function returned shapes {found} for different groups; for a result for each "
                "element, pass transform=True"
            )
        ((common, is_tuple),) = shapes
        dtypes = zip(*([dtype for _, dtype in specs] for specs, _ in forms), strict=True)
        return list(zip(common, map(_holding, dtypes), strict=True)), is_tuple

    def _put_traced(self, target: Array, batch: _Batch, values: Array) -> None:
        every: tuple[Any, ...] = (slice(None),) * len(self.outer)
        with np.errstate(all="ignore"):  # The lanes that went to Python hold any bits.
            if self.transform:  # Padding repeats the last position, with its value.
                target[(*every, batch.positions)] = values
            else:
                target[(*every, batch.groups)] = values

    def _put_looped(self, target: Array, numbers: range, values: list[Array]) -> None:
        order, starts, _ = self.grouping
        if self.transform:
            joined = np.concatenate(values, dtype=target.dtype)
            row, group = divmod(numbers.start, self.n_groups)
            first = row * len(order) + starts[group]
            rows, places = np.divmod(np.arange(first, first + len(joined)), len(order))
            places = order[places]
        else:
            join = np.stack if target.dtype == object else np.array
            joined = join(values, dtype=target.dtype)
            rows, places = np.divmod(np.arange(numbers.start, numbers.stop), self.n_groups)
        target[(*(np.unravel_index(rows, self.outer) if self.outer else ()), places)] = joined


def _holding(dtypes: Sequence[DType]) -> DType:
    """NumPy's promotion would turn numbers into text."""
    is_text = {dtype.kind in "SU" for dtype in dtypes}
    return np.dtype(object) if len(is_text) > 1 else np.result_type(*dtypes)


def _filled(result: Array, size: int) -> Array:
    if result.shape not in ((), (size,)):
        raise ValueError(
            f"with transform, the function must return one value or one for each element, but it "
            f"returned shape {result.shape} for a group of {size}"
        )
    return result if result.ndim else result.repeat(size)


def _filling(func: Callable[..., Any], length: int) -> Callable[..., Any]:
    """`func` with results of one `length`, in which the last value is repeated."""

    def padded(result: Any, size: int) -> Array:
        result = np.asarray(result)
        if result.ndim == 0:
            return np.full(length, result)
        if result.ndim != 1 or len(result) != size:
            raise ValueError("a result of the wrong shape")
        return result[np.minimum(np.arange(length), size - 1)]  # type: ignore[no-any-return]

    def filling(*groups: Array) -> Any:
        result, size = func(*groups), len(groups[0])
        if isinstance(result, tuple):
            return tuple([padded(item, size) for item in result])
        return padded(result, size)

    return filling
