"""Tests of a call's constant settings, by which a `CallForm` says which values it allows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Settings = Mapping[str, Any]
Allowed = Callable[[Any], bool]


def number(item: object) -> bool:
    return isinstance(item, int | float | np.integer | np.floating)


def flag(item: object) -> bool:
    return isinstance(item, int | np.bool)


def vector(item: Any) -> bool:
    """A number, or a sequence of them."""
    if isinstance(item, list | tuple | range):
        return all(map(number, item))
    return number(item) or (array(item) and item.ndim <= 1)


def array(item: object) -> bool:
    if isinstance(item, list | tuple):
        return all(vector(each) or array(each) for each in item)
    return type(item) is np.ndarray and item.dtype.kind in "biuf"


@dataclass(frozen=True)
class OneOf:
    """Allows the `choices`, and whatever `otherwise` does."""

    choices: Sequence[object]
    otherwise: Allowed | None = None

    def __call__(self, item: Any) -> bool:
        if any(type(item) is type(choice) and item == choice for choice in self.choices):
            return True
        return self.otherwise is not None and self.otherwise(item)


def words(text: str, otherwise: Allowed | None = None) -> OneOf:
    return OneOf(text.split(), otherwise)


def two_limits(item: Any) -> bool:
    return type(item) in (list, tuple) and len(item) == 2 and all(map(OneOf([None], number), item))
