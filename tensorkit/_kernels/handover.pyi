from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from numpy.typing import NDArray

_P = ParamSpec("_P")
_R = TypeVar("_R")

class Handover:
    def __init__(
        self,
        prices: Any,
        longest_alike: int,
        account: Callable[[int], list[float]],
        current_options: Callable[[], Any],
    ) -> None: ...
    def prefers_numpy(
        self, a: NDArray[Any], axis: object, may_round: bool, work: float
    ) -> bool: ...

def handing_over(
    func: Callable[_P, _R],
    numpy: Callable[..., Any],
    handover: Handover,
    default_axis: object,
    is_pair: bool,
) -> Callable[_P, _R]: ...
