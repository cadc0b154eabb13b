"""Timing several contenders in turn, so that drift in the machine's speed hits them alike."""

from __future__ import annotations

import math
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

_SAMPLE_SECONDS = 0.04
# Long enough for the spinning threads of OpenBLAS and OpenMP to go to sleep.
_PAUSE_SECONDS = 0.12
_KEEP_FREED_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": "2000000000",
    "MALLOC_MMAP_THRESHOLD_": "2000000000",
}


class Timing(NamedTuple):
    seconds: float  # the median of the rounds
    spread: float  # their range, as a share of the median


def prepare_process(settings: Mapping[str, str] | None = None) -> None:
    """Restart with an environment that is fair to the peers, unless this is one already."""
    wanted = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    wanted |= _KEEP_FREED_MEMORY | dict(settings or {})
    if wanted != dict(os.environ):
        os.execve(sys.executable, sys.orig_argv, wanted)


def _sample(function: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - start) / calls


def time_in_turn(
    contenders: Mapping[str, Callable[[], object]], rounds: int, threads: int = 1
) -> dict[str, Timing]:
    calls = {}
    for name, function in contenders.items():
        function()
        calls[name] = max(int(_SAMPLE_SECONDS / 3 / _sample(function, 1)), 1)
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            time.sleep(_PAUSE_SECONDS if threads > 1 else 0)
            _sample(function, calls[name])  # wakes its threads, and brings its data back in
            samples[name].append(
                statistics.median(_sample(function, calls[name]) for _ in range(3))
            )
    medians = {name: statistics.median(times) for name, times in samples.items()}
    return {
        name: Timing(medians[name], (max(times) - min(times)) / medians[name])
        for name, times in samples.items()
    }


def least_times(
    contenders: Mapping[str, Callable[[], object]], rounds: int, threads: int = 1
) -> dict[str, float]:
    """Each one's shortest call. One thread is timed in CPU time, which other work disturbs less."""
    clock = time.process_time if threads == 1 else time.perf_counter
    least = dict.fromkeys(contenders, math.inf)
    for _ in range(rounds):
        for name, function in contenders.items():
            if threads > 1:
                time.sleep(_PAUSE_SECONDS)
                function()  # wakes its threads
            start = clock()
            function()
            least[name] = min(least[name], clock() - start)
    return least


def describe_machine() -> str:
    from tilewright.ir.target import Target

    target = Target("llvm")
    vectors = f"{8 * target.vector_bytes}-bit vectors"
    return f"{platform.machine()} {target.cpu}, {vectors}, {os.cpu_count()} cores"
