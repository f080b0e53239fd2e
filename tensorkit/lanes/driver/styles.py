"""The ways to trace a function, and which of them a call uses next."""

from enum import Enum, auto


class Style(Enum):
    PLAIN = auto()  # Call it on stand-ins. Loops are unrolled, and each path is a trace.
    IMPATIENT = auto()  # Likewise, but give up at a long loop or after a few branches.
    MERGED = auto()  # Interpret its source, with branches merged and loops kept.
    CAREFUL = auto()  # Likewise, to learn which lanes meet errors, and why others fail.
