"""What a lane function makes it may change; what it finds outside it may not. Model-written."""

import collections
import dataclasses
import enum
import functools
import logging
import typing
import warnings

import numpy as np
import pytest
from support import normal
from support.lane_support import assert_like_numpy

import tensorkit as tk
from tensorkit.lanes.driver import call

X = normal(200, 12)
GAPS = np.where(normal(200, 12)[::-1] > 1, np.nan, X)
SEEN = []


class Tally:
    scale = 2

    def __init__(self, start=0):
        self.total, self.items = start, []

    def add(self, x):
        if x > 0:
            self.total += x * self.scale
            self.items.append(x)
        return self

    @property
    def level(self):
        return self.total

    @level.setter
    def level(self, new):
        self.total = new / 2

    @functools.cached_property
    def first_total(self):
        return self.total

    def __len__(self):
        return len(self.items)

    def __call__(self, x):
        return x + self.total


class Clipped(Tally):
    __slots__ = ("top",)

    def __init__(self, top):
        super().__init__(start=0.5)
        self.top = top

    def add(self, x):
        return super().add(min(x, self.top))


@dataclasses.dataclass
class Point:
    x: float
    y: float = 1.0
    tags: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.size = abs(self.x) + abs(self.y)

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)

    def __rmul__(self, k):
        return Point(k * self.x, k * self.y)

    def __neg__(self):
        return -1 * self

    def __iadd__(self, other):
        self.x += other.x
        return self


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: float


class Span(typing.NamedTuple):
    low: float
    high: float = 9.0

    @property
    def width(self):
        return self.high - self.low

    def noted(self):
        SEEN.append(self.low)
        return self.low


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


def accumulates_in_a_loop(v):
    tally = Clipped(1.0)
    for x in v:
        tally.add(x)
    return tally(len(tally)) if tally else -1.0


def changes_through_another_name(v):
    a, b = Tally(), Tally(1.0)
    chosen = a if v[0] > 0 else b
    chosen.level = v[1]
    return a.level, b.level, chosen is a


def caches_a_property(v):
    tally = Tally(v[0])
    if v[1] > 0:
        tally.total += tally.first_total
    tally.total += 1
    return tally.first_total


def holds_an_array(v):
    w = v.copy()
    point = Point(v[0], tags=w)
    if v[1] > 0:
        w[0] = 5
    return point.tags


def overloads_operators(v):
    a = alias = Point(v[0], v[1])
    a += -(2 * Point(v[2]) + a)
    return alias.x, alias.size, len(alias.tags), Frozen(v[3]).x, isinstance(a, Point)


def sometimes_has_an_attribute(v):
    tally = Tally()
    if v[0] > 0:
        tally.extra = v[1]
    return getattr(tally, "extra", 3.0), hasattr(tally, "extra"), type(tally)(2).total


def uses_named_tuples(v):
    span = Span(v[0]) if v[1] > 0 else Span(high=v[2], low=v[3])
    return span.width, span._replace(low=0.0).width, getattr(span, "width")  # noqa: B009


def groups_by_sign(v):
    groups = collections.defaultdict(list)
    for name, x in zip("abab", v, strict=False):
        groups[name].append(x)
    ordered = collections.OrderedDict(z=1.0)
    ordered.update({name: sum(items) for name, items in groups.items()})
    return [*ordered.values(), len(groups["c"]), len(groups), "d" in groups]


def slides_a_window(v):
    window, best = collections.deque(maxlen=3), 0.0
    for x in v:
        if x > -1:
            window.append(x)
            best = max(best, sum(window))
    window.appendleft(2.0)
    return best, window.popleft(), len(window)


def matches(v):
    rest = 0.0
    match int(v[0] > 0) + int(v[1] > 0), Point(v[2]), None:
        case rest, _, 7:
            return -2.0
        case (0 | 1) as n, Point(x, y=1.0), None if x > 0:
            return n + x + rest
        case 2, Point(x=float(x)), _:
            return x + rest
    return -1.0


def cleans_up(v):
    done = []

    def inner():
        for x in v[:4]:
            try:
                if x > 1:
                    return x
                if x < -1:
                    break
                if x < 0:
                    continue
            finally:
                done.append(x)
        return 0.0

    return inner() + sum(done)


def reads_names(v):
    names = np.mean.__name__, type(v).__name__, v.__class__.__name__, Tally().__class__.__name__
    return v.__len__() * v[0] + len("".join(names))


def annotates(v):
    def first(x: np.ndarray | list[float], how: typing.Literal["a"] = "a") -> float | None:
        return x[0] * isinstance(x[0], int | float)

    return typing.cast(list[float], first(v))


def chooses_by_enum(v, mode=Mode.SLOW):
    return v.sum() if mode is Mode.FAST else v.max()


def splits_at_changes(v):
    runs = np.split(v, np.flatnonzero(np.diff(v > 0)) + 1)
    return len(runs), runs[-1].sum(), max(len(run) for run in runs)


@pytest.mark.parametrize(
    "func",
    [
        accumulates_in_a_loop, changes_through_another_name, caches_a_property, holds_an_array,
        overloads_operators, sometimes_has_an_attribute, uses_named_tuples, groups_by_sign,
        slides_a_window, matches, cleans_up, reads_names, annotates, chooses_by_enum,
        splits_at_changes,
    ],
)  # fmt: skip
def test_fuses(func):
    assert_like_numpy(func, X, engine="fused")


class Noisy:
    def __init__(self, x):
        SEEN.append(x)


class Mortal:
    def __del__(self):
        SEEN.append(0)


class Shared:
    log = SEEN

    def note(self, x):
        self.log.append(x)


OUTSIDE = Tally()


def stores_outside(v):
    OUTSIDE.total = v[0]
    SEEN.append(OUTSIDE.total)


def cleans_up_outside(v):
    try:
        return
    finally:
        SEEN.append(v[0])


@pytest.mark.parametrize(
    "effect",
    [
        lambda v: Noisy(v[0]),
        lambda v: Mortal(),
        lambda v: Shared().note(v[0]),
        lambda v: Span(v[0]).noted(),
        lambda v: getattr(Span(v[0]), "noted")(),  # noqa: B009
        lambda v: Point(v[0], tags=SEEN).tags.append(1),
        lambda v: collections.defaultdict(lambda: SEEN.append(1))[0],
        stores_outside,
        cleans_up_outside,
    ],
)
def test_no_effect_is_lost_or_repeated(effect):
    def func(v):
        effect(v)
        return v[0]

    SEEN.clear()
    tk.explain(func, X)
    assert not SEEN
    tk.apply_along_axis(func, 1, X)
    assert len(SEEN) == len(X)


def assigns_to_frozen(v):
    point = Frozen(v[0])
    if v[0] > 1:
        point.x = 0
    return point.x


def keeps_last_object(v):
    last, total = Point(0.0), 0.0
    for x in v:
        total, last = total + last.x * x, Point(x)
    return total


@pytest.mark.parametrize(
    "func",
    [
        assigns_to_frozen,
        keeps_last_object,
        lambda v: Point(v[0]) == Point(abs(v[0])),
        lambda v: len(f"{v[0]}"),
        lambda v: str(v[0])[0] == "-",
        lambda v: f"{v[0]:.0f}" == "1",
        lambda v: f"{v[0]:.0f}" in ("0", "1"),
        lambda v: v[0] if v[0] < 2 else len([f"{v:.2f}"]),
        lambda v: v[0] if v[0] < 2 else collections.deque([1, 2])[:1],
    ],
)
def test_is_right_or_raises_alike(func):
    assert_like_numpy(func, X)


class OwnWarning(UserWarning):
    pass


def warns_of_gaps(v):
    missing = np.isnan(v)
    if missing.any():
        text = "%s at {}".format(np.flatnonzero(missing))  # noqa: UP032
        warnings.warn("gaps: " + text + "%s" % missing.sum(), OwnWarning, stacklevel=2)  # noqa: UP031
    return np.nansum(v)


def test_a_warning_is_dropped_only_if_it_is_ignored():
    gappy = np.isnan(GAPS).any(1).sum()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore", OwnWarning)
        assert tk.explain(warns_of_gaps, GAPS).engine == "fused"
        tk.apply_along_axis(warns_of_gaps, 1, GAPS)
        assert not caught
        warnings.filterwarnings("always", "gaps")
        tk.apply_along_axis(warns_of_gaps, 1, GAPS)
        assert len(caught) == gappy


def test_a_filter_set_inside_counts():
    def func(v, action):
        with warnings.catch_warnings():
            warnings.simplefilter(action, OwnWarning)
            return warns_of_gaps(v)

    assert_like_numpy(func, GAPS, "ignore", engine="fused")
    with warnings.catch_warnings(action="ignore"), pytest.raises(OwnWarning):
        tk.apply_along_axis(func, 1, GAPS, "error")


def test_a_log_record_is_dropped_only_below_the_level(caplog):
    logger = logging.getLogger("lanes under test")

    def func(v):
        logger.info(f"starts at {v[0]}")
        return v.sum()

    assert tk.explain(func, X).engine == "fused"
    with caplog.at_level(logging.INFO, logger.name):
        tk.apply_along_axis(func, 1, X)
    assert len(caplog.records) == len(X)


def test_a_trace_that_reads_an_instance_serves_until_that_changes(monkeypatch):
    class Base:
        offset = 1.0

    class Model(Base):
        def __init__(self):
            self.weights = np.arange(12.0)

        def score(self, v):
            if not isinstance(v, np.ndarray):
                raise TypeError
            return (v * self.weights).sum() + self.offset + getattr(self, "bonus", 0)

    traces, record, model = [], call.record, Model()
    monkeypatch.setattr(call, "record", lambda *a, **k: traces.append(1) or record(*a, **k))
    for change in (
        lambda: None,
        lambda: model.weights.fill(2),
        lambda: setattr(Base, "offset", 3.0),
        lambda: setattr(Model, "offset", property(lambda self: 4.0)),
        lambda: setattr(Base, "bonus", 5),
        lambda: setattr(model, "bonus", 6),
    ):
        change()
        assert_like_numpy(model.score, X)
        traces.clear()
        assert_like_numpy(model.score, X)
        assert not traces


def test_a_kept_trace_tells_objects_apart():
    first, second = Tally(), Tally()

    def func(v, a, b):
        return v[0] if a is b else v[1]

    for pair in [(first, second), (first, first), (second, first)]:
        assert_like_numpy(func, X, *pair)
    for mode in (Mode.SLOW, Mode.FAST, Mode.SLOW):
        assert_like_numpy(lambda v, mode: v[0] if mode == Mode.FAST else v[1], X, mode)
