"""Dates and durations. A graph holds them as int64 ticks, of which the least stands for NaT."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.arrays import Array, DType
from tensorkit.lanes.graph.primitives import CAST
from tensorkit.lanes.tracer.standins import StandIn
from tensorkit.lanes.tracer.table import Func, apply
from tensorkit.lanes.tracer.trace import Untraceable, Value, emit
from tensorkit.lanes.tracer.values import Operators, TracedScalar, array_of, lift
from tensorkit.lanes.tracer.vectors import INT

# Rules for calls that have dates or durations among their arguments. Each gets the function first.
TIME_RULES: list[Callable[..., Any]] = []

_METHODS: dict[str, Any] = {
    "astype": np.ndarray.astype,
    **{name: getattr(np, name) for name in "argmax argmin copy max mean min sum".split()},
}


class Times(Operators, StandIn):
    """An array or a scalar of dtype datetime64 or timedelta64. It cannot be written to."""

    def __init__(self, ticks: ArrayLike, dtype: DType) -> None:
        self.ticks, self.dtype = lift(ticks), dtype
        self.holds = [self.ticks]
        self.real_type = dtype.type if type(self.ticks) is TracedScalar else np.ndarray

    @property
    def is_constant(self) -> bool:  # type: ignore[override]
        return bool(self.ticks.is_constant)

    def real(self) -> Any:
        """The value of a constant."""
        if not self.is_constant:
            raise Untraceable("passes dates from the lane where only a constant is supported")
        array = self.ticks.value.constant.reshape(self.shape).view(self.dtype)
        array.flags.writeable = False
        return array if self.real_type is np.ndarray else array[()]

    def as_result(self) -> Any:
        """The ticks as a traced array of dates, which is only to be returned: no rule takes one."""
        value = self.ticks.value
        return array_of(emit(CAST, [value], self.dtype, value.length), self.ticks.shape)

    def takes(self, func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for handler in TIME_RULES:
            if (result := handler(func, *args, **kwargs)) is not NotImplemented:
                return result
        return NotImplemented

    def __getattr__(self, name: str) -> Any:
        if name in ("ndim", "shape", "size"):
            return getattr(self.ticks, name)
        if name in _METHODS:
            return lambda *args, **kwargs: apply(_METHODS[name], self, *args, **kwargs)
        return super().__getattr__(name)

    def __getitem__(self, key: object) -> "Times":
        return Times(self.ticks[key], self.dtype)

    def __len__(self) -> int:
        return len(self.ticks)

    def __iter__(self) -> Iterator["Times"]:
        return (Times(tick, self.dtype) for tick in self.ticks)

    def refusal(self) -> str:
        return f"uses {self.dtype} in a way that cannot be traced"

    def _update(self, other: object) -> Any:
        return self.refuse() if self.real_type is np.ndarray else NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = _update


def holds_times(x: Any) -> bool:
    """Whether `x` is a real array or scalar that `Times` can stand for."""
    is_plain = type(x) in (np.ndarray, np.datetime64, np.timedelta64)
    return is_plain and x.dtype.kind in "mM" and x.dtype.isnative


def times_of(real: Array | np.generic) -> Times:
    """A constant, with a copy of the values."""
    return Times(real.view(INT), real.dtype)


def lane_of_times(lane: Value) -> Times:
    """The stand-in for a traced lane of dates or durations."""
    return Times(array_of(emit(CAST, [lane], INT, lane.length)), lane.dtype)
