from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")

def door(
    plain: Callable[_P, _R],
    plain_types: set[type],
    route: Callable[[tuple[Any, ...], dict[str, Any]], Any],
) -> Callable[_P, _R]: ...
