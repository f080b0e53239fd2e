"""Every gradient rule against finite differences, and every operation against the tables."""

import inspect
from functools import partial

import numpy as np
import pytest
from scipy import special
from support import normal, same

import tensorkit as tk
from tensorkit._core.declarations import Kind, NoGradient, declarations
from tensorkit.autograd.rules import RULES

CASES = []


def case(name, func, *operands, **options):
    """`func` of leaves, given as arrays or as shapes of normal values, must use the rule `name`."""
    arrays = [
        normal(*operand, seed=seed) if isinstance(operand, tuple) else operand
        for seed, operand in enumerate(operands)
    ]
    CASES.append(pytest.param(name, partial(func, **options), arrays, id=name))


def named(name, *operands, **options):
    case(name, getattr(tk, name, None) or getattr(np, name), *operands, **options)


def between(low, high, *shape):
    return np.random.default_rng(9).uniform(low, high, shape)


def with_values(value, where, *shape):
    x = normal(*shape)
    x[where] = value
    return x


def written(write):
    def func(x, *others):
        x = x * 1
        write(x, *others)
        return x

    return func


for name in """add subtract multiply divide remainder fmod floor_divide maximum minimum fmax fmin
        hypot copysign""".split():
    named(name, (2, 1, 4), (3, 1))
    case(name, lambda x, name=name: getattr(np, name)(1.5, x) + getattr(np, name)(x, 2), ())
case("sqrt", lambda x: x**0.5 + x**-1, between(0.5, 2, 3))
named("arctan2", (3, 4), (4,))
named("logaddexp", (3, 4), (4,))
named("power", between(0.5, 2, 3, 4), (4,))
named("float_power", between(0.5, 2, 3, 4), (4,))
case(
    "power", lambda x: x**2 + x**3 + x**0 + x ** np.uint8([0, 1, 3]) + 2**x, np.array([0.0, -1, 2])
)
for name in """positive negative absolute fabs sign floor ceil trunc rint round square cbrt copy
        reciprocal exp exp2 expm1 sin cos tan arctan sinh cosh tanh arcsinh relu sigmoid degrees
        radians rad2deg deg2rad conjugate""".split():
    named(name, (3, 4))
for name in "sqrt log log2 log10 log1p arcsin arccos arctanh".split():
    named(name, between(0.1, 0.9, 3, 4))
for name in "erf erfc ndtr expit logit log_expit entr".split():
    case(name, getattr(special, name), between(0.1, 0.9, 3, 4))
case("xlogy", special.xlogy, (3, 4), between(0.1, 0.9, 4))
case("xlogy", lambda x: special.xlogy(x, 2) + special.xlogy(np.uint8([0, 3]), x * x), (2,))
named("arccosh", between(1.5, 3, 4))
case("copy", lambda x: x.copy("F") * x.flatten()[0], (2, 3))
case("astype", lambda x: x.astype("f8") * x.T.flatten("F"), (3,))
case("where", lambda a, b: np.where(a > 0, a, b), (3, 4), (4,))
named("clip", (5, 6), (6,), (5, 1))
case("clip", lambda x: np.clip(x, None, 0.5) + x.clip(min=0), (9,))

for axis in (None, 0, -1, (0, 2), ()):
    for keepdims in (False, True):
        for name in "sum mean prod min max".split():
            named(name, (2, 3, 4), axis=axis, keepdims=keepdims)
        if axis == ():
            continue
        for name in "var std median".split():
            named(name, (2, 3, 4), axis=axis, keepdims=keepdims)
        named("quantile", (2, 3, 4), q=[0.1, 0.5, 1], axis=axis, keepdims=keepdims)
        gappy = with_values(np.nan, ([0, 1, 2], [1, 2, 2], [0, 3, 1]), 3, 3, 4)
        for name in "nansum nanmean nanvar nanstd nanmin nanmax nanmedian".split():
            named(name, gappy, axis=axis, keepdims=keepdims)
        named("nanquantile", gappy, q=0.3, axis=axis, keepdims=keepdims)
named("sum", ())
case("median", lambda x: tk.median(x, 1, None, True, True) * x, (3, 4))
named("sum", (0, 3), axis=0)
named("var", (3, 5), axis=1, ddof=1)
case("std", lambda x: x.std(1, None, None, 2, True), (3, 5))
for method in "lower higher nearest midpoint hazen averaged_inverted_cdf".split():
    named("quantile", (3, 8), q=[0.25, 0.6], axis=1, method=method)
for order in (0, 1, 2, 3, 0.5, -1, np.inf, -np.inf):
    case("vector_norm", np.linalg.vector_norm, (3, 4), axis=0, ord=order)
case("vector_norm", np.linalg.norm, (3, 4))
case("vector_norm", lambda x: np.linalg.norm(x, 1, 1, True), (3, 4))

with_zeros = with_values(0, ([0, 1, 1], [2, 0, 4]), 3, 7)
named("prod", with_zeros, axis=1)
for axis in (None, 0, -1):
    named("cumsum", (3, 4), axis=axis)
    named("cumprod", (3, 5), axis=axis)
    named("cumprod", with_zeros, axis=axis)
    named("sort", (3, 5), axis=axis)
    for name in ("softmax", "log_softmax", "logsumexp"):
        named(name, (3, 4), axis=axis)
case("logsumexp", lambda a, b: tk.logsumexp(a, 1, b), (3, 1), between(1, 2, 3, 4))
case("logsumexp", lambda a, b: tk.logsumexp(a, b=b), (), between(1, 2, 4))
case("logsumexp", lambda a, b: tk.logsumexp(a, 1, b, keepdims=True), (3, 4), between(1, 2, 4))
case("logsumexp", lambda a, b: tk.logsumexp(a, b=b, axis=1, return_sign=True)[0], (4,), (5, 4))
for axis in (0, -1):
    case("topk", lambda x, axis=axis: tk.topk(x, 2, axis, largest=bool(axis))[0], (4, 5))
    case("kthvalue", lambda x, axis=axis: tk.kthvalue(x, 2, axis)[0], (4, 5))
for mode in ("full", "same", "valid"):
    for taps in (1, 3, 4, 8):
        case("convolve", np.convolve, (6,), (taps,), mode=mode)
        named("convolve", (5, 3), (taps,), mode=mode, axis=0)
    named("convolve", (2, 150), (130,), mode=mode)

for shapes in [
    ((3, 4), (4, 5)),
    ((4,), (4,)),
    ((4,), (4, 5)),
    ((3, 4), (4,)),
    ((2, 3, 4), (4, 5)),
    ((2, 3, 4), (4,)),
    ((3, 0), (0, 2)),
]:
    named("matmul", *shapes)
    named("dot", *shapes)
named("matmul", (4,), (2, 4, 5))
case("matmul", lambda a, b: np.matmul(a, b, out=np.empty_like(a, shape=(2, 3, 5))), (3, 4), (4, 5))
case("matmul", lambda a, b: np.matmul(a, b, out=np.empty_like(a, shape=(2, 3))), (3, 4), (4,))
named("vecdot", (3, 2), (3,), axis=np.uint8(0))
named("matmul", (2, 1, 3, 4), (3, 4, 2))
case("matmul", lambda a, b: a.mT @ b.mT, (2, 4, 3), (5, 4))
case("matmul", lambda a, b: a.T @ b.mT, (4, 3), (2, 5, 4))
named("dot", (), (3,))
named("outer", (2, 2), (3,))
for trans_a in (False, True):
    for trans_b in (False, True):
        shapes = (4, 3) if trans_a else (3, 4), (5, 4) if trans_b else (4, 5)
        named("gemm", *shapes, alpha=1.5, trans_a=trans_a, trans_b=trans_b)
for beta in (0, -2):
    case("gemm", lambda a, b, c, beta=beta: tk.gemm(a, b, c=c * 1, beta=beta), *[(3, 3)] * 3)
named("vecdot", (2, 3, 4), (4,))
named("vecdot", (4, 2, 3), (4, 3), axis=0)
named("vecdot", (2, 4, 3), (4, 1), axis=-2, keepdims=True)
named("cross", (2, 4, 3), (3,))
named("cross", (3, 2, 4), (3, 4), axis=0)
named("cross", (3, 4), (2, 4, 3), axisa=0, axisc=1)

for key in [
    1,
    (1, -1),
    np.s_[::-2, None, 1:],
    [0, 0, 2],
    np.s_[..., [1, 1]],
    np.eye(3, 4) > 0,
    np.array([[0, -1], [2, 2]]),
    np.s_[:, np.uint8([3, 3])],
    np.s_[:, np.arange(4) > 1],
    np.array(1),
    np.int8(1),
    np.zeros(0, int),
    [],
    [True, False, True],
    np.s_[[2, 2], :],
    np.s_[..., [0, 2, 0], :],
    np.s_[[0, 0, 1], [1, 1, -1]],
    np.s_[None, [1, 1]],
]:
    case("getitem", lambda x, key=key: x[key], (3, 4))
    case("assign", written(lambda x, v, key=key: x.__setitem__(key, v)), (3, 4), ())
case("assign", written(lambda x, v: x.__setitem__([0, 2, 0], v)), (3, 4), (3, 1))
case("getitem", lambda x: x[0] * x[1] + x.sum(0) + sum(x) + x[:, 1:2][0], (3, 4))
case("getitem", lambda x: (y := x + x[0])[1] * y + y, (3, 4))
case("getitem", lambda x: np.hstack(np.split(x, [1, 3, 2], 1) + np.array_split(x, 5, -1)), (3, 4))
case("assign", written(lambda x, v: x.__setitem__(1, v)), (3, 4), (1, 1, 4))
case("assign", written(lambda x: x.sort(0)), (3, 4))
case("assign", written(tk.Tensor.fill), (3, 4), ())
case("reshape", lambda x: x.T.reshape(2, -1), (3, 4))
case("reshape", lambda x: x.reshape((2, 6), order="F") + x.T.reshape((2, 6), order="A"), (3, 4))
case("transpose", lambda x: tk.transpose(x, (1, -1, 0)).T, (2, 3, 4))
named("ravel", (2, 3))
named("ravel", (2, 3), order="F")
case("swapaxes", lambda x: x.mT, (2, 3, 4))
named("squeeze", (2, 1, 3), axis=1)
named("expand_dims", (2, 3), axis=1)
named("broadcast_to", (3, 1), shape=(2, 3, 4))
named("swapaxes", (2, 3, 4), axis1=0, axis2=2)
named("moveaxis", (2, 3, 4), source=0, destination=2)
named("flip", (2, 3), axis=1)
named("roll", (2, 5), shift=2, axis=1)
if np.lib.NumpyVersion(np.__version__) >= "2.1.0":  # Before, np.roll fails on unsigned shifts.
    named("roll", (2, 5), shift=np.uint8(3))
named("roll", (2, 5), shift=3)
named("roll", (2, 5), shift=(1, -2), axis=(0, 1))
case("diagonal", np.trace, (3, 4), offset=1)
case("diagonal", np.trace, (3, 2, 4), axis1=2, axis2=0)
for name in ("tril", "triu"):
    named(name, (2, 3, 4), k=1)
    named(name, (3,))
for mode in "constant edge reflect symmetric wrap".split():
    named("pad", (2, 3), pad_width=((1, 0), (4, 2)), mode=mode)
    named("pad", (1, 2, 3), pad_width=((2,), (0,), (1,)), mode=mode)
named("pad", (3,), pad_width=1, constant_values=5)
named("take", (3, 4), indices=[11, 0, -1])
named("take", (3, 4), indices=2, axis=-1)
named("repeat", (2, 3), repeats=[2, 0, 1], axis=1)
named("repeat", (2, 3), repeats=2)
named("repeat", (), repeats=2, axis=0)
for reps in (2, (2, 1, 2), (0, 2), ()):
    named("tile", (2, 3), reps=reps)
named("diagonal", (4, 2, 3), offset=-2, axis1=0, axis2=-1)
named("diagonal", (3, 4), offset=-5)
named("diagonal", (3, 4), offset=1)
named("take", (3, 4), indices=[[0, 0], [3, -1]], axis=1)
for axis in (0, -1, None):
    case("concatenate", lambda a, axis=axis: np.concatenate([a, np.eye(2), a * a], axis), (2, 2))
for shapes in [((), (3,)), ((2, 3), (2, 1))]:
    case("hstack", lambda *arrays: np.hstack(arrays), *shapes)
for shapes in [((), (1,)), ((3,), (2, 3))]:
    case("vstack", lambda *arrays: np.vstack(arrays), *shapes)
case("column_stack", lambda *arrays: np.column_stack(arrays), (3,), (3, 2))
case("stack", lambda a, b: np.stack((a, b), axis=-1), (2, 3), (2, 3))
case("stack", lambda a, b: np.stack([a, 2.0, b]), (), ())
case("concatenate", lambda a, b: np.concatenate([a, b, a], 1), (2, 3), (2, 0))
case("concatenate", lambda a, b: np.concatenate([a, b], 1), (0, 3), (0, 2))
case("negative", lambda x: np.diff(-x, 0), (3,))
for n in (1, 2, 5):
    named("diff", (4, 3), n=n, axis=0)
named("diff", (3, 4), n=np.uint8(1))

REPEATS = np.array([[0, 0, 0, 2], [1, 1, -1, 1]])
named("take_along_axis", (2, 3), indices=REPEATS, axis=1)
named("take_along_axis", (1, 3), indices=REPEATS, axis=1)
named("take_along_axis", (2, 3), indices=REPEATS[1], axis=None)
for values in ((2, 4), (4,), ()):
    put = written(lambda x, v: tk.put_along_axis(x, REPEATS, v, 1))
    case("put_along_axis", put, (2, 3), values)
    scatter = written(lambda x, v: tk.add_along_axis(x, REPEATS, v, 1))
    case("add_along_axis", scatter, (2, 3), values)
case(
    "add_along_axis", written(lambda x, v: tk.add_along_axis(x, REPEATS[0], v, None)), (2, 3), (4,)
)
case(
    "put_along_axis", written(lambda x, v: tk.put_along_axis(x, REPEATS[0], v, None)), (2, 3), (4,)
)
for axis in (0, 1):
    case("bincount", lambda w, axis=axis: tk.bincount(abs(REPEATS), w, axis=axis), (2, 4))
case("bincount", lambda w: np.bincount([0, 3, 3], w, 6), (3,))

for shape in ((2, 2, 5, 6), (2, 5, 6)):
    for name in ("im2col", "im2row"):
        named(name, shape, kernel_size=(2, 3), stride=(2, 1), padding=1, dilation=(1, 2))
    for name in ("max_pool2d", "avg_pool2d"):
        named(name, shape, kernel_size=2)
        named(name, shape, kernel_size=3, stride=2, padding=1)
    named("conv2d", shape, (4, 2, 3, 3), (4,), padding=1)
    named("conv2d", shape, (4, 1, 2, 3), stride=(2, 1), dilation=(1, 2), groups=2)
    named("conv2d", shape, (3, 2, 2, 4), padding="same")
    named("conv_transpose2d", shape, (2, 3, 3, 2), (3,), stride=2, padding=1, output_padding=(1, 0))
    named(
        "conv_transpose2d", shape, (2, 2, 2, 2), padding=1, output_padding=2, groups=2, dilation=3
    )
case("conv2d", lambda w, b: tk.conv2d(normal(2, 4, 4), bias=b, weight=w), (3, 2, 1, 1), (3,))
named("col2im", (2, 8, 12), output_size=(4, 6), kernel_size=2, stride=2, padding=1)

# The rest have no rule of their own, and most are not in the stand-in for CuPy.
named("dot", (2, 3, 4), (5, 4, 2))
named("tensordot", (2, 3, 4), (3, 4, 5))
named("tensordot", (2, 3, 4), (4, 5, 2), axes=([-1, 0], [0, 2]))
case("tensordot", lambda a, b: np.tensordot(a, b, 0), (2,), (3, 1))
for subscripts, *shapes in [
    ("bqd,bkd->bqk", (2, 3, 4), (2, 5, 4)),
    ("bi,oij,bj->bo", (2, 3), (4, 3, 5), (2, 5)),
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    ("ij,jk->k", (3, 1), (4, 2)),
    ("iji,jk->k", (3, 4, 3), (4, 2)),
    ("iii->i", (3, 3, 3)),
    ("ij->", (3, 4)),
    (",i,i", (), (3,), (3,)),
    ("ij,jk", (3, 0), (0, 2)),
]:
    case("einsum", partial(np.einsum, subscripts), *shapes)
for shape in (2, 2, 9), (2, 9):
    named("conv1d", shape, (4, 2, 3), (4,), padding=1)
    named("conv1d", shape, (4, 1, 3), stride=2, dilation=(2,), groups=2)
    named("conv1d", shape, (3, 2, 4), padding="same")
N_ON_BOTH_DEVICES = len(CASES)
for axis in (None, 0, -1, (0, 2)):
    for name in ("ptp", "average", "nanprod"):
        named(name, (2, 3, 4), axis=axis)
    named("percentile", (2, 3, 4), q=30, axis=axis)
    named("nanpercentile", with_values(np.nan, (1, 1, 1), 3, 3, 3), q=[10, 50, 80], axis=axis)
    case("sum", lambda x, axis=axis: np.sum(x, axis, where=x > 0), (2, 3, 4))
case("mean", lambda x: np.mean(x, where=x > 0), (9,))
for name in "nancumsum nancumprod gradient trapezoid".split():
    named(name, (4, 4), axis=0)
for weights in ((3, 4), (3,)):
    case("average", lambda x, w: np.average(x, 0, w), (3, 4), between(1, 2, *weights))
case("interp", np.interp, (2, 3), np.linspace(-1, 1, 5), (5,))
case("max", lambda x, start: np.max(x, initial=start), (3,), between(3, 4))
case("diff", lambda x, start: np.diff(x, prepend=start, append=1), (5,), ())
case("diff", lambda x, start: np.diff(x, prepend=start), (2, 5), ())
case("diff", lambda x: np.diff(x, axis=0, prepend=0), (3, 3))
case("diff", lambda x: np.diff(x, prepend=x[:, :1], append=np.ones((2, 2))), (2, 5))
case("concatenate", lambda a: np.concatenate([a, a * a], 0, np.empty_like(a, shape=4)), (2,))
case("concatenate", np.concatenate, (3, 2))
case("hstack", lambda a: np.hstack(tup=[a, a * a]), (3,))
case("dstack", lambda a, b: np.dstack([a, b]), (3,), (1, 3, 2))
case("polyval", np.polyval, (3,), (2, 4))
case("kron", np.kron, (3,), (2,))
case("cov", np.cov, (3, 5))
case("dstack", lambda a, b: np.dstack([a, b, a]), (2, 3), (2, 3))
case("meshgrid", lambda a, b: np.multiply(*np.meshgrid(a, b)), (2,), (3,))
case("multiply", lambda x: x * [x[1], x[2], x[0]], (3,))
case("add.accumulate", np.add.accumulate, (5,))
case("maximum.reduce", np.maximum.reduce, (5, 3))
case("pad", lambda x: np.pad(x, 1, constant_values=x[1]), (3,))
case("add.at", written(lambda x, v: np.add.at(x, [0, 0, 2], v)), (4,), (3,))
case("copyto", written(np.copyto), (3, 4), (4,))
case("fill_diagonal", written(np.fill_diagonal), (3, 3), ())
case("einsum", lambda a: tk.einsum(a, [0, ...], a, [1, ...], [1, 0, ...], optimize=True), (3, 4))
case("einsum", lambda a: tk.einsum("ij,j,", a, [1, 2], 3, order="F"), (3, 2))

ALL_CASES, CASES = CASES, CASES[:N_ON_BOTH_DEVICES]


def names_on_tape(result):
    sources, names = [result._source], set()
    for source in sources:
        if source and source.node:
            names.add(source.node.name)
            sources += source.node.inputs
    return names


@pytest.mark.parametrize(("name", "func", "arrays"), ALL_CASES)
def test_against_finite_differences(name, func, arrays):
    leaves = [tk.tensor(array, requires_grad=True) for array in arrays]
    result = func(*leaves)
    assert name in names_on_tape(result)
    weights = normal(*result.shape, seed=7)
    result.backward(weights)

    def loss(index, step):
        moved = [tk.tensor(x + step if i == index else x) for i, x in enumerate(arrays)]
        return np.vdot(func(*moved).numpy(), weights)

    for index, leaf in enumerate(leaves):
        assert (leaf.grad.shape, leaf.grad.dtype) == (leaf.shape, leaf.dtype)
        for seed in (11, 12):
            step = 1e-6 * normal(*leaf.shape, seed=seed)
            want = (loss(index, step) - loss(index, -step)) / 2
            assert np.vdot(leaf.grad.numpy(), step) == pytest.approx(want, rel=1e-6, abs=1e-13)


@pytest.mark.parametrize(("name", "func", "arrays"), ALL_CASES)
def test_float32_agrees_with_float64(name, func, arrays):
    grads = []
    for dtype in ("f4", "f8"):
        leaves = [tk.tensor(array, dtype, requires_grad=True) for array in arrays]
        result = func(*leaves)
        result.backward(normal(*result.shape, seed=7))
        grads.append([leaf.grad.numpy() for leaf in leaves])
    for single, double in zip(*grads, strict=True):
        same(single, double.astype("f4"), rtol=1e-4)


@pytest.mark.parametrize(("name", "func", "arrays"), ALL_CASES)
def test_fused_pullbacks_agree_with_plain_ones(name, func, arrays):
    grads = []
    for engine in ("auto", "fused"):  # Small arrays are fused only when that is forced.
        leaves = [tk.tensor(array, requires_grad=True) for array in arrays]
        result = func(*leaves)
        with tk.options(engine=engine):
            result.backward(normal(*result.shape, seed=7))
        grads.append([leaf.grad.numpy() for leaf in leaves])
    for plain, fused in zip(*grads, strict=True):
        same(fused, plain, rtol=1e-12)


@pytest.mark.parametrize("name", declarations)
def test_each_operation_is_checked_above_or_says_why_it_has_no_gradient(name):
    declaration = declarations[name]
    if declaration.kind is not Kind.LANE_FUNCTION:
        is_checked = name in {each.values[0] for each in ALL_CASES}
        assert is_checked != isinstance(declaration.gradient, NoGradient)
    if name in RULES:
        assert declaration.gradient is RULES[name]


@pytest.mark.parametrize("name", sorted(RULES.keys() & declarations.keys()))
def test_a_rule_reads_its_arguments_as_its_operation_does(name):
    theirs = inspect.signature(declarations[name].function).parameters
    _, *ours = inspect.signature(RULES[name].function).parameters.values()
    for parameter, their in zip(ours, theirs.values(), strict=False):
        if parameter.kind is parameter.VAR_POSITIONAL:
            break
        if parameter.kind is their.kind is their.POSITIONAL_OR_KEYWORD:
            assert parameter.name == their.name
    for parameter in ours:
        if parameter.name in theirs and parameter.name not in ("keepdims", "correction"):
            assert parameter.default == theirs[parameter.name].default


def test_every_rule_is_checked_above():
    assert {each.values[0] for each in ALL_CASES} >= set(RULES) - {"to"}  # See test_cuda.py.


def gradient(func, values):
    x = tk.tensor(values, float, requires_grad=True)
    func(x).sum().backward()
    return x.grad


@pytest.mark.parametrize(
    ("func", "values", "want"),
    [
        (np.max, [1, 3, 3], [0, 0.5, 0.5]),
        (np.min, [1, np.nan, 3], [0, 1, 0]),
        (np.median, [1, np.nan, 3], [0, 1, 0]),
        (lambda x: np.max(x, out=tk.zeros((), "f4")), [0.1, 0.3], [0, 1]),
        (lambda x: np.maximum(x, 1), [0, 1, 2, np.nan], [0, 0.5, 1, 1]),
        (np.abs, [-1, 0, 1], [-1, 0, 1]),
        (np.std, [2, 2], [0, 0]),
        (np.linalg.vector_norm, [0, 0], [0, 0]),
        (np.prod, [1e-200, 1e-200, 1], [1e-200, 1e-200, 0]),
        (lambda x: np.cumprod(x)[-1], [1e-200, 1e-200], [1e-200, 1e-200]),
    ],
)
def test_ties_kinks_and_underflow(func, values, want):
    same(gradient(func, values), np.array(want, float))


@pytest.mark.parametrize(
    "name", "relu sigmoid tanh exp softmax log_softmax var cumsum sort".split()
)
def test_large_operands_get_the_gradient_of_their_rows(name):
    def weighted(x):
        options = {} if name in ("relu", "sigmoid", "tanh", "exp") else {"axis": 1}
        return np.sin(getattr(tk, name)(x, **options))

    values = normal(900, 300).T
    same(gradient(weighted, values)[[0, -1]], gradient(weighted, values[[0, -1]]), rtol=1e-12)


def test_the_mean_of_many_halves():
    x = tk.ones(2**17, "f2", requires_grad=True)
    x.mean().backward()
    same(x.grad, np.full(2**17, 2.0**-17, "f2"))
