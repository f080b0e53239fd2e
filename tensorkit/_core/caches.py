"""The home of every cache. Each is bounded, and drops what was used least recently."""

from collections.abc import Callable
from functools import lru_cache
from typing import ParamSpec, TypeVar, cast

from tensorkit._kernels import memory
from tensorkit._kernels.dispatch import cached_by_layout

_P = ParamSpec("_P")
_R = TypeVar("_R")

# Entries that take a few hundred bytes each, and those that hold a whole graph or program.
SMALL_ENTRIES, LARGE_ENTRIES = 4096, 512

_clearers: list[Callable[[], None]] = []


def cached(entries: int = LARGE_ENTRIES) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Remember a function's results. Arguments that are equal but of two types are told apart."""

    def decorate(func: Callable[_P, _R]) -> Callable[_P, _R]:
        remembering = lru_cache(entries, typed=True)(func)
        _clearers.append(remembering.cache_clear)
        return cast("Callable[_P, _R]", remembering)

    return decorate


def cached_per_layout(plan: Callable[_P, _R], *settings: Callable[[], object]) -> Callable[_P, _R]:
    """Remember `plan` for each layout of the arrays that it is given, and each of `settings`."""
    remembering, clear = cached_by_layout(plan, 2 * LARGE_ENTRIES, settings)
    _clearers.append(clear)
    return remembering


def forget_all() -> None:
    """Clear every cache of traces, programs and plans."""
    for clear in _clearers:
        clear()


def empty_cache() -> None:
    """Return the cache of freed buffers to the system, and forget all traces and plans.

    The buffer cache holds at most 64 buffers and 512 MiB. It also stays within an eighth of a
    container's memory limit, and an eighth of the room that ``ulimit -v`` or ``-d`` leaves.

    Examples
    --------
    >>> tk.ones((1000, 1000)).shape  # Its memory is kept for the next result of that size.
    (1000, 1000)
    >>> tk.empty_cache()
    """
    forget_all()
    memory.empty_cache()
