"""A call of an operation, taken apart into its arrays and its settings."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensorkit._core.arrays import UNSET, Array
from tensorkit._core.declarations import Declaration, Kind, Operation, Pieces, Returns, declarations
from tensorkit._core.routing import bind
from tensorkit._core.warning_filters import filtering
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.tracer.failures import raise_if_from_signal
from tensorkit.lanes.tracer.gate import Gate
from tensorkit.lanes.tracer.recording import Recording, record

# The parameters, besides an operation's first array, that have lanes too.
_PARTNERS = ("x2", "b", "c", "indices", "values", "weights", "where", "mean")


class BoundCall:
    """A call with every argument by name. It pickles.

    `operands` are the arrays that broadcast against each other, `out` is where the result goes,
    `func` is the user's lane function if there is one, and `settings` is the rest.
    """

    def __init__(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.operation = operation
        declared, bound = self.declared, bind(operation, args, kwargs)
        given = {name: x for name, x in bound.arguments.items() if x is not UNSET}
        has_result = declared.returns is not Returns.NOTHING
        self.out: Any = given.pop(declared.writes, None) if has_result else None
        if declared.pieces is Pieces.PATCHES and isinstance(self.out, type | str | np.dtype):
            given[declared.writes], self.out = self.out, None  # It may be just the result's dtype.
        self.func: Any = None
        if declared.kind is Kind.LANE_FUNCTION:
            self.func = given.pop("function" if "function" in given else next(iter(given)))
        else:
            given |= given.pop("kwargs", {})
        if "arrays" in given:
            self.operands: dict[Any, Any] = dict(enumerate(given.pop("arrays")))
        else:
            first = next(name for name in given if name != "axis")
            partners = [name for name in _PARTNERS if given.get(name) is not None]
            if declared.combine:  # As an array, a Python number would change the result's dtype.
                partners = [name for name in partners if not isinstance(given[name], int | float)]
            self.operands = {name: given.pop(name) for name in (first, *partners)}
        self.settings = given
        kinds = [parameter.kind for parameter in bound.signature.parameters.values()]
        self._n_positional = kinds.count(inspect.Parameter.POSITIONAL_ONLY)

    @property
    def declared(self) -> Declaration:
        return declarations[self.name]

    @property
    def name(self) -> str:
        return self.operation.__name__

    @property
    def extras(self) -> tuple[Sequence[Any], dict[str, Any]]:
        """The further arguments of a lane function."""
        return tuple(self.settings.get("args", ())), self.settings.get("kwargs") or {}

    def __call__(self, operands: Sequence[Any], /, **changes: object) -> Any:
        """Run the operation on other operands, and with some settings changed."""
        settings = self.settings | changes
        if self.declared.returns is Returns.LIKE_FIRST_LANE:  # It has NumPy's order of arguments.
            args, kwargs = self.extras
            return self.operation(self.func, settings["axis"], *operands, *args, **kwargs)
        if self.declared.pieces is Pieces.PATCHES:  # It has SciPy's.
            return self.operation(*operands, self.func, **settings)
        if self.declared.kind is Kind.LANE_FUNCTION:
            return self.operation(self.func, *operands, **settings)
        named = list(zip(self.operands, operands, strict=True))[self._n_positional :]
        return self.operation(*operands[: self._n_positional], **dict(named), **settings)

    def probe(self, blanks: Sequence[Any], **changes: object) -> Any:
        """Run on `blank` operands, for the errors in the arguments and the types of the results."""
        with filtering("ignore"):
            return self(blanks, **changes)

    def axes(self, ndim: int) -> tuple[int, ...]:
        """The dimensions that the operation needs whole, for operands of rank `ndim`."""
        if self.declared.kind is Kind.IMAGE:
            return tuple(range(ndim))[-self.declared.image_rank :]
        if self.declared.kind is Kind.ELEMENTWISE or self.declared.pieces is Pieces.PATCHES:
            return ()
        if (axis := self.settings["axis"]) is None:
            return tuple(range(ndim))
        if isinstance(axis, tuple | list) and not self.declared.flattens:
            return tuple(sorted(normalize_axis_tuple(axis, ndim)))
        return (normalize_axis_index(axis, ndim),)

    def origins(self, ndim: int, axes: Sequence[int], result_ndim: int) -> list[int | None]:
        """For each dimension of a result, the operands' dimension that it stands for, if any."""
        levels = np.ndim(self.settings.get("q", 0))
        others: list[int | None] = [axis for axis in range(ndim) if axis not in axes]
        if result_ndim - levels == ndim:
            return [*[None] * levels, *range(ndim)]
        first, added = min(axes, default=0), result_ndim - levels - len(others)
        return [*[None] * levels, *others[:first], *[None] * added, *others[first:]]


def blank(array: Array, shape: Sequence[int]) -> Array:
    """An ndarray of `shape` with the dtype of `array`, in the memory of one element."""
    return np.broadcast_to(np.ones((), array.dtype), shape)


def trace_without_values(call: LaneCall, results: str, writeable: bool) -> Recording | None:
    """The trace for lanes of this length and dtype, unless the function needs their values."""
    func, flags = call.through(Gate()), [writeable] * len(call.lanes)
    try:
        return record(func, call.lanes, results=results, writeable=flags, sampled=False)
    except Exception as error:  # The user's code may raise anything, and will again on real lanes.
        raise_if_from_signal(error)
        return None


def as_tuple(returned: Any) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


def each_result(change: Callable[[Any], object], returned: object) -> Any:
    """`returned` with `change` applied to it, or to each of its items if it is a tuple."""
    if not isinstance(returned, tuple):
        return change(returned)
    return getattr(returned, "_make", tuple)(map(change, returned))


def in_form_of(returned: object, items: Iterable[Any]) -> Any:
    """`items` as the kind of tuple that `returned` is, or the only one if that is no tuple."""
    remaining = iter(items)
    return each_result(lambda _: next(remaining), returned)


def cast_and_check(values: Array, dtype: np.dtype[Any]) -> tuple[Array, bool]:
    """`values` as `dtype`, and whether that has changed any of them."""
    if values.dtype == dtype:
        return values, False
    with np.errstate(all="ignore"):
        stored = values.astype(dtype)
        # A round trip hides a change of sign, and comparing two dtypes may round both alike.
        differs = (stored.astype(values.dtype) != values) | (stored != values)
    stays_nan = (values != values) & (stored != stored)
    return stored, bool((differs & ~stays_nan).any())


def with_lanes_last(run: Operation, call: BoundCall, arrays: Sequence[Array]) -> Any:
    """``run(call, arrays)``, for an operation whose arrays each have their own axis."""
    axis, call.settings["axis"] = call.settings["axis"], -1
    *axes, last = [call.settings[f"axis{x}"] if axis is None else axis for x in "abc"]
    lanes = of_one_rank([np.moveaxis(x, own, -1) for x, own in zip(arrays, axes, strict=True)])
    result = run(call, lanes)
    return np.moveaxis(result, -1, last) if result.ndim == lanes[0].ndim else result


def of_one_rank(arrays: Sequence[Any]) -> list[Any]:
    if not arrays:
        raise TypeError("at least one array is needed")
    ndim = max(array.ndim for array in arrays)
    return [x if x.ndim == ndim else x[(None,) * (ndim - x.ndim)] for x in arrays]
