"""A value that agrees with its library only to rounding never decides anything differently."""

import math
import statistics

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import chebyshev
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, linalg, ndimage, signal, special, stats
from scipy.spatial import distance

import tensorkit as tk
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.doubts import with_output
from tensorkit.lanes.engines.execute import execute
from tensorkit.lanes.graph.primitives import NUMPY_FUSES
from tensorkit.lanes.tracer.trace import NeedsPython

pytestmark = pytest.mark.filterwarnings("ignore")

N = 24
TIME = np.arange(N) / 10
WEIGHTS = np.random.default_rng(1).integers(1, 9, N) / 10
MATRIX = np.random.default_rng(2).integers(-4, 5, (5, N)) / 10
BY_COLUMNS = np.asfortranarray(MATRIX)
MIXING = np.random.default_rng(3).normal(size=(N, N))
DESIGN = np.vander(TIME, 3)
SOME = np.arange(N) % 5 > 0


def valid(v):
    return TIME[v > v.min()], v[v > v.min()]


STEPS = {
    "convolve": lambda v: np.convolve(v, np.ones(3) / 3, "same"),
    "two taps": lambda v: np.convolve(v[::-1], [0.3, 0.6], "full"),
    "eleven taps": lambda v: np.convolve(v, WEIGHTS[:11].astype("f4"), "same"),
    "twelve taps": lambda v: np.correlate(WEIGHTS[:12].astype("f4"), v, "same"),
    "direct convolve": lambda v: signal.convolve(v * 1.0, WEIGHTS[:4], "same", "direct"),
    "long convolve": lambda v: np.convolve(v, WEIGHTS[:17], "full"),
    "autocorrelation": lambda v: np.correlate(v * 0.1, v, "full"),
    "FFT convolve": lambda v: signal.convolve(np.tile(v, 60), np.tile(WEIGHTS, 50))[::400],
    "dot": lambda v: v @ WEIGHTS,
    "reversed dot": lambda v: np.dot(v[::-1], WEIGHTS),
    "vecdot": lambda v: np.vecdot(v.reshape(2, -1), WEIGHTS[:12]),
    "ragged dot": lambda v: np.dot(*valid(v)),
    "matrix": lambda v: MATRIX @ v,
    "matrix by columns": lambda v: BY_COLUMNS @ v,
    "two layers": lambda v: np.tanh(np.maximum(MATRIX @ v, 0) @ np.sin(MATRIX + np.sqrt(TIME)) / 9),
    "two matrices": lambda v: v.reshape(2, -1) @ DESIGN[:12],
    "batched matrices": lambda v: np.outer(v[:12], TIME[1:10]).T @ np.add.outer(v[12:], TIME[:6]),
    "batched matrices twice": lambda v: MATRIX @ np.sin(np.outer(v, TIME[1:6])) @ MATRIX,
    "fractional power": lambda v: abs(v) ** 1.7,
    "window medians": lambda v: np.median(sliding_window_view(v @ MIXING, 5), axis=1) + TIME[4:],
    "tensordot": lambda v: np.tensordot(MATRIX, v, 1),
    "einsum": lambda v: np.einsum("ij,j,j->i", MATRIX, v, WEIGHTS),
    "norm": lambda v: np.linalg.norm(v * 0.1),
    "unit vector": lambda v: v / np.linalg.norm(v),
    "SciPy's norm": lambda v: linalg.norm(v * 0.1),
    "column sums": lambda v: (v * 0.1).reshape(-1, 2).sum(0),
    "transposed sum": lambda v: (v.reshape(-1, 2).T * 0.1).sum(),
    "transposed product": lambda v: (v.reshape(-1, 2).T * 0.1 + 1).prod(),
    "row means": lambda v: (v * 0.1).reshape(2, -1).mean(1),
    "product": lambda v: (v * 0.1 + 1).prod(),
    "distances": lambda v: ((BY_COLUMNS - v) ** 2).sum(1),
    "windows": lambda v: sliding_window_view(v, 10).std(1),
    "sum where": lambda v: np.sum(v * 0.1, where=SOME),
    "sum from": lambda v: np.sum(v * 0.1, initial=0.3),
    "product from": lambda v: np.prod(v * 0.1 + 1, initial=0.3),
    "mean where": lambda v: np.mean(v * 0.1, where=SOME),
    "var where": lambda v: np.var(v, where=SOME),
    "std where": lambda v: np.std(v, where=SOME),
    "average": lambda v: np.average(v, weights=WEIGHTS),
    "polyfit": lambda v: np.polyfit(TIME, v, 2),
    "polyfit on years": lambda v: np.polyfit(np.arange(2000, 2000 + N), v, 2),
    "polyfit on float32": lambda v: np.polyfit(TIME.astype("f4"), v, 1),
    "ragged polyfit": lambda v: np.polyfit(*valid(v), 1),
    "residuals": lambda v: v - np.polyval(np.polyfit(TIME, v, 1), TIME),
    "misfit": lambda v: np.polyfit(TIME, v, 1, full=True)[1],
    "chebfit": lambda v: chebyshev.chebfit(TIME, v, 2),
    "lstsq": lambda v: np.concatenate(np.linalg.lstsq(DESIGN, v)[:2]),
    "cov": lambda v: np.cov(v.reshape(-1, 2), rowvar=False),
    "corrcoef": lambda v: np.corrcoef(v, WEIGHTS)[0, 1],
    "interp": lambda v: np.interp(TIME + 0.03, TIME, v),
    "interp1d": lambda v: interpolate.interp1d(*valid(v), fill_value="extrapolate")(TIME + 0.03),
    "quantile": lambda v: np.quantile(v, [0.1, 0.7]),
    "exp and log": lambda v: np.log(np.exp(v / 300) + 1),
    "hypot": lambda v: math.hypot(v[0], v[1], v[2]),
    "zscore": lambda v: stats.zscore(v),
    "zscore with ddof": lambda v: stats.zscore(v, ddof=1),
    "skew": lambda v: stats.skew(v),
    "kurtosis": lambda v: stats.kurtosis(v),
    "entropy": lambda v: stats.entropy(abs(v)),
    "pearsonr": lambda v: tuple(stats.pearsonr(v, WEIGHTS)),
    "spearmanr": lambda v: tuple(stats.spearmanr(v, WEIGHTS)),
    "linregress": lambda v: tuple(stats.linregress(TIME, v)),
    "linregress on float32": lambda v: tuple(stats.linregress(TIME.astype("f4"), v)),
    "kendalltau": lambda v: tuple(stats.kendalltau(TIME, v)),
    "theilslopes": lambda v: tuple(stats.theilslopes(v)),
    "expit": lambda v: special.expit(v / 7),
    "softmax": lambda v: special.softmax(v / 7),
    "our softmax": lambda v: tk.softmax(v / 7),
    "log_softmax": lambda v: special.log_softmax(v / 7),
    "logsumexp": lambda v: special.logsumexp(v / 7),
    "cosine": lambda v: distance.cosine(v, WEIGHTS),
    "correlation": lambda v: distance.correlation(v, WEIGHTS),
    "euclidean": lambda v: distance.euclidean(v, WEIGHTS),
    "pdist": lambda v: distance.pdist(v.reshape(2, -1) * 0.1),
    "batched tail": lambda v: stats.t.sf(abs(v @ WEIGHTS), 5),
    "batched solve": lambda v: np.linalg.solve(DESIGN[:3], v[:3]),
    "batched detrend": lambda v: signal.detrend(v),
    "batched filter": lambda v: ndimage.uniform_filter1d(np.exp(v / 300), 3),
}


def kinds_of_data(lanes):
    rng = np.random.default_rng(0)
    shape = lanes, N
    counts = rng.integers(0, 5, shape)
    mixed = np.concatenate([rng.normal(size=shape)[: lanes // 2], counts[lanes // 2 :] / 10])
    mixed[0], mixed[3], mixed[5], mixed[7, 2] = 0, 0.1, TIME, np.nan
    mixed[8:11] *= [[1e-5], [1e-160], [1e9]]
    mixed[11] += 1e6
    return {
        "mixed": mixed,
        "strided": np.asfortranarray(mixed),
        "counts": counts,
        "float32": mixed.astype(np.float32),
    }


DATA = kinds_of_data(N)  # As many lanes as each has elements.


def on_each_lane(func, data):
    """The results, and the lanes, on which the function does not raise."""
    found = {}
    for number, lane in enumerate(data):
        try:
            found[number] = np.asarray(func(lane))
        except (ValueError, TypeError, np.linalg.LinAlgError):
            continue
    return np.array([*found.values()]), [*found]


def traced_results(func, arrays, fuse):
    """What the trace of some lane gives for all, and for which lanes it claims to hold."""
    call = LaneCall(func, arrays, 1)
    for number in range(1, call.count):
        try:
            recording = call.record(number, "one")
        except NeedsPython:
            continue
        graph, doubt = recording.graph, recording.doubt
        graph = graph if doubt is None else with_output(graph, doubt)
        nodes = [graph.nodes[index] for index in graph.outputs]
        outs = [np.empty((call.count, node.length), node.dtype) for node in nodes]
        execute(graph, [*call.lanes, *recording.constants], outs, fuse=fuse)
        holds = np.ones(call.count, bool) if doubt is None else ~outs.pop()[:, 0]
        return outs[0], holds & outs[-1][:, 0] if recording.guarded else holds
    raise AssertionError("every lane is left to Python")


ONLY_FLOAT64 = {"misfit", "chebfit", "interp1d"}
PAIRS = [
    (name, kind)
    for name in STEPS
    for kind, data in DATA.items()
    if data.dtype == np.float64 or name not in ONLY_FLOAT64
]


@pytest.mark.parametrize(("name", "kind"), PAIRS)
def test_no_lane_is_decided_wrongly_at_the_librarys_very_value(name, kind):
    """The hardest threshold is the library's own result: any difference at all falls beside it."""
    step, data = STEPS[name], DATA[kind]
    values, numbers = on_each_lane(step, data)
    limits = np.zeros((len(data), values[0].size))
    limits[numbers] = values.reshape(len(numbers), -1)
    limits[1] += 1e4  # One lane that is clear of its threshold, to be traced.
    width = limits.shape[1]

    def side(v, limit):
        found = np.ravel(step(v))
        return np.sign(found - limit[: found.size])

    if width > N:  # Lanes have one length, so test a spread of the elements.
        chosen = np.linspace(0, width - 1, N).astype(int)
        limits, whole = limits[:, chosen], step
        step = lambda v: np.ravel(whole(v))[chosen]  # noqa: E731
    limits = np.pad(limits, ((0, 0), (0, N - limits.shape[1])))
    want = np.array([side(data[i], limits[i]) for i in numbers])
    for fuse in (True, False):
        got, holds = traced_results(side, [data, limits], fuse)
        assert_array_equal(got[numbers][holds[numbers]], want[holds[numbers]])


DECISIONS = {
    "comparison": lambda y: y[1:] > y[:-1],
    "equality": lambda y: y == 0.6,
    "cast": lambda y: (y * 10).astype(np.int64),
    "truth": lambda y: (y - 0.6).astype(bool),
    "branch": lambda y: 1 if y[2] > 0.6 else 2,
    "argmax": lambda y: y.argmax(),
    "argmin of rows": lambda y: abs(y - 0.5).reshape(2, -1).argmin(1),
    "argsort": lambda y: np.argsort(y, kind="stable"),
    "ranks": lambda y: stats.rankdata(y),
    "search": lambda y: np.searchsorted(TIME, y),
    "rounding": lambda y: np.floor(y * 10) + np.round(y * 5) + np.ceil(np.sqrt(abs(y)) * 10),
    "remainder": lambda y: y % 0.2 > 0.11,
    "reciprocal": lambda y: 1 / (y - 0.6) > 0,
    "selection": lambda y: np.sort(y)[3] > 0.4,
    "running sum": lambda y: np.cumsum(y) >= 3.0,
    "mask": lambda y: len(y[y > 0.6]),
    "logic": lambda y: np.logical_and(y - 0.6, y - 0.3),
    "second filter": lambda y: np.convolve(y, [0.5, 0.5]) > 0.6,
    "batched call": lambda y: ndimage.maximum_filter1d(y, 3) > 0.6,
}


BAND = sum(np.eye(N, k=k) for k in (-1, 0, 1)) / 10


@pytest.mark.parametrize(
    "step",
    [lambda v: np.convolve(v, [0.1] * 3, "same"), lambda v: BAND @ v],
    ids=["exact", "bounded"],
)
@pytest.mark.parametrize("name", DECISIONS)
def test_every_kind_of_decision_is_numpys(name, step):
    data = kinds_of_data(100)["counts"] + 0.0
    data[::3] += np.random.default_rng(0).normal(size=(34, N))
    decide = DECISIONS[name]

    def func(v):
        return decide(step(v))

    want = np.apply_along_axis(func, 1, data)
    assert_array_equal(tk.apply_along_axis(func, 1, data), want)
    if name != "batched call":  # A branch in doubt sends many lanes to the loop, so test each.
        got, holds = traced_results(func, [data], fuse=True)
        assert_array_equal(got[holds], want.reshape(len(data), -1)[holds])


@pytest.mark.parametrize("name", STEPS)
def test_continuous_data_stays_out_of_the_loop(name):
    data, step = np.random.default_rng(0).normal(size=(40, N)), STEPS[name]

    def func(v):
        y = np.ravel(step(v))
        return y.argmax() + (y > 0.3137).sum() + int(y[0] + 0.3137)

    with tk.options(engine="batched" if name.startswith(("batched", "FFT")) else "fused"):
        assert_array_equal(tk.apply_along_axis(func, 1, data), np.apply_along_axis(func, 1, data))
        assert not tk.explain(func, data).lanes["loop"]


@pytest.mark.parametrize("engine", ["fused", "batched"])
@pytest.mark.parametrize("length", [40, 300_000])
@pytest.mark.parametrize("width", [1, 3, 20])
def test_a_filter_of_pixels_needs_no_loop(width, length, engine):
    if NUMPY_FUSES:
        pytest.skip("this build of NumPy has an order of its own")
    pixels = np.random.default_rng(0).integers(0, 256, (length, 3), np.uint8)

    def func(v):
        return np.convolve(v, np.ones(width) / width, "same").astype(np.uint8)

    with tk.options(engine=engine):
        got = tk.apply_along_axis(func, 0, pixels)
        assert tk.explain(func, pixels, axis=0).engine == engine
    assert_array_equal(got, np.apply_along_axis(func, 0, pixels))


def test_a_value_that_is_surely_close_needs_no_test_for_equality():
    data = np.random.default_rng(0).normal(size=(100, N))
    plan = tk.explain(lambda v: np.isclose(np.linalg.norm(v / np.linalg.norm(v)), 1), data)
    assert plan.engine == "fused"


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_only_the_lanes_in_doubt_are_called_in_python(axis):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(N, N, N))
    lanes = np.moveaxis(data, axis, -1)
    lanes[::7, ::5] = rng.integers(1, 5, (4, 5, 1)) * np.sign(np.arange(N) - 11.5)

    def func(v):
        sign = np.sign(v @ np.full(N, 0.1))
        return [sign, 1] if v[0] > -2.5 else [sign, 2]

    assert_array_equal(tk.apply_along_axis(func, axis, data), np.apply_along_axis(func, axis, data))
    lanes = tk.explain(func, data, axis=axis).lanes
    assert lanes["fused"] >= N * N - 20 and lanes["loop"] > 0


def test_a_write_that_is_in_doubt_is_numpys():
    def func(v):
        v[:] = np.floor(BAND @ v * 10)
        return 0

    got, want = (kinds_of_data(100)["counts"] + 0.0 for _ in range(2))
    tk.apply_along_axis(func, 1, got)
    np.apply_along_axis(func, 1, want)
    assert_array_equal(got, want)


@pytest.mark.parametrize(
    "func",
    [
        lambda v: np.sign(v @ (v * 0 + 0.1) - v.sum() * 0.1),
        lambda v: np.sign(v.astype("f4").sum(dtype="f8") - v.astype("f4").astype("f8").sum()),
        lambda v: (lambda e: (e == e.max()).sum())(np.exp(v)),
    ],
)
def test_long_lanes_are_decided_as_in_numpy(func):
    data = np.random.default_rng(0).normal(size=(6, 150_000)) ** 9 / 1e6
    assert_array_equal(tk.apply_along_axis(func, 1, data), np.apply_along_axis(func, 1, data))


@pytest.mark.parametrize(
    ("func", "data"),
    [
        (
            lambda v: np.convolve(v, np.ones(3) / 3, "same").astype(np.uint8),
            np.random.default_rng(0).integers(0, 256, (500, 64)).astype(np.uint8),
        ),
        (
            lambda v: len(signal.find_peaks(np.convolve(v, np.ones(5) / 5, "valid"))[0]),
            np.random.default_rng(0).integers(0, 5, (500, 30)),
        ),
        (lambda v: int(v @ (np.ones(12) / 12)), np.random.default_rng(0).integers(0, 6, (500, 12))),
        (
            lambda v: np.sign(np.polyfit(np.arange(20), v, 1)[0]),
            np.vstack([np.arange(20), np.repeat(np.arange(1, 300)[:, None] * 0.7, 20, 1)]),
        ),
    ],
    ids=["box filter of pixels", "peaks of a moving average", "weighted mean", "flat trend"],
)
def test_whole_numbers_are_numpys(func, data):
    want = np.apply_along_axis(func, 1, data)
    assert_array_equal(tk.apply_along_axis(func, 1, data), want, strict=True)


@pytest.mark.parametrize("length", [2, 3, 6, 25])
@pytest.mark.parametrize("name", ["mean", "variance", "pvariance", "stdev", "pstdev"])
def test_statistics_rounds_once_as_in_python(name, length):
    rng, measure = np.random.default_rng(0), getattr(statistics, name)
    noise = rng.normal(size=(40, length))
    flat = np.repeat(np.arange(40)[:, None] / 10, length, 1)
    data = np.vstack([noise, noise + 1e9, noise * 1e-20, noise.round(1), flat])
    got, holds = traced_results(lambda v: measure(v), [data], fuse=True)
    assert_array_equal(got[holds, 0], np.apply_along_axis(measure, 1, data[holds]))
    # The deviation of two numbers often lies halfway between two floats.
    assert holds.mean() >= (1 if name == "mean" else 0.5 if length == 2 else 0.95)


@pytest.mark.parametrize("time", [TIME, TIME.astype(np.float32)], ids=["float64", "float32"])
def test_regression_on_valid_points_fuses_in_float32_as_in_float64(time):
    data = np.random.default_rng(0).normal(size=(200, N)).astype(np.float32)

    def func(v):
        return stats.linregress(time[v > -1], v[v > -1])

    want = np.apply_along_axis(func, 1, data)
    assert_allclose(tk.apply_along_axis(func, 1, data), want, atol=1e-5, strict=True)
    assert tk.explain(lambda v: func(v).pvalue, data).engine == "fused"


@pytest.mark.parametrize("func", [np.nanmean, np.nanvar, np.nanstd])
def test_a_count_of_numbers_down_columns_is_in_no_doubt(func):
    def by_month(v):
        return func(v.reshape(-1, 12), axis=0)

    x = np.random.default_rng(0).random((600, 360))
    x[x < 0.1] = np.nan
    assert tk.explain(by_month, x).engine == "fused"
    assert_allclose(tk.apply_along_axis(by_month, 1, x), np.apply_along_axis(by_month, 1, x))
