"""The operation table: the rule for each call that a lane function may make, by family.

Rules are written in NumPy too. On traced values, ``np.where(x > 0, x, 0)`` adds its steps to the
graph through the rules of `np.where` and `np.greater`. Importing a family declares its rules.
"""

from tensorkit.lanes.rules import (  # noqa: F401
    bottleneck,
    differentiable,
    numpy,
    pandas,
    powers,
    python,
    scipy,
    shortcuts,
    windows,
)
