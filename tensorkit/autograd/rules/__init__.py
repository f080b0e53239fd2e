"""The gradient rules, in files by family. `registry` says how to write one."""

from tensorkit.autograd.rules import (  # noqa: F401 (importing registers them)
    elementwise,
    images,
    indexing,
    products,
    reductions,
)
from tensorkit.autograd.rules.registry import RULES

__all__ = ["RULES"]
