"""Calls from a lane function into NumPy, SciPy, `math` and the builtins."""

import builtins
import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tensorkit._core.warning_filters import filtering
from tensorkit.lanes.tracer import table
from tensorkit.lanes.tracer.failures import raise_if_from_signal
from tensorkit.lanes.tracer.foreign import (
    PLAIN_VALUES,
    Foreign,
    ReadOnlyList,
    is_immutable,
    real_of,
)
from tensorkit.lanes.tracer.standins import StandIn
from tensorkit.lanes.tracer.table import Func
from tensorkit.lanes.tracer.times import Times, holds_times, times_of
from tensorkit.lanes.tracer.trace import FEW_ITERATIONS, Untraceable, current_trace
from tensorkit.lanes.tracer.values import Record, Traced, TracedArray, TracedScalar, lift

# Given constants, the functions of these modules just compute...
_PURE_MODULES = (
    "numpy math numpy.linalg numpy.fft numpy.polynomial.polynomial numpy.lib.stride_tricks "
    "scipy.special scipy.linalg scipy.fft scipy.fftpack scipy.signal scipy.signal.windows"
).split()

# ...except for these, which act outside, or depend on settings, addresses or the date.
_IMPURE = frozenset(
    "array2string array_repr array_str as_strided busday_count frombuffer fromfile fromregex "
    "genfromtxt get_printoptions get_workers getbufsize geterr geterrcall info is_busday isfortran "
    "load loadtxt may_share_memory memmap ndarray nditer nested_iters printoptions "
    "register_backend save savetxt savez savez_compressed set_backend set_default_printstyle "
    "set_global_backend set_printoptions set_workers setbufsize seterr seterrcall shares_memory "
    "show_config show_runtime skip_backend test".split()
)

# These touch their arguments only through Python's protocols, which the stand-ins follow.
TRANSPARENT = frozenset([
    *(getattr(builtins, name) for name in (
        "abs dict divmod enumerate filter frozenset iter list map next range reversed slice "
        "tuple zip"
    ).split()),
    *(getattr(itertools, name) for name in (
        "accumulate chain combinations combinations_with_replacement compress dropwhile groupby "
        "islice pairwise permutations product starmap takewhile zip_longest"
    ).split()),
    *(getattr(operator, name) for name in (
        "abs add and_ eq floordiv ge getitem gt invert le lshift lt matmul mod mul ne neg or_ pos "
        "pow rshift setitem sub truediv xor"
    ).split()),
    functools.partial, functools.reduce, operator.itemgetter,
])  # fmt: skip

# On longer vectors these wake OpenBLAS's threads, which then spin against the engine's.
_DOT_PRODUCTS = frozenset({np.dot, np.inner, np.matmul, np.vdot, np.vecdot, np.linalg.norm})
_LONGEST_SERIAL_DOT = 10_000

# NumPy takes these for dates.
_CLOCKS = ("now", "today")

_LIBRARIES = frozenset({"numpy", "scipy", "pandas", "sklearn", "numba", "torch", "tqdm", "logging"})


def is_from_library(func: object) -> bool:
    """Whether `func` belongs to a library whose Python code is never traced into."""
    return (func.__module__ or "").partition(".")[0] in _LIBRARIES


_known_pure: set[Any] = set()


def _is_pure(func: object) -> bool:
    if func in _known_pure:
        return True
    home = getattr(func, "__module__", None) or "numpy"  # A ufunc may name none.
    if home.startswith(("numpy", "scipy", "math")) and getattr(func, "__name__", "") not in _IMPURE:
        is_member = any(table.is_member(func, module) for module in _PURE_MODULES)
        if is_member and not table.is_user_function(func):
            _known_pure.add(func)
    return func in _known_pure


def is_library_function(func: object) -> bool:
    return func in TRANSPARENT or table.has_rule(func) or _is_pure(func)


def _is_long_vector(x: object) -> bool:
    return type(x) is TracedArray and x.ndim == 1 and x.size > _LONGEST_SERIAL_DOT


def _is_memory_order(argument: object) -> bool:
    """A trace holds every array in C order, however the real one lies."""
    return type(argument) is str and argument.upper() in ("A", "K")


def call_library(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Apply the function's rule, or really call it if it is pure and given only constants."""
    if func is range and (varies(args) or range(*args)[FEW_ITERATIONS:]):
        current_trace().prefer_merging("makes a long range")
    if func in TRANSPARENT:
        return func(*args, **kwargs)
    if func in table.ALIASING or varies(args) or varies([*kwargs.values()]) or not _is_pure(func):
        return table.apply(func, *args, **kwargs)
    if func in _DOT_PRODUCTS and args and all(map(_is_long_vector, args)):
        return table.apply(func, *args, **kwargs)
    try:
        return call_on_constants(func, *args, **kwargs)
    except (Untraceable, ValueError) as error:  # It may write to an argument, or call one.
        raise_if_from_signal(error)
        if not (type(func) is np.ufunc or table.has_rule(func)):
            raise
    return table.apply(func, *args, **kwargs)


def varies(x: object, pinning: bool = False) -> bool:
    """Whether `x` differs by lane. With `pinning`, integers do not count: a guard can fix them."""
    if isinstance(x, Traced):
        return not (x.is_constant or (pinning and type(x) is TracedScalar and x.dtype.kind in "iu"))
    if isinstance(x, list | tuple):
        for item in x:
            if varies(item, pinning):
                return True
    return isinstance(x, StandIn) and not x.is_constant


@table.rule(table.LAST_RESORT)
def call_on_constants(func: Func, /, *args: object, **kwargs: object) -> Any:
    if not _is_pure(func) or varies([args, *kwargs.values()], pinning=True):
        return NotImplemented
    # SciPy then writes even to a read-only array.
    if any(name.startswith("overwrite") and item is not False for name, item in kwargs.items()):
        raise Untraceable("lets a library function overwrite its argument")
    if func in (np.ravel, np.reshape) and any(map(_is_memory_order, (*args, *kwargs.values()))):
        raise Untraceable('reads an array in its memory order; give order="C" or "F"')
    lent: list[TracedArray] = []
    # Where branches are merged, a warning is left to the lanes that get here, and so to Python.
    call = _filtering("error", muting(func)) if current_trace().control else muting(func)
    given, named = reveal(args, lent), {k: reveal(v, lent) for k, v in kwargs.items()}
    if _reads_clock([*given, *named.values()]):
        raise Untraceable("asks for the date or the time; pass it as an argument")
    return _adopt(call(*given, **named), lent)


def _reads_clock(x: Any) -> bool:
    if type(x) in (list, tuple):
        return not {str, bytes, list, tuple}.isdisjoint(map(type, x)) and any(map(_reads_clock, x))
    text = x.decode("latin-1") if type(x) is bytes else x
    return type(text) is str and text.lower() in _CLOCKS


def muting(func: Func) -> Callable[..., Any]:
    """`func`, with its warnings ignored if the lane function ignores them at this point."""
    return _filtering("ignore", func) if current_trace().muted else func


def _filtering(action: Literal["ignore", "error"], func: Func) -> Callable[..., Any]:
    def filtered(*args: object, **kwargs: object) -> Any:
        with filtering(action):
            return func(*args, **kwargs)

    return filtered


def reveal(x: object, lent: list[TracedArray] | None = None) -> Any:
    """The real value of a constant argument. Arrays come read-only, and are noted in `lent`."""
    if type(x) in PLAIN_VALUES:
        return x
    if type(x) is ReadOnlyList and PLAIN_VALUES.issuperset(map(type, Foreign.real(x))):
        return Foreign.real(x)[:]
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
    if type(x) is Times:
        return x.real()
    if isinstance(x, list | tuple | ReadOnlyList):
        container = tuple if issubclass(real_type(x), tuple) else list
        return container(reveal(item, lent) for item in x)
    if isinstance(x, Foreign) and isinstance(real := Foreign.real(x), type):
        if issubclass(real, np.generic) or real in (bool, int, float, complex):
            return real
    if is_immutable(x) or type(x) is np.ndarray or isinstance(x, type):
        return x
    raise Untraceable(f"passes a {real_type(x).__name__} to a library function")


def real_type(x: object) -> type:
    if isinstance(x, Traced | StandIn):
        return x.real_type
    return type(real_of(x))


def _adopt(result: Any, lent: list[TracedArray]) -> Any:
    if holds_times(result):
        return times_of(result)
    if type(result) is np.ndarray:
        array = lift(result)
        if not result.flags.writeable:  # Arguments are lent read-only, so this is a view of one.
            for view in (array, *lent):
                view.storage.locked = view.storage.locked or "an array that has a view elsewhere"
        return array
    if type(result) in (list, tuple):
        return type(result)(_adopt(item, lent) for item in result)
    if isinstance(result, tuple) and hasattr(result, "_fields"):
        return Record.named(result._fields, [_adopt(item, lent) for item in result])
    if is_immutable(result):
        return result
    raise Untraceable(f"makes a {type(result).__name__}")
