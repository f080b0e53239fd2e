"""How much memory the temporaries of one lane take, so that engines can size their blocks."""

from collections.abc import Callable, Iterable, Sequence

from tensorkit._core.caches import cached
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node

# What the temporaries of a block of lanes may take together. The driver's tables and the threads'
# scratch have about as much again, which keeps a call within 64 MiB.
TEMPORARY_BYTES = 16 << 20

# The nodes that a step reads, and those that it computes.
Step = tuple[Sequence[int], Sequence[int]]


def bytes_of(node: Node) -> int:
    return node.length * node.dtype.itemsize


def last_uses(steps: Sequence[Step], kept: Iterable[int]) -> list[list[int]]:
    """For each step, the nodes that no later one reads, apart from those that are `kept`."""
    last = {
        index: n for n, (sources, targets) in enumerate(steps) for index in (*sources, *targets)
    }
    expiring: list[list[int]] = [[] for _ in steps]
    for index in last.keys() - set(kept):
        expiring[last[index]].append(index)
    return expiring


def peak_bytes(steps: Sequence[Step], size: Callable[[int], int], kept: Iterable[int] = ()) -> int:
    """The most that the values of `steps` take at once, if each is freed after its last use."""
    held: dict[int, int] = {}
    now = peak = 0
    for (_, targets), expiring in zip(steps, last_uses(steps, kept), strict=True):
        for index in targets:
            held[index] = size(index)
            now += held[index]
        peak = max(peak, now)
        now -= sum(held.pop(index, 0) for index in expiring)
    return peak


@cached()
def in_numpy(graph: Graph) -> int:
    """About what the function needs for a lane in NumPy, which takes the steps as written."""
    nodes = graph.nodes
    steps = [(node.args, [index]) for index, node in enumerate(nodes) if node.op is not INPUT]
    return peak_bytes(steps, lambda index: bytes_of(nodes[index]), graph.outputs)
