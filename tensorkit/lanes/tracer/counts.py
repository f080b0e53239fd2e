"""Counts of calls, as in ``self.calls += 1``: the one change to an outside object that is traced.

The step is a constant, and the function reads the count nowhere else. So the steps of many lanes
can be added at once.
"""

import inspect
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, NamedTuple

_PLAIN_STORES: tuple[Any, ...] = (object.__setattr__, SimpleNamespace.__setattr__)


class Count(NamedTuple):
    """Each call adds `step` to the attribute `name` of `owner`."""

    owner: Any
    name: str
    step: int


def is_countable(owner: object, name: str) -> bool:
    """Whether the attribute is an int, which is read and stored without running any code."""
    kind = type(owner)
    holds_int = type(inspect.getattr_static(owner, name, None)) is int
    return holds_int and bool(kind.__dictoffset__) and kind.__setattr__ in _PLAIN_STORES


def add_counts(counts: Iterable[Count], calls: int) -> None:
    for owner, name, step in counts if calls else ():
        setattr(owner, name, getattr(owner, name) + step * calls)
