"""What pandas calls for ``df.apply(f, engine=tk)`` and ``series.map(f, engine=tk)``.

Rows and elements that cannot be traced go back to pandas' own loop, a stretch at a time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tensorkit._core.arrays import KERNEL_DTYPES
from tensorkit.interop.pandas.outcomes import TaggedCall
from tensorkit.interop.pandas.rows import Rows
from tensorkit.lanes.driver import pieces
from tensorkit.lanes.rules.python.numbers import item
from tensorkit.ops.apply import apply_along_axis

_ROWS_PER_TRACE = 256


def apply(
    data: Any,
    func: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    decorator: object,
    axis: int | str,
) -> Any:
    """`data` is a frame, or with ``raw=True`` its values."""
    is_by_row = axis in (1, "columns")
    is_function = callable(func) and not isinstance(func, np.ufunc)
    if isinstance(data, np.ndarray):
        if not callable(func):
            raise TypeError("with raw=True, engine=tk takes a function, and not its name")
        return apply_along_axis(_keeping_text(_bound(func, args, kwargs)), int(is_by_row), data)
    if is_function and pieces.repays_trace(data.shape[not is_by_row], _ROWS_PER_TRACE):
        result = _traced_apply(data, _bound(func, args, kwargs), is_by_row)
        if result is not None:
            return result.__finalize__(data, method="apply")
    return data.apply(func, axis=axis, args=args, **kwargs)


def _bound(func: Callable[..., Any], args: Any, kwargs: Any) -> Callable[[Any], Any]:
    return (lambda x: func(x, *args, **kwargs)) if args or kwargs else func


def _keeping_text(func: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """NumPy would cut each string to the length of the first."""

    def wrapper(lane: Any) -> Any:
        result = func(lane)
        return np.array(result, object) if isinstance(result, str) else result

    return wrapper


def _traced_apply(data: pd.DataFrame, func: Callable[[Any], Any], is_by_row: bool) -> Any:
    if type(data) is not pd.DataFrame or not (is_by_row or data.dtypes.nunique() == 1):
        return pieces.refuse_if_forced("is given columns of several dtypes, or a subclass")
    if not (is_by_row or data.dtypes.iloc[0] in KERNEL_DTYPES):
        return pieces.refuse_if_forced(f"is given columns of dtype {data.dtypes.iloc[0]}")
    frame = data if is_by_row else data.T
    rows = Rows(frame)
    if not rows.lanes:
        return pieces.refuse_if_forced("is given rows without plain numbers")
    call = TaggedCall(func, rows.lanes, rows.stand_in, partial(_loop_over_rows, frame, func))
    if not call.run(_ROWS_PER_TRACE):
        return None
    numbers = call.numbers(_by_row)
    if numbers is not None and numbers.ndim == 1:
        return pd.Series(numbers, frame.index, copy=False)
    if not is_by_row:  # There are few columns, so pandas may as well go over them once more.
        results = iter(call.objects())
        return data.apply(lambda _: next(results))
    if numbers is None:
        return _by_row(call.objects()).set_axis(frame.index)
    assert call.form is not None
    return pd.DataFrame(numbers, frame.index, call.form.made_of(numbers[0]).index, copy=False)


def _loop_over_rows(frame: pd.DataFrame, func: Callable[[Any], Any], numbers: range) -> list[Any]:
    results = []

    def keep(row: pd.Series) -> None:
        result = func(row)
        # pandas fills one Series with each row in turn, and the function may have returned that.
        results.append(result.copy(deep=False) if isinstance(result, pd.Series) else result)

    frame.iloc[numbers.start : numbers.stop].apply(keep, axis=1)
    return results


def _by_row(results: list[Any]) -> Any:
    """What pandas makes of the results for some rows."""
    if isinstance(results[0], pd.Series):
        return pd.DataFrame(dict(enumerate(results))).T.infer_objects()
    return pd.Series(results)


def map(
    data: pd.Series,
    func: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    decorator: object,
    skip_na: bool,
) -> pd.Series:
    func = _bound(func, args, kwargs)
    if pieces.repays_trace(len(data), pieces.ELEMENTS_PER_TRACE):
        if (result := _traced_map(data, _skipping_nan(func) if skip_na else func)) is not None:
            result.index, result.name = data.index, data.name
            return result
    return data.map(func, "ignore" if skip_na else None)


def _skipping_nan(func: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: func(x) if x == x else x


def _traced_map(data: pd.Series, func: Callable[[Any], Any]) -> Any:
    is_plain = isinstance(data.dtype, np.dtype) and data.dtype in KERNEL_DTYPES
    if type(data) is not pd.Series or not is_plain:
        return pieces.refuse_if_forced(f"is given a {type(data).__name__} of dtype {data.dtype}")
    values = data.to_numpy()

    def loop(numbers: range) -> list[Any]:
        return [func(x) for x in values[numbers.start : numbers.stop].tolist()]

    call = TaggedCall(func, [values[:, None]], item, loop)
    if not call.run(pieces.ELEMENTS_PER_TRACE):
        return None
    numbers = call.numbers(_by_element)
    return _by_element(call.objects()) if numbers is None else pd.Series(numbers, copy=False)


def _by_element(results: list[Any]) -> pd.Series:
    """What pandas makes of the results for some elements."""
    return pd.Series(range(len(results))).map(results.__getitem__)
