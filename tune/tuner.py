"""`tune`: search the planner's decisions, and keep the results as records."""

from __future__ import annotations

import contextlib
import math
import numbers
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..driver.kernel import Kernel
from ..driver.reference.arguments import bind_arguments
from ..driver.tuned.json_lines import RecordWarning, append_lines
from ..driver.tuned.recorded import replayed
from ..driver.tuned.records import (
    Place,
    Record,
    allowed,
    best_record,
    key_of,
    load_records,
    standing_winners,
)
from ..ir.errors import ArgumentError, ScheduleError, user_location
from ..ir.expr import Var
from ..ir.tensor import Tensor
from ..runtime.paths import user_path
from ..schedule.schedule import Schedule
from .cluster import on_cluster
from .engine import INTERRUPTED, Budget, Engine, Entry, StopTuning
from .examples import aligned_copy
from .measuring import Outcome, require_timing
from .problem import Problem, make_problem
from .record_files import prepare_file
from .search import make_search
from .space import Candidate, PlanSpace

__all__ = ["CompilerFaultWarning", "Trial", "Tuning", "tune"]

DEFAULT_SECONDS = 10.0
_FAULTS = {"wrong": "gave a wrong result", "crashed": "crashed", "failed": "failed"}
_EARLIER_WINNERS = 8


class CompilerFaultWarning(UserWarning):
    """A legal schedule gave a wrong result or a crash. It was not kept; please report it."""


@dataclass(frozen=True)
class Trial:
    """`status` is "ok", "refused", "timeout", "crashed", "failed" or "wrong". `elapsed` is when it
    finished, in seconds from the start, and `choices` has the knobs that were changed."""

    status: str
    seconds: float | None
    elapsed: float
    choices: Mapping[str, Any]
    detail: str = ""


@dataclass(eq=False)
class Tuning:
    """The results so far. `seconds` is the time of a call of the best kernel."""

    problem: Problem = field(repr=False)
    records: Path
    search: str
    resumed: int
    trials: list[Trial] = field(default_factory=list, repr=False)
    seconds: float = math.nan
    speedup: float = 1.0
    elapsed: float = 0.0
    stopped: str = ""
    checked_against: str = field(default="", repr=False)
    _trace: Any = field(default=None, repr=False)

    @property
    def untuned_seconds(self) -> float:
        return self.seconds * self.speedup

    @property
    def faults(self) -> list[Trial]:
        """The trials that show a fault in the compiler."""
        return [each for each in self.trials if each.status in _FAULTS]

    @cached_property
    def schedule(self) -> Schedule:
        return replayed(self.problem.outputs, self._trace)

    @cached_property
    def kernel(self) -> Kernel:
        """The best schedule, compiled. With one output it returns an array, and else a tuple."""
        return self.problem.compile(self.schedule)

    def plot(self, file: Place) -> None:
        """Draw each trial and the best so far, in the format that the file's suffix names."""
        from .plotting import plot

        plot(self, self.problem.name, user_path(file))


class _Recorder:
    """Writes each result to the record file before anything else learns of it."""

    def __init__(self, result: Tuning, start: float, watch: Callable[[Tuning], None]):
        problem = result.problem
        self.result, self.start, self.watch = result, start, watch
        self.key = key_of(problem.outputs, problem.constants, problem.target, problem.threads)
        self.unsaved: list[bytes] = []

    def _note(self, candidate: Candidate, outcome: Outcome, beat: list[str] | None) -> None:
        record = Record(
            *self.key,
            outcome.status,
            candidate.recipe,
            outcome.seconds and float(f"{outcome.seconds:.5g}"),
            self.result.problem.name,
            round(time.time(), 4),
            dict(candidate.changes),
            beat,
            outcome.detail[:500],
            candidate.kernels if beat is not None and candidate.kernels else None,
        )
        self.unsaved.append(record.line())
        self.result.elapsed = time.monotonic() - self.start

    def save(self) -> None:
        try:
            append_lines(self.result.records, self.unsaved)
        except OSError as error:
            raise StopTuning(f"cannot write to {self.result.records}: {error.strerror}") from None
        self.unsaved.clear()

    def trial(self, candidate: Candidate, outcome: Outcome) -> None:
        self._note(candidate, outcome, None)
        result, changes = self.result, dict(candidate.changes)
        trial = Trial(outcome.status, outcome.seconds, result.elapsed, changes, outcome.detail)
        result.trials.append(trial)
        self.save()
        if outcome.status in _FAULTS:
            message = (
                f"compiler fault: {result.problem.name} with the choices {changes} "
                f"{_FAULTS[outcome.status]} and was not kept: {outcome.detail}"
            )
            warnings.warn(message, CompilerFaultWarning, stacklevel=2)
        self.watch(result)

    def winner(self, entry: Entry, beaten: Sequence[Candidate], speedup: float) -> None:
        self._note(entry.candidate, Outcome("ok", entry.seconds), [x.identity for x in beaten])
        self.result.seconds, self.result.speedup = entry.seconds, speedup
        self.save()
        self.watch(self.result)


def make_budget(seconds: float | None, trials: int | None, timeout: float) -> Budget:
    for name, value in {"seconds": seconds, "trials": trials, "timeout": timeout}.items():
        kind, noun = (numbers.Integral, "integer") if name == "trials" else (numbers.Real, "number")
        is_absent = value is None and name != "timeout"
        if not is_absent and not (isinstance(value, kind) and 0 < value < math.inf):
            raise ArgumentError(
                f"{name} must be a positive {noun}, not {value!r}", None, user_location()
            )
    return Budget(seconds or (math.inf if trials else DEFAULT_SECONDS), trials or math.inf, timeout)


def _ignore(result: Tuning) -> None:
    pass


def _first_candidates(
    space: PlanSpace, earlier: Sequence[Record], records: Place | None
) -> list[Candidate]:
    """The default, and whatever `compile` may be using in its place."""
    problem, first = space.problem, [space.candidate({})]
    winners = standing_winners(earlier)[:_EARLIER_WINNERS] or filter(None, [best_record(earlier)])
    for record in winners:
        # Knobs that the planner no longer has lead elsewhere, but the trace can still compete.
        candidate = Candidate(record.digest, record.trace, record.choices)
        with contextlib.suppress(ScheduleError):
            if (planned := space.candidate(record.choices)).identity == record.digest:
                candidate = planned
        first.append(candidate)
    if planning := problem.recalled(records):
        first.append(space.candidate(planning.changes.recalled))
    distinct: dict[str, Candidate] = {}
    for candidate in first:
        distinct.setdefault(candidate.identity, candidate)
    return list(distinct.values())


def tune_problem(
    problem: Problem,
    budget: Budget,
    records: Place | None = None,
    search: str | None = None,
    seed: int | None = None,
    cluster: str | None = None,
    examples: Sequence[Any] | None = None,
    watch: Callable[[Tuning], None] = _ignore,
    start: float | None = None,
) -> Tuning:
    """Ctrl-C ends it with the results so far. `watch` is called whenever they change."""
    start = time.monotonic() if start is None else start
    if cluster is None:
        require_timing(problem.requested or problem.target)
    else:
        problem = on_cluster(problem, cluster)
    space = PlanSpace(problem)
    chooser = make_search(space, search, seed)
    key = key_of(problem.outputs, problem.constants, problem.target, problem.threads)
    path = prepare_file(records, key.computation)
    earlier = allowed(load_records(path, key), problem.winograd)
    history = {x.digest: (x.choices, x.seconds if x.status == "ok" else None) for x in earlier}
    chooser.remember({key: (x, seconds or math.inf) for key, (x, seconds) in history.items()})
    first = _first_candidates(space, earlier, records)
    result = Tuning(problem, path, chooser.name, len(history))
    recorder = _Recorder(result, start, watch)
    engine = Engine(
        problem, space, chooser, budget, recorder, cluster, examples, history, start=start
    )
    result.stopped = engine.run(first)
    if recorder.unsaved:
        try:
            recorder.save()
        except StopTuning as error:
            warnings.warn(f"{error}; the last result is not saved", RecordWarning, stacklevel=3)
    assert engine.leader is not None
    result._trace, result.checked_against = engine.leader.candidate.recipe, engine.checked_against
    result.seconds, result.speedup = engine.leader.seconds, engine.speedup
    result.elapsed = time.monotonic() - start
    return result


def tune(
    inputs: Sequence[Tensor | Var],
    outputs: Tensor | Sequence[Tensor],
    target: Any = None,
    *,
    seconds: float | None = None,
    trials: int | None = None,
    constants: Mapping[Tensor, Any] | None = None,
    records: Place | None = None,
    sizes: Mapping[Var | str, float] | None = None,
    examples: Sequence[Any] | None = None,
    search: str | None = None,
    seed: int | None = None,
    timeout: float = 10.0,
    cluster: str | None = None,
    name: str | None = None,
    progress: bool | None = None,
    winograd: bool = False,
) -> Tuning:
    """Search for a faster schedule than `auto_schedule`'s, and record it for `compile` and `jit`.

    It stops after `seconds` (10 by default) or `trials`, or when every schedule has been tried.
    Results are appended to `records`, by default the user's own store, and a later call resumes
    from them. Candidates run on `examples`, a value for each input; without them, on random data,
    with the variables set by `sizes`. `search` is "analytic" or "random". `timeout`
    limits each build and each run, and `cluster` is the address of a Dask scheduler to run on.
    `progress` shows a bar, by default if standard error is a terminal. `winograd=True` lets
    candidates use Winograd's method; such a record serves only callers that pass it too.
    """
    from .progress import progress_bar

    start, budget = time.monotonic(), make_budget(seconds, trials, timeout)
    problem = make_problem(inputs, outputs, target, constants, sizes, name, winograd)
    if examples is not None:
        if not isinstance(examples, list | tuple):
            raise ArgumentError("examples is not a list", "give a value for each input")
        bound = bind_arguments(problem.inputs, examples)
        sizes = {var.name: bound.scalars[var].item() for var in problem.variables}
        problem = make_problem(
            problem.inputs, problem.outputs, target, constants, sizes, name, winograd
        )
        examples = [
            value if isinstance(each, Var) else aligned_copy(_array(each, bound.arrays[each]))
            for each, value in zip(problem.inputs, examples, strict=True)
        ]
    with progress_bar(budget, problem.name, progress) as watch:
        result = tune_problem(
            problem, budget, records, search, seed, cluster, examples, watch, start
        )
    if result.stopped == INTERRUPTED:
        raise KeyboardInterrupt
    return result


def _array(tensor: Tensor, with_lanes: Any) -> Any:
    return with_lanes if tensor.dtype.lanes > 1 else np.asarray(with_lanes[..., 0])
