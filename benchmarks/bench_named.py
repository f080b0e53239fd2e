"""The named operations on short, long, strided and single lanes, beside each peer that has one.

It takes about five minutes. Choose with ``-k``, as in ``-k "sort and 4096"``.
"""

from functools import lru_cache, partial

import numpy as np
import pytest
import scipy.ndimage
import scipy.special
import scipy.stats

import tensorkit as tk

# Name: shape, axis.
LAYOUTS = {
    "500000x8 along 1": ((500_000, 8), 1),
    "65536x64 along 1": ((65536, 64), 1),
    "4096x1024 along 1": ((4096, 1024), 1),
    "64x65536 along 0": ((64, 65536), 0),
    "1024x4096 along 0": ((1024, 4096), 0),
    "500000x8 along 0": ((500_000, 8), 0),
    "64x256x256 along 1": ((64, 256, 256), 1),
    "4000000": ((4_000_000,), 0),
}
LIBRARIES = ["tensorkit", "NumPy or SciPy", "PyTorch", "Bottleneck"]
TOP = 5


@lru_cache(maxsize=4)
def data(shape, axis, dtype, kind):
    rng = np.random.default_rng(0)
    if kind == "indices":
        return rng.integers(0, shape[axis], shape)
    if kind == "labels":
        return rng.integers(0, 16, shape)
    x = rng.standard_normal(shape, dtype)
    if kind == "gaps":
        x[rng.random(shape) < 0.05] = np.nan
    changes = {
        "near one": lambda: 1 + x / 4096,  # Products neither overflow nor turn subnormal.
        "positive": lambda: abs(x) + 1,
        "repeats": lambda: np.rint(4 * x),
        "zeros": lambda: x - x,  # `any` cannot stop early.
    }
    return changes[kind]() if kind in changes else x


def numpy_topk(x, axis):
    indices = np.argpartition(x, -TOP, axis).take(range(-TOP, 0), axis)
    order = np.flip(np.argsort(np.take_along_axis(x, indices, axis), axis), axis)
    indices = np.take_along_axis(indices, order, axis)
    return np.take_along_axis(x, indices, axis), indices


def numpy_kthvalue(x, axis):
    indices = np.argpartition(x, x.shape[axis] // 3, axis).take([x.shape[axis] // 3], axis)
    return np.take_along_axis(x, indices, axis), indices


def numpy_add_along_axis(x, indices, values, axis):
    index = list(np.indices(x.shape, sparse=True))
    index[axis] = indices
    np.add.at(x, tuple(index), values)


def numpy_bincount(labels, axis):
    lanes = np.moveaxis(labels, axis, -1).reshape(-1, labels.shape[axis])
    bins = lanes.max() + 1
    return np.bincount((lanes + bins * np.arange(len(lanes))[:, None]).ravel())


def along(name, *kinds, reference=None, torch=None, bottleneck=False, ours=None):
    """The kinds of operand, and each library's ``f(module, *operands, axis)``."""

    def by_name(module, *args):
        return getattr(module, name)(*args[:-1], axis=args[-1])

    calls = [
        ours or by_name,
        (lambda _, *args: reference(*args[:-1], axis=args[-1])) if reference else by_name,
        (lambda t, x, axis: getattr(t, torch)(x, dim=axis)) if isinstance(torch, str) else torch,
        by_name if bottleneck else None,
    ]
    return name, (kinds or ("normal",), dict(zip(LIBRARIES, calls, strict=True)))


def elementwise(name, *kinds, reference=None):
    def by_name(module, *args):
        return getattr(module, name)(*args[:-1])

    unary = reference and (lambda x, axis: reference(x))
    name, (kinds, calls) = along(name, *kinds, reference=unary, torch=by_name, ours=by_name)
    return name, (kinds, calls if reference else calls | {"NumPy or SciPy": by_name})


def quantile(name, kind):
    return along(
        name,
        kind,
        ours=lambda tk, x, axis: getattr(tk, name)(x, 0.3, axis),
        reference=partial(getattr(np, name), q=0.3),
        torch=lambda t, x, axis: getattr(t, name)(x, 0.3, axis),
    )


SCATTER = "normal", "indices", "positive"
ELEMENTWISE = dict([
    *(elementwise(name, "normal", "positive") for name in "add subtract multiply divide".split()),
    elementwise("exp"),
    elementwise("log", "positive"),
    elementwise("tanh"),
    elementwise("relu", reference=lambda x: np.maximum(x, 0)),
    elementwise("sigmoid", reference=scipy.special.expit),
])  # fmt: skip
OPERATIONS = dict([
    *(along(name, torch=name) for name in "sum mean var std argmin argmax cumsum".split()),
    *(along(name, torch=f"a{name}") for name in ("min", "max")),
    *(along(name, "near one", torch=name) for name in ("prod", "cumprod")),
    along("any", "zeros", torch="any"),
    along("all", "positive", torch="all"),
    along("vecdot", "normal", "positive", torch=lambda t, x, y, d: t.linalg.vecdot(x, y, dim=d)),
    along("vector_norm", reference=np.linalg.vector_norm, torch="norm"),
    *(along(name, reference=getattr(scipy.special, name), torch=name)
      for name in ("softmax", "log_softmax", "logsumexp")),
    *(along(name, "gaps", torch=name, bottleneck=True) for name in ("nansum", "nanmean")),
    *(along(name, "gaps", bottleneck=True) for name in "nanvar nanstd nanmin nanmax".split()),
    *(along(name, torch=name) for name in ("sort", "argsort")),
    along("topk", ours=lambda tk, x, axis: tk.topk(x, TOP, axis), reference=numpy_topk,
          torch=lambda t, x, axis: t.topk(x, TOP, axis)),
    along("kthvalue", ours=lambda tk, x, axis: tk.kthvalue(x, x.shape[axis] // 3 + 1, axis),
          reference=numpy_kthvalue,
          torch=lambda t, x, axis: t.kthvalue(x, x.shape[axis] // 3 + 1, axis)),
    along("median", torch="median", bottleneck=True),
    along("nanmedian", "gaps", torch="nanmedian", bottleneck=True),
    quantile("quantile", "normal"),
    quantile("nanquantile", "gaps"),
    along("rankdata", reference=scipy.stats.rankdata, bottleneck=True),
    along("mode", "repeats", reference=scipy.stats.mode, torch="mode"),
    along("bincount", "labels", reference=numpy_bincount),
    along("take_along_axis", "normal", "indices", torch=lambda t, x, i, d: t.gather(x, d, i)),
    along("put_along_axis", *SCATTER, torch=lambda t, x, i, v, d: x.scatter_(d, i, v)),
    along("add_along_axis", *SCATTER, reference=numpy_add_along_axis,
          torch=lambda t, x, i, v, d: x.scatter_add_(d, i, v)),
])  # fmt: skip


def prepared(calls, kinds, library, shape, axis, dtype):
    """One library's call on fresh operands."""
    modules = {"tensorkit": "tensorkit", "PyTorch": "torch", "Bottleneck": "bottleneck"}
    module = pytest.importorskip(modules.get(library, "numpy"))
    operands = [data(shape, axis, dtype, kind) for kind in kinds]
    if kinds == SCATTER:
        operands[0] = operands[0].copy()
    if library == "PyTorch":
        operands = map(module.from_numpy, operands)
    return partial(calls[library], module, *operands, axis)


def cases(operations, layouts):
    for dtype in ("float32", "float64"):
        for layout in layouts:
            shape, axis = LAYOUTS[layout]
            for name, (_, calls) in operations.items():
                for library in filter(calls.get, LIBRARIES):
                    # NumPy loops over these lanes in Python, and is far from the fastest.
                    looped = name == "nanquantile" and np.prod(shape) // shape[axis] > 5000
                    if not (looped and library == "NumPy or SciPy"):
                        yield name, layout, dtype, library


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "name, layout, dtype, library",
    [*cases(OPERATIONS, LAYOUTS), *cases(ELEMENTWISE, ["500000x8 along 1", "4000000"])],
)
def test_operation(measure, name, layout, dtype, library):
    kinds, calls = (OPERATIONS | ELEMENTWISE)[name]
    call = prepared(calls, kinds, library, *LAYOUTS[layout], dtype)
    measure("named operations", f"{name}, {layout}, {dtype}", library, call, brief=True)


@pytest.mark.parametrize("library", LIBRARIES[:3])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_cross(measure, axis, dtype, library):
    name, (kinds, calls) = along(
        "cross", "normal", "positive", torch=lambda t, x, y, d: t.linalg.cross(x, y, dim=d)
    )
    shape = (1_300_000, 3) if axis else (3, 1_300_000)
    call = prepared(calls, kinds, library, shape, axis, dtype)
    measure("named operations", f"{name}, along {axis}, {dtype}", library, call)


@pytest.mark.parametrize("library", ["tensorkit", "SciPy"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("taps", [5, 15, 49])
def test_convolve(measure, taps, axis, dtype, library):
    x, kernel = data((2048, 2048), axis, dtype, "normal"), data((taps,), 0, dtype, "normal")
    call = {
        "tensorkit": lambda: tk.convolve(x, kernel, "same", axis),
        "SciPy": lambda: scipy.ndimage.convolve1d(x, kernel, axis, mode="constant"),
    }[library]
    measure("convolve", f"{taps} taps, 2048x2048 along {axis}, {dtype}", library, call)


@pytest.mark.parametrize("library", ["tensorkit", "NumPy"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nanquantile_down_a_year(measure, dtype, library):
    func = (tk if library == "tensorkit" else np).nanquantile
    call = partial(func, data((365, 10_000), 0, dtype, "gaps"), [0.1, 0.5, 0.9], axis=0)
    measure("nanquantile", f"365x10000 along 0, {dtype}", library, call)


@pytest.mark.parametrize("library", LIBRARIES[:2])
@pytest.mark.parametrize(
    "name", "add exp sum mean std max argmax cumsum vecdot sort median take_along_axis".split()
)
def test_tiny(measure, name, library):
    kinds, _ = (OPERATIONS | ELEMENTWISE)[name]
    operands = [data((4, 4), 1, "float64", kind) for kind in kinds]
    func = getattr(tk if library == "tensorkit" else np, name)
    call = partial(func, *operands, **({} if name in ELEMENTWISE else {"axis": 1}))
    measure("4x4 arrays", name, library, call)
