"""Text that is formatted from the data, and warnings and log records that nobody will see."""

import logging
import operator
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tensorkit._core import warning_filters
from tensorkit.lanes.graph import float_errors
from tensorkit.lanes.tracer.foreign import Foreign, is_immutable, real_of
from tensorkit.lanes.tracer.library import real_type
from tensorkit.lanes.tracer.standins import StandIn
from tensorkit.lanes.tracer.table import Func, rule
from tensorkit.lanes.tracer.trace import Untraceable, Value, current_mask, current_trace
from tensorkit.lanes.tracer.values import Traced, TracedScalar


class _Text(StandIn):
    """A string whose characters are not known. It can be made longer, and passed on."""

    real_type = str

    def __add__(self, other: object) -> Any:
        return self if real_type(other) is str else NotImplemented

    __radd__ = __add__

    def refusal(self) -> str:
        return "turns data into text"


_TEXT = _Text()


@rule(str, repr, ascii, ragged=True, with_func=True)
def formatted(func: Func, /, *args: object, **kwargs: object) -> Any:
    """The string that `func` makes. With data in it, the call is only checked not to raise."""
    unknown: list[Any] = []
    text = func(*_specimen(args, unknown), **_specimen(kwargs, unknown))
    return _TEXT if unknown else text


def _specimen(x: Any, unknown: list[Any]) -> Any:
    """`x`, with the hardest value to format in place of each stand-in. Those go to `unknown`."""
    if is_immutable(x):
        return x
    if type(x) in (tuple, list):
        return type(x)(_specimen(item, unknown) for item in x)
    if type(x) is dict:
        return {key: _specimen(item, unknown) for key, item in x.items()}
    unknown.append(x)
    if x is _TEXT:
        return ""
    if isinstance(x, Foreign) and real_type(x) is type:
        return object
    if not isinstance(x, Traced):
        raise Untraceable(f"turns a {real_type(x).__name__} into text")
    hardest = np.array(np.nan if x.dtype.kind in "fc" else -1).astype(x.dtype)
    if type(x) is TracedScalar:
        return x.real_type(hardest)
    return np.empty(0, x.dtype) if x.ndim else hardest


@rule(format, ragged=True)
def _format(value: object, spec: str = "", /) -> Any:
    return formatted(format, value, spec) if type(spec) is str else NotImplemented


@rule(operator.mod, first=True, ragged=True)
def _interpolate(template: object, values: object) -> Any:
    return formatted(operator.mod, template, values) if type(template) is str else NotImplemented


class _Block(NamedTuple):
    """The filters that the function has set inside ``with catch_warnings()``, newest first."""

    mask: Value | None  # The lanes that have entered it.
    filters: list[tuple[Any, ...]]


@rule(warnings.catch_warnings)
@contextmanager
def _catch_warnings(*, action: str | None = None, category: object = Warning) -> Iterator[None]:
    trace = current_trace()
    before = trace.catching, trace.muted, trace.quiet
    trace.catching = [*trace.catching, _Block(current_mask(), [])]
    try:
        if action is not None:
            _filter_warnings(action, category=category)
        yield
    finally:
        trace.catching, trace.muted, trace.quiet = before


@rule(warnings.simplefilter)
def _simple_filter(action: str, category: object = Warning) -> None:
    _filter_warnings(action, category=category)


@rule(warnings.filterwarnings)
def _filter_warnings(action: str, *, category: object = Warning) -> None:
    trace, category = current_trace(), _category(category)
    mutes = action == "ignore" and issubclass(RuntimeWarning, category)
    # Only the function itself can issue a warning of its own class, and `_warn` sees that.
    is_own = category.__module__.partition(".")[0] not in ("builtins", "numpy", "scipy", "pandas")
    if not (trace.catching and (mutes or (is_own and action in _ACTIONS))):
        raise Untraceable("changes the warning filters; do that around the call instead")
    block = trace.catching[-1]
    if block.mask is not current_mask():
        raise Untraceable("changes the warning filters for some lanes only")
    block.filters.insert(0, (action, None, category, None, 0))
    if mutes:
        trace.muted = True
        warned = (kind for kind, action in trace.errstate.items() if action == "warn")
        trace.quiet |= sum(float_errors.BITS[kind] for kind in warned)


_ACTIONS = ("always", "default", "error", "ignore", "module", "once")


def _category(given: object) -> type[Warning]:
    real = real_of(given)
    if not (isinstance(real, type) and issubclass(real, Warning)):
        raise Untraceable("gives a warning a `category` that is not one")
    return real


@rule(warnings.warn)
def _warn(message: object, category: object = None, stacklevel: int = 1) -> None:
    """Only a warning that is ignored from whichever module and line it comes."""
    category = UserWarning if category is None else _category(category)
    if real_type(message) is str:
        blocks = reversed(current_trace().catching)
        own: list[Any] = [each for block in blocks for each in block.filters]
        for action, pattern, kind, module, line in own + warning_filters.in_force():
            is_known = pattern is None or (type(message) is str and type(pattern) is not str)
            is_other_text = is_known and pattern is not None and not pattern.match(message)
            if not issubclass(category, kind) or is_other_text:
                continue
            if action != "ignore":
                break
            if is_known and module is None and not line:
                return
    raise Untraceable(f"issues a {category.__name__}; a filter that ignores it would help")


@rule(*(f"logging:Logger.{name}" for name in ("debug", "info", "warning")), with_func=True)
def _log(method: Func, logger: Any, /, *args: object, **kwargs: object) -> None:
    real, level = Foreign.real(logger), getattr(logging, method.__name__.upper())
    current_trace().reusable = False  # The level is read past the gate.
    if type(real).__module__ != "logging" or real.isEnabledFor(level):
        raise Untraceable("writes to a log; tk.options(progress=True) shows progress")
