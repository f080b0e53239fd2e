"""One trace and one program for lanes of many lengths, so that a new shape costs little.

A program that is made for chunks of some length takes any shorter one too. So a lane is run as
the only chunk of a program that was traced at the next power of two. That is right only for a
function whose steps and constants are the same for every length, as the tests check of each.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.caches import cached
from tensorkit._core.options import current_options
from tensorkit.lanes.engines.execute import PlannedRun, pruned
from tensorkit.lanes.engines.instructions import with_borrowed_loops
from tensorkit.lanes.engines.tiling import choose_tiling
from tensorkit.lanes.graph.decisions import exact_where_deciding
from tensorkit.lanes.graph.float_errors import FloatErrors
from tensorkit.lanes.graph.nodes import Graph

_F = TypeVar("_F", bound=Callable[..., object])

# Short lanes have few lengths, and programs that are tuned to each. A large array repays a trace of
# its own, with which long lanes can be cut up for the cache and the threads.
_SHORTEST, _LONGEST, _MOST_ELEMENTS = 33, 1 << 16, 1 << 18

functions: set[Callable[..., object]] = set()


def for_any_length(func: _F) -> _F:
    """Declare that the trace of `func` does not depend on the one length of its lanes."""
    functions.add(func)
    return func


def traced_length(func: Callable[..., object], a: Array, axis: int) -> int:
    """The length at which to trace `func` for the lanes of `a`, or 0 for their own."""
    suits = _SHORTEST <= a.shape[axis] <= _LONGEST and 0 < a.size <= _MOST_ELEMENTS
    if not (suits and func in functions) or current_options().engine == "batched":
        return 0
    return 1 << int(a.shape[axis] - 1).bit_length()


@cached()
def _prepared(graph: Graph) -> tuple[Graph, list[int]]:
    graph, used = pruned(graph)
    return with_borrowed_loops(exact_where_deciding(graph)), used


def plan(graph: Graph, traced: int, operands: Sequence[Array], outs: Sequence[Array]) -> PlannedRun:
    """`execute.plan` for a graph that fuses, and was `traced` at a length that may be greater."""
    graph, used = _prepared(graph)
    tiling = choose_tiling(graph, [*[operands[i] for i in used], *outs], traced)
    chunks = np.array([0, operands[0].shape[-1]])

    def run(operands: Sequence[Array], outs: Sequence[Array]) -> FloatErrors:
        errors = FloatErrors()
        tiling.run([operands[i] for i in used], outs, errors, chunks)
        return errors

    return run
