"""Cutting a computation into kernels: stages that run tile by tile, while the tile is in cache.

A kernel has one stage at the root, its anchor. A producer may join if all its readers are in the
kernel and its elements follow some of the anchor's axes, or the steps of a reduction. Whether it
does is a matter of cost, which the caller supplies.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from ..ir.indexing import to_index
from ..ir.operation import ScanOp
from ..ir.tensor import Tensor
from ..schedule.scans import independent_dimensions, live_rows
from ..schedule.skewing import skew_slope
from ..schedule.stage import Stage
from .body import Body, Node
from .context import Context
from .dataflow import readers_of
from .footprint import Reach, reach_of, union_of

_MOST_MEMBERS = 16
# A producer may cost more than it saves and still lead to one that repays it, as the second
# product of attention leads to the scores. So many are tried, if each loses at most this share.
_LOOKAHEAD = 5
_TOLERATED_LOSS = 0.2
_LEAST_GAIN = 0.025
_NEGLIGIBLE = 1 / 16


class Member(NamedTuple):
    body: Body
    tensors: tuple[int, ...]  # the kernel's numbers for those of its node
    reaches: tuple[Reach | None, ...]  # for each spatial axis; None where all of it is needed
    repeats: int = 1  # the steps of the scan whose cell it is in
    rows: int = 1  # how many rows of that scan are stored
    time: int = 0  # the dimension along which those rows lie


class Step(NamedTuple):
    """The reduce axis of a member, inside whose loop other members can run."""

    member: int
    axis: int


@dataclass(frozen=True, eq=False)
class Kernel:
    """Its structure alone, so that equal kernels are one object. Readers come first.

    A reach follows one of the anchor's spatial axes or, numbered after them, the axis of `step`.
    """

    members: tuple[Member, ...]
    step: Step | None
    # For a scan at the root that can be skewed: how far along dimension 1 a step reads ahead.
    slope: int | None = None

    @property
    def step_axis(self) -> int:
        return self.members[0].body.spatial

    @cached_property
    def extents(self) -> tuple[int, ...]:
        steps = self.members[self.step.member].body.extents[self.step.axis] if self.step else 1
        return (*self.members[0].body.extents[: self.step_axis], steps)

    @cached_property
    def followed(self) -> list[list[int]]:
        return [[x.axis for x in member.reaches if x is not None] for member in self.members]

    @cached_property
    def tiled(self) -> list[int]:
        """The anchor's axes along which a tile needs only a part of every member."""
        return [x for x in range(self.step_axis) if all(own.count(x) == 1 for own in self.followed)]

    @cached_property
    def stepped(self) -> list[int]:
        return [place for place, own in enumerate(self.followed) if self.step_axis in own]


kernel_of = lru_cache(maxsize=1024)(Kernel)


@dataclass(eq=False)
class Unit:
    """Nodes that are placed together, readers first: one alone, or all those of a scan."""

    nodes: list[Node]
    stage: Stage  # the one that is attached
    readers: set[Unit | None] = field(default_factory=set)  # None for one that has no node
    producers: list[Unit] = field(default_factory=list)
    position: int = 0


@dataclass(frozen=True, eq=False)
class Group:
    """A kernel, and the stages that it stands for."""

    units: tuple[Unit, ...]
    kernel: Kernel
    numbers: Mapping[Tensor, int]

    @property
    def nodes(self) -> list[Node]:
        return [node for unit in self.units for node in unit.nodes]


class _Cutter:
    def __init__(self, context: Context, nodes: Sequence[Node], price: Callable[[Kernel], float]):
        self.context, self.price = context, price
        # A scan's inits, updates and states are all stored in its results.
        self.storage: dict[Tensor, Tensor] = {}
        self.units = self._units(nodes)

    def _units(self, nodes: Sequence[Node]) -> list[Unit]:
        schedule = self.context.schedule
        by_stage = {node.result.stage: node for node in nodes}
        owners = {stage: Unit([node], node.view.stage) for stage, node in by_stage.items()}
        for stage in schedule.stages:
            if isinstance(op := stage.op, ScanOp):
                # An outer scan comes later, and takes over the nodes of those inside it.
                parts = [schedule[x] for x in (*reversed(op.cell), *(init.op for init in op.init))]
                own = [by_stage[part] for part in dict.fromkeys(parts) if part in by_stage]
                members = [*(x.result.stage for x in own), *(schedule[x] for x in op.nested_scans)]
                owners |= dict.fromkeys([*members, stage] if own else (), Unit(own, stage))
                for result, *others in zip(
                    stage.origin_op.outputs, op.init, op.update, op.state_placeholder, strict=True
                ):
                    others += [x for x, holder in self.storage.items() if holder is others[1]]
                    self.storage |= dict.fromkeys(others, result)
        owners |= {node.view.stage: owners[node.result.stage] for node in nodes}
        readers = readers_of(schedule)
        for position, stage in enumerate(schedule.stages):
            if (unit := owners.get(stage)) is not None:
                unit.position = position
                unit.readers |= {owners.get(reader) for reader in readers[stage]} - {unit}
        units = sorted(set(owners.values()), key=lambda unit: -unit.position)
        for unit in units:
            for reader in unit.readers:
                if reader is not None:
                    reader.producers.append(unit)
        return units

    def _with(self, group: Group | None, unit: Unit) -> Group:
        """The group with one more unit, whose members reach as far as their readers need."""
        members = list(group.kernel.members) if group else []
        numbers, step = dict(group.numbers) if group else {}, group.kernel.step if group else None
        op, scan_reaches = unit.stage.op, None
        for node in unit.nodes:
            stored = [self.storage.get(tensor, tensor) for tensor in node.tensors]
            # The results of one operation are written together, and share a number.
            own = tuple(numbers.setdefault(x.op.output(0), len(numbers)) for x in stored)
            axes = range(node.body.spatial)
            reaches: Sequence[Reach | None]
            if group is None:
                is_tiled = not (isinstance(op, ScanOp) or node.view.is_scatter)
                extents = node.body.extents
                reaches = [Reach(x, 1, 0, 0) if is_tiled and extents[x] > 1 else None for x in axes]
            elif isinstance(op, ScanOp) and node.tensors[-1] in self.storage:
                if scan_reaches is None:
                    free = independent_dimensions(op)
                    found = _reaches(group.kernel.members, step, own[-1], len(axes))
                    scan_reaches = [x if n in free else None for n, x in enumerate(found)]
                reaches = [*scan_reaches, *[None] * len(axes)][: len(axes)]
            else:
                step = step or _first_step(members, own[-1], len(axes))
                reaches = _reaches(members, step, own[-1], len(axes))
            members.append(Member(node.body, own, tuple(reaches), *self._repeats(unit, node)))
        units = (*group.units, unit) if group else (unit,)
        is_plain = (
            isinstance(op, ScanOp)
            and group is None
            and self.context.scheduled.isdisjoint(
                self.context.schedule[x] for node in unit.nodes for x in node.tensors
            )
        )
        slope = skew_slope(op) if isinstance(op, ScanOp) and is_plain else None
        return Group(units, kernel_of(tuple(members), step, slope), numbers)

    def _repeats(self, unit: Unit, node: Node) -> tuple[int, int, int]:
        if not (isinstance(op := unit.stage.op, ScanOp) and node.view.in_scan):
            return 1, 1, 0
        around = [op, *(x for x in op.nested_scans if node.view.stage.origin_op in x.cell)]
        estimate = self.context.sizes.estimate
        steps, *inner = (estimate(to_index(each.scan_axis.range.extent)) for each in around)
        is_state = node.tensors[-1] in self.storage
        rows = (live_rows(self.context.schedule, op) or steps) if is_state else 1
        return steps * math.prod(inner), rows, op.dimension if is_state else 0

    def _may_join(self, unit: Unit, group: Group) -> bool:
        context, stages = self.context, [unit.stage, *(x.result.stage for x in unit.nodes)]
        return (
            unit.readers.issubset(group.units)
            and len(group.kernel.members) + len(unit.nodes) <= _MOST_MEMBERS
            and not any(x.is_output or x.origin_op in context.constants for x in stages)
            and context.stored.isdisjoint(stages)
            and context.loops_around(unit.stage) == context.loops_around(group.units[0].stage)
            and not (isinstance(unit.stage.op, ScanOp) and unit.stage.op.nested_scans)
            and not any(_stands_alone(node) or node.view.splits for node in unit.nodes)
        )

    def _growth(self, group: Group) -> Iterator[tuple[Group, float]]:
        """Ever larger groups, each with the cycles that it saves."""
        cycles = apart = self.price(group.kernel)
        waiting = set(group.units[0].producers)
        while waiting:
            waiting.remove(unit := max(waiting, key=lambda each: each.position))
            if not self._may_join(unit, group):
                continue
            trial = self._with(group, unit)
            if trial.kernel.tiled != group.kernel.tiled and _is_table(unit, group):
                continue  # it would gain nothing, and rule out the tiles that others need
            if (fused := self.price(trial.kernel)) == math.inf:
                continue
            alone = self.price(self._with(None, unit).kernel)
            tolerated = (1 + _TOLERATED_LOSS) * self._imbalance(trial.kernel)
            if fused <= (cycles + alone) * tolerated:
                group, cycles, apart = trial, fused, apart + alone
                waiting.update(unit.producers)
                yield group, apart - cycles * (1 + _LEAST_GAIN)

    def _imbalance(self, kernel: Kernel) -> float:
        """What threads lose on very few tiles. It is lost once, however many members follow."""
        tiles, threads = math.prod(kernel.extents[x] for x in kernel.tiled), self.context.threads
        return math.ceil(tiles / threads) * threads / tiles if tiles >= threads else 1

    def _grown(self, anchor: Unit) -> Group:
        groups, savings = [self._with(None, anchor)], [0.0]
        if not isinstance(anchor.stage.op, ScanOp) and not _stands_alone(anchor.nodes[0]):
            for group, saved in self._growth(groups[0]):
                groups.append(group)
                savings.append(saved)
                if max(savings[-_LOOKAHEAD:]) < max(savings):
                    break
        best = savings.index(max(savings))
        return groups[self.context.pick(anchor.stage, "producers", best, range(len(groups)))]

    def groups(self) -> list[Group]:
        groups: list[Group] = []
        placed: set[Unit] = set()
        for unit in self.units:
            if unit not in placed:
                groups.append(self._grown(unit))
                placed.update(groups[-1].units)
        return groups


def _is_table(unit: Unit, group: Group) -> bool:
    """Whether it and all that it is made from are negligible beside the group's result."""
    left = math.prod(group.kernel.extents[:-1]) * _NEGLIGIBLE
    seen, waiting = {unit}, [unit]
    while waiting and left > 0:
        if isinstance((each := waiting.pop()).stage.op, ScanOp):
            return False
        left -= sum(node.body.points for node in each.nodes)
        waiting += set(each.producers) - seen
        seen.update(each.producers)
    return left > 0


def _stands_alone(node: Node) -> bool:
    """A scatter has no tiles. A product with constants is bound by its arithmetic, and each tile
    would go through all its weights again."""
    has_weights = any(operand.is_constant for operand in node.body.operands)
    return node.view.is_scatter or (has_weights and node.view.is_contraction)


def _reaches(
    readers: Sequence[Member], step: Step | None, tensor: int, rank: int
) -> list[Reach | None]:
    """For each dimension of a tensor, what the members that read it need."""
    found = []
    for place, reader in enumerate(readers):
        known = {axis: x for axis, x in enumerate(reader.reaches) if x is not None}
        stepping = dict(known)
        if step is not None and step.member == place:
            stepping[step.axis] = Reach(readers[0].body.spatial, 1, 0, 0)
        for window in (x for x in reader.body.reads if reader.tensors[x.tensor] == tensor):
            extents = reader.body.extents
            own = [
                reach_of(index, known, extents) or reach_of(index, stepping, extents)
                for index in window.indices
            ]
            found.append([*own, *[None] * rank][:rank])
    return [union_of(options) for options in zip(*found, strict=True)] or [None] * rank


def _first_step(readers: Sequence[Member], tensor: int, rank: int) -> Step | None:
    """The outermost reduce axis of a reader, if each of its steps needs a part of the tensor."""
    for place, reader in enumerate(readers):
        body = reader.body
        axes = [x for x in range(body.spatial, len(body.extents)) if body.extents[x] > 1]
        if axes and body.has_known_bounds and reader.repeats == 1:
            step = Step(place, axes[0])
            reaches = _reaches(readers, step, tensor, rank)
            if any(x is not None and x.axis == readers[0].body.spatial for x in reaches):
                return step
    return None


def cut_into_kernels(
    context: Context, nodes: Sequence[Node], price: Callable[[Kernel], float]
) -> list[Group]:
    """The kernels, from the last to run to the first. `price` gives one's cycles at its best."""
    return _Cutter(context, nodes, price).groups()


def alone(body: Body) -> Kernel:
    """The kernel of a stage that runs by itself."""
    tensors = tuple(range(body.write.tensor + 1))
    return kernel_of((Member(body, tensors, (None,) * body.spatial),), None, None)
