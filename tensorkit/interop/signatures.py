"""What the handlers know of each operation: its arrays, its axes, and its result's dimensions."""

import pkgutil
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensorkit._core.arrays import UNSET
from tensorkit._core.front_door import Operation, bind

ELEMENTWISE = frozenset("add subtract multiply divide exp log tanh relu sigmoid".split())
LANE_FUNCTIONS = frozenset("apply_along_axis map_lanes dim_apply2 dim_apply3 explain".split())
PRODUCTS = frozenset({"matmul", "gemm"})
WRITERS = frozenset("dim_apply2 dim_apply3 put_along_axis add_along_axis".split())

# How many dimensions, from the last, make up what an operation needs whole of each image.
IMAGES = {"max_pool2d": 2, "avg_pool2d": 2, "col2im": 2} | dict.fromkeys(
    ("im2col", "im2row", "conv2d", "conv_transpose2d"), 3
)

# Those that take one axis, not a tuple, and for which ``axis=None`` means the flattened array.
FLATTENING = frozenset(
    "argmin argmax argsort sort cumsum cumprod rankdata take_along_axis put_along_axis "
    "add_along_axis".split()
)

# Arguments besides the first that have lanes too.
_PARTNERS = ("x2", "b", "c", "indices", "values", "weights", "where", "mean")


class Call:
    """A call of an operation, with every argument by name. It pickles.

    `operands` are the arrays that broadcast against each other, and `settings` is the rest.
    """

    def __init__(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.name: str = operation.__name__
        self.settings = dict(bind(operation, args, kwargs).arguments)
        self.func = self.settings.pop("func", self.settings.pop("func1d", None))
        if self.name not in LANE_FUNCTIONS:
            self.settings |= self.settings.pop("kwargs", {})
        self.settings = {name: x for name, x in self.settings.items() if x is not UNSET}
        self.out = self.settings.pop("c" if self.name == "gemm" else "out", None)
        if "arrays" in self.settings:
            self.operands: dict[Any, Any] = dict(enumerate(self.settings.pop("arrays")))
        else:
            first = "arr" if "arr" in self.settings else next(iter(self.settings))
            names = [first, *(x for x in _PARTNERS if self.settings.get(x) is not None)]
            if self.name == "logsumexp" and isinstance(self.settings["b"], int | float):
                names.remove("b")  # As an array, it would no longer take the dtype of the other.
            self.operands = {name: self.settings.pop(name) for name in names}

    def __call__(self, operands: Sequence[Any], **changes: Any) -> Any:
        """Run the operation on other operands, and with some settings changed."""
        operation = pkgutil.resolve_name(f"tensorkit:{self.name}")  # Loads it in a new worker.
        named, settings = dict(zip(self.operands, operands, strict=True)), self.settings | changes
        if self.name == "apply_along_axis":
            extras = settings["args"]
            return operation(self.func, settings["axis"], *operands, *extras, **settings["kwargs"])
        if self.func is not None:
            return operation(self.func, *operands, **settings)
        leading = [named.pop(name) for name in list(named)[: 2 if "x2" in named else 1]]
        return operation(*leading, **named, **settings)

    def probe(self, blanks: Sequence[Any], **changes: Any) -> Any:
        """Run on `blank` operands, for the errors in the arguments and the types of the results."""
        with warnings.catch_warnings(action="ignore"):
            return self(blanks, **changes)

    def axes(self, ndim: int) -> tuple[int, ...]:
        """The dimensions that the operation needs whole, for operands of rank `ndim`."""
        if self.name in IMAGES:
            return tuple(range(ndim))[-IMAGES[self.name] :]
        axis = self.settings["axis"]
        if axis is None:
            return tuple(range(ndim))
        if isinstance(axis, tuple | list) and self.name not in FLATTENING:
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


def blank(array: Any, shape: Sequence[int]) -> Any:
    """An ndarray of `shape` with the dtype of `array`, in the memory of one element."""
    return np.broadcast_to(np.ones((), array.dtype), shape)


def each_result(change: Callable[[Any], Any], returned: Any) -> Any:
    """`returned` with `change` applied to it, or to each of its items if it is a tuple."""
    if not isinstance(returned, tuple):
        return change(returned)
    return getattr(returned, "_make", tuple)(map(change, returned))


def with_lanes_last(run: Callable[[Call, Any], Any], call: Call, arrays: Sequence[Any]) -> Any:
    """``run(call, arrays)`` for `vecdot` or `cross`, whose arrays each have their own axis."""
    axis, call.settings["axis"] = call.settings["axis"], -1
    *axes, last = [call.settings[f"axis{x}"] if axis is None else axis for x in "abc"]
    lanes = [np.moveaxis(array, own, -1) for array, own in zip(arrays, axes, strict=True)]
    result = run(call, of_one_rank(lanes))
    has_lanes = call.name == "cross" or call.settings.get("keepdims")
    return np.moveaxis(result, -1, last) if has_lanes else result


def of_one_rank(arrays: Sequence[Any]) -> list[Any]:
    if not arrays:
        raise TypeError("at least one array is needed")
    ndim = max(array.ndim for array in arrays)
    return [x if x.ndim == ndim else x[(None,) * (ndim - x.ndim)] for x in arrays]
