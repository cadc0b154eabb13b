"""A schedule as a value: all that lowering reads of it.

Nothing here is changed once it is made. A primitive gives its stage a new `LoopPlan` or
`StoragePlan`, and one stage names another by the operation that it was created for.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

from ..ir.errors import Location, ScheduleError, user_location
from ..ir.operation import Operation, ScanOp
from ..ir.statement import LoopKind
from ..ir.tensor import IterVar, Tensor
from .layout import Layout
from .relations import Relation, find_roots, with_relation
from .tensor_cores import Fragments
from .tensorizing import Tensorization


@dataclass(frozen=True, eq=False)
class Site:
    """The inside of one loop of the stage of `op`, or with no `op` the top of the kernel."""

    op: Operation | None
    axis: IterVar | None
    location: Location | None


@dataclass(frozen=True, eq=False)
class Accumulator:
    """A reduction's tile of partial results, which lives inside the loop `axis`."""

    axis: IterVar
    scope: str
    epilogue: Operation | None
    location: Location | None


@dataclass(frozen=True, eq=False)
class Bands:
    """A scan runs so many `steps` on each band of so many `rows`."""

    steps: int
    rows: int
    location: Location | None


@dataclass(frozen=True, eq=False)
class Wavefront:
    """A recurrence runs so many `rows` at a time, one in each lane."""

    rows: int
    is_parallel: bool
    is_hint: bool  # whether it is skipped where it is not legal, or refused
    location: Location | None


@dataclass(frozen=True, eq=False)
class Blocks:
    """A loop runs all its steps on one block of its state, of these sizes, before the next."""

    sizes: Mapping[int, int]  # for each dimension that is cut
    is_parallel: bool
    location: Location | None


@dataclass(frozen=True, eq=False)
class LoopPlan:
    """Everything that is said about a stage's loops. It is dropped when they are replaced."""

    kinds: Mapping[IterVar, tuple[LoopKind, Location | None]] = field(default_factory=dict)
    unroll_budgets: Mapping[IterVar, int] = field(default_factory=dict)
    threads: Mapping[IterVar, tuple[IterVar, Location | None]] = field(default_factory=dict)
    prefetches: tuple[tuple[Tensor, IterVar, int, IterVar | None], ...] = ()
    # The axes of this stage that index each of its packs.
    packs: Mapping[Tensor, tuple[IterVar, ...]] = field(default_factory=dict)
    accumulator: Accumulator | None = None
    companion: Site | None = None
    bands: Bands | None = None
    blocks: Blocks | None = None
    carries: bool = False  # whether each element of a prefix starts from its neighbour
    wavefront: Wavefront | None = None
    keeps_threads: bool = False  # whether a scan's steps should share one launch
    tensorization: Tensorization | None = None
    fragments: Fragments | None = None
    pragmas: tuple[tuple[IterVar, str, Any], ...] = ()


@dataclass(frozen=True, eq=False)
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
    alignments: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    non_temporal: bool = False
    copies: int = 1  # of a shared tile, which are fetched ahead in turn


class StageQueries:
    """What can be asked of a stage, whether or not it is frozen."""

    origin_op: Operation  # by whose outputs its readers know it
    op: Operation  # what computes those now
    leaf_iter_vars: Sequence[IterVar]
    relations: Sequence[Relation]

    @property
    def name(self) -> str:
        return self.origin_op.name

    @property
    def root_axes(self) -> list[IterVar]:
        if isinstance(self.op, ScanOp):
            return [self.op.scan_axis]
        return [*self.op.axis, *self.op.reduce_axis]

    def mixed_axes(self) -> list[IterVar]:
        """The loops that fuse a spatial axis with a reduce axis."""
        roots = find_roots(self.relations, self.root_axes)
        return [
            leaf
            for leaf in self.leaf_iter_vars
            if len({root.iter_type for root in roots[leaf]}) > 1
        ]

    def current_loop(self, axis: IterVar) -> IterVar | None:
        """The loop that stands for `axis` now: its innermost part, or what it was fused into."""
        for relation in self.relations:
            if axis in relation.sources:
                axis = relation.results[-1]
        return axis if axis in self.leaf_iter_vars else None

    def refuse(
        self, action: str, reason: str, remedy: str, location: Location | None = None
    ) -> NoReturn:
        raise ScheduleError(
            f"stage {self.name!r}: cannot {action}: {reason}", remedy, location or user_location()
        )


@dataclass(frozen=True, eq=False)
class FrozenStage(StageQueries):
    """`storage.computed_at` is that of the stage's group, if it has none of its own."""

    origin_op: Operation
    op: Operation
    leaf_iter_vars: tuple[IterVar, ...]
    relations: tuple[Relation, ...] = ()
    loops: LoopPlan = field(default_factory=LoopPlan)
    storage: StoragePlan = field(default_factory=StoragePlan)
    scope: str = ""
    is_attached_output: bool = False
    imports: tuple[str, ...] = ()

    def unscheduled(self) -> FrozenStage:
        """A stage that computes the same in the default loops, at the root."""
        return FrozenStage(self.origin_op, self.op, tuple(self.root_axes))

    def with_relation(self, relation: Relation) -> FrozenStage:
        leaves = tuple(with_relation(self.leaf_iter_vars, relation))
        return replace(self, leaf_iter_vars=leaves, relations=(*self.relations, relation))


@dataclass(frozen=True, eq=False)
class FrozenSchedule:
    outputs: tuple[Operation, ...]
    stages: tuple[FrozenStage, ...]  # producers first

    @cached_property
    def stage_map(self) -> Mapping[Operation, FrozenStage]:
        return {op: stage for stage in self.stages for op in (stage.origin_op, stage.op)}
