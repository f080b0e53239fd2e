"""A lane as a `pandas.Series`, which cannot be changed, and pandas' tests for missing values."""

import operator
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.rules.batched_calls import call_batched
from tensorkit.lanes.rules.numpy.elementwise import COMPARISONS, OPERATORS
from tensorkit.lanes.rules.numpy.nans import extreme_or_nan
from tensorkit.lanes.rules.numpy.reductions import divide_by_count
from tensorkit.lanes.rules.operands import DTypeArg, as_dtype, is_sequence, possibly_shared
from tensorkit.lanes.rules.python.numbers import to_bool
from tensorkit.lanes.tracer.foreign import PLAIN_VALUES
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.library import real_type
from tensorkit.lanes.tracer.ragged import padded
from tensorkit.lanes.tracer.standins import StandIn
from tensorkit.lanes.tracer.table import Func, apply, attempt, rule
from tensorkit.lanes.tracer.trace import Untraceable, current_trace, quietly
from tensorkit.lanes.tracer.values import (
    Operators,
    Traced,
    TracedArray,
    TracedScalar,
    is_python_number,
    lift,
)
from tensorkit.lanes.tracer.vectors import BOOL, FLOAT, INT

_SINGLE = np.dtype(np.float32)

# For other operators pandas differs from NumPy, as in a division of integers by zero.
_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide, np.power, np.negative, np.absolute)
_LOGIC = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)

# Given a Series, these call its method of the same name...
_AS_METHODS = frozenset({np.sum, np.mean, np.min, np.max, np.any, np.all, np.cumsum})
# ...and these take just its values.
_ON_VALUES = frozenset({
    np.array, np.asarray, np.asanyarray, np.corrcoef, np.diff, np.dot, np.histogram, np.interp,
    np.median, np.nanmean, np.nanmedian, np.nanpercentile, np.nanquantile, np.nanstd, np.nansum,
    np.nanvar, np.ndim, np.percentile, np.polyfit, np.quantile, np.shape, np.size, np.sort,
    np.unique, np.where, len,
})  # fmt: skip

# pandas leaves these to Bottleneck, if that is installed.
_BY_BOTTLENECK = ("max", "median", "min", "std", "var")

_METHODS: dict[str, Callable[..., Any]] = {}


def _pandas() -> Any:
    return sys.modules["pandas"]


class TracedSeries(Operators, StandIn):
    """Series with the same `labels` have the same index. None stands for 0, 1, 2 and so on."""

    def __init__(self, vector: Traced, labels: object = None) -> None:
        if vector.ndim != 1 or vector.dtype not in (FLOAT, _SINGLE, INT, BOOL):
            raise Untraceable(f"makes a Series of {vector.dtype} in {vector.ndim} dimensions")
        self.real_type, self.holds, self.labels = _pandas().Series, [vector], labels

    @property
    def vector(self) -> Any:
        return self.holds[0]

    def like(self, vector: Traced) -> "TracedSeries":
        return TracedSeries(vector, self.labels)

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "ndim", "shape", "size"):
            return getattr(self.vector, name)
        if name in ("values", "iloc"):
            return _to_numpy(self) if name == "values" else _Positions(self)
        if name in _METHODS:
            return partial(_call_method, name, self)
        return super().__getattr__(name)

    def __len__(self) -> int:
        return len(self.vector)

    def __iter__(self) -> Iterator[Any]:
        return (lift(x).item() for x in self.vector)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice or _is_mask(key):
            if type(key) is TracedSeries and key.labels is not self.labels:
                raise Untraceable("selects from a Series by one with another index")
            return _Positions(self)[key.vector if type(key) is TracedSeries else key]
        if self.labels is not None or not issubclass(real_type(key), int | np.integer):
            raise Untraceable("looks up a label of a Series; use .iloc or .to_numpy()")
        require(key >= 0, "looks up a negative label of a Series; use .iloc")
        return _Positions(self)[key]

    def takes(self, func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        if func is hasattr and args[0] is self:  # The class has `dt`, but only some dtypes do.
            return hasattr(self.real_type(dtype=self.dtype), *args[1:])
        if func in OPERATORS and not kwargs:
            return self._operate(func, args)
        if type(func) is np.ufunc and func.nin == func.nout == len(args) == 1 and not kwargs:
            return self.like(func(self.vector))
        if func in _ON_VALUES:
            return apply(
                func, *(_to_numpy(x) if type(x) is TracedSeries else x for x in args), **kwargs
            )
        if func in (np.std, np.var) and len(args) == 1:
            return _call_method(name, self, **{"ddof": 0, **kwargs})
        if func in _AS_METHODS and len(args) == 1 and not kwargs:
            return _call_method(name, self)
        is_own = (getattr(func, "__module__", None) or "").startswith("pandas")
        if is_own and name in _METHODS and args and args[0] is self:
            return _call_method(name, *args, **kwargs)
        return _series(*args, **kwargs) if func is self.real_type else NotImplemented

    def _operate(self, func: Func, operands: tuple[Any, ...]) -> Any:
        plain = [self._aligned(x) for x in operands]
        flags, ufunc = [lift(x).dtype == BOOL for x in plain], OPERATORS[func]
        is_alike = all(flags) if ufunc in _LOGIC else ufunc in _ARITHMETIC and not any(flags)
        if not (is_alike or ufunc in COMPARISONS):
            return NotImplemented
        with quietly():
            return self.like(func(*plain))

    def _aligned(self, other: object) -> Any:
        if type(other) is TracedSeries and other.labels is not self.labels:
            raise Untraceable("combines Series whose indices may differ")
        x = other.vector if type(other) is TracedSeries else other
        if is_python_number(x):
            return x
        x = lift(x)
        if type(x) is TracedScalar:  # pandas may convert it to one of Python's numbers first.
            if x.dtype == self.dtype or (self.dtype != _SINGLE and x.dtype in (FLOAT, INT)):
                return x
        elif x.ndim == 1 and x.size == self.size:
            return x
        raise Untraceable("combines a Series with something of another length or precision")

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = StandIn.refuse
    __iand__ = __ior__ = __ixor__ = StandIn.refuse


def _is_mask(key: object) -> bool:
    return isinstance(key, TracedSeries | TracedArray) and key.dtype == BOOL and key.ndim == 1


class _Positions(StandIn):
    """``series.iloc``."""

    def __init__(self, series: TracedSeries) -> None:
        self.real_type, self.holds = type(_pandas().Series(dtype=float).iloc), series.holds

    def __getitem__(self, key: object) -> Any:
        if type(key) is slice or (_is_mask(key) and type(key) is not TracedSeries):
            return TracedSeries(self.holds[0][key], labels=object())
        if real_type(key) is bool or not issubclass(real_type(key), int | np.integer):
            self.refuse()
        return self.holds[0][key]


@rule("pandas:Series", ragged=True)
def _series(
    data: Any, *, dtype: DTypeArg = None, name: object = None, copy: bool | None = None
) -> Any:
    vector, labels = (data.vector, data.labels) if type(data) is TracedSeries else (data, None)
    is_native = all(operand.dtype.isnative for operand in current_trace().operands)
    if is_sequence(vector) and {*map(real_type, vector)} <= {float, np.float64} and len(vector):
        vector = lift(vector)
    if not (isinstance(vector, TracedArray) and is_native and vector.size):
        return NotImplemented
    if as_dtype(dtype, vector.dtype) not in (vector.dtype, FLOAT):
        return NotImplemented
    # Whether pandas copies depends on its version.
    return TracedSeries(
        possibly_shared(vector, vector.astype(as_dtype(dtype, vector.dtype))), labels
    )


@rule("pandas:isna", ragged=True)
def _isna(obj: object) -> Any:
    if obj is None or type(obj) is str:
        return obj is None
    if isinstance(obj, TracedArray):
        return np.isnan(obj) if obj.ndim else NotImplemented
    is_number = isinstance(obj, Traced | int | float | np.number)
    return to_bool(obj != obj) if is_number else NotImplemented


@rule("pandas:notna", ragged=True)
def _notna(obj: object) -> Any:
    missing = _isna(obj)
    if missing is NotImplemented:
        return missing
    return ~missing if isinstance(missing, TracedArray) else operator.xor(missing, True)


def _call_method(name: str, series: TracedSeries, /, *args: object, **kwargs: object) -> Any:
    if (result := attempt(_METHODS[name], series, *args, **kwargs)) is NotImplemented:
        raise Untraceable(f"calls Series.{name} in a form that is not in the operation table")
    return _as_returned(name, series, result) if name in _BY_BOTTLENECK else result


def _uses_bottleneck() -> bool:
    return bool(_pandas().get_option("compute.use_bottleneck"))


def _as_returned(name: str, series: TracedSeries, result: Traced) -> Any:
    """Bottleneck gives Python's numbers. On an infinity, pandas starts again without it."""
    current_trace().setting(_uses_bottleneck)
    if isinstance(getattr(_pandas().Series([0, 1], dtype=series.dtype), name)(), np.generic):
        return result
    require(~np.isinf(result), f"gets infinity from Series.{name}")
    return lift(result).item()


def _to_numpy(series: TracedSeries) -> Any:
    return possibly_shared(series.vector, series.vector.copy())


def _numbers(series: TracedSeries, filler: float) -> Any:
    x = series.vector
    return np.where(x == x, x, filler) if x.dtype.kind == "f" else x


def _count(series: TracedSeries) -> Any:
    return (series.vector == series.vector).sum()


def _require_numbers(series: TracedSeries) -> None:
    if series.dtype == _SINGLE or not series.size:  # The NaN of pandas is then a float64.
        require(_count(series) > 0, "reduces a Series that has no numbers")


def _sum(series: TracedSeries) -> Any:
    return _numbers(series, 0).sum()


def _mean(series: TracedSeries) -> Any:
    _require_numbers(series)
    total = _numbers(series, 0).sum(dtype=_SINGLE if series.dtype == _SINGLE else FLOAT)
    with quietly():
        return divide_by_count(lift(total), _count(series))


def _extreme(func: Func, series: TracedSeries) -> Any:
    _require_numbers(series)
    x = padded(series.vector)
    return extreme_or_nan(func, x, None) if x.dtype.kind == "f" else func(x)


def _fillna(series: TracedSeries, value: Any) -> Any:
    if series.dtype != FLOAT or not issubclass(real_type(value), float | int):
        return NotImplemented
    return NotImplemented if real_type(value) is bool else series.like(_numbers(series, value))


def _truth(func: Func, series: TracedSeries) -> Any:
    return func(series.vector) if series.dtype == BOOL else NotImplemented


_METHODS.update(
    abs=abs,
    all=partial(_truth, np.all),
    any=partial(_truth, np.any),
    copy=lambda series: series.like(series.vector.copy()),
    count=_count,
    dropna=lambda series: series[series.vector == series.vector],
    fillna=_fillna,
    isna=lambda series: series.like(series.vector != series.vector),
    max=partial(_extreme, np.max),
    mean=_mean,
    min=partial(_extreme, np.min),
    notna=lambda series: series.like(series.vector == series.vector),
    sum=_sum,
    to_numpy=_to_numpy,
)

# A frame with a column for each lane does these to each column. They take no notice of the index.
_BY_COLUMN = {
    **dict.fromkeys(["kurt", "median", "skew", "cummax", "cummin", "cumprod", "cumsum"], "skipna"),
    **dict.fromkeys(["sem", "std", "var"], "skipna ddof"),
    **dict.fromkeys(["bfill", "ffill"], "limit"),
    **dict.fromkeys(["diff", "shift"], "periods"),
    "interpolate": "limit limit_direction limit_area",
    "quantile": "q",
    "rank": "method ascending pct",
}
_WINDOWS = {
    "ewm": "com span halflife alpha min_periods adjust ignore_na",
    "expanding": "min_periods",
    "rolling": "window min_periods center",
}
_OVER_WINDOWS = ("max", "mean", "median", "min", "std", "sum", "var")


def _method_caller(name: str, allowed: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call of a method with constant settings. Only the first may be given by position."""
    names = allowed.split()
    takes_one = names[0] in ("com", "min_periods", "periods", "q", "window")
    if len(args) > takes_one or kwargs.keys() - set(names):
        raise Untraceable(f"passes Series.{name} something other than {', '.join(names)}")
    if not PLAIN_VALUES.issuperset(map(type, (*args, *kwargs.values()))):
        raise Untraceable(f"passes Series.{name} a setting that is not a constant")
    return operator.methodcaller(name, *args, **kwargs)


def _batched(series: TracedSeries, name: str, work: Callable[[Any], Any], is_scalar: bool) -> Any:
    pandas = _pandas()
    if series.dtype != FLOAT:
        raise Untraceable(f"calls Series.{name} on {series.dtype}, where only float64 is batched")

    def for_lane(lane: Array) -> Any:
        result = work(pandas.Series(lane))
        return np.float64(result) if is_scalar else result.to_numpy()

    def for_block(block: Array) -> Array:
        return np.asarray(work(pandas.DataFrame(block.T, copy=False))).T

    func, follows = getattr(pandas.Series, name), None if is_scalar else 0
    result = call_batched(func, [series.vector], for_lane, for_block, follows=follows)
    return result if is_scalar else series.like(result)


def _by_column(name: str, series: TracedSeries, /, *args: object, **kwargs: object) -> Any:
    is_scalar = name in ("kurt", "median", "quantile", "sem", "skew", "std", "var")
    return _batched(series, name, _method_caller(name, _BY_COLUMN[name], args, kwargs), is_scalar)


class _SeriesWindows(StandIn):
    """What `rolling`, `expanding` and `ewm` return."""

    def __init__(self, name: str, series: TracedSeries, /, *args: object, **kwargs: object) -> None:
        self._name, self.holds = name, [series]
        self._make = _method_caller(name, _WINDOWS[name], args, kwargs)
        self.real_type = type(self._make(_pandas().Series(dtype=float)))

    def takes(self, func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.refuse() if func is hasattr else NotImplemented

    def __getattr__(self, name: str) -> Any:
        if name not in _OVER_WINDOWS:
            return super().__getattr__(name)
        make = self._make
        return lambda: _batched(
            self.holds[0], self._name, lambda data: getattr(make(data), name)(), False
        )


_METHODS.update({name: partial(_by_column, name) for name in _BY_COLUMN})
_METHODS.update({name: partial(_SeriesWindows, name) for name in _WINDOWS})


@rule(*(f"pandas:Series.{name}" for name in _METHODS))
def _of_no_series(*args: object, **kwargs: object) -> Any:
    """As in ``pd.Series.mean(x)``. If `x` is a Series, it has taken the call already."""
    return NotImplemented


_METHODS.update(isnull=_METHODS["isna"], notnull=_METHODS["notna"], kurtosis=_METHODS["kurt"])
