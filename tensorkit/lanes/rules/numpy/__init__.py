"""Rules for the functions of NumPy."""

from tensorkit.lanes.rules.numpy import (  # noqa: F401
    along_axis,
    contractions,
    convolution,
    counting,
    creation,
    elements,
    elementwise,
    exact_products,
    fitting,
    indexing,
    keywords,
    nans,
    ordering,
    products,
    quantiles,
    ragged,
    reductions,
    series,
    shapes,
)
