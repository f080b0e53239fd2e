"""The fused form of a loop: its body, between the instructions that make the machine repeat it."""

from collections.abc import Sequence

import numpy as np

from tensorkit._core.caches import cached
from tensorkit.lanes.engines.assembler import Assembler, Buffer, Place, RoutineCall
from tensorkit.lanes.engines.instructions import has_instruction, instruction
from tensorkit.lanes.engines.steps import lower_steps
from tensorkit.lanes.graph.loops import FINAL, LOOP
from tensorkit.lanes.graph.nodes import INPUT, Graph, Node


@cached()
def _fuses(body: Graph) -> bool:
    return all(step.op is INPUT or has_instruction(body, step) for step in body.nodes)


@instruction(FINAL, exists=lambda node, loop: _fuses(loop.params.body))
def _final(asm: Assembler, node: Node, carried: list[Place]) -> Place:
    number: int = node.params
    return carried[number]


@instruction(
    LOOP, exists=lambda node, *operands: _fuses(node.params.body), order=lambda *nodes: True
)
def _loop(asm: Assembler, node: Node, *operands: Place) -> list[Place]:
    body, most = node.params
    asm.shared = True
    counter = asm.new(np.dtype(np.int64), 1)
    asm.shared = False
    carried = [asm.copied(first) for first in operands[: len(body.outputs)]]
    inputs = [counter, *carried, *operands[len(carried) :]]
    asm.call("loop_enter", counter, carried[0], param=-1 if most is None else most)

    start = len(asm.calls)
    places = lower_steps(asm, body, lambda index, step, readers: inputs[step.params])
    asm.shared = False
    _hand_on(asm, carried, [places[index] for index in body.outputs])
    lasting = {place.buffer: place for place in inputs}
    asm.calls[start:] = _without_copies(asm.calls[start:], set(lasting))

    for buffer, place in lasting.items():
        if buffer.operand < 0:
            asm.call(f"loop_keep_{buffer.itemsize}", Place(buffer, place.dtype, buffer.extent))
    can_swap = all(buffer.operand < 0 or buffer.shared for buffer in lasting)
    asm.call("loop_repeat", counter, carried[0], param=can_swap)
    return carried


def _hand_on(asm: Assembler, carried: Sequence[Place], following: Sequence[Place]) -> None:
    """Copy each of the `following` values to where it is carried, as if all at once."""
    homes = {place.buffer for place in carried}
    moves = [(home, new) for home, new in zip(carried, following, strict=True) if home != new]
    moves = [(home, asm.copied(new) if new.buffer in homes else new) for home, new in moves]
    for home, new in moves:
        asm.copy(home, new)


def _without_copies(calls: list[RoutineCall], lasting: set[Buffer]) -> list[RoutineCall]:
    """Compute values where they would be copied to. An array is then written in place."""
    uses: dict[Buffer, list[int]] = {}
    for position, call in enumerate(calls):
        for place in call.places:
            uses.setdefault(place.buffer, []).append(position)
    for position in reversed(range(len(calls))):
        if not _copies_whole(calls[position]):
            continue
        target, source = (place.buffer for place in calls[position].places)
        if source in lasting or source is target or uses[source][-1] != position:
            continue
        first = uses[source][0]
        is_free = not any(first < use < position for use in uses[target])
        if is_free and (first not in uses[target] or _can_update(calls[first], target)):
            for use in set(uses[source]):
                places = [
                    p._replace(buffer=target) if p.buffer is source else p
                    for p in calls[use].places
                ]
                calls[use] = calls[use]._replace(places=places)
            uses[target] = sorted(uses[target] + uses.pop(source))
    return [
        call for call in calls if not (_copies_whole(call) and call.places[0] == call.places[1])
    ]


def _copies_whole(call: RoutineCall) -> bool:
    if not call.routine.name.startswith("copy_"):
        return False
    target, source = call.places
    return target.buffer.layout == source.buffer.layout and target.is_whole and source.is_whole


def _can_update(call: RoutineCall, buffer: Buffer) -> bool:
    """Whether `call` can write its result over `buffer`, which it reads."""
    own = [call.places[0], *(place for place in call.places if place.buffer is buffer)]
    return call.routine.lengths.startswith("e") and all(place.is_whole for place in own)
