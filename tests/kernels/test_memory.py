"""Memory that cannot be had is a MemoryError, and memory that was had is given back."""

import os
import resource
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from support import caps_memory, ints, isolated, linux_only, resident_megabytes, same
from support.families import FAMILIES

import tensorkit as tk
from tensorkit._kernels import memory

# glibc then asks the system for every large block, and gives it back at once.
EXACT_MALLOC = {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_ARENA_MAX": "1", "MALLOC_TOP_PAD_": "0"}


@contextmanager
def room_for(size, kind=resource.RLIMIT_AS):
    """Let the address space, or its data, grow by only `size` bytes."""
    with open("/proc/self/statm") as statm:
        pages = int(statm.read().split()[0 if kind == resource.RLIMIT_AS else 5])
    used = pages * os.sysconf("SC_PAGE_SIZE")
    limits = resource.getrlimit(kind)
    resource.setrlimit(kind, (used + size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, limits)


def plug_large_holes():
    """Blocks to keep, between which the heap has room for small requests only."""
    blocks = [bytearray(8000) for _ in range(6000)]
    return blocks[::2]


@caps_memory
@isolated(timeout=300, env=EXACT_MALLOC | {"OMP_NUM_THREADS": "2"})
def test_each_allocation_of_each_family_may_fail():
    x = ints(160, 2500)
    wanted = {name: ours(x) for name, (ours, _) in FAMILIES.items()}
    plugs = plug_large_holes()
    refused = set()
    for name, want in wanted.items():
        room = 0
        while True:
            tk.empty_cache()
            try:
                with room_for(room):
                    got = FAMILIES[name][0](x)
                break
            except MemoryError:
                refused.add(name)
                room += max(room // 8, 32 << 10)
        same(got, want)
    assert len(refused) > len(wanted) / 2  # The others take only a few pages.
    del plugs


@caps_memory
@isolated()
def test_scratch_for_a_huge_lane_is_a_memory_error():
    lanes = np.broadcast_to(np.ones(1), (4, 2**29))
    with room_for(1 << 30), pytest.raises(MemoryError):
        tk.apply_along_axis(lambda v: np.sort(v)[7], 1, lanes)
    same(tk.sort(ints(700, 700)), np.sort(ints(700, 700)))


@caps_memory
@isolated()
def test_the_cache_gives_way_before_an_allocation_fails():
    tk.empty(200 << 20, "u1")
    assert memory.cached_bytes() >= 200 << 20
    with room_for(10 << 20):
        assert tk.empty(100 << 20, "u1").size == 100 << 20


@caps_memory
@pytest.mark.parametrize("kind", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
@isolated()
def test_freed_results_do_not_starve_numpy_under_a_limit(kind):
    x = np.ones((12_500, 1000))
    tk.apply_along_axis(lambda v: v * 2, 1, x[:2000])
    with room_for(400 << 20, kind):
        results = [tk.apply_along_axis(lambda v: v * 2, 1, x) for _ in range(3)]
        del results
        assert len([np.ones(x.shape) for _ in range(3)]) == 3
        tk.empty(20 << 20, "u1")
        assert 20 << 20 <= memory.cached_bytes() <= 60 << 20


@isolated()
def test_the_cache_keeps_to_its_share_of_a_container():
    memory.fit_cache_to(80 << 20)
    results = [tk.empty(size << 20, "u1") for size in (4, 4, 4, 11)]
    del results
    assert (memory.cached_bytes(), memory.cache_limit) == (8 << 20, 10 << 20)


@linux_only
@isolated()
def test_converted_inputs_and_scratch_are_released():
    x = ints(160, 500).astype(np.dtype("f8").newbyteorder())
    for step in range(25):
        if step == 5:
            tk.empty_cache()
            start, references = resident_megabytes(), sys.getrefcount(x)
        for ours, _ in FAMILIES.values():
            ours(x)
    tk.empty_cache()
    assert resident_megabytes() - start < 10  # One lost copy in each round would make 12.
    assert sys.getrefcount(x) == references
