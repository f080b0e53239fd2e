"""Plans that are made once for each layout of a call's arrays."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tensorkit._core.caches import cached_per_layout
from tensorkit._core.options import current_options
from tensorkit._core.threads import get_num_threads

_P = ParamSpec("_P")
_R = TypeVar("_R")


def per_layout(plan: Callable[_P, _R]) -> Callable[_P, _R]:
    """Cache `plan`, whose first argument is a list of arrays, by how those lie in memory.

    Its result may depend on their types, dtypes, shapes, strides and alignment, on the other
    arguments, the current options and the thread count. It must neither read the arrays nor refer
    to them.
    """
    return cached_per_layout(plan, current_options, get_num_threads)
