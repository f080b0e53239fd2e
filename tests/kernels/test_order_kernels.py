"""Networks, NumPy's sorts, sampling and heaps, on both sides of each length that decides."""

import numpy as np
import pytest
import scipy.stats
from support import isolated, normal, references, same, scipy_ranks, with_specials

import tensorkit as tk

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LENGTHS = [1, 2, 7, 8, 9, 17, 40, 65, 130, 255, 600, 2048, 2049, 9000]


def lanes_of(length, dtype):
    """Nineteen lanes: random, with ties, with keys that differ only in their last bits, extreme."""
    rng = np.random.default_rng(length)
    if np.dtype(dtype).kind == "f":
        x = normal(19, length, seed=length, dtype=dtype)
        x[:4] = with_specials(x[:4])
        x[4:7] = 1 + rng.integers(0, 50, (3, length)) * np.finfo(dtype).eps
    else:
        limits = np.iinfo(dtype)
        x = rng.integers(limits.min, limits.max, (19, length), dtype, endpoint=True)
        x[:4, ::3], x[2:6, 1::4] = limits.max, limits.min
    x[7:10] = rng.integers(-3, 4, (3, length)).astype(dtype)
    x[10], x[11] = np.sort(x[10]), np.sort(x[11])[::-1]
    return x


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8", "u8"])
def test_every_length(isa, dtype):
    with tk.options(engine="fused"):
        for length in LENGTHS:
            lanes = lanes_of(length, dtype)
            for x, axis in ((lanes, 1), (lanes.T.copy(), 0), (lanes[3], 0)):
                same(tk.sort(x, axis), np.sort(x, axis))
                same(tk.argsort(x, axis), np.argsort(x, axis, kind="stable"))
                same(tk.map_lanes(np.argsort, x, axis=axis), np.argsort(x, axis))
                same(tk.rankdata(x, axis=axis), scipy_ranks(x, axis=axis))
                for k in {1, min(length, 5), 1 + length // 3, length}:
                    for got, want in zip(
                        (*tk.kthvalue(x, k, axis), *tk.topk(x, k, axis, k % 2)),
                        (*references.kthvalue(x, k, axis), *references.topk(x, k, axis, k % 2)),
                        strict=True,
                    ):
                        same(got, want)


@pytest.mark.parametrize("length", [5, 33, 64, 65, 3000])
def test_integers_of_every_magnitude(isa, length):
    rng = np.random.default_rng(0)
    for bits in (0, 1, 20, *range(49, 64)):
        x = rng.choice([-(2**bits), 1 - 2**bits, -1, 0, 2**bits - 2, 2**bits - 1], (9, length))
        with tk.options(engine="fused"):
            same(tk.argsort(x), np.argsort(x, kind="stable"))
            same(tk.rankdata(x, axis=1), scipy_ranks(x, axis=1))
            same(tk.topk(x, length)[1], references.topk(x, length, 1, True)[1])


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("length", [32, 33, 66, 200, 2100])
def test_lanes_that_are_in_order_but_for_one_pair(isa, length, dtype):
    for where in (1, 8, 31, 32 % length, length - 1):
        swapped, tied = np.arange(length, dtype=dtype), np.arange(length, dtype=dtype)
        swapped[[where - 1, where]] = swapped[[where, where - 1]]
        tied[where] = tied[where - 1]
        for lane in (swapped, -swapped, tied, -tied):
            for x in (lane, np.tile(lane, (17, 1))):
                with tk.options(engine="fused"):
                    same(tk.sort(x), np.sort(x))
                    same(tk.argsort(x), np.argsort(x, kind="stable"))
                    for k in (3, length):
                        same(tk.topk(x, k)[1], references.topk(x, k, -1, True)[1])


@pytest.mark.parametrize("length", [70_000, 70_001])
def test_one_long_lane(threads, length):
    x = with_specials(normal(length))
    order = tk.argsort(x)
    same(tk.sort(x), np.sort(x))
    same(tk.take_along_axis(x, order), np.sort(x))
    same(tk.mode(np.rint(x)), scipy.stats.mode(np.rint(x)))


@pytest.mark.parametrize("runs", [(64, 64, 65, 1, 65), (200, 1, 199, 201, 3), (70, 500, 500, 499)])
def test_mode_skips_no_longer_run(runs):
    values = [-1.0, 0.0, 2.0, np.nan, np.inf][: len(runs)]
    x = np.repeat(values, runs)
    same(tk.mode(x), scipy.stats.mode(x))


@pytest.mark.parametrize("levels", [1, 4, 30])
def test_quantiles_of_long_lanes(threads, levels):
    x = with_specials(normal(6, 70_000, dtype="f4"))
    q = np.linspace(0.97, 0.03, levels)
    same(tk.nanquantile(x, q, axis=1), np.nanquantile(x, q, axis=1))


def test_selection_survives_a_sample_that_misleads():
    # The sample takes one element of each 20, at these offsets.
    x, samples = np.arange(8001.0), np.arange(400)
    x[samples * 20 + (samples * 0x9E3779B9 % 2**32 * 20 >> 32)] = 1e6
    same(tk.median(x), np.median(x))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_topk_survives_a_sample_that_misleads(dtype):
    x, samples = np.arange(8000, dtype=dtype) % 1000, np.arange(500)
    x[samples * 16 + (samples * 0x9E3779B9 % 2**32 * 16 >> 32)] = 10_000 + samples
    same(tk.topk(x, 1500)[1], references.topk(x, 1500, 0, True)[1])


def test_a_stable_sort_keeps_the_order_of_zeros():
    x = np.tile([0.0, 1.0, -0.0, -1.0, 0.0], (1000, 1))
    same(np.signbit(tk.sort(x, stable=True)), np.signbit(np.sort(x, stable=True)))


@isolated(timeout=60)
def test_repetitive_data_is_not_quadratic():
    ramp = np.arange(500_000.0)
    for x in (np.zeros_like(ramp), ramp, ramp[::-1], ramp % 2, np.minimum(ramp, ramp[::-1])):
        same(tk.median(x), np.median(x))
        same(tk.sort(x), np.sort(x))
        same(tk.argsort(x), np.argsort(x, kind="stable"))
        same(tk.topk(x, 20_000)[0], np.sort(x)[:-20_001:-1])
