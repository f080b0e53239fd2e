"""Chains in registers change no bit and no warning. The expressions are drawn at random."""

import random
import warnings
from unittest.mock import patch

import numpy as np
import pytest
from support import normal, same, with_specials

import tensorkit as tk
from tensorkit._core import caches
from tensorkit._kernels.lanes import Program, link_homes, link_kinds
from tensorkit.lanes.engines import assembler, lowering, tiling

# Whole and ragged blocks, too few rows for a column, sums that are halved, and streamed lanes.
SHAPES = [(70, 8), (37, 64), (41, 100), (3, 131), (9, 1100), (2, 9001), (300, 19), (70, 300)]
SHAPES += [(1, 150_001), (24, 9000), (600, 136)]

BINARY = [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum]
BINARY += [
    lambda a, b: np.where(a > b, a, b * 0.5),
    lambda a, b: np.where((a <= b) & ~(a < -1) | (b == 1.5), b, -a),
    lambda a, b: np.where(np.isnan(a) | (a != b), 2.0, a + b),
    lambda a, b: a * (a >= b) + b,
    lambda a, b: np.where(a < b, a, b) + np.mean(a < b, dtype=np.result_type(a, b)),
]
UNARY = [np.negative, np.abs, np.square, lambda x: np.sqrt(abs(x))]
ROUNDED = [np.tanh, lambda x: np.exp(-abs(x)), lambda x: np.log(abs(x) + 1)]
ROUNDED += [lambda x: abs(x) ** 0.7]


def expression(seed, unary=UNARY):
    rng, steps = random.Random(seed), []
    vectors, numbers = [0, 1][: 1 + (seed % 5 == 0)], [2, 3]
    for position in range(4, 4 + rng.choice([3, 8, 40])):
        x, kind = rng.choice(vectors[-3:]), rng.random()
        if kind < 0.2:
            steps.append((rng.choice([np.mean, np.mean, np.var, np.max]), [x]))
        elif kind < 0.4:
            steps.append((rng.choice(unary), [x]))
        else:
            other = rng.choice(rng.choice([vectors, numbers]))
            steps.append((rng.choice(BINARY), rng.sample([x, other], 2)))
        (numbers if kind < 0.2 else vectors).append(position)

    def func(v):
        values = [v, v[::-1], 1.5, v[0]]
        for step, operands in steps:
            values.append(step(*[values[i] for i in operands]))
        total = sum(values[i].sum() for i in vectors[-5:]) + values[numbers[-1]]
        return [total, values[vectors[-1]], values[vectors[-1]] * total][seed % 3]

    return func


def outcome(func, axis, x):
    with tk.options(engine="fused"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return tk.apply_along_axis(func, axis, x), [str(each.message) for each in caught]


def layouts(seed, dtype):
    for shape in random.Random(seed).sample(SHAPES, 3):
        x = normal(*shape, dtype=dtype)
        yield 1, x
        yield 0, x.T.copy()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.usefixtures("whole_lanes_in_numpys_buffer")
def test_arithmetic_has_numpys_bits(seed, isa):
    func = expression(seed)
    for axis, x in layouts(seed, "fd"[seed % 2]):
        same(outcome(func, axis, x)[0], np.apply_along_axis(func, axis, x))


@pytest.mark.parametrize("seed", range(100, 106))
def test_values_and_warnings_are_those_of_single_steps(seed, isa):
    func = expression(seed, UNARY + ROUNDED)
    cases = list(layouts(seed, "fd"[seed % 2]))
    cases += [(axis, with_specials(x)) for axis, x in cases[:2]]
    chained = [outcome(func, *case) for case in cases]
    caches.forget_all()
    with patch.object(lowering, "find_chains", return_value=[]):
        single = [outcome(func, *case) for case in cases]
    caches.forget_all()
    for (got, said), (want, expected) in zip(chained, single, strict=True):
        same(got, want)
        assert said == expected


def test_warnings_come_in_numpys_order_when_a_step_is_put_off():
    def func(v):
        scaled = v * 1e300
        return scaled + v.sum() / v[0]

    x = np.ones((100, 64))
    x[50, :2] = 0, 1e10
    assert outcome(func, 1, x)[1] == [
        "overflow encountered in multiply",
        "divide by zero encountered in divide",
    ]


def program_of(func):
    caches.forget_all()
    with patch.object(assembler, "Program", wraps=Program) as made:
        outcome(func, 1, normal(100, 200))
    return made.call_args.args


def moments(v):
    d = v - v.mean()
    square = d * d
    return (square * d).mean() / square.mean() + (square * square).mean()


def test_several_moments_take_one_pass():
    ((*_, links),) = program_of(moments)[-1]
    assert [link.kind for link in links].count(link_kinds["sum"]) == 3


def test_a_choice_and_its_flags_stay_in_one_chain():
    calls, *_, ((start, stop, *_),) = program_of(
        lambda v: np.where((v > 0) & (v < 6), v, np.expm1(v)) * (v != 1)
    )
    assert (start, stop) == (0, len(calls))


def test_flags_in_memory_are_refused():
    *program, ((*span, links),) = program_of(lambda v: np.where(v > 0, v, v * 0.1))
    in_memory = [link._replace(home=link_homes["view"]) for link in links]
    with pytest.raises(ValueError, match="wrong item size"):
        Program(*program, [(*span, in_memory)])


@pytest.mark.parametrize(
    "change, fault",
    [
        (lambda links: [], "empty"),
        (lambda links: links * 20, "too long"),
        (lambda links: links[:-1], "wrong sums"),
        (lambda links: [links[0]._replace(kind=99), *links], "no such link"),
        (lambda links: [links[0]._replace(home=99), *links], "no such link"),
        (lambda links: [links[0]._replace(view=5), *links], "no such operand"),
        (lambda links: [links[0]._replace(position=0), *links], "no such operand"),
        (lambda links: [links[0]._replace(kind=link_kinds["store"], view=1), *links], "strays"),
    ],
)
def test_a_malformed_chain_is_refused(change, fault):
    *program, ((*span, links),) = program_of(moments)
    with pytest.raises(ValueError, match=fault):
        Program(*program, [(*span, change(links))])


@pytest.mark.parametrize("shape, axis", [((70, 256), 1), ((9, 1100), 1), ((70, 320), 0)])
@pytest.mark.parametrize(
    "func", [lambda v: v - v.mean(), lambda v: np.where(v > 0, v, 1 / v) / v.max()]
)
def test_results_stored_past_the_cache_are_the_same(func, shape, axis, isa):
    x = normal(*shape, dtype="fd"[shape[0] % 2])
    caches.forget_all()
    watched = patch.object(assembler, "Program", wraps=Program)
    with patch.object(tiling, "_LARGEST_CACHED_BYTES", 0), watched as made:
        got, _ = outcome(func, axis, x)
    caches.forget_all()
    *_, links = made.call_args.args[-1][-1]
    assert links[-1].home == link_homes["past cache"]
    same(got, np.apply_along_axis(func, axis, x))
