"""Where the last bit of exp, log or tanh can change a comparison, an index or a whole number."""

from dataclasses import replace

import numpy as np

from tensorkit._core.caches import cached
from tensorkit.lanes.engines.instructions import APPROXIMATE, borrow_ufunc, instruction
from tensorkit.lanes.graph.nodes import Graph
from tensorkit.lanes.graph.primitives import UFUNC

_STEPWISE = (np.floor, np.ceil, np.trunc, np.rint, np.sign, np.floor_divide, np.remainder, np.fmod)

_BORROWED_UFUNC = replace(UFUNC, name="borrowed_ufunc")
instruction(_BORROWED_UFUNC)(borrow_ufunc)


@cached()
def deciding_as_numpy(graph: Graph) -> Graph:
    """`graph` with NumPy's own loops there, so that ``int(np.log(x) / np.log(2))`` is NumPy's.

    It must see a graph before it is cut into stages, which compute some values again: in
    ``e == e.max()``, the stage that finds the maximum decides nothing itself.
    """
    nodes = list(graph.nodes)
    deciding: set[int] = set()
    for index, node in reversed(list(enumerate(nodes))):
        ufunc = node.params[0] if node.op is UFUNC else None
        classifies = ufunc in (np.isnan, np.isinf, np.isfinite)
        if not classifies and (index in deciding or node.dtype.kind != "f" or ufunc in _STEPWISE):
            deciding.update(node.args)
        if index in deciding and ufunc in APPROXIMATE:
            nodes[index] = node._replace(op=_BORROWED_UFUNC)
    return Graph(nodes, graph.outputs)
