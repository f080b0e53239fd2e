"""Describe a call over pieces, in place of making it.

Each entry point prepares its pieces in its own way, so the call is begun for real. It is cut short
where it would start to apply the function.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from tensorkit._core.warning_filters import filtering
from tensorkit.lanes.driver.rounds import Round
from tensorkit.lanes.engines.execute import pruned
from tensorkit.lanes.plan import ENGINES, Plan


class _Described(BaseException):
    """Not an `Exception`, so that it passes the handlers of pandas and of the caller."""


@dataclass
class Rehearsal:
    count: int = 0
    looped: int = 0
    engines: set[str] = field(default_factory=set)
    refused: str = ""
    unfused: str = ""
    program: str = ""

    def note(self, round_: Round) -> None:
        for engine, count in round_.lanes_by_engine():
            if engine == "loop":
                self.looped += count
            elif count:
                self.engines.add(engine)
        self.refused, self.unfused = self.refused or round_.reason, self.unfused or round_.unfused
        if round_.first and not self.program:
            self.program = str(pruned(round_.first.graph)[0])

    def refuse(self, reason: str) -> NoReturn:
        self.looped, self.refused = self.count, reason
        self.end()

    def end(self) -> NoReturn:
        raise _Described

    def plan(self) -> Plan:
        traced = max(self.engines, key=ENGINES.index, default="fused")
        looped = min(self.looped, self.count)
        lanes = dict.fromkeys(ENGINES, 0) | {traced: self.count - looped, "loop": looped}
        return Plan("loop" if looped else traced, lanes, self.refused or self.unfused, self.program)


current: ContextVar[Rehearsal | None] = ContextVar("rehearsal", default=None)


def explain(make_call: Callable[[], object]) -> Plan:
    token = current.set(rehearsal := Rehearsal())
    try:
        with np.errstate(all="ignore"), filtering("ignore"):
            make_call()
    except _Described:
        return rehearsal.plan()
    finally:
        current.reset(token)
    raise TypeError(
        "explain needs at least one array, or else a function that calls map_windows, map_groups, "
        "generic_filter, a vectorized function or pandas with engine=tk, on data in memory"
    )
