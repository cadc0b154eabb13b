"""Loops over a state beside their peers: `python -m benchmarks.loops [NAME ...] [--write]`."""

from __future__ import annotations

from functools import partial

import numpy as np

import tilewright as tw
from tilewright import te

from .. import comparison
from ..timing import least_times
from .rows import ROWS, STENCILS

_CALLS = 1000


def peers_of(row):
    from . import peers

    return getattr(peers, row.name)


def on_two_threads(row, options):
    inputs, results = row.tensors()
    arrays, seconds = row.arrays(inputs), []
    for threads in (1, 2):
        tw.set_num_threads(threads)
        kernel = tw.compile(inputs, results, options.target)
        call = partial(kernel, *arrays, out=kernel(*arrays))
        seconds += least_times({"ours": call}, options.rounds, threads).values()
    tw.set_num_threads(1)
    return f"{row.name} {seconds[0] / seconds[1]:.2f}x"


def appending(options):
    """The seconds that it takes to write one row of a 32 MB cache."""
    cache, row, position = te.placeholder((8192, 1024)), te.placeholder((1024,)), te.var("position")
    result = te.scatter(cache.shape, row.shape, lambda j: (position, j), row, init=cache)
    kernel = tw.compile([cache, row, position], result, options.target)
    rows, new = np.ones((8192, 1024), "float32"), np.zeros(1024, "float32")

    def fill():
        for place in range(_CALLS):
            kernel(rows, new, place * 8, out=rows)

    seconds = least_times({"ours": fill}, options.rounds)["ours"] / _CALLS
    assert rows.sum() == (8192 - _CALLS) * 1024
    return seconds


def lines(rows, options):
    yield from comparison.table(rows, peers_of, options)
    if stencils := [row for row in rows if row in STENCILS]:
        speeds = ", ".join(on_two_threads(row, options) for row in stencils)
        yield from ("", f"Two threads over one: {speeds}.")
    yield from ("", f"Appending a row of 4 KB to a 32 MB cache: {appending(options) * 1e6:.1f} µs.")


def main():
    parser = comparison.option_parser(__doc__)
    parser.set_defaults(rounds=5)
    options = parser.parse_args()
    rows = comparison.chosen_rows(parser, options, ROWS)
    if options.threads > 1:
        parser.error("the numba loops are serial, so it takes one thread")
    comparison.prepare(options)
    comparison.publish("loops", lines(rows, options), options)


if __name__ == "__main__":
    main()
