"""The optional progress bar over the lanes of one call."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_SECONDS_BEFORE_SHOWING = 0.5

_bar: ContextVar[Any] = ContextVar("tensorkit_progress", default=None)
current_bar = _bar.get


@contextmanager
def progress_bar(lanes: int) -> Iterator[None]:
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError("progress=True needs tqdm: pip install tqdm") from error
    with tqdm(total=lanes, unit="lane", unit_scale=True, delay=_SECONDS_BEFORE_SHOWING) as bar:
        token = _bar.set(bar)
        try:
            yield
            bar.update(lanes - bar.n)
        finally:
            _bar.reset(token)


def advance(lanes: int) -> None:
    if (bar := current_bar()) is not None:
        bar.update(min(lanes, bar.total - bar.n))


def reach(number: int) -> None:
    """Show that the lanes before `number` are done."""
    if (bar := current_bar()) is not None:
        bar.update(number - bar.n)


def counted(lanes: Iterable[Any], start: int) -> Iterator[Any]:
    """`lanes`, which begin with number `start`, advancing the current bar."""
    bar = current_bar()
    bar.n = start
    for lane in lanes:
        bar.update()
        yield lane
