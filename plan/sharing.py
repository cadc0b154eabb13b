"""A kernel's choices apart from its computation, so that an equal kernel anywhere can take them.

They are choices and not plans, so whatever a record holds, it leads only to a plan that the moves
offer, and those are all legal.
"""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Generic, NamedTuple

from ..graph.choices import Choices, Value
from ..graph.context import Context
from ..graph.kernels import Group, Kernel, Member
from .beam import Point
from .strategy import Strategy

# By a kernel's key. Each name begins with the place of a stage in the kernel.
KernelChoices = Mapping[str, Mapping[str, Value]]

# A kernel is the same whether or not its result is an output, but only an output can be streamed.
_FIELD_OF_OUTPUTS, _CHOICE_OF_OUTPUTS = "is_output", "stream"


class Stake(NamedTuple):
    """The cycles that a stage's choices bear on, in all the kernels that are equal to its own."""

    kernel: float
    stage: float


@dataclass(eq=False)
class Changes:
    """How a computation's kernels came to differ from their cheapest plans."""

    by_kernel: dict[str, dict[str, Value]] = field(default_factory=dict)
    # The recorded choices that were taken, under the names that they have in this computation.
    recalled: dict[str, Value] = field(default_factory=dict)
    # The names of the kernels whose recorded choices are not on offer.
    misfits: list[str] = field(default_factory=list)
    stakes: dict[int, Stake] = field(default_factory=dict)  # by the number of a stage


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        names = (x.name for x in dataclasses.fields(value) if x.name != _FIELD_OF_OUTPUTS)
        return [_plain(getattr(value, name)) for name in names]
    if isinstance(value, tuple):
        return list(map(_plain, value))
    # Bodies are interned by equality, so 1 may stand for 1.0, and 0.0 for -0.0.
    return value if value is None or isinstance(value, str) or value % 1 else int(value)


@lru_cache(maxsize=1024)
def kernel_key(kernel: Kernel) -> str:
    """A digest of its fields, which is the same in every process."""
    return hashlib.sha256(ascii(_plain(kernel)).encode()).hexdigest()[:32]


def _work(member: Member) -> float:
    each = 1 + sum(work.instructions.total for work in member.body.works)
    return max(member.body.points * member.repeats, 1) * each


class SharedPlans(Generic[Point]):
    """Gives equal kernels one plan: the one that is chosen, else recorded, else the cheapest."""

    def __init__(self, context: Context, strategy: Strategy[Point], recorded: KernelChoices):
        self.context, self.strategy, self.recorded = context, strategy, recorded
        self.changes = Changes()
        self._firsts: dict[Kernel, tuple[Group, Point]] = {}

    def plan(self, group: Group) -> Point:
        if group.kernel not in self._firsts:
            plan = self.strategy.best(group.kernel)
            if self.context.choices is not None:
                plan = self._chosen(group, plan, self.context.choices)
            elif self.recorded and (recorded := self.recorded.get(kernel_key(group.kernel))):
                plan = self._recalled(group, plan, recorded)
            self._firsts[group.kernel] = group, plan
        return self._firsts[group.kernel][1]

    def count(self, group: Group, cycles: float) -> None:
        """Add a kernel's time to the stakes of the first that equals it."""
        first, stakes = self._firsts[group.kernel][0], self.changes.stakes
        works = list(map(_work, group.kernel.members))
        for node, work in zip(first.nodes, works, strict=True):
            kernel, stage = stakes.get(node.view.stage.number, (0, 0))
            stake = Stake(kernel + cycles, stage + cycles * work / sum(works))
            stakes[node.view.stage.number] = stake

    def _chosen(self, group: Group, best: Point, choices: Choices) -> Point:
        earlier = len(choices.taken)
        plan, places = self.strategy.explored(group, best), _places(group)
        own: dict[str, Value] = {}
        for name, value in list(choices.taken.items())[earlier:]:
            number, _, kind = name.partition(".")
            if value != choices.options[name][0] and kind != _CHOICE_OF_OUTPUTS:
                own[f"{places[number]}.{kind}"] = value
        if own:
            self.changes.by_kernel.setdefault(kernel_key(group.kernel), own)
        return plan

    def _recalled(self, group: Group, best: Point, recorded: Mapping[str, Value]) -> Point:
        numbers = {place: number for number, place in _places(group).items()}
        parts = ((name.partition("."), value) for name, value in recorded.items())
        given = {f"{numbers.get(place)}.{kind}": value for (place, _, kind), value in parts}
        self.context.choices = choices = Choices(given)
        plan = self.strategy.explored(group, best)
        self.context.choices = None
        if not given.items() <= choices.taken.items():
            self.changes.misfits.append(group.nodes[0].result.name)
            return best
        self.changes.recalled |= given
        return plan


def _places(group: Group) -> dict[str, str]:
    """For the number of each stage that may have choices, its place in the kernel."""
    stages = [*(node.view.stage for node in group.nodes), *(unit.stage for unit in group.units)]
    return {str(stage.number): str(place) for place, stage in enumerate(dict.fromkeys(stages))}
