"""An array with its place in the graph: the half of Tensor that needs no operations."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import Array
from tensorkit._core.devices import check_one_device, device_of, is_array, moved, on_gpu
from tensorkit._kernels import memory
from tensorkit._kernels.buffers import BufferExporter
from tensorkit._kernels.tape import Source, TapeValue
from tensorkit.autograd import layout
from tensorkit.autograd.tape import is_recording, leaf_gradients
from tensorkit.ops.elementwise import add

_PICKLE_VERSION = 1

_accumulating = threading.Lock()
_in_lane_function = ContextVar("tensorkit_in_lane_function", default=False)
is_in_lane_function = _in_lane_function.get


@contextmanager
def refusing_python_numbers() -> Iterator[None]:
    """Make `item` and `tolist` raise: they would drop a gradient that a lane's trace keeps."""
    token = _in_lane_function.set(True)
    try:
        yield
    finally:
        _in_lane_function.reset(token)


def _is_all_of(owner: object, view: Array) -> bool:
    if type(owner) is not np.ndarray or owner.base is not None:
        return False
    return owner.nbytes == view.nbytes and view.flags.writeable


class Variable(TapeValue, BufferExporter):
    """Values, who else can reach their memory, and where their gradient goes."""

    __slots__ = ("__weakref__",)

    # Gradients

    @property
    def requires_grad(self) -> bool:
        """Whether operations on this Tensor are recorded for `backward`."""
        return self._source is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) == self.requires_grad:
            return
        if self._source:
            if self._source.node:
                raise RuntimeError(
                    f"this Tensor is a result of {self._source.node.name}, so it cannot stop "
                    "requiring a gradient; use detach()"
                )
            self._source.leaf = None
            self._source = None
        elif self._array.dtype.kind != "f":
            raise TypeError(f"requires_grad needs a floating dtype, got {self._array.dtype}")
        else:
            self._source = Source(self._array)
            self._source.leaf = weakref.ref(self)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad`, and return this Tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> Self | None:
        """The sum of the gradients since `zero_grad`, laid out like the data, or None.

        Only leaves get one: Tensors that were told to require a gradient, not their results.
        """
        return self._grad

    @grad.setter
    def grad(self, grad: Self | None) -> None:
        if grad is not None:
            if not isinstance(grad, Variable):
                raise TypeError(f"grad must be a Tensor or None, got {type(grad).__name__}")
            self._check_gradient_shape(grad._array)
        self._grad = grad

    def zero_grad(self) -> None:
        """Forget the gradient: `grad` is None until the next `backward`."""
        self._grad = None

    def detach(self) -> Self:
        """A view of the same memory that does not require a gradient."""
        return self._wrap(self._array, self._storage)

    def backward(self, gradient: ArrayLike | None = None, *, retain_graph: bool = False) -> None:
        """Add this Tensor's gradient to the `grad` of every leaf that it was computed from.

        If it raises, no `grad` has changed.

        Parameters
        ----------
        gradient : array_like, optional
            The weight of each element, of this Tensor's shape. Needed for more than one element.
        retain_graph : bool, default False
            Keep the saved values, so that the graph can be differentiated again.

        Examples
        --------
        >>> x = tk.tensor([1.0, 2.0], requires_grad=True)
        >>> (x * x).sum().backward()
        >>> x.grad
        Tensor([2., 4.])
        """
        if not self._source:
            raise RuntimeError(
                "backward() needs a Tensor that requires a gradient; none of this one's operands "
                "did, or it was computed under no_grad"
            )
        seed = self._seed(gradient)
        grads = memory.allocate_with(leaf_gradients, self._source, seed, retain_graph)
        taken = {id(seed), id(seed.base)}
        with _accumulating:
            totals = [
                (leaf, leaf._grad_plus(grad, taken))
                for source, grad in grads.items()
                if source.leaf and (leaf := source.leaf()) is not None
            ]
            for leaf, total in totals:
                leaf._grad = leaf._wrap(total)

    def _seed(self, gradient: ArrayLike | None) -> Array:
        if gradient is None:
            if self._array.size != 1:
                raise RuntimeError(
                    f"backward() of a Tensor of shape {self._array.shape} needs a gradient of that "
                    "shape; or reduce it to a scalar first"
                )
            is_number = type(self._array) is np.ndarray and not self._array.ndim
            return np.array(1, self._array.dtype) if is_number else np.ones_like(self._array)
        seed = cast(Array, gradient._array if isinstance(gradient, Variable) else gradient)
        if not on_gpu(seed):
            seed = moved(np.asarray(seed), "cpu" if is_array(seed) else device_of(self._array))
        self._check_gradient_shape(seed)
        if not np.can_cast(seed.dtype, self._array.dtype, "same_kind"):
            raise TypeError(f"a gradient of dtype {seed.dtype} cannot be {self._array.dtype}")
        return seed.astype(self._array.dtype, copy=False)

    def _check_gradient_shape(self, grad: Array) -> None:
        check_one_device("a gradient", [grad, self._array])
        if grad.shape != self._array.shape:
            raise ValueError(
                f"the gradient has shape {grad.shape}, but the Tensor has {self._array.shape}"
            )

    def _grad_plus(self, grad: Array, taken: set[int]) -> Array:
        """The next value of `grad`, in memory of its own. `taken` has the ids of arrays in use."""
        if self._grad is not None:
            total: Array = add(self._grad._array, grad, out=layout.empty_like(self._array))
            return total
        owner = grad if grad.base is None else grad.base
        if grad.strides == self._array.strides and id(owner) not in taken:
            if grad is owner or _is_all_of(owner, grad):
                taken.add(id(owner))
                return grad
        return layout.copy_like(self._array, grad)

    # Writes

    def _before_write(self) -> None:
        """Call before a write that is not recorded."""
        if self._source and is_recording():
            raise RuntimeError(
                "this write to a Tensor that requires a gradient cannot be recorded; "
                "do it under no_grad"
            )
        self._storage.before_write()

    def _check_replaceable(self) -> None:
        """A recorded write swaps in new memory, which only works if nothing else sees the old."""
        if self._source and not self._source.node:
            raise RuntimeError(
                "a leaf Tensor that requires a gradient can only be written under no_grad"
            )
        if self._storage.exposed or self._storage.n_tensors > 1:
            raise RuntimeError(
                "an in-place write cannot be differentiated when the Tensor shares its memory with "
                "a view or an array; write to a copy(), or compute a new Tensor"
            )
        if self._array.dtype.kind != "f":
            raise RuntimeError(
                f"writing to a Tensor of dtype {self._array.dtype} would drop a gradient; "
                "detach() the values first"
            )
        if not (on_gpu(self._array) or self._array.flags.writeable):
            raise ValueError("the Tensor is read-only")

    def _replace_with(self, other: "Variable") -> None:
        self._hold(other._array, other._storage)
        self._is_view, self._source, self._computed = False, other._source, other._computed

    # Exports

    def _check_implicit_conversion(self) -> None:
        if self._source and is_recording():
            raise RuntimeError(
                "converting a Tensor that requires a gradient would drop that gradient; "
                "if that is meant, use detach(), numpy() or item()"
            )

    def _check_python_numbers(self) -> None:
        if self._source and is_recording() and is_in_lane_function():
            raise RuntimeError(
                "item() or tolist() in a lane function that cannot be traced would drop a "
                "gradient; if that is meant, detach() first"
            )

    def _export(self) -> Array:
        self._check_implicit_conversion()
        return self.numpy()

    def numpy(self) -> Array:
        """An ndarray over the same memory. What is computed from it has no gradient."""
        if on_gpu(self._array):
            raise TypeError("this Tensor is on 'cuda'; copy it to the host with to('cpu') first")
        self._storage.expose()
        return self._array.view()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._export(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        self._check_implicit_conversion()
        self._storage.expose()
        return self._array.view().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __getstate__(self) -> dict[str, Any]:
        if self._source and self._source.node:
            raise RuntimeError(
                f"pickling or deep-copying a result of {self._source.node.name} would drop its "
                "gradient; use detach()"
            )
        state = {
            "version": _PICKLE_VERSION,
            "values": self._array.copy(),
            "requires_grad": self.requires_grad,
        }
        return state | {"attributes": vars(self)} if hasattr(self, "__dict__") else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise ValueError(
                f"this Tensor was pickled in format {state['version']}, but this version of "
                f"tensorkit reads format {_PICKLE_VERSION}"
            )
        values = state["values"]
        self._hold(memory.allocate_with(values.astype, layout.checked_dtype(values.dtype)))
        self.requires_grad = state["requires_grad"]
        if "attributes" in state:  # Those of a subclass.
            vars(self).update(state["attributes"])
