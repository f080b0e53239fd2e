"""Find the runs of instructions that can go as one chain, and write the links of each.

See _simd/lanes/chains.h. The instructions stay in the program: the machine falls back on them for a
tile that does not suit a chain, and to learn which of them met a floating-point error.
"""

from collections.abc import Iterator, Sequence

from tensorkit._kernels.lanes import chain_limits, link_homes, link_kinds
from tensorkit.lanes.engines.assembler import Buffer, Chain, Link, RoutineCall

# The link for each operation whose second operand is the one in registers, if that matters.
_REVERSED = {
    "subtract": "subtract_from",
    "divide": "divide_into",
    "maximum": "maximum_after",
    "minimum": "minimum_after",
    "less": "greater",
    "less_equal": "greater_equal",
}
# How the names of kernels end, for the operations that are not on floats.
_CODES = {
    "where": ("4", "8"),
    **dict.fromkeys(["logical_and", "logical_or", "logical_not"], ("b8",)),
}
_SUMS = frozenset(["sum", "nansum", "dot", "sum_deviations", "sum_distances"])
_MOST_FETCHED = 4  # As in chains.c.
_IN_VIEW, _IN_PIECE, _PAST_CACHE = link_homes["view"], link_homes["piece"], link_homes["past cache"]


def find_chains(calls: Sequence[RoutineCall], across: bool, past_cache: bool) -> list[Chain]:
    """With `past_cache`, outputs that no call reads are stored so as not to pass through it."""
    last_use = {x.buffer: position for position, call in enumerate(calls) for x in call.places}
    stored: set[Buffer] = set()  # Flags that are needed as bytes, and so are made in no chain.
    while True:
        runs = list(_runs(calls, across, stored))
        made = ((calls[position].places[0].buffer, run) for run in runs for position in run)
        escaping = {x for x, run in made if x.itemsize == 1 and _outlives(x, run, last_use)}
        if escaping <= stored:
            break
        stored |= escaping
    read = {x.buffer for call in calls for x in call.places[1:]}
    uncached = {x for x in last_use if past_cache and x.operand >= 0 and x not in read}

    def gains(run: range) -> bool:
        if not any(calls[position].routine.elementwise for position in run):
            return False
        if len(run) > 1:
            return True
        # One call is a chain only to store past the cache. Along lanes it is faster in place on an
        # earlier result, and the only call of a program may be an update in place.
        result, *operands = calls[run.start].places
        reads_arrays = all(x.buffer.operand >= 0 for x in operands if x.length > 1)
        return result.buffer in uncached and len(calls) > 1 and (across or reads_arrays)

    return [_linked(calls, run, across, last_use, uncached) for run in runs if gains(run)]


def _outlives(buffer: Buffer, run: range, last_use: dict[Buffer, int]) -> bool:
    return buffer.operand >= 0 or last_use[buffer] >= run.stop


def _operation(call: RoutineCall) -> str | None:
    """The name of its kernel, less the dtype, if that is one that chains have."""
    name, _, code = call.routine.name.rpartition("_")
    return name if code in _CODES.get(name, ("f32", "f64")) else None


def _kind(call: RoutineCall, across: bool) -> tuple[int, int] | None:
    """The length and item size of the chains that `call` can be in, if any."""
    name, result = _operation(call), call.places[0]
    if name in _SUMS:
        terms = call.places[1]
        return (terms.length, terms.buffer.itemsize) if result.length == 1 else None
    vectors = [x for x in call.places if x.length > 1]
    is_dense = all(x.buffer.across == across and (across or x.step in (0, 1)) for x in vectors)
    if name in link_kinds and result.length > 1 and result.is_whole and is_dense:
        return result.length, max(call.routine.itemsizes)
    return None


def _runs(calls: Sequence[RoutineCall], across: bool, stored: set[Buffer]) -> Iterator[range]:
    """Neighbouring calls that could be a chain. No run makes a flag that is `stored`."""
    start, kind = 0, None
    made: dict[Buffer, bool] = {}  # In this run, and whether as a sum.
    for position, call in enumerate(calls):
        is_sum, own = _operation(call) in _SUMS, _kind(call, across)
        result, *operands = (x.buffer for x in call.places)
        if own and kind and own == (kind[0], 1):  # Flags are as wide as the floats around them.
            own = kind
        # A sum is ready only at the end, and a link has only the elements of its own block.
        is_early = any(made[x.buffer] or not x.is_whole for x in call.places if x.buffer in made)
        is_full = list(made.values()).count(is_sum) == chain_limits["sums" if is_sum else "spills"]
        goes_on = own == kind and not (is_early or is_full)
        flags = [x for x in operands if x.itemsize == 1]
        if result in stored or not all(goes_on and x in made for x in flags):
            own = None
        if own is None or not goes_on:
            if kind:
                yield range(start, position)
            start, kind, made = position, own, {}
        made[result] = is_sum
    if kind:
        yield range(start, len(calls))


def _linked(
    calls: Sequence[RoutineCall],
    run: range,
    across: bool,
    last_use: dict[Buffer, int],
    uncached: set[Buffer],
) -> Chain:
    sums = [position for position in run if _operation(calls[position]) in _SUMS]
    maps = [position for position in run if position not in sums]
    summed = {x.buffer for position in sums for x in calls[position].places}
    links: list[Link] = []
    homes: dict[Buffer, int] = {}

    def add(kind: str, position: int, view: int) -> None:
        home = homes.get(calls[position].places[view].buffer, _IN_VIEW)
        links.append(Link(link_kinds[kind], home, position, view))

    for position, view in _worth_fetching(calls, maps, across):
        if calls[position].places[view].buffer not in uncached:
            add("fetch", position, view)
    held = None  # The buffer whose block is in registers.
    for number, position in enumerate(maps):
        result, *operands = (x.buffer for x in calls[position].places)
        name = str(_operation(calls[position]))
        first = 1 if name == "where" else 0  # The flags of a choice are read from their spill.
        if held not in operands[first:]:
            add("load", position, 1 + first)
        if name == "where":
            add("flags", position, 1)
            if operands[2] is held:
                add("where_not", position, 2)
            else:
                add("where", position, 3)
        elif len(operands) == 1 or _is_square(calls[position]):
            kind = link_kinds[name if len(operands) == 1 else "square"]
            links.append(Link(kind, 0, position, 0))  # It has no operand, so any spill will do.
        elif operands[1] is held:
            add(_REVERSED.get(name, name), position, 1)
        else:
            add(name, position, 2)
        held = result
        if _outlives(result, run, last_use):
            homes[result] = _PAST_CACHE if result in uncached else _IN_VIEW
        elif result in summed:
            homes[result] = _IN_PIECE
        elif _is_read_again(result, [calls[later] for later in maps[number + 1 :]]):
            homes[result] = number
        if result in homes:
            add("store", position, 0)
    for position in sums:
        for view in range(len(calls[position].places)):
            add("terms" if view else "sum", position, view)

    unstored = {calls[position].places[0].buffer for position in maps}
    unstored -= {buffer for buffer, home in homes.items() if home < 0}
    used = {x.buffer for position in run for x in calls[position].places}
    return Chain(run, across, links, used - unstored, unstored)


def _worth_fetching(
    calls: Sequence[RoutineCall], positions: Sequence[int], across: bool
) -> list[tuple[int, int]]:
    """A call and a view for each array that the chain should ask memory for while it computes.

    Along lanes, the CPU already sees to results, and to the next chunk of a streamed lane.
    """
    arrays = {
        x.buffer: (position, view)
        for position in positions
        for view, x in enumerate(calls[position].places)
        if x.buffer.operand >= 0 and x.length > 1 and (across or (view and not x.buffer.chunking))
    }
    return list(arrays.values())[:_MOST_FETCHED]


def _is_square(call: RoutineCall) -> bool:
    return _operation(call) == "multiply" and call.places[1] == call.places[2]


def _is_read_again(buffer: Buffer, later: Sequence[RoutineCall]) -> bool:
    """Whether the `later` calls need more of `buffer` than the first finds in registers."""
    reads = [[x.buffer for x in call.places].count(buffer) for call in later]
    is_choice = reads[:1] == [1] and buffer.itemsize == 1 and _operation(later[0]) == "where"
    return is_choice or any(reads[1:]) or (reads[:1] == [2] and not _is_square(later[0]))
