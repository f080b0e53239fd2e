"""Tracing the body of a loop once for all its iterations.

The body is traced on placeholders for whatever it changes. That is found by tracing it, so it is
traced again until the forms of those values stay the same. Then its steps become one `LOOP`.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from tensorkit.lanes.flow.merging import Holdings, is_unchanged, merged
from tensorkit.lanes.flow.paths import Path, PathEnded, Paths, Target
from tensorkit.lanes.flow.state import ABSENT, Cell
from tensorkit.lanes.flow.value_forms import LoopSetting, Site, ValueForm, or_blanks
from tensorkit.lanes.tracer import loops
from tensorkit.lanes.tracer.guards import last_failure
from tensorkit.lanes.tracer.loops import Carried
from tensorkit.lanes.tracer.masks import both, either, flag
from tensorkit.lanes.tracer.storage import Storage, clock
from tensorkit.lanes.tracer.trace import CannotRoll, Value
from tensorkit.lanes.tracer.vectors import BOOL

_MOST_PASSES = 7
# The room in a list that a loop of unknown length appends to, unless the lanes are longer.
_LIKELY_TRIPS = 512


class _Changes(NamedTuple):
    """What an iteration may do."""

    forms: dict[Cell, ValueForm]
    storages: list[Storage]
    leaves_early: bool


def roll(paths: Paths, iteration: Callable[[Value], None], most: int | None, exact: bool) -> None:
    """Trace ``iteration(number)`` as a loop, which lanes may leave for any target.

    It runs `most` times if that is `exact`. Else it runs until every lane has left, and `most` is
    only a bound, if one is known. After `CannotRoll`, the trace is as it was.
    """
    _LoopTracer(paths, iteration, most, exact).trace()


class _LoopTracer:
    def __init__(
        self, paths: Paths, iteration: Callable[[Value], None], most: int | None, exact: bool
    ) -> None:
        self.paths, self.iteration, self.most, self.exact = paths, iteration, most, exact
        trace, control = paths.trace, paths.control
        longest = max(_LIKELY_TRIPS, *(lane.length for lane in trace.lanes))
        self.setting = LoopSetting(clock(), longest if most is None else most, most is None)
        self.entry = Path(control.mask, paths.state)
        self.outer = trace.guards, trace.alerts, control.failures
        self.marks = len(control.journal), len(paths.pending), len(control.places)
        self.seen: dict[Cell, list[Any]] = {}  # Each value before the loop, then after iterations.

    def trace(self) -> None:
        control, changes = self.paths.control, _Changes({}, [], not self.exact)
        control.loops += 1
        try:
            for _ in range(_MOST_PASSES):
                attempt = _BodyTrace(self, changes)
                if (found := attempt.run()) == changes:
                    break
                changes = found
                self.rewind()
            else:
                raise CannotRoll(
                    "changes a type or a length in every iteration; fill an array instead"
                )
        except Exception:
            self.rewind()
            raise
        finally:
            control.loops -= 1
        attempt.finish()

    def rewind(self) -> None:
        paths, control = self.paths, self.paths.control
        paths.undo_writes(self.marks[0])
        del paths.pending[self.marks[1] :]
        control.mask, paths.state = self.entry
        paths.trace.guards, paths.trace.alerts, control.failures = self.outer


class _BodyTrace:
    """One trace of the body, on the assumption that it makes no other than these `changes`."""

    def __init__(self, loop: _LoopTracer, changes: _Changes) -> None:
        self.loop, self.changes, self.paths = loop, changes, loop.paths
        self.counter = loops.new_counter(loop.most)
        self.active = loops.placeholder(BOOL, 1)
        self.sound = loops.placeholder(BOOL, 1)  # Whether a lane has passed every guard so far.
        self.contents = [loops.placeholder(x.dtype, x.length) for x in changes.storages]
        for storage, contents in zip(changes.storages, self.contents, strict=True):
            storage.carry(contents)
        self.head = loop.entry.state.copy()
        self.leaves: dict[Cell, list[Value]] = {}
        for cell, form in changes.forms.items():
            self.leaves[cell] = [loops.placeholder(*slot) for slot in form.slots()]
            self.head[cell] = form.unpack(iter(self.leaves[cell]), Site(self.head, True))

    def run(self) -> _Changes:
        loop, paths, control = self.loop, self.paths, self.paths.control
        outer_guards = loop.outer[0]
        paths.trace.guards, paths.trace.alerts = [*outer_guards, self.sound], {}
        control.failures, control.has_masks = [], control.has_masks or self.changes.leaves_early
        mask = self.active if self.changes.leaves_early else loop.entry.mask
        start = Path(mask, self.head.copy())
        self.goes_on = paths.attempt(start, lambda: loop.iteration(self.counter))
        control.mask = start.mask  # What follows is for all the lanes that began the iteration.
        self.exits = paths.pending[loop.marks[1] :]
        ends = [path for _, path in self.exits] + ([self.goes_on] if self.goes_on else [])
        if not ends:
            raise last_failure(CannotRoll)
        self.end = merged([path.mask for path in ends], [path.state for path in ends])
        if self.changes.leaves_early:
            self.end = merged([self.active, None], [self.end, self.head])

        before, self.after = Holdings(loop.entry.state), Holdings(self.end)
        found = dict(self.changes.forms)
        for cell, value in self.end.items():
            is_old = cell.born < loop.setting.began and cell is not paths.outcome
            if is_old and not is_unchanged(value, self.head.get(cell, ABSENT)):
                if cell not in loop.seen:
                    loop.seen[cell] = [before.held(loop.entry.state.get(cell, ABSENT))]
                loop.seen[cell].append(self.after.held(value))
                found[cell] = ValueForm.of(loop.seen[cell], loop.setting)
        written = (storage for storage, _ in control.journal[loop.marks[0] :])
        storages = [storage for storage in written if storage.born < loop.setting.began]
        leaves_early = self.changes.leaves_early or bool(self.exits)
        return _Changes(found, list(dict.fromkeys(storages)), leaves_early)

    def finish(self) -> None:
        """Add the loop to the graph, and go on with its results."""
        loop, paths, control = self.loop, self.paths, self.paths.control
        trace, changes = paths.trace, self.changes
        checks = reduce(both, trace.guards[len(loop.outer[0]) + 1 :], flag(True))
        alerts = {message: reduce(either, flags) for message, flags in trace.alerts.items()}
        failures, targets = control.failures, self._masks_by_target()
        last = {cell: x.pack(self.after.held(self.end[cell])) for cell, x in changes.forms.items()}
        written = [storage.raw() for storage in changes.storages]
        loop.rewind()

        carried = [self._activity(checks)]
        carried.append(Carried(self.sound, flag(True), both(self.sound, checks)))
        carried += [_ever(raised) for raised in (*alerts.values(), *targets.values())]
        carried += [_ever(failed) for failed, _ in failures]
        for storage, now, new in zip(changes.storages, self.contents, written, strict=True):
            carried.append(Carried(now, storage.raw(), new))
        for cell, form in changes.forms.items():
            first = or_blanks(form.pack(loop.seen[cell][0]), form.slots())
            for now, start, end in zip(self.leaves[cell], first, last[cell], strict=True):
                carried.append(Carried(now, start, end or now))
        most, is_counted = (loop.most, not changes.leaves_early) if loop.exact else (None, False)
        finals = iter(loops.close(self.counter, carried, most, is_counted))

        still_active, sound = next(finals), next(finals)
        if checks.constant is None or not checks.constant[0]:
            trace.guards.append(sound)
        for message in alerts:
            trace.alerts.setdefault(message, []).append(next(finals))
        left = {target: next(finals) for target in targets}
        control.failures += [(next(finals), reason) for _, reason in failures]
        for storage in changes.storages:
            storage.carry(next(finals))
        state = loop.entry.state.copy()
        for cell, form in changes.forms.items():
            state[cell] = form.unpack(finals, Site(state))
        paths.pending += [(target, Path(mask, state.copy())) for target, mask in left.items()]
        if not loop.exact:
            raise PathEnded
        control.mask, paths.state = still_active if self.exits else loop.entry.mask, state

    def _masks_by_target(self) -> dict[Target, Value]:
        masks: dict[Target, Value] = {}
        for target, path in self.exits:
            assert path.mask is not None
            masks[target] = either(masks.get(target, flag(False)), path.mask)
        return masks

    def _activity(self, checks: Value) -> Carried:
        first = self.loop.entry.mask or flag(True)
        if not self.changes.leaves_early:
            return Carried(self.active, first, self.active)
        goes_on = (self.goes_on and self.goes_on.mask) or flag(False)
        if self.loop.exact:
            return Carried(self.active, first, goes_on)
        # A lane that has failed a guard holds nonsense, with which it might never finish.
        return Carried(self.active, reduce(both, self.loop.outer[0], first), both(goes_on, checks))


def _ever(raised: Value) -> Carried:
    """Whether a flag has been set in any iteration."""
    now = loops.placeholder(BOOL, 1)
    return Carried(now, flag(False), either(now, raised))
