"""Model-written cases for the batched forms: data, and a value for each setting of each form."""

import importlib
import inspect
from typing import NamedTuple

import numpy as np
from scipy import signal

from tensorkit.lanes.rules import call_forms
from tensorkit.lanes.rules.settings import OneOf, flag

# A lane holds this many samples of this length. Most sets of data have as many lanes.
SAMPLES, LENGTH = 3, 12
SHAPES = {0: (), 1: (12,), 2: (3, 4), 3: (3, 2, 2)}


def _data():
    rng = np.random.default_rng(7)

    def uniform(lanes=LENGTH):
        return rng.uniform(0.1, 3, (lanes, SAMPLES * LENGTH))

    mixed = uniform(24)
    mixed[0], mixed[1] = 0, 1.5
    mixed[2:4] *= 1e-9
    mixed[4:8] = rng.integers(0, 4, (4, 36))
    mixed[8:12, 1::LENGTH] = mixed[8:12, ::LENGTH]
    mixed[12:17, [3, 17, 26]] = np.nan
    mixed[17:19] -= 1.5
    gaps = np.where(rng.random((LENGTH, 36)) < 0.1, np.nan, uniform())
    gaps[1] = np.nan
    extreme = uniform()
    extreme[0], extreme[3, 2::LENGTH], extreme[5, 4], extreme[7, 1] = np.nan, np.inf, -np.inf, 1e200
    finite = mixed[np.isfinite(mixed).all(1)]
    return {
        "mixed": mixed,
        "short mixture": mixed[[0, 2, 4, 5, 8, 12, 13, 17, 20, 21, 22, 23]],
        "finite": finite,
        "finite float32": finite.astype("f4"),
        "mixed float32": mixed.astype("f4"),
        "tiny": (uniform() - 1) * 1e-12,
        "gaps": gaps,
        "extreme": extreme,
        "small integers": rng.integers(0, 5, (LENGTH, 36)) * (np.arange(LENGTH)[:, None] > 0),
        "uint8": rng.integers(0, 256, (4, 36)).astype("u1"),
        "bool": uniform(4) > 1,
        "complex": uniform(3) + 1j * uniform(3),
        "two lanes": uniform(2),
    }


DATA = _data()
SOS = signal.butter(2, 0.3, output="sos")
TAPS = [0.2, 0.5, -0.1]

# For the settings whose form does not spell out its choices. The first serves if one is required.
VALUES = {
    "a": [[1, 0.4], 2.0], "alpha": [0.8], "b": [TAPS], "base": [2], "bp": [[4, 8]], "center": [0.5],
    "cval": [1.0], "ddof": [0, 2], "delta": [0.5], "deriv": [1], "discont": [1.0], "down": [3],
    "dtype": [np.float32], "dx": [0.5], "edge_order": [2], "fs": [4.0], "h": [TAPS], "high": [2.0],
    "inclusive": [(False, True)], "initial": [0], "iterations": [2, 0], "kth": [1, [0, 1]],
    "lambda_": [0.5], "limits": [(0.5, 2.0), (None, 1.0)], "low": [-1.0], "lowerlimit": [1.0],
    "n": [3, 16], "N": [16], "nfft": [16], "noverlap": [1], "nperseg": [4], "num": [7, 16],
    "order": [3, [2, 4], [1, 2, 3]], "origin": [-1], "p": [2], "padlen": [2], "percentile": [30],
    "period": [2], "polyorder": [1], "popmean": [0.5], "proportiontocut": [0.2], "radius": [2],
    "q": [0.3, [0.05, 0.95], np.linspace(0, 1, LENGTH)], "rank": [1], "rcond": [0.1],
    "rng": [(10, 90)], "rtol": [0.1], "s": [(4, 6)], "scale": [2.0], "sigma": [1.5], "size": [3, 2],
    "sos": [SOS], "tol": [0.5], "trim": [0.2], "truncate": [2.0], "up": [2], "upperlimit": [1.0],
    "varargs": [(0.5,), (np.cumsum(np.linspace(1, 2, LENGTH)),)], "weights": [TAPS],
    "window": ["hamming", ("kaiser", 4.0)], "window_length": [3], "workers": [1],
    "footprint": [[1, 0, 1]], "structure": [[1, 1, 0]],
}  # fmt: skip

# Where a setting's name means something else in one function.
OWN_VALUES = {
    "decimate": {"q": [2], "n": [2], "zero_phase": [False, True]},
    "differential_entropy": {"window_length": [1, 3, None]},
    "gaussian_filter": {"order": [1]},
    "gaussian_filter1d": {"order": [1]},
    "spline_filter1d": {"order": [2]},
    "matrix_power": {"n": [3, -2, 0, 1]},
    "tmin": {"inclusive": [False]},
    "tmax": {"inclusive": [False]},
}

# The settings that a call needs to be valid, or of interest, though they have defaults.
NEEDED = {
    "n": "decimate",
    "nperseg": "coherence csd spectrogram stft welch",
    "order": "moment",
    "padlen": "filtfilt sosfiltfilt",
    "window_length": "differential_entropy",
    "zero_phase": "decimate",
    "size": "grey_closing grey_dilation grey_erosion grey_opening maximum_filter median_filter "
    "minimum_filter percentile_filter rank_filter",
}

# Settings that are valid only with others.
TOGETHER = {
    "cval": {"mode": "constant"},
    "footprint": {"size": None},
    "structure": {"size": None},
    "inclusive": {"limits": (1.0, 3.0), "lowerlimit": 1.0, "upperlimit": 3.0},
    "proportiontocut": {"center": "trimmed"},
}

SQUARE = "cholesky cond det eig eigh eigvals eigvalsh inv matrix_power slogdet".split()


class Case(NamedTuple):
    """A call of a listed function, on the first `samples` of a lane, in one rank."""

    spelling: str
    settings: dict
    rank: int
    samples: int
    ragged: bool = False

    def lane_function(self):
        module, name = self.spelling.split(":")
        func, form = function_of(self.spelling), call_forms.FORMS[self.spelling]
        rank, count, ragged, settings = self.rank, self.samples, self.ragged, dict(self.settings)
        square = name in SQUARE or (module == "numpy.linalg" and "hermitian" in settings)
        shape = {2: (3, 3), 3: (3, 2, 2)}[rank] if square else SHAPES[rank]
        size, spacings = int(np.prod(shape)), settings.pop("varargs", ())
        for mask in {"footprint", "structure", "weights"} & settings.keys():
            if rank == 2 and not name.endswith("1d"):
                settings[mask] = [settings[mask], settings[mask][::-1]]
        step = LENGTH
        if name == "wilcoxon":  # For shorter samples with ties, SciPy takes seconds.
            step, size, shape = 18, 18, (18,)
        names = form.data.split()
        by_name = next(iter(parameters_of(self.spelling))) != names[0]

        def call(v):
            data = [v[i * step : i * step + size].reshape(shape) for i in range(count)]
            if ragged:
                data = [x[data[0] == data[0]] for x in data]
            if name == "cholesky":
                data = [data[0] + 9 * np.eye(shape[-1], dtype=v.dtype)]
            if names[0] == "f_obs" and count == 2:
                data[1] = data[0][::-1]  # The sums must agree.
            if count == 2 and module == "scipy.integrate":
                data[1] = np.cumsum(data[1], -1)
            if by_name:
                return func(**{names[0]: data[0]}, **settings)
            if len(names) == 2 and count == 2 and names[1] in ("x", "weights"):
                return func(data[0], **{names[1]: data[1]}, **settings)
            return func(*data, *spacings, **settings)

        return call


def function_of(spelling):
    module, name = spelling.split(":")
    return getattr(importlib.import_module(module), name, None)


def parameters_of(spelling):
    return inspect.signature(function_of(spelling)).parameters


def values_of(spelling, setting):
    """Raises `KeyError` for a listed setting that has no case."""
    allowed = call_forms.FORMS[spelling].settings[setting]
    if own := OWN_VALUES.get(spelling.split(":")[1], {}).get(setting):
        return own
    if allowed is flag:
        return [not parameters_of(spelling)[setting].default]
    if isinstance(allowed, OneOf):
        return [*allowed.choices, *(VALUES[setting] if allowed.otherwise else ())]
    return VALUES[setting]


def plain_cases(spelling):
    """The calls with only the settings that they need: for each rank and number of samples."""
    form, parameters = call_forms.FORMS[spelling], parameters_of(spelling)
    names, name = form.data.split(), spelling.split(":")[1]
    needed = {
        setting: values_of(spelling, setting)[0]
        for setting, parameter in parameters.items()
        if setting not in [*names, "varargs", "kwargs"]
        and (parameter.default is parameter.empty or name in NEEDED.get(setting, "").split())
    }
    if parameters[names[0]].kind is inspect.Parameter.VAR_POSITIONAL:
        counts = [SAMPLES]
    else:
        given = [parameters[each] for each in names if each in parameters]
        counts = (
            [2]
            if name == "spearmanr"
            else range(sum(each.default is each.empty for each in given), len(given) + 1)
        )
    for rank in form.ranks:
        axis = {"axis": 0} if form.lanes == "axis" and rank > 1 else {}
        yield from (Case(spelling, needed | axis, rank, count) for count in counts)


def varied_cases(spelling):
    """The calls with each value of each setting, and on ragged vectors."""
    form, parameters = call_forms.FORMS[spelling], parameters_of(spelling)
    plain = list(plain_cases(spelling))
    for setting in (name for name in form.settings if name in parameters):
        is_2d = setting == "footprint" and "rank" in form.settings
        base = plain[-1] if is_2d else plain[0]
        together = {k: v for k, v in TOGETHER.get(setting, {}).items() if k in parameters}
        for value in values_of(spelling, setting):
            yield base._replace(settings=base.settings | together | {setting: value})
    if form.lanes == "axis" and plain[-1].rank > 1:
        several = (
            {"q": [0.1, 0.5, 0.9], "keepdims": True}
            if "q" in form.settings and form.leading
            else {}
        )
        yield plain[-1]._replace(settings=plain[-1].settings | several | {"axis": -1})
    if form.ragged:
        yield from (case._replace(ragged=True) for case in plain if case.rank == 1)
