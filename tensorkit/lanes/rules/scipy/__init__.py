"""Rules for the functions of SciPy."""

from tensorkit.lanes.rules.scipy import (  # noqa: F401
    activations,
    batched_library,
    distances,
    filters,
    summaries,
    trends,
)
