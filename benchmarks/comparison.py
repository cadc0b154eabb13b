"""What the benchmarks of users' kernels share: options, a cold compile, checks and the table."""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from functools import partial
from itertools import chain
from typing import NamedTuple
from unittest import mock

import tilewright as tw
from tilewright import te
from tilewright.ir.target import Target

from .timing import describe_machine, least_times, prepare_process
from .workloads.report import DOCS, write_section

OURS, REFERENCE = "tilewright", "reference"
_THREAD_POOLS = ("TILEWRIGHT", "OMP", "OPENBLAS", "NUMBA", "HL")
_PEERS_WITHOUT_AVX512 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "OPENBLAS_CORETYPE": "Haswell",
    "OPENCV_CPU_DISABLE": "AVX512-SKX",
    "OPENCV_IPP": "avx2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "HL_TARGET": "x86-64-linux-sse41-avx-f16c-fma-avx2",
}


class Result(NamedTuple):
    name: str
    seconds: float
    peer: str
    peer_seconds: float
    compile_seconds: float

    @property
    def speed(self):
        return self.peer_seconds / self.seconds


def option_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help="the rows to run; all, if none is named")
    parser.add_argument("--target", default="llvm", help="such as 'llvm -mcpu=haswell'")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--write", action="store_true", help="update the table in docs/")
    return parser


def chosen_rows(parser, options, rows):
    names = {row.name: row for row in rows}
    if unknown := [name for name in options.names if name not in names]:
        parser.error(f"there is no row {unknown[0]!r}; the rows are {', '.join(names)}")
    if options.names and options.write:
        parser.error("--write replaces the whole table, so it takes no names")
    return [names[name] for name in options.names or names]


def prepare(options):
    """Give the peers our thread count and vector width, and load the compiler."""
    settings = {f"{name}_NUM_THREADS": str(options.threads) for name in _THREAD_POOLS}
    if Target(options.target).vector_bytes == 32 < Target("llvm").vector_bytes:
        settings |= _PEERS_WITHOUT_AVX512
    prepare_process(settings)
    A, k = te.placeholder((8, 8)), te.reduce_axis((0, 8))
    compile_cold([A], [te.compute((8,), lambda i: te.sum(A[i, k], axis=k))], options.target)


def compile_cold(inputs, results, target):
    """(the kernel, the CPU seconds that planning and building it take with an empty cache)"""

    def clock():
        children = os.times()
        return time.process_time() + children.children_user + children.children_system

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, TILEWRIGHT_CACHE_DIR=folder),
    ):
        start = clock()
        kernel = tw.compile(inputs, results, target)
        return kernel, clock() - start


def measure(row, make_peers, options):
    """Check ours and every peer against the first of `make_peers(*arrays)`, then time them."""
    inputs, results = row.tensors()
    arrays = row.arrays(inputs)
    kernel, compile_seconds = compile_cold(inputs, results, options.target)
    peers = make_peers(*arrays)
    contenders = {OURS: partial(kernel, *arrays, out=kernel(*arrays)), **peers}
    first = next(iter(peers))
    wanted = peers[first]()
    for name, call in contenders.items():
        if name != first:
            row.check(name, call(), wanted)
    contenders.pop(REFERENCE, None)
    times = least_times(contenders, options.rounds, options.threads)
    ours, best = times.pop(OURS), min(times, key=times.get)
    return Result(row.name, ours, best, times[best], compile_seconds)


def table(rows, peers_of, options):
    yield "| Kernel | ms | fastest peer, ms | speed | compile, s |"
    yield "|---|--:|---|--:|--:|"
    speeds = []
    for row in rows:
        result = measure(row, peers_of(row), options)
        speeds.append(result.speed)
        yield (
            f"| {result.name} | {result.seconds * 1e3:.3g} "
            f"| {result.peer} {result.peer_seconds * 1e3:.3g} "
            f"| {result.speed:.2f}x | {result.compile_seconds:.2f} |"
        )
    yield f"| **geometric mean** | | | **{statistics.geometric_mean(speeds):.2f}x** | |"
    yield f"| **worst** | | | **{min(speeds):.2f}x** | |"


def publish(section, lines, options, page="performance.md"):
    """Print each line as it is measured, and if asked put them in a page of the manual."""
    threads = f"{options.threads} thread{'s' * (options.threads > 1)}"
    target = "" if options.target == "llvm" else f" for `{options.target}`"
    printed = []
    for line in chain(lines, ["", f"Measured with {threads}{target} on {describe_machine()}."]):
        print(line, flush=True)
        printed.append(line)
    if options.write:
        write_section(DOCS / page, section, "\n".join(printed))
