"""What the tracer knows of control flow, when branches are merged and loops stay loops.

`lanes.flow` does the merging. Every lane then runs both arms of a branch, and `mask` tells which
lanes really are on the path that is being traced. Guards, warnings and writes hold only for those.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.graph import float_errors
from tensorkit.lanes.graph import primitives as steps
from tensorkit.lanes.graph.nodes import Graph, Node

if TYPE_CHECKING:
    from tensorkit.lanes.tracer.trace import Trace, Value

Place = tuple[str, int]

_MOVES = {steps.WHERE, steps.SLICE, steps.CONCATENATE, steps.TAKE, steps.COMPRESS, steps.SORT}
# These often sit behind an `if` that excludes bad operands, so they are shielded even in a trace
# that is not `careful`.
_OFTEN_GUARDED = {np.divide, np.floor_divide, np.remainder, np.sqrt, np.log, np.log2, np.log10}


@dataclass(eq=False)
class Control:
    """The state of a trace whose branches are merged.

    A `careful` trace gives lanes outside the mask harmless operands in every step, and explains its
    guards. That doubles its cost, so one is made only when a run has met a floating-point error, or
    for `explain`. `evaluate` gives the output of a graph for one lane of each operand.
    """

    careful: bool
    evaluate: Callable[[Graph, Sequence[Array]], Array]
    mask: "Value | None" = None  # None stands for every lane.
    assumed: dict[int, bool] = field(default_factory=dict)  # Flags that this path has tested.
    # For each flag that fails lanes, the masks that it has been checked under, and their guards.
    required: dict[int, list[tuple["Value | None", "Value"]]] = field(default_factory=dict)
    loops: int = 0  # How many bodies of loops are being traced.
    has_loops: bool = False
    has_masks: bool = False
    # How many more flags the current call may ask about. Each repeats the call for both answers.
    splits_left: int = 0
    journal: list[tuple[Any, Any]] = field(default_factory=list)  # Old states, to undo writes.
    places: list[Place] = field(default_factory=list)  # The calls under way, outermost first.
    failures: list[tuple["Value", str]] = field(default_factory=list)  # Failing lanes, and why.
    last_failure: tuple[str, Sequence[Place]] = ("", ())

    def shielded(self, trace: "Trace", node: Node) -> Node:
        """`node`, on harmless operands in the lanes outside the mask if it may meet an error."""
        assert self.mask is not None
        if node.op is steps.UFUNC:
            is_suspect = self.careful or node.params[0] in _OFTEN_GUARDED
            is_exposed = node.dtype.kind != "b" and is_suspect
        else:
            moves = node.op in _MOVES or (node.op is steps.PUT and not node.params)
            is_arithmetic = node.op is steps.CAST or node.dtype.kind in "fc"
            is_exposed = self.careful and is_arithmetic and not moves
        if not is_exposed or node.quiet == float_errors.ALL or node.op is steps.PICK:
            return node
        args = list(node.args)
        for position, index in enumerate(args):
            arg = trace.nodes[index]
            is_number = arg.dtype.kind in "fc" or (arg.dtype.kind != "b" and node.op is steps.UFUNC)
            is_divisor = position == len(args) - 1 and index not in trace.constants
            if is_number and (self.careful or is_divisor):
                # Arithmetic on a NaN raises no error, but its conversion does.
                harmless = np.nan if arg.dtype.kind in "fc" and node.op is not steps.CAST else 1
                mask, filler = trace.index_of(self.mask), trace.index_of_number(harmless, arg.dtype)
                choice = Node(steps.WHERE, (mask, index, filler), None, arg.dtype, arg.length)
                args[position] = trace.add(choice).index
        return node._replace(args=tuple(args))
