"""Which values of a graph decide a comparison, an order or a whole number.

There a difference in the last bit becomes another answer. So a step that has a fast form and an
exact one takes the exact one, and any other that differs from its library is bounded: see
`tracer/bounds.py`.
"""

import math
import sys
from collections.abc import Iterable, Sequence

import numpy as np

from tensorkit._core.caches import cached
from tensorkit.lanes.graph.loops import has_loops, with_bodies
from tensorkit.lanes.graph.nodes import Graph, Node
from tensorkit.lanes.graph.order_primitives import PARTITION, RANK
from tensorkit.lanes.graph.primitives import CALL, CAST, CORRELATE, UFUNC, is_numpys_correlation

# Our kernels for these are faster than NumPy's loops, and may differ from them in the last bits.
APPROXIMATE = (np.exp, np.log, np.tanh, np.expm1, np.log1p, np.sin, np.cos)

# These give floats, but jump from one value to another.
STEPS = (np.floor, np.ceil, np.trunc, np.rint, np.sign, np.floor_divide, np.heaviside)
SAWS = (np.remainder, np.fmod, np.divmod, np.modf, np.copysign)
_JUMPING = STEPS + SAWS

# Library functions that rank, count or choose among their operands, or jump at the edge of a
# density's support, and yet give floats.
_CHOOSING = frozenset(
    "angle brunnermunzel circmean fligner friedmanchisquare kendalltau kruskal mannwhitneyu "
    "logpdf mode partition pdf rankdata ranksums spearmanr spearmanrho theilslopes tmax tmean tmin "
    "trimboth tsem tstd tvar unwrap wilcoxon".split()
)
# Functions whose domain ends at 1 or at 0, where one bit can turn a number into NaN.
_ENDING_AT_ONE = ("arccos", "arcsin", "arctanh", "arccosh", "acos", "asin", "atanh", "acosh")
_ENDING_AT_ZERO = ("sqrt", "log", "log2", "log10")
# SciPy's ufuncs that are known to be continuous. Any other is assumed to jump.
_SMOOTH_ELSEWHERE = frozenset(
    "betainc chdtrc entr expit fdtrc gammaln kl_div log_expit log_ndtr logit ndtr ndtri rel_entr "
    "stdtr xlog1py xlogy".split()
)
_CLASSIFYING = (np.isnan, np.isinf, np.isfinite)


def decides(nodes: Sequence[Node], node: Node) -> bool:
    """Whether the last bit of an operand can change more than the last bits of this step."""
    if node.op is CALL:
        is_jumping = getattr(node.params, "__self__", None) in _JUMPING
        return is_discrete(node) or node.name in _CHOOSING or is_jumping
    if node.op is UFUNC:
        ufunc, maker = node.params[0], nodes[node.args[0]]
        if ufunc in _JUMPING or may_jump(ufunc) or node.name in _ENDING_AT_ONE:
            return True
        if node.name in _ENDING_AT_ZERO:
            return _is_difference(nodes, node.args[0])
        if node.dtype.kind == "b":
            # ``x - x`` is how a trace tests for infinity, so look at what made `x`.
            if maker.name == "subtract" and len(set(maker.args)) == 1:
                maker = nodes[maker.args[0]]
            has_edges = maker.name in (*_ENDING_AT_ZERO, "divide", "reciprocal")
            return has_edges or not classifies(node)
    return node.dtype.kind not in "fc" or node.op in (PARTITION, RANK)


def _is_difference(nodes: Sequence[Node], index: int) -> bool:
    """Whether a value is a difference, or a sum or multiple of one: it may round across zero."""
    pending, seen = [index], {index}
    while pending:
        node = nodes[pending.pop()]
        if node.name in ("subtract", "negative"):
            return True
        is_square = node.name == "multiply" and node.args[0] == node.args[1]
        if node.name in ("add", "multiply", "divide", CAST.name) and not is_square:
            pending += set(node.args) - seen
            seen.update(node.args)
    return False


def is_discrete(call: Node) -> bool:
    """Whether it calls a method of a discrete distribution."""
    return "discrete" in getattr(call.params, "__qualname__", "")


def may_jump(ufunc: np.ufunc) -> bool:
    """Whether a ufunc may jump at places that we do not know."""
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc:
        return ufunc in (np.frexp, np.arctan2, np.spacing)
    return name not in _SMOOTH_ELSEWHERE and not hasattr(math, name)


def classifies(node: Node) -> bool:
    """Whether a ufunc's step only tests for NaN or infinity."""
    with_itself = node.params[0] in (np.equal, np.not_equal) and node.args[0] == node.args[1]
    return with_itself or node.params[0] in _CLASSIFYING


def deciding(graph: Graph, outputs: Iterable[int] = ()) -> set[int]:
    """The nodes whose last bit matters. `outputs` are those that decide something elsewhere."""
    found, live = set(outputs), graph.ancestors(graph.outputs)
    for index in sorted(live, reverse=True):
        node = graph.nodes[index]
        ends_here = node.op is UFUNC and node.dtype.kind == "b" and not decides(graph.nodes, node)
        if decides(graph.nodes, node) or (index in found and not ends_here):
            found.update(node.args)
    return found


def is_approximate(node: Node) -> bool:
    """Whether we have a faster form of this `UFUNC`, within 3 ulp. SciPy may not be imported."""
    ufunc, detail = node.params
    if ufunc is np.power:
        return bool(detail)
    return ufunc in APPROXIMATE or ufunc is getattr(sys.modules.get("scipy.special"), "erf", None)


def has_exact_form(nodes: Sequence[Node], node: Node) -> bool:
    if node.op is CORRELATE:
        return is_numpys_correlation(node, *(nodes[arg].length for arg in node.args))
    return node.op is CALL or (node.op is UFUNC and is_approximate(node))


@cached()
def exact_where_deciding(graph: Graph, outputs: tuple[int, ...] = ()) -> Graph:
    """`graph` with its deciding steps `exact`, so that ``int(np.log(x) / np.log(2))`` is NumPy's.

    It must see a graph before it is cut into parts, which keep the marks: in ``e == e.max()``, the
    part that finds the maximum decides nothing itself. For `outputs` see `deciding`.
    """
    if has_loops(graph):  # What one iteration hands on may decide something in the next.
        graph = with_bodies(graph, lambda body: exact_where_deciding(body, body.outputs))
        outputs = graph.outputs  # Beside a loop, the fast forms would gain little.
    if not any(has_exact_form(graph.nodes, node) for node in graph.nodes):
        return graph
    nodes = list(graph.nodes)
    for index in deciding(graph, outputs):
        if has_exact_form(nodes, nodes[index]):
            nodes[index] = nodes[index]._replace(exact=True)
    return Graph(nodes, graph.outputs)
