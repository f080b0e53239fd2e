"""Steps that compare elements without sorting them all. NaN ranks above every number."""

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.graph.nodes import Node
from tensorkit.lanes.graph.primitives import TAKE, _primitive, accumulate


def _changes(x: Array) -> Array:
    """Where an element differs from the one before. A NaN does not differ from a NaN."""
    before, after = x[:, :-1], x[:, 1:]
    changes: Array = (before != after) & ((before == before) | (after == after))
    return changes


@_primitive(elementwise=True)
def WHERE_EQUAL(node: Node, a: Array, b: Array, x: Array, y: Array) -> Array:
    """All four are float32, or all float64. If it only replaces NaN, `params` says by what."""
    return np.where(a == b, x, y)


@_primitive()
def SELECT(node: Node, x: Array, ranks: Array) -> Array:
    """``np.sort(x)[ranks]``, with int64 ranks clipped to the range of `x`."""
    selected: Array = TAKE.batched(node, np.sort(x, axis=1), ranks)
    return selected


@_primitive()
def WINDOW_MIDDLES(node: Node, x: Array) -> Array:
    """The middle element of each sliding window of width `params` once it is sorted, or both.

    They are NaN if the window holds one.
    """
    width = node.params
    starts = np.arange(x.shape[1] - width + 1, like=x)
    ordered = np.sort(x[:, starts[:, None] + np.arange(width, like=x)], axis=2)
    middles, last = ordered[..., (width - 1) // 2 : width // 2 + 1], ordered[..., -1:]
    return np.where(last == last, middles, last).reshape(len(x), -1)


@_primitive()
def TOP(node: Node, x: Array) -> Array:
    """Where the largest elements are if `params`, else the smallest: best first, ties in order."""
    if not node.params:
        return np.argsort(x, axis=1, kind="stable")[:, : node.length]
    backwards = np.argsort(x[:, ::-1], axis=1, kind="stable")
    places: Array = x.shape[1] - 1 - backwards[:, ::-1][:, : node.length]
    return places


@_primitive()
def RANK(node: Node, x: Array) -> Array:
    """Ranks from 1, with ties settled by SciPy's method `params`."""
    order = np.argsort(x, axis=1, kind="stable")
    rows = np.arange(len(x), like=x)[:, None]
    ordered, ordinal = x[rows, order], np.arange(1, node.length + 1, like=x)
    edges = np.ones_like(x, bool, order="C", shape=(len(x), node.length + 1))
    edges[:, 1:-1] = _changes(ordered)
    lowest = accumulate(np.maximum, np.where(edges[:, :-1], ordinal, 0))
    ends = np.where(edges[:, 1:], ordinal, node.length)
    highest = accumulate(np.minimum, ends[:, ::-1])[:, ::-1]
    ranks = np.empty(x.shape, node.dtype, like=x)
    ranks[rows, order] = {
        "average": (lowest + highest) / 2,
        "min": lowest,
        "max": highest,
        "dense": np.cumsum(edges[:, :-1], axis=1),
        "ordinal": ordinal,
    }[node.params]
    return ranks


@_primitive()
def LONGEST_RUN(node: Node, x: Array) -> Array:
    """The last position and the length of the first longest run in the sorted `x`."""
    positions = np.arange(x.shape[1], like=x)
    starts = np.zeros(x.shape, np.int64, like=x)
    starts[:, 1:] = _changes(x) * positions[1:]
    lengths = positions + 1 - accumulate(np.maximum, starts)
    return np.stack([lengths.argmax(axis=1), lengths.max(axis=1)], axis=1)


@_primitive()
def PARTITION(node: Node, x: Array) -> Array:
    """``np.partition`` at the ranks `params`. Only NumPy knows the order between them."""
    return np.partition(x, node.params, axis=1)
