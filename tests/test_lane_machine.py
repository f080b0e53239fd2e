"""The walker, and the verifier that stands between a lane program and memory."""

import numpy as np
import pytest
from support import ints, same

import tensorkit as tk
from tensorkit._kernels.lanes import Chunking, Program, Run, Walker, routines


def place(operand=-1, slot=0, extent=4, itemsize=8, start=0, step=1, length=4, chunking=0):
    return operand, slot, extent, itemsize, False, start, step, length, chunking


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


def test_an_update_in_place_that_overflows_is_made_once():
    totals, values = np.zeros((300, 100)), np.ones((300, 100))
    totals[:, 0] = values[:, 0] = 1e308
    with pytest.warns(RuntimeWarning, match="overflow"):
        tk.add_along_axis(totals, np.tile(np.arange(100), (300, 1)), values, 1)
    same(totals[:, 1:], values[:, 1:])
