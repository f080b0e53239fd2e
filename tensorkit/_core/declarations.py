"""One record per operation: all that the rest of tensorkit needs to know about it.

`routing.declare` makes the record. Tensors, Dask, xarray, masked arrays and CuPy read it, so
none of them has a list of operations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias, TypedDict

import numpy as np

Operation: TypeAlias = Callable[..., Any]


class Kind(Enum):
    ELEMENTWISE = auto()
    REDUCTION = auto()  # Its result lacks the axes that it works along.
    SCAN = auto()
    WHOLE_LANE = auto()  # It turns each lane into another, and needs all of the lane at once.
    LANE_FUNCTION = auto()  # It calls a function of the user's on `Pieces` of its arrays.
    PRODUCT = auto()
    CONTRACTION = auto()  # A product over any axes. Dask and CuPy have NumPy's function for it.
    IMAGE = auto()
    PERMUTATION = auto()  # Of the axes.


class Pooled(Enum):
    """Ways to combine the results for the parts of a lane that take more than one ufunc."""

    ITSELF = auto()  # The operation again, on those results.
    MEAN = auto()
    VARIANCE = auto()
    DEVIATION = auto()
    POSITION = auto()


class Returns(Enum):
    ARRAYS = auto()  # One, or a tuple of them.
    LIKE_FIRST_LANE = auto()  # One array, whose dtype is that of the first lane's result.
    NOTHING = auto()  # It writes to its operands.
    PLAN = auto()


class Pieces(Enum):
    """What the user's function is given."""

    LANES = auto()
    WINDOWS = auto()
    GROUPS = auto()
    PATCHES = auto()


class NoGradient(NamedTuple):
    """Why an operation has none. A `constant` one runs on any Tensor; the others raise."""

    reason: str
    constant: bool = False


@dataclass(eq=False)
class Declaration:
    function: Operation
    kind: Kind
    # NumPy's function with the same signature and results. Its rule is also this one's lane form.
    numpy: Operation | None = None
    # How the results for the parts of a lane give the lane's. With None, no lane may be split.
    combine: np.ufunc | Pooled | None = None
    # Why there is no gradient, or else the rule that autograd has attached.
    gradient: NoGradient | object | None = None
    returns: Returns = Returns.ARRAYS
    pieces: Pieces = Pieces.LANES
    # The parameter that it stores its result in.
    writes: str = "out"
    # It takes one axis, never a tuple, and ``axis=None`` stands for the flattened array.
    flattens: bool = False
    # Each operand counts the axis in its own dimensions, before they broadcast.
    own_axes: bool = False
    skips_nan: bool = False
    # NumPy's function that skips NaN, if that is what `numpy` does for a DataArray.
    nan_form: Operation | None = None
    # NumPy would compute with the hidden values of a masked array.
    ignores_masks: bool = False
    # How many of the last dimensions it needs whole, and the result's names for them if new.
    image_rank: int = 0
    image_dims: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def lane_form(self) -> Operation:
        """The function whose rule, in the table of `lanes`, does the work on one lane."""
        return self.numpy or self.function

    def attach_gradient(self, rule: object) -> None:
        if isinstance(self.gradient, NoGradient):
            raise ValueError(f"{self.name} is declared to have no gradient: {self.gradient.reason}")
        self.gradient = rule


class Traits(TypedDict, total=False):
    """The fields of a `Declaration` that are given by keyword."""

    combine: np.ufunc | Pooled
    gradient: NoGradient
    returns: Returns
    pieces: Pieces
    writes: str
    flattens: bool
    own_axes: bool
    skips_nan: bool
    nan_form: Operation
    ignores_masks: bool
    image_rank: int
    image_dims: tuple[str, ...]


declarations: dict[str, Declaration] = {}
