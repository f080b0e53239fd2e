"""Calls of builtins and of library functions that must know the interpreter's values."""

import itertools
import operator
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorkit._core.arrays import DType
from tensorkit.lanes.flow import containers, iteration, lists, numbers, prelude
from tensorkit.lanes.flow.conversion import adopted, contents_of, new_container, plain
from tensorkit.lanes.flow.paths import Paths
from tensorkit.lanes.flow.state import Collection, Container, Instance, Mixed, Stream
from tensorkit.lanes.flow.value_forms import Columns, is_tuple
from tensorkit.lanes.rules.numpy.creation import stored
from tensorkit.lanes.rules.operands import as_dtype, require_fits
from tensorkit.lanes.tracer.library import call_library
from tensorkit.lanes.tracer.ragged import padded
from tensorkit.lanes.tracer.table import Func, apply
from tensorkit.lanes.tracer.trace import Untraceable
from tensorkit.lanes.tracer.values import TracedArray, TracedScalar

if TYPE_CHECKING:
    from tensorkit.lanes.flow.operations import Operations

SEQUENCES: dict[Any, Callable[..., Any]] = {
    zip: iteration.zipped,
    enumerate: iteration.enumerated,
    reversed: iteration.backwards,
    iter: iteration.iterator,
    next: iteration.advanced,
    prelude.span: iteration.span,
}
COMPARISONS = {operator.gt, operator.lt, operator.ge, operator.le, operator.eq, operator.ne}
_OPERATORS = {*COMPARISONS, operator.add, operator.sub, operator.mul, operator.truediv}
# These read their arguments lazily. The real ones would get copies, and miss later changes.
_LAZY = (zip, reversed, itertools.zip_longest)
_ON_VECTORS = (sum, min, max, any, all)  # On an array, their rules need no loop.
_SPECIAL = {*SEQUENCES, *prelude.DEFINITIONS, range, len, isinstance, type, sorted}
_SPECIAL |= {np.array, np.asarray, np.fromiter}
MADE = (Instance, Collection)


class LibraryCalls:
    def __init__(self, operations: "Operations") -> None:
        self.do, self.paths = operations, operations.paths

    def call(self, func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        paths = self.paths
        if func in _OPERATORS and len(args) == 2 and not kwargs:
            return self.do.binary(func, *args)
        if func is operator.setitem:
            return self.do.set_item(*args, **kwargs)
        if func is bool and len(args) == 1 and not kwargs:
            return self.do.as_bool(args[0])
        if func is partial:
            return partial(args[0], *args[1:], **kwargs)
        if args and (type(args[0]) in MADE or (func is getattr and is_tuple(args[0]))):
            if (outcome := self._call_on_object(func, *args, **kwargs)) is not NotImplemented:
                return outcome
        if args and type(args[0]) is Mixed and (func in _SPECIAL or len(args) == 1):
            rest = args[1:]
            return paths.split(args[0], lambda one: self.call(func, (one, *rest), kwargs))
        if func in _SPECIAL:
            if (outcome := self._call_special(func, args, kwargs)) is not NotImplemented:
                return outcome
        if func in _LAZY and any(type(each) in (Stream, Container) for each in args):
            raise Untraceable(f"passes {func.__name__} what may change while it reads it")
        is_numpys = (getattr(func, "__module__", None) or "numpy").startswith(("numpy", "scipy"))
        return self.do.on_plain(partial(call_library, func), *args, for_numpy=is_numpys, **kwargs)

    def _call_on_object(self, func: Func, first: Any, /, *others: Any, **kwargs: object) -> Any:
        """A builtin whose first argument is an object that the function made."""
        is_instance = type(first) is Instance
        if func is getattr and (len(others) == 1 or is_instance):
            name, *default = others
            found = self.do.truth(self.do.objects.has(first, name) if default else True)
            return self.paths.branch(
                found, lambda: self.do.attribute(first, name), lambda: default[0]
            )
        if is_instance and func in (len, abs, float) and not others:
            result = self.do.objects.call_special(first, f"__{func.__name__}__")
            return result if func is abs else self.do.call(int if func is len else float, result)
        if is_instance and func is hasattr:
            return self.do.objects.has(first, *others)
        if is_instance and func is type:
            return first.kind
        if func is bool:
            return self.do.as_bool(first)
        if type(first) is Collection and func in (len, dict, list, tuple, set, sorted):
            return self.do.call(func, first.items, *others, **kwargs)
        return NotImplemented

    def _call_special(self, func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The functions that go over what they are given, or look at its type."""
        paths, first = self.paths, args[0] if args else None
        if func in SEQUENCES and (func is not next or len(args) == 1):
            make = partial(SEQUENCES[func], paths)
            outcome = paths.for_each_outcome(lambda: make(*map(paths.settled, args), **kwargs))
            if outcome is not NotImplemented:
                return outcome
        if func is range:
            return self.do.on_plain(iteration.new_range, *args, **kwargs)
        if func is len and len(args) == 1:
            if type(first) is iteration.VaryingRange:
                return first.numbers.length
            if type(first) is Container:
                return self.paths.for_each_outcome(lambda: containers.length(paths, first))
            return len(first) if type(first) is tuple else NotImplemented
        if func in (isinstance, type) and type(first) is Stream:
            raise Untraceable("asks for the type of an iterator")
        if func in (isinstance, type) and type(first) in (Container, tuple):
            return self.do.on_plain(apply, func, self.do.real_type(first)(), *args[1:])
        if func is list and len(args) == 1:
            listed = paths.for_each_outcome(partial(_new_list, paths, first))
            if listed is not NotImplemented:
                return listed
        if func is sorted and len(args) == 1 and kwargs.keys() <= {"reverse"}:
            items = self.do.call(list, first)
            return self.paths.for_each_outcome(partial(_sorted, paths, items, **kwargs))
        if func in (np.array, np.asarray, np.fromiter) and type(first) in (Container, Stream):
            return self._new_array(func, *args, **kwargs)
        if func in _ON_VECTORS and len(args) == 1 and isinstance(first, TracedArray) and not kwargs:
            return NotImplemented
        # Much quicker to trace than the prelude's loop.
        if func in (min, max) and len(args) == 2 and not kwargs:
            wins = self.do.binary(operator.gt if func is max else operator.lt, args[1], first)
            return paths.branch(self.do.truth(wins), lambda: args[1], lambda: first)
        if func in prelude.DEFINITIONS:
            return self.do.call(prelude.DEFINITIONS[func], *args, **kwargs)
        return NotImplemented

    def _new_array(self, func: Func, items: object, dtype: object = None, **kwargs: object) -> Any:
        if func is np.fromiter and not kwargs and dtype is not None:
            func, items = np.array, self.do.call(list, items)

        def convert(data: object, dtype: Any) -> Any:
            if isinstance(data, TracedArray) and dtype is not None:
                data = stored_as(data, as_dtype(dtype))
            return call_library(func, data, dtype, **plain(self.paths, kwargs))

        return self.do.on_plain(convert, items, dtype, for_numpy=True)


def stored_as(item: Any, dtype: DType) -> Any:
    """`item` in the dtype of an array. A vector stands for a list, whose numbers must fit."""
    if isinstance(item, TracedArray):
        require_fits(padded(item), dtype)
        return item.astype(dtype)
    return TracedScalar(stored(item, dtype)) if numbers.number_type(item) else item


def _new_list(paths: Paths, source: object) -> Any:
    contents = iteration.listed(paths, source)
    return contents if contents is NotImplemented else new_container(paths, list, contents)


def _sorted(paths: Paths, items: Container, reverse: bool = False) -> Any:
    contents = contents_of(paths, items)
    if type(contents) is Columns and (ordered := lists.in_order(contents, reverse)) is not None:
        return new_container(paths, list, ordered)
    return adopted(paths, call_library(sorted, plain(paths, items), reverse=reverse))
