"""Timing a kernel in a native loop, so that the cost of calling it from Python is left out."""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir.errors import ArgumentError
from .packed import get_global_func

if TYPE_CHECKING:
    from .module import Function

__all__ = ["BenchmarkResult"]

_FLUSH_FUNCTION = "cache_flush_cpu_non_first_arg"  # TVM's name
_FLUSH_BYTES = 128 * 2**20
_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"))


def duration(seconds: float) -> str:
    scale, unit = next((each for each in _UNITS if seconds >= each[0]), (1e-9, "ns"))
    return f"{seconds / scale:.{4 if seconds / scale >= 999.5 else 3}g} {unit}"


class BenchmarkResult:
    """Seconds per call: `results` holds the mean of each repeat."""

    def __init__(self, results: Sequence[float]):
        self.results = tuple(results)
        self.mean = float(np.mean(results))
        self.median = float(np.median(results))
        self.std = float(np.std(results))
        self.min = min(results)
        self.max = max(results)

    def __repr__(self) -> str:
        names = ("mean", "median", "min", "max", "std")
        figures = ", ".join(f"{name}={getattr(self, name):.4g}" for name in names)
        return f"BenchmarkResult({figures}, results={self.results})"

    def __str__(self) -> str:
        names = ("mean", "median", "min", "max", "std")
        return ", ".join(f"{name} {getattr(self, name) * 1e3:.4g} ms" for name in names)


@dataclass(frozen=True)
class TimeEvaluator:
    """What `Module.time_evaluator` returns: call it with the kernel's arguments."""

    function: Function
    number: int
    repeat: int
    min_repeat_ms: float
    limit_zero_time_iterations: int
    cooldown_interval_ms: float
    repeats_to_cooldown: int
    cache_flush_bytes: int
    f_preproc: str

    def __post_init__(self) -> None:
        for name in ("number", "repeat", "repeats_to_cooldown"):
            value = getattr(self, name)
            if not isinstance(value, numbers.Integral) or not 1 <= int(value) < 2**63:
                raise ArgumentError(f"{name} must be a positive integer, not {value!r}")
        for name in ("min_repeat_ms", "cooldown_interval_ms", "cache_flush_bytes"):
            value = getattr(self, name)
            if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
                raise ArgumentError(f"{name} must be a number that is not negative, not {value!r}")

    def __call__(self, *arguments: Any) -> BenchmarkResult:
        measure, finish = self.function.launcher.timer(arguments)
        prepare = self._preparation(arguments)
        measure(1)
        number, least = int(self.number), self.min_repeat_ms * 1e-3
        results: list[float] = []
        instants = 0
        while len(results) < self.repeat:
            prepare()
            seconds = measure(number)
            instants += seconds == 0
            if seconds < least and instants < self.limit_zero_time_iterations:
                number = math.ceil(number * (1.2 * least / seconds if seconds else 2))
                continue
            results.append(seconds / number)
            if self.cooldown_interval_ms and len(results) % self.repeats_to_cooldown == 0:
                time.sleep(self.cooldown_interval_ms * 1e-3)
        finish()
        return BenchmarkResult(results)

    def _preparation(self, arguments: Sequence[Any]) -> Callable[[], None]:
        """What runs before each repeat."""
        flushes = self.f_preproc == _FLUSH_FUNCTION
        ballast = np.zeros(int(self.cache_flush_bytes) or flushes * _FLUSH_BYTES, np.uint8)
        hook = get_global_func(self.f_preproc) if self.f_preproc and not flushes else None

        def prepare() -> None:
            if hook:
                hook(*arguments)
            ballast[::64] += 1  # touching every line pushes all else out of the caches

        return prepare
