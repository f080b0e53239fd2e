"""NumPy's `vectorize`, traced."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from tensorkit._core.arrays import UNSET, Array, has_kernel
from tensorkit.lanes.driver import pieces
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.pieces import ELEMENTS_PER_TRACE, GivenResults, Part, converted
from tensorkit.lanes.engines.layout import blocks_between

__all__ = ["vectorize"]

_SLICES_PER_TRACE = 128


class vectorize(np.vectorize):
    """Apply a function to each element of some arrays, as `numpy.vectorize` does.

    The function is traced and run in compiled code. What cannot be traced is left to NumPy.

    Parameters
    ----------
    pyfunc : callable, optional
        Without it, the result is a decorator.
    otypes : str or list of dtype, optional
        The dtype of each result. By default, the result for the first element decides.
    doc : str, optional
    excluded : set, optional
        Positions and names of the arguments that reach the function as they are.
    cache : bool, default False
        Do not call the function twice for the first element.
    signature : str, optional
        Such as ``"(n),(n)->()"``, for a function of the last dimensions and not of elements.

    Examples
    --------
    >>> @tk.vectorize
    ... def tax(income):
    ...     return 0.2 * income if income < 100 else 20 + 0.4 * (income - 100)
    >>> tax([50, 200])
    array([10., 60.])
    """

    __module__ = "tensorkit"  # type: ignore[assignment]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        keys = [key for key in given if key not in self.excluded]
        if self.pyfunc is UNSET or not keys:
            return super().__call__(*args, **kwargs)
        arrays = [_numbers(given[key], self.signature is None) for key in keys]
        run = self._on_elements if self.signature is None else self._on_slices
        result = run(given, dict(zip(keys, arrays, strict=True)))
        return super().__call__(*args, **kwargs) if result is NotImplemented else result

    def _on_elements(self, given: dict[Any, Any], arrays: dict[Any, Array]) -> Any:
        varying = [x for x in arrays.values() if x.ndim or type(x) is not np.ndarray]
        count = math.prod(np.broadcast_shapes(*(x.shape for x in arrays.values())))
        if not (varying and _is_worth_tracing(varying, count, ELEMENTS_PER_TRACE)):
            return NotImplemented
        otypes: Any = self.otypes
        first: tuple[Any, ...] = ()
        func = of_arguments(self.pyfunc, given, list(arrays))
        if otypes is None:  # NumPy's first call gets NumPy's scalars, and the others Python's.
            returned = func(*[np.asarray(given[key]).flat[0] for key in arrays])
            first = returned if isinstance(returned, tuple) else (returned,)
            otypes = [np.asarray(item).dtype.char for item in first]
        kept = first if self.cache else ()
        if not all(np.dtype(otype).kind in "biufc" for otype in otypes):
            pieces.refuse_if_forced(f"returns dtypes {list(otypes)}")
            func = _replaying(returned, func) if kept else func
            return np.vectorize(func, otypes)(*[given[key] for key in arrays])
        results = _elementwise(func, list(arrays.values()), list(map(np.dtype, otypes)), kept)
        return results[0] if len(results) == 1 else tuple(results)

    def _on_slices(self, given: dict[Any, Any], arrays: dict[Any, Array]) -> Any:
        assert self.signature is not None
        cores = re.findall(r"\((.*?)\)", re.sub(r"\s", "", self.signature).partition("->")[0])
        ranks = [len(re.findall(r"\w+", core)) for core in cores]
        operands = list(arrays.values())
        if len(ranks) != len(operands) or any(map(int.__gt__, ranks, map(np.ndim, operands))):
            return NotImplemented
        shapes = [x.shape[x.ndim - rank :] for x, rank in zip(operands, ranks, strict=True)]
        pairs = list(zip(operands, shapes, strict=True))
        outer = np.broadcast_shapes(*(x.shape[: x.ndim - len(core)] for x, core in pairs))
        if not (outer and _is_worth_tracing(operands, math.prod(outer), _SLICES_PER_TRACE)):
            return NotImplemented
        func = of_arguments(self.pyfunc, given, list(arrays))
        slices = [np.broadcast_to(x, outer + core) for x, core in pairs]
        # NumPy checks the first call against the signature, and settles the dtypes.
        numpys = np.vectorize(func, self.otypes, signature=self.signature)
        first = numpys(*[x[(0,) * len(outer) + (...,)] for x in slices])
        flat = [x.reshape(*x.shape[: x.ndim - len(core)], math.prod(core)) for x, core in pairs]
        lanes = [np.broadcast_to(x, outer + x.shape[-1:]) for x in flat]
        results = _slicewise(func, slices, lanes, first if isinstance(first, tuple) else (first,))
        return tuple(results) if isinstance(first, tuple) else results[0]


def _numbers(value: Any, as_objects: bool) -> Array:
    """`value` as an array, which has a kernel dtype only if that keeps the type of each element."""
    is_typed = isinstance(getattr(value, "dtype", None), np.dtype) and not np.isscalar(value)
    if is_typed or not as_objects:
        return np.asanyarray(value)  # type: ignore[no-any-return]
    objects = np.asanyarray(value, object)
    if set(map(type, objects.flat)) in ({bool}, {int}, {float}):
        numbers = np.asarray(objects.tolist())
        if numbers.dtype.kind != "f" or type(objects.flat[0]) is float:  # Large ints may not fit.
            return numbers
    return objects


def _is_worth_tracing(arrays: Sequence[Array], count: int, trace_cost: int) -> bool:
    if not pieces.repays_trace(count, trace_cost):
        return False
    for array in arrays:
        if not (has_kernel(array) or (type(array) is np.ndarray and array.dtype.char in "FD")):
            pieces.refuse_if_forced(f"is given a {type(array).__name__} of dtype {array.dtype}")
            return False
    return True


def of_arguments(
    func: Callable[..., Any], given: dict[Any, Any], keys: list[Any]
) -> Callable[..., Any]:
    """`func` as a function of the arguments with those `keys`, which are positions or names."""
    if keys == list(range(len(given))):
        return func
    fixed = [value for key, value in given.items() if key not in keys]
    places = {key: n for n, key in enumerate([*keys, *(key for key in given if key not in keys)])}
    positional = [places[key] for key in given if type(key) is int]
    named = [(key, places[key]) for key in given if type(key) is str]

    def rearranged(*varying: Any) -> Any:
        values = [*varying, *fixed]
        return func(*[values[n] for n in positional], **{key: values[n] for key, n in named})

    return rearranged


def _replaying(first: Any, func: Callable[..., Any]) -> Callable[..., Any]:
    waiting = [first]
    return lambda *args: waiting.pop() if waiting else func(*args)


def _elementwise(
    func: Callable[..., Any], arrays: list[Array], dtypes: list[Any], first: Sequence[Any]
) -> list[Array]:
    """One result of each dtype. If there are `first` results, their element is not called again."""
    n_in, n_out = len(arrays), len(dtypes)
    # This lays out the results, and orders the elements, as a ufunc does.
    walk = np.nditer(
        [*arrays, *[None] * n_out],  # type: ignore[arg-type]
        ["refs_ok"],
        op_flags=[["readonly"]] * n_in + [["writeonly", "allocate"]] * n_out,  # type: ignore[arg-type]
        op_dtypes=[None] * n_in + dtypes,
    )
    views = list(map(np.atleast_1d, walk.itviews))
    inputs, outs = views[:n_in], views[n_in:]
    ufunc, codes = np.frompyfunc(func, n_in, n_out), [dtype.char for dtype in dtypes]

    def in_python(numbers: range) -> None:
        for block, _ in blocks_between(outs[0].shape, numbers):
            returned = ufunc(*[_as_objects(x[block]) for x in inputs], order="C")
            for out, objects in zip(outs, returned if n_out > 1 else [returned], strict=True):
                out[block] = objects

    # A scalar argument is a constant of the trace, so it may be a string or any other object.
    keys = [n for n, x in enumerate(arrays) if x.ndim]
    of_arrays = of_arguments(func, {n: x.ndim or x.item() for n, x in enumerate(arrays)}, keys)

    def traced(*lanes: Array) -> Any:
        returned = of_arrays(*[lane.item() for lane in lanes])
        if n_out == 1:
            return converted(returned, dtype=codes[0])
        if not isinstance(returned, tuple) or len(returned) != n_out:
            raise ValueError("the wrong number of results")
        return tuple([converted(returned[n], dtype=codes[n]) for n in range(n_out)])

    for out, item in zip(outs, first, strict=False):
        out.flat[0] = item
    call = LaneCall(traced, [inputs[n][..., None] for n in keys], outs[0].ndim)
    part = Part(call, GivenResults(outs, outs[0].ndim, n_out > 1))
    pieces.run([part], range(bool(first), call.count), in_python, ELEMENTS_PER_TRACE)
    return list(walk.operands[n_in:])


def _as_objects(array: Array) -> Array:
    """An element that broadcasting repeats is converted once."""
    distinct = array[tuple(slice(None if step else 1) for step in array.strides)]
    return np.broadcast_to(distinct.astype(object), array.shape)


def _slicewise(
    func: Callable[..., Any], slices: list[Array], lanes: list[Array], first: tuple[Array, ...]
) -> list[Array]:
    """`lanes` are the `slices`, flattened. The results for the `first` of them are known."""
    outer, n_out = lanes[0].shape[:-1], len(first)
    shapes = [x.shape[len(outer) :] for x in slices]
    outs = [np.empty_like(x, shape=outer + x.shape) for x in first]
    specs = [(x.shape, x.dtype.char) for x in first]

    def store(index: tuple[int | slice, ...], returned: Any) -> None:
        count = len(returned) if isinstance(returned, tuple) else 1
        if count != n_out:
            raise ValueError(f"the function returned {count} results, but must return {n_out}")
        for out, item in zip(outs, returned if n_out > 1 else [returned], strict=True):
            out[index] = item

    def in_python(numbers: range) -> None:
        for (*leading, rows), _ in blocks_between(outer, numbers):
            assert isinstance(rows, slice)
            inner = map(range, outer[len(leading) + 1 :])
            for index in product(*zip(leading), range(rows.start, rows.stop), *inner):
                store(index, func(*[x[index] for x in slices]))

    def traced(*flat: Array) -> Any:
        returned = func(*[flat[n].reshape(shapes[n])[()] for n in range(len(shapes))])
        if (len(returned) if isinstance(returned, tuple) else 1) != n_out:
            raise ValueError("the wrong number of results")
        items = returned if n_out > 1 else (returned,)
        return tuple([_assigned(items[n], *specs[n]) for n in range(n_out)])

    for out, item in zip(outs, first, strict=True):
        out[(0,) * len(outer) + (...,)] = item
    call, parts = LaneCall(traced, lanes, len(outer)), []
    if all(type(x) is np.ndarray and x.dtype.kind in "biufc" for x in outs):
        parts.append(Part(call, GivenResults(outs, len(outer), True)))
    else:
        pieces.refuse_if_forced("does not return plain numbers")
    pieces.run(parts, range(1, call.count), in_python, _SLICES_PER_TRACE)
    return outs


def _assigned(value: Any, shape: tuple[int, ...], dtype: str) -> Array:
    out = np.empty((1, *shape), dtype)
    out[0] = value
    return out[0]  # type: ignore[no-any-return]
