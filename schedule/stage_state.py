"""What a stage records, and the checks that its primitives share."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..ir.operation import ComputeOp, Operation
from ..ir.tensor import IterVar, Tensor
from .annotations import LoopAnnotations, annotations_of
from .frozen import FrozenStage, LoopPlan, StageQueries, StoragePlan
from .relations import Relation
from .trace import Traced

if TYPE_CHECKING:
    from .schedule import Group, Schedule
    from .stage import Stage


class StageState(Traced, StageQueries):
    number: int  # its place in the order of creation, by which a trace names it
    leaf_iter_vars: list[IterVar]
    relations: list[Relation]

    def __init__(self, schedule: Schedule, op: Operation):
        self.schedule = schedule
        self.origin_op = op
        self.scope = ""
        self.group: Group | None = None
        self.storage = StoragePlan()
        self.imports: list[str] = []
        self.replace_op(op, keep_loops=False)

    def replace_op(self, op: Operation, keep_loops: bool) -> None:
        """Compute the stage's tensors by `op` from now on."""
        self.op = op
        self.schedule.stage_map[op] = self  # type: ignore[assignment]
        if not keep_loops:
            self.all_iter_vars = self.root_axes
            self.leaf_iter_vars = self.root_axes
            self.relations = []
            self.loops = LoopPlan()
            # Axes that users still hold, and this stage's copies of them.
            self.aliases: dict[IterVar, IterVar] = {}

    @property
    def is_output(self) -> bool:
        return self.origin_op in self.schedule.outputs

    @property
    def is_inlined(self) -> bool:
        return self.storage.inlined

    def pack_loops(self, packed: Tensor) -> tuple[IterVar, ...]:
        """The loops of this stage that index a tensor made by its `pack`, in that order."""
        return self.loops.packs[packed]

    @property
    def iter_var_attrs(self) -> dict[IterVar, LoopAnnotations]:
        """What has been said about each loop that is not plain. Changing it changes nothing."""
        return annotations_of(self.loops)

    @property
    def attach_stage(self) -> Stage | None:
        """The stage that `compute_at` named, if any."""
        site = self.storage.computed_at
        return None if site is None or site.op is None else self.schedule[site.op]

    @property
    def attach_ivar(self) -> IterVar | None:
        return None if (site := self.storage.computed_at) is None else site.axis

    def freeze(self, is_output: bool) -> FrozenStage:
        storage, group = self.storage, None if is_output else self.group
        while storage.computed_at is None and group is not None:
            storage, group = replace(storage, computed_at=group.computed_at), group.group
        return FrozenStage(
            self.origin_op,
            self.op,
            tuple(self.leaf_iter_vars),
            tuple(self.relations),
            self.loops,
            storage,
            self.scope,
            is_output and storage.computed_at is not None,
            tuple(self.imports),
        )

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"stage({self.name})"

    def require_leaf(self, axis: Any, primitive: str) -> IterVar:
        """`axis`, which must be one of the stage's current loops."""
        loops = ", ".join(leaf.name for leaf in self.leaf_iter_vars) or "none"
        remedy = f"use one of the stage's loops: {loops}"
        if not isinstance(axis, IterVar):
            self.refuse(primitive, f"{axis!r} is not an axis", remedy)
        leaf = self.aliases.get(axis, axis)
        if leaf not in self.leaf_iter_vars:
            reason = (
                "it has already been split or fused"
                if leaf in self.all_iter_vars
                else "it is not an axis of this stage"
            )
            self.refuse(f"{primitive} axis {axis.name!r}", reason, remedy)
        return leaf

    def require_compute(self, primitive: str) -> ComputeOp:
        if not isinstance(self.op, ComputeOp):
            self.refuse(
                primitive,
                f"it is a {type(self.op).__name__}, not a compute",
                "apply it to a stage made by te.compute",
            )
        return self.op

    def other_stage(self, other: Any, primitive: str) -> Stage:
        """The stage of this schedule that `other` is, or that computes it."""
        stage = other if isinstance(other, StageState) else self.schedule[other]
        if stage.schedule is not self.schedule:
            self.refuse(primitive, f"{stage} is of another schedule", "use s[tensor] of this one")
        if stage is self:
            self.refuse(primitive, "it was given the stage itself", "name another stage")
        return stage  # type: ignore[return-value]
