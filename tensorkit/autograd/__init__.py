"""Tensors, their creation, and reverse-mode differentiation.

Each module imports only from those before it:

layout     aligned and padded arrays, and the parallel fill
storage    noticing that a value kept for a gradient has been overwritten
tape       the graph, and the backward pass over it
variable   an array with its place in the graph; `record` adds a node
rules/     one gradient rule per operation, on plain arrays
dispatch   running an operation on Tensors: unwrap, call, wrap, record
composed   NumPy's functions of lists of arrays, in terms of others
lane_gradients/
           `apply_along_axis` and `map_lanes`
protocols  where NumPy's ufuncs and functions go
tensors    the Tensor class
conversion, creation, sampling
           the functions that make Tensors: of given values, of a shape, and at random
"""

from tensorkit._core.front_door import register_handler
from tensorkit.autograd.conversion import asarray, from_dlpack, tensor
from tensorkit.autograd.creation import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from tensorkit.autograd.sampling import rand, randn
from tensorkit.autograd.tape import no_grad
from tensorkit.autograd.tensors import Tensor, transpose

__all__ = [
    "Tensor",
    "arange",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "linspace",
    "no_grad",
    "ones",
    "ones_like",
    "rand",
    "randn",
    "tensor",
    "transpose",
    "zeros",
    "zeros_like",
]

for _name in __all__:
    globals()[_name].__module__ = "tensorkit"  # Pickles name them so, wherever they are defined.

register_handler("tensorkit.Tensor", "tensorkit.autograd.protocols:handle_operation", priority=10)
