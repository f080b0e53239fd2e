"""`np.einsum` and its relatives, as sums of products. They agree with NumPy to rounding."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.axes import Axis
from tensorkit.lanes.rules.batched_calls import call_batched
from tensorkit.lanes.tracer.estimates import close, reordered
from tensorkit.lanes.tracer.library import reveal
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.trace import quietly
from tensorkit.lanes.tracer.values import Lifted, Traced, array_of, lift

# Past this many products in a lane, NumPy's own loops beat spelling them all out.
_MOST_PRODUCTS = 4096


def _spread(x: Traced, letters: str, everything: str) -> Any:
    """`x` with an axis for each of `everything`, in that order."""
    ordered = x.transpose([letters.index(letter) for letter in everything if letter in letters])
    return ordered[tuple(slice(None) if letter in letters else None for letter in everything)]


@rule(np.einsum)
def _einsum(subscripts: str, *operands: ArrayLike, optimize: bool | str = False) -> Any:
    if type(subscripts) is not str or "." in subscripts:
        return NotImplemented
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms, arrays = inputs.split(","), [lift(operand) for operand in operands]
    letters = "".join(terms)
    if not arrow:
        output = "".join(sorted(letter for letter in letters if letters.count(letter) == 1))
    summed = "".join(sorted(set(letters) - set(output)))
    dtype = np.result_type(*(array.dtype for array in arrays))
    if len(arrays) == 1 and not summed:  # NumPy would return a view.
        return NotImplemented
    sizes = {
        (letter, size)
        for term, array in zip(terms, arrays, strict=True)
        for letter, size in zip(term, array.shape, strict=True)
    }
    plain = len(sizes) == len(output + summed) and all(len(set(t)) == len(t) for t in terms)
    count = math.prod(size for _, size in sizes)
    few = count <= max(_MOST_PRODUCTS, *(array.size for array in arrays))
    if plain and few and dtype != np.float16 and all(array.ndim for array in arrays):
        factors = (
            _spread(array.astype(dtype), term, output + summed)
            for term, array in zip(terms, arrays, strict=True)
        )
        with quietly():
            axes = tuple(range(len(output), len(output + summed)))
            products = reduce(np.multiply, factors)
            if len(arrays) > 2:
                close(products, len(arrays))
            if not axes:
                return products
            totals = products.sum(axes, dtype)
            return reordered(totals, products, count // max(totals.size, 1) + 1)
    return _batched_einsum(terms, output, arrays)


def _batched_einsum(terms: list[str], output: str, arrays: list[Any]) -> Any:
    def contract(lanes: str, *varying: Any) -> Any:
        supply = iter(varying)
        inputs = [t if x is not None else lanes + t for t, x in zip(terms, fixed, strict=True)]
        operands = [next(supply) if x is None else x for x in fixed]
        return np.einsum(f"{','.join(inputs)}->{lanes}{output}", *operands, optimize=bool(lanes))

    fixed = [reveal(array.copy()) if array.is_constant else None for array in arrays]
    varying = [array for array in arrays if not array.is_constant]
    return call_batched(np.einsum, varying, partial(contract, ""), partial(contract, "..."))


@rule(np.tensordot)
def _tensordot(a: Lifted, b: Lifted, axes: Axis = 2) -> Any:
    a, b = a.copy(), b.copy()
    if type(axes) is not int or not 0 <= axes <= min(a.ndim, b.ndim):
        return NotImplemented
    kept, shared = a.shape[: a.ndim - axes], b.shape[:axes]
    if a.shape != kept + shared:
        return NotImplemented
    left = a.reshape(-1, math.prod(shared)) if kept else a.flatten()
    right = b.reshape(math.prod(shared), -1) if b.ndim > axes else b.flatten()
    return array_of(lift(left @ right).value, kept + b.shape[axes:])


@rule(np.kron)
def _kron(a: Lifted, b: Lifted) -> Any:
    return np.outer(a, b).flatten() if a.ndim == b.ndim == 1 else NotImplemented
