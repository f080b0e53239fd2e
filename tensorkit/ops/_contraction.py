"""A sum of products as a series of stacked matrix products, planned once for each layout.

In a product of two operands, a letter is *summed* if only they have it, *stacked* if what follows
needs it too, and otherwise one of the rows or of the columns. The letters of each sort are merged
into one axis. GEMM takes any strides, so an operand is copied only if they do not merge.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import FEW, KERNEL_DTYPES, Array, DType, as_array, has_kernel, overlap
from tensorkit._core.caches import cached_per_layout
from tensorkit._core.threads import threads_for
from tensorkit._kernels import memory
from tensorkit._kernels.dispatch import SameView, same_views
from tensorkit._kernels.gemm import multiply
from tensorkit.ops.subscripts import Equation, letter_sizes, parse

# NumPy's own limit, the size of the largest operand, leaves a bilinear form to one slow loop.
_LARGEST_INTERMEDIATE = 1 << 25
# A stack of products with this many rows or columns each is faster than a copy and one product.
_AMPLE_SIDE = 48
# Below this, a dot product is over before a micro-kernel has started.
_SHORTEST_DOT = 32
# NumPy runs vectors along a stack that is innermost. That is faster where the stack is this long,
_LONG_STACK = 32
_FEW_TERMS = 256  # and each of its products has up to this many terms.
_ORDERS = tuple("KCFAkcfa")

NUMBER_DTYPES = frozenset(dtype for dtype in KERNEL_DTYPES if dtype.kind != "b")

Optimize: TypeAlias = bool | str | Sequence[object]
Order: TypeAlias = Literal["K", "C", "F", "A"]
Sizes = dict[str, int]
Strides = dict[str, int]  # For the letters of an operand, from the widest stride to the narrowest.


def _strides(letters: str, strides: Iterable[int]) -> Strides:
    return dict(sorted(zip(letters, strides, strict=True), key=lambda item: -abs(item[1])))


def _dense(letters: str, sizes: Sizes) -> Strides:
    return {letter: _size(letters[i + 1 :], sizes) for i, letter in enumerate(letters)}


def _size(letters: Iterable[str], sizes: Sizes) -> int:
    return math.prod(sizes[letter] for letter in letters)


def _those(letters: Iterable[str], among: Iterable[str]) -> str:
    return "".join(filter(set(among).__contains__, letters))


class _Operand(NamedTuple):
    letters: str
    strides: Strides

    @property
    def innermost(self) -> str:
        return next(reversed(self.strides))


class _Matrices(NamedTuple):
    """How to see an operand as a stack of matrices."""

    axes: tuple[int, ...]
    shape: tuple[int, ...]
    swapped: bool

    @classmethod
    def of(cls, operand: _Operand, groups: list[str], sizes: Sizes) -> "_Matrices":
        """Each of `groups` becomes an axis. A copy keeps the innermost letter innermost."""
        swapped = operand.innermost in groups[-2]
        if swapped:
            groups = [*groups[:-2], groups[-1], groups[-2]]
        groups = [_those(group, operand.letters) for group in groups]
        axes = tuple(map(operand.letters.index, "".join(groups)))
        return cls(axes, tuple(_size(group, sizes) for group in groups), swapped)

    def __call__(self, array: Array) -> Array:
        matrices = array.transpose(self.axes).reshape(self.shape)
        return matrices.mT if self.swapped else matrices


class _Product(NamedTuple):
    """A step by GEMM. Its result has `shape`, which is `stack_shape` with the letters apart."""

    inputs: tuple[int, ...]
    left: _Matrices
    right: _Matrices
    stack_shape: tuple[int, ...]
    shape: tuple[int, ...]

    def __call__(self, a: Array, b: Array, *, dtype: DType) -> Array:
        result = memory.empty(self.shape, dtype)
        self.fill(a, b, result)
        return result

    def fill(self, a: Array, b: Array, result: Array) -> None:
        multiply(
            self.left(a), self.right(b), result.reshape(self.stack_shape), None, None, threads_for
        )


class _ByNumPy(NamedTuple):
    """A step by NumPy: a diagonal, a sum over one operand, or a product that has no matrices."""

    inputs: tuple[int, ...]
    subscripts: str

    def __call__(self, *arrays: Array, dtype: DType) -> Array:
        # Given the order, `einsum` would also loop in it, against the strides of the operands.
        return np.asarray(np.einsum(self.subscripts, *arrays, dtype=dtype), order="C")


class _Series(NamedTuple):
    """Each step takes some arrays of a list that starts as the operands, and appends its result."""

    squeezed: tuple[tuple[int, ...], ...]  # The operands' shapes without their 1s.
    steps: tuple[_Product | _ByNumPy, ...]
    axes: tuple[int, ...]  # Of the last step's result, in the output's order.
    shape: tuple[int, ...]
    dtype: DType

    def __call__(self, operands: Sequence[Array], out: Array | None = None) -> Array:
        """`out`, which overlaps nothing, is used and returned if it lies as the result would."""
        numbers = [x.astype(self.dtype) if x.dtype.kind == "b" else x for x in operands]
        arrays = dict(enumerate(map(np.ndarray.reshape, numbers, self.squeezed)))
        working = np.dtype(np.float32) if self.dtype.char == "e" else self.dtype
        *earlier, last = self.steps
        for place, step in enumerate(earlier, len(operands)):
            arrays[place] = step(*map(arrays.pop, step.inputs), dtype=working)
        inputs = [arrays[i] for i in last.inputs]
        if isinstance(last, _ByNumPy):
            with np.errstate(over="ignore"):  # As quiet as the kernels.
                result = last(*inputs, dtype=working).astype(self.dtype, copy=False)
        elif out is not None and (target := self._as_computed(out)).flags.c_contiguous:
            last.fill(inputs[0], inputs[1], target)
            return out
        else:
            result = last(*inputs, dtype=self.dtype)
        return self.as_output(result)

    def as_output(self, result: Array) -> Array:
        return result.transpose(self.axes).reshape(self.shape)

    def _as_computed(self, out: Array) -> Array:
        return out.squeeze().transpose(sorted(range(len(self.axes)), key=self.axes.__getitem__))


class _SmallProduct(NamedTuple):
    """A series of one product that copies nothing, where making its views in steps would show."""

    inputs: tuple[int, ...]
    matrices: list[SameView]
    stack_shape: tuple[int, ...]
    output: list[SameView]
    shape: tuple[int, ...]
    dtype: DType

    @classmethod
    def of(cls, series: _Series, arrays: Sequence[Array]) -> "_SmallProduct | None":
        step, *others = series.steps
        if others or isinstance(step, _ByNumPy) or any(x.dtype.kind == "b" for x in arrays):
            return None
        if max(math.prod(series.shape), *(x.size for x in arrays)) >= FEW:
            return None
        a, b = (arrays[i] for i in step.inputs)
        left, right = step.left(a.squeeze()), step.right(b.squeeze())
        if not (np.may_share_memory(a, left) and np.may_share_memory(b, right)):
            return None
        result = np.empty(step.shape, series.dtype)
        matrices = [SameView(a, left), SameView(b, right)]
        output = [SameView(result, series.as_output(result))]
        return cls(step.inputs, matrices, step.stack_shape, output, series.shape, series.dtype)

    def __call__(self, operands: Sequence[Array], out: Array | None = None) -> Array:
        a, b = same_views(self.matrices, (operands[self.inputs[0]], operands[self.inputs[1]]))
        result = np.empty(self.stack_shape, self.dtype)
        multiply(a, b, result, None, None, threads_for)
        return same_views(self.output, (result,))[0]


def _runs(letters: str, strides: Strides, sizes: Sizes) -> list[str]:
    """`letters`, cut wherever two neighbours cannot be one axis."""
    runs = [letters[:1]]
    for outer, inner in pairwise(letters):
        if strides[outer] == strides[inner] * sizes[inner]:
            runs[-1] += inner
        else:
            runs.append(inner)
    return runs


def _side(operand: _Operand, other: _Operand, summed: str, sizes: Sizes) -> tuple[str, str]:
    """The letters that only `operand` has: those to stack, and those that make its matrices."""
    own = "".join(letter for letter in operand.strides if letter not in other.strides)
    if len(_runs(summed, operand.strides, sizes)) > 1:  # It is copied in any case.
        return "", own
    runs = _runs(own, operand.strides, sizes)
    run = runs[-1] if operand.innermost in own else max(runs, key=lambda run: _size(run, sizes))
    # Each item of the stack packs the other operand again.
    others = _size(set(other.letters) - set(operand.letters), sizes)
    return (
        (own.replace(run, ""), run) if _size(run, sizes) >= min(others, _AMPLE_SIDE) else ("", own)
    )


def _would_balloon(operand: _Operand, summed: str, sizes: Sizes) -> bool:
    """Whether GEMM would need a huge copy of a view that repeats its memory, as windows do."""
    size = _size(operand.letters, sizes)
    reach = sum(abs(stride) * (sizes[letter] - 1) for letter, stride in operand.strides.items())
    is_copied = len(_runs(summed, operand.strides, sizes)) > 1
    return is_copied and size > max(_LARGEST_INTERMEDIATE, 2 * reach)


def _suits_gemm(a: _Operand, b: _Operand, summed: str, sizes: Sizes) -> bool:
    """Whether to use GEMM, whose vectors cannot run along the stack. `a` is the larger."""
    if not summed or _would_balloon(a, summed, sizes):
        return False
    innermost = a.innermost
    if set(b.letters) - set(a.letters):
        if innermost != b.innermost or innermost in summed or sizes[innermost] < _LONG_STACK:
            return True
        return _size(set(a.letters) ^ set(b.letters) | set(summed), sizes) > _FEW_TERMS
    if set(a.letters) - set(b.letters):  # Matrices times vectors.
        return innermost in summed or innermost not in b.letters
    are_runs = all(len(_runs(summed, x.strides, sizes)) == 1 for x in (a, b))
    are_inner = innermost in summed and b.innermost in summed
    return are_runs and are_inner and _size(summed, sizes) >= _SHORTEST_DOT


class _Planner:
    def __init__(self, operands: list[_Operand], output: str, sizes: Sizes) -> None:
        self.operands, self.output, self.sizes = operands, output, sizes
        self.steps: list[_Product | _ByNumPy] = []

    def _add(self, step: _Product | _ByNumPy, letters: str) -> int:
        self.steps.append(step)
        self.operands.append(_Operand(letters, _dense(letters, self.sizes)))
        return len(self.operands) - 1

    def _loop(self, inputs: Sequence[int], needed: set[str]) -> int:
        operands = [self.operands[i] for i in inputs]
        largest_first = sorted(operands, key=lambda x: -_size(x.letters, self.sizes))
        kept = _those({letter: 0 for x in largest_first for letter in x.strides}, needed)
        if set(kept) == set(self.output):
            kept = self.output
        equation = Equation(tuple(x.letters for x in operands), kept)
        return self._add(_ByNumPy(tuple(inputs), str(equation)), kept)

    def _reduced(self, index: int, needed: set[str]) -> int:
        """The operand without its repeated letters, and without those that nothing else has."""
        letters = self.operands[index].letters
        return index if len(needed & set(letters)) == len(letters) else self._loop([index], needed)

    def contract(self, inputs: Sequence[int], needed: set[str], is_last: bool) -> int:
        """Add the steps that leave only the `needed` letters of `inputs`. Returns the result."""
        if len(inputs) != 2:
            return self._loop(inputs, needed)
        pair = [
            self._reduced(own, needed | set(self.operands[other].letters))
            for own, other in (inputs, inputs[::-1])
        ]
        pair.sort(key=lambda i: -_size(self.operands[i].letters, self.sizes))
        larger, smaller = (self.operands[i] for i in pair)
        summed = _those(larger.strides, set(smaller.letters) - needed)
        if not _suits_gemm(larger, smaller, summed, self.sizes):
            return self._loop(pair, needed)
        if set(smaller.letters) <= set(larger.letters):  # Matrices on the left need no packing.
            return self._product(pair, summed)
        # The columns are innermost: in the end as the output has it, and till then as the larger
        # operand does.
        unshared = set(larger.letters) ^ set(smaller.letters)
        last = _those(self.output, unshared)[-1:] if is_last else larger.innermost
        return self._product(pair[::-1] if last in unshared & set(larger.letters) else pair, summed)

    def _product(self, inputs: list[int], summed: str) -> int:
        sizes, (a, b) = self.sizes, (self.operands[i] for i in inputs)
        a_stack, rows = _side(a, b, summed, sizes)
        b_stack, columns = _side(b, a, summed, sizes)
        stack = _those(a.strides, set(b.letters) - set(summed)) + a_stack + b_stack
        stack = "".join(sorted(stack, key=self.output.find))
        letters = stack + rows + columns
        step = _Product(
            tuple(inputs),
            _Matrices.of(a, [*stack, rows, summed], sizes),
            _Matrices.of(b, [*stack, summed, columns], sizes),
            tuple(_size(group, sizes) for group in (*stack, rows, columns)),
            tuple(sizes[letter] for letter in letters),
        )
        return self._add(step, letters)


def _path(equation: Equation, arrays: Sequence[Array], optimize: Optimize) -> list[Sequence[int]]:
    if isinstance(optimize, bool):
        if len(arrays) == 2:
            return [(0, 1)]
        optimize = "greedy", max(_LARGEST_INTERMEDIATE, *(array.size for array in arrays))
    elif isinstance(optimize, tuple) and optimize[:1] == ("einsum_path",):
        optimize = list(optimize)  # It was a tuple only to be cached by.
    return np.einsum_path(str(equation), *arrays, optimize=optimize)[0][1:]


def _series(
    arrays: Sequence[Array], subscripts: str, optimize: Optimize, dtype: DType
) -> _Series | None:
    equation = parse(subscripts, [array.ndim for array in arrays])
    sizes = equation and letter_sizes(equation, [array.shape for array in arrays])
    if not (equation and sizes and all(sizes.values()) and len(arrays) > 1):
        return None
    views, operands = [array.squeeze() for array in arrays], []
    for term, array, view in zip(equation.terms, arrays, views, strict=True):
        letters = "".join(x for x, size in zip(term, array.shape, strict=True) if size > 1)
        operands.append(_Operand(letters, _strides(letters, view.strides)))
    output = "".join(letter for letter in equation.output if sizes[letter] > 1)
    planner, waiting = _Planner(operands, output, sizes), list(range(len(arrays)))
    for positions in _path(equation, arrays, optimize):
        inputs = [waiting[i] for i in sorted(positions)]
        waiting = [i for i in waiting if i not in inputs]
        needed = set(output).union(*(operands[i].letters for i in waiting))
        waiting.append(planner.contract(inputs, needed, is_last=not waiting))
    if len(planner.steps) == 1 and isinstance(planner.steps[0], _ByNumPy):
        # Given the whole call, NumPy would sum in float16, or optimize the loop into `matmul`.
        has_sum = _size(sizes, sizes) > _size(output, sizes)
        if not (has_sum and (dtype.char == "e" or optimize)):
            return None
    return _Series(
        tuple(view.shape for view in views),
        tuple(planner.steps),
        tuple(map(operands[-1].letters.index, output)),
        tuple(sizes[letter] for letter in equation.output),
        dtype,
    )


@cached_per_layout
def _plan(
    arrays: Sequence[Array],
    subscripts: str,
    optimize: Optimize,
    out_dtype: DType | None,
    dtype: DTypeLike | None,
) -> _Series | _SmallProduct | None:
    if not (arrays and all(map(has_kernel, arrays))):
        return None
    if dtype is None:
        dtype = np.result_type(*arrays) if out_dtype is None else np.result_type(*arrays, out_dtype)
    elif not all(np.can_cast(array.dtype, dtype) for array in arrays):
        return None
    if (dtype := np.dtype(dtype)) not in NUMBER_DTYPES:
        return None
    series = _series(arrays, subscripts, optimize, dtype)
    return series and (_SmallProduct.of(series, arrays) or series)


def contract(
    subscripts: str,
    operands: Iterable[ArrayLike],
    out: object = None,
    optimize: Optimize = False,
    dtype: DTypeLike | None = None,
    order: Order = "K",
    casting: object = "safe",
) -> Array | None:
    """`einsum` on the kernels, or None for a call that NumPy should take, or refuse."""
    if casting not in ("safe", "same_kind", "unsafe") or order not in _ORDERS:
        return None
    if not (out is None or type(out) is np.ndarray):
        return None
    arrays = list(map(as_array, operands))
    path = tuple(optimize) if isinstance(optimize, list) else optimize
    plan = _plan(arrays, subscripts, path, None if out is None else out.dtype, dtype)
    if plan is None:
        return None
    if out is None:
        if order in "Aa":
            order = "F" if all(array.flags.f_contiguous for array in arrays) else "C"
        return np.asarray(plan(arrays), order=order)
    if not (out.shape == plan.shape and out.dtype == plan.dtype and out.flags.writeable):
        return None
    is_apart = not any(overlap(out, array) for array in arrays)
    if (result := plan(arrays, out if is_apart else None)) is not out:
        out[...] = result
    return out
