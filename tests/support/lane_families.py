"""Model-written lane functions, one for each rule of the operation table and each of its forms.

All take a lane of at least 12 numbers. Those in `FUSED` need no call of NumPy or SciPy.
"""

import heapq
import math
import operator
import statistics
import warnings
from collections import Counter

import numpy as np
from scipy import fft, integrate, interpolate, linalg, ndimage, optimize, signal, spatial, stats
from scipy.spatial import distance

_rng = np.random.default_rng(1)
W = _rng.uniform(0.5, 2, 12)
T = np.arange(12.0)
GRID = np.linspace(-1, 12, 31)
MATRIX = _rng.standard_normal((12, 12)) + 4 * np.eye(12)
DESIGN = np.column_stack([T, np.ones(12)])
PRICES = [1.5, 2.5, 4.0, 8.0, 0.25, 3.0, 7.0, 1.0, 9.0, 2.0, 6.0, 5.0]
NAMES = {0: 5.0, 1: 7.0}
TREE = spatial.KDTree(_rng.standard_normal((50, 3)))
CURVE = interpolate.CubicSpline(T, W)
LINE = interpolate.interp1d(T, W, fill_value="extrapolate")
CUBIC = np.poly1d([1.0, -2.0, 0.5, 3.0])
SOS = signal.butter(2, 0.3, output="sos")
CLOUD = stats.multivariate_normal(W[:3])
COMPILED_TREE = spatial.cKDTree(TREE.data)
BELL = stats.norm(1, 2)


def labels(v):
    return (v > 0).astype(int) + (v > 1) + 2 * (v > 2)


def pushes_to_both_ends(v):
    out, high, low = np.zeros(12), v[v > 1], v[v < 0]
    out[: len(high)] = high
    out[12 - low.size :] = low
    return out


def partitions_in_place(v):
    v.partition(3)
    middle = v[3]
    v.sort()
    return middle


def nearest_pair(v):
    gaps = abs(v[:, None] - W[:5])
    np.fill_diagonal(gaps, 99)
    return gaps.min(0)


def replaces_by_mask(v):
    out = np.zeros(len(v))
    out[v > 0] = v[v > 0] - v[v > 0].mean()
    return out


def scales_by_mask(v):
    v[v > 1] *= 2
    return v


def fills_gaps(v):
    out, gaps = v.astype(float), v < 0
    if gaps.all():
        return out
    out[gaps] = np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), out[~gaps])
    return out


def writes_at_found_places(v):
    out = np.zeros(len(v))
    out[np.where(v > 1)] = 7
    out[labels(v)[v > 0]] = v[v > 0]
    return out


def changes_a_selection(v):
    kept = v[v > 0].astype(float)
    kept -= kept.sum()
    kept[kept < -5] = 0
    return kept.sum()


def clears_after_the_peak(v):
    out = v.copy()
    out[v.argmax() :] = 0
    return out


def longest_run(v):
    edges = np.flatnonzero(np.diff(np.concatenate(([0], v > 0, [0]))))
    return np.diff(np.r_[0, edges, 12]).max()


def adds_at(v):
    totals = np.zeros(5)
    np.add.at(totals, labels(v), v)
    np.put(totals, labels(v)[0], -1)
    np.putmask(totals, totals > 3, 3)
    return totals


def ignores_warnings(v):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", category=RuntimeWarning)
        return np.mean(v[v > 1]) + np.log(v[0] * 1.0)


def ignores_errors(v):
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(v * 1.0)


def has_a_handler(v):
    try:
        return math.sqrt(abs(v[0]))
    except ValueError:
        return -1.0


def commonest(v):
    votes = labels(v).tolist()
    return max(set(votes), key=votes.count)


def mode_by_unique(v):
    values, counts = np.unique(v[v != 0], return_counts=True)
    return values[counts.argmax()] if len(values) else v[0]


def writes_through_flat(v):
    grid = np.require(v, float, "W").reshape(3, 4) * 1
    grid.T.flat[v > 0] = grid.flat[v > 0] * grid.flags.writeable
    return grid.flat[2:9]


FUSED = [
    writes_through_flat,
    lambda v: [f(v[v != v[0]]) for f in (np.nanprod, np.nanstd, np.nanmedian, np.nanargmax)],
    lambda v: np.nancumsum(v[v != v[0]])[-1] + np.nanpercentile(v[v != v[0]], 30),
    lambda v: np.require(v, requirements=["C", "W"]) + np.require(v[v != 1], "f8").sum(),
    lambda v: np.asfortranarray(v) + np.asarray_chkfinite(v).view(np.ndarray) * v.nbytes,
    lambda v: v[np.iscomplexobj(v) + 2 * np.isrealobj(v[0]) + 4 * np.iterable(v[0])],
    lambda v: v.astype(np.result_type(v, 1.0)) + v.astype(np.common_type(v + 0.5)),
    lambda v: np.real_if_close(v)[np.isreal(v) | np.iscomplex(v)].sum() * np.array_equiv(v, v),
    lambda v: 0 if np.ma.isMaskedArray(v) or np.ma.is_masked(v) else sum(v.flat),
    lambda v: np.apply_over_axes(np.sum, v.reshape(2, 3, 2), [0, -1]),
    lambda v: np.matrix_transpose(v.reshape(3, 4)) + v.reshape(3, 4).mT,
    lambda v: np.add(*np.broadcast_arrays(v[:3, None], v[3:5])),
    lambda v: v[:9].reshape(3, 3)[np.triu_indices_from(v[:9].reshape(3, 3), 1)],
    lambda v: np.linalg.diagonal(v.reshape(3, 4)) + np.linalg.trace(v.reshape(3, 4), offset=1),
    lambda v: np.linalg.tensordot(v.reshape(3, 4), v.reshape(4, 3), axes=1),
    lambda v: np.polysub(np.polyadd(v[:3], v[3:]), np.polyint(v[:4])),
    lambda v: np.polymul(v[:3] + 20, W[:2]),
    lambda v: np.lexsort((v, v > 0)),
    lambda v: np.setxor1d(labels(v[:6]), labels(v[6:])).sum(),
    lambda v: np.vander(v, 0).size + v[0],
    # Convolution and filters
    *(lambda v, m=m, k=k: np.convolve(v, GRID[:k], m) for m in ("full", "same", "valid") for k in (1, 4, 5, 16, 17)),
    *(lambda v, m=m, k=k: np.correlate(v, GRID[:k], m) for m in ("full", "same", "valid") for k in (4, 5, 16, 17)),
    lambda v: np.correlate(v, v, mode="full"),
    lambda v: signal.convolve(v, [1, 2, 1, 5], mode="same"),
    lambda v: signal.correlate(v, W[:4], mode="same"),
    lambda v: signal.medfilt(v),
    lambda v: signal.medfilt(v, kernel_size=7),
    lambda v: signal.find_peaks(v)[0].sum(),
    lambda v: signal.find_peaks(v, height=1)[1]["peak_heights"].sum(),
    lambda v: signal.argrelextrema(v, np.greater_equal, order=2)[0].sum(),
    lambda v: len(signal.argrelmin(v)[0]),
    # Series
    *(lambda v, m=m: np.pad(v, (2, 15), mode=m) for m in ("constant", "edge", "reflect", "symmetric", "wrap")),
    lambda v: np.pad(v, [(0, 2)], constant_values=(1, 2)),
    lambda v: np.pad(v, 1, "constant", constant_values=v[3]),
    lambda v: np.pad(v.reshape(3, 4), ((1, 0), (0, 2))),
    lambda v: np.diff(v),
    lambda v: np.diff(v > 0),
    lambda v: np.diff(v, 2, prepend=0, append=[1, 2]),
    lambda v: np.diff(v.reshape(3, 4), axis=0),
    lambda v: np.ediff1d(v, to_begin=v[0]),
    lambda v: np.gradient(v),
    lambda v: np.gradient(v, 0.5),
    lambda v: np.gradient(v, T),
    lambda v: np.trapezoid(v),
    lambda v: integrate.trapezoid(v, x=np.cumsum(W)),
    lambda v: np.roll(v, -14),
    lambda v: np.roll(v, 3 - v.argmax()),
    lambda v: np.interp(GRID, T, v),
    lambda v: np.interp(v, T, W, left=-1, right=np.nan),
    lambda v: np.interp(2.5, np.cumsum(labels(v)), T),
    lambda v: np.linspace(v[0], v[1], 5),
    lambda v: np.linspace(0, v[1], 4, endpoint=False),
    lambda v: np.arange(v.argmax()).sum(),
    # Counting
    lambda v: np.bincount(labels(v)).argmax(),
    lambda v: np.bincount(labels(v), weights=W, minlength=5),
    lambda v: len(np.bincount(labels(v), minlength=3)),
    lambda v: np.bincount(labels(v)[v > 0], v[v > 0], 5).astype(float),
    lambda v: np.searchsorted(T, v, side="right"),
    lambda v: np.sort(v).searchsorted(1),
    lambda v: np.digitize(v, [0, 1, 2.5]),
    lambda v: np.digitize(v, [2, 1, 0], right=True),
    lambda v: np.histogram(v, bins=[-1, 0, 0.5, 2])[0],
    lambda v: np.histogram(v, 4, (-1, 3), density=True)[0],
    lambda v: np.concatenate(np.histogram(v, bins=3)),
    lambda v: np.histogram(v[v > 0], 5, (0, 5), weights=W[v > 0])[0],
    lambda v: np.unique(v).size,
    lambda v: np.unique(v)[-1],
    lambda v: np.unique(v, return_index=True)[1].sum(),
    lambda v: np.unique(v, return_inverse=True)[1],
    lambda v: np.unique_counts(labels(v)).counts.max(),
    mode_by_unique,
    lambda v: np.isin(v, [1, 3]),
    lambda v: np.isin(v, np.arange(0, 40, 2), invert=True),
    lambda v: np.trim_zeros(labels(v)).size,
    lambda v: np.extract(v > 0, v).sum(),
    lambda v: np.nonzero(v.reshape(3, 4) > 1)[1].sum(),
    lambda v: np.argwhere(v > 1).sum(),
    # Ragged values
    *(lambda v, f=f: f(v[v > 1]) for f in (len, np.size, np.sum, np.prod, np.mean, np.std, np.any, np.count_nonzero, np.nansum, np.linalg.norm)),
    *(lambda v, f=f: f(v[v.argmin() != T]) for f in (np.min, np.argmax, np.ptp, np.median, np.average, np.trapezoid, np.nanmean, max, sum)),
    lambda v: v[v > 1].var(ddof=1),
    lambda v: v[v > 1].shape[0],
    lambda v: np.percentile(v[v.argmax() >= T], [10, 75]),
    lambda v: np.sort(v[v.argmax() <= T])[-1],
    lambda v: np.cumsum(v[v > 0]).sum(),
    lambda v: np.log(v[v > 0] * 1.0).sum(),
    lambda v: np.dot(v[v > 0], W[v > 0]),
    lambda v: np.where(v[v > 0] > 1, 2, v[v > 0]).clip(0, 1.5).sum(),
    lambda v: v[v > 0][v[v > 0] < 2].sum(),
    lambda v: (v[v > 0][::-1] * np.arange(len(v[v > 0]))).sum(),
    lambda v: np.diff(np.where(v > 0)[0]).sum(),
    lambda v: np.nonzero(v > 1)[0][-1] if (v > 1).any() else -1,
    lambda v: W[np.where(v > 0)].sum(),
    lambda v: np.append(v[v > 1], 9)[0],
    lambda v: np.pad(v[v > 1], (0, 12 - len(v[v > 1]))),
    lambda v: v[: v.argmax()].sum(),
    lambda v: v[v.argmin() - 3 : v.argmax()].sum(),
    lambda v: np.delete(v, v.argmax()),
    lambda v: np.delete(v, np.where(v < 0)).sum(),
    replaces_by_mask, scales_by_mask, fills_gaps, writes_at_found_places, changes_a_selection,
    clears_after_the_peak, longest_run, adds_at,
    # Look-ups and rearrangements
    lambda v: PRICES[v.argmax()] * v,
    lambda v: NAMES[int(v[0] > 0)],
    lambda v: MATRIX[:, v.argmax()],
    lambda v: np.insert(v, 0, 1),
    lambda v: np.insert(v, [1, 3], v[:2]),
    lambda v: np.r_[1, v[:3], 0:2],
    lambda v: np.c_[v, W],
    lambda v: np.diag(v[:3]),
    lambda v: np.triu(v.reshape(3, 4), 1).trace(1),
    lambda v: np.fromiter((x * 2 for x in v), float),
    lambda v: np.apply_along_axis(np.cumsum, 0, v.reshape(3, 4)),
    # Elementwise
    lambda v: np.select([v < 0, v < 1], [-v, 5], 2),
    lambda v: np.array_equal(v > 0, v > -0.1),
    lambda v: np.allclose(v, v[0], atol=2),
    lambda v: np.subtract.outer(v[:3], W),
    lambda v: np.sinc(v),
    lambda v: np.fix(v * 1.5),
    lambda v: v.real + v.imag,
    ignores_warnings, ignores_errors, has_a_handler,
    # Fits and products
    lambda v: np.average(v, weights=W),
    lambda v: np.average(v.reshape(3, 4), 0, W[:3]),
    lambda v: np.polyval(v[:3], T),
    lambda v: np.polynomial.polynomial.polyval(v, W[:3]),
    lambda v: CUBIC(v),
    *(lambda v, d=d: np.polyfit(T, v, d) for d in (0, 1, 3)),
    lambda v: np.polyfit(range(len(v)), v, deg=1)[0],
    lambda v: np.polyfit(T + labels(v), v, 2),
    lambda v: np.polyfit(T[v.argmax() != T], v[v.argmax() != T], 1),
    lambda v: v - np.poly1d(np.polyfit(T, v + 100 * T**2, 2))(T),
    lambda v: np.polynomial.polynomial.polyfit(T, v, 2),
    lambda v: np.concatenate(np.linalg.lstsq(DESIGN, v, rcond=None)[:2]),
    lambda v: np.corrcoef(v, W),
    lambda v: np.cov(v, W, bias=True),
    lambda v: np.cov(v),
    lambda v: np.einsum("i,ij,j", v, MATRIX, v),
    lambda v: np.einsum("ij,kj->ki", v.reshape(3, 4), W.reshape(3, 4)),
    lambda v: np.tensordot(v, MATRIX, 1),
    lambda v: np.kron(v[:2], W),
    *(lambda v, f=f: f(v, W) for f in (distance.braycurtis, distance.canberra, distance.chebyshev, distance.cityblock, distance.correlation, distance.cosine, distance.euclidean, distance.hamming, distance.sqeuclidean)),
    lambda v: distance.euclidean(v[:6], v[6:]),
    lambda v: distance.minkowski(v, W, p=3),
    lambda v: distance.mahalanobis(v.clip(0, 9), W, MATRIX @ MATRIX.T),
    # Statistics
    stats.zscore, stats.skew, stats.kurtosis,
    lambda v: stats.zscore(v, ddof=1),
    lambda v: stats.skew(v[v.argmax() != T]),
    lambda v: stats.entropy(labels(v), base=2),
    lambda v: stats.entropy(W * labels(v), W),
    lambda v: stats.pearsonr(v, W),
    lambda v: stats.spearmanr(v, W).correlation,
    lambda v: stats.spearmanr(v, W).pvalue,
    lambda v: stats.linregress(T, v * W),
    lambda v: stats.linregress(T, v * W).intercept_stderr,
    *(lambda v, f=f: f(v * W) for f in (statistics.mean, statistics.fmean, statistics.median, statistics.stdev, statistics.pvariance)),
    lambda v: statistics.variance((v * W).tolist()),
    lambda v: statistics.mode(labels(v)),
    # Python
    lambda v: math.hypot(*v[:3]),
    lambda v: math.dist(v[:2], (1, 2)),
    lambda v: math.fsum(v * W),
    lambda v: math.prod(v[:3].tolist()),
    lambda v: math.isclose(v[0], v[1], abs_tol=1),
    lambda v: float(v[0]).is_integer(),
    lambda v: float(v[0]) ** 2,
    lambda v: sum(float(x) for x in v),
    lambda v: operator.mul(*operator.itemgetter(0, 2)(v)),
    lambda v: v * (type(v) == np.ndarray) * hasattr(v, "ndim") * getattr(v, "depth", 2) * callable(len),
    lambda v: getattr(v, "max")(),
    lambda v: sorted(v)[-2],
    lambda v: sorted(v.tolist(), reverse=True)[:3],
    lambda v: max(v, key=abs),
    lambda v: min(range(12), key=lambda i: v[i]),
    lambda v: len(set(v)),
    lambda v: 2 in set(v.tolist()),
    lambda v: Counter(labels(v)).most_common(1)[0],
    lambda v: Counter(v.tolist())[1],
    commonest,
    np.ndarray.max,
    lambda v, flag=True: v * 2 if flag is True else v,
    # Keywords
    lambda v: np.cumsum(v, out=v.copy()),
    lambda v: np.maximum.accumulate(v, out=v),
    lambda v: np.sum(v, where=v > 0),
    lambda v: v.all(where=v < 1),
    lambda v: v[v > 1].max(initial=2),
    lambda v: np.min(v, where=v > 0, initial=3),
    lambda v: np.mean(v, where=v > 0),
    lambda v: np.array(v, copy=None) * np.array(v, order="F").itemsize,
    lambda v: v[v > 99].max(initial=2),
    lambda v: np.sum(v, initial=3) * np.prod(v[:2], initial=2),
    lambda v: np.add.reduce(v, where=v > 0) + np.add.reduce(v, 0, float),
    lambda v: np.maximum.reduce(v, initial=1),
    lambda v: v.reshape(3, 4, order="F"),
    lambda v: np.reshape(v.reshape(2, 6), (-1, 3), order="F").ravel(order="C"),
    lambda v: v.reshape(3, 4).flatten("F") + np.ravel(v.reshape(4, 3), "F"),
    lambda v: np.asarray(v, order="C").astype(float, order="C") + np.ones_like(v, order="F"),
    lambda v: np.nan_to_num(v, copy=True),
    lambda v: np.isin(v, [1, 2], assume_unique=False),
    lambda v: v.take([v.argmax() + 9, -20], mode="clip") + np.take(v, v.argmin() - 30, mode="wrap"),
    # The rest
    pushes_to_both_ends, nearest_pair,
    lambda v: v[v > 0][1::2].sum() + v[v < 1][:-1:3].size,
    lambda v: np.maximum.accumulate(v[v < 1]).sum(),
    lambda v: v.compress(v > 0).sum(),
    lambda v: np.atleast_3d(v),
    lambda v: heapq.nlargest(3, v) + heapq.nsmallest(2, v),
    lambda v: max(enumerate(v), key=lambda pair: pair[1]),
    lambda v: np.polyder(v[:5], 2),
    lambda v: np.poly1d(W[:4] + v[:4] ** 2).deriv()(T),
    lambda v: np.hstack(np.polyfit(T, v * W, 2, full=True)),
    lambda v: linalg.toeplitz(v[:3]) @ linalg.toeplitz(v[:3], W),
    lambda v: np.append(*ndimage.label(v > 0)),
    lambda v: stats.scoreatpercentile(v, 30) + stats.scoreatpercentile(v, 100),
    lambda v: stats.kendalltau(T, v),
    lambda v: stats.kendalltau(T // 3, labels(v) + T % 2),
    lambda v: stats.kendalltau(np.tile(W, 3), np.tile(v, 3) + np.arange(36)),
    lambda v: stats.theilslopes(v),
    lambda v: stats.theilslopes(labels(v), T // 2, 0.9, "joint"),
    lambda v: interpolate.interp1d(T[(v > 0) | (T < 2)], (v * W)[(v > 0) | (T < 2)], fill_value="extrapolate")(GRID),
    lambda v: interpolate.interp1d(v * W + T / 7, W, bounds_error=False, fill_value=(0, 9.0))(T[v[0] < T]).sum(),
    lambda v: interpolate.interp1d(T[::-1] * (1 + W[0] * (v[0] > 0)), v * W)(2.5),
    lambda v: np.meshgrid(v[:2], v[2:5]),
    lambda v: np.choose(v > 0, [0, v]),
    lambda v: np.unravel_index(v.argmax(), (3, 4)),
    lambda v: np.ravel_multi_index(labels(v)[:2], (5, 6)),
    lambda v: np.piecewise(v, [v < 0, v > 1], [lambda x: x * x, 7, np.negative]),
    lambda v: np.intersect1d(v, [1, 2]).sum(),
    lambda v: np.setdiff1d(labels(v), [1, 2]).sum(),
    lambda v: np.union1d(v, [1, 2]).size,
    lambda v: np.vander(v[:3], 4),
    lambda v: np.polyfit(T, v * W, 2, w=W),
    lambda v: np.polynomial.chebyshev.chebfit(T / 12, v * W, 3),
    lambda v: np.corrcoef((v + W).reshape(4, 3), rowvar=False),
    lambda v: np.cov(v.reshape(3, 4)),
    lambda v: distance.pdist(v.reshape(-1, 2)),
    lambda v: stats.percentileofscore(v, v[-1]),
    lambda v: stats.percentileofscore(v, 1, kind="weak"),
    optimize.rosen, linalg.norm,
]  # fmt: skip

BATCHED = [
    *(lambda v, f=f: f(v) for f in (np.fft.fft, np.fft.rfft, np.fft.irfft, fft.rfft, fft.dct, np.unwrap, np.i0)),
    lambda v: np.fft.ifft(np.fft.fft(v, 16) * 2).real,
    lambda v: np.fft.fft(v).conj().imag,
    lambda v: np.angle(np.fft.rfft(v)[1] + 100),
    lambda v: abs(np.fft.fft2(v.reshape(3, 4))),
    lambda v: np.sort(v.reshape(3, 4), axis=0),
    lambda v: v.reshape(3, 4).cumsum(1),
    lambda v: np.median(v.reshape(3, 4), axis=-1),
    lambda v: np.gradient(v, edge_order=2),
    lambda v: np.gradient(v, np.cumsum(W)),
    lambda v: np.linalg.det(v[:9].reshape(3, 3)),
    lambda v: np.linalg.inv(v[:4].reshape(2, 2) + 50 * np.eye(2)),
    lambda v: np.linalg.slogdet(np.diag(v) + MATRIX).logabsdet,
    lambda v: np.linalg.svd(v.reshape(3, 4), compute_uv=False),
    lambda v: np.linalg.eigvalsh(np.outer(v, v)),
    lambda v: np.linalg.solve(MATRIX, v),
    lambda v: np.linalg.solve(np.diag(v) + 9 * MATRIX, W),
    lambda v: np.einsum("ii", v[:9].reshape(3, 3)),
    lambda v: integrate.simpson(v, x=T),
    lambda v: integrate.cumulative_trapezoid(v, dx=2, initial=0),
    lambda v: ndimage.gaussian_filter1d(v, 1.5),
    lambda v: ndimage.gaussian_filter(v, sigma=2, mode="nearest"),
    lambda v: ndimage.uniform_filter1d(v, size=3),
    lambda v: ndimage.median_filter(v, 3),
    lambda v: ndimage.convolve1d(v, W[:3]),
    lambda v: signal.lfilter([1, 2], [1, 0.5], v),
    lambda v: signal.sosfiltfilt(SOS, v),
    lambda v: signal.savgol_filter(v, 5, 2),
    lambda v: signal.detrend(v),
    lambda v: abs(signal.hilbert(v)),
    lambda v: signal.resample(v, 7),
    lambda v: signal.welch(v, fs=4, nperseg=6),
    lambda v: signal.fftconvolve(v, W[:4], mode="same"),
    lambda v: signal.medfilt(np.tile(v, 3), 25),
    lambda v: stats.zscore(v, nan_policy="omit"),
    lambda v: stats.skew(v, bias=False),
    lambda v: stats.describe(v).minmax,
    lambda v: stats.sem(v),
    lambda v: stats.iqr(v),
    lambda v: stats.gmean(v * v + 1),
    lambda v: stats.trim_mean(v, 0.2),
    lambda v: stats.median_abs_deviation(v),
    lambda v: stats.circmean(v),
    lambda v: stats.ttest_1samp(v, 0.5).pvalue,
    lambda v: stats.ttest_ind(v[:5], v[5:], equal_var=False),
    lambda v: stats.f_oneway(v[:4], v[4:8], W)[1],
    lambda v: stats.norm.cdf(v, loc=1) * stats.norm.ppf(0.975),
    lambda v: stats.norm.pdf(T, v[0], scale=2),
    lambda v: stats.poisson.pmf(labels(v), 2.0),
    lambda v: BELL.sf(v[0]),
    lambda v: stats.multivariate_normal.pdf(v[:2], mean=[0, 1], cov=np.eye(2)),
    lambda v: CLOUD.logpdf(v[:3]),
    lambda v: stats.mannwhitneyu(v, W).pvalue,
    lambda v: np.argpartition(v, -3)[-3:],
    partitions_in_place,
    lambda v: v.argpartition(2)[2],
    lambda v: np.logaddexp.reduce(v) + np.hypot.reduce(v.reshape(3, 4), axis=-1),
    lambda v: np.fmax.accumulate(v) * np.logical_or.accumulate(v > 1),
    lambda v: np.bitwise_xor.reduce(labels(v).reshape(3, 4)),
    lambda v: ndimage.convolve(v, W[:4]) + ndimage.grey_opening(v, 3),
    lambda v: [stats.tmean(v), stats.tstd(v)],
    lambda v: stats.norm(v[0], scale=2).cdf(T),
    lambda v: stats.t.interval(0.95, 11, v.mean(), 2),
    lambda v: np.packbits(v > 0),
    lambda v: np.unpackbits(np.packbits(v.reshape(2, 6) > 0, 1), -1, count=7, bitorder="little"),
    lambda v: np.add.reduceat(v, [0, 4, 10]),
    lambda v: ndimage.binary_dilation(v > 1),
    lambda v: distance.cdist([v], MATRIX),
    lambda v: distance.cdist(MATRIX[:, :4], v.reshape(3, 4), "cityblock"),
    lambda v: COMPILED_TREE.query(labels(v)[:3])[0],
    lambda v: TREE.query(np.nan_to_num(v[:3], posinf=0, neginf=0), k=2)[1],
    lambda v: CURVE(v) + LINE(v[0]),
    lambda v: interpolate.interp1d(T, v, kind="cubic")(GRID[3:-3]),
    lambda v: interpolate.CubicSpline(T, v)(2.5),
    lambda v: interpolate.PchipInterpolator(T[v.argmax() != T], v[v.argmax() != T])(GRID),
    lambda v: stats.kstat(v[v.argmax() != T], 3),
    lambda v: stats.wasserstein_distance(v, W),
    lambda v: signal.find_peaks(v, distance=3, prominence=0.5)[0].sum(),
    lambda v: distance.pdist(v.reshape(4, 3), "chebyshev"),
    lambda v: np.poly(v[:3]),
]  # fmt: skip
