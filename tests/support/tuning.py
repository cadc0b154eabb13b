"""Small computations to tune, and ways to look at what a tuner leaves behind."""

import json
import os
import time
from pathlib import Path

import pytest

from tilewright import te


def scale(size=4096, name="B"):
    a = te.placeholder((size,), name="A")
    return a, te.compute((size,), lambda i: a[i] * 3.0, name=name)


def dense(layers=1, size=24):
    """(the inputs, the result) of equal products, each with a bias."""
    x, weights, bias = inputs = [te.placeholder((size,) * rank) for rank in (2, 2, 1)]

    def layer(x):
        k = te.reduce_axis((0, size), "k")
        product = te.compute(x.shape, lambda i, j: te.sum(x[i, k] * weights[k, j], k), "product")
        return te.compute(x.shape, lambda i, j: product[i, j] + bias[j], "layer")

    for _ in range(layers):
        x = layer(x)
    return inputs, x


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def trials_of(path):
    return [line for line in lines_of(path) if "beat" not in line]


def local_cluster(folder, workers, **options):
    """A Dask cluster on the loopback interface."""
    return pytest.importorskip("distributed").LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=folder,
        silence_logs=50,
        **options,
    )


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def children_of(pid=None):
    threads = Path(f"/proc/{pid or os.getpid()}/task").glob("*/children")
    return {int(child) for each in threads for child in each.read_text().split()}


def wait_until(condition):
    """The limit only keeps a broken test from hanging."""
    limit = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < limit
        time.sleep(0.02)
