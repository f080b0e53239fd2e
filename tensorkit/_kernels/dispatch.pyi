from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from numpy.typing import NDArray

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

class SameView:
    def __init__(self, array: NDArray[Any], view: NDArray[Any]) -> None: ...

def same_views(views: list[SameView], arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]: ...
