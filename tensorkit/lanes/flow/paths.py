"""Following every way through a function at once, each under the mask of the lanes that take it."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, NoReturn

from tensorkit.lanes.flow.merging import merged
from tensorkit.lanes.flow.state import Cell, Container, Mixed, State
from tensorkit.lanes.tracer import guards
from tensorkit.lanes.tracer.failures import raise_if_from_signal
from tensorkit.lanes.tracer.masks import both, either, known, negated
from tensorkit.lanes.tracer.trace import (
    CannotRoll,
    NoSource,
    TooCostly,
    Trace,
    Undecided,
    Value,
    current_control,
)

Work = Callable[[], Any]

# One call is made for at most 2**this outcomes of the tests that it asks for.
_MOST_SPLITS = 5


class PathEnded(Exception):
    """No lane goes on from here: they have all left for a target, or are left to Python."""


class Target:
    """Where ``break``, ``continue`` or ``return`` leads: the end of a `Paths.region`."""


class Path(NamedTuple):
    mask: Value | None
    state: State


class Paths:
    """`state` belongs to the current path, and `pending` are those that wait for their target."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.control = trace, current_control()
        self.state: State = {}
        self.pending: list[tuple[Target, Path]] = []
        self.outcome = Cell()  # Holds the value of an expression while its paths are merged.
        self.lent: dict[int, tuple[Any, Container]] = {}  # Real copies of containers, by their id.
        self.unrolled = 1  # The iterations of the unrolled loops around this point, multiplied.
        self.not_rolled: set[object] = set()  # Where a loop was unrolled, since it did not roll.
        self._iterations = 0

    def spend_an_iteration(self) -> None:
        """Bound the time that unrolling takes: a loop may add no step."""
        self._iterations += 1
        if self._iterations > self.trace.most_nodes:
            raise TooCostly(f"unrolls more than {self.trace.most_nodes} iterations")

    def branch(self, test: Value, then: Work, otherwise: Work) -> Any:
        """``then() if test else otherwise()``."""
        control = self.control
        if (truth := control.assumed.get(test.index, known(test))) is not None:
            return then() if truth else otherwise()
        mask, state, waiting = control.mask, self.state, len(self.pending)
        control.has_masks, opposite = True, negated(test)
        arms, assumed = [], control.assumed
        for work, holds in ((then, True), (otherwise, False)):
            control.assumed = {**assumed, test.index: holds, opposite.index: not holds}
            arm = Path(both(mask, test if holds else opposite), state.copy() if holds else state)
            try:
                arms.append(self.attempt(arm, work))
            finally:
                control.assumed = assumed
        taken = [arm for arm in arms if arm]
        return self._join(taken, [test, None][-len(taken) :], mask, waiting)

    def region(self, target: Target, work: Work) -> Any:
        """Do `work`, and take up again the lanes that leave for `target`."""
        mask, waiting = self.control.mask, len(self.pending)
        end = self.attempt(Path(mask, self.state), work)
        later = self.pending[waiting:]
        self.pending[waiting:] = [each for each in later if each[0] is not target]
        paths = [path for to, path in later if to is target] + ([end] if end else [])
        return self._join(paths, [path.mask for path in paths], mask, waiting)

    def leave(self, target: Target) -> NoReturn:
        self.pending.append((target, Path(self.control.mask, self.state)))
        raise PathEnded

    def leave_unless(self, test: Value, target: Target) -> None:
        self.branch(test, lambda: None, lambda: self.leave(target))

    def forget(self, cells: Sequence[Cell], since: int) -> None:
        """Drop cells that nothing can read any more, here and in `pending` from `since` on."""
        for state in (self.state, *(path.state for _, path in self.pending[since:])):
            for cell in cells:
                state.pop(cell, None)

    def holding(self, value: object, work: Work) -> Any:
        """Do `work` with `value` in the state, so that a merge sees that it is still in use."""
        holder, waiting = Cell(), len(self.pending)
        self.state[holder] = value
        try:
            return work()
        finally:
            self.forget([holder], waiting)

    def attempt(self, path: Path, work: Work) -> Path | None:
        """The path after `work`, if any lane gets there. Lanes that it fails for go to Python."""
        control = self.control
        control.mask, self.state = path
        depth = len(control.places)
        try:
            outcome = work()
        except PathEnded:
            del control.places[depth:]
            return None
        except Exception as error:
            if control.mask is None or isinstance(error, CannotRoll | NoSource | TooCostly):
                raise
            raise_if_from_signal(error)
            guards.abandon(error)
            del control.places[depth:]
            return None
        self.state[self.outcome] = outcome
        return Path(control.mask, self.state)

    def _join(
        self, paths: list[Path], tests: Sequence[Value | None], mask: Value | None, waiting: int
    ) -> Any:
        """Go on with `paths`, which began as one under `mask`, and return their outcome."""
        if not paths:
            raise PathEnded
        # Lanes that left by break, continue or return must be masked out. Any other missing lanes
        # have failed a guard, and their results are dropped anyway.
        if len(self.pending) > waiting:
            mask = reduce(either, [path.mask for path in paths])  # type: ignore[arg-type]
        self.control.mask = mask
        self.state = merged(tests, [x.state for x in paths]) if paths[1:] else paths[0].state
        return self.state.pop(self.outcome, None)

    def split(self, value: object, work: Callable[[Any], Any]) -> Any:
        """``work(value)``, once for each type that `value` has."""
        if type(value) is not Mixed:
            return work(value)
        (tag, first), *rest = value.options
        others = Mixed(rest) if rest[1:] else rest[0][1]
        return self.branch(tag, lambda: work(first), lambda: self.split(others, work))

    def for_each_outcome(self, work: Work, splits: int = _MOST_SPLITS) -> Any:
        """Make a call that may ask for the truth of a flag: again, for both answers, if it does."""
        control = self.control
        before, control.splits_left = control.splits_left, splits
        state, written = self.state.copy(), len(control.journal)
        try:
            return work()
        except Undecided as question:
            test = question.flag
        finally:
            control.splits_left = before
        self.state = state
        self.undo_writes(written)

        again = partial(self.for_each_outcome, work, splits - 1)
        return self.branch(test, again, again)

    def undo_writes(self, since: int) -> None:
        journal = self.control.journal
        while len(journal) > since:
            storage, old = journal.pop()
            storage.restore(old)

    def settled(self, value: object) -> Any:
        """`value` with one type, inside `for_each_outcome`."""
        if type(value) is not Mixed:
            return value
        for tag, option in value.options[:-1]:
            if guards.decide(tag, splitting=True):
                return option
        return value.options[-1][1]
