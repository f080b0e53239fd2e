"""Library calls that have no instruction, made once for a whole block of lanes.

The real call on the traced lane gives the results' shapes and dtypes, and the form for blocks is
used only if it agrees with that call.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.caches import SMALL_ENTRIES, cached
from tensorkit.lanes.graph.primitives import CALL, PICK
from tensorkit.lanes.rules.python.numbers import as_python
from tensorkit.lanes.tracer.guards import combined
from tensorkit.lanes.tracer.library import muting, reveal
from tensorkit.lanes.tracer.location import current_places, located
from tensorkit.lanes.tracer.table import name_of
from tensorkit.lanes.tracer.trace import Untraceable, Value, constant, current_trace, emit
from tensorkit.lanes.tracer.values import Record, TracedScalar, array_of, lift

_OBJECT = np.dtype(object)


def _parts(result: tuple[Any, ...]) -> list[Any]:
    return [*result, *(getattr(result, name) for name in getattr(result, "_extra_fields", ()))]


def _leaves(result: Any) -> Iterator[Array]:
    if isinstance(result, tuple):
        for part in _parts(result):
            yield from _leaves(part)
    elif type(result) in (np.ndarray, bool, int, float) or isinstance(result, np.number | np.bool):
        yield np.asarray(result)
    else:
        raise Untraceable(f"makes a {type(result).__name__}")


def _like(result: Any, values: Iterator[Value]) -> Any:
    """The traced counterpart of a real result."""
    if isinstance(result, tuple):
        parts = [_like(part, values) for part in _parts(result)]
        items, further = parts[: len(result)], parts[len(result) :]
        if not hasattr(result, "_fields"):
            return tuple(items)
        names = getattr(result, "_extra_fields", ())
        return Record.named(result._fields, items, **dict(zip(names, further, strict=True)))
    if type(result) is np.ndarray:
        return array_of(next(values), result.shape)
    scalar = TracedScalar(next(values))
    return scalar if isinstance(result, np.generic) else as_python(scalar)


def _agree(found: Array, expected: Array) -> bool:
    if found.dtype != expected.dtype or found.shape != (2, *expected.shape):
        return False
    if found[0].tobytes() == expected.tobytes():
        return True
    if found.dtype.kind not in "fc":
        return False
    tolerance = np.sqrt(np.finfo(found.dtype).eps)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return np.allclose(found, expected, 0, tolerance * scale, equal_nan=True)


def _run_on_block(
    for_lane: Callable[..., Any],
    for_block: Callable[..., Any],
    shapes: Sequence[tuple[int, ...]],
    expected: Sequence[tuple[Array, bool]],
    holds: Array,
    *blocks: Array,
    exact: bool = False,
) -> list[Array]:
    """With `exact`, make the real call on each lane.

    Lanes that have failed a guard are left out: they could make the library raise or warn.
    """
    rows = np.flatnonzero(holds)
    outs = [np.zeros((len(holds), leaf.size * varies), leaf.dtype) for leaf, varies in expected]
    if not rows.size:
        return outs
    chosen = slice(None) if rows.size == len(holds) else rows
    operands = [
        np.ascontiguousarray(block[chosen]).reshape(rows.size, *shape)
        for block, shape in zip(blocks, shapes, strict=True)
    ]
    if exact:
        lanes = [_leaves(for_lane(*(x[row, ...] for x in operands))) for row in range(rows.size)]
        columns = zip(zip(*lanes, strict=True), expected, strict=True)
        found = [np.stack(column) if varies else column[0] for column, (_, varies) in columns]
    else:
        found = list(_leaves(for_block(*operands)))
    for position, (block, (leaf, varies)) in enumerate(zip(found, expected, strict=True)):
        if not varies and np.array_equal(block, leaf):
            continue
        if not varies or block.dtype != leaf.dtype or block.shape != (rows.size, *leaf.shape):
            raise Untraceable("calls a library function whose results change type with the data")
        if chosen is rows:
            outs[position][rows] = block.reshape(rows.size, -1)
        else:
            outs[position] = block.reshape(rows.size, -1)
    return outs


def call_batched(
    func: Any, operands: Sequence[Any], for_lane: Callable[..., Any], for_block: Callable[..., Any]
) -> Any:
    """The traced ``for_lane(*operands)``. `for_block` takes them with lanes along a new axis 0."""
    trace, operands = current_trace(), [lift(operand) for operand in operands]
    if not all(x.size for x in operands):
        raise Untraceable(f"calls {name_of(func)} on an empty array")
    for_lane, for_block = muting(for_lane), muting(for_block)
    samples = [trace.peek(x.value).reshape(x.shape) for x in operands]
    result = for_lane(*[sample.copy() for sample in samples])
    leaves = list(_leaves(result))
    if all(x.is_constant for x in operands):
        return _like(result, (constant(leaf.copy()) for leaf in leaves))

    trial = list(_leaves(for_block(*[np.stack([sample, sample]) for sample in samples])))
    # A result without an axis for the lanes, like a spectrum's frequencies, is the same in all.
    expected = [(leaf, block.ndim != leaf.ndim) for leaf, block in zip(leaves, trial, strict=True)]
    for block, (leaf, varies) in zip(trial, expected, strict=True):
        if not (_agree(block, leaf) if varies else np.array_equal(block, leaf)):
            raise Untraceable(f"calls {name_of(func)} in a form that cannot be batched")

    run = partial(_run_on_block, for_lane, for_block, [x.shape for x in operands], expected)
    holds = combined(np.logical_and, trace.guards or [constant(np.array(True))])
    arguments = [constant(np.array([run], _OBJECT)), holds, *(x.value for x in operands)]
    call = emit(CALL, arguments, _OBJECT, 1, func)
    reason = located(f"calls {name_of(func)} on blocks of lanes", current_places())
    trace.batched_calls.setdefault(func, reason)
    values = (
        emit(PICK, [call], leaf.dtype, leaf.size, position) if varies else constant(leaf.copy())
        for position, (leaf, varies) in enumerate(expected)
    )
    return _like(result, values)


signature_of = cached(SMALL_ENTRIES)(inspect.signature)


def bind(func: Any, data: Sequence[str], args: Any, kwargs: Any) -> tuple[list[Any], Any, Any]:
    """Split a call into the arguments named in `data`, and the others, which must be constant.

    Also returns a function that makes the call with other data, and with any changed settings.
    """
    signature = signature_of(func)
    given = signature.bind(*args, **kwargs).arguments
    names = [name for name in data if given.get(name) is not None]
    settings = {name: _setting(name, item) for name, item in given.items() if name not in names}
    variadic = signature.parameters[data[0]].kind is inspect.Parameter.VAR_POSITIONAL

    def call(*arrays: Array, **changes: Any) -> Any:
        supplied = {data[0]: arrays} if variadic else dict(zip(names, arrays, strict=True))
        bound = inspect.BoundArguments(signature, settings | supplied | changes)
        return func(*bound.args, **bound.kwargs)

    operands = given[data[0]] if variadic else [given[name] for name in names]
    defaults = {name: parameter.default for name, parameter in signature.parameters.items()}
    return [lift(operand) for operand in operands], defaults | settings, call


def _setting(name: str, item: Any) -> Any:
    item = {key: reveal(each) for key, each in item.items()} if type(item) is dict else reveal(item)
    writes = name in ("out", "output") or name.startswith("overwrite")
    if (writes and item is not None and item is not False) or (name == "copy" and not item):
        raise Untraceable(f"passes {name}= to a library function")
    return item.copy() if type(item) is np.ndarray else item  # Some insist on a writeable array.


def along_axis(func: Any, data: Sequence[str], /, *args: Any, **kwargs: Any) -> Any:
    """The rule for a function with an ``axis`` or ``axes`` along which it treats its `data`."""
    operands, settings, call = bind(func, data, args, kwargs)
    name, ndim = "axis" if "axis" in settings else "axes", operands[0].ndim
    if name not in settings or not ndim or any(x.ndim != ndim for x in operands):
        return NotImplemented
    axis = settings[name]
    if axis is None:
        if name == "axis" and ndim > 1:
            return NotImplemented
        axis = -1 if name == "axis" else tuple(range(ndim))
    if np.ndim(axis):
        axis = tuple(each + (each >= 0) for each in axis)
    else:
        axis += axis >= 0
    return call_batched(func, operands, call, partial(call, **{name: axis}))


def over_stack(func: Any, data: Sequence[str], /, *args: Any, **kwargs: Any) -> Any:
    """The rule for a function that takes any leading dimensions of its `data` as a stack."""
    operands, _, call = bind(func, data, args, kwargs)
    return call_batched(func, operands, call, call)
