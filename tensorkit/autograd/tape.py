"""The backward pass over the recorded operations, whose nodes are in `_kernels/tape.pyx`."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.caches import cached
from tensorkit._core.devices import is_array, on_gpu
from tensorkit._kernels.tape import Source, connect, nodes_behind, release, sweep
from tensorkit.autograd.absorbing import absorbing_if_needed
from tensorkit.autograd.layout import FEW_TO_FUSE, Index, Shape, new_total
from tensorkit.autograd.versions import fingerprint
from tensorkit.lanes.graph.primitives import LONGEST_SERIAL_DOT
from tensorkit.ops import reductions
from tensorkit.ops.elementwise import add


class SparseGradient(NamedTuple):
    """A gradient that is zero but for `values` at the index `key`, which repeats no element."""

    key: Index
    values: Array


# From the gradient of each result (None where it has none) to that of each input. It must not
# write to what it is given. It may leave a gradient in a broadcast shape or a wider dtype.
NodePullback: TypeAlias = Callable[[list[Array | None]], Sequence[Array | SparseGradient | None]]

_recording = ContextVar("tensorkit_recording", default=True)
is_recording = _recording.get

_MOST_SERIAL_TERMS = 128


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


def _may_share(array: Array, other: object) -> bool:
    is_alike = is_array(other) and on_gpu(array) == on_gpu(other)
    return is_alike and (array.base is other or np.may_share_memory(array, other))


@cached()
def _broadcast_axes(shape: Shape, stretched: Shape) -> tuple[int, ...]:
    sizes = (1,) * (len(stretched) - len(shape)) + shape
    return tuple(axis for axis, size in enumerate(sizes) if size == 1)


def summed(grad: Array, axes: tuple[int, ...]) -> Array:
    """Over `axes`. NumPy starts sooner, but adds rows one by one, so a long float32 sum drifts."""
    if type(grad) is np.ndarray and grad.size <= FEW_TO_FUSE and grad.itemsize > 2:
        if math.prod([grad.shape[axis] for axis in axes]) <= _MOST_SERIAL_TERMS:
            return cast(Array, np.add.reduce(grad, axes))
    return cast(Array, reductions.sum(grad, axes))


def _fit(source: Source, grad: Array) -> Array:
    """Sum `grad` over the axes that were broadcast, and give it the dtype of `source`."""
    if grad.shape != source.shape:
        grad = summed(grad, _broadcast_axes(source.shape, grad.shape)).reshape(source.shape)
    grad = np.asarray(grad) if isinstance(grad, np.generic) else grad
    return grad.astype(source.dtype, copy=False)


def _accumulate(
    source: Source, total: Array | None, grad: Array | SparseGradient, may_write: bool
) -> Array:
    """``total + grad``, in memory that nothing else refers to."""
    if not isinstance(grad, SparseGradient):
        return _fit(source, add(total, _fit(source, grad)))  # type: ignore[arg-type]
    if total is None:
        total = new_total(grad.values, source.shape)
        total[grad.key] = grad.values
    else:  # In place, or a loop over an array's rows would cost its size for each of them.
        total = total if may_write else total.copy()
        total[grad.key] += grad.values
    return total


connect(fingerprint, _may_share, _fit, _accumulate)


def _has_nan(grad: Array) -> bool:
    """A dot product is the quickest test, but a long one would wake the threads of BLAS."""
    is_short = grad.size <= LONGEST_SERIAL_DOT and type(grad) is np.ndarray
    witness = np.vdot(grad, grad) if is_short else grad.size and reductions.max(grad)
    return bool(witness != witness)


@np.errstate(all="ignore")
def leaf_gradients(root: Source, seed: Array, retain_graph: bool) -> dict[Source, Array]:
    """The gradient of each leaf behind `root`, whose own gradient is `seed`."""
    nodes = nodes_behind(root)
    grads = absorbing_if_needed(
        lambda: sweep(root, seed, nodes), lambda found: any(map(_has_nan, found.values()))
    )
    if not retain_graph:
        release(nodes)
    return grads
