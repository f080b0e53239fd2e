"""Model-written cases for the rules that batch a call without a listed form.

Each is a function of a lane of 36 numbers, and the sets of data that it is for, if not all.
"""

from functools import partial

import numpy as np
import pytest
from scipy import interpolate, signal, spatial, stats
from scipy.spatial import distance

from tensorkit.lanes.rules.numpy.elementwise import BINARY_UFUNCS
from tensorkit.lanes.rules.scipy.curves import CURVES
from tensorkit.lanes.rules.scipy.objects import DISTRIBUTION_METHODS, DISTRIBUTIONS
from tensorkit.lanes.rules.scipy.peaks import PEAK_SETTINGS

pd = pytest.importorskip("pandas")

_rng = np.random.default_rng(3)
KNOTS = np.cumsum(_rng.uniform(0.5, 1, 12))
REPEATED_KNOTS = np.array([0, 1, 2, 3, 3, 4, 5, 6, 7, 8, 9, 10.0])
POINTS = np.r_[KNOTS[:4], np.linspace(KNOTS[0], KNOTS[-1], 8)]
DAY = np.datetime64("2020-01-30")
TIMES = np.cumsum(np.random.default_rng(4).uniform(0.5, 1, 36))
BEYOND = np.linspace(-1, 12, 12)
MATRIX = _rng.standard_normal((12, 12)) + 4 * np.eye(12)
TREE = spatial.KDTree(_rng.standard_normal((50, 3)))
CLOUD = stats.multivariate_normal([0.0, 1.0, 2.0])
BELLS = stats.norm(np.arange(12.0), 2)
SPLINE = interpolate.CubicSpline(KNOTS, MATRIX[:, :2])
LINE = interpolate.interp1d(REPEATED_KNOTS, KNOTS, bounds_error=False)
BASIS = interpolate.make_interp_spline(KNOTS, MATRIX[0])

REAL = "mixed", "mixed float32", "tiny", "gaps", "extreme", "small integers", "uint8", "two lanes"
FINITE = "finite", "finite float32", "tiny", "small integers", "uint8", "two lanes"

CASES = {
    "a rolling Series": (lambda v: pd.Series(v).rolling(3).mean().to_numpy(), "mixed", "gaps"),
    "dates": (lambda v: (DAY + v.astype(int)).astype("M8[M]").astype(int), "small integers"),
    "solve": (lambda v: np.linalg.solve(v[:9].reshape(3, 3), v[9:12]),),
    "solve for columns": (lambda v: np.linalg.solve(v[:9].reshape(3, 3), v[12:24].reshape(3, 4)),),
    "solve by a fixed matrix": (lambda v: np.linalg.solve(MATRIX, v[:12]),),
    "eigvals": (lambda v: np.linalg.eigvals(v[:4].reshape(2, 2)),),
    "roots": (lambda v: np.roots(v[:3] + 1), "mixed", "mixed float32", "gaps", "complex"),
    "roots with zeros": (lambda v: np.roots(np.r_[v[:2], 1, v[3:5], 1, v[6]]), "small integers"),
    "poly": (lambda v: np.poly(v[:5]), *REAL),
    "lstsq": (lambda v: np.linalg.lstsq(v[:24].reshape(12, 2), v[24:]), "finite", "tiny"),
    "lstsq of two": (lambda v: np.linalg.lstsq(v[:18].reshape(6, 3), MATRIX[:6, :2]), "finite"),
    "normal fit": (lambda v: stats.norm.fit(v), *REAL),
    "packbits": (lambda v: np.packbits(v.reshape(3, 12) > 1, 1, bitorder="little"), *REAL),
    "unpackbits": (lambda v: np.unpackbits(v[:3], count=12), "uint8"),
    "real and imag": (lambda v: ((v * 1j).imag, np.real(v[0] * (1 + 1j))),),
    "einsum": (lambda v: np.einsum("ii,j->j", v[:9].reshape(3, 3), v[12:24]),),
    "medfilt": (lambda v: signal.medfilt(v, 25), *FINITE),
    "cdist": (lambda v: distance.cdist(v[:12].reshape(4, 3), MATRIX[:, :3], "cosine"), *REAL),
    "frozen with arrays": (lambda v: BELLS.cdf(v[0]), *REAL),
    "density of valid points": (lambda v: stats.t.logpdf(v[v == v], 3, scale=2), "gaps"),
    "query": (lambda v: TREE.query(v[:3]), *REAL),
    "query for several": (lambda v: TREE.query(v[:12].reshape(4, 3), k=[1, 3], p=1), *REAL),
    "normal density": (lambda v: (CLOUD.pdf(v[:3]), CLOUD.logpdf(v.reshape(12, 3))), *REAL),
    "density by name": (lambda v: stats.multivariate_normal.pdf(v[:2], [0, 1], 2), *REAL),
    "interpolants": (lambda v: (SPLINE(v[:12]), SPLINE(v[0]), LINE(v), BASIS(v[:12])), *REAL),
    "interpolant of valid points": (lambda v: LINE(v[v == v]), "mixed"),
    "repeated knot": (lambda v: interpolate.interp1d(REPEATED_KNOTS, v[:12])(range(10)), *FINITE),
}  # fmt: skip


def _methods_of(ufunc, v):
    grid = v[:12].reshape(3, 4)
    return (
        ufunc.reduce(v[:12]),
        ufunc.reduce(grid, axis=0),
        ufunc.accumulate(grid, axis=-1),
        ufunc.reduceat(v[:12], [0, 4, 10]),
    )


for _ufunc in {*BINARY_UFUNCS} - {np.power, np.arctan2, np.ldexp}:
    if _ufunc.nout == 1:
        CASES[_ufunc.__name__] = partial(_methods_of, _ufunc), "mixed", "uint8", "bool"


def _all_methods(distribution, names, shapes, v):
    x = v[:12] / 3
    return (
        *(getattr(distribution, name)(x, *shapes) for name in names if name != "interval"),
        distribution.interval(0.9, *shapes, loc=v[0]),
        distribution.cdf(x, *(shape * (1 + v[1]) for shape in shapes)),
    )


for _name in DISTRIBUTIONS:
    _distribution = getattr(stats, _name)
    _shapes = (3, 0.4)[-_distribution.numargs :] if _distribution.numargs else ()
    _names = [name for name in DISTRIBUTION_METHODS if hasattr(_distribution, name)]
    CASES[_name] = partial(_all_methods, _distribution, _names, _shapes), "mixed"


def _curve(kind, settings, points, v):
    curve = kind(KNOTS, v[:12], **settings)
    return curve(points), curve(KNOTS[3])


CURVE_VALUES = {
    "extrapolate": [False],
    "bounds_error": [False],
    "assume_sorted": [True],
    "fill_value": ["extrapolate", 2.0, (0, 9.0)],
}

for _name, _settings in CURVES.items():
    _kind = getattr(interpolate, _name)
    CASES[_name] = partial(_curve, _kind, {}, POINTS), *FINITE
    for _setting, _allowed in _settings.items():
        for _value in CURVE_VALUES.get(_setting) or _allowed.choices:
            _given = {_setting: _value} | ({"bounds_error": False} if _name == "interp1d" else {})
            CASES[f"{_name} {_setting}={_value}"] = partial(_curve, _kind, _given, BEYOND), "finite"


def _on_valid(kind, settings, v):
    valid = v == v
    curve = kind(TIMES[valid], v[valid], **settings)
    inner = curve(TIMES[valid][1:] - 0.1)
    return inner, curve(2.5), curve(TIMES[:12].reshape(3, 4) * 4 - 3)


for _name, _given in [
    ("PchipInterpolator", {}),
    ("PchipInterpolator", {"extrapolate": False}),
    *(("CubicSpline", {"bc_type": ends}) for ends in CURVES["CubicSpline"]["bc_type"].choices),
    ("make_interp_spline", {}),
    ("make_interp_spline", {"bc_type": "natural"}),
    ("interp1d", {"kind": "cubic", "fill_value": "extrapolate"}),
    ("interp1d", {"kind": 3, "fill_value": (0, 9.0), "bounds_error": False}),
]:
    _case = partial(_on_valid, getattr(interpolate, _name), _given)
    CASES[f"{_name} on valid points {_given}"] = _case, "mixed", "mixed float32", "gaps"


def _peaks(settings, v):
    places, properties = signal.find_peaks(v, **settings)
    return places, *(properties[name] for name in sorted(properties.keys()))


PEAK_VALUES = {
    "height": (1, 2.5), "threshold": 0.5, "prominence": (1, None), "plateau_size": 2,
    "distance": 4.5, "wlen": 5,
}  # fmt: skip

for _setting in PEAK_SETTINGS:
    _given = {"prominence": 0, _setting: PEAK_VALUES[_setting]}
    CASES[f"peaks by {_setting}"] = partial(_peaks, _given), "mixed", "extreme", "small integers"
