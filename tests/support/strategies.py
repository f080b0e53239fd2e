"""Hypothesis strategies for shapes, axes, and arrays as users hold them."""

import math
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from support import DTYPES, LAYOUTS

FLOATS = ["f4", "f8", "f2"]
INTEGERS = [dtype for dtype in DTYPES if dtype[0] in "iu"]
ANY_DTYPE = ["f8", "f4"] * 3 + DTYPES  # Floats have the most kernels.

SMALL_SIZES = [3, 1, 2, 4, 5, 7]
# Around vectors, tiles, the leaves of a pairwise sum, and the longest sorting network.
EDGE_SIZES = [8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 257, 513, 1025, 2048, 2049]
STREAMED_SIZES = [8193, 32_769, 65_536, 70_001, 140_003]


def one_of(*values):
    return st.sampled_from(values)


def sizes(most, empty=True):
    choices = [size for size in SMALL_SIZES * 2 + EDGE_SIZES + STREAMED_SIZES if size <= most]
    return st.sampled_from(choices + [0] * empty)


@st.composite
def shapes(draw, ranks=(2, 1, 2, 3, 4), most=300_000, empty=True):
    """Of at most `most` elements."""
    shape = []
    for _ in range(draw(st.sampled_from(ranks))):
        shape.append(draw(sizes(most // math.prod(filter(None, shape)), empty)))
    return tuple(draw(st.permutations(shape)))


@st.composite
def few_lanes(draw, empty=True):
    """A shape and an axis, for a reference that loops over the lanes."""
    outer = draw(shapes((1, 0, 1, 2), most=130, empty=empty))
    length = draw(sizes(200_000 // max(math.prod(outer), 1), empty))
    axis = draw(st.sampled_from(range(len(outer) + 1)))
    return (*outer[:axis], length, *outer[axis:]), axis


def single_axes(ndim):
    return st.sampled_from(range(-ndim, ndim))


def single_axes_or_all(ndim):
    return one_of(*range(-ndim, ndim), None)


def any_axes(ndim):
    several = st.lists(st.sampled_from(range(ndim)), min_size=1, unique=True).map(tuple)
    return single_axes_or_all(ndim) | several


def broadcasting_to(shape, keep=()):
    """`shape` with some sizes made 1, but not those of the axes `keep`."""
    kept = {axis % len(shape) for axis in keep}
    return st.tuples(*(one_of(n, n, n if i in kept else 1) for i, n in enumerate(shape)))


def _whole(rng, shape, dtype):
    return rng.integers(0 if dtype.kind in "bu" else -4, 2 if dtype.kind == "b" else 5, shape)


def _spread(rng, shape, dtype):
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.standard_normal(shape) if dtype.kind == "f" else rng.random(shape) < 0.97


def _special_values(dtype, extreme):
    if dtype.kind != "f":
        return [False] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]
    limits = np.finfo(dtype)
    magnitudes = [limits.max, limits.tiny] if extreme else [np.nan, np.inf]
    return [sign * x for x in (*magnitudes, 0.0, limits.smallest_subnormal) for sign in (1, -1)]


def _sprinkled(share, extreme=False):
    def make(rng, shape, dtype):
        x = np.array(_spread(rng, shape, dtype), dtype)
        chosen = rng.random(shape) < share(max(x.size, 1))
        x[chosen] = rng.choice(np.array(_special_values(dtype, extreme), dtype), chosen.sum())
        return x

    return make


CONTENTS = {
    "whole": _whole,
    "spread": _spread,
    "a few specials": _sprinkled(lambda size: 4 / size),
    "many specials": _sprinkled(lambda size: 0.3),
    "only specials": _sprinkled(lambda size: 1),
    "extremes": _sprinkled(lambda size: size**-0.5, extreme=True),
    "constant": lambda rng, shape, dtype: np.full(shape, _spread(rng, (), dtype)),
    "sorted": lambda rng, shape, dtype: np.sort(_spread(rng, shape, dtype), None).reshape(shape),
}

WRITEABLE_LAYOUTS = {name: LAYOUTS[name] for name in LAYOUTS if name != "read-only"} | {
    "rotated axes": lambda x: np.moveaxis(np.moveaxis(x, 0, -1).copy(), -1, 0),
    "padded rows": lambda x: np.pad(x, [(0, 0)] * (x.ndim - 1) + [(1, 2)])[..., 1:-2],
}
ALL_LAYOUTS = WRITEABLE_LAYOUTS | {
    "read-only": LAYOUTS["read-only"],
    "broadcast first axis": lambda x: np.broadcast_to(x[:1], x.shape),
    "broadcast last axis": lambda x: np.broadcast_to(x[..., :1], x.shape),
}


def layouts(writeable=False):
    return one_of("C", "C", "Fortran", *(WRITEABLE_LAYOUTS if writeable else ALL_LAYOUTS))


class Recipe(NamedTuple):
    """An array, in a form that is quick to draw and to shrink, and short to print."""

    shape: tuple[int, ...]
    dtype: str
    contents: str
    layout: str
    seed: int

    def make(self):
        rng, dtype = np.random.default_rng(self.seed), np.dtype(self.dtype)
        x = np.array(CONTENTS[self.contents](rng, self.shape, dtype), dtype)
        return ALL_LAYOUTS[self.layout](x) if x.ndim else x


def recipes(shape=None, dtypes=ANY_DTYPE, contents=tuple(CONTENTS), writeable=False):
    """`shape` is a tuple, a strategy, or None for any."""
    shape = st.just(shape) if isinstance(shape, tuple) else shapes() if shape is None else shape
    fields = shape, one_of(*dtypes), one_of(*contents), layouts(writeable), st.integers(0, 999)
    return st.tuples(*fields).map(Recipe._make)


def draw_array(draw, *args, **kwargs):
    return draw(recipes(*args, **kwargs)).make()


def draw_partner(draw, x, shape, **kwargs):
    """A second operand, most often of the dtype of `x`."""
    return draw_array(draw, shape, [x.dtype.str[1:]] * 40 + DTYPES, **kwargs)


def draw_indices(draw, shape, low, high):
    """Integers of any dtype and layout, from `low` up to `high` as far as the dtype goes."""
    dtype = np.dtype(draw(one_of("i8", "i8", "i8", "i4", "i1", "u1", "u2", "u4")))
    low, high = max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    return ALL_LAYOUTS[draw(layouts())](rng.integers(low, max(high, low + 1), shape, dtype))
