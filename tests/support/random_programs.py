"""Random lane functions with nested branches and loops, as source text."""

import linecache
import math
import random

import numpy as np

NUMBERS = ["a", "b", "c"]
CONSTANTS = ["0", "1", "2", "3", "0.0", "0.1", "0.5", "1.5", "True", "np.float32(0.3)"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.items, self.indices = [], []  # The variables of the loops around the current line.
        self.loops = self.names = 0

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def index(self):
        if self.indices and self.random.random() < 0.8:
            return self.pick(*self.indices) + self.pick("", "", " - 1", " // 2", " % 3")
        return self.pick("0", "-1", "2", "n % 5", "n % len(v)")

    def number(self, depth=2):
        if depth == 0 or self.random.random() < 0.25:
            return self.pick(
                *NUMBERS, *self.items * 2, "n", lambda: self.pick(*CONSTANTS),
                lambda: f"v[{self.index()}]", lambda: f"out[{self.index()}]",
            )  # fmt: skip

        def one():
            return self.number(depth - 1)

        return self.pick(
            *[lambda: f"({one()} {self.pick('+', '+', '-', '*')} {one()})"] * 4,
            lambda: f"({one()} {self.pick('/', '//', '%')} {self.pick('2', '3', '1.5')})",
            lambda: f"({one()} / (x0 or 2))",
            lambda: f"({one()} if {self.test(depth - 1)} else {one()})",
            lambda: f"{self.pick('min', 'max')}({one()}, {one()})",
            lambda: f"{self.pick('abs', 'float', 'np.sign', 'halve')}({one()} + 0)",
            lambda: f"({one()} {self.pick('and', 'or')} {one()})",
            lambda: f"math.sqrt(abs({one()}))",
            lambda: f"(kept[-1] if kept else {one()})",
            "len(kept)",
            self.folded,
        )

    def folded(self):
        source = self.pick("v", "v[1:6]", "kept", "out[::2]")
        return self.pick(
            f"sum(y for y in {source} if y > {self.number(0)})",
            f"max((y + 1 for y in {source} if y < {self.number(0)}), default=0)",
            f"any(y > {self.number(0)} for y in {source})",
            f"len([y for y in {source} if y])",
        )

    def test(self, depth=1):
        def comparison():
            return f"{self.number(depth)} {self.pick('<', '>', '>=', '==', '!=')} {self.number(0)}"

        return self.pick(
            *[comparison] * 4,
            lambda: f"({comparison()} {self.pick('and', 'or')} not {comparison()})",
            lambda: f"0 < {self.number(0)} <= {self.number(0)}",
            lambda: f"(best is None or best < {self.number(0)})",
        )

    def block(self, depth, least=1):
        lines = []
        for _ in range(self.random.randint(least, 3)):
            lines += self.statement(depth)
        return [f"    {line}" for line in lines]

    def statement(self, depth):
        name = self.pick(*NUMBERS)
        simple = [
            *[lambda: [f"{name} = {self.number()}"]] * 3,
            lambda: [f"{name} {self.pick('+=', '-=')} {self.number(1)}"],
            lambda: [f"a, b = b, {self.number(1)}"],
            lambda: [f"pair = (pair[1], {self.number(1)})", f"{name} = pair[0]"],
            lambda: [f"out[{self.index()}] {self.pick('=', '+=')} {self.number(1)} % 100"],
            lambda: [f"grid[n % 3{self.pick(', ', '][')}{self.index()}] += {self.number(0)}"],
            lambda: [f"kept.append({self.number(1)})"],
            lambda: [f"best = {self.number(0)}"],
            lambda: ["if len(kept) > 2:", f"    {name} = kept.pop({self.pick('', '0')})"],
            ["n += 1"],
            lambda: [f"if {self.test()}:", f"    {self.leave()}"],
        ]
        nested = [lambda: self.branch(depth - 1)] * 4 + [lambda: self.loop(depth - 1)] * 2
        return self.pick(*simple, *nested * (depth > 0))

    def leave(self):
        exits = ["break", "continue"] * 2 * bool(self.loops)
        return self.pick(
            *exits, lambda: f"return {self.result()}", lambda: f"v[{self.index()}] = 1"
        )

    def branch(self, depth):
        lines = [f"if {self.test()}:", *self.block(depth)]
        if self.random.random() < 0.3:
            lines += [f"elif {self.test()}:", *self.block(depth)]
        return lines + (["else:", *self.block(depth)] if self.random.random() < 0.5 else [])

    def loop(self, depth):
        if self.loops == 2:
            return self.branch(depth)
        self.names += 1
        i, x = f"i{self.names}", f"x{self.names}"
        outer = self.indices[-1] if self.indices else "n % 4"
        head, indices, items = self.pick(
            (
                [f"for {x} in {self.pick('v', 'v[2:]', 'reversed(v)', 'v[v > 1]', 'kept[:]')}:"],
                [],
                [x],
            ),
            ([f"for {i} in range({self.pick('', '1, ', f'{outer}, ')}len(v)):"], [i], []),
            ([f"for {i} in range({outer}, -1, -1):"], [i], []),
            ([f"for {i}, {x} in enumerate(v):"], [i], [x]),
            ([f"for {x}, {x}b in zip(v, out[1:]):"], [], [x, f"{x}b"]),
            ([f"{i} = -1", f"while {i} < 9 and {self.test()}:", f"    {i} += 1"], [i], []),
        )
        before = self.indices, self.items
        self.indices, self.items = self.indices + indices, self.items + items
        self.loops += 1
        body = self.block(depth)
        self.indices, self.items = before
        self.loops -= 1
        return head + body + (["else:", *self.block(0)] if self.random.random() < 0.15 else [])

    def result(self):
        return "np.array([a, b, c, n, sum(kept), *pair, out.sum(), grid.sum(), best or 0], float)"

    def program(self):
        start = [f"{name} = {self.pick(*CONSTANTS, 'v[1]')}" for name in NUMBERS]
        start += ["n, x0, best, kept, pair = 0, v[0], None, [], (0, 0.5)"]
        start += [f"out = {self.pick('v.copy()', 'np.zeros(len(v))', 'np.ones_like(v)')}"]
        start += ["grid = np.zeros((3, len(v)))"]
        body = [*start, *self.loop(2), *self.statement(2)]
        result = self.pick(self.result(), self.result(), "a", "out")
        text = "\n".join(["def f(v):", *(f"    {line}" for line in body), f"    return {result}\n"])
        return HELPER + text.replace(f"return {self.result()}", f"return {result}")


HELPER = """
def halve(x):
    if x > 2:
        return x / 2
    return x
"""


def compiled(source, name):
    """The function `f` of `source`, whose text can be found as a notebook's is."""
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    scope = {"np": np, "math": math}
    exec(compile(source, name, "exec"), scope)
    return scope["f"]


def random_program(seed):
    """A function, its source, and lanes for it."""
    source, rng = Writer(seed).program(), np.random.default_rng(seed)
    dtype = np.dtype(["f8", "f4", "i8", "i2", "u1", "f8", "f4"][seed % 7])
    lanes = rng.integers(0, 6, (70, 12)) if seed % 2 else rng.normal(1, 2, (70, 12))
    lanes = (abs(lanes) if dtype.kind == "u" else lanes).astype(dtype, order="CF"[seed % 3 == 0])
    if dtype.kind == "f" and seed % 5 == 0:
        lanes[rng.random(lanes.shape) < 0.03] = np.nan
    return compiled(source, f"<program {seed}>"), source, lanes
