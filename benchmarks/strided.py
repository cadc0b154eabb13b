"""Kernels on views, over the same on compact arrays: `python -m benchmarks.strided [--write]`."""

from __future__ import annotations

import argparse
import functools
import re

import numpy as np

import tilewright as tw
from tilewright import te, topi

from .timing import least_times, prepare_process
from .workloads.report import publish


def stencil(A):
    rows, columns = A.shape
    return te.compute(
        (rows - 2, columns - 2),
        lambda i, j: (A[i, j + 1] + A[i + 2, j + 1] + A[i + 1, j] + A[i + 1, j + 2]) * 0.25,
    )


def product(A):
    return topi.matmul(A, topi.full((A.shape[1], 64), A.dtype, 2.0))


KERNELS = {
    "2 x + 1": lambda A: A * 2 + 1,
    "exp": topi.exp,
    "5-point stencil": stencil,
    "sum": topi.sum,
    "sums of rows": lambda A: topi.sum(A, axis=1),
    "sums of columns": lambda A: topi.sum(A, axis=0),
    "maxima of rows": lambda A: topi.max(A, axis=1),
    "softmax": topi.nn.softmax,
    "product with 64 columns": product,
}
# Each gives a view of some shape, in an array that `new` makes.
VIEWS = {
    "`a[50:-50, 50:-50]`": lambda new, n, m: new(n + 100, m + 100)[50:-50, 50:-50],
    "`a[::2]`": lambda new, n, m: new(2 * n, m)[::2],
    "`a[::-1, ::-1]`": lambda new, n, m: new(n, m)[::-1, ::-1],
    "`a[:, ::2]`": lambda new, n, m: new(n, 2 * m)[:, ::2],
    "`a.T`": lambda new, n, m: new(m, n).T,
    "broadcast": lambda new, n, m: np.broadcast_to(new(1, m), (n, m)),
}
OUTPUT = "`out=` a slice too"


def measure(function, size, rounds, threads, wanted):
    """The seconds on compact arrays, and each view's time as a multiple of that."""

    def new(*shape):
        return np.random.default_rng(0).random(shape, "float32")

    A = te.placeholder((size, size))
    kernel, compact = tw.compile([A], function(A)), new(size, size)
    result, cells, times = kernel(compact), [], []
    for label, view in [*VIEWS.items(), (OUTPUT, next(iter(VIEWS.values())))]:
        if not re.search(wanted, label) or (label == OUTPUT and result.ndim != 2):
            cells.append("")
            continue
        out = view(new, *result.shape) if label == OUTPUT else result
        contenders = {
            "compact": functools.partial(kernel, compact, out=result),
            "view": functools.partial(kernel, view(new, size, size), out=out),
        }
        least = least_times(contenders, rounds, threads)
        cells.append(f"{least['view'] / least['compact']:.2f}")
        times.append(least["compact"])
    return min(times, default=0), cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern to find in the kernel's label")
    parser.add_argument("--views", default="", help="a pattern to find in the view's label")
    parser.add_argument("--size", type=int, default=3000, help="the side of the float32 array")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    prepare_process()
    tw.set_num_threads(options.threads)
    labels = [*VIEWS, OUTPUT]
    lines = [f"| Kernel | Compact, ms | {' | '.join(labels)} |", "|---|--:|" + "--:|" * len(labels)]
    for label, function in KERNELS.items():
        if re.search(options.only, label):
            seconds, cells = measure(
                function, options.size, options.rounds, options.threads, options.views
            )
            lines.append(f"| {label} | {1e3 * seconds:.2f} | {' | '.join(cells)} |")
    publish("strided", "\n".join(lines), options.write)


if __name__ == "__main__":
    main()
