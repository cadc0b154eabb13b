"""Kernels against the machine's measured limits: `python -m benchmarks.limits [--write]`."""

from __future__ import annotations

import sys

import numpy as np

import tilewright as tw
from tilewright.driver.profiling.roofline import bandwidth, peak_operations
from tilewright.tune.workloads import WORKLOADS

from .timing import prepare_process
from .workloads.report import publish
from .workloads.rows import ROWS, Row

PRODUCTS = [Row(f"matmul {n}x{n}x{n}", "matmul", (n, n, n)) for n in (1024, 2048)]
STREAMING = ("gemv", "softmax", "layer_norm", "fused_gelu", "sum", "transpose", "blur")
ROUNDS = 4


def share(row, threads):
    """Like the limits, a kernel counts at its best, since other programs only ever slow it."""
    tw.set_num_threads(threads)
    tensors = WORKLOADS[row.workload](*row.sizes)
    module = tw.build(tw.auto_schedule(tensors[-1]), tensors)
    random = np.random.default_rng(0)
    values = [random.standard_normal(tuple(map(int, x.shape)), "float32") for x in tensors]
    arrays, size = [tw.nd.array(each) for each in values], sum(each.nbytes for each in values)
    timer, seconds = module.time_evaluator(module.entry_name, None, 1, 8), []
    for _ in range(ROUNDS):
        limit = peak_operations(again=True) if row in PRODUCTS else bandwidth(size, again=True)
        seconds.append(timer(*arrays).min)
    work, unit = (2 * np.prod(row.sizes), "GFLOP/s") if row in PRODUCTS else (size, "GB/s")
    return f"{limit / 1e9:.0f} {unit} | {work / min(seconds) / limit:.0%}"


def main():
    prepare_process()
    lines = [
        "| Workload | 1 thread: limit | reached | 2 threads: limit | reached |",
        "|---|--:|--:|--:|--:|",
    ]
    for row in [*PRODUCTS, *(row for row in ROWS if row.workload in STREAMING)]:
        lines.append(f"| {row.label} | {share(row, 1)} | {share(row, 2)} |")
    publish("limits", "\n".join(lines), "--write" in sys.argv)


if __name__ == "__main__":
    main()
