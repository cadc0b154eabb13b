"""What a stage records, and the checks that its primitives share. Lowering reads this."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from ..ir.errors import Location, ScheduleError, user_location
from ..ir.operation import ComputeOp, Operation, ScanOp
from ..ir.statement import LoopKind
from ..ir.tensor import IterVar, Tensor
from .annotations import LoopAnnotations, annotations_of
from .layout import Layout
from .relations import Relation, find_roots
from .tensor_cores import Fragments
from .tensorizing import Tensorization
from .trace import Traced

if TYPE_CHECKING:
    from .schedule import Group, Schedule
    from .stage import Stage


@dataclass(frozen=True, eq=False)
class Site:
    """The inside of one loop of a stage, or with no stage the top of the kernel."""

    stage: Stage | None
    axis: IterVar | None
    location: Location | None


@dataclass(frozen=True, eq=False)
class Accumulator:
    """A reduction's tile of partial results, which lives inside the loop `axis`."""

    axis: IterVar
    scope: str
    epilogue: Stage | None
    location: Location | None


@dataclass(eq=False)
class LoopPlan:
    """Everything that is said about a stage's loops. It is dropped when they are replaced."""

    kinds: dict[IterVar, tuple[LoopKind, Location | None]] = field(default_factory=dict)
    unroll_budgets: dict[IterVar, int] = field(default_factory=dict)
    threads: dict[IterVar, tuple[IterVar, Location | None]] = field(default_factory=dict)
    prefetches: list[tuple[Tensor, IterVar, int, IterVar | None]] = field(default_factory=list)
    # The axes of this stage that index each of its packs.
    packs: dict[Tensor, tuple[IterVar, ...]] = field(default_factory=dict)
    accumulator: Accumulator | None = None
    companion: Site | None = None
    keeps_threads: bool = False  # whether a scan's steps should share one launch
    tensorization: Tensorization | None = None
    fragments: Fragments | None = None
    pragmas: list[tuple[IterVar, str, Any]] = field(default_factory=list)


@dataclass(eq=False)
class StoragePlan:
    """Where a stage is computed and how its results are kept."""

    inlined: bool = False
    computed_at: Site | None = None
    stored_at: Site | None = None
    slides: bool = False
    # Whether a slide that would be illegal is skipped, as a hint is, or refused.
    slide_is_hint: bool = False
    slide_location: Location | None = None
    layout: Layout | None = None
    alignments: dict[int, tuple[int, int]] = field(default_factory=dict)
    non_temporal: bool = False
    copies: int = 1  # of a shared tile, which are fetched ahead in turn


class StageState(Traced):
    def __init__(self, schedule: Schedule, op: Operation):
        self._schedule = schedule
        self.origin_op = op
        self.scope = ""
        self.group: Group | None = None
        self._storage = StoragePlan()
        self._imports: list[str] = []
        self._replace(op, keep_loops=False)

    def _replace(self, op: Operation, keep_loops: bool) -> None:
        """Compute the stage's tensors by `op` from now on."""
        self.op = op
        self._schedule.stage_map[op] = self  # type: ignore[assignment]
        if not keep_loops:
            self.all_iter_vars = self._root_axes
            self.leaf_iter_vars = self._root_axes
            self.relations: list[Relation] = []
            self._loops = LoopPlan()
            # Axes that users still hold, and this stage's copies of them.
            self._aliases: dict[IterVar, IterVar] = {}

    @property
    def _root_axes(self) -> list[IterVar]:
        if isinstance(self.op, ScanOp):
            return [self.op.scan_axis]
        return [*self.op.axis, *self.op.reduce_axis]

    @property
    def _name(self) -> str:
        return self.origin_op.name

    @property
    def is_output(self) -> bool:
        return self.origin_op in self._schedule.outputs

    @property
    def is_inlined(self) -> bool:
        return self._storage.inlined

    @property
    def number(self) -> int:
        """Its place in the order of creation, by which a trace names it."""
        assert self._number is not None
        return self._number

    def pack_loops(self, packed: Tensor) -> tuple[IterVar, ...]:
        """The loops of this stage that index a tensor made by its `pack`, in that order."""
        return self._loops.packs[packed]

    @property
    def iter_var_attrs(self) -> dict[IterVar, LoopAnnotations]:
        """What has been said about each loop that is not plain. Changing it changes nothing."""
        return annotations_of(self._loops)

    @property
    def attach_stage(self) -> Stage | None:
        """The stage that `compute_at` named, if any."""
        return None if (site := self._storage.computed_at) is None else site.stage

    @property
    def attach_ivar(self) -> IterVar | None:
        return None if (site := self._storage.computed_at) is None else site.axis

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"stage({self._name})"

    def _refuse(
        self, action: str, reason: str, remedy: str, location: Location | None = None
    ) -> NoReturn:
        raise ScheduleError(
            f"stage {self._name!r}: cannot {action}: {reason}", remedy, location or user_location()
        )

    def _leaf(self, axis: Any, primitive: str) -> IterVar:
        """`axis`, which must be one of the stage's current loops."""
        loops = ", ".join(leaf.name for leaf in self.leaf_iter_vars) or "none"
        remedy = f"use one of the stage's loops: {loops}"
        if not isinstance(axis, IterVar):
            self._refuse(primitive, f"{axis!r} is not an axis", remedy)
        leaf = self._aliases.get(axis, axis)
        if leaf not in self.leaf_iter_vars:
            reason = (
                "it has already been split or fused"
                if leaf in self.all_iter_vars
                else "it is not an axis of this stage"
            )
            self._refuse(f"{primitive} axis {axis.name!r}", reason, remedy)
        return leaf

    def _compute_op(self, primitive: str) -> ComputeOp:
        if not isinstance(self.op, ComputeOp):
            self._refuse(
                primitive,
                f"it is a {type(self.op).__name__}, not a compute",
                "apply it to a stage made by te.compute",
            )
        return self.op

    def _other_stage(self, other: Any, primitive: str) -> Stage:
        """The stage of this schedule that `other` is, or that computes it."""
        stage = other if isinstance(other, StageState) else self._schedule[other]
        if stage._schedule is not self._schedule:
            self._refuse(primitive, f"{stage} is of another schedule", "use s[tensor] of this one")
        if stage is self:
            self._refuse(primitive, "it was given the stage itself", "name another stage")
        return stage  # type: ignore[return-value]

    def _mixed_axes(self) -> list[IterVar]:
        """The loops that fuse a spatial axis with a reduce axis."""
        roots = find_roots(self.relations, self._root_axes)
        return [
            leaf
            for leaf in self.leaf_iter_vars
            if len({root.iter_type for root in roots[leaf]}) > 1
        ]

    def _current_loop(self, axis: IterVar) -> IterVar | None:
        """The loop that stands for `axis` now: its innermost part, or what it was fused into."""
        for relation in self.relations:
            if axis in relation.sources:
                axis = relation.results[-1]
        return axis if axis in self.leaf_iter_vars else None
