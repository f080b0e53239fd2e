"""The gradient rules, in files by family. `registry` says how to write one."""

from tensorkit.autograd.rules import (  # noqa: F401 (importing registers them)
    elementwise,
    images,
    indexing,
    ordering,
    products,
    reductions,
    scans,
)
from tensorkit.autograd.rules.registry import CONSTANT, REFUSED, RULES, Pullback, Rule, find_rule

__all__ = ["CONSTANT", "REFUSED", "RULES", "Pullback", "Rule", "find_rule"]
