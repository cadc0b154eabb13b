"""Search spaces: named knobs, each setting of which gives a candidate that can be built."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Protocol

from ..driver.tuned.recorded import replayed
from ..driver.tuned.records import digest_of
from ..graph.choices import Choices, Option, Value
from .measuring import Program
from .problem import Problem


@dataclass(frozen=True, eq=False)
class Candidate:
    """`recipe` is what the space builds it from. Equal programs have the same `identity`.

    `options` has the default of each knob first, and `changes` the knobs that are off it.
    `estimate` is proportional to the time that the analytic model expects.
    """

    identity: str
    recipe: Any
    changes: Mapping[str, Value] = field(default_factory=dict)
    options: Mapping[str, Sequence[Value]] = field(default_factory=dict)
    features: Mapping[str, float] = field(default_factory=dict)
    estimate: float = 1.0
    is_usable: bool = True  # if not, it is only a stepping stone to its neighbours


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


class RuleSpace:
    """The decisions of the auto-scheduler. A recipe is a schedule's trace."""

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
        features = {"estimate": math.log(estimate), "changes": len(changes), "steps": len(trace)}
        for name, value in choices.taken.items():
            if isinstance(value, str):
                features |= {f"{name} {word}": 1 for word in enumerate(value.split())}
            else:
                default = int(choices.options[name][0])
                features |= {name: value, f"{name} scale": (1 + abs(value)) / (1 + abs(default))}
        return Candidate(digest_of(trace), trace, changes, choices.options, features, estimate)

    def build(self, recipe: Any) -> Program:
        # Built from the trace, so that what is timed is exactly what a record will give.
        schedule = replayed(self.problem.outputs, recipe)
        return Program.of(self.problem.compile(schedule, cache=False))
