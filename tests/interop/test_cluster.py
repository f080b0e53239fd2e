"""Runs on worker processes, which reach each other on loopback only."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from support import normal, same

import tensorkit as tk

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

WORKER_BYTES = 400e6


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=WORKER_BYTES,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def process_ids(client):
    return set(client.run(os.getpid).values())


def test_workers_give_the_in_memory_answer(client):
    x, weight = normal(4, 3, 40, 50), normal(2, 3, 3, 3)
    for func in (
        lambda a: tk.apply_along_axis(lambda v: v[::2] if v[0] > 0 else v[1::2] - v.std(), 2, a),
        lambda a: tk.map_lanes(lambda v: (v.min(), len(repr(v[0]))), a, axis=1)[1],
        lambda a: tk.logsumexp(a, axis=(0, 3)),
        lambda a: tk.matmul(a, tk.transpose(a, (0, 1, 3, 2))),
        lambda a: tk.conv2d(a, weight, padding=1),
    ):
        same(func(da.from_array(x, (2, 2, 15, 20))).compute(), func(x), rtol=1e-13)


def test_an_array_four_times_the_memory_of_the_workers(client):
    lanes, length = 16_384, 256
    blocks = int(4 * 2 * WORKER_BYTES / (lanes * length * 8)) + 1
    offsets = da.arange(blocks * lanes, chunks=lanes, dtype=float)
    x = offsets[:, None] + np.arange(length)
    before = process_ids(client)
    anomalies = tk.apply_along_axis(lambda v: v - v.mean(), 1, x)
    same(tk.max(anomalies, axis=0).compute(), np.arange(length) - (length - 1) / 2)
    assert x.nbytes > 4 * 2 * WORKER_BYTES
    assert process_ids(client) == before


def test_the_example(client, tmp_path):
    for module in "xarray", "matplotlib":
        pytest.importorskip(module)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pixel_trends.py"))
    picture = tmp_path / "map.png"
    address = client.scheduler.address
    error = example["main"](["--scheduler", address, "--size", "64", "--output", str(picture)])
    assert error < 0.01
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_a_worker_that_restarts_midway(client):
    def held_back(block, block_id):
        if block_id[0] == 7:
            distributed.Event("restarted").wait(timeout=60)
        return block

    x = normal(800, 32)
    lazy = da.from_array(x, (100, 32)).map_blocks(held_back, meta=x)
    result = tk.apply_along_axis(lambda v: np.cumsum(v - v.mean()), 1, lazy).persist()
    done = next(distributed.as_completed(distributed.futures_of(result)))
    before = process_ids(client)
    client.restart_workers(list(client.who_has([done])[done.key]))
    distributed.Event("restarted").set()
    same(result.compute(), np.cumsum(x - x.mean(1, keepdims=True), 1))
    assert process_ids(client) != before
