"""Which lanes are traced and which are looped over.

Code that was never traced may change what later lanes read. So a round of tracing keeps only the
results before the first lane that it cannot take. The loop calls the function on that lane, and
a new round starts from nothing, seeing whatever that call has done. Rounds also end early so that
what they hold for each lane fits in a fixed amount of memory.
"""

from collections.abc import Iterator

import numpy as np

from tensorkit._core.options import Options, current_options, options
from tensorkit._core.progress import progress_bar
from tensorkit._core.warning_filters import filtering
from tensorkit.lanes.driver import loop, repeat, workers
from tensorkit.lanes.driver.call import LaneCall
from tensorkit.lanes.driver.estimate import IN_DEBT, Estimate
from tensorkit.lanes.driver.results import Results
from tensorkit.lanes.driver.rounds import Round
from tensorkit.lanes.driver.styles import Style
from tensorkit.lanes.engines.execute import pruned
from tensorkit.lanes.plan import ENGINES, Plan
from tensorkit.lanes.tracer.failures import log_bug
from tensorkit.lanes.tracer.trace import NeedsPython

_NARROWEST_ROUND = 4096


def run(call: LaneCall, results: Results) -> None:
    """Call the function on every lane, by the fastest engine that can take it."""
    settings = current_options()
    if settings.progress:
        with progress_bar(call.count), options(progress=False):
            return run(call, results)
    estimate, forced = Estimate(call), settings.engine != "auto"
    if _why_not_trace(call, estimate, settings) or estimate.is_in_debt():
        estimate.end_untraced()
        results.expect_loop()
        return _loop(call, results, range(call.count))
    call.adds_counts = True
    if not forced and estimate.sufficient and repeat.run(call, results, estimate.sufficient):
        return estimate.end_untraced()
    bug, unchecked = "", forced
    for round_, looped in _rounds(call, results, estimate, dry=False):
        if forced:
            _raise_if_refused(round_)
        writes_a_part = round_.holds_writes and round_.done < call.count
        if writes_a_part and unchecked:  # A later refusal must not leave the arrays half written.
            unchecked = False
            for trial, _ in _rounds(call, results, Estimate(call), dry=True):
                _raise_if_refused(trial)
        if looped or (writes_a_part and not forced):
            results.expect_loop()
        round_.commit()
        if looped:
            _loop(call, results, looped)
        bug = bug or round_.bug
    estimate.end_call(round_.sufficient)
    # A rule raised where the real function did not. Had it a handler, that might explain it.
    if bug and not call.catches:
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
    estimate, settings, call.adds_counts = Estimate(call), current_options(), True
    if reason := _why_not_trace(call, estimate, settings):
        return Plan("loop", lanes | {"loop": call.count}, reason)
    refused = unfused = program = ""
    with np.errstate(all="ignore"), filtering("ignore"):
        for round_, looped in _rounds(call, results, estimate, dry=True):
            for engine, count in round_.lanes_by_engine():
                lanes[engine] += count
            lanes["loop"] += len(looped)
            refused = refused or round_.reason
            unfused = unfused or round_.unfused
            program = program or (str(pruned(round_.first.graph)[0]) if round_.first else "")
    if estimate.is_in_debt():
        lanes = dict.fromkeys(ENGINES, 0) | {"loop": call.count}
        refused = refused or IN_DEBT
    if lanes["loop"] and not refused:
        refused = "some lanes decide on a value that is within rounding of its threshold"
    is_random = "random" in refused.rpartition(": ")[2]  # Each worker would draw the same numbers.
    if 2 * lanes["loop"] > call.count and settings.workers == 1 and not is_random:
        refused += "; if it has no effects, tk.options(workers=n) runs it on n processes"
    slowest = max((engine for engine in ENGINES if lanes[engine]), key=ENGINES.index)
    return Plan(slowest, lanes, refused or unfused, program)


def _why_not_trace(call: LaneCall, estimate: Estimate, settings: Options) -> str | None:
    engine = settings.engine
    if engine == "loop":
        return 'the option engine="loop" is set'
    if engine != "auto" or estimate.repays_a_trace():
        return None
    # Workers take far longer to start than any trace.
    if settings.workers != 1 and workers.can_take(call):
        return None
    return "there are too few lanes to repay a trace"


def _rounds(
    call: LaneCall, results: Results, estimate: Estimate, *, dry: bool
) -> Iterator[tuple[Round, range]]:
    """Each round when it has run, and the lanes that the loop must take before the next."""
    start, width, pause = 0, call.count, 0
    call.bounded, call.style = current_options().engine == "auto", Style.IMPATIENT
    while start < call.count:
        lanes = range(start, min(start + width, call.count))
        round_ = Round(call, results, lanes, dry=dry, estimate=estimate, may_narrow=True)
        round_.run()
        resume = round_.done
        estimate.note_lanes(resume - start)
        if round_.refusal is None:
            growth = 2 if round_.narrowed else 4
            width = call.count if round_.is_probe else growth * len(round_.lanes)
        else:
            # The loop takes the lane that was refused. If tracing has been losing time, it goes on
            # until that is made up for, and four times as far after each refusal in a row.
            owed = estimate.pause()
            one_odd_lane = not owed or (not pause and round_.refusal is NeedsPython)
            pause = 1 if one_odd_lane else max(4 * pause, owed)
            resume += pause
            is_last = not one_odd_lane and workers.can_take(call)
            if is_last or not estimate.repays_a_restart(call.count - resume):
                resume = call.count
            # A round drops its results past a refusal, so the next is only about as wide as this
            # one got. Widths are powers of two so that rounds can share their plans.
            width = max(2 << (round_.done - start).bit_length(), _NARROWEST_ROUND)
        yield round_, range(round_.done, resume)
        start = resume
