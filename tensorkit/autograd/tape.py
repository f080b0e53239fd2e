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
from tensorkit._core.caches import cached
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

# A dot product is the quickest test for NaN, but a longer one would wake OpenBLAS's threads.
_LONGEST_SERIAL_DOT = 10_000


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
        self.dtype = value.dtype if value.dtype.isnative else native(value.dtype)
        self.node = node
        self.index = index
        self.leaf: Callable[[], Any] | None = None  # A weak reference.

    def fit(self, grad: Array) -> Array:
        """Sum `grad` over the axes that were broadcast, and give it the value's dtype."""
        if grad.shape != self.shape:
            grad = reductions.sum(grad, _broadcast_axes(self.shape, grad.ndim)).reshape(self.shape)
        if grad.dtype is self.dtype and self.shape:
            return grad
        grad = np.asarray(grad) if isinstance(grad, np.generic) else grad
        return grad.astype(self.dtype, copy=False)


@cached()
def _broadcast_axes(shape: tuple[int, ...], ndim: int) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate((1,) * (ndim - len(shape)) + shape) if size == 1)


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
    sources: list[Source | None] = [root]
    for source in sources:
        if source and (node := source.node) and node not in found:
            found.add(node)
            sources += node.inputs
    return sorted(found, key=attrgetter("time"))


def _sweep(root: Source, seed: Array, nodes: Sequence[TapeNode]) -> dict[Source, Array]:
    totals: dict[TapeNode | None, dict[Source, Array]] = defaultdict(dict)
    totals[root.node][root] = root.fit(seed)
    own: set[Source] = set()  # The others' totals may be arrays that a pullback also handed out.

    def add_sparse(source: Source, total: Array | None, part: SparseGradient) -> Array:
        """In place, or a loop over an array's rows would cost its size for each of them."""
        if total is None:
            total = new_total(part.values, source.shape)
        elif source not in own:
            total = total.copy()
        own.add(source)
        total[part.key] += part.values
        return total

    for node in reversed(nodes):
        pullback = node.checked_pullback()
        if node not in totals:
            continue
        grads: list[Array | None] = [None] * node.n_results
        for result, total in totals.pop(node).items():
            grads[result.index] = result.fit(total) if result in own else total
        for source, grad in zip(node.inputs, pullback(grads), strict=True):
            if source is None or grad is None:
                continue
            known = totals[source.node]
            if isinstance(grad, SparseGradient):
                known[source] = add_sparse(source, known.get(source), grad)
            elif source in known:
                known[source] = source.fit(add(known[source], source.fit(grad)))
                own.add(source)
            else:
                known[source] = source.fit(grad)
    return {leaf: leaf.fit(total) if leaf in own else total for leaf, total in totals[None].items()}


def _has_nan(grad: Array) -> bool:
    is_short = grad.size <= _LONGEST_SERIAL_DOT and type(grad) is np.ndarray
    witness = np.vdot(grad, grad) if is_short else grad.size and reductions.max(grad)
    return bool(witness != witness)


@np.errstate(all="ignore")
def leaf_gradients(root: Source, seed: Array, retain_graph: bool) -> dict[Source, Array]:
    """The gradient of each leaf behind `root`, whose own gradient is `seed`."""
    nodes = _nodes_behind(root)
    grads = _sweep(root, seed, nodes)
    if any(map(_has_nan, grads.values())):
        with absorbing_zeros():
            grads = _sweep(root, seed, nodes)
    if not retain_graph:
        for node in nodes:
            node.release()
    return grads
