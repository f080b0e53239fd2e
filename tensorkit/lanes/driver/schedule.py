"""Which lanes are traced and which are looped over.

Code that was never traced may change what later lanes read. So a round of tracing keeps only the
results before the first lane that it cannot take. The loop calls the function on that lane, and
a new round starts from nothing, seeing whatever that call has done. Rounds also end early so that
what they hold for each lane fits in a fixed amount of memory.
"""

import operator
import warnings
from collections.abc import Iterator

import numpy as np

from tensorkit._core.options import current_options, options
from tensorkit._core.progress import progress_bar
from tensorkit.lanes.driver import loop, workers
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.plan import ENGINES, Plan
from tensorkit.lanes.driver.results import Results
from tensorkit.lanes.driver.rounds import FEWEST_LANES, TRACE_COST, Round
from tensorkit.lanes.driver.styles import Style, count_loops
from tensorkit.lanes.engines.execute import pruned
from tensorkit.lanes.tracer.failures import log_bug
from tensorkit.lanes.tracer.trace import NeedsPython

# A call of the function costs about as much as its arithmetic on this many elements.
_ELEMENTS_PER_CALL = 1024
# A trace of a loop takes as long as Python does for this many iterations, times `FEWEST_LANES`.
_STEPS_PER_CALL = 256
# After a round that did not pay, the loop runs for this many times what the round cost.
_PATIENCE = 16
_NARROWEST_ROUND = 4096

_size = operator.attrgetter("size")


def run(call: LaneCall, results: Results) -> None:
    """Call the function on every lane, by the fastest engine that can take it."""
    settings = current_options()
    if settings.progress:
        with progress_bar(call.count), options(progress=False):
            return run(call, results)
    if _why_not_trace(call, settings.engine):
        results.expect_loop()
        return _loop(call, results, range(call.count))
    bug, forced = "", settings.engine != "auto"
    unchecked = forced
    for round_, looped in _rounds(call, results, dry=False):
        if forced:
            _raise_if_refused(round_)
        writes_a_part = round_.holds_writes and round_.done < call.count
        if writes_a_part and unchecked:  # A later refusal must not leave the arrays half written.
            unchecked = False
            for trial, _ in _rounds(call, results, dry=True):
                _raise_if_refused(trial)
        if looped or (writes_a_part and not forced):
            results.expect_loop()
        round_.commit()
        if looped:
            _loop(call, results, looped)
        bug = bug or round_.bug
    if bug and not call.catches:  # No lane raised, and the function cannot have hidden it.
        log_bug(bug)


def _loop(call: LaneCall, results: Results, numbers: range) -> None:
    engine = workers if len(numbers) > 1 and workers.can_take(call) else loop
    engine.run(call, results, numbers)


def _raise_if_refused(round_: Round) -> None:
    if round_.refusal:
        raise RuntimeError(f"the {round_.engine} engine cannot run this: {round_.reason}")


def explain(call: LaneCall, results: Results) -> Plan:
    lanes = dict.fromkeys(ENGINES, 0)
    if not call.count:
        return Plan("fused", lanes, "")
    if reason := _why_not_trace(call, current_options().engine):
        return Plan("loop", lanes | {"loop": call.count}, reason)
    refused = unfused = program = ""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for round_, looped in _rounds(call, results, dry=True):
            for engine, count in round_.lanes_by_engine():
                lanes[engine] += count
            lanes["loop"] += len(looped)
            refused = refused or round_.reason
            unfused = unfused or round_.unfused
            program = program or (str(pruned(round_.first.graph)[0]) if round_.first else "")
    if lanes["loop"] and not refused:
        refused = "some lanes decide on a value that is within rounding of its threshold"
    if 2 * lanes["loop"] > call.count and current_options().workers == 1:
        refused += "; if it has no effects, tk.options(workers=n) runs it on n processes"
    slowest = max((engine for engine in ENGINES if lanes[engine]), key=ENGINES.index)
    return Plan(slowest, lanes, refused or unfused, program)


def _why_not_trace(call: LaneCall, engine: str) -> str | None:
    if engine == "loop":
        return 'the option engine="loop" is set'
    if engine == "auto" and call.count < FEWEST_LANES and not workers.can_take(call):
        elements = sum(map(_size, call.lanes))
        calls = call.count + elements // _ELEMENTS_PER_CALL
        if loops := count_loops(call.func):  # They are likely to go over the lane, and be nested.
            calls += elements * (elements // call.count if loops > 1 else 1) // _STEPS_PER_CALL
        if calls < FEWEST_LANES:
            return "there are too few lanes to repay a trace"
    return None


def _rounds(call: LaneCall, results: Results, *, dry: bool) -> Iterator[tuple[Round, range]]:
    """Each round when it has run, and the lanes that the loop must take before the next."""
    start, width, pause = 0, call.count, 0
    call.bounded = current_options().engine == "auto"
    call.style = Style.MERGED if count_loops(call.func) else Style.IMPATIENT
    while start < call.count:
        lanes = range(start, min(start + width, call.count))
        round_ = Round(call, results, lanes, dry=dry, may_narrow=True)
        round_.run()
        resume = round_.done
        if round_.refusal is None:
            width = (2 if round_.narrowed else 4) * len(round_.lanes)
        else:
            loss = round_.traces * TRACE_COST - (round_.done - start)
            one_odd_lane = loss <= 0 or (not pause and round_.refusal is NeedsPython)
            pause = 1 if one_odd_lane else max(4 * pause, _PATIENCE * loss)
            if not one_odd_lane and workers.can_take(call):
                pause = call.count
            # Work on lanes past the next odd one is lost, so look only about that far.
            width = max(2 * (round_.done - start), _NARROWEST_ROUND)
            resume = resume + pause if resume + pause + TRACE_COST < call.count else call.count
        yield round_, range(round_.done, resume)
        start = resume
