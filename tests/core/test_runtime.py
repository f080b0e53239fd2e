"""Threads, processes, instruction sets and options."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import ints, isolated, linux_only, same

import tensorkit as tk
from tensorkit._kernels import runtime

needs_openmp = pytest.mark.skipif(not runtime.has_openmp, reason="built without OpenMP")


def use_kernels(seed=0):
    a, big = ints(150 + seed, 260, seed=seed), ints(700, 700)
    same(tk.matmul(a, a.T), a @ a.T)
    same(tk.sort(a, axis=0), np.sort(a, axis=0))
    same(tk.median(a, axis=1), np.median(a, axis=1))
    same(tk.apply_along_axis(lambda v: (v * seed).sum(), 1, big), seed * big.sum(1))


@linux_only
@isolated(env={"OMP_NUM_THREADS": "2"})
def test_forked_workers_can_use_kernels_after_the_parent_has():
    use_kernels()
    workers = [multiprocessing.get_context("fork").Process(target=use_kernels) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0
    use_kernels()


@isolated()
def test_kernels_called_from_several_threads_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(use_kernels, range(32)))) == 32


@linux_only
@isolated(before_import="import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])")
def test_the_default_thread_count_respects_cpu_affinity():
    assert tk.get_num_threads() == 1


@needs_openmp
@isolated(env={"OMP_NUM_THREADS": "2"})
def test_which_thread_setting_wins():
    with pytest.importorskip("threadpoolctl").threadpool_limits(1, "openmp"):
        assert tk.get_num_threads() == 1
    tk.set_num_threads(3)
    with tk.options(threads=5), tk.options(engine="loop"):
        seen = [tk.get_num_threads()]
        thread = threading.Thread(target=lambda: seen.append(tk.get_num_threads()))
        thread.start()
        thread.join()
    assert [*seen, tk.get_num_threads()] == [5, 3, 3]


def test_bad_settings_are_refused():
    for count in (0, -3, 10**6):
        with pytest.raises(ValueError, match="thread count"):
            tk.set_num_threads(count)
    with pytest.raises(ValueError, match="engine"), tk.options(engine="fast"):
        pass


def imported_with(**environment):
    script = "import os, tensorkit as tk; tk.show_config(); print(os.getenv('GOMP_SPINCOUNT'))"
    env = {k: v for k, v in os.environ.items() if k != "GOMP_SPINCOUNT"} | environment
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_environment_variables():
    shown = imported_with(TENSORKIT_ISA="portable", TENSORKIT_NUM_THREADS="1")
    assert "instruction set portable" in shown and "threads         1" in shown
    assert shown.endswith("None\n")
    assert imported_with(GOMP_SPINCOUNT="77").endswith("77\n")
    assert "choose from portable" in imported_with(TENSORKIT_ISA="mmx")
    assert "TENSORKIT_NUM_THREADS='many'" in imported_with(TENSORKIT_NUM_THREADS="many")


@isolated()
def test_subnormals_survive_import_and_use():
    x = np.ones((400, 2000), "u8").view("f8")
    assert_array_equal(tk.sum(x, axis=1).view("u8"), 2000)
    assert_array_equal((x + x).view("u8"), 2)


def test_import_loads_nothing_optional_and_little_else():
    script = "import sys, tensorkit as tk; print(*sys.modules, '|', tk.sum, *sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    at_import, in_use = (set(part.split()) for part in output.split("|"))
    assert "tensorkit.lanes" in in_use - at_import
    assert not in_use & {"cupy", "dask", "pandas", "scipy", "torch", "tqdm", "xarray"}
    assert "numpy.random" not in in_use  # It would add a tenth to the first call.
