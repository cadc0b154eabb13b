"""Choosing what to measure next. A search proposes each distinct program once, then no more."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from random import Random
from typing import Protocol

from ..graph.choices import Value
from ..ir.errors import ArgumentError, ScheduleError
from .cost_models import AnalyticModel, Measured, Proposal, cost_model
from .space import Candidate, Space

SEARCHES = ("xgboost", "analytic", "random")

_PARENTS = 6
# Candidates that are bred and ranked for each one that is measured, and the most time for that.
_BREADTH = 4
_BREEDING_SECONDS = 0.02
_RANKED = 256
_EXPLORATION = 0.15
_REMEMBERED = 48


class Search(Protocol):
    name: str

    def propose(self, count: int, deadline: float) -> list[Candidate]:
        """Up to `count` new candidates. None before `deadline` means that the space is spent."""

    def observe(self, candidate: Candidate, seconds: float) -> None:
        """Learn a result, which is infinite for a failure."""


class RandomSearch:
    """Draws every knob at random. It also keeps the books for evolution."""

    name = "random"

    def __init__(self, space: Space, seed: int | None = None):
        self.space, self.random = space, Random(seed)
        self.measured: list[Measured] = []
        self._history: dict[str, float] = {}
        self._asked: set[frozenset[tuple[str, Value]]] = set()
        self._reached: set[frozenset[tuple[str, Value]]] = set()
        self._identities: set[str] = set()
        self._unexplored: deque[Iterator[Mapping[str, Value]]] = deque([iter([{}])])
        self._pending: list[Proposal] = []

    def remember(self, results: Mapping[str, tuple[Mapping[str, Value], float]]) -> None:
        """Resume from earlier results, by identity. Only the best are planned again at once."""
        self._history |= {identity: seconds for identity, (_, seconds) in results.items()}
        end = time.monotonic() + 0.3
        for changes, _ in sorted(results.values(), key=lambda each: each[1])[:_REMEMBERED]:
            if time.monotonic() < end:
                self._ask(changes, None)

    def observe(self, candidate: Candidate, seconds: float) -> None:
        if candidate.options:  # a schedule from an old record has no knobs
            self.measured.append(Measured(candidate, seconds))
        self._identities.add(candidate.identity)
        self._pending = [x for x in self._pending if x.candidate.identity != candidate.identity]

    def _visit(self, plan: Callable[[], Candidate], parent: Measured | None) -> None:
        try:
            candidate = plan()
        except ScheduleError:  # the knobs contradict each other
            return
        if (point := frozenset(candidate.changes.items())) not in self._reached:
            self._reached.add(point)
            self._asked.add(point)
            self._unexplored.append(_neighbours(candidate))
        if candidate.is_usable and candidate.identity not in self._identities:
            self._identities.add(candidate.identity)
            if candidate.identity in self._history:
                self.measured.append(Measured(candidate, self._history[candidate.identity]))
            else:
                self._pending.append(Proposal(candidate, parent))

    def _ask(self, given: Mapping[str, Value], parent: Measured | None) -> None:
        if (point := frozenset(given.items())) not in self._asked:
            self._asked.add(point)
            self._visit(lambda: self.space.candidate(given), parent)

    def _draw(self) -> None:
        self._visit(lambda: self.space.sample(self.random), None)

    def _sweep(self, count: int, deadline: float) -> None:
        """Find what chance has missed. Changing one knob at a time reaches the whole space."""
        while self._unexplored and len(self._pending) < count and time.monotonic() < deadline:
            if (given := next(self._unexplored[0], None)) is None:
                self._unexplored.popleft()
            else:
                self._ask(given, None)

    def propose(self, count: int, deadline: float) -> list[Candidate]:
        for _ in range(4 * count):
            if len(self._pending) < count and time.monotonic() < deadline:
                self._draw()
        self._sweep(count, deadline)
        chosen, self._pending = self._pending[:count], self._pending[count:]
        return [each.candidate for each in chosen]


def _changed(candidate: Candidate, name: str, value: Value) -> dict[str, Value]:
    others = {key: each for key, each in candidate.changes.items() if key != name}
    return others if value == candidate.options[name][0] else {**others, name: value}


def _neighbours(candidate: Candidate) -> Iterator[dict[str, Value]]:
    for name, options in candidate.options.items():
        for value in options:
            yield _changed(candidate, name, value)


class Evolution(RandomSearch):
    """Mutates and crosses the fastest candidates, and measures the offspring that rank best."""

    def __init__(
        self,
        space: Space,
        model: AnalyticModel,
        seed: int | None = None,
        start: Mapping[str, Value] | None = None,
    ):
        super().__init__(space, seed)
        self.model, self.name, self._start = model, model.name, start

    def _breed(self, parents: list[Measured]) -> None:
        random = self.random
        if not parents or random.random() < 0.1:
            self._draw()
            return
        parent = parents[int(len(parents) * random.random() ** 2)]
        given, options = dict(parent.candidate.changes), parent.candidate.options
        if random.random() < 0.25:
            mate = random.choice(parents).candidate.changes
            given |= {name: value for name, value in mate.items() if random.random() < 0.6}
        else:
            for name in random.choices(list(options), k=random.choice((1, 1, 1, 2, 2, 3))):
                given[name] = random.choice(options[name])
                if given[name] == options[name][0]:
                    del given[name]
        self._ask(given, parent)

    def propose(self, count: int, deadline: float) -> list[Candidate]:
        if self._start is not None:
            self._ask(self._start, None)
            self._start, first, self._pending = None, self._pending[-1:], self._pending[:-1]
            if first:
                return [first[0].candidate]
        fastest = sorted(self.measured, key=lambda each: each.seconds)[:_PARENTS]
        parents = [each for each in fastest if math.isfinite(each.seconds)]
        wanted, start = len(self._pending) + _BREADTH * count, time.monotonic()
        for _ in range(8 * _BREADTH * count):
            now = time.monotonic()
            is_late = now > start + count * _BREEDING_SECONDS and len(self._pending) >= count
            if len(self._pending) >= wanted or is_late or now > deadline:
                break
            self._breed(parents)
        self._sweep(count, deadline)
        older, recent = self._pending[:-_RANKED], self._pending[-_RANKED:]
        left = deadline - time.monotonic()
        scores = self.model.scores(recent, self.measured, left) if recent else []
        order = sorted(range(len(recent)), key=lambda place: scores[place])
        chosen: list[int] = []
        while order and len(chosen) < count:
            explores = self.random.random() < _EXPLORATION
            chosen.append(order.pop(self.random.randrange(len(order)) if explores else 0))
        self._pending = older + [x for place, x in enumerate(recent) if place not in chosen]
        return [recent[place].candidate for place in chosen]


def make_search(space: Space, name: str | None, seed: int | None) -> RandomSearch:
    """One of SEARCHES. None is evolution under the best model that is installed."""
    if name is not None and name not in SEARCHES:
        raise ArgumentError(f"there is no search {name!r}", f"use one of {', '.join(SEARCHES)}")
    if name == "random":
        return RandomSearch(space, seed)
    return Evolution(space, cost_model(name), seed)
