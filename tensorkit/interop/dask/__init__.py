"""Dask: an array in gives a lazy array out, whose tasks call the same operation on blocks.

blocks     tasks, and the graph that runs one over blocks of whole lanes
functions  a user's lane functions
pieces     a user's functions of windows, groups and patches
named      everything else
"""

from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike

from tensorkit._core.declarations import Kind, Operation, Pieces, Returns
from tensorkit.interop.bound_call import BoundCall
from tensorkit.interop.contractions import contract
from tensorkit.interop.dask import functions, named, pieces
from tensorkit.ops.apply import warn_of_numpys_order


def handle(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The handler for Dask arrays."""
    if da.Array is not da.core.Array:
        raise NotImplementedError(
            "tensorkit does not take the arrays of Dask's array.query-planning mode; turn that "
            "setting off before dask.array is imported, or compute() the array first"
        )
    call = BoundCall(operation, args, kwargs)
    if call.declared.returns is Returns.NOTHING:
        raise TypeError(
            f"{call.name} writes to its operands, which a Dask array does not allow; "
            "use tk.map_lanes with a function that returns its results"
        )
    if call.out is not None:
        raise TypeError(f"{call.name} of a Dask array is lazy, so it cannot write to an array")
    if call.declared.kind is Kind.CONTRACTION:
        return contract(call, _lazy)
    operands = list(call.operands.values())
    if call.declared.returns is Returns.PLAN:
        warn_of_numpys_order(operands)
    call.operands = dict.fromkeys(call.operands)  # Tasks carry the call, and get their own blocks.
    if call.declared.kind is Kind.ELEMENTWISE:  # A Python number takes the other operand's dtype.
        return named.elementwise(call, [x if np.isscalar(x) else _lazy(x) for x in operands])
    arrays = list(map(_lazy, operands))
    if call.declared.pieces is not Pieces.LANES:
        return pieces.RUN[call.declared.pieces](call, arrays)
    if call.declared.kind is Kind.LANE_FUNCTION:
        return functions.run(call, arrays)
    if call.declared.kind is Kind.PRODUCT:
        return named.product(call, *arrays)
    if call.declared.kind is Kind.PERMUTATION:
        return da.transpose(*arrays, call.settings["axes"])
    return named.along_axes(call, arrays)


def _lazy(value: ArrayLike) -> da.Array:
    return value if isinstance(value, da.Array) else da.from_array(np.asanyarray(value), chunks=-1)
