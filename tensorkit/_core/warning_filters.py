"""Warning filters that hold in one thread.

`warnings.catch_warnings` saves and restores the list that all threads share. Dask runs our calls in
many threads, where one could put another's filter back for good.
"""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import get_ident
from typing import Any, Literal

Filter = tuple[str, Any, Any, Any, int]  # Action, message, category, module and line.


@dataclass(eq=False)
class _InThread:
    """Takes the place of a filter's pattern for the message."""

    thread: int | None
    pattern: re.Pattern[str] | None

    def match(self, message: str) -> bool:
        is_here = self.thread == get_ident()
        return is_here and (self.pattern is None or bool(self.pattern.match(message)))


def _shared() -> Any:
    """Since Python 3.14 a context may have its own list, with no public way to it."""
    if sys.version_info >= (3, 14):
        return warnings._get_filters()  # type: ignore[attr-defined]
    return warnings.filters


def in_force() -> list[Filter]:
    """The filters that apply to this thread."""
    found = []
    for entry in _shared()[:]:
        if type(scope := entry[1]) is not _InThread:
            found.append(entry)
        elif scope.thread == get_ident():
            found.append((entry[0], scope.pattern, *entry[2:]))
    return found


@contextmanager
def filtering(action: Literal["ignore", "error"], message: str = "") -> Iterator[None]:
    """Treat so the warnings of this thread, or those of them that match `message`."""
    scope = _InThread(get_ident(), re.compile(message) if message else None)
    filters, entry = _shared(), (action, scope, Warning, None, 0)
    filters.insert(0, entry)
    if action == "error":  # Or a warning that has been shown before would be passed over.
        warnings._filters_mutated()  # type: ignore[attr-defined]
    try:
        yield
    finally:
        scope.thread = None  # In case another thread has copied the list.
        with suppress(ValueError):  # In case it has been reset.
            filters.remove(entry)
