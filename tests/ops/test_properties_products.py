"""Matrix products and the operations on images, against NumPy, on drawn operands."""

from functools import partial

import numpy as np
from hypothesis import strategies as st
from support import references
from support.properties import Near, check, holds, magnitudes, rounding
from support.strategies import (
    ALL_LAYOUTS,
    ANY_DTYPE,
    broadcasting_to,
    draw_array,
    draw_partner,
    layouts,
    one_of,
    shapes,
)

import tensorkit as tk

NUMBERS = [dtype for dtype in ANY_DTYPE if dtype != "?"]
WINOGRAD_KERNELS = [(3, 3), (4, 4), (5, 5)]

check = partial(check, engines=["auto"])


def in_float64(func, terms, *operands, **options):
    """`func`, which adds up `terms` products of its operands, with the slack of any order."""
    operands = [x for x in operands if x is not None]
    dtype = np.result_type(*operands)
    operands = [x.astype(dtype) for x in operands]
    if dtype.kind != "f":
        return func(*operands, **options).astype(dtype)
    value = func(*(x.astype("f8") for x in operands), **options)
    magnitude = func(*map(magnitudes, operands), **options)
    return Near(value.astype(dtype), rounding(magnitude, dtype, terms + 3))


def product_sizes():
    """Rows, depth and columns."""
    fitting = shapes([3], most=3_000_000) | shapes([3], most=3_000_000, empty=False)
    return fitting | st.tuples(*[one_of(31, 49, 97, 130, 200)] * 3)


@holds("matmul")
def test_matmul(name, draw):
    m, k, n = draw(product_sizes())
    stack = draw(shapes([0, 0, 1, 2], most=max(min(300_000 // max(m * k * n, 1), 70), 1)))
    a = draw_array(draw, draw(one_of((*draw(broadcasting_to(stack)), m, k), (m, k), (k,))))
    b = draw_partner(draw, a, draw(one_of((*draw(broadcasting_to(stack)), k, n), (k, n), (k,))))
    check(draw, tk.matmul, partial(in_float64, np.matmul, k), a, b)


@holds("gemm")
def test_gemm(name, draw):
    m, k, n = draw(product_sizes())
    trans_a, trans_b, layout = draw(st.booleans()), draw(st.booleans()), draw(layouts(True))
    alpha, beta = draw(one_of(1, 2, 0)), draw(one_of(0, 1, 3))
    a = draw_array(draw, (k, m) if trans_a else (m, k), NUMBERS)
    b = draw_array(draw, (n, k) if trans_b else (k, n), [a.dtype.str[1:]] * 9 + ["u1"])
    c = draw_array(draw, (m, n), [np.result_type(a, b).str[1:]])

    def ours(a, b, c):
        c = ALL_LAYOUTS[layout](c.astype(c.dtype.str[1:]))
        assert tk.gemm(a, b, c, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b) is c
        return c

    def formula(a, b, c, alpha=alpha):
        return alpha * ((a.T if trans_a else a) @ (b.T if trans_b else b)) + (beta and beta * c)

    def reference(*operands):
        want = in_float64(formula, k, *operands)
        if alpha or not isinstance(want, Near):
            return want
        return want._replace(slack=in_float64(formula, k, *operands, alpha=1).slack)

    check(draw, ours, reference, a, b, c)


def contracted(func, *operands):
    terms = np.prod([max(x.size, 1) for x in operands], dtype=float)
    return in_float64(func, min(terms, max(x.size for x in operands) ** 2, 3000), *operands)


def draw_sizes(draw, letters):
    sizes = draw(shapes([len(letters)], most=60_000, empty=draw(one_of(False, False, True))))
    return dict(zip(letters, sizes, strict=True))


@holds("dot tensordot")
def test_dot_and_tensordot(name, draw):
    sizes = draw_sizes(draw, "abcde")
    left, right = (draw(st.permutations("abcde"))[: draw(one_of(2, 3, 1, 4))] for _ in range(2))
    summed = [x for x in left if x in right]
    options = {"axes": [[term.index(x) for x in summed] for term in (left, right)]}
    if name == "dot":
        left, right, options = "abc"[-len(left) :], draw(one_of("c", "cd", "dce", "d")), {}
    a = draw_array(draw, tuple(sizes[x] for x in left))
    b = draw_partner(draw, a, tuple(sizes[x] for x in right))
    ours, theirs = (partial(getattr(module, name), **options) for module in (tk, np))
    check(draw, ours, partial(contracted, theirs), a, b)


@holds("einsum")
def test_einsum(name, draw):
    sizes, count = draw_sizes(draw, "abcdE"), draw(one_of(2, 2, 2, 3, 4, 1))
    term = st.lists(one_of(*sizes), max_size=4, unique=draw(one_of(True, True, False)))
    terms = [draw(term) for _ in range(count)]
    sizes |= {x: min(sizes[x], 6) for term in terms for x in term if term.count(x) > 1}
    used = draw(st.permutations(sorted(set().union(*terms))))
    output = draw(one_of("", *["->" + "".join(used[:n]) for n in range(len(used) + 1)]))
    subscripts = ",".join(map("".join, terms)) + output
    if draw(st.booleans()):
        subscripts = subscripts.replace("a", "...")
    operands = []
    for term in terms:
        shape = tuple(1 if draw(st.integers(0, 11)) == 11 else sizes[x] for x in term)
        # Where a sum is taken before a product, infinities and overflow depend on the order.
        operands.append(draw_array(draw, shape, ["f8", "f4", "i1", "u2", "i8", "?"], ["whole"]))
    reference = partial(contracted, partial(np.einsum, subscripts))
    # NumPy refuses to sum over an ellipsis only if it does not optimize.
    sums_ellipsis = "..." in subscripts and output and "a" not in output
    optimize = draw(one_of(True, True, False)) and not sums_ellipsis
    ours = partial(tk.einsum, subscripts, optimize=optimize)
    check(draw, ours, reference, *operands)  # Unless told to optimize, it leaves tiny calls.


def pairs(*values):
    return one_of(*values).map(lambda n: (n, n)) | st.tuples(one_of(*values), one_of(*values))


def draw_window(draw, pooling=False):
    """An image size, a kernel size, and the rest of a geometry in which they fit."""
    kernel, stride = draw(pairs(3, 1, 2, 3, 5, 7)), draw(pairs(1, 1, 2, 3))
    padding = draw(pairs(0, 1, 1, 2, 6))
    dilation = (1, 1) if pooling else draw(pairs(1, 1, 1, 2, 3))
    if pooling:
        padding = tuple(min(p, k // 2) for p, k in zip(padding, kernel, strict=True))
    least = np.maximum(np.multiply(dilation, np.subtract(kernel, 1)) + 1 - 2 * np.array(padding), 1)
    size = tuple((least + draw(shapes([2], most=1100))).tolist())
    geometry = {"stride": stride, "padding": padding} | ({} if pooling else {"dilation": dilation})
    return size, kernel, geometry


def planes():
    return st.tuples(one_of(1, 2, 3, 0), one_of(1, 2, 3, 17))


@holds("im2col im2row")
def test_patches(name, draw):
    def reference(*args, **geometry):
        cols = references.im2col(*args, **geometry)
        return cols if name == "im2col" else cols.transpose(0, 2, 1)

    size, kernel, geometry = draw_window(draw)
    x = draw_array(draw, draw(planes()) + size)
    check(draw, getattr(tk, name), reference, x, kernel, **geometry)


@holds("col2im")
def test_col2im(name, draw):
    def reference(cols, size, kernel, **geometry):
        fold = partial(references.col2im, output_size=size, kernel_size=kernel, **geometry)
        return in_float64(fold, np.prod(kernel), cols)

    size, kernel, geometry = draw_window(draw)
    shape = references.im2col(np.zeros(draw(planes()) + size, bool), kernel, **geometry).shape
    check(draw, tk.col2im, reference, draw_array(draw, shape), size, kernel, **geometry)


@holds("max_pool2d avg_pool2d")
def test_pooling(name, draw):
    def reference(x, kernel, **geometry):
        if name == "max_pool2d":
            least = -np.inf if x.dtype.kind == "f" else x.min(initial=0)
            return Near(references.windows(x, kernel, fill=least, **geometry).max((4, 5)))
        x, count = x if x.dtype.kind == "f" else x.astype("f8"), np.prod(kernel)
        view = references.windows(x, kernel, **geometry)
        slack = rounding(magnitudes(view).sum((4, 5)), x.dtype, count) / count
        return Near(view.mean((4, 5), "f8").astype(x.dtype), slack + rounding(0, x.dtype))

    size, kernel, geometry = draw_window(draw, pooling=True)
    x = draw_array(draw, draw(planes()) + size)
    check(draw, getattr(tk, name), reference, x, kernel, **geometry)


def draw_channels(draw, work):
    """Groups, and the inputs and outputs of each, if a pair of them costs `work`."""
    choices = (1, 3, 8), (5, 1, 1), (1, 1, 1), (2, 2, 9), (3, 1, 2), (1, 17, 19), (1, 40, 130)
    return draw(one_of(*(c for c in choices if np.prod(c) * work < 1e7 or c == (1, 1, 1))))


def draw_bias(draw, x, outputs):
    return draw_partner(draw, x, (outputs,)) if draw(st.booleans()) else None


def convolved(func, terms, x, weight, bias, **geometry):
    want = in_float64(func, terms, x, weight, bias, **geometry)
    if isinstance(want, Near) and want.value.dtype == "f4" and min(weight.shape[2:]) >= 3:
        if min(weight.shape[:2]) >= 16 and np.isfinite(want.value).all():  # Winograd's tolerance.
            return want._replace(slack=want.slack + 1e-4 * np.abs(want.value).max(initial=0))
    return want


@holds("conv2d")
def test_conv2d(name, draw):
    if draw(one_of(False, False, False, True)):  # A layer that suits Winograd's method.
        size, kernel = draw(pairs(7, 14, 30)), draw(one_of(*WINOGRAD_KERNELS))
        geometry = {"padding": draw(pairs(1, 0))}
        groups, inputs, outputs, dtypes = 1, *draw(pairs(16, 33, 70)), ["f4"]
    else:
        size, kernel, geometry = draw_window(draw)
        (groups, inputs, outputs), dtypes = draw_channels(draw, np.prod(size + kernel)), NUMBERS
    x = draw_array(draw, (draw(one_of(1, 2, 3, 0)), groups * inputs, *size), dtypes)
    weight = draw_partner(draw, x, (groups * outputs, inputs, *kernel))
    reference = partial(convolved, references.conv2d, weight[0].size)
    bias = draw_bias(draw, x, len(weight))
    check(draw, tk.conv2d, reference, x, weight, bias, groups=groups, **geometry)


@holds("conv1d")
def test_conv1d(name, draw):
    def reference(x, weight, bias):
        def func(x, weight, *bias):
            rows = {key: (int(key != "padding"), value) for key, value in geometry.items()}
            images = references.conv2d(
                x[:, :, None], weight[:, :, None], *bias, groups=groups, **rows
            )
            return images[:, :, 0]

        return in_float64(func, inputs * taps, x, weight, bias)

    (_, length), (_, taps), geometry = draw_window(draw)
    geometry = {key: across for key, (_, across) in geometry.items()}
    groups, inputs, outputs = draw_channels(draw, length * taps)
    x = draw_array(draw, (draw(one_of(1, 2, 3, 0)), groups * inputs, length), NUMBERS)
    weight = draw_partner(draw, x, (groups * outputs, inputs, taps))
    ours = partial(tk.conv1d, groups=groups, **geometry)
    check(draw, ours, reference, x, weight, draw_bias(draw, x, len(weight)))


@holds("conv_transpose2d")
def test_conv_transpose2d(name, draw):
    size, kernel, geometry = draw_window(draw)
    groups, inputs, outputs = draw_channels(draw, np.prod(size + kernel))
    positions = references.windows(np.zeros((1, 1, *size)), kernel, **geometry).shape[2:4]
    stride, padding, dilation = map(np.array, geometry.values())
    extra = (size + 2 * padding - dilation * np.subtract(kernel, 1) - 1) % stride
    geometry |= {"output_padding": tuple(extra.tolist()), "groups": groups}
    x = draw_array(draw, (draw(one_of(1, 2, 0)), groups * inputs, *positions), NUMBERS)
    weight = draw_partner(draw, x, (groups * inputs, outputs, *kernel))
    reference = partial(convolved, references.conv_transpose2d, inputs * np.prod(kernel))
    bias = draw_bias(draw, x, groups * outputs)
    check(draw, tk.conv_transpose2d, reference, x, weight, bias, **geometry)
