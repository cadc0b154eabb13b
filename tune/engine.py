"""The tuning loop, for any space and any search.

It works in rounds: a batch is compiled on all the processors, and then measured while nothing else
of ours runs. A single timing never makes a winner. A candidate takes the lead only by beating the
leader when the two are timed in turn, and at the end the finalists meet the default in that way.
"""

from __future__ import annotations

import contextlib
import importlib
import math
import operator
import statistics
import time
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..ir.errors import Error, InternalError
from ..ir.operation import ExternOp
from ..runtime.threads import available_cpus
from .checking import Case, Oracle, make_case, reference, widened
from .cluster import ClusterLostError, ClusterRunner
from .counting import count_work
from .measuring import Job, Outcome, Program
from .problem import Problem
from .runners import LocalRunner, Runner, compiled_oracle
from .search import Search
from .space import Candidate, Space
from .workers import Failure, Pool

INTERRUPTED = "interrupted"
TRIAL_SECONDS = 0.024
_ROUND_SECONDS = 0.008
_DUEL_ROUNDS, _FINAL_ROUNDS, _FINALISTS = 5, 11, 3
# A winner is this much faster, at the least.
_MARGIN = 0.985
_MOST_BUILDERS = 16
_EVALUATED_OPERATIONS_PER_SECOND = 1e9


@dataclass(frozen=True)
class Budget:
    """`timeout` limits each build and each run. `patience` limits trials without a new leader."""

    seconds: float = math.inf
    trials: float = math.inf
    timeout: float = 10.0
    patience: float = math.inf
    builders: int | None = None
    build_timeout: float | None = None
    trial_seconds: float = TRIAL_SECONDS
    trial_rounds: int = 3


@dataclass(eq=False)
class Entry:
    """A candidate that is right, with its latest time."""

    candidate: Candidate
    program: Program
    seconds: float


Times = dict[Entry, Sequence[float]]


class Listener(Protocol):
    def trial(self, candidate: Candidate, outcome: Outcome) -> None:
        """A trial has finished."""

    def winner(self, entry: Entry, beaten: Sequence[Candidate], speedup: float) -> None:
        """`entry` leads, and is `speedup` times as fast as the default."""


class StopTuning(Exception):
    """Raised by a listener, with the reason."""


def is_ahead(challenger: Sequence[float], holder: Sequence[float], margin: float) -> bool:
    """Whether times that were taken in turn show a lead, both at best and as a rule."""
    ratios = map(operator.truediv, challenger, holder)
    return min(challenger) < min(holder) and statistics.median(ratios) < margin


def beats(challenger: Sequence[float], holder: Sequence[float]) -> bool:
    """Whether the lead is too wide and too steady to be noise."""
    wins = sum(map(operator.lt, challenger, holder))
    return wins >= 0.7 * len(holder) and is_ahead(challenger, holder, _MARGIN)


@dataclass(eq=False)
class Engine:
    """One run. `known` has the identities that an earlier run tried; they are not trials again.

    With `strict`, the default is the auto-schedule, whose failure ends the run. Without it
    the default is just the first candidate, and there is no final.
    """

    problem: Problem
    space: Space
    search: Search
    budget: Budget
    listener: Listener
    cluster: str | None = None
    examples: Sequence[Any] | None = None
    known: Container[str] = ()
    strict: bool = True
    start: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.default: Entry | None = None
        self.leader: Entry | None = None
        self.speedup = 1.0
        self.trials = 0
        self.checked_against = "the reference evaluator"
        self._build_timeout = self.budget.build_timeout or self.budget.timeout
        self._last_lead = 0
        self._finalists: list[Entry] = []
        self._earlier: list[Entry] = []
        self._retired: list[Candidate] = []
        self._outcomes: dict[int, Outcome] = {}
        self._is_widened = False
        self._overhead = 0.0  # of a job, beyond the time of the kernel

    def run(self, first: Sequence[Candidate], baseline: Candidate | None = None) -> str:
        """Tune, beginning with `first`: the default and then any earlier winners. Gives the
        reason for stopping. `baseline` defines the answer, if the default does not."""
        # Loaded before the fork, so that no worker has to.
        for name in ("..lower.lower_schedule", "..lower.pipeline", "..backends.cpu.compile"):
            importlib.import_module(name, __package__)
        size = min(self.budget.builders or available_cpus(), _MOST_BUILDERS)
        self._builders = Pool(self.space.build, size)
        self._runner: Runner = (
            LocalRunner(self.problem)
            if self.cluster is None
            else ClusterRunner(self.problem, self.cluster)
        )
        with contextlib.closing(self._builders), contextlib.closing(self._runner):
            try:
                self._begin(first, baseline or first[0])
                reason = self._explore(max(2 * size, 4))
                if self.strict:
                    self._final()
            except KeyboardInterrupt:
                if self.leader is None:
                    raise
                return INTERRUPTED
            except (StopTuning, ClusterLostError) as error:
                if self.leader is None and isinstance(error, Error):
                    raise
                return str(error)
        return reason

    def _begin(self, first: Sequence[Candidate], baseline: Candidate) -> None:
        seconds = self.budget.seconds
        timeout = max(self.budget.timeout, seconds if math.isfinite(seconds) else 0)
        programs = dict(
            self._builders.map([each.recipe for each in first], max(timeout, self._build_timeout))
        )
        if self.strict and isinstance(programs[0], Failure):
            raise Error(f"{self.problem.name} does not compile: {programs[0].detail}")
        self._oracle = self._choose_oracle(baseline, programs[0] if baseline is first[0] else None)
        self._case: Case = make_case(self.problem, self._oracle, self.examples)
        self._runner.prepare(self._case)
        for place, candidate in enumerate(first):
            program = outcome = programs[place]
            if isinstance(program, Program):
                ((_, outcome),) = self._measure([program], timeout, math.inf)
            outcome = _as_outcome(outcome)
            if outcome.seconds is None and self.strict and not place:
                kind = InternalError if outcome.status == "wrong" else Error
                remedy = "allow a longer `timeout`" if outcome.status == "timeout" else None
                raise kind(f"the untuned {self.problem.name} failed: {outcome.detail}", remedy)
            entry = self._enter(candidate, program, outcome)
            if entry is not None and place:
                self._earlier.append(entry)
            elif place:  # it no longer works, or is the default in other words
                self._retired.append(candidate)
        for entry in self._earlier:
            self._duel(entry, math.inf)

    def _choose_oracle(self, baseline: Candidate, program: Any) -> Oracle:
        allowed = min(max(self.budget.seconds / 4, 1), 20) * _EVALUATED_OPERATIONS_PER_SECOND
        is_interpreted = any(isinstance(op, ExternOp) for op in self.problem.operations)
        if is_interpreted or (count_work(self.problem, at_most=True).operations or 0) > allowed:
            # A template's default may be a naive loop nest, slower than the evaluator.
            if self.strict or is_interpreted:
                program = program or self._builders.call(baseline.recipe, self._build_timeout)
            else:
                program = Program.of(self.problem.compile(self.problem.plan().schedule))
            if isinstance(program, Program) and self.cluster is None:
                self.checked_against = "the untuned kernel"
                return compiled_oracle(self.problem, program, max(self.budget.timeout, 60))
        return reference(self.problem)

    def _measure(
        self, programs: Sequence[Program], timeout: float, deadline: float
    ) -> Iterator[tuple[int, Outcome]]:
        """Each program's position and outcome, as they finish."""
        best = self.leader.seconds if self.leader else math.inf
        jobs = [
            Job([program], self.budget.trial_seconds, best, self.budget.trial_rounds)
            for program in programs
        ]
        doubtful, previous = [], time.monotonic()
        for place, reply in self._runner.run(jobs, timeout, deadline):
            outcome = _as_outcome(reply)
            if outcome.seconds is not None:
                spent = max(self.budget.trial_seconds, 3 * outcome.seconds) + outcome.seconds
                self._overhead = max(time.monotonic() - previous - spent, 0)
            if outcome.status == "wrong" and not self._is_widened:
                doubtful.append(place)
            else:
                yield place, outcome
            previous = time.monotonic()
        if doubtful:
            self._is_widened = True
            self._runner.prepare(widened(self._case, self._oracle))
            for place, outcome in self._measure([programs[x] for x in doubtful], timeout, deadline):
                yield doubtful[place], outcome

    def _enter(self, candidate: Candidate, program: Any, outcome: Outcome) -> Entry | None:
        """Book a result. Gives its entry if it is right, and is code that was not seen before."""
        entry, is_first = None, self.leader is None
        if outcome.seconds is not None and _code(program) not in self._outcomes:
            self._outcomes[_code(program)] = outcome
            entry = Entry(candidate, program, outcome.seconds)
            ranked = sorted([*self._finalists, entry], key=lambda each: each.seconds)
            self._finalists = ranked[: _FINALISTS + 2]
            if is_first:
                self.default = self.leader = entry
                self.search.follow(candidate, entry.seconds)
        if candidate.identity not in self.known:
            self.trials += 1
            self.search.observe(candidate, outcome.seconds or math.inf)
            self.listener.trial(candidate, outcome)
            if entry is not None and is_first:
                self.listener.winner(entry, [], 1.0)
        return entry

    def _explore(self, batch_size: int) -> str:
        budget = self.budget
        while True:
            deadline = self.start + budget.seconds - min(self._final_seconds(), budget.seconds / 4)
            if self.trials >= budget.trials:
                return "the trials are spent"
            if self.trials - self._last_lead >= budget.patience:
                return "no gain in the last trials"
            batch = self.search.propose(int(min(batch_size, budget.trials - self.trials)), deadline)
            if time.monotonic() >= deadline:
                return "the time is spent"
            if not batch:
                return "the space is spent"
            if not self._try(batch, deadline):
                return "the time is spent"

    def _try(self, batch: Sequence[Candidate], deadline: float) -> bool:
        """Whether there was time for the whole batch."""
        recipes = [each.recipe for each in batch]
        # Compiling stops in time to measure what it has made.
        measuring = len(batch) * min(self._job_seconds(1, 3), 0.1)
        limit = max(deadline - measuring, (time.monotonic() + deadline) / 2)
        built = dict(self._builders.map(recipes, self._build_timeout, limit))
        fresh: list[tuple[Candidate, Program]] = []
        for place, program in sorted(built.items()):
            if isinstance(program, Failure):
                self._enter(batch[place], None, _as_outcome(program))
            elif (same := self._outcomes.get(_code(program))) is not None:
                self._enter(batch[place], program, same)
            else:
                fresh.append((batch[place], program))
        timeout = self.budget.timeout + self.budget.trial_seconds
        if self.leader is not None and self.strict:  # so slow a candidate is as good as hung
            timeout = min(timeout, 2 + 10 * self._job_seconds(1, 3))
        programs = [program for _, program in fresh]
        results = self._measure(programs, timeout, deadline)
        entries = [self._enter(*fresh[place], outcome) for place, outcome in results]
        best = min(filter(None, entries), key=lambda each: each.seconds, default=None)
        if best is not None and self.leader is not None and best.seconds < self.leader.seconds:
            self._duel(best, self.start + self.budget.seconds)
        return len(built) == len(batch) and len(entries) == len(fresh)

    def _job_seconds(self, programs: int, rounds: int) -> float:
        seconds = self.leader.seconds if self.leader else 0.0
        return programs * (self._overhead + seconds + rounds * (_ROUND_SECONDS + seconds))

    def _final_seconds(self) -> float:
        return 1.2 * self._job_seconds(_FINALISTS + 2, _FINAL_ROUNDS)

    def _in_turn(self, entries: Sequence[Entry], rounds: int, deadline: float) -> Times:
        """The times in each round of the entries that could be timed."""
        job = Job([each.program for each in entries], rounds * _ROUND_SECONDS, rounds=rounds)
        timeout = self.budget.timeout + 5 * rounds * sum(each.seconds for each in entries)
        for _, outcomes in list(self._runner.run([job], timeout, deadline)):
            if not isinstance(outcomes, Failure):
                return self._admit(entries, outcomes)
        return {}

    def _admit(self, entries: Sequence[Entry], outcomes: Sequence[Outcome]) -> Times:
        times = {}
        for entry, outcome in zip(entries, outcomes, strict=True):
            if outcome.seconds is not None:
                entry.seconds, times[entry] = outcome.seconds, outcome.rounds
            else:  # it was right before, so it has a race
                self._finalists = [each for each in self._finalists if each is not entry]
                self.listener.trial(entry.candidate, outcome)
        return times

    def _duel(self, challenger: Entry, deadline: float) -> None:
        holder = self.leader
        if holder is None or holder is challenger:
            return
        times = self._in_turn([holder, challenger], _DUEL_ROUNDS, deadline)
        if len(times) == 2 and beats(times[challenger], times[holder]):
            self.speedup *= holder.seconds / challenger.seconds
            self._crown(challenger, [holder])
        elif times and holder not in times and self.default not in (None, holder):
            self.speedup = 1.0
            self._crown(self.default or holder, [holder])

    def _crown(self, entry: Entry, beaten: Sequence[Entry]) -> None:
        self.leader, self._last_lead = entry, self.trials
        self.search.follow(entry.candidate, entry.seconds)
        self.listener.winner(entry, [*self._retired, *(x.candidate for x in beaten)], self.speedup)

    def _final(self) -> None:
        default, leader = self.default, self.leader
        if default is None or leader is None:
            return
        entries = list(dict.fromkeys([default, leader, *self._earlier]))
        others = [each for each in self._finalists if each not in entries][:_FINALISTS]
        others = [each for each in others if each.seconds < 1.1 * leader.seconds]
        end, rounds = self.start + self.budget.seconds, _FINAL_ROUNDS

        def overruns() -> bool:
            slowest = max(default.seconds - leader.seconds, 0) * (rounds + 1)
            needed = self._job_seconds(len(entries) + len(others), rounds) + slowest
            return time.monotonic() + needed > end

        while others and overruns():
            others.pop()
        while rounds > _DUEL_ROUNDS and overruns():
            rounds -= 2
        entries += others
        times = self._in_turn(entries, rounds, end + 0.25) if len(entries) > 1 else {}
        if default not in times:
            if self._retired:
                self._crown(leader, [])
            return
        winner = default
        for entry in sorted(times, key=lambda each: each.seconds):
            # Whatever has won a duel before, in this run or another, need only stay ahead.
            is_proven = entry is leader or entry in self._earlier
            if is_proven and winner is default and is_ahead(times[entry], times[default], 1):
                winner = entry
        for entry in sorted(times, key=lambda each: each.seconds):
            if all(beats(times[entry], times[each]) for each in (winner, default)):
                winner = entry
        self.speedup = default.seconds / winner.seconds
        self._crown(winner, [each for each in entries if each is not winner])


def _code(program: Program) -> int:
    return hash((program.module.object_code, str(program.order)))


def _as_outcome(reply: Failure | Outcome | Sequence[Outcome]) -> Outcome:
    if isinstance(reply, Failure):
        return Outcome(reply.status, None, reply.detail)
    return reply if isinstance(reply, Outcome) else reply[0]
