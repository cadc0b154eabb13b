"""Search spaces: named knobs, each setting of which gives a candidate that can be built."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Protocol

from ..driver.tuned.recorded import replayed
from ..driver.tuned.records import digest_of
from ..graph.choices import Choices, Option, Value
from ..plan.planner import Planning
from .measuring import Program
from .problem import Problem

# These knobs decide which kernels and loops there are. The others only adjust a loop.
_OF_THE_GRAPH = {"epilogue", "gather", "inline", "innermost", "periods", "producers", "winograd"}
_OF_THE_GRAPH |= {"blocks", "isolate", "time_tile"}
_OF_A_KERNEL = _OF_THE_GRAPH | {"partial_results", "parts", "tiles"}
_STRUCTURAL = _OF_A_KERNEL | {"launch", "nest"}
_STRUCTURAL_PRIORITY = 8


@dataclass(frozen=True, eq=False)
class Candidate:
    """`recipe` is what the space builds it from. Equal programs have the same `identity`.

    `options` has the default of each knob first, and `changes` the knobs that are off it.
    `priorities` says how much may be gained from each knob, and `estimate` is proportional to the
    time that the cost function expects. `kernels` has the changes again, by the key of each kernel.
    """

    identity: str
    recipe: Any
    changes: Mapping[str, Value] = field(default_factory=dict)
    options: Mapping[str, Sequence[Value]] = field(default_factory=dict)
    priorities: Mapping[str, float] = field(default_factory=dict)
    estimate: float = 1.0
    is_usable: bool = True  # if not, it is only a stepping stone to its neighbours
    kernels: dict[str, dict[str, Value]] = field(default_factory=dict)


class Space(Protocol):
    def candidate(self, given: Mapping[str, Value]) -> Candidate:
        """The candidate in which the knobs that `given` leaves out have their defaults."""

    def sample(self, random: Random) -> Candidate:
        """A candidate with every knob drawn at random."""

    def build(self, recipe: Any) -> Program:
        """Runs in a worker process."""


class _RandomChoices(Choices):
    def __init__(self, random: Random):
        super().__init__()
        self.random = random

    def pick(self, name: str, default: Option, others: Iterable[Option] = ()) -> Option:
        options: list[Any] = [default]
        options += [each for each in others if each != default]
        self.given.setdefault(name, self.random.choice(options))
        chosen: Option = super().pick(name, default, options)
        return chosen


class PlanSpace:
    """The decisions of the planner. A recipe is a schedule's trace."""

    def __init__(self, problem: Problem):
        self.problem = problem

    def candidate(self, given: Mapping[str, Value]) -> Candidate:
        return self._plan(Choices(given))

    def sample(self, random: Random) -> Candidate:
        return self._plan(_RandomChoices(random))

    def _plan(self, choices: Choices) -> Candidate:
        planning = self.problem.plan(choices)
        trace, estimate = planning.schedule.trace(), max(planning.cycles, 1.0)
        changes = {x: value for x, value in choices.taken.items() if value != choices.options[x][0]}
        priorities = {name: self._priority(planning, name) for name in choices.options}
        return Candidate(
            digest_of(trace),
            trace,
            changes,
            choices.options,
            priorities,
            estimate,
            kernels=planning.changes.by_kernel,
        )

    def _priority(self, planning: Planning, name: str) -> float:
        """The time that a knob governs, as a share of the slowest kernel's."""
        stage, _, kind = name.partition(".")
        if kind == "threads" and self.problem.threads == 1 and not self.problem.target.is_gpu:
            return 0
        stakes, share = planning.changes.stakes, 0.5  # a stage that is inlined has no figure
        if (stake := stakes.get(int(stage))) is not None:
            cycles = stake.kernel if kind in _OF_A_KERNEL else stake.stage
            share = cycles / max(1, *(each.kernel for each in stakes.values()))
        return share * (_STRUCTURAL_PRIORITY if kind in _STRUCTURAL else 1)

    def build(self, recipe: Any) -> Program:
        # Built from the trace, so that what is timed is exactly what a record will give.
        schedule = replayed(self.problem.outputs, recipe)
        return Program.of(self.problem.compile(schedule, cache=False))
