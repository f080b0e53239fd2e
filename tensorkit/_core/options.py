"""Settings that hold inside a ``with`` block, for the current thread or task."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple, get_args

Engine = Literal["auto", "fused", "batched", "loop"]

MAX_THREADS = 1024


class Options(NamedTuple):
    engine: Engine = "auto"
    threads: int | None = None
    progress: bool = False
    workers: int = 1


_current = ContextVar("tensorkit_options", default=Options())  # noqa: B039 (it is immutable)
current_options = _current.get


def checked_thread_count(count: int) -> int:
    count = operator.index(count)
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"the thread count must be from 1 to {MAX_THREADS}, got {count}")
    return count


@contextmanager
def options(
    *,
    engine: Engine | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    workers: int | None = None,
) -> Iterator[None]:
    """Change settings inside a ``with`` block, for the current thread or task.

    A setting that is left out keeps its value.

    Parameters
    ----------
    engine : {"auto", "fused", "batched", "loop"}, optional
        How the function that you give to `apply_along_axis` and its kin is run. "fused" and
        "batched" raise `RuntimeError` if they cannot take it, where "auto" would run it slower.
    threads : int, optional
        The most threads that a kernel may use.
    progress : bool, optional
        Show a progress bar on long runs of such a function. Needs the ``progress`` extra.
    workers : int, optional
        The processes that call such a function if it cannot be traced, or -1 for one on each core.
        More than 1 is a promise that the function has no effects but writes to its arguments.
        Needs the ``parallel`` extra.

    Examples
    --------
    >>> with tk.options(threads=1):
    ...     tk.get_num_threads()
    1
    """
    settings = current_options()
    if engine is not None:
        if engine not in get_args(Engine):
            raise ValueError(f"engine must be one of {get_args(Engine)}, got {engine!r}")
        settings = settings._replace(engine=engine)
    if threads is not None:
        settings = settings._replace(threads=checked_thread_count(threads))
    if progress is not None:
        settings = settings._replace(progress=bool(progress))
    if workers is not None:
        workers = operator.index(workers)
        if workers != -1 and not 1 <= workers <= MAX_THREADS:
            raise ValueError(f"workers must be -1, or from 1 to {MAX_THREADS}, got {workers}")
        settings = settings._replace(workers=workers)
    token = _current.set(settings)
    try:
        yield
    finally:
        _current.reset(token)
