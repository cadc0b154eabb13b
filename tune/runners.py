"""Where candidates are measured. `cluster` has the other kind of runner."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from ..ir.errors import BoundsError, Error
from ..runtime.gate import linked_runtime
from ..runtime.nd import aligned_empty
from ..runtime.threads import set_num_threads
from .checking import Case, Oracle
from .examples import shape_of
from .measuring import Job, Measurer, Program, require_timing, stopwatch
from .problem import Problem
from .workers import Failure, Pool


class Runner(Protocol):
    def prepare(self, case: Case) -> None:
        """Use this case for the jobs from now on."""

    def run(
        self, jobs: Sequence[Job], timeout: float, deadline: float = math.inf
    ) -> Iterator[tuple[int, Any]]:
        """As `Pool.map` over a Measurer, with never two jobs at once on one machine."""

    def close(self) -> None: ...


class LocalRunner:
    def __init__(self, problem: Problem):
        require_timing(problem.target)
        self.problem = problem
        self._pool: Pool | None = None

    def prepare(self, case: Case) -> None:
        self.close()
        self._pool = measuring_pool(Measurer(case, self.problem.device, self.problem.threads))

    def run(
        self, jobs: Sequence[Job], timeout: float, deadline: float = math.inf
    ) -> Iterator[tuple[int, Any]]:
        assert self._pool is not None
        return self._pool.map(jobs, timeout, deadline)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()


def measuring_pool(measurer: Measurer) -> Pool:
    linked_runtime()  # compiled here once, and not in each worker that replaces a lost one
    if measurer.device.is_host:
        return Pool(measurer)
    return Pool(measurer, fresh=True, setup=Measurer.open_device)


class _Execution:
    def __init__(self, problem: Problem, program: Program):
        self.program, self.device, self.threads = program, problem.device, problem.threads
        self.results = [(shape_of(problem, each), each.dtype.numpy) for each in problem.outputs]

    def __call__(self, inputs: Sequence[Any]) -> list[Any] | BoundsError:
        set_num_threads(self.threads)
        outputs = [aligned_empty(shape, dtype) for shape, dtype in self.results]
        for output in outputs:
            output.fill(0)
        measure, results = stopwatch(self.program, Case(inputs, ()), self.device, outputs)
        try:
            measure(1)
        except BoundsError as error:
            return error
        return results()


def compiled_oracle(problem: Problem, program: Program, timeout: float) -> Oracle:
    """An oracle that runs a trusted program in a worker, where the evaluator would be too slow."""

    def run(inputs: Sequence[Any]) -> Sequence[Any]:
        pool = Pool(_Execution(problem, program), fresh=problem.target.is_gpu)
        try:
            reply: list[Any] | BoundsError | Failure = pool.call(inputs, timeout)
        finally:
            pool.close()
        if isinstance(reply, Failure):
            raise Error(f"the untuned kernel of {problem.name} does not run: {reply.detail}")
        if isinstance(reply, BoundsError):
            raise reply
        return reply

    return run
