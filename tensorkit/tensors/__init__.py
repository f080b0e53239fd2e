"""The Tensor class, and the functions that make Tensors.

composed      some of NumPy's functions, in terms of others
protocols     where NumPy's ufuncs and functions go
tensor_class  the class itself
conversion, creation, sampling
              Tensors of given values, of a shape, and at random
"""

from tensorkit._core.routing import register_handler
from tensorkit.autograd.tape import no_grad
from tensorkit.ops.transpose import transpose
from tensorkit.tensors.conversion import asarray, from_dlpack, tensor
from tensorkit.tensors.creation import (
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
from tensorkit.tensors.sampling import rand, randn
from tensorkit.tensors.tensor_class import Tensor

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

register_handler("tensorkit.Tensor", "tensorkit.tensors.protocols:handle_operation", priority=10)
