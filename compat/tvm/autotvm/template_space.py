"""A template's knobs as a search space for the engine. A recipe is a configuration's index."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from random import Random
from typing import Any

from ....driver.build import build
from ....graph.choices import Value
from ....tune.measuring import Program
from ....tune.problem import split_arguments
from ....tune.space import Candidate
from .entities import InstantiationError
from .task import Task


class TemplateSpace:
    def __init__(self, task: Task):
        self.task, self.knobs = task, task.config_space

    def at(self, index: int) -> Candidate:
        positions = dict(zip(self.knobs.space_map, self.knobs.point2knob(index), strict=True))
        options = {name: range(len(knob)) for name, knob in self.knobs.space_map.items()}
        changes = {name: position for name, position in positions.items() if position}
        is_usable = self.knobs.is_index_valid(index)
        return Candidate(str(index), index, changes, options, is_usable=is_usable)

    def candidate(self, given: Mapping[str, Value]) -> Candidate:
        return self.at(self.knobs.knob2point([int(given.get(x, 0)) for x in self.knobs.space_map]))

    def sample(self, random: Random) -> Candidate:
        return self.at(random.randrange(self.knobs.range_length))

    def build(self, recipe: int) -> Program:
        schedule, arguments = self.task.instantiate_valid(self.knobs.get(recipe))
        inputs, outputs = split_arguments(arguments)
        places = {id(each): place for place, each in enumerate([*inputs, *outputs])}
        module = build(schedule, arguments, self.task.target, cache=False)
        return Program(module, order=[places[id(each)] for each in arguments])

    def definition(self) -> tuple[Candidate, list[Any]]:
        """The first configuration, which defines the answer, and its arguments."""
        index = next(filter(self.knobs.is_index_valid, range(self.knobs.range_length)), None)
        if index is None:
            raise InstantiationError(f"the filter of {self.task.name!r} leaves no configuration")
        return self.at(index), self.task.instantiate(self.knobs.get(index))[1]


class IndexSearch:
    """Proposes configurations in the order of `indices`."""

    name = "index"

    def __init__(self, space: TemplateSpace, indices: Iterator[int]):
        self.space, self.indices = space, indices

    def propose(self, count: int, deadline: float = math.inf) -> list[Candidate]:
        batch: list[Candidate] = []
        while len(batch) < count and time.monotonic() < deadline:
            if (index := next(self.indices, None)) is None:
                break
            if self.space.knobs.is_index_valid(index):
                batch.append(self.space.at(index))
        return batch

    def observe(self, candidate: Candidate, seconds: float) -> None:
        """The order does not depend on results."""

    def follow(self, leader: Candidate, seconds: float) -> None:
        """Nor does it depend on the leader."""


def shuffled(indices: range, random: Random) -> Iterator[int]:
    """A Fisher-Yates shuffle that stores only what it has moved, so the range may be vast."""
    moved: dict[int, int] = {}
    for last in range(indices.stop - 1, indices.start - 1, -1):
        chosen = random.randint(indices.start, last)
        yield moved.get(chosen, chosen)
        moved[chosen] = moved.pop(last, last)
