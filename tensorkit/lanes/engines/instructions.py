"""The fused form of each primitive: which routines it calls, and which loop order suits it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from tensorkit._core.arrays import KERNEL_DTYPES, DType
from tensorkit._core.caches import SMALL_ENTRIES, cached
from tensorkit._kernels import correlation  # noqa: F401
from tensorkit._kernels.lanes import Routine, borrow_loop, routines
from tensorkit.lanes.engines.assembler import Assembler, Place, type_code
from tensorkit.lanes.graph import float_errors, primitives
from tensorkit.lanes.graph.decisions import APPROXIMATE, is_approximate
from tensorkit.lanes.graph.loops import with_bodies
from tensorkit.lanes.graph.nodes import Graph, Node, Primitive

_L = TypeVar("_L", bound=Callable[..., Place | list[Place]])

_DTYPES = frozenset(KERNEL_DTYPES)
_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_INT64, _BYTE = np.dtype(np.int64), np.dtype(np.uint8)

_METHODS = {"reduce": "reduce", "scan": "accumulate", "chunked_scan": "accumulate"}

# From this many elements on, BLAS multiplies by a matrix faster than the lane machine.
_LARGEST_MATRIX = 4096


class Instruction(NamedTuple):
    """`lower(assembler, node, *places)` returns the node's place, or a loop's places.

    The others take the node and its operands' nodes. `exists` tells whether there is an instruction
    for them, and `order` whether it is much faster across lanes (True) or along them (False).
    """

    lower: Callable[..., Place | list[Place]]
    exists: Callable[..., bool]
    order: Callable[..., bool | None]


INSTRUCTIONS: dict[Primitive, Instruction] = {}


def instruction(
    primitive: Primitive,
    *,
    exists: Callable[..., bool] = lambda *nodes: True,
    order: Callable[..., bool | None] = lambda *nodes: None,
) -> Callable[[_L], _L]:
    def declare(lower: _L) -> _L:
        INSTRUCTIONS[primitive] = Instruction(lower, exists, order)
        return lower

    return declare


def has_instruction(graph: Graph, node: Node) -> bool:
    args = [graph.nodes[arg] for arg in node.args]
    return (
        node.op in INSTRUCTIONS
        and all(each.dtype in _DTYPES and each.length for each in (node, *args))
        and INSTRUCTIONS[node.op].exists(node, *args)
    )


def name_in_warnings(node: Node) -> str:
    """NumPy names the method of a ufunc there, and users filter warnings by their text."""
    name = "power" if node.name == "pow" else node.name  # Scalars use the C library's `pow`.
    return _METHODS.get(node.op.name, name)


def summed_as(dtype: DType) -> DType:
    """The dtype of the kernel that adds or multiplies. Integers wrap the same in 64 bits."""
    return _SINGLE if dtype == _HALF else dtype if dtype.kind == "f" else _INT64


def compared_as(dtype: DType) -> DType:
    """The dtype of the kernel that finds extremes."""
    return _SINGLE if dtype == _HALF else _BYTE if dtype == np.bool else dtype


def _widened(asm: Assembler, x: Place, dtype: DType) -> Place:
    """Like a cast, but booleans are read as the bytes that they are."""
    return x._replace(dtype=dtype) if dtype == _BYTE else asm.cast(x, dtype)


def _narrowed(asm: Assembler, x: Place, dtype: DType) -> Place:
    return x._replace(dtype=dtype) if x.dtype == _BYTE else asm.cast(x, dtype)


_MIRRORED = {np.greater: np.less, np.greater_equal: np.less_equal}
_ON_FLAGS = {
    np.bitwise_and: np.logical_and,
    np.bitwise_or: np.logical_or,
    np.invert: np.logical_not,
}
_ROUNDED_ONCE = (np.add, np.subtract, np.multiply, np.divide, np.square, np.sqrt)
_COMPARING = (np.minimum, np.maximum, np.less, np.less_equal, np.equal, np.not_equal, np.isnan)


@cached(SMALL_ENTRIES)
def _numpy_loop(
    ufunc: np.ufunc, operands: tuple[DType, ...]
) -> tuple[Routine | None, tuple[DType, ...]]:
    results = ufunc.resolve_dtypes((*operands, *[None] * ufunc.nout))[ufunc.nin :]
    return borrow_loop(ufunc, operands + results), results


def _output(node: Node) -> int:
    ufunc, output = node.params
    return int(output) if ufunc.nout > 1 else 0


def _has_loop(node: Node, *args: Node) -> bool:
    loop, results = _numpy_loop(node.params[0], tuple(arg.dtype for arg in args))
    return loop is not None and results[_output(node)] == node.dtype


# A step of its own kind, so that no kernel of ours absorbs it.
_BORROWED_UFUNC = replace(primitives.UFUNC, name="borrowed_ufunc")


@cached()
def with_borrowed_loops(graph: Graph) -> Graph:
    """`graph` with NumPy's own loops for the ufuncs that are marked exact."""
    nodes = [
        node._replace(op=_BORROWED_UFUNC) if node.exact and node.op is primitives.UFUNC else node
        for node in graph.nodes
    ]
    return with_bodies(Graph(nodes, graph.outputs), with_borrowed_loops)


@instruction(_BORROWED_UFUNC)
def _borrow_ufunc(asm: Assembler, node: Node, *args: Place) -> Place:
    loop, dtypes = _numpy_loop(node.params[0], tuple(arg.dtype for arg in args))
    assert loop is not None  # See `_has_loop`.
    results = [asm.new(dtype, node.length) for dtype in dtypes]
    asm.call(loop, *results, *args)
    return results[_output(node)]


@instruction(primitives.UFUNC, exists=_has_loop)
def _ufunc(asm: Assembler, node: Node, *args: Place) -> Place:
    ufunc, dtype = node.params[0], args[0].dtype
    if dtype == _HALF and ufunc in (*_ROUNDED_ONCE, *APPROXIMATE):  # In float32, as in NumPy.
        wide = _ufunc(asm, node._replace(dtype=_SINGLE), *[asm.cast(x, _SINGLE) for x in args])
        return asm.cast(wide, _HALF)
    if ufunc is np.power and is_approximate(node):
        return _constant_power(asm, args[0], node.params[1])
    if ufunc is np.power:  # Our kernel of that name takes its exponent as a parameter.
        return _borrow_ufunc(asm, node, *args)
    operands = args
    if ufunc in _MIRRORED:
        ufunc, operands = _MIRRORED[ufunc], args[::-1]
    elif ufunc is np.square:
        ufunc, operands = np.multiply, args * 2
    elif dtype == np.bool:
        ufunc = _ON_FLAGS.get(ufunc, ufunc)
    name = f"{ufunc.__name__}_{type_code(dtype)}"
    if node.length == 1 and f"scalar_{name}" in routines:
        name = f"scalar_{name}"
    is_ours = getattr(np, ufunc.__name__, None) is ufunc or is_approximate(node)
    if name not in routines or not is_ours or args[-1].dtype != dtype:
        return _borrow_ufunc(asm, node, *args)
    quiet = float_errors.ALL if ufunc in (*_COMPARING, np.tanh) else 0
    return asm.call(name, asm.new(node.dtype, node.length), *operands, quiet=quiet)


def _constant_power(asm: Assembler, x: Place, exponent: float) -> Place:
    if exponent in (-2, 3, 4) or (x.dtype == _SINGLE and exponent == int(exponent)):
        return _whole_power(asm, x, int(exponent))
    bits = int(np.float64(exponent).view(np.int64))
    return asm.call(f"power_{type_code(x.dtype)}", asm.new(x.dtype, x.length), x, param=bits)


def _whole_power(asm: Assembler, x: Place, exponent: int) -> Place:
    """By repeated squaring, in float64 if the roundings could add up to more than 3 ulp."""

    def product(a: Place, b: Place) -> Place:
        return asm.call(f"multiply_{type_code(a.dtype)}", asm.new(a.dtype, a.length), a, b)

    power = base = x if exponent in (-2, 3, 4) else asm.cast(x, np.dtype(np.float64))
    if exponent < 0:
        reciprocal = Node(primitives.UFUNC, (), (np.reciprocal, 0), base.dtype, x.length)
        power = base = _borrow_ufunc(asm, reciprocal, base)
    for bit in f"{abs(exponent):b}"[1:]:
        power = product(power, power)
        if bit == "1":
            power = product(power, base)
    return asm.cast(power, x.dtype)


@instruction(primitives.CAST)
def _cast(asm: Assembler, node: Node, x: Place) -> Place:
    return asm.cast(x, node.dtype)


@instruction(primitives.WHERE)
def _where(asm: Assembler, node: Node, *args: Place) -> Place:
    return asm.call(f"where_{node.dtype.itemsize}", asm.new(node.dtype, node.length), *args)


@instruction(primitives.SLICE)
def _slice(asm: Assembler, node: Node, x: Place) -> Place:
    start, step = node.params
    return x.section(start, node.length, step)


@instruction(primitives.CONCATENATE)
def _concatenate(asm: Assembler, node: Node, *parts: Place) -> Place:
    whole, start = asm.new(node.dtype, node.length), 0
    for part in parts:
        asm.copy(whole.section(start, part.length), part)
        start += part.length
    return whole


def _short_or_nothing(node: Node, x: Node, *others: Node) -> bool | None:
    return True if max(node.length, x.length) <= 256 and node.length > 1 else None


@instruction(primitives.TAKE, order=_short_or_nothing)
def _take(asm: Assembler, node: Node, x: Place, indices: Place) -> Place:
    name = "take_one" if node.length == 1 else "take"
    return asm.call(f"{name}_{node.dtype.itemsize}", asm.new(node.dtype, node.length), x, indices)


def _puts_exactly(node: Node, *args: Node) -> bool:
    return not (node.params and node.dtype == _HALF)


@instruction(primitives.PUT, exists=_puts_exactly)
def _put(asm: Assembler, node: Node, x: Place, indices: Place, values: Place) -> Place:
    if values.length == 1:
        values = values.section(0, indices.length, 0)
    if not node.params:
        name = "put_one" if indices.length == 1 else "put"
        return asm.call(f"{name}_{node.dtype.itemsize}", asm.copied(x), indices, values)
    dtype = summed_as(node.dtype)
    totals, values = asm.copied(asm.cast(x, dtype)), asm.cast(values, dtype)
    return asm.cast(asm.call(f"add_at_{type_code(dtype)}", totals, indices, values), node.dtype)


@instruction(primitives.COMPRESS)
def _compress(asm: Assembler, node: Node, x: Place, mask: Place) -> Place:
    return asm.call(f"compress_{node.dtype.itemsize}", asm.new(node.dtype, node.length), x, mask)


@instruction(primitives.SEARCH)
def _search(asm: Assembler, node: Node, ordered: Place, keys: Place) -> Place:
    dtype = compared_as(keys.dtype)
    dtype = dtype if dtype.kind == "f" or dtype.itemsize == 8 else _INT64
    name = f"search_{node.params}_{type_code(dtype)}"
    operands = asm.cast(ordered, dtype), asm.cast(keys, dtype)
    return asm.call(name, asm.new(node.dtype, node.length), *operands, quiet=float_errors.ALL)


def _reduction_order(node: Node, x: Node) -> bool | None:
    return True if node.length > 1 and x.length // node.length < 32 else None


def _fits_a_kernel(node: Node, x: Node) -> bool:
    streamed = node.length == 1 and node.params is not np.prod
    return streamed or x.length < 2**31


@instruction(primitives.REDUCE, exists=_fits_a_kernel, order=_reduction_order)
def _reduce(asm: Assembler, node: Node, x: Place) -> Place:
    arithmetic = node.params in (np.sum, np.prod)
    dtype = summed_as(x.dtype) if arithmetic else compared_as(x.dtype)
    finds_position = node.params in (np.argmin, np.argmax)
    result = asm.new(node.dtype if finds_position else dtype, node.length)
    if finds_position and x.dtype == np.bool:
        x = asm.cast(x, _BYTE)  # Any byte but 0 is true, and no truer than another.
    name = f"{node.params.__name__}_{type_code(dtype)}"
    quiet = 0 if arithmetic else float_errors.ALL
    return _narrowed(asm, asm.call(name, result, _widened(asm, x, dtype), quiet=quiet), node.dtype)


def _call_summing(
    asm: Assembler, name: str, node: Node, *args: Place, param: int = 0, quiet: int = 0
) -> Place:
    dtype = summed_as(node.dtype)
    result, operands = asm.new(dtype, node.length), [asm.cast(arg, dtype) for arg in args]
    asm.call(f"{name}_{type_code(dtype)}", result, *operands, param=param, quiet=quiet)
    return asm.cast(result, node.dtype)


@instruction(primitives.SUM_FIRST)
def _sum_first(asm: Assembler, node: Node, x: Place, count: Place) -> Place:
    dtype = summed_as(node.dtype)
    total = asm.call(f"sum_first_{type_code(dtype)}", asm.new(dtype, 1), asm.cast(x, dtype), count)
    return asm.cast(total, node.dtype)


def _scans_exactly(node: Node, x: Node) -> bool:
    if node.params in (np.minimum, np.maximum):
        return bool(node.dtype != np.uint64)
    return node.dtype != _HALF and node.dtype.kind != "b"


@instruction(primitives.SCAN, exists=_scans_exactly)
def lower_scan(asm: Assembler, node: Node, x: Place, *start: Place) -> Place:
    name = f"{node.params.__name__}_{'scan_from' if start else 'scan'}"
    quiet = float_errors.ALL if node.params in _COMPARING else 0
    return _call_summing(asm, name, node, x, *start, quiet=quiet)


def _filter_order(node: Node, x: Node, taps: Node) -> bool | None:
    if node.exact:
        return False
    return True if node.length < 128 else False if taps.length > 24 else None


@instruction(primitives.CORRELATE, order=_filter_order)
def _correlate(asm: Assembler, node: Node, x: Place, taps: Place) -> Place:
    if node.exact:  # The order in which BLAS adds depends on the strides.
        operands = [asm.copied(each, across=False) for each in (x, taps)]
        name, result = f"numpy_correlate_{type_code(node.dtype)}", asm.new(node.dtype, node.length)
        return asm.call(name, result, *operands, param=node.params, quiet=float_errors.ALL)
    if x.buffer.operand >= 0 if asm.across else x.step != 1:
        x = asm.copied(x)  # Each element is read once per tap, so it should be near at hand.
    return _call_summing(asm, "correlate", node, x, taps, param=node.params, quiet=float_errors.ALL)


@instruction(
    primitives.MATVEC,
    exists=lambda node, matrix, x: matrix.length <= _LARGEST_MATRIX or node.dtype.kind != "f",
    order=lambda *nodes: True,
)
def _matvec(asm: Assembler, node: Node, matrix: Place, x: Place) -> Place:
    return _call_summing(asm, "matvec", node, matrix, x)


@instruction(primitives.DOT)
def _dot(asm: Assembler, node: Node, a: Place, b: Place, count: Place) -> Place:
    first = asm.copied(a, across=False)
    second = first if b == a else asm.copied(b, across=False)
    return asm.call(
        f"numpy_dot_{type_code(node.dtype)}", asm.new(node.dtype, 1), first, second, count
    )
