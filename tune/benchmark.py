"""Checking and timing kernels in this process, in turn, so that a busy machine slows all alike."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from ..driver.kernel import Kernel
from ..ir.errors import InternalError
from .checking import make_case, reference, widened
from .measuring import Program, require_timing, stopwatch
from .numpy_peers import Peer
from .problem import Problem

NUMPY = "NumPy"
_ROUNDS = 3
# NumPy's BLAS threads spin for about this long after a call, and would slow the next contender.
_PAUSE_SECONDS = 0.15


def _python_stopwatch(call: Callable[[], Any]) -> Callable[[int], float]:
    def measure(number: int) -> float:
        start = time.perf_counter()
        for _ in range(number):
            call()
        return time.perf_counter() - start

    return measure


def _sample(measure: Callable[[int], float], seconds: float) -> list[float]:
    end = time.perf_counter() + seconds
    first = measure(1)
    number = math.ceil(1e-3 / max(first, 1e-7))
    times = [first] if first > seconds else [measure(number) / number]
    while time.perf_counter() < end:
        times.append(measure(number) / number)
    return times


def benchmark(
    problem: Problem, kernels: Mapping[str, Kernel], peer: Peer | None, seconds: float
) -> dict[str, float]:
    """The seconds of a call of each kernel and of the peer: the lowest decile of the samples,
    because other programs only ever add time. Raises InternalError if a kernel is wrong."""
    require_timing(problem.requested or problem.target)
    oracle = reference(problem) if peer is None else lambda inputs: [peer(inputs, None)]
    case = make_case(problem, oracle)
    watches = {}
    for name, kernel in kernels.items():
        watches[name], results = stopwatch(Program.of(kernel), case, problem.device)
        watches[name](1)
        if case.mismatch(results()) and (fault := widened(case, oracle).mismatch(results())):
            raise InternalError(f"the {name} kernel of {problem.name} is wrong: {fault}")
    if peer is not None:
        out = case.outputs[0].blank()
        watches[NUMPY] = _python_stopwatch(lambda: peer(case.inputs, out))
    times: dict[str, list[float]] = {name: [] for name in watches}
    for _ in range(_ROUNDS):
        for name, measure in watches.items():
            times[name] += _sample(measure, seconds / (_ROUNDS * len(watches)))
            if name == NUMPY:
                time.sleep(_PAUSE_SECONDS)
    return {name: sorted(each)[len(each) // 10] for name, each in times.items()}
