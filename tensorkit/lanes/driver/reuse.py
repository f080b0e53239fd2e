"""Recent traces, each used again only by a call that would make the very same.

A trace is determined by the lanes' dtypes and lengths, by what the function reads from outside, by
a few settings, and by the branches that the traced lane takes. All four are checked on every call.
"""

from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.caches import cached
from tensorkit.lanes.engines.execute import execute
from tensorkit.lanes.graph.nodes import Graph
from tensorkit.lanes.tracer.reads import MOST_BYTES, Entry, Reads, read_again
from tensorkit.lanes.tracer.recording import Recording

_MOST_KEYS = 32
TRACES_PER_KEY = 4


class Kept(NamedTuple):
    recording: Recording
    entries: list[Entry]
    settings: tuple[tuple[Callable[[], object], object], ...]
    guard: Graph | None

    def captured(self, root: tuple[object, ...]) -> list[object] | None:
        """The objects that the function would read now, unless they or the settings differ."""
        for getter, state in self.settings:
            if getter() != state:
                return None
        return read_again(self.entries, root)

    def bound_to(self, captured: list[object]) -> Recording:
        """The recording for the objects of this call. A kept one has their numbers."""
        if not self.recording.counts:
            return self.recording
        counts = [count._replace(owner=captured[count.owner]) for count in self.recording.counts]
        return replace(self.recording, counts=counts)

    def holds_for(self, lanes: list[Array]) -> bool:
        """Whether one lane of each array takes the branches of this trace."""
        assert self.guard is not None
        holds = np.empty((1, 1), bool)
        execute(self.guard, [*[lane[None] for lane in lanes], *self.recording.constants], [holds])
        return bool(holds[0, 0])


@cached(_MOST_KEYS)
def recent_traces(key: Hashable) -> deque[Kept]:
    """The latest traces under a key, newest first. The key need not tell functions apart."""
    return deque(maxlen=TRACES_PER_KEY)


def keep(traces: deque[Kept], recording: Recording, reads: Reads) -> bool:
    """Add a trace to the recent ones, if it is small and all that it depends on is known."""
    is_small = sum([constant.nbytes for constant in recording.constants]) <= MOST_BYTES
    if recording.settings is None or not (is_small and reads.is_exact()):
        return False
    graph = recording.graph
    # A constant may be a view of something large.
    constants = [constant.copy() for constant in recording.constants]
    counts = [count._replace(owner=reads.number_of(count.owner)) for count in recording.counts]
    own = replace(recording, constants=constants, counts=counts)
    guard = Graph(graph.nodes, graph.outputs[-1:]) if recording.guarded else None
    traces.appendleft(Kept(own, reads.entries, tuple(recording.settings.items()), guard))
    return True
