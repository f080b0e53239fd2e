"""One or more calls of every operation, for comparing other kinds of array with ndarrays.

Each case is a function and its operands. Axis 1 of `CUBE` is the one that most run along.
"""

import numpy as np
import pytest

import tensorkit as tk
from support import ints, normal, same
from support.references import declared

CUBE, OTHER = normal(6, 10, 4), normal(6, 10, 4, seed=1)
TIES = ints(6, 10, 4)
HOLES = np.where(OTHER > 1.2, np.nan, CUBE)
LABELS = abs(ints(6, 10, 4, dtype="i8"))
IMAGES = normal(3, 4, 9, 8)
WEIGHT, BIAS = normal(6, 2, 3, 2), normal(6)


def trend(v):
    t = np.arange(len(v)) - (len(v) - 1) / 2
    return (t @ v) / (t @ t)


def branching(v):
    if v[0] > 0.5:
        return v - v.max()
    return v * 2 if v[1] > 0 else np.cumsum(v)


def centre_in_place(v):
    v -= v.mean()
    return v


def _along(name, x, **settings):
    return lambda a: getattr(tk, name)(a, **settings), x


def _cases():
    for name in declared("REDUCTION", flattens=False):
        x = HOLES if name.startswith("nan") else TIES if name == "mode" else CUBE
        yield name, _along(name, x, axis=1)
        yield f"{name} of everything", _along(name, x, axis=None)
        yield f"{name}, two axes kept", _along(name, x, axis=(2, 0), keepdims=True)
    for name in "sum mean var max cumsum".split():
        for dtype in "? i1 f2 f4".split():
            yield f"{name} of {dtype}", _along(name, TIES.astype(dtype), axis=1)
    for name in "argmin argmax cumsum cumprod sort softmax log_softmax rankdata".split():
        for axis in (1, -1, None):
            yield f"{name}, axis {axis}", _along(name, TIES, axis=axis)
    for name in "argmax min sort median".split():
        yield f"{name} with NaN", _along(name, HOLES, axis=1)
    for name in "exp tanh relu sigmoid transpose".split():
        yield name, _along(name, CUBE)
    for name in "add subtract multiply divide".split():
        yield name, (getattr(tk, name), CUBE, OTHER[0])
    for method in "min max dense ordinal".split():
        yield f"rankdata, {method}", _along("rankdata", TIES.astype(int), axis=1, method=method)


CASES = dict(_cases()) | {
    "any of bools": _along("any", CUBE > 1, axis=1),
    "all of bools": _along("all", CUBE > -1, axis=(0, 1)),
    "log": _along("log", abs(CUBE)),
    "a Python number": (lambda a: tk.multiply(2.5, a), CUBE.astype("f4")),
    "argmax, all kept": _along("argmax", TIES, keepdims=True),
    "var with ddof": _along("var", CUBE, axis=1, ddof=1),
    "sum in a dtype": _along("sum", LABELS, axis=1, dtype="f4"),
    "sum where": (lambda a, mask: tk.sum(a, 1, where=mask), CUBE, OTHER > 0),
    "norm 0": _along("vector_norm", TIES, axis=1, ord=0),
    "norm inf": _along("vector_norm", CUBE, axis=1, ord=np.inf),
    "softmax, two axes": _along("softmax", CUBE, axis=(0, 2)),
    "weighted logsumexp": (
        lambda a, b: tk.logsumexp(a, 1, b, return_sign=True),
        *(CUBE, OTHER),
    ),
    "argsort": _along("argsort", TIES, axis=1, kind="stable"),
    "rankdata omitting NaN": _along("rankdata", HOLES, axis=1, nan_policy="omit"),
    "quantile": _along("quantile", CUBE, q=0.3, axis=1),
    "quantiles": _along("quantile", CUBE, q=[0.1, 0.9], axis=1),
    "quantiles of everything": _along("quantile", CUBE, q=[0.1, 0.9]),
    "nanquantile": _along("nanquantile", HOLES, q=[0.2, 0.5], axis=1, keepdims=True),
    "percentiles": _along("percentile", CUBE, q=[10, 90], axis=1),
    "nanpercentile": _along("nanpercentile", HOLES, q=30, axis=1),
    "topk": _along("topk", TIES, k=3, axis=1),
    "kthvalue": _along("kthvalue", CUBE, k=2, axis=1),
    "one lane": _along("sort", CUBE[0, :, 0]),
    "take_along_axis": (lambda a, i: tk.take_along_axis(a, i, 1), CUBE, LABELS[:, :3] - 2),
    "bincount": _along("bincount", LABELS, axis=1),
    "weighted bincount": (lambda a, w: tk.bincount(a, w, 7, axis=1), LABELS, CUBE),
    "convolve": (lambda a, k: tk.convolve(a, k, "valid", 1), CUBE, normal(3)),
    "vecdot": (lambda a, b: tk.vecdot(a, b, axis=-2), CUBE, OTHER[0]),
    "vecdot, kept": (lambda a, b: tk.vecdot(a, b, axis=1, keepdims=True), CUBE, OTHER),
    "cross": (lambda a, b: tk.cross(a, b, axis=1), CUBE[:, :3], OTHER[:, :3]),
    "apply_along_axis": (lambda a: tk.apply_along_axis(trend, 1, a), CUBE),
    "a function with arguments": (
        lambda a: tk.apply_along_axis(lambda v, by, *, to: (v[0] * by, to), 1, a, 3, to=1),
        CUBE,
    ),
    "a function that branches": (lambda a: tk.apply_along_axis(branching, 1, a), CUBE),
    "a function that writes": (
        lambda a: tk.apply_along_axis(centre_in_place, 1, tk.add(a, 0)),
        CUBE,
    ),
    "a matrix per lane": (lambda a: tk.map_lanes(lambda v: np.outer(v, v[:3]), a, axis=1), CUBE),
    "a function of slices": (
        lambda a, b: tk.map_lanes(lambda m, n: ((m[1] * n[0]).sum(), m - m[0]), a, b, axis=(2, 1)),
        *(CUBE, OTHER),
    ),
    "a dtype and arguments": (
        lambda a: tk.map_lanes(
            lambda v, k, *, by: v[:k].sum() * by, a, axis=1, dtype="f4", args=[2], kwargs={"by": 3}
        ),
        CUBE,
    ),
    "several results": (
        lambda a, b: tk.map_lanes(lambda v, w: (v @ w, v[v > 0].sum(), v * w), a, b, axis=1),
        *(CUBE, OTHER[:1]),
    ),
}

# Operations that go by the position of a dimension.
POSITIONAL_CASES = {
    "matmul": (tk.matmul, normal(7, 10), normal(10, 5)),
    "matmul of stacks": (tk.matmul, CUBE, normal(4, 5)),
    "matmul of vectors": (tk.matmul, normal(9), normal(9, seed=1)),
    "matmul by a vector": (tk.matmul, ints(6, 10, 4, dtype="i2"), ints(4, dtype="i2")),
    "gemm": (lambda a, b: tk.gemm(a, b, alpha=2, trans_a=True), normal(10, 7), normal(10, 5)),
    "dot": (tk.dot, normal(7, 10), CUBE),
    "tensordot": (lambda a, b: tk.tensordot(a, b, ([0, 2], [1, 0])), CUBE, normal(4, 6)),
    "einsum": (lambda a, b: tk.einsum("ijk,lk->jil", a, b), CUBE, normal(5, 4)),
    "conv1d": (
        lambda x, w, b: tk.conv1d(x, w, b, 2, 1, 2, 2),
        IMAGES[..., 0],
        WEIGHT[..., 0],
        BIAS,
    ),
    "im2col": (lambda x: tk.im2col(x, (3, 2), 2, 1, (1, 2)), IMAGES),
    "im2row of one image": (lambda x: tk.im2row(x, 3, padding=1), IMAGES[0]),
    "col2im": (lambda x: tk.col2im(x, (5, 4), 2, padding=1, dilation=2), normal(3, 8, 20)),
    "max_pool2d": (lambda x: tk.max_pool2d(x, 3, 2, 1), IMAGES),
    "max_pool2d of integers": (lambda x: tk.max_pool2d(x, 2, 1, 1), ints(2, 5, 5, dtype="i1")),
    "avg_pool2d": (lambda x: tk.avg_pool2d(x, (2, 3), padding=1), IMAGES[0]),
    "conv2d": (lambda x, w, b: tk.conv2d(x, w, b, 2, 1, (1, 2), 2), IMAGES, WEIGHT, BIAS),
    "conv2d, same": (lambda x, w: tk.conv2d(x, w, padding="same", groups=2), IMAGES[0], WEIGHT),
    "conv_transpose2d": (
        lambda x, w, b: tk.conv_transpose2d(x, w, b, 2, 1, (1, 0), 2),
        *(IMAGES, WEIGHT[:4], BIAS[:4]),
    ),
}

ALL_CASES = CASES | POSITIONAL_CASES
each_case = pytest.mark.parametrize("name", ALL_CASES)


def results(returned):
    return returned if isinstance(returned, tuple) else (returned,)


def agree(got, want):
    want = np.asarray(want)
    same(got, want, rtol=50 * np.finfo(want.dtype).eps if want.dtype.kind == "f" else 0)


def check_case(name, convert, restore):
    """The case gives the same from `convert`ed operands, once its results are `restore`d."""
    func, *operands = ALL_CASES[name]
    want, got = func(*operands), func(*map(convert, operands))
    assert isinstance(got, tuple) == isinstance(want, tuple)
    assert getattr(got, "_fields", None) == getattr(want, "_fields", None)
    for found, expected in zip(results(got), results(want), strict=True):
        agree(restore(found), expected)
