"""The operations along an axis, against NumPy and SciPy, on drawn shapes, layouts and values."""

import math
from functools import partial

import numpy as np
import scipy.special
import scipy.stats
from hypothesis import strategies as st
from numpy.lib.array_utils import normalize_axis_tuple
from support import references, scipy_ranks
from support.properties import Near, check, holds, magnitudes, near, rounding
from support.strategies import (
    ALL_LAYOUTS,
    any_axes,
    broadcasting_to,
    draw_array,
    draw_indices,
    draw_partner,
    few_lanes,
    layouts,
    one_of,
    shapes,
    single_axes,
    single_axes_or_all,
    sizes,
)

import tensorkit as tk

QUANTILE_METHODS = (
    "linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation "
    "interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased"
).split()


def draw_reduction(draw, **options):
    x = draw_array(draw, shapes(**options))
    return x, {"axis": draw(any_axes(x.ndim)), "keepdims": draw(st.booleans())}


def pairwise(func, x, axis, keepdims, **options):
    """`func` on contiguous lanes, which NumPy adds pairwise."""
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    lanes = moved.astype(x.dtype.str[1:], order="C")
    lanes = lanes.reshape(*moved.shape[: -len(axes)], math.prod(x.shape[i] for i in axes))
    result = func(lanes, axis=-1, **options)
    return np.expand_dims(result, axes) if keepdims else result


def as_floats(x):
    return x.astype(np.promote_types(x.dtype, "f2"))


@holds("sum nansum mean nanmean")
def test_totals(name, draw):
    func = getattr(np, name)

    def reference(x, **axes):
        plain = func(x, **axes)
        slack = rounding(magnitudes(x).sum(**axes), plain.dtype)
        if "mean" in name:
            slack = slack / np.maximum((x == x).sum(**axes), 1) + rounding(0, plain.dtype)
        return Near(pairwise(func, x, **axes), slack, plain)

    x, axes = draw_reduction(draw)
    check(draw, getattr(tk, name), reference, x, **axes)


@holds("var nanvar std nanstd")
def test_spreads(name, draw):
    func = getattr(np, name)

    def reference(x, ddof, **axes):
        plain = func(x, ddof=ddof, **axes)
        squares = np.square(2 * magnitudes(x)).sum(**axes)
        count = np.maximum((x == x).sum(**axes) - ddof, 1)
        slack = rounding(squares, plain.dtype) / count + rounding(0, plain.dtype)
        if "std" in name:
            slack = slack / np.sqrt(np.maximum(squares / count, slack))
            slack = np.where(np.isnan(slack), np.inf, slack) + rounding(0, plain.dtype) ** 0.5
        return Near(pairwise(func, x, ddof=ddof, **axes), slack, plain)

    x, axes = draw_reduction(draw)
    check(draw, getattr(tk, name), reference, x, ddof=draw(one_of(0, 1, 2)), **axes)


@holds("prod")
def test_products(name, draw):
    def reference(x, **axes):
        plain = np.prod(x, **axes)
        if plain.dtype.kind != "f":
            return plain
        value, factors = pairwise(np.prod, x, **axes), magnitudes(x)
        slack = rounding(magnitudes(value), plain.dtype, 2 + x.size // max(plain.size, 1))
        if not isinstance(axes["axis"], int):  # The order of the factors is then open.
            swing = np.abs(np.log(np.where(factors > 0, factors, 1))).sum(**axes)
            slack = np.where(swing < -np.log(np.finfo(plain.dtype).tiny), slack, np.inf)
        return Near(value, slack, plain)

    x, axes = draw_reduction(draw)
    check(draw, tk.prod, reference, x, **axes)


@holds("vector_norm")
def test_norms(name, draw):
    def reference(x, ord, **axes):
        plain = np.linalg.vector_norm(x, ord=ord, **axes)
        power = ord if ord in (2, 3) else 1
        value = pairwise(np.linalg.vector_norm, x, ord=ord, **axes)
        may_overflow = np.isinf(rounding((magnitudes(x) ** power).sum(**axes), plain.dtype))
        slack = rounding(magnitudes(value), plain.dtype) + rounding(0, plain.dtype) ** (1 / power)
        return Near(value, np.where(may_overflow, np.inf, slack), plain)

    x, axes = draw_reduction(draw)
    order = draw(one_of(2, 1, 0, 3, np.inf, -np.inf))
    check(draw, tk.vector_norm, reference, x, ord=order, **axes)


@holds("min max nanmin nanmax any all")
def test_exact_reductions(name, draw):
    x, axes = draw_reduction(draw)
    check(draw, getattr(tk, name), near(getattr(np, name)), x, **axes)


@holds("argmin argmax cumsum cumprod")
def test_positions_and_scans(name, draw):
    x = draw_array(draw)
    check(draw, getattr(tk, name), getattr(np, name), x, draw(single_axes_or_all(x.ndim)))


@holds("sort argsort")
def test_sorts(name, draw):
    def reference(x, axis, stable):
        result = getattr(np, name)(x, axis, stable=True)
        return result if stable else Near(result)

    x = draw_array(draw)
    axis = draw(single_axes_or_all(x.ndim))
    check(draw, getattr(tk, name), reference, x, axis, stable=draw(st.booleans()))


def draw_order_statistic(draw, name):
    if "nan" not in name or draw(st.booleans()):
        return draw_reduction(draw, most=600 if "nan" in name else 300_000)
    shape, axis = draw(few_lanes())
    return draw_array(draw, shape), {"axis": axis, "keepdims": draw(st.booleans())}


@holds("median nanmedian")
def test_medians(name, draw):
    def reference(x, **axes):
        plain = getattr(np, name)(x, **axes)
        if name == "median" or not x.size:
            return Near(plain)
        # On short lanes NumPy doubles even a lone middle value, which may overflow.
        by_lane = pairwise(lambda x, axis: np.apply_along_axis(np.nanmedian, axis, x), x, **axes)
        return Near(by_lane, 0, plain)

    x, axes = draw_order_statistic(draw, name)
    check(draw, getattr(tk, name), reference, x, **axes)


@holds("quantile nanquantile percentile nanpercentile")
def test_quantiles(name, draw):
    x, axes = draw_order_statistic(draw, name)
    level = one_of(0.5, 0.0, 1.0, 0.25, 1 / 3, 0.999) | st.floats(0, 1)
    level = level.map(lambda q: 100 * q) | st.integers(0, 100) if "percent" in name else level
    q = draw(level | st.lists(level, min_size=1, max_size=12))
    method = draw(one_of(*QUANTILE_METHODS))
    check(draw, getattr(tk, name), near(getattr(np, name)), x, q, method=method, **axes)


@holds("mode")
def test_modes(name, draw):
    def most_common(lane):
        values, counts = np.unique(lane, return_counts=True)
        return values[counts.argmax()], counts.max()

    def reference(x, axis):
        value = np.apply_along_axis(lambda lane: most_common(lane)[0], axis, x)
        return Near(value), np.apply_along_axis(lambda lane: most_common(lane)[1], axis, x)

    shape, axis = draw(few_lanes(empty=False))
    check(draw, tk.mode, reference, draw_array(draw, shape), axis)


@holds("rankdata")
def test_ranks(name, draw):
    def reference(x, method, axis, nan_policy):
        exact = x.astype("f8") if x.dtype.kind in "bf" else x  # SciPy may rank in x's float type.
        return scipy_ranks(exact, method, axis=axis, nan_policy=nan_policy)

    x = draw_array(draw, shapes(empty=False))
    method = draw(one_of("average", "min", "max", "dense", "ordinal"))
    axis, policy = draw(single_axes_or_all(x.ndim)), draw(one_of("propagate", "omit", "raise"))
    check(draw, tk.rankdata, reference, x, method, axis=axis, nan_policy=policy)


@holds("topk kthvalue")
def test_selection(name, draw):
    def reference(*args):
        values, indices = getattr(references, name)(*args)
        return Near(values), indices

    x = draw_array(draw, shapes(most=150_000, empty=False))
    axis = draw(single_axes(x.ndim))
    length = x.shape[axis]
    k = draw(sizes(length, empty=False) | one_of(length, (length + 1) // 2))
    largest = [draw(st.booleans())] if name == "topk" else []
    check(draw, getattr(tk, name), reference, x, k, axis, *largest)


@holds("softmax log_softmax logsumexp")
def test_softmax_family(name, draw):
    def reference(x, axis):
        x = x.astype(np.result_type(x, 1.0)) if name == "logsumexp" else as_floats(x)
        value = getattr(scipy.special, name)(x.astype("f8"), axis=axis)
        size = magnitudes(value)
        scale = size * (1 + magnitudes(np.log(size))) if name == "softmax" else 1 + size
        if name == "logsumexp":
            scale = scale + np.log(x.size)
        terms = x.size // x.max(axis).size  # SciPy adds them in sequence.
        slack = rounding(scale, x.dtype) + rounding(scale, np.dtype("f8"), terms)
        return Near(np.asarray(value, x.dtype), slack)

    x = draw_array(draw, shapes(empty=False))
    check(draw, getattr(tk, name), reference, x, draw(any_axes(x.ndim)))


@holds("add subtract multiply divide")
def test_arithmetic(name, draw):
    shape = draw(shapes((2, 0, 1, 2, 3, 4)))
    a = draw_array(draw, broadcasting_to(shape))
    b = draw(one_of(None, None, None, None, 3, -1, 0.1, 1e300, True))
    if b is None:
        b = draw_partner(draw, a, broadcasting_to(shape[draw(one_of(0, 0, 1)) :]))
    check(draw, getattr(tk, name), getattr(np, name), *draw(st.permutations([a, b])))


@holds("exp log tanh sigmoid")
def test_transcendentals(name, draw):
    def reference(x):
        x = as_floats(x)
        func = scipy.special.expit if name == "sigmoid" else getattr(np, name)
        value = np.asarray(func(x.astype("f8")), x.dtype)
        underflow = np.finfo(x.dtype).tiny if name == "sigmoid" else 0  # Its exp overflows there.
        return Near(value, rounding(magnitudes(value), x.dtype, 4) + underflow)

    check(draw, getattr(tk, name), reference, draw_array(draw, shapes((2, 0, 1, 3))))


@holds("relu")
def test_relu(name, draw):
    check(draw, tk.relu, near(lambda x: np.maximum(x, 0)), draw_array(draw))


def sums_of_products(func, terms):
    def reference(a, b, *args, **kwargs):
        plain = func(a, b, *args, **kwargs)
        if plain.dtype.kind != "f":
            return plain
        wide = func(*(x.astype(plain.dtype).astype("f8") for x in (a, b)), *args, **kwargs)
        magnitude = func(magnitudes(a), magnitudes(b), *args, **kwargs)
        return Near(wide.astype(plain.dtype), rounding(magnitude, plain.dtype, terms + 2), plain)

    return reference


@holds("vecdot")
def test_vecdot(name, draw):
    a = draw_array(draw)
    axis = draw(single_axes(a.ndim))
    b = draw_partner(draw, a, broadcasting_to(a.shape, keep=[axis]))
    check(draw, tk.vecdot, sums_of_products(np.vecdot, a.shape[axis]), a, b, axis=axis)


@holds("convolve")
def test_convolve(name, draw):
    shape, axis = draw(few_lanes(empty=False))
    x = draw_array(draw, shape)
    kernel = draw_partner(draw, x, (draw(sizes(min(4_000_000 // x.size, 1025), empty=False)),))
    reference = sums_of_products(references.convolve, kernel.size)
    check(draw, tk.convolve, reference, x, kernel, draw(one_of("full", "same", "valid")), axis)


@holds("cross")
def test_cross(name, draw):
    outer = draw(shapes((1, 0, 2), most=80_000))
    axis = draw(st.sampled_from(range(len(outer) + 1)))
    a = draw_array(draw, (*outer[:axis], 3, *outer[axis:]))
    b = draw_partner(draw, a, broadcasting_to(a.shape, keep=[axis]))
    check(draw, tk.cross, np.cross, a, b, axis=axis)


def draw_positions(draw, x, axis):
    shape, length = list(x.shape), x.shape[axis]
    shape[axis] = draw(sizes(300_000 * length // x.size))
    return draw_indices(draw, tuple(shape), -length, length + draw(one_of(*[0] * 9, 1)))


@holds("take_along_axis")
def test_gathers(name, draw):
    x = draw_array(draw, shapes(empty=False))
    axis = draw(single_axes(x.ndim))
    check(draw, tk.take_along_axis, np.take_along_axis, x, draw_positions(draw, x, axis), axis)


@holds("put_along_axis add_along_axis")
def test_scatters(name, draw):
    layout = ALL_LAYOUTS[draw(layouts(writeable=True))]

    def scattered(scatter, x, indices, values, axis):
        if scatter is np.put_along_axis:  # Which of two writes wins depends on their order.
            indices, values = np.ascontiguousarray(indices), np.ascontiguousarray(values)
        target = layout(x.astype(x.dtype.str[1:]))
        scatter(target, indices, values, axis)
        return target

    x = draw_array(draw, shapes(empty=False))
    axis = draw(single_axes(x.ndim))
    indices = draw_positions(draw, x, axis)
    values = draw_array(draw, broadcasting_to(indices.shape), [x.dtype.str[1:]])
    reference = references.add_along_axis if name == "add_along_axis" else np.put_along_axis
    ours, reference = partial(scattered, getattr(tk, name)), partial(scattered, reference)
    check(draw, ours, reference, x, indices, values, axis)


@holds("bincount")
def test_bincount(name, draw):
    def reference(x, weights, minlength, axis):
        counts = references.bincount(x, weights, minlength, axis)
        if weights is None:
            return counts
        magnitude = references.bincount(x, magnitudes(weights), minlength, axis)
        return Near(counts, rounding(magnitude, counts.dtype, x.shape[axis]))

    shape, axis = draw(few_lanes(empty=False))
    x = draw_indices(draw, shape, 0, draw(sizes(3000, empty=False)))
    weights = draw_array(draw, shape) if draw(st.booleans()) else None
    check(draw, tk.bincount, reference, x, weights, draw(one_of(0, 5, 300)), axis)
