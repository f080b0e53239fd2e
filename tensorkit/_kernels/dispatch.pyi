from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")

def dispatcher(
    plain: Callable[_P, _R],
    plain_types: set[type],
    route: Callable[[tuple[Any, ...], dict[str, Any]], Any],
    small: Callable[..., Any] | None,
    few: int,
    current_options: Callable[[], Any],
) -> Callable[_P, _R]: ...
def cached_by_layout(
    plan: Callable[_P, _R],
    entries: int,
    settings: tuple[Callable[[], object], ...],
) -> tuple[Callable[_P, _R], Callable[[], None]]: ...
