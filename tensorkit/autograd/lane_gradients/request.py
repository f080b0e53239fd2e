"""A call of `apply_along_axis` or `map_lanes` on Tensors, and its results."""

from typing import Any

from tensorkit._core.arrays import Array, as_array, has_kernel
from tensorkit._core.declarations import Operation, Returns, declarations
from tensorkit._core.routing import bind
from tensorkit.autograd.lane_gradients.captures import tensors_reached
from tensorkit.autograd.rules.registry import Keywords
from tensorkit.autograd.tape import is_recording
from tensorkit.autograd.variable import Variable
from tensorkit.lanes.driver.results import FirstLaneResults, PromotedResults, Results
from tensorkit.ops.apply import broadcast_operands


def needs_gradient(value: object) -> bool:
    return isinstance(value, Variable) and value.requires_grad and is_recording()


class Request:
    """The arguments of either operation, in one form.

    `tensors` are those among the operands and those that the function can reach. After `broadcast`,
    `arrays` are the `operands` at one shape, and `axis` is not negative.
    """

    def __init__(self, operation: Operation, args: tuple[object, ...], kwargs: Keywords) -> None:
        given = bind(operation, args, kwargs).arguments
        self.name = operation.__name__
        self.is_numpys = declarations[self.name].returns is Returns.LIKE_FIRST_LANE
        self.func = next(iter(given.values()))
        self.operands = [given["arr"]] if self.is_numpys else given["arrays"]
        self.args, self.kwargs = given.get("args", ()), given.get("kwargs", {})
        self.axis, self.out = given["axis"], given.get("out")
        self.reached = tensors_reached(self.args, self.kwargs, self.func)
        self.tensors = [x for x in (*self.operands, *self.reached) if isinstance(x, Variable)]
        self.wanted = [i for i, operand in enumerate(self.operands) if needs_gradient(operand)]
        self.unbroadcast: list[Array] = []
        self.arrays: list[Array] = []

    def broadcast(self) -> None:
        arrays = [x._array if isinstance(x, Variable) else as_array(x) for x in self.operands]
        self.unbroadcast = arrays
        self.arrays, self.axis = broadcast_operands(arrays, self.axis)

    def new_results(self) -> Results:
        return (FirstLaneResults if self.is_numpys else PromotedResults)(self.arrays[0], self.axis)

    def wrap(self, results: Results, *, recorded: bool) -> tuple[list[Any], object]:
        """The results as Tensors where they can be: in a list, and as the caller gets them."""
        arrays = [column.array for column in results.columns]
        if recorded and not all(map(has_kernel, arrays)):
            dtypes = ", ".join(str(array.dtype) for array in arrays)
            raise TypeError(f"{self.name} has no gradient for results of dtype {dtypes}")
        wrapped = [self.tensors[0]._wrap(x) if has_kernel(x) else x for x in arrays]
        return wrapped, tuple(wrapped) if results.is_tuple else wrapped[0]
