"""Objects that the function makes. It may change them, so their contents are in the state."""

import dataclasses
import inspect
from collections import OrderedDict, defaultdict, deque
from functools import cached_property, partial
from types import FunctionType, MemberDescriptorType
from typing import TYPE_CHECKING, Any

from tensorkit.lanes.flow.conversion import contents_of, new_container
from tensorkit.lanes.flow.state import Collection, Instance, Method
from tensorkit.lanes.tracer import table
from tensorkit.lanes.tracer.foreign import PLAIN_LOOKUPS, Foreign
from tensorkit.lanes.tracer.gate import MISSING, Class, Object, bind
from tensorkit.lanes.tracer.library import is_from_library
from tensorkit.lanes.tracer.standins import StandIn
from tensorkit.lanes.tracer.table import Func
from tensorkit.lanes.tracer.trace import Untraceable

if TYPE_CHECKING:
    from tensorkit.lanes.flow.operations import Operations

COLLECTIONS = (OrderedDict, defaultdict, deque)


class Parents(StandIn):
    """What ``super()`` returns in a method of the class `owner`."""

    real_type = super

    def __init__(self, owner: Class, subject: object) -> None:
        self.owner, self.holds = owner, [subject]


class Objects:
    def __init__(self, operations: "Operations") -> None:
        self.do, self.paths = operations, operations.paths

    def new(self, kind: Class, /, *args: object, **kwargs: object) -> Any:
        """``kind(*args, **kwargs)``, for a class that is not a named tuple."""
        real = Foreign.real(kind)
        if real in COLLECTIONS:
            return self._new_collection(real, *args, **kwargs)
        is_plain = (
            Class.member(kind, "__new__") is object.__new__
            and Class.member(kind, "__getattribute__") in PLAIN_LOOKUPS
            and Class.member(kind, "__del__") is MISSING
        )
        if not is_plain or is_from_library(real) or inspect.isabstract(real):
            raise table.not_in_table("calls", real)
        instance = Instance(kind, new_container(self.paths, dict, {}))
        outcome = self.do.call(self._inherited(kind, instance, "__init__", 0), *args, **kwargs)
        if outcome is not None:
            raise Untraceable("returns a value from __init__")
        return instance

    def _new_collection(self, kind: type, /, *args: Any, **kwargs: object) -> Collection:
        setting = None
        if kind is deque:
            items, setting = _deque_arguments(*args, **kwargs)
            made = Collection(kind, self.do.call(list), setting)
            self.do.call(self.do.attribute(made, "extend"), items)
            return made
        if kind is defaultdict and args:
            setting, args = args[0], args[1:]
        return Collection(kind, self.do.call(dict, *args, **kwargs), setting)

    def special(self, instance: Instance, name: str) -> Any:
        """The bound special method, or None if the user's class has none."""
        member = Class.member(instance.kind, name)
        is_users = member is not MISSING and member is not vars(object).get(name)
        return bind(instance.kind, instance, member, name) if is_users else None

    def call_special(
        self, instance: Instance, name: str, /, *args: object, **kwargs: object
    ) -> Any:
        if (method := self.special(instance, name)) is None:
            raise Untraceable(f"needs {instance.real_type.__name__}.{name}")
        return self.do.call(method, *args, **kwargs)

    def has(self, instance: Instance, name: str) -> Any:
        """``hasattr(instance, name)``."""
        member = Class.member(instance.kind, name)
        if member is not MISSING and type(member) is not MemberDescriptorType:
            self.get(instance, name)  # A property may raise.
            return True
        if self.special(instance, "__getattr__"):
            raise Untraceable("asks for an attribute that __getattr__ may supply")
        return self.do.contains(instance.attributes, name)

    def get(self, instance: Instance, name: str) -> Any:
        member = Class.member(instance.kind, name)
        if inspect.isdatadescriptor(member) and type(member) is not MemberDescriptorType:
            return self.bound(instance.kind, instance, member, name)

        def own() -> Any:
            return contents_of(self.paths, instance.attributes).get(name, MISSING)

        def found(value: object) -> Any:
            if value is not MISSING:
                return value
            if type(member) is cached_property:
                value = self.do.call(self.do.gate.read(member, getattr, "func"), instance)
                self.do.set_item(instance.attributes, name, value)
                return value
            return self._inherited(instance.kind, instance, name, 0)

        return self.paths.split(self.paths.for_each_outcome(own), found)

    def set(self, instance: object, name: str, value: object) -> None:
        if type(instance) is not Instance:
            raise Untraceable(f"assigns to the attribute {name}; return the value instead")
        if self.special(instance, "__setattr__"):
            raise Untraceable(f"assigns to .{name} of a class that is frozen or has __setattr__")
        self._store(instance, name, value)

    def _store(self, instance: Instance, name: str, value: object) -> None:
        kind = instance.kind
        member = Class.member(kind, name)
        if type(member) is property:
            self.do.call(Foreign.admit(kind, member.fset), instance, value)
        elif type(member) is MemberDescriptorType or (
            instance.real_type.__dictoffset__ and not inspect.isdatadescriptor(member)
        ):
            self.do.set_item(instance.attributes, name, value)
        else:
            raise Untraceable(f"assigns to .{name}, which is not a plain attribute")

    def from_parents(self, parents: Parents, name: str) -> Any:
        (subject,) = parents.holds
        kind = subject if type(subject) is Class else class_of(subject)
        skipped = Foreign.real(kind).__mro__.index(Foreign.real(parents.owner)) + 1
        return self._inherited(kind, None if subject is kind else subject, name, skipped)

    def _inherited(self, kind: Class, instance: object, name: str, skipped: int) -> Any:
        member = Class.member(kind, name, skipped)
        if name == "__init__" and type(instance) is Instance:
            if member is object.__init__:
                return Method(lambda instance: None, instance)
            if type(member) is FunctionType and member.__code__.co_filename == "<string>":
                return Method(partial(self._fill_fields, member), instance)
        return self.bound(kind, instance, member, name)

    def bound(self, kind: Class, instance: object, member: object, name: str) -> Any:
        if type(member) is property and instance is not None:
            return self.do.call(Foreign.admit(kind, member.fget), instance)
        return bind(kind, instance, member, name)

    def _fill_fields(
        self, init: Func, instance: Instance, /, *args: object, **kwargs: object
    ) -> None:
        """What the ``__init__`` of a dataclass does. It has no source."""
        kind = instance.kind
        owner = next(x for x in instance.real_type.__mro__ if vars(x).get("__init__") is init)
        given = inspect.signature(init).bind(instance, *args, **kwargs).arguments
        fields = dataclasses.fields(owner) if "__dataclass_fields__" in vars(owner) else ()
        parameters = init.__code__.co_argcount + init.__code__.co_kwonlyargcount
        if not fields or parameters != 1 + sum(field.init for field in fields):
            raise Untraceable(f"calls {owner.__name__}, which has an InitVar, or no source")
        frozen = owner.__dataclass_params__.frozen  # type: ignore[attr-defined]
        store = self._store if frozen else self.set
        for field in fields:
            if field.name in given:
                store(instance, field.name, given[field.name])
            elif field.default_factory is not dataclasses.MISSING:
                store(instance, field.name, self.do.call(_default(kind, owner, field, True)))
            elif field.default is not dataclasses.MISSING:
                store(instance, field.name, _default(kind, owner, field, False))
        if "__post_init__" in init.__code__.co_names:
            self.do.call(self.get(instance, "__post_init__"))


def class_of(subject: object) -> Class:
    if type(subject) is Object:
        return Object.kind(subject)
    if type(subject) is not Instance:
        raise Untraceable("uses super() on something other than a plain object")
    return subject.kind


def _default(kind: Class, owner: type, field: dataclasses.Field[Any], is_factory: bool) -> Any:
    key = Foreign.real(kind).__mro__.index(owner), field.name, is_factory
    return kind.__gate__.read(Foreign.real(kind), _default_of, key)


def _default_of(kind: type, key: tuple[int, str, bool]) -> Any:
    position, name, is_factory = key
    field = vars(kind.__mro__[position])["__dataclass_fields__"][name]
    return field.default_factory if is_factory else field.default


def _deque_arguments(iterable: object = (), maxlen: object = None) -> tuple[Any, int | None]:
    if maxlen is not None and (type(maxlen) is not int or maxlen < 0):
        raise Untraceable("gives a deque a `maxlen` that is not a constant")
    return iterable, maxlen
