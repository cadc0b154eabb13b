"""Cutting a schedule into kernels: root stages, each with all that is inlined or attached in it.

Guarantees that a tensor which passes from one kernel to another is stored whole, at the top of the
program. Each kernel can then be lowered alone, knowing only the storage of its inputs and outputs.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ..ir.operation import (
    ComputeOp,
    IterateOp,
    Operation,
    PlaceholderOp,
    ScanOp,
    ScatterOp,
    topological_order,
)
from ..ir.tensor import Tensor
from ..schedule.frozen import FrozenSchedule, FrozenStage
from .stages.nesting import Nesting


@dataclass(eq=False)
class KernelStages:
    # Producers first. An inlined stage is in every kernel that reads it.
    stages: list[FrozenStage] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)


def _reached(
    roots: Iterable[FrozenStage], following: Callable[[FrozenStage], Iterable[FrozenStage]]
) -> set[FrozenStage]:
    found = set(roots)
    pending = list(found)
    while pending:
        for stage in following(pending.pop()):
            if stage not in found:
                found.add(stage)
                pending.append(stage)
    return found


def _needed(
    schedule: FrozenSchedule, tensors: Iterable[Tensor], ready: Collection[Tensor]
) -> set[FrozenStage]:
    """The stages that compute `tensors` from placeholders and from those that are `ready`."""

    def makers(reads: Iterable[Tensor]) -> list[FrozenStage]:
        stages = (schedule.stage_map.get(x.op) for x in reads if x not in ready)
        return [x for x in stages if x is not None and not isinstance(x.op, PlaceholderOp)]

    return _reached(makers(tensors), lambda stage: makers(stage.op.input_tensors))


def stages_of_part(
    schedule: FrozenSchedule, wanted: Collection[Tensor], supplied: Collection[Tensor] | None
) -> list[FrozenStage]:
    """The stages to lower. Those that nothing reads are included, to have their reads checked.

    With constants a schedule is built in two parts, and no stage that only one needs is in both.
    """
    stages = [stage for stage in schedule.stages if not isinstance(stage.op, PlaceholderOp)]
    if supplied is None:
        return stages
    needed, elsewhere = _needed(schedule, wanted, supplied), _needed(schedule, supplied, ())
    return [x for x in stages if x in needed or (supplied and x not in elsewhere)]


def _linked(stage: FrozenStage) -> Iterator[Operation | None]:
    """The operations in whose loops or storage this stage takes part."""
    for site in (stage.storage.computed_at, stage.storage.stored_at, stage.loops.companion):
        if site is not None:
            yield site.op
    if stage.loops.accumulator is not None:
        yield stage.loops.accumulator.epilogue


def _is_stored_whole(stage: FrozenStage) -> bool:
    """Whether its storage is like an argument's. A scan's depends on the rows that are read."""
    storage, accumulator = stage.storage, stage.loops.accumulator
    return not (
        isinstance(stage.op, ScanOp)
        or storage.inlined
        or storage.alignments
        or stage.storage.computed_at
        or (accumulator and accumulator.epilogue)
    )


class _Splitter:
    def __init__(
        self,
        nesting: Nesting,
        stages: Sequence[FrozenStage],
        wanted: Collection[Tensor],
        inputs: Collection[Tensor],
    ):
        schedule, self.nesting = nesting.schedule, nesting
        self.schedule, self.stages, self.wanted, self.inputs = schedule, stages, wanted, inputs
        self.live = _needed(schedule, wanted, inputs)
        opaque = [x for x in self.live if not isinstance(x.op, ComputeOp | ScatterOp)]
        scans = {x.op: x for x in opaque if isinstance(x.op, ScanOp | IterateOp)}
        self.states = {state: scans[op] for op in scans for state in op.state_placeholder}
        # These are computed straight into a scan's storage, or one row at a time.
        self.in_scans = {schedule.stage_map[x.op] for op in scans for x in op.input_tensors}
        in_memory = nesting.stored | {x.op for op in scans for x in op.update}
        self.inlined = {x for x in self.live if x.storage.inlined and x.origin_op not in in_memory}
        # Union-find over the stages that have loops. An inlined argument has some, to fill it.
        self.leaders = {
            stage: stage
            for stage in stages
            if stage in self.live
            if stage not in self.inlined or any(x in wanted for x in stage.origin_op.outputs)
        }
        self.expansions = {stage: self._expansion(stage) for stage in self.leaders}
        self.makers = {x: stage for stage in self.leaders for x in stage.origin_op.outputs}

    def _leader(self, stage: FrozenStage) -> FrozenStage:
        while (leader := self.leaders[stage]) is not stage:
            self.leaders[stage] = stage = self.leaders[leader]
        return stage

    def _join(self, stage: FrozenStage, other: FrozenStage | None) -> None:
        if other in self.leaders:
            self.leaders[self._leader(stage)] = self._leader(other)

    def _expansion(self, stage: FrozenStage) -> tuple[list[FrozenStage], list[Tensor]]:
        """The stage with those that are inlined into it, and the stored tensors that they read."""
        members, seen, reads = [stage], {stage}, []
        for member in members:
            for tensor in member.op.input_tensors:
                producer = self.schedule.stage_map[tensor.op]
                if producer not in self.inlined:
                    reads.append(tensor)
                elif producer not in seen:
                    seen.add(producer)
                    members.append(producer)
        return members, reads

    def _join_what_shares_storage(self) -> None:
        in_steps: set[FrozenStage | None] = set()
        for stage, (_, reads) in self.expansions.items():
            for other in (*_linked(stage), self.nesting.loops.get(stage.origin_op)):
                self._join(stage, None if other is None else self.schedule.stage_map[other])
            for tensor in reads:
                maker = self.makers.get(tensor)
                is_in_step = tensor in self.states or maker in in_steps
                if is_in_step and not isinstance(stage.op, ScanOp | IterateOp):
                    in_steps.add(stage)
                if is_in_step or maker in self.in_scans or (maker and not _is_stored_whole(maker)):
                    self._join(stage, maker or self.states[tensor])

    def _owners(self) -> tuple[list[KernelStages], dict[FrozenStage, KernelStages]]:
        """Empty kernels in running order, and the one that each stage belongs to.

        Groups that need each other become one kernel, as when a stage stands between two readers
        of a scan. They are the strongly connected components, found by Kosaraju's two searches.
        """
        # A group runs where its last stage would.
        last_first = dict.fromkeys(map(self._leader, reversed(self.leaders.keys())))
        producers: dict[FrozenStage, list[FrozenStage]] = {
            group: [] for group in reversed(last_first)
        }
        readers: dict[FrozenStage, list[FrozenStage]] = {group: [] for group in last_first}
        for stage, (_, reads) in self.expansions.items():
            for maker in (self.makers[tensor] for tensor in reads if tensor in self.makers):
                producers[self._leader(stage)].append(self._leader(maker))
                readers[self._leader(maker)].append(self._leader(stage))
        ordered: list[FrozenStage] = topological_order(producers, producers.__getitem__)  # type: ignore[arg-type,assignment]
        kernels: list[KernelStages] = []
        owners: dict[FrozenStage, KernelStages] = {}
        for group in reversed(ordered):
            if group not in owners:
                kernels.append(KernelStages())
                cycle = _reached([group], lambda x: (y for y in readers[x] if y not in owners))
                owners |= dict.fromkeys(cycle, kernels[-1])
        return kernels[::-1], {stage: owners[self._leader(stage)] for stage in self.expansions}

    def split(self) -> list[KernelStages] | None:
        known = {*self.makers, *self.states, *self.inputs}
        if not all(known.issuperset(reads) for _, reads in self.expansions.values()):
            return None
        self._join_what_shares_storage()
        kernels, owners = self._owners()
        passed = set(self.wanted)
        for stage, (members, reads) in self.expansions.items():
            kernel = owners[stage]
            kernel.stages += members
            for tensor in reads:
                is_own = tensor in self.makers and owners[self.makers[tensor]] is kernel
                if not (is_own or tensor in self.states):
                    kernel.inputs.append(tensor)
                    passed.add(tensor)
        for tensor, stage in self.makers.items():
            if tensor in passed:
                owners[stage].outputs.append(tensor)
        places = {stage: place for place, stage in enumerate(self.stages)}
        for kernel in kernels:
            kernel.stages = sorted(set(kernel.stages), key=places.__getitem__)
            kernel.inputs = list(dict.fromkeys(kernel.inputs))
        return kernels + [KernelStages([stage]) for stage in self.stages if stage not in self.live]


def split_schedule(
    nesting: Nesting,
    stages: Sequence[FrozenStage],
    wanted: Collection[Tensor],
    inputs: Collection[Tensor],
) -> list[KernelStages] | None:
    """The kernels that compute `wanted` from `inputs`, in an order in which they can run.

    None if a placeholder is read that is not among the `inputs`.
    """
    return _Splitter(nesting, stages, wanted, inputs).split()
