"""The ways to trace a function, and which of them a call uses next."""

import dis
from enum import Enum, auto
from functools import partial
from types import CodeType, FunctionType, MethodType

from tensorkit._core.caches import cached


class Style(Enum):
    PLAIN = auto()  # Call it on stand-ins. Loops are unrolled, and each path is a trace.
    IMPATIENT = auto()  # Likewise, but give up at a long loop or after a few branches.
    MERGED = auto()  # Interpret its source, with branches merged and loops kept.
    CAREFUL = auto()  # Likewise, to learn which lanes meet errors, and why others fail.


_REPEATS = bytes(code for name, code in dis.opmap.items() if "JUMP_BACKWARD" in name)


def count_loops(func: object) -> int:
    """About how many loops a function's own code has, without tracing it."""
    if type(func) is partial:
        return count_loops(func.func)
    if type(func) is MethodType:
        return count_loops(func.__func__)
    return _loops_in(func.__code__) if type(func) is FunctionType else 0


@cached()
def _loops_in(code: CodeType) -> int:
    opcodes = code.co_code[::2]
    own = opcodes.count(dis.opmap["FOR_ITER"]) or min(sum(map(opcodes.count, _REPEATS)), 1)
    return own + sum(_loops_in(item) for item in code.co_consts if type(item) is CodeType)
