"""Lanes whose results are in doubt over rounding, though their path through the function is not.

The trace has shown that path to have no effects. So the function can be called on them at once, out
of turn, and the other lanes keep their results.
"""

from collections.abc import Sequence

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.caches import cached
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.graph.nodes import Graph


@cached()
def with_output(graph: Graph, index: int) -> Graph:
    return Graph(graph.nodes, (*graph.outputs, index))


def mend(
    call: LaneCall, numbers: Array, outs: Sequence[Array], in_doubt: Array, is_tuple: bool
) -> None:
    """Call the function on the lanes `numbers`, for the rows of `outs` that are `in_doubt`."""
    columns: list[list[Array]] = [[] for _ in outs]
    with np.errstate(all="ignore"):  # The engine has met the same errors.
        for number in numbers.tolist():
            # Not copies: the order in which NumPy adds depends on the strides.
            lanes = [each[call.index_of(number)] for each in call.lanes]
            returned = call.func(*lanes, *call.args, **call.kwargs)
            for column, item in zip(columns, returned if is_tuple else [returned], strict=False):
                column.append(np.asarray(item))
    for out, column in zip(outs, columns, strict=True):
        out[in_doubt] = np.reshape(column, (len(column), out.shape[-1]))
