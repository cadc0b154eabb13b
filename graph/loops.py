"""How a loop's state is kept near the processor: in blocks, or in tiles of time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from ..ir.indexing import to_index
from ..ir.loops import counters_of
from ..ir.operation import ComputeOp, IterateOp
from ..schedule import time_tiles
from ..schedule.independence import Independence, Places, carried
from ..schedule.stage import Stage
from ..schedule.unwrapping import reach_of
from .context import Context
from .thread_blocks import leave_to_threads, thread_blocks
from .views import loads_of, operation_count

# Independent vectors in a block that lives in registers, to hide the latency of a step.
_CHAINS = 4
_FEWEST_STEPS = 3
# Operations in all, from which threads repay their start.
_LEAST_PARALLEL_WORK = 200_000
# A reduction that is deeper than this has operands that whole rows share.
_DEEPEST_IN_A_BLOCK = 32
_LARGEST_WINDOW = 125
_FURTHEST_REACH = 8
# The planner fuses no more stages, and compiling takes a tenth of a second for each.
_LONGEST_CHAIN = 12
_MOST_TILED_STEPS = 8
# Operations on vectors that take as long as one vector does to come from memory and go back.
_OPERATIONS_FOR_A_TRIP = 72


def loop_stages(context: Context) -> list[Stage]:
    """The outermost first."""
    return [x for x in reversed(context.schedule.stages) if isinstance(x.op, IterateOp)]


def assume_counters(context: Context) -> None:
    """Plan each step as the one halfway through its loop."""
    for op in (stage.op for stage in loop_stages(context)):
        assert isinstance(op, IterateOp)
        context.sizes.assume(op.counter.index, context.steps_of(op) // 2)


class Blocking:
    """The blocks that a loop could run in, and the stages that would then compute only those."""

    def __init__(self, context: Context, stage: Stage):
        assert isinstance(stage.op, IterateOp)
        self.context, self.stage, self.op = context, stage, stage.op
        schedule = context.schedule
        analysis = Independence({x.origin_op: x.op for x in schedule.stages}, stage.origin_op)
        self.inside = [schedule[op] for op in analysis.inside]
        self.shape = context.sizes.shape(self.op.output(0))
        found = {n: analysis.places(n) for n in range(len(self.shape))}
        self.places: Mapping[int, Places] = {n: x for n, x in found.items() if x is not None}
        self.computes = [x.op for x in self.inside if isinstance(x.op, ComputeOp)]

    def _bytes_of_a_position(self) -> float:
        """What the step keeps for each position along all the independent dimensions."""
        tensors = next(iter(self.places.values()))
        return sum(map(self.context.sizes.bytes, tensors)) / math.prod(
            self.shape[n] for n in self.places
        )

    def _streams(self) -> bool:
        """Whether each step reads new data, which is best fetched in long runs."""
        counters = counters_of(self.op)
        loads = (x for op in self.computes for x in loads_of(op.definition.expressions()))
        return any(len(x.variables) > 1 and x.variables.intersection(counters) for x in loads)

    def _sizes(self, positions: int, lanes: int) -> tuple[int | None, ...]:
        sizes: list[int | None] = [None] * (max(self.places) + 1)
        for dimension in sorted(self.places, reverse=True):
            is_fixed = not self.op.output(0).shape[dimension].variables
            if positions < self.shape[dimension] or not is_fixed:
                sizes[dimension] = positions // lanes * lanes or max(positions, 1)
            positions //= self.shape[dimension]
        return tuple(sizes) if any(sizes) else ()

    def options(self) -> list[tuple[int | None, ...]]:
        """The best first. An empty one is no blocks."""
        context, op = self.context, self.op
        if context.target.is_gpu:
            return thread_blocks(context, self.stage, self.inside, self.places)
        if not self.places:
            return [()]
        states = [op.outputs[place] for place in carried(op)]
        lanes = max(context.target.vector_bytes // max(x.dtype.itemsize for x in states), 1)
        size = self._bytes_of_a_position()
        cached = [int(context.target.cache_bytes[level] / 2 // size) for level in (0, 1)]
        positions = [each for each in cached if each >= lanes] or [max(cached[1], 1)]
        is_flat = all(state.ndim - 1 in self.places for state in states)
        if is_flat or op.frozen is not None:
            place = len(positions) if self._streams() else 0
            positions.insert(place, min(_CHAINS * lanes, positions[0]))
        options = [self._sizes(each, lanes) for each in positions]
        is_deep = any(
            math.prod(context.sizes.extents(x.definition)[axis] for axis in x.reduce_axis)
            > _DEEPEST_IN_A_BLOCK
            and context.view_of(context.schedule[x]).is_contraction
            for x in self.computes
        )
        pays = context.steps_of(op) >= _FEWEST_STEPS and not is_deep and cached[1] > 0
        return [*options, ()] if pays else [(), *options]

    def apply(self, sizes: Sequence[int | None]) -> None:
        context, schedule = self.context, self.context.schedule
        work = context.steps_of(self.op) * sum(
            math.prod(context.sizes.extents(op.definition).values())
            * max(operation_count(op.definition.values), 1)
            for op in self.computes
        )
        self.stage.block(list(sizes), parallel=work >= _LEAST_PARALLEL_WORK)
        context.in_blocks.update(self.inside)
        if context.target.is_gpu:
            leave_to_threads(context, self.stage, self.inside, self.places)
        for dimension, size in enumerate(sizes):
            for tensor, place in self.places[dimension].items() if size else ():
                op = schedule[tensor].op
                axis = op.axis[place] if isinstance(op, ComputeOp) else None
                context.sizes.limit(tensor, place, axis, size or 1)
        context.forget_views()


def likely_in_blocks(context: Context) -> set[Stage]:
    blockings = (Blocking(context, stage) for stage in loop_stages(context))
    return {stage for each in blockings if each.options()[0] for stage in each.inside}


def run_in_blocks(context: Context) -> None:
    for stage in loop_stages(context):
        if stage not in context.in_blocks:
            blocking = Blocking(context, stage)
            options = {_named(sizes): sizes for sizes in blocking.options()}
            best, *others = options
            if others and (sizes := options[context.pick(stage, "blocks", best, others)]):
                blocking.apply(sizes)


def _named(sizes: Sequence[int | None]) -> str:
    return " x ".join(str(size or "all") for size in sizes) or "none"


def _reaches(cell: Sequence[Stage], op: IterateOp) -> Iterator[int | None]:
    """How far each read of what changes lies from its reader's row. None is unbounded."""
    changing = {*(x.op for x in op.state_placeholder), *(x.origin_op for x in cell)}
    for stage in cell:
        assert isinstance(stage.op, ComputeOp)
        definition = stage.op.definition
        for load in loads_of(definition.expressions()):
            if load.tensor.op in changing and load.tensor.ndim and definition.elements:
                yield reach_of(load, 0, definition)
            elif load.tensor.op in changing and load.tensor.ndim:
                yield None


def _tiled_steps(context: Context, op: IterateOp, cell: Sequence[Stage]) -> int:
    """As many steps as it takes for arithmetic to outweigh the trip through memory."""
    sizes, reaches = context.sizes, list(_reaches(cell, op))
    if context.target.is_gpu or not cell or any(x is None or x > _FURTHEST_REACH for x in reaches):
        return 1
    views = [context.view_of(stage) for stage in cell]
    windows = [math.prod(view.extents[axis] for axis in view.reduce) for view in views]
    shapes = {tuple(id(to_index(x)) for x in state.shape) for state in op.outputs if state.ndim}
    moved = sum(map(sizes.bytes, op.outputs))
    moved += max(map(sizes.bytes, op.outputs))  # the spare array
    if len(shapes) != 1 or max(windows) > _LARGEST_WINDOW or moved <= context.target.cache_bytes[1]:
        return 1
    operations = sum((x.operations + len(x.reads)) * n for x, n in zip(views, windows, strict=True))
    stages = max(sum(len(view.reads) > 2 or bool(view.reduce) for view in views), 1)
    wanted = math.ceil(_OPERATIONS_FOR_A_TRIP * len(op.outputs) / operations)
    count = context.steps_of(op)
    most = max(min(wanted, _MOST_TILED_STEPS, _LONGEST_CHAIN // stages, count), 1)
    # The last tile costs as much as a whole one.
    return min(range(1, most + 1), key=lambda n: -(-count // n) * (most + n))


def tile_time(context: Context, skipped: set[Stage]) -> None:
    for stage in loop_stages(context):
        op, cell = stage.op, time_tiles.step_stages(stage)
        if stage not in skipped and not time_tiles.objection(stage, cell):
            assert isinstance(op, IterateOp)
            best = _tiled_steps(context, op, cell)
            if (steps := context.pick(stage, "time_tile", best, (1, 2, 3, 4, 6, 8))) > 1:
                context.schedule.tile_time(stage.origin_op.output(0), steps)
