"""Choosing what to measure next. A search proposes each distinct program once, then no more."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple, Protocol

from ..graph.choices import Value
from ..ir.errors import ArgumentError, ScheduleError
from .space import Candidate, Space

SEARCHES = ("analytic", "random")

_PARENTS = 6
# Candidates that are bred and ranked for each one that is measured, and the most time for that.
_BREADTH = 4
_BREEDING_SECONDS = 0.02
_RANKED = 256
_EXPLORATION = 0.15
_REMEMBERED = 48
# Descent leaves to evolution the knobs of a lower priority than this, and the changes that are
# expected to be this many times slower. The cost function is seldom so far out.
_LEAST_PRIORITY = 0.02
_HOPELESS = 3.0
# A change that takes this share of its parent's time is tried again on the next leader.
_PROMISING = 0.97

Change = tuple[str, Value]


class Measured(NamedTuple):
    candidate: Candidate
    seconds: float  # infinite if it failed


class Proposal(NamedTuple):
    candidate: Candidate
    parent: Measured | None


class Search(Protocol):
    name: str

    def propose(self, count: int, deadline: float) -> list[Candidate]:
        """Up to `count` new candidates. None before `deadline` means that the space is spent."""

    def observe(self, candidate: Candidate, seconds: float) -> None:
        """Learn a result, which is infinite for a failure."""

    def follow(self, leader: Candidate, seconds: float) -> None:
        """Learn which candidate leads, which single timings are too noisy to tell."""


class RandomSearch:
    """Draws every knob at random. It also keeps the books for evolution."""

    name = "random"

    def __init__(self, space: Space, seed: int | None = None):
        self.space, self.random = space, Random(seed)
        self.measured: list[Measured] = []
        self._history: dict[str, float] = {}
        self._asked: set[frozenset[Change]] = set()
        self._reached: set[frozenset[Change]] = set()
        self._identities: set[str] = set()
        self._unexplored: deque[Iterator[Mapping[str, Value]]] = deque([iter([{}])])
        self._pending: list[Proposal] = []
        self._leader: Measured | None = None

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

    def follow(self, leader: Candidate, seconds: float) -> None:
        self._leader = Measured(leader, seconds) if leader.options else None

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

    name = "analytic"
    _drawn_share = 0.1  # of the offspring, which have no parent

    def __init__(
        self, space: Space, seed: int | None = None, start: Mapping[str, Value] | None = None
    ):
        super().__init__(space, seed)
        self._start = start

    def _expected_seconds(self, proposals: Sequence[Proposal]) -> list[float]:
        """Each parent's measured time, scaled by what the cost function expects of the change."""
        rates = sorted(each.seconds / each.candidate.estimate for each in self.measured)
        usual = min(rates[len(rates) // 2], 1e9) if rates else 1.0
        return [
            each.estimate * (parent.seconds / parent.candidate.estimate if parent else usual)
            for each, parent in proposals
        ]

    def _breed(self, parents: list[Measured]) -> None:
        random = self.random
        if not parents or random.random() < self._drawn_share:
            self._draw()
            return
        parent = parents[int(len(parents) * random.random() ** 2)]
        given, options = dict(parent.candidate.changes), parent.candidate.options
        if random.random() < 0.25:
            mate = random.choice(parents).candidate.changes
            given |= {name: value for name, value in mate.items() if random.random() < 0.6}
        else:
            weights = [parent.candidate.priorities.get(x, 0) + _LEAST_PRIORITY for x in options]
            for name in random.choices(list(options), weights, k=random.choice((1, 1, 1, 2, 2, 3))):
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
        scores = self._expected_seconds(recent)
        order = sorted(range(len(recent)), key=lambda place: scores[place])
        chosen: list[int] = []
        while order and len(chosen) < count:
            explores = self.random.random() < _EXPLORATION
            chosen.append(order.pop(self.random.randrange(len(order)) if explores else 0))
        self._pending = older + [x for place, x in enumerate(recent) if place not in chosen]
        return [recent[place].candidate for place in chosen]


class Descent(Evolution):
    """Changes one knob of the leader at a time, by priority, and evolves when none is left."""

    # The planner's defaults are good, so a draw of every knob at once is almost never near them.
    _drawn_share = 0

    def __init__(self, space: Space, seed: int | None = None):
        super().__init__(space, seed)
        self._tried: set[Change] = set()
        self._promising: set[Change] = set()
        self._under_way: dict[str, tuple[Change, Measured]] = {}

    def remember(self, results: Mapping[str, tuple[Mapping[str, Value], float]]) -> None:
        super().remember(results)
        self._tried.update(change for changes, _ in results.values() for change in changes.items())

    def observe(self, candidate: Candidate, seconds: float) -> None:
        super().observe(candidate, seconds)
        if candidate.identity in self._under_way:
            change, parent = self._under_way.pop(candidate.identity)
            self._promising.discard(change)
            if seconds < _PROMISING * parent.seconds:
                self._promising.add(change)

    def _changes(self, leader: Candidate) -> list[Change]:
        """A knob's options come best first, so each later one counts for less."""
        urgency: dict[Change, float] = {}
        for name, priority in leader.priorities.items():
            current = leader.changes.get(name, leader.options[name][0])
            for rank, value in enumerate((x for x in leader.options[name] if x != current), 1):
                if (name, value) in self._promising:
                    urgency[name, value] = math.inf
                elif (name, value) not in self._tried and priority >= _LEAST_PRIORITY:
                    urgency[name, value] = priority / rank
        return sorted(urgency, key=lambda change: -urgency[change])

    def propose(self, count: int, deadline: float) -> list[Candidate]:
        leader = self._leader or min(self.measured, key=lambda each: each.seconds, default=None)
        if leader is None:
            return super().propose(count, deadline)
        chosen: list[Candidate] = []
        for change in self._changes(leader.candidate):
            if len(chosen) == count or time.monotonic() > deadline:
                break
            self._tried.add(change)
            waiting = len(self._pending)
            self._ask(_changed(leader.candidate, *change), leader)
            for candidate, _ in self._pending[waiting:]:
                if candidate.estimate <= _HOPELESS * leader.candidate.estimate:
                    chosen.append(self._pending.pop().candidate)
                    self._under_way[candidate.identity] = change, leader
        return chosen or super().propose(count, deadline)


def make_search(space: Space, name: str | None, seed: int | None) -> RandomSearch:
    """One of SEARCHES. None and "xgboost" stand for the first."""
    if name not in (*SEARCHES, None, "xgboost"):
        raise ArgumentError(f"there is no search {name!r}", f"use one of {', '.join(SEARCHES)}")
    return RandomSearch(space, seed) if name == "random" else Descent(space, seed)
