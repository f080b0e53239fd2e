"""The forms in which NumPy's functions are batched."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array
from tensorkit._core.axes import Axis
from tensorkit.lanes.rules.batched_calls import call_batched
from tensorkit.lanes.rules.call_forms import CallForm, batch, kept
from tensorkit.lanes.rules.lane_groups import alone_where, any_in_lane
from tensorkit.lanes.rules.numpy.elementwise import BINARY_UFUNCS
from tensorkit.lanes.rules.operands import possibly_shared
from tensorkit.lanes.rules.settings import OneOf, Settings, flag, number, vector, words
from tensorkit.lanes.tracer.table import METHODS, PROPERTIES, Func, rule
from tensorkit.lanes.tracer.values import Lifted, Traced, TracedScalar, lift

_linalg = partial(batch, "numpy.linalg")
_numpy = partial(batch, "numpy")
_fft = partial(batch, "numpy.fft")


def is_dtype(item: object) -> bool:
    return isinstance(item, type | np.dtype | str)


def _one_spacing(spacings: tuple[Any, ...]) -> bool:
    return len(spacings) == 1 and vector(spacings[0])


def _empty_slices_alone(settings: Settings, a: Array) -> Array:
    """The first slice decides the dtype of all, and one with nothing but NaN has another."""
    return alone_where(any_in_lane(np.isnan(np.fmax.reduce(a, settings["axis"]))))


_ALONG = CallForm("a", ranks=(1, 2, 3), same_bits=True)
_SORT = _ALONG.but(kinds="biufc").allowing(kind=words("quicksort stable mergesort"), stable=flag)
_MEDIAN = _ALONG.allowing(keepdims=flag)
_QUANTILE = _MEDIAN.but(leading=True).allowing(
    q=vector,
    method=words(
        "lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation "
        "interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased"
    ),
)

_numpy("sort argsort", _SORT)
_numpy("partition argpartition", _ALONG.allowing(kth=vector))
_numpy("cumsum cumprod", _ALONG.but(kinds="biufc").allowing(dtype=is_dtype))
_numpy("median", _MEDIAN)
_numpy("nanmedian", _MEDIAN.but(ranks=(2, 3)))  # NumPy has separate code for 1-D input.
_numpy("percentile quantile", _QUANTILE)
_numpy("nanpercentile nanquantile", _QUANTILE.but(groups=_empty_slices_alone))
_EXACT = _ALONG.but(ranks=(1, 2))
_numpy("unwrap", _EXACT.but(data="p", ragged="same").allowing(discont=number, period=number))
_numpy(
    "gradient", _EXACT.but(data="f", kinds="iufc").allowing(varargs=_one_spacing, edge_order=number)
)

_ELEMENTWISE = CallForm("x", ranks=(0, 1, 2), lanes="stack", same_bits=True)
_numpy("i0", _ELEMENTWISE.but(same_bits=False))
_numpy("angle", _ELEMENTWISE.but(data="z", kinds="biufc").allowing(deg=flag))


NORMS = words("backward ortho forward")
TRANSFORM = CallForm("a", {"n": number, "norm": NORMS}, kinds="biufc", same_bits=True)
_fft("fft ifft rfft irfft hfft ihfft", TRANSFORM)
_fft("fft2 ifft2 rfft2 irfft2", TRANSFORM.but(ranks=(2, 3), lanes="stack").allowing(s=vector))

# NumPy hands LAPACK one matrix at a time, but multiplies and sums a stack in other ways.
_MATRICES = CallForm("a", ranks=(2, 3), kinds="biufc", lanes="stack", same_bits=True)
_ORDERS = OneOf([None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf])
_CUTOFFS = dict.fromkeys(["rcond", "rtol", "tol"], number) | {"hermitian": flag}

_linalg("cholesky det inv slogdet", _MATRICES.allowing(upper=flag))
_linalg("eigh eigvalsh", _MATRICES.allowing(UPLO=words("U")))
_linalg("qr", _MATRICES.allowing(mode=words("complete r")))
_linalg("svd", _MATRICES.allowing(full_matrices=flag, compute_uv=flag, hermitian=flag))
_linalg("svdvals", _MATRICES.but(data="x"))
_linalg("matrix_rank", _MATRICES.but(data="A", settings=_CUTOFFS))
_linalg("pinv", _MATRICES.but(settings=_CUTOFFS, same_bits=False))
_linalg("matrix_power", _MATRICES.but(same_bits=False).allowing(n=number))
_linalg(
    "cond matrix_norm",
    _MATRICES.but(data="x", same_bits=False).allowing(p=_ORDERS, ord=_ORDERS, keepdims=flag),
)


@rule(np.linalg.solve)
def _solve(a: Lifted, b: Lifted) -> Any:
    solve = np.linalg.solve
    if a.ndim != 2 or b.ndim not in (1, 2):
        return NotImplemented
    if a.is_constant and b.ndim == 1:  # One factorisation, with a column for each lane.
        by_fixed = partial(solve, kept(a))
        return call_batched(solve, [b], by_fixed, lambda block: by_fixed(block.T).T)
    columns = b if b.ndim == 2 else b[:, None]
    solution = call_batched(solve, [a, columns], solve, solve, same_bits=True)
    return solution if b.ndim == 2 else solution[:, 0]


@rule(np.packbits, np.unpackbits, with_func=True)
def _bits(func: Func, a: ArrayLike, /, axis: Axis = None, **kwargs: object) -> Any:
    """Older versions of NumPy give these no signature to bind."""
    rank, axis = np.ndim(a), kept(axis)
    if not rank or (axis not in (-1, rank - 1) and (axis is not None or rank != 1)):
        return NotImplemented
    call = partial(func, axis=-1, **{name: kept(item) for name, item in kwargs.items()})
    return call_batched(func, [a], call, call, same_bits=True)


_UFUNC_METHODS = [method for f in BINARY_UFUNCS for method in (f.reduce, f.accumulate, f.reduceat)]


@rule(*_UFUNC_METHODS, last=True, with_func=True)
def _ufunc_method(method: Any, array: Lifted, /, *indices: Any, axis: int = 0) -> Any:
    """`reduce`, `accumulate` or `reduceat`, of which only the last takes `indices`."""
    fixed = kept(indices)
    if len(indices) != (method.__name__ == "reduceat") or type(axis) is not int:
        return NotImplemented
    # Otherwise NumPy's vector loops may take the running value for an array, by the layout.
    if method.__self__ in (np.power, np.arctan2) or not -array.ndim <= axis < array.ndim:
        return NotImplemented

    def along(axis: int, data: Array) -> Any:
        return method(data, *fixed, axis=axis)

    for_lane, for_block = partial(along, axis), partial(along, axis % array.ndim + 1)
    return call_batched(method, [array], for_lane, for_block, same_bits=array.dtype.kind != "c")


@rule(np.real, np.imag, with_func=True)
def _complex_part(func: Func, val: ArrayLike) -> Any:
    if type(val) is TracedScalar and val.python:
        return NotImplemented
    val = lift(val)
    if val.dtype.kind == "c":
        part = call_batched(func, [val], lambda z: func(z)[()], func, same_bits=True)
        return possibly_shared(val, part)
    return val if func is np.real else possibly_shared(None, np.zeros_like(val)[()])


@rule(np.ndarray.conjugate, method="conjugate")
def _conjugate(a: Traced) -> Any:
    """Unlike the ufunc, the method returns a real array itself."""
    return np.conjugate(a) if a.dtype.kind == "c" else a


METHODS.update(argpartition=np.argpartition, conj=np.ndarray.conjugate)
PROPERTIES.update(real=np.real, imag=np.imag)
