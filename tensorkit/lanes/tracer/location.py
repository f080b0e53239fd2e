"""Which line of the user's code a trace has reached."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorkit.lanes.graph.float_errors import PACKAGE
from tensorkit.lanes.tracer.control import Place
from tensorkit.lanes.tracer.trace import current_trace

_STANDARD_LIBRARY = str(Path(os.__file__).parent)


def located(what: str, places: Sequence[Place]) -> str:
    """Say that the function does `what`, at the innermost of `places` that is the user's own."""
    outside = [place for place in places if not place[0].startswith(PACKAGE)]
    own = [
        (file, line)
        for file, line in outside
        if "site-packages" not in file and not file.startswith(_STANDARD_LIBRARY)
    ] or outside
    return f"{own[-1][0]}:{own[-1][1]}: {what}" if own else f"the function {what}"


def current_places() -> list[Place]:
    """The calls that are under way inside the trace, outermost first."""
    if control := current_trace().control:
        return list(control.places)
    places = []
    frame: Any = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") != "tensorkit.lanes.tracer.recording":
        places.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return places[::-1]
