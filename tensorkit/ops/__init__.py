"""The public array functions, one declaration each. Arrays in, arrays out."""

from functools import partial

from tensorkit._core.declarations import declarations
from tensorkit.lanes.tracer import table


def register_lane_forms() -> None:
    """Have each operation that stands for one of NumPy's be traced by the rule for that one."""
    for declared in declarations.values():
        if declared.numpy:
            table.rule(f"tensorkit:{declared.name}", last=True)(
                partial(table.apply, declared.numpy)
            )
