"""`options(workers=n)` gives what the loop gives, from other processes."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorkit as tk

pytest.importorskip("joblib")

SCALE = 1.0


@pytest.fixture(autouse=True)
def two_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with tk.options(workers=2, engine="loop"):
        yield
    assert not list(tmp_path.glob("tensorkit-*"))


def numbered(count=100):
    return np.arange(float(count))[:, None] * np.ones(3)


def process_of(v):
    return os.getpid()


def test_only_what_cannot_be_traced_goes_to_other_processes():
    with tk.options(engine="auto"):
        assert os.getpid() not in tk.map_lanes(process_of, numbered(5))
        assert os.getpid() not in tk.map_lanes(process_of, numbered(5000))
        assert tk.explain(lambda v: v.sum(), numbered(5)).engine == "fused"


def test_explain_suggests_workers():
    with tk.options(engine="auto", workers=1):
        assert "workers=" in tk.explain(process_of, numbered(5000)).reason
        assert not tk.explain(lambda v: v.sum(), numbered(100_000)).reason


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.T,
        lambda x: x[::-1, 1::2, ::-3],
        lambda x: x.astype(">f4"),
        lambda x: np.broadcast_to(x[:1], x.shape),
        lambda x: np.lib.stride_tricks.sliding_window_view(x[0], 5, axis=1),
        lambda x: x[..., :0],
    ],
)
def test_a_closure_sees_the_lanes_as_they_lie(view):
    x, shift = view(np.random.default_rng(0).random((4, 6, 40))), 2.0

    def func(v, scale, *, power):
        return [scale * (v @ v) ** power + shift, v.strides[0], v.flags.writeable]

    expected = np.apply_along_axis(func, 2, x, 3, power=2)
    assert_array_equal(tk.apply_along_axis(func, 2, x, 3, power=2), expected, strict=True)


def test_the_lanes_are_mapped_from_one_file():
    files = tk.map_lanes(lambda v: str(v.base.base.filename), numbered())
    assert len(set(files)) == 1


def test_results_keep_their_order_and_the_loops_dtypes():
    buffer = np.zeros(2)

    def func(v, w):
        time.sleep(0.1 * (v[0] == 0))
        buffer[:] = v[0]
        return 1 if v[0] < 50 else w[0] / 2, buffer, None

    found = tk.map_lanes(func, numbered(), [1.0])
    with tk.options(workers=1):
        for ours, expected in zip(found, tk.map_lanes(func, numbered(), [1.0]), strict=True):
            assert_array_equal(ours, expected, strict=True)


def test_a_global_is_read_as_it_is_now(monkeypatch):
    for scale in (2.0, 3.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert_array_equal(tk.map_lanes(scaled, numbered()), scale * numbered())


def scaled(v):
    return SCALE * v


def test_writes_are_applied_or_refused():
    x = np.random.default_rng(0).random((7, 50))
    expected, out = np.sort(x, 0), np.zeros((1, 50))
    with pytest.raises(ValueError, match="read-only"):
        tk.map_lanes(lambda v: v.sort(), x, axis=0)
    tk.apply_along_axis(lambda v: v.sort() or 0, 0, x)
    assert_array_equal(x, expected)
    tk.dim_apply2(lambda low, v: low.fill(v[0]), out, x, axis=0)
    assert_array_equal(out, expected[:1])


def test_lanes_that_depend_on_each_other_or_hold_objects_stay_here():
    x = np.ones((50, 2))
    tk.dim_apply2(lambda v, before: np.add(v, before, out=v), x[1:], x[:-1])
    assert_array_equal(x[:, 0], np.arange(1, 51))
    assert set(tk.map_lanes(process_of, x.astype(object))) == {os.getpid()}


def test_warnings_and_errstate_hold():
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        tk.map_lanes(lambda v: 1 / v, numbered())
    with np.errstate(divide="ignore"):
        assert np.isinf(tk.map_lanes(lambda v: 1 / v, numbered())[0, 0])

    def catching(v):
        try:
            return 1 / v[0]
        except RuntimeWarning:
            return -1.0

    with warnings.catch_warnings(action="error"):
        assert tk.map_lanes(catching, numbered())[0] == -1


def test_the_progress_bar_moves(monkeypatch):
    tqdm, seen = pytest.importorskip("tqdm.auto").tqdm, []
    update = tqdm.update
    monkeypatch.setattr(tqdm, "update", lambda bar, n=1: (update(bar, n), seen.append(bar.n)))
    with tk.options(progress=True):
        tk.map_lanes(process_of, numbered(1000))
    assert seen == sorted(seen) and seen[-1] == 1000 and len(set(seen)) > 10


def test_workers_do_not_nest():
    def stays(_=None):
        with tk.options(workers=2, engine="loop"):
            return set(tk.map_lanes(process_of, numbered(4))) == {os.getpid()}

    assert tk.map_lanes(stays, numbered(4)).all()
    dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
    for scheduler in ("sync", "threads"):
        assert dask.delayed(stays)().compute(scheduler=scheduler)
        lazy = tk.map_lanes(process_of, da.ones((8, 3), chunks=(4, 3)))
        assert set(lazy.compute(scheduler=scheduler)) == {os.getpid()}


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


@pytest.mark.parametrize("error", [StopIteration, NeedsTwo])
def test_the_first_failing_lane_raises(error):
    def func(v):
        if v[0] == 10:
            time.sleep(0.2)
            raise error("lane", 10)
        if v[0] > 10:
            raise ValueError
        v[1] = -1
        return 0

    x = numbered()
    with pytest.raises(error, match="10"):
        tk.apply_along_axis(func, 1, x)
    assert_array_equal(x[:, 1], np.where(x[:, 0] < 10, -1, x[:, 0]))


def test_a_dead_worker_is_an_error():
    here = os.getpid()
    with pytest.raises(RuntimeError, match="worker process died"):
        tk.map_lanes(lambda v: os.getpid() != here and os._exit(1), numbered())
    assert_array_equal(tk.map_lanes(lambda v: v, numbered()), numbered())


def test_bad_requests_are_named(monkeypatch):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="pickled"):
        tk.map_lanes(lambda v: lock.locked(), numbered())
    with pytest.raises(ValueError, match="workers"), tk.options(workers=0):
        pass
    monkeypatch.setitem(sys.modules, "joblib", None)
    with pytest.raises(ImportError, match="parallel"):
        tk.map_lanes(process_of, numbered())


INTERRUPTED = """
import os, signal, sys, time, numpy as np, tensorkit as tk
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
def wait(v):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(100)
try:
    with tk.options(workers=2):
        tk.map_lanes(wait, np.ones((8, 2)))
except KeyboardInterrupt:
    print("interrupted", flush=True)
    sys.stdin.read()
"""


def test_ctrl_c_leaves_no_worker():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", INTERRUPTED], **pipes) as program:
        workers = [int(program.stdout.readline()) for _ in range(2)]
        program.send_signal(signal.SIGINT)
        assert program.stdout.readline() == "interrupted\n"
        for worker in workers:
            with pytest.raises(ProcessLookupError):
                os.kill(worker, 0)
