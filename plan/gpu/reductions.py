"""Reductions: a team of threads for each result, after a first pass if the results are few."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...graph.context import Context
from ...graph.sizes import ceiling
from ...graph.views import Access, View
from ..loops import Axis, axes_of, fuse, merged, split
from .elementwise import vector_lanes
from .threads import (
    NEIGHBOURS,
    Teams,
    block_size,
    filling_threads,
    flattened,
    free_axes,
    most_threads,
    power_above,
    power_below,
    usual_threads,
)

# The accesses that a thread should make to pay for its part in combining the team's results.
_STEPS = 4
# A second launch pays only if it shortens each thread's loop by many steps.
_CHUNKS_WORTH_A_LAUNCH = 16
_UNKNOWN_LENGTH = 1 << 22
_UNROLLED_OPERATIONS = 256


def can_share(view: View) -> bool:
    """Whether threads may each take some of the terms of one result."""
    values = view.definition.values
    is_plain = view.is_rectangular and all(value.dtype.lanes == 1 for value in values)
    return bool(view.reduce) and is_plain and view.may_reassociate


def length_of(view: View) -> int:
    return math.prod(view.extents[axis] for axis in view.reduce)


def _main_read(view: View) -> Access | None:
    reads = [read for read in view.reads if any(map(read.uses, view.reduce))]
    return max(reads, key=lambda x: math.prod(view.extents[y] for y in x.strides), default=None)


def runs_along_rows(view: View) -> bool:
    """Whether the terms of one result are closer in memory than those of neighbouring results."""
    read, results = _main_read(view), [x for x in view.spatial if view.extents[x] > 1]
    if read is None or not results:
        return True
    if not read.uses(results[-1]):
        return True
    steps = {axis: abs(read.strides[axis] or 1) for axis in view.reduce if read.uses(axis)}
    axis = min(steps, key=steps.__getitem__)
    # Windows that overlap are coalesced best by neighbouring results.
    return steps[axis] * view.extents[axis] <= abs(read.strides[results[-1]] or 0)


def reduce_loops(view: View) -> list[Axis]:
    """The reduce loops, fused where they can be, and in the order of the largest operand."""
    axes, read = axes_of(view, view.reduce), _main_read(view)
    if read is not None:
        axes.sort(key=lambda axis: -abs(read.strides.get(axis.root, 1 << 62) or 1))
    return merged(view, axes, view.reads)


def choose_teams(
    context: Context, views: Sequence[View], rows: int, length: int, lanes: int
) -> Teams:
    """Teams to run `views` on each of `rows` rows, which are laid out as the first reads them."""
    view = views[0]
    target, threads = context.target, block_size(context, view)
    is_along = runs_along_rows(view)
    lanes = lanes if is_along else 1
    accesses, wanted = ceiling(length, lanes), ceiling(filling_threads(target), rows)
    if is_along:
        size = max(power_above(ceiling(accesses, _STEPS)), min(power_below(accesses // 2), 8))
        limit = most_threads(target) if rows < target.multiprocessors else threads
    else:
        size = min(power_above(wanted), power_below(accesses // _STEPS))
        limit = max(threads // min(power_above(rows), NEIGHBOURS), 1)
    # Without warps to exchange registers, each thread's result goes through shared memory.
    results = sum(each.itemsize * len(each.definition.values) for each in views)
    room = target.max_shared_memory_per_block // (2 * results)
    threads, limit = (min(each, power_below(room)) for each in (threads, limit))
    size = 1 if length <= 2 * _STEPS else min(size, limit)
    others = (x for x in (size // 4, size // 2, size * 2, size * 4) if 1 <= x <= limit)
    size = context.pick(view.stage, "team", size, others)
    return Teams(max(threads // size, 1), size, lanes, is_along)


def most_unrolled(view: View, lanes: int) -> int:
    return min(_UNROLLED_OPERATIONS // (view.operations * lanes) + _STEPS, 8)


def row_lanes(context: Context, view: View, loops: Sequence[Axis]) -> int:
    if not loops or length_of(view) < NEIGHBOURS:
        return 1
    # Rows start aligned only if their length is whole vectors, but the parts of one row always do.
    is_factored = view.stage.op is not view.tensor.op
    others = [axis for axis in free_axes(view) if axis.extent > 1 and not is_factored]
    return vector_lanes(context, view, [*others, *loops], view.reads)


def factor_reduction(context: Context, view: View) -> bool:
    """Give several blocks a share of each result, if a block for each would leave most idle."""
    if view.in_scan or not can_share(view):
        return False
    target, stage = context.target, view.stage
    rows, length = view.points // length_of(view), length_of(view)
    if not view.static.issuperset(view.reduce) and view.static.issuperset(view.spatial):
        length = max(length, _UNKNOWN_LENGTH // rows)
    is_along, threads = runs_along_rows(view), usual_threads(target)
    team = threads if is_along else max(threads // min(power_above(rows), NEIGHBOURS), 1)
    chunk = team * _STEPS * (max(target.vector_bytes // view.itemsize, 1) if is_along else 1)
    parts = min(power_below(filling_threads(target) // (rows * team)) * 2, length // chunk)
    is_long = length >= chunk * _CHUNKS_WORTH_A_LAUNCH
    if parts < 4 or not is_long:
        return False
    parts = power_below(parts)
    if (parts := context.pick(view.stage, "parts", parts, (1, parts // 2, parts * 2))) == 1:
        return False
    # Blocks take the chunks in turn, so that each starts on an aligned element at any length.
    chunks, _ = split(stage, fuse(stage, reduce_loops(view)), chunk)
    context.schedule.rfactor(view.tensor, split(stage, chunks, parts)[1].leaf, -is_along)
    return True


def schedule_reduction(context: Context, view: View) -> None:
    stage = view.stage
    rows = flattened(stage, free_axes(view))
    if can_share(view):
        loops = reduce_loops(view)
        lanes = row_lanes(context, view, loops)
        teams = choose_teams(context, [view], rows.extent, length_of(view), lanes)
    else:
        loops, teams = [], Teams(block_size(context, view), 1, 1, False)
    row = teams.take_rows(stage, rows)
    teams.take_row(stage, loops, most_unrolled(view, teams.lanes))
    if view.reduce and view.is_rectangular and not view.in_scan and view.may_accumulate:
        context.schedule.cache_write(view.tensor, "local", at=row.leaf)
