"""Every instruction, in both loop orders and streamed, against `np.apply_along_axis`."""

import math
from unittest.mock import patch

import numpy as np
import pytest
from support import DTYPES, awkward_arrays, ints, normal, same, with_specials

import tensorkit as tk
from tensorkit.lanes.engines import streaming, terms
from tensorkit.lanes.engines.tiling import shape_of
from tensorkit.lanes.engines.windows import reduce_windows
from tensorkit.lanes.graph.decisions import APPROXIMATE

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.usefixtures("whole_lanes_in_numpys_buffer"),
]

TAPS = np.array([1, -2, 3, 2, -1], np.int8)

# These must agree with NumPy in every bit.
EXACT = {
    "identity": lambda v: v,
    "sum": np.sum,
    "mean": np.mean,
    "std": np.std,
    "prod": np.prod,
    "extremes": lambda v: [v.min(), v.max()],
    "positions": lambda v: [v.argmin(), v.argmax()],
    "skipping NaN": lambda v: [np.nansum(v), np.nanmin(v), np.nanmax(v)],
    "any and all": lambda v: [v.any(), v.all()],
    "z-score": lambda v: (v - v.mean()) / v.std(),
    "sum of squares": lambda v: np.sum(v * v),
    "distance": lambda v: np.sum((v * 1.0 - v[::-1]) ** 2),
    "distance to a constant": lambda v: np.sum((np.ones(len(v), v.dtype).cumsum() - v * 1.0) ** 2),
    "rescaled": lambda v: v[::-1] * (v * 1.0 - v[0]) + (v * 1.0 - v[::-1]) / v.sum(),
    "a difference read twice": lambda v: (d := v * 1.0 - 2) * d / (d / 3),
    "where": lambda v: np.where(v > v[0], v, v[-1]),
    "clip": lambda v: np.clip(v, v[0], 2),
    "reversed": lambda v: v[::-1] * v,
    "shifted": lambda v: np.concatenate([v[1:] > v[:-1], v[:1] == 0]),
    "gather": lambda v: v[np.arange(len(v)) ** 2 % len(v)],
    "traced index": lambda v: v[v.argmax() // 2],
    "borrowed": lambda v: np.floor_divide(v, 3) + np.hypot(v, v.max()),
    "two results": lambda v: np.divmod(v, 3)[1],
    "running maximum": lambda v: np.maximum.accumulate(v.astype(np.float32)),
    "cumsum": lambda v: np.cumsum(v.astype(np.result_type(v.dtype, np.int16))),
    "sort": np.sort,
    "stable argsort": lambda v: np.argsort(v, kind="stable"),
    "matrix": lambda v: np.outer(v[:3], v[-2:]).max(axis=0),
}

CLOSE = {
    "softmax": lambda v: np.exp(v * 1.0 - v.max()) / np.exp(v * 1.0 - v.max()).sum(),
    "norm": np.linalg.norm,
    "dot": lambda v: v @ np.arange(len(v)),
    "convolve": lambda v: np.convolve(v, TAPS),
    "log and tanh": lambda v: np.log(abs(v * 1.0) + 1) * np.tanh(v * 1.0),
    "matvec": lambda v: np.arange(6.0).reshape(3, 2) @ np.resize(v, 2),
}


OWN_FUNCTIONS = [*APPROXIMATE, *(lambda x, n=n: x**n for n in (3, 4.0, -2, 7, -32))]


@pytest.fixture
def streamed(monkeypatch):
    """Stream lanes that are long enough to cut, whether or not that is faster."""
    monkeypatch.setattr(streaming, "pays", lambda graph, tiling: shape_of(graph).longest > 1024)


def check(name, axis, x):
    func = EXACT.get(name) or CLOSE[name]
    want = np.apply_along_axis(func, axis, np.array(x, x.dtype.newbyteorder("=")))
    with tk.options(engine="fused"):
        got = tk.apply_along_axis(func, axis, x)
    same(got, want, 0 if name in EXACT else 50 * np.finfo(np.result_type(want, 1.0)).eps)


@pytest.mark.parametrize("name", [*EXACT, *CLOSE])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_awkward_arrays(name, dtype, isa, threads):
    for x in awkward_arrays(dtype).values():
        for axis in range(x.ndim):
            if x.size // x.shape[axis] < 1000:
                check(name, axis, x)


@pytest.mark.parametrize("name", [*EXACT, *CLOSE])
def test_every_dtype(name, isa):
    for dtype in DTYPES:
        for shape, axis in [((70, 5), 1), ((40, 70), 1), ((70, 40), 0)]:
            check(name, axis, ints(*shape, dtype=dtype))


@pytest.mark.parametrize(
    "name", ["sum", "z-score", "distance", "prod", "extremes", "positions", "cumsum", "convolve"]
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_remainder(name, dtype, isa):
    for length in [*range(1, 36), 127, 128, 129, 143, 144, 257, 288, 1000, 1024]:
        lanes = 1 + length * 7 % 37
        check(name, 1, normal(lanes, length, dtype=dtype))
        check(name, 0, normal(length, lanes, dtype=dtype))


@pytest.mark.parametrize("name", [*EXACT, *CLOSE])
@pytest.mark.parametrize(
    "shape, axis", [((150_001,), 0), ((70_003, 3), 0), ((9000, 24), 0), ((2, 70_003), 1)]
)
@pytest.mark.usefixtures("streamed")
def test_long_lanes(name, shape, axis, isa, threads):
    check(name, axis, normal(*shape, dtype="f4"))


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("length", [70_001, 1_500_003])
def test_one_long_lane_by_the_fastest_route(name, length):
    check(name, 0, normal(length, dtype="f4"))


@pytest.mark.parametrize("name", ["extremes", "positions", "sum", "skipping NaN"])
def test_long_lanes_with_ties_and_nan(name, streamed):
    x = ints(100_000, 9)
    x[[70_000, 90_000], 1], x[5, 2] = np.nan, np.inf
    check(name, 0, x)
    check(name, 1, x.T.copy())


def test_long_lanes_mixed_with_short_vectors(streamed):
    def func(v):
        scale = np.sort(v[:300]).sum()
        return (v - v.mean()) * scale + v[::-1].cumsum()[7]

    x = normal(200_000, 2)
    same(tk.apply_along_axis(func, 0, x), np.apply_along_axis(func, 0, x))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("ufunc", [np.exp, np.log, np.tanh])
def test_a_long_lane_holds_its_own_maximum(ufunc, dtype, streamed):
    def count_of_largest(v):
        values = ufunc(v)
        return np.sum(values == values.max())

    x = np.random.default_rng(0).uniform(0.1, 1.1, (200, 2000)).astype(dtype)
    same(tk.apply_along_axis(count_of_largest, 1, x), np.apply_along_axis(count_of_largest, 1, x))


def test_a_result_that_another_is_made_from_survives():
    def func(v):
        e = np.abs(v - v.max())
        return e / e.sum(), e

    x = normal(300, 40)
    for got, want in zip(tk.map_lanes(func, x), zip(*map(func, x), strict=True), strict=True):
        same(got, np.array(want))


@pytest.mark.parametrize("func", [np.var, lambda v: np.exp(v - v.max())])
def test_a_folded_subtraction_warns_under_its_own_name(func):
    x = normal(300, 40)
    x[200, 3] = np.inf
    with pytest.warns(RuntimeWarning, match="invalid value encountered in subtract"):
        tk.apply_along_axis(func, 1, x)


@pytest.mark.parametrize("length", [40, 100_000])
@pytest.mark.parametrize(
    ("func", "name"), [(np.sum, "reduce"), (np.mean, "reduce"), (np.cumsum, "accumulate")]
)
def test_sums_warn_in_numpys_words(func, name, length, streamed):
    x = normal(3, length)
    x[1, [0, -1]] = np.inf, -np.inf
    with tk.options(engine="fused"), pytest.warns(RuntimeWarning, match=f"encountered in {name}"):
        tk.apply_along_axis(func, 1, x)


@pytest.mark.parametrize("source", DTYPES)
def test_every_cast(source, isa):
    if np.dtype(source).kind == "f":
        x = np.abs(normal(3, 300) * [[1e-6], [1], [30]]).astype(source)
    else:
        x = np.random.default_rng(0).integers(-(2**63), 2**63, (3, 300)).astype(source)
    for target in DTYPES:
        with tk.options(engine="fused"):
            same(tk.apply_along_axis(lambda v, t: v.astype(t), 1, x, target), x.astype(target))


def test_float64_to_float16_is_rounded_once(isa):
    ties = np.arange(0x7BFF, dtype="u2").view("f2").astype("f8")
    ties = (ties[:-1] + ties[1:]) / 2
    x = np.stack([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    same(tk.apply_along_axis(lambda v: v.astype("f2"), 1, x), x.astype("f2"))


UFUNCS = sorted(
    {u for u in vars(np).values() if isinstance(u, np.ufunc) and not u.signature} - {np.isnat},
    key=lambda ufunc: ufunc.__name__,
)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_ufunc_fuses(ufunc):
    def func(v):
        results = ufunc(*[v, np.abs(v[::-1]) if v.dtype.kind == "i" else v[::-1]][: ufunc.nin])
        return results if ufunc.nout == 1 else np.concatenate(results)

    if ufunc is np.ldexp:
        func = lambda v: np.ldexp(v, np.arange(40))  # noqa: E731
    fused = 0
    for dtype in DTYPES:
        x = with_specials(normal(9, 40)).astype(dtype) if "f" in dtype else ints(9, 40, dtype=dtype)
        try:
            want = np.apply_along_axis(func, 1, x)
        except TypeError:
            continue
        with tk.options(engine="fused"):
            got = tk.apply_along_axis(func, 1, x)
        same(got, want, 4 * np.finfo(want.dtype).eps if want.dtype.kind == "f" else 0)
        fused += 1
    assert fused


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("ufunc", OWN_FUNCTIONS)
def test_own_functions_are_within_3_ulp(ufunc, dtype, isa):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = rng.integers(0, 256, 200_000 * info.dtype.itemsize, "u1").view(dtype)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    spans = [rng.uniform(-limit, limit, 200_000) for limit in (0.5, 2, 25, 110, 750)]
    spans += [rng.uniform(0, limit, 20_000) for limit in (1e4, 1e8)]
    spans += [np.arange(6000) * (np.pi / 2) * (1 + gap) for gap in (0, 3e-15, 1e-6, 1e-5)]
    x = np.concatenate([edges, any_bits, *spans]).astype(dtype)
    with tk.options(engine="fused"):
        got, exact = tk.apply_along_axis(ufunc, 0, x), ufunc(x.astype(np.longdouble))
    want = exact.astype(dtype)
    ordinary = np.isfinite(want) & (want != 0)
    same(got[~ordinary], want[~ordinary])
    same(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
    assert np.max(abs(got - exact)[ordinary] / np.spacing(abs(want[ordinary]))) <= 3


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("ufunc", OWN_FUNCTIONS)
@pytest.mark.parametrize("rare", [0.0, -0.0, -1, 88, 1e4, -1e4, -1e30, np.inf, -np.inf, np.nan])
def test_a_rare_argument_has_numpys_flags_and_spares_its_neighbours(ufunc, dtype, rare, isa):
    def flags_and_values(func, x):
        met = set()
        with np.errstate(all="call", call=lambda kind, _: met.add(kind)):
            return met, func(x)

    def ours(x):
        with tk.options(engine="fused"):
            return tk.apply_along_axis(ufunc, 0, x)

    x = np.linspace(0.1, 9, 203, dtype=dtype)
    ordinary = ours(x)
    x[5::33] = rare
    (met, got), (numpys, want) = flags_and_values(ours, x), flags_and_values(ufunc, x)
    assert met == numpys
    same(got, want, 4 * np.finfo(dtype).eps)
    same(np.delete(got, np.s_[5::33]), np.delete(ordinary, np.s_[5::33]))


@pytest.mark.parametrize("func", [np.sum, np.mean, np.count_nonzero, lambda v: v[::3].sum()])
@pytest.mark.parametrize(
    "shape, axis",
    [((3, 5), 1), ((700, 3), 0), ((70_001, 7), 0), ((300, 2100), 0), ((4, 70_001), 1)],
)
def test_sums_of_bytes_and_booleans(func, shape, axis, isa):
    full = np.full(shape, 255, np.uint8)
    mixed = np.random.default_rng(0).choice(np.array([0, 1, 2, 255], np.uint8), shape)
    for x in (full, mixed, mixed > 1, mixed.view(bool)):
        with tk.options(engine="fused"):
            got = tk.apply_along_axis(func, axis, x)
        same(got, np.apply_along_axis(func, axis, x))


@pytest.mark.parametrize("func", [np.min, np.max, np.argmin, np.argmax])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integer_extremes_at_every_position(func, dtype, isa):
    info = np.iinfo(dtype)
    x = np.full((1100, 1100), info.max // 2, dtype)
    np.fill_diagonal(x, info.max)
    np.fill_diagonal(x[::-1], info.min)
    for axis in (0, 1):
        with tk.options(engine="fused"):
            same(tk.apply_along_axis(func, axis, x), func(x, axis))


def test_a_logarithm_that_decides_an_integer_is_numpys():
    x = np.tile(2.0 ** np.arange(1, 60), (100, 1))
    func = lambda v: np.floor(np.log(v) / np.log(2))  # noqa: E731
    same(tk.apply_along_axis(func, 1, x), np.apply_along_axis(func, 1, x))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_erf_is_within_3_ulp(dtype, isa):
    erf = pytest.importorskip("scipy.special").erf
    spans = [np.linspace(-7, 7, 100_001), np.geomspace(1e-44, 1e38, 10_000)]
    x = np.concatenate([[-0.0, np.inf, -np.inf, np.nan], *spans]).astype(dtype)
    with tk.options(engine="fused"):
        got = tk.apply_along_axis(erf, 0, x)
    want = np.array([math.erf(each) for each in x.tolist()])
    same(got[:4], want[:4].astype(dtype))
    assert np.signbit(got[0])
    assert np.max((abs(got - want) / np.spacing(abs(want).astype(dtype)))[4:]) <= 3


@pytest.mark.parametrize("ufunc", OWN_FUNCTIONS)
def test_a_function_has_the_same_bits_in_a_chain_and_numpys_where_it_decides(ufunc, isa):
    x = np.random.default_rng(0).uniform(0.5, 3, (100, 200))
    with tk.options(engine="fused"):
        same(tk.apply_along_axis(lambda v: -ufunc(v), 1, x), -tk.apply_along_axis(ufunc, 1, x))
        assert tk.map_lanes(lambda v, want: ufunc(v) == want, x, ufunc(x)).all()


@pytest.mark.parametrize("func", [np.sum, np.mean, np.min, np.max])
@pytest.mark.parametrize("width", [2, 7, 8, 9, 30, 128, 141, 295])
def test_sliding_windows_are_not_gathered_and_have_numpys_bits(func, width):
    def moving(v):
        return func(np.lib.stride_tricks.sliding_window_view(v[3:], width), axis=1)

    x = normal(40, 320, dtype="fd"[width % 2])
    x[5], x[6] = with_specials(x[5]), -0.0
    want = np.apply_along_axis(moving, 1, x)
    with tk.options(engine="fused"), patch.object(terms, "reduce_windows") as reduce:
        reduce.side_effect = reduce_windows
        got = tk.apply_along_axis(moving, 1, x)
        same(tk.apply_along_axis(moving, 0, x.T.copy()), want.T)
    same(got, want)
    same(np.signbit(got[6]), np.signbit(want[6]))
    assert reduce.called
