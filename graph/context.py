"""What the steps share while they plan one computation."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

from ..ir.errors import InternalError
from ..ir.expr import Expr, TensorLoad
from ..ir.indexing import to_index
from ..ir.inlining import Inliner
from ..ir.loops import counters_of, enclosing_loops
from ..ir.operation import ComputeOp, IterateOp, Operation, PlaceholderOp, ScatterOp
from ..ir.target import Target
from ..schedule.schedule import Schedule
from ..schedule.stage import Stage
from .choices import Choices, Option
from .sizes import Sizes
from .views import View

if TYPE_CHECKING:
    from .body import Node

# How long a loop with `until` is taken to run, at most.
_ASSUMED_STEPS = 100
_FEWEST_REUSES = 4


@dataclass(eq=False)
class Context:
    """With no `choices`, every decision has its default, and no alternatives are worked out."""

    schedule: Schedule
    target: Target
    threads: int
    choices: Choices | None
    constants: Collection[Operation] = ()
    sizes: Sizes = field(default_factory=Sizes)
    inliner: Inliner = field(default_factory=Inliner)
    # Stages that a rewrite has given their loops, and those that it needs kept in memory.
    scheduled: set[Stage] = field(default_factory=set)
    stored: set[Stage] = field(default_factory=set)
    # Those in the step of a loop that runs in blocks or as a wavefront, which must keep their axes.
    in_blocks: set[Stage] = field(default_factory=set)
    # Stages that a rewrite has left without readers. They run only if they are arguments.
    unread: set[Stage] = field(default_factory=set)
    # For those of `scheduled` that have a price of their own: their plan in words, and its cycles.
    priced: dict[Stage, tuple[str, float]] = field(default_factory=dict)
    nodes: dict[tuple[View, View | None], Node] = field(default_factory=dict)
    # Each operation's view, with the layouts and the count of inlined tensors when it was made.
    _views: dict[Operation, tuple[View, list[Sequence[int] | None], int]] = field(
        default_factory=dict
    )

    _loops: tuple[int, Mapping[Operation, Operation]] | None = None

    def pick(
        self, stage: Stage, name: str, default: Option, others: Iterable[Option] = ()
    ) -> Option:
        if self.choices is None:
            return default
        return self.choices.pick(f"{stage.number}.{name}", default, others)

    def flag(self, stage: Stage, name: str, default: bool) -> bool:
        return self.pick(stage, name, default, [not default])

    @cached_property
    def has_many_constants(self) -> bool:
        given = (op.output(0) for op in self.constants if isinstance(op, PlaceholderOp))
        return sum(map(self.sizes.bytes, given)) > self.target.cache_bytes[1]

    def loops_around(self, stage: Stage) -> list[IterateOp]:
        """The innermost first."""
        schedule, found = self.schedule, []
        if self._loops is None or (self._loops[1] and self._loops[0] != len(schedule.numbered)):
            ops = {each.origin_op: each.op for each in schedule.stages}
            self._loops = len(schedule.numbered), enclosing_loops(ops)
        while (loop := self._loops[1].get(stage.origin_op)) is not None:
            stage = schedule[loop]
            assert isinstance(stage.op, IterateOp)
            found.append(stage.op)
        return found

    def steps_of(self, loop: IterateOp) -> int:
        count = self.sizes.estimate(to_index(loop.count))
        return count if loop.stop is None else min(count, _ASSUMED_STEPS)

    def repeats(self, stage: Stage) -> int:
        """How many times the loops around a stage run it."""
        return math.prod(map(self.steps_of, self.loops_around(stage)))

    def is_invariant(self, load: TensorLoad, reader: Stage) -> bool:
        """Whether it is the same for so many steps of a loop that packing it costs nothing."""
        if not (loops := self.loops_around(reader)) or self.steps_of(loops[0]) < _FEWEST_REUSES:
            return False
        is_outside = loops[0] not in self.loops_around(self.schedule[load.tensor])
        return is_outside and load.variables.isdisjoint(counters_of(loops[0]))

    def lanes(self, view: View) -> int:
        return max(self.target.vector_bytes // view.itemsize, 1)

    def expanded(self, exprs: Sequence[Expr]) -> list[Expr]:
        """The expressions with the stages that are inlined so far in place of their reads."""

        def too_large() -> NoReturn:
            raise InternalError("the planner inlined past its own limit")

        return self.inliner.expand(exprs, too_large)

    def view_of(self, stage: Stage) -> View:
        assert isinstance(stage.op, ComputeOp | ScatterOp)
        known, orders, count = self._views.get(stage.op, (None, None, 0))
        if known is None or count != len(self.inliner.definitions):
            known = View(stage, stage.op.definition.map(self.expanded), self.sizes)
        elif orders != self._orders(known):
            known = View(stage, known.definition, self.sizes)
        self._views[stage.op] = known, self._orders(known), len(self.inliner.definitions)
        return known

    def forget_views(self) -> None:
        self._views.clear()

    def _orders(self, view: View) -> list[Sequence[int] | None]:
        return [self.sizes.orders.get(tensor.op) for tensor in (view.tensor, *view.inputs)]
