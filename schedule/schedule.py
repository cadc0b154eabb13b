"""Schedules, and the primitives that add stages to them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from ..ir.errors import ScheduleError, UnknownStageError, user_location
from ..ir.operation import ComputeOp, Operation, topological_order
from ..ir.tensor import IterVar, Tensor
from . import (
    absorption,
    caching,
    carrying,
    cropping,
    demand,
    domains,
    factoring,
    patches,
    siblings,
    symmetry,
    time_tiles,
)
from .boxes import known_in_steps
from .frozen import Accumulator, FrozenSchedule, Site
from .python_code import to_python
from .stage import Stage
from .stage_state import StageState
from .trace import Step, Traced, apply_step, recorded, steps_from_data, steps_to_data
from .winograd import Stages as WinogradStages
from .winograd import winograd

__all__ = ["Group", "Schedule", "create_schedule"]

_SCOPES = ("global", "local", "shared", "warp", "wmma", "texture")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


class Schedule(Traced):
    """How a computation runs: a stage for each operation, changed in place by primitives."""

    def __init__(self, outputs: Iterable[Operation]):
        self.schedule = self
        self.steps: list[Step] = []
        self.is_recording = False
        self.outputs = list(dict.fromkeys(outputs))
        self.stage_map: dict[Operation, Stage] = {}
        self.stages = [Stage(self, op) for op in topological_order(self.outputs)]
        self.groups: list[Group] = []
        # The operations some of whose elements `skip_unread` has left without their values.
        self.incomplete: set[Operation] = set()
        self.numbered: list[Stage | Group] = []
        for stage in self.stages:
            self._register(stage)

    def _register(self, member: Stage | Group) -> None:
        member.number = len(self.numbered)
        self.numbered.append(member)

    def insert(self, op: Operation, beside: Stage, after: bool, scope: str) -> Stage:
        stage = Stage(self, op)
        stage.scope, stage.group = scope, beside.group
        self._register(stage)
        place = self.stages.index(beside) + after
        self.stages = [*self.stages[:place], stage, *self.stages[place:]]
        return stage

    def remove(self, stages: Sequence[Stage]) -> None:
        """Drop stages that nothing reads any more."""
        self.stages = [stage for stage in self.stages if stage not in stages]
        self.stage_map = {op: x for op, x in self.stage_map.items() if x not in stages}

    def readers_of(self, stage: Stage) -> list[Stage]:
        return [x for x in self.stages if any(y.op is stage.origin_op for y in x.op.input_tensors)]

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        op = key.op if isinstance(key, Tensor) else key
        if not isinstance(op, Operation) or op not in self.stage_map:
            raise UnknownStageError(
                f"{getattr(key, 'name', key)!r} has no stage in this schedule",
                "use a tensor or an operation that the schedule's outputs depend on",
                user_location(),
            )
        return self.stage_map[op]

    def origin(self, tensor: Any) -> Tensor:
        """The tensor by which readers know `tensor`, whatever computes it now."""
        if not isinstance(tensor, Tensor):
            raise ScheduleError(f"{tensor!r} is not a tensor", "give a tensor", user_location())
        return self[tensor].origin_op.output(tensor.value_index)

    def require_scope(self, stage: StageState, scope: Any) -> str:
        if not isinstance(scope, str) or scope.partition(".")[0] not in ("", *_SCOPES):
            stage.refuse(
                "set the scope", f"{scope!r} is not a scope", 'use "global", "shared" or "local"'
            )
        return scope

    @recorded
    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        """Make `readers` read a copy of `tensor`, which is returned to be scheduled."""
        tensor = self.origin(tensor)
        source, stages = self[tensor], [self[reader] for reader in _listed(readers)]
        if not stages:
            source.refuse("cache_read", "there are no readers", "list at least one")
        return caching.cache_read(source, tensor, self.require_scope(source, scope), stages)

    @recorded
    def cache_write(
        self,
        tensor: Tensor | Sequence[Tensor],
        scope: str,
        *,
        at: IterVar | None = None,
        epilogue: Tensor | None = None,
    ) -> Any:
        """Compute `tensor` into a cache, which is returned, and then copy it out.

        With `at`, a loop of the tensor's own stage, no stage is added and `tensor` is returned:
        the loops inside `at` accumulate in a tile, which is folded into the tensor after them.
        That reassociates the reduction if a reduce loop is outside. The elementwise stage
        `epilogue` is then computed from each finished tile.
        """
        tensors = [self.origin(each) for each in _listed(tensor)]
        stages = {self[each] for each in tensors}
        if len(stages) != 1:
            raise ScheduleError(
                "cache_write needs the outputs of one operation",
                "call it once for each operation",
                user_location(),
            )
        (stage,) = stages
        self.require_scope(stage, scope)
        if at is not None:
            self.accumulate(stage, scope, at, epilogue)
            return tensor
        if epilogue is not None:
            stage.refuse("fuse an epilogue", "no loop is named to hold its tile", "give `at`")
        outputs = caching.cache_write(stage, scope)
        caches = [outputs[each.value_index] for each in tensors]
        return caches[0] if isinstance(tensor, Tensor) else caches

    def accumulate(self, stage: Stage, scope: str, at: IterVar, epilogue: Tensor | None) -> None:
        axis = stage.require_leaf(at, "cache_write at")
        action = f"cache_write at axis {axis.name!r}"
        if stage.require_compute(action).reduction is None:
            stage.refuse(action, "it is not a reduction", "call cache_write without `at`")
        last = None if epilogue is None else stage.other_stage(epilogue, action)
        if last is not None and last.require_compute("be an epilogue").reduction is not None:
            last.refuse("be an epilogue", "it is a reduction", "name an elementwise stage")
        tile = Accumulator(axis, scope, None if last is None else last.origin_op, user_location())
        stage.loops = replace(stage.loops, accumulator=tile)

    @recorded
    def rfactor(self, tensor: Tensor, axis: IterVar, factor_axis: int = 0) -> Any:
        """Give each iteration of a reduce loop a partial result, in a tensor that is returned.

        The loop becomes that tensor's dimension `factor_axis`. This reassociates the reduction.
        On a loop of a scatter whose points may collide, each iteration gets a private copy.
        """
        outputs = factoring.rfactor(self[tensor], axis, factor_axis)
        return outputs[0] if len(outputs) == 1 else list(outputs)

    @recorded
    def carry(
        self, tensor: Tensor, *, reader: Tensor | None = None, block: int | None = None
    ) -> Any:
        """Compute each element of a prefix from its neighbour, and return the tensor to schedule.

        Its axis may then be vectorized or parallel, which regroups the terms. With `reader`, a
        stage that transposes, flips or shifts it, the prefix is computed in that stage's order.
        With `block`, it is the prefix within each block of so many elements that is returned.
        """
        stage = carrying.carry(self[tensor], None if reader is None else self[reader], block)
        outputs = stage.origin_op.outputs
        return outputs[0] if len(outputs) == 1 else list(outputs)

    @recorded
    def rectangularize(self, tensor: Tensor, bands: bool = False) -> None:
        """Give a reduction fixed ranges, and a condition on its indices for the points that count.

        With `bands`, an axis that stays within a fixed distance of others counts from there.
        """
        domains.rectangularize(self[tensor], bool(bands))

    @recorded
    def skip_unread(self, tensors: Tensor | Sequence[Tensor]) -> None:
        """Reduce only the elements that meet the index condition under which they are all read."""
        demand.skip_unread(self, [self[each] for each in _listed(tensors)])

    @recorded
    def absorb(self, tensor: Tensor, producer: Tensor) -> None:
        """Write the value of an elementwise `producer` into a reduction's terms.

        What the producer reads can then be packed, each operand by itself.
        """
        absorption.absorb(self[tensor], self[producer])

    @recorded
    def mirror(self, tensor: Tensor, first: int = 0, second: int = 1) -> Any:
        """Reduce one triangle of a tensor that is symmetric in two dimensions, and return it.

        The stage of `tensor` becomes a copy of that triangle and of its transpose.
        """
        outputs = symmetry.mirror(self[tensor], first, second)
        return outputs[0] if len(outputs) == 1 else list(outputs)

    @recorded
    def merge_reductions(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Compute independent reductions or scatters over one domain in one tuple, and return it.

        The stages of `tensors` become copies of its results, and can be inlined.
        """
        stages = list(dict.fromkeys(self[each] for each in _listed(tensors)))
        if not stages:
            reason = "merge_reductions got no tensors"
            raise ScheduleError(reason, "give two or more", user_location())
        return list(siblings.merge_reductions(self, stages))

    @recorded
    def isolate_changes(self, tensor: Tensor) -> list[Tensor]:
        """Compute only the boxes in which a tensor differs from one that it otherwise copies.

        They are returned, to be scheduled. The stage of `tensor` becomes a scatter that puts them
        into the old tensor, in place if nothing needs that any more.
        """
        return patches.isolate_changes(self[tensor], known_in_steps(self))

    @recorded
    def merge_changes(self, tensor: Tensor) -> None:
        """Make a scatter of a box into a compute that chooses between its value and its init."""
        patches.merge_changes(self[tensor], known_in_steps(self))

    @recorded
    def crop(self, tensor: Tensor) -> Any:
        """Replace a tensor by one that has only the box which is read, and return that."""
        outputs = cropping.crop(self[tensor], known_in_steps(self))
        return outputs[0] if len(outputs) == 1 else list(outputs)

    @recorded
    def tile_time(self, tensor: Tensor, steps: int) -> list[Tensor]:
        """Make each step of the loop that gives `tensor` a chain of so many of its steps.

        Returns the new tensors, producers first. They replace those of the step.
        """
        stage = self[tensor]
        if not isinstance(steps, Integral) or not 1 <= steps <= time_tiles.MOST_STEPS:
            remedy = f"give an integer from 1 to {time_tiles.MOST_STEPS}"
            stage.refuse("tile_time", f"steps is {steps!r}", remedy)
        return time_tiles.tile_time(stage, int(steps))

    @recorded
    def winograd(self, tensor: Tensor, tile: int = 4) -> WinogradStages:
        """Compute a 3 x 3 convolution in tiles of `tile` x `tile` outputs, by Winograd's method.

        This changes the rounding, and spreads an infinity or a NaN over its tile. Returns the new
        tensors, to be scheduled; the stage of `tensor` becomes a copy.
        """
        return winograd(self[tensor], tile)

    @recorded
    def create_group(self, outputs: Any, inputs: Any, include_inputs: bool = False) -> Group:
        """The stages between `inputs` and `outputs`, to be attached as one."""
        sources = {self[each] for each in _listed(inputs)}
        ops = topological_order(
            (self[each].op for each in _listed(outputs)),
            lambda op: () if self[op] in sources else (self[x].op for x in op.input_tensors),
        )
        reached = set(sources)
        for op in ops:
            if any(self[tensor] in reached for tensor in op.input_tensors):
                reached.add(self[op])
        members = [
            self[op]
            for op in ops
            if self[op] in reached
            and isinstance(op, ComputeOp)
            and (include_inputs or self[op] not in sources)
        ]
        group = Group(self)
        self._register(group)
        self.groups.append(group)
        for stage in members:
            if stage.group is None:
                stage.group = group
            elif all(each in members for each in self.stages if each.group is stage.group):
                stage.group.group = group
            else:
                stage.group, group.group = group, stage.group
        return group

    def freeze(self) -> FrozenSchedule:
        """The schedule as it stands, as the immutable value that lowering reads."""
        outputs = set(self.outputs)
        stages = (stage.freeze(stage.origin_op in outputs) for stage in self.stages)
        return FrozenSchedule(tuple(self.outputs), tuple(stages))

    def normalize(self) -> Schedule:
        """A copy of the schedule. Lowering needs no preparation, so nothing else is done."""
        return self.copy_at(len(self.steps))

    def copy_at(self, steps: int) -> Schedule:
        """The schedule as it was after so many primitives."""
        copy = Schedule(self.outputs)
        for step in self.steps[:steps]:
            apply_step(step, copy)
        return copy

    def trace(self) -> list[list[Any]]:
        """The primitives applied so far, as JSON values that `replay` takes."""
        return steps_to_data(self.steps)

    def replay(self, trace: Any) -> None:
        """Apply a trace that was recorded on a computation of the same structure."""
        for step in steps_from_data(trace):
            apply_step(step, self)

    def to_python(self) -> str:
        """Code that rebuilds this schedule as `s`, where the outputs are bound to their names."""
        return to_python(self.steps, Schedule(self.outputs))

    def __repr__(self) -> str:
        return f"schedule({', '.join(op.name for op in self.outputs)})"


class Group(Traced):
    """Stages that are attached together. One that has an attachment of its own keeps it."""

    def __init__(self, schedule: Schedule):
        self.schedule = schedule
        self.computed_at: Site | None = None
        self.group: Group | None = None

    @property
    def attach_stage(self) -> Stage | None:
        site = self.computed_at
        return None if site is None or site.op is None else self.schedule[site.op]

    @property
    def num_child_stages(self) -> int:
        """How many stages it holds, those of the groups inside it included."""
        inner = [each for each in self.schedule.groups if each.group is self]
        own = sum(stage.group is self for stage in self.schedule.stages)
        return own + sum(each.num_child_stages for each in inner)

    @recorded
    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        stage = parent if isinstance(parent, Stage) else self.schedule[parent]
        self.computed_at = Site(
            stage.origin_op, stage.require_leaf(scope, "compute_at"), user_location()
        )

    @recorded
    def compute_root(self) -> None:
        self.computed_at = None


def create_schedule(ops: Any) -> Schedule:
    """The default schedule of one or more operations: each computed whole, in its own loops."""
    outputs = [each.op if isinstance(each, Tensor) else each for each in _listed(ops)]
    if not outputs or not all(isinstance(op, Operation) for op in outputs):
        raise ScheduleError(
            f"create_schedule needs operations, but got {ops!r}",
            "give tensor.op, or a list of them",
            user_location(),
        )
    return Schedule(outputs)
