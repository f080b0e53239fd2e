"""Calls from a lane function into NumPy, SciPy, `math` and the builtins."""

import builtins
import functools
import itertools
import operator
from typing import Any

import numpy as np

from tensorkit.lanes.tracer import rules
from tensorkit.lanes.tracer.foreign import Foreign, ReadOnlyList, is_immutable
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.lanes.tracer.values import Traced, TracedArray, TracedScalar, lift

# Given constants, the functions of these modules just compute...
_PURE_MODULES = (
    "numpy math numpy.linalg numpy.fft numpy.polynomial.polynomial numpy.lib.stride_tricks "
    "scipy.special scipy.linalg scipy.fft scipy.signal scipy.signal.windows"
).split()

# ...except for these.
_IMPURE = frozenset(
    "as_strided frombuffer fromfile fromregex genfromtxt get_printoptions geterr geterrcall info "
    "load loadtxt memmap ndarray nditer nested_iters printoptions register_backend save savetxt "
    "savez savez_compressed set_backend set_default_printstyle set_global_backend "
    "set_printoptions set_workers setbufsize seterr seterrcall show_config show_runtime "
    "skip_backend test".split()
)

# These touch their arguments only through Python's protocols, which the stand-ins follow.
TRANSPARENT = frozenset([
    *(getattr(builtins, name) for name in (
        "abs dict divmod enumerate filter frozenset iter list map next range reversed set slice "
        "sorted tuple zip"
    ).split()),
    *(getattr(itertools, name) for name in (
        "accumulate chain combinations islice pairwise permutations product starmap zip_longest"
    ).split()),
    functools.partial, functools.reduce, operator.itemgetter,
])  # fmt: skip


def _is_pure(func: Any) -> bool:
    name = getattr(func, "__name__", None)
    return name not in _IMPURE and any(rules.is_member(func, module) for module in _PURE_MODULES)


def is_library_function(func: Any) -> bool:
    return func in TRANSPARENT or func is str or rules.has_rule(func) or _is_pure(func)


def call_library(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Apply the function's rule, or really call it if it is pure and given only constants."""
    if func in TRANSPARENT:
        return func(*args, **kwargs)
    operands = [args, list(kwargs.values())]
    has_rule = type(func) is np.ufunc or rules.has_rule(func)
    if has_rule and (varies(operands) or func in rules.ALIASING or not _is_pure(func)):
        return rules.apply(func, *args, **kwargs)
    if varies(operands, pinning=True) or not _is_pure(func):
        return rules.apply(func, *args, **kwargs)
    return _call_on_constants(func, args, kwargs)


def varies(x: Any, pinning: bool = False) -> bool:
    """Whether `x` differs by lane. With `pinning`, integers do not count: a guard can fix them."""
    if isinstance(x, Traced):
        return not (x.is_constant or (pinning and type(x) is TracedScalar and x.dtype.kind in "iu"))
    return type(x) in (list, tuple) and any(varies(item, pinning) for item in x)


def _call_on_constants(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    lent: list[TracedArray] = []
    result = func(*reveal(args, lent), **{k: reveal(v, lent) for k, v in kwargs.items()})
    return _adopt(result, lent)


def reveal(x: Any, lent: list[TracedArray] | None = None) -> Any:
    """The real value of a constant argument. Arrays come read-only, and are noted in `lent`."""
    if isinstance(x, Traced):
        if type(x) is TracedScalar:
            return x.pinned()
        if x.value.constant is None:
            raise Untraceable("passes data from the lane where only a constant is supported")
        if lent is not None and isinstance(x, TracedArray):
            lent.append(x)
        array = x.value.constant.reshape(x.shape).view()
        array.flags.writeable = False
        return array
    if type(x) in (list, tuple) or isinstance(x, ReadOnlyList):
        container = tuple if real_type(x) is tuple else list
        return container(reveal(item, lent) for item in x)
    if isinstance(x, Foreign) and isinstance(real := Foreign.real(x), type):
        if issubclass(real, np.generic) or real in (bool, int, float, complex):
            return real
    if is_immutable(x) or type(x) is np.ndarray or isinstance(x, type):
        return x
    raise Untraceable(f"passes a {real_type(x).__name__} to a library function")


def real_type(x: Any) -> type:
    if isinstance(x, Traced):
        return x.real_type
    return type(Foreign.real(x) if isinstance(x, Foreign) else x)


def _adopt(result: Any, lent: list[TracedArray]) -> Any:
    if type(result) is np.ndarray:
        array = lift(result)
        if not result.flags.writeable:  # So it is a view of an argument.
            for view in (array, *lent):
                view.storage.locked = view.storage.locked or "an array that has a view elsewhere"
        return array
    if type(result) in (list, tuple):
        return type(result)(_adopt(item, lent) for item in result)
    if is_immutable(result):
        return result
    raise Untraceable(f"makes a {type(result).__name__}")
