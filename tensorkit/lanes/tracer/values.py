"""What a lane function sees in place of arrays and scalars. Their behaviour is in the table."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeAlias

import numpy as np

from tensorkit._core.arrays import Array, DType
from tensorkit.lanes.tracer import guards
from tensorkit.lanes.tracer.standins import StandIn, refuse_text
from tensorkit.lanes.tracer.storage import Storage
from tensorkit.lanes.tracer.table import METHODS, PROPERTIES, Func, apply
from tensorkit.lanes.tracer.trace import (
    FEW_ITERATIONS,
    MAX_NODES,
    Untraceable,
    Value,
    constant,
    current_trace,
)

Shape = tuple[int, ...]

_NUMBERS = (np.generic, int, float, complex)
PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "f": float}


def _forward(func: Func) -> Callable[..., Any]:
    return lambda *operands: apply(func, *operands)


def _both_ways(func: Func) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def forward(self: object, other: object) -> Any:
        # A scalar times a list repeats the list, which Python does through __index__.
        if func is operator.mul and type(self) is TracedScalar and type(other) in (list, tuple):
            return NotImplemented
        return apply(func, self, other)

    def reflected(self: object, other: object) -> Any:
        return forward(self, other) if func is operator.mul else apply(func, other, self)

    return forward, reflected


class Operators:
    """Hands Python's operators and NumPy's functions to the table."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object) -> Any:
        return apply(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, func: Any, types: object, args: Any, kwargs: Any) -> Any:
        return apply(func, *args, **kwargs)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __divmod__, __rdivmod__ = _both_ways(divmod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __matmul__, __rmatmul__ = _both_ways(np.matmul)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)
    __eq__, __ne__ = _forward(operator.eq), _forward(operator.ne)
    __neg__, __pos__ = _forward(operator.neg), _forward(operator.pos)
    __abs__, __invert__ = _forward(operator.abs), _forward(operator.invert)


class Traced(Operators):
    """A value that may differ from lane to lane."""

    __slots__ = ()

    @property
    def value(self) -> Value:
        """The elements, in C order."""
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        return ()

    @property
    def is_constant(self) -> bool:
        return False

    @property
    def real_type(self) -> type:
        """The type of the object that this stands for."""
        return np.ndarray

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            return partial(apply, METHODS[name], self)
        if name in PROPERTIES:
            return apply(PROPERTIES[name], self)
        if name.startswith("__"):
            raise AttributeError(name)
        raise Untraceable(f"uses .{name}, which is not in the operation table")

    if TYPE_CHECKING:  # Only arrays have these. Rules tell one by `ndim`, which mypy cannot follow.
        __getitem__: Callable[..., Any]
        __setitem__: Callable[..., Any]
        __iter__: Callable[..., Iterator[Any]]
        __len__: Callable[..., int]

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise Untraceable("hands the lane to code that is not in the operation table")

    def __repr__(self, *format_spec: str) -> NoReturn:
        refuse_text()

    __str__ = __format__ = __repr__

    def __bool__(self) -> bool:
        if self.size != 1:
            raise Untraceable("asks for the truth of an array")
        return guards.decide(self.value)

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __int__(self) -> int:
        return int(self.pinned())

    def __float__(self) -> float:
        if self.dtype.kind == "f" and not self.is_constant:
            current_trace().prefer_merging("formats data")  # As in ``"%f" % x``.
        return float(self.pinned())

    def pinned(self) -> Any:
        if self.shape:
            raise Untraceable("uses an array as a number")
        return guards.pin(self.value)


class TracedScalar(Traced):
    """A NumPy scalar or, if `python`, a bool, int or float held as bool, int64 or float64."""

    __slots__ = ("dtype", "python", "value")

    def __init__(self, value: Value, python: bool = False) -> None:
        self.value: Value = value
        self.dtype: DType = value.dtype
        self.python = python
        if python and value.dtype.kind == "b":
            current_trace().note(python_bools=True)

    @property
    def is_constant(self) -> bool:
        return self.value.constant is not None

    @property
    def real_type(self) -> type:
        return PYTHON_TYPES[self.dtype.kind] if self.python else self.dtype.type

    def pinned(self) -> Any:
        number = guards.pin(self.value)
        self.value = constant(np.array(number))
        return number.item() if self.python else number

    def __hash__(self) -> int:
        if self.dtype.kind not in "biu":
            raise Untraceable("uses a float from the lane as a key; try np.unique")
        return hash(self.pinned())


# For a formula in NumPy, which takes either. A step on constants may give a real NumPy value.
Numbers: TypeAlias = Traced | Array


def _in_place(func: Func) -> Callable[..., Any]:
    def update(self: "TracedArray", other: object) -> "TracedArray":
        if isinstance(other, StandIn):  # After ``array += series``, the name holds a Series.
            other.refuse()
        self.assign(apply(func, self, other))
        return self

    return update


class TracedArray(Traced):
    """An ndarray: the elements of `storage` at `positions`, or all of them if that is None."""

    __slots__ = ("dtype", "positions", "shape", "storage")

    def __init__(
        self, storage: Storage, shape: Shape, positions: range | Array | None = None
    ) -> None:
        self.storage = storage
        self.dtype: DType = storage.dtype
        self.shape: Shape = shape
        self.positions = positions

    @property
    def value(self) -> Value:
        if self.positions is None:
            return self.storage.contents()
        return self.storage.read(self.positions)

    @property
    def is_constant(self) -> bool:
        return self.storage.is_constant

    def position_array(self) -> Array:
        """Where each element lies in the storage, as an array of this shape."""
        where = range(self.size) if self.positions is None else self.positions
        if isinstance(where, range):
            current_trace().check_positions(len(where))
            where = np.arange(where.start, where.stop, where.step)
        return where.reshape(self.shape)

    def assign(self, result: object) -> None:
        """Store `result` as the ``out`` of a ufunc would."""
        apply(np.copyto, self, lift(result))

    def __len__(self) -> int:
        if not self.shape:
            raise Untraceable("asks for the length of a 0-d array")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if type(self.size) is not int or self.shape[:1] > (FEW_ITERATIONS,):
            current_trace().prefer_merging("loops over an array")
        if len(self) > MAX_NODES:
            raise Untraceable(f"loops over more than {MAX_NODES} elements")
        if self.ndim == 1 and self.positions is None:
            return (result_of(self.storage.element(i), ()) for i in range(len(self)))
        return (self[i] for i in range(len(self)))

    def __contains__(self, item: object) -> bool:
        return bool(np.any(self == item))

    __getitem__, __setitem__ = _forward(operator.getitem), _forward(operator.setitem)
    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __ifloordiv__, __imod__ = _in_place(operator.floordiv), _in_place(operator.mod)
    __ipow__, __imatmul__ = _in_place(operator.pow), _in_place(np.matmul)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)
    __ilshift__, __irshift__ = _in_place(operator.lshift), _in_place(operator.rshift)
    __ixor__ = _in_place(operator.xor)


class Record(tuple[Any, ...]):
    """A library's result: a tuple whose items, and perhaps further values, have names."""

    @classmethod
    def named(cls, names: Iterable[str], items: Iterable[Any], **further: object) -> "Record":
        record = cls(items)
        vars(record).update(zip(names, record, strict=True), **further)
        return record


def array_of(value: Value, shape: Shape | None = None) -> Any:
    """A new array, 1-D unless a shape is given."""
    return TracedArray(Storage(value), (value.length,) if shape is None else shape)


def result_of(value: Value, shape: Shape) -> Any:
    """A new array or, as NumPy's functions return for no dimensions, a scalar."""
    if shape:
        return TracedArray(Storage(value), shape)
    return TracedScalar(value) if value.constant is None else value.constant[0]


def lift(x: object) -> Any:
    """`x`, even a number or a nested list, as a traced value with ``np.asarray``'s dtype."""
    if isinstance(x, Traced):
        return x
    if isinstance(x, _NUMBERS) or type(x) is np.ndarray:
        array = np.array(x)
        if array.dtype.kind not in "biufc":
            raise Untraceable(f"computes with dtype {array.dtype}")
        value = constant(array)
        return array_of(value, array.shape) if type(x) is np.ndarray else TracedScalar(value)
    return apply(np.array, x)


# For a rule's parameter: the table passes it through `lift`. A direct caller must do so itself.
Lifted: TypeAlias = Annotated[Traced, lift]


def is_python_number(x: object) -> bool:
    return x.python if type(x) is TracedScalar else type(x) in (bool, int, float, complex)
