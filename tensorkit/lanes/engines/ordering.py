"""The instructions that put lanes in order."""

from tensorkit._kernels.lanes import sort_param
from tensorkit.lanes import float_errors, primitives
from tensorkit.lanes.engines.assembler import Assembler, Place
from tensorkit.lanes.engines.instructions import instruction
from tensorkit.lanes.graph import Node


def _in_program_order(asm: Assembler, place: Place) -> Place:
    return asm.copied(place) if asm.across else place


@instruction(primitives.SORT, order=lambda node, x: False)
def _sort(asm: Assembler, node: Node, x: Place) -> Place:
    name, param = f"sort_{x.dtype.itemsize}", sort_param(x.dtype, False)
    ordered = asm.call(name, asm.copied(x, across=False), param=param, quiet=float_errors.ALL)
    return _in_program_order(asm, ordered)


@instruction(primitives.ARGSORT, order=lambda node, x: False)
def _argsort(asm: Assembler, node: Node, x: Place) -> Place:
    name, param = f"argsort_{x.dtype.itemsize}", sort_param(x.dtype, node.params == "stable")
    order, keys = asm.new(node.dtype, node.length, across=False), asm.copied(x, across=False)
    return _in_program_order(asm, asm.call(name, order, keys, param=param, quiet=float_errors.ALL))
