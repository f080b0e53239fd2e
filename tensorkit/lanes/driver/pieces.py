"""Run a function over windows, groups, patches, elements or rows: the *pieces* of some data.

The pieces are numbered in the order of the call that is being replaced. To be traced they are
lanes, of a wrapper around the function. That wrapper would slow the loop, so the pieces that need
Python go to a loop of the caller's own. As in `schedule`, only the results before the first such
piece are kept, and tracing then starts afresh.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit._core.options import current_options, options
from tensorkit._core.progress import advance, current_bar, progress_bar
from tensorkit.lanes.driver import rehearsal, workers
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.estimate import IN_DEBT, Estimate
from tensorkit.lanes.driver.results import Column, PromotedResults, Results, Spec
from tensorkit.lanes.driver.rounds import Round
from tensorkit.lanes.driver.slices import LaneFunction
from tensorkit.lanes.driver.styles import Style
from tensorkit.lanes.rules.numpy.creation import stored
from tensorkit.lanes.rules.python.numbers import item
from tensorkit.lanes.tracer.failures import log_bug
from tensorkit.lanes.tracer.table import rule
from tensorkit.lanes.tracer.trace import NeedsPython, Untraceable
from tensorkit.lanes.tracer.values import Traced, TracedScalar, is_python_number, lift

# A part with few lanes still gets this many traces, since a refusal holds up the other parts.
_SMALL_PART, _TRACES_OF_SMALL_PART = 1024, 8
_PROGRESS_STEPS = 200
_SHARES = 256
_TOO_FEW = "there are too few pieces to repay a trace"

# A trace costs about as much as calling a function of Python's numbers so many times, from C.
ELEMENTS_PER_TRACE = 4096
_LANES_PER_TRACE = 256  # Likewise for a function of a few NumPy operations.


class Part:
    """Some of the pieces, as lanes. `place` gives the number of a lane's piece, and increases.

    With `traced`, that call holds the user's function, and workers cannot use `call`.
    """

    def __init__(
        self,
        call: LaneCall,
        results: Results,
        place: Callable[[int], int] = int,
        traced: LaneCall | None = None,
    ) -> None:
        self.call, self.results, self.place = call, results, place
        self.traced = traced or call
        self.bug = ""
        call.bounded, call.style = current_options().engine == "auto", Style.IMPATIENT

    def trace(self, pieces: range, estimate: Estimate) -> tuple[int, type[Exception] | None]:
        """The first of `pieces` that is in this part and needs Python, and why, or else the end."""
        (start, stop), rehearsed = self._lanes_among(pieces), rehearsal.current.get()
        is_small = self.call.count < _SMALL_PART and self.call.bounded
        while start < stop:
            round_ = Round(
                self.call,
                self.results,
                range(start, stop),
                dry=rehearsed is not None,
                estimate=estimate,
                most_traces=_TRACES_OF_SMALL_PART if is_small else None,
                may_narrow=True,
            )
            round_.run()
            estimate.note_lanes(round_.done - start)
            if rehearsed:
                rehearsed.note(round_)
            elif round_.refusal and round_.engine != "auto":
                raise RuntimeError(f"the {round_.engine} engine cannot run this: {round_.reason}")
            if round_.refusal:
                self.bug = self.bug or round_.bug
                if not round_.done and isinstance(self.results, LateResults):
                    self.results.columns = []  # No lane has shown that their dtypes are needed.
                return self.place(round_.done), round_.refusal
            start = round_.done
        return pieces.stop, None

    def on_workers(self, pieces: range) -> None:
        call, numbers = self.call, range(*self._lanes_among(pieces))
        if not numbers:
            return
        found, index = LateResults(call.lanes[0], len(call.outer)), call.index_of(np.array(numbers))
        workers.run(call, found, numbers)
        values = [column.stacked()[index] for column in found.columns]
        fitted = self.results.accommodate(values, found.is_tuple)
        for column, each in zip(self.results.columns, fitted, strict=True):
            column.stacked()[index] = each

    def _lanes_among(self, pieces: range) -> list[int]:
        lanes = range(self.call.count)
        return [bisect_left(lanes, end, key=self.place) for end in (pieces.start, pieces.stop)]


def repays_trace(count: int, trace_cost: int, extra_cost: int = 0) -> bool:
    """Whether to lay out `count` pieces as lanes, for the estimate to judge the function on them.

    `trace_cost` of them take Python as long as the shortest trace. Large pieces cost Python as much
    as `extra_cost` more of them.
    """
    is_loop = current_options().engine == "loop"
    repays = not is_loop and count + extra_cost >= (1 if _is_asked_for() else 2 * trace_cost)
    if rehearsed := rehearsal.current.get():
        rehearsed.count = count
        if not repays:
            rehearsed.refuse('the option engine="loop" is set' if is_loop else _TOO_FEW)
    return repays


def _is_asked_for() -> bool:
    """Whether to trace at any price. Workers would take far longer to start."""
    return current_options().engine != "auto" or current_options().workers != 1


def refuse_if_forced(why: str) -> None:
    """Call this before leaving to Python what no trace could take."""
    if rehearsed := rehearsal.current.get():
        rehearsed.refuse(f"the function {why}")
    if (engine := current_options().engine) in ("fused", "batched"):
        raise RuntimeError(f"the {engine} engine cannot run this: the function {why}")


def run(
    parts: Sequence[Part], pieces: range, in_python: Callable[[range], None], trace_cost: int
) -> None:
    """Give each piece its result, by a trace or by `in_python`, which takes all if no parts do."""
    if rehearsed := rehearsal.current.get():
        rehearsed.count = len(pieces)
    elif current_options().progress:
        with progress_bar(len(pieces)), options(progress=False):
            return run(parts, pieces, in_python, trace_cost)
    if not parts and rehearsed:
        rehearsed.refuse("every piece is empty")
    if not parts:
        return _loop(in_python, pieces)
    smallest_first = sorted(parts, key=lambda part: part.call.count)  # A refusal wastes less.
    weight = min(_LANES_PER_TRACE / trace_cost, 1)
    estimate = Estimate(smallest_first[-1].traced, len(pieces), weight)
    repays = _is_asked_for() or estimate.repays_a_trace()
    if rehearsed and not repays:
        rehearsed.refuse(_TOO_FEW)
    if not repays or (estimate.is_in_debt() and not rehearsed):
        estimate.end_untraced()
        return _loop(in_python, pieces)
    has_workers = not rehearsed and all(
        part.traced is part.call and workers.can_take(part.call) for part in parts
    )
    start, width, pause = pieces.start, len(pieces), 0
    while start < pieces.stop:
        stop, refusal = min(start + width, pieces.stop), None
        for part in smallest_first:
            stop, why = part.trace(range(start, stop), estimate)
            refusal = why or refusal
        if refusal is None:
            start, width = stop, 4 * width
            continue
        if has_workers:
            for part in parts:
                part.on_workers(range(stop, pieces.stop))
            break
        if stop == pieces.start and not issubclass(refusal, NeedsPython):
            pause = len(pieces)  # The function is at fault, and not this piece.
        elif stop - start >= 2 * len(parts) * trace_cost:
            pause = trace_cost // 4
        else:
            pause = max(8 * pause, trace_cost)
        # Results past a refusal are dropped, so go only about as far as this round got.
        width = max(2 * (stop - start), 16 * trace_cost)
        start = stop + pause if stop + pause + 2 * trace_cost < pieces.stop else pieces.stop
        if rehearsed:
            rehearsed.looped += start - stop
        else:
            _loop(in_python, range(stop, start))
    if rehearsed and estimate.is_in_debt():
        rehearsed.refuse(rehearsed.refused or IN_DEBT)
    if rehearsed:
        rehearsed.end()
    estimate.end_call()
    for part in parts:
        if part.bug and not part.call.catches:
            log_bug(part.bug)


def spread(in_python: Callable[[range], Iterable[Any]], pieces: range) -> Iterable[Any]:
    """``in_python(pieces)``, on any workers, for results that may be any objects."""
    size = len(pieces) // _SHARES + 1
    shares = [pieces[start : start + size] for start in range(0, len(pieces), size)]

    def boxed(number: Array) -> Array:
        box = np.empty((), object)
        box[()] = list(in_python(shares[number[0]]))
        return box

    call = LaneCall(boxed, [np.arange(len(shares))[:, None]], 1)
    if len(shares) < 2 or not workers.can_take(call):
        return in_python(pieces)
    workers.run(call, found := LateResults(call.lanes[0], 1), range(len(shares)))
    return list(chain(*found.columns[0].array))


def _loop(in_python: Callable[[range], None], pieces: range) -> None:
    step = len(pieces) if current_bar() is None else len(pieces) // _PROGRESS_STEPS
    step = max(step, 1)
    for start in range(0, len(pieces), step):
        in_python(some := pieces[start : start + step])
        advance(len(some))


class GivenResults(Results):
    """Results go to `arrays`, whose dtypes the function returns, and whose lanes come first."""

    wanted = "several"

    def __init__(self, arrays: Sequence[Array], outer_ndim: int, is_tuple: bool = False) -> None:
        super().__init__(arrays[0], outer_ndim)
        self.columns = [Column(x, outer_ndim, x.shape[outer_ndim:]) for x in arrays]
        self.is_tuple = is_tuple

    def start(self, specs: Sequence[Spec], is_tuple: bool) -> None:
        pass


class LateResults(PromotedResults):
    """For a part whose first lanes may have gone to Python."""

    def accommodate(self, results: Sequence[Array], is_tuple: bool) -> Sequence[Array]:
        if not self.columns:
            self.start([(values.shape[1:], values.dtype) for values in results], is_tuple)
        return super().accommodate(results, is_tuple)


def cut_short(func: LaneFunction) -> LaneFunction:
    """A wrapper for pieces of many lengths. Its first lane holds the length of the others."""
    return lambda length, *lanes: func(*[lane[: length[0]] for lane in lanes])


def converted(number: Any, *, dtype: str) -> Any:
    """A wrapper's result, as an array of objects would be cast. Lanes that return different types
    of number then need only one trace."""
    return np.array(number, object).astype(dtype)[()]


@rule(converted)
def _converted(number: Any, *, dtype: str) -> TracedScalar:
    if not (is_python_number(number) or isinstance(number, Traced | np.number | np.bool)):
        raise Untraceable("returns something other than a number")
    number = lift(number)
    if number.shape:
        raise Untraceable("returns an array in place of a number")
    if np.dtype(dtype).kind in "iu" and number.dtype != dtype and number.dtype.kind != "c":
        number = item(number)  # Python's numbers raise where they do not fit.
    return TracedScalar(stored(number, np.dtype(dtype)))
