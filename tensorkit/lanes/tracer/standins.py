"""Stand-ins for what a lane function makes, other than arrays, numbers and plain containers."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tensorkit.lanes.tracer.trace import Untraceable, current_trace


class NoOperators:
    """Refuses every operator by `refuse`, where Python's own error would name our class."""

    __slots__ = ()
    refuse: Callable[..., Any]


def _refuse_operator(self: NoOperators, other: object = None) -> Any:
    # An array's reflected operator may take this object, and so may a list's ``+=``.
    may_take = hasattr(type(other), "__array_ufunc__") or type(other) is list
    return NotImplemented if may_take else type(self).refuse(self)


_BINARY = "add and floordiv lshift matmul mod mul or pow rshift sub truediv xor".split()
_OTHERS = "abs float ge gt int invert le lt neg pos round".split()
for _name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHERS):
    setattr(NoOperators, f"__{_name}__", _refuse_operator)


class StandIn(NoOperators):
    """It stands for an object of `real_type`. A use that no subclass allows ends the trace."""

    real_type: type
    holds: Sequence[Any] = ()  # The traced values that it keeps.
    is_constant = False

    def takes(self, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of a library call that has it among its arguments, or `NotImplemented`."""
        return NotImplemented

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        kind = self.real_type.__name__
        raise Untraceable(f"uses {kind}.{name}, which is not in the operation table")

    def refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise Untraceable(self.refusal())

    def refusal(self) -> str:
        return f"uses a {self.real_type.__name__} in a way that cannot be traced"

    def __repr__(self, *format_spec: str) -> NoReturn:
        refuse_text()

    __str__ = __format__ = __repr__
    __bool__ = __eq__ = __ne__ = __hash__ = __array__ = __len__ = __iter__ = refuse
    __index__ = __getitem__ = __setitem__ = __contains__ = refuse


def refuse_text() -> NoReturn:
    """A plain trace cannot format data. The interpreter can, as long as the text is not read."""
    current_trace().prefer_merging("formats data")
    raise Untraceable("turns data into text")
