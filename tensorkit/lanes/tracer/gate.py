"""The one way from a lane function to the world outside it.

The function runs as a clone whose globals, closure, defaults and arguments all come through
`Gate.admit`. What could have an effect comes as a stand-in that ends the trace before it acts.
"""

import inspect
import sys
from collections import OrderedDict, namedtuple
from collections.abc import Callable, Sequence
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.tracer import library, table
from tensorkit.lanes.tracer.bytecode import vet
from tensorkit.lanes.tracer.counts import Count, is_countable
from tensorkit.lanes.tracer.failures import raise_if_from_signal
from tensorkit.lanes.tracer.foreign import (
    PLAIN_LOOKUPS,
    PLAIN_VALUES,
    Foreign,
    ReadOnlyDict,
    ReadOnlyList,
    ReadOnlySet,
    is_annotation,
    is_immutable,
)
from tensorkit.lanes.tracer.reads import METACLASSES, Fetch, Reads, is_function_or_class
from tensorkit.lanes.tracer.storage import Storage
from tensorkit.lanes.tracer.times import holds_times, times_of
from tensorkit.lanes.tracer.trace import Untraceable, constant, current_trace
from tensorkit.lanes.tracer.values import Traced, TracedArray

_LONGEST_EAGER_TUPLE = 64

MISSING = object()  # What a lookup gives for an attribute that is not there.


class Gate:
    """`capture` may turn objects of its own, such as Tensors, into traced values.

    With a `root`, which holds the function and its further arguments, `reads` logs what passes.
    """

    def __init__(
        self,
        capture: Callable[[Any], Traced | None] | None = None,
        root: tuple[Any, ...] | None = None,
    ) -> None:
        self.root = root
        self.reads = Reads(root)
        self.arrays: list[Array] = []
        self.catches = False  # Whether any of the code that ran has an exception handler.
        self.calls_scipy = False
        self.counts: list[Count] | None = None  # None if the caller cannot apply counts of calls.
        self.attributes_read: set[str] = set()
        # If set, it is given each clone and its original, and what it returns is called instead.
        self.interpreted: Callable[[FunctionType, FunctionType], Any] | None = None
        self._capture = capture
        self._admitted: dict[int, tuple[Any, Any]] = {}

    def admit(self, real: object) -> Any:
        if id(real) not in self._admitted:
            stand_in = self._stand_in(real)
            self._admitted[id(real)] = real, stand_in  # Holding `real` stops its id being reused.
            if type(stand_in) not in (Object, Foreign, _Callable) or _has_parameters(real):
                self.reads.expose(real)
        return self._admitted[id(real)][1]

    def read(self, owner: object, fetch: Fetch, name: object) -> Any:
        """Admit ``fetch(owner, name)``, a global or a member, and log the way to it."""
        return self.admit(self.look(owner, fetch, name))

    def look(self, owner: object, fetch: Fetch, key: object) -> Any:
        """Like `read`, but return the real object, which the function must not get."""
        real = fetch(owner, key)
        self.reads.note(owner, fetch, key, real)
        return real

    def __enter__(self) -> "Gate":
        return self

    def __exit__(self, *exception: object) -> None:
        """Break the reference cycles through the stand-ins, which would keep arrays alive."""
        self._admitted.clear()
        self._capture = None

    def _stand_in(self, real: Any) -> Any:
        kind, admit = type(real), self.admit
        if kind in PLAIN_VALUES:
            return real
        if kind is ModuleType:
            return _Module(real, self)
        if is_function_or_class(kind):
            return self._callable(real)
        if kind in (np.ndarray, np.memmap) and real.dtype.kind in "biufc" and real.dtype.isnative:
            self.arrays.append(real)
            current_trace().room += real.nbytes  # The caller holds it, so it costs no memory.
            locked = "an array from outside the function; return the values instead"
            storage = Storage(constant(np.asarray(self.reads.frozen(real))), locked)
            return TracedArray(storage, real.shape)
        if holds_times(real):
            self.arrays.append(real)
            return times_of(self.reads.frozen(real) if kind is np.ndarray else real)
        if is_immutable(real):
            return real
        if kind is tuple and len(real) <= _LONGEST_EAGER_TUPLE:
            return tuple(map(admit, real))
        if kind in (list, tuple) or (kind.__base__ is tuple and hasattr(kind, "_fields")):
            return ReadOnlyList(real, admit)
        if kind in (dict, OrderedDict):
            return ReadOnlyDict(real, admit)
        if kind is set and all(map(is_immutable, real)):
            return ReadOnlySet(real, admit)
        if kind is MethodType:
            if type(real.__func__) is FunctionType and table.has_rule(real.__func__):
                return partial(table.apply, real.__func__, admit(real.__self__))
            return partial(admit(real.__func__), admit(real.__self__))
        if kind is partial:
            keywords = {name: admit(item) for name, item in real.keywords.items()}
            return partial(admit(real.func), *map(admit, real.args), **keywords)
        if self._capture and (captured := self._capture(real)) is not None:
            return captured
        if kind.__getattribute__ in PLAIN_LOOKUPS and not is_annotation(real):
            return Object(real, self)
        return Foreign(real, admit)

    def _callable(self, real: Any) -> Any:
        if type(real) is BuiltinMethodType and type(real.__self__) in (np.ndarray, dict, list):
            return partial(_call_method, real.__name__, self.admit(real.__self__))
        if type(real) is MethodDescriptorType and real.__objclass__ is np.ndarray:
            return partial(_call_method, real.__name__)
        if library.is_library_function(real):
            self.calls_scipy |= (getattr(real, "__module__", None) or "").startswith("scipy")
            return LibraryFunction(real, self)
        if type(real) is FunctionType and not library.is_from_library(real):
            return PythonFunction(real, self.admit, partial(self._clone, real))
        return Class(real, self) if type(real) in METACLASSES else _Callable(real, self.admit)

    def _clone(self, real: FunctionType) -> Any:
        admit = self.admit
        code = real.__code__ if self.interpreted else self._vetted(real.__code__)
        defaults = real.__defaults__ and tuple(map(admit, real.__defaults__))
        cells = real.__closure__ and tuple(_admit_cell(cell, admit) for cell in real.__closure__)
        clone = FunctionType(code, _Globals(real, self), real.__name__, defaults, cells)
        if real.__kwdefaults__:
            clone.__kwdefaults__ = {key: admit(item) for key, item in real.__kwdefaults__.items()}
        return self.interpreted(clone, real) if self.interpreted else clone

    def _vetted(self, original: CodeType) -> CodeType:
        code, catches, identifies_bools, objection = vet(original, original.co_filename)
        if objection:
            # The interpreter refuses only the lanes that reach the line, and there may be none.
            current_trace().prefer_merging(objection[0])
            refusal = Untraceable(objection[0])
            refusal.places = [(original.co_filename, objection[1])]
            raise refusal
        self.catches |= catches
        if identifies_bools:
            current_trace().note(identity_tests=True)
        return code

    def imported(self, name: str, is_innermost: bool, level: int) -> Any:
        if level or name not in sys.modules:
            raise Untraceable(f"imports {name}; import it before the call")
        module = self.read(self.root, _loaded, name)
        return module if is_innermost else self.read(self.root, _loaded, name.partition(".")[0])


def _has_parameters(real: object) -> bool:
    """Whether it is an annotation that names classes, as `isinstance` can tell."""
    return is_annotation(real) and hasattr(real, "__args__")


def _loaded(root: object, name: str) -> ModuleType:
    return sys.modules[name]


def _call_method(name: str, owner: object, /, *args: object, **kwargs: object) -> Any:
    return getattr(owner, name)(*args, **kwargs)


class _Namespace(Foreign):
    __slots__ = ("__gate__",)  # A dunder name, since `Foreign` sends others to `attribute`.

    def __init__(self, real: object, gate: Gate) -> None:
        super().__init__(real, gate.admit)
        self.__gate__ = gate


def _member(module: ModuleType, name: str) -> Any:
    return vars(module)[name]


class _Module(_Namespace):
    __slots__ = ()

    def attribute(self, name: str) -> Any:
        module = Foreign.real(self)
        if name not in vars(module):
            if module.__name__ not in ("numpy", "scipy"):
                raise Untraceable(f"uses {module.__name__}.{name}, which is not loaded yet")
            return self.__gate__.read(module, getattr, name)  # A lazy submodule.
        return self.__gate__.read(module, _member, name)


class _Callable(Foreign):
    __slots__ = ()

    def __bool__(self, *args: object) -> bool:
        return True


class LibraryFunction(_Namespace, _Callable):
    __slots__ = ()

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return library.call_library(Foreign.real(self), *args, **kwargs)

    def attribute(self, name: str) -> Any:
        real = Foreign.real(self)
        if name == "dtype" and isinstance(real, type):  # Lets NumPy take this for the type itself.
            return np.dtype(real)
        return self.__gate__.read(real, getattr, name)


def _global(func: Any, name: str) -> Any:
    return (func.__globals__ if name in func.__globals__ else func.__builtins__)[name]


class _Globals(dict[str, Any]):
    """The globals of a clone. A name passes the gate when it is first read."""

    def __init__(self, real: FunctionType, gate: Gate) -> None:
        super().__init__(__builtins__={"__import__": partial(_import, gate)})
        self._real, self._gate = real, gate

    def __missing__(self, name: str) -> Any:
        self[name] = admitted = self._gate.read(self._real, _global, name)
        return admitted


def _import(
    gate: Gate,
    name: str,
    scope: object,
    local_scope: object,
    members: Sequence[str] | None,
    level: int,
) -> Any:
    return gate.imported(name, bool(members), level)


class PythonFunction(_Callable):
    """Cloned when it is first called: it may never be, and its closure may hold itself."""

    __slots__ = ("__clone__", "__make_clone__")

    def __init__(self, real: object, admit: Callable[[Any], Any], clone: Callable[[], Any]) -> None:
        super().__init__(real, admit)
        self.__clone__, self.__make_clone__ = None, clone

    @staticmethod
    def clone(func: "PythonFunction") -> Any:
        func.__clone__ = func.__clone__ or func.__make_clone__()
        return func.__clone__

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return PythonFunction.clone(self)(*args, **kwargs)


def _admit_cell(cell: CellType, admit: Callable[[Any], Any]) -> CellType:
    try:
        contents = cell.cell_contents
    except ValueError as error:  # The variable is not bound yet.
        raise_if_from_signal(error)
        return CellType()
    return CellType(admit(contents))


def _inherited(kind: type, key: tuple[str, int]) -> Any:
    """Look a member up along the MRO. `key` is its name, and how many classes to skip."""
    name, skipped = key
    for base in kind.__mro__[skipped:]:
        if name in vars(base):
            return vars(base)[name]
    return MISSING


class Class(_Namespace, _Callable):
    """A class from outside. A plain trace may call only a named tuple's; the interpreter, any."""

    __slots__ = ()

    @staticmethod
    def member(kind: "Class", name: str, skipped: int = 0) -> Any:
        """The real member, or `MISSING`. Only `bind` may hand it to the function."""
        return kind.__gate__.look(Foreign.real(kind), _inherited, (name, skipped))

    def attribute(self, name: str) -> Any:
        return bind(self, None, Class.member(self, name), name)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        real, gate = Foreign.real(self), self.__gate__
        # Its methods would run past the gate, unless the interpreter is there to look them up.
        if is_named_tuple(real) and not gate.look(real, _has_own_members, bool(gate.interpreted)):
            new = gate.look(Class.member(self, "__new__"), getattr, "__func__")
            defaults = tuple(map(gate.admit, new.__defaults__ or ()))
            make = FunctionType(new.__code__, new.__globals__, None, defaults)
            return make(real, *args, **kwargs)
        if not library.is_from_library(real):
            current_trace().prefer_merging("makes an object")
        raise table.not_in_table("calls", real)


def is_named_tuple(kind: type) -> bool:
    return kind.__base__ is tuple and "_field_defaults" in vars(kind)


def _has_own_members(kind: Any, special_only: bool) -> bool:
    """Whether the class of a named tuple has more than `namedtuple` gave it."""
    for name, member in vars(kind).items():
        func = getattr(member, "__func__", member)
        if type(func) is FunctionType:
            is_given = func.__code__.co_filename in _NAMED_TUPLE_FILES or "annotate" in name
        else:
            is_given = name in (*kind._fields, "_fields", "_field_defaults") or (
                name.startswith("__") and not callable(member)
            )
        if not is_given and (name.startswith("__") or not special_only):
            return True
    return False


_NAMED_TUPLE_FILES = ("<string>", namedtuple.__code__.co_filename)


def _class_of(instance: object, key: None) -> type:
    return type(instance)


def _own(instance: object, name: str) -> Any:
    return vars(instance).get(name, MISSING) if type(instance).__dictoffset__ else MISSING


class Object(_Namespace):
    """An instance with ordinary attributes. Its methods and properties are cloned in turn."""

    __slots__ = ()

    @staticmethod
    def kind(instance: "Object") -> Class:
        gate = instance.__gate__
        return Class(gate.look(Foreign.real(instance), _class_of, None), gate)

    @staticmethod
    def has(instance: "Object", name: str) -> bool:
        own = instance.__gate__.look(Foreign.real(instance), _own, name)
        return own is not MISSING or Class.member(Object.kind(instance), name) is not MISSING

    @staticmethod
    def count(instance: "Object", name: str, step: int) -> bool:
        """Note ``instance.name += step``, if that is a count of calls."""
        real, gate = Foreign.real(instance), instance.__gate__
        if gate.counts is None or not gate.look(real, is_countable, name):
            return False
        gate.counts.append(Count(real, name, step))
        return True

    def attribute(self, name: str) -> Any:
        real, gate, kind = Foreign.real(self), self.__gate__, Object.kind(self)
        gate.attributes_read.add(name)
        member = Class.member(kind, name)
        if type(member) is MemberDescriptorType:
            return gate.read(real, getattr, name)
        if not inspect.isdatadescriptor(member):
            if (own := gate.look(real, _own, name)) is not MISSING:
                return gate.admit(own)
        return bind(kind, self, member, name)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return special_method(self, "__call__")(*args, **kwargs)

    def __getitem__(self, key: object) -> Any:
        return special_method(self, "__getitem__")(key)

    def __iter__(self) -> Any:
        return special_method(self, "__iter__")()


def special_method(instance: Object, name: str) -> Any:
    kind = Object.kind(instance)
    method = Class.member(kind, name)
    if type(method) is not FunctionType and not table.has_rule(method):
        raise table.not_in_table("uses", Foreign.real(instance))
    return bind(kind, instance, method, name)


def bind(owner: Class, instance: Any, member: Any, name: str) -> Any:
    """A member of a class, as Python's lookup would hand it out. `instance` may be None."""
    admit, kind = partial(Foreign.admit, owner), type(member)
    if member is MISSING:
        raise Untraceable(f"finds no .{name} in {table.name_of(Foreign.real(owner))}")
    if kind is staticmethod:
        return admit(member.__func__)
    if kind is classmethod:
        return partial(admit(member.__func__), admit(Foreign.real(owner)))
    if kind is partial and sys.version_info < (3, 14):  # From 3.14 it binds like a function.
        return admit(member)
    if instance is not None and kind is property:
        return admit(member.fget)(instance)
    if instance is not None and callable(member) and hasattr(kind, "__get__"):
        if table.has_rule(member):
            return partial(table.apply, member, instance)
        return partial(admit(member), instance)
    if kind is not FunctionType and hasattr(kind, "__get__"):
        raise Untraceable(f"reads the {kind.__name__} {table.name_of(Foreign.real(owner))}.{name}")
    return admit(member)
