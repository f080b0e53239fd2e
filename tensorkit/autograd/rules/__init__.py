"""The gradient rules, in files by family. `registry` says how to write one."""

from tensorkit.autograd.rules import (  # noqa: F401 (importing registers them)
    elementwise,
    images,
    indexing,
    products,
    reductions,
)
from tensorkit.autograd.rules.registry import RULES, Pullback, Pullbacks, Rule, gradient_of

__all__ = ["RULES", "Pullback", "Pullbacks", "Rule", "gradient_of"]
