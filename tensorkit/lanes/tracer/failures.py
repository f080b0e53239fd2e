"""Exceptions that end a trace or its run, but are not a refusal.

Most are errors that the function would raise anyway, and the loop then raises them from the right
lane. Two kinds would be lost that way: one from a signal handler, and a bug of tensorkit's.
"""

import inspect
import logging
import os
import signal
from functools import partial
from traceback import walk_tb
from types import CodeType, FrameType

from tensorkit.lanes.graph.float_errors import PACKAGE
from tensorkit.lanes.tracer.trace import Untraceable

_RULES_AND_ENGINES = tuple(os.path.join(PACKAGE, "lanes", name) for name in ("rules", "engines"))


def raise_if_from_signal(error: Exception) -> None:
    """Call this before dropping `error`: a signal handler can raise any type, on any line."""
    if isinstance(error, Untraceable):
        return
    frames = [frame for frame, _ in walk_tb(error.__traceback__)][1:]
    if not frames:
        return
    # A handler may have removed itself or deleted its arguments, so look for both signs.
    installed = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    if any(frame.f_code in installed or _was_given_its_caller(frame) for frame in frames):
        raise error


def _code_of(handler: object) -> CodeType | None:
    if isinstance(handler, partial):
        return _code_of(handler.func)
    if not callable(handler):
        return None
    return getattr(handler if inspect.isroutine(handler) else handler.__call__, "__code__", None)


def _was_given_its_caller(frame: FrameType) -> bool:
    """Python passes a signal handler the frame that it interrupts."""
    names, rest, _, values = inspect.getargvalues(frame)
    further = values.get(rest or "")
    arguments = [*map(values.get, names), *(further if type(further) is tuple else ())]
    return frame.f_back is not None and any(item is frame.f_back for item in arguments)


def describe_bug(error: Exception) -> str:
    """Where a rule or an engine raised `error`, which is a bug unless NumPy raises it too."""
    if isinstance(error, Untraceable | MemoryError):
        return ""
    places = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    ours = [f"{file}:{line}" for file, line in places if file.startswith(_RULES_AND_ENGINES)]
    return f"{' > '.join(ours)} raised {error!r}" if ours else ""


def log_bug(description: str) -> None:
    """The loop has given the right answer, so users are not warned. The tests watch this log."""
    logging.getLogger("tensorkit").debug("the loop took over because %s", description)
