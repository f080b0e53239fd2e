"""Whether tracing pays: every choice between the loop and a trace is made here.

A trace may take as long as the loop would, and a little more for the sake of later calls. Each
call of the function adds to that allowance, so one that is called often is traced in the end.

It goes by sizes, the function's code, its graph and the paths of a few lanes. A clock or the thread
count would let the engine, and so the last bits of a result, differ from run to run. Times are in
microseconds.
"""

import math
from dataclasses import dataclass
from functools import partial
from types import FunctionType

import numpy as np

from tensorkit._core.caches import SMALL_ENTRIES, cached
from tensorkit._core.options import current_options
from tensorkit.lanes.driver import skipping
from tensorkit.lanes.driver.call import LaneCall, is_far_strided
from tensorkit.lanes.driver.code_costs import CodeCosts, code_costs, parts_of
from tensorkit.lanes.driver.graph_costs import RUN, GraphCosts, graph_costs
from tensorkit.lanes.driver.reuse import TRACES_PER_KEY
from tensorkit.lanes.driver.slices import unwrapped
from tensorkit.lanes.graph.loops import has_loops
from tensorkit.lanes.tracer.recording import Recording
from tensorkit.lanes.tracer.trace import MAX_NODES

_LOOP_LANE = 0.5  # What the loop spends on a lane, beside the call.
_SAVED_ON_ELEMENT = 0.1e-3  # By fusing one pass over a lane.
_RUN_OF_LOOPS = 120  # As `RUN`, for a trace that has loops.
_RESTART = 150  # To gather the lanes that left a trace, or to start another round.
# To make a trace and its plan: for any, for each byte of its constants, and for each of its nodes.
_TRACE, _TRACED_BYTE, _PLAIN_NODE, _MERGED_NODE = 400, 1e-3, 40, 100
_FIRST_CALL_ALLOWANCE = 700  # What a trace may lose on the first call.
_SHARE_AT_RISK = 0.1  # Of the loop's time, for a trace that is unlikely to end in time.
_OVERRUN = 2  # The trace of a loop may well take this many times what its code suggests.
_MANY_LANES = 2048  # To run any step on so many lanes takes the loop longer than to trace it.
_ENGINE_HANDICAP = 1.25  # Divides the engine's time, since it has threads.
_STRIDED_HANDICAP = 4  # Likewise, where NumPy fetches a line of the cache for each element.
_PROBED_RUN, _PROBED_LANES = 2000, 8  # Before a run this long, the paths of so many are looked at.
_WASTE = 3  # They must show it this many times slower than the loop, since they are so few.
_REMEMBERED_TRACES = 8
_MOST_MISSES = 2  # After so many, the lengths or what the function reads seem to change every time.
# After tracing has lost some time, the loop runs for this many times as long.
_PATIENCE = 16

IN_DEBT = "tracing it took longer than the loop on an earlier call"


@dataclass
class _History:
    """What is known of a function on lanes of one kind. It refers to nothing of the user's."""

    code: CodeCosts | None = None
    length: int = -1  # Of the latest lanes...
    lane: float = 0  # ...and what the code says that a trace saves on each.
    lanes: int = 0  # Of all the calls with that length.
    debt: float = 0  # How many lanes the loop is to take before the next trace...
    debtor: int = 0  # ...and how many the call had that lost that time.
    misses: int = 0  # How many calls in a row have found no kept trace that they could use.
    sufficient: object = None  # The mark of a trace that was all that the last call needed...
    fewest: float = 0  # ...and how many lanes it is good for.


@cached(SMALL_ENTRIES)
def _history(key: tuple[object, ...]) -> _History:
    return _History()


class Estimate:
    """For one call. Rounds tell it of their traces, and it keeps the account.

    A trace's *mark* is its `settings`: the same object whenever it is used again, or None if it
    cannot be. For windows, groups and other pieces, `count` is their number, and `weight` is what
    Python spends on one, as a share of what it spends on a lane.
    """

    _lane_by_graph = _last_trace = 0.0
    _fewest = 0.0  # The lanes that surely repay the start of the last trace.
    _dearest_lane = math.inf
    _traces: tuple[object, ...] = ()  # The marks of the latest.
    _has_missed = False
    _lanes = _unsettled = 0  # Taken by rounds, and not yet in the balance.
    _balance = 0.0  # What recent rounds have saved, less what their traces took.
    _recurring = 0.0  # The part of all that was spent which the next call would spend too.

    def __init__(self, call: LaneCall, count: int = 0, weight: float = 1) -> None:
        func, length = unwrapped(call.func)[0], 0
        for lanes in call.lanes:
            if lanes.shape[-1] > length:
                length = lanes.shape[-1]
        key: tuple[object, ...] = type(call), call.lanes[0].dtype.char, length.bit_length()
        if type(func) is FunctionType and not (func.__closure__ or call.args or call.kwargs):
            key = func.__code__, key  # The usual case has no parts to look through.
        else:
            key = key, parts_of([func, *call.args, *call.kwargs.values()])[1]
        self._call, self._func, self._length, self._history = call, func, length, _history(key)
        self._count, self._weight = count or call.count, weight
        code = self._history.code
        if code and code.counts and type(func) is FunctionType:  # A global may bound a loop.
            sizes = [_size_of(func.__globals__.get(name)) for name in code.counts]
            self._history = _history((*key, *sizes))

    @property
    def _code(self) -> CodeCosts:
        if self._history.code is None:
            call = self._call
            callables = parts_of([self._func, *call.args, *call.kwargs.values()])[0]
            self._history.code = code_costs(callables, self._named_arguments())
        return self._history.code

    def _named_arguments(self) -> dict[str, object]:
        call, func = self._call, self._func
        if type(func) is partial:
            return func.keywords | call.kwargs
        names = func.__code__.co_varnames if type(func) is FunctionType else ()
        return dict(zip(names[len(call.lanes) :], call.args, strict=False)) | call.kwargs

    def _lane_by_code(self) -> float:
        history, length = self._history, self._length
        if history.length != length:
            code = self._code
            history.lane = code.of_call(length) + code.passes * length * _SAVED_ON_ELEMENT
            history.length, history.lanes = length, 0
        return history.lane

    def _lane(self) -> float:
        """What a trace saves on each lane."""
        saved = min(max(self._lane_by_code(), self._lane_by_graph), self._dearest_lane)
        return self._weight * (_LOOP_LANE + saved)

    def _funds(self) -> float:
        return _FIRST_CALL_ALLOWANCE + (self._count + self._history.lanes) * self._lane()

    def repays_a_trace(self) -> bool:
        count = self._count * self._weight
        if count >= _MANY_LANES:
            return True
        saved = count * (_LOOP_LANE + self._lane_by_code())
        if saved <= RUN or (saved <= _RUN_OF_LOOPS and self._code.has_loops):
            return False
        return self._code.trace * (_OVERRUN if self._code.has_loops else 1) <= self._funds()

    def is_in_debt(self) -> bool:
        """Whether tracing an earlier call lost more than looping makes up for, with this one."""
        history = self._history  # What failed for want of lanes may well succeed with far more.
        is_owed = self._count < min(history.debt, 4 * history.debtor)
        return is_owed and current_options().engine == "auto"

    def most_nodes(self) -> int:
        """How long a trace may grow. Few lanes do not repay the unrolling of a long loop."""
        if current_options().engine != "auto" or _has_workers():
            return MAX_NODES
        has_many = self._count * self._weight >= _MANY_LANES
        funds = self._funds()
        if self._code.steps(self._length) > (MAX_NODES if has_many else _nodes_for(funds)):
            funds *= _SHARE_AT_RISK  # It can end in time only if no loop has to be unrolled.
        elif has_many:
            return MAX_NODES
        return _nodes_for(max(funds, _OVERRUN * self._code.trace))

    @property
    def sufficient(self) -> object:
        """The mark of a trace that took every lane of the last call, and met nothing odd."""
        return self._history.sufficient if self._count >= self._history.fewest else None

    def note(self, recording: Recording, is_new: bool) -> None:
        """Account for a trace that is about to run."""
        each = _MERGED_NODE if recording.merging else _PLAIN_NODE
        self._last_trace = _TRACE + each * len(recording.graph.nodes)
        for constant in recording.constants:
            self._last_trace += _TRACED_BYTE * constant.nbytes
        run = _RESTART if self._traces else RUN
        mark = recording.settings
        is_repeat = mark is not None and _holds(self._traces, mark)
        will_miss = is_new and (mark is None or self._history.misses >= _MOST_MISSES)
        self._balance -= run if is_repeat else run + self._last_trace
        self._recurring += run + self._last_trace if will_miss else run
        self._has_missed |= is_new
        self._traces = (*self._traces[-_REMEMBERED_TRACES:], mark)

    def engine_is_slower(self, recording: Recording) -> bool:
        graph, lanes = recording.graph, self._call.lanes
        costs = graph_costs(graph, len(lanes), len(recording.results), recording.doubt)
        self._lane_by_graph = costs.python + costs.python_steps
        handicap = _ENGINE_HANDICAP * (_STRIDED_HANDICAP if is_far_strided(lanes[0]) else 1)
        if self._python_skips_most(recording, costs, costs.engine / handicap):
            return True
        saved = _LOOP_LANE + costs.python - costs.engine / handicap
        start = 0 if _has_workers() else costs.start
        if has_loops(graph) or self._count * saved > start:
            self._fewest = costs.start / saved if saved > 0 else 0
            return False
        saved += self._code.of_call(self._length)  # Only now need the code be read.
        self._fewest = start / saved if saved > 0 else math.inf
        return self._count < self._fewest

    def _python_skips_most(self, recording: Recording, costs: GraphCosts, engine: float) -> bool:
        graph, count = recording.graph, self._call.count
        is_dear = count * engine > _PROBED_RUN and engine > _WASTE * _LOOP_LANE
        if not is_dear or has_loops(graph) or not skipping.switches(graph).outputs:
            return False
        apart = max(math.ceil(count / _PROBED_LANES), _PROBED_LANES)
        lanes = self._call.lanes_at(np.arange(0, count, apart))
        needed, filled = skipping.shares(graph, lanes, recording.constants)
        python = _LOOP_LANE + (needed * (costs.starts + filled * costs.elements)).sum()
        return bool(engine > _WASTE * python)

    def distrust_code(self, recording: Recording) -> None:
        """Before a second trace, go by the first: the code may have many steps that never run."""
        if self._count * self._weight >= _MANY_LANES and self._code.has_loops:
            return  # The first lane may have returned before the loop, as one of only NaN does.
        if self._lane_by_graph:
            repeats = math.sqrt(self._length + 1) if has_loops(recording.graph) else 1
            self._dearest_lane = 2 * repeats * self._lane_by_graph

    def repays_retracing(self, done: int, to_come: float, lanes: int) -> bool:
        """Whether `lanes` repay the traces `to_come`, after those that are `done`."""
        can_keep = done + to_come <= TRACES_PER_KEY and not _holds(self._traces, None)
        earlier = self._history.lanes if can_keep else 0
        return to_come * self._last_trace <= (lanes + earlier) * self._lane()

    def note_failure(self, nodes: int) -> None:
        """Account for traces that came to nothing, after so many nodes."""
        spent = max(self._code.trace, self._last_trace, _TRACE + _MERGED_NODE * nodes)
        self._balance -= spent
        self._recurring += spent

    def note_lanes(self, count: int) -> None:
        """Account for lanes that a round has taken."""
        self._lanes += count
        self._unsettled += count

    def pause(self) -> int:
        """For how many lanes the loop is to run after a refusal, to make up for any loss."""
        balance = self._balance + self._unsettled * self._lane()
        self._balance, self._unsettled = min(max(balance, 0), _PATIENCE * _RESTART), 0
        return max(int(-_PATIENCE * balance / self._lane()), 0)

    def repays_a_restart(self, lanes: int) -> bool:
        return lanes * self._lane() > _RESTART

    def end_untraced(self) -> None:
        """Account for a call that needed no round."""
        self._history.lanes += self._count
        self._history.debt -= self._count

    def end_call(self, sufficient: Recording | None = None) -> None:
        """Account for a call that had rounds. For the argument, see `Round.sufficient`."""
        if current_options().engine != "auto":
            return
        history = self._history
        history.lanes += self._count
        history.misses = history.misses + 1 if self._has_missed else 0
        history.debt, history.debtor = 0, self._count
        if self._recurring > self._lanes * self._weight * _LOOP_LANE:  # Else no code need be read.
            if self._lane_by_graph and not self._lanes:  # Only the code says that lanes are dear.
                self._dearest_lane = min(self._dearest_lane, 2 * self._lane_by_graph)
            history.debt = _PATIENCE * (self._recurring / self._lane() - self._lanes)
        history.sufficient, history.fewest = sufficient and sufficient.settings, self._fewest


def _has_workers() -> bool:
    """If so, the loop would start them, which takes far longer than any trace."""
    return current_options().workers != 1


def _nodes_for(time: float) -> int:
    return int(min(time / _MERGED_NODE, MAX_NODES))


def _size_of(count: object) -> int | None:
    return count.bit_length() if type(count) is int else None


def _holds(items: tuple[object, ...], wanted: object) -> bool:
    return any(item is wanted for item in items)
