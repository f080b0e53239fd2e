"""Operators, attributes and calls on the interpreter's values. The rules do the rest."""

import operator
from collections import deque
from collections.abc import Callable
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from tensorkit.lanes.flow import containers, iteration, lists, numbers, prelude
from tensorkit.lanes.flow.conversion import AS_THEY_ARE, adopted, contents_of, new_container, plain
from tensorkit.lanes.flow.library_calls import COMPARISONS, MADE, SEQUENCES, LibraryCalls, stored_as
from tensorkit.lanes.flow.merging import Watch
from tensorkit.lanes.flow.numbers import number_from
from tensorkit.lanes.flow.objects import Objects, Parents
from tensorkit.lanes.flow.paths import Paths
from tensorkit.lanes.flow.state import (
    Collection,
    Container,
    Function,
    Instance,
    Items,
    Marker,
    Method,
    Mixed,
    Stream,
    is_list,
)
from tensorkit.lanes.flow.value_forms import is_tuple
from tensorkit.lanes.rules.python.messages import formatted
from tensorkit.lanes.rules.python.numbers import python_elements
from tensorkit.lanes.tracer import gate, library
from tensorkit.lanes.tracer.bytecode import is_refused_attribute
from tensorkit.lanes.tracer.foreign import PLAIN_VALUES, Foreign, real_of
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.masks import flag, negated
from tensorkit.lanes.tracer.reads import FUNCTION_TYPES, METACLASSES
from tensorkit.lanes.tracer.standins import StandIn
from tensorkit.lanes.tracer.table import Func, apply
from tensorkit.lanes.tracer.trace import Untraceable, Value
from tensorkit.lanes.tracer.values import Traced, TracedArray, TracedScalar
from tensorkit.lanes.tracer.vectors import BOOL, cast

_NAMES = ("__name__", "__qualname__", "__module__", "__doc__", "__version__")
_REFLECTED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
# The methods of a `Collection` that are those of its list or its dict.
_INHERITED = {
    list: ("clear", "count", "index", "reverse"),
    dict: ("clear", "get", "items", "keys", "pop", "setdefault", "update", "values"),
}


class Operations:
    """`interpreted` makes a `Function` of a real one."""

    def __init__(
        self, paths: Paths, gate: gate.Gate, interpreted: Callable[[Any], Function]
    ) -> None:
        self.paths, self.gate, self.interpreted = paths, gate, interpreted
        self.objects = Objects(self)
        self.library = LibraryCalls(self)

    @staticmethod
    def real_type(value: object) -> type:
        return value.kind if type(value) is Container else library.real_type(value)

    def on_plain(
        self, func: Any, /, *args: object, for_numpy: bool = False, **kwargs: object
    ) -> Any:
        """Call code that knows only stand-ins."""
        paths = self.paths
        streams = [x for x in (*args, *kwargs.values()) if type(x) is Stream]
        for stream in streams:
            stream.collected = self.call(prelude.collect, stream)

        def work() -> Any:
            given = [x if type(x) in AS_THEY_ARE else plain(paths, x, for_numpy) for x in args]
            named = {name: plain(paths, x, for_numpy) for name, x in kwargs.items()}
            return adopted(paths, func(*given, **named))

        try:
            return paths.for_each_outcome(work)
        finally:
            for stream in streams:
                stream.collected = None

    def _on_paths(self, work: Func, /, *args: object, **kwargs: object) -> Any:
        """``work(paths, ...)``, again for each answer if it asks about a value that differs."""
        return self.paths.for_each_outcome(partial(work, self.paths, *args, **kwargs))

    def truth(self, value: Any) -> Value:
        kind = type(value)
        if kind is TracedScalar:
            return cast(value.value, BOOL)
        if kind is Mixed:
            return numbers.value_of(self.paths.split(value, self.as_bool))
        if kind in (Container, Collection):
            return self.truth(self.call(len, value))
        if kind is Instance:
            special = partial(self.objects.special, value)
            method = special("__bool__") or special("__len__")
            return self.truth(self.call(method)) if method else flag(True)
        if kind is Stream:
            raise Untraceable("tests an iterator or the view of a dict")
        if kind is TracedArray and value.size == 1:
            return cast(value.value, BOOL)
        if kind in PLAIN_VALUES or kind is tuple:
            return flag(bool(value))
        return numbers.value_of(self.on_plain(bool, value))

    def as_bool(self, value: object) -> Any:
        return numbers.number_from(self.truth(value), bool)

    def unary(self, func: Callable[[Any], Any], a: object) -> Any:
        if type(a) is Instance:
            return self.objects.call_special(a, f"__{func.__name__}__")
        return self.on_plain(func, a)

    def _overloaded(self, name: str, a: object, b: object) -> Any:
        """An operator, such as "add", of which an instance is an operand."""
        if type(a) is not Instance and type(a) in PLAIN_VALUES:
            name, a, b = _REFLECTED.get(name, f"r{name}"), b, a
        if type(a) is not Instance or (type(b) is Instance and b.real_type is not a.real_type):
            raise Untraceable("combines an object with an array, or with one of another class")

        def checked(result: object) -> Any:
            if real_of(result) is NotImplemented:
                raise Untraceable(f"has __{name}__ return NotImplemented")
            return result

        return self.paths.split(self.objects.call_special(a, f"__{name}__", b), checked)

    def binary(self, func: Callable[[Any, Any], Any], a: object, b: object) -> Any:
        if type(a) in PLAIN_VALUES and type(b) in PLAIN_VALUES:
            return func(a, b)
        if type(a) is Mixed:
            return self.paths.split(a, lambda one: self.binary(func, one, b if b is not a else one))
        if type(b) is Mixed:
            return self.paths.split(b, partial(self.binary, func, a))
        if Instance in (type(a), type(b)):
            return self._overloaded(func.__name__.strip("_"), a, b)
        if Collection in (type(a), type(b)):
            raise Untraceable("uses an operator on a deque, a defaultdict or an OrderedDict")
        if func is operator.mod and type(a) is str:
            return self.on_plain(formatted, func, a, b)
        if TracedScalar in (type(a), type(b)) and numbers.number_type(a) and numbers.number_type(b):
            return self.on_plain(apply, func, a, b)
        if func is operator.add and is_list(a) and is_list(b):
            return self.call(prelude.joined, a, b)
        if func is operator.add and type(a) is type(b) is tuple:
            return a + b
        if Stream in (type(a), type(b)):
            raise Untraceable("applies an operator to an iterator or the view of a dict")
        if func in COMPARISONS and all(type(x) is Container or is_tuple(x) for x in (a, b)):
            return self.on_plain(_compared, func, a, b)
        has_array = isinstance(a, TracedArray) or isinstance(b, TracedArray)
        return self.on_plain(func, a, b, for_numpy=has_array)

    def in_place(self, func: Func, update: Func, target: object, operand: object) -> Any:
        """``target op= operand``, where `update` is the in-place form of `func`."""
        if type(target) is Mixed:
            return self.paths.split(target, lambda one: self.in_place(func, update, one, operand))
        if type(target) is Container:
            if type(operand) is Mixed:
                return self.paths.split(operand, partial(self.in_place, func, update, target))
            if isinstance(operand, TracedArray | TracedScalar):  # NumPy's operator comes first.
                return self.binary(func, target, operand)
            if func is not operator.add or target.kind is not list:
                raise Untraceable(f"updates a {target.kind.__name__} in place")
            self.call(self.attribute(target, "extend"), operand)
            return target
        if type(target) is Instance and self.objects.special(target, f"__{update.__name__}__"):
            return self.paths.split(operand, partial(self._overloaded, update.__name__, target))
        if isinstance(target, TracedArray | Foreign | StandIn) and type(target) not in MADE:
            return self.on_plain(update, target, operand, for_numpy=True)
        return self.binary(func, target, operand)

    def is_same(self, a: object, b: object) -> Any:
        """``a is b``. A stand-in for a number has no identity of its own."""
        if type(a) is Mixed:
            return self.paths.split(a, lambda one: self.is_same(one, b))
        if type(b) is Mixed or (type(b) is TracedScalar and type(a) is not TracedScalar):
            return self.paths.split(b, lambda one: self.is_same(one, a))
        if type(a) is TracedScalar and type(b) is bool:
            return a.real_type is bool and number_from(a.value if b else negated(a.value), bool)
        if self.real_type(a) is not self.real_type(b):
            return False
        if (
            isinstance(a, Foreign)
            and real_of(a) is not real_of(b)
            and not isinstance(real_of(a), type)
        ):
            # Reuse would not notice if these two became the same object.
            self.paths.trace.reusable = False
        if a is None or type(a) in (bool, Marker, Stream, *MADE) or isinstance(a, Foreign | type):
            return real_of(a) is real_of(b)
        if isinstance(a, TracedArray) and isinstance(b, TracedArray):
            are_copies = bool(a.storage.locked and b.storage.locked)
            if a is b or not (are_copies or {*a.storage.shared()} & {*b.storage.shared()}):
                return a is b
        if type(a) is type(b) is Container:
            are_copies = a.sources is not None and b.sources is not None
            if a is b or not (are_copies or {*a.shared()} & {*b.shared()}):
                return a is b
        if type(a) in PLAIN_VALUES and type(b) in PLAIN_VALUES and repr(a) != repr(b):
            return False
        raise Untraceable("compares identities; use == or isinstance instead")

    def contains(self, items: object, wanted: object) -> Any:
        if type(items) is Mixed:
            return self.paths.split(items, lambda one: self.contains(one, wanted))
        if type(items) is Collection:
            return self.contains(items.items, wanted)
        if type(items) is Instance:
            return self.as_bool(self.objects.call_special(items, "__contains__", wanted))
        if type(items) is Container and items.kind is not list:
            return self.paths.for_each_outcome(
                lambda: containers.fixed(self.paths, wanted) in set(contents_of(self.paths, items))
            )
        if isinstance(items, TracedArray):
            return self.as_bool(self.on_plain(lambda x: np.any(items == x), wanted))
        varies = type(items) in (tuple, Container) and type(wanted) in (TracedScalar, Mixed)
        if varies or type(items) is Stream or (is_list(items) and numbers.number_type(wanted)):
            return self.call(prelude.contains, items, wanted)
        return self.on_plain(_compared, operator.contains, items, wanted)

    def get_item(self, owner: Any, key: Any) -> Any:
        paths, kind = self.paths, type(owner)
        if kind is Mixed:
            return paths.split(owner, lambda one: self.get_item(one, key))
        if kind is Container:
            return self._on_paths(containers.get, owner, key)
        if kind is Instance:
            return self.objects.call_special(owner, "__getitem__", key)
        if kind is Collection:
            if getter := prelude.DEFINITIONS.get((owner.real_type, "__getitem__")):
                return self.call(getter, *owner.holds, key)
            return self.get_item(_indexed_items(owner, key), key)
        if is_tuple(owner):
            return self.paths.for_each_outcome(lambda: _of_tuple(owner, plain(paths, key)))
        if type(key) is iteration.VaryingRange and isinstance(owner, TracedArray):
            return self.on_plain(lambda: owner[key.as_vector()])
        return self.on_plain(operator.getitem, owner, key, for_numpy=True)

    def set_item(self, owner: object, key: object, item: object) -> None:
        if type(owner) is Mixed:
            self.paths.split(owner, lambda one: self.set_item(one, key, item))
        elif type(owner) is Container:
            self._on_paths(containers.put, owner, key, item)
        elif type(owner) is Instance:
            self.objects.call_special(owner, "__setitem__", key, item)
        elif type(owner) is Collection:
            self.set_item(_indexed_items(owner, key), key, item)
        elif isinstance(owner, TracedArray) and type(item) in (Mixed, Container):
            # One write for all its types, each converted as the write would.
            converted = self.on_plain(stored_as, item, owner.dtype, for_numpy=True)
            self.on_plain(operator.setitem, owner, key, converted, for_numpy=True)
        else:
            self.on_plain(operator.setitem, owner, key, item, for_numpy=True)

    def delete_item(self, owner: object, key: object) -> None:
        owner = _indexed_items(owner, key) if type(owner) is Collection else owner
        if type(owner) is not Container:
            raise Untraceable("deletes an item of something that it did not make")
        self._on_paths(containers.delete, owner, key)

    def attribute(self, owner: Any, name: str) -> Any:
        kind = type(owner)
        if name == "__class__" and kind is not Parents:
            return self.call(type, owner)
        if kind is Instance:
            return self.objects.get(owner, name)
        if kind is Parents:
            return self.objects.from_parents(owner, name)
        if is_refused_attribute(name):
            return self._special_attribute(owner, name)
        if kind is Collection:
            if definition := prelude.DEFINITIONS.get((owner.real_type, name)):
                return partial(self.interpreted(definition), *owner.holds)
            if name == ("maxlen" if owner.real_type is deque else "default_factory"):
                return owner.setting
            if name in _INHERITED[owner.items.kind]:
                return self.attribute(owner.items, name)
            raise Untraceable(f"uses {owner.real_type.__name__}.{name}")
        if kind is str and name == "format":
            return partial(formatted, owner.format)
        if kind is Container:
            if method := containers.METHODS.get((owner.kind, name)):
                return Method(partial(self._on_paths, method), owner)
            if definition := prelude.DEFINITIONS.get((owner.kind, name)):
                return partial(self.interpreted(definition), owner)
            raise Untraceable(f"uses {owner.kind.__name__}.{name}")
        if isinstance(owner, Function | Stream | iteration.VaryingRange):
            raise Untraceable(f"uses .{name} of a function, an iterator or a range")
        if name == "tolist" and isinstance(owner, TracedArray) and owner.ndim == 1:
            if not owner.is_constant:
                return Method(partial(self._on_paths, _tolist), owner)
        if name in getattr(kind, "_fields", ()) and is_tuple(owner):
            return getattr(owner, name)
        if is_tuple(owner) and kind is not tuple and name in vars(kind).keys() - _TUPLE_MEMBERS:
            record = self.gate.admit(kind)
            return self.objects.bound(record, owner, gate.Class.member(record, name), name)
        return self.on_plain(getattr, owner, name)

    def _special_attribute(self, owner: Any, name: str) -> Any:
        """Of the ``__special__`` attributes, only names and the user's own methods are allowed."""
        real = real_of(owner)
        if name in _NAMES and isinstance(owner, Foreign | type):
            if type(real) is type and not real.__flags__ & _MUTABLE_TYPE:
                return getattr(real, name)
            if type(real) in (*FUNCTION_TYPES, *METACLASSES, ModuleType):
                return self.gate.read(real, getattr, name)
        if type(owner) in (gate.Class, gate.Object):
            return type(owner).attribute(owner, name)
        if name == "__len__" and self.call(hasattr, owner, name):
            return partial(len, owner)
        raise Untraceable(f"uses .{name}")

    def call(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        kind: type = type(func)
        if kind is Mixed:
            return self.paths.split(func, lambda one: self.call(one, *args, **kwargs))
        if kind is partial:
            return self.call(func.func, *func.args, *args, **{**func.keywords, **kwargs})
        if kind is gate.PythonFunction:
            func = gate.PythonFunction.clone(func)
        elif kind is FunctionType and func.__globals__ is vars(prelude) and func not in SEQUENCES:
            if func is prelude.close:
                args[0].is_used = True
                return None
            if func is prelude.watch:
                return Watch(lambda: self.paths.state, *args)
            func = self.interpreted(func)
        if isinstance(func, Function):
            return func.invoke(*args, **kwargs)
        if kind is gate.Object:
            return self.call(gate.special_method(func, "__call__"), *args, **kwargs)
        if kind is Instance:
            return self.objects.call_special(func, "__call__", *args, **kwargs)
        if (kind is gate.Class or kind is type) and gate.is_named_tuple(real_of(func)):
            return func(*args, **kwargs)  # Its items stay as they are.
        if kind is gate.Class:
            return self.objects.new(func, *args, **kwargs)
        if func is apply:  # A method of an array.
            return self.on_plain(apply, *args, for_numpy=True, **kwargs)
        real = Foreign.real(func) if kind is gate.LibraryFunction else func
        if isinstance(real, Foreign | StandIn) or not (real in SEQUENCES or _is_library(real)):
            return self.on_plain(func, *args, **kwargs)
        return self.library.call(real, args, kwargs)


_TUPLE_MEMBERS = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}
_MUTABLE_TYPE = 1 << 9  # Py_TPFLAGS_HEAPTYPE


def _is_library(func: object) -> bool:
    return type(func).__hash__ is not None and callable(func) and library.is_library_function(func)


def _compared(func: Func, a: object, b: Any) -> Any:
    """In a sequence, NaN equals itself if it is the same object, which a trace cannot know."""
    waiting = [b]
    while waiting:
        item = waiting.pop()
        if type(item) in (list, dict) or is_tuple(item):
            waiting += item.values() if type(item) is dict else item
        elif item is not b and type(item) is TracedScalar and item.dtype.kind in "fc":
            require(item == item, "compares sequences that hold NaN")
    return func(a, b)


def _indexed_items(collection: Collection, key: object) -> Container:
    if type(key) is slice:
        raise Untraceable(f"slices a {collection.real_type.__name__}")
    return collection.items


def _of_tuple(items: tuple[Any, ...], key: Any) -> Any:
    return items[key] if type(key) is slice else lists.item_at(Items(items), key)


def _tolist(paths: Paths, vector: Traced) -> Container:
    if vector.dtype.kind == "c":
        raise Untraceable("makes Python's complex numbers")
    return new_container(paths, list, lists.from_vector(python_elements(vector), python=True))
