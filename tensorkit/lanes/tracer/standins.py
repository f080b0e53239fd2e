"""Stand-ins for what a lane function makes, other than arrays, numbers and plain containers."""

from collections.abc import Sequence
from typing import Any, NoReturn

from tensorkit.lanes.tracer.trace import Untraceable, current_trace


class StandIn:
    """It stands for an object of `real_type`. A use that no subclass allows ends the trace."""

    real_type: type
    holds: Sequence[Any] = ()  # The traced values that it keeps.
    is_constant = False

    def takes(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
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
    __int__ = __float__ = __index__ = __getitem__ = __setitem__ = __contains__ = refuse


def refuse_text() -> NoReturn:
    """Python wants a real string. The interpreter does not, as long as nobody reads it."""
    current_trace().prefer_merging("formats data")
    raise Untraceable("turns data into text")
