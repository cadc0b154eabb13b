"""Stages that read an input across its rows: square blocks, transposed in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ..stage import Stage
from .analysis import View
from .context import Axis, Context, balanced, cut, merged, order, split

# Rows of the result that come from one short load of each input row.
_SHUFFLE_BYTES = 16


def transposed_axis(context: Context, view: View, loops: Sequence[Axis]) -> Axis | None:
    """An outer loop along which an input is contiguous, if the innermost strides through it."""
    lanes, last = context.lanes(view), loops[-1]
    if 2 * last.extent <= lanes:
        return None
    for read in view.reads:
        if abs(read.strides.get(last.root) or 0) > 4:
            for axis in loops[:-1]:
                if read.is_contiguous(axis.root) and 2 * axis.extent >= lanes:
                    return axis
    return None


def schedule_transposition(
    context: Context,
    view: View,
    axes: Sequence[Axis],
    loops: Sequence[Axis],
    across: Axis,
    is_root: bool,
) -> None:
    """`loops` are what `merged` made of `axes`; `across` is the one that an input runs along."""
    stage, level_two = view.stage, context.target.cache_bytes[1]
    line = max(context.target.cache_line_bytes // view.itemsize, context.lanes(view))
    plane = across.extent * loops[-1].extent * view.itemsize
    can_stage = is_root and not view.in_scan and stage.op.num_outputs == 1
    if can_stage and plane > level_two // 4 and context.flag(view, "staged", plane > 2 * level_two):
        outer = _through_block(context, view, axes, loops, across, line)
    else:
        height = line * context.pick(view, "block_rows", 1, (2, 4, 8))
        blocks, rows = cut(stage, across, height)
        outer = [*(axis for axis in loops[:-1] if axis is not across), *blocks]
        order(stage, [*outer, *_register_blocks(context, view, stage, rows, loops[-1])])
    cycles = 2 * context.streaming_cycles(view)
    threaded = is_root and context.wants_threads(view, cycles)
    context.charge(cycles, context.share(stage, outer) if threaded else 1)


def _register_blocks(
    context: Context, view: View, stage: Stage, rows: Axis, columns: Axis
) -> list[Axis]:
    """The loops of a block, which use up each cache line of the input before moving on.

    The widest element that is transposed sets its size. Sized for a narrower result, such as that
    of a comparison, it would take sixteen times the loads, and LLVM would take minutes over them.
    """
    across = (x for x in view.reads if x.uses(columns.root) and not x.is_contiguous(columns.root))
    itemsize = max([view.itemsize, *(read.tensor.dtype.itemsize for read in across)])
    row_steps, unrolled = cut(stage, rows, max(_SHUFFLE_BYTES // itemsize, 2))
    column_steps, vector = split(stage, columns, max(context.target.vector_bytes // itemsize, 1))
    stage.unroll(unrolled.leaf)
    stage.vectorize(vector.leaf)
    return [column_steps, *row_steps, unrolled, vector]


def _through_block(
    context: Context,
    view: View,
    axes: Sequence[Axis],
    loops: Sequence[Axis],
    across: Axis,
    line: int,
) -> list[Axis]:
    """Transpose into a cached block and copy that out, so that memory is read and written in
    long runs, wherever its lines begin. Returns the outer loops."""
    stage, place = view.stage, loops.index(across)
    cache = context.schedule[context.schedule.cache_write(view.tensor, "local")]
    inside = [replace(x, leaf=y) for x, y in zip(loops, cache.op.axis[-len(loops) :], strict=True)]
    loops = merged(view, axes, [*view.reads, view.write])
    side = math.isqrt(context.target.cache_bytes[1] // (2 * view.itemsize)) // line
    height = line * context.pick(
        view, "staged_rows", max(side // 2, 1), (side // 4 or 1, side or 1)
    )
    width = line * context.pick(view, "staged_columns", side or 1, (side // 2 or 1, 2 * side or 1))
    row_blocks, rows = split(stage, loops[place], balanced(across.extent, height, line))
    column_blocks, columns = split(stage, loops[-1], balanced(loops[-1].extent, width, line))
    outer = [*loops[:place], *loops[place + 1 : -1], row_blocks, column_blocks]
    order(stage, [*outer, rows, columns])
    stage.vectorize(columns.leaf)
    context.stream_stores(view, loops[-1])
    cache.compute_at(stage, column_blocks.leaf)
    # Rows an odd number of lines apart fall in different cache sets.
    cache.storage_align(inside[place].leaf, 2 * line, line)
    part = (replace(x, static=False) for x in (inside[place], inside[-1]))
    order(cache, _register_blocks(context, view, cache, *part))
    return outer
