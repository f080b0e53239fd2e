"""Whether tracing pays: every choice between the loop and a trace is made here.

It goes by sizes, the function's code and its graph. A clock or the thread count would let the
engine, and so the last bits of a result, differ from run to run. Times are in microseconds.
"""

from dataclasses import dataclass
from functools import partial
from types import FunctionType

from tensorkit._core.caches import SMALL_ENTRIES, cached
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.code_costs import CodeCosts, code_costs, parts_of
from tensorkit.lanes.driver.graph_costs import graph_costs
from tensorkit.lanes.graph.loops import has_loops
from tensorkit.lanes.tracer.recording import Recording
from tensorkit.lanes.tracer.trace import MAX_NODES

_LOOP_LANE = 0.5  # What the loop spends on a lane, beside the call.
_SAVED_ON_ELEMENT = 0.25e-3  # By fusing one pass over a lane.
_RUN, _RUN_OF_LOOPS = 50, 120  # To find a trace and its plan, and start them.
_RESTART = 150  # To gather the lanes that left a trace, or to start another round.
_TRACE, _TRACED_NODE, _TRACED_BYTE = 400, 40, 1e-3  # From a graph: with its plan.
_FIRST_CALL_ALLOWANCE = 700  # What a trace may lose on the first call, for the sake of later ones.
_CODE_IS_READ_BELOW = 2048  # So many lanes repay any trace.
_ENGINE_HANDICAP = 1.25  # It has threads, and the estimate of NumPy's time leaves much out.
_STRIDED_HANDICAP = 4  # NumPy fetches a line of the cache for each element of such a lane.
_SHORT_GRAPH = 512
_REMEMBERED_TRACES = 8
# After tracing has lost some time, the loop runs for this many times as long.
_PATIENCE = 16


@dataclass
class _History:
    """What is known of a function on lanes of one kind. It refers to nothing of the user's."""

    code: CodeCosts | None = None
    break_even: tuple[int, float] = (-1, 0)  # The latest length, and how many such lanes it takes.
    debt: float = 0  # How long the loop is to run before the next trace.
    traces: tuple[object, ...] | None = None  # Those of the last call that made any.


@cached(SMALL_ENTRIES)
def _history(key: tuple[object, ...]) -> _History:
    return _History()


class Estimate:
    """For one call. Rounds tell it of their traces, and it keeps the account."""

    _lane_by_graph = _last_trace = 0.0
    _traces: tuple[object, ...] = ()
    _lanes = _unsettled = 0  # Taken by rounds, and not yet in the balance.
    _balance = 0.0  # What recent rounds have saved, less what their traces took.
    _recurring = 0.0  # The part of all that was spent which the next call would spend too.

    def __init__(self, call: LaneCall) -> None:
        func, length = call.func, 0
        for lanes in call.lanes:
            length = max(length, lanes.shape[-1])
        key: tuple[object, ...] = type(call), call.lanes[0].dtype.char, length.bit_length()
        self._callables: list[object]
        if type(func) is FunctionType and not (func.__closure__ or call.args or call.kwargs):
            self._callables, key = [func], (func.__code__, *key)  # The same, in less time.
        else:
            self._callables, integers = parts_of([func, *call.args, *call.kwargs.values()])
            codes = [x.__code__ if type(x) is FunctionType else id(x) for x in self._callables]
            # An integer may say how long a loop is.
            key = *codes, *key, *map(int.bit_length, integers)
        self._call, self._length, self._history = call, length, _history(key)
        code = self._history.code
        if code and code.counts and type(func) is FunctionType:  # So may a global.
            sizes = [_size_of(func.__globals__.get(name)) for name in code.counts]
            self._history = _history((*key, *sizes))

    @property
    def _code(self) -> CodeCosts:
        if self._history.code is None:
            self._history.code = code_costs(self._callables, self._named_arguments())
        return self._history.code

    def _named_arguments(self) -> dict[str, object]:
        call, func = self._call, self._call.func
        if type(func) is partial:
            return func.keywords | call.kwargs
        names = func.__code__.co_varnames if type(func) is FunctionType else ()
        return dict(zip(names[len(call.lanes) :], call.args, strict=False)) | call.kwargs

    def _lane(self) -> float:
        """What a trace saves on each lane."""
        code, length = self._code, self._length
        by_code = code.of_call(length) + code.passes * length * _SAVED_ON_ELEMENT
        return _LOOP_LANE + max(by_code, self._lane_by_graph)

    def repays_a_trace(self) -> bool:
        if self._call.count >= _CODE_IS_READ_BELOW:
            return True
        length, fewest = self._history.break_even
        if length != self._length:
            run = _RUN_OF_LOOPS if self._code.has_loops else _RUN
            fewest = max(run, self._code.trace - _FIRST_CALL_ALLOWANCE) / self._lane()
            self._history.break_even = self._length, fewest
        return self._call.count > fewest

    def is_in_debt(self) -> bool:
        """Whether tracing an earlier call lost more than looping has made up for, with this one."""
        history = self._history
        if history.debt > 0:
            history.debt -= self._call.count * self._lane()
        return history.debt > 0

    def most_nodes(self) -> int:
        """Few lanes do not repay the unrolling of a long Python loop."""
        if self._call.count >= _CODE_IS_READ_BELOW:
            return MAX_NODES
        affordable = self._call.count * self._lane() / _TRACED_NODE
        return int(min(max(affordable, _SHORT_GRAPH), MAX_NODES))

    def note(self, recording: Recording) -> None:
        """Account for a trace that is about to run."""
        self._last_trace = _TRACE + _TRACED_NODE * len(recording.graph.nodes)
        for constant in recording.constants:
            self._last_trace += _TRACED_BYTE * constant.nbytes
        run = _RESTART if self._traces else _RUN
        # A trace that is used again keeps this object, and one that cannot be has None.
        mark, earlier = recording.settings, self._history.traces
        is_repeat = mark is not None and _holds(self._traces, mark)
        is_kept = mark is not None and (earlier is None or _holds(earlier, mark))
        self._balance -= run if is_repeat else run + self._last_trace
        self._recurring += run if is_repeat or is_kept else run + self._last_trace
        self._traces = (*self._traces[-_REMEMBERED_TRACES:], mark)

    def engine_is_slower(self, recording: Recording) -> bool:
        graph, lanes = recording.graph, self._call.lanes
        costs = graph_costs(graph, len(lanes), len(recording.results), recording.doubt)
        self._lane_by_graph = costs.python + costs.python_steps
        is_strided = abs(lanes[0].strides[-1]) > 8 * lanes[0].itemsize
        handicap = _ENGINE_HANDICAP * (_STRIDED_HANDICAP if is_strided else 1)
        excess = costs.engine / handicap - _LOOP_LANE - costs.python
        return excess > 0 and not has_loops(graph) and excess > self._code.of_call(self._length)

    def repays_retracing(self, traces: float, lanes: int) -> bool:
        return traces * self._last_trace <= lanes * self._lane()

    def note_failure(self) -> None:
        """Account for a trace that came to nothing."""
        spent = max(self._code.trace, self._last_trace)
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

    def end_call(self) -> None:
        self._history.traces = self._traces
        loss = 0.0
        if self._recurring > self._lanes * _LOOP_LANE:  # Else the code need not be read.
            loss = self._recurring - self._lanes * self._lane()
        self._history.debt = _PATIENCE * loss


def _size_of(count: object) -> int | None:
    return count.bit_length() if type(count) is int else None


def _holds(items: tuple[object, ...], wanted: object) -> bool:
    return any(item is wanted for item in items)
