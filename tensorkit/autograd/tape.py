"""The graph of recorded operations, and the backward pass over it. It knows only arrays."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorkit._core.arrays import Array, native
from tensorkit.autograd.absorbing import absorbing_zeros
from tensorkit.autograd.layout import new_total
from tensorkit.autograd.versions import Saved
from tensorkit.ops import reductions
from tensorkit.ops.elementwise import add


class SparseGradient(NamedTuple):
    """A gradient that is zero but for `values` at the index `key`, which repeats no element."""

    key: Any
    values: Array


# From the gradient of each result (None where it has none) to that of each input. It must not
# write to what it is given. It may leave a gradient in a broadcast shape or a wider dtype.
NodePullback: TypeAlias = Callable[[list[Array | None]], Sequence[Array | SparseGradient | None]]

_recording = ContextVar("tensorkit_recording", default=True)
is_recording = _recording.get

_clock = itertools.count()


@contextmanager
def no_grad() -> Iterator[None]:
    """Record no gradients inside a ``with`` block, for the current thread or task.

    Results then do not require a gradient, and Tensors that do may be written in place or handed
    to NumPy. It nests, and also works as a decorator.

    Examples
    --------
    >>> w = tk.ones(2, requires_grad=True)
    >>> with tk.no_grad():
    ...     w -= 0.5
    >>> w
    Tensor([0.5, 0.5], requires_grad=True)
    """
    token = _recording.set(False)
    try:
        yield
    finally:
        _recording.reset(token)


class Source:
    """Where a value's gradient goes: to result `index` of `node`, or with no node, to a leaf."""

    __slots__ = ("dtype", "index", "leaf", "node", "shape")

    def __init__(self, value: Array, node: "TapeNode | None" = None, index: int = 0) -> None:
        self.shape = value.shape
        self.dtype = native(value.dtype)
        self.node = node
        self.index = index
        self.leaf: Callable[[], Any] | None = None  # A weak reference.

    def fit(self, grad: Array) -> Array:
        """Sum `grad` over the axes that were broadcast, and give it the value's dtype."""
        if grad.shape != self.shape:
            added = grad.ndim - len(self.shape)
            stretched = (added + axis for axis, size in enumerate(self.shape) if size == 1)
            grad = reductions.sum(grad, axis=(*range(added), *stretched)).reshape(self.shape)
        if isinstance(grad, np.generic):
            grad = np.asarray(grad)
        return grad.astype(self.dtype, copy=False)


class TapeNode:
    """One recorded call. It refers only to earlier nodes, so a graph has no cycles."""

    __slots__ = ("inputs", "n_results", "name", "pullback", "saved", "time")

    def __init__(
        self,
        name: str,
        inputs: Sequence[Source | None],
        n_results: int,
        pullback: NodePullback,
        saved: Sequence[Saved],
    ) -> None:
        self.name = name
        self.inputs = inputs
        self.n_results = n_results
        self.pullback: NodePullback | None = pullback
        self.saved = saved
        self.time = next(_clock)

    def checked_pullback(self) -> NodePullback:
        if self.pullback is None:
            raise RuntimeError(
                f"the values that {self.name} saved were freed by an earlier backward(); "
                "call that one with retain_graph=True"
            )
        for saved in self.saved:
            if saved.has_changed():
                raise RuntimeError(
                    f"the {saved} that {self.name} saved for its gradient was overwritten before "
                    "backward(); write to a copy, or write afterwards"
                )
        return self.pullback

    def release(self) -> None:
        """Free the saved arrays. A node with none, such as a transpose, stays usable."""
        if self.saved:
            self.pullback, self.saved, self.inputs = None, (), ()


def _nodes_behind(root: Source) -> list[TapeNode]:
    """Oldest first."""
    found: set[TapeNode] = set()
    stack: list[Source | None] = [root]
    while stack:
        source = stack.pop()
        if source and source.node and source.node not in found:
            found.add(source.node)
            stack += source.node.inputs
    return sorted(found, key=attrgetter("time"))


class _Total:
    """The sum of the gradients that have reached one source."""

    __slots__ = ("array", "is_own", "source")

    def __init__(self, source: Source) -> None:
        self.source = source
        self.array: Any = None
        self.is_own = False  # Else a pullback may have handed the same array to another source.

    def add(self, grad: Array | SparseGradient) -> None:
        if isinstance(grad, SparseGradient):
            self._add_part(grad)
        elif self.array is None:
            self.array = self.source.fit(grad)
        else:
            self.array = self.source.fit(add(self.array, self.source.fit(grad)))
            self.is_own = True

    def _add_part(self, part: SparseGradient) -> None:
        """In place, or a loop over an array's rows would cost its size for each of them."""
        if self.array is None:
            self.array = new_total(part.values, self.source.shape)
            self.array[part.key] = part.values
        else:
            self.array = self.array if self.is_own else self.array.copy()
            self.array[part.key] += part.values
        self.is_own = True

    def result(self) -> Array:
        return self.source.fit(self.array)


def _sweep(root: Source, seed: Array, nodes: Sequence[TapeNode]) -> dict[Source, Array]:
    waiting: dict[TapeNode | None, dict[Source, _Total]] = defaultdict(dict)

    def deliver(source: Source, grad: Array | SparseGradient) -> None:
        totals = waiting[source.node]
        if source not in totals:
            totals[source] = _Total(source)
        totals[source].add(grad)

    deliver(root, seed)
    for node in reversed(nodes):
        pullback = node.checked_pullback()
        if node not in waiting:
            continue
        grads: list[Array | None] = [None] * node.n_results
        for result, total in waiting.pop(node).items():
            grads[result.index] = total.result()
        for source, grad in zip(node.inputs, pullback(grads), strict=True):
            if source and grad is not None:
                deliver(source, grad)
    return {leaf: total.result() for leaf, total in waiting[None].items()}


def _has_nan(grad: Array) -> bool:
    return bool(grad.size and np.isnan(reductions.max(grad)))


def leaf_gradients(root: Source, seed: Array, retain_graph: bool) -> dict[Source, Array]:
    """The gradient of each leaf behind `root`, whose own gradient is `seed`."""
    nodes = _nodes_behind(root)
    with no_grad(), np.errstate(all="ignore"):
        grads = _sweep(root, seed, nodes)
        if any(map(_has_nan, grads.values())):
            with absorbing_zeros():
                grads = _sweep(root, seed, nodes)
    if not retain_graph:
        for node in nodes:
            node.release()
    return grads
