"""Einstein's notation, read into one letter for each axis."""

import operator
import re
from collections.abc import Iterable, Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import NamedTuple, SupportsIndex, TypeAlias

import numpy as np

from tensorkit._core.caches import cached

Axes: TypeAlias = SupportsIndex | Iterable[SupportsIndex | Iterable[SupportsIndex]]
Shape: TypeAlias = tuple[int, ...]

LETTERS = ascii_uppercase + ascii_lowercase  # In the order of NumPy's numbered subscripts.

_TERM = r"[A-Za-z ]*(?:\.\.\.[A-Za-z ]*)?"
_SUBSCRIPTS = re.compile(rf"{_TERM}(?:,{_TERM})*(?:->{_TERM})?")


class Equation(NamedTuple):
    """The letters of each operand's axes, and of the result's."""

    terms: tuple[str, ...]
    output: str

    def __str__(self) -> str:
        return f"{','.join(self.terms)}->{self.output}"


def _spelled(sublist: object) -> str:
    """Anything but a list of NumPy's numbered subscripts is spelled as no equation may be."""
    if isinstance(sublist, np.ndarray):
        sublist = sublist.tolist()
    if not isinstance(sublist, tuple | list | range):
        return "?"
    return "".join("..." if item is ... else _letter(item) for item in sublist)


def _letter(number: object) -> str:
    if isinstance(number, int | np.integer) and not isinstance(number, bool):
        return LETTERS[number] if 0 <= number < len(LETTERS) else "?"
    return "?"


def split_arguments(arguments: Sequence[object]) -> tuple[str, range]:
    """The subscripts of a call of `einsum`, in either form, and where its operands are."""
    if arguments and isinstance(arguments[0], str):
        return arguments[0], range(1, len(arguments))
    subscripts = ",".join(map(_spelled, arguments[1::2]))
    if len(arguments) % 2:
        subscripts += "->" + _spelled(arguments[-1])
    return subscripts, range(0, len(arguments) - 1, 2)


def parse(subscripts: str, ranks: Sequence[int]) -> Equation | None:
    """None if the subscripts are wrong for operands of these `ranks`, or the letters run out."""
    if not _SUBSCRIPTS.fullmatch(subscripts):
        return None
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(ranks):
        return None
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(letter for letter in LETTERS if letter not in subscripts)[: max(hidden)]
    if not arrow:
        output = "..." + "".join(letter for letter in LETTERS if inputs.count(letter) == 1)
    terms = [
        term.replace("...", spare[len(spare) - count :])
        for term, count in zip(terms, hidden, strict=True)
    ]
    output = output.replace("...", spare)
    is_valid = (
        list(map(len, terms)) == list(ranks)
        and len(set(output)) == len(output)
        and set(spare) <= set(output) <= set("".join(terms))
    )
    return Equation(tuple(terms), output) if is_valid else None


def letter_sizes(equation: Equation, shapes: Sequence[Sequence[int]]) -> dict[str, int] | None:
    """The size of each letter, or None if they differ. Between operands, a 1 broadcasts."""
    sizes: dict[str, int] = {}
    for term, shape in zip(equation.terms, shapes, strict=True):
        for letter, size in zip(term, shape, strict=True):
            known = sizes.get(letter, 1)
            if size != shape[term.index(letter)] or (size != known and 1 not in (size, known)):
                return None
            sizes[letter] = known if size == 1 else size
    return sizes


def _listed(side: SupportsIndex | Iterable[SupportsIndex]) -> tuple[int, ...]:
    return tuple(map(operator.index, side)) if np.iterable(side) else (operator.index(side),)


def paired_axes(axes: Axes) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The `axes` of `tensordot`, which may be an iterator, as those of each operand."""
    if np.iterable(axes):
        a_axes, b_axes = axes
        return _listed(a_axes), _listed(b_axes)
    count = operator.index(axes)
    return tuple(range(-count, 0)), tuple(range(count))


def tensordot_equation(a_shape: Shape, b_shape: Shape, axes: Axes) -> Equation | None:
    """None if `axes` are not distinct axes that pair up, or the letters run out."""
    return _paired_equation(a_shape, b_shape, *paired_axes(axes))


@cached()
def _paired_equation(
    a_shape: Shape, b_shape: Shape, a_axes: tuple[int, ...], b_axes: tuple[int, ...]
) -> Equation | None:
    a_rank, b_rank = len(a_shape), len(b_shape)
    a_sizes, b_sizes = [a_shape[i] for i in a_axes], [b_shape[i] for i in b_axes]
    if a_sizes != b_sizes:
        raise ValueError(
            f"shape-mismatch for sum: axes {list(a_axes)} of shape {a_shape} have sizes "
            f"{a_sizes}, but axes {list(b_axes)} of shape {b_shape} have sizes {b_sizes}"
        )
    if a_rank + b_rank > len(LETTERS):
        return None
    left, right = LETTERS[:a_rank], list(LETTERS[a_rank : a_rank + b_rank])
    for a_axis, b_axis in zip(a_axes, b_axes, strict=True):
        right[b_axis] = left[a_axis]
    summed = set(left) & set(right)
    output = "".join(letter for letter in (*left, *right) if letter not in summed)
    return Equation((left, "".join(right)), output) if len(summed) == len(a_axes) else None


@cached()
def dot_equation(a_shape: Shape, b_shape: Shape) -> Equation | None:
    axes = (-1, -min(len(b_shape), 2)) if a_shape and b_shape else 0
    return tensordot_equation(a_shape, b_shape, axes)
