"""Library calls that have no instruction, recorded as one step for a whole block of lanes.

The real call on the traced lane gives the results' shapes and dtypes. A lane whose results differ
in those, or for which the library raises, fails a guard. So the step is never pruned, and a trace
holds nothing else of the traced lane and can serve later calls.
"""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.caches import SMALL_ENTRIES, cached
from tensorkit._core.warning_filters import filtering
from tensorkit.lanes.graph.primitives import CALL, COMPRESS, PICK
from tensorkit.lanes.rules.block_calls import DATA_ERRORS, BlockCall, CallResult
from tensorkit.lanes.rules.operands import possibly_shared
from tensorkit.lanes.rules.python.numbers import as_python
from tensorkit.lanes.tracer.failures import raise_if_from_signal
from tensorkit.lanes.tracer.guards import combined
from tensorkit.lanes.tracer.library import muting
from tensorkit.lanes.tracer.location import current_places, located
from tensorkit.lanes.tracer.ragged import Ragged
from tensorkit.lanes.tracer.table import Func, name_of
from tensorkit.lanes.tracer.trace import (
    NeedsPython,
    Untraceable,
    Value,
    constant,
    current_mask,
    current_trace,
    emit,
)
from tensorkit.lanes.tracer.values import Record, Shape, Traced, TracedScalar, array_of, lift
from tensorkit.lanes.tracer.vectors import BOOL, FLOAT, elementwise

_MOST_REPEATED = 1 << 19  # Elements in a temporary of the library's, for one block.
_OBJECT = np.dtype(object)

# The traced lane's call is also the first to see the settings, which may be bad in more ways.
_CALL_ERRORS = (*DATA_ERRORS, TypeError, LookupError, RuntimeError, AttributeError)

signature_of = cached(SMALL_ENTRIES)(inspect.signature)


class CallOperand(NamedTuple):
    """An argument that differs by lane. With a `length`, only so many elements are its own."""

    value: Value
    shape: Shape
    length: Value | None = None

    def sample(self) -> Array:
        """A copy of the traced lane's."""
        trace = current_trace()
        whole = trace.actual(self.value).reshape(self.shape)
        return (whole if self.length is None else whole[: trace.actual(self.length)[0]]).copy()


def operand_of(x: object) -> CallOperand:
    if type(x) is CallOperand:
        return x
    if type(x) is Ragged:
        return CallOperand(x.padded.value, x.padded.shape, x.count.value)
    x = lift(x)
    return CallOperand(x.value, x.shape)


def selection(vector: Traced, mask: Traced) -> CallOperand:
    """``vector[mask]`` as an operand. Unlike a ragged vector, it may be empty in some lanes."""
    value = emit(COMPRESS, [vector.value, mask.value], vector.dtype, vector.size)
    return CallOperand(value, vector.shape, lift(mask.sum()).value)


def _further_fields(result: tuple[Any, ...]) -> list[str]:
    """SciPy's results have attributes that are not among their items."""
    items = getattr(result, "_fields", ())
    names = getattr(result, "__dict__", ())
    return [name for name in names if name not in items and not name.startswith("_")]


def _parts(result: tuple[Any, ...]) -> list[Any]:
    return [*result, *(getattr(result, name) for name in _further_fields(result))]


def _leaves(result: object) -> list[Array]:
    if isinstance(result, tuple):
        return [leaf for part in _parts(result) for leaf in _leaves(part)]
    if type(result) in (np.ndarray, bool, int, float) or isinstance(result, np.number | np.bool):
        return [np.asarray(result)]
    raise Untraceable(f"makes a {type(result).__name__}")


def _like(result: object, leaves: Iterator[Any]) -> Any:
    """The traced counterpart of a real result, given a traced array for each of its leaves."""
    if isinstance(result, tuple):
        parts = [_like(part, leaves) for part in _parts(result)]
        items, further = parts[: len(result)], parts[len(result) :]
        if not hasattr(result, "_fields"):
            return tuple(items)
        named = dict(zip(_further_fields(result), further, strict=True))
        return Record.named(result._fields, items, **named)
    if type(result) is np.ndarray:
        return next(leaves)
    scalar = TracedScalar(next(leaves).value)
    return scalar if isinstance(result, np.generic) else as_python(scalar)


def call_now(func: Func, call: Func, *arrays: Array) -> Any:
    """Really call `func`, by way of `call`. If it raises, so does the traced lane in Python."""
    try:
        return muting(call)(*arrays)
    except _CALL_ERRORS as error:
        raise_if_from_signal(error)
        raise NeedsPython(f"raises {type(error).__name__} in {name_of(func)}: {error}") from None


def call_batched(
    func: Func,
    operands: Sequence[Any],
    for_lane: Func,
    for_block: Func,
    *,
    groups: Callable[..., Array] | None = None,
    same_bits: bool = False,
    shared: Collection[int] = (),
    follows: int | None = None,
    copies: Callable[[int], float] = lambda size: 1,
) -> Any:
    """The traced ``for_lane(*operands)``. `for_block` takes them with lanes along a new axis 0.

    The caller must ensure that the two agree, and add a case to the tests of batched forms.
    Ragged operands are batched by length.

    groups
        Given the blocks, an integer for each lane. Only lanes with the same one share a block, and
        none whose integer is `ALONE`.
    same_bits
        Whether the two forms agree in every bit, and not only to rounding.
    shared
        The positions of the results that `for_block` gives once for all lanes.
    follows
        The position of the operand whose length the results have, if it is ragged.
    copies
        Given the size of an operand, how many times the library repeats each of its elements.
    """
    trace, given = current_trace(), [operand_of(x) for x in operands]
    ragged = [position for position, x in enumerate(given) if x.length is not None]
    values = [*(x.value for x in given), *(x.length for x in given if x.length is not None)]
    samples = [x.sample() for x in given]
    is_constant = all(value.constant is not None for value in values)
    # In a branch, a warning is left to the lanes that take it: to their step, or else to Python.
    in_branch = filtering("error" if is_constant else "ignore")
    with nullcontext() if current_mask() is None else in_branch:
        result = call_now(func, for_lane, *samples)
    leaves = _leaves(result)
    if is_constant:
        try:
            with filtering("error"):
                muting(for_lane)(*(x.sample() for x in given))
        except Warning:
            trace.reusable = False  # The graph has no step that would warn again.
        return _like(result, map(lift, leaves))
    if not all(value.length for value in values):
        raise Untraceable(f"calls {name_of(func)} on an empty array")

    def describe(position: int, leaf: Array) -> CallResult:
        if follows is not None and follows in ragged:
            if leaf.shape != samples[follows].shape:
                raise Untraceable(f"calls {name_of(func)} for a result of another length")
            return CallResult(given[follows].shape, leaf.dtype, follows=follows)
        fixed = position in shared and not ragged
        return CallResult(leaf.shape, leaf.dtype, leaf.copy() if fixed else None)

    def block_leaves(*blocks: Array) -> list[Array]:
        return [
            np.broadcast_to(leaf, (len(blocks[0]), *leaf.shape)) if position in shared else leaf
            for position, leaf in enumerate(_leaves(for_block(*blocks)))
        ]

    results = [describe(position, leaf) for position, leaf in enumerate(leaves)]
    longest = max(value.length for value in values)
    run = BlockCall(
        name_of(func),
        muting(lambda *lanes: _leaves(for_lane(*lanes))),
        muting(block_leaves),
        [x.shape for x in given],
        ragged,
        results,
        groups,
        same_bits,
        max(1, int(_MOST_REPEATED // (longest * copies(longest)))),
    )
    holds = combined(np.logical_and, trace.guards or [constant(np.array(True))])
    call = emit(CALL, [constant(np.array([run], _OBJECT)), holds, *values], _OBJECT, 1, func)
    reason = located(f"calls {name_of(func)} on blocks of lanes", current_places())
    trace.batched_calls.setdefault(func, reason)
    # A test for NaN, unlike a comparison, does not make the engines ask for an exact call.
    status = emit(PICK, [call], FLOAT, 1, len(results))
    trace.guards.append(elementwise(np.equal, status, status, dtype=BOOL))

    arrays = [_picked(call, position, each, given) for position, each in enumerate(results)]
    for array, leaf in zip(arrays, leaves, strict=True):
        for x, sample in zip(operands, samples, strict=True):
            if np.may_share_memory(leaf, sample):
                possibly_shared(x, array)
    return _like(result, iter(arrays))


def _picked(call: Value, position: int, result: CallResult, operands: Sequence[CallOperand]) -> Any:
    if result.constant is not None:
        return lift(result.constant)
    value = emit(PICK, [call], result.dtype, result.size, position)
    count = None if result.follows is None else operands[result.follows].length
    return array_of(value, result.shape) if count is None else Ragged(value, TracedScalar(count))
