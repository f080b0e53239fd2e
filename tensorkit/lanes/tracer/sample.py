"""The values of a graph for the lane that is being traced, computed when a branch asks for them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array, behaved
from tensorkit.lanes.graph.nodes import INPUT, Node

# Values up to `_SMALL_BYTES` are all kept for later branches. Of larger ones, only the newest that
# fit in `_KEPT_BYTES` are kept, and an older one is computed again.
_SMALL_BYTES = 512
_KEPT_BYTES = 8 << 20


class Sample:
    """`nodes` and `operands` are those of a trace, which goes on adding to them."""

    def __init__(self, nodes: Sequence[Node], operands: Sequence[Array]) -> None:
        self._nodes = nodes
        self._operands = operands
        self._blocks: dict[int, Any] = {}
        self._large: dict[int, int] = {}  # Their sizes, oldest first.
        self._large_bytes = 0

    def block(self, wanted: int) -> Any:
        """The value of a node, as a block of one lane."""
        nodes, blocks = self._nodes, self._blocks
        missing, readers = self._missing(wanted)
        for index in missing:
            node = nodes[index]
            if node.op is INPUT:
                blocks[index] = behaved(self._operands[node.params])[None]
                continue
            self._keep(index, node.op.batched(node, *[blocks[arg] for arg in node.args]))
            for arg in node.args:
                readers[arg] -= 1
            if self._large_bytes > _KEPT_BYTES:
                self._forget(readers)
        return blocks[wanted]

    def _missing(self, wanted: int) -> tuple[list[int], Counter[int]]:
        """The nodes to compute, in order, and how often each node will be read."""
        missing, readers, stack = [], Counter({wanted: 1}), [wanted]
        while stack:
            if (index := stack.pop()) not in self._blocks:
                missing.append(index)
                for arg in self._nodes[index].args:
                    if arg not in readers:
                        stack.append(arg)
                    readers[arg] += 1
        return sorted(missing), readers

    def _keep(self, index: int, block: Any) -> None:
        is_array = isinstance(block, np.ndarray)  # A batched call gives several.
        size = block.nbytes if is_array else sum(each.nbytes for each in block)
        if is_array and isinstance(block.base, np.ndarray):  # A view keeps its base alive.
            if size <= _SMALL_BYTES < block.base.nbytes:
                block = block.copy()
            elif self._nodes[self._nodes[index].args[0]].op is not INPUT:
                size = max(size, block.base.nbytes)
        self._blocks[index] = block
        if size > _SMALL_BYTES:
            self._large[index] = size
            self._large_bytes += size

    def _forget(self, readers: Counter[int]) -> None:
        """Drop old values, down to half the limit so that this is seldom needed."""
        for index in [index for index in self._large if not readers[index]][:-1]:
            if self._large_bytes <= _KEPT_BYTES // 2:
                return
            self._large_bytes -= self._large.pop(index)
            del self._blocks[index]
