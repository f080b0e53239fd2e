"""The Tensor class: NumPy's attributes, methods and operators over a `Variable`."""

from __future__ import annotations

import copyreg
import operator
import textwrap
from collections.abc import Callable, Collection, Iterator
from functools import update_wrapper
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import Array, DType
from tensorkit._core.declarations import Operation
from tensorkit._core.devices import check_index, device_of, moved, on_gpu
from tensorkit._kernels import memory
from tensorkit.autograd import layout
from tensorkit.autograd.dispatch import call
from tensorkit.autograd.layout import ShapeLike
from tensorkit.autograd.tape import is_recording
from tensorkit.autograd.variable import Variable
from tensorkit.ops import elementwise, linalg
from tensorkit.tensors.protocols import handle_function, handle_ufunc

# The exponents for which an ndarray's ``**`` calls a quicker ufunc.
_POWERS: dict[float, np.ufunc] = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}


def _assign(arr: Array, values: ArrayLike, key: Any) -> None:
    if key is ...:
        layout.fill(arr, values)
    elif on_gpu(arr):
        check_index(arr.shape, key)
        arr[key] = values if on_gpu(values) else moved(np.asarray(values, arr.dtype), "cuda")
    else:
        layout.assign(arr, key, values)


def _getitem(a: Array, key: Any) -> object:
    if on_gpu(a):
        check_index(a.shape, key)
    return a[key]


_reversed_axes = operator.attrgetter("T")


def _transposed(a: Array, axes: ShapeLike | None) -> Array:
    return a.transpose() if axes is None else a.transpose(axes)


def _reshaped(a: Array, shape: ShapeLike, order: Any) -> Array:
    return a.reshape(shape, order=order)


def _converted(a: Array, dtype: DType) -> Array:
    return a.astype(dtype)


def _method(func: Operation) -> Operation:
    """The method that an ndarray has for this NumPy function."""

    def method(self: Tensor, /, *args: object, **kwargs: object) -> Any:
        return func(self, *args, **kwargs)

    update_wrapper(method, func, assigned=["__name__"], updated=[])
    method.__module__, method.__qualname__ = "tensorkit", f"Tensor.{func.__name__}"
    method.__doc__ = f"`numpy.{func.__name__}` of this Tensor."
    return method


def _operators(name: str, operation: Operation) -> list[Callable[[Tensor, object], Any]]:
    """An operator, its reflection and its form in place.

    Where NumPy's dispatch could only lead to `operation`, they go there at once.
    """
    inherited = [getattr(NDArrayOperatorsMixin, f"__{form}{name}__") for form in ("", "r", "i")]
    rule = operation.__name__

    def forward(self: Tensor, other: object) -> Any:
        if type(self) is Tensor and type(other) in _USUAL_OPERANDS:
            return call(operation, rule, self, other)
        return inherited[0](self, other)

    def reflected(self: Tensor, other: object) -> Any:
        if type(self) is Tensor and type(other) in _USUAL_OPERANDS:
            # An operation's shortcut for small arrays needs an array as its first argument.
            swaps = name in ("add", "mul") and type(other) is float
            return call(operation, rule, *((self, other) if swaps else (other, self)))
        return inherited[1](self, other)

    def in_place(self: Tensor, other: object) -> Any:
        if type(self) is type(other) is Tensor and not is_recording():
            target, values = self._array, other._array
            if type(target) is type(values) is np.ndarray:
                self._storage.before_write()
                operation(target, values, out=target)
                return self
        return inherited[2](self, other)

    return [forward, reflected, in_place]


def _attribute(name: str, meaning: str) -> Any:
    """An attribute of the array. As an `attrgetter` it costs no Python call."""
    return property(operator.attrgetter(f"_array.{name}"), doc=meaning)


def _packed(sizes: tuple[object, ...]) -> object:
    """The argument of ``reshape(2, 3)`` or of ``reshape((2, 3))``."""
    return sizes[0] if len(sizes) == 1 else sizes


class Tensor(Variable, NDArrayOperatorsMixin):
    """An array that NumPy code accepts as it is, and that can record gradients.

    It indexes, broadcasts and promotes as an ndarray does, except that a single element is a
    Tensor of rank 0. Calling the class is the same as calling `tensor`.

    Examples
    --------
    >>> t = tk.arange(6.0).reshape(2, 3)
    >>> np.sum(t * 2, axis=1)
    Tensor([ 6., 24.])
    """

    __slots__ = ()
    __array_priority__ = 1.0

    def __init__(
        self,
        data: ArrayLike,
        dtype: DTypeLike | None = None,
        requires_grad: bool = False,
        *,
        device: str | None = None,
    ) -> None:
        if isinstance(data, np.ma.MaskedArray):
            raise TypeError("a Tensor has no mask; use the masked array's filled()")
        if isinstance(data, Variable):
            data._check_implicit_conversion()
            data = data._array
        dtype = None if dtype is None else layout.checked_dtype(dtype)
        source: Any = data
        if on_gpu(source):
            array = source.astype(dtype or source.dtype, order="C")
        else:
            array = memory.allocate_with(lambda: np.array(source, dtype, order="C"))
        if array.dtype != (dtype := layout.checked_dtype(array.dtype)):
            array = memory.allocate_with(array.astype, dtype)
        self._hold(array if device is None else moved(array, device))
        self.requires_grad = requires_grad

    shape: tuple[int, ...] = _attribute("shape", "The size of each axis.")
    ndim: int = _attribute("ndim", "The number of axes.")
    size: int = _attribute("size", "The number of elements.")
    dtype: DType = _attribute("dtype", "The NumPy dtype of the elements.")
    itemsize: int = _attribute("itemsize", "The bytes of one element.")
    nbytes: int = _attribute("nbytes", "The bytes of the elements, without any row padding.")
    strides: tuple[int, ...] = _attribute("strides", "The step along each axis, in bytes.")

    @property
    def is_view(self) -> bool:
        """Whether the memory came from another Tensor or array."""
        return self._is_view

    @property
    def is_scalar(self) -> bool:
        """Whether it has no axes."""
        return self.ndim == 0

    @property
    def is_vector(self) -> bool:
        """Whether it has one axis."""
        return self.ndim == 1

    @property
    def is_matrix(self) -> bool:
        """Whether it has two axes."""
        return self.ndim == 2

    @property
    def device(self) -> str:
        """Where the values lie: "cpu" or "cuda"."""
        return device_of(self._array)

    def to(self, device: str) -> Tensor:
        """This Tensor on "cpu" or "cuda": itself, or else a copy through which gradients flow."""
        return self if device == self.device else self._apply(moved, "to", device)

    # Views and copies

    def _apply(self, func: Operation, name: str, *args: object) -> Tensor:
        return call(func, name, self, *args)  # type: ignore[no-any-return]

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return call(_reversed_axes, "transpose", self)  # type: ignore[no-any-return]

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped: the transpose of each matrix in a stack."""
        if self.ndim < 2:
            raise ValueError(f"mT needs at least two axes, but the shape is {self.shape}")
        return self._apply(np.swapaxes, "swapaxes", -1, -2)

    def transpose(self, *axes: ShapeLike | None) -> Tensor:
        """A view with the axes permuted, or reversed if none are given."""
        return self._apply(_transposed, "transpose", _packed(axes) if axes else None)

    def reshape(self, *shape: ShapeLike, order: str = "C") -> Tensor:
        """The same values in another shape: a view where the strides allow, else a copy."""
        return self._apply(_reshaped, "reshape", _packed(shape), order)

    def flatten(self, order: str = "C") -> Tensor:
        """A copy with one axis."""
        flat: Tensor = self.ravel(order)
        return flat.copy() if flat.is_view else flat

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
        """A copy in another dtype. With ``copy=False``, this Tensor if it has that dtype."""
        dtype = layout.checked_dtype(dtype)
        if not copy and dtype == self.dtype:
            return self
        return self._apply(_converted, "astype", dtype)

    def copy(self, order: str = "C") -> Tensor:
        """A copy, C-contiguous by default, through which gradients flow."""
        return self._apply(np.copy, "copy", order)

    def __copy__(self) -> Tensor:
        return self.copy()

    def __getitem__(self, key: Any) -> Tensor:
        return self._apply(_getitem, "getitem", key)

    def __setitem__(self, key: Any, values: ArrayLike) -> None:
        call(_assign, "assign", self, values, key)

    def fill(self, value: ArrayLike) -> Self:
        """Set every element to the scalar `value`, and return this Tensor."""
        if np.ndim(value):
            raise ValueError(f"fill takes a scalar, got shape {np.shape(value)}")
        self[...] = value
        return self

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))

    def sort(self, axis: int = -1, kind: Any = None, *, stable: bool | None = None) -> None:
        """Sort in place along `axis`, as an ndarray does. `tensorkit.sort` returns a copy."""
        self[...] = np.sort(self, operator.index(axis), kind, stable=stable)

    def clip(
        self, min: ArrayLike | None = None, max: ArrayLike | None = None, out: Any = None
    ) -> Any:
        """`numpy.clip` of this Tensor."""
        return np.clip(self, min, max, out=out)

    # NumPy's functions

    all = _method(np.all)
    any = _method(np.any)
    argmax = _method(np.argmax)
    argmin = _method(np.argmin)
    argsort = _method(np.argsort)
    cumprod = _method(np.cumprod)
    cumsum = _method(np.cumsum)
    diagonal = _method(np.diagonal)
    dot = _method(np.dot)
    max = _method(np.max)
    mean = _method(np.mean)
    min = _method(np.min)
    nonzero = _method(np.nonzero)
    prod = _method(np.prod)
    ravel = _method(np.ravel)
    repeat = _method(np.repeat)
    round = _method(np.round)
    searchsorted = _method(np.searchsorted)
    squeeze = _method(np.squeeze)
    std = _method(np.std)
    sum = _method(np.sum)
    swapaxes = _method(np.swapaxes)
    take = _method(np.take)
    trace = _method(np.trace)
    var = _method(np.var)

    __add__, __radd__, __iadd__ = _operators("add", elementwise.add)
    __sub__, __rsub__, __isub__ = _operators("sub", elementwise.subtract)
    __mul__, __rmul__, __imul__ = _operators("mul", elementwise.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators("truediv", elementwise.divide)
    __matmul__, __rmatmul__, _matmul_in_place = _operators("matmul", linalg.matmul)

    def __imatmul__(self, other: Any) -> Any:  # type: ignore[misc]
        if np.ndim(other) == 1:  # `out` would take the product, repeated along its own axes.
            raise ValueError("in-place matrix multiplication needs a matrix on the right")
        return self._matmul_in_place(other)

    def __neg__(self) -> Any:
        return call(np.negative, "negative", self) if type(self) is Tensor else np.negative(self)

    def __pow__(self, exponent: Any) -> Any:
        is_plain = type(exponent) in (int, float) and self.dtype.kind == "f"
        if is_plain and exponent in _POWERS:
            return _POWERS[exponent](self)
        return super().__pow__(exponent)

    # Python values

    def item(self) -> Any:
        """The only element, as a Python number."""
        self._check_python_numbers()
        return self._array.item()

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        self._check_python_numbers()
        return self._array.tolist()

    def __bool__(self) -> bool:
        return bool(self._array)

    def __int__(self) -> int:
        return int(self._array)

    def __index__(self) -> int:
        return operator.index(self._array)

    def __float__(self) -> float:
        self._check_implicit_conversion()  # math.exp(t) comes this way too.
        return float(self._array)

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._array.item(), ndigits)

    def __format__(self, spec: str) -> str:
        return format(self._array, spec)

    def __str__(self) -> str:
        return str(self._array)

    def __repr__(self) -> str:
        # "Tensor" is one letter longer than "array", so every line moves right by one.
        body = textwrap.indent(repr(self._array), " ").removeprefix(" array(").removesuffix(")")
        body += ", device='cuda'" * on_gpu(self._array)
        return f"Tensor({body}{', requires_grad=True' * self.requires_grad})"

    # Protocols

    @property
    def __pandas_priority__(self) -> int | None:
        """Above a DataFrame's, except for a vector: pandas can take only that as a list."""
        return None if self.ndim == 1 else 5000

    def __hash__(self) -> int:
        return id(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object
    ) -> Any:
        return handle_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self,
        func: Operation,
        types: Collection[type],
        args: tuple[object, ...],
        kwargs: dict[str, object],
    ) -> Any:
        return handle_function(type(self), func, types, args, kwargs)


_USUAL_OPERANDS = frozenset({Tensor, np.ndarray, int, float})
