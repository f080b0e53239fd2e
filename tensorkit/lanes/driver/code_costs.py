"""What a function's code says of the time that a call and a trace of it take.

The code is never run. Times are in microseconds of a typical core, fitted to benchmarks/sweep.py.
They need be right only within a small factor, since near a break-even point both choices are good.
"""

import dis
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import NamedTuple

import numpy as np

from tensorkit._core.caches import cached


class _Price(NamedTuple):
    """Of one instruction. Outside loops it is likely to work on arrays, and inside on numbers."""

    outside: float
    inside: float
    trace: float
    passes: int = 0  # Over the whole lane, outside loops.


_CALL = _Price(2.0, 0.25, 150, passes=1)
_OPERATOR = _Price(0.4, 0.07, 50, passes=1)
_ITEM = _Price(0.1, 0.1, 50)
_SLICE = _Price(0.1, 0.1, 200)  # Its ends may differ by lane.
_PRODUCT = _Price(1.0, 0.8, 400, passes=1)
_BRANCH = _Price(0.0, 0.02, 250)
_ITERATION = _Price(0.0, 0.08, 300)
# Beside the call, for a function that is written in Python, by the library that it is from.
_LIBRARIES = {
    "numpy": _Price(6, 4, 200, passes=1),
    **dict.fromkeys(["scipy", "pandas"], _Price(60, 60, 3000, passes=4)),
}
# NumPy's functions whose names have these in them take many steps in Python.
_LONG_IN_NUMPY = re.compile("^nan|ntile$|median|histogram|unique|poly|corrcoef|^cov|close|^pad")
_LONG_CALL = _Price(45, 45, 500, passes=4)
_PRICES = {
    **dict.fromkeys(["CALL", "CALL_KW", "CALL_FUNCTION_EX"], _CALL),
    **dict.fromkeys(["COMPARE_OP", "UNARY_NEGATIVE", "UNARY_INVERT"], _OPERATOR),
    **dict.fromkeys(["BINARY_SUBSCR", "STORE_SUBSCR"], _ITEM),
    **dict.fromkeys(["BUILD_SLICE", "BINARY_SLICE", "STORE_SLICE"], _SLICE),
}
_ANY_TRACE = 500
_FIRST_STEPS = 600  # The steps of a trace cost twice as much until they add up to this.
_INTERPRETING = 2000  # Reading the source, for a function that branches or loops.
_TRACES_OF_BODY = 1, 4, 10  # By the depth of its loop. It is traced until its types settle.
_MOST_MERGED = 3  # Further branches outside loops are likely to check options, not data.

# Our own wrappers loop over arguments, which would be taken for loops over the lane.
_UNREAD = sys.stdlib_module_names | {"tensorkit"}

_LIKELY_TRIPS = 32  # Of a `while` loop.
_MOST_FUNCTIONS = 8
_MOST_BYTECODE = 4000  # Reading more would take a good part of a trace's time.
_HIGHEST_POWER = 2  # Deeper loops are likely to go over options or parts, and not the whole lane.


class _Length(NamedTuple):
    """The length of the lane, to some power."""

    power: float


# A loop that can be left early may end anywhere, so it is priced at the geometric middle.
_WHOLE_LANE, _PART_OF_LANE = _Length(1), _Length(0.5)

_Count = int | _Length  # How often a loop repeats.
_Trips = _Count | str  # The same, or the name of a variable that says so.


class _Step(NamedTuple):
    """An instruction's price, or the dotted name or nested code that it loads."""

    what: _Price | tuple[str, ...] | CodeType
    loops: tuple[_Trips, ...]
    is_conditional: bool = False


@dataclass
class CodeCosts:
    trace: float = _ANY_TRACE
    passes: int = 0
    branches: int = 0
    has_loops: bool = False
    counts: set[str] = field(default_factory=set)  # The names that say how long loops are.
    # A call's time and steps are sums of powers of the lane's length. These are the coefficients.
    _times: defaultdict[float, float] = field(default_factory=lambda: defaultdict(float))
    _steps: defaultdict[float, float] = field(default_factory=lambda: defaultdict(float))

    def of_call(self, length: int) -> float:
        return sum([each * length**power for power, each in self._times.items()])

    def steps(self, length: int) -> float:
        """The size of its trace, if every loop had to be unrolled."""
        return sum([each * length**power for power, each in self._steps.items()])

    def add(self, price: _Price, loops: Sequence[_Count], share: float = 1) -> None:
        """`share` is of the calls, or of the trips of its loop, that come to the instruction."""
        if loops:
            self.has_loops = True
        else:
            self.passes += price.passes
            self.branches += price is _BRANCH
        if loops or price is not _BRANCH or self.branches <= _MOST_MERGED:
            self.trace += price.trace * _TRACES_OF_BODY[min(len(loops), 2)]
        repeats, power = 1.0, 0.0
        for trips in loops:
            if isinstance(trips, int):
                repeats *= trips
            else:
                power = min(power + trips.power, _HIGHEST_POWER)
        repeats /= max(power, 1)  # Loops within loops over the lane mostly take each pair once.
        self._steps[power] += repeats
        self._times[power] += share * repeats * (price.inside if loops else price.outside)


def parts_of(items: Iterable[object]) -> tuple[list[object], tuple[object, ...]]:
    """The functions among `items` and what they wrap or are bound to, and a key for their costs.

    The key also has the sizes of the integers, which may say how long loops are.
    """
    found: list[object] = []
    key: list[object] = []
    pending = list(items)
    for item in pending:
        if len(pending) > _MOST_FUNCTIONS**2 or len(found) == _MOST_FUNCTIONS:
            break
        if type(item) is FunctionType:
            found.append(item)
            key.append(item.__code__)
            if item.__closure__:
                pending += _cells(item).values()
        elif type(item) is int:
            key.append(item.bit_length())
        elif type(item) is partial:
            pending += [item.func, *item.args, *item.keywords.values()]
        elif type(item) is MethodType:
            pending += [item.__func__, item.__self__]
        elif issubclass(type(item), type):
            constructor = type.__getattribute__(item, "__init__")
            if type(constructor) is FunctionType:
                pending.append(constructor)
        elif callable(item):
            method = type(item).__call__
            if type(method) is not FunctionType or _library_of(item) in _LIBRARIES:
                found.append(item)
                key.append(id(item))
            else:
                pending += [method, *_attributes(item).values()]
    return found, tuple(key)


def _attributes(item: object) -> dict[str, object]:
    try:
        return object.__getattribute__(item, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _cells(func: FunctionType) -> dict[str, object]:
    found = {}
    for name, cell in zip(func.__code__.co_freevars, func.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # It is not bound yet.
            continue
    return found


def _library_of(item: object) -> str:
    if type(item) is np.ufunc:
        return ""
    module = item.__module__ if type(item) is FunctionType else type(item).__module__
    return str(module).partition(".")[0]


def code_costs(callables: Sequence[object], numbers: dict[str, object]) -> CodeCosts:
    """For calling each once. `numbers` are further arguments, which may say how long loops are."""
    reader = _Reader()
    for item in callables:
        if type(item) is not FunctionType or _library_of(item) in _LIBRARIES:
            reader.costs.add(_CALL, ())
        reader.read_callable(item, (), numbers)
    costs = reader.costs
    costs.trace += min(costs.trace - _ANY_TRACE, _FIRST_STEPS)
    costs.trace += _INTERPRETING if costs.has_loops or costs.branches else 0
    return costs


class _Reader:
    def __init__(self) -> None:
        self.costs = CodeCosts()
        self._room = _MOST_BYTECODE
        self._seen: set[CodeType] = set()

    def read_callable(
        self, item: object, around: tuple[_Count, ...], arguments: dict[str, object]
    ) -> None:
        library = _library_of(item)
        if library in _LIBRARIES:
            is_long = type(item) is type(np.sum) and _LONG_IN_NUMPY.search(item.__name__)
            self.costs.add(_LONG_CALL if is_long else _LIBRARIES[library], around)
        elif type(item) is FunctionType and library not in _UNREAD:
            code = item.__code__
            if code not in self._seen and self._room > 0:
                self._seen.add(code)
                last_first = code.co_varnames[: code.co_argcount][::-1]
                defaults = dict(zip(last_first, (item.__defaults__ or ())[::-1], strict=False))
                local = _cells(item) | defaults | (item.__kwdefaults__ or {}) | arguments
                self._read_code(code, around, (local, item.__globals__))

    def _read_code(
        self, code: CodeType, around: tuple[_Count, ...], scopes: Sequence[dict[str, object]]
    ) -> None:
        self._room -= len(code.co_code)
        for what, own, is_conditional in _steps(code):
            self.costs.counts.update(trips for trips in own if type(trips) is str)
            loops = (*around, *(_count(trips, scopes) for trips in own))
            if isinstance(what, _Price):
                self.costs.add(what, loops, 0.5 if is_conditional else 1)
            elif isinstance(what, CodeType):
                self._read_code(what, loops, scopes)
            else:
                # A loop that calls more than operators is as likely to go over options or parts.
                fewer = tuple(_PART_OF_LANE if each is _WHOLE_LANE else each for each in loops)
                for item in parts_of([_look_up(what, scopes)])[0]:
                    self.read_callable(item, fewer, {})


def _look_up(path: Sequence[str], scopes: Sequence[dict[str, object]]) -> object:
    found = next((scope[path[0]] for scope in scopes if path[0] in scope), None)
    for name in path[1:]:
        if type(found) is ModuleType:
            found = vars(found).get(name)
    return found


def _count(trips: _Trips, scopes: Sequence[dict[str, object]]) -> _Count:
    if not isinstance(trips, str):
        return trips
    found = _look_up([trips], scopes)
    return min(max(found, 0), sys.maxsize) if type(found) is int else _WHOLE_LANE


@cached()
def _steps(code: CodeType) -> list[_Step]:
    instructions = [x for x in dis.get_instructions(code) if x.opname not in _FILLERS]
    loops = list(_loops(instructions))
    steps = [
        _Step(_ITERATION, tuple(trips for other, trips in loops if span.start in other))
        for span, _ in loops
    ]
    arms_end = 0
    for at, instruction in enumerate(instructions):
        name = instruction.opname
        what: _Price | tuple[str, ...] | CodeType | None = _PRICES.get(name)
        if name == "BINARY_OP":  # Since Python 3.14, indexing is one too.
            what = {"[]": _ITEM, "@": _PRODUCT}.get(instruction.argrepr, _OPERATOR)
        elif "JUMP" in name and name.endswith(("TRUE", "FALSE", "OR_POP")):
            what = _BRANCH
        elif name in ("LOAD_GLOBAL", "LOAD_DEREF"):
            attributes = takewhile(_loads_attribute, instructions[at + 1 : at + 4])
            what = (instruction.argval, *(each.argval for each in attributes))
        elif type(instruction.argval) is CodeType:
            what = instruction.argval
        if what is not None:
            inside = tuple(trips for span, trips in loops if instruction.offset in span)
            steps.append(_Step(what, inside, instruction.offset < arms_end))
        if what is _BRANCH:
            arms_end = max(arms_end, instruction.argval)
    return steps


_FILLERS = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL"}


def _loads_attribute(instruction: dis.Instruction) -> bool:
    return instruction.opname in ("LOAD_ATTR", "LOAD_METHOD")


def _loops(instructions: Sequence[dis.Instruction]) -> Iterator[tuple[range, _Trips]]:
    """The offsets that each loop spans, and how often it repeats."""
    ends = {
        each.argval: each.offset
        for each in instructions
        if "JUMP_BACKWARD" in each.opname and "NO_INTERRUPT" not in each.opname
    }
    # A `for` loop says where it ends. Its last jump back may come before the end of an inner loop.
    for start in ends:
        first = next(each for each in instructions if each.offset >= start)
        if first.opname == "FOR_ITER":
            ends[start] = first.argval - 1
    for start, end in ends.items():
        # A `continue` may jump to the test before a `while` loop, which is no loop of its own.
        if any(start < other <= end < other_end for other, other_end in ends.items()):
            continue
        at = next(at for at, each in enumerate(instructions) if each.offset >= start)
        trips: _Trips = _LIKELY_TRIPS
        if instructions[at].opname == "FOR_ITER":
            trips = _trips(instructions[: at - 1])
            if trips is _WHOLE_LANE and _returns_early(instructions[at:]):
                trips = _PART_OF_LANE
        yield range(start, end + 1), trips


def _returns_early(loop: Sequence[dis.Instruction]) -> bool:
    """Whether the `for` loop that these instructions begin with has a `return` or a `break`."""
    end = loop[0].argval
    return any(
        each.opname.startswith("RETURN") or ("JUMP" in each.opname and each.argval > end)
        for each in takewhile(lambda each: each.offset < end, loop[1:])
    )


def _trips(before: Sequence[dis.Instruction]) -> _Trips:
    """For a loop over the value that these instructions end with."""
    if not before:
        return _WHOLE_LANE
    last = before[-1]
    if type(last.argval) is tuple and last.opname == "LOAD_CONST":
        return len(last.argval)
    if last.opname != "CALL" or last.argval not in (1, 2) or len(before) < last.argval + 2:
        return _WHOLE_LANE
    stop = before[-2]
    is_range = before[-2 - last.argval].argval == "range" and not _loads_attribute(stop)
    return stop.argval if is_range and type(stop.argval) in (int, str) else _WHOLE_LANE
