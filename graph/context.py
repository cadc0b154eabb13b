"""What the steps share while they plan one computation."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

from ..ir.errors import InternalError
from ..ir.expr import Expr
from ..ir.inlining import Inliner
from ..ir.operation import ComputeOp, Operation, PlaceholderOp, ScatterOp
from ..ir.target import Target
from ..schedule.schedule import Schedule
from ..schedule.stage import Stage
from .choices import Choices, Option
from .sizes import Sizes
from .views import View

if TYPE_CHECKING:
    from .body import Node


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
    nodes: dict[tuple[View, View | None], Node] = field(default_factory=dict)
    # Each operation's view, with the layouts and the count of inlined tensors when it was made.
    _views: dict[Operation, tuple[View, list[Sequence[int] | None], int]] = field(
        default_factory=dict
    )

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

    def _orders(self, view: View) -> list[Sequence[int] | None]:
        return [self.sizes.orders.get(tensor.op) for tensor in (view.tensor, *view.inputs)]
