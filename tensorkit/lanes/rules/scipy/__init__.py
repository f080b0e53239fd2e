"""Rules for the functions of SciPy."""

from tensorkit.lanes.rules.scipy import activations, distances, filters, summaries, trends  # noqa: F401

# isort: split
# Rules for ragged vectors are tried in the order of their declaration, so batched ones come last.
from tensorkit.lanes.rules.numpy import batched, batched_algebra  # noqa: F401
from tensorkit.lanes.rules.scipy import (  # noqa: F401
    batched_signals,
    batched_statistics,
    block_matrices,
    block_statistics,
    curves,
    objects,
    peaks,
)
