"""What a CALL step does when a graph runs: a library's function, on blocks of lanes.

Lanes share a block only if they have the same lengths and the library treats them alike. The call
on one lane is the definition. It takes the lanes that must be alone, and checks the first block.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit.lanes.tracer.failures import raise_if_from_signal
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.lanes.tracer.values import Shape

Rows = slice | Array

# The group of the lanes that each need a call of their own.
ALONE = -1

# How NumPy and SciPy object to data. A warning is raised if a filter makes it an error.
DATA_ERRORS = (ValueError, ArithmeticError, IndexError, Warning)

_FEWEST_TRIAL_LANES = 3
_TRIAL_CANDIDATES = 16


class CallResult(NamedTuple):
    """One array of a call's result, for one lane."""

    shape: Shape
    dtype: DType
    constant: Array | None = None  # If it is the same in all lanes, like a spectrum's frequencies.
    follows: int | None = None  # The ragged operand whose length it has. `shape` is the longest.

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))


@dataclass(eq=False)
class BlockCall:
    """The callable that a CALL step holds.

    `for_lane` and `for_block` return a list of arrays, one for each of `results`. The operands at
    the positions in `ragged` have a length for each lane. For the rest, see `call_batched`.
    """

    name: str
    for_lane: Callable[..., list[Array]]
    for_block: Callable[..., list[Array]]
    shapes: Sequence[Shape]
    ragged: Sequence[int]
    results: Sequence[CallResult]
    groups: Callable[..., Array] | None
    same_bits: bool
    most_lanes: int
    # For each group that has passed its trial, whether every bit agreed.
    _tried: dict[int, bool] = field(default_factory=dict)

    def __call__(self, holds: Array, *blocks: Array, exact: bool = False) -> list[Array]:
        """A block for each result, and one that is NaN for the lanes that have got none.

        `blocks` are the operands, then the lengths of the ragged ones. Lanes that have failed a
        guard, and so are false in `holds`, are left out: they could make the library raise or warn.
        With `exact`, the results have the very bits of the call on each lane.
        """
        count = len(holds)
        status = np.full((count, 1), np.nan)
        outs = [
            np.zeros((count, result.size if result.constant is None else 0), result.dtype)
            for result in self.results
        ]
        for rows, group, operands in self._alike(np.flatnonzero(holds), blocks):
            for part, found in self._until_error(rows, group, operands, exact):
                if self._fits(found, len(part), operands):
                    self._store(outs, part, found)
                    status[part] = 0
        return [*outs, status]

    def _alike(
        self, rows: Array, blocks: Sequence[Array]
    ) -> Iterator[tuple[Array, int, list[Array]]]:
        """Each set of lanes that may share a block, with its group and its operands."""
        data, counts = blocks[: len(self.shapes)], blocks[len(self.shapes) :]
        for part in _equal_keys(len(rows), [count[rows, 0] for count in counts]):
            members, shapes = rows[part], list(self.shapes)
            for position, count in zip(self.ragged, counts, strict=True):
                shapes[position] = (int(count[members[0], 0]),)
            operands = [_taken(x, members, shape) for x, shape in zip(data, shapes, strict=True)]
            if self.groups is None:
                yield members, 0, operands
                continue
            with np.errstate(all="ignore"):
                groups = self.groups(*operands)
            for same in _equal_keys(len(members), [groups]):
                yield members[same], int(groups[same][0]), [x[same] for x in operands]

    def _until_error(
        self, rows: Array, group: int, operands: list[Array], exact: bool
    ) -> Iterator[tuple[Array, list[Array]]]:
        """Results for parts of `rows`, up to the first lane for which the library raises.

        That lane must be called in Python, and the driver keeps nothing that comes after it.
        """
        alone = (
            group == ALONE
            or self.most_lanes < _FEWEST_TRIAL_LANES
            or (exact and not self.same_bits)
        )
        if not alone and group not in self._tried:
            self._try(group, operands)
        alone = alone or (exact and not self._tried.get(group))
        starts = range(0, len(rows), self.most_lanes)[::-1]
        pending = [(start, min(start + self.most_lanes, len(rows))) for start in starts]
        while pending:
            start, stop = pending.pop()
            if alone and stop - start > 1:
                pending += [(start + 1, stop), (start, start + 1)]
                continue
            try:
                if stop - start == 1:
                    found = [leaf[None] for leaf in self._one_lane(operands, start)]
                else:
                    found = self.for_block(*(x[start:stop] for x in operands))
            except DATA_ERRORS as error:
                raise_if_from_signal(error)
                if stop - start == 1:
                    return
                pending += [((start + stop) // 2, stop), (start, (start + stop) // 2)]
            else:
                yield rows[start:stop], found

    def _one_lane(self, operands: Sequence[Array], row: int) -> list[Array]:
        return self.for_lane(*(x[row, ...].copy() for x in operands))

    def _try(self, group: int, operands: Sequence[Array]) -> None:
        """Compare the two forms on lanes that differ, and whose number is no other dimension."""
        shapes = [*(x.shape[1:] for x in operands), *(result.shape for result in self.results)]
        sizes = {size for shape in shapes for size in shape}
        wanted = next(n for n in itertools.count(_FEWEST_TRIAL_LANES) if n not in sizes)
        rows = _distinct_rows(operands, wanted)
        if len(rows) < wanted:
            return
        try:
            lanes = [self._one_lane(operands, row) for row in rows]
        except DATA_ERRORS as error:
            raise_if_from_signal(error)
            return
        refusal = Untraceable(f"calls {self.name} in a form that cannot be batched")
        try:
            found = self.for_block(*(x[rows] for x in operands))
        except DATA_ERRORS as error:
            raise_if_from_signal(error)
            raise refusal from error
        if any(len(leaves) != len(found) for leaves in lanes):
            raise refusal
        pairs = list(zip(found, zip(*lanes, strict=True), strict=True))
        if not all(itertools.starmap(_agrees, pairs)):
            raise refusal
        self._tried[group] = all(np.array_equal(*pair, equal_nan=True) for pair in pairs)

    def _fits(self, found: Sequence[Array], count: int, operands: Sequence[Array]) -> bool:
        """Lanes whose results have other types than the traced lane's need another trace."""
        if len(found) != len(self.results):
            return False
        for block, (shape, dtype, constant, follows) in zip(found, self.results, strict=True):
            if follows is not None:
                shape = operands[follows].shape[1:]
            if (block.shape, block.dtype) != ((count, *shape), dtype):
                return False
            if constant is not None and not np.array_equal(block[0], constant):
                return False
        return True

    def _store(self, outs: list[Array], rows: Array, found: Sequence[Array]) -> None:
        for position, (block, result) in enumerate(zip(found, self.results, strict=True)):
            out = outs[position]
            if not out.size:
                continue
            block = block.reshape(len(rows), -1)
            if block.shape == out.shape:
                outs[position] = block
                continue
            out[rows, : block.shape[1]] = block
            if result.follows is not None:  # A ragged vector is padded with its first element.
                out[rows, block.shape[1] :] = block[:, :1]


def _equal_keys(count: int, keys: Sequence[Array]) -> Sequence[Rows]:
    """The positions below `count`, in sets that are equal in every key."""
    if not count:
        return []
    if all((key == key[0]).all() for key in keys):
        return [slice(None)]
    order = np.lexsort(keys)
    changes = np.any([key[order[1:]] != key[order[:-1]] for key in keys], axis=0)
    return np.split(order, np.flatnonzero(changes) + 1)


def _taken(block: Array, rows: Array, shape: Shape) -> Array:
    block = block[:, : int(np.prod(shape))]
    chosen = block if len(rows) == len(block) else block[rows]
    return np.ascontiguousarray(chosen).reshape(len(rows), *shape)


def _distinct_rows(operands: Sequence[Array], wanted: int) -> list[int]:
    """Up to `wanted` lanes that differ, from the last one back: the first is often special."""
    count = len(operands[0])
    found: dict[bytes, int] = {}
    for row in range(count - 1, -1, -max(count // _TRIAL_CANDIDATES, 1)):
        found.setdefault(b"".join(x[row].tobytes() for x in operands), row)
        if len(found) == wanted:
            break
    return list(found.values())


def _agrees(block: Array, lanes: Sequence[Array]) -> bool:
    """Whether they are equal to rounding, on the scale of the results themselves."""
    if any((block.shape, block.dtype) != ((len(lanes), *x.shape), x.dtype) for x in lanes):
        return False
    expected = np.stack(lanes)
    if np.array_equal(block, expected, equal_nan=True):
        return True
    if block.dtype.kind not in "fc":
        return False
    with np.errstate(all="ignore"):
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        tolerance = np.sqrt(np.finfo(block.dtype).eps) * scale
        return np.allclose(block, expected, 0, tolerance, equal_nan=True)
