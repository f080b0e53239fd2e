"""The record of a lane function: a list of primitive steps on flat, fixed-length vectors.

A scalar is a vector of length 1, and a matrix is its elements in C order; shapes are the tracer's
business. A graph holds no data, so it can key a cache that never goes stale.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorkit._core.arrays import DType


@dataclass(frozen=True, eq=False)
class Primitive:
    """A kind of step. ``batched(node, *blocks)`` is its definition, in NumPy.

    A block has one row per lane, or a single row that every lane shares.
    """

    name: str
    batched: Callable[..., Any]
    elementwise: bool = False


class Node(NamedTuple):
    op: Primitive
    args: tuple[int, ...]  # Positions of earlier nodes.
    params: Any
    dtype: DType
    length: int
    quiet: int = 0  # The floating-point errors to ignore, as a mask of `float_errors.BITS`.
    exact: bool = False  # Whether it must take its exact form, not its fast one; see `decisions`.

    @property
    def name(self) -> str:
        """The name that NumPy would give this step in a warning."""
        detail = self.params[0] if isinstance(self.params, tuple) else self.params
        return getattr(detail, "__name__", None) or self.op.name


# Operand number `params`: a lane of an array, or a constant.
INPUT = Primitive("input", NotImplemented)


class Graph:
    """Nodes in order of evaluation, and the positions of those that are wanted."""

    __slots__ = ("_hash", "nodes", "outputs")

    def __init__(self, nodes: Iterable[Node], outputs: Iterable[int]) -> None:
        self.nodes = tuple(nodes)
        self.outputs = tuple(outputs)
        self._hash = hash((self.nodes, self.outputs))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Graph) and self.nodes == other.nodes and self.outputs == other.outputs
        )

    def __str__(self) -> str:
        lines = []
        for index, node in enumerate(self.nodes):
            operands = [f"%{arg}" for arg in node.args]
            if node.params is not None and node.name == node.op.name:
                operands.append(str(node.params))
            kind = f"{node.dtype}[{node.length}]"
            lines.append(f"%{index}: {kind} = {node.name}({', '.join(operands)})")
        return "\n".join([*lines, f"return {', '.join(f'%{i}' for i in self.outputs)}"])

    def ancestors(
        self, outputs: Sequence[int], known: Callable[[int], bool] = lambda index: False
    ) -> set[int]:
        """`outputs` and the nodes that they are computed from, back to those that are `known`."""
        needed = set(outputs)
        for index in range(max(needed, default=-1), -1, -1):
            if index in needed and not known(index):
                needed.update(self.nodes[index].args)
        return needed

    def extract(
        self, outputs: Sequence[int], known: Callable[[int], bool] = lambda index: False
    ) -> tuple["Graph", list[int]]:
        """The graph that computes `outputs` from the inputs and from nodes that are `known`.

        Also returns the nodes of this graph that are its operands, in order.
        """
        needed = self.ancestors(outputs, known)
        nodes: list[Node] = []
        sources: list[int] = []
        position = {index: new for new, index in enumerate(sorted(needed))}
        for index in position:
            node = self.nodes[index]
            if node.op is INPUT or known(index):
                nodes.append(Node(INPUT, (), len(sources), node.dtype, node.length))
                sources.append(index)
            else:
                nodes.append(node._replace(args=tuple(position[arg] for arg in node.args)))
        return Graph(nodes, (position[index] for index in outputs)), sources
