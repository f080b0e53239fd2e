"""The walker, and the verifier that stands between a lane program and memory."""

import contextlib
import random
from unittest.mock import patch

import numpy as np
import pytest
from support import ints, isolated, normal, same
from support.families import FAMILIES

import tensorkit as tk
from tensorkit._kernels.lanes import Chunking, Program, Run, Walker, routines
from tensorkit.lanes.engines import assembler


def place(operand=-1, slot=0, extent=4, itemsize=8, start=0, step=1, length=4, chunking=0):
    return operand, slot, extent, itemsize, False, False, start, step, length, chunking


def program(name, *places):
    return Program([(routines[name], 0, places)], [32], 1, 2)


COPY = program("copy_8", place(1), place(0))


@pytest.mark.parametrize("seed", range(30))
def test_the_walker_visits_every_lane_of_any_layout(seed, threads):
    rng = np.random.default_rng(seed)
    shape = (*rng.choice([1, 2, 3, 11], rng.integers(1, 5)), 4)

    def scrambled():
        order, steps = rng.permutation(len(shape)), rng.choice([1, 1, -1, 2], len(shape))
        whole = ints(*(2 * np.take(shape, order)), seed=seed).transpose(np.argsort(order))
        return whole[tuple(slice(None, None, s) for s in steps)][tuple(map(slice, shape))]

    source, target = scrambled(), scrambled()
    Run(COPY, Walker([source, target]), 5, None).finish(threads, 1)
    same(target, source)


@pytest.mark.parametrize(
    "name, places, fault",
    [
        ("copy_8", [place(1)], "number of operands"),
        ("copy_4", [place(1), place(0)], "item size"),
        ("copy_8", [place(1), place(0, start=1)], "ends outside"),
        ("copy_8", [place(1), place(0, step=2**62)], "ends outside"),
        ("copy_8", [place(1), place(0, start=-1)], "starts outside"),
        ("copy_8", [place(0), place(1)], "no such array"),
        ("copy_8", [place(1), place(2)], "no such array"),
        ("copy_8", [place(1), place(slot=1)], "no such slot"),
        ("copy_8", [place(1), place(extent=5)], "larger than its slot"),
        ("copy_8", [place(1), place(0, length=3)], "wrong length"),
        ("copy_8", [place(1), place(0, chunking=Chunking.STREAMED)], "wrong length"),
        ("sum_f64", [place(1, length=3), place(0)], "wrong length"),
    ],
)
def test_a_malformed_program_is_refused(name, places, fault):
    with pytest.raises(ValueError, match=fault):
        program(name, *places)


@pytest.mark.parametrize(
    "arrays",
    [
        [np.ones((3, 4))],
        [np.ones((3, 4)), np.ones((2, 4))],
        [np.ones((3, 5)), np.ones((3, 4))],
        [np.ones((3, 4), "f4"), np.ones((3, 4))],
        [np.ones((3, 4)), np.broadcast_to(1.0, (3, 4))],
    ],
)
def test_arrays_that_do_not_fit_are_refused(arrays):
    with pytest.raises(ValueError):
        Run(COPY, Walker(arrays), 2, None)


def places_of(instructions):
    return [place for *_, places in instructions for place in places]


def real_programs():
    """The arguments of each `Program` that the families of kernels assemble."""
    with patch.object(assembler, "Program", wraps=Program) as made, tk.options(engine="fused"):
        for x in (ints(48, 40), ints(48, 2100)):
            for name, (ours, _) in FAMILIES.items():
                if name not in ("batched function", "matmul", "gemm"):
                    ours(x)
            for axis in (0, 1):
                tk.convolve(x, [1.0, 2.0, 3.0], axis=axis)
                tk.apply_along_axis(lambda v: v[v > 0].sum() + np.ones((3, 5)) @ v[:5], axis, x)
    programs = [call.args for call in made.call_args_list]
    return [each for each in programs if max(place[2] for place in places_of(each[0])) < 20_000]


def mutated(rng, instructions, slots, *counts):
    """The same program, but for one number, one routine, or the direction of one place."""

    def changed(n):
        return rng.choice([n + 1, n - 1, 2 * n, n // 2, -n, 0, 1, -1, 3000, 2**31, 2**62, -(2**63)])

    instructions = [[*head, [*map(list, places)]] for *head, places in instructions]
    slots, instruction = list(slots), rng.choice(instructions)
    (kind,) = rng.choices(
        ["field", "length", "slot", "param", "routine", "order"], [6, 3, 1, 2, 3, 1]
    )
    chosen = rng.choice(instruction[2])
    if kind == "routine":
        alike = [each for each in routines.values() if each.itemsizes == instruction[0].itemsizes]
        instruction[0] = rng.choice(alike or list(routines.values()))
    elif kind == "order":
        chosen[6:8] = chosen[6] + chosen[7] * (chosen[8] - 1), -chosen[7]
    elif kind == "param":
        instruction[1] = changed(instruction[1])
    elif kind == "slot" and slots:
        at = rng.randrange(len(slots))
        slots[at] = min(changed(slots[at]), slots[at] - 1)
    else:
        at = 8 if kind == "length" else rng.randrange(len(chosen))
        chosen[at] = changed(chosen[at])
    return [(*head, [*map(tuple, places)]) for *head, places in instructions], slots, *counts


def run_between_margins(program, instructions, n_operands):
    """Run `program` on arrays that fit `instructions`. Nothing around them may change."""
    places = places_of(instructions)
    longest = max((p[2] for p in places if p[9] == Chunking.STREAMED), default=0)
    blocks = [np.zeros((7, 65))] * n_operands
    for operand, _, extent, itemsize, *_, chunking in places:
        if operand >= 0:
            length = 2 * extent if chunking else extent
            blocks[operand] = (normal(7, length + 64) * 9).astype(f"i{itemsize}")
    before = [block.copy() for block in blocks]
    arrays = [block[1:-1, 32:-32] for block in blocks]
    Run(program, Walker(arrays), 4, np.arange(3) * longest if longest else None).finish(1, 1)
    for block, old in zip(blocks, before, strict=True):
        block[1:-1, 32:-32] = old[1:-1, 32:-32]
        assert block.tobytes() == old.tobytes()


@isolated(timeout=300)
def test_a_mutated_program_is_refused_or_stays_in_its_memory():
    """The debug build also notices a stray read, or a stray write to scratch."""
    programs, rng, ran = real_programs(), random.Random(0), 0
    for real in programs:
        run_between_margins(Program(*real), real[0], real[3])
        for _ in range(40):
            with contextlib.suppress(ValueError, OverflowError, MemoryError):
                run_between_margins(Program(*mutated(rng, *real)), real[0], real[3])
                ran += 1
    assert 0 < ran < 30 * len(programs)


def test_an_update_in_place_that_overflows_is_made_once():
    totals, values = np.zeros((300, 100)), np.ones((300, 100))
    totals[:, 0] = values[:, 0] = 1e308
    with pytest.warns(RuntimeWarning, match="overflow"):
        tk.add_along_axis(totals, np.tile(np.arange(100), (300, 1)), values, 1)
    same(totals[:, 1:], values[:, 1:])
