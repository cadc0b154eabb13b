"""Whether a GPU should run a loop in one launch, with a thread for each block of its state."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ..ir.expr import Const
from ..ir.operation import ComputeOp, IterateOp, Operation, PlaceholderOp, ScatterOp
from ..schedule.independence import Places, carried
from ..schedule.stage import Stage
from .context import Context
from .sizes import ceiling
from .views import loads_of, operation_count

# What a thread can keep in registers, or at least in the first cache.
_LARGEST_BYTES = 2048
# A thread takes about as long over this many operations as the host does over a launch.
_MOST_OPERATIONS = 4096
# A longer reduction wants a team of threads, or tiles in shared memory.
_MOST_TERMS = 32
_LANES_OF_A_MULTIPROCESSOR = 128


def _all_frozen_tests(inside: Sequence[Stage]) -> set[Operation]:
    """A thread needs to know only whether its own elements are frozen."""
    return {
        tensors[place].op
        for op in (each.op for each in inside if isinstance(each.op, IterateOp))
        for tensors in (op.init, op.update)
        for place in set(range(len(tensors))).difference(carried(op))
    }


def _load_of_a_thread(
    context: Context, loop: Stage, inside: Sequence[Stage], places: Mapping[int, Places]
) -> tuple[float, float]:
    """Its bytes, and its operations in one step. They are infinite if it must not run there."""
    assert isinstance(loop.op, IterateOp)
    size = work = 0.0
    unneeded = _all_frozen_tests(inside)
    for stage in (each for each in inside if each.origin_op not in unneeded):
        op, tensor = stage.op, stage.origin_op.output(0)
        if isinstance(op, PlaceholderOp):
            continue
        if not isinstance(op, ComputeOp | ScatterOp | IterateOp):
            return math.inf, math.inf
        for each in stage.origin_op.outputs:
            cut = {own[each] for own in places.values() if each in own}
            kept = [x for n, x in enumerate(each.shape) if n not in cut]
            if stage is loop or not (isinstance(op, ComputeOp) and op.reduction is None):
                size += math.prod(map(_constant, kept)) * each.dtype.itemsize * each.dtype.lanes
        if isinstance(op, IterateOp):
            continue
        if isinstance(op, ComputeOp):
            terms = (x.extent for x in op.definition.domain[len(op.axis) :])
            if math.prod(map(_constant, terms)) > _MOST_TERMS:
                return math.inf, math.inf
        cut = {own[tensor] for own in places.values() if tensor in own}
        points = [x.extent for n, x in enumerate(op.definition.domain) if n not in cut]
        around = context.loops_around(stage)
        points += [each.count for each in around[: around.index(loop.op)]]
        values = op.definition.values
        operations = operation_count(values) + len(loads_of(values)) + 1
        work += math.prod(map(_constant, points)) * operations
    return size, work


def _constant(extent: object) -> float:
    return max(int(extent), 1) if isinstance(extent, Const) else math.inf


def thread_blocks(
    context: Context, loop: Stage, inside: Sequence[Stage], places: Mapping[int, Places]
) -> list[tuple[int | None, ...]]:
    """The sizes that its blocks could have, the best first. An empty one is no blocks.

    `places` has the independent dimensions. With none, one thread takes all of a small state.
    """
    size, work = _load_of_a_thread(context, loop, inside, places)
    if size > _LARGEST_BYTES or work > _MOST_OPERATIONS:
        return [()]
    return [tuple(1 if n in places else None for n in range(max(places, default=0) + 1)), ()]


def leave_to_threads(
    context: Context, loop: Stage, inside: Sequence[Stage], places: Mapping[int, Places]
) -> None:
    """A thread runs the loops of the step's stages as they are, so those need no plan."""
    assert isinstance(loop.op, IterateOp)
    context.scheduled.update([*inside, *(context.schedule[op] for op in _all_frozen_tests(inside))])
    threads = math.prod(context.sizes.shape(loop.op.output(0))[n] for n in places)
    rounds = ceiling(threads, context.target.multiprocessors * _LANES_OF_A_MULTIPROCESSOR)
    _, work = _load_of_a_thread(context, loop, inside, places)
    cycles = _MOST_OPERATIONS + rounds * context.steps_of(loop.op) * work
    context.priced[loop] = f"all the steps in each of {threads:,} threads", cycles
