"""The forms in which SciPy's transforms, integrals and filters are batched."""

from functools import partial
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.rules.call_forms import CallForm, batch
from tensorkit.lanes.rules.lane_groups import (
    alone_where,
    any_in_lane,
    extremes_alone,
    narrow_floats_alone,
)
from tensorkit.lanes.rules.numpy.batched import TRANSFORM
from tensorkit.lanes.rules.settings import (
    Allowed,
    OneOf,
    Settings,
    array,
    flag,
    number,
    vector,
    words,
)
from tensorkit.lanes.tracer.ragged import Ragged
from tensorkit.lanes.tracer.values import Traced

_signal = partial(batch, "scipy.signal")
_ndimage = partial(batch, "scipy.ndimage")
_integrate = partial(batch, "scipy.integrate")
_fft = partial(batch, "scipy.fft")

_TRANSFORM = TRANSFORM.but(data="x").allowing(type=OneOf([1, 2, 3, 4]), orthogonalize=flag)
_fft("fft ifft rfft irfft hfft ihfft dct idct dst idst", _TRANSFORM.allowing(workers=number))
batch("scipy.fftpack", "fft ifft rfft irfft dct idct dst idst", _TRANSFORM)

_INTEGRAL = CallForm("y x", {"dx": number, "initial": number}, kinds="biufc")
_integrate("trapezoid", _INTEGRAL.but(ragged="fixed", same_bits=True))
_integrate("simpson", _INTEGRAL.but(ragged="fixed", groups=narrow_floats_alone))
_integrate("cumulative_trapezoid cumulative_simpson", _INTEGRAL.but(ragged="same", same_bits=True))


def _window_fits(settings: Settings, x: Traced) -> bool:
    """Past one reflection, the N-d code may read outside a lane, and is not the 1-D code."""
    masks = [settings.get(name) for name in ("footprint", "structure", "weights")]
    sizes = [np.shape(mask) for mask in masks if mask is not None]
    sizes += [] if settings.get("size") is None else [settings["size"]]
    return all(
        np.size(size) in (1, x.ndim) and np.all(np.less_equal(size, x.shape)) for size in sizes
    )


def _ranks_alike(settings: Settings, x: Traced) -> bool:
    """The code for vectors ignores a footprint's holes, and converts `cval` to their dtype."""
    if x.ndim == 1 and (
        settings["footprint"] is not None or (settings["cval"] and x.dtype != float)
    ):
        return False
    return _window_fits(settings, x) and x.dtype != np.float16 and not np.isnan(settings["cval"])


def _unordered_alone(settings: Settings, x: Array) -> Array:
    """The code for vectors sorts NaN elsewhere, and does not round integers to float64."""
    unordered = x != x if x.dtype.kind == "f" else np.abs(x.astype(float)) >= 2**53
    return alone_where(any_in_lane(unordered))


_EDGES: dict[str, Allowed] = {
    "mode": words("reflect constant nearest mirror wrap"),
    "cval": number,
    "origin": number,
}
_GAUSSIAN = dict.fromkeys(["sigma", "order", "truncate", "radius"], number)
_LINES = CallForm("input", _EDGES | _GAUSSIAN, ragged="same", same_bits=True)
_BOXES = _LINES.but(lanes="axes").allowing(size=vector, sigma=vector)
_WINDOWS = _BOXES.but(ragged=None, accepts=_window_fits).allowing(footprint=array, structure=array)

_ndimage(
    "convolve1d correlate1d gaussian_filter1d maximum_filter1d minimum_filter1d uniform_filter1d "
    "spline_filter1d",
    _LINES.allowing(weights=vector, size=number),
)
_ndimage("gaussian_filter uniform_filter", _BOXES)
_ndimage(
    "convolve correlate maximum_filter minimum_filter grey_closing grey_dilation grey_erosion "
    "grey_opening",
    _WINDOWS.allowing(weights=array),
)
_ndimage(
    "binary_closing binary_dilation binary_erosion binary_opening",
    _WINDOWS.allowing(iterations=number, border_value=flag),
)
_ndimage(
    "median_filter percentile_filter rank_filter",
    _WINDOWS.but(accepts=_ranks_alike, groups=_unordered_alone).allowing(
        percentile=number, rank=number
    ),
)


def _window(item: Any) -> bool:
    """A window's name, its name and parameters, or its values."""
    name, *parameters = item if type(item) is tuple and item else [item]
    return vector(item) or (type(name) is str and vector(parameters))


def _fits_a_line(settings: Settings, *blocks: Array) -> Array:
    """Least squares refuses a block with one NaN, and scales all lanes by the largest."""
    if settings["detrend"] == "linear":
        return extremes_alone(settings, *blocks)
    return np.zeros(len(blocks[0]), int)


def _equally_long(settings: Settings, *data: Any) -> bool:
    return Ragged not in map(type, data) and len({x.shape for x in data}) == 1


_SIGNAL = CallForm("x", kinds="biufc", same_bits=True)
_FILTER = _SIGNAL.but(ragged="same").allowing(
    b=vector, a=vector, sos=array, padtype=OneOf(["even", "constant", None]), padlen=number
)
_signal("lfilter filtfilt sosfilt sosfiltfilt", _FILTER)
_signal("hilbert", _SIGNAL.but(ragged="same").allowing(N=number))
_signal("decimate", _SIGNAL.allowing(q=number, n=number, ftype=words("fir"), zero_phase=flag))
_signal("resample", _SIGNAL.but(ragged="fixed").allowing(num=number, window=_window))

_RATES = _SIGNAL.allowing(up=number, down=number, cval=number)
_signal("upfirdn", _RATES.allowing(h=vector, mode=words("edge wrap symmetric")))
_signal("resample_poly", _RATES.allowing(window=_window, padtype=words("line mean edge")))


def _overlaps(settings: Settings, size: int) -> float:
    window = settings["window"]
    segment = min(
        size,
        settings.get("nperseg") or (len(window) if vector(window) and not number(window) else 256),
    )
    overlap = settings.get("noverlap")
    step = max(segment - (segment // 2 if overlap is None else overlap), 1)
    segments = (size - segment) // step + 1
    return float(max(segments * max(settings["nfft"] or 0, segment) / size, 1))


_SPECTRUM = _SIGNAL.but(
    copies=_overlaps,
    groups=_fits_a_line,
    shared=[0],
    same_bits=lambda settings: settings["detrend"] != "linear",
).allowing(
    **dict.fromkeys(["fs", "nperseg", "noverlap", "nfft"], number),
    window=_window,
    detrend=OneOf([False, "constant", "linear"]),
    return_onesided=flag,
    average=words("median"),
)
_DENSITY = _SPECTRUM.allowing(scaling=words("spectrum"))
_signal("periodogram welch", _DENSITY)
_signal("csd coherence", _DENSITY.but(data="x y", accepts=_equally_long))
_signal("spectrogram", _DENSITY.but(shared=[0, 1]).allowing(mode=words("complex magnitude")))
_signal(
    "stft",
    _SPECTRUM.but(shared=[0, 1]).allowing(
        scaling=words("psd"), boundary=OneOf(["even", None]), padded=flag
    ),
)

_signal(
    "fftconvolve oaconvolve",
    CallForm("in1 in2", {"mode": words("same valid")}, kinds="biufc", lanes="axes", same_bits=True),
)

_FIT = CallForm("x", groups=extremes_alone, ragged="same")
_signal(
    "detrend",
    _FIT.but(
        data="data", same_bits=lambda settings: settings["type"] in ("constant", "c")
    ).allowing(type=words("constant c l"), bp=vector),
)
_signal(
    "savgol_filter",
    _FIT.but(same_bits=lambda settings: settings["mode"] != "interp").allowing(
        **dict.fromkeys(["window_length", "polyorder", "deriv", "delta", "cval"], number),
        mode=words("mirror constant nearest wrap"),
    ),
)
