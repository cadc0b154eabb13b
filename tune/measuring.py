"""Running one compiled candidate: check its results, then time it.

This is the only place where the tuner meets a device. It needs no compiler and no computation, so
it runs as well on another machine.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..driver.kernel import Kernel
from ..ir.errors import Error, InternalError, TargetError
from ..ir.target import Target
from ..runtime import nd
from ..runtime.device import Device, device
from ..runtime.device_limits import device_for
from ..runtime.machine import check_runs_here
from ..runtime.module import Module
from ..runtime.signature import Machine
from ..runtime.threads import set_num_threads
from .checking import Case
from .examples import aligned_copy
from .workers import Crash

# A candidate this many times slower than the best is not timed again.
_HOPELESS = 2.0
_BEHIND = 1.2
_SAMPLE_SECONDS = 5e-4
_INTERRUPTION_SECONDS = 0.015
_DRIVER_ERRORS = (TargetError, InternalError, MemoryError)


@dataclass(frozen=True, eq=False)
class Program:
    """A module that takes inputs, outputs and then `constants`, unless `order` permutes them."""

    module: Module
    constants: Sequence[Any] = ()
    order: Sequence[int] | None = None

    @staticmethod
    def of(kernel: Kernel) -> Program:
        return Program(kernel.module, kernel.constant_arguments)


@dataclass(frozen=True)
class Outcome:
    """`status` is "ok", or how it failed: "refused", "failed", "crashed", "timeout" or "wrong"."""

    status: str
    seconds: float | None = None  # the least of `rounds`
    detail: str = ""
    rounds: Sequence[float] = ()


@dataclass(frozen=True, eq=False)
class Job:
    """Programs to time in turn, each for about `seconds`. `best` is the time to beat."""

    programs: Sequence[Program]
    seconds: float
    best: float = math.inf
    rounds: int = 3

    def is_hopeless(self, seconds: float) -> bool:
        return seconds > _HOPELESS * self.best + 0.05


def require_timing(target: Target) -> None:
    """Raise TargetError unless kernels for `target` can be timed here."""
    if not target.is_gpu:
        check_runs_here(Machine(target.triple, target.cpu, target.features))
    elif device_for(target).is_emulator:
        raise TargetError(
            "the CUDA emulator's running time says nothing about a GPU's",
            "unset TILEWRIGHT_CUDA_EMULATOR, on a machine with a GPU",
        )
    else:
        device_for(target).require()


def stopwatch(
    program: Program, case: Case, place: Device, blanks: Sequence[Any] | None = None
) -> tuple[Callable[[int], float], Callable[[], list[Any]]]:
    """A function that gives the seconds of so many calls, and one that gives their results."""
    outputs = [each.blank() for each in case.outputs] if blanks is None else blanks
    constants = (aligned_copy(x) if isinstance(x, np.ndarray) else x for x in program.constants)
    arguments = [*case.inputs, *outputs, *constants]
    on_host = place.is_host
    if not on_host:
        arguments = [nd.array(x, place) if isinstance(x, np.ndarray) else x for x in arguments]
        outputs = arguments[len(case.inputs) :][: len(outputs)]
    if program.order is not None:
        arguments = [arguments[position] for position in program.order]
    # Unlike time_evaluator, this makes no call to warm up, which a slow candidate does not deserve.
    measure, finish = program.module.entry_func.launcher.timer(arguments)

    def results() -> list[Any]:
        finish()
        return [each if on_host else each.numpy() for each in outputs]

    return measure, results


class Measurer:
    """Runs jobs on one case."""

    def __init__(self, case: Case, place: Device | str, threads: int):
        self.case, self.device, self.threads = case, device(place), threads
        self._blanks: list[Any] = []
        self._outputs: list[Any] = []

    def open_device(self) -> None:
        """Pay for the driver's start before any candidate's time is running."""
        nd.array(np.zeros(1, "float32"), self.device)

    def __call__(self, job: Job) -> list[Outcome]:
        try:
            return self._measure(job)
        except _DRIVER_ERRORS as error:
            if self.device.is_host:
                raise
            # After a fault, a GPU's driver fails every call until its process ends.
            raise Crash(str(error)) from None

    def _measure(self, job: Job) -> list[Outcome]:
        set_num_threads(self.threads)
        if not self._blanks:
            self._blanks = [each.blank() for each in self.case.outputs]
            self._outputs = list(map(aligned_copy, self._blanks))
        starts = [self._start(program, job) for program in job.programs]
        times: list[list[float]] = [[] for _ in starts]
        for turn in range(job.rounds):
            # The order changes, so that no program always follows the same one.
            for place in range(len(starts))[:: -1 if turn % 2 else 1]:
                start = starts[place]
                if isinstance(start, Outcome):
                    continue
                measure, first = start
                if times[place] and min(times[place]) > _BEHIND * job.best:
                    continue
                if job.is_hopeless(first):
                    times[place].append(first)
                else:
                    times[place].append(least_time(measure, job.seconds / job.rounds))
        return [
            start if isinstance(start, Outcome) else Outcome("ok", min(each), "", each)
            for start, each in zip(starts, times, strict=True)
        ]

    def _start(self, program: Program, job: Job) -> tuple[Callable[[int], float], float] | Outcome:
        """Call the program once and check it. Gives its stopwatch and the time of a call."""
        # Programs share their outputs, so that none is favoured by where its arrays lie.
        for output, blank in zip(self._outputs, self._blanks, strict=True):
            output[...] = blank
        try:
            measure, results = stopwatch(program, self.case, self.device, self._outputs)
            if self.device.is_host and self.threads == 1:
                measure = without_interruptions(measure)
            first = measure(1)
        except (Error, MemoryError) as error:
            if not self.device.is_host and isinstance(error, _DRIVER_ERRORS):
                raise
            return Outcome("failed", None, str(error))
        if (fault := self.case.mismatch(results())) is not None:
            return Outcome("wrong", None, fault)
        # A GPU's driver compiles during the first call, some as late as its first dispatch.
        return measure, measure(1) if job.is_hopeless(first) and not self.device.is_host else first


def without_interruptions(measure: Callable[[int], float]) -> Callable[[int], float]:
    """The stopwatch of one thread, less the time for which other programs had its processor."""
    # Some sandboxes advance this clock only in ticks.
    if not 0 < abs(time.process_time() - time.process_time()) < _SAMPLE_SECONDS / 10:
        return measure

    def timed(number: int) -> float:
        start = time.process_time()
        return min(measure(number), time.process_time() - start)

    return timed


def least_time(measure: Callable[[int], float], seconds: float) -> float:
    """The least time of a call, among samples that take about `seconds` in all."""
    least, spent, number, count = math.inf, 0.0, 1, 0
    # One interruption can outlast `seconds`, and must not be the only sample of a fast kernel.
    while spent < seconds or not count or (count < 3 and spent < _INTERRUPTION_SECONDS):
        sample = max(measure(number), 1e-9)
        spent += sample
        if sample >= _SAMPLE_SECONDS / 4:
            least, count = min(least, sample / number), count + 1
        else:  # too short for the clock
            number = math.ceil(number * min(_SAMPLE_SECONDS / sample, 100))
    return least
